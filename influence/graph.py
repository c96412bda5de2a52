"""The result of a detection: named edges, and the pairs that the data could not decide."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from influence.errors import InputError
from influence.estimates import (
    SUMMARY_COLUMNS,
    EdgeEffect,
    EdgeKey,
    Estimates,
    LevelEffect,
)
from influence.log import Name

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd
    from matplotlib.axes import Axes

PREVIOUS_REWARD = "previous reward"


def _convert_fields(record: object, **builtin_types: type) -> None:
    """Convert NumPy scalars to built-in types, which JSON and GraphML require."""
    for name, builtin_type in builtin_types.items():
        if (value := getattr(record, name)) is not None:
            object.__setattr__(record, name, builtin_type(value))


@dataclass(frozen=True)
class Edge:
    """An influence of one component of the source's configuration on the target's reward.

    Attributes:
        source: The agent whose configuration has the effect.
        component: The name of the component of that configuration.
        target: The agent whose reward is affected.
        lag: The number of steps between the configuration and the reward.
        strength: The effect in units of the reward. The `paper` detector stores the value of
            the dependency measure instead.
        p_value: The p-value of the test, if the detector computes one.
        coupled: Whether the source is correlated with another agent that may be the real cause.
        via: The target's state column that carries the effect to the reward, if any.
        moderator: The target's state column on which the sign or size of the effect depends, or
            "previous reward".
        relation: "equal" or "near", if the component acts relative to the target's component of
            the same name.
        lag_end: The last lag of an effect that is spread over a window that starts at `lag`.
    """

    source: Name
    component: str
    target: Name
    lag: int = 0
    strength: float | None = None
    p_value: float | None = None
    coupled: bool = False
    via: str | None = None
    moderator: str | None = None
    relation: Literal["equal", "near"] | None = None
    lag_end: int | None = None

    def __post_init__(self) -> None:
        _convert_fields(self, lag=int, strength=float, p_value=float, coupled=bool, lag_end=int)

    @property
    def key(self) -> EdgeKey:
        """The source, component and target, which identify the edge in a graph."""
        return self.source, self.component, self.target


@dataclass(frozen=True)
class Interaction:
    """Two sources whose joint effect on a reward is not the sum of their separate effects.

    Attributes:
        sources: The names of the two agents.
        target: The agent whose reward is affected.
        strength: The size of the non-additive part, in units of the reward.
        p_value: The p-value of the test for that part.
    """

    sources: tuple[Name, Name]
    target: Name
    strength: float | None = None
    p_value: float | None = None

    def __post_init__(self) -> None:
        _convert_fields(self, sources=tuple, strength=float, p_value=float)


@dataclass(frozen=True)
class Undecided:
    """A source and target for which the data cannot decide whether an edge exists.

    Attributes:
        source: The source agent, or None for all sources.
        target: The target agent, or None for all targets.
        kind: "untestable" or "ambiguous".
        reason: An explanation for the user.
    """

    source: Name | None
    target: Name | None
    kind: str
    reason: str


@dataclass(frozen=True)
class InfluenceGraph:
    """The detected influences among a set of agents.

    Attributes:
        agents: The names of all agents, including those without an edge.
        edges: One edge per source, component and target. The edges of a target are ordered by
            decreasing evidence.
        undecided: The pairs that the data could not decide, with the reasons.
        settings: The detector and the options that produced the graph.
        columns: The role assigned to each column of the input table.
        interactions: The pairs of sources that act jointly on a target.
        estimates: The provider of `get_effects` and `get_bounds`, if the graph has one.
        shared_terms: By target, the part of the reward that the detector attributed to unlogged
            causes. It is not saved.
    """

    agents: tuple[Name, ...]
    edges: tuple[Edge, ...] = ()
    undecided: tuple[Undecided, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)
    interactions: tuple[Interaction, ...] = ()
    estimates: Estimates | None = field(default=None, compare=False)
    shared_terms: dict[Name, Any] = field(default_factory=dict, compare=False)

    def __repr__(self) -> str:
        from influence.output.display import format_text

        return format_text(self)

    def _repr_html_(self) -> str:
        from influence.explorer.graphs import format_notebook_html

        return format_notebook_html(self)

    def pairs(self) -> set[tuple[Name, Name]]:
        """Return the (source, target) pairs that have at least one edge."""
        return {(edge.source, edge.target) for edge in self.edges}

    def get_effects(self, by: str | None = None) -> pd.DataFrame:
        """Estimate how each level of an edge's component changes the target's expected reward.

        Args:
            by: Splits the effects: "configuration" (the target's), "period" (quarters of the log),
                "previous reward", "partner" (the other source of an interaction), or the name of
                a state column or component of the target.

        Returns:
            A row per edge and level, with the columns source, component, target, lag, level, effect
                (against the first level, in units of the reward), effect_low and effect_high (the
                95% interval) and kind ("mean", "conditional", "spread" or "unclear"). With `by`,
                a last column of that name holds the stratum.

        Raises:
            InputError: If the graph has no estimates, or `by` is unknown or lacks the log.
        """
        import pandas as pd

        keys = [edge.key for edge in self.edges]
        effects = self._require_estimates().get_effects(keys, by) if keys else {}
        columns = ["source", "component", "target", "lag", *LevelEffect._fields, "kind"]
        columns += [] if by is None else [f"by_{by}" if by in columns else by]
        rows = [
            (*edge.key, edge.lag, *level, effect.kind, effect.stratum)[: len(columns)]
            for edge in self.edges
            for effect in effects.get(edge.key, ())
            for level in effect.levels
        ]
        return pd.DataFrame(rows, columns=columns)

    def get_bounds(self) -> pd.DataFrame:
        """Estimate the largest strength that the data allow for each pair without an edge.

        Returns:
            A row per tested pair, with the columns source, target and strength_high: a 95% upper
                bound in units of the reward, which is infinite if the data rule nothing out.

        Raises:
            InputError: If the graph has no estimates.
        """
        import pandas as pd

        rows = [
            (source, target, bound)
            for target, bounds in self._require_estimates().get_bounds().items()
            for source, bound in bounds.items()
        ]
        return pd.DataFrame(rows, columns=["source", "target", "strength_high"])

    def _require_estimates(self) -> Estimates:
        if self.estimates:
            return self.estimates
        if outcome := self.settings.get("outcome"):
            raise InputError(
                f"Effects and bounds refer to a reward, but this graph has outcome={outcome}. "
                "Detect again with one of those columns as `reward`."
            )
        raise InputError(
            "This graph has neither its log nor stored effects and bounds. "
            "Call influence.effects.attach_log(graph, log) and use its result."
        )

    def get_edge_effects(self, edges: Sequence[Edge]) -> list[EdgeEffect | None]:
        """Return the effect of each of `edges`, or None where the graph has no estimate."""
        keys = [edge.key for edge in edges]
        effects = self.estimates.get_effects(keys) if self.estimates and keys else {}
        return [next(iter(effects.get(key, ())), None) for key in keys]

    def get_partners(self) -> dict[tuple[Name, Name], list[Name]]:
        """Return, by (source, target), the sources with which the source interacts."""
        partners = defaultdict(list)
        for interaction in self.interactions:
            for source, partner in (interaction.sources, interaction.sources[::-1]):
                partners[source, interaction.target].append(partner)
        return dict(partners)

    def list_edge_records(self) -> list[dict[str, Any]]:
        """Return the rows of `to_frame` as dictionaries, with None for missing values."""
        partners = {pair: ", ".join(map(str, names)) for pair, names in self.get_partners().items()}
        return [
            asdict(edge)
            | {"interacts_with": partners.get((edge.source, edge.target))}
            | (effect.summarise_levels() if effect else dict.fromkeys(SUMMARY_COLUMNS))
            for edge, effect in zip(self.edges, self.get_edge_effects(self.edges), strict=True)
        ]

    def to_frame(self) -> pd.DataFrame:
        """Return a row per edge: its fields, its partners and its clearest level's effect."""
        import pandas as pd

        columns = [*(column.name for column in fields(Edge)), "interacts_with", *SUMMARY_COLUMNS]
        return pd.DataFrame(self.list_edge_records(), columns=columns).astype({"lag_end": "Int64"})

    def to_networkx(self) -> nx.MultiDiGraph:
        """Return a NetworkX graph of all agents, with the edges keyed by component."""
        import networkx as nx

        network = nx.MultiDiGraph()
        network.add_nodes_from(self.agents)
        for record in self.list_edge_records():
            attributes = {name: value for name, value in record.items() if value is not None}
            source, target = attributes.pop("source"), attributes.pop("target")
            network.add_edge(source, target, record["component"], **attributes)
        return network

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Draw the agents, with an arrow from each source to its target.

        Args:
            ax: The axes to draw on. By default, a new pyplot figure is created.
            **options: `truth` and `positions`, as in `influence.pictures.plot_network`.

        Returns:
            The axes.
        """
        from influence.pictures import plot_network

        return plot_network(self, ax, **options)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the graph to a file, atomically.

        Args:
            path: The destination. A .json file stores the complete graph, a .graphml file the
                agents and edges, and a .csv file the edges.

        Raises:
            InputError: If the suffix is unknown, the directory does not exist, or `path` is an
                existing file that is neither empty nor a saved graph.
        """
        from influence.output.exports import save_graph

        save_graph(self, Path(path))

    def to_dict(self) -> dict[str, Any]:
        """Return the graph with its effects and bounds as a dictionary, for JSON."""
        return {
            "kind": "mutual-influence graph",
            "agents": list(self.agents),
            "edges": self.list_edge_records(),
            "undecided": [asdict(entry) for entry in self.undecided],
            "interactions": [
                asdict(entry) | {"sources": list(entry.sources)} for entry in self.interactions
            ],
            "settings": self.settings,
            "columns": self.columns,
            **(self.estimates.to_dict([edge.key for edge in self.edges]) if self.estimates else {}),
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """Return the graph that `to_dict` converted to `data`."""
        names = {column.name for column in fields(Edge)}
        return cls(
            tuple(data["agents"]),
            tuple(
                Edge(**{name: edge[name] for name in names & edge.keys()}) for edge in data["edges"]
            ),
            tuple(Undecided(**entry) for entry in data["undecided"]),
            data["settings"],
            data.get("columns", {}),
            tuple(Interaction(**entry) for entry in data.get("interactions", ())),
            Estimates.from_dict(data) if "effects" in data else None,
        )
