"""Forecasts: the probability that each of a source's levels had at each step."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from threading import Lock
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from influence.detectors.calibrated.features.encoded_agent import EncodedAgent
from influence.detectors.calibrated.features.encoding import PREFIX_THEN_ALL, Encoding
from influence.detectors.calibrated.features.timeline import Timeline
from influence.detectors.calibrated.statistics.design import RowIndices, Table, stack_innovations
from influence.detectors.calibrated.statistics.independence import MIN_PRETEST_STEPS
from influence.detectors.calibrated.statistics.policy import fit_probabilities, is_memoryless
from influence.errors import InputError
from influence.log import AgentLog, Choices

MIN_INNOVATION_ENERGY = 3.0  # about two unpredicted choices
MIN_RANDOM_FRACTION = 0.5  # below it, the changes of the greedy choice hold much of the evidence
MIN_RANDOM_STEPS = 200
MIN_PERSISTENCE = 0.1  # the fraction of the choices' variance that their history explains
MAX_WEIGHT_BIAS = 0.1  # the tolerated deviation of the mean weight from 1


@dataclass(frozen=True, eq=False)
class Forecast:
    """The probabilities at a step are the row of `table` that `row_indices` gives for that step.

    `table` has a column per level of the encoding, and by default a row per step. The steps of a
    memoryless segment share one row. The probabilities are either `logged` by the agent or fitted.
    Fitted values may lie slightly outside [0, 1]. `weights` are inverse-propensity weights, one per
    step, or None. `memoryless` marks each segment in which nothing predicted the choices.
    """

    encoding: Encoding
    table: Table
    row_indices: RowIndices = field(default_factory=lambda: np.empty(0, dtype=np.uint32))
    logged: bool = False
    weights: NDArray[np.float32] | None = None
    memoryless: tuple[bool, ...] = ()

    def __post_init__(self) -> None:
        if len(self.row_indices) == 0:
            object.__setattr__(self, "row_indices", np.arange(len(self.table), dtype=np.uint32))

    @property
    def step_count(self) -> int:
        return len(self.row_indices)

    @property
    def min_probability(self) -> np.float32:
        """The floor for probabilities from which a variance is computed or a twin is drawn."""
        return np.float32(1 / (self.step_count * self.encoding.size))

    @property
    def is_memoryless(self) -> bool:
        return bool(self.memoryless) and all(self.memoryless)

    def get_probabilities(self, steps: slice | NDArray[np.intp] = slice(None)) -> Table:
        """Return a copy of the probabilities, with a row for each of `steps`."""
        return self.table.take(self.row_indices[steps], axis=0)

    def get_distributions(self) -> Table:
        """Return the probabilities floored and normalised, so that a twin can sample them."""
        floored = self.get_probabilities()
        np.maximum(floored, self.min_probability, out=floored)
        floored /= (floored @ np.ones(self.encoding.size, dtype=np.float32))[:, None]
        return floored

    def get_innovations(self, steps: slice | NDArray[np.intp] = slice(None)) -> Table:
        """Return indicator minus probability, per step and level; 0 for a missing step."""
        return stack_forecasts([self], steps)

    def get_innovation_energy(self, rows: slice = slice(None)) -> float:
        """Return the sum of the squared innovations."""
        innovations = self.get_innovations(rows)
        return float(np.vdot(innovations, innovations))

    def has_innovation_energy(self, minimum: float) -> bool:
        """Return whether that sum reaches `minimum`, for which the first steps often suffice."""
        return any(self.get_innovation_energy(rows) >= minimum for rows in PREFIX_THEN_ALL)

    def select_steps(self, steps: NDArray[np.bool_]) -> Self:
        """Return a copy in which the steps outside the mask `steps` are missing."""
        return replace(self, encoding=self.encoding.select_steps(steps))

    def select_prefix(self, step_count: int) -> Self:
        """Return the forecast of the first `step_count` steps."""
        rows = slice(step_count)
        return replace(
            self,
            encoding=self.encoding.select_rows(rows),
            row_indices=self.row_indices[rows],
            weights=None if self.weights is None else self.weights[rows],
        )

    def roll_steps(self, lag: int, encoding: Encoding) -> Self:
        """Return the forecast of `encoding`, which is this one's delayed by `lag` steps."""
        weights = None if self.weights is None else np.roll(self.weights, lag)
        row_indices = np.roll(self.row_indices, lag)
        return replace(self, encoding=encoding, row_indices=row_indices, weights=weights)


class ForecastCache[K]:
    """Keeps the results of `compute` up to `max_bytes`, and recomputes the others on demand.

    The newest entry is evicted first, because each stage visits all sources in the same order.
    """

    def __init__(self, compute: Callable[[K], list[Forecast]], max_bytes: int) -> None:
        self._compute, self._lock = compute, Lock()
        self._max_bytes = self._free_bytes = max_bytes
        self._entries: dict[K, tuple[list[Forecast], int]] = {}

    def get_forecasts(self, key: K) -> list[Forecast]:
        if entry := self._entries.get(key):
            return entry[0]
        forecasts = self._compute(key)
        size = sum(item.table.nbytes + item.row_indices.nbytes for item in forecasts)
        with self._lock:
            if size <= self._max_bytes and key not in self._entries:
                while size > self._free_bytes:
                    self._free_bytes += self._entries.popitem()[1][1]
                self._entries[key], self._free_bytes = (forecasts, size), self._free_bytes - size
        return forecasts


def stack_forecasts(
    forecasts: Sequence[Forecast], steps: slice | NDArray[np.intp], padding: int = 0
) -> Table:
    """Return the innovations of `forecasts` at `steps` side by side, then `padding` ones."""
    return stack_innovations(
        [(item.encoding.values[steps], item.table, item.row_indices[steps]) for item in forecasts],
        padding,
    )


def compute_forecasts(
    source: EncodedAgent, timeline: Timeline, indices: Collection[int] | None = None
) -> list[Forecast]:
    """Forecast `source.encodings`, or those at `indices`, from the log or else by regression."""
    indices = range(len(source.encodings)) if indices is None else indices
    levels = _map_configurations_to_levels(source)
    explored = _get_random_steps(source, timeline)
    encodings = [
        encoding if explored is None else encoding.select_steps(explored)
        for encoding in source.encodings
    ]
    segments = [
        (rows, source.select_rows(rows), timeline.select_rows(rows))
        for rows in timeline.get_segments()
    ]
    memoryless = tuple(
        explored is not None
        or (
            source.log.choices is None
            and len(segment_timeline) >= MIN_PRETEST_STEPS
            and is_memoryless(segment, segment_timeline, segment.encodings)
        )
        for _, segment, segment_timeline in segments
    )
    has_new_row = np.ones(len(timeline), dtype=bool)
    for rows, _, _ in compress(segments, memoryless):
        has_new_row[rows][1:] = False
    row_indices = has_new_row.cumsum(dtype=np.uint32) - np.uint32(1)
    tables = {
        index: np.empty((row_indices[-1] + 1, encodings[index].size), dtype=np.float32)
        for index in indices
    }
    for (rows, segment, segment_timeline), is_constant in zip(segments, memoryless, strict=True):
        choices, fitted = segment.log.choices, {}
        table_rows = slice(row_indices[rows][0], row_indices[rows][-1] + 1)
        for index, table in tables.items():
            if choices is not None and (level_map := levels[index]) is not None:
                table[table_rows] = _sum_logged_probabilities(choices, level_map, table.shape[1])
            elif is_constant:
                table[table_rows] = encodings[index].select_rows(rows).get_frequencies()
            else:
                fitted[segment.encodings[index]] = table[table_rows]
        if fitted:
            fit_probabilities(segment, segment_timeline, fitted)
        if segment.joint is not None and segment.joint in fitted:
            _match_logged_marginals(fitted[segment.joint], segment.log, segment.joint)
    forecasts = []
    for index, table in tables.items():
        logged = levels[index] is not None
        forecast = Forecast(encodings[index], table, row_indices, logged, memoryless=memoryless)
        if source.log.choices is not None and not (present := np.isfinite(table[:, 0])).all():
            table[~present] = 0
            forecast = forecast.select_steps(present)
        forecasts.append(forecast)
    return forecasts


def _get_random_steps(source: EncodedAgent, timeline: Timeline) -> NDArray[np.bool_] | None:
    """Return the steps logged as explored, if they can replace the missing probabilities."""
    explored = source.log.explored
    minimum = max(MIN_RANDOM_STEPS, MIN_RANDOM_FRACTION * len(timeline))
    if explored is None or source.log.choices is not None or explored.sum() < minimum:
        return None
    for rows in timeline.get_segments():  # a random move, or a mask, is not a free draw
        segment = source.select_rows(rows)
        draws = [encoding.select_steps(explored[rows]) for encoding in segment.encodings]
        if not is_memoryless(segment, timeline.select_rows(rows), draws):
            return None
    return explored


def compute_propensity_weights(
    source: EncodedAgent, forecasts: Sequence[Forecast]
) -> NDArray[np.float32] | None:
    """Divide each choice's fitted probability by `chosen_probability`; 0 if that is missing.

    Returns:
        The weights, or None if they are unnecessary or invalid. Their mean is 1 unless the policy
            excludes levels, or the column holds something other than the choice's probability.
    """
    logged = source.log.chosen_probability
    if logged is None or source.log.choices is not None:
        return None
    encodings = [source.configuration]
    if source.components and source.components[0].position is not None:  # action codes
        encodings = [*source.labels] if len(source.components) == 1 else []
    for forecast in forecasts:
        if forecast.encoding.size > 1 and any(
            encoding and np.array_equal(encoding.values, forecast.encoding.values)
            for encoding in encodings
        ):
            steps = np.flatnonzero((forecast.encoding.values >= 0) & (logged > 0) & (logged <= 1))
            weights = np.zeros(len(logged), dtype=np.float32)
            fitted = forecast.get_distributions()[steps, forecast.encoding.values[steps]]
            weights[steps] = fitted / np.maximum(logged[steps], 1e-6)
            if len(steps) and abs(weights[steps].mean() - 1) <= MAX_WEIGHT_BIAS:
                return weights
    return None


def is_testable(forecasts: Sequence[Forecast]) -> bool:
    """Return whether the source made enough unpredicted choices to be tested."""
    return any(forecast.has_innovation_energy(MIN_INNOVATION_ENERGY) for forecast in forecasts)


def is_persistent(forecast: Forecast) -> bool:
    if forecast.is_memoryless:
        return False
    frequencies = forecast.encoding.get_frequencies()
    total_energy = np.count_nonzero(forecast.encoding.values >= 0) * (1 - frequencies @ frequencies)
    return bool(forecast.get_innovation_energy() <= (1 - MIN_PERSISTENCE) * total_energy)


def _map_configurations_to_levels(source: EncodedAgent) -> list[NDArray[Any] | None]:
    """Per encoding, map each logged configuration to a level (-1: none); None if not logged."""
    choices = source.log.choices
    levels: dict[Encoding, NDArray[Any]] = {}
    discrete = {
        component: component.level_map
        for component in source.components
        if component.level_map is not None
    }
    if choices is not None and discrete:
        shape = [len(level_map) for level_map in discrete.values()]
        if choices.distributions.shape[1] != math.prod(shape):
            raise InputError(
                f"Agent {source.log.name!r} has {math.prod(shape)} configurations but logs "
                f"{choices.distributions.shape[1]} probabilities. Log one for each configuration."
            )
        grid = np.unravel_index(np.arange(math.prod(shape)), shape)
        levels = {
            component: discrete[component][axis]
            for component, axis in zip(discrete, grid, strict=True)
        }
        if source.joint and len(discrete) == len(source.components):
            sizes = [component.size for component in source.components]
            cells = np.ravel_multi_index(list(levels.values()), sizes)
            if source.joint.size < math.prod(sizes):  # only the cells that occur are numbered
                steps = source.joint.values >= 0
                observed = np.ravel_multi_index(
                    [component.values[steps] for component in source.components], sizes
                )
                numbers = np.full(math.prod(sizes), -1)
                numbers[observed] = source.joint.values[steps]
                cells = numbers[cells]
            levels[source.joint] = cells
    return [levels.get(encoding) for encoding in source.encodings]


def _match_logged_marginals(
    probabilities: NDArray[np.float32], agent: AgentLog, joint: Encoding
) -> None:
    """Rescale fitted `probabilities` of `joint` to the logged ones of the discrete components."""
    discrete = [component for component in agent.components if component.levels is not None]
    if agent.choices is None or not discrete:
        return
    steps = joint.values >= 0
    configurations = np.zeros(joint.size, dtype=np.intp)
    configurations[joint.values[steps]] = np.ravel_multi_index(
        [component.values[steps] for component in discrete],
        [len(component.levels or ()) for component in discrete],
    )
    fitted = np.maximum(probabilities, 1e-4)
    marginals = fitted @ (configurations[:, None] == configurations)
    probabilities[:] = fitted / marginals * agent.choices.to_table()[:, configurations]


def _sum_logged_probabilities(
    choices: Choices, level_map: NDArray[Any], size: int
) -> NDArray[np.float32]:
    """Sum the probabilities of the configurations that map to each level."""
    distributions, distribution_index = choices.distributions, choices.distribution_index
    if len(distributions) > len(distribution_index):
        distributions, distribution_index = (
            distributions[distribution_index],
            np.arange(len(distribution_index)),
        )
    probabilities = (distributions @ (level_map[:, None] == np.arange(size))).astype(np.float32)[
        distribution_index
    ]
    epsilon = choices.epsilon.astype(np.float32)
    probabilities *= epsilon[:, None]
    greedy = level_map[choices.greedy]
    probabilities[np.arange(len(distribution_index)), greedy] += (1 - epsilon) * (greedy >= 0)
    return probabilities
