"""The history of each edge in a run: when it was detected, and whether a learner uses it."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from influence.estimates import EdgeKey
from influence.log import Name
from learners.controller.runtime import STRATEGIES
from scenarios import ControllerRun

if TYPE_CHECKING:
    from influence.explorer.edges import EdgeStatus

_CYCLE_REASON = "they would wait for each other"
_CYCLE_EXPLANATION = "the source already waits for the target's choice, so it would be a cycle"


def get_event_key(event: dict[str, Any]) -> EdgeKey:
    return event["source"], event["component"], event["target"]


def collect_pairs(keys: Iterable[EdgeKey]) -> set[tuple[Name, Name]]:
    return {(source, target) for source, _, target in keys}


class EdgeHistories:
    """Combines a run's rounds of detection, its final graph, its events and its true edges.

    Attributes:
        final: The edges of the final graph.
        detection_steps: For each edge that a round detected, the step count at the first.
        adoption_steps: For each edge that a learner uses at the end, the step of its adoption.
        true_keys: The true edges, or None if they are unknown.
    """

    def __init__(self, run: ControllerRun) -> None:
        self.run, self.learner = run, run.controller.settings.learner
        self.scheduler = run.controller.scheduler
        self.final = {edge.key: edge for edge in run.graph.edges}
        self.adoption_steps = {get_event_key(entry): entry["step"] for entry in run.expansions}
        self.last_events = {get_event_key(event): event for event in run.events}
        self.detection_steps = dict(self.scheduler.detection_steps)
        # Older saved runs lack the record, but each of their adoptions followed a detection.
        self.is_recorded = bool(self.detection_steps) or not self.scheduler.detected_pairs
        if not self.is_recorded:
            self.detection_steps = {get_event_key(e): e["step"] for e in reversed(run.events)}
        self.true_keys = (
            None if run.true_edges is None else dict.fromkeys(edge.key for edge in run.true_edges)
        )
        self.true_pairs = collect_pairs(self.true_keys or ())
        self._adopted_links = {*map(frozenset, collect_pairs(self.adoption_steps))}

    def list_keys(self) -> list[EdgeKey]:
        """Return every edge that was detected, is in use or is true."""
        return [*self.final | self.detection_steps | self.adoption_steps | (self.true_keys or {})]

    def get_status(self, key: EdgeKey) -> EdgeStatus:
        if key in self.final:
            return "detected"
        if key in self.detection_steps:
            return "earlier"
        return "given" if key in self.adoption_steps else "missed"

    def count_true_pairs(self) -> Counter[str]:
        """Count the true pairs that are "detected" at the end, only "earlier", or "missed"."""
        final, earlier = collect_pairs(self.final), collect_pairs(self.detection_steps)
        return Counter(
            "detected" if pair in final else "earlier" if pair in earlier else "missed"
            for pair in self.true_pairs
        )

    def describe_truth(self, key: EdgeKey) -> str:
        if self.true_keys is None:
            return ""
        if key in self.true_keys:
            return "yes"
        return "no, but the pair is" if (key[0], key[2]) in self.true_pairs else "no"

    def describe_detection(self, key: EdgeKey) -> str:
        if (step := self.detection_steps.get(key)) is not None:
            return f"{'at' if self.is_recorded else 'by'} step {step:,}"
        if key not in self.final:
            return "never" if self.is_recorded else "not recorded"
        return "at the end" if self.is_recorded else "by the end"

    @cached_property
    def _tested_pairs(self) -> set[tuple[Name, Name]]:
        return self.scheduler.get_next_pairs()

    @cached_property
    def _undecided_reasons(self) -> dict[tuple[Any, Any], str]:
        return {(entry.source, entry.target): entry.reason for entry in self.run.graph.undecided}

    @cached_property
    def _final_pairs(self) -> set[tuple[Name, Name]]:
        return collect_pairs(self.final)

    def describe_final(self, key: EdgeKey) -> str:
        """Return whether the final graph has the edge and, if it does not, why."""
        source, _, target = key
        if key in self.final:
            return "yes"
        if (source, target) in self._final_pairs:
            return "no, it has only other components of the pair"
        if (source, target) not in self._tested_pairs:
            return "no, the pair was not tested then"
        for pattern in ((source, target), (source, None), (None, target), (None, None)):
            if reason := self._undecided_reasons.get(pattern):
                return f"undecided: {reason}"
        return "no, too little evidence in its steps"

    def describe_use(self, key: EdgeKey) -> str:
        """Return whether a learner uses the edge at the end and, if none does, why."""
        source, _, target = key
        if key in self.adoption_steps:
            return f"yes, since step {self.adoption_steps[key]:,}"
        if self.learner == "coordinated" and frozenset((source, target)) in self._adopted_links:
            return "yes, through the link between the two agents"
        if key in self.last_events:
            return f"no, it was adopted, then removed at step {self.last_events[key]['step']:,}"
        if self.learner not in STRATEGIES:
            return f"no, {self.learner} ignores the graph"
        if self.learner == "apriori":
            return "no, apriori adopts only some of the edges that are known in advance"
        if self.get_status(key) == "missed":
            return "no, it was not detected"
        if key not in self.detection_steps and self.is_recorded:
            return "no, it was detected only after the last round"
        if self.learner == "coordinated":
            return "no, the two agents were not linked after the last round"
        if reason := self.run.controller.pool.state_spaces.get_rejection_reason(*key):
            return f"no, {_CYCLE_EXPLANATION if reason == _CYCLE_REASON else reason}"
        return "no, a learner adopts one component per round, and others ranked higher"
