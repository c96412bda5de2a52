"""The grid search of MIC: one variable is equipartitioned into rows, the other split optimally.

The cost of a column is its point count times the entropy of the rows within it. Costs are additive,
so dynamic programming finds the columns that minimise the conditional entropy of the row.
"""

import math

import numpy as np

from influence.compiled import kernel

Cells = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Per cell: the optimised variable's level (ascending), the other variable's level, the count."""


@kernel
def compute_equipartition(
    sizes: np.ndarray, point_count: int, max_bins: int, bin_indices: np.ndarray
) -> int:
    """Assign indivisible blocks to at most `max_bins` consecutive bins and return the bin count."""
    # A bin takes the next block if that brings it strictly closer to an equal share of the rest.
    bin_index = bin_size = 0
    for block in range(len(sizes)):
        if bin_size and (2 * bin_size + sizes[block]) * (max_bins - bin_index) >= 2 * point_count:
            bin_index, point_count, bin_size = bin_index + 1, point_count - bin_size, 0
        bin_indices[block] = bin_index
        bin_size += sizes[block]
    return bin_index + 1


@kernel
def _find_clumps(cells: Cells, row_indices: np.ndarray, sizes: np.ndarray, ends: np.ndarray) -> int:
    """Write the size and end cell of every clump and return the clump count."""
    # A clump is a run of levels within one row, or a single level that spans several rows.
    levels, other_levels, counts = cells
    clump_count, size, last_row, cell = 0, 0, -1, 0
    while cell < len(levels):
        index = np.uint64(cell)
        level = levels[index]
        row = row_indices[other_levels[index]] + 0
        level_size = counts[index] + 0
        cell += 1
        while cell < len(levels) and levels[np.uint64(cell)] == level:
            row = row if row_indices[other_levels[cell]] == row else -1
            level_size += counts[cell]
            cell += 1
        extends_clump = (row == last_row) & (row >= 0)
        clump_count += 1 - extends_clump
        size = size * extends_clump + level_size
        sizes[np.uint64(clump_count - 1)] = size
        ends[np.uint64(clump_count - 1)] = cell
        last_row = row
    return clump_count


@kernel
def _accumulate_row_counts(
    cells: Cells, row_indices: np.ndarray, row_count: int, ends: np.ndarray
) -> np.ndarray:
    """Return the point count per row in the first t superclumps, with the totals as a last row."""
    _, other_levels, sizes = cells
    counts = np.empty((row_count + 1, len(ends) + 1), np.uint32)
    running_counts = np.zeros(row_count, np.uint32)
    start = np.uint64(0)
    for boundary in range(len(ends) + 1):
        stop = np.uint64(ends[boundary - 1] if boundary else 0)
        for cell in range(start, stop):
            running_counts[np.uint32(row_indices[other_levels[cell]])] += sizes[cell]
        total = 0
        for row in range(row_count):
            counts[row, boundary] = running_counts[row]
            total += running_counts[row]
        counts[row_count, boundary], start = total, stop
    return counts


@kernel(inline="always")
def _compute_column_costs(
    counts: np.ndarray, start_count: int, end: int, k_log_k: np.ndarray, costs: np.ndarray
) -> None:
    """Write the cost of the column from each of the first `start_count` boundaries to `end`."""
    row_count = len(counts) - 1
    total = counts[row_count, end]
    for start in range(start_count):
        costs[start] = k_log_k[np.uint32(total - counts[row_count, start])]
    for row in range(row_count):
        total = counts[row, end]
        for start in range(start_count):
            costs[start] -= k_log_k[np.uint32(total - counts[row, start])]


@kernel
def compute_min_costs(counts: np.ndarray, max_columns: int, k_log_k: np.ndarray) -> np.ndarray:
    """Return the minimum cost to cover all superclumps, per column limit up to `max_columns`."""
    superclump_count = counts.shape[1] - 1
    min_costs = np.empty((max_columns, superclump_count + 1), np.int64)
    costs = np.empty(superclump_count + 1, np.int64)
    first_starts = np.zeros(max_columns, np.uint64)
    for end in range(superclump_count + 1):
        # The last column always ends at the last superclump.
        layer_count = max_columns if end == superclump_count else max_columns - 1
        _compute_column_costs(counts, end + 1 if layer_count > 1 else 1, end, k_log_k, costs)
        min_costs[0, end] = costs[0]
        for layer in range(1, layer_count):
            start, stop, best_cost = first_starts[layer], np.uint64(end), min_costs[layer - 1, end]
            # Splitting a column never increases the cost, so a start that does not improve on
            # a new column at `end` cannot improve later either, and is pruned.
            while start < stop and min_costs[layer - 1, start] + costs[start] >= best_cost:
                start += np.uint64(1)
            first_starts[layer] = start
            for index in range(start, stop):
                best_cost = min(best_cost, min_costs[layer - 1, index] + costs[index])
            min_costs[layer, end] = best_cost
    return min_costs[:, superclump_count]


@kernel(_nrt=False)
def _are_equal(first: np.ndarray, second: np.ndarray) -> bool:
    index = 0
    while index < len(first) and first[index] == second[index]:
        index += 1
    return index == len(first)


@kernel
def compute_best_grid_score(
    cells: Cells,
    row_level_sizes: np.ndarray,
    point_count: int,
    max_grid_cells: int,
    c: float,
    max_extra_columns: int,
    k_log_k: np.ndarray,
) -> float:
    """Return the maximum normalised information times `point_count`, in the unit of `k_log_k`."""
    row_indices = np.empty(len(row_level_sizes), np.int32)
    scratch = np.empty((3, len(cells[0])), np.int32)
    sizes, ends, superclump_indices = scratch[0], scratch[1], scratch[2]
    searched_indices, searched_rows, searched_columns = np.empty(len(row_indices), np.int32), 0, 0
    max_score = 0.0
    for max_rows in range(2, max_grid_cells // 2 + 1):
        max_columns = min(max_grid_cells // max_rows, max_rows + max_extra_columns)
        row_count = compute_equipartition(row_level_sizes, point_count, max_rows, row_indices)
        if row_count < 2 or max_columns < 2:
            continue
        if (
            row_count == searched_rows
            and max_columns <= searched_columns
            and _are_equal(row_indices, searched_indices)
        ):
            continue  # with few levels, most row counts repeat a partition already searched
        superclump_count = clump_count = _find_clumps(cells, row_indices, sizes, ends)
        max_superclumps = int(max(1.0, min(c * (max_grid_cells // max_rows), point_count)))
        if clump_count > max_superclumps:
            superclump_count = compute_equipartition(
                sizes[:clump_count], point_count, max_superclumps, superclump_indices
            )
            for clump in range(clump_count):
                ends[np.uint32(superclump_indices[clump])] = ends[clump]
        counts = _accumulate_row_counts(cells, row_indices, row_count, ends[:superclump_count])
        min_costs = compute_min_costs(counts, min(max_columns, superclump_count), k_log_k)
        for column_count in range(2, len(min_costs) + 1):
            max_score = max(
                max_score,
                (min_costs[0] - min_costs[column_count - 1])
                / math.log(min(column_count, row_count)),
            )
        if (
            row_count == len(row_level_sizes)
            and superclump_count == clump_count
            and max_columns >= min(superclump_count, max_grid_cells // max_rows)
        ):
            break  # a larger `max_rows` gives the same rows and no more columns
        if superclump_count == clump_count:
            row_indices, searched_indices, searched_rows, searched_columns = (
                searched_indices,
                row_indices,
                row_count,
                max_columns,
            )
    return max_score
