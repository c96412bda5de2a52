"""Targets without a reward: a vector of the agent's state columns replaces it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence import measures
from influence.detectors.calibrated.features.encoded_agent import EncodedAgent
from influence.detectors.calibrated.features.encoding import Encoding, encode_component
from influence.detectors.calibrated.statistics.forecast import Forecast
from influence.detectors.calibrated.statistics.response import LEVEL, Response, compute_response
from influence.detectors.calibrated.statistics.scoring import StratifiedResponses
from influence.detectors.twin import vectors
from influence.detectors.twin.sampling import Draws
from influence.detectors.twin.statistic import (
    Statistic,
    compute_cell_fractions,
    is_tabulated,
    make_custom_statistic,
    make_statistic,
    stack_statistics,
)
from influence.detectors.twin.twin_tester import TwinTester, ViewKeys
from influence.errors import InputError, make_unknown_error
from influence.log import AgentLog, Component, Log

MAX_COLUMNS = 64
MAX_LABELS = 8
CANONICAL = "canonical_correlation"


@dataclass(frozen=True, eq=False)
class VectorResponses(StratifiedResponses):
    """Views with a response per column. `points[nearest]` is `matrix` after quantisation."""

    column_responses: list[Response]
    matrix: vectors.Floats
    points: vectors.Floats
    nearest: NDArray[np.intp]


def _convert_to_columns(component: Component) -> list[NDArray[np.float64]]:
    """Convert labels to indicators and an angle to a point on the circle; keep numbers."""
    numbers = component.to_numbers()
    if not component.present.any() or np.nanmin(numbers) == np.nanmax(numbers):
        return []
    if component.kind == "nominal":
        encoding = encode_component(component)
        frequent_levels = encoding.get_most_frequent_levels(min(MAX_LABELS, encoding.size - 1 or 1))
        return [
            np.where(component.present, encoding.values == level, np.nan)
            for level in frequent_levels
        ]
    if component.kind == "circular":
        if component.levels is not None:
            turns = np.where(component.present, component.values / len(component.levels), np.nan)
        else:
            low, high = component.bounds or (np.nanmin(numbers), np.nanmax(numbers))
            turns = numbers / (high - low)
        return [np.cos(2 * np.pi * turns), np.sin(2 * np.pi * turns)]
    return [numbers]


def _lag_outcome_columns(
    agent: AgentLog, outcome: Collection[str], segment_offsets: NDArray[np.int64]
) -> tuple[AgentLog, list[NDArray[np.float64]]]:
    """Return the agent with its outcome and reward as lagged state, and the outcome columns."""
    outcomes = [component for component in agent.state if component.name in outcome]
    columns = [column for component in outcomes for column in _convert_to_columns(component)]
    if len(columns) > MAX_COLUMNS:
        raise InputError(
            f"The outcome of agent {agent.name!r} has {len(columns)} columns, counting each label "
            f"as one, and the limit is {MAX_COLUMNS}. Name fewer in `outcome`."
        )
    if np.isfinite(agent.reward).any():
        outcomes.append(Component("reward", agent.reward.astype(float)))
    state = [component for component in agent.state if component.name not in outcome]
    for component in outcomes:
        missing = np.nan if component.levels is None else -1
        state.append(
            replace(
                component,
                values=np.where(segment_offsets > 0, np.roll(component.values, 1), missing),
            )
        )
    densest_column = max(columns, key=lambda column: np.isfinite(column).sum(), default=None)
    reward = np.full(len(segment_offsets), np.nan) if densest_column is None else densest_column
    return replace(agent, state=tuple(state), reward=reward), columns


class OutcomeTester(TwinTester):
    """Computes a response per outcome column, and applies the measure to all together."""

    supports_shared_terms = False

    def __init__(self, log: Log, max_lag: int, *, outcome: Collection[str], **twins: Any) -> None:
        state_names = dict.fromkeys(
            component.name for agent in log.agents for component in agent.state
        )
        for name in outcome:
            if name not in state_names:
                raise make_unknown_error("state column", name, state_names)
        segment_offsets = log.get_segment_offsets()
        agents, columns = zip(
            *(_lag_outcome_columns(agent, outcome, segment_offsets) for agent in log.agents),
            strict=True,
        )
        self._columns = [
            [
                EncodedAgent.from_log(AgentLog("", (), column))
                for column in agent_columns or [agent.reward]
            ]
            for agent, agent_columns in zip(agents, columns, strict=True)
        ]
        super().__init__(replace(log, agents=agents), max_lag, **twins)

    def build_responses(
        self, target: int, covariates: Sequence[Encoding] = (), extra: Sequence[Encoding] = ()
    ) -> VectorResponses:
        agent = self.agents[target]
        column_responses = [
            compute_response(
                replace(agent, reward=column.reward, scale=column.scale, ranks=None),
                self.timeline,
                covariates,
            )
            for column in self._columns[target]
        ]
        matrix = np.column_stack([response.level for response in column_responses]).astype(float)
        scalar_responses = StratifiedResponses.from_response(agent, column_responses[0], extra)
        points, nearest = vectors.get_prototypes(matrix, self.seed)
        return VectorResponses(
            **vars(scalar_responses),
            column_responses=column_responses,
            matrix=matrix,
            points=points,
            nearest=nearest,
        )

    def get_observed_steps(self, responses: Any) -> NDArray[np.bool_]:
        return responses.matrix.any(axis=1)

    def list_view_keys(self, responses: StratifiedResponses) -> ViewKeys:
        return [(LEVEL, partition) for partition in range(responses.cells.shape[1])]

    def build_statistic(
        self, responses: Any, view_keys: ViewKeys, steps: NDArray[np.intp], level_count: int
    ) -> Statistic:
        """Sum a built-in measure over the columns, unless it is defined for vectors."""
        partitions, matrix = responses.cells[steps].T, responses.matrix[steps]
        if is_tabulated(self.measure) and self.measure is not measures.distance_correlation:
            keys = [(0, partition) for _, partition in view_keys]
            statistics = [
                make_statistic(self.measure, column[None], partitions, keys, level_count)
                for column in matrix.T
            ]
            return lambda levels, views: np.sum(
                [statistic(levels, views) for statistic in statistics], axis=0
            )
        points, nearest = responses.points, responses.nearest[steps]
        return stack_statistics(
            [
                _make_vector_statistic(self.measure, matrix, points, nearest, partitions[partition])
                for _, partition in view_keys
            ]
        )

    def estimate_strength(self, responses: Any, forecasts: Sequence[Forecast], shift: int) -> float:
        """Return the largest effect on any outcome column, in that column's units."""
        estimate = super().estimate_strength
        return max(
            estimate(replace(responses, response=response), forecasts, shift)
            for response in responses.column_responses
        )


def _make_vector_statistic(
    measure: Any,
    matrix: vectors.Floats,
    points: vectors.Floats,
    nearest: NDArray[np.intp],
    cells: NDArray[Any],
) -> Callable[[Draws], vectors.Floats]:
    """Bind a measure of vectors to one view. `points[nearest]` is `matrix` after quantisation."""
    if measure not in (CANONICAL, measures.distance_correlation):
        return make_custom_statistic(
            lambda x, rows: measure(x, matrix[rows]), np.arange(len(matrix)), cells
        )
    weights = compute_cell_fractions(cells)
    cell_rows = [np.flatnonzero(cells == cell) for cell in np.unique(cells)]

    def measure_cell(levels: Draws, rows: NDArray[np.intp]) -> vectors.Floats:
        if measure == CANONICAL:
            return vectors.canonical_correlation(levels.take(rows, axis=1), matrix[rows])
        return vectors.distance_correlation(levels.take(rows, axis=1), points, nearest[rows])

    return lambda levels: weights @ np.square([measure_cell(levels, rows) for rows in cell_rows])
