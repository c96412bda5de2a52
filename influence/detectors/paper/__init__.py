"""The detector of Rudolph, Tomforde and Hähner (2019): a measure against uniform notional agents.

It is valid if configurations are drawn independently and uniformly. It reports false edges for
agents that learn or share a drifting context, which the other detectors account for.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np

from influence.detectors.options import get_measure_name
from influence.detectors.paper.decision import Candidate, DecisionRule
from influence.detectors.paper.scoring import (
    MIN_STEPS,
    PAPER_RANDOM_SHARE,
    Scorer,
    Scores,
    ScoringOptions,
)
from influence.detectors.search import Search
from influence.errors import InputError, get_entry
from influence.graph import Edge, InfluenceGraph, Undecided
from influence.log import Log, Name
from influence.progress import track_items
from influence.validation import require_integer

__all__ = ["Scores", "detect", "scores"]


def detect(
    log: Log,
    search: Search,
    *,
    measure: str | Callable[..., float] = "pearson",
    condition: str = "all",
    buckets: int | None = None,
    parts: int = 2,
    window: int | None = None,
    random_share: float | None = None,
    decide: str | None = None,
    factor: float | None = None,
    threshold: float | None = None,
    top: int | None = None,
    notional: int | None = None,
) -> InfluenceGraph:
    """Score every component against every reward, and select edges by one of the paper's rules.

    Args:
        log: The log to analyse.
        search: The pairs, the maximum lag, α and the seed.
        measure: A measure's name or a function of two arrays. A score is its sum over buckets.
        condition: The components that define the buckets: "own" (the target's), "all" (also the
            source's other components) or "none".
        buckets: The maximum bucket count. The default is 32, or fewer on a short log.
        parts: The bin count of a continuous component. Discrete ones get one bin per level.
        window: Use only this many steps at the end of the log.
        random_share: Drop a source's greedy steps until this fraction of its steps is random.
            The default is 0.66 if the log records which steps explored.
        decide: "factor", "threshold", "ranking" or "p_value" (at most α, per test). The default is
            the rule whose parameter is set, or else "factor".
        factor: The multiple of the mean notional score that a score must exceed (default 2).
        threshold: The value that a score must exceed.
        top: The number of components per target that "ranking" accepts (default 1).
        notional: The number of notional agents. The default depends on the rule.

    Returns:
        The graph, with every edge's score as its strength.

    Raises:
        InputError: If an option is invalid or belongs to another rule, or if `random_share` is
            set and the log does not record exploration.
    """
    if random_share and all(agent.explored is None for agent in log.agents):
        raise InputError(
            f"random_share={random_share} needs a log that records which steps explored. "
            "Record that, or omit random_share."
        )
    min_random_share = PAPER_RANDOM_SHARE if random_share is None else random_share
    options = ScoringOptions(measure, condition, buckets, parts, window, min_random_share)
    rule = DecisionRule.from_options(
        decide, search.alpha, factor=factor, threshold=threshold, top=top
    )
    scorer = Scorer(log, options, search.seed)
    notional = rule.get_notional_count(notional, len(scorer.log))
    candidates, undecided = _score_candidates(
        scorer, search, notional, rule.value if rule.name == "p_value" else 1.0
    )
    edges = [
        Edge(
            log.names[candidate.source],
            candidate.component,
            name,
            candidate.lag,
            candidate.scores.real,
            candidate.scores.p_value if rule.name == "p_value" else None,
        )
        for target, name in enumerate(log.names)
        for candidate in rule.select_candidates(candidates[target])
    ]
    settings = {"detector": "paper", "max_lag": search.max_lag, "seed": search.seed}
    settings |= asdict(options) | {"measure": get_measure_name(measure), "notional": notional}
    settings |= {"decide": rule.name, rule.keyword: rule.value}
    return InfluenceGraph(log.names, tuple(edges), tuple(undecided), settings)


def _score_candidates(
    scorer: Scorer, search: Search, notional_count: int, max_p_value: float
) -> tuple[dict[int, list[Candidate]], list[Undecided]]:
    """Return the candidates per target. Real and notional scores are both maximised over lags."""
    log, lags = scorer.log, range(min(search.max_lag, len(scorer.log)) + 1)
    targets_by_source = defaultdict(list)
    for target, sources in enumerate(search.get_source_indices(log)):
        for source in sources:
            targets_by_source[source].append(target)
    candidates, undecided = defaultdict(list), []
    for source, targets in track_items(sorted(targets_by_source.items()), "Scoring sources"):
        agent, untestable_targets = log.agents[source], set()
        for component_index, component in enumerate(agent.components):
            if reason := scorer.get_rejection_reason(source, component_index):
                undecided.append(Undecided(agent.name, None, "untestable", reason))
                continue
            table = scorer.compute_scores(
                source, component_index, targets, lags, notional_count, max_p_value
            )
            for target, rows in zip(targets, table, strict=True):
                if np.isnan(rows[:, 0]).all():
                    untestable_targets.add(target)
                    continue
                max_scores, lag = np.fmax.reduce(rows), int(np.nanargmax(rows[:, 0]))
                if np.isnan(max_scores[-1]):  # rejected before all notional agents were scored
                    continue
                candidate_scores = Scores(float(max_scores[0]), max_scores[1:])
                candidates[target].append(Candidate(source, component.name, lag, candidate_scores))
        reason = f"Fewer than {MIN_STEPS} steps contain both its configuration and this reward."
        undecided += [
            Undecided(agent.name, log.names[index], "untestable", reason)
            for index in untestable_targets
        ]
    return candidates, undecided


def scores(
    log: Log,
    source: Name,
    component: str,
    target: Name,
    *,
    lag: int = 0,
    notional: int = 99,
    seed: int = 0,
    **options: Any,
) -> Scores:
    """Compute the raw scores of one edge: the real component's and those of notional agents.

    Args:
        log: The log to analyse.
        source: The source agent's name.
        component: The name of the source's component.
        target: The target agent's name.
        lag: The number of steps from the configuration to the reward.
        notional: The number of notional agents.
        seed: The seed of the notional agents' draws.
        **options: `measure`, `condition`, `buckets`, `parts`, `window` and `random_share`, as in
            `detect`.

    Returns:
        The real and the notional scores, which are NaN if the agents share too few steps.

    Raises:
        InputError: If a name or an option is unknown, or a value is out of range.
    """
    for key in options:
        get_entry("option", key, ScoringOptions.__dataclass_fields__)
    component_indices = {entry.name: index for index, entry in enumerate(log[source].components)}
    row = Scorer(log, ScoringOptions(**options), seed).compute_scores(
        log.agents.index(log[source]),
        get_entry("component", component, component_indices),
        [log.agents.index(log[target])],
        [require_integer("lag", lag, 0)],
        require_integer("notional", notional, 0, 10**6),
    )[0, 0]
    return Scores(float(row[0]), row[1:])
