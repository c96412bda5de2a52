"""Three rules that combine the results of several measures.

Rudolph et al. propose them (sections 4.1 and 7.2) without details or results; the rules are ours.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from influence.log import Name

Pair = tuple[Name, Name]

L2_PENALTY, NEWTON_ITERATIONS = 0.1, 30

# Kendall and Spearman are omitted, because they detect little that Pearson misses.
MEASURES_BY_COST = (
    "pearson",
    "mutual_information",
    "distance_correlation",
    "knn_mutual_information",
)


class MethodResult(NamedTuple):
    """The (source, target) pairs that a method accepts, and its CPU time."""

    pairs: frozenset[Pair]
    seconds: float


MethodResults = Mapping[str, MethodResult]


def _build_vote_matrix(results: MethodResults, pairs: Sequence[Pair]) -> np.ndarray:
    """Return a 0/1 matrix with a row per pair and a column per measure."""
    votes = [[pair in result.pairs for result in results.values()] for pair in pairs]
    return np.array(votes, float).reshape(len(pairs), len(results))


def list_accepted_pairs(results: MethodResults) -> list[Pair]:
    """Return the pairs that any method accepts, in a deterministic order."""
    return sorted({pair for result in results.values() for pair in result.pairs}, key=repr)


def count_shared_pairs(methods: Sequence[str], pairs: Sequence[Mapping[str, Any]]) -> np.ndarray:
    """Return, for each two methods, the number of `pairs` that list both in `found_by`."""
    detected = np.array([[method in pair["found_by"] for pair in pairs] for method in methods], int)
    return detected @ detected.T


def _sum_seconds(results: MethodResults) -> float:
    return sum(result.seconds for result in results.values())


def combine_by_majority(results: MethodResults) -> MethodResult:
    """Accept the pairs that more than half of the measures accept."""
    pairs = list_accepted_pairs(results)
    vote_fractions = _build_vote_matrix(results, pairs).mean(axis=1)
    accepted = frozenset(
        pair for pair, fraction in zip(pairs, vote_fractions, strict=True) if fraction > 0.5
    )
    return MethodResult(accepted, _sum_seconds(results))


def combine_cheapest_first(results: MethodResults) -> MethodResult:
    """Add measures in order of cost until one adds no pair, and sum the time of those used."""
    other_names = [
        name for name in results if name not in (*MEASURES_BY_COST, "kendall", "spearman")
    ]
    pairs, seconds = frozenset[Pair](), 0.0
    for index, name in enumerate(
        [name for name in MEASURES_BY_COST if name in results] + other_names
    ):
        new_pairs = results[name].pairs - pairs
        pairs, seconds = pairs | new_pairs, seconds + results[name].seconds
        # The second measure always runs, because the first misses non-linear effects.
        if index and not new_pairs:
            break
    return MethodResult(pairs, seconds)


def fit_logistic_regression(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the intercept and the L2-penalised coefficients, by Newton's method."""
    # Importing scikit-learn for this would take longer than comparing a small log.
    design = np.column_stack([np.ones(len(features)), features])
    penalty = np.diag([0.0] + [L2_PENALTY] * features.shape[1])
    coefficients = np.zeros(len(penalty))
    for _ in range(NEWTON_ITERATIONS):
        probabilities = 1 / (1 + np.exp(-design @ coefficients))
        gradient = design.T @ (probabilities - labels) + penalty @ coefficients
        hessian = (design.T * probabilities * (1 - probabilities)) @ design + penalty
        step = np.linalg.solve(hessian, gradient)
        coefficients -= step / max(1, np.abs(step).max())  # a full step can overshoot
    return coefficients


class VoteWeights(NamedTuple):
    """A logistic model of whether a pair is true: each measure's vote adds to `intercept`."""

    by_measure: dict[str, float]
    intercept: float

    @classmethod
    def fit_to_votes(cls, votes: Mapping[str, np.ndarray], is_true: np.ndarray) -> Self:
        """Fit the weights to each measure's `votes`, which like `is_true` have a flag per pair."""
        matrix = np.column_stack(list(votes.values()))
        # The first vote is far more informative than later ones, so it has a separate term.
        intercept, any_vote_weight, *weights = fit_logistic_regression(
            np.column_stack([matrix.any(axis=1), matrix]), is_true
        ).tolist()
        return cls(dict(zip(votes, weights, strict=True)), any_vote_weight + intercept)

    def combine_results(self, results: MethodResults, alpha: float) -> MethodResult:
        """Accept the most probable pairs, up to an expected false discovery rate of `alpha`."""
        pairs = list_accepted_pairs(results)
        weights = [self.by_measure[name] for name in results]
        false_probabilities = 1 / (
            1 + np.exp(_build_vote_matrix(results, pairs) @ weights + self.intercept)
        )
        valid_thresholds = [
            probability
            for probability in np.unique(false_probabilities)
            if false_probabilities[false_probabilities <= probability].mean() <= alpha
        ]
        threshold = min(0.5, max(valid_thresholds, default=-1.0))
        accepted = frozenset(
            pair
            for pair, probability in zip(pairs, false_probabilities, strict=True)
            if probability <= threshold
        )
        return MethodResult(accepted, _sum_seconds(results))
