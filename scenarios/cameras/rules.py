"""The expected reward, the true graph and the optimum, derived from a scene's geometry.

Each goal rewards an item according to the number of cameras that see it. An item is a cell. For
novelty it is a lane, because each target is counted once if any cell of its lane is seen.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.graph import Edge
from scenarios.cameras.elimination import Factor, Maximum, maximise_sum
from scenarios.cameras.kernels import NOVELTY, RECONSTRUCTION
from scenarios.cameras.layout import Layout

MAX_TABLE_SIZE = 30_000_000
MAX_TOTAL_TABLE_SIZE = 400_000_000

Visibility = tuple[NDArray[np.int64], NDArray[np.bool_]]


def _sum_common_weights(
    views: Sequence[NDArray[Any]], weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    """For each combination of one row per view, sum the weights of the items in all rows."""
    total = np.zeros([len(view) for view in views])
    for rows in np.ndindex(total.shape[:-2]):
        partial_product = math.prod(
            (view[row] for view, row in zip(views, rows, strict=False)), start=weights
        )
        total[rows] = (
            (views[-2] * partial_product) @ views[-1].T
            if len(views) > 1
            else views[0] @ partial_product
        )
    return total


def _find_undominated_rows(seen: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return the rows that are not subsets of another. Seeing more never lowers the total."""
    counts = seen.astype(np.float32)
    is_subset = counts @ counts.T == counts.sum(axis=1)[:, None]
    return np.flatnonzero(
        ~(is_subset & (~is_subset.T | np.tri(len(seen), k=-1, dtype=bool))).any(axis=1)
    )


class Rules:
    """The reward structure for `candidates`, a three-dimensional grid of (pan, tilt, zoom)."""

    def __init__(self, layout: Layout, goal: int, candidates: NDArray[np.float64]) -> None:
        self.layout, self.goal, self.candidates = layout, goal, candidates
        self.item = layout.lane if goal == NOVELTY else np.arange(len(layout.lane))
        self.weight = np.zeros(self.item[-1] + 1)
        self.weight[self.item] = layout.rate
        self._sight_line_item = self.item[layout.sight_line_cell]

    def compute_expected_total(self, masks: NDArray[np.uint64], rows: NDArray[np.int64]) -> float:
        """Return the expected total reward per step if camera i keeps view `masks[rows[i]]`."""
        sight_lines = self.layout.sight_lines
        views = masks[rows[self.layout.sight_line_camera], sight_lines["slot"]]
        seen = (views >> sight_lines["bit"] & np.uint64(1)).astype(bool)
        viewers = np.bincount(self._sight_line_item[seen], minlength=len(self.weight))
        reward_counts = viewers * (viewers > 1) if self.goal == RECONSTRUCTION else viewers > 0
        return float((self.weight * reward_counts).sum())

    @cached_property
    def visibility(self) -> list[Visibility]:
        """For each camera, the cells that it can see, and the candidates that see each."""
        masks = self.layout.compute_masks(self.candidates.reshape(-1, 3))
        return [
            self.layout.get_visibility(masks, camera)
            for camera in range(len(self.layout.sight_line_bounds) - 1)
        ]

    @cached_property
    def items_by_viewers(self) -> dict[tuple[int, ...], list[int]]:
        """The items that can yield a reward, grouped by the cameras that can see them."""
        viewers = defaultdict(list)
        for camera, (cells, _) in enumerate(self.visibility):
            for item in np.unique(self.item[cells]).tolist():
                viewers[item].append(camera)
        items_by_viewers = defaultdict(list)
        for item, cameras in viewers.items():
            if len(cameras) > 1 or self.goal != RECONSTRUCTION:
                items_by_viewers[tuple(cameras)].append(item)
        return items_by_viewers

    def true_edges(self, names: Sequence[str], components: Sequence[str]) -> list[Edge]:
        """Return an edge per component that changes the view of cells relevant to the target."""
        pairs = {
            pair for scope in self.items_by_viewers for pair in itertools.permutations(scope, 2)
        }
        edges = []
        for target, source in sorted(pairs):
            (cells, seen), target_cells = self.visibility[source], self.visibility[target][0]
            # The steps until an object in each cell reaches a cell that camera `target` can see.
            next_cells = target_cells[
                np.minimum(np.searchsorted(target_cells, cells), len(target_cells) - 1)
            ]
            delay = np.where(
                self.layout.lane[next_cells] == self.layout.lane[cells], next_cells - cells, -1
            )
            is_relevant = delay >= 0 if self.goal == NOVELTY else delay == 0
            views = seen[:, is_relevant].reshape(*self.candidates.shape[:3], is_relevant.sum())
            for axis, component in enumerate(components):
                if (varies := np.diff(views, axis=axis).any(axis=(0, 1, 2))).any():
                    lag = int(delay[is_relevant][varies].min())
                    edges.append(Edge(names[source], component, names[target], lag))
        return edges

    @cached_property
    def maximum(self) -> Maximum:
        """The best joint configuration, as indices into the flattened `candidates`."""
        is_rewarded = np.zeros(len(self.weight), bool)
        is_rewarded[[item for items in self.items_by_viewers.values() for item in items]] = True
        views, options = [], []
        for cells, seen in self.visibility:
            items, first_indices = np.unique(self.item[cells], return_index=True)
            by_item = (
                np.logical_or.reduceat(seen, first_indices, axis=1) if len(first_indices) else seen
            )
            options.append(_find_undominated_rows(by_item[:, is_rewarded[items]]))
            views.append((items, by_item[options[-1]].astype(float)))
        sizes = [*map(len, options)]
        limit = min(MAX_TABLE_SIZE, MAX_TOTAL_TABLE_SIZE // len(sizes))
        factors = []
        for scope, group in self.items_by_viewers.items():
            group_views = [
                views[camera][1][:, np.searchsorted(views[camera][0], group)] for camera in scope
            ]
            weights = self.weight[group]
            if math.prod(sizes[camera] for camera in scope) <= limit:
                factors.append(Factor(scope, self._compute_reward_table(group_views, weights)))
            else:  # an upper bound: no goal rewards more than 1 per viewer
                factors += [
                    Factor((camera,), view @ weights)
                    for camera, view in zip(scope, group_views, strict=True)
                ]
        bound, _, option_indices = maximise_sum(factors, sizes, limit)
        assignment = [int(rows[index]) for rows, index in zip(options, option_indices, strict=True)]
        masks = self.layout.compute_masks(self.candidates.reshape(-1, 3))
        return Maximum(bound, self.compute_expected_total(masks, np.array(assignment)), assignment)

    def _compute_reward_table(
        self, views: list[NDArray[Any]], weights: NDArray[Any]
    ) -> NDArray[np.float64]:
        misses = [1 - view for view in views]
        if self.goal != RECONSTRUCTION:
            return weights.sum() - _sum_common_weights(misses, weights)
        # A camera is rewarded for the items that it sees, minus those that only it sees.
        total = np.zeros([len(view) for view in views])
        for axis, view in enumerate(views):
            total += (view @ weights).reshape(-1, *[1] * (len(views) - axis - 1))
            total -= _sum_common_weights([*misses[:axis], view, *misses[axis + 1 :]], weights)
        return total
