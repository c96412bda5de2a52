"""The situations in which an edge's effect is largest, for charts."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from influence.effects.log_estimates import LogEstimates
from influence.estimates import EdgeEffect
from influence.graph import Edge, InfluenceGraph
from influence.log import Name

MAX_STRATA = 3


class Split(NamedTuple):
    """An effect per stratum. A stratum holds one value of each of `owner`'s `columns` fixed."""

    owner: Name
    columns: list[str]
    effects: list[EdgeEffect]

    def list_values(self, effect: EdgeEffect) -> list[tuple[str, object]]:
        """Return (column, value) for the stratum of `effect`."""
        values = effect.stratum if len(self.columns) > 1 else [effect.stratum]
        return list(zip(self.columns, values, strict=False))


def split_effect(graph: InfluenceGraph, edge: Edge) -> Split:
    """Split by the edge's moderator, its partner, or else the target's configuration."""
    estimates = graph.estimates
    # With `relation` or `via`, the target's configuration is part of the effect.
    if not isinstance(estimates, LogEstimates) or edge.relation or edge.via:
        return Split(edge.target, [], [])
    by, owner, columns = "configuration", edge.target, estimates.list_components(edge.target)
    if edge.moderator:
        by, columns = edge.moderator, [edge.moderator]
    elif partners := graph.get_partners().get((edge.source, edge.target)):
        by, owner, columns = "partner", partners[0], ["level"]
    return Split(owner, columns, estimates.get_strongest_strata(edge, by, MAX_STRATA))


def split_effects(graph: InfluenceGraph, edges: Sequence[Edge]) -> dict[Edge, Split]:
    """Split several edges in parallel. Without the log, the result is empty."""
    if not edges or not isinstance(graph.estimates, LogEstimates):
        return {}
    splits = graph.estimates.map_parallel(partial(split_effect, graph), edges)
    return dict(zip(edges, splits, strict=True))
