"""Ranks of a reward whose heavy tails or sentinel values would hide an effect on its mean."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

QUANTILES = np.linspace(0.025, 0.975, 20)
MIN_EFFICIENCY = 2.0  # of a rank test relative to a test of the mean; 0.95 for normal noise
OUTLIER_DISTANCE = 6.0  # from the mode, in units of `RankedReward.scale`
SIGNIFICANT_DIGITS = 9  # rounding errors must not break ties
MIN_REWARDS = 50
MAD_FACTOR = 1.48  # the standard deviation of normal noise per median absolute deviation


@dataclass(frozen=True, eq=False)
class RankedReward:
    """`values` are standardised ranks. A shift of the reward by `scale` raises their mean by 1."""

    values: NDArray[np.float32]
    is_outlier: NDArray[np.bool_]
    scale: float

    def select_rows(self, rows: slice) -> Self:
        return replace(self, values=self.values[rows], is_outlier=self.is_outlier[rows])


def rank_reward(reward: NDArray[np.float64], spread: float) -> RankedReward | None:
    """Rank `reward`, unless a test of the mean, with deviation `spread`, is about as efficient."""
    steps = np.flatnonzero(np.isfinite(reward))
    if len(steps) < MIN_REWARDS or not spread:
        return None
    mantissas, exponents = np.frexp(reward[steps])
    values = np.ldexp(mantissas.round(SIGNIFICANT_DIGITS), exponents)
    distinct, counts = np.unique(values, return_counts=True)
    midranks = (np.cumsum(counts) - counts / 2) / len(values)
    quantiles = np.interp(QUANTILES, midranks, distinct, left=np.nan, right=np.nan)
    widths = np.diff(quantiles)
    # Ties at the minimum or maximum, such as a sentinel value, contribute no density.
    densities = np.diff(QUANTILES) / np.where(widths > 0, widths, np.inf)
    if len(distinct) < 3 or not densities.any():
        return None
    rank_spread = float(np.sqrt(np.average(np.square(midranks - 0.5), weights=counts)))
    scale, mode = float(rank_spread / densities.mean()), quantiles[densities.argmax()]
    if spread < np.sqrt(MIN_EFFICIENCY) * scale:
        return None
    is_outlier = np.zeros(len(reward), dtype=bool)
    distances = np.abs(values - mode)
    is_outlier[steps] = distances > OUTLIER_DISTANCE * scale
    # One frequent value makes `scale` small, even if the other values have no heavy tail.
    distinct_scale = MAD_FACTOR * np.median(np.abs(distinct - np.median(distinct)))
    if distances.max() <= OUTLIER_DISTANCE * max(scale, distinct_scale):
        return None
    ranks = np.full(len(reward), np.nan, dtype=np.float32)
    ranks[steps] = (midranks[np.searchsorted(distinct, values)] - 0.5) / rank_spread
    return RankedReward(ranks, is_outlier, scale)
