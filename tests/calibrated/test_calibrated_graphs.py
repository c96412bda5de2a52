"""The edges and undecided pairs that the calibrated test reports."""

import json
from dataclasses import replace
from pathlib import Path

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.baseline import build_ring_frame
from benchmarks.worlds import WORLDS, make_world
from benchmarks.worlds.population import draw_ar1_series
from influence import AgentLog, Choices, Component, InputError, Log, detect
from influence.accuracy import compute_accuracy
from influence.detectors.calibrated import pair_tester
from tests.calibrated.logs import (
    build_log,
    draw_noise,
    get_undecided,
    make_uniform_choices,
    replace_agent,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LOGS = Path(__file__).parents[1] / "data" / "logs"
STRICT_ALPHA = 0.001  # at this level a false edge in a small test indicates a bug


def test_benchmark_worlds_have_high_recall_and_few_false_edges():
    runs = [
        compute_accuracy(detect(log).pairs(), truth)
        for log, truth in (make_world(name, 0) for name in WORLDS)
    ]
    found, false, missed = np.sum(runs, axis=0)
    assert false <= 0.05 * found
    assert missed <= 0.05 * found


@pytest.mark.parametrize(
    ("name", "min_found"),
    [
        ("mesa_pd_datacollector.csv", 190),
        ("mesa_pd_batch_run.csv", 70),
        ("mpe_adversary_two_copies.csv", 7),
    ],
)
def test_recorded_logs(name, min_found):
    edges = json.loads((LOGS / "truth.json").read_text())["logs"][name]["true_edges"]
    graph = detect(LOGS / name, cumulative=name.startswith("mesa"))
    result = compute_accuracy(graph.pairs(), {(edge["source"], edge["target"]) for edge in edges})
    assert result.found >= min_found
    assert result.false <= max(1, 0.05 * result.found)
    assert all(edge.strength > 0 for edge in graph.edges if edge.p_value < 1e-10)


@pytest.mark.parametrize(("lag", "unit"), [(0, 1), (1, 1e-100), (2, 1e100)])
def test_edge_reports_lag_and_strength_in_reward_units(lag, unit):
    _, choices, rewards = draw_noise(0, 4000, levels=2)
    rewards[:, 1] += 1.5 * np.roll(choices[:, 0], lag)
    (edge,) = detect(build_log(choices, unit * (rewards + 100)), alpha=STRICT_ALPHA).edges
    assert (edge.source, edge.component, edge.target, edge.lag) == (0, "c0", 1, lag)
    assert edge.strength / unit == pytest.approx(1.5, rel=0.07)
    assert not edge.coupled


@pytest.mark.parametrize(("shape", "epsilon"), [((12, 3), 0.3), ((12, 3), 1.0), ((12,), 0.02)])
def test_strength_does_not_depend_on_persistence(shape, epsilon):
    edges = detect(build_ring_frame(20_000, 3, shape, epsilon), alpha=STRICT_ALPHA).edges
    expected = np.sqrt(2 * np.var(np.arange(12) / 12, ddof=1))
    assert [edge.strength for edge in edges] == pytest.approx(
        [expected] * 3, rel=0.06 if epsilon > 0.1 else 0.2
    )


def test_effect_on_variance_is_detected():
    _, choices, rewards = draw_noise(0, levels=2)
    rewards[:, 1] *= 1 + choices[:, 0]
    (edge,) = detect(build_log(choices, rewards), alpha=STRICT_ALPHA).edges
    assert edge.strength == pytest.approx(np.sqrt(2 / np.pi), rel=0.2)


def test_weak_source_is_detected_and_sorted_after_dominant_source():
    _, choices, rewards = draw_noise(0)
    rewards[:, 1] += 0.4 * choices[:, 0] + 20 * choices[:, 2]
    strong, weak = detect(build_log(choices, rewards), alpha=STRICT_ALPHA).edges
    assert (strong.source, weak.source) == (2, 0)
    assert weak.strength == pytest.approx(0.4 * np.sqrt(2), rel=0.2)


@pytest.mark.parametrize("continuous", [False, True])
def test_correlated_component_without_effect_is_not_reported(continuous):
    rng, _, rewards = draw_noise(0)
    choices = rng.random((1500, 3, 3)) if continuous else rng.integers(3, size=(1500, 3, 3))
    choices[..., 0] = np.where(rng.random((1500, 3)) < 0.7, choices[..., 1], choices[..., 0])
    rewards[:, 1] += 3 * choices[:, 0, 1]
    assert [
        edge.component for edge in detect(build_log(choices, rewards), alpha=STRICT_ALPHA).edges
    ] == ["c1"]


def test_interacting_components_are_both_reported():
    rng, _, rewards = draw_noise(0)
    choices = rng.integers(2, size=(1500, 3, 3))
    rewards[:, 1] += choices[:, 0, 0] ^ choices[:, 0, 2]
    edges = detect(build_log(choices, rewards), alpha=STRICT_ALPHA).edges
    assert sorted(edge.component for edge in edges) == ["c0", "c2"]


def test_one_of_two_collinear_components_is_reported():
    _, choices, rewards = draw_noise(0, levels=2)
    rewards[:, 1] += choices[:, 0]
    log = build_log(np.dstack([0 * choices, choices, 1 - choices]), rewards)
    (edge,) = detect(log, alpha=STRICT_ALPHA).edges
    assert edge.component in ("c1", "c2")
    assert edge.strength == pytest.approx(1, rel=0.15)


def test_many_unordered_action_codes_are_detected():
    _, choices, rewards = draw_noise(0, 3000, levels=50)
    rewards[:, 1] += choices[:, 0] % 2
    assert detect(build_log(choices, rewards), alpha=STRICT_ALPHA).pairs() == {(0, 1)}


def test_slow_circular_component_is_detected():
    rng, _, rewards = draw_noise(0, 3000)
    angles = rng.normal(0, 20, (3000, 3)).cumsum(axis=0) % 360
    rewards[:, 1] += 4 * np.cos(np.radians(angles[:, 0]))
    assert detect(build_log(angles, rewards, kind="circular"), alpha=STRICT_ALPHA).pairs() == {
        (0, 1)
    }


@pytest.mark.parametrize("split", ["episode", "step"])
def test_lags_cross_neither_episodes_nor_gaps(split):
    _, choices, rewards = draw_noise(0)
    rewards[3::3, 1] += 5 * choices[2:-1:3, 0]
    rows = np.arange(1500)
    assert detect(build_log(choices, rewards), alpha=STRICT_ALPHA).pairs() == {(0, 1)}
    boundaries = {"episode": rows // 3, "step": rows + rows // 3}
    assert not detect(
        build_log(choices, rewards, **{split: boundaries[split]}), alpha=STRICT_ALPHA
    ).edges


def test_copier_is_dropped_and_edge_is_marked_coupled():
    rng, choices, rewards = draw_noise(0)
    choices[:, 2] = np.where(rng.random(1500) < 0.8, choices[:, 0], choices[:, 2])
    rewards[:, 1] += choices[:, 0]
    edges = detect(build_log(choices, rewards), alpha=STRICT_ALPHA).edges
    assert [(edge.source, edge.coupled) for edge in edges] == [(0, True)]


def test_exact_copies_are_both_ambiguous():
    _, choices, rewards = draw_noise(0)
    choices[:, 2] = choices[:, 0]
    rewards[:, 1] += choices[:, 0]
    graph = detect(build_log(choices, rewards), alpha=STRICT_ALPHA)
    assert not graph.edges
    assert get_undecided(graph) == {
        (*pair, "ambiguous") for pair in [(0, 1), (2, 1), (0, 2), (2, 0)]
    }


@pytest.mark.parametrize("declared", [False, True])
def test_observer_with_logged_probabilities_creates_no_transitive_edge(declared):
    rng, choices, rewards = draw_noise(0)
    explored = rng.random(1500) < 0.3
    choices[:, 2] = np.where(explored, choices[:, 2], choices[:, 0])
    rewards[:, 1] += choices[:, 2]
    rewards[:, 2] += 3 * draw_ar1_series(rng, (1500,)) * choices[:, 2]
    log = replace_agent(build_log(choices, rewards), 0, choices=make_uniform_choices(1500, 3))
    copying = replace(
        make_uniform_choices(1500, 3), epsilon=np.full(1500, 0.3), greedy=choices[:, 0]
    )
    log = replace_agent(log, 2, choices=copying, explored=explored, watches=(0,) * declared)
    assert detect(log, alpha=STRICT_ALPHA).pairs() == {(2, 1)}


def draw_confounded(autocorrelation):
    """Draw choices and rewards that depend on one signal, and the choices' probabilities."""
    rng, _, rewards = draw_noise(0, 4000, agents=4)
    signal = 1.5 * draw_ar1_series(rng, (4000,), autocorrelation)
    probability = 1 / (1 + np.exp(-signal))
    choices = (rng.random((4000, 4)) < probability[:, None]).astype(int)
    rewards += signal[:, None]
    rewards[:, 1] += choices[:, 0]
    return (
        choices,
        rewards,
        signal,
        Choices.from_table(np.column_stack([1 - probability, probability])),
    )


def test_common_cause_is_removed_by_logged_state_or_probabilities():
    choices, rewards, signal, logged_choices = draw_confounded(autocorrelation=0)
    log = build_log(choices, rewards)
    graph = detect(log, alpha=STRICT_ALPHA)
    assert not graph.edges
    assert (0, 1, "ambiguous") in get_undecided(graph)
    assert detect(build_log(choices, rewards, state=[signal]), alpha=STRICT_ALPHA).pairs() == {
        (0, 1)
    }
    logged = replace(
        log, agents=tuple(replace(agent, choices=logged_choices) for agent in log.agents)
    )
    assert detect(logged, alpha=STRICT_ALPHA).pairs() == {(0, 1)}


def test_slow_common_cause_gives_ambiguous_pairs():
    graph = detect(build_log(*draw_confounded(autocorrelation=0.98)[:2]))
    assert graph.pairs() == {(0, 1)}
    assert {kind for *_, kind in get_undecided(graph)} == {"ambiguous"}


def test_reacting_to_a_reward_or_being_followed_is_no_influence():
    rng, choices, _ = draw_noise(0)
    rewards = draw_ar1_series(rng, (1500, 3), 0.8)
    choices[1:, 0] = rewards[:-1, 1] + rng.normal(0, 0.3, 1499) > 0
    choices[1:, 2] = np.where(rng.random(1499) < 0.8, choices[:-1, 1], choices[1:, 2])
    rewards[:, 2] += 2 * choices[:, 2]
    assert not detect(build_log(choices, rewards), alpha=STRICT_ALPHA).edges


def test_untestable_pairs_are_reported():
    _, choices, rewards = draw_noise(0, agents=6)
    choices[:, 0], choices[:, 1], rewards[:, 2], rewards[:, 3] = 1, np.arange(1500) % 2, 4, np.nan
    log, early = build_log(choices, rewards), np.arange(1500) < 750
    for agent, is_present in ((4, early), (5, ~early)):
        component = Component.from_values("c0", np.where(is_present, choices[:, agent], np.nan))
        log = replace_agent(
            log,
            agent,
            components=(component,),
            reward=np.where(is_present, rewards[:, agent], np.nan),
        )
    untestable_pairs = [(0, None), (1, None), (None, 2), (None, 3), (4, 5), (5, 4)]
    assert get_undecided(detect(log)) == {(*pair, "untestable") for pair in untestable_pairs}


@pytest.mark.parametrize("steps", [0, 1, 9, 29])
def test_a_short_log_is_undecided(steps):
    _, choices, rewards = draw_noise(0)
    graph = detect(build_log(choices, rewards).rows(slice(steps)))
    assert (None, None, "untestable") in get_undecided(graph)


def test_only_the_given_pairs_are_tested():
    log, truth = make_world("exploring", 0)
    selected_pairs = set(sorted(truth)[:3])
    assert detect(log, pairs=selected_pairs).pairs() == selected_pairs


def test_graph_is_independent_of_thread_count_and_forecast_cache(monkeypatch):
    log = make_world("ragged", 0, agents=4, steps=1500).log
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 1)
    single_threaded = detect(log)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 3)
    monkeypatch.setattr(pair_tester, "FITTED_CACHE_BYTES", 0)
    assert single_threaded.edges
    assert detect(log).edges == single_threaded.edges


def test_input_above_the_limits_raises():
    agents = tuple(AgentLog(name, (), np.zeros(1)) for name in range(2100))
    with pytest.raises(InputError, match="pairs"):
        detect(Log(agents, np.arange(1)))
    rng, choices, rewards = draw_noise(0, 50)
    with pytest.raises(InputError, match="101 components"):
        detect(build_log(rng.integers(2, size=(50, 3, 101)), rewards))
    with pytest.raises(InputError, match="3 configurations but logs 4"):
        detect(replace_agent(build_log(choices, rewards), 0, choices=make_uniform_choices(50, 4)))


@st.composite
def draw_irregular_log(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    steps = rng.choice([10, 12, 40, 300])

    def draw_column():
        kinds = [rng.integers(k, size=steps) for k in (1, 2, 5, 200)] + [rng.random(steps) < 0.02]
        kinds += [rng.standard_cauchy(steps), rng.normal(size=steps).cumsum(), np.arange(steps)]
        missing = rng.random(steps) < rng.choice([0, 0, 0, 0.1, 0.95, 1])
        return np.where(missing, np.nan, kinds[rng.integers(len(kinds))])

    def draw_components(max_count):
        kinds = rng.choice(["ordered", "nominal", "circular"], rng.integers(max_count + 1))
        return tuple(
            Component.from_values(f"c{k}", draw_column(), kind) for k, kind in enumerate(kinds)
        )

    agents, reward = [], draw_column()
    for name in range(3):
        agent_components = draw_components(3)
        agents.append(AgentLog(name, agent_components, reward, draw_components(1)))
        reward = (
            agent_components[0].to_numbers()
            if agent_components and rng.random() < 0.7
            else draw_column()
        )
    episode = np.arange(steps) // rng.choice([1, 3, 1000])
    return Log(tuple(agents), rng.choice([1, 1, 1, 2], steps).cumsum(), episode, draw_components(1))


@given(draw_irregular_log())
def test_any_log_gives_a_well_formed_graph(log):
    graph = detect(log)
    for edge in graph.edges:
        assert edge.component in [component.name for component in log[edge.source].components]
        assert 0 <= edge.p_value <= 0.05
        assert 0 <= edge.strength < np.inf
    assert not graph.pairs() & {(pair.source, pair.target) for pair in graph.undecided}
