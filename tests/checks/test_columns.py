"""Columns are judged by their values, and their names are only hints."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import influence
from benchmarks.ordinary_kinds import hold_values
from influence import InputError, read_log

RNG = np.random.default_rng(5)
SHAPE = (1000, 4)
ACTIONS, LANES = RNG.integers(3, size=(2, *SHAPE))
NOISE, EXTRA_NOISE = RNG.normal(size=(2, *SHAPE))
TARGET = np.array([0, 1, 0, 0])
EFFECTS = (ACTIONS[:, :1] == 1) * TARGET
QUEUE = 2 * EFFECTS + NOISE


def make_table(**columns):
    step, agent = np.indices(SHAPE)
    columns = {"step": step, "agent": agent, **columns}
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()})


def assert_exact_graph(data, **options):
    graph = influence.detect(data, alpha=0.002, **options)
    assert (graph.pairs(), graph.undecided) == ({(0, 1)}, ())
    return graph


@pytest.mark.parametrize(
    ("action_name", "result_name", "result"),
    [
        ("action", "latency", QUEUE),
        ("move", "x", QUEUE + EXTRA_NOISE[:, :1]),
        ("move", "x", np.roll(QUEUE, 1, axis=0)),
        ("move", "collided", (ACTIONS[:, :1] == ACTIONS) * TARGET + (NOISE > 1)),
        ("action", "state", QUEUE),
    ],
)
def test_mediator_hides_no_edge(action_name, result_name, result):
    columns = {action_name: ACTIONS, result_name: result}
    table = make_table(reward=0.2 * EXTRA_NOISE[::-1] - result, **columns)
    assert assert_exact_graph(table).edges[0].component == action_name


def test_declared_state_that_is_a_mediator_is_undecided():
    table = make_table(action=ACTIONS, queue=QUEUE, reward=0.2 * EXTRA_NOISE - QUEUE)
    graph = influence.detect(table, state="queue", alpha=0.002)
    assert [(entry.source, entry.target) for entry in graph.undecided] == [(0, 1)]


def test_observed_state_is_kept():
    observations = NOISE[:, :1] + 0.3 * EXTRA_NOISE
    actions = observations + NOISE[::-1] > 0
    log = read_log(make_table(action=actions, obs=observations, reward=observations + NOISE))
    np.testing.assert_array_equal(log[1].state[0].values, observations[:, 1])


def test_bookkeeping_is_recognised_under_any_name():
    rewards = QUEUE + EXTRA_NOISE[:, :1]
    returns = lfilter([1], [1, -0.9], rewards[::-1], axis=0)[::-1]
    columns = {"u": returns - EXTRA_NOISE, "v": EXTRA_NOISE, "w": np.roll(ACTIONS, 1, axis=0)}
    graph = assert_exact_graph(make_table(move=ACTIONS, reward=rewards, **columns))
    assert all(graph.columns[name].startswith("ignored") for name in columns)


@pytest.mark.parametrize("name", ["rank", "loss", "next_hop"])
def test_choice_with_a_result_name_is_a_source(name):
    table = make_table(action=LANES, reward=QUEUE, **{name: ACTIONS})
    for data in (table, read_log(table).to_frame()):
        assert assert_exact_graph(data).edges[0].component == name


def test_reactive_choice_is_not_lost_silently():
    lanes = np.where(NOISE > 0, np.roll(ACTIONS, 1, axis=1), LANES)
    rewards = EXTRA_NOISE + lanes + 2 * (lanes[:, :1] == 1) * [0, 0, 1, 0]
    graph = influence.detect(make_table(action=ACTIONS, lane=lanes, reward=rewards), alpha=0.002)
    assert [(entry.source, entry.target) for entry in graph.undecided] == [(0, 2)]
    assert "--config" in graph.undecided[0].reason


def test_rarely_filled_column_is_a_source():
    bids = NOISE > 1.9
    rewards = EXTRA_NOISE + 4 * bids[:, :1] * TARGET
    assert_exact_graph(make_table(action=ACTIONS, bid=np.where(bids, 1, np.nan), reward=rewards))


@pytest.mark.parametrize("resets", [np.arange(1000)[:, None] % 20 == 0, EXTRA_NOISE > 1.8])
@pytest.mark.parametrize("rewards", [QUEUE, QUEUE + 4, 1.0 * (QUEUE > 0.5)])
def test_resetting_total_is_recognised(rewards, resets):
    totals = rewards.cumsum(axis=0)
    table = make_table(action=ACTIONS, reward=totals - hold_values(totals - rewards, resets))
    with pytest.raises(InputError, match="--cumulative"):
        read_log(table)
    differences = read_log(table, cumulative=True)[1].reward
    assert np.isclose(differences, rewards[:, 1]).mean() > 0.9
    assert np.nanstd(differences - rewards[:, 1]) < 0.5 * rewards[:, 1].std()


def test_total_in_a_wide_table_is_not_an_agent():
    table = pd.DataFrame(
        {"system_total_reward": QUEUE.sum(axis=1), "system_total_wait": NOISE[:, 0]}
    )
    for agent in range(4):
        table[f"J{agent}_phase"], table[f"J{agent}_reward"] = ACTIONS[:, agent], QUEUE[:, agent]
    assert read_log(table).names == ("J0", "J1", "J2", "J3")


@pytest.mark.parametrize(
    ("name", "transform", "options"),
    [
        ("log_prob", np.log, {}),
        ("action_logp", np.log, {"config": "action"}),
        ("neglogp", lambda values: -np.log(values), {}),
        ("propensity", np.asarray, {}),
        ("x", np.log, {}),
        ("x", np.asarray, {"probabilities": "x"}),
    ],
)
def test_chosen_probability_is_read_and_written(name, transform, options):
    first = 0.5 + 0.3 * np.tanh(NOISE)
    actions = np.random.default_rng(0).random(SHAPE) < first
    chosen = np.where(actions, first, 1 - first)
    log = read_log(make_table(action=actions, reward=QUEUE, **{name: transform(chosen)}), **options)
    for restored in (log, read_log(log.to_frame())):
        np.testing.assert_allclose(restored[2].chosen_probability, chosen[:, 2])
        assert [component.name for component in restored[2].components] == ["action"]


def test_probability_of_a_fixed_action_is_not_the_chosen_probability():
    first = 0.2 + 0.1 * np.tanh(NOISE)
    actions = np.random.default_rng(0).random(SHAPE) < first
    assert (
        read_log(make_table(action=actions, reward=QUEUE, prob=first))[0].chosen_probability is None
    )


def test_weak_mediator_is_not_held_fixed():
    # The effect has a z-score of 4, whatever the noise's sample correlation with the actions.
    wait = NOISE + (0.27 - np.polyfit(EFFECTS[:, 1], NOISE[:, 1], 1)[0]) * EFFECTS
    log = read_log(make_table(route=ACTIONS, wait=wait, reward=0.2 * EXTRA_NOISE - wait))
    assert [component.name for component in log[1].components] == ["route"]


@pytest.mark.parametrize("actions", [ACTIONS, NOISE[::-1]], ids=["discrete", "continuous"])
def test_mediator_of_idle_steps_hides_no_edge(actions):
    idle = EXTRA_NOISE[::-1] > 1.3
    wait = 2 * idle[:, :1] * TARGET + NOISE
    actions = np.where(idle, np.nan, actions)
    assert_exact_graph(make_table(action=actions, wait=wait, reward=0.2 * EXTRA_NOISE - wait))


def test_probabilities_apply_beside_a_continuous_component():
    first = np.where(NOISE[:, :1] > 0, 0.85, 0.15) * [1, 0, 0, 0] + [0, 0.5, 0.5, 0.5]
    actions = 1 * (np.random.default_rng(0).random(SHAPE) > first)
    rewards = 2 * np.sign(NOISE[:, :1]) + EXTRA_NOISE + 4 * actions[:, :1] * TARGET
    assert_exact_graph(
        make_table(action=actions, bid=NOISE[::-1], reward=rewards, prob_0=first, prob_1=1 - first)
    )
