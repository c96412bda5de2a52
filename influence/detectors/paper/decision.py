"""The paper's four decision rules, which select edges from scores."""

from dataclasses import dataclass
from typing import NamedTuple

from influence.detectors.paper.scoring import Scores
from influence.errors import InputError
from influence.validation import require_choice, require_integer, require_number

RULE_PARAMETERS = {
    "factor": "factor",
    "threshold": "threshold",
    "ranking": "top",
    "p_value": "alpha",
}
PAPER_FACTOR = 2.0


class Candidate(NamedTuple):
    source: int
    component: str
    lag: int
    scores: Scores


@dataclass(frozen=True)
class DecisionRule:
    """A key of RULE_PARAMETERS and its parameter's value: the factor, threshold, count or α."""

    name: str
    value: float

    @classmethod
    def from_options(
        cls, decide: str | None, alpha: float, **parameters: float | None
    ) -> DecisionRule:
        """Build the rule named by `decide`, or else the rule whose parameter is set."""
        set_parameters = {key: value for key, value in parameters.items() if value is not None}
        implied = [rule for rule, key in RULE_PARAMETERS.items() if key in set_parameters]
        name = require_choice("decide", decide or [*implied, "factor"][0], RULE_PARAMETERS)
        if unused := set(set_parameters) - {RULE_PARAMETERS[name]}:
            raise InputError(f"{unused.pop()} has no meaning with decide={name!r}. Omit it.")
        if name == "factor":
            return cls(
                name, require_number("factor", set_parameters.get("factor", PAPER_FACTOR), 0)
            )
        if name == "ranking":
            return cls(name, require_integer("top", set_parameters.get("top", 1), 1))
        if name == "p_value":
            return cls(name, alpha)
        if not set_parameters:
            raise InputError("decide='threshold' needs a threshold, on the measure's scale.")
        return cls(name, require_number("threshold", set_parameters["threshold"], 0))

    @property
    def keyword(self) -> str:
        return RULE_PARAMETERS[self.name]

    def get_notional_count(self, requested: int | None, step_count: int) -> int:
        """Return the number of notional agents to draw."""
        if self.name == "p_value":
            min_count = int(1 / self.value - 1e-9)  # a smaller count cannot give p <= α
            return require_integer(
                "notional", max(99, min_count) if requested is None else requested, min_count, 10**6
            )
        if requested is not None:
            return require_integer("notional", requested, 1, 10**6)
        # A single notional agent is a noisy baseline on a short log, where more are cheap.
        return max(1, min(20, 10_000 // max(1, step_count))) if self.name == "factor" else 0

    def compute_margin(self, scores: Scores) -> float:
        """Return the value by which candidates are ranked."""
        baseline = scores.notional.mean() if self.name in ("factor", "p_value") else 0.0
        return float(scores.real - baseline)

    def select_candidates(self, candidates: list[Candidate]) -> list[Candidate]:
        """Return the accepted candidates of one target, the strongest first."""
        ranked = sorted(candidates, key=lambda candidate: -self.compute_margin(candidate.scores))
        if self.name == "ranking":
            return [
                candidate for candidate in ranked[: int(self.value)] if candidate.scores.real > 0
            ]
        if self.name == "threshold":
            return [candidate for candidate in ranked if candidate.scores.real > self.value]
        if self.name == "factor":
            return [
                candidate
                for candidate in ranked
                if candidate.scores.real > self.value * candidate.scores.notional.mean()
            ]
        ranked.sort(key=lambda candidate: candidate.scores.p_value)
        return [candidate for candidate in ranked if candidate.scores.p_value <= self.value]
