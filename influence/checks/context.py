"""Check edges against context: shared columns that are not declared as state.

A common cause of choices and rewards (weather) produces false edges unless the test conditions on
it. Conditioning on an effect of the choices (a price) hides true edges. An edge must therefore be
detected both with and without the column, unless the column is clearly an effect.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.checks.correlation import FloatArray, is_affine_copy
from influence.detectors.search import Search
from influence.graph import InfluenceGraph, Undecided
from influence.log import MAX_NUMERIC_LEVELS, Component, Log, Name

Codes = NDArray[np.int64]

_MAX_COLUMNS = 16
_MAX_LEVELS = 64
_DEPENDENCE_ALPHA = 0.01


def check_context(
    graph: InfluenceGraph,
    log: Log,
    search: Search,
    run_detector: Callable[[Log, Search], InfluenceGraph],
) -> InfluenceGraph:
    """Return `graph` with its edges and ambiguous pairs retested given `log.context`."""
    confounded = {
        (entry.source, entry.target): entry
        for entry in graph.undecided
        if entry.kind == "ambiguous" and entry.source is not None and entry.target is not None
    }
    if not ((graph.edges or confounded) and log.context):
        return graph
    confounders = find_confounders(log)
    unlogged = {agent.name for agent in log.agents if not agent.has_all_probabilities}
    retested_pairs = {pair for pair in (*graph.pairs(), *confounded) if pair[0] in unlogged}
    if not (confounders and retested_pairs):
        return graph
    conditional_graph = run_detector(
        replace(log, state=(*log.state, *confounders), context=()),
        replace(search, pairs=retested_pairs),
    )
    conditional_edges = {
        (edge.source, edge.component, edge.target): edge for edge in conditional_graph.edges
    }
    confirmed_pairs = conditional_graph.pairs()
    edges = []
    ambiguous: dict[tuple[Name, Name], Undecided] = {}
    reason = _format_reason([component.name for component in confounders])
    for edge in graph.edges:
        pair = edge.source, edge.target
        if pair in retested_pairs and pair not in confirmed_pairs:
            ambiguous[pair] = Undecided(*pair, "ambiguous", reason)
        else:
            conditional_edge = conditional_edges.get(
                (edge.source, edge.component, edge.target), edge
            )
            edges.append(replace(conditional_edge, p_value=edge.p_value, coupled=edge.coupled))
    # The context may be the cause that the first search could not separate from the influences.
    unresolved = {(entry.source, entry.target) for entry in conditional_graph.undecided}
    resolved = [pair for pair in confounded if pair in retested_pairs and pair not in unresolved]
    edges += [edge for edge in conditional_graph.edges if (edge.source, edge.target) in resolved]
    ambiguous |= {
        pair: Undecided(*pair, "ambiguous", reason)
        for pair in resolved
        if pair not in confirmed_pairs
    }
    replaced = {confounded[pair] for pair in resolved}
    interactions = tuple(
        interaction
        for interaction in graph.interactions
        if not any((source, interaction.target) in ambiguous for source in interaction.sources)
    )
    undecided = (
        *(entry for entry in graph.undecided if entry not in replaced),
        *ambiguous.values(),
    )
    return replace(graph, edges=tuple(edges), undecided=undecided, interactions=interactions)


def find_confounders(log: Log) -> list[Component]:
    """Return the context columns that may be causes of the choices."""
    # Choices sampled with logged probabilities cannot be confounded.
    choices = {
        agent.name: [component.to_codes() for component in agent.components]
        for agent in log.agents
        if not agent.has_all_probabilities and agent.components and log.context
    }
    dependents = {
        component: _find_dependent_agents(component, choices)
        for component in log.context
        if len(component.levels or ()) <= _MAX_LEVELS
    }
    return [
        component
        for component in sorted(dependents, key=lambda component: -len(dependents[component]))
        if dependents[component]
        and not _is_effect(component, log, [choices[name] for name in dependents[component]])
    ][:_MAX_COLUMNS]


def _format_reason(columns: list[str]) -> str:
    return (
        f"it vanishes with {', '.join(columns)} held fixed. If that is set before agents choose, "
        "there is no edge: name it with --state. If their choices set it, name it with --ignore"
    )


def _find_dependent_agents(column: Component, choices: dict[Name, list[Codes]]) -> list[Name]:
    codes = column.to_codes()
    return [
        name
        for name, agent_codes in choices.items()
        if any(_are_dependent(codes, agent_column) for agent_column in agent_codes)
    ]


def _are_dependent(x: Codes, y: Codes) -> bool:
    """Return whether Pearson's chi-squared test rejects independence of `x` and `y`."""
    from scipy.special import chdtrc

    valid = (x >= 0) & (y >= 0)
    if not valid.any():
        return False
    shape = x.max() + 1, y.max() + 1
    table = np.bincount(x[valid] * shape[1] + y[valid], minlength=np.prod(shape)).reshape(shape)
    table = table[table.any(axis=1)][:, table.any(axis=0)]
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / valid.sum()
    degrees_of_freedom = (len(table) - 1) * (table.shape[1] - 1)
    return bool(
        degrees_of_freedom
        and chdtrc(degrees_of_freedom, np.sum((table - expected) ** 2 / expected))
        < _DEPENDENCE_ALPHA
    )


def _is_effect(column: Component, log: Log, dependents: list[list[Codes]]) -> bool:
    values, codes = column.to_numbers(), column.to_codes()
    return (
        any(is_affine_copy(values, total) for total in _iter_totals(log))
        or (column.levels is not None and _is_joint_function(dependents, codes))
        or _are_choices_independent(dependents, values, codes)
    )


def _iter_totals(log: Log) -> Iterator[FloatArray]:
    """Yield sums over all agents: of the rewards, of each component, and of each level's count."""
    yield np.asarray(sum(np.nan_to_num(agent.reward) for agent in log.agents))
    totals: dict[tuple[str, Any], Any] = defaultdict(float)
    for component in (component for agent in log.agents for component in agent.components):
        totals[component.name, None] += np.nan_to_num(component.to_numbers())
        for code, level in enumerate((component.levels or ())[:MAX_NUMERIC_LEVELS]):
            totals[component.name, level] += component.values == code
    yield from totals.values()


def _is_joint_function(dependents: list[list[Codes]], codes: Codes) -> bool:
    """Return whether the agents' choices determine the column jointly but not individually."""

    def determines_column(agent_codes: list[Codes]) -> bool:
        rows = np.column_stack([*agent_codes, codes])
        rows = rows[(rows >= 0).all(axis=1)]
        unique_rows = np.unique(rows, axis=0)
        return len(np.unique(unique_rows[:, :-1], axis=0)) == len(unique_rows) < len(rows) / 4

    all_codes = [component_codes for agent_codes in dependents for component_codes in agent_codes]
    return (
        len(all_codes) <= _MAX_COLUMNS
        and determines_column(all_codes)
        and not any(map(determines_column, dependents))
    )


def _are_choices_independent(
    dependents: list[list[Codes]], values: FloatArray, codes: Codes
) -> bool:
    """Return whether choices covary far less than they would if the column were their cause."""
    # First differences remove shared trends.
    sums, squares = np.zeros((2, 2, len(values) - 1))
    for agent_codes in dependents:
        prediction = np.asarray(
            sum(_compute_group_means(component_codes, values) for component_codes in agent_codes)
        )
        changes = np.diff([prediction, _compute_group_means(codes, prediction)])
        sums, squares = sums + changes, squares + changes**2
    observed, expected_if_cause = sums**2 - squares
    standard_error = observed.std() / np.sqrt(len(observed))
    return bool(
        observed.mean()
        < min(expected_if_cause.mean() / 3, expected_if_cause.mean() - 4 * standard_error)
    )


def _compute_group_means(codes: Codes, values: FloatArray) -> FloatArray:
    """Return, per step, the mean of the centred `values` over the steps with the same code."""
    deviations = np.nan_to_num(values - np.nanmean(values))
    counts = np.maximum(np.bincount(codes + 1), 1)
    return (np.bincount(codes + 1, deviations) / counts)[codes + 1]
