from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import influence
import scenarios
from influence import AgentLog, Component, InputError, measures
from influence.detectors.paper import Scores, scores, scoring
from influence.detectors.paper.buckets import plan_bin_counts
from tests.notional.systems import (
    add_reward,
    get_levels,
    make_epsilon_greedy_agent,
    make_log,
    make_three_agent_log,
    mark_absent,
)


def detect_with_paper(log, **options):
    return influence.detect(log, detector="paper", **{"max_lag": 0, **options})


def make_saw_log(seed, steps=200):
    rng = np.random.default_rng(seed)
    a, b = (make_epsilon_greedy_agent(name, rng, steps, (2,)) for name in "ab")
    return make_log(a, replace(b, reward=(get_levels(a) != get_levels(b)).astype(float)))


def test_score_sums_over_32_buckets():
    log = make_three_agent_log(0, 3000, shape=(12, 3, 2))
    a, b = log["a"], log["b"]
    halves = [
        get_levels(b) >= 6,
        get_levels(b, 1) == 2,
        get_levels(b, 2),
        get_levels(a, 1) == 2,
        get_levels(a, 2),
    ]
    bucket = np.ravel_multi_index(np.array(halves, dtype=int), (2,) * 5)
    correlations = [
        np.corrcoef(get_levels(a)[bucket == index], b.reward[bucket == index])[0, 1]
        for index in range(32)
    ]
    assert scores(log, "a", "c0", "b").real == pytest.approx(np.abs(correlations).sum())


def test_continuous_component_is_split_at_range_midpoint():
    log = make_three_agent_log(1, 400)
    angle = np.random.default_rng(1).beta(2, 3, 400) * 360
    b = replace(log["b"], components=(Component("pan", angle, bounds=(0, 360)),))
    correlations = [
        np.corrcoef(get_levels(log["a"])[mask], b.reward[mask])[0, 1]
        for mask in (angle < 180, angle > 180)
    ]
    assert scores(make_log(log["a"], b), "a", "c0", "b").real == pytest.approx(sum(correlations))


@given(st.lists(st.integers(1, 40), max_size=9), st.integers(1, 500))
def test_bin_counts_equal_level_counts_up_to_bucket_limit(levels, max_buckets):
    bin_counts = plan_bin_counts(
        [Component("", np.zeros(1), levels=tuple(range(n))) for n in levels], 2, max_buckets
    )
    assert np.prod(bin_counts) <= max_buckets
    assert bin_counts == levels or np.prod(levels) > max_buckets


def test_the_saw_needs_conditioning():
    assert scores(make_saw_log(0), "a", "c0", "b", condition="none").p_value > 0.05
    assert scores(make_saw_log(0), "a", "c0", "b").real == pytest.approx(2)


@pytest.mark.parametrize("measure", [*measures.MEASURES, lambda x, y: np.corrcoef(x, y)[0, 1] ** 2])
def test_every_measure_detects_linear_influence(measure):
    graph = detect_with_paper(
        make_three_agent_log(2, 300, effect=3),
        measure=measure,
        pairs=[("a", "b"), ("c", "b")],
        top=1,
    )
    assert graph.pairs() == {("a", "b")}


@pytest.mark.parametrize(
    "rule", [{"threshold": 1.5}, {"decide": "p_value", "alpha": 0.002}, {"factor": 4}]
)
def test_every_decision_rule_selects_true_edge(rule):
    assert detect_with_paper(make_three_agent_log(3, 1000), **rule).pairs() == {("a", "b")}


def test_default_factor_gives_few_false_edges_under_random_actions():
    graphs = [
        detect_with_paper(make_three_agent_log(seed), seed=seed).pairs() for seed in range(40)
    ]
    assert all(("a", "b") in pairs for pairs in graphs)
    assert sum(len(pairs) - 1 for pairs in graphs) <= 0.05 * 5 * 40


def test_edges_are_sorted_strongest_first():
    log = make_three_agent_log(4, 2000)
    log = make_log(log["a"], add_reward(log["b"], 2 * get_levels(log["c"])), log["c"])
    for rule in ({}, {"top": 2}):
        assert [
            edge.source for edge in detect_with_paper(log, **rule).edges if edge.target == "b"
        ] == [
            "c",
            "a",
        ]


def test_null_p_values_are_uniform_and_count_ties():
    values = [
        scores(make_three_agent_log(seed, 60), "c", "c0", "b", seed=seed).p_value
        for seed in range(300)
    ]
    assert np.mean(np.less_equal(values, 0.2)) == pytest.approx(0.2, abs=0.07)
    assert Scores(0.0, np.zeros(9)).p_value == 1


def test_notional_draws_differ_from_log_with_same_seed():
    levels = np.random.default_rng(0).integers(4, size=(2, 300))
    a, b = (
        AgentLog(name, (Component.from_values("c", row),), 1.0 * levels[1])
        for name, row in zip("ab", levels, strict=True)
    )
    assert scores(make_log(a, b), "a", "c", "b", condition="none").notional.max() < 0.5


def test_lags_are_found_but_not_across_episodes():
    log = make_three_agent_log(5, 1000, lag=2)
    assert [edge.lag for edge in detect_with_paper(log, max_lag=2).edges] == [2]
    assert not detect_with_paper(replace(log, episode=np.arange(1000) // 2), max_lag=2).edges


def test_window_excludes_older_steps():
    log = make_three_agent_log(6, 3000, effect=np.arange(3000) < 2000)
    assert detect_with_paper(log).pairs() == {("a", "b")}
    assert not detect_with_paper(log, window=1000, factor=3).edges


@given(st.lists(st.booleans(), min_size=1, max_size=200), st.floats(0.01, 1))
def test_minimum_number_of_greedy_steps_is_dropped(flags, share):
    explored = np.array(flags)
    mask = scoring.subsample_greedy_steps(explored, share)
    assert mask[explored].all()
    assert explored.sum() >= share * mask.sum() - 1e-9
    assert mask.all() or explored.sum() < share * (mask.sum() + 1) + 1e-9


def test_dropping_greedy_steps_removes_a_shared_trend():
    rng, late = np.random.default_rng(7), np.arange(6000) // 3000
    a = make_epsilon_greedy_agent("a", rng, 6000, epsilon=0.2, greedy=3 * late)
    log = make_log(a, add_reward(make_epsilon_greedy_agent("b", rng, 6000), late))
    assert ("a", "b") in detect_with_paper(log, random_share=0).pairs()
    assert scores(log, "a", "c0", "b", random_share=1).p_value > 0.05


def test_missing_values_are_excluded():
    log = make_three_agent_log(8)
    incomplete = make_log(
        mark_absent(log["a"], slice(0, 100)), mark_absent(log["b"], slice(500, None))
    )
    expected = scores(log.rows(slice(100, 500)), "a", "c0", "b")
    assert scores(incomplete, "a", "c0", "b").real == pytest.approx(expected.real)


def test_reports_untestable_pairs():
    log = make_three_agent_log(9)
    constant = make_epsilon_greedy_agent("c", np.random.default_rng(0), 600, epsilon=0.0)
    graph = detect_with_paper(
        make_log(
            mark_absent(log["a"], slice(300)), mark_absent(log["b"], slice(300, None)), constant
        )
    )
    assert {(entry.source, entry.target) for entry in graph.undecided} == {
        ("a", "b"),
        ("b", "a"),
        ("c", None),
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"condition": "mine"}, "Unknown condition"),
        ({"decide": "threshold"}, "needs a threshold"),
        ({"decide": "ranking", "factor": 2}, "no meaning"),
        ({"decide": "p_value", "notional": 5}, "from 19"),
        ({"buckets": 0}, "buckets"),
        ({"window": 1.5}, "window"),
        ({"random_share": 2}, "random_share"),
        ({"measure": "person"}, "pearson"),
    ],
)
def test_invalid_options_raise(options, message):
    with pytest.raises(InputError, match=message):
        detect_with_paper(make_three_agent_log(0, 50), **options)


def test_pairs_accepts_iterator():
    log, pair = scenarios.run("box", steps=200).log, ("robot1", "robot2")
    assert influence.detect(log, detector="paper", pairs=iter([pair])).pairs() == {pair}


@pytest.mark.parametrize("alpha", [0.01, 0.07, 0.3])
def test_early_rejection_saves_calls_and_keeps_the_graph(alpha, monkeypatch):
    log, call_counts, graphs = make_three_agent_log(0, 40, lag=1, shape=(3, 2)), [], []

    def compute_covariance(x, y):
        call_counts[-1] += 1
        return (x - x.mean()) @ y

    for growth in (3, 1000):
        monkeypatch.setattr(scoring, "STAGE_GROWTH", growth)
        call_counts.append(0)
        options = {"decide": "p_value", "alpha": alpha, "condition": "none", "max_lag": 1}
        graphs.append(detect_with_paper(log, measure=compute_covariance, **options))
    assert graphs[0].edges
    assert graphs[0] == graphs[1]
    assert call_counts[0] < call_counts[1]
