"""Responses: the part of a target's reward that its configuration and history do not explain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.detectors.calibrated.features.encoded_agent import EncodedAgent
from influence.detectors.calibrated.features.encoding import Encoding, Levels
from influence.detectors.calibrated.features.timeline import Timeline, compute_cell_averages
from influence.detectors.calibrated.statistics.design import Block
from influence.detectors.calibrated.statistics.regression import Ridge, make_single_cell

LEVEL, MAGNITUDE, STANDARDISED, RANK = range(4)
CLIP = 3.0
MIN_RESIDUAL_SPREAD = 1e-4  # relative to the reward's spread; less is rounding error
STEPS_PER_CELL = 4
MAX_INTERACTIONS = 128
COARSE_KNOTS = 5


@dataclass(frozen=True, eq=False)
class Response:
    """`series` has a row per step, which is 0 where the reward is missing, and three columns.

    LEVEL is the residual reward, standardised and clipped. MAGNITUDE is the residual of its
    absolute value. STANDARDISED is a level with equal variance in each of the target's
    configurations, so that a noisy one does not mask the others. `residual` is the unclipped
    residual in units of `scale`. If the target has `ranks`, `ranked` is their response, whose level
    is a fourth column, RANK.
    """

    series: NDArray[np.float32]
    residual: NDArray[np.float32]
    scale: float
    ranked: Response | None = None

    @property
    def level(self) -> NDArray[np.float32]:
        return self.series[:, LEVEL]

    def select_rows(self, rows: slice) -> Response:
        ranked = self.ranked and self.ranked.select_rows(rows)
        return Response(self.series[rows], self.residual[rows], self.scale, ranked)


def compute_response(
    target: EncodedAgent,
    timeline: Timeline,
    covariates: Sequence[Encoding] = (),
    base: Response | None = None,
) -> Response:
    """Compute the target's response, with the effects of `covariates` removed as well.

    Args:
        target: The agent whose reward is the outcome.
        timeline: The episodes and the context.
        covariates: Further regressors.
        base: The response without `covariates`. If given, its prediction is one regressor that
            replaces the target's history, state and context, which is much faster.

    Returns:
        The residual series.
    """
    series = np.zeros((len(timeline), 3), dtype=np.float32)
    residual = np.zeros(len(timeline), dtype=np.float32)
    for rows in timeline.get_segments():
        if target.scale and np.isfinite(target.reward[rows]).any():
            segment, segment_timeline = target.select_rows(rows), timeline.select_rows(rows)
            cells, deviation = compute_deviations(segment)
            regressors: list[Block] = []
            if base:
                regressors.append((segment.reward - base.residual[rows])[None])
            else:
                regressors += build_reward_history(segment, segment_timeline, cells, deviation)
                regressors += list_regressors(segment, segment_timeline, cells)
            regressors += [encoding.select_rows(rows) for encoding in covariates]
            ridge = Ridge(regressors, cells)
            residual[rows] = _fit_segment(
                series[rows], segment, segment_timeline, ridge, cells, deviation
            )
    if target.ranks is None:
        return Response(series, residual, target.scale)
    ranked_target = replace(
        target, reward=target.ranks.values, scale=target.ranks.scale, ranks=None
    )
    ranked = compute_response(ranked_target, timeline, covariates, base and base.ranked)
    return Response(np.column_stack([series, ranked.level]), residual, target.scale, ranked)


def _fit_segment(
    series: NDArray[np.float32],
    target: EncodedAgent,
    timeline: Timeline,
    ridge: Ridge,
    cells: Levels,
    deviation: NDArray[Any],
) -> NDArray[np.float32]:
    """Write one segment's responses to `series`, and return its residual."""
    present = np.isfinite(target.reward)
    residual = ridge.compute_residuals(target.reward[None])[0]
    if _compute_rms(residual, present) < max(MIN_RESIDUAL_SPREAD, target.resolution / target.scale):
        return np.zeros_like(residual)

    standardised = residual
    if timeline.episodic:  # an episode's first rewards are unpredictable and would dominate
        phase = np.where(present, timeline.phase, -1)
        variance = _compute_cell_means(residual**2, phase) / _compute_rms(residual, present) ** 2
        standardised = residual / np.sqrt(np.maximum(variance, 1))
    standardised = np.clip(standardised / _compute_rms(standardised, present), -CLIP, CLIP)
    outcomes = [standardised, np.abs(standardised)]  # in the order of the columns of `series`
    if len(target.components) > 1:
        variance = (
            _compute_cell_means(deviation**2, cells) + 1e-3 * _compute_rms(deviation, present) ** 2
        )
        outcomes.append(deviation / np.sqrt(variance))
    series[:, : len(outcomes)] = ridge.compute_residuals(*(row[None] for row in outcomes)).T

    magnitude = np.where(present, series[:, MAGNITUDE], np.nan)[None]
    ridge = Ridge([timeline.get_history(magnitude)], make_single_cell(present))
    series[:, MAGNITUDE] = ridge.compute_residuals(magnitude)[0]
    series[:, [_compute_rms(column, present) < MIN_RESIDUAL_SPREAD for column in series.T]] = 0
    return residual


def compute_deviations(target: EncodedAgent) -> tuple[Levels, NDArray[np.float32]]:
    """Return the cells, and the reward's deviation from their means (NaN if it is missing)."""
    cells = _get_configuration_cells(target, np.isfinite(target.reward))
    return cells, target.reward - _compute_cell_means(target.reward, cells)


def _get_configuration_cells(target: EncodedAgent, present: NDArray[np.bool_]) -> Levels:
    """Return the cells that get a free mean: the configurations, if there are enough steps."""
    configuration = target.configuration
    if configuration is None or configuration.size * STEPS_PER_CELL > present.sum():
        return make_single_cell(present)
    return np.where(present, configuration.values + np.int16(1), np.int16(-1))


def build_reward_history(
    target: EncodedAgent, timeline: Timeline, cells: Levels, deviation: NDArray[np.float32]
) -> list[NDArray[Any]]:
    """Return the regressors from past rewards, for a result of `compute_deviations`."""
    return [
        timeline.get_last_two(target.reward[None]),
        timeline.get_history(deviation[None]),
        compute_cell_averages(deviation[None], cells + np.int16(1)),
    ]


def list_regressors(target: EncodedAgent, timeline: Timeline, cells: Levels) -> list[Block]:
    """List the regressors from the target's configurations, its state and the context."""
    blocks: list[Block] = []
    for component in target.components:
        blocks += timeline.get_previous_levels(component)
        if component.position is not None or cells.max() == 0:
            blocks.append(component)
    context = (*timeline.context, *target.state)
    blocks += [*context, *target.labels]

    # The best configuration often depends on the state.
    states = [
        encoding.get_regressors(COARSE_KNOTS)
        for encoding in context
        if encoding.component is not None
    ]
    if states and target.components:
        coarse_basis = np.concatenate(
            [component.get_regressors(COARSE_KNOTS) for component in target.components]
        )
        blocks.append(
            np.concatenate(states)[: max(1, MAX_INTERACTIONS // len(coarse_basis)), None]
            * coarse_basis
        )
    return blocks


def _compute_cell_means(values: NDArray[Any], cells: NDArray[Any]) -> NDArray[np.float32]:
    """Return the mean of each step's cell, or 1 for a step in cell -1."""
    index = cells + np.intp(1)
    means = np.bincount(index, values) / np.maximum(np.bincount(index), 1)
    means[0] = 1
    return means.astype(np.float32).take(index)


def _compute_rms(values: NDArray[Any], present: NDArray[np.bool_]) -> float:
    values = values if present.all() else values[present]
    return float(np.sqrt(values @ values / len(values)))
