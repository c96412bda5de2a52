"""Screening: a p-value for each pair that can be tested."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from influence.detectors.calibrated.pair_tester import (
    DECISIVE_P_VALUE,
    Candidate,
    PairRequest,
    PairTester,
)
from influence.detectors.calibrated.stages import undecided
from influence.detectors.calibrated.stages.conditioning import (
    MAX_CONDITIONING_SOURCES,
    build_conditioning_set,
)
from influence.detectors.calibrated.stages.coupling import Signature, compute_signature
from influence.detectors.calibrated.statistics.forecast import Forecast, is_testable
from influence.detectors.calibrated.statistics.scoring import StratifiedResponses
from influence.graph import Undecided

MIN_DOMINANT_FRACTION = 0.25  # of the reward's variance, estimated as z² per step
MAX_WIDTH = 200  # regressors; effects that need more are costly to fit, and fitted too poorly
BATCH_SIZE = 32  # targets whose adjusted responses are held at once


class Screening(NamedTuple):
    """The tested pairs, the untestable pairs, and each agent's signature."""

    tested: list[Candidate]
    undecided: list[Undecided]
    signatures: list[Signature]


class AdjustedTarget(NamedTuple):
    """A target's dominant sources, and its responses without their effects."""

    dominant: list[Candidate]
    responses: StratifiedResponses


def screen_pairs(tester: PairTester, sources: Sequence[Sequence[int]]) -> Screening:
    """Test each target's `sources`, grouped by source, so that each forecast is computed once."""
    agents = range(len(sources))
    targets: list[list[int]] = [[] for _ in agents]
    undecided_pairs = []
    for target in agents:
        if sources[target] and not tester.agents[target].scale:
            undecided_pairs.append(undecided.report_constant_reward(tester.agents[target]))
        else:
            for source in sources[target]:
                targets[source].append(target)
    screenings = tester.map_parallel(
        lambda batch: _screen_sources(tester, batch, targets),
        tester.batch_sources(agents),
        "Screening pairs",
    )
    groups = [
        *group_by_target(
            candidate for screening in screenings for candidate in screening.tested
        ).values()
    ]
    batches = (groups[start : start + BATCH_SIZE] for start in range(0, len(groups), BATCH_SIZE))
    return Screening(
        [candidate for batch in batches for candidate in _rescreen_targets(tester, batch)],
        undecided_pairs
        + [undecided_pair for screening in screenings for undecided_pair in screening.undecided],
        [signature for screening in screenings for signature in screening.signatures],
    )


def group_by_target(candidates: Iterable[Candidate]) -> dict[int, list[Candidate]]:
    """Group `candidates` by target, in order of increasing p-value."""
    groups = defaultdict(list)
    for candidate in sorted(
        candidates, key=lambda candidate: (candidate.target, candidate.p_value, -candidate.score)
    ):
        groups[candidate.target].append(candidate)
    return dict(groups)


def _screen_sources(
    tester: PairTester, batch: Sequence[int], targets: Sequence[Sequence[int]]
) -> Screening:
    forecasts = {source: tester.get_forecasts(source) for source in batch}
    entries: dict[int, list[Undecided]] = {source: [] for source in batch}
    requests = []
    for source in batch:
        agent = tester.agents[source]
        if targets[source] and not is_testable(forecasts[source]):
            entries[source].append(undecided.report_predictable_source(agent))
        elif targets[source]:
            entries[source] += undecided.check_exploration(agent, forecasts[source])
            requests += [
                PairRequest(source, target, tester.responses[target]) for target in targets[source]
            ]
    tested = tester.test_pairs(forecasts, requests)
    for pair in tested:
        entry = undecided.check_shared_steps(tester, pair, forecasts[pair.source])
        if entry := entry or undecided.check_collinearity(tester, pair):
            entries[pair.source].append(entry)
    return Screening(
        tested,
        [entry for source in batch for entry in entries[source]],
        [_compute_free_signature(tester, source, forecasts[source]) for source in batch],
    )


def _compute_free_signature(
    tester: PairTester, source: int, forecasts: Sequence[Forecast]
) -> Signature:
    """Omit an observer's greedy steps, which follow other agents without any unlogged cause."""
    log = tester.agents[source].log
    if log.watches and log.explored is not None and not log.has_all_probabilities:
        forecasts = [forecast.select_steps(log.explored) for forecast in forecasts]
    return compute_signature(forecasts, len(tester.timeline))


def _rescreen_targets(tester: PairTester, groups: Sequence[list[Candidate]]) -> list[Candidate]:
    """Where some sources dominate a reward, retest the others without their effects."""
    adjusted_targets = tester.map_parallel(
        lambda group: _remove_dominant_effects(tester, group), groups, "Removing dominant effects"
    )
    retests = defaultdict(list)
    for group, adjusted_target in zip(groups, adjusted_targets, strict=True):
        if adjusted_target:
            for original in group[len(adjusted_target.dominant) :]:
                retests[original.source].append((original, adjusted_target))

    def retest_sources(batch: Sequence[int]) -> dict[Candidate, Candidate]:
        pairs = [pair for source in batch for pair in retests[source]]
        results = tester.test_pairs(
            {source: tester.get_forecasts(source) for source in batch},
            [
                PairRequest(original.source, original.target, responses, dominant)
                for original, (dominant, responses) in pairs
            ],
        )
        return {
            original: replace(retested, p_value=2 * retested.p_value)
            for (original, _), retested in zip(pairs, results, strict=True)
            if 2 * retested.p_value < original.p_value
        }

    results = tester.map_parallel(
        retest_sources, tester.batch_sources(sorted(retests)), "Screening pairs"
    )
    improved = dict(item for result in results for item in result.items())
    return [improved.get(original, original) for group in groups for original in group]


def _remove_dominant_effects(
    tester: PairTester, candidates: list[Candidate]
) -> AdjustedTarget | None:
    dominant = [
        candidate
        for candidate in candidates[:MAX_CONDITIONING_SOURCES]
        if candidate.p_value <= DECISIVE_P_VALUE
    ]
    explained = sum(candidate.score**2 for candidate in dominant)
    if len(dominant) == len(candidates) or explained < MIN_DOMINANT_FRACTION * len(tester.timeline):
        return None
    target = candidates[0].target
    main_effects, interactions = build_conditioning_set(tester, target, dominant, DECISIVE_P_VALUE)
    if sum(encoding.width for encoding in main_effects + interactions) > MAX_WIDTH:
        return None
    return AdjustedTarget(dominant, tester.build_responses(target, main_effects + interactions))
