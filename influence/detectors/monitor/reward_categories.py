"""Categorise a reward as low, typical or high relative to its configuration's running mean."""

import numpy as np
from numpy.typing import NDArray

from influence.compiled import kernel

CATEGORY_COUNT = 3
MIN_LEARNING_RATE = 0.05
TYPICAL_MARGIN = 0.7  # in mean absolute errors: about the middle 40% of a normal distribution
OUTLIER_LIMIT = 8.0

REWARD_STATISTICS = np.dtype([("visit_count", "f8"), ("mean", "f8"), ("deviation", "f8")])


@kernel
def categorise_reward(
    reward_statistics: NDArray[np.void], configuration: int, reward: float
) -> tuple[int, float]:
    """Return the category and the residual of `reward`, then update the running statistics."""
    # The deviation is per configuration, so a noisy one does not mask the others' rare rewards.
    statistics = reward_statistics[configuration]
    residual = reward - statistics.mean if statistics.visit_count else 0.0
    margin = TYPICAL_MARGIN * statistics.deviation
    reward_category = 2 if residual > margin else 0 if residual < -margin else 1
    statistics.visit_count += 1
    learning_rate = max(MIN_LEARNING_RATE, 1 / statistics.visit_count)
    limit = OUTLIER_LIMIT * statistics.deviation if statistics.deviation > 0 else np.inf
    clipped_residual = min(max(residual, -limit), limit)
    statistics.mean = (
        reward
        if statistics.visit_count == 1
        else statistics.mean + learning_rate * clipped_residual
    )
    statistics.deviation += learning_rate * (abs(clipped_residual) - statistics.deviation)
    return reward_category, residual
