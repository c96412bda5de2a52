import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from influence.errors import InputError
from learners.inertia import converged_at, convergence, inertia, regret, weighted_convergence


def test_inertia_matches_the_papers_example():
    first, between, again = [0] * 14 + [1] * 6, [1] * 30, [0] * 8 + [1] * 12
    result = inertia(first + between + again, best=0, returns=50)
    assert [interval.value for interval in result] == pytest.approx([0.7, 0.4, -0.3])
    assert "first convergence of 0.70" in f"{result:.2f}"


def test_convergence_accepts_labels_missing_choices_and_a_varying_best():
    choices = ["pan", None, "tilt", np.nan, "tilt", "pan"]
    assert convergence(choices, ["pan"] * 3 + ["tilt"] * 3).value == 0.5
    assert convergence(choices, "tilt", start=1, rounds=4).value == 1


def test_intervals_cover_the_true_inertia():
    rng = np.random.default_rng(0)
    probabilities = np.repeat([0.7, 0.4], 20)
    intervals = [
        inertia(rng.random((30, 40)) < probabilities, True, returns=20).inertia for _ in range(100)
    ]
    assert np.mean([interval.low <= -0.3 <= interval.high for interval in intervals]) >= 0.88


def test_phases_are_weighted_by_length():
    assert weighted_convergence([1, 1, 1, 0, 0], 1, [(0, 3), (4, 1)]).value == 0.75


@given(st.lists(st.integers(0, 2), min_size=3, max_size=30))
def test_converged_means_that_every_later_range_has_two_thirds(choices):
    passes = [choices[start : start + 3].count(0) >= 2 for start in range(len(choices) - 2)]
    expected = next((start for start in range(len(passes)) if all(passes[start:])), None)
    assert converged_at(choices, 0, arms=3, rounds=3) == expected


def test_regret_skips_rounds_without_a_reward():
    assert regret([[0.5, np.nan, 1.0], [1.0, 1.0, 0.0]], [1, 2, 1]).value == 1.25


@pytest.mark.parametrize(
    "call",
    [
        lambda: convergence([], 0),
        lambda: convergence([[0, 1], [0]], 0),
        lambda: convergence([0, 1], [0, 1, 0]),
        lambda: convergence([None, None], 0),
        lambda: inertia([0] * 30, 0, returns=15),
        lambda: converged_at([0] * 5, 0, arms=3),
        lambda: regret([1.0], np.nan),
    ],
)
def test_invalid_input_raises_input_error(call):
    with pytest.raises(InputError):
        call()
