"""The sparse contingency table, which is the only input of a measure's kernel.

Data with few levels reduce to a few cells, and data without ties become n cells of count 1.
One kernel per measure therefore handles both.
"""

import math
from typing import NamedTuple

import numpy as np

from influence.compiled import kernel

Tables = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""The tables of all buckets and columns, packed as (spans, values, sizes, cells).

`spans[bucket, column]` holds the point count, the start and stop of the x and the y levels
in `values` and `sizes`, and the start and stop in `cells`, whose rows are x level, y level, count.
"""


class Margin(NamedTuple):
    """The distinct values of a variable in ascending order, and the point count of every value."""

    values: np.ndarray
    sizes: np.ndarray


class Table(NamedTuple):
    """The non-empty cells, sorted by x level and then by y level. Levels index the margins."""

    point_count: int
    x: Margin
    y: Margin
    cell_x: np.ndarray
    cell_y: np.ndarray
    cell_counts: np.ndarray


@kernel
def allocate_tables(
    bucket_count: int, column_count: int, level_capacity: int, cell_capacity: int
) -> Tables:
    return (
        np.empty((bucket_count, column_count, 7), np.int64),
        np.empty(level_capacity),
        np.empty(level_capacity, np.int32),
        np.empty((3, cell_capacity), np.uint32),
    )


@kernel
def set_span(tables: Tables, bucket: int, column: int, span: tuple[int, ...]) -> None:
    for index in range(7):
        tables[0][bucket, column, index] = span[index]


@kernel
def allocate_scores(tables: Tables) -> np.ndarray:
    return np.empty((tables[0].shape[0], tables[0].shape[1]))


@kernel
def get_table(tables: Tables, bucket: int, column: int) -> Table:
    """Return a view of one table. All columns of a bucket share the y margin."""
    spans, values, sizes, cells = tables
    span = spans[bucket, column]
    x = Margin(values[span[1] : span[2]], sizes[span[1] : span[2]])
    y = Margin(values[span[3] : span[4]], sizes[span[3] : span[4]])
    start, stop = span[5], span[6]
    return Table(span[0], x, y, cells[0, start:stop], cells[1, start:stop], cells[2, start:stop])


@kernel
def is_constant(table: Table) -> bool:
    return len(table.x.sizes) == 1 or len(table.y.sizes) == 1


@kernel
def compute_cumulative_counts(sizes: np.ndarray) -> np.ndarray:
    """Return the number of points below every level, followed by the total."""
    cumulative_counts = np.empty(len(sizes) + 1, np.int64)
    cumulative_counts[0] = total = 0
    for level in range(len(sizes)):
        total += sizes[level]
        cumulative_counts[level + 1] = total
    return cumulative_counts


@kernel
def compute_unit_scale(max_magnitude: float) -> float:
    """Return a power of two that scales `max_magnitude` to about 1 exactly, avoiding overflow."""
    return math.ldexp(1.0, -max(math.frexp(max_magnitude)[1], -1000))


@kernel
def centre_levels(margin: Margin, point_count: int) -> np.ndarray:
    """Return the levels minus their median, scaled to a magnitude of about 1."""
    values, sizes = margin
    scale = compute_unit_scale(max(-values[0], values[-1]))
    median_level, cumulative_count = 0, sizes[0] + 0
    while 2 * cumulative_count < point_count:
        median_level += 1
        cumulative_count += sizes[median_level]
    median = values[median_level] * scale
    result = np.empty(len(values))
    for level in range(len(values)):
        result[level] = values[level] * scale - median
    return result


@kernel
def argsort_cells_by_y(table: Table) -> np.ndarray:
    """Return the cell indices sorted by y level and then by x level."""
    counts = np.zeros(len(table.y.sizes), np.int32)
    for level in table.cell_y:
        counts[level] += 1
    next_indices, order = compute_cumulative_counts(counts), np.empty(len(table.cell_y), np.uint32)
    for cell in range(len(order)):
        order[next_indices[table.cell_y[cell]]] = cell
        next_indices[table.cell_y[cell]] += 1
    return order
