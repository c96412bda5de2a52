"""Run the feature search: screen, select, confirm, and select again."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from math import comb

from influence.detectors.calibrated.pair_tester import Candidate, PairTester
from influence.detectors.calibrated.search.confirmation import (
    FeatureConfirmation,
)
from influence.detectors.calibrated.search.contrasts import SourceMatrix
from influence.detectors.calibrated.search.families import Family
from influence.detectors.calibrated.search.feature import Feature
from influence.detectors.calibrated.search.outcomes import (
    build_game_outcome,
    is_turn_based,
    list_reward_outcomes,
)
from influence.detectors.calibrated.search.results import ResultBuilder, SearchResult
from influence.detectors.calibrated.search.screen import SharedInputs, TargetScreen
from influence.detectors.calibrated.stages.screening import group_by_target
from influence.detectors.calibrated.statistics.multiple_testing import compute_fdr_threshold
from influence.detectors.search import Search

MIN_STEPS = 100
SCREEN_FACTOR = 4  # the screens are unadjusted, and so admit larger p-values
MIN_CONDITION_WEIGHT = 0.1
FAMILY_SHARE = 1 / 16  # of `alpha`; the pairwise test is conservative by more than the sum


def search_features(
    tester: PairTester,
    sources: Sequence[Sequence[int]],
    search: Search,
    pairwise: SearchResult,
    accepted: Sequence[Candidate],
    coupled: Collection[int],
    families: Sequence[Family],
) -> SearchResult:
    """Search `families` of features for the influences that the pairwise test has missed.

    Args:
        tester: The prepared log.
        sources: For each target, the sources to test.
        search: The largest delay, and the false-discovery rate.
        pairwise: The result of the pairwise test. Its undecided pairs stay undecided.
        accepted: The evidence for its edges.
        coupled: The sources whose innovations correlate with another agent's.
        families: The families to screen.

    Returns:
        `pairwise` together with the new findings.
    """
    targets = [
        target for target, agent in enumerate(tester.agents) if sources[target] and agent.scale
    ]
    if len(tester.timeline) < MIN_STEPS or not targets:
        return pairwise
    level = search.alpha * FAMILY_SHARE
    matrix = SourceMatrix.from_tester(tester, sources)
    if len(matrix.values) == 0:
        return pairwise
    max_delay = max(search.max_lag, search.max_delay)
    shared = SharedInputs(
        tester, sources, group_by_target(accepted), matrix, max_delay, SCREEN_FACTOR * level
    )
    builder = ResultBuilder(shared, pairwise, coupled)
    known = {(pair.source, pair.target) for pair in accepted}
    proposals = [
        list(filter(builder.is_eligible, _weight_conditions(family, sources)))
        for family in _screen_targets(shared, targets, families)
    ]

    thresholds: dict[Feature, float] = {}
    for family in proposals:
        p_values = {
            feature: feature.compute_p_value(feature.score) / SCREEN_FACTOR for feature in family
        }
        threshold = _compute_threshold(p_values, sources, known, level)
        thresholds |= {feature: threshold for feature in family if p_values[feature] <= threshold}
    by_target: dict[int, list[Feature]] = {}
    for feature in thresholds:
        by_target.setdefault(feature.target, []).append(feature)
    confirmation = FeatureConfirmation(shared, thresholds, search.alpha)
    results = tester.map_parallel(
        confirmation.confirm_features, by_target.values(), "Confirming features"
    )

    tested = {finding.feature: finding for result in results for finding in result.findings}
    findings = []
    for family in proposals:
        p_values = {feature: tested[feature].p_value for feature in family if feature in tested}
        threshold = _compute_threshold(p_values, sources, known, level)
        findings += [tested[feature] for feature in p_values if p_values[feature] <= threshold]
    return builder.build_result(findings, [pair for result in results for pair in result.competing])


def _screen_targets(
    shared: SharedInputs, targets: Sequence[int], families: Sequence[Family]
) -> list[list[Feature]]:
    """Return the proposals of each family."""
    tester = shared.tester
    teams: dict[bytes, list[int]] = {}
    team_by_target = {}
    for target in targets:
        digest = hashlib.sha1(tester.log.agents[target].reward.tobytes()).digest()
        team_by_target[target] = teams.setdefault(digest, [])
        teams[digest].append(target)
    is_game = is_turn_based(tester.agents, tester.timeline)

    def screen_target(target: int) -> list[list[Feature]]:
        outcomes = list_reward_outcomes(
            tester.agents[target], tester.base_responses[target], tester.timeline
        )
        if is_game:
            outcomes.append(build_game_outcome(tester.agents[target], tester.timeline))
        screen = TargetScreen(shared, target, outcomes, team_by_target[target])
        # Opposite orders let two threads prepare different shared inputs at the same time.
        order = slice(None, None, -1 if target % 2 else 1)
        return [list(screen_family(screen)) for screen_family in families[order]][order]

    by_family = zip(*tester.map_parallel(screen_target, targets, "Screening features"), strict=True)
    return [[feature for features in family for feature in features] for family in by_family]


def _weight_conditions(
    family: Sequence[Feature], sources: Sequence[Sequence[int]]
) -> list[Feature]:
    """Correct a further condition for the proposed pairs, since it is tested for no others."""
    proposed_count = len({(feature.source, feature.target) for feature in family})
    weight = max(MIN_CONDITION_WEIGHT, proposed_count / sum(map(len, sources)))
    return [replace(item, condition_weight=weight) if item.min_p_value else item for item in family]


def _compute_threshold(
    p_values: dict[Feature, float],
    sources: Sequence[Sequence[int]],
    known: Collection[tuple[int, int]],
    level: float,
) -> float:
    """Return one family's Benjamini-Hochberg threshold; the `known` pairs count as discoveries."""
    if not p_values:
        return -1.0
    size = len(next(iter(p_values)).key)
    hypotheses: dict[tuple[int, ...], float] = dict.fromkeys(known if size == 1 else (), 0.0)
    for feature, p_value in p_values.items():
        hypothesis = (*feature.key, feature.target)
        hypotheses[hypothesis] = min(p_value, hypotheses.get(hypothesis, 1.0))
    count = max(len(hypotheses), sum(comb(len(agents), size) for agents in sources))
    return compute_fdr_threshold(list(hypotheses.values()), level * len(hypotheses) / count)
