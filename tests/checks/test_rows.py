"""Repeated rows count once, idle steps are a choice, and other logs pass through unchanged."""

from dataclasses import replace

import numpy as np
import pytest

import influence
from benchmarks.ordinary_kinds import hold_values
from influence import AgentLog, Choices, Component, Log
from influence.checks import drop_repeated_rows
from influence.checks.idle import encode_idle_steps

RNG = np.random.default_rng(3)
ACTIONS, NOISE = RNG.integers(3, size=(1200, 5)), RNG.normal(size=(1200, 5))
ROWS = np.arange(1200)


def make_log(actions=ACTIONS, rewards=NOISE, episode=None):
    agents = (
        AgentLog(index, (Component.from_values("action", values),), reward)
        for index, (values, reward) in enumerate(zip(actions.T, rewards.T, strict=True))
    )
    return Log(tuple(agents), np.arange(len(actions)), episode)


@pytest.mark.parametrize("durations", [4, RNG.geometric(0.3, 300), RNG.integers(1, 3, 300)])
@pytest.mark.parametrize("noise_scale", [0, 0.3])
def test_polled_rows_are_merged(durations, noise_scale):
    rows = np.repeat(np.arange(300), durations)
    rewards = NOISE[rows] + noise_scale * np.random.default_rng(0).normal(size=(len(rows), 5))
    log = drop_repeated_rows(make_log(ACTIONS[rows], rewards))
    assert 297 <= len(log) <= 300
    assert log.get_segment_offsets()[-1] == len(log) - 1
    assert noise_scale or log[2].reward.tolist() == NOISE[:300, 2].tolist()


def test_rewards_count_once_at_each_agents_rate():
    updates = ROWS[:, None] % [1, 2, 3, 5, 7] == 0
    log = drop_repeated_rows(make_log(hold_values(ACTIONS, updates), hold_values(NOISE, updates)))
    for agent, expected in zip(log.agents, updates.T, strict=True):
        np.testing.assert_array_equal(np.isfinite(agent.reward), expected)


@pytest.mark.parametrize("rewards", [NOISE, 1.0 * (NOISE > 1), NOISE[:, [0] * 5].clip(0)])
@pytest.mark.parametrize("updates", [ROWS[:, None] % 10 == 0, RNG.random((1200, 5)) < 0.1, True])
def test_held_choices_with_fresh_rewards_are_unchanged(updates, rewards):
    log = make_log(hold_values(ACTIONS, updates), rewards)
    assert drop_repeated_rows(log) is log


def test_episodes_that_converge_are_unchanged():
    rows = np.minimum(ROWS, ROWS // 8 * 8 + 2)
    log = make_log(ACTIONS[rows], 1.0 * ACTIONS[rows, ::-1], ROWS // 8)
    assert drop_repeated_rows(log) is log


def test_logged_probabilities_account_for_repeats():
    rows = ROWS // 4
    log = make_log(ACTIONS[rows], NOISE[rows])
    tables = np.where((ROWS % 4 > 0)[:, None, None], np.eye(3)[ACTIONS[rows]], 1 / 3)
    agents = (
        replace(agent, choices=Choices.from_table(tables[:, agent.name])) for agent in log.agents
    )
    log = replace(log, agents=tuple(agents))
    assert drop_repeated_rows(log) is log


@pytest.mark.parametrize(
    ("rows", "episode"),
    [
        (ROWS % 400, None),
        (ROWS // 20 * 7 % 20 * 20 + ROWS % 20, ROWS // 20),
        (ROWS % 400, ROWS // 2),
    ],
)
def test_replayed_rows_are_dropped(rows, episode):
    log = drop_repeated_rows(make_log(ACTIONS[rows], NOISE[rows] + 0.1 * NOISE[::-1], episode))
    assert log.step.tolist() == list(range(400))


def test_replayed_choices_with_fresh_rewards_are_unchanged():
    log = make_log(ACTIONS[ROWS % 400])
    assert drop_repeated_rows(log) is log


@pytest.mark.parametrize("detector", ["calibrated", "twin"])
def test_checks_apply_to_any_detector(detector):
    rows = ROWS // 4
    log = make_log(ACTIONS[rows], (NOISE + 2 * ACTIONS[:, :1] * [0, 1, 0, 0, 0])[rows])
    graph = influence.detect(log, detector=detector, alpha=0.01)
    assert graph.pairs() == {(0, 1)}
    assert "1,200 steps hold 300 decisions" in graph.columns["(repeated rows)"]


@pytest.mark.parametrize("actions", [ACTIONS, NOISE[::-1]], ids=["discrete", "continuous"])
def test_idle_steps_are_a_choice(actions):
    idle = np.random.default_rng(1).random(NOISE.shape) < 0.04
    log = make_log(np.where(idle, np.nan, actions), NOISE + idle[:, :1] * [0, 3, 0, 0, 0])
    assert influence.detect(log, alpha=0.001).pairs() == {(0, 1)}


def test_shared_gaps_are_undecided():
    outage = np.random.default_rng(1).random((1200, 1)) < 0.04
    log = make_log(
        np.where(outage * [1, 1, 0, 0, 0], np.nan, ACTIONS), NOISE + outage * [0, 0, 3, 0, 0]
    )
    graph = influence.detect(log, alpha=0.001)
    assert not graph.edges
    assert {(entry.source, entry.target) for entry in graph.undecided} == {(0, 2), (1, 2)}


def test_leaving_and_joining_is_not_idle():
    log = make_log(np.where((ROWS // 300 % 2)[:, None], np.nan, ACTIONS))
    assert encode_idle_steps(log) is log


@pytest.mark.parametrize(
    "rows", [ROWS // 4 * 7 % 100 * 4 + ROWS % 4, np.append(ROWS[:400], RNG.integers(399, size=800))]
)
def test_rows_with_copied_noise_are_dropped(rows):
    log = drop_repeated_rows(make_log(ACTIONS[rows], NOISE[rows].round(3)))
    assert log.step.tolist() == list(range(400))


def test_recurring_deterministic_rewards_are_unchanged():
    payoffs = NOISE[:243] @ NOISE[:5]
    log = make_log(ACTIONS, payoffs[ACTIONS @ 3 ** np.arange(5)])
    assert drop_repeated_rows(log) is log


@pytest.mark.parametrize("delay", [0, 1, 3])
@pytest.mark.parametrize("is_differenced", [False, True])
def test_polled_rewards_are_aligned_with_their_decision(delay, is_differenced):
    rewards = NOISE[ROWS // 4] * ((ROWS % 4 == 0)[:, None] if is_differenced else 1)
    log = drop_repeated_rows(make_log(ACTIONS[ROWS // 4], np.roll(rewards, delay, axis=0)))
    np.testing.assert_array_equal(log[2].reward, NOISE[:300, 2])


@pytest.mark.parametrize("is_row_lost", [False, True])
def test_polled_rows_are_merged_despite_lost_values(is_row_lost):
    lost = NOISE[::-1] > 1.5
    actions = np.where(lost & is_row_lost, np.nan, ACTIONS[ROWS // 4])
    rewards = np.where(lost, np.nan if is_row_lost else -999, NOISE[ROWS // 4])
    assert len(drop_repeated_rows(make_log(actions, rewards))) == 300


def test_rewards_that_held_choices_determine_are_unchanged():
    actions = hold_values(NOISE, ROWS[:, None] % 5 == np.arange(5))
    log = make_log(actions, actions + actions[:, :1])
    assert drop_repeated_rows(log) is log


def test_held_choices_do_not_mimic_another_source():
    actions = hold_values(np.hstack([ACTIONS, ACTIONS[::-1, :2]]), ROWS[:, None] % 5 == 0)
    rewards = 0.1 * np.hstack([NOISE, NOISE[::-1, :2]])
    rewards[1:, 1] += actions[:-1, 0] == 1
    assert influence.detect(make_log(actions, rewards), alpha=0.01).pairs() == {(0, 1)}


@pytest.mark.parametrize("gaps", [ROWS % 3 == 0, ROWS < 300], ids=["many", "one"])
def test_skipped_steps_of_a_complete_record_get_no_advice(gaps):
    log = make_log(np.where(gaps[:, None], np.nan, ACTIONS), NOISE + gaps[:, None])
    agents = tuple(replace(agent, has_all_actions=True) for agent in log.agents)
    graph = influence.detect(replace(log, agents=agents), alpha=0.001)
    assert (graph.edges, graph.undecided, graph.columns) == ((), (), {})


def test_one_long_gap_is_reported():
    actions = np.where((ROWS < 300)[:, None] * [1, 0, 0, 0, 0], np.nan, ACTIONS)
    (entry,) = influence.detect(make_log(actions), alpha=0.001).undecided
    assert (entry.source, "empty in 25%" in entry.reason) == (0, True)


def test_simultaneous_decisions_yield_no_interaction():
    for seed in range(3):
        rng = np.random.default_rng(seed)
        actions = hold_values(rng.integers(2, size=(1200, 6)), ROWS[:, None] % 12 == 0)
        assert not influence.detect(make_log(actions, rng.normal(size=(1200, 6)))).interactions
