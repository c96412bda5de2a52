"""The planner's numerical routines against slow references."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from learners.coordination import experience as experience_module
from learners.coordination.changes import find_change
from learners.coordination.elimination import build_program, compute_group_gains, maximize_sum
from learners.coordination.experience import Experience, Steps
from learners.coordination.gaussian.additive_fit import AdditiveFit, TargetRows, standardize_rows
from learners.coordination.gaussian.binary_search import (
    PRIOR_COUNT,
    find_events,
    score_binary_extensions,
)
from learners.coordination.gaussian.pooling import CellTotals, compute_prior_means, label_cells
from learners.coordination.gaussian.process import fit_table, make_basis, sample_errors
from learners.coordination.gaussian.scope_search import SCREENING_SNR, score_variables
from learners.coordination.planner import Planner
from learners.coordination.reward_models import compute_returns
from learners.coordination.sparse.model import SparseModel
from learners.coordination.sparse.random_steps import select_sources
from learners.coordination.sparse.refinement import Evaluation, combine_improvements
from learners.coordination.variables import Layout, compute_cells, number_strata

SEEDS = st.integers(0, 2**32)
AXES = st.lists(
    st.tuples(
        st.sampled_from([2, 3, 14]),
        st.sampled_from(["nominal", "ordered", "circular"]),
        st.booleans(),
    ),
    min_size=1,
    max_size=2,
).map(tuple)


def make_prior_covariance(basis, snr):
    """Return the covariance of the cells, with a large variance in place of the flat constant."""
    features, same_group = basis.features[:, :-1], np.equal.outer(basis.groups, basis.groups)
    return (
        snr
        * (features @ features.T + np.diag(basis.remainders) + basis.group_variance * same_group)
        + 1e6
    )


@settings(max_examples=25, deadline=None)
@given(AXES, SEEDS)
def test_table_fit_equals_dense_gaussian_process(axes, seed):
    rng, basis = np.random.default_rng(seed), make_basis(axes)
    cells = rng.integers(len(basis.features), size=30)
    targets, prior = rng.normal(size=30), make_prior_covariance(basis, 4.0)
    counts, sums = (np.bincount(cells, weights, len(prior)) for weights in (np.ones(30), targets))
    means, factor, log_determinant, squared_norm = fit_table(counts, sums, *basis, 4.0)
    covariance = prior[np.ix_(cells, cells)] + np.eye(30)
    solution = np.linalg.solve(covariance, targets)
    assert means == pytest.approx(prior[:, cells] @ solution, abs=1e-4)
    assert squared_norm + ((targets - means[cells]) ** 2).sum() == pytest.approx(
        targets @ solution, rel=1e-4
    )
    constant_term = np.log(1e6 * factor[-2, -2] ** 2)
    assert log_determinant + constant_term == pytest.approx(
        np.linalg.slogdet(covariance)[1], abs=1e-3
    )


def test_table_samples_have_posterior_covariance():
    basis, counts = make_basis(((3, "nominal", False), (4, "ordered", False))), np.arange(12.0) % 3
    factor = fit_table(counts, np.zeros(12), *basis, 2.0)[1]
    responses = np.array([sample_errors(factor, counts, *basis[:2], 2.0, n) for n in np.eye(24)])
    expected = np.linalg.inv(np.linalg.inv(make_prior_covariance(basis, 2.0)) + np.diag(counts))
    assert responses.T @ responses == pytest.approx(expected, abs=1e-4)


def make_factor_graph(rng, max_cells):
    """Return a program over five columns with three values, its tables, and their sum."""
    scopes = [rng.choice(5, rng.integers(1, 4), replace=False).tolist() for _ in range(7)]
    factors = [
        (27 * index, {c: np.arange(3) * 3**axis for axis, c in enumerate(scope)})
        for index, scope in enumerate(scopes)
    ]
    values = rng.integers(-20, 20, 27 * 7).astype(np.float32)

    def compute_sum(assignment):
        return sum(
            values[start + sum(o[assignment[c]] for c, o in offsets.items())]
            for start, offsets in factors
        )

    return build_program(factors, range(5), np.array([(0, 3)] * 5), max_cells), values, compute_sum


@settings(max_examples=25, deadline=None)
@given(SEEDS)
def test_elimination_finds_best_allowed_assignment(seed):
    program, values, compute_sum = make_factor_graph(rng := np.random.default_rng(seed), 3**5)
    is_blocked, assignment = rng.integers(4, size=(5, 1)) == np.arange(3), np.zeros(5, np.int64)
    maximize_sum(program, values, assignment, is_blocked, assignment.copy(), 0, 99)
    allowed = [*itertools.product(*map(np.flatnonzero, ~is_blocked))]
    assert tuple(assignment) in allowed
    assert compute_sum(assignment) == max(map(compute_sum, allowed))


@settings(max_examples=25, deadline=None)
@given(SEEDS)
def test_inexact_passes_and_adoption_never_lower_sum(seed):
    program, values, compute_sum = make_factor_graph(rng := np.random.default_rng(seed), 3)
    assignment, candidate = rng.integers(3, size=(2, 5))
    expected_minimum = max(compute_sum(assignment), compute_sum(candidate))
    gains = compute_group_gains(program, values, assignment, candidate)
    assignment = np.where(gains > 0, candidate, assignment)
    assert (adopted_sum := compute_sum(assignment)) >= expected_minimum
    maximize_sum(program, values, assignment, np.zeros((5, 3), bool), assignment.copy(), seed, 1)
    assert compute_sum(assignment) >= adopted_sum


def make_experience(actions, rewards):
    experience = Experience(actions.shape[1], 2)
    experience.append_steps(Steps(actions, rewards, np.ones(actions.shape, bool)), has_future=False)
    return experience


@settings(max_examples=25, deadline=None)
@given(SEEDS)
def test_merged_rows_keep_cell_counts_and_moments(seed):
    rng = np.random.default_rng(seed)
    actions = rng.integers(-1, 6, (20, 2)).repeat(rng.integers(1, 70, 20), axis=0)
    rewards = np.where(rng.random(actions.shape) < 0.02, np.nan, rng.normal(1e6, 1, actions.shape))
    rows = make_experience(actions, rewards)
    *_, offset, scale = standardize_rows(rows["step_counts"], rows["means"][0], rows["squares"][0])
    assert (offset, scale) == pytest.approx((np.nanmean(rewards[:, 0]), np.nanstd(rewards[:, 0])))
    layout = Layout([[(2, "nominal"), (3, "ordered")]] * 2, 0, np.ones(2, bool), np.zeros(2, int))
    bounds = rows.arrays["columns"], 0, rows.row_count
    cells = compute_cells(*bounds, layout.entries, layout.flat_lookups, np.array([0, 4]))
    first, second = actions.T
    expected = np.where(first < 0, 2, first // 3) * 4 + np.where(second < 0, 3, second % 3)
    assert cells.repeat(rows["step_counts"].astype(int)).tolist() == expected.tolist()
    strata, keys = number_strata(*bounds, np.array([0, 2])), rows["columns"].T
    assert (np.equal.outer(strata, strata) == (keys[:, None] == keys).all(axis=2)).all()


@settings(max_examples=10, deadline=None)
@given(SEEDS)
def test_binary_scores_equal_sequential_predictions(seed):
    rng = np.random.default_rng(seed)
    actions, rewards = rng.integers(3, size=(40, 2)), np.append([0.0, 1], rng.integers(2, size=38))
    rows = make_experience(actions, np.column_stack([rewards, rewards]))
    statistics = standardize_rows(rows["step_counts"], rows["means"][0], rows["squares"][0])
    layout = Layout([[(3, "nominal")]] * 2, 0, np.zeros(2, bool), np.zeros(2, int))
    fit = AdditiveFit(layout, TargetRows(rows.arrays["columns"], 0, *statistics), [])
    variables = layout.entries, layout.flat_lookups
    scores = score_binary_extensions(
        fit.get_cells((0,)), 3, fit.rows, variables, np.array([2]), 0.4
    )
    for score, cells in zip(scores, (actions @ [3, 1], actions[:, 0]), strict=True):
        counts, expected = np.tile(np.add([0.6, 0.4], PRIOR_COUNT), (9, 1)), 0.0
        for cell, reward in zip(cells, rewards.astype(int), strict=True):
            expected += np.log(counts[cell, reward] / counts[cell].sum())
            counts[cell, reward] += 1
        assert score == pytest.approx(expected)


@settings(max_examples=10, deadline=None)
@given(SEEDS, st.sampled_from([40, 20_000]))
def test_screening_scores_equal_gaussian_likelihood_ratios(seed, row_count):
    rng, sizes = np.random.default_rng(seed), (20, 3, 20)
    actions, rewards = rng.integers(sizes, size=(row_count, 3)), rng.normal(size=(row_count, 3))
    rows = make_experience(actions, rewards)
    statistics = standardize_rows(rows["step_counts"], rows["means"][0], rows["squares"][0])
    layout = Layout([[(n, "nominal")] for n in sizes], 0, np.zeros(3, bool), np.zeros(3, int))
    fit = AdditiveFit(layout, TargetRows(rows.arrays["columns"], 0, *statistics), [])

    def compute_evidence(scope, residuals):
        counts, sums = (
            np.bincount(fit.get_cells(scope), fit.rows.weights * x) for x in (1, residuals)
        )
        inflations = 1 + SCREENING_SNR * counts
        return (SCREENING_SNR * sums**2 / inflations - np.log(inflations)).sum() / 2

    variables = layout.entries, layout.flat_lookups, np.array([2, 4])
    scores = score_variables(fit.get_cells((0,)), 20, fit.rows, fit.residuals, *variables)
    expected = [compute_evidence((0, variable), fit.residuals) for variable in (2, 4)]
    assert scores == pytest.approx(np.array(expected) - compute_evidence((0,), 0.0))


def test_event_fractions_count_nonzero_steps_of_merged_rows():
    actions = np.repeat([[0], [1], [0], [1]], 4, axis=0)
    rewards = np.array([[0, 0, 0, 0, -3, 0, -3, -3, 0, 0, 0, 0, 0, -7, 0, 0]], float).T
    for offset, expected in ((0, pytest.approx([0, 0.75, 0, 0.25])), (1, None)):
        rows = make_experience(actions, rewards + offset)
        statistics = standardize_rows(rows["step_counts"], rows["means"][0], rows["squares"][0])
        events = find_events(TargetRows(rows.arrays["columns"], 0, *statistics))
        assert (events and events.values.tolist()) == expected


def test_prior_means_follow_only_tables_that_agree():
    labels, means = np.array([1, 2, 3]), np.array([0.0, 2.0, 7.0])
    counts, partial_counts = np.full(3, 1000.0), np.array([50.0, 50.0, 0.0])
    tables = [CellTotals(labels, counts, counts * (means + level)) for level in (0, 100, -3)]
    tables += [
        CellTotals(labels, partial_counts, sign * partial_counts * means) for sign in (1, -1)
    ]
    tables += [CellTotals(labels + 3, counts, counts * means)]
    *_, similar, opposite, unrelated = compute_prior_means(tables)
    assert similar - similar[0] == pytest.approx(means, abs=0.15)
    assert not opposite.any()
    assert unrelated == pytest.approx(0)


def test_cell_labels_match_by_observation_key_and_action_space():
    components = [[(2, "nominal")], [(2, "nominal")], [(2, "ordered")]]
    layout = Layout(components, 0, np.array([False, True, False]), np.array([2, 3, 2]))
    first, second, ordered = label_cells(layout, ["xy", "yx", "xy"])
    assert second.reshape(3, 4)[:2, 1::-1].ravel().tolist() == first.tolist()
    assert np.count_nonzero(second) == len({*first}) == 4
    assert {*ordered}.isdisjoint(first)


def test_selects_sources_by_shared_events_and_by_actions():
    rng = np.random.default_rng(0)
    actions, source_events = rng.integers(1, 9, (4, 600)), rng.random((4, 600)) < 0.1
    events = source_events[1] | (actions[3] == 5) & (rng.random(600) < 0.5)
    assert select_sources(events, source_events, actions, np.full(4, 3.0)) == {1: True, 3: False}
    assert not select_sources(events[:0], source_events[:, :0], actions[:, :0], np.full(4, 3.0))


def test_untried_deviations_ignore_steps_in_which_others_deviated():
    actions = np.array([[0, 0], [1, 0], [2, 2]])
    rows = make_experience(actions, np.zeros((3, 2)))
    is_untried = rows.find_untried_deviations(actions[0], np.array([3, 3]))
    assert np.argwhere(is_untried).tolist() == [[0, 2], [1, 1], [1, 2]]


def test_refinement_sees_that_third_agent_adds_nothing_to_shared_reward():
    actions = np.random.default_rng(0).integers(6, size=(1500, 3))
    actions = np.vstack([actions, np.zeros((3000, 3), int)])
    rewards = 4.0 * (actions == 0) * ((actions == 0).sum(axis=1, keepdims=True) > 1)
    rows, model = make_experience(actions, rewards), SparseModel(0)
    layout = Layout([[(6, "nominal")]] * 3, 0, np.zeros(3, bool), np.zeros(3, int))
    model.fit_rows(layout, rows, 0, np.array([1, 2]), np.ones(2, bool))
    joint_actions = np.array([[0, 0, 0], [0, 0, 5]])
    evaluation = model.evaluate_actions(layout, rows, 0, joint_actions)
    assert evaluation.values == pytest.approx(4, abs=0.2)
    other_reward = Evaluation(np.array([4.0, 5.0]), np.array([2]), np.ones((2, 1), bool))
    assert combine_improvements(joint_actions, [evaluation, other_reward]).tolist() == [0, 0, 5]


def find_change_step(actions, rewards):
    rows = make_experience(actions, np.column_stack([rewards, rewards]))
    statistics = standardize_rows(rows["step_counts"], rows["means"][0], rows["squares"][0])
    target_rows = TargetRows(rows.arrays["columns"], 0, *statistics)
    split = find_change(target_rows, np.array([0]), np.array([2]))
    return rows["step_counts"][:split].sum()


def test_change_test_ignores_policy_shifts_missing_edges_and_autocorrelation():
    rng, is_late = np.random.default_rng(0), np.arange(2000) >= 1700
    actions = (rng.random((2000, 2)) < np.where(is_late, 0.95, 0.1)[:, None]).astype(int)
    noise = rng.normal(size=2000)
    assert find_change_step(actions, noise + 2 * is_late) == pytest.approx(1700, abs=10)
    assert not find_change_step(actions, noise + 3 * actions[:, 0])
    assert not find_change_step(actions, noise + 3 * actions[:, 1])
    for _ in range(20):
        assert not find_change_step(
            actions, np.convolve(rng.normal(size=2019), np.ones(20), "valid")
        )


def test_sparse_model_credits_source_of_each_reward():
    actions = np.random.default_rng(0).integers(6, size=(3000, 3))
    source_reward = np.array(
        [4.0 * (actions[:, 0] == actions[:, 1]), 2.0 * (actions[:, 2] == 5 - actions[:, 0])]
    )
    rows = make_experience(actions, np.column_stack([source_reward.sum(axis=0), *source_reward]))
    layout, model = (
        Layout([[(6, "nominal")]] * 3, 0, np.zeros(3, bool), np.zeros(3, int)),
        SparseModel(0),
    )
    model.fit_rows(layout, rows, 0, np.array([1, 2]), np.ones(2, bool))
    rates = (model.sums / model.counts.clip(1))[1:]
    assert model.sums.sum() == pytest.approx(source_reward.sum(), rel=1e-4)
    assert rates[:, 2:8] == pytest.approx(4 * np.eye(6), abs=0.1)
    assert rates[:, 9:] == pytest.approx(2 * np.eye(6)[::-1], abs=0.1)


def test_returns_stop_at_termination_and_truncation():
    values, rewards, returns = np.array([9.0, 2, 4, 6, 8]), np.array([0.0, 1, 3, 5, 7]), np.zeros(5)
    compute_returns(values, rewards, np.array([0.5, 0.5, 0, np.nan, 0.5]), 0.5, returns)
    second = 0.5 * (4 + 3) / 2
    np.testing.assert_allclose(returns, [0.5 * (2 + 1 + second) / 2, second, 0, np.nan, np.nan])


def test_planner_keeps_at_most_max_rows(monkeypatch):
    monkeypatch.setattr(experience_module, "MAX_ROWS", 40)
    planner = Planner([[(3, "nominal")]])
    for _ in range(99):
        actions = planner.plan_block().actions[None]
        planner.observe_steps(Steps(actions, 1.0 * (actions == 1), np.zeros((1, 1), bool)))
        assert planner.experience.row_count <= 40
    assert planner.greedy_actions.tolist() == [1]
