"""Rewards that are almost always the same, so that the absence of an edge says nothing."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.graph import InfluenceGraph, Undecided
from influence.log import Log, Name

MIN_EVENT_COUNT = 30
MIN_EVENT_FRACTION = 0.1


def count_rare_events(reward: NDArray[Any]) -> int | None:
    """Count the steps without the most common reward, or return None if there are enough."""
    values = reward[np.isfinite(reward)]
    if not len(values):
        return 0
    # If the events are rare, the most common value is the median of any long enough prefix.
    count = np.count_nonzero(values != np.median(values[: 3 * MIN_EVENT_COUNT]))
    return int(count) if count < min(MIN_EVENT_COUNT, MIN_EVENT_FRACTION * len(values)) else None


def report_sparse_rewards(graph: InfluenceGraph, log: Log) -> InfluenceGraph:
    """List the targets with too few reward events, and without any edge, as untestable."""
    if graph.settings.get("outcome"):
        return graph
    reported: set[Name | None] = {edge.target for edge in graph.edges}
    reported |= {entry.target for entry in graph.undecided if entry.source is None}
    undecided = [
        Undecided(
            None,
            agent.name,
            "untestable",
            f"its reward differs from its most common value in only {count} step{'s' * (count > 1)}"
            f", too few to rule out an influence. Record at least {MIN_EVENT_COUNT} such steps",
        )
        for agent in log.agents
        if agent.name not in reported and (count := count_rare_events(agent.reward))
    ]
    return replace(graph, undecided=(*graph.undecided, *undecided))
