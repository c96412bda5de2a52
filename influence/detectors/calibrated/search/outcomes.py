"""Outcomes: the series of a target on which a source may have an effect."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from influence.detectors.calibrated.features.encoded_agent import EncodedAgent
from influence.detectors.calibrated.features.encoding import Encoding
from influence.detectors.calibrated.features.timeline import Timeline
from influence.detectors.calibrated.search.autoregression import (
    compute_lorentz_width,
    fit_robust_autoregression,
)
from influence.detectors.calibrated.search.contrasts import (
    Floats,
    list_own_factors,
    standardise_series,
)
from influence.detectors.calibrated.statistics.response import LEVEL, Response, compute_response

MIN_REWARDS = 50
TAIL_FACTOR = 2.5  # times the 90% quantile of the absolute residuals: 4.1 standard deviations
MIN_SKIPPED_FRACTION = 0.2  # of the episodes
MIN_TAIL_EVENTS = 5  # fewer cannot reach any threshold
MIN_TAIL_FRACTION = 2e-4  # five times that of normal noise
MAX_SMOOTH_SPREAD = 0.35  # of the ordinary residual; the median of normal noise is 0.67
MAX_OWN_CONTRASTS = 6
SPREAD_SAMPLE_SIZE = 1000
BOUND_WIDTH = 2.0  # times the median absolute value


@dataclass(frozen=True, eq=False)
class Outcome:
    """The reward's residual. `series` is its standardised form, which the screens use."""

    conditions_on_target: ClassVar[bool] = True  # on its configuration

    series: Floats
    column: int = LEVEL

    def fit_response(
        self, target: EncodedAgent, timeline: Timeline, covariates: Sequence[Encoding]
    ) -> tuple[Floats, Response]:
        """Return the series to test given `covariates`, and the response for the effect size."""
        response = compute_response(replace(target, ranks=None), timeline, covariates)
        return response.series[:, self.column], response


@dataclass(frozen=True, eq=False)
class GameOutcome(Outcome):
    """The residual without the target's own choices, for a game in which agents move in turn.

    Which moves remain, and whether the target moves at all, then depends on the source's moves.
    """

    conditions_on_target = False


@dataclass(frozen=True, eq=False, kw_only=True)
class TransformedOutcome(Outcome):
    """A bounded function of the reward: `values`, in units of `scale` and NaN if missing."""

    values: Floats
    scale: float

    def fit_response(
        self, target: EncodedAgent, timeline: Timeline, covariates: Sequence[Encoding]
    ) -> tuple[Floats, Response]:
        transformed = replace(target, reward=self.values, scale=self.scale, ranks=None)
        response = compute_response(transformed, timeline, covariates)
        series = np.zeros_like(response.series)
        series[:, LEVEL] = response.residual  # clipping would hide rare events again
        return response.residual, replace(response, series=series)


@dataclass(frozen=True, eq=False, kw_only=True)
class StateOutcome(Outcome):
    """`values` is a standardised series of the column `state`, NaN where that is missing."""

    conditions_on_target = False

    state: Encoding
    values: Floats

    def fit_response(
        self, target: EncodedAgent, timeline: Timeline, covariates: Sequence[Encoding]
    ) -> tuple[Floats, Response]:
        # The current configuration and state may both be consequences of the column.
        offsets = timeline.segment_offsets
        shared = [encoding for encoding in timeline.context if encoding.component is not None]
        earlier = [encoding.apply_lag(1, offsets) for encoding in (*target.state, *shared)]
        earlier += [
            encoding.apply_lag(lag, offsets) for encoding in target.components for lag in (1, 2)
        ]
        values = np.where(offsets > 0, self.values, np.float32(np.nan))
        response = compute_response(
            replace(target.drop_configuration(), reward=values, scale=1.0, ranks=None, state=()),
            drop_context(timeline, shared),
            [*earlier, *covariates],
        )
        return response.level, response


def drop_context(timeline: Timeline, columns: Sequence[Encoding]) -> Timeline:
    return replace(
        timeline, context=tuple(item for item in timeline.context if item not in columns)
    )


def list_reward_outcomes(
    target: EncodedAgent, response: Response, timeline: Timeline
) -> list[Outcome]:
    """Return the reward's residual, then its tail and its smooth part where it has those."""
    outcomes: list[Outcome | None] = [Outcome(standardise_series(response.level))]
    reward = np.asarray(target.log.reward, dtype=float)
    if np.isfinite(reward).sum() >= MIN_REWARDS and response.residual.any():
        outcomes += [
            _build_tail_outcome(reward, response, timeline),
            _build_smooth_outcome(target, response, timeline),
        ]
    return [outcome for outcome in outcomes if outcome]


def is_turn_based(agents: Sequence[EncodedAgent], timeline: Timeline) -> bool:
    """Return whether episodes often end with a reward for an agent whose turn has not come."""
    last_steps = np.flatnonzero(timeline.phase[1:] == 0)
    movers = [agent for agent in agents if agent.components]
    has_moved = np.array([agent.components[0].values[last_steps] >= 0 for agent in movers])
    is_rewarded = np.array([np.abs(agent.log.reward[last_steps]) > 0 for agent in movers])
    is_skipped = is_rewarded & ~has_moved & has_moved.any(axis=0)
    return bool(
        is_skipped.any(axis=0).sum() >= max(MIN_REWARDS, MIN_SKIPPED_FRACTION * len(last_steps))
    )


def build_game_outcome(target: EncodedAgent, timeline: Timeline) -> Outcome:
    response = compute_response(replace(target.drop_configuration(), ranks=None), timeline)
    return GameOutcome(standardise_series(response.level))


def build_bounded_outcome(
    target: EncodedAgent, response: Response, timeline: Timeline
) -> Outcome | None:
    """Bound the residual, for features that multiply several of its steps."""
    residual = _equalise_phases(response.residual, timeline)
    bounded = bound_series(residual)
    slope = residual @ bounded / (bounded @ bounded + 1e-30)
    values = np.where(np.isfinite(target.reward), bounded.astype(float), np.nan)
    return _build_outcome(values, float(slope) * response.scale)


def bound_series(series: Floats) -> Floats:
    """Map `series` smoothly into (-1, 1), at the scale of its non-zero values."""
    sizes = np.abs(series[series != 0])
    return np.tanh(series / (BOUND_WIDTH * _select_quantile(sizes, 0.5))) if len(sizes) else series


def _equalise_phases(residual: Floats, timeline: Timeline) -> Floats:
    """Shrink the residuals of an episode's first steps, which lack a history, to the later size."""
    if not timeline.episodic:
        return residual
    counts = np.maximum(np.bincount(timeline.phase, residual != 0), 1)
    sizes = np.bincount(timeline.phase, np.abs(residual)) / counts
    factors = np.minimum(1, (sizes[-1] or np.inf) / np.maximum(sizes, 1e-30))
    return residual * factors.astype(np.float32)[timeline.phase]


def _build_tail_outcome(
    reward: NDArray[np.float64], response: Response, timeline: Timeline
) -> Outcome | None:
    """Mark the rare extreme rewards with their sign."""
    present = np.isfinite(reward)
    sizes = np.abs(_equalise_phases(response.residual, timeline))
    is_extreme = sizes > TAIL_FACTOR * _select_quantile(sizes[present], 0.9)
    if is_extreme.sum() < max(MIN_TAIL_EVENTS, MIN_TAIL_FRACTION * len(sizes)):
        return None
    scale = np.abs(reward[is_extreme] - np.median(reward[present])).mean()
    return _build_outcome(np.where(present, np.sign(response.residual) * is_extreme, np.nan), scale)


def _build_smooth_outcome(
    target: EncodedAgent, response: Response, timeline: Timeline
) -> Outcome | None:
    """Fit a robust autoregression, if spikes have spoilt the least-squares one."""
    reward = np.asarray(target.log.reward, dtype=float)
    is_complete = np.isfinite(reward)
    is_complete[2:] &= is_complete[1:-1] & is_complete[:-2]
    steps = np.flatnonzero(is_complete & (timeline.segment_offsets >= 2))
    if len(steps) < MIN_REWARDS:
        return None
    lags, subset = np.arange(3)[:, None], steps[:: -(-len(steps) // SPREAD_SAMPLE_SIZE)]
    median = _select_quantile(reward[subset], 0.5)
    filters = np.array([[1.0, 0, 0], [1, -1, 0], [1, -2, 1]])
    spreads = _select_quantile(np.abs(filters @ (reward[subset - lags] - median)), 0.5)
    ordinary_spread = response.scale * float(response.residual[subset].std())
    if not 1e-6 * ordinary_spread < spreads.min() < MAX_SMOOTH_SPREAD * ordinary_spread:
        return None
    factors = list_own_factors(target.components, MAX_OWN_CONTRASTS)
    choices = np.reshape(
        [factor.get_values(steps - lags) for factor in factors], (-1, 3, len(steps))
    )
    rewards = reward[steps - lags] - median
    residuals = fit_robust_autoregression(rewards, choices, filters[spreads.argmin()])
    width = compute_lorentz_width(residuals)
    if width < 1e-6 * ordinary_spread:
        return None
    values = np.full(len(reward), np.nan)
    values[steps] = residuals / width / (1 + (residuals / width) ** 2)
    slope = np.mean((1 - (residuals / width) ** 2) / (1 + (residuals / width) ** 2) ** 2)
    return _build_outcome(values, width / slope)


def _build_outcome(values: NDArray[np.float64], scale: float) -> Outcome | None:
    series, spread = standardise_series(values), np.nanstd(values)
    if not series.any():
        return None
    standardised = ((values - np.nanmean(values)) / spread).astype(np.float32)
    return TransformedOutcome(series, values=standardised, scale=float(scale * spread))


def _select_quantile(values: NDArray[Any], quantile: float) -> Any:
    """Return an order statistic of the last axis, several times faster than `np.quantile`."""
    index = int(quantile * values.shape[-1])
    return np.partition(values, index)[..., index]
