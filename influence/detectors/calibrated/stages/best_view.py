"""The view in which a candidate scores highest, for the checks that examine its effect."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from influence.detectors.calibrated.features.encoding import Levels
from influence.detectors.calibrated.features.timeline import Timeline
from influence.detectors.calibrated.pair_tester import Candidate, PairTester
from influence.detectors.calibrated.statistics.design import sum_by_cell
from influence.detectors.calibrated.statistics.forecast import Forecast
from influence.detectors.calibrated.statistics.refinement import score_views
from influence.detectors.calibrated.statistics.scoring import SHRINKAGE, StratifiedResponses


class BestView(NamedTuple):
    """A response series with its cells, and the indices of the series and the source's encoding."""

    series: NDArray[np.float32]
    cells: Levels
    series_index: int
    encoding_index: int
    lag: int

    def estimate_effects(
        self, source: Forecast, timeline: Timeline, rows: slice = slice(None)
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Estimate the effect of `source` on the series, from `rows`.

        Returns:
            The effects as (cell, level), and the effect of the source's lagged innovation at each
                step.
        """
        series, cells = self.series[rows], self.cells[rows]
        innovations = np.roll(source.get_innovations(rows), self.lag, axis=0)
        innovations[timeline.segment_offsets[rows] < self.lag] = 0
        sums = sum_by_cell(cells, series, innovations)
        weights = sum_by_cell(cells, np.square(series), np.square(innovations))
        table = (sums / (weights + SHRINKAGE * weights.mean() + 1e-12)).astype(np.float32)
        return table, np.einsum("sl,sl->s", table.take(cells, axis=0), innovations)


def find_best_view(tester: PairTester, pair: Candidate) -> BestView | None:
    """Return the best view at the first lag of `pair`, or None if the target has no response."""
    target, response = tester.agents[pair.target], tester.base_responses[pair.target]
    responses = tester.responses[pair.target]
    if responses.response is not response:
        responses = StratifiedResponses.from_response(target, response)
    if len(responses.views) == 0:
        return None
    lag, segment_offsets = pair.lags[0], tester.timeline.segment_offsets
    if pair.best_views is not None:
        best_index = pair.best_views[lag]
    else:
        forecasts = tester.get_forecasts(pair.source)
        best_index = int(score_views(responses, forecasts, lag, segment_offsets).argmax())
    encoding_index, view_index = divmod(best_index, len(responses.views))
    view = responses.views[view_index]
    series, cells = response.series[:, view["series"]], responses.cells[:, view["partition"]]
    return BestView(series, cells, int(view["series"]), encoding_index, lag)
