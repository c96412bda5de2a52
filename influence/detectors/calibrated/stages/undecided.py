"""The pairs that a log cannot decide, with the reasons."""

from collections.abc import Sequence

import numpy as np

from influence.detectors.calibrated.features.encoded_agent import EncodedAgent
from influence.detectors.calibrated.features.encoding import PREFIX_THEN_ALL
from influence.detectors.calibrated.pair_tester import Candidate, PairTester
from influence.detectors.calibrated.statistics.forecast import Forecast
from influence.graph import Undecided

MIN_STEPS = 10  # fewer are not tested at all
MIN_INFORMATIVE_STEPS = 30  # with fewer, the absence of an edge is uninformative
STEPS_PER_LEVEL = 3
MIN_INFORMATIVE_ENERGY = (
    50.0  # with less, even an effect of twice the noise's spread is often missed
)
MIN_STEP_FRACTION = 0.05  # of the steps


def summarise_undecided(
    undecided_pairs: list[Undecided], step_count: int, agent_count: int
) -> list[Undecided]:
    """Replace the entries for single pairs by one entry if the log is too small."""
    if agent_count < 2:
        return [Undecided(None, None, "untestable", "the log has fewer than two agents")]
    if step_count >= MIN_INFORMATIVE_STEPS:
        return undecided_pairs
    reason = (
        f"the log has only {step_count} steps. "
        f"Record at least {MIN_INFORMATIVE_STEPS}, better thousands"
    )
    remaining = [
        pair
        for pair in undecided_pairs
        if pair.kind == "ambiguous" or None in (pair.source, pair.target)
    ]
    return [Undecided(None, None, "untestable", reason), *remaining]


def report_competing_sources(
    tester: PairTester, edge: Candidate, competitor: Candidate
) -> Undecided:
    name = tester.names[competitor.source]
    return _report_ambiguous(
        tester, edge, f"it correlates so strongly with {name} that either may be the cause"
    )


def report_drift(tester: PairTester, edge: Candidate) -> Undecided:
    reason = (
        "the reward moves with the source's later choices too, which points to a persistent "
        "cause of both. Log that state, or the choices' probabilities"
    )
    return _report_ambiguous(tester, edge, reason)


def report_common_cause(tester: PairTester, source: int, target: int) -> Undecided:
    reason = (
        "an unlogged cause appears to affect both the source's choices and this reward, and the "
        "other agents' rewards do not suffice to separate it from an influence. Log that cause as "
        "a state column, or the choices' probabilities"
    )
    return Undecided(tester.names[source], tester.names[target], "ambiguous", reason)


def _report_ambiguous(tester: PairTester, edge: Candidate, reason: str) -> Undecided:
    return Undecided(tester.names[edge.source], tester.names[edge.target], "ambiguous", reason)


def report_predictable_source(source: EncodedAgent) -> Undecided:
    reason = (
        "its configuration never changes, or only predictably, so no effect can be attributed "
        "to it. Let it explore"
    )
    return Undecided(
        source.log.name,
        None,
        "untestable",
        reason if source.components else "it has no configuration",
    )


def check_exploration(source: EncodedAgent, forecasts: Sequence[Forecast]) -> list[Undecided]:
    """Report `source` if nearly all of its choices are predictable."""
    step_count = max(np.count_nonzero(forecast.encoding.values >= 0) for forecast in forecasts)
    min_energy = min(MIN_INFORMATIVE_ENERGY, MIN_STEP_FRACTION * step_count)
    if any(forecast.has_innovation_energy(min_energy) for forecast in forecasts):
        return []
    reason = (
        "nearly all of its choices are predictable from its state and its history, so an effect of "
        "them may be missed. Let it explore"
    )
    return [Undecided(source.log.name, None, "untestable", reason)]


def report_constant_reward(target: EncodedAgent) -> Undecided:
    reason = "its reward never varies" if np.isfinite(target.reward).any() else "it has no reward"
    return Undecided(None, target.log.name, "untestable", reason)


def check_shared_steps(
    tester: PairTester, pair: Candidate, forecasts: Sequence[Forecast]
) -> Undecided | None:
    """Report a pair that shares too few steps for a negative result to be informative."""
    source, target = pair.source, pair.target
    usable = tester.exclude_observed_steps(forecasts, source, [target])
    level_count = max(component.size for component in tester.agents[source].components)
    for rows in PREFIX_THEN_ALL:
        rewarded = np.isfinite(tester.agents[target].reward[rows])
        step_count = max(
            np.count_nonzero(rewarded & (forecast.encoding.values[rows] >= 0))
            for forecast in usable
        )
        if step_count >= max(MIN_INFORMATIVE_STEPS, STEPS_PER_LEVEL * level_count):
            return None
    reason = f"only {step_count} steps have both the source's configuration and the target's reward"
    if usable is not forecasts:
        reason = f"the target watches the source, and chose freely in only {step_count} steps"
    return Undecided(tester.names[source], tester.names[target], "untestable", reason)


def check_collinearity(tester: PairTester, pair: Candidate) -> Undecided | None:
    """Report a pair in which the target's configuration determines the source's."""
    source_encoding, target_encoding = (
        tester.agents[agent].configuration for agent in (pair.source, pair.target)
    )
    if source_encoding is None or target_encoding is None or target_encoding.position is not None:
        return None
    for rows in PREFIX_THEN_ALL:
        levels, cells = source_encoding.values[rows], target_encoding.values[rows]
        steps = (levels >= 0) & (cells >= 0)
        levels, cells = levels[steps], cells[steps]
        level_of_cell = np.zeros(target_encoding.size, dtype=np.int16)
        level_of_cell[cells] = levels
        if np.any(level_of_cell[cells] != levels):
            return None
    reason = "its configuration always goes with the target's own, so either may be the cause"
    return _report_ambiguous(tester, pair, reason)
