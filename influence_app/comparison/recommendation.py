"""The choice of a method from a comparison on a scenario."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from influence_app.comparison.result import Comparison
from influence_app.comparison.suite import CALIBRATED, COMBINATIONS

SIMILAR_TIME_FACTOR = 1.3  # smaller differences are within the noise of the timings


class MethodScore(NamedTuple):
    """A method's means over all log lengths. The names are those of the result columns."""

    method: str
    detection_rate: float
    detection_rate_low: float
    false_discovery_rate: float
    seconds: float

    def format_rates(self) -> str:
        found = f"{self.detection_rate:.0%} of true pairs found, "
        return (
            found * bool(np.isfinite(self.detection_rate))
            + f"{self.false_discovery_rate:.1%} false discoveries"
        )


def _select_best(scores: Sequence[MethodScore], alpha: float) -> tuple[MethodScore, str]:
    """Return the best of `scores`, and the reason."""
    valid = [score for score in scores if score.false_discovery_rate <= alpha]
    if len(scores) == 1:
        return scores[0], "it is the only one compared"
    if not valid:
        best = min(scores, key=lambda score: score.false_discovery_rate)
        return best, f"all exceed {alpha:.0%} false discoveries, and it has the fewest"
    leader = max(valid, key=lambda score: score.detection_rate)
    threshold = np.fmin(leader.detection_rate_low, leader.detection_rate)
    ties = [score for score in valid if not score.detection_rate < threshold]
    condition = f"within {alpha:.0%} false discoveries"
    if len(ties) == 1:
        return leader, f"it finds the most {condition}"
    if ties[0].method == CALIBRATED:
        return ties[0], f"none finds clearly more {condition}, and it is the default"
    max_seconds = SIMILAR_TIME_FACTOR * min(score.seconds for score in ties)
    best = next(score for score in ties if score.seconds <= max_seconds)
    return best, f"none finds clearly more {condition}, or as many clearly faster"


def write_recommendation(rates: Comparison) -> str:
    """Return which method to use and, unless it is one, which single measure."""
    means: Any = rates.to_frame().groupby("method", sort=False)[[*MethodScore._fields[1:]]].mean()
    scores = [MethodScore(*row) for row in means.itertuples()]
    best, reason = _select_best(scores, rates.settings["alpha"])
    text = f"Use {best.method}: {reason} (over all log lengths, {best.format_rates()})."
    if best.method in (CALIBRATED, *COMBINATIONS):
        measures = [score for score in scores if score.method not in (CALIBRATED, *COMBINATIONS)]
        best, reason = _select_best(measures, rates.settings["alpha"])
        text += f" Among single measures, use {best.method}: {reason} ({best.format_rates()})."
    return text
