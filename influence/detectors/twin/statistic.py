"""A test statistic from a measure: its mean over the target's cells, weighted by their size."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence import measures
from influence.compiled import kernel
from influence.detectors.twin.sampling import Draws
from influence.measures.dense import DENSE_MEASURES
from influence.measures.inputs import BucketPartition

type Statistic = Callable[[Draws, Sequence[int]], NDArray[np.float64]]
"""Maps levels and view indices to a row per view, with a value for each row of levels."""

GRID_SPACING = 0.75  # in standard deviations
MAX_GRID_INDEX = 4
GRID_SIZE = 2 * MAX_GRID_INDEX + 1
MAX_TABLE_ENTRIES = 2**16  # per batch, so that the tables stay in the CPU cache

# Squared, these grow like the information does, and weight each cell by its evidence.
CORRELATIONS = (
    measures.pearson,
    measures.kendall,
    measures.spearman,
    measures.distance_correlation,
)


def quantise_response(response: NDArray[Any]) -> NDArray[np.uint8]:
    """Round to nine levels of equal width, which keeps rare rewards apart from the others."""
    unit = GRID_SPACING * float(response.std()) or 1.0
    indices = np.rint(response / unit).clip(-MAX_GRID_INDEX, MAX_GRID_INDEX) + MAX_GRID_INDEX
    return indices.astype(np.uint8)


def compute_cell_fractions(cells: NDArray[Any]) -> NDArray[np.float64]:
    """Return the fraction of the steps in each non-empty cell."""
    counts = np.bincount(cells)
    return counts[counts > 0] / len(cells)


def is_tabulated(measure: Any) -> bool:
    """Return whether `measure` is computed from dense tables. A custom one may be unhashable."""
    return any(measure is built_in for built_in in DENSE_MEASURES)


def make_statistic(
    measure: Any,
    responses: NDArray[Any],
    partitions: NDArray[Any],
    view_keys: Sequence[tuple[int, int]],
    level_count: int,
) -> Statistic:
    """Bind `measure` to views, whose keys index the rows of `responses` and of `partitions`."""
    if is_tabulated(measure):
        return _TableStatistic(measure, responses, partitions, view_keys, level_count)
    return stack_statistics(
        [
            make_custom_statistic(measure, responses[series].astype(float), partitions[partition])
            for series, partition in view_keys
        ]
    )


def stack_statistics(statistics: Sequence[Callable[[Draws], NDArray[np.float64]]]) -> Statistic:
    """Combine one function per view."""
    return lambda levels, views: np.array([statistics[view](levels) for view in views])


def make_custom_statistic(
    measure: Any, response: NDArray[Any], cells: NDArray[Any]
) -> Callable[[Draws], NDArray[np.float64]]:
    """Bind a function of two arrays to one view."""
    buckets: Any = BucketPartition.from_labels(cells, len(cells))
    weights = buckets.sizes / len(cells)
    return lambda levels: weights @ measures.bucketed(measure, levels.T, response, buckets)


class _TableStatistic:
    """A built-in measure on the tables of level against quantised response, one per cell."""

    def __init__(
        self,
        measure: Any,
        responses: NDArray[Any],
        partitions: NDArray[Any],
        view_keys: Sequence[tuple[int, int]],
        level_count: int,
    ) -> None:
        self._score_tables = DENSE_MEASURES[measure]
        self._power, self._level_count = 2 if measure in CORRELATIONS else 1, level_count
        series_indices, partition_indices = map(set, zip(*view_keys, strict=True))
        quantised = {index: quantise_response(responses[index]) for index in series_indices}
        first_rows, weights = {}, {}
        for index in partition_indices:
            cells = partitions[index] - partitions[index].min()
            first_rows[index] = cells.astype(np.uint32) * GRID_SIZE
            weights[index] = np.bincount(cells) / len(cells)
        self._rows = [first_rows[partition] + quantised[series] for series, partition in view_keys]
        self._weights = [weights[partition] for _, partition in view_keys]

    def __call__(self, levels: Draws, views: Sequence[int]) -> NDArray[np.float64]:
        weights = np.concatenate([self._weights[view] for view in views])
        first_cells = np.cumsum([0] + [len(self._weights[view]) for view in views[:-1]])
        shape = (len(weights) * GRID_SIZE, self._level_count)
        batch_size = max(1, MAX_TABLE_ENTRIES // (shape[0] * shape[1]))
        values = np.empty((len(levels), len(weights)))
        for start in range(0, len(levels), batch_size):
            batch = levels[start : start + batch_size].view(np.uint8)
            counts = np.zeros((len(batch), *shape), np.int32)
            for view, first_cell in zip(views, first_cells, strict=True):
                _count_levels(batch, self._rows[view], int(first_cell) * GRID_SIZE, counts)
            scores = self._score_tables(counts.reshape(-1, GRID_SIZE, self._level_count))
            values[start : start + batch_size] = scores.reshape(len(batch), -1)
        return np.add.reduceat(values**self._power * weights, first_cells, axis=1).T


@kernel(_nrt=False)
def _count_levels(
    levels: NDArray[np.uint8], rows: NDArray[np.uint32], first_row: int, counts: NDArray[np.int32]
) -> None:
    for twin in range(len(levels)):
        table = counts[twin, first_row:]
        for step in range(len(rows)):
            table[rows[step], levels[twin, step]] += 1
