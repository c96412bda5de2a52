"""Find the k nearest neighbours of a table's cells in the maximum norm.

The plane is partitioned into strips of consecutive x levels, and every strip is sorted by y. A
search scans the cell's strip in both directions, then adjacent strips while they can contain a
nearer point.
"""

import math

import numpy as np

from influence.compiled import kernel
from influence.measures.contingency.table import Table, argsort_cells_by_y

TIE_RADIUS_FACTOR = 1 - 1e-12  # keeps rounding from breaking ties on a lattice like 0.1, 0.2, 0.3


@kernel
def _partition_strips(
    table: Table, x: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the strip of every cell, and the start index and x range of every strip."""
    cell_count = len(table.cell_x)
    min_strip_size = int(1.5 * math.sqrt(cell_count * k)) + 8
    strip_indices = np.empty(cell_count, np.int64)
    starts = np.empty(cell_count // min_strip_size + 2, np.int64)
    x_bounds = np.empty((cell_count // min_strip_size + 1, 2))
    strip = -1
    for cell in range(cell_count):
        level = table.cell_x[cell]
        if cell == 0 or (
            cell - starts[strip] >= min_strip_size and level != table.cell_x[cell - 1]
        ):
            strip += 1
            starts[strip], x_bounds[strip, 0] = cell, x[level]
        strip_indices[cell], x_bounds[strip, 1] = strip, x[level]
    starts[strip + 1] = cell_count
    return strip_indices, starts[: strip + 2], x_bounds


@kernel(inline="always")
def _scan_strip(
    points: np.ndarray, index: int, end: int, step: int, x: float, y: float, nearest: np.ndarray
) -> None:
    """Insert the distances from (x, y) to points `index` to `end` into sorted `nearest`."""
    last_rank = np.uint64(len(nearest) - 1)
    while index != end:
        point = np.uint64(index)
        y_distance = abs(points[point, 1] - y)
        if y_distance >= nearest[last_rank]:
            break
        distance = max(y_distance, abs(points[point, 0] - x))
        for _ in range(int(points[point, 2])):
            displaced = distance
            for rank in range(len(nearest)):
                nearest[rank], displaced = (
                    min(nearest[rank], displaced),
                    max(nearest[rank], displaced),
                )
        index += step


@kernel
def find_neighbourhoods(
    table: Table, x: np.ndarray, y: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return per cell a radius just below its k-th neighbour, and the point count within it."""
    strip_indices, starts, x_bounds = _partition_strips(table, x, k)
    cell_count = len(strip_indices)
    strip_count = len(starts) - 1
    y_order = argsort_cells_by_y(table)
    points, cursors = np.empty((cell_count, 3)), starts.copy()
    for cell in y_order:
        index = cursors[strip_indices[cell]]
        points[index, 0], points[index, 1] = x[table.cell_x[cell]], y[table.cell_y[cell]]
        points[index, 2] = min(k, table.cell_counts[cell])
        cursors[strip_indices[cell]] += 1
    radii = np.empty(cell_count)
    neighbour_counts = np.empty(cell_count, np.int64)
    nearest = np.empty(k)
    cursors = starts.copy()  # visiting cells by ascending y keeps all cursors at the current y
    for cell in y_order:
        query_strip, size = strip_indices[cell], table.cell_counts[cell] + 0
        query_x, query_y = points[cursors[query_strip], 0], points[cursors[query_strip], 1]
        for rank in range(k):
            nearest[rank] = 0.0 if rank < size - 1 else math.inf
        strip, left, right = query_strip, query_strip - 1, query_strip + 1
        while True:
            index = cursors[strip]
            _scan_strip(
                points,
                index + (strip == query_strip),
                starts[strip + 1],
                1,
                query_x,
                query_y,
                nearest,
            )
            _scan_strip(points, index - 1, starts[strip] - 1, -1, query_x, query_y, nearest)
            left_distance = query_x - x_bounds[left, 1] if left >= 0 else math.inf
            right_distance = x_bounds[right, 0] - query_x if right < strip_count else math.inf
            if min(left_distance, right_distance) >= nearest[k - 1]:
                break
            if left_distance < right_distance:
                strip, left = left, left - 1
            else:
                strip, right = right, right + 1
        cursors[query_strip] += 1
        radii[cell] = radius = nearest[k - 1] * TIE_RADIUS_FACTOR
        neighbour_counts[cell] = size
        for rank in range(size - 1, k):
            neighbour_counts[cell] += nearest[rank] <= radius
    return radii, neighbour_counts
