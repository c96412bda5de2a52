"""The effect of an edge with `via`, summed over all later rewards.

The state spreads such an effect over many steps, and the sum of their rewards is mostly noise. So
the outcome is the change in that sum which each step's innovation of the state predicts. If the
source also changes the reward at a fixed state, the remainder of the reward is added.
"""

from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from influence.detectors.calibrated.features.encoding import Series
from influence.effects.dataset import Dataset
from influence.effects.model import (
    COARSE_KNOTS,
    PERSISTENT_AUTOCORRELATION,
    WINDOW_STARTS,
    Outcome,
    OutcomeFunction,
)
from influence.effects.regression import Regression, Term
from influence.effects.series import (
    compute_autocorrelation,
    lag_series,
    sum_block_products,
    sum_later_steps,
)
from influence.graph import Edge

WINDOW_P_VALUE = 0.02
DIRECT_P_VALUE = 1e-3
MAX_STATE_COLUMNS = 80
MIN_STEPS = 200
MIN_BLOCK_COUNT = 30


def resolve_mediated_edge(dataset: Dataset, edge: Edge) -> tuple[Edge, OutcomeFunction | None]:
    """Return `edge` with the window of lags to sum, and its outcome unless that is the reward."""
    segment = dataset.timeline.get_segments()[0]
    agent, offsets = dataset.get_agent(edge.target), dataset.timeline.segment_offsets[segment]
    columns = {encoding.component for encoding in (*agent.state, *dataset.timeline.context)}
    step_count = np.count_nonzero(np.isfinite(agent.reward[segment]) & (offsets > 0))
    if edge.lag_end or edge.via not in columns or step_count < MIN_STEPS or not agent.scale:
        return edge, None
    innovations = next(
        forecast.get_innovations(segment).T
        for forecast in dataset.get_forecasts(edge.source)
        if forecast.encoding.component == edge.component
    )
    model = _StateModel(dataset, edge, segment)
    direct_lags = model.find_direct_lags()
    horizon = find_last_lag(model.compute_via_innovations(), model.reward, offsets, 0, edge.lag)
    horizon = min(2 * horizon, WINDOW_STARTS[-1])  # the sum of a faint tail is not negligible

    @lru_cache(1)
    def compute_outcome(start: int, stop: int) -> Outcome:
        is_first = start == segment.start
        rows = slice(start, stop)
        segment_model = model if is_first else _StateModel(dataset, edge, rows)
        return segment_model.compute_outcome(horizon, with_direct_effect=bool(direct_lags))

    values = compute_outcome(segment.start, segment.stop).values
    first_lag = min([1, *direct_lags])
    last_lag = find_last_lag(innovations, values, offsets, first_lag, edge.lag)
    last_lag = max([last_lag, *direct_lags])
    window = replace(edge, lag=first_lag, lag_end=last_lag if last_lag > first_lag else None)
    return window, lambda rows: compute_outcome(rows.start, rows.stop)


def find_last_lag(
    innovations: NDArray[Any],
    response: NDArray[Any],
    offsets: NDArray[np.int64],
    first_lag: int,
    known_lag: int,
) -> int:
    """Test windows of doubling width, until two in a row beyond `known_lag` show no response.

    Returns:
        The end of the last significant window. If that is not the first, a further window is
            included for the response's tail.
    """
    starts, last_index = [first_lag + start for start in WINDOW_STARTS], 0
    for index, (start, stop) in enumerate(pairwise(starts)):
        if index > last_index + 2 and start > known_lag:
            break
        sums = sum_later_steps(response, start, stop, offsets)
        scores = innovations @ sums / np.sqrt(innovations**2 @ sums**2 + 1e-30)
        if 2 * ndtr(-np.abs(scores).max()) * max(1, len(scores) - 1) < WINDOW_P_VALUE:
            last_index = index
    return starts[min(last_index + 1 + bool(last_index), len(starts) - 1)] - 1


class _StateModel:
    """Regressions of one segment's rewards on the target's state, its past and the source."""

    def __init__(self, dataset: Dataset, edge: Edge, segment: slice) -> None:
        timeline = dataset.timeline.select_rows(segment)
        target = dataset.get_agent(edge.target).select_rows(segment)
        source = dataset.get_agent(edge.source).select_rows(segment)
        self._offsets = offsets = timeline.segment_offsets
        reward = np.asarray(target.log.reward, dtype=float)
        self._cells = np.where(np.isfinite(reward) & (offsets > 0), 0, -1).astype(np.int16)
        self._scale = target.scale
        self.reward = np.nan_to_num(reward - np.nanmean(reward)) / target.scale

        columns = sorted(
            (*target.state, *timeline.context), key=lambda column: column.component != edge.via
        )
        via = columns[0].get_regressors(2 * COARSE_KNOTS)
        via = via[len(via) > 1 :]  # the rows sum to 0, and no prior removes that redundancy
        others = [column.get_regressors(COARSE_KNOTS) for column in columns[1 : len(target.state)]]
        others = others[: np.searchsorted(np.cumsum([*map(len, others)]), MAX_STATE_COLUMNS)]
        states = [via, *others]
        choices = [component.get_regressors(COARSE_KNOTS) for component in target.components]
        past = [timeline.get_last_two(block) for block in (*states, *choices)]
        # The previous reward is omitted, since it may have been computed from the current state.
        past.append(lag_series(timeline.get_history(target.reward[None]), 1, offsets))
        past += [
            column.get_regressors(COARSE_KNOTS) for column in columns[len(target.state) or 1 :]
        ]
        self._levels = dataset.encode_source(edge).encoding.select_rows(segment).get_regressors()
        lags = sorted({1, 2, edge.lag} - {0})
        inputs = [lag_series(self._levels, lag, offsets) for lag in lags]
        observed = [
            lag_series(column.get_regressors(COARSE_KNOTS), 1, offsets)
            for column in source.state[: MAX_STATE_COLUMNS // COARSE_KNOTS]
        ]
        blocks = [*others, *past, *observed, *inputs]
        self._terms = [Term(via, penalised=False), *map(Term, blocks)]
        self._fit = fit = Regression([*self._terms, Term(self._levels)], self.reward, self._cells)
        indices = range(len(self._terms) - len(lags), len(self._terms) + 1)
        self._source_terms = dict(zip([*lags, 0], indices, strict=True))
        self._state_width = fit.columns[len(states) - 1].stop
        self._past_stop = fit.columns[len(states) + len(past) - 1].stop

        # The autoregression of the state, which must not absorb the source's effect on it.
        regressors = slice(self._state_width, fit.columns[-1].start)
        gram = fit.gram[regressors, regressors]
        self._coefficients = np.linalg.solve(
            gram + np.eye(len(gram)), fit.gram[regressors, : self._state_width]
        ).T

    def find_direct_lags(self) -> list[int]:
        """List the lags at which the source changes the reward at a fixed state."""
        limit = DIRECT_P_VALUE / len(self._source_terms)
        terms = self._source_terms.items()
        return [lag for lag, term in terms if self._fit.compute_p_value(term) < limit]

    def compute_via_innovations(self) -> Series:
        return self._compute_innovations(self._fit.columns[0])

    def _compute_innovations(self, columns: slice) -> Series:
        """Subtract what the target's past predicts, which leaves the source's effect and noise."""
        coefficients = np.eye(len(self._fit.gram))[columns]
        past_count = self._past_stop - self._state_width
        past = slice(self._state_width, self._past_stop)
        coefficients[:, past] = -self._coefficients[columns, :past_count]
        return self._fit.design.combine_regressors(coefficients)

    def compute_outcome(self, horizon: int, *, with_direct_effect: bool) -> Outcome:
        """Weight the innovations by their effect on the rewards of lags 0 to `horizon`."""
        terms, states = self._terms, slice(self._state_width)
        if compute_autocorrelation(self._levels) > PERSISTENT_AUTOCORRELATION:
            # The state also predicts the source's later levels, whose effects are not its own.
            levels: Series = np.nan_to_num(self._levels)
            terms = [*terms, Term(sum_later_steps(levels, 0, horizon + 1, self._offsets))]
        total = sum_later_steps(self.reward, 0, horizon + 1, self._offsets)
        fit = Regression(terms, total, self._cells)
        block_steps = max(1, min(4 * (horizon + 1), len(total) // MIN_BLOCK_COUNT))
        weights = fit.design.combine_regressors(fit.inverse[states])
        sums = sum_block_products(weights, fit.residuals, block_steps)
        variances, axes = np.linalg.eigh(sums @ sums.T)
        innovations = self._compute_innovations(states) * self._scale
        errors = (axes * np.sqrt(variances.clip(0))).T @ innovations
        values = fit.coefficients[states] @ innovations
        if with_direct_effect:
            is_source = np.arange(len(self._fit.gram)) >= self._past_stop
            direct = self._fit.design.combine_regressors(self._fit.coefficients[None] * is_source)
            values += (self._fit.residuals + direct[0]) * self._scale
        return Outcome(values, errors)
