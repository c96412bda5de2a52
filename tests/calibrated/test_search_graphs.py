"""The feature search finds each kind of influence, describes it, and adds no false edges."""

from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import influence
from benchmarks.worlds.stateful import make_stateful_world
from influence import AgentLog, Component, Log
from influence.detectors.calibrated.search import sampling

LOGS = Path(__file__).parents[1] / "data" / "logs"
SHAPE = (2000, 4)  # steps and agents


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def build_table(**columns):
    step, agent = np.indices(columns["reward"].shape)
    columns = {"step": step, "agent": agent, **columns}
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()})


def draw_columns(rng):
    return rng.integers(2, size=SHAPE), rng.normal(size=SHAPE)


def get_only_edge(graph):
    (edge,) = graph.edges
    assert (edge.source, edge.target) == (0, 1)
    return edge


def test_edge_names_the_state_that_flips_its_sign(rng):
    (actions, rewards), modes = draw_columns(rng), rng.integers(2, size=SHAPE)
    rewards[:, 1] += actions[:, 0] ^ modes[:, 1]
    table = build_table(action=actions, reward=rewards, **{"state.mode": modes})
    edge = get_only_edge(influence.detect(table))
    assert (edge.moderator, edge.lag) == ("mode", 0)
    assert edge.strength == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    ("kind", "field", "expected"),
    [
        ("reward_moderator", "moderator", {"previous reward"}),
        ("mediator", "via", {"stock"}),
        ("spikes", "lag", {0}),
        ("jackpot", "lag", {0}),
    ],
)
def test_synthetic_world_gives_its_graph(kind, field, expected):
    log, truth = make_stateful_world(kind, 0, learning=False)
    graph = influence.detect(log, alpha=0.01)  # so that a false edge is unlikely
    assert graph.pairs() == truth
    assert {getattr(edge, field) for edge in graph.edges} == expected


def test_smooth_effect_is_found_while_the_targets_own_effect_drifts():
    log, truth = make_stateful_world("spikes", 1, learning=True)
    assert influence.detect(log, alpha=0.01).pairs() == truth


def test_learners_with_shared_drift_get_no_edges():
    graph = influence.detect(make_stateful_world("no_edges", 0, learning=True, steps=2000).log)
    assert not graph.edges
    assert not graph.interactions


def test_sensor_of_the_source_and_of_the_noise_is_no_mediator(rng):
    actions, rewards = draw_columns(rng)
    sensors = rewards + rng.normal(size=SHAPE)
    sensors[1:, 1] += 2 * actions[:-1, 0]
    table = build_table(action=actions, reward=rewards, **{"state.sensor": sensors})
    assert not any(edge.via for edge in influence.detect(table).edges)


@pytest.mark.parametrize("relation", ["equal", "near"])
def test_meeting_gives_an_edge_per_coordinate(rng, relation):
    x, y = rng.integers(8, size=(2, *SHAPE)) if relation == "equal" else 8 * rng.random((2, *SHAPE))
    rewards = rng.normal(size=SHAPE)
    rewards[:, 1] += 2 * (np.hypot(x[:, 0] - x[:, 1], y[:, 0] - y[:, 1]) < 0.5)
    graph = influence.detect(build_table(x=x, y=y, reward=rewards))
    described = {(edge.source, edge.component, edge.target, edge.relation) for edge in graph.edges}
    assert described == {(0, "x", 1, relation), (0, "y", 1, relation)}


def test_long_delay_is_found_unless_max_lag_excludes_it(rng):
    actions, rewards = draw_columns(rng)
    rewards[100:, 1] += actions[:-100, 0]
    table = build_table(action=actions, reward=rewards)
    edge = get_only_edge(influence.detect(table))
    assert (edge.lag, edge.lag_end) == (100, None)
    assert edge.strength == pytest.approx(1, abs=0.15)
    assert not influence.detect(table, max_lag=20).edges


@pytest.mark.parametrize("early_effect", [0.3, 0.45])
def test_strong_delayed_effect_supersedes_a_weak_early_one(rng, early_effect):
    actions, rewards = draw_columns(rng)
    rewards[2:, 1] += early_effect * actions[:-2, 0]
    rewards[20:, 1] += 1.2 * actions[:-20, 0]
    table = build_table(action=actions, reward=rewards)
    assert get_only_edge(influence.detect(table, max_lag=2)).lag == 2
    edge = get_only_edge(influence.detect(table))
    assert edge.lag == 20
    assert edge.strength == pytest.approx(1.2, abs=0.15)


def test_weak_delayed_effect_leaves_a_strong_early_one(rng):
    actions, rewards = draw_columns(rng)
    rewards[:, 1] += actions[:, 0] + 0.4 * np.roll(actions[:, 0], 20)
    assert get_only_edge(influence.detect(build_table(action=actions, reward=rewards))).lag == 0


def test_sampled_screens_find_effects_in_the_second_half(rng, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_VALUES", 1)
    monkeypatch.setattr(sampling, "BLOCK_STEPS", 500)
    actions, rewards = rng.integers(2, size=(5000, 4)), rng.normal(size=(5000, 4))
    rewards[2500:, 1] += actions[2470:-30, 0]
    rewards[2500:, 2] += actions[2500:, 0] ^ actions[2500:, 3]
    graph = influence.detect(build_table(action=actions, reward=rewards), alpha=0.01)
    described = {(edge.source, edge.target, edge.lag) for edge in graph.edges}
    assert described == {(0, 1, 30), (0, 2, 0), (3, 2, 0)}


def test_match_whose_sign_depends_on_the_state_is_found(rng):
    (actions, rewards), modes = draw_columns(rng), rng.integers(2, size=SHAPE)
    rewards[:, 1] += actions[:, 0] ^ actions[:, 1] ^ modes[:, 1]
    table = build_table(action=actions, reward=rewards, **{"state.mode": modes})
    edge = get_only_edge(influence.detect(table))
    assert edge.moderator == "mode"
    assert edge.strength == pytest.approx(1, abs=0.15)


def test_delayed_match_with_the_targets_choice_is_found(rng):
    actions, rewards = rng.integers(3, size=SHAPE), rng.normal(size=SHAPE)
    rewards[25:, 1] += actions[:-25, 0] == actions[25:, 1]
    assert get_only_edge(influence.detect(build_table(action=actions, reward=rewards))).lag == 25


def test_delay_does_not_cross_an_episode_start(rng):
    actions, rewards = draw_columns(rng)
    episode, step = np.divmod(np.arange(len(actions)), 40)
    rewards[:, 1] += np.roll(actions[:, 0], 20) * (step >= 20)
    rewards[:, 3] += np.roll(actions[:, 2], 20) * (step < 20)
    log = influence.read_log(build_table(action=actions, reward=rewards))
    assert get_only_edge(influence.detect(replace(log, step=step, episode=episode))).lag == 20


def test_spread_delay_reports_its_window_and_total(rng):
    actions, rewards = draw_columns(rng)
    rewards[:, 1] += np.convolve(actions[:, 0] - 0.5, np.repeat([0, 0.2], [30, 20]))[: SHAPE[0]]
    edge = get_only_edge(influence.detect(build_table(action=actions, reward=rewards)))
    assert (edge.lag, edge.lag_end) == pytest.approx((30, 49), abs=3)
    assert edge.strength == pytest.approx(4, abs=1)


def test_follower_of_a_delayed_source_gets_no_edge(rng):
    actions, rewards = draw_columns(rng)
    actions[:, 2] = np.where(rng.random(len(actions)) < 0.7, actions[:, 0], actions[:, 2])
    rewards[30:, 1] += actions[:-30, 0]
    assert get_only_edge(influence.detect(build_table(action=actions, reward=rewards))).lag == 30


def test_exact_copies_of_a_delayed_source_are_ambiguous(rng):
    actions, rewards = draw_columns(rng)
    actions[:, 2] = actions[:, 0]
    rewards[30:, 1] += actions[:-30, 0]
    graph = influence.detect(build_table(action=actions, reward=rewards))
    assert not graph.edges
    assert {(0, 1), (2, 1)} <= {(entry.source, entry.target) for entry in graph.undecided}


def test_parity_is_an_interaction_and_a_sum_is_not(rng):
    actions, rewards = draw_columns(rng)
    rewards[:, 2] += actions[:, 0] ^ actions[:, 1]
    rewards[:, 3] += 3 * (actions[:, 0] + actions[:, 1])
    table = build_table(action=actions, reward=rewards)
    graph = influence.detect(table)
    assert graph.pairs() == {(0, 2), (1, 2), (0, 3), (1, 3)}
    assert [(entry.sources, entry.target) for entry in graph.interactions] == [((0, 1), 2)]
    assert not influence.detect(table, pairs=[(0, 2)]).edges


def test_team_reward_gives_the_coordination_graph(rng):
    actions, rewards = draw_columns(rng)
    rewards[:] = (rewards[:, 0] + (actions[:, 0] ^ actions[:, 1]))[:, None]
    rewards += (actions[:, 1] ^ actions[:, 2])[:, None]
    graph = influence.detect(build_table(action=actions, reward=rewards))
    assert graph.pairs() == {pair for pair in permutations(range(4), 2) if pair[0] != 3}
    assert {(entry.sources, entry.target) for entry in graph.interactions} == {
        (sources, target) for sources in [(0, 1), (1, 2)] for target in range(4)
    }


def draw_awkward_column(rng, name, step_count):
    values = [
        rng.integers(rng.integers(1, 12), size=step_count).astype(float),
        rng.normal(size=step_count).cumsum() * 10.0 ** rng.integers(-8, 9),
        1.0 * (rng.random(step_count) < 0.02),
        rng.choice(list("abcdefgh"), step_count),
    ][rng.integers(4)]
    if values.dtype == float:
        values[rng.random(step_count) < rng.choice([0, 0, 0.3, 1])] = np.nan
    return Component.from_values(name, values)


@pytest.mark.parametrize("seed", range(12))
def test_awkward_columns_give_finite_edges(seed):
    rng, step_count, agents = np.random.default_rng(seed), 400, []
    signal = np.zeros(step_count)
    for name in range(4):
        columns = [draw_awkward_column(rng, column, step_count) for column in "xyuv"]
        lag = rng.choice([0, 1, 5])
        stock = Component("stock", np.roll(signal, 1) + rng.normal(0, 0.3, step_count))
        reward = np.roll(signal, lag) * rng.integers(2) + stock.values * rng.integers(2)
        reward += rng.choice([0, 50]) * (rng.random(step_count) < 0.05)
        reward[rng.random(step_count) < rng.choice([0, 0, 0.5, 1])] = np.nan
        components = tuple(columns[: rng.integers(3)])
        agents.append(AgentLog(name, components, reward, (*columns[2:], stock)))
        signal = np.nan_to_num(np.sign(np.diff(columns[0].to_numbers(), prepend=0)))
    episode, step = np.divmod(np.arange(step_count), rng.choice([1, 2, 7, step_count]))
    graph = influence.detect(Log(tuple(agents), step, episode))
    assert all(0 <= edge.p_value <= 0.05 and 0 <= edge.strength < np.inf for edge in graph.edges)


def test_both_players_of_tic_tac_toe_influence_each_other():
    environment = pytest.importorskip("pettingzoo.classic.tictactoe_v3").env()
    graph = influence.detect(influence.read_log(environment, steps=5000, seed=0))
    assert graph.pairs() == set(permutations(graph.agents))


def test_contact_of_two_points_in_the_state_carries_an_effect(rng):
    """Agent 0 moves a point, and agent 1 is rewarded when it reaches a second point."""
    actions, rewards = rng.integers(2, size=SHAPE), np.zeros(SHAPE)
    points = rng.normal(size=(4, *SHAPE))
    points[0, 1:, 1] += actions[:-1, 0] - 0.5
    points[:2, :, 3] += np.roll(actions[:, 2], 1)[None] - 0.5  # agent 3's points pay nothing
    points += 10 * rng.random(SHAPE)
    is_near = np.hypot(*(points[:2, :, 1] - points[2:, :, 1])) < 0.2
    rewards[:, 1], rewards[:, 3] = np.roll(is_near, -1), rng.permutation(is_near)
    states = {f"state.{name}": values for name, values in zip("xyuv", points, strict=True)}
    graph = influence.detect(build_table(action=actions, reward=rewards, **states))
    assert get_only_edge(graph).via == "x"


def test_learners_that_accelerate_a_smooth_reward_are_found(rng):
    """The choices are mostly greedy, and the direction of their effect changes in each episode."""
    episode, step = np.divmod(np.arange(SHAPE[0]), 25)
    greedy = rng.integers(5, size=SHAPE)[episode]
    actions = np.where(rng.random(SHAPE) < 0.3, rng.integers(5, size=SHAPE), greedy)
    forces = rng.normal(size=(*SHAPE, 5))[episode[:, None], range(4), actions]
    forces[:, 1] = 2 * forces[:, 1] + forces[:, 0]
    velocities = lfilter([1], [1, -0.75], forces.reshape(-1, 25, 4), axis=1)
    rewards = velocities.cumsum(axis=1) + 20 * rng.normal(size=(len(velocities), 1, 4))
    log = influence.read_log(
        build_table(action=actions, reward=rewards.reshape(SHAPE)), cumulative=False
    )
    get_only_edge(influence.detect(replace(log, step=step, episode=episode), alpha=0.01))


def test_recorded_simple_spread_has_all_pairs_within_each_copy():
    graph = influence.detect(LOGS / "mpe_spread_default_random.csv.gz")
    assert graph.pairs() == {(a, b) for a, b in permutations(graph.agents, 2) if a[0] == b[0]}


def test_recorded_sysadmin_ring_acts_through_the_status():
    graph = influence.detect(LOGS / "cognac_sysadmin_ring.csv.gz")
    described = {(edge.source, edge.target, edge.via) for edge in graph.edges}
    assert described == {(agent, (agent + 1) % 8, "status") for agent in range(8)}
