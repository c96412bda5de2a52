import gzip
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import influence
from influence import Choices, Component, InputError, Monitor
from influence.detectors.monitor import e_values
from tests.notional.systems import (
    add_reward,
    get_levels,
    make_epsilon_greedy_agent,
    make_log,
    make_three_agent_log,
    make_watcher_log,
    mark_absent,
)

UNIFORM_BINARY = [0.5, 0.5]


def detect_with_monitor(log, **options):
    return influence.detect(log, detector="monitor", **{"max_lag": 0, **options})


def feed_steps(monitor, log):
    """Feed a log to `monitor` step by step, and yield the row index after every step."""
    distributions = {agent.name: agent.choices.to_table() for agent in log.agents}
    for agent in log.agents:
        monitor.watch(agent.name, agent.watches)
    for row in range(len(log)):
        monitor.update(
            {
                agent.name: [component.values[row] for component in agent.components]
                for agent in log.agents
            },
            {agent.name: agent.reward[row] for agent in log.agents},
            {name: distribution[row] for name, distribution in distributions.items()},
            explored={agent.name: agent.explored[row] for agent in log.agents},
        )
        yield row


def make_monitor(log, **options):
    shapes = {
        agent.name: {component.name: len(component.levels) for component in agent.components}
        for agent in log.agents
    }
    return Monitor(shapes, **options)


@given(st.integers(2, 8), st.integers(0, 2**32))
def test_growth_factor_has_mean_one(level_count, seed):
    rng = np.random.default_rng(seed)
    distribution = rng.dirichlet(np.ones(level_count))
    row = rng.exponential(10, e_values.HEADER_SIZE + e_values.FIELDS_PER_LEVEL * level_count)
    growth_factors = [
        e_values._update_context_e_value.py_func(
            row.copy(), 0, distribution, level_count, drawn_level, 0.1
        )
        for drawn_level in range(level_count)
    ]
    assert distribution @ growth_factors == pytest.approx(1)


def test_e_value_matches_reference():
    """A target with one configuration has one stratification, so the e-value is one product."""
    rng = np.random.default_rng(1)
    a = make_epsilon_greedy_agent("a", rng, 300, (3,), epsilon=0.6)
    b = add_reward(make_epsilon_greedy_agent("b", rng, 300, (1,)), get_levels(a))
    observed, expected, mixture_terms = np.zeros((3, 3)), np.zeros((3, 3)), np.full((3, 2), 0.25)
    mean, deviation, max_e_value = b.reward[0], 0.0, 0.0
    for visit, (x, reward, distribution) in enumerate(
        zip(get_levels(a), b.reward, a.choices.to_table(), strict=True)
    ):
        residual, rate = reward - mean, max(0.05, 1 / (visit + 1))
        category = 1 + int(residual > 0.7 * deviation) - int(residual < -0.7 * deviation)
        residual = np.clip(residual, -8 * deviation, 8 * deviation) if deviation else residual
        mean, deviation = mean + rate * residual, deviation + rate * (abs(residual) - deviation)
        for index, prior in enumerate((e_values.WEAK_PRIOR_COUNT, e_values.STRONG_PRIOR_COUNT)):
            ratios = (observed[category] + prior) / (expected[category] + prior)
            mixture_terms[category, index] *= ratios[x] / (distribution @ ratios)
        observed[category, x] += 1
        expected[category] += distribution
        max_e_value = max(max_e_value, np.prod(0.5 + mixture_terms.sum(axis=1)))
    (edge,) = detect_with_monitor(make_log(a, b), pairs=[("a", "b")], window=None).edges
    assert np.log(edge.p_value) == pytest.approx(np.log(4 / max_e_value))


@pytest.mark.parametrize("lag", [0, 2])
def test_reports_component_lag_and_strength(lag):
    log = make_three_agent_log(0, 1500, lag, shape=(4, 3), epsilon=0.4)
    (edge,) = detect_with_monitor(log, max_lag=2).edges
    assert (edge.source, edge.component, edge.target, edge.lag) == ("a", "c0", "b", lag)
    differences = get_levels(log["a"])[1:] - get_levels(log["a"])[:-1]
    assert edge.strength == pytest.approx(
        np.sqrt(np.mean(differences[differences != 0] ** 2)), rel=0.2
    )


def test_detects_rare_reward_in_one_stratum():
    rng = np.random.default_rng(2)
    a, b = (make_epsilon_greedy_agent(name, rng, 8000, (12, 3, 2)) for name in "ab")
    overlap = (
        (get_levels(a) < 3)
        & (get_levels(a, 1) == 2)
        & (get_levels(b) > 8)
        & (get_levels(b, 1) == 2)
    )
    b = replace(b, reward=rng.poisson(3 * overlap + 6 * (get_levels(b) < 4)).astype(float))
    detected = {(edge.source, edge.component) for edge in detect_with_monitor(make_log(a, b)).edges}
    assert detected == {("a", "c0"), ("a", "c1")}


def test_steps_and_chunks_give_the_same_graph():
    log = make_watcher_log(3, 1300, effect=2.0)
    stepped, chunked = (make_monitor(log, max_lag=1, window=300) for _ in range(2))
    for row in feed_steps(stepped, log):
        if row % 7 == 0:
            stepped.pairs()
    for rows in (slice(0, 1), slice(1, 700), slice(700, 700), slice(700, None)):
        chunked.extend(log.rows(rows))
    assert stepped.graph() == chunked.graph()
    assert stepped.pairs() == chunked.graph().pairs() == {("a", "b"), ("b", "c")}


def test_declared_watcher_causes_no_false_or_missed_edge():
    graphs = [
        detect_with_monitor(make_watcher_log(seed), window=None).pairs() for seed in range(40)
    ]
    assert sum(pairs != {("b", "c")} for pairs in graphs) <= 2
    assert ("a", "b") in detect_with_monitor(make_watcher_log(0, effect=1.5)).pairs()
    log = make_watcher_log(0)
    undeclared = make_log(log["a"], replace(log["b"], watches=()), log["c"])
    assert ("a", "b") in detect_with_monitor(undeclared).pairs()


@pytest.mark.parametrize("effect", [0, 2])
def test_reactions_replace_watcher_exploration(effect):
    log, monitor = make_watcher_log(4, 1000, effect), Monitor()
    monitor.watch("b", "a")
    distributions = log["b"].choices.to_table()
    for a, b, reward, distribution in zip(
        get_levels(log["a"]), get_levels(log["b"]), log["b"].reward, distributions, strict=True
    ):
        reaction = 0.3 / 4 + 0.7 * (np.arange(4) == b)
        probabilities = {"a": np.full(4, 0.25), "b": distribution}
        monitor.update(
            {"a": a, "b": b}, {"b": reward}, probabilities, reactions={("b", "a"): reaction}
        )
    assert monitor.pairs() == ({("a", "b")} if effect else set())


def test_edge_appears_and_expires():
    steps = np.arange(12_000)
    log = make_three_agent_log(5, len(steps), effect=(steps >= 3000) & (steps < 6000))
    monitor, has_edge = Monitor(), []
    for start in range(0, len(steps), 500):
        monitor.extend(log.rows(slice(start, start + 500)))
        has_edge.append(("a", "b") in monitor.pairs())
    assert not any(has_edge[:6])
    assert all(has_edge[6:12])
    assert not any(has_edge[16:])
    assert [(entry.source, entry.kind) for entry in monitor.graph().undecided] == [
        ("a", "ambiguous")
    ]


def test_edge_persists_after_exploration_ends():
    epsilon = np.where(np.arange(20_000) < 1000, 1.0, 0.001)
    assert detect_with_monitor(make_three_agent_log(6, 20_000, epsilon=epsilon)).pairs() == {
        ("a", "b")
    }


def test_agents_join_and_leave():
    log = make_three_agent_log(7, 6000)
    staggered = make_log(
        mark_absent(log["a"], slice(0, 4000)), log["b"], mark_absent(log["c"], slice(2000, None))
    )
    graph = detect_with_monitor(staggered)
    assert graph.pairs() == {("a", "b")}
    assert [(entry.source, entry.target) for entry in graph.undecided] == [("c", None)]
    disjoint = make_log(
        mark_absent(log["a"], slice(300)), mark_absent(log["b"], slice(300, None)), log["c"]
    )
    undecided = detect_with_monitor(disjoint.rows(slice(600))).undecided
    assert {(entry.source, entry.target) for entry in undecided} == {("a", "b"), ("b", "a")}
    assert not detect_with_monitor(
        make_log(mark_absent(log["a"], slice(4000, None)), log["b"])
    ).edges
    monitor = Monitor()
    monitor.extend(make_log(log["c"], log["a"], log["b"]))
    before = monitor.graph().edges
    monitor.leave("c")
    assert monitor.graph().edges == before != ()
    monitor.leave("a")
    assert monitor.graph().agents == ("b",)
    assert not monitor.pairs()


def test_memory_is_constant_and_pickled_monitor_resumes():
    log, monitor = make_three_agent_log(8, 20_000), Monitor()
    monitor.extend(log.rows(slice(0, 2000)))
    saved = pickle.dumps(monitor)
    copy = pickle.loads(saved)
    for instance in (monitor, copy):
        instance.extend(log.rows(slice(2000, None)))
    assert len(pickle.dumps(monitor)) <= len(saved) + 16
    assert copy.graph() == monitor.graph()


def test_lags_stay_inside_episodes():
    log = make_three_agent_log(9, lag=1)
    assert detect_with_monitor(log, max_lag=1).edges
    assert not detect_with_monitor(replace(log, episode=np.arange(len(log))), max_lag=1).edges


def test_reports_untestable_sources():
    rng = np.random.default_rng(10)
    constant, unlogged = (
        make_epsilon_greedy_agent("constant", rng, 200, epsilon=0.0),
        make_epsilon_greedy_agent("unlogged", rng, 200),
    )
    continuous = replace(unlogged, name="continuous", components=(Component("x", rng.random(200)),))
    log = make_log(
        constant,
        replace(unlogged, choices=None),
        continuous,
        make_epsilon_greedy_agent("testable", rng, 200),
    )
    assert {entry.source for entry in detect_with_monitor(log).undecided} == {
        "constant",
        "unlogged",
        "continuous",
    }
    with pytest.raises(InputError, match="probability of each choice"):
        detect_with_monitor(make_log(log["unlogged"], replace(constant, choices=None)))


@pytest.mark.parametrize(
    ("configuration", "distribution", "message"),
    [
        (2, UNIFORM_BINARY, "cannot have"),
        (0.5, UNIFORM_BINARY, "cannot have"),
        ((0, 1), UNIFORM_BINARY, "cannot have"),
        (0, [1, 0, 0], "3 probabilities"),
        (0, [0.5, 0.6], "sum to 1"),
        (0, [1.5, -0.5], "non-negative"),
        (0, [0, 1], "chosen configuration"),
    ],
)
def test_invalid_step_raises_and_is_not_counted(configuration, distribution, message):
    monitor = Monitor({"a": {"arm": 2}})
    with pytest.raises(InputError, match=message):
        monitor.update({"a": configuration}, {"a": 1}, {"a": distribution})
    assert monitor.steps == 0


def test_accepts_arrays_and_floats():
    monitor = Monitor()
    for action in (1.0, np.array(1), np.True_):
        monitor.update({"a": action}, {"a": np.array([0.5])}, {"a": UNIFORM_BINARY})
    assert monitor.steps == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Monitor(["a", "b"]), "dictionary by agent"),
        (lambda: Monitor().update([0], [1.0], [UNIFORM_BINARY]), "dictionary by agent"),
        (lambda: Monitor().update({"a": 1}, {}, {"a": 0.5}), "one for each action"),
        (lambda: Monitor().update({"a": 1}, {}, {"a": {0: 0.5, 1: 0.5}}), "list of them"),
        (lambda: Monitor().update({"a": 1}, {"a": [1, 2]}, {"a": UNIFORM_BINARY}), "2 rewards"),
        (lambda: Monitor().extend("log.csv"), "read_log"),
    ],
)
def test_wrong_input_type_raises(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_invalid_settings_raise():
    log = make_three_agent_log(0, 50)
    with pytest.raises(InputError, match="window"):
        Monitor(window=0)
    with pytest.raises(InputError, match="10,000"):
        Monitor({"a": {"x": 1000, "y": 1000}})
    with pytest.raises(InputError, match="3 probabilities"):
        detect_with_monitor(
            make_log(replace(log["a"], choices=Choices.from_table(np.ones((50, 3)) / 3)), log["b"])
        )
    large_monitor = Monitor({name: {"pan": 12, "tilt": 3, "zoom": 2} for name in range(200)})
    with pytest.raises(InputError, match="`pairs`"):
        large_monitor.update(dict.fromkeys(range(200), 0), {}, {})
    monitor = Monitor()
    monitor.extend(log)
    with pytest.raises(InputError, match="same levels"):
        monitor.extend(make_three_agent_log(0, 50, shape=(5,)))


def test_monitor_pickled_by_first_release_continues_identically():
    def run_steps(monitor, steps):
        for step in steps:
            a, b = np.random.default_rng(step).integers(2, size=2)
            probabilities = dict.fromkeys("ab", (0.5, 0.5))
            monitor.update({"a": a, "b": b}, {"a": step % 3, "b": a ^ b}, probabilities)
        return monitor.graph()

    path = Path(__file__).parents[1] / "data" / "monitor-0.1.0.pickle.gz"  # after 20 steps
    actual = run_steps(pickle.loads(gzip.decompress(path.read_bytes())), range(20, 600))
    expected = run_steps(Monitor({"a": {"x": 2}, "c": {"x": 3}}, max_lag=1), range(600))
    assert actual.pairs() == {("a", "b")}
    assert actual.edges == expected.edges
