"""Each unit of the calibrated test against a slow reference implementation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.worlds import make_world
from influence import AgentLog, Choices, Component, Log
from influence.detectors.calibrated.features import encoding, timeline
from influence.detectors.calibrated.features.encoded_agent import EncodedAgent
from influence.detectors.calibrated.features.observation_graph import ObservationGraph
from influence.detectors.calibrated.features.timeline import Timeline, compute_running_averages
from influence.detectors.calibrated.statistics import multiple_testing
from influence.detectors.calibrated.statistics.effect_size import sum_cell_statistics
from influence.detectors.calibrated.statistics.forecast import (
    MIN_INNOVATION_ENERGY,
    compute_forecasts,
)
from influence.detectors.calibrated.statistics.regression import Ridge
from influence.detectors.calibrated.statistics.scoring import VIEW_DTYPE, compute_z_scores

seeds = st.integers(0, 2**32 - 1)


def draw_with_missing(rng, shape):
    return np.where(rng.random(shape) < 0.1, np.nan, rng.normal(size=shape)).astype(np.float32)


@given(seeds, st.integers(2, 40), st.integers(0, 2), st.sampled_from([1.0, 0.8]))
def test_z_scores_use_each_step_before_updating_the_table(seed, size, lag, memory):
    rng, steps = np.random.default_rng(seed), 60
    levels = rng.integers(-1, size, steps, dtype=np.int16)
    probabilities = (rng.dirichlet(np.ones(size), steps) - 0.005).astype(np.float32)
    series = rng.normal(size=(steps, 2)).astype(np.float32)
    cells, segment_offsets = rng.integers(3, size=(steps, 1), dtype=np.int16), np.arange(steps) % 25
    sums, weights, gains, expected = np.zeros((3, size)), np.zeros((3, size)), [], 0
    for step in np.flatnonzero((segment_offsets >= lag) & (np.roll(levels, lag) >= 0)):
        value, cell = series[step, 1], cells[step, 0]
        innovation = np.eye(size)[levels[step - lag]] - probabilities[step - lag]
        floored = np.maximum(probabilities[step - lag], 1 / probabilities.size)
        effect = sums[cell] / (weights[cell] + 5 / size)
        gains.append(value * effect @ innovation)
        expected += value**2 * np.cov(effect, aweights=floored, ddof=0)
        sums[cell] = memory * sums[cell] + value * innovation
        weights[cell] += (memory == 1) * value**2 * floored * (floored.sum() - floored)
    reference = sum(gains) / np.sqrt((np.square(gains).sum() + 2 * expected) / 3)
    views = np.array([(0, 0, 0, 1, 1), (1, 0, 3, 5, memory)], dtype=VIEW_DTYPE)
    rows = np.arange(steps, dtype=np.uint32)[::-1].copy()
    table = probabilities[rows]
    scores = compute_z_scores(levels, table, rows, lag, segment_offsets, series, cells, views, 6)
    assert scores[1] == pytest.approx(reference, abs=1e-3)


def test_scores_without_an_effect_are_standard_normal():
    rng, steps = np.random.default_rng(0), 1000
    table, segment_offsets = np.full((1, 4), 0.25, dtype=np.float32), np.arange(steps)
    rows = np.zeros(steps, dtype=np.uint32)
    views = np.array([(0, 0, 0, 50, 1)], dtype=VIEW_DTYPE)
    scores = []
    for _ in range(2000):
        levels, cells = rng.integers(4, size=(2, steps), dtype=np.int16)
        series = rng.normal(size=(steps, 1)).astype(np.float32)
        scores += [
            *compute_z_scores(
                levels, table, rows, 0, segment_offsets, series, cells.reshape(-1, 1), views, 4
            )
        ]
    assert np.std(scores) == pytest.approx(1, abs=0.1)
    assert (
        np.mean(multiple_testing.compute_p_values(scores) < 0.05) < 0.065
    )  # 0.05 and three standard errors


@given(seeds)
def test_running_averages_use_earlier_steps_of_the_same_cell_and_episode(seed):
    rng, rates = np.random.default_rng(seed), np.array([1.0, 0.3, 0.02])
    series, cells = draw_with_missing(rng, (2, 40)), rng.integers(3, size=40, dtype=np.int16)
    out = np.empty((len(rates), *series.shape), dtype=np.float32)
    compute_running_averages(series, cells, np.arange(40) % 15 == 0, rates, out)
    for index, row, step in np.ndindex(out.shape):
        earlier = [row for row in range(step - step % 15, step) if cells[row] == cells[step]]
        average = 0.0
        for count, value in enumerate(filter(np.isfinite, series[row, earlier]), 1):
            average += max(rates[index], 1 / count) * (value - average)
        assert out[index, row, step] == pytest.approx(average, abs=1e-5)


@given(seeds)
def test_ridge_without_regressors_subtracts_cell_means(seed):
    rng = np.random.default_rng(seed)
    series, cells = draw_with_missing(rng, (3, 30)), rng.integers(-1, 4, size=30, dtype=np.int16)
    reference = np.nan_to_num(series) * (cells >= 0)
    for cell in set(cells):
        reference[:, cells == cell] -= reference[:, cells == cell].mean(axis=1, keepdims=True)
    assert Ridge([], cells).compute_residuals(series) == pytest.approx(reference, abs=1e-5)


@given(seeds, st.booleans())
def test_sum_cell_statistics(seed, use_squares):
    rng = np.random.default_rng(seed)
    levels, cells = rng.integers(3, size=30, dtype=np.int16), rng.integers(4, size=30)
    probabilities = rng.dirichlet(np.ones(3), 30).astype(np.float32)
    outcome = rng.normal(size=30).astype(np.float32)
    innovations, variances = np.eye(3)[levels] - probabilities, probabilities * (1 - probabilities)
    products, energies = (
        outcome[:, None] * innovations,
        innovations**2 if use_squares else variances,
    )
    reference = np.zeros((4, 6, 3))
    np.add.at(
        reference,
        cells,
        np.stack([products, products**2, energies, energies**2, variances, probabilities], 1),
    )
    reference = np.column_stack([reference.reshape(4, -1), np.bincount(cells, minlength=4)])
    rows, sums = np.array([cells, np.full(30, 4)], dtype=np.uint32), np.zeros((5, 19))
    row_indices = np.arange(30, dtype=np.uint32)
    sum_cell_statistics(levels, probabilities, row_indices, outcome, rows, use_squares, sums)
    assert sums == pytest.approx(np.vstack([reference, reference.sum(axis=0)]), abs=1e-4)


def test_single_precision_predicts_a_deterministic_policy():
    rng, steps = np.random.default_rng(0), 25_000
    levels = rng.integers(4, size=steps)
    indicators = np.eye(4, dtype=np.float32)[levels] - np.float32(0.25)
    collinear = np.vstack([indicators.T, 0.3 * indicators.T, rng.normal(size=(3, steps))])
    predictions = np.zeros_like(indicators)
    ridge = Ridge([collinear], np.zeros(steps, dtype=np.int16), single_precision=True)
    ridge.add_predictions(indicators.copy(), [predictions])
    assert np.square(predictions - indicators).sum() < MIN_INNOVATION_ENERGY / 100


def test_ridge_fits_signal_and_leaves_noise():
    rng = np.random.default_rng(0)
    design, noise = rng.normal(size=(20, 2000)), rng.normal(size=(1, 2000))
    cells = rng.integers(3, size=2000, dtype=np.int16)
    ridge = Ridge([design], cells)
    assert np.abs(ridge.compute_residuals(design[:1] + cells)).max() < 1e-4
    assert np.std(ridge.compute_residuals(noise) - noise) < 0.08


@given(st.lists(st.floats(1e-9, 1), min_size=1, max_size=30))
def test_selection_agrees_with_scipy(p_values):
    p_values = np.array(p_values)
    adjusted = stats.false_discovery_control(p_values)
    assert multiple_testing.combine_p_values(p_values) == pytest.approx(adjusted.min())
    off_boundary = np.abs(adjusted - 0.05) > 1e-12
    assert np.array_equal(
        (p_values <= multiple_testing.compute_fdr_threshold(p_values, 0.05))[off_boundary],
        adjusted[off_boundary] <= 0.05,
    )


def test_bins_are_equally_frequent_and_keep_ties_together():
    numbers = np.random.default_rng(0).exponential(size=6000)
    assert (
        np.bincount(encoding.encode_component(Component("x", numbers)).values).tolist()
        == [1000] * 6
    )
    mostly_zero = encoding.encode_component(Component("x", np.maximum(numbers - 3, 0)))
    assert np.array_equal(mostly_zero.values > 0, numbers > 3)


def test_circular_differences_wrap_around():
    steps = np.random.default_rng(0).uniform(-20, 20, 900)
    angle = Component("pan", steps.cumsum() % 360, "circular", bounds=(0, 360))
    differences = encoding.encode_differences(angle).values
    assert np.all(np.diff(differences[1:][np.argsort(steps[1:])]) >= 0)


@pytest.mark.parametrize("shape", [(4, 3), (40, 2), (12, 12)])
def test_logged_probabilities_are_summed_by_level(shape):
    rng, steps, size = np.random.default_rng(0), 100, np.prod(shape)
    greedy, distribution_index = rng.integers(size, size=steps), rng.integers(2, size=steps)
    choices = Choices(
        rng.dirichlet(np.ones(size), 2), distribution_index, rng.random(steps), greedy
    )
    drawn = rng.integers(size, size=steps)
    components = tuple(
        Component(f"c{axis}", values, levels=tuple(range(shape[axis])))
        for axis, values in enumerate(np.unravel_index(drawn, shape))
    )
    agent = AgentLog("a", components, np.zeros(steps), choices=choices)
    first, second, joint = compute_forecasts(
        EncodedAgent.from_log(agent), Timeline.from_log(Log((agent,), np.arange(steps)))
    )
    table = choices.to_table()
    assert second.get_probabilities() == pytest.approx(
        table.reshape(steps, *shape).sum(axis=1), abs=1e-6
    )
    rows, columns = np.unravel_index(np.arange(size), shape)
    bins = first.encoding.level_map[rows]
    same = (bins[drawn, None] == bins) & (columns[drawn, None] == columns)
    probabilities = joint.get_probabilities()[np.arange(steps), joint.encoding.values]
    assert probabilities == pytest.approx((table * same).sum(axis=1), abs=1e-6)


@pytest.mark.parametrize("segment", [timeline.MAX_SEGMENT_STEPS, 1500])
def test_fitted_forecast_approximates_logged_probabilities(segment, monkeypatch):
    monkeypatch.setattr(timeline, "MAX_SEGMENT_STEPS", segment)
    unlogged, logged = make_world("slow", 0).log, make_world("slow", 0, logged=True).log
    (fitted,) = compute_forecasts(
        EncodedAgent.from_log(unlogged.agents[0]), Timeline.from_log(unlogged)
    )
    assert np.abs(fitted.get_distributions() - logged.agents[0].choices.to_table()).mean() < 0.02


def test_action_propagates_only_while_all_observers_on_the_path_are_greedy():
    explored = {"b": [0, 0, 1, 1], "c": [0, 1, 0, 1]}
    agents = [AgentLog("a", (), np.zeros(4))] + [
        AgentLog(name, (), np.zeros(4), explored=np.array(explored[name], bool), watches=(source,))
        for name, source in ("ba", "cb")
    ]
    observation_graph = ObservationGraph(Log(tuple(agents), np.arange(4)))
    assert observation_graph.get_unobserved_steps("a", ["b"]).tolist() == [False, False, True, True]
    assert observation_graph.get_unobserved_steps("a", ["c"]).tolist() == [False, True, True, True]
    assert observation_graph.get_unobserved_steps("c", ["a", "b"]) is None
