"""Compare a detected graph with the true graph."""

from collections.abc import Set
from typing import NamedTuple

from influence.log import Name


class Accuracy(NamedTuple):
    """Counts of (source, target) pairs: true positives, false positives and false negatives."""

    found: int
    false: int
    missed: int

    @property
    def recall(self) -> float:
        """The proportion of true pairs that were detected; NaN if there are no true pairs."""
        true_count = self.found + self.missed
        return self.found / true_count if true_count else float("nan")

    @property
    def false_discovery_rate(self) -> float:
        return self.false / max(1, self.found + self.false)


def compute_accuracy(
    detected_pairs: Set[tuple[Name, Name]], true_pairs: Set[tuple[Name, Name]]
) -> Accuracy:
    return Accuracy(
        len(detected_pairs & true_pairs),
        len(detected_pairs - true_pairs),
        len(true_pairs - detected_pairs),
    )
