"""Merge the confirmed features into the result of the pairwise test."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from influence.detectors.calibrated.pair_tester import DECISIVE_P_VALUE, Candidate
from influence.detectors.calibrated.search.confirmation import Finding
from influence.detectors.calibrated.search.feature import Feature
from influence.detectors.calibrated.search.screen import SharedInputs
from influence.detectors.calibrated.stages import undecided
from influence.graph import Edge, Interaction, Undecided


class SearchResult(NamedTuple):
    """The edges, sorted by target and p-value; the interactions; and the undecided pairs."""

    edges: list[Edge]
    interactions: list[Interaction]
    undecided: list[Undecided]


class ResultBuilder:
    """Decides which features may change the `pairwise` result, and applies them."""

    def __init__(
        self, shared: SharedInputs, pairwise: SearchResult, coupled: Collection[int]
    ) -> None:
        self._tester, self._sources, self._names = (
            shared.tester,
            shared.sources,
            shared.tester.names,
        )
        self._pairwise, self._coupled = pairwise, coupled
        # The p-value of each known pair; the edges are sorted with the smallest first.
        self._known = {(edge.source, edge.target): edge.p_value for edge in pairwise.edges[::-1]}
        self._ambiguous = {(entry.source, entry.target) for entry in pairwise.undecided}

    def is_eligible(self, feature: Feature) -> bool:
        """Return whether `feature` could add to the result."""
        if any(self._is_confounded(feature, source, feature.target) for source in feature.key):
            return False
        is_known = (self._names[feature.source], self._names[feature.target]) in self._known
        if not is_known or feature.annotates or len(feature.key) > 1:
            return True
        return self._supersedes_edge(feature, feature.compute_p_value(feature.score))

    def build_result(
        self, findings: Sequence[Finding], competing: Sequence[tuple[Feature, Feature]]
    ) -> SearchResult:
        """Add `findings`, and report the `competing` features as ambiguous."""
        reports = [
            undecided.report_competing_sources(self._tester, pair, competitor)
            for features in competing
            for feature, other in (features, features[::-1])
            for pair, competitor in product(_list_pairs(feature), _list_pairs(other))
            if competitor.source not in feature.key
        ]
        confirmed = []
        for finding in findings:
            if confounded := self._report_confounding(finding):
                reports += confounded
            else:
                confirmed.append(finding)
        edges = self._merge_edges(confirmed)
        entries = {(entry.source, entry.target): entry for entry in reports}
        decided = self._ambiguous | self._known.keys()
        new_entries = [entry for pair, entry in entries.items() if pair not in decided]
        added = {(edge.source, edge.target) for edge in edges} - self._known.keys()
        return SearchResult(
            edges,
            self._build_interactions(confirmed),
            [
                entry
                for entry in self._pairwise.undecided + new_entries
                if (entry.source, entry.target) not in added
            ],
        )

    def _supersedes_edge(self, feature: Feature, p_value: float) -> bool:
        """Return whether `feature` has twice the evidence of a marginal or earlier known edge."""
        known = self._known.get((self._names[feature.source], self._names[feature.target]))
        if known is None or len(feature.key) > 1:
            return False
        is_distinct = known > DECISIVE_P_VALUE or feature.lag >= len(self._tester.lags)
        is_distinct |= "relation" in feature.get_edge_fields()
        return is_distinct and p_value < known**2

    def _is_confounded(self, feature: Feature, source: int, target: int) -> bool:
        """A cause that only one source follows cannot imitate a role of state or of a partner."""
        is_ambiguous = (self._names[source], self._names[target]) in self._ambiguous
        is_specific = len(feature.key) > 1 or feature.annotates
        return is_ambiguous and (source in self._coupled or not is_specific)

    def _report_confounding(self, finding: Finding) -> list[Undecided]:
        """Report the pairs of `finding` if an unlogged cause could explain it."""
        tester, pairs, key = self._tester, _list_pairs(finding.feature), finding.feature.key
        if finding.drifts:
            return [undecided.report_drift(tester, pair) for pair in pairs]
        # Two followers of a cause together reveal its square, which no linear correction removes.
        if (
            len(key) > 1
            and tester.has_common_causes
            and all(agent in self._coupled for agent in key)
        ):
            return [
                undecided.report_common_cause(tester, pair.source, pair.target) for pair in pairs
            ]
        return []

    def _merge_edges(self, findings: Sequence[Finding]) -> list[Edge]:
        """Add an edge per new pair and component, and describe the known edges further."""
        names = self._names
        superseding = {
            (names[feature.source], component, names[feature.target])
            for feature, p_value, _, _ in findings
            if self._supersedes_edge(feature, p_value)
            for _, component in feature.variables
        }
        superseded = {(source, target) for source, _, target in superseding}
        merged = {
            edge.key: edge
            for edge in self._pairwise.edges
            if (edge.source, edge.target) not in superseded
            or (edge.key not in superseding and (edge.p_value or 0) <= DECISIVE_P_VALUE)
        }
        ranked = sorted(findings, key=lambda finding: (-finding.feature.priority, finding.p_value))
        for feature, p_value, strength, _ in ranked:
            fields: dict[str, Any] = {"lag": feature.lag} | feature.get_edge_fields()
            reported_p_value = max(p_value, feature.min_p_value)
            for target, (source, component) in product(feature.targets, feature.variables):
                if source not in self._sources[target] or self._is_confounded(
                    feature, source, target
                ):
                    continue
                key = names[source], component, names[target]
                is_known = (names[source], names[target]) in self._known
                if not is_known or self._supersedes_edge(feature, p_value):
                    edge = Edge(
                        *key, feature.lag, strength, reported_p_value, source in self._coupled
                    )
                    merged.setdefault(key, replace(edge, **fields))
                elif feature.annotates and key in merged and merged[key].lag >= feature.lag:
                    merged[key] = replace(replace(merged[key], **fields), lag=merged[key].lag)
        indices = {name: index for index, name in enumerate(names)}
        return sorted(merged.values(), key=lambda edge: (indices[edge.target], edge.p_value))

    def _build_interactions(self, findings: Sequence[Finding]) -> list[Interaction]:
        ranked = sorted(
            (target, p_value, feature.key, strength)
            for feature, p_value, strength, _ in findings
            if len(feature.key) == 2
            for target in feature.targets
            if all(source == target or source in self._sources[target] for source in feature.key)
        )
        names = self._names
        return [
            Interaction((names[key[0]], names[key[1]]), names[target], strength, p_value)
            for target, p_value, key, strength in ranked
        ]


def _list_pairs(feature: Feature) -> list[Candidate]:
    """Return the feature's pairs in the form that the reports take."""
    sources = (source for source in feature.key if source != feature.target)
    return [Candidate(source, feature.target, 1.0, feature.score, (), ()) for source in sources]
