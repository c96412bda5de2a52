"""The stages of the calibrated test, in order."""

from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from influence.detectors.calibrated.features.encoding import MAX_KNOTS, encode_components
from influence.detectors.calibrated.pair_tester import Candidate, PairTester
from influence.detectors.calibrated.search.families import FAMILIES, SINGLE_SOURCE_FAMILIES, Family
from influence.detectors.calibrated.search.results import SearchResult
from influence.detectors.calibrated.search.stage import search_features
from influence.detectors.calibrated.stages import undecided
from influence.detectors.calibrated.stages.attribution import attribute_components
from influence.detectors.calibrated.stages.common_cause import (
    find_common_causes,
    find_pairs_of_unresolved_targets,
)
from influence.detectors.calibrated.stages.confirmation import Confirmation
from influence.detectors.calibrated.stages.coupling import find_coupled_sources
from influence.detectors.calibrated.stages.drift import find_drift_artifacts
from influence.detectors.calibrated.stages.joint_confounding import find_jointly_confounded_pairs
from influence.detectors.calibrated.stages.screening import Screening, group_by_target, screen_pairs
from influence.detectors.calibrated.stages.weighting import (
    find_biased_sources,
    has_propensity_weights,
)
from influence.detectors.calibrated.statistics.multiple_testing import compute_fdr_threshold
from influence.detectors.search import Search
from influence.errors import InputError
from influence.graph import Edge, InfluenceGraph
from influence.log import Component, Log
from influence.parallel import use_single_thread

MAX_PAIRS = 4_000_000
NEAR_MISS_P_VALUE = 0.05
MIN_PARALLEL_VALUES = 300_000  # on fewer, threads lose more in waiting for the GIL than they gain

_get_thread_pools = cache(ThreadpoolController)  # finding the libraries takes milliseconds


def detect(log: Log, search: Search, *, interactions: bool = True) -> InfluenceGraph:
    """Find whose configuration influences whose reward.

    Args:
        log: The agents' configurations and rewards.
        search: The lags and pairs to test, and the false-discovery rate `alpha`.
        interactions: Whether to search for pairs of sources that matter only together.

    Returns:
        The edges, and the pairs that the log cannot decide.

    Raises:
        InputError: If the log exceeds the limit on pairs, components or levels.
    """
    settings = {"detector": "calibrated", "max_lag": search.max_lag, "alpha": search.alpha}
    if search.max_delay:
        settings["max_delay"] = search.max_delay
    families = FAMILIES if interactions else SINGLE_SOURCE_FAMILIES
    with use_single_thread() if _count_values(log) < MIN_PARALLEL_VALUES else nullcontext():
        return detect_with_tester(log, search, PairTester, settings, families=families)


def _count_values(log: Log) -> int:
    """Estimate the number of steps times the number of regressors of all agents."""
    columns = (item for agent in log.agents for item in (*agent.components, *agent.state))
    return len(log) * sum(len(item.levels) if item.levels else MAX_KNOTS for item in columns)


def detect_with_tester(
    log: Log,
    search: Search,
    make_tester: Callable[[Log, int], PairTester],
    settings: dict[str, Any],
    *,
    families: Sequence[Family] = (),
) -> InfluenceGraph:
    """Run all stages with the scores of `make_tester(log, search.max_lag)`."""
    agent_count = len(log.agents)
    pair_count = agent_count * (agent_count - 1) if search.pairs is None else len(search.pairs)
    if pair_count > MAX_PAIRS:
        raise InputError(
            f"That is {pair_count:,} pairs of agents to test, and the limit is {MAX_PAIRS:,}. "
            "Name the (source, target) pairs that could interact, with `pairs`."
        )
    sources = search.get_source_indices(log)
    result, shared_terms = SearchResult([], [], []), {}
    if len(log) >= undecided.MIN_STEPS and any(sources):
        with _get_thread_pools().limit(limits=1, user_api="blas"):
            tester = make_tester(log, search.max_lag)
            result = _run_stages(tester, sources, search, families)
        shared_terms = tester.shared_terms
    return InfluenceGraph(
        log.names,
        tuple(result.edges),
        tuple(undecided.summarise_undecided(result.undecided, len(log), agent_count)),
        settings,
        interactions=tuple(result.interactions),
        shared_terms=shared_terms,
    )


def _run_stages(
    tester: PairTester, sources: Sequence[Sequence[int]], search: Search, families: Sequence[Family]
) -> SearchResult:
    alpha = search.alpha
    screening, coupled, inseparable = _screen_without_confounding(tester, sources, alpha)
    tested, untestable = screening.tested, screening.undecided
    threshold, candidates = _select_candidates(tested, alpha)

    near_misses = group_by_target(
        pair for pair in tested if threshold < pair.p_value <= NEAR_MISS_P_VALUE
    )
    confirmation = Confirmation(tester, threshold, alpha, coupled, near_misses)
    results = tester.map_parallel(
        confirmation.confirm_candidates,
        group_by_target(candidates).values(),
        "Confirming candidates",
    )
    confirmed = [pair for result in results for pair in result.confirmed]
    inseparable |= find_jointly_confounded_pairs(tester, confirmed, coupled)
    inseparable |= find_pairs_of_unresolved_targets(confirmed, inseparable, coupled)
    unresolved = [pair for pair in confirmed if (pair.source, pair.target) in inseparable]
    confirmed = [pair for pair in confirmed if pair not in unresolved]
    drifting = find_drift_artifacts(tester, confirmed, coupled, tested)
    ambiguous = [pair for result in results for pair in result.ambiguous]
    ambiguous += [undecided.report_drift(tester, pair) for pair in confirmed if pair in drifting]
    ambiguous += [undecided.report_common_cause(tester, *pair) for pair in sorted(inseparable)]
    ambiguous = list({(pair.source, pair.target): pair for pair in ambiguous}.values())
    confirmed = [pair for pair in confirmed if pair not in drifting]

    p_values = [pair.p_value for pair in confirmed] + [1.0] * (len(tested) - len(confirmed))
    threshold = compute_fdr_threshold(p_values, alpha)
    accepted = [pair for pair in confirmed if pair.p_value <= threshold]
    result = SearchResult(_build_edges(tester, accepted, alpha, coupled), [], ambiguous)
    if families:
        known = accepted + unresolved  # the latter's proxies must not return as features
        result = search_features(tester, sources, search, result, known, coupled, families)

    reported = {(pair.source, pair.target) for pair in result.edges} | {
        (pair.source, pair.target) for pair in result.undecided
    }
    untestable = [pair for pair in untestable if (pair.source, pair.target) not in reported]
    return result._replace(undecided=untestable + result.undecided)


def _select_candidates(tested: Sequence[Candidate], alpha: float) -> tuple[float, list[Candidate]]:
    threshold = compute_fdr_threshold([pair.p_value for pair in tested], alpha)
    return threshold, [pair for pair in tested if pair.p_value <= threshold]


def _screen_without_confounding(
    tester: PairTester, sources: Sequence[Sequence[int]], alpha: float
) -> tuple[Screening, set[int], set[tuple[int, int]]]:
    """Screen all pairs, and again after each correction of `tester` for an unlogged cause.

    Returns:
        The last screening, the coupled sources, and the pairs that remain confounded.
    """
    screening = screen_pairs(tester, sources)
    _, candidates = _select_candidates(screening.tested, alpha)
    coupled, is_significant = find_coupled_sources(candidates, sources, screening.signatures)
    shared_terms, predictions, followers, inseparable = find_common_causes(
        tester, candidates, coupled if is_significant else ()
    )
    if inseparable and all(has_propensity_weights(tester, source) for source in followers):
        tester.weighted_sources |= followers
        return screen_pairs(tester, sources), coupled, set()
    if not tester.supports_shared_terms:
        inseparable = {
            (pair.source, pair.target) for pair in candidates if pair.source in followers
        }
    elif followers:
        causes = [Component("cause", prediction) for prediction in predictions]
        tester.remove_causes(shared_terms, encode_components(causes))
        screening = screen_pairs(tester, sources)
        _, candidates = _select_candidates(screening.tested, alpha)
    if biased_sources := find_biased_sources(tester, candidates):
        tester.weighted_sources |= biased_sources
        screening = screen_pairs(tester, sources)
    inseparable &= {(pair.source, pair.target) for pair in screening.tested}
    return screening, coupled, inseparable


def _build_edges(
    tester: PairTester, accepted: Sequence[Candidate], alpha: float, coupled: Collection[int]
) -> list[Edge]:
    """Build an edge per component, sorted by target and then by p-value."""
    attributions = tester.map_parallel(
        lambda pair: attribute_components(tester, pair, alpha), accepted, "Comparing components"
    )
    ranked = sorted(
        (pair.target, result, pair.source)
        for pair, results in zip(accepted, attributions, strict=True)
        for result in results
    )
    names = tester.names
    return [
        Edge(names[source], name, names[target], lag, strength, p_value, source in coupled)
        for target, (p_value, _, name, lag, strength), source in ranked
    ]
