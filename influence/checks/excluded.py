"""Test the columns that the reader left out of the configurations, so that no choice is lost."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from influence.checks.correlation import (
    MAX_INDICATORS,
    Features,
    compute_residuals,
    encode_indicators,
    find_correlated,
    standardise_series,
)
from influence.checks.idle import IDLE_LEVEL
from influence.detectors.search import Search
from influence.graph import Edge, InfluenceGraph, Undecided
from influence.log import AgentLog, Component, Log, Name

Detector = Callable[[Log, Search], InfluenceGraph]

ALPHA_FRACTION = 0.1  # a second search must add little to the false-discovery rate
MAX_COLUMNS = 32
MAX_ROWS = 10_000
MAX_CELLS = 10_000_000  # agents times rows


def check_excluded_columns(
    graph: InfluenceGraph, log: Log, search: Search, run_detector: Detector
) -> InfluenceGraph:
    """Add the edges of possible choices, and the pairs that depend on a column's role."""
    search = replace(search, alpha=ALPHA_FRACTION * search.alpha)
    possible_choices = {agent.name: agent.possible_choices for agent in log.agents}
    if added_edges := _detect_added_edges(log, possible_choices, search, run_detector):
        graph = _add_edges(graph, added_edges)
    reasons = dict(log.ambiguous_pairs)
    for source, target, column in _iter_result_pairs(graph, log, search.max_lag):
        reasons[source, target] = _format_reason(column)
    decided_pairs = graph.pairs() | {(entry.source, entry.target) for entry in graph.undecided}
    undecided = (
        Undecided(*pair, "ambiguous", reason)
        for pair, reason in reasons.items()
        if pair not in decided_pairs and (search.pairs is None or pair in search.pairs)
    )
    return replace(graph, undecided=(*graph.undecided, *undecided))


def _format_reason(column: str) -> str:
    if column.endswith(IDLE_LEVEL):
        return (
            "its missing steps go with the target's reward, but may be lost rows and not "
            "idleness. If they are a choice, log it as a value, such as 'nothing'"
        )
    return (
        f"its {column} goes with the target's reward, but looks like a result of the step. "
        "If it is a choice, name it with --config; if not, with --ignore"
    )


def _detect_added_edges(
    log: Log, columns: dict[Name, tuple[Component, ...]], search: Search, run_detector: Detector
) -> list[Edge]:
    """Detect with `columns` as further components, and return the edges that start at them."""
    if not any(columns.values()):
        return []
    agents = tuple(
        # Logged probabilities do not cover the added components.
        replace(agent, components=agent.components + added, choices=None, chosen_probability=None)
        if (added := columns[agent.name][:MAX_COLUMNS])
        else agent
        for agent in log.agents
    )
    return [
        edge
        for edge in run_detector(replace(log, agents=agents), search).edges
        if any(column.name == edge.component for column in columns[edge.source])
    ]


def _add_edges(graph: InfluenceGraph, added_edges: list[Edge]) -> InfluenceGraph:
    ranks = {name: rank for rank, name in enumerate(graph.agents)}
    edges = sorted(
        [*graph.edges, *added_edges], key=lambda edge: (ranks[edge.target], edge.p_value or 0)
    )
    pairs = {(edge.source, edge.target) for edge in added_edges}
    undecided = (entry for entry in graph.undecided if (entry.source, entry.target) not in pairs)
    return replace(graph, edges=tuple(edges), undecided=tuple(undecided))


def _iter_result_pairs(
    graph: InfluenceGraph, log: Log, max_lag: int
) -> Iterator[tuple[Name, Name, str]]:
    """Yield (source, target, column) where a result predicts what the graph leaves unexplained."""
    names = dict.fromkeys(column.name for agent in log.agents for column in agent.results)
    if not names:
        return
    log = log.rows(slice(min(MAX_ROWS, MAX_CELLS // len(log.agents))))
    residuals = np.array([_compute_unexplained_reward(agent, graph, log) for agent in log.agents])
    targets = np.concatenate(
        [np.roll(residuals, -lag, axis=2) for lag in range(max_lag + 1)], axis=1
    )
    for name in names:
        sources = np.zeros((len(log.agents), MAX_INDICATORS, len(log)), dtype=np.float32)
        for agent, features in zip(log.agents, sources, strict=True):
            for column in agent.results:
                if column.name == name:
                    indicators = encode_indicators(column)
                    reward = Component("reward", agent.reward)
                    regressors = _build_regressors(agent, [reward], indicators)
                    features[: len(indicators)] = compute_residuals(indicators, regressors)
        for source, target in np.argwhere(find_correlated(sources, targets)):
            if source != target:
                yield log.names[source], log.names[target], name


def _compute_unexplained_reward(agent: AgentLog, graph: InfluenceGraph, log: Log) -> Features:
    causes = [
        replace(column, values=np.roll(column.values, edge.lag))
        for edge in graph.edges
        if edge.target == agent.name
        for column in log[edge.source].components
    ]
    reward = standardise_series(agent.reward)[None].astype(np.float32)
    return compute_residuals(reward, _build_regressors(agent, [*agent.results, *causes], reward))


def _build_regressors(agent: AgentLog, columns: list[Component], series: Features) -> Features:
    """Return the agent's configuration, `columns`, and the previous values of `series`."""
    columns = [*agent.components, *columns][:MAX_COLUMNS]
    numbers = (standardise_series(column.values) for column in columns if column.levels is None)
    blocks = [*map(encode_indicators, columns), *numbers, np.roll(series, 1, axis=1)]
    return np.vstack([np.ones(series.shape[1]), *blocks], dtype=np.float32)
