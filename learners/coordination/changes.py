"""Detect that one reward's distribution changed, by comparing steps in the same situation."""

from typing import Any

import numpy as np

from influence.compiled import kernel
from learners.coordination.gaussian.additive_fit import TargetRows
from learners.coordination.variables import Floats, Integers, number_strata

MIN_Z_SCORE = 6.0
MIN_STEPS = 20
BATCH_STEPS = 50
INFLATION_PRIOR_STEPS = 1000
MIN_EXPLAINED_FRACTION = 0.8


def _sum_strata(
    strata: Integers, weights: Floats, values: Floats, squares: Floats, rows: slice = slice(None)
) -> tuple[Any, Any, Any]:
    """Return each stratum's count, mean and variance in `rows`."""
    size, strata, weights, values = len(strata), strata[rows], weights[rows], values[rows]
    counts = np.bincount(strata, weights, size)
    means = np.bincount(strata, weights * values, size) / np.maximum(counts, 1e-300)
    errors = weights * (values - means[strata]) ** 2 + np.where(weights > 0, squares[rows], 0)
    return counts, means, np.bincount(strata, errors, size) / np.maximum(1.0, counts - 1)


@kernel(_nrt=False, vectorize=False)
def _scan_splits(
    strata: Integers, weights: Floats, values: Floats, moments: Any, later_counts: Floats
) -> tuple[int, float]:
    """Score each split from the last row back. `later_counts` is a buffer of zeros."""
    counts, means, variances = moments
    best_row, best_score = 0, 0.0
    total = total_variance = step_count = 0.0
    for row in range(len(strata) - 1, 0, -1):
        stratum, weight = strata[row], weights[row]
        if weight:
            total += weight * (values[row] - means[stratum])
            overlap = 1 - (2 * later_counts[stratum] + weight) / counts[stratum]
            total_variance += variances[stratum] * weight * overlap
            later_counts[stratum] += weight
            step_count += weight
            score = total * total / (total_variance if total_variance > 1e-9 else 1e-9)
            if step_count >= MIN_STEPS and score > best_score:
                best_row, best_score = row, score
    return best_row, best_score


def _find_split(
    strata: Integers, weights: Floats, values: Floats, squares: Floats
) -> tuple[int, float]:
    """Return the row from which the rewards differ most from their strata's means, and z²."""
    moments = _sum_strata(strata, weights, values, squares)
    return _scan_splits(strata, weights, values, moments, np.zeros(len(strata)))


def _test_split(
    strata: Integers, weights: Floats, values: Floats, squares: Floats, split: int
) -> float:
    """Return z² of the difference, with the larger variance and allowing for autocorrelation."""
    parts = slice(split), slice(split, None)
    moments = [_sum_strata(strata, weights, values, squares, rows) for rows in parts]
    counts, means, variances = np.swapaxes(moments, 0, 1)
    overlaps = counts.prod(axis=0) / np.maximum(counts.sum(axis=0), 1.0)
    variance = variances.max(axis=0) @ overlaps
    overlaps *= counts.max(axis=0) > 2
    if overlaps.sum() < MIN_STEPS / 2:
        return 0.0
    cells = 1 * (np.arange(len(strata)) >= split), strata
    weights = weights * ((variances[cells] > 1e-20) & (overlaps[strata] >= 1))
    errors = weights * (values - means[cells]) / np.sqrt(np.maximum(variances[cells], 1e-20))
    batch_sums = np.bincount((weights.cumsum() // BATCH_STEPS).astype(np.int64), errors)
    inflation = max(1.0, batch_sums @ batch_sums / max(1.0, weights.sum()))
    inflation *= 1 + INFLATION_PRIOR_STEPS / (BATCH_STEPS + weights.sum())  # few batches are noisy
    return float((overlaps @ (means[1] - means[0])) ** 2 / (inflation * variance + 1e-9))


def find_change(rows: TargetRows, key_columns: Integers, other_columns: Integers) -> int:
    """Compare steps in which `key_columns` agree.

    A shift that one of `other_columns` explains points to a missing edge, and is no change.

    Returns:
        The first row after a change, counted from `rows.first_row`, or 0 if there is none.
    """
    bounds = rows.columns, rows.first_row, rows.first_row + len(rows.values)
    data = rows.weights, rows.values, rows.squares / rows.scale**2
    strata = number_strata(*bounds, key_columns)
    split, score = _find_split(strata, *data)
    if score < MIN_Z_SCORE**2 or _test_split(strata, *data, split) < MIN_Z_SCORE**2:
        return 0
    for column in other_columns:
        finer_strata = number_strata(*bounds, np.append(key_columns, column))
        if _find_split(finer_strata, *data)[1] < (1 - MIN_EXPLAINED_FRACTION) * score:
            return 0
    return split
