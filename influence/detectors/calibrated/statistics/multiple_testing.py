"""Multiple testing: one p-value per pair from many scores, and a threshold over all pairs."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def compute_p_values(scores: ArrayLike) -> NDArray[np.float64]:
    """Return the upper tail probability of standard normal `scores`."""
    from scipy.special import ndtr

    return ndtr(-np.asarray(scores))


def combine_p_values(p_values: NDArray[np.float64]) -> Any:
    """Return Simes's p-value for the global null hypothesis, over the last axis."""
    count = p_values.shape[-1]
    return (np.sort(p_values) * count / np.arange(1, count + 1)).min(axis=-1, initial=1.0)


def compute_fdr_threshold(p_values: ArrayLike, alpha: float) -> float:
    """Return the Benjamini-Hochberg threshold for `p_values`, or -1 if none is significant."""
    ordered = np.sort(p_values)
    thresholds = alpha * np.arange(1, len(ordered) + 1) / max(1, len(ordered))
    return float(np.max(thresholds[ordered <= thresholds], initial=-1.0))
