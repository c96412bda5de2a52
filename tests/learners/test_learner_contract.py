"""The contract of every learner."""

import copy

import numpy as np
import pytest

import learners
from influence import InputError
from learners.bandits import BANDITS, make_bandit

ACTIONS = 3
FACTORIES = {
    "q": lambda seed: learners.QLearner(ACTIONS, decay=300, seed=seed),
    "discounting": lambda seed: learners.QLearner(ACTIONS, gamma=0.5, decay=300, seed=seed),
    "hysteretic": lambda seed: learners.QLearner(ACTIONS, alpha_down=0.01, decay=300, seed=seed),
} | {name: lambda seed, name=name: make_bandit(name, ACTIONS, seed=seed) for name in BANDITS}


@pytest.fixture(params=FACTORIES)
def make_learner(request):
    return FACTORIES[request.param]


def run_steps(learner, steps, state=0):
    choices = []
    for _ in range(steps):
        choices.append(learner.choose(state))
        learner.update((0.1, 0.9, 0.3)[choices[-1]])
    return choices


def test_same_seed_gives_same_valid_choices(make_learner):
    choices = run_steps(make_learner(1), 100)
    assert choices == run_steps(make_learner(1), 100)
    assert set(choices) <= set(range(ACTIONS))


def test_state_round_trips(make_learner):
    learner, restored = make_learner(1), make_learner(2)
    run_steps(learner, 50)
    restored.set_state(learner.get_state())
    assert run_steps(restored, 50) == run_steps(learner, 50)


def test_queries_have_no_side_effects(make_learner):
    learner = make_learner(1)
    run_steps(learner, 30)
    untouched = copy.deepcopy(learner)
    learner.greedy(0), learner.probabilities()
    assert run_steps(learner, 30) == run_steps(untouched, 30)


def test_probabilities_sum_to_one_and_support_choice(make_learner):
    learner = make_learner(1)
    for _ in range(100):
        action, distribution = learner.choose(0), learner.probabilities()
        assert distribution is None or (
            distribution.sum() == pytest.approx(1) and distribution[action] > 0
        )
        learner.update(0.5)


def test_merge_inverts_expand(make_learner):
    learner = make_learner(1)
    run_steps(learner, 40)
    before = learner.table.copy()
    learner.expand(4)
    np.testing.assert_array_equal(learner.table, before.repeat(4, axis=0))
    learner.merge(4)
    np.testing.assert_allclose(learner.table, before)


def test_invalid_states_and_rewards_are_rejected(make_learner):
    learner = make_learner(1)
    for state in (-1, 1):
        with pytest.raises(InputError):
            learner.choose(state)
    learner.choose(0)
    with pytest.raises(InputError):
        learner.update(float("nan"))


def test_mask_restricts_choices_and_probabilities(make_learner):
    learner, rng = make_learner(1), np.random.default_rng(0)
    for _ in range(150):
        mask = rng.random(ACTIONS) < 0.5
        mask[rng.integers(ACTIONS)] = True
        action, distribution = learner.choose(0, mask), learner.probabilities()
        assert mask[action]
        if distribution is not None:
            assert distribution[mask].sum() == pytest.approx(1)
            assert distribution[action] > 0
        assert (greedy := learner.greedy(0, mask)) is None or mask[greedy]
        learner.update((0.1, 0.9, 0.3)[action])
    with pytest.raises(InputError, match="mask"):
        learner.choose(0, [False] * ACTIONS)
