"""A pair tester that takes its scores from twins."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence import measures
from influence.detectors.calibrated.pair_tester import PairTester
from influence.detectors.calibrated.statistics.forecast import Forecast
from influence.detectors.calibrated.statistics.response import MAGNITUDE
from influence.detectors.calibrated.statistics.scoring import StratifiedResponses
from influence.detectors.twin.ranking import SequentialTest, run_tests
from influence.detectors.twin.sampling import TwinSampler
from influence.detectors.twin.statistic import Statistic, make_statistic
from influence.log import Log

type ViewKeys = Sequence[tuple[int, int]]

ORDERED_MEASURES = [
    measure for measure in measures.MEASURES.values() if measure not in measures.ACCEPT_LABELS
]
MIN_STEPS = 4
MIN_TABLE_LIMIT, STEPS_PER_ENTRY = 64, 10  # sparser tables cost time and have no power
MAX_UNPOOLED_LEVELS, STEPS_PER_LEVEL = 8, 10
MIN_COINCIDENCES = 5
MAX_BATCH_VALUES = 2**23


def _pool_rare_levels(levels: NDArray[np.integer], level_count: int) -> NDArray[np.int8] | None:
    """Merge adjacent rare levels.

    A forecast covers only the observed levels, and a twin misses some of the rare ones. A measure
    that grows with the number of levels would then rank the real source first.

    Returns:
        The merged level of each level, or None if no level is rare.
    """
    if level_count <= MAX_UNPOOLED_LEVELS:
        return None
    counts = np.bincount(levels, minlength=level_count)
    if counts.min() >= STEPS_PER_LEVEL:
        return None
    midranks = (counts.cumsum() - counts // 2) // STEPS_PER_LEVEL
    return np.unique(midranks, return_inverse=True)[1].astype(np.int8)


def _select_steps(array: NDArray[Any], steps: NDArray[np.intp]) -> NDArray[Any]:
    """Select the ascending `steps` from the last axis, as a view if they are consecutive."""
    if steps[-1] - steps[0] + 1 == len(steps):
        return array[..., steps[0] : steps[-1] + 1]
    return array.take(steps, axis=-1)


def _count_large_responses(response: NDArray[np.float32]) -> float:
    """Return the effective number of steps that carry the response's variance."""
    squares = np.square(response, dtype=float)
    return float(squares.sum() ** 2 / (squares @ squares + 1e-300))


class TwinTester(PairTester):
    """Overrides `compute_scores`, which screening, confirmation and attribution all call."""

    supports_approximation = False
    supports_weights = False

    def __init__(self, log: Log, max_lag: int, *, measure: Any, twins: int, seed: int) -> None:
        self.measure, self.twins, self.seed = measure, twins, seed
        self._thread_state = threading.local()
        super().__init__(log, max_lag)

    def compute_scores(
        self, responses: StratifiedResponses, forecasts: Sequence[Forecast], lag: int
    ) -> NDArray[np.float64]:
        if self.measure in ORDERED_MEASURES:  # joint configurations have no order
            forecasts = [
                forecast for forecast in forecasts if forecast.encoding.component is not None
            ]
        # A thread tests one source against many targets in a row, so it keeps the last samplers.
        previous = getattr(self._thread_state, "samplers", {})
        samplers = self._thread_state.samplers = {
            forecast: previous.get(forecast) or TwinSampler(forecast, self.seed)
            for forecast in forecasts
        }
        is_observed = (self.timeline.segment_offsets >= lag) & self.get_observed_steps(responses)
        target_steps = np.flatnonzero(is_observed)
        return run_tests(
            [
                self._make_test(responses, sampler, target_steps, lag)
                for sampler in samplers.values()
            ]
        )

    def _make_test(
        self,
        responses: StratifiedResponses,
        sampler: TwinSampler,
        target_steps: NDArray[np.intp],
        lag: int,
    ) -> SequentialTest:
        steps = target_steps[sampler.real[target_steps - lag] >= 0]
        source_steps = steps - lag
        max_cells = max(MIN_TABLE_LIMIT, len(self.timeline) / STEPS_PER_ENTRY) / sampler.level_count
        view_keys = [
            view_key
            for view_key in self.list_view_keys(responses)
            if responses.cells[:, view_key[1]].max() <= max(1, max_cells)
        ]
        if len(steps) < MIN_STEPS or not view_keys:  # every twin ties with the source
            return SequentialTest(
                lambda views, start, stop: np.zeros((len(views), stop - start)),
                len(view_keys),
                self.twins,
                has_rare_events=False,
            )
        pool = _pool_rare_levels(sampler.real[source_steps], sampler.level_count)
        level_count = sampler.level_count if pool is None else int(pool[-1]) + 1
        statistic = self.build_statistic(responses, view_keys, steps, level_count)
        batch_size = max(1, MAX_BATCH_VALUES // len(self.timeline))

        def evaluate_twins(views: Sequence[int], start: int, stop: int) -> NDArray[np.float64]:
            values = []
            for first in range(start, stop, batch_size):
                levels = sampler.get_levels(first, min(stop, first + batch_size))
                levels = np.ascontiguousarray(_select_steps(levels, source_steps))
                values.append(statistic(levels if pool is None else pool.take(levels), views))
            return np.concatenate(values, axis=1)

        # Under the null hypothesis, a rare level coincides with a large response this often.
        coincidence_count = (
            _count_large_responses(responses.response.level[steps])
            * sampler.impurities[source_steps].mean()
            / level_count
        )
        has_rare_events = bool(coincidence_count < MIN_COINCIDENCES)
        return SequentialTest(
            evaluate_twins, len(view_keys), self.twins, has_rare_events=has_rare_events
        )

    def get_observed_steps(self, responses: StratifiedResponses) -> NDArray[np.bool_]:
        """Return a mask of the steps that have a response."""
        return responses.response.residual != 0

    def list_view_keys(self, responses: StratifiedResponses) -> ViewKeys:
        """List the (series, partition) indices of the views to measure."""
        views = responses.views[["series", "partition", "memory"]].tolist()
        return [
            (series, partition)
            for series, partition, memory in views
            if series != MAGNITUDE and memory == 1
        ]

    def build_statistic(
        self,
        responses: StratifiedResponses,
        view_keys: ViewKeys,
        steps: NDArray[np.intp],
        level_count: int,
    ) -> Statistic:
        """Bind the measure to the views at `steps`."""
        series = _select_steps(responses.response.series.T, steps)
        partitions = _select_steps(responses.cells.T, steps)
        return make_statistic(self.measure, series, partitions, view_keys, level_count)
