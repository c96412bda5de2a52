"""Each compiled rule against its formula, recomputed from the full history at every play."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from learners.bandits import make_bandit

ARMS = 3
REWARDS = st.lists(st.floats(0, 1), min_size=1, max_size=40)


def compute_moments(history, weights, arm):
    played, rewards = np.array(history).reshape(-1, 2).T
    weights = np.where(played == arm, weights, 0.0)
    return weights.sum(), weights @ rewards, ((weights * rewards) ** 2).sum()


def compute_index(name, history, arm):
    ages = np.arange(len(history))[::-1]
    weights = {
        "discounted-ucb": 0.9**ages,
        "authors-discounted-ucb": 0.9 ** (ages + 1.0),
        "sliding-window-ucb": 1.0 * (ages < 7),
    }.get(name, np.ones(len(history)))
    count, total, squares = compute_moments(history, weights, arm)
    if name.startswith("authors") and len(history) < ARMS:
        return float(arm == len(history))
    if count == 0:
        return np.inf
    mean, width = total / count, np.log(weights.sum() - (name == "authors-ucb-tuned")) / count
    variance = squares / count - mean**2 + np.sqrt(2 * width)
    bonus = {
        "ucb1": np.sqrt(2 * width),
        "ucb-tuned": np.sqrt(width * min(0.25, variance)),
        "discounted-ucb": 2 * np.sqrt(0.6 * width),
        "sliding-window-ucb": np.sqrt(0.6 * width),
    }
    return mean + bonus.get(name, np.sqrt(max(0, width * variance)))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ucb1", {}),
        ("ucb-tuned", {}),
        ("authors-ucb-tuned", {}),
        ("discounted-ucb", {"gamma": 0.9}),
        ("authors-discounted-ucb", {"gamma": 0.9}),
        ("sliding-window-ucb", {"window": 7}),
    ],
)
def test_an_index_policy_plays_its_highest_index(name, options):
    rng = np.random.default_rng(0)
    bandit, history = make_bandit(name, ARMS, seed=0, **options), []
    for _ in range(300):
        arm = bandit.choose()
        indices = [compute_index(name, history, candidate) for candidate in range(ARMS)]
        assert indices[arm] >= max(indices) - 1e-9
        history.append((arm, rng.beta(2 + arm, 3)))
        bandit.update(history[-1][1])


@given(REWARDS)
def test_epsilon_greedy_favours_the_best_mean(rewards):
    bandit = make_bandit("epsilon-greedy", ARMS, epsilon=0.3, ties="first", seed=0)
    arm_rewards = [[] for _ in range(ARMS)]
    for reward in rewards:
        arm = bandit.choose()
        best = np.argmax([sum(history) / max(1, len(history)) for history in arm_rewards])
        assert bandit.probabilities() == pytest.approx(0.1 + 0.7 * np.eye(ARMS)[best])
        bandit.update(reward)
        arm_rewards[arm].append(reward)


def test_explore_then_commit_ignores_rewards_after_committing():
    bandit = make_bandit("explore-then-commit", ARMS, pulls=2, ties="first")
    played = []
    for step in range(30):
        played.append(bandit.choose())
        bandit.update([0.4, 0.9, 0.5][played[-1]] if step < 6 else 0.0)
    assert played == [0, 1, 2, 0, 1, 2] + [1] * 24


@given(REWARDS, st.sampled_from([None, 0.3]))
def test_exp3_weighs_estimated_losses(rewards, eta):
    bandit, losses = make_bandit("exp3", ARMS, eta=eta, seed=0), np.zeros(ARMS)
    for time, reward in enumerate(rewards, 1):
        arm = bandit.choose()
        weights = np.exp(-(eta or np.sqrt(np.log(ARMS) / (ARMS * time))) * losses)
        assert bandit.probabilities() == pytest.approx(weights / weights.sum())
        bandit.update(reward)
        losses[arm] += (1 - reward) * weights.sum() / weights[arm]


@given(REWARDS)
def test_exp4_weighs_its_experts(rewards):
    experts, expert_weights = np.array([[0.7, 0.2, 0.1], [0.1, 0.6, 0.3]]), np.array([0.5, 0.5])
    bandit = make_bandit("exp4", ARMS, experts=experts, eta=0.4, seed=0)
    for reward in rewards:
        arm = bandit.choose()
        distribution = expert_weights @ experts
        assert bandit.probabilities() == pytest.approx(distribution)
        bandit.update(reward)
        expert_weights *= np.exp(-0.4 * experts[:, arm] * (1 - reward) / distribution[arm])
        expert_weights /= expert_weights.sum()


def test_linucb_is_ridge_regression_with_a_bonus():
    rng = np.random.default_rng(0)
    bandit = make_bandit("linucb", ARMS, signals=2, alpha=0.7, ridge=2.0, seed=0)
    design, response = np.tile(2 * np.eye(3), (ARMS, 1, 1)), np.zeros((ARMS, 3))
    for _ in range(200):
        x = np.array([1, *rng.normal(size=2)])
        bandit.observe(x[1:])
        arm, solved = bandit.choose(), np.linalg.inv(design) @ x
        indices = (solved * response).sum(axis=1) + 0.7 * np.sqrt(solved @ x)
        assert indices[arm] >= indices.max() - 1e-9
        reward = 1 / (1 + np.exp(-x[arm]))
        bandit.observe([9, 9])  # the reward belongs to the signal at the time of the choice
        bandit.update(reward)
        design[arm] += np.outer(x, x)
        response[arm] += reward * x


@pytest.mark.parametrize(
    ("name", "options", "posteriors"),
    [
        ("thompson", {}, (stats.beta(3, 2), stats.beta(1, 2))),
        (
            "gaussian-thompson",
            {"noise": 0.8, "gamma": 1},
            (stats.norm(2 / 3, 0.8 / 3**0.5), stats.norm(0, 0.8)),
        ),
    ],
)
def test_thompson_frequency_equals_posterior_probability_of_being_best(name, options, posteriors):
    bandit = make_bandit(name, 2, seed=0, **options)
    for arm, reward in [(0, 1), (0, 1), (0, 0), (1, 0)]:
        bandit.teach(arm, reward)
    frequency = np.mean([bandit.choose() for _ in range(20_000)])
    assert frequency == pytest.approx(posteriors[1].expect(posteriors[0].cdf), abs=0.012)  # 4 sd


def test_choices_follow_the_reported_probabilities():
    bandit = make_bandit("exp4", ARMS, experts=[[0.6, 0.0, 0.4]], seed=0)
    counts = np.bincount([bandit.choose() for _ in range(20_000)], minlength=ARMS)
    assert counts[1] == 0
    assert counts / 20_000 == pytest.approx(bandit.probabilities(), abs=0.014)  # 4 sd
