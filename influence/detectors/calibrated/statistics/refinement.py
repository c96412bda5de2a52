"""Exact scores for the views that matter. On a long log, the others keep an approximate score."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from influence.detectors.calibrated.statistics.approximation import approximate_scores
from influence.detectors.calibrated.statistics.forecast import Forecast
from influence.detectors.calibrated.statistics.multiple_testing import (
    combine_p_values,
    compute_p_values,
)
from influence.detectors.calibrated.statistics.scoring import StratifiedResponses

MIN_APPROXIMATED_STEPS = 2000  # a shorter log gains less than the approximation costs
MIN_APPROXIMATED_WORK = 30_000  # steps times forecasts times lags, likewise
MARGIN = 0.3  # an exact score rarely exceeds its approximation by more
MIN_REFINED_SCORE = 2.3
MAX_REFINED_P_VALUE = 0.05  # of all views together, with the margin added
MIN_LEADING_SCORE, LEAD = 5.0, 1.5  # a view this far behind has a p-value 800 times as large
CONCLUSIVE_SCORE = 10.0  # no decision depends on the other views once one has this score


def is_approximated(responses: StratifiedResponses, test_count: int) -> bool:
    """Return whether an approximation is faster for `test_count` pairs of forecast and lag."""
    step_count = len(responses.cells) if len(responses.views) else 0
    return step_count >= max(MIN_APPROXIMATED_STEPS, MIN_APPROXIMATED_WORK / test_count)


def may_be_significant(approximate: NDArray[np.float64]) -> bool:
    """Return whether the exact scores could have a combined p-value that matters."""
    p_value = combine_p_values(compute_p_values(approximate.ravel() + MARGIN))
    return bool(p_value <= MAX_REFINED_P_VALUE)


def score_views(
    responses: StratifiedResponses,
    forecasts: Sequence[Forecast],
    lag: int,
    segment_offsets: NDArray[np.int64],
) -> NDArray[np.float64]:
    """Return the z-scores as (forecast, view). A cached result equals a recomputed one."""
    results = responses.score_cache.setdefault(forecasts[0], {})
    if (key := (lag, *map(id, forecasts))) in results:
        return results[key]
    if is_approximated(responses, len(forecasts)):
        approximate = approximate_scores([responses], forecasts, [lag], segment_offsets)[0][0]
        results[key] = refine_scores(responses, forecasts, lag, segment_offsets, approximate)
    else:
        results[key] = np.array(
            [responses.compute_scores(forecast, lag, segment_offsets) for forecast in forecasts]
        )
    return results[key]


def refine_scores(
    responses: StratifiedResponses,
    forecasts: Sequence[Forecast],
    lag: int,
    segment_offsets: NDArray[np.int64],
    approximate: NDArray[np.float64],
) -> NDArray[np.float64]:
    """Replace those `approximate` z-scores by exact ones on which a decision may depend."""
    scores = approximate - MARGIN
    pending = approximate >= MIN_REFINED_SCORE
    if not (pending.any() and may_be_significant(approximate)):
        return scores
    while pending.any():
        index, view = divmod(int(np.argmax(approximate * pending)), pending.shape[1])
        views = slice(view, view + 1)
        scores[index, views] = responses.compute_scores(
            forecasts[index], lag, segment_offsets, views
        )
        pending[index, view] = False
        if scores[index, view] >= CONCLUSIVE_SCORE:
            return np.where(pending, np.minimum(scores, CONCLUSIVE_SCORE), scores)
        if scores[index, view] >= MIN_LEADING_SCORE:
            pending &= approximate > scores[index, view] - LEAD
    return scores
