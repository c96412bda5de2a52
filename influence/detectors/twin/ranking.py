"""Rank the real source among its twins, with no more twins than the result needs.

Sampling is sequential, as in Besag and Clifford (1991): a view is settled after the first stage in
which a twin reaches the real value, and its rank at that point is a valid p-value. The views of a
pair share one p-value, so all of them are settled once one is decisive.
"""

from collections.abc import Callable, Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

type Evaluate = Callable[[Sequence[int], int, int], NDArray[np.float64]]
"""Maps (views, start, stop) to a row of values per view. Value 0 is the real source's."""

STAGES = (7, 39, 199, 799)  # cumulative twin counts
MIN_Z_SCORE, DECISIVE_Z_SCORE = -8.0, 7.0  # normal quantiles
MIN_SKEW = 1.3  # times spread over mean: no root of a chi-square variable has more
RARE_EVENT_TWIN_FACTOR = 20

_compute_quantile = NormalDist().inv_cdf


class SequentialTest:
    """The views of one forecast against its twins.

    `open_views` lists the views whose score more twins could change. If `has_rare_events`, few
    coincidences decide the values, and a tail that is fitted to few twins would be too light.
    """

    def __init__(
        self, evaluate: Evaluate, view_count: int, max_twins: int, *, has_rare_events: bool
    ) -> None:
        self._evaluate = evaluate
        self._max_twins = max_twins * (RARE_EVENT_TWIN_FACTOR if has_rare_events else 1)
        self._min_decisive_twins = STAGES[2] if has_rare_events else STAGES[1]
        self._values = [np.zeros(0)] * view_count
        self.scores = [MIN_Z_SCORE] * view_count
        self.open_views = list(range(view_count))
        self.is_decisive = False

    def run_stage(self, views: Sequence[int]) -> None:
        """Add the next stage of twins to those of `views` that have the fewest."""
        start = min(len(self._values[view]) for view in views)
        views = [view for view in views if len(self._values[view]) == start]
        twin_count = min([self._max_twins, *(stage for stage in STAGES if stage >= start)])
        for view, row in zip(views, self._evaluate(views, start, twin_count + 1), strict=True):
            values = self._values[view] = np.concatenate([self._values[view], row])
            score = self.scores[view] = compute_rank_score(values)
            is_decisive = score >= DECISIVE_Z_SCORE and twin_count >= self._min_decisive_twins
            self.is_decisive |= is_decisive
            if is_decisive or twin_count == self._max_twins or _count_exceedances(values):
                self.open_views.remove(view)

    def get_final_scores(self) -> list[float]:
        """Return `scores`, with the plain rank for open views, whose fitted tail is unreliable."""
        return [
            -_compute_quantile(1 / len(self._values[view])) if view in self.open_views else score
            for view, score in enumerate(self.scores)
        ]


def run_tests(tests: Sequence[SequentialTest]) -> NDArray[np.float64]:
    """Return a z-score for each view of each of `tests`."""
    while not any(test.is_decisive for test in tests) and (
        open_tests := [test for test in tests if test.open_views]
    ):
        test, view = max(
            ((test, view) for test in open_tests for view in test.open_views),
            key=lambda entry: entry[0].scores[entry[1]],
        )
        if test.scores[view] >= DECISIVE_Z_SCORE:
            test.run_stage([view])
        else:
            for test in open_tests:
                test.run_stage(test.open_views)
    return np.array([score for test in tests for score in test.get_final_scores()])


def _count_exceedances(values: NDArray[np.float64]) -> int:
    """Count the twins whose value reaches the real one, `values[0]`. Ties count."""
    return int(np.count_nonzero(values[1:] >= values[0] - 1e-9 * abs(values[0])))


def compute_rank_score(values: NDArray[np.float64]) -> float:
    """Convert the rank of `values[0]` among the other values to a z-score.

    Beyond the largest twin, a gamma tail is fitted to the square roots. Untransformed values that
    depend on a few coincidences of rare levels and rare rewards have a heavier tail than any gamma
    distribution.

    Returns:
        The normal quantile of the p-value.
    """
    exceedances = _count_exceedances(values)
    if exceedances == len(values) - 1:
        return MIN_Z_SCORE
    ranked = -_compute_quantile((exceedances + 1) / len(values))
    if exceedances:
        return ranked
    real, twins = np.sqrt(values[0]), np.sqrt(values[1:])
    mean, spread = twins.mean(), twins.std()
    if spread <= 1e-9 * mean:
        return ranked
    skew = max(np.mean(((twins - mean) / spread) ** 3), MIN_SKEW * spread / mean)
    root = np.cbrt(1 + skew * (real - mean) / spread / 2)  # Wilson and Hilferty's transform
    return max(ranked, float(6 * (root - 1) / skew + skew / 6))
