"""Mutual information from nearest neighbours (Kraskov, Stögbauer and Grassberger, 2004)."""

import math
from functools import lru_cache
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from influence.compiled import kernel
from influence.errors import InputError
from influence.measures.batch import Batch, Result
from influence.measures.contingency.neighbours import find_neighbourhoods
from influence.measures.contingency.table import (
    Margin,
    Table,
    Tables,
    allocate_scores,
    centre_levels,
    compute_cumulative_counts,
    get_table,
    is_constant,
)

DEFAULT_K = 3


def knn_mutual_information(
    x: ArrayLike, y: ArrayLike, *, k: int = DEFAULT_K, buckets: ArrayLike | None = None
) -> Result:
    """Kraskov's first estimator of mutual information, in nats. It needs more than `k` points.

    Both variables are scaled to unit variance, and no noise is added to break ties. The estimate is
    ψ(n) + mean(ψ(m) - ψ(m_x) - ψ(m_y)). The m count the points nearer than the k-th neighbour (or
    the equal points, if it is at distance 0), including the point itself: jointly, in x and in y.
    Without ties m is k. On discrete data the estimate converges to `mutual_information`.

    >>> knn_mutual_information([5, 5, 5, 5], [1, 2, 3, 4])
    0.0

    Args:
        x: Numbers of shape (n,) or (n, columns).
        y: Numbers of shape (n,).
        k: The number of neighbours.
        buckets: One label per point. If set, the result has one row per distinct label.

    Returns:
        A float, or an array with one value per bucket and column. Constant input and negative
        estimates give 0.

    Raises:
        InputError: If the input is invalid or, without `buckets`, has at most `k` points,
            or if `k` is not a positive integer.
    """
    if not isinstance(k, Integral) or k < 1:
        raise InputError(f"k is {k!r}. Give an integer of 1 or more.")
    batch = Batch(x, y, buckets, "distances", min_points=int(k) + 1)
    digamma = make_digamma_table(len(batch.y).bit_length())
    neighbour_count = min(int(k), len(batch.y))
    return batch.over_tables(
        lambda tables: _compute_scores(tables, neighbour_count, digamma), expensive=True
    )


@lru_cache(maxsize=2)
def make_digamma_table(bit_count: int) -> np.ndarray:
    """Tabulate ψ(m) - ψ(1) for m < 2**bit_count. The offset cancels in the estimate."""
    return np.concatenate(([0.0, 0.0], np.cumsum(1 / np.arange(1, 2**bit_count))))


@kernel
def _standardise_levels(margin: Margin, point_count: int) -> np.ndarray:
    values = centre_levels(margin, point_count)
    total = square_sum = 0.0
    for level in range(len(values)):
        total += margin.sizes[level] * values[level]
        square_sum += margin.sizes[level] * values[level] * values[level]
    standard_deviation = math.sqrt(
        square_sum / point_count - (total / point_count) * (total / point_count)
    )
    for level in range(len(values)):
        values[level] /= standard_deviation
    return values


@kernel
def _sum_marginal_digammas(
    values: np.ndarray,
    sizes: np.ndarray,
    levels: np.ndarray,
    weights: np.ndarray,
    radii: np.ndarray,
    digamma: np.ndarray,
) -> float:
    """Return the sum over all points of ψ(point count within the radius along one axis)."""
    # The binary searches of all cells are interleaved, which hides their latency.
    low, high = np.zeros(len(levels), np.uint32), np.zeros(len(levels), np.uint32)
    centres = np.empty(len(levels))
    for cell in range(len(levels)):
        centres[cell] = values[levels[cell]]
    remaining = len(values)
    while remaining > 1:
        half = np.uint32(remaining // 2)
        for cell in range(len(levels)):
            centre, radius = centres[cell], radii[cell]
            low[cell] += half * (centre - values[low[cell] + half - np.uint32(1)] > radius)
            high[cell] += half * (values[high[cell] + half] - centre <= radius)
        remaining -= remaining // 2
    cumulative_counts, total = compute_cumulative_counts(sizes), 0.0
    for cell in range(len(levels)):
        total += (
            weights[cell]
            * digamma[cumulative_counts[high[cell] + 1] - cumulative_counts[low[cell]]]
        )
    return total


@kernel
def _estimate_information(table: Table, y: np.ndarray, k: int, digamma: np.ndarray) -> float:
    if table.point_count <= k or is_constant(table):
        return 0.0
    x, weights = _standardise_levels(table.x, table.point_count), table.cell_counts
    radii, neighbour_counts = find_neighbourhoods(table, x, y, k)
    has_ties, total = len(x) < table.point_count or len(y) < table.point_count, 0.0
    for cell in range(len(weights)):
        total += weights[cell] * digamma[neighbour_counts[cell] if has_ties else k]
    total -= _sum_marginal_digammas(x, table.x.sizes, table.cell_x, weights, radii, digamma)
    total -= _sum_marginal_digammas(y, table.y.sizes, table.cell_y, weights, radii, digamma)
    return max(0.0, digamma[table.point_count] + total / table.point_count)


@kernel
def _compute_scores(tables: Tables, k: int, digamma: np.ndarray) -> np.ndarray:
    scores = allocate_scores(tables)
    for bucket in range(scores.shape[0]):
        table = get_table(tables, bucket, 0)
        y = _standardise_levels(table.y, table.point_count)
        for column in range(scores.shape[1]):
            scores[bucket, column] = _estimate_information(
                get_table(tables, bucket, column), y, k, digamma
            )
    return scores
