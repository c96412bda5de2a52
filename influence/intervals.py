"""Confidence intervals for means over independent runs."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

MIN_BOOTSTRAP_SIZE = 10


class Interval(NamedTuple):
    """An estimate and its 95% interval."""

    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} [{self.low:{spec}}, {self.high:{spec}}]"


def mean_interval(values: ArrayLike) -> Interval:
    """Estimate the mean of independent runs, with a 95% confidence interval.

    Ten or more values get a percentile-bootstrap interval. Fewer get Student's t interval, because
    a bootstrap interval is confined to the sample's range and would have too low a coverage.

    Args:
        values: One value per run.

    Returns:
        The mean and the interval's bounds, which are NaN for a single value.
    """
    samples = np.asarray(values, dtype=float)
    if samples.size < 2:
        return Interval(float(samples.mean()), np.nan, np.nan)
    if samples.size < MIN_BOOTSTRAP_SIZE:
        from scipy.special import stdtrit

        mean = float(samples.mean())
        half_width = float(
            stdtrit(samples.size - 1, 0.975) * samples.std(ddof=1) / np.sqrt(samples.size)
        )
        return Interval(mean, mean - half_width, mean + half_width)
    rng = np.random.default_rng(0)
    means = rng.choice(samples, (2000, samples.size)).mean(axis=1)
    low, high = np.quantile(means, [0.025, 0.975])
    return Interval(float(samples.mean()), float(low), float(high))
