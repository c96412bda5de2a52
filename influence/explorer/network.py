"""The data of the explorer's network: positions, groups, edges, bounds and undecided pairs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import ConvexHull

from influence.estimates import Bounds
from influence.explorer.edges import DIRECTION_LABELS, EdgeView
from influence.graph import InfluenceGraph
from influence.log import Name
from influence.pictures.arrows import Points
from influence.pictures.layout import compute_layout

MAX_UNDIVIDED_GROUP_SIZE = 12
MAX_STORED_BOUNDS = 50_000
OUTLINE_MARGIN = 0.25  # as a fraction of the median edge length


def find_groups(graph: InfluenceGraph) -> list[list[int]]:
    """Return the connected sets of agent indices, largest first. Louvain splits the large ones."""
    indices = {name: index for index, name in enumerate(graph.agents)}
    network = nx.Graph(
        sorted((indices[source], indices[target]) for source, target in graph.pairs())
    )
    groups = []
    for members in nx.connected_components(network):
        if len(members) <= MAX_UNDIVIDED_GROUP_SIZE:
            groups.append(members)
        else:
            groups += nx.community.louvain_communities(network.subgraph(members).copy(), seed=0)
    return sorted(map(sorted, groups), key=lambda members: (-len(members), members))


def _compute_outline(points: Points, margin: float) -> Points:
    angles = np.linspace(0, 2 * math.pi, 16, endpoint=False)
    circle = margin * np.column_stack([np.cos(angles), np.sin(angles)])
    padded = (points[:, None] + circle).reshape(-1, 2)
    return padded[ConvexHull(padded).vertices]


def _round_up(bound: float) -> float:
    """Round up to two digits, so that the result is still an upper bound."""
    if not 0 < bound < math.inf:
        return bound
    unit = 10.0 ** (math.floor(math.log10(bound)) - 1)
    return math.ceil(bound / unit) * unit


def _encode_bounds(bounds: Bounds, indices: Mapping[Name, int]) -> list[Any]:
    """Return (target, sources, bounds, omitted count). A large graph omits the smallest bounds."""
    pair_count = sum(map(len, bounds.values()))
    limit = None if pair_count <= MAX_STORED_BOUNDS else max(1, MAX_STORED_BOUNDS // len(bounds))
    records = []
    for target, by_source in bounds.items():
        sources = sorted(by_source, key=by_source.__getitem__, reverse=True)[:limit]
        values = [_round_up(by_source[source]) for source in sources]
        source_indices = [indices[source] for source in sources]
        records.append([indices[target], source_indices, values, len(by_source) - len(sources)])
    return records


def build_network_data(
    graph: InfluenceGraph,
    views: Sequence[EdgeView],
    groups: Sequence[list[int]],
    positions: Mapping[Name, ArrayLike] | None,
) -> dict[str, Any]:
    """Return the data that explorer.js reads. Agents are indices into `names`."""
    indices: dict[Any, int] = {name: index for index, name in enumerate(graph.agents)}
    pairs = list(dict.fromkeys((view.edge.source, view.edge.target) for view in views))
    layout = positions or compute_layout(graph.agents, pairs)
    points = np.array([layout[name] for name in graph.agents], float).reshape(-1, 2)
    lengths = [
        math.dist(points[indices[source]], points[indices[target]]) for source, target in pairs
    ]
    points /= float(np.median(lengths or [1])) or 1
    bounds, bound_count = graph.estimates.sample_bounds() if graph.estimates else ({}, 0)
    return {
        "names": [*map(str, graph.agents)],
        "positions": points.round(3),
        "groups": [
            {
                "members": members,
                "outline": _compute_outline(points[members], OUTLINE_MARGIN).round(3),
            }
            for members in groups
        ],
        "edges": [view.to_record(indices) for view in views],
        "bounds": _encode_bounds(bounds, indices),
        "has_all_bounds": bound_count == sum(map(len, bounds.values())),
        "undecided": [
            [*map(indices.get, (entry.source, entry.target)), entry.kind, entry.reason]
            for entry in graph.undecided
        ],
        "direction_labels": DIRECTION_LABELS,
    }
