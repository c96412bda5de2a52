"""Effects between agents that meet: the source's components equal the target's, or are near."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import pairwise, product
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from influence.detectors.calibrated.features.encoded_agent import EncodedAgent
from influence.detectors.calibrated.features.encoding import Encoding
from influence.detectors.calibrated.pair_tester import PairTester
from influence.detectors.calibrated.search.contrasts import Floats, shift_series, standardise_series
from influence.detectors.calibrated.search.feature import Feature
from influence.detectors.calibrated.search.outcomes import Outcome
from influence.detectors.calibrated.search.screen import SharedInputs, TargetScreen
from influence.detectors.calibrated.statistics.adjustment import adjust_forecasts
from influence.detectors.calibrated.statistics.forecast import Forecast
from influence.detectors.calibrated.statistics.response import MAGNITUDE
from influence.log import AgentLog, Choices

MIN_LEVELS = 7  # with fewer, the pairwise test's table of both agents' levels is as powerful
MIN_JOINT_LEVELS = 25
MAX_SEPARATE_COMPONENTS = 4
MEETING_RATES = (0.01, 0.04, 0.15)  # the radii are these quantiles of the distances
PLACEBO_SHIFTS = np.arange(23, 23 + 32 * 7, 7).reshape(4, -1)  # a row at a time, to save memory
SAMPLE_SIZE = 4000
INDICATOR_WEIGHTS = np.array([0, 1], dtype=np.float32)
LABEL_SPACING = 1000.0  # so that different labels are never near
CONTROL_GAP = 3  # steps; the indicator at this distance removes a slow trend in the meetings

type Positions = Sequence[Floats]  # an array per axis, with steps last


@dataclass(frozen=True, eq=False)
class Axis:
    """One component of all agents, in standard deviations; NaN where an agent lacks it.

    `positions` has a row per agent. `levels` has the position of each level of a discrete one.
    """

    name: str
    positions: Floats
    levels: dict[int, Floats]


@dataclass(frozen=True, eq=False)
class Relation:
    """Two agents meet if their squared distance along `axes` is at most `limit`.

    Agents that move one after another also meet where one of them still has its previous position.
    `sequential` includes that case.
    """

    axes: Sequence[Axis]
    limit: float
    sequential: bool

    def compute_distances(self, current: Positions, previous: Positions, target: int) -> Floats:
        """Return the squared distances of `target` from a source's positions."""
        positions = [axis.positions[target] for axis in self.axes]
        distances = _compute_distances(current, positions)
        if self.sequential:
            distances = np.minimum(
                distances,
                np.fmin(
                    _compute_distances(current, _delay_positions(positions)),
                    _compute_distances(previous, positions),
                ),
            )
        return distances

    def compute_source_distances(self, sources: Any, target: int) -> Floats:
        """Return the squared distances of `target` from each of `sources`."""
        current = [axis.positions[sources] for axis in self.axes]
        previous = _delay_positions(current) if self.sequential else []
        return self.compute_distances(current, previous, target)

    def estimate_rates(self, source: int, target: int) -> NDArray[np.float64]:
        """Return how often `target` would meet `source` at the positions of its earlier steps."""
        positions = [axis.positions[source] for axis in self.axes]
        step_count = len(positions[0])
        rotations = [sliding_window_view(np.tile(values, 2), step_count) for values in positions]
        counts = np.zeros(step_count)
        for shifts in PLACEBO_SHIFTS:
            current = [rows[-shifts % step_count] for rows in rotations]
            previous = _delay_positions(current) if self.sequential else []
            counts += np.sum(self.compute_distances(current, previous, target) <= self.limit, 0)
        return counts / PLACEBO_SHIFTS.size


@dataclass(frozen=True, eq=False, kw_only=True)
class MeetingFeature(Feature):
    """The source's series is the indicator of `relation`."""

    has_placebo = False  # a meeting makes the next one likely

    relation: Relation

    @property
    def variables(self) -> list[tuple[int, str]]:
        return [(self.source, axis.name) for axis in self.relation.axes]

    @property
    def spans_steps(self) -> bool:
        return True

    @cached_property
    def indicator(self) -> Encoding:
        distances = self.relation.compute_source_distances(self.source, self.target)
        values = np.where(np.isnan(distances), -1, distances <= self.relation.limit)
        return Encoding(None, values.astype(np.int16), 2)

    def get_edge_fields(self) -> dict[str, Any]:
        return {"relation": "near" if self.relation.limit else "equal"}

    def select_forecasts(self, tester: PairTester, forecasts: Sequence[Forecast]) -> list[Forecast]:
        """Forecast a meeting from the target's position and the source's likely positions."""
        relation, agent = self.relation, tester.agents[self.source]
        if agent.log.choices is not None and all(
            self.source in axis.levels for axis in relation.axes
        ):
            rates = self._compute_logged_rates(agent.log, agent.log.choices)
        else:
            rates = relation.estimate_rates(self.source, self.target)
        probabilities = np.nan_to_num(np.column_stack([1 - rates, rates])).astype(np.float32)
        forecast = Forecast(self.indicator, probabilities, weights=forecasts[0].weights)
        return [forecast.select_steps(np.isfinite(rates))]

    def adjust_forecasts(
        self, tester: PairTester, forecasts: Sequence[Forecast], covariates: Sequence[Encoding]
    ) -> list[Forecast]:
        """Omit the target's joint configuration, on which the forecast is already conditional."""
        target = replace(self.get_target(tester), joint=None)
        return adjust_forecasts(forecasts, self.lag, target, covariates, tester.timeline)

    def get_covariates(self, tester: PairTester) -> list[Encoding]:
        return tester.apply_lag([self.indicator], self.lag)

    def get_controls(self, tester: PairTester) -> list[Encoding]:
        return [
            *tester.apply_lag([self.indicator], self.lag + CONTROL_GAP),
            *tester.timeline.context,
        ]

    def _compute_logged_rates(self, source: AgentLog, choices: Choices) -> NDArray[np.float64]:
        sizes = {
            item.name: len(item.levels) for item in source.components if item.levels is not None
        }
        grid = dict(
            zip(sizes, np.indices(tuple(sizes.values())).reshape(len(sizes), -1), strict=True)
        )
        axes = self.relation.axes
        possible = [axis.levels[self.source][grid[axis.name], None] for axis in axes]
        previous = _delay_positions([axis.positions[self.source] for axis in axes])
        distances = self.relation.compute_distances(possible, previous, self.target)
        return np.einsum("sc,cs->s", choices.to_table(), distances <= self.relation.limit)


def screen_meetings(screen: TargetScreen) -> Iterator[Feature]:
    shared, tester, matrix = screen.shared, screen.tester, screen.shared.matrix
    groups = _list_groups(screen.agent)
    if not groups:
        return
    magnitude = standardise_series(tester.base_responses[screen.target].series[:, MAGNITUDE])
    cases = list(product([screen.outcomes[0], Outcome(magnitude, MAGNITUDE)], tester.lags))
    sample = screen.sample
    series = np.array(
        [
            shift_series(sample.select_steps(outcome.series), -lag, sample.segment_offsets)
            for outcome, lag in cases
        ]
    )
    series = np.vstack([series, np.ones_like(series[0])])  # the last row counts the meetings
    sources, first_rows = np.unique(matrix.sources, return_index=True)
    rows = np.isin(sources, screen.sources)
    relations, scores = [], []
    variants = [(group, False) for group in groups] + [(groups[0], True)] * (len(groups[0]) > 1)
    for group, sequential in variants:
        relation = Relation(
            [shared.compute_once(_build_axis, name) for name in group], 0, sequential
        )
        sampled = replace(
            relation, axes=[shared.compute_once(_sample_axis, name) for name in group]
        )
        distances = sampled.compute_source_distances(sources[rows], screen.target)
        for limit in shared.compute_once(_choose_limits, group)[: 1 if sequential else None]:
            sums = np.dot((distances <= limit).astype(np.float32), series.T)
            counts = sums[:, -1:]
            scores.append(np.abs(sums[:, :-1]) / np.sqrt(counts * (1 - counts / len(sample)) + 1))
            relations.append(replace(relation, limit=limit))
    if not relations:
        return
    contrasts = matrix.contrasts[first_rows[rows]]
    # The two relations with the smallest radius each get the weight of all others together.
    closest = [[index] for index, item in enumerate(relations) if item.sequential or index == 0]
    others = [index for index in range(len(relations)) if [index] not in closest]
    for indices in (subsets := [*closest, others] if others else closest):
        subset_scores = np.hstack([scores[index] for index in indices])
        for column, fields in screen.select_best(subset_scores, contrasts, sources[rows]):
            (outcome, lag), index = cases[column % len(cases)], indices[column // len(cases)]
            fields["contrast"] = replace(fields["contrast"], weights=INDICATOR_WEIGHTS)
            fields["test_count"] *= len(subsets)
            yield MeetingFeature(outcome=outcome, lag=lag, relation=relations[index], **fields)


def _list_groups(target: EncodedAgent) -> list[tuple[str, ...]]:
    """List the sets of components that may form a position."""
    sizes = {
        component.name: np.inf if component.levels is None else len(component.levels)
        for component in target.log.components
    }
    large = tuple(name for name, size in sizes.items() if size >= MIN_LEVELS)
    groups = [large, tuple(sizes) if prod(sizes.values()) >= MIN_JOINT_LEVELS else ()]
    if len(large) <= MAX_SEPARATE_COMPONENTS:
        groups += [*pairwise(large), *((name,) for name in large)]
    return [group for group in dict.fromkeys(groups) if group]


def _build_axis(shared: SharedInputs, name: str) -> Axis:
    tester = shared.tester
    positions = np.full((len(tester.agents), len(tester.timeline)), np.nan, dtype=np.float32)
    levels, labels = {}, dict[Any, int]()
    components = {
        index: component
        for index, agent in enumerate(tester.agents)
        for component in agent.log.components
        if component.name == name
    }
    numbers = next(iter(components.values())).to_numbers()
    numbers = numbers[np.isfinite(numbers)]
    centre, scale = (numbers.mean(), numbers.std() or 1.0) if len(numbers) else (0.0, 1.0)
    for index, component in components.items():
        if component.levels is None:
            positions[index] = (component.values - centre) / scale
            continue
        if np.asarray(component.levels).dtype.kind in "iuf":
            table = (np.array(component.levels) - centre) / scale
        else:
            codes = [labels.setdefault(level, len(labels)) for level in component.levels]
            table = LABEL_SPACING * np.array(codes)
        levels[index] = table.astype(np.float32)
        positions[index] = np.append(levels[index], np.nan)[component.values]
    return Axis(name, positions, levels)


def _sample_axis(shared: SharedInputs, name: str) -> Axis:
    axis = shared.compute_once(_build_axis, name)
    return replace(axis, positions=shared.matrix.sample.select_steps(axis.positions))


def _choose_limits(shared: SharedInputs, group: tuple[str, ...]) -> list[float]:
    """Return the squared radii within which unrelated agents meet at the `MEETING_RATES`."""
    axes = [shared.compute_once(_sample_axis, name) for name in group]
    is_present = np.all([np.isfinite(axis.positions) for axis in axes], axis=0).ravel()
    indices = np.flatnonzero(is_present)
    if len(indices) == 0:
        return []
    # A fixed sample: the radii are tuning constants, and no p-value depends on the draw.
    first, second = np.random.default_rng(0).choice(indices, (2, SAMPLE_SIZE))
    distances = np.sort(
        np.sum(
            [(axis.positions.flat[first] - axis.positions.flat[second]) ** 2 for axis in axes],
            axis=0,
        )
    )
    limits = {float(distances[int(rate * SAMPLE_SIZE)]) for rate in MEETING_RATES}
    limits = {float(f"{1.001 * limit:.4g}") for limit in limits if limit < LABEL_SPACING**2 / 2}
    return sorted(limits | ({0.0} if distances[0] == 0 else set()))


def _compute_distances(first: Positions, second: Positions) -> Floats:
    return reduce(
        np.add, (np.square(one - other) for one, other in zip(first, second, strict=True))
    )


def _delay_positions(positions: Positions) -> Positions:
    return [np.roll(values, 1, axis=-1) for values in positions]
