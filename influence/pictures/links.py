"""Links: all edges from one source to one target, drawn as one arrow or matrix cell."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from influence.errors import InputError, make_unknown_error
from influence.estimates import EdgeEffect
from influence.graph import Edge, InfluenceGraph
from influence.log import Name
from influence.output.display import format_effect, format_lag
from influence.pictures import style

Truth = InfluenceGraph | Iterable[Edge | tuple[Name, Name]]
LinkStatus = Literal["detected", "found", "false", "missed"]

COLOURS: dict[LinkStatus, str] = {
    "detected": style.BLUE,
    "found": style.BLUE,
    "false": style.VERMILLION,
    "missed": style.PURPLE,
}
MAX_LISTED_COMPONENTS = 3
MAX_LINKS_WITH_EFFECTS = 400  # beyond this, a marker per link is illegible
DIRECTION_MARKERS = {
    "positive": ("^", "raises the reward"),
    "negative": ("v", "lowers the reward"),
    "mixed": ("s", "raises or lowers, by level"),
    "conditional": ("p", "conditional effect"),
    "spread": ("*", "changes the spread only"),
}
DIRECTION_STYLE: dict[str, Any] = {"linestyle": "", "color": style.INK, "markerfacecolor": "white"}


class Link(NamedTuple):
    source: Name
    target: Name
    edges: list[Edge]
    status: LinkStatus
    effect: EdgeEffect | None = None  # of the first edge, which is the best-supported
    direction: str = ""  # of all edges together

    @property
    def strength(self) -> float:
        return max((abs(edge.strength or 0) for edge in self.edges), default=0)

    @property
    def coupled(self) -> bool:
        return any(edge.coupled for edge in self.edges)

    @property
    def component_labels(self) -> list[str]:
        """The component names with their lags, in the order of the edges."""
        labels = [
            style.format_label(edge.component, 16)
            + f" +{format_lag(edge)}" * bool(edge.lag or edge.lag_end)
            for edge in self.edges
        ]
        if len(labels) > MAX_LISTED_COMPONENTS:
            labels[MAX_LISTED_COMPONENTS - 1 :] = [
                f"{len(labels) - MAX_LISTED_COMPONENTS + 1} more"
            ]
        return labels

    @property
    def effect_label(self) -> str:
        text = format_effect(self.effect)
        prefix = f"{self.edges[0].component} " if text and len(self.edges) > 1 else ""
        return style.format_label(prefix + text, 60)


def parse_true_pairs(truth: Truth, agents: Iterable[Name]) -> list[tuple[Name, Name]]:
    pairs, known_agents = [], dict.fromkeys(agents)
    for entry in truth.edges if isinstance(truth, InfluenceGraph) else truth:
        pair = (entry.source, entry.target) if isinstance(entry, Edge) else entry
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(f"truth contains {entry!r}. Pass edges or (source, target) pairs.")
        for name in pair:
            if name not in known_agents:
                raise make_unknown_error("agent in the truth", name, known_agents)
        pairs.append((pair[0], pair[1]))
    return list(dict.fromkeys(pairs))


def build_links(graph: InfluenceGraph, truth: Truth | None = None) -> list[Link]:
    by_pair = defaultdict(list)
    for edge in graph.edges:
        by_pair[edge.source, edge.target].append(edge)
    if truth is None:
        return [Link(*pair, edges, "detected") for pair, edges in by_pair.items()]
    true_pairs = dict.fromkeys(parse_true_pairs(truth, graph.agents))
    missed = [Link(*pair, [], "missed") for pair in true_pairs if pair not in by_pair]
    return missed + [
        Link(*pair, edges, "found" if pair in true_pairs else "false")
        for pair, edges in by_pair.items()
    ]


def add_effects(graph: InfluenceGraph, links: list[Link]) -> list[Link]:
    """Return `links` with their effects, if there are few enough to show them."""
    if len(links) > MAX_LINKS_WITH_EFFECTS:
        return links
    edges = [edge for link in links for edge in link.edges]
    effects = dict(zip(edges, graph.get_edge_effects(edges), strict=True))
    return [
        link._replace(
            effect=effects[link.edges[0]],
            direction=combine_directions([effects[edge] for edge in link.edges]),
        )
        if link.edges
        else link
        for link in links
    ]


def combine_directions(effects: Sequence[EdgeEffect | None]) -> str:
    """Return the one direction that misstates none of a pair's components."""
    directions = {effect.direction for effect in effects if effect}
    if "conditional" in directions:
        return "conditional"
    signs = directions & {"positive", "negative", "mixed"}
    return "mixed" if len(signs) > 1 else min(signs or directions, default="")


def iter_direction_markers(links: Sequence[Link]) -> Iterator[tuple[list[bool], str, str]]:
    """Yield a mask of the links, a marker and a legend label for each direction that occurs."""
    for direction, (marker, label) in DIRECTION_MARKERS.items():
        selected = [link.direction == direction for link in links]
        if any(selected):
            yield selected, marker, label


def format_status_labels(links: list[Link], has_truth: bool) -> dict[LinkStatus, str]:
    """Return the legend label of each status, with its number of links."""
    statuses: tuple[LinkStatus, ...] = ("found", "false", "missed") if has_truth else ("detected",)
    return {
        status: f"{status} ({sum(link.status == status for link in links):,})"
        for status in statuses
    }


def get_response_name(graph: InfluenceGraph) -> str:
    return "outcome" if graph.settings.get("outcome") else "reward"
