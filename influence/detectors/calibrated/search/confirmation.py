"""Confirmation: retest proposed features with the adjustments of the pairwise test."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from typing import NamedTuple

import numpy as np

from influence.detectors.calibrated.features.encoding import Encoding
from influence.detectors.calibrated.pair_tester import DECISIVE_P_VALUE, PairTester
from influence.detectors.calibrated.search.contrasts import shift_series
from influence.detectors.calibrated.search.feature import Feature
from influence.detectors.calibrated.search.screen import SharedInputs
from influence.detectors.calibrated.stages.conditioning import (
    MAX_CONDITIONING_SOURCES,
    MAX_WIDTH,
    build_conditioning_set,
)
from influence.detectors.calibrated.stages.confirmation import MIN_COMPETING_SCORE_RATIO
from influence.detectors.calibrated.statistics.forecast import (
    Forecast,
    compute_forecasts,
    is_testable,
)

MIN_ADJUSTMENT_GAIN = 1.1  # the factor by which the adjustments may raise a z-score
MAX_ADJUSTMENT_GAIN = 1.4
DECISIVE_SCORE = 6.0
MIN_COUPLING_SCORE = 4.0
PLACEBO_LEADS = 4
MIN_PLACEBO_SCORE = 2.0
MIN_GAP_SCORE = 2.5  # that the lags before a window would have had, if the effect included them
BIAS_FACTOR = 2.0  # times the placebo's score, bounds the bias


class Finding(NamedTuple):
    """A tested feature. `drifts` is set if a persistent cause could explain it."""

    feature: Feature
    p_value: float
    strength: float = 0.0
    drifts: bool = False


class TargetFindings(NamedTuple):
    """The confirmed features, and the pairs of features of which either may be the cause."""

    findings: list[Finding]
    competing: list[tuple[Feature, Feature]]


@dataclass(frozen=True)
class FeatureConfirmation:
    """Retests each feature against its p-value in `thresholds`."""

    shared: SharedInputs
    thresholds: Mapping[Feature, float]
    alpha: float

    @property
    def tester(self) -> PairTester:
        return self.shared.tester

    def confirm_features(self, features: Sequence[Feature]) -> TargetFindings:
        """Retest one target's `features`, from the weakest source to the strongest."""
        by_key: dict[tuple[int, ...], list[Feature]] = {}
        gain = self._estimate_adjustment_gain(features)
        for feature in sorted(features, key=lambda feature: -feature.score):
            if self._passes_pretest(feature, gain):
                by_key.setdefault(feature.key, []).append(feature)
        kept = {key: group[:1] for key, group in by_key.items()}
        findings: list[Finding] = []
        dropped: list[Feature] = []
        for key in reversed(by_key):
            kept[key] = []
            for feature in sorted(by_key[key], key=lambda feature: -feature.priority):
                covered = {variable for other in kept[key] for variable in other.variables}
                if covered.isdisjoint(feature.variables):
                    finding = self._test_feature(feature, _flatten_groups(kept))
                    if finding.p_value <= self.thresholds[feature]:
                        kept[key].append(feature)
                        findings.append(finding)
            if not kept[key]:
                dropped.insert(0, by_key[key][0])
        competing = [
            (feature, competitor)
            for feature in _flatten_groups(kept)
            for competitor in dropped[:MAX_CONDITIONING_SOURCES]
            if self._is_competitor(feature, competitor)
            and self._test_feature(feature, [competitor, *_flatten_groups(kept)]).p_value
            > self.alpha
        ]
        ambiguous = {feature for feature, _ in competing}
        return TargetFindings(
            [item for item in findings if item.feature not in ambiguous], competing
        )

    def _estimate_adjustment_gain(self, features: Sequence[Feature]) -> float:
        """Bound the factor by which removing the target's other effects raises a z-score."""
        known = self.shared.known.get(features[0].target, ())
        explained = sum(pair.score**2 for pair in known) / len(self.tester.timeline)
        explained += sum(feature.score**2 for feature in features) / len(self.shared.matrix.sample)
        return min(MIN_ADJUSTMENT_GAIN * (1 + explained), MAX_ADJUSTMENT_GAIN)

    def _passes_pretest(self, feature: Feature, gain: float) -> bool:
        """Score `feature` with its exact variance, which is much cheaper than the regressions."""
        tester = self.tester
        forecasts = feature.select_forecasts(tester, tester.get_forecasts(feature.source))
        score = feature.compute_score(
            tester, self._shift_forecasts(forecasts, feature.lag), feature.outcome.series
        )
        return feature.compute_p_value(gain * score) <= self.thresholds[feature]

    def _is_competitor(self, feature: Feature, other: Feature) -> bool:
        sources, other_sources = {*feature.key} - {*other.key}, {*other.key} - {*feature.key}
        return (
            type(other) is type(feature)
            and other.score >= MIN_COMPETING_SCORE_RATIO * feature.score
            and any(
                source in sources
                and any(
                    agent in other_sources for agent, _ in self._get_coupled_variables(source, name)
                )
                for source, name in feature.variables
            )
        )

    def _get_coupled_variables(self, source: int, component: str) -> set[tuple[int, str]]:
        return self.shared.compute_once(_find_coupled_variables, source, component)

    def _select_related_features(
        self, feature: Feature, others: Sequence[Feature]
    ) -> list[Feature]:
        """Omit the `others` that could only reduce the noise of a decisive `feature`."""
        others = [other for other in others if other is not feature]
        if feature.score >= DECISIVE_SCORE and not feature.spans_steps:
            coupled = set().union(*starmap(self._get_coupled_variables, feature.variables))
            coupled -= {*feature.variables}
            others = [
                other
                for other in others
                if other.spans_steps
                or other.lag != feature.lag
                or not coupled.isdisjoint(other.variables)
            ]
        # Features that share a source come first, since one of them may explain this one.
        return sorted(others, key=lambda other: set(other.key).isdisjoint(feature.key))

    def _test_feature(self, feature: Feature, others: Sequence[Feature]) -> Finding:
        tester, source = self.tester, feature.source
        known = [
            pair
            for pair in self.shared.known.get(feature.target, ())
            if pair.source not in feature.key
        ]
        watchers = [
            *tester.get_conditioning_agents(feature.target, feature.lag, known),
            *feature.key[1:],
        ]
        forecasts = tester.exclude_observed_steps(
            feature.select_forecasts(tester, tester.get_forecasts(source)),
            source,
            [agent for agent in watchers if agent != source],
        )
        source_covariates, target_covariates = self._build_covariates(feature, others)
        adjusted = feature.adjust_forecasts(tester, forecasts, source_covariates)
        if not is_testable(adjusted):
            return Finding(feature, 1.0)
        series, response = feature.outcome.fit_response(
            feature.get_target(tester), tester.timeline, target_covariates
        )
        score = feature.compute_score(tester, adjusted, series)
        p_value = feature.compute_p_value(score)
        if p_value > self.thresholds[feature]:
            return Finding(feature, p_value)
        bias = self._estimate_bias(feature, score)
        drifts = feature.compute_p_value(max(0, abs(score) - bias)) > self.thresholds[feature]
        return Finding(
            feature, p_value, feature.estimate_strength(tester, adjusted, response), drifts
        )

    def _build_covariates(
        self, feature: Feature, others: Sequence[Feature]
    ) -> tuple[list[Encoding], list[Encoding]]:
        """Return what to remove from the source's innovations, and what from the outcome."""
        tester, target = self.tester, feature.target
        known = self.shared.known.get(target, ())
        unrelated = [pair for pair in known if pair.source not in feature.key]
        main_effects, own_interactions = build_conditioning_set(
            tester, target, unrelated, DECISIVE_P_VALUE
        )
        shared = [*main_effects, *feature.get_controls(tester)]
        shared += tester.apply_lag(tester.agents[feature.source].state, feature.lag)
        outcome_only = [*own_interactions, *feature.get_main_effects(tester)]
        is_joint = len(feature.key) > 1
        if is_joint and target not in feature.key:
            related = [pair for pair in known if pair.source in feature.key]
            outcome_only += build_conditioning_set(
                tester, target, related, DECISIVE_P_VALUE
            ).interactions

        others = self._select_related_features(feature, others)
        width = 0
        for other in others[:MAX_CONDITIONING_SOURCES]:
            covariates = other.get_covariates(tester)
            if (width := width + sum(encoding.width for encoding in covariates)) > MAX_WIDTH:
                break
            if set(other.variables).isdisjoint(feature.variables):
                shared += covariates
            elif is_joint and other.key != feature.key:
                outcome_only += covariates

        agents = {agent for other in others for agent in other.key} | {
            pair.source for pair in known
        }
        variables = self._get_coupled_variables(*feature.variables[0])
        coupled = sorted({agent for agent, _ in variables} & agents - {*feature.key})
        proxies = [
            encoding
            for agent in coupled[:MAX_CONDITIONING_SOURCES]
            for encoding in tester.apply_lag(tester.agents[agent].components, feature.lag)
        ]
        return [*shared, *proxies], [*shared, *outcome_only]

    def _estimate_bias(self, feature: Feature, score: float) -> float:
        """Bound the score that a persistent cause adds, from choices made after the outcome."""
        tester, source = self.tester, self.tester.agents[feature.source]
        forecasts = tester.get_forecasts(feature.source)
        if not feature.has_placebo or all(
            item.logged or item.weights is not None for item in forecasts
        ):
            return 0.0
        # The source's own reward reveals the cause, and would remove it from the later innovations.
        later = compute_forecasts(
            replace(source, reward=np.zeros_like(source.reward)), tester.timeline
        )
        later = feature.select_forecasts(tester, later)
        scores = [
            feature.compute_score(
                tester, self._shift_forecasts(later, -lead), feature.outcome.series
            )
            for lead in range(feature.width, feature.width + PLACEBO_LEADS)
        ]
        placebo = np.sign(score) * np.mean(scores)
        independent_count = max(1, PLACEBO_LEADS / feature.width)  # wide windows overlap
        is_evident = placebo * np.sqrt(independent_count) >= MIN_PLACEBO_SCORE
        # A persistent cause imitates a window that starts at once, and its placebo is weak.
        is_suspect = abs(score) * np.sqrt(feature.lag / feature.width) < MIN_GAP_SCORE
        is_suspect &= feature.lag < feature.width / 4
        return float(BIAS_FACTOR * max(placebo, 0) * (is_evident or is_suspect))

    def _shift_forecasts(self, forecasts: Sequence[Forecast], lag: int) -> list[Forecast]:
        """Delay `forecasts` by `lag` steps, or advance them if it is negative."""
        offsets = self.tester.timeline.segment_offsets
        return [
            forecast.roll_steps(
                lag,
                replace(
                    forecast.encoding,
                    values=shift_series(forecast.encoding.values + 1, lag, offsets) - 1,
                ),
            )
            for forecast in forecasts
        ]


def _find_coupled_variables(
    shared: SharedInputs, source: int, component: str
) -> set[tuple[int, str]]:
    """Find the (source, component) pairs whose innovations correlate with those of `component`."""
    matrix = shared.matrix
    rows = [
        row
        for row in np.flatnonzero(matrix.sources == source)
        if matrix.contrasts[row].component == component
    ]
    sums = np.abs(matrix.values @ matrix.values[rows].T).max(axis=1, initial=0)
    is_coupled = sums > MIN_COUPLING_SCORE * np.sqrt(len(matrix.sample))
    return {(contrast.source, contrast.component) for contrast in matrix.contrasts[is_coupled]}


def _flatten_groups(groups: Mapping[tuple[int, ...], Sequence[Feature]]) -> list[Feature]:
    return [feature for group in groups.values() for feature in group]
