import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from influence import measures
from influence_app.comparison import training
from influence_app.comparison.combinations import (
    L2_PENALTY,
    MethodResult,
    VoteWeights,
    combine_by_majority,
    combine_cheapest_first,
    fit_logistic_regression,
)
from influence_app.comparison.suite import DECISION_RULES, MethodSuite


def make_results(**letters_by_measure):
    """Return results in which each letter is a pair, and each measure takes one second."""
    return {name: MethodResult(pairs(letters), 1.0) for name, letters in letters_by_measure.items()}


def pairs(letters):
    return frozenset((letter, "target") for letter in letters)


def test_a_majority_is_more_than_half():
    assert combine_by_majority(make_results(one="abc", two="ab", three="a", four="")) == (
        pairs("a"),
        4,
    )
    assert combine_by_majority(make_results(one="", two="", three="")).pairs == set()


def test_cheap_first_stops_at_the_first_later_measure_that_adds_no_pair():
    results = make_results(mic="z", distance_correlation="ab", mutual_information="b", pearson="a")
    assert combine_cheapest_first(results) == (pairs("ab"), 3)


def test_cheap_first_continues_if_the_cheapest_measure_finds_nothing():
    assert combine_cheapest_first(make_results(pearson="", mutual_information="a", custom="b")) == (
        pairs("ab"),
        3,
    )


def test_weights_favour_the_accurate_measure():
    is_true, guesses = np.arange(870) % 4 == 0, np.random.default_rng(0).random((2, 870)) < 0.3
    votes = {"accurate": is_true, "noisy_1": guesses[0], "noisy_2": guesses[1]}
    weights = VoteWeights.fit_to_votes(votes, is_true)
    results = make_results(accurate="a", noisy_1="b", noisy_2="b")
    assert weights.combine_results(results, alpha=0.05).pairs == pairs("a")
    assert combine_by_majority(results).pairs == pairs("b")
    assert (
        weights.combine_results(make_results(accurate="", noisy_1="", noisy_2=""), alpha=0.05).pairs
        == set()
    )


@pytest.mark.parametrize("detector", DECISION_RULES)
def test_logistic_regression_equals_scikit_learn(detector):
    features = np.column_stack([training.read_votes(detector, name) for name in measures.MEASURES])
    labels = training.get_labels()
    model = LogisticRegression(alpha=L2_PENALTY, tol=1e-10, max_iter=1000).fit(features, labels)
    expected = [*model.intercept_, *model.coef_[0]]
    assert fit_logistic_regression(features, labels) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("detector", DECISION_RULES)
def test_stored_votes_are_current(detector):
    suite = MethodSuite(measures.MEASURES, detector, 0, training.STORED_ALPHA)
    mismatch_count = 0
    for name in suite.measures:
        votes = suite.compute_training_votes(name, training.TRAINING_SEEDS[:4])
        mismatch_count += np.sum(votes != training.read_votes(detector, name)[: len(votes)])
    # Rounding differs between processors, which can flip a vote at the threshold.
    assert mismatch_count <= 2, "Run `python -m benchmarks.combinations --write-votes`."


@pytest.mark.parametrize(
    ("custom_name", "alpha", "expected"),
    [("own", 0.05, ["own"]), ("mic", 0.05, ["mic"]), ("own", 0.2, ["pearson", "kendall", "own"])],
)
def test_only_votes_that_are_not_stored_are_computed(monkeypatch, custom_name, alpha, expected):
    computed_names = []

    def compute_votes(self, name, seeds):
        computed_names.append(name)
        return training.get_labels()

    monkeypatch.setattr(MethodSuite, "compute_training_votes", compute_votes)
    selected = {"pearson": measures.pearson, "kendall": measures.kendall, custom_name: np.dot}
    assert MethodSuite(selected, "twin", 0, alpha).weights.by_measure[custom_name] > 1
    assert computed_names == expected
