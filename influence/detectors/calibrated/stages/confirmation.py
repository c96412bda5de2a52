"""Confirmation: retest each candidate given the target's other candidates, to remove proxies."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from influence.detectors.calibrated.pair_tester import DECISIVE_P_VALUE, Candidate, PairTester
from influence.detectors.calibrated.stages import undecided
from influence.detectors.calibrated.stages.conditioning import (
    MAX_CONDITIONING_SOURCES,
    build_conditioning_set,
)
from influence.detectors.calibrated.stages.coupling import is_followed
from influence.detectors.calibrated.statistics.adjustment import adjust_forecasts
from influence.detectors.calibrated.statistics.forecast import Forecast, is_persistent, is_testable
from influence.graph import Undecided

MAX_MEDIATORS = 4
MIN_PRETEST_SOURCES = 4  # from this many sources, a correlation test is cheaper than a fit
MIN_COMPETING_SCORE_RATIO = 0.6  # a much weaker candidate is not a competing explanation
MIN_PREFIX_STEPS, MAX_PREFIX_FRACTION = 5000, 0.4
MIN_PREFIX_SCORE = 15.0  # that screening implies for a prefix, for a test of it to be worthwhile
CONCLUSIVE_P_VALUE = 1e-20  # on a prefix; the additional test adds this to the error probability


class ConfirmationResult(NamedTuple):
    """The confirmed candidates, with their final p-values and lags, and the ambiguous pairs."""

    confirmed: list[Candidate]
    ambiguous: list[Undecided]


@dataclass(frozen=True)
class Confirmation:
    """Retests candidates against the p-value `threshold`.

    `coupled` lists the sources with correlated innovations. `near_misses` maps each target to the
    pairs that narrowly missed the threshold.
    """

    tester: PairTester
    threshold: float
    alpha: float
    coupled: Collection[int]
    near_misses: Mapping[int, Sequence[Candidate]]
    _prefixes: dict[int, PairTester] = field(default_factory=dict)

    def confirm_candidates(self, candidates: Sequence[Candidate]) -> ConfirmationResult:
        """Retest one target's `candidates`, which are sorted by p-value, from last to first."""
        kept = list(candidates)
        dropped: list[Candidate] = []
        for index in reversed(range(len(kept))):
            if candidate := self._retest_candidate(kept[index], kept[:index] + kept[index + 1 :]):
                kept[index] = candidate
            else:
                dropped.insert(0, kept.pop(index))
        confirmed, ambiguous = [], {}
        for candidate in kept:
            competitors = self._find_competing_candidates(candidate, kept, dropped)
            if not competitors:
                confirmed.append(candidate)
            for competitor in competitors:
                ambiguous[candidate] = undecided.report_competing_sources(
                    self.tester, candidate, competitors[0]
                )
                ambiguous[competitor] = undecided.report_competing_sources(
                    self.tester, competitor, candidate
                )
        return ConfirmationResult(confirmed, list(ambiguous.values()))

    def _retest_candidate(
        self, candidate: Candidate, others: Sequence[Candidate]
    ) -> Candidate | None:
        """Return the candidate from its first lag that is significant given `others`, or None."""
        for lag in candidate.get_significant_lags(self.threshold):
            p_value = self._compute_conditional_p_value(candidate, lag, others)
            if p_value <= self.threshold:
                index = candidate.lags.index(lag)
                screening_p_value = candidate.lag_p_values[index] if index else candidate.p_value
                return replace(
                    candidate,
                    p_value=max(screening_p_value, p_value),
                    lags=candidate.lags[index:],
                    lag_p_values=candidate.lag_p_values[index:],
                )
        return None

    def _find_competing_candidates(
        self, candidate: Candidate, kept: Sequence[Candidate], dropped: Sequence[Candidate]
    ) -> list[Candidate]:
        """Find the `dropped` candidates given which `candidate` is not significant either."""
        others = [other for other in kept if other is not candidate]
        comparable = [
            other for other in dropped if other.score >= MIN_COMPETING_SCORE_RATIO * candidate.score
        ]
        return [
            competitor
            for competitor in comparable[:MAX_CONDITIONING_SOURCES]
            if self._compute_conditional_p_value(
                candidate, candidate.lags[0], [competitor, *others]
            )
            > self.alpha
        ]

    def _compute_conditional_p_value(
        self, candidate: Candidate, lag: int, others: Sequence[Candidate]
    ) -> float:
        """Test the candidate's effect at `lag`, conditional on the effects of `others`."""
        tester, source, target = self.tester, candidate.source, candidate.target
        # A lagged effect may be mediated by an agent that narrowly missed the threshold.
        mediators = [other for other in self.near_misses.get(target, ()) if other.lags[0] < lag]
        others = [*others, *mediators[:MAX_MEDIATORS]]
        forecasts = tester.get_forecasts(source)
        conditioning_agents = tester.get_conditioning_agents(target, lag, others)
        unobserved = tester.exclude_observed_steps(forecasts, source, conditioning_agents)
        if (
            lag == 0
            and all(forecast.logged for forecast in forecasts)
            and source not in self.coupled
            and not is_followed(unobserved, [tester.agents[agent] for agent in conditioning_agents])
        ):  # An unobserved random draw is independent of all covariates and needs no adjustment.
            if unobserved is forecasts:
                return 0.0
            return tester.compute_p_value(tester.responses[target], unobserved, lag)

        related = self._select_related_candidates(candidate, unobserved, lag, others)
        if step_count := self._choose_prefix_length(candidate):
            if step_count not in self._prefixes:
                self._prefixes[step_count] = tester.select_prefix(step_count)
            prefix = [forecast.select_prefix(step_count) for forecast in unobserved]
            p_value = self._test_adjusted_pair(
                self._prefixes[step_count], candidate, prefix, lag, related
            )
            if p_value <= CONCLUSIVE_P_VALUE:
                return 0.0
        return self._test_adjusted_pair(tester, candidate, unobserved, lag, related)

    def _choose_prefix_length(self, candidate: Candidate) -> int | None:
        """Return a number of first steps that should confirm `candidate`, if those are few."""
        total, step_count = len(self.tester.timeline), MIN_PREFIX_STEPS
        while self.tester.supports_approximation and step_count <= MAX_PREFIX_FRACTION * total:
            if candidate.score**2 * step_count / total >= MIN_PREFIX_SCORE**2:
                return step_count
            step_count *= 2
        return None

    def _test_adjusted_pair(
        self,
        tester: PairTester,
        candidate: Candidate,
        forecasts: Sequence[Forecast],
        lag: int,
        others: Sequence[Candidate],
    ) -> float:
        """Remove the effects of `others` from the innovations and the reward, and test the rest."""
        source, target = tester.agents[candidate.source], candidate.target
        main_effects, interactions = build_conditioning_set(tester, target, others, self.threshold)
        main_effects += tester.apply_lag(source.state, lag)
        adjusted = adjust_forecasts(
            forecasts, lag, tester.agents[target], main_effects, tester.timeline
        )
        if not is_testable(adjusted):
            return 1.0
        if main_effects or tester is not self.tester:
            responses = tester.build_responses(target, main_effects + interactions)
        else:
            responses = tester.responses[target]
        return tester.compute_p_value(responses, adjusted, 0)

    def _select_related_candidates(
        self,
        candidate: Candidate,
        forecasts: Sequence[Forecast],
        lag: int,
        others: Sequence[Candidate],
    ) -> Sequence[Candidate]:
        """Omit from `others` a group that is uncorrelated with a decisive `candidate`."""
        same_lag = [other for other in others[:MAX_CONDITIONING_SOURCES] if other.lags[0] == lag]
        if (
            len(same_lag) < (1 if forecasts[0].is_memoryless else MIN_PRETEST_SOURCES)
            or candidate.p_value > DECISIVE_P_VALUE
            or candidate.dominant_sources
        ):
            return others
        agents = [self.tester.agents[other.source] for other in same_lag]
        # Held choices can leave persistent forecast errors, which mimic any other held effect.
        is_held = any(not forecast.logged and is_persistent(forecast) for forecast in forecasts)
        if is_held or is_followed(forecasts, agents):
            return others
        return [other for other in others if other.lags[0] != lag]
