"""Detect a change of the environment from rewards alone."""

import numpy as np
from numpy.typing import NDArray

MIN_RELATIVE_SHIFT = 0.25
MIN_STANDARD_ERRORS = 7.0
BATCH_COUNT = 10


def detect_reward_shift(
    before: NDArray[np.float64], after: NDArray[np.float64]
) -> NDArray[np.bool_]:
    """Return, per column, whether the mean changed by a quarter and far beyond its noise."""
    if min(len(before), len(after)) < BATCH_COUNT:
        return np.zeros(before.shape[1], bool)
    # Successive rewards are correlated, so the standard error comes from batch means.
    batch_means = np.array(
        [
            [batch.mean(axis=0) for batch in np.array_split(rewards, BATCH_COUNT)]
            for rewards in (before, after)
        ]
    )
    means = batch_means.mean(axis=1)
    standard_error = np.sqrt(batch_means.var(axis=1, ddof=1).sum(axis=0) / BATCH_COUNT)
    threshold = np.maximum(
        MIN_RELATIVE_SHIFT * np.abs(means).max(axis=0), MIN_STANDARD_ERRORS * standard_error
    )
    return np.abs(means[1] - means[0]) > threshold
