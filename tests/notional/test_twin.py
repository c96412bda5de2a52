from dataclasses import dataclass, replace

import numba
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import influence
from benchmarks.worlds import make_world
from influence import Component, InputError, measures
from influence.detectors import twin
from influence.detectors.twin import ranking, sampling, statistic
from tests.notional.systems import (
    get_levels,
    make_epsilon_greedy_agent,
    make_log,
    make_three_agent_log,
    make_watcher_log,
)


def detect_with_twins(log, **options):
    return influence.detect(log, detector="twin", **{"max_lag": 0, **options})


def make_walker_table(seed, steps=600):
    """Build a table without rewards, in which a's previous choice moves b along a diagonal."""
    rng = np.random.default_rng(seed)
    moves, pushes = rng.normal(size=(3, steps, 2)), rng.integers(3, size=(3, steps))
    moves[1, 1:] += 0.6 * (pushes[0, :-1, None] - 1)
    x, y = moves.cumsum(axis=1).reshape(-1, 2).T
    columns = {"step": np.tile(np.arange(steps), 3), "agent": np.repeat(list("abc"), steps)}
    return pd.DataFrame({**columns, "push": pushes.ravel(), "x": x, "y": y})


def test_twins_sample_the_probabilities_of_each_step():
    distributions = np.array([[0.1, 0.0, 0.9], [0.5, 0.3, 0.2], [0, 1, 0]], dtype=np.float32)
    levels = sampling.sample_levels(
        sampling.compute_thresholds(distributions), 20_000, np.random.default_rng(0)
    )
    assert (levels[..., None] == np.arange(3)).mean(axis=0) == pytest.approx(
        distributions, abs=0.01
    )


@pytest.mark.parametrize("degrees_of_freedom", [1, 3, 24])
def test_fitted_tail_is_accurate_and_conservative(degrees_of_freedom):
    rng, real = np.random.default_rng(degrees_of_freedom), stats.chi2.isf(1e-4, degrees_of_freedom)
    fitted = [
        ranking.compute_rank_score(np.append(real, rng.chisquare(degrees_of_freedom, 199)))
        for _ in range(200)
    ]
    assert 3.2 < np.median(fitted) < stats.norm.isf(1e-4)


def test_ties_count_against_the_source():
    assert ranking.compute_rank_score(np.ones(200)) == ranking.MIN_Z_SCORE
    assert stats.norm.sf(ranking.compute_rank_score(np.array([1.0, 1, 0, 0]))) == pytest.approx(0.5)


def make_sequential_test(values, **options):
    """Return a test on a table of values, and the number of values that it has read per view."""
    value_counts = np.zeros(len(values), int)

    def evaluate_twins(views, start, stop):
        value_counts[views] += stop - start
        return values[views, start:stop]

    options = {"has_rare_events": False, **options}
    return ranking.SequentialTest(evaluate_twins, len(values), 199, **options), value_counts


def test_sequential_p_values_are_valid_and_need_few_twins():
    tables = np.random.default_rng(0).chisquare(3, (4000, 2, 200))
    tests, value_counts = zip(*map(make_sequential_test, tables), strict=True)
    p_values = stats.norm.sf([ranking.run_tests([test]) for test in tests]).ravel()
    for level in (0.002, 0.01, 0.05, 0.25):
        assert np.sum(p_values <= level) <= stats.binom.isf(0.001, len(p_values), level)
    assert np.mean(value_counts) < 20


@pytest.mark.parametrize(("has_rare_events", "expected"), [(False, 40), (True, 200)])
def test_decisive_view_stops_the_others_at_their_rank(has_rare_events, expected):
    values = np.random.default_rng(0).chisquare(3, (2, 4000))
    values[:, 0] = 30, 3000
    test, value_counts = make_sequential_test(values, has_rare_events=has_rare_events)
    scores = ranking.run_tests([test])
    assert value_counts.tolist() == [8, expected]
    assert stats.norm.sf(scores[0]) == pytest.approx(1 / 8)
    assert scores[1] > ranking.DECISIVE_Z_SCORE


@pytest.mark.parametrize("measure", [measures.mutual_information, measures.pearson])
def test_counted_tables_give_the_weighted_mean_of_the_measure(measure, monkeypatch):
    monkeypatch.setattr(statistic, "MAX_TABLE_ENTRIES", 1000)
    rng = np.random.default_rng(0)
    responses, levels = rng.normal(size=(2, 300)), rng.integers(4, size=(7, 300), dtype=np.int8)
    partitions = np.array([np.ones(300), rng.choice([1, 2, 5], 300)], np.int16)
    keys, power = [(0, 0), (0, 1), (1, 1)], 2 if measure is measures.pearson else 1
    values = statistic.make_statistic(measure, responses, partitions, keys, 4)(levels, [2, 0])
    for row, (series, partition) in zip(values, [keys[2], keys[0]], strict=True):
        y, cells = statistic.quantise_response(responses[series]), partitions[partition]
        by_cell = measures.bucketed(measure, levels.T, y, cells) ** power
        assert row == pytest.approx(statistic.compute_cell_fractions(cells) @ by_cell)


def test_result_does_not_depend_on_the_thread_count(monkeypatch):
    log, graphs = make_world("continuous", 0, agents=4, steps=twin.MIN_PARALLEL_STEPS).log, []
    for thread_count in (1, 3):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", thread_count)
        graphs.append(detect_with_twins(log, max_lag=1))
    assert graphs[0].edges
    assert graphs[0] == graphs[1]


@pytest.mark.parametrize("measure", [*measures.MEASURES, lambda x, y: (x - x.mean()) @ y])
def test_every_measure_names_the_component_and_the_lag(measure):
    graph = detect_with_twins(
        make_three_agent_log(0, 300, lag=1, shape=(3, 2), epsilon=0.6), measure=measure, max_lag=1
    )
    assert [(edge.source, edge.component, edge.target, edge.lag) for edge in graph.edges] == [
        ("a", "c0", "b", 1)
    ]
    assert graph.edges[0].p_value < 1e-4


def test_measure_may_be_an_unhashable_object():
    @dataclass
    class Covariance:
        def __call__(self, x, y):
            return (x - x.mean()) @ y

    assert detect_with_twins(make_three_agent_log(0, 300), measure=Covariance()).edges


def test_constant_measure_finds_no_edges():
    assert not detect_with_twins(make_three_agent_log(0, 300), measure=lambda x, y: 1.0).edges


def test_drift_creates_false_edges_with_uniform_notional_agents_but_not_twins():
    logs = [make_world("no_edges", seed, agents=5, steps=1500).log for seed in range(5)]
    uniform = [influence.detect(log, detector="paper", random_share=0) for log in logs]
    assert sum(len(graph.pairs()) for graph in uniform) > 20
    assert sum(len(detect_with_twins(log).pairs()) for log in logs) <= 1


def test_copier_creates_no_transitive_edge():
    assert detect_with_twins(make_watcher_log(1)).pairs() == {("b", "c")}


def test_coincidences_of_rare_levels_and_rewards_create_no_edge():
    def make_sparse_log(seed):
        rng = np.random.default_rng(seed)
        agents = (make_epsilon_greedy_agent(name, rng, 1500, (6,), epsilon=0.1) for name in "abcd")
        return make_log(*(replace(agent, reward=rng.poisson(0.01, 1500) * 5.0) for agent in agents))

    assert (
        sum(
            bool(detect_with_twins(make_sparse_log(seed), measure="pearson").edges)
            for seed in range(30)
        )
        <= 3
    )


def test_many_rare_labels_make_no_edge():
    def make_labelled_log(seed):
        labels = Component.from_values("c0", np.random.default_rng(seed).zipf(1.3, 400), "nominal")
        a, b, _ = make_three_agent_log(seed, 400, effect=0).agents
        return make_log(replace(a, components=(labels,), choices=None), b)

    assert sum(bool(detect_with_twins(make_labelled_log(seed)).edges) for seed in range(10)) <= 1


def test_the_seed_fixes_the_result():
    log = make_three_agent_log(2, 200)
    assert (
        detect_with_twins(log, seed=1)
        == detect_with_twins(log, seed=1)
        != detect_with_twins(log, seed=2)
    )


def measure_vector_covariance(x, y):
    return np.linalg.norm((x - x.mean()) @ y) / len(x)


@pytest.mark.parametrize(
    "measure", [None, "canonical_correlation", "pearson", measure_vector_covariance]
)
def test_vector_of_state_columns_replaces_the_reward(measure):
    (edge,) = influence.detect(make_walker_table(0), outcome=["x", "y"], measure=measure).edges
    assert (edge.source, edge.component, edge.target, edge.lag) == ("a", "push", "b", 1)
    assert edge.strength == pytest.approx(0.6 * np.sqrt(2), rel=0.3)


def test_an_outcome_may_be_labels_or_an_angle_and_some_agents_may_lack_it():
    log, noise = make_three_agent_log(3, 400), np.random.default_rng(3).normal(size=400)
    mood = Component.from_values("mood", np.where(get_levels(log["a"]) + noise > 2, "glad", "calm"))
    heading = Component("heading", (40 * get_levels(log["a"]) + 30 * noise) % 360, "circular")
    log = make_log(log["a"], replace(log["b"], state=(mood,)), replace(log["c"], state=(heading,)))
    graph = detect_with_twins(log, outcome=["mood", "heading"])
    assert graph.pairs() == {("a", "b"), ("a", "c")}
    assert [pair.target for pair in graph.undecided] == ["a"]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"twins": 5}, "twins"), ({"measure": "canonical_correlation"}, "outcome")],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(InputError, match=message):
        detect_with_twins(make_three_agent_log(0, 50), **options)
