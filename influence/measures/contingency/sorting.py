"""Build contingency tables by sorting, for data with many levels. `y` is sorted only once."""

import numpy as np

from influence.compiled import kernel
from influence.measures.contingency.table import Tables, allocate_tables, set_span
from influence.measures.inputs import BucketPartition


class SortedTarget:
    """`y`, of shape (1, n), sorted by bucket and value. A point's *y rank* is its index there."""

    def __init__(self, y: np.ndarray, buckets: BucketPartition) -> None:
        self._buckets = buckets
        identity = np.arange(buckets.point_count, dtype=np.uint32)
        values, points = _sort_columns(y, identity, identity)
        if buckets.codes is not None:
            values, points = _group_by_bucket(values, points, buckets.codes, buckets.starts)
        self._sorted_points = points[0]
        self._sorted_buckets = None if buckets.codes is None else buckets.codes[points[0]]
        self._point_ranks, self._levels = _find_levels(values[0], points[0], buckets.starts)

    def build_tables(self, block: np.ndarray) -> Tables:
        """Build the table of every column of `block` against `y`."""
        starts = self._buckets.starts
        values, y_ranks = _sort_columns(block, self._point_ranks, self._sorted_points)
        if self._sorted_buckets is not None:
            values, y_ranks = _group_by_bucket(values, y_ranks, self._sorted_buckets, starts)
        return _build_tables(values, y_ranks, starts, self._levels)


def _sort_columns(
    block: np.ndarray, point_ranks: np.ndarray, sorted_points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted values of every column and their y ranks, which also break ties."""
    # NumPy's sort is three times faster than its argsort, so keys carry the y rank in their lowest
    # bits. Values that differ only in those bits can end up out of order, and are sorted again.
    mask = (1 << len(point_ranks).bit_length()) - 1
    keys = _pack_keys(block.view(np.int64), point_ranks, mask)
    keys.sort()
    values, y_ranks, is_sorted = _unpack_keys(keys, block, sorted_points, mask)
    if is_sorted:
        return values, y_ranks
    order = values.argsort(kind="stable")  # fast on nearly sorted data
    return np.take_along_axis(values, order, 1), np.take_along_axis(y_ranks, order, 1)


@kernel
def _pack_keys(bits: np.ndarray, point_ranks: np.ndarray, mask: int) -> np.ndarray:
    keys = np.empty(bits.shape, np.int64)
    for column in range(len(bits)):
        for point in range(len(point_ranks)):
            magnitude = bits[column, point] & 0x7FFFFFFFFFFFFFFF
            key = -magnitude if bits[column, point] < 0 else magnitude
            keys[column, point] = key & ~mask | point_ranks[point]
    return keys


@kernel
def _unpack_keys(
    keys: np.ndarray, block: np.ndarray, sorted_points: np.ndarray, mask: int
) -> tuple[np.ndarray, np.ndarray, bool]:
    values, y_ranks = keys.view(np.float64), np.empty(keys.shape, np.uint32)
    inversion_count = 0
    for column in range(len(keys)):
        previous = -np.inf
        for rank in range(len(sorted_points)):
            y_rank = np.uint32(keys[column, rank] & mask)
            value = block[column, sorted_points[y_rank]]
            values[column, rank], y_ranks[column, rank] = value, y_rank
            inversion_count += value < previous
            previous = value
    return values, y_ranks, inversion_count == 0


@kernel
def _group_by_bucket(
    values: np.ndarray, y_ranks: np.ndarray, sorted_buckets: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sort both arrays stably by bucket."""
    grouped_values, grouped_ranks = np.empty(values.shape), np.empty(y_ranks.shape, np.uint32)
    next_indices = np.empty(len(starts), np.uint32)
    for column in range(len(values)):
        for bucket in range(len(starts)):
            next_indices[bucket] = starts[bucket]
        for rank in range(len(sorted_buckets)):
            y_rank = y_ranks[column, rank]
            destination = next_indices[sorted_buckets[y_rank]]
            next_indices[sorted_buckets[y_rank]] = destination + 1
            grouped_values[column, destination] = values[column, rank]
            grouped_ranks[column, destination] = y_rank
    return grouped_values, grouped_ranks


Levels = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""The level within its bucket per y rank, the level values and sizes, and each bucket's offset."""


@kernel
def _find_levels(
    y: np.ndarray, sorted_points: np.ndarray, starts: np.ndarray
) -> tuple[np.ndarray, Levels]:
    point_count, level = len(y), -1
    point_ranks, sorted_levels = np.empty(point_count, np.uint32), np.empty(point_count, np.uint32)
    values = np.empty(point_count)
    sizes = np.zeros(point_count, np.int32)
    level_starts = np.zeros(len(starts), np.int64)
    for bucket in range(len(starts) - 1):
        previous = np.nan
        for y_rank in range(starts[bucket], starts[bucket + 1]):
            level += y[y_rank] != previous
            values[level] = previous = y[y_rank]
            sizes[level] += 1
            point_ranks[sorted_points[y_rank]] = y_rank
            sorted_levels[y_rank] = level - level_starts[bucket]
        level_starts[bucket + 1] = level + 1
    return point_ranks, (sorted_levels, values, sizes, level_starts)


@kernel
def _build_tables(x: np.ndarray, y_ranks: np.ndarray, starts: np.ndarray, y: Levels) -> Tables:
    sorted_levels, y_values, y_sizes, level_starts = y
    tables = allocate_tables(len(starts) - 1, len(x), level_starts[-1] + x.size, x.size)
    _, values, sizes, cells = tables
    for level in range(level_starts[-1]):
        values[level], sizes[level] = y_values[level], y_sizes[level]
    level, cell = level_starts[-1], 0
    for column in range(len(x)):
        for bucket in range(len(starts) - 1):
            start, stop = starts[bucket], starts[bucket + 1]
            level_count, cell_count = _encode_runs(
                x[column, start:stop],
                y_ranks[column, start:stop],
                sorted_levels,
                (values[level:], sizes[level:]),
                (cells[0, cell:], cells[1, cell:], cells[2, cell:]),
            )
            level_spans = (
                level,
                level + level_count,
                level_starts[bucket],
                level_starts[bucket + 1],
            )
            span = (stop - start,) + level_spans + (cell, cell + cell_count)  # noqa: RUF005
            set_span(tables, bucket, column, span)
            level += level_count
            cell += cell_count
    return tables


@kernel
def _encode_runs(
    x: np.ndarray,
    y_ranks: np.ndarray,
    sorted_levels: np.ndarray,
    margin: tuple[np.ndarray, np.ndarray],
    cells: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> tuple[int, int]:
    """Write runs of equal x as levels and runs of equal (x, y) as cells, and return both counts."""
    (values, sizes), (cell_x, cell_y, cell_counts) = margin, cells
    tie_count = 0
    for rank in range(len(x) - 1):
        tie_count += x[rank] == x[rank + 1]
    if tie_count == 0:
        for rank in range(len(x)):
            values[rank], sizes[rank] = x[rank], 1
        for rank in range(len(x)):
            cell_x[rank], cell_counts[rank] = rank, 1
        for rank in range(len(x)):
            cell_y[rank] = sorted_levels[y_ranks[rank]]
        return len(x), len(x)
    level_count = cell_count = level_size = cell_size = 0
    last_x, last_y = np.nan, sorted_levels[0]
    for rank in range(len(x)):
        value, y_level = x[rank], sorted_levels[y_ranks[rank]]
        is_new_level = value != last_x
        is_new_cell = is_new_level | (y_level != last_y)
        level_count += is_new_level
        cell_count += is_new_cell
        level_size = 1 if is_new_level else level_size + 1
        cell_size = 1 if is_new_cell else cell_size + 1
        level, cell = np.uint64(level_count - 1), np.uint64(cell_count - 1)
        values[level], sizes[level] = value, level_size
        cell_x[cell], cell_y[cell], cell_counts[cell] = level, y_level, cell_size
        last_x, last_y = value, y_level
    return level_count, cell_count
