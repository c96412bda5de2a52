import numpy as np
import pytest

from influence.errors import InputError
from learners.bandits import BANDITS, DESCRIPTIONS, make_bandit, train_expert

MEANS_A, MEANS_B = [0.7, 0.5, 0.2], [0.1, 0.85, 0.6]


def play_rounds(bandit, means, rounds, rng, state=0, signal=None):
    """Play `rounds` rounds, and return whether each choice was the best arm."""
    is_best = []
    for _ in range(rounds):
        if signal is not None:
            bandit.observe(signal)
        arm = bandit.choose(state)
        bandit.update(np.clip(rng.normal(means[arm], 0.05), 0, 1))
        is_best.append(arm == np.argmax(means))
    return np.array(is_best)


@pytest.mark.parametrize("name", sorted(BANDITS.keys() - {"random"}))
def test_each_state_is_learned_separately(name):
    bandit, rng = make_bandit(name, 3, states=2, seed=1), np.random.default_rng(1)
    for state, means in enumerate([MEANS_A, MEANS_B]):
        assert play_rounds(bandit, means, 500, rng, state)[-200:].mean() > 0.45
    assert [bandit.greedy(0), bandit.greedy(1)] == [0, 1]
    assert DESCRIPTIONS[name].endswith(".")


@pytest.mark.parametrize("name", BANDITS)
def test_scaling_the_reward_range_does_not_change_choices(name):
    unit_range = make_bandit(name, 3, seed=1)
    wide_range = make_bandit(name, 3, seed=1, reward_range=(-64, 64))
    for step in range(100):
        arm = unit_range.choose()
        assert wide_range.choose() == arm
        reward = (5 * arm + step % 7) / 32
        unit_range.update(reward)
        wide_range.update(128 * reward - 64)


@pytest.mark.parametrize("name", BANDITS)
def test_pending_action_survives_expand_and_merge(name):
    bandits = [make_bandit(name, 3, states=2, seed=1) for _ in range(2)]
    for bandit in bandits:
        play_rounds(bandit, MEANS_A, 20, np.random.default_rng(1), state=1)
        bandit.choose(1)
    bandits[0].expand(4)
    bandits[0].merge(4)
    for bandit in bandits:
        bandit.update(0.5)
    np.testing.assert_allclose(bandits[0].table, bandits[1].table)


def test_merge_keeps_the_last_updated_window():
    bandit = make_bandit("sliding-window-ucb", 3, states=2, window=20, seed=1)
    rng = np.random.default_rng(1)
    play_rounds(bandit, MEANS_A, 50, rng, state=0)
    play_rounds(bandit, MEANS_B, 50, rng, state=1)
    latest = bandit.table[1].copy()
    bandit.merge(2)
    np.testing.assert_array_equal(bandit.table, [latest])


@pytest.mark.parametrize(
    ("name", "signals"),
    [
        ("recall", (0.0, 1.6)),
        ("recall", (0.0, 0.5)),
        ("recall", (None, None)),
        ("blind-recall", (0, 0)),
    ],
)
def test_recall_reuses_statistics_when_a_context_returns(name, signals):
    outcomes = []
    for seed in range(30):
        bandit, rng = make_bandit(name, 3, seed=seed), np.random.default_rng(seed)
        play_rounds(bandit, MEANS_A, 60, rng, signal=signals[0])
        first_context = bandit.context
        play_rounds(bandit, MEANS_B, 60, rng, signal=signals[1])
        second_context = bandit.context
        is_best = play_rounds(bandit, MEANS_A, 10, rng, signal=signals[0])
        outcomes.append((first_context == bandit.context != second_context, is_best.mean()))
    recognised, convergence = np.mean(outcomes, axis=0)
    assert recognised >= 0.9
    assert convergence >= 0.85


def test_restart_ucb_adapts_to_a_change_faster_than_ucb_tuned():
    convergence = {}
    for name in ("restart-ucb", "ucb-tuned"):
        bandit, rng = make_bandit(name, 3, seed=1), np.random.default_rng(1)
        play_rounds(bandit, MEANS_B, 1000, rng)
        convergence[name] = play_rounds(bandit, MEANS_A, 50, rng).mean()
    assert convergence["restart-ucb"] > 0.8 > 0.5 > convergence["ucb-tuned"]


@pytest.mark.parametrize("name", ["recall", "restart-ucb"])
def test_bernoulli_rewards_do_not_trigger_context_changes(name):
    is_best = []
    for seed in range(10):
        bandit, rng = make_bandit(name, 3, seed=seed), np.random.default_rng(seed)
        for _ in range(600):
            arm = bandit.choose()
            bandit.update(rng.random() < MEANS_A[arm])
            is_best.append(arm == 0)
    assert np.mean(is_best) > 0.75


def test_a_trained_expert_prefers_the_best_arm():
    expert = train_expert(3, lambda arm: MEANS_B[arm], rounds=300, seed=1)
    assert expert.sum() == pytest.approx(1)
    assert expert[1] > 0.8


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("ucb", {}, "Did you mean 'ucb1'"),
        ("ucb1", {"epsilon": 0.1}, "Unknown option of ucb1"),
        ("epsilon-greedy", {"epsilon": 1.5}, "epsilon is 1.5"),
        ("epsilon-greedy", {"epsilon": "much"}, "epsilon is 'much'"),
        ("discounted-ucb", {"gamma": 0}, "gamma is 0"),
        ("exp3", {"eta": float("nan")}, "eta is nan"),
        ("exp4", {"experts": [[0.5, 0.5]]}, "3 probabilities"),
        ("exp4", {"experts": [[0.5, 0.6, 0.2]]}, "sum to 1"),
        ("sliding-window-ucb", {"window": 2.5}, "window is 2.5"),
        ("thompson", {"reward_range": (1, 1)}, "reward_range"),
        ("thompson", {"ties": "last"}, "ties"),
        ("recall", {"states": 10**8}, "limit"),
    ],
)
def test_invalid_option_raises_input_error(name, options, message):
    with pytest.raises(InputError, match=message):
        make_bandit(name, 3, **options)


@pytest.mark.parametrize("reward", [float("nan"), float("inf"), -0.1, 1.1, None, "1"])
def test_invalid_reward_raises_and_leaves_the_table_unchanged(reward):
    bandit = make_bandit("exp3", 3, seed=1)
    bandit.choose()
    before = bandit.table.copy()
    with pytest.raises(InputError, match="reward_range"):
        bandit.update(reward)
    np.testing.assert_array_equal(bandit.table, before)
    bandit.update(1)


def test_booleans_are_accepted_as_integers():
    bandit = make_bandit("ucb1", 2, states=2, seed=1)
    bandit.teach(True, 1.0, state=True)
    assert [bandit.greedy(False), bandit.greedy(True)] == [0, 1]


def test_invalid_call_raises_input_error():
    bandit = make_bandit("linucb", 3, signals=2)
    with pytest.raises(InputError, match="choose"):
        bandit.update(0.5)
    with pytest.raises(InputError, match="state is 1"):
        bandit.choose(1)
    for signal in (1.0, [1, np.nan], "busy"):
        with pytest.raises(InputError, match="2 finite"):
            bandit.observe(signal)


def test_contexts_with_converging_signal_means_are_merged():
    bandit, rng = make_bandit("recall", 3, seed=1), np.random.default_rng(1)
    visited = []
    for signal in [-0.6, 0.6, *rng.uniform(-0.6, 0.6, 40)]:
        play_rounds(bandit, MEANS_A, 1, rng, signal=signal)
        visited.append(bandit.context)
    assert visited[0] != visited[1]
    assert len(set(visited[10:])) == 1
