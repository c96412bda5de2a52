"""The regression of one target's reward on its sources and on the covariates of the test."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from influence.detectors.calibrated.features.encoding import Encoding, Levels, Series
from influence.detectors.calibrated.statistics.design import Block, Matrix
from influence.detectors.calibrated.statistics.forecast import Forecast
from influence.detectors.calibrated.statistics.response import (
    build_reward_history,
    compute_deviations,
    list_regressors,
)
from influence.effects.dataset import Dataset
from influence.effects.design import (
    Product,
    Regressors,
    discretise_encoding,
    reduce_knots,
    take_rows,
)
from influence.effects.regression import Regression, Term
from influence.effects.series import (
    centre_rows,
    estimate_autocorrelation,
    lag_block,
    lag_series,
    smooth_series,
    sum_later_steps,
)
from influence.graph import Edge
from influence.log import Name

MAX_SOURCE_COLUMNS = 300
MAX_PRODUCT_COLUMNS = 150  # in one product of a source with a moderator
MAX_TOTAL_PRODUCT_COLUMNS = 300
STEPS_PER_PRODUCT_COLUMN = 5
COARSE_KNOTS = 4
REWARD_HISTORY_BLOCKS = 3  # the blocks of `build_reward_history`
SLOW_HISTORY_ROWS = slice(3, 5)  # of `Timeline.get_history`
MIN_STEPS = 4
WINDOW_STARTS = (0, 1, 2, 4, 8, 16, 32, 64, 100)
PERSISTENT_AUTOCORRELATION = 0.2
SLOW_AUTOCORRELATION = 0.9
SLOW_AVERAGE_RATE = 0.05
DRIFT_P_VALUE = 0.01


class Adjustment(NamedTuple):
    """By how many steps the reward's history, and the target's other columns, are lagged.

    Whatever lies between a choice and the reward that it changes must not be held fixed.
    """

    history_lag: int = 0
    state_lag: int = 0

    @classmethod
    def from_edge(cls, edge: Edge) -> Adjustment:
        last_lag = edge.lag_end or edge.lag
        return cls(last_lag * bool(edge.via or edge.lag_end), last_lag * bool(edge.via))


class Outcome(NamedTuple):
    """A segment's series in units of the reward.

    If it was estimated, its error is the sum of the rows of `errors`, each multiplied by an
    independent standard normal number.
    """

    values: Matrix
    errors: Matrix


type OutcomeFunction = Callable[[slice], Outcome]


@dataclass(frozen=True, eq=False)
class Fit:
    """A regression on the log's `rows`, in units of `scale`, with the indices of its terms."""

    regression: Regression
    rows: NDArray[np.intp]
    cells: Levels
    clipped_reward: NDArray[np.float32]
    scale: float
    outcome_errors: Matrix
    main_terms: dict[Edge, int]
    product_terms: dict[Edge, list[int]]
    drift_terms: dict[int, float]  # with their error, relative to that of one reward's history
    randomised_edges: set[Edge]  # those whose source has logged probabilities


def group_edges(dataset: Dataset, target: Name) -> Iterator[list[Edge]]:
    """Split a target's edges into groups that fit into one regression, best-supported first."""
    group: list[Edge] = []
    width = 0
    for edge in dataset.get_edges(target):
        edge_width = dataset.encode_source(edge).encoding.width
        if group and width + edge_width > MAX_SOURCE_COLUMNS:
            yield group
            group, width = [], 0
        group.append(edge)
        width += edge_width
    yield group


def fit_segments(
    dataset: Dataset,
    target: Name,
    edges: Sequence[Edge],
    adjustment: Adjustment,
    strata: Encoding | None = None,
    compute_outcome: OutcomeFunction | None = None,
) -> Iterator[tuple[int, Fit]]:
    """Yield a stratum's index and its fit, for each segment of the log and each stratum."""
    reward = np.asarray(dataset.get_agent(target).log.reward, dtype=float)
    rewarded = np.isfinite(reward)
    if not rewarded.any():
        return
    scale = float(reward[rewarded].std()) or 1.0
    reward = reward - np.median(reward[rewarded])
    stratum_indices = np.where(rewarded, 0 if strata is None else strata.values, -1)
    drift = dataset.shared_drift.get_regressors(dataset.get_reward_key(target))
    weights = dataset.compute_weights(edges)
    sources = dict.fromkeys(edge.source for edge in edges if not edge.relation)
    forecasts = {source: dataset.get_forecasts(source) for source in sources}
    for segment in dataset.timeline.get_segments():
        counts = np.bincount(stratum_indices[segment] + 1)[1:]
        if not (indices := np.flatnonzero(counts >= MIN_STEPS)).size:
            continue
        design = _SegmentDesign(dataset, target, segment, adjustment, drift, forecasts)
        design.add_sources(edges)
        outcome = Outcome(reward[segment], np.zeros((0, len(reward[segment]))))
        if compute_outcome is not None:
            outcome = compute_outcome(segment)
            scale = float(outcome.values.std()) or 1.0
        for index in indices:
            rows = np.flatnonzero(stratum_indices[segment] == index)
            yield int(index), design.fit_rows(rows, outcome, scale, weights)


class _SegmentDesign:
    """The terms for one segment. Products are formed per stratum, whose means centre them."""

    def __init__(
        self,
        dataset: Dataset,
        target: Name,
        segment: slice,
        adjustment: Adjustment,
        drift: Series | None,
        forecasts: Mapping[Name, Sequence[Forecast]],
    ) -> None:
        self._forecasts = forecasts
        self._dataset, self._segment, self._adjustment = dataset, segment, adjustment
        self._timeline = timeline = dataset.timeline.select_rows(segment)
        self._target = agent = dataset.get_agent(target).select_rows(segment)
        self._main_terms: dict[Edge, int] = {}
        self._moderators: list[tuple[Edge, Encoding]] = []
        self._drift_terms: dict[int, float] = {}
        self._randomised_edges: set[Edge] = set()

        offsets = timeline.segment_offsets
        self._cells, deviation = compute_deviations(agent)
        history = build_reward_history(agent, timeline, self._cells, deviation)
        covariates = list_regressors(agent, timeline, self._cells)
        history = [lag_series(block, adjustment.history_lag, offsets) for block in history]
        self._terms = [*map(Term, history)]
        self._configuration = agent.components
        if adjustment.state_lag:
            self._cells, self._configuration = np.zeros_like(self._cells), ()
            self._terms += map(Term, timeline.context)
            covariates += [reduce_knots(item, COARSE_KNOTS) for item in agent.components]
        self._terms += [
            Term(lag_block(block, adjustment.state_lag, offsets)) for block in covariates
        ]
        for average in history[1][SLOW_HISTORY_ROWS, 0]:
            self._add_drift_products(average, deviation)
        if drift is not None:
            drift = lag_series(drift[:, segment], adjustment.history_lag, offsets)
            indices = [self._add_term(drift), *self._add_drift_products(drift[0], deviation)]
            self._drift_terms = dict.fromkeys(indices, dataset.shared_drift.member_count**-0.5)
        if dataset.causes is not None and target in dataset.shared_terms:
            self._drift_terms[self._add_term(dataset.causes[:, segment], penalised=False)] = 1

    def add_sources(self, edges: Sequence[Edge]) -> None:
        dataset, segment = self._dataset, self._segment
        meetings: dict[tuple[Name, int], Edge] = {}
        for edge in edges:
            if (
                edge.relation
                and (first := meetings.setdefault((edge.source, edge.lag), edge)) != edge
            ):
                self._main_terms[edge] = self._main_terms[first]  # the axes of one position
                continue
            encoding = dataset.encode_source(edge).encoding.select_rows(segment)
            basis = self._apply_lags(encoding, edge)
            self._main_terms[edge] = self._add_term(basis, penalised=False)
            if edge.lag_end:
                self._add_window_terms(edge, encoding, basis)
            else:
                if (is_missing := basis.values < 0).any():
                    self._add_term(is_missing[None])
                self._add_forecasts(edge, encoding, basis)
            for by in ("partner", *filter(None, [edge.moderator])):
                if strata := dataset.encode_strata(edge, by):
                    moderator = strata.encoding.select_rows(segment)
                    self._moderators.append((edge, discretise_encoding(moderator, COARSE_KNOTS)))
                    if by != "partner":
                        self._add_term(reduce_knots(moderator, COARSE_KNOTS))
        configuration = [discretise_encoding(item, COARSE_KNOTS) for item in self._configuration]
        self._moderators += [
            (edge, component) for edge in edges if not edge.relation for component in configuration
        ]
        estimated = {(edge.source, edge.component) for edge in edges if not edge.relation}
        for edge in {edge.source: edge for edge in reversed(edges)}.values():
            for encoding in dataset.get_agent(edge.source).components:
                if (edge.source, encoding.component) not in estimated:
                    basis = reduce_knots(encoding.select_rows(segment), 2 * COARSE_KNOTS)
                    self._add_term(self._apply_lags(basis, edge))

    def fit_rows(
        self, rows: NDArray[np.intp], outcome: Outcome, scale: float, weights: Matrix | None
    ) -> Fit:
        is_complete = len(rows) == len(outcome.values)

        def select_rows(regressors: Any) -> Any:
            return regressors if is_complete else take_rows(regressors, rows)

        terms = [term._replace(regressors=select_rows(term.regressors)) for term in self._terms]
        product_terms: dict[Edge, list[int]] = {edge: [] for edge in self._main_terms}
        capacity = min(MAX_TOTAL_PRODUCT_COLUMNS, len(rows) // STEPS_PER_PRODUCT_COLUMN)
        for edge, encoding in self._moderators:
            basis: Any = terms[self._main_terms[edge]].regressors
            moderator = select_rows(encoding)
            source_width = len(basis) if edge.lag_end else basis.width
            width = source_width * moderator.size
            is_varying = source_width > 1 and np.count_nonzero(moderator.get_frequencies()) > 1
            if is_varying and width <= min(capacity, MAX_PRODUCT_COLUMNS):
                capacity -= width
                product_terms[edge].append(len(terms))
                # With a centred moderator, the main term is the effect averaged over the rows.
                product = (
                    centre_rows(basis)[:, None] * moderator.get_indicators()
                    if edge.lag_end
                    else Product(basis, moderator)
                )
                terms.append(Term(product))
        cells = self._cells[rows]
        weights = None if weights is None else weights[self._segment][rows]
        regression = Regression(terms, outcome.values[rows] / scale, cells, weights)
        return Fit(
            regression,
            rows + self._segment.start,
            cells,
            self._target.reward[rows],
            scale,
            select_rows(outcome.errors),
            self._main_terms,
            product_terms,
            self._drift_terms,
            self._randomised_edges,
        )

    def _add_term(self, regressors: Regressors, **flags: bool) -> int:
        self._terms.append(Term(regressors, **flags))
        return len(self._terms) - 1

    def _add_drift_products(self, drift: Series, deviation: NDArray[Any]) -> list[int]:
        """If `drift` predicts the reward, give each of the target's levels its own slope on it."""
        products = drift * deviation
        products[np.isnan(products)] = 0
        sums, variances = (np.bincount(self._cells + 1, item) for item in (products, products**2))
        statistic = np.sum(sums**2 / np.maximum(variances, 1e-30))
        if not chdtrc(np.count_nonzero(variances), statistic) < DRIFT_P_VALUE:
            return []
        return [
            self._add_term(component.get_regressors(COARSE_KNOTS) * drift)
            for component in self._configuration
        ]

    def _add_forecasts(self, edge: Edge, encoding: Encoding, basis: Encoding) -> None:
        """Given its forecast, a source that rarely changes informs only the step of a change.

        Its running average guards against drift too, and leaves the following steps informative.
        The forecast and the reward's history, which requires it, then become optional.
        """
        is_slow = estimate_autocorrelation(encoding) > SLOW_AUTOCORRELATION
        if is_slow:
            self._add_term(smooth_series(basis.get_regressors(), SLOW_AVERAGE_RATE))
            for index in range(REWARD_HISTORY_BLOCKS):
                self._terms[index] = self._terms[index]._replace(optional=True)
        for forecast in self._list_forecasts(edge, encoding):
            self._add_term(self._apply_lags(forecast, edge), optional=is_slow)

    def _add_window_terms(self, edge: Edge, encoding: Encoding, basis: Series) -> None:
        """A persistent source's average gives the total effect only if all lags have equal effects.

        So each part of the window gets a deviation from that average. Only the earliest forecast
        is used, since the later ones are functions of the levels in the window.
        """
        last_lag = edge.lag_end or edge.lag
        if estimate_autocorrelation(encoding) > PERSISTENT_AUTOCORRELATION:
            for start, stop in pairwise(edge.lag + start for start in WINDOW_STARTS):
                if stop <= last_lag:
                    part = replace(edge, lag=start, lag_end=stop - 1)
                    self._add_term(self._apply_lags(encoding.get_regressors(), part) - basis)
            edge = replace(edge, lag=last_lag, lag_end=None)
        for forecast in self._list_forecasts(edge, encoding):
            self._add_term(self._apply_lags(forecast, edge))

    def _list_forecasts(self, edge: Edge, encoding: Encoding) -> list[Block]:
        """List the regressors that predict the source's level; given them, it is an innovation."""
        blocks: list[Block] = []
        for forecast in self._forecasts.get(edge.source, ()):
            if forecast.encoding.component == edge.component and not edge.relation:
                probabilities = forecast.get_probabilities(self._segment).T
                is_present = forecast.encoding.values[self._segment] >= 0
                if not is_present.all():
                    probabilities = np.where(is_present, probabilities, np.float32(np.nan))
                blocks.append(probabilities)
                if forecast.logged:
                    self._randomised_edges.add(edge)
        if edge.relation or encoding.position is not None:
            blocks.append(self._timeline.get_previous_levels(encoding)[1])
        return blocks

    def _apply_lags(self, block: Block, edge: Edge) -> Any:
        """Shift by the lag of `edge`, or average over its window of lags."""
        offsets = self._timeline.segment_offsets
        if not edge.lag_end:
            return lag_block(block, edge.lag, offsets)
        series = block.get_regressors() if isinstance(block, Encoding) else block
        total = sum_later_steps(centre_rows(series), -edge.lag_end, 1 - edge.lag, offsets)
        return np.asarray(total / (edge.lag_end - edge.lag + 1), dtype=np.float32)
