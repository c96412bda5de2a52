import json
import math
import pickle
from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import influence
from influence import AgentLog, Component, Edge, InfluenceGraph, InputError, Interaction, Log
from influence.effects import attach_log
from influence.output.display import build_tables

STEPS = 2000
RNG = np.random.default_rng(5)
ACTIONS, MODES = RNG.integers(2, size=(2, 4, STEPS))
NOISE = RNG.normal(size=(4, STEPS))


def make_log(signal, actions=ACTIONS, modes=MODES):
    """Agents a to d, of which b receives `signal`."""
    agents = (
        AgentLog(
            name,
            (Component.from_values("action", actions[index]),),
            NOISE[index] + signal * (name == "b"),
            state=(Component.from_values("mode", modes[index]),),
        )
        for index, name in enumerate("abcd")
    )
    return Log(tuple(agents), np.arange(STEPS))


def declare_edge(log, **fields):
    return attach_log(InfluenceGraph(log.names, (Edge("a", "action", "b", **fields),)), log)


def assert_effects(effects, expected, tolerance=0.15):
    """Check the rows that are not a first level; their intervals must be informative too."""
    rows = effects[effects.effect_high > effects.effect_low]
    assert list(rows.effect) == pytest.approx(expected, abs=tolerance)
    assert (rows.effect_high - rows.effect_low < 4 * tolerance).all()


@pytest.fixture(scope="module")
def graph():
    return influence.detect(make_log(-0.8 * np.roll(ACTIONS[0], 1)), max_lag=2)


def test_effect_has_sign_size_and_the_least_squares_interval(graph):
    effects = graph.get_effects()
    assert list(effects.iloc[0]) == ["a", "action", "b", 1, 0, 0, 0, 0, "mean"]
    assert_effects(effects, [-0.8])
    width = effects.effect_high[1] - effects.effect_low[1]
    assert width == pytest.approx(2 * 1.96 * 2 / STEPS**0.5, rel=0.2)
    assert f"1 vs 0: {effects.effect[1]:.2f} [{effects.effect_low[1]:.2f}, " in repr(graph)


@pytest.mark.parametrize("detector", ["twin", "paper"])
def test_other_detectors_give_the_same_effect(detector):
    graph = influence.detect(make_log(ACTIONS[0]), detector=detector, max_lag=0, pairs=[("a", "b")])
    assert_effects(graph.get_effects(), [1])
    assert graph.get_bounds().empty


def test_shared_drift_does_not_flip_the_sign():
    load = 3 * np.sin(np.arange(STEPS) / 100)
    actions = (load + 2 * np.random.default_rng(0).normal(size=ACTIONS.shape) > 0).astype(int)
    log = make_log(load - 0.5 * actions[0], actions)
    assert np.corrcoef(actions[0], log["b"].reward)[0, 1] > 0.3
    assert_effects(declare_edge(log).get_effects(), [-0.5], 0.2)


def test_logged_probabilities_remove_an_unlogged_cause():
    rng = np.random.default_rng(0)
    probability = rng.uniform(0.1, 0.9, STEPS)
    actions = (rng.random(ACTIONS.shape) < probability).astype(int)
    log = make_log(6 * probability - 0.5 * actions[0], actions)
    choices = influence.Choices.from_table(np.column_stack([1 - probability, probability]))
    log = replace(log, agents=tuple(replace(agent, choices=choices) for agent in log.agents))
    assert_effects(declare_edge(log).get_effects(), [-0.5])


@pytest.mark.parametrize(("agent_count", "logs_probability"), [(8, False), (3, True)])
def test_effects_repeat_the_correction_for_an_unlogged_cause(agent_count, logs_probability):
    rng = np.random.default_rng(0)
    cause = rng.normal(size=3 * STEPS)
    probability = 1 / (1 + np.exp(-cause))
    actions = rng.random((agent_count, len(cause))) < probability
    rewards = cause + rng.normal(size=actions.shape)
    rewards[1] -= 1.0 * actions[0]
    agents = (
        AgentLog(
            index,
            (Component.from_values("action", action.astype(int)),),
            reward,
            chosen_probability=np.where(action, probability, 1 - probability)
            if logs_probability
            else None,
        )
        for index, (action, reward) in enumerate(zip(actions, rewards, strict=True))
    )
    graph = influence.detect(Log(tuple(agents), np.arange(len(cause))), max_lag=0)
    assert_effects(graph.get_effects().query("source == 0 and target == 1"), [-1])


def test_jackpots_are_not_clipped():
    signal = 100.0 * ACTIONS[0] * (np.random.default_rng(0).random(STEPS) < 0.03)
    row = declare_edge(make_log(signal)).get_effects().iloc[1]
    assert 1 < row.effect_low < 3 < row.effect_high < 5


def test_outlier_is_not_an_effect_on_the_spread():
    signal = 0.5 * ACTIONS[0]
    signal[np.argmax(signal)] = 1e4
    assert set(declare_edge(make_log(signal)).get_effects().kind) == {"unclear"}


def test_effect_on_the_spread_is_labelled():
    graph = influence.detect(make_log(2 * ACTIONS[0] * NOISE[1]), max_lag=0)
    assert set(graph.get_effects().kind) == set(graph.to_frame().direction) == {"spread"}
    assert "spread only" in repr(graph)


@pytest.mark.parametrize(
    ("by", "moderator", "expected"),
    [
        ("configuration", ACTIONS[1], [-1, 1]),
        ("action", ACTIONS[1], [-1, 1]),
        ("mode", MODES[1], [-1, 1]),
        ("state.mode", MODES[1], [-1, 1]),
        ("period", np.arange(STEPS) >= STEPS // 2, [-1, -1, 1, 1]),
    ],
)
def test_by_splits_an_effect_that_averages_to_zero(by, moderator, expected):
    effects = declare_edge(make_log(ACTIONS[0] * (2.0 * moderator - 1))).get_effects(by)
    assert effects.columns[-1] == by
    assert_effects(effects, expected, 0.25)


def test_moderated_effect_is_conditional():
    graph = declare_edge(make_log(ACTIONS[0] * (2 * MODES[1] - 1)), moderator="mode")
    assert set(graph.get_effects().kind) == {"conditional"}
    assert len(graph.get_effects("previous reward")) == 2 * 3
    with pytest.raises(InputError, match="Did you mean 'mode'"):
        graph.get_effects("mood")


def test_mediator_is_not_held_fixed():
    modes = MODES.copy()
    modes[1] |= np.roll(ACTIONS[0], 1)
    graph = declare_edge(make_log(2 * modes[1], modes=modes), lag=1, via="mode")
    assert_effects(graph.get_effects(), [1])


def test_printed_graph_fits_into_100_columns():
    graph = declare_edge(make_log(ACTIONS[0] * MODES[1]), moderator="mode", coupled=True)
    assert max(map(len, repr(graph).splitlines())) <= 100


def test_bounds_do_not_depend_on_whether_effects_were_estimated():
    first, second = (declare_edge(make_log(ACTIONS[0])) for _ in range(2))
    first.get_effects()
    pd.testing.assert_frame_equal(first.get_bounds(), second.get_bounds())


def test_window_gives_the_total_effect():
    signal = 0.3 * sum(np.roll(ACTIONS[0], lag) for lag in range(5, 15))
    assert_effects(declare_edge(make_log(signal), lag=5, lag_end=14).get_effects(), [3], 0.4)


@pytest.mark.parametrize(("relation", "radius"), [("equal", 0), ("near", 1)])
def test_relation_compares_meetings_with_other_steps(relation, radius):
    cells = np.random.default_rng(0).integers(12, size=ACTIONS.shape)
    log = make_log(-2.0 * (abs(cells[0] - cells[1]) <= radius), cells)
    effects = declare_edge(log, relation=relation).get_effects()
    assert effects.level[1] == relation
    assert_effects(effects, [-2], 0.2)


def test_edge_without_a_relation_keeps_its_levels():
    cells = np.random.default_rng(0).integers(12, size=ACTIONS.shape)
    effects = declare_edge(make_log(-2.0 * (cells[0] == cells[1]), cells)).get_effects()
    assert list(effects.level) == list(range(12))
    assert set(effects.kind) == {"conditional"}


def test_agents_that_move_in_turn_meet_at_previous_positions():
    cells = np.random.default_rng(0).integers(12, size=ACTIONS.shape)
    signal = 1.0 * (cells[0] == np.roll(cells[1], 1)) - (np.roll(cells[0], 1) == cells[1])
    effects = declare_edge(make_log(signal, cells), relation="equal").get_effects()
    assert list(effects.level[1:]) == ["equal", "source arrives", "target arrives"]
    assert_effects(effects, [0, 1, -1], 0.25)


def test_continuous_component_is_compared_by_bin_means():
    actions = np.random.default_rng(0).normal(size=ACTIONS.shape)
    effects = declare_edge(make_log(2 * actions[0], actions)).get_effects()
    assert_effects(effects, list(2 * (effects.level[1:] - effects.level[0])), 0.2)


def test_team_reward_prints_each_contribution_and_interaction_once():
    log = make_log(ACTIONS[0] ^ ACTIONS[2])
    log = replace(log, agents=tuple(replace(agent, reward=log["b"].reward) for agent in log.agents))
    edges = [Edge(source, "action", name) for source in "ac" for name in "abcd" if name != source]
    interactions = tuple(Interaction(("a", "c"), target) for target in "bd")
    graph = attach_log(InfluenceGraph(log.names, tuple(edges), interactions=interactions), log)
    for copy in (graph, InfluenceGraph.from_dict(graph.to_dict())):
        contributions, coordination = build_tables(copy)
        assert [row[:2] for row in contributions.rows] == [["a", "action"], ["c", "action"]]
        assert coordination.title.startswith("Coordination graph")
        assert [row[:2] for row in coordination.rows] == [["a", "c"]]
    assert set(graph.get_effects().query("target == 'b'").kind) == {"conditional"}
    assert_effects(graph.get_effects("partner").query("target == 'b'"), [1, -1, 1, -1], 0.2)


def test_segments_pool_to_the_estimate_of_one_regression(graph, monkeypatch):
    monkeypatch.setattr("influence.detectors.calibrated.features.timeline.MAX_SEGMENT_STEPS", 700)
    pooled = declare_edge(make_log(-0.8 * np.roll(ACTIONS[0], 1)), lag=1).get_effects()
    pd.testing.assert_frame_equal(pooled, graph.get_effects(), atol=0.03)


def test_bounds_cover_the_tested_pairs_without_an_edge(graph):
    bounds = graph.get_bounds()
    assert list(bounds.columns) == ["source", "target", "strength_high"]
    assert len(bounds) == 11
    assert bounds.strength_high.between(0.08, 0.25).all()
    assert "11 pairs without an edge: strength at most 0." in repr(graph)


@pytest.mark.parametrize("sign", [1, 2 * ACTIONS[1] - 1])
def test_bound_exceeds_an_effect_that_the_graph_lacks(sign):
    log = make_log(0.4 * sign * np.roll(ACTIONS[0], 2))
    bounds = attach_log(InfluenceGraph(log.names), log, [("a", "b")]).get_bounds()
    assert 0.4 < bounds.strength_high.item() < 0.6


def test_frozen_source_has_no_bound():
    graph = influence.detect(make_log(0, ACTIONS * np.array([[0], [1], [1], [1]])), max_lag=0)
    bounds = InfluenceGraph.from_dict(graph.to_dict()).get_bounds()
    assert list(np.isinf(bounds.strength_high)) == list(bounds.source == "a")
    assert "except 3 with too little data" in repr(graph)


@pytest.mark.parametrize("fill_value", [0.0, math.nan])
def test_two_rewarded_steps_rule_nothing_out(fill_value):
    reward, log = np.full(STEPS, fill_value), make_log(0)
    reward[[40, 900]] = 1, 2
    graph = influence.detect(
        replace(log, agents=tuple(replace(agent, reward=reward) for agent in log.agents))
    )
    assert graph.undecided
    assert np.isinf(graph.get_bounds().strength_high).all()
    assert "too little data to rule out" in repr(graph)


def test_exports_keep_direction_and_interval(graph, tmp_path):
    for suffix in ("json", "csv", "graphml"):
        graph.save(tmp_path / f"graph.{suffix}")
    data = json.loads((tmp_path / "graph.json").read_text())
    ((*_, attributes),) = nx.read_graphml(tmp_path / "graph.graphml").edges(data=True)
    for record in (data["edges"][0], pd.read_csv(tmp_path / "graph.csv").iloc[0], attributes):
        assert record["direction"] == "negative"
        assert record["effect_low"] < -0.8 < record["effect_high"] < 0
    for copy in (InfluenceGraph.from_dict(data), pickle.loads(pickle.dumps(graph))):
        pd.testing.assert_frame_equal(copy.get_effects(), graph.get_effects())
        pd.testing.assert_frame_equal(copy.get_bounds(), graph.get_bounds())
    with pytest.raises(InputError, match="attach_log"):
        InfluenceGraph.from_dict(data).get_effects("period")


def test_graph_without_estimates_names_the_remedy():
    graph = InfluenceGraph(("a", "b"), (Edge("a", "action", "b"),))
    with pytest.raises(InputError, match="attach_log"):
        graph.get_effects()
    with pytest.raises(InputError, match="outcome"):
        influence.detect(make_log(0).rows(slice(50)), outcome="mode").get_bounds()


@pytest.mark.parametrize("step_count", [1, 5, 12, 40])
def test_short_logs_are_printed_and_exported(step_count):
    graph = declare_edge(make_log(5 * ACTIONS[0]).rows(slice(step_count)))
    assert "without an edge" in repr(graph)
    assert json.dumps(graph.to_dict(), allow_nan=False)
