"""MIC on dense tables, with every level as a candidate boundary.

`mic` has the same candidates if a variable has at most 30 levels. With more, it considers a subset
of them, so that its value can be slightly lower.
"""

import math

import numpy as np
from numpy.typing import NDArray

from influence.compiled import kernel
from influence.measures.contingency.grids import compute_equipartition, compute_min_costs
from influence.measures.maximal_information import DEFAULT_ALPHA, MIN_POINTS, make_k_log_k_table


def compute_mic(counts: NDArray[np.int32]) -> NDArray[np.float64]:
    point_counts = counts.sum(axis=(1, 2))
    max_cells = np.maximum(point_counts**DEFAULT_ALPHA, 4).astype(np.int64)
    max_cells[point_counts < MIN_POINTS] = 0
    k_log_k, unit = make_k_log_k_table(max(2, int(point_counts.max())).bit_length())
    scores = np.zeros(len(counts))
    for oriented in (counts, np.ascontiguousarray(counts.transpose(0, 2, 1))):
        _search_grids(oriented, max_cells, k_log_k, scores)
    return scores * unit / np.maximum(point_counts, 1)


@kernel
def _search_columns(
    cumulative: NDArray[np.uint32], max_columns: int, k_log_k: NDArray[np.int64], best: float
) -> float:
    """Return the maximum of `best` and the scores of the grids with these rows."""
    row_count, x_count = cumulative.shape[0] - 1, cumulative.shape[1] - 1
    max_information = 0  # that of one column per level
    for row in range(row_count + 1):
        term = -k_log_k[cumulative[row, x_count]]
        for x in range(x_count):
            term += k_log_k[np.uint32(cumulative[row, x + 1] - cumulative[row, x])]
        max_information += term if row < row_count else -term
    if max_columns >= x_count > 1:
        best = max(best, max_information / math.log(min(x_count, row_count)))
    max_columns = min(max_columns, x_count)
    while max_columns > 1 and max_information / math.log(min(max_columns, row_count)) <= best:
        max_columns = min(max_columns, row_count) - 1
    if max_columns > 1:
        costs = compute_min_costs(cumulative, max_columns, k_log_k)
        for column_count in range(2, max_columns + 1):
            information = costs[0] - costs[column_count - 1]
            best = max(best, information / math.log(min(column_count, row_count)))
    return best


@kernel(vectorize=False)
def _search_grids(
    counts: NDArray[np.int32],
    max_cells: NDArray[np.int64],
    k_log_k: NDArray[np.int64],
    scores: NDArray[np.float64],
) -> None:
    """Raise `scores` to the best grid whose rows equipartition the last axis of `counts`."""
    _, x_count, y_count = counts.shape
    scratch = np.empty((4, y_count), np.uint32)
    levels, sizes, row_indices, searched_indices = scratch[0], scratch[1], scratch[2], scratch[3]
    for table in range(len(counts)):
        level_count = point_count = 0
        for y in range(y_count):
            size = 0
            for x in range(x_count):
                size += counts[table, x, y]
            levels[level_count], sizes[level_count], searched_indices[level_count] = y, size, 0
            level_count, point_count = level_count + (size > 0), point_count + size
        for max_rows in range(2, max_cells[table] // 2 + 1):
            row_count = compute_equipartition(
                sizes[:level_count], point_count, max_rows, row_indices
            )
            is_new = False
            for index in range(level_count):
                is_new |= row_indices[index] != searched_indices[index]
                searched_indices[index] = row_indices[index]
            if not is_new:
                continue
            # The point count per row in the first x levels, with the totals as a last row.
            cumulative = np.empty((row_count + 1, x_count + 1), np.uint32)
            for x in range(x_count + 1):
                for row in range(row_count + 1):
                    cumulative[row, x] = cumulative[row, x - 1] if x else 0
                for index in range(level_count if x else 0):
                    cumulative[row_indices[index], x] += counts[table, x - 1, levels[index]]
                    cumulative[row_count, x] += counts[table, x - 1, levels[index]]
            scores[table] = _search_columns(
                cumulative, max_cells[table] // max_rows, k_log_k, scores[table]
            )
            if row_count == level_count:
                break
