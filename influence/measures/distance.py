"""Distance correlation (Székely, Rizzo and Bakirov, 2007) in O(n log n) time and O(n) memory."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from influence.compiled import kernel
from influence.measures.batch import Batch, Result
from influence.measures.contingency.table import (
    Margin,
    Table,
    Tables,
    allocate_scores,
    centre_levels,
    get_table,
    is_constant,
)
from influence.measures.contingency.tree import sum_preceding_greater


def distance_correlation(x: ArrayLike, y: ArrayLike, *, buckets: ArrayLike | None = None) -> Result:
    """Distance correlation, in [0, 1]: dependence of any shape. 0 if x or y is constant.

    This is the estimator without bias correction. The columns of a 2-D `x` are separate variables.

    >>> round(distance_correlation([1, 2, 3, 4, 5], [1, 2, 9, 4, 4]), 4)
    0.7627

    Args:
        x: Numbers of shape (n,) or (n, columns).
        y: Numbers of shape (n,).
        buckets: One label per point. If set, the result has one row per distinct label.

    Returns:
        A float, or an array with one value per bucket and column.

    Raises:
        InputError: If the input is invalid or, without `buckets`, has fewer than 2 points.
    """
    return Batch(x, y, buckets, "distances").over_tables(_compute_scores)


class _MarginDistances(NamedTuple):
    """A variable's levels, the sum of distances from every level to all points, and n⁴ dVar²."""

    values: np.ndarray
    distances: np.ndarray
    variance: float


@kernel
def _compute_margin_distances(margin: Margin, point_count: int) -> _MarginDistances:
    values, sizes = centre_levels(margin, point_count), margin.sizes
    distances, distance = np.empty(len(values)), 0.0
    for level in range(len(values)):
        distance += sizes[level] * (values[level] - values[0])
    distances[0] = distance
    count_below = preceding_sum = variance = 0.0
    for level in range(1, len(values)):
        count_below += sizes[level - 1]
        gap = values[level] - values[level - 1]
        distance += gap * (2 * count_below - point_count)
        distances[level] = distance
        term = gap * count_below * count_below  # the dense covariance sum of a variable with itself
        variance += (
            gap
            * (point_count - count_below)
            * (point_count - count_below)
            * (2 * preceding_sum + term)
        )
        preceding_sum += term
    return _MarginDistances(values, distances, 4 * variance)


@kernel
def _compute_dense_covariance(table: Table, x: _MarginDistances, y: _MarginDistances) -> float:
    """Return n⁴ dCov² as 4 Σ Δx Δy (F_xy - F_x F_y)², which is exactly 0 under independence."""
    joint_counts = np.zeros(len(y.values), np.int64)
    cell, x_count_below, total = 0, 0, 0.0
    for x_level in range(len(x.values) - 1):
        x_count_below += table.x.sizes[x_level]
        while table.cell_x[cell] == x_level:
            joint_counts[table.cell_y[cell]] += table.cell_counts[cell]
            cell += 1
        excess, inner_sum = 0, 0.0
        for y_level in range(len(y.values) - 1):
            excess += (
                table.point_count * joint_counts[y_level] - x_count_below * table.y.sizes[y_level]
            )
            inner_sum += (y.values[y_level + 1] - y.values[y_level]) * float(excess) * float(excess)
        total += (x.values[x_level + 1] - x.values[x_level]) * inner_sum
    return 4 * total


@kernel
def _compute_sparse_covariance(table: Table, x: _MarginDistances, y: _MarginDistances) -> float:
    """Return n⁴ dCov² from the sums of distances, for a sparse table."""
    n, cell_count = float(table.point_count), len(table.cell_counts)
    sizes, moments = np.empty(cell_count), np.empty(cell_count)
    for cell in range(cell_count):
        sizes[cell] = table.cell_counts[cell]
        moments[cell] = sizes[cell] * y.values[table.cell_y[cell]]
    size_above = sum_preceding_greater(table.cell_y, sizes, len(y.values))
    moment_above = sum_preceding_greater(table.cell_y, moments, len(y.values))
    size_sum = moment_sum = pair_sum = row_product_sum = x_total = y_total = 0.0
    for cell in range(cell_count):
        x_level, y_level, weight = table.cell_x[cell], table.cell_y[cell], sizes[cell]
        # The y distance to preceding cells is weighted by +x, and that to later cells by -x.
        preceding_distance = (
            2 * moment_above[cell]
            - moment_sum
            - y.values[y_level] * (2 * size_above[cell] - size_sum)
        )
        pair_sum += weight * x.values[x_level] * (2 * preceding_distance - y.distances[y_level])
        row_product_sum += weight * x.distances[x_level] * y.distances[y_level]
        x_total += weight * x.distances[x_level]
        y_total += weight * y.distances[y_level]
        size_sum += weight
        moment_sum += moments[cell]
    return 2 * n * n * pair_sum - 2 * n * row_product_sum + x_total * y_total


@kernel
def _compute_distance_correlation(table: Table, y: _MarginDistances) -> float:
    if is_constant(table):
        return 0.0
    x = _compute_margin_distances(table.x, table.point_count)
    is_dense = len(x.values) * len(y.values) <= 8 * len(table.cell_counts) + 256
    covariance = (
        _compute_dense_covariance(table, x, y)
        if is_dense
        else _compute_sparse_covariance(table, x, y)
    )
    return math.sqrt(max(0.0, min(1.0, covariance / math.sqrt(x.variance * y.variance))))


@kernel
def _compute_scores(tables: Tables) -> np.ndarray:
    scores = allocate_scores(tables)
    for bucket in range(scores.shape[0]):
        table = get_table(tables, bucket, 0)
        y = _compute_margin_distances(table.y, table.point_count)
        for column in range(scores.shape[1]):
            scores[bucket, column] = _compute_distance_correlation(
                get_table(tables, bucket, column), y
            )
    return scores
