import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from learners import QLearner, TileLearner
from learners.q_learning import find_best_action, find_best_allowed_action
from learners.reward_shift import detect_reward_shift


@given(st.lists(st.sampled_from([-1e300, -2.5, -0.0, 0.0, 1e-300, 7.0]), min_size=1, max_size=80))
def test_ties_between_best_actions_are_broken_uniformly(values):
    best_actions = [index for index, value in enumerate(values) if value == max(values)]
    samples = (np.arange(len(best_actions)) + 0.5) / len(best_actions)
    assert [find_best_action(np.array(values), sample) for sample in samples] == best_actions
    padded, mask = np.array([*values, 9.0]), np.arange(len(values) + 1) < len(values)
    assert [find_best_allowed_action(padded, mask, sample) for sample in samples] == best_actions


@given(st.integers(0, 99), st.sampled_from([0.0, 0.8]), st.floats(0, 1), st.floats(0, 1))
def test_updates_match_reference_rule(seed, gamma, alpha, alpha_down):
    rng = np.random.default_rng(seed)
    learner = QLearner(3, 4, alpha=alpha, alpha_down=alpha_down, gamma=gamma, decay=40, seed=seed)
    expected = np.zeros((4, 3))
    states, rewards = rng.integers(4, size=61), rng.normal(size=60)
    for state, next_state, reward in zip(states, states[1:], rewards, strict=False):
        action = learner.choose(state)
        learner.update(reward)
        error = reward + gamma * expected[next_state].max() - expected[state, action]
        expected[state, action] += (alpha if error > 0 else alpha_down) * error
    learner.choose(states[-1])
    np.testing.assert_allclose(learner.table, expected, atol=1e-12)


def test_epsilon_decays_in_twenty_stages_and_matches_exploration_rate():
    learner = QLearner(5, decay=20_000)
    epsilons, explored = np.array(
        [
            (learner.choose(), learner.learner_state[["epsilon", "explored"]].item())[1]
            for _ in range(22_000)
        ]
    ).T
    stages = [max(0.05, 1 - stage / 20) for stage in range(22)]
    np.testing.assert_allclose(epsilons, np.repeat(stages, 1000))
    np.testing.assert_allclose(explored.reshape(22, -1).mean(axis=1), stages, atol=0.06)


def test_merge_averages_the_selected_variable():
    learner = QLearner(1, 2)
    learner.expand(3)
    learner.expand(4)
    learner.table[:, 0] = np.arange(24)
    learner.merge(3, stride=4)
    assert learner.table[:, 0].tolist() == [4, 5, 6, 7, 16, 17, 18, 19]


def test_tile_learner_follows_continuous_state_until_merged():
    rng = np.random.default_rng(0)
    learner = TileLearner([8], decay=4000, alpha=0.2)
    learner.expand(3)
    learner.expand(9)
    for _, target in (states := rng.random((8000, 2))):
        (action,) = learner.choose([_, target])
        learner.update(1 - abs(action - target))
    learner.merge(3, stride=9)
    actions = [learner.greedy([target])[0] for target in states[:200, 1]]
    assert np.abs(actions - states[:200, 1]).mean() < 0.1  # the best fixed action gives 0.25
    learner.merge(9)
    assert learner.greedy()[0] == pytest.approx(0.5, abs=0.25)


def test_only_a_real_reward_shift_is_detected():
    rng = np.random.default_rng(0)
    before, after = rng.poisson(5, (2, 300, 1000)).astype(float)
    after[:, 0] /= 2
    after[:, 1] = np.nan
    assert np.flatnonzero(detect_reward_shift(before, after)).tolist() == [0]
