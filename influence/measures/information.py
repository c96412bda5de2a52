"""Discrete mutual information, with equal-frequency binning of continuous input."""

import math
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from influence.compiled import kernel
from influence.errors import InputError
from influence.measures.batch import Batch, Result
from influence.measures.contingency.table import Margin, Table, Tables, allocate_scores, get_table
from influence.measures.inputs import MAX_EXACT_INTEGER


def mutual_information(
    x: ArrayLike, y: ArrayLike, *, bins: int | None = None, buckets: ArrayLike | None = None
) -> Result:
    """Mutual information between labels, in nats: dependence of any shape. 0 for a constant.

    Text and integers are labels. Other numbers are labels if at most 2√n are distinct; otherwise
    they are grouped into bins of equal frequency, with equal values in the same bin.

    >>> round(mutual_information(["a", "a", "b", "b"], [0, 0, 1, 1]), 4)
    0.6931

    Args:
        x: Numbers or text labels of shape (n,) or (n, columns).
        y: Numbers or text labels of shape (n,).
        bins: The bin count for continuous input. The default is round(∛n), and at least 2.
        buckets: One label per point. If set, the result has one row per distinct label.

    Returns:
        A float, or an array with one value per bucket and column.

    Raises:
        InputError: If the input is invalid or, without `buckets`, has fewer than 2 points,
            or if `bins` is not an integer of 2 or more.
    """
    if bins is not None and (not isinstance(bins, Integral) or bins < 2):
        raise InputError(f"bins is {bins!r}. Give an integer of 2 or more.")
    batch = Batch(x, y, buckets, "labels")
    bin_count = 0 if bins is None else min(int(bins), len(batch.y) + 1)
    return batch.over_tables(lambda tables: _compute_scores(tables, bin_count))


@kernel
def _is_continuous(values: np.ndarray, point_count: int) -> bool:
    if len(values) * len(values) > 4 * point_count:
        for value in values:
            if abs(value) > MAX_EXACT_INTEGER or value != np.floor(value):
                return True
    return False


@kernel
def _assign_bins(margin: Margin, point_count: int, bin_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the bin of every level (that of its middle rank) and the size of every bin."""
    values, sizes = margin
    if not _is_continuous(values, point_count):
        bin_count = len(values)
    elif bin_count == 0:
        bin_count = max(2, int(point_count ** (1 / 3) + 0.5))
    bin_indices = np.empty(len(values), np.uint32)
    bin_sizes = np.zeros(min(bin_count, len(values)), np.int64)
    count_below = current_bin = 0
    for level in range(len(values)):
        if len(values) <= bin_count:
            current_bin = level
        else:
            while (2 * count_below + sizes[level]) * bin_count >= 2 * point_count * (
                current_bin + 1
            ):
                current_bin += 1
        bin_indices[level] = current_bin
        bin_sizes[current_bin] += sizes[level]
        count_below += sizes[level]
    return bin_indices, bin_sizes


@kernel
def _compute_information(
    table: Table, y_bins: np.ndarray, y_bin_sizes: np.ndarray, bin_count: int
) -> float:
    x_bins, x_bin_sizes = _assign_bins(table.x, table.point_count, bin_count)
    joint_counts = np.zeros(len(y_bin_sizes), np.int64)
    start, cell_count, total = 0, len(table.cell_counts), 0.0
    while start < cell_count:
        current_bin, stop = x_bins[table.cell_x[start]], start
        while stop < cell_count and x_bins[table.cell_x[stop]] == current_bin:
            joint_counts[y_bins[table.cell_y[stop]]] += table.cell_counts[stop]
            stop += 1
        for cell in range(start, stop):
            y_bin = y_bins[table.cell_y[cell]]
            if joint_counts[y_bin]:
                total += joint_counts[y_bin] * math.log(
                    joint_counts[y_bin]
                    * table.point_count
                    / (x_bin_sizes[current_bin] * y_bin_sizes[y_bin])
                )
                joint_counts[y_bin] = 0
        start = stop
    return max(0.0, total / table.point_count)


@kernel
def _compute_scores(tables: Tables, bin_count: int) -> np.ndarray:
    scores = allocate_scores(tables)
    for bucket in range(scores.shape[0]):
        table = get_table(tables, bucket, 0)
        y_bins, y_bin_sizes = _assign_bins(table.y, table.point_count, bin_count)
        for column in range(scores.shape[1]):
            table = get_table(tables, bucket, column)
            scores[bucket, column] = _compute_information(table, y_bins, y_bin_sizes, bin_count)
    return scores
