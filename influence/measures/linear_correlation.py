"""Pearson's correlation, computed directly from the values without a contingency table."""

import math

import numpy as np
from numpy.typing import ArrayLike

from influence.compiled import kernel
from influence.measures.batch import Batch, Result
from influence.measures.contingency.table import compute_unit_scale
from influence.measures.inputs import to_finite_floats


def pearson(x: ArrayLike, y: ArrayLike, *, buckets: ArrayLike | None = None) -> Result:
    """Pearson's r, in [-1, 1]: linear dependence. NaN if x or y is constant.

    >>> round(pearson([1, 2, 3], [1, 3, 2]), 3)
    0.5

    Args:
        x: Numbers of shape (n,) or (n, columns).
        y: Numbers of shape (n,).
        buckets: One label per point. If set, the result has one row per distinct label.

    Returns:
        A float, or an array with one value per bucket and column.

    Raises:
        InputError: If the input is invalid or, without `buckets`, has fewer than 2 points.
    """
    batch = Batch(x, y, buckets, "distances")
    starts = batch.buckets.starts

    def centre_block(block: np.ndarray, name: str) -> np.ndarray:
        if batch.buckets.count > 1:
            block = block.take(batch.buckets.order, axis=1)
        block = to_finite_floats(block, name, batch.required_scale)
        _centre_buckets(block.view(np.int64), starts)
        return block

    centred_y = centre_block(batch.y[None], "y")[0]
    return batch.score_columns(
        lambda block: _compute_scores(centre_block(block, "x"), centred_y, starts)
    )


@kernel(fastmath={"reassoc", "contract"})
def _sum_values(values: np.ndarray) -> float:
    total = 0.0
    for index in range(len(values)):
        total += values[index]
    return total


@kernel(fastmath={"reassoc", "contract"})
def _sum_products(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for index in range(len(a)):
        total += a[index] * b[index]
    return total


@kernel
def _centre_values(bits: np.ndarray) -> None:
    """Rescale and centre floats in place. Subtracting the first value avoids cancellation."""
    max_magnitude_bits = 0
    for index in range(len(bits)):  # compare as integers: a float maximum is not vectorised
        max_magnitude_bits = max(max_magnitude_bits, bits[index] & 0x7FFFFFFFFFFFFFFF)
    values = bits.view(np.float64)
    scale = compute_unit_scale(np.int64(max_magnitude_bits).view(np.float64))
    first_value = values[0] * scale if len(values) else 0.0
    for index in range(len(values)):
        values[index] = values[index] * scale - first_value
    mean = _sum_values(values) / len(values)
    for index in range(len(values)):
        values[index] -= mean


@kernel
def _centre_buckets(bits: np.ndarray, starts: np.ndarray) -> None:
    for column in range(len(bits)):
        for bucket in range(len(starts) - 1):
            _centre_values(bits[column, starts[bucket] : starts[bucket + 1]])


@kernel
def _compute_scores(block: np.ndarray, centred_y: np.ndarray, starts: np.ndarray) -> np.ndarray:
    scores = np.empty((len(starts) - 1, len(block)))
    for bucket in range(len(scores)):
        start, stop = starts[bucket], starts[bucket + 1]
        y = centred_y[start:stop]
        y_square_sum = _sum_products(y, y)
        for column in range(len(block)):
            x = block[column, start:stop]
            scores[bucket, column] = compute_correlation(
                _sum_products(x, y), _sum_products(x, x), y_square_sum
            )
    return scores


@kernel
def compute_correlation(product_sum: float, x_square_sum: float, y_square_sum: float) -> float:
    """Normalise a sum of products to [-1, 1]. Return NaN if either sum of squares is 0."""
    if x_square_sum == 0 or y_square_sum == 0:
        return math.nan
    return max(-1.0, min(1.0, product_sum / math.sqrt(x_square_sum * y_square_sum)))
