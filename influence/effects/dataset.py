"""A log and its graph, encoded on demand for the regressions."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from influence.checks import drop_repeated_rows
from influence.checks.context import find_confounders
from influence.checks.idle import encode_idle_steps
from influence.detectors.calibrated.features.encoded_agent import EncodedAgent
from influence.detectors.calibrated.features.encoding import Series
from influence.detectors.calibrated.features.timeline import Timeline
from influence.detectors.calibrated.stages.weighting import MIN_BIAS_SCORE
from influence.detectors.calibrated.statistics.forecast import (
    Forecast,
    ForecastCache,
    compute_forecasts,
    compute_propensity_weights,
)
from influence.effects import levels
from influence.effects.causes import predict_causes
from influence.effects.drift import MAX_PANEL_AGENTS, SharedDrift, remove_configurations
from influence.effects.levels import STRATUM_BINS, LabelledEncoding
from influence.effects.meetings import encode_relations
from influence.errors import get_entry, make_unknown_error
from influence.graph import PREVIOUS_REWARD, Edge, InfluenceGraph
from influence.log import AgentLog, Component, Log, Name
from influence.parallel import thread_map

LOGGED_CACHE_BYTES, FITTED_CACHE_BYTES = 20_000_000, 200_000_000  # logged ones are cheap to rebuild
SPLITS = ("configuration", "period", "partner", PREVIOUS_REWARD)


def _add_chosen_columns(agent: AgentLog, components: set[tuple[Name, str]]) -> AgentLog:
    """Add the possible choices from which an edge starts; no probabilities cover them."""
    added = tuple(item for item in agent.possible_choices if (agent.name, item.name) in components)
    if not added:
        return agent
    return replace(agent, components=agent.components + added, choices=None)


class Dataset:
    """`partners` lists the sources that interact with the source of a pair."""

    def __init__(self, log: Log, graph: InfluenceGraph) -> None:
        log = encode_idle_steps(drop_repeated_rows(log))
        components = {edge.key[:2] for edge in graph.edges}
        log = replace(
            log,
            agents=tuple(_add_chosen_columns(agent, components) for agent in log.agents),
            state=(*log.state, *find_confounders(log)),
        )
        self.log = log
        self.timeline = timeline = Timeline.from_log(log)
        self.agent_logs = agent_logs = {agent.name: agent for agent in log.agents}
        self._edges = defaultdict(list)
        for edge in graph.edges:
            self._edges[edge.target].append(edge)
        self.partners = graph.get_partners()
        self.residuals: dict[Name, Any] = {}  # the cache of `influence.effects.residuals`
        self._source_levels: dict[Hashable, LabelledEncoding] = {}

        @cache
        def encode_agent(name: Name) -> EncodedAgent:
            return EncodedAgent.from_log(agent_logs[name])

        @cache
        def correct_agent(name: Name) -> EncodedAgent:
            term = graph.shared_terms.get(name)
            return encode_agent(name) if term is None else encode_agent(name).subtract_term(term)

        def forecast_components(name: Name) -> list[Forecast]:
            agent = encode_agent(name)
            return compute_forecasts(agent, timeline, range(len(agent.components + agent.labels)))

        self.get_agent, self.shared_terms = correct_agent, graph.shared_terms
        self._encode_agent = encode_agent
        is_logged = all(agent.has_all_probabilities for agent in log.agents)
        cache_bytes = LOGGED_CACHE_BYTES if is_logged else FITTED_CACHE_BYTES
        self.get_forecasts = ForecastCache(forecast_components, cache_bytes).get_forecasts

    def get_edges(self, target: Name) -> list[Edge]:
        return self._edges.get(target, [])

    def map_parallel[T, R](
        self, function: Callable[[T], R], items: Iterable[T], description: str | None = None
    ) -> list[R]:
        with threadpool_limits(1, "blas"):
            _ = self.shared_drift, self.causes  # computed once, before the threads need them
            return thread_map(function, items, description)

    def compute_weights(self, edges: Iterable[Edge]) -> NDArray[np.float64] | None:
        """Multiply the inverse-propensity weights of the sources that are biased without them."""
        factors = []
        for edge in {edge.source: edge for edge in edges}.values():
            source = self._encode_agent(edge.source)
            if source.log.chosen_probability is None or source.log.choices is not None:
                continue
            forecasts = compute_forecasts(source, self.timeline)
            if (weights := compute_propensity_weights(source, forecasts)) is not None:
                reward = np.nan_to_num(np.roll(self.get_agent(edge.target).reward, -edge.lag))
                changes = forecasts[-1].get_innovations() * (reward * (1 - weights))[:, None]
                limits = MIN_BIAS_SCORE * np.linalg.norm(changes, axis=0)
                if np.any(np.abs(changes.sum(axis=0)) > limits):
                    factors.append(np.roll(weights, edge.lag))
        return np.prod(factors, axis=0, dtype=float) if factors else None

    def get_component(self, agent: Name, name: str) -> Component:
        components = self.get_agent(agent).log.components
        return get_entry("component", name, {item.name: item for item in components})

    def encode_source(self, edge: Edge) -> LabelledEncoding:
        """Encode the levels that the effect of `edge` compares, without its lag."""
        key = (edge.target, edge.source, edge.lag) if edge.relation else edge.key[:2]
        if key not in self._source_levels and edge.relation:
            edges = [
                item
                for item in self.get_edges(edge.target)
                if item.relation and item.lag == edge.lag
            ]
            reward, offsets = self.get_agent(edge.target).reward, self.timeline.segment_offsets
            for source, encoding in encode_relations(
                edges, self.agent_logs, reward, offsets
            ).items():
                self._source_levels[edge.target, source, edge.lag] = encoding
        elif key not in self._source_levels:
            component = self.get_component(edge.source, edge.component)
            self._source_levels[key] = levels.encode_levels(component)
        return self._source_levels[key]

    def encode_strata(self, edge: Edge, by: str) -> LabelledEncoding | None:
        """Encode the column or split `by` for the target of `edge`; None if it has none."""
        target, offsets = self.agent_logs[edge.target], self.timeline.segment_offsets
        shared = self.log.context + self.log.state
        columns = {item.name: item for item in (*shared, *target.state, *target.components)}
        if column := columns.get(by) or columns.get(by.removeprefix("state.")):
            return levels.encode_levels(column, STRATUM_BINS)
        if by == "configuration" and target.components:
            return levels.encode_configuration(target.components)
        if by == "period":
            return levels.encode_periods(self.log)
        if by == PREVIOUS_REWARD:
            return levels.encode_previous_reward(target.reward, offsets)
        partners = self.partners.get((edge.source, edge.target), ()) if by == "partner" else ()
        for other in self.get_edges(edge.target):
            if other.source in partners:
                encoding, labels = self.encode_source(other)
                return LabelledEncoding(encoding.apply_lag(other.lag, offsets), labels)
        return None

    def check_split(self, by: str) -> None:
        columns = (item for agent in self.log.agents for item in agent.components + agent.state)
        shared = self.log.context + self.log.state
        names = dict.fromkeys([*SPLITS, *(item.name for item in (*columns, *shared))])
        if not isinstance(by, str) or (by not in names and by.removeprefix("state.") not in names):
            raise make_unknown_error("value of `by`", by, names)

    def get_reward_key(self, name: Name) -> bytes:
        """Return a digest that agents with the same reward share."""
        return hashlib.sha1(np.ascontiguousarray(self.agent_logs[name].reward).data).digest()

    @cached_property
    def causes(self) -> Series | None:
        """The unlogged causes that the detector corrected for, as the choices predict them."""
        if not self.shared_terms:
            return None
        agents = [*map(self.get_agent, self.log.names)]
        return predict_causes([*self.shared_terms.values()], agents, self.timeline)

    @cached_property
    def shared_drift(self) -> SharedDrift:
        names, offsets = self.log.names, self.timeline.segment_offsets
        residuals, agents = {}, {}
        for name in names[:: -(-len(names) // MAX_PANEL_AGENTS)]:
            if self.get_agent(name).scale and (key := self.get_reward_key(name)) not in residuals:
                sources = [
                    self.encode_source(edge).encoding.apply_lag(edge.lag, offsets)
                    for edge in self.get_edges(name)
                ]
                agents[key] = self.get_agent(name)
                residuals[key] = remove_configurations(agents[key], sources)
        return SharedDrift(residuals, agents)
