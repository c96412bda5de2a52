"""A log prepared for the test, and the evidence for one pair of agents."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from operator import call
from threading import Semaphore
from typing import Any, NamedTuple, Self

import numpy as np
import psutil
from numpy.typing import NDArray

from influence.detectors.calibrated.features.encoded_agent import EncodedAgent
from influence.detectors.calibrated.features.encoding import Encoding
from influence.detectors.calibrated.features.observation_graph import ObservationGraph
from influence.detectors.calibrated.features.timeline import MAX_SEGMENT_STEPS, Timeline
from influence.detectors.calibrated.statistics.approximation import approximate_scores
from influence.detectors.calibrated.statistics.effect_size import estimate_strength
from influence.detectors.calibrated.statistics.forecast import (
    Forecast,
    ForecastCache,
    compute_forecasts,
    compute_propensity_weights,
)
from influence.detectors.calibrated.statistics.multiple_testing import (
    combine_p_values,
    compute_p_values,
)
from influence.detectors.calibrated.statistics.refinement import (
    MARGIN,
    is_approximated,
    may_be_significant,
    refine_scores,
    score_views,
)
from influence.detectors.calibrated.statistics.response import compute_response
from influence.detectors.calibrated.statistics.scoring import StratifiedResponses
from influence.errors import InputError
from influence.log import Log, Name
from influence.parallel import thread_map

DECISIVE_P_VALUE = 1e-4  # among lags below it, the earliest is reported
MAX_COMPONENTS = 100
MAX_WIDTH = 2000
# Forecasts beyond these sizes are recomputed on demand, which is cheap if they are logged.
LOGGED_CACHE_BYTES, FITTED_CACHE_BYTES = 300_000_000, 2_400_000_000
MAX_BATCH_LEVELS = 63  # of the sources that are scored together; their tables fit in a cache
MAX_BATCH_BYTES = 100_000_000
WORKING_BYTES = 1_800_000_000
BYTES_PER_FITTED_STEP = 6000


@dataclass(frozen=True, eq=False, slots=True)
class Candidate:
    """The evidence for one pair. `source` and `target` are indices into the log's agents.

    `lags` and `lag_p_values` start with the best-supported lag, and `score` is the largest z-score.
    The effects of `dominant_sources` were removed from the reward before the test.
    `encoding_scores` has the largest z-score by lag and encoding, if each encoding was scored.
    `best_views` has, by lag, the flat index of the best (encoding, view) of the base responses.
    """

    source: int
    target: int
    p_value: float
    score: float
    lags: tuple[int, ...]
    lag_p_values: tuple[float, ...]
    dominant_sources: Sequence[Candidate] = ()
    encoding_scores: NDArray[np.float64] | None = None
    best_views: tuple[int, ...] | None = None

    def get_significant_lags(self, threshold: float) -> list[int]:
        """Return the first lag, and any other whose p-value is at most `threshold`."""
        others = zip(self.lags[1:], self.lag_p_values[1:], strict=True)
        return [self.lags[0], *(lag for lag, p_value in others if p_value <= threshold)]


class PairRequest(NamedTuple):
    """A pair to test. `responses` exclude the effects of `dominant_sources`."""

    source: int
    target: int
    responses: StratifiedResponses
    dominant_sources: Sequence[Candidate] = ()


class PairTester:
    """Scores pairs of agents. Responses are stored; forecasts are large and computed on demand.

    A subclass replaces the statistic by overriding `build_responses`, `compute_scores` and
    `estimate_strength`. It clears `supports_weights` if its scores ignore `Forecast.weights`, and
    `supports_shared_terms` if its responses do not derive from the agents' rewards. A subclass
    with its own `compute_scores` clears `supports_approximation`.
    """

    supports_approximation = True
    supports_weights = True
    supports_shared_terms = True

    def __init__(self, log: Log, max_lag: int) -> None:
        self.log, self.names = log, log.names
        tasks: list[Callable[[], Any]] = [partial(Timeline.from_log, log)]
        tasks += [partial(EncodedAgent.from_log, agent) for agent in log.agents]
        timeline, *agents = thread_map(call, tasks, "Encoding the agents")
        self.timeline: Timeline = timeline
        self.agents: list[EncodedAgent] = agents
        self.shared_state = timeline.context[: len(log.state)]
        self.lags = range(min(max_lag, int(timeline.segment_offsets.max())) + 1)
        self.observation_graph = ObservationGraph(log)
        for agent in agents:
            _check_width(agent, timeline)
        level_count = max(sum(encoding.size for encoding in agent.encodings) for agent in agents)
        forecast_bytes = 4 * len(log) * max(1, level_count)
        job_bytes = 2 * forecast_bytes + BYTES_PER_FITTED_STEP * min(len(log), MAX_SEGMENT_STEPS)
        self._job_slots = Semaphore(max(1, WORKING_BYTES // job_bytes))
        cache_bytes = LOGGED_CACHE_BYTES
        if not all(agent.has_all_probabilities for agent in log.agents):
            cache_bytes = min(FITTED_CACHE_BYTES, psutil.virtual_memory().available // 4)
        self._cache_bytes = cache_bytes
        self._sources = agents  # forecasts use the observed rewards, even after a correction
        self.weighted_sources: set[int] = set()
        self.shared_terms: dict[Name, NDArray[np.float64]] = {}
        self.has_common_causes = False
        self._fit_models()

    def get_forecasts(self, source: int) -> list[Forecast]:
        """Return a forecast per encoding, with weights if `source` is in `weighted_sources`."""
        forecasts = self._forecast_cache.get_forecasts(source)
        if source not in self.weighted_sources:
            return forecasts
        weights = compute_propensity_weights(self.agents[source], forecasts)
        return [replace(forecast, weights=weights) for forecast in forecasts]

    def remove_causes(
        self, shared_terms: Mapping[int, NDArray[np.float64]], context: Sequence[Encoding]
    ) -> None:
        """Subtract `shared_terms` from the targets' rewards, and condition on more `context`."""
        self.shared_terms = {self.names[index]: term for index, term in shared_terms.items()}
        self.agents = [
            agent.subtract_term(shared_terms[index]) if index in shared_terms else agent
            for index, agent in enumerate(self.agents)
        ]
        self.has_common_causes = True
        self.timeline = replace(self.timeline, context=(*self.timeline.context, *context))
        self._fit_models()

    def _fit_models(self) -> None:
        sources, timeline = self._sources, self.timeline
        self._forecast_cache = ForecastCache[int](
            lambda index: compute_forecasts(sources[index], timeline), self._cache_bytes
        )
        self.base_responses = self.map_parallel(
            lambda agent: compute_response(agent, self.timeline), self.agents, "Fitting rewards"
        )
        self.responses = self.map_parallel(
            self.build_responses, range(len(self.agents)), "Fitting rewards"
        )

    def select_prefix(self, step_count: int) -> Self:
        """Return a copy that builds and scores the responses of the first `step_count` steps."""
        prefix, rows = copy(self), slice(step_count)
        prefix.timeline = self.timeline.select_rows(rows)
        prefix.agents = [agent.select_rows(rows) for agent in self.agents]
        prefix.base_responses = [response.select_rows(rows) for response in self.base_responses]
        del prefix.log, prefix.responses, prefix.observation_graph, prefix._forecast_cache
        return prefix

    def map_parallel[T, R](
        self,
        function: Callable[[T], R],
        items: Iterable[T],
        description: str,
    ) -> list[R]:
        """Run `thread_map` with no more concurrent jobs than fit into `WORKING_BYTES`."""

        def run_job(item: T) -> R:
            with self._job_slots:
                return function(item)

        return thread_map(run_job, items, description)

    def _test_pair(
        self,
        request: PairRequest,
        forecasts: Sequence[Forecast],
        approximate: NDArray[np.float64] | None,
    ) -> Candidate:
        """Score each view at each lag, and combine the scores."""
        source, target, responses, dominant_sources = request
        by_view, has_all_steps = [], True
        is_refined = approximate is not None and may_be_significant(approximate)
        for lag in self.lags:
            watchers = self.get_conditioning_agents(target, lag, dominant_sources)
            unobserved = self.exclude_observed_steps(forecasts, source, watchers)
            has_all_steps &= unobserved is forecasts
            if approximate is None or unobserved is not forecasts:
                by_view.append(self.compute_scores(responses, unobserved, lag))
            elif not is_refined:
                by_view.append(approximate[lag] - MARGIN)
            else:
                offsets = self.timeline.segment_offsets
                by_view.append(refine_scores(responses, forecasts, lag, offsets, approximate[lag]))
        scores = np.array([row.ravel() for row in by_view])
        p_values, best = compute_p_values(scores), float(scores.max(initial=0))
        by_lag = np.minimum(combine_p_values(p_values) * len(self.lags), 1)
        order = np.argsort(np.maximum(by_lag, DECISIVE_P_VALUE), kind="stable")
        lags, lag_p_values = tuple(order.tolist()), tuple(by_lag[order].tolist())
        p_value = float(combine_p_values(p_values.ravel()))
        by_encoding = best_views = None
        if approximate is not None:
            by_encoding = scores.reshape(len(scores), len(forecasts), -1).max(axis=2)
            if has_all_steps and not dominant_sources:
                best_views = tuple(scores.argmax(axis=1).tolist())
        return Candidate(
            source,
            target,
            p_value,
            best,
            lags,
            lag_p_values,
            dominant_sources,
            by_encoding,
            best_views,
        )

    def test_pairs(
        self, forecasts: Mapping[int, Sequence[Forecast]], requests: Sequence[PairRequest]
    ) -> list[Candidate]:
        """Test several sources' pairs, with one approximation of the scores for all of them."""
        sources = [*dict.fromkeys(request.source for request in requests)]
        stacked = [forecast for source in sources for forecast in forecasts[source]]
        ends = pairwise(accumulate((len(forecasts[source]) for source in sources), initial=0))
        indices = {source: slice(*pair) for source, pair in zip(sources, ends, strict=True)}
        targets = [
            responses
            for responses in dict.fromkeys(request.responses for request in requests)
            if self.supports_approximation
            and is_approximated(responses, len(stacked) * len(self.lags))
        ]
        approximations = {}
        if targets:
            scores = approximate_scores(targets, stacked, self.lags, self.timeline.segment_offsets)
            approximations = dict(zip(targets, scores, strict=True))
        return [
            self._test_pair(
                request,
                forecasts[request.source],
                approximations[request.responses][:, indices[request.source]]
                if request.responses in approximations
                else None,
            )
            for request in requests
        ]

    def batch_sources(self, sources: Iterable[int]) -> list[list[int]]:
        """Group `sources`, so that each group's forecasts are scored together."""
        max_levels = min(MAX_BATCH_LEVELS, MAX_BATCH_BYTES // (4 * len(self.log)))
        batches: list[list[int]] = []
        level_count = 0
        for source in sources:
            size = sum(encoding.size for encoding in self.agents[source].encodings)
            if not batches or level_count + size > max_levels:
                batches.append([])
                level_count = 0
            batches[-1].append(source)
            level_count += size
        return batches

    def build_responses(
        self, target: int, covariates: Sequence[Encoding] = (), extra: Sequence[Encoding] = ()
    ) -> StratifiedResponses:
        """Build the target's views, adjusted for `covariates` and also stratified by `extra`.

        Views with `extra` partitions compare the components of a confirmed source. That needs no
        joint fit of the covariates and the target's context, so they reuse the fit of the latter.

        Returns:
            The responses and their views.
        """
        agent, response = self.agents[target], self.base_responses[target]
        if covariates:
            base = response if extra else None
            response = compute_response(agent, self.timeline, covariates, base)
        return StratifiedResponses.from_response(agent, response, extra)

    def estimate_strength(
        self, responses: StratifiedResponses, forecasts: Sequence[Forecast], lag: int
    ) -> float:
        """Estimate the effect of one component, as the maximum over its encodings."""
        return max(
            estimate_strength(responses, forecast, lag, self.timeline.segment_offsets)
            for forecast in forecasts
        )

    def compute_scores(
        self, responses: StratifiedResponses, forecasts: Sequence[Forecast], lag: int
    ) -> NDArray[np.float64]:
        """Return a z-score for each forecast and view."""
        return score_views(responses, forecasts, lag, self.timeline.segment_offsets).ravel()

    def compute_p_value(
        self, responses: StratifiedResponses, forecasts: Sequence[Forecast], lag: int
    ) -> float:
        """Combine the scores of all views and encodings at `lag` into one p-value."""
        scores = self.compute_scores(responses, forecasts, lag)
        return float(combine_p_values(compute_p_values(scores)))

    def get_conditioning_agents(
        self, target: int, lag: int, others: Sequence[Candidate] = ()
    ) -> list[int]:
        """List the agents whose configuration at the source's step enters the test."""
        agents = [
            other.source for other in others if lag in other.get_significant_lags(DECISIVE_P_VALUE)
        ]
        return agents if lag else [*agents, target]

    def exclude_observed_steps(
        self, forecasts: Sequence[Forecast], source: int, watchers: Sequence[int]
    ) -> Sequence[Forecast]:
        """Exclude from `forecasts` the steps in which one of `watchers` acted on the source."""
        steps = self.observation_graph.get_unobserved_steps(
            self.names[source], self.get_names(watchers)
        )
        return (
            forecasts if steps is None else [forecast.select_steps(steps) for forecast in forecasts]
        )

    def get_names(self, agents: Sequence[int]) -> list[Name]:
        return [self.names[agent] for agent in agents]

    def apply_lag(self, encodings: Sequence[Encoding], lag: int) -> list[Encoding]:
        return [encoding.apply_lag(lag, self.timeline.segment_offsets) for encoding in encodings]


def _check_width(agent: EncodedAgent, timeline: Timeline) -> None:
    width = sum(encoding.width for encoding in (*agent.encodings, *agent.state, *timeline.context))
    if len(agent.components) > MAX_COMPONENTS or width > MAX_WIDTH:
        raise InputError(
            f"Agent {agent.log.name!r} has {len(agent.components)} components, and {width} levels "
            f"in those and its state; the limits are {MAX_COMPONENTS} and {MAX_WIDTH}. "
            "Name the columns that matter, with `config` and `state`."
        )
