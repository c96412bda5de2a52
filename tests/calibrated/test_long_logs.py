"""The shortcuts that long logs take, each against the computation that it replaces."""

from dataclasses import replace

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.linalg import hadamard

import influence
import scenarios
from benchmarks.worlds import make_world
from influence import AgentLog, Component, Log
from influence.detectors.calibrated import detection, pair_tester
from influence.detectors.calibrated.features.encoding import Encoding, encode_component
from influence.detectors.calibrated.features.timeline import Timeline
from influence.detectors.calibrated.pair_tester import Candidate, PairTester
from influence.detectors.calibrated.stages import confirmation, coupling, drift
from influence.detectors.calibrated.stages.best_view import find_best_view
from influence.detectors.calibrated.stages.screening import screen_pairs
from influence.detectors.calibrated.statistics import approximation, independence, refinement
from influence.detectors.calibrated.statistics.approximation import (
    approximate_scores,
    score_block,
    sum_products,
)
from influence.detectors.calibrated.statistics.design import Design, stack_innovations
from influence.detectors.calibrated.statistics.forecast import Forecast, ForecastCache
from influence.detectors.calibrated.statistics.scoring import VIEW_DTYPE

seeds = st.integers(0, 2**32 - 1)
STEPS = 6000


def build_log(configurations, rewards, **fields):
    agents = (
        AgentLog(index, tuple(Component.from_values(*item) for item in columns.items()), reward)
        for index, (columns, reward) in enumerate(zip(configurations, rewards, strict=True))
    )
    return Log(tuple(agents), np.arange(len(rewards[0])), **fields)


@given(seeds)
def test_design_agrees_with_its_dense_matrix(seed):
    rng, steps = np.random.default_rng(seed), 50
    labels = Encoding("x", rng.integers(-1, 3, steps, dtype=np.int16), 3)
    numbers = np.where(rng.random(steps) < 0.1, np.nan, rng.normal(size=steps))
    splines = encode_component(Component("y", numbers))
    series, included = np.vstack([numbers, rng.normal(size=steps)]), rng.random(steps) < 0.9
    basis = np.maximum(1 - np.abs(splines.position - np.arange(splines.knots)[:, None]), 0)
    dense = np.vstack([labels.values == np.arange(3)[:, None], basis, series])
    dense = np.nan_to_num(dense) * included
    design = Design([labels, series, splines], included)
    assert design.compute_gram() == pytest.approx(dense @ dense.T, abs=1e-4)
    table = design.to_table([rng.normal(size=(3, steps))])
    products, energies = design.compute_moments(table)
    assert products == pytest.approx(dense @ table, abs=1e-4)
    assert energies == pytest.approx(np.square(table).sum(axis=0), abs=1e-4)
    coefficients = rng.normal(size=(len(dense), 3))
    expected = table - dense.T @ coefficients
    design.subtract_prediction(table, coefficients)
    assert table == pytest.approx(expected, abs=1e-4)


@given(seeds)
def test_history_of_levels_equals_history_of_their_indicators(seed):
    rng = np.random.default_rng(seed)
    labels = Encoding("x", rng.integers(-1, 3, 60, dtype=np.int16), 3)
    log = build_log([{"x": np.zeros(60)}], [np.zeros(60)], episode=np.arange(60) // 13)
    timeline = Timeline.from_log(log)
    expected = timeline.get_history(labels.get_indicators())
    averages = timeline.get_level_averages(labels)
    assert averages.transpose(1, 2, 0) == pytest.approx(expected[2:], abs=1e-5)
    steps, weights = rng.permutation(60)[:9], rng.random(averages.shape[1], np.float32)
    assert np.array_equal(timeline.get_level_averages(labels, steps), averages[steps])
    totals = np.ones((60, 3), dtype=np.float32)
    timeline.add_level_averages(labels, weights, totals)
    assert totals == pytest.approx(1 + weights @ averages, abs=1e-5)
    for lag, rows in zip(timeline.get_previous_levels(labels), expected[:2], strict=True):
        centred = (lag.values == np.arange(3)[:, None]) - labels.get_frequencies()[:, None]
        assert centred * (lag.values >= 0) == pytest.approx(rows, abs=1e-5)


@given(seeds)
def test_stacked_innovations_are_indicators_minus_probabilities(seed):
    rng, columns, expected = np.random.default_rng(seed), [], []
    for size in (3, 20):
        levels, table = rng.integers(-1, size, 30, np.int16), rng.random((4, size), np.float32)
        columns.append((levels, table, rows := rng.integers(4, size=30, dtype=np.uint32)))
        expected.append((np.eye(size)[levels] - table[rows]) * (levels >= 0)[:, None])
    expected = np.hstack([*expected, np.ones((30, 2))])
    assert stack_innovations(columns, 2) == pytest.approx(expected, abs=1e-6)


@given(seeds, st.integers(1, 40))
def test_sum_products(seed, steps):
    rng = np.random.default_rng(seed)
    innovations = (rng.normal(size=(steps, 9)) * (rng.random((steps, 1)) < 0.8)).astype(np.float32)
    series = rng.normal(size=(steps, 2)).astype(np.float32)
    cells = np.column_stack([rng.integers(3, size=steps), np.ones(steps)]).astype(np.int16)
    views = np.array([(1, 0, 1, 1, 1), (0, 1, 4, 1, 0.5)], dtype=VIEW_DTYPE)
    block, recent = np.zeros((2, 6, 9), np.float32), np.zeros((3, 9), np.float32)
    expected_block, expected_recent = block.astype(float), recent.astype(float)
    for step in range(steps):
        short, full = series[step, :, None] * innovations[step]
        expected_block[:, 1 + cells[step, 0]] += [full, full**2]
        gain = short * expected_recent[0]
        expected_recent[1:] += [gain, gain**2]
        if short.any():
            expected_recent[0] = 0.5 * expected_recent[0] + short
    sum_products(np.pad(innovations, [(1, 0), (0, 0)]), series, cells, views, block, recent)
    assert block == pytest.approx(expected_block, rel=1e-4, abs=1e-3)
    assert recent == pytest.approx(expected_recent, rel=1e-4, abs=1e-3)


@given(seeds)
def test_score_block(seed):
    rng = np.random.default_rng(seed)
    block, earlier = rng.random((2, 2, 5, 2, 8), np.float32)  # (statistic, row, lag, level)
    variances, fractions = rng.random((2, 8), np.float32) + np.float32(0.1)
    views = np.array([(0, 0, 0, 1, 1), (0, 1, 2, 3, 1)], dtype=VIEW_DTYPE)
    priors = np.array([1, 1, 3, 3, 3])[:, None, None] * fractions
    (sums, squares), weights = block, earlier[1, :, :, -1:] * variances + priors
    effects, within = earlier[0] / weights, (sums**2 - squares) / weights / 2
    within_variances = np.minimum((squares / weights) ** 2 / 2, within**2)
    by_row = np.array([effects * sums + within, effects**2 * squares + within_variances])
    moments = np.zeros((2, 2, 16), np.float32)
    tables = block.reshape(2, 5, 16), earlier.reshape(2, 5, 16)
    score_block(*tables, views, variances, fractions, moments)
    expected = np.add.reduceat(by_row, [0, 2], axis=1).reshape(moments.shape)
    assert moments == pytest.approx(expected, rel=1e-4, abs=1e-4)


def test_approximation_equals_that_of_shifted_forecasts_for_any_chunk_size(monkeypatch):
    tester = PairTester(make_world("ragged", 7, agents=3, steps=3000).log, 2)
    offsets, forecasts = tester.timeline.segment_offsets, tester.get_forecasts(0)
    shifted = [item.roll_steps(2, item.encoding.apply_lag(2, offsets)) for item in forecasts]
    (expected,) = approximate_scores(tester.responses[1:2], shifted, [0], offsets)
    monkeypatch.setattr(approximation, "CHUNK_VALUES", 1)
    (scores,) = approximate_scores(tester.responses[1:2], forecasts, [0, 1, 2], offsets)
    assert scores[2] == pytest.approx(expected[0], abs=0.1)


@pytest.mark.parametrize("world", ["greedy", "slow", "ragged"])
def test_no_significant_view_escapes_the_approximation(world):
    tester = PairTester(make_world(world, 7, agents=5, steps=3000).log, 1)
    offsets, exact, approximate = tester.timeline.segment_offsets, [], []
    for source in range(5):
        forecasts = tester.get_forecasts(source)
        targets = tester.responses[:source] + tester.responses[source + 1 :]
        approximate += map(np.ravel, approximate_scores(targets, forecasts, [0, 1], offsets))
        exact += [
            responses.compute_scores(forecast, lag, offsets)
            for responses in targets
            for lag in (0, 1)
            for forecast in forecasts
        ]
    exact, approximate = np.concatenate(exact), np.concatenate(approximate)
    assert np.corrcoef(exact[exact < 4], approximate[exact < 4])[0, 1] > 0.9
    assert approximate[exact > 3].min() > refinement.MIN_REFINED_SCORE


def test_effect_within_one_block_of_steps_is_found():
    rng = np.random.default_rng(0)
    action, reward = rng.integers(3, size=(3, STEPS)), rng.normal(size=(3, STEPS))
    reward[1, 800:1400] += 1.5 * action[0, 800:1400]
    log = build_log([{"action": row} for row in action], reward)
    assert influence.detect(log, max_lag=1).pairs() == {(0, 1)}


def test_shortcuts_keep_the_graph(monkeypatch):
    log = make_world("ragged", 3, agents=5, steps=STEPS).log
    fast = influence.detect(log, max_lag=1)
    monkeypatch.setattr(refinement, "MIN_APPROXIMATED_STEPS", np.inf)
    monkeypatch.setattr(independence, "MAX_SCORE", -np.inf)
    exact = influence.detect(log, max_lag=1)
    assert fast.edges
    assert {edge[:4]: edge[4] for edge in map(get_fields, fast.edges)} == pytest.approx(
        {edge[:4]: edge[4] for edge in map(get_fields, exact.edges)}, rel=0.05
    )


def test_best_views_do_not_depend_on_the_forecast_cache(monkeypatch):
    log, results = make_world("exploring", 3, agents=5, steps=STEPS).log, []
    sources = [[source for source in range(5) if source != target] for target in range(5)]
    for cache_bytes in (pair_tester.FITTED_CACHE_BYTES, 0):
        monkeypatch.setattr(pair_tester, "FITTED_CACHE_BYTES", cache_bytes)
        tester = PairTester(log, 2)
        views = [find_best_view(tester, pair) for pair in screen_pairs(tester, sources).tested]
        results.append([(view.series_index, view.cells.tobytes()) for view in views])
    assert results[0] == results[1]


def test_graph_does_not_depend_on_threads_or_the_forecast_cache(monkeypatch):
    log = make_world("drift", 3, agents=5, steps=STEPS).log
    expected = influence.detect(log)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 3)
    monkeypatch.setattr(detection, "MIN_PARALLEL_VALUES", 0)
    monkeypatch.setattr(pair_tester, "FITTED_CACHE_BYTES", 50 * STEPS)  # two of five sources
    graph = influence.detect(log)
    assert expected.edges
    assert (graph.edges, graph.undecided) == (expected.edges, expected.undecided)


def test_forecast_cache_evicts_its_newest_entry():
    encoding, computed = Encoding("x", np.zeros(10, np.int16), 1), []

    def compute_forecasts(key):
        computed.append(key)
        return [Forecast(encoding, np.ones((10, 1), np.float32))]

    cache = ForecastCache(compute_forecasts, max_bytes=170)  # an entry has 80 bytes
    for key in "abccabc":
        cache.get_forecasts(key)
    assert computed == [*"abcbc"]


def test_oversized_forecast_does_not_evict_cached_entries():
    def compute_forecasts(step_count):
        encoding = Encoding("x", np.zeros(step_count, np.int16), 1)
        return [Forecast(encoding, np.ones((step_count, 1), np.float32))]

    cache = ForecastCache(compute_forecasts, max_bytes=170)
    cached = cache.get_forecasts(10)
    assert cache.get_forecasts(100)[0].step_count == 100
    assert cache.get_forecasts(10) is cached


def test_prefix_confirms_a_source_but_not_its_copier(monkeypatch):
    rng, steps = np.random.default_rng(4), 15_000
    action, reward = rng.integers(3, size=(3, steps)), rng.normal(size=(3, steps))
    action[1] = np.where(rng.random(steps) < 0.8, action[0], action[1])
    reward[2] += action[0]
    log, lengths = build_log([{"action": row} for row in action], reward), []
    adjust_forecasts = confirmation.adjust_forecasts

    def record_length(forecasts, *arguments):
        lengths.append(forecasts[0].step_count)
        return adjust_forecasts(forecasts, *arguments)

    monkeypatch.setattr(confirmation, "adjust_forecasts", record_length)
    assert influence.detect(log, max_lag=0).pairs() == {(0, 2)}
    assert lengths[:3] == [5000, steps, 5000]  # the copier twice, then the source once
    assert steps not in lengths[3:]


@pytest.mark.parametrize("shift", [None, -1, 0, 7])
def test_placebo_refits_only_if_the_rewards_correlate(shift):
    rng = np.random.default_rng(5)
    action, reward = rng.integers(3, size=(2, 3000)), rng.normal(size=(2, 3000))
    if shift is not None:
        reward[0] += 0.2 * np.roll(reward[1], shift)
    reward[1] += action[0]
    tester = PairTester(build_log([{"action": row} for row in action], reward), 0)
    (pair,) = screen_pairs(tester, [[], [0]]).tested
    assert drift._has_correlated_reward(tester, 0, find_best_view(tester, pair)) == (
        shift is not None
    )


@pytest.mark.parametrize(("correlation", "expected"), [(0.0, False), (0.2, True)])
def test_one_chance_correlation_among_many_sources_is_not_significant(correlation, expected):
    signatures = 50 * hadamard(1024)[1:61, None].astype(float)
    # A z-score of 3.8 is significant among one source's 59 neighbours, but not among all pairs.
    signatures[1] += (0.12 + correlation) * signatures[0]
    candidates = [Candidate(source, (source + 1) % 60, 0, 9, (0,), (0,)) for source in range(60)]
    signatures = np.rint(signatures).astype(np.int8)
    result = coupling.find_coupled_sources(candidates, [range(60)] * 60, signatures)
    assert result == ({0, 1}, expected)


def get_fields(edge):
    return edge.source, edge.component, edge.target, edge.lag, edge.strength


def test_dependence_score_agrees_with_scipy():
    rng = np.random.default_rng(0)
    first = Encoding(None, rng.integers(-1, 4, 900, dtype=np.int16), 4)
    values = np.where(rng.random(900) < 0.1, first.values, rng.integers(4, size=900))
    second = replace(first, values=values.astype(np.int16))
    table = stats.contingency.crosstab(first.values[values >= 0], values[values >= 0]).count
    counts = np.zeros((5, 5))
    independence.count_pairs(first.values, second.values, counts)
    assert np.array_equal(counts[:, 1:], table)
    expected = stats.norm.isf(stats.chi2_contingency(table).pvalue)
    score = independence.compute_dependence_score(first, second)
    assert score == pytest.approx(expected, abs=0.5)


def test_dependence_score_is_calibrated_for_rare_levels():
    rng, probabilities = np.random.default_rng(0), 0.7 ** np.arange(25)
    draws = rng.choice(25, size=(300, 2, 1000), p=probabilities / probabilities.sum())
    scores = [
        independence.compute_dependence_score(*(Encoding(None, row, 25) for row in pair))
        for pair in draws.astype(np.int16)
    ]
    assert np.mean(scores) == pytest.approx(0, abs=0.2)
    assert np.std(scores) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("cause", [None, "repeats", "drift", "reward", "state"])
def test_only_an_unpredictable_source_is_memoryless(cause):
    rng = np.random.default_rng(1)
    action, (reward, state) = rng.integers(4, size=STEPS), rng.normal(size=(2, STEPS))
    preferred = {
        None: action,
        "repeats": np.roll(action, 1),
        "drift": np.arange(STEPS) // 1500,
        "reward": 1 * (np.roll(reward, 1) > 0),
        "state": 1 * (state > 0),
    }[cause]
    action = np.where(rng.random(STEPS) < 0.15, preferred, action)
    log = build_log([{"action": action}], [reward], state=(Component("load", state),))
    (forecast,) = PairTester(log, 0).get_forecasts(0)
    assert forecast.memoryless == (cause is None,)
    assert len(forecast.table) == (1 if cause is None else STEPS)


@pytest.mark.parametrize("is_relative", [False, True])
def test_explored_steps_replace_probabilities_only_if_they_are_free_draws(is_relative):
    rng = np.random.default_rng(2)
    explored, draws = rng.random(2000) < 0.6, rng.integers(3, size=2000)
    action = np.cumsum(draws * explored) % 5 if is_relative else np.where(explored, draws, 0)
    log = build_log([{"action": action}], [rng.normal(size=2000)])
    log = replace(log, agents=(replace(log.agents[0], explored=explored),))
    (forecast,) = PairTester(log, 0).get_forecasts(0)
    assert np.array_equal(forecast.encoding.values >= 0, explored | is_relative)


def test_continuous_learners_that_observe_each_other_keep_their_edges():
    run = scenarios.run("scn3", configurations="continuous", steps=8000, window=4000, epsilon=0.7)
    log = run.log.rows(slice(4000, 8000))
    assert any(agent.watches for agent in log.agents)
    graph = influence.detect(log, max_lag=0)
    truth = {(edge.source, edge.target) for edge in run.true_edges}
    assert len(graph.pairs() & truth) >= 6
    assert len(graph.pairs() - truth) <= 1
    assert not any("unlogged cause" in pair.reason for pair in graph.undecided)


def test_components_with_different_lags_are_both_reported():
    rng = np.random.default_rng(3)
    pan, zoom, reward = *rng.integers(3, size=(2, 3, STEPS)), rng.normal(size=(3, STEPS))
    reward[1] += pan[0] + 0.15 * np.roll(zoom[0], 2)
    log = build_log([{"pan": pan[index], "zoom": zoom[index]} for index in range(3)], reward)
    edges = influence.detect(log, max_lag=2, alpha=0.01).edges
    assert {get_fields(edge)[:4] for edge in edges} == {(0, "pan", 1, 0), (0, "zoom", 1, 2)}
