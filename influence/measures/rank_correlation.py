"""The rank correlations of Spearman and Kendall."""

import numpy as np
from numpy.typing import ArrayLike

from influence.compiled import kernel
from influence.measures.batch import Batch, Result
from influence.measures.contingency.table import Table, Tables, allocate_scores, get_table
from influence.measures.contingency.tree import sum_preceding_greater
from influence.measures.linear_correlation import compute_correlation


def spearman(x: ArrayLike, y: ArrayLike, *, buckets: ArrayLike | None = None) -> Result:
    """Spearman's ρ, in [-1, 1]: monotone dependence. NaN if x or y is constant.

    Tied values get their mean rank.

    >>> spearman([1, 2, 3], [1, 10, 1000])
    1.0

    Args:
        x: Numbers of shape (n,) or (n, columns).
        y: Numbers of shape (n,).
        buckets: One label per point. If set, the result has one row per distinct label.

    Returns:
        A float, or an array with one value per bucket and column.

    Raises:
        InputError: If the input is invalid or, without `buckets`, has fewer than 2 points.
    """
    return Batch(x, y, buckets, "order").over_tables(_compute_spearman_scores)


def kendall(x: ArrayLike, y: ArrayLike, *, buckets: ArrayLike | None = None) -> Result:
    """Kendall's τ-b, in [-1, 1]: monotone dependence. NaN if x or y is constant.

    >>> kendall([1, 2, 3], [9, 4, 1])
    -1.0

    Args:
        x: Numbers of shape (n,) or (n, columns).
        y: Numbers of shape (n,).
        buckets: One label per point. If set, the result has one row per distinct label.

    Returns:
        A float, or an array with one value per bucket and column.

    Raises:
        InputError: If the input is invalid or, without `buckets`, has fewer than 2 points.
    """
    return Batch(x, y, buckets, "order").over_tables(_compute_kendall_scores)


@kernel(fastmath={"reassoc"})
def _compute_centred_ranks(sizes: np.ndarray, point_count: int) -> tuple[np.ndarray, float]:
    """Return 2 * mean rank - (n + 1) per level, and the sum of its squares over all points."""
    ranks, count_below, square_sum = np.empty(len(sizes), np.int32), 0, 0.0
    for level in range(len(sizes)):
        ranks[level] = 2 * count_below + sizes[level] - point_count
        count_below += sizes[level]
    for level in range(len(sizes)):
        square_sum += float(ranks[level]) * ranks[level] * sizes[level]
    return ranks, square_sum


@kernel(fastmath={"reassoc"})
def _sum_rank_products(table: Table, x: np.ndarray, y: np.ndarray) -> float:
    total = 0.0
    for cell in range(len(table.cell_counts)):
        total += float(x[table.cell_x[cell]]) * y[table.cell_y[cell]] * table.cell_counts[cell]
    return total


@kernel
def _compute_spearman_scores(tables: Tables) -> np.ndarray:
    scores = allocate_scores(tables)
    for bucket in range(scores.shape[0]):
        table = get_table(tables, bucket, 0)
        y, y_square_sum = _compute_centred_ranks(table.y.sizes, table.point_count)
        for column in range(scores.shape[1]):
            table = get_table(tables, bucket, column)
            x, x_square_sum = _compute_centred_ranks(table.x.sizes, table.point_count)
            scores[bucket, column] = compute_correlation(
                _sum_rank_products(table, x, y), x_square_sum, y_square_sum
            )
    return scores


@kernel
def _count_untied_pairs(sizes: np.ndarray, point_count: int) -> int:
    square_sum = 0
    for index in range(len(sizes)):
        square_sum += sizes[index] * sizes[index]
    return (point_count * point_count - square_sum) // 2


@kernel
def _compute_tau(table: Table, y_untied: int) -> float:
    sizes = table.cell_counts.view(np.int32)
    greater_counts = sum_preceding_greater(table.cell_y, sizes, len(table.y.sizes))
    discordant_count = 0
    for cell in range(len(sizes)):
        discordant_count += sizes[cell] * greater_counts[cell]
    x_untied = _count_untied_pairs(table.x.sizes, table.point_count)
    both_untied = x_untied + y_untied - _count_untied_pairs(sizes, table.point_count)
    return compute_correlation(
        float(both_untied - 2 * discordant_count), float(x_untied), float(y_untied)
    )


@kernel
def _compute_kendall_scores(tables: Tables) -> np.ndarray:
    scores = allocate_scores(tables)
    for bucket in range(scores.shape[0]):
        table = get_table(tables, bucket, 0)
        y_untied = _count_untied_pairs(table.y.sizes, table.point_count)
        for column in range(scores.shape[1]):
            scores[bucket, column] = _compute_tau(get_table(tables, bucket, column), y_untied)
    return scores
