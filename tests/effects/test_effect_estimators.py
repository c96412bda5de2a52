from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import scenarios
from benchmarks.edge_effects import CASES
from benchmarks.effects import WORLDS, measure_run
from influence import Component, Edge, InfluenceGraph
from influence.detectors.calibrated.features.encoding import encode_component
from influence.effects import attach_log
from influence.effects.design import CentredDesign, Product
from influence.effects.regression import Regression, Term
from influence.effects.series import centre_rows, sum_block_products, sum_later_steps
from influence.effects.source_table import sum_lagged_products


@given(st.integers(0, 2**32), st.integers(1, 30), st.integers(1, 4))
def test_lagged_sums_match_the_reference(seed, step_count, lag_count):
    rng = np.random.default_rng(seed)
    deviations = rng.normal(size=(step_count, 3)).astype(np.float32)
    residual = rng.normal(size=step_count).astype(np.float32)
    offsets, cells = np.arange(step_count) % 7, rng.integers(-1, 2, step_count).astype(np.int16)
    expected, start = np.zeros((lag_count, 2, 4, 3)), rng.integers(step_count)
    for lag, step in np.ndindex(lag_count, step_count):
        if step >= start and cells[step] >= 0 and offsets[step] >= lag:
            row = deviations[step - lag]
            products = row * residual[step]
            expected[lag, cells[step]] += [products, products**2, row**2, row]
    sums = np.zeros(expected.shape, np.float32)
    sum_lagged_products(deviations, start, residual[start:], cells[start:], offsets[start:], sums)
    assert sums == pytest.approx(expected, abs=1e-4)


@given(st.integers(0, 2**32), st.booleans(), st.booleans())
def test_counted_design_matches_the_dense_one(seed, is_continuous, is_weighted):
    """Products have another basis, so the test compares the kernel matrices of the steps."""
    rng = np.random.default_rng(seed)
    source = rng.normal(size=60) if is_continuous else rng.integers(3, size=60)
    source, moderator = (
        encode_component(Component.from_values("x", values)).apply_lag(1, np.arange(60) % 20)
        for values in (source, rng.integers(3, size=60))
    )
    dense, cells = rng.normal(size=(2, 60)), rng.integers(3, size=60).astype(np.int16)
    weights = np.full(60, 2.0) if is_weighted else None
    design = CentredDesign([dense, source, Product(source, moderator)], cells, weights)
    basis, indicators = (centre_rows(item.get_regressors()) for item in (source, moderator))
    expected = np.vstack([dense, basis, *(basis * row for row in indicators)])
    for cell in range(3):
        expected[:, cells == cell] -= expected[:, cells == cell].mean(axis=1, keepdims=True)
    expected *= 2**0.5 if is_weighted else 1
    regressors = design.combine_regressors(np.eye(len(design.gram)))
    assert regressors.T @ regressors == pytest.approx(expected.T @ expected, abs=1e-4)
    assert design.gram == pytest.approx(regressors @ regressors.T, abs=1e-3)


@given(st.integers(1, 30), st.integers(1, 9))
def test_block_sums_cover_each_step_once(step_count, block_steps):
    series = np.arange(2.0 * step_count).reshape(2, -1)
    expected = np.add.reduceat(series * series[0], np.arange(0, step_count, block_steps), axis=1)
    sums = sum_block_products(series, series[0], block_steps)
    assert sums @ sums.T == pytest.approx(expected @ expected.T)


@given(st.integers(0, 2**32))
def test_unpenalised_regression_is_least_squares(seed):
    design, outcome = np.split(np.random.default_rng(seed).normal(size=(4, 50)), [3])
    fit = Regression([Term(design, penalised=False)], outcome[0], np.zeros(50, np.int16))
    expected, (squares,), *_ = np.linalg.lstsq(np.vstack([design, np.ones(50)]).T, outcome[0])
    assert fit.coefficients == pytest.approx(expected[:3], abs=1e-5)
    assert fit.noise_variance == pytest.approx(squares / 46, rel=1e-4)


@given(st.integers(1, 30), st.integers(-9, 9), st.integers(0, 9))
def test_window_sums_stay_within_an_episode(step_count, start, width):
    steps = np.arange(step_count)
    expected = [
        sum(
            other**2
            for other in steps
            if other // 7 == step // 7 and 0 <= other - step - start < width
        )
        for step in steps
    ]
    assert list(sum_later_steps(steps**2, start, start + width, steps % 7)) == expected


@pytest.mark.parametrize("case", [name for name in CASES if name.startswith("via")])
def test_mediated_effect_is_summed_over_the_later_rewards(case):
    ratios = []
    for seed in range(4):
        log, truth = CASES[case](np.random.default_rng(seed))
        graph = InfluenceGraph(log.names, (Edge("source", "action", "target", 1, via="load"),))
        row = attach_log(graph, log).get_effects().iloc[1]
        assert row.effect_high < 0
        ratios.append(row.effect / truth)
    assert np.mean(ratios) == pytest.approx(1, abs=0.25)


def test_intervals_and_bounds_hold_for_learners_under_drift():
    """The limits allow for the sampling error of about 100 intervals and 30 bounds."""
    results = pd.DataFrame(measure_run(WORLDS["learning"], seed) for seed in range(4)).mean()
    assert results.filter(like="coverage").min() > 0.88
    assert results.filter(like="width").max() < 1.7


@pytest.mark.parametrize("send", ["configuration", "reward"])
def test_runs_have_effects_and_bounds_before_and_after_saving(tmp_path, send):
    run = scenarios.run("scn2", learner="random", steps=600, seed=1, send=send)
    loaded = scenarios.load(run.save(tmp_path / "run", picture=False))
    assert set(run.graph.get_effects().target) == {edge.target for edge in run.graph.edges} != set()
    pd.testing.assert_frame_equal(loaded.graph.get_bounds(), run.graph.get_bounds())
    for by in (None, "period"):
        pd.testing.assert_frame_equal(loaded.graph.get_effects(by), run.graph.get_effects(by))


def test_run_saved_without_effects_estimates_them():
    graph = scenarios.load(Path(__file__).parents[1] / "data" / "format-1" / "dynamic").graph
    assert graph.get_effects().effect.abs().max() > 0
    assert np.isfinite(graph.get_bounds().strength_high).any()
