"""Estimate the effect size of a detected edge."""

import numpy as np
from numpy.typing import NDArray

from influence.compiled import kernel
from influence.detectors.monitor.e_values import (
    FIELDS_PER_LEVEL,
    HEADER_SIZE,
    OBSERVED_COUNT,
    RESIDUAL_SUM,
    SQUARED_RESIDUAL_SUM,
    Floats,
    Records,
)
from influence.detectors.monitor.reward_categories import CATEGORY_COUNT


@kernel
def _compute_explained_variation(
    table: Floats, start: int, level_count: int
) -> tuple[float, float]:
    """Return a stratum's bias-corrected sum of squares between levels, and its weight."""
    # The weight is the step count times the probability that two steps have different levels.
    row_size = HEADER_SIZE + FIELDS_PER_LEVEL * level_count
    between_squares = step_count = total_residual = total_squares = observed_level_count = (
        same_level_pairs
    ) = 0.0
    for reward_category in range(CATEGORY_COUNT):
        total_squares += table[start + reward_category * row_size + SQUARED_RESIDUAL_SUM]
    for level in range(level_count):
        observed = level_residual = 0.0
        for reward_category in range(CATEGORY_COUNT):
            index = start + reward_category * row_size + HEADER_SIZE + FIELDS_PER_LEVEL * level
            observed += table[index + OBSERVED_COUNT]
            level_residual += table[index + RESIDUAL_SUM]
        if observed:
            between_squares += level_residual * level_residual / observed
            step_count = step_count + observed
            total_residual = total_residual + level_residual
            observed_level_count = observed_level_count + 1
            same_level_pairs += observed * observed
    if step_count <= observed_level_count:
        return 0.0, 0.0
    noise_variance = (total_squares - between_squares) / (step_count - observed_level_count)
    return between_squares - total_residual * total_residual / step_count - (
        observed_level_count - 1
    ) * noise_variance, step_count - same_level_pairs / step_count


@kernel
def compute_strengths(
    tests: Records, stratifications: Records, table: Floats, test_indices: NDArray[np.intp]
) -> Floats:
    """Return per selected test the root-mean-square difference in reward between two levels."""
    result = np.zeros(len(test_indices))
    for index in range(len(test_indices)):
        test = tests[test_indices[index]]
        # Use the older window, and the stratification that gives the largest estimate.
        window_start = (
            test.table_start
            + (1 - test.newer_slot if test.opened_window_count > 1 else 0) * test.table_size
        )
        stratum_size = CATEGORY_COUNT * (HEADER_SIZE + FIELDS_PER_LEVEL * test.level_count)
        for stratification_index in range(test.stratification_count):
            stratification = stratifications[test_indices[index], stratification_index]
            total = total_weight = 0.0
            for stratum in range(
                stratification.target_stratum_count * stratification.source_stratum_count
            ):
                explained, weight = _compute_explained_variation(
                    table,
                    window_start + stratification.table_start + stratum * stratum_size,
                    test.level_count,
                )
                total, total_weight = total + explained, total_weight + weight
            if total > 0:
                result[index] = max(result[index], np.sqrt(2 * total / total_weight))
    return result
