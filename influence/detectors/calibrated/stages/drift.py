"""A placebo test for a persistent, unlogged cause of both a source's choices and a reward.

A choice cannot affect an earlier reward. A persistent cause, which both forecasts lag behind,
correlates the reward with the source's next choices as well as with the current one.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from influence.detectors.calibrated.features.encoding import Levels
from influence.detectors.calibrated.features.timeline import Timeline
from influence.detectors.calibrated.pair_tester import DECISIVE_P_VALUE, Candidate, PairTester
from influence.detectors.calibrated.stages.best_view import BestView, find_best_view
from influence.detectors.calibrated.stages.conditioning import build_conditioning_set
from influence.detectors.calibrated.stages.screening import group_by_target
from influence.detectors.calibrated.statistics.design import sum_by_cell
from influence.detectors.calibrated.statistics.forecast import (
    Forecast,
    compute_forecasts,
    is_persistent,
)
from influence.detectors.calibrated.statistics.response import compute_response

LEAD_COUNT = 8
DECAY = 0.85  # of a slow cause's correlation, per step
EXTRAPOLATION_MARGIN = 1.5  # the first step of a fast decay is steeper than the later ones
MAX_EXTRAPOLATION = 5.0  # times the score at lead 1
MAX_PERSISTENT_EXTRAPOLATION = 12.0  # a source that tracks a regime closely leaves a fainter trace
MIN_REGIME_SCORE, MIN_CLOSE_REGIME_SCORE = 2.7, 4.0  # from which each of the two limits applies
MIN_PLACEBO_SCORE = 2.0  # the z-score from which the placebo counts
MIN_MEAN_PLACEBO_SCORE = 1.0  # the mean z-score from which it counts for all edges
BIAS_FACTOR = 2.0  # times the early placebo score, bounds the bias
COUPLED_BIAS_FACTOR = 3.0  # a cause that couples the agents decays faster
MAX_CONDITIONING_P_VALUE = 0.5
MIN_CORRECTED_SCORE = 3.0  # the z-score that an edge must keep beyond that bias
MIN_UNREFITTED_SCORE = 50.0  # beyond any bias that an insignificant correlation could hide
MAX_CORRELATION_P_VALUE = 1e-3


class _Placebo(NamedTuple):
    """The z-scores at each lead, for forecasts with and without the source's own rewards.

    Those rewards reveal a short regime at once, and thereby remove it from the later innovations.
    """

    informed: NDArray[np.float64]
    uninformed: NDArray[np.float64]
    is_held: bool


class _SegmentEffects(NamedTuple):
    """An edge's effects in `rows` as (cell, level), and the variance of its score's numerator."""

    rows: slice
    table: NDArray[np.float32]
    variance: float


def find_drift_artifacts(
    tester: PairTester,
    edges: Sequence[Candidate],
    coupled: Collection[int],
    tested: Sequence[Candidate],
) -> set[Candidate]:
    """Find the `edges` that a persistent cause could explain, if their placebo tests show one."""
    by_source: dict[int, list[Candidate]] = {}
    for edge in edges:
        by_source.setdefault(edge.source, []).append(edge)
    # A source may also react to influences that are too weak to be edges.
    probable = [pair for pair in tested if pair.p_value <= MAX_CONDITIONING_P_VALUE]
    by_target = group_by_target(
        {(pair.source, pair.target): pair for pair in (*probable, *edges)}.values()
    )

    @cache
    def get_unexplained_series(target: int) -> NDArray[np.float32]:
        terms = build_conditioning_set(tester, target, by_target[target], DECISIVE_P_VALUE)
        covariates = terms.main_effects + terms.interactions
        return compute_response(tester.agents[target], tester.timeline, covariates).series

    results = tester.map_parallel(
        lambda source: _run_placebo_tests(tester, by_source[source], get_unexplained_series),
        by_source,
        "Running placebo tests",
    )
    placebos = {edge: placebo for result in results for edge, placebo in result.items()}
    weights = DECAY ** np.arange(LEAD_COUNT)
    weights /= np.linalg.norm(weights)
    widespread = _is_evident([float(weights @ placebo.informed) for placebo in placebos.values()])
    artifacts = set()
    for result in results:
        regime_score = _compute_regime_score([placebo.uninformed for placebo in result.values()])
        for edge, (informed, uninformed, is_held) in result.items():
            factor = COUPLED_BIAS_FACTOR if widespread and edge.source in coupled else BIAS_FACTOR
            biases: list[float] = []
            if widespread or _is_evident([float(weights @ informed)]):
                biases.append(factor * informed[:3].mean())
            if regime_score >= MIN_REGIME_SCORE:
                is_close_follower = is_held and regime_score >= MIN_CLOSE_REGIME_SCORE
                biases.append(_extrapolate_bias(uninformed, is_close_follower))
            if biases and edge.score - max(biases) < MIN_CORRECTED_SCORE:
                artifacts.add(edge)
    return artifacts


def _is_evident(scores: Sequence[float]) -> bool:
    count = len(scores)
    return sum(scores) > max(MIN_MEAN_PLACEBO_SCORE * count, MIN_PLACEBO_SCORE * np.sqrt(count))


def _run_placebo_tests(
    tester: PairTester,
    edges: Sequence[Candidate],
    get_unexplained_series: Callable[[int], NDArray[np.float32]],
) -> dict[Candidate, _Placebo]:
    """Test the `edges` of one source. Logged probabilities are unbiased and need no test."""
    forecasts, source = tester.get_forecasts(edges[0].source), tester.agents[edges[0].source]
    if all(forecast.logged or forecast.weights is not None for forecast in forecasts):
        return {}
    timeline = tester.timeline
    views = {edge: view for edge in edges if (view := find_best_view(tester, edge))}
    informed = uninformed = dict(enumerate(forecasts))
    indices = sorted({view.encoding_index for view in views.values()})
    if not forecasts[0].is_memoryless and any(
        edge.score < MIN_UNREFITTED_SCORE or _has_correlated_reward(tester, edge.source, view)
        for edge, view in views.items()
    ):
        unrewarded = replace(source, reward=np.zeros_like(source.reward))
        refitted = compute_forecasts(unrewarded, timeline, indices)
        uninformed = dict(zip(indices, refitted, strict=True))

    effects = {
        edge: _estimate_segment_effects(view, forecasts[view.encoding_index], timeline)
        for edge, view in views.items()
    }

    def compute_scores(
        edge: Candidate, series: NDArray[np.float32], later: Mapping[int, Forecast]
    ) -> NDArray[np.float64]:
        view = views[edge]
        forecast = later[view.encoding_index]
        return _compute_lead_scores(effects[edge], view.cells, series, forecast, timeline)

    scores = {edge: compute_scores(edge, view.series, uninformed) for edge, view in views.items()}
    informed_scores = dict(scores)
    if uninformed is not informed:
        informed_scores = {
            edge: compute_scores(edge, view.series, informed) for edge, view in views.items()
        }
    if _compute_regime_score(scores.values()) >= MIN_REGIME_SCORE:
        # The source may react to the effects of the targets' other sources instead.
        for edge, view in views.items():
            series = get_unexplained_series(edge.target)[:, view.series_index]
            scores[edge] = compute_scores(edge, series, uninformed)
    return {
        edge: _Placebo(
            informed_scores[edge],
            scores[edge],
            is_persistent(uninformed[view.encoding_index]),
        )
        for edge, view in views.items()
    }


def _has_correlated_reward(tester: PairTester, source: int, view: BestView) -> bool:
    """Test whether the source's rewards correlate with the series of `view`, at any lead.

    If not, a forecast without those rewards would give about the same placebo scores.

    Returns:
        Whether a chi-square test over the cells is significant for one of the shifts.
    """
    from scipy.special import chdtrc

    rewards = np.pad(tester.base_responses[source].level, (1, LEAD_COUNT - 1))
    shifted = np.ascontiguousarray(sliding_window_view(rewards, LEAD_COUNT + 1))
    sums = sum_by_cell(view.cells, view.series, shifted)
    variances = sum_by_cell(view.cells, np.square(view.series), np.square(shifted, out=shifted))
    statistics = np.sum(sums**2 / (variances + 1e-30), axis=0)
    dof = np.maximum(np.count_nonzero(variances, axis=0), 1)
    return bool(chdtrc(dof, statistics).min() < MAX_CORRELATION_P_VALUE)


def _compute_regime_score(lead_scores: Collection[NDArray[np.float64]]) -> float:
    """Return the z-score of the first lead, over one source's edges or of the strongest one."""
    first_scores = [scores[0] for scores in lead_scores] or [0.0]
    return max(sum(first_scores) / np.sqrt(len(first_scores)), max(first_scores))


def _extrapolate_bias(scores: NDArray[np.float64], is_close_follower: bool) -> float:
    """Bound the score at lead 0, from a lower confidence bound on the decay of `scores`."""
    decay = max(
        (scores[1 : count + 1].sum() - np.sqrt(count)) / max(scores[:count].sum(), np.sqrt(count))
        for count in (3, LEAD_COUNT - 1)
    )
    limit = MAX_PERSISTENT_EXTRAPOLATION if is_close_follower else MAX_EXTRAPOLATION
    return float(scores[0] * min(EXTRAPOLATION_MARGIN / max(decay, 1e-9), limit))


def _estimate_segment_effects(
    view: BestView, source: Forecast, timeline: Timeline
) -> list[_SegmentEffects]:
    results = []
    for rows in timeline.get_segments():
        table, effects = view.estimate_effects(source, timeline, rows)
        results.append(_SegmentEffects(rows, table, np.square(effects * view.series[rows]).sum()))
    return results


def _compute_lead_scores(
    segments: Sequence[_SegmentEffects],
    cells: Levels,
    series: NDArray[np.float32],
    later: Forecast,
    timeline: Timeline,
) -> NDArray[np.float64]:
    """Correlate `series` with the effect that `later` would have at each lead, as z-scores."""
    totals, variances = np.zeros(LEAD_COUNT), np.zeros(LEAD_COUNT)
    for rows, table, baseline in segments:
        effects = (later.get_innovations(rows) @ table.T).ravel()  # by step and cell
        positions = np.arange(0, len(effects), len(table)) + cells[rows]
        values, segment_offsets = series[rows].copy(), timeline.segment_offsets[rows]
        for lead in range(1, LEAD_COUNT + 1):
            gains = effects[lead * len(table) :].take(positions[:-lead])
            gains *= values[:-lead]
            gains[segment_offsets[lead:] < lead] = 0
            totals[lead - 1] += gains.sum()
            # Innovations with negligible variance cannot bias the edge much.
            variances[lead - 1] += max(baseline, gains @ gains)
    return totals / np.sqrt(variances + 1e-30)
