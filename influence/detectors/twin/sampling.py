"""Sample twins from a forecast."""

import numpy as np
from numpy.typing import NDArray

from influence.compiled import kernel
from influence.detectors.calibrated.statistics.forecast import Forecast
from influence.detectors.options import make_detector_rng

Draws = NDArray[np.int8]  # a row per twin and a column per step

MAX_CACHED_VALUES = 2**22


def compute_thresholds(probabilities: NDArray[np.float32]) -> NDArray[np.uint16]:
    """Return the lower bound of each level but the first on a 16-bit scale, per step."""
    level_count = probabilities.shape[1]
    cumulative = (2**16 * np.tri(level_count - 1, level_count, dtype=np.float32)) @ probabilities.T
    return np.rint(cumulative, out=cumulative).clip(max=2**16 - 1).astype(np.uint16)


def sample_levels(thresholds: NDArray[np.uint16], count: int, rng: np.random.Generator) -> Draws:
    """Sample `count` rows of levels, with the `thresholds` of each step."""
    step_count = thresholds.shape[1]
    bits = rng.bit_generator.random_raw((count, -(-step_count // 4))).view(np.uint16)
    levels = np.zeros((count, step_count), np.int8)
    _count_thresholds_below(bits, thresholds, levels)
    return levels


@kernel(_nrt=False)
def _count_thresholds_below(
    bits: NDArray[np.uint16], thresholds: NDArray[np.uint16], levels: Draws
) -> None:
    for twin in range(len(levels)):
        for level in range(len(thresholds)):
            for step in range(levels.shape[1]):
                levels[twin, step] += bits[twin, step] >= thresholds[level, step]


class TwinSampler:
    """The twins of one forecast. All targets and lags are tested against the same twins."""

    def __init__(self, forecast: Forecast, seed: int) -> None:
        distributions = forecast.get_distributions()
        self.real, self.level_count = forecast.encoding.values, distributions.shape[1]
        # The probability that two twins choose different levels, per step.
        self.impurities = 1 - np.einsum("sl,sl->s", distributions, distributions)
        self._thresholds, self._seed = compute_thresholds(distributions), seed
        self._cache: dict[tuple[int, int], Draws] = {}

    def get_levels(self, start: int, stop: int) -> Draws:
        """Return rows `start` to `stop`, where row 0 is the real source and the rest are twins."""
        if (levels := self._cache.get((start, stop))) is None:
            rng = make_detector_rng(self._seed, start)
            levels = sample_levels(self._thresholds, stop - start, rng)
            if start == 0:
                levels[0] = self.real
            if start == 0 or stop * len(self.real) <= MAX_CACHED_VALUES:
                self._cache[start, stop] = levels
        return levels
