"""Two sources that matter together: the product of their innovations predicts the reward."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from influence.detectors.calibrated.features.encoded_agent import EncodedAgent
from influence.detectors.calibrated.features.encoding import Encoding, cross_encodings
from influence.detectors.calibrated.pair_tester import PairTester
from influence.detectors.calibrated.search.contrasts import Contrast, Floats, shift_series
from influence.detectors.calibrated.search.feature import Feature
from influence.detectors.calibrated.search.screen import (
    SharedInputs,
    TargetScreen,
    compute_blended_score,
    compute_norms,
    correct_p_values,
)
from influence.detectors.calibrated.statistics.design import iter_chunks

# Multiplications per contrast, target and step. It keeps the screen's time, like that of the
# pairwise test, proportional to the number of pairs.
WORK_BUDGET = 30
EXTRA_BUDGET_STEPS = 4000  # added to the number of steps, since a short log is cheap anyway
MIN_STEPS = 200  # of the largest residuals; a lag with a smaller share of the budget is skipped
MAX_FRACTION = 0.5  # the larger half of normal residuals holds 93% of the information
MAX_PROPOSALS_PER_SOURCE = 4


@dataclass(frozen=True, eq=False, kw_only=True)
class InteractionFeature(Feature):
    """The effect of `contrast` is proportional to the innovation of `partner`.

    `team` lists the agents that receive the reward; they may be sources too.
    """

    partner: Contrast
    team: Sequence[int]

    @property
    def key(self) -> tuple[int, ...]:
        return (self.source, self.partner.source)

    @property
    def variables(self) -> list[tuple[int, str]]:
        return [*super().variables, (self.partner.source, self.partner.component)]

    @property
    def targets(self) -> Sequence[int]:
        return self.team

    def get_target(self, tester: PairTester) -> EncodedAgent:
        target = tester.agents[self.target]
        return target.drop_configuration() if self.target in self.key else target

    def get_covariates(self, tester: PairTester) -> list[Encoding]:
        encodings = [*super().get_covariates(tester), *self.get_partitions(tester)]
        return [joint] if (joint := cross_encodings(encodings)) else encodings

    def get_controls(self, tester: PairTester) -> list[Encoding]:
        return tester.apply_lag(tester.agents[self.partner.source].encodings, self.lag)

    def get_main_effects(self, tester: PairTester) -> list[Encoding]:
        return tester.apply_lag(tester.agents[self.source].encodings, self.lag)

    def get_partitions(self, tester: PairTester) -> list[Encoding]:
        encoding = tester.agents[self.partner.source].encodings[self.partner.encoding_index]
        return tester.apply_lag([encoding], self.lag)

    def get_multipliers(self, tester: PairTester, series: Floats) -> Floats:
        forecasts = [tester.get_forecasts(self.partner.source)[self.partner.encoding_index]]
        watchers = [self.source, *tester.get_conditioning_agents(self.target, self.lag)]
        watchers = [agent for agent in watchers if agent != self.partner.source]
        (forecast,) = tester.exclude_observed_steps(forecasts, self.partner.source, watchers)
        innovations = self.partner.compute_innovations(forecast)
        return series * shift_series(innovations, self.lag, tester.timeline.segment_offsets)


def screen_interactions(screen: TargetScreen) -> Iterator[Feature]:
    if screen.target != screen.team[0]:
        return
    tester, matrix, outcome = screen.tester, screen.shared.matrix, screen.outcomes[0]
    sources = {source for member in screen.team for source in screen.shared.sources[member]}
    rows = np.flatnonzero(np.isin(matrix.sources, list(sources)))
    row_sources = matrix.sources[rows]
    _, starts, sizes = np.unique(row_sources, return_index=True, return_counts=True)
    # A symmetric product takes half of the multiplications.
    step_budget = 2 * WORK_BUDGET * (len(screen.sample) + EXTRA_BUDGET_STEPS) // max(1, len(rows))
    lags = tester.lags[: step_budget // MIN_STEPS]
    if len(starts) < 2 or not lags:
        return
    step_count = min(step_budget // len(lags), int(MAX_FRACTION * len(screen.sample)))
    residuals = screen.sample.select_steps(outcome.series)
    steps = np.sort(np.argpartition(-np.abs(residuals), step_count)[:step_count])
    scores = np.array([_score_products(screen, rows, lag, residuals, steps) for lag in lags])
    best = np.maximum.reduceat(np.maximum.reduceat(scores.max(axis=0), starts), starts, axis=1)
    test_counts = np.outer(sizes, sizes) * len(lags)
    first, second = np.triu_indices(len(starts), 1)
    order = np.argsort(-best[first, second], kind="stable")[
        : MAX_PROPOSALS_PER_SOURCE * len(starts)
    ]
    first, second = first[order], second[order]
    # Without the factor, the share of pairs of sources that pass by chance would be proposed.
    p_values = correct_p_values(best[first, second], test_counts[first, second] * len(starts))
    is_proposed = p_values <= screen.shared.max_p_value
    for source, partner in zip(first[is_proposed], second[is_proposed], strict=True):
        block = scores[:, starts[source] :, starts[partner] :][:, : sizes[source], : sizes[partner]]
        lag, row, column = map(int, np.unravel_index(block.argmax(), block.shape))
        pair = rows[[starts[source] + row, starts[partner] + column]]
        series = shift_series(residuals, -lag, screen.sample.segment_offsets)
        gains = matrix.values[pair[0]] * matrix.values[pair[1]] * series
        yield InteractionFeature(
            target=screen.target,
            contrast=matrix.contrasts[pair[0]],
            partner=matrix.contrasts[pair[1]],
            team=screen.team,
            outcome=outcome,
            lag=lags[lag],
            score=abs(compute_blended_score(gains, series @ series)),
            test_count=int(test_counts[source, partner]),
        )


def _score_products(
    screen: TargetScreen,
    rows: NDArray[np.intp],
    lag: int,
    residuals: Floats,
    steps: NDArray[np.intp],
) -> Floats:
    """Return absolute z-scores for each two `rows`, from the `residuals` at `steps`."""
    by_step = screen.shared.compute_once(_transpose_matrix)
    steps = steps[screen.sample.segment_offsets[steps] >= lag]
    weights = residuals[steps]
    is_dense = 2 * len(rows) >= by_step.shape[1]
    products = []
    for selected in (weights > 0, weights < 0):
        source_steps = steps[selected] - lag
        block = by_step.take(source_steps, 0) if is_dense else by_step[np.ix_(source_steps, rows)]
        block *= np.sqrt(np.abs(weights[selected]))[:, None]
        products.append(block.T @ block)
    scores: Floats = np.abs(products[0] - products[1])
    scores /= compute_norms(weights)
    return scores if len(scores) == len(rows) else scores[np.ix_(rows, rows)]


def _transpose_matrix(shared: SharedInputs) -> Floats:
    values = shared.matrix.values
    by_step = np.empty(values.shape[::-1], dtype=np.float32)
    for steps in iter_chunks(*by_step.shape):
        by_step[steps] = values[:, steps].T
    return by_step
