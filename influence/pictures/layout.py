"""Automatic layout: each connected component is laid out separately, then packed into rows."""

import math
from collections.abc import Iterable, Sequence

import networkx as nx
import numpy as np
from scipy.linalg import eigh
from scipy.sparse.csgraph import shortest_path
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from influence.log import Name
from influence.pictures.arrows import Points, normalize_vectors

MAX_RING_SIZE = 10
MAX_STRESS_SIZE = 2000  # above this, all-pairs distances take seconds
STRESS_ITERATIONS = 80
GROUP_GAP = (1.1, 0.8)  # (x, y); labels need more width than height
ASPECT_RATIO = 1.3


def _find_connected_groups(
    agents: Sequence[Name], pairs: Iterable[tuple[Name, Name]]
) -> list[nx.Graph]:
    """Return the connected components, largest first, with indices into `agents` as nodes."""
    indices = {name: index for index, name in enumerate(agents)}
    network = nx.empty_graph(len(agents))
    network.add_edges_from(sorted((indices[source], indices[target]) for source, target in pairs))
    members = sorted(nx.connected_components(network), key=lambda group: (-len(group), min(group)))
    return [network.subgraph(group).copy() for group in members]


def sort_by_group(agents: Sequence[Name], pairs: Iterable[tuple[Name, Name]]) -> list[Name]:
    """Return `agents`, reordered so that each connected component is contiguous."""
    return [
        agents[index] for group in _find_connected_groups(agents, pairs) for index in sorted(group)
    ]


def _compute_ring_layout(group: nx.Graph) -> tuple[list[int], Points]:
    """Place the nodes on a circle in depth-first order, so that a chain has no crossings."""
    end = min(group, key=lambda node: (group.degree(node), node))
    order, count = list(nx.dfs_preorder_nodes(group, end)), len(group)
    angles = math.pi / 2 + math.pi / count - 2 * math.pi * np.arange(count) / count
    radius = 0.5 / math.sin(math.pi / count) if count > 1 else 0
    return order, radius * np.column_stack([np.cos(angles), np.sin(angles)])


def _compute_force_layout(group: nx.Graph) -> tuple[list[int], Points]:
    members, adjacency = list(group), nx.to_scipy_sparse_array(group)
    if len(group) > MAX_STRESS_SIZE:
        positions = nx.spring_layout(group, pos=nx.spectral_layout(group), iterations=5, seed=0)
        points = np.array([positions[member] for member in members])
    else:
        points = _minimise_stress(shortest_path(adjacency, unweighted=True))
    points -= points.mean(axis=0)
    points = points @ np.linalg.svd(points, full_matrices=False)[2].T  # longest axis horizontal
    lengths = np.linalg.norm(np.subtract(*points[np.array(adjacency.nonzero())]), axis=1)
    return members, points / max(float(np.median(lengths)), 1e-3)


def _compute_mds_layout(distances: Points) -> Points:
    """Return initial positions by classical MDS, with jitter to separate equidistant nodes."""
    squares, count = distances**2, len(distances)
    centred = squares - squares.mean(axis=0) - squares.mean(axis=1)[:, None] + squares.mean()
    values, vectors = eigh(-centred / 2, subset_by_index=(count - 2, count - 1))
    return vectors * np.sqrt(np.abs(values)) + np.random.default_rng(0).normal(0, 0.05, (count, 2))


def _minimise_stress(distances: Points) -> Points:
    """Fit positions to `distances` by stress majorisation, with weights of 1 / distance²."""
    points = _compute_mds_layout(distances)
    inverse = np.divide(1, distances, out=np.zeros_like(distances), where=distances > 0)
    weights = inverse**2
    for _ in range(STRESS_ITERATIONS):
        repulsion = inverse / (cdist(points, points) + 1e-9)
        forces = repulsion.sum(axis=1, keepdims=True) * points - repulsion @ points
        points = (weights @ points + forces) / weights.sum(axis=1, keepdims=True)
    return points


def compute_layout(
    agents: Sequence[Name], pairs: Iterable[tuple[Name, Name]]
) -> dict[Name, Points]:
    """Return a position for each agent, with linked agents about 1 unit apart."""
    blocks = []
    for group in _find_connected_groups(agents, pairs):
        use_ring = len(group) <= MAX_RING_SIZE or nx.density(group) > 0.4
        members, points = _compute_ring_layout(group) if use_ring else _compute_force_layout(group)
        blocks.append((members, points - points.min(axis=0), np.ptp(points, axis=0) + GROUP_GAP))
    sizes = np.array([size for *_, size in blocks]).reshape(-1, 2)
    width = max(sizes[:, 0].max(initial=0), math.sqrt(ASPECT_RATIO * sizes.prod(axis=1).sum()))
    positions: dict[Name, Points] = {}
    left = top = row_height = 0.0
    for members, points, (block_width, block_height) in blocks:
        if left and left + block_width / 2 > width:
            left, top, row_height = 0.0, top - row_height, 0.0
        corner = np.array([left, top - block_height])
        positions |= {
            agents[index]: corner + point for index, point in zip(members, points, strict=True)
        }
        left, row_height = left + block_width, max(row_height, block_height)
    return positions


def separate_points(points: Points, min_distance: float) -> Points:
    """Push points closer than `min_distance / 2` to about `min_distance` apart."""
    close_pairs = KDTree(points).query_pairs(min_distance / 2, output_type="ndarray")
    moved = np.unique(close_pairs)
    angles = np.linspace(math.pi, 3 * math.pi, len(moved), endpoint=False)
    points = points.astype(float)
    points[moved] += (
        1e-3 * min_distance * np.column_stack([np.cos(angles), np.sin(angles)])
    )  # breaks ties
    for _ in range(20):
        displacements = points[moved, None] - points
        deficit = np.maximum(min_distance - np.linalg.norm(displacements, axis=2, keepdims=True), 0)
        points[moved] += 0.25 * (normalize_vectors(displacements) * deficit).sum(axis=1)
    return points
