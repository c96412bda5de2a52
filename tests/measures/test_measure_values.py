"""Comparisons with other libraries, and the options of individual measures."""

import functools
import importlib
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.cross_decomposition import CCA
from sklearn.feature_selection import mutual_info_regression

from influence import InputError, measures
from influence.detectors.twin import vectors
from influence.measures.contingency.tree import sum_preceding_greater
from tests.measures import references

DATA_DIRECTORY = Path(__file__).parents[1] / "data" / "mic"
approx_tight = functools.partial(pytest.approx, abs=1e-10, rel=0)


def make_noisy_pair(n, seed=0):
    x, noise = np.random.default_rng(seed).normal(size=(2, n))
    return x, np.sin(2 * x) + x / 3 + noise / 2


def test_mic_and_mic_e_equal_minepy():
    inputs = dict(list(pd.read_parquet(DATA_DIRECTORY / "mic-inputs.parquet").groupby("case")))
    for case in pd.read_csv(DATA_DIRECTORY / "mic-expected.csv").itertuples():
        x, y, options = inputs[case.case].x, inputs[case.case].y, {"alpha": case.alpha, "c": case.c}
        assert measures.mic(x, y, **options) == approx_tight(case.mic_approx), case
        assert measures.mic_e(x, y, **options) == approx_tight(case.mic_e), case


@given(
    st.integers(4, 80),
    st.sampled_from([0.3, 0.8, 1, 4, 9, 40]),
    st.sampled_from([0.2, 1, 2.5, 15]),
    st.integers(0, 2),
)
def test_mic_matches_reference_for_alpha_and_c(n, alpha, c, decimals):
    x, y = np.round(make_noisy_pair(n, seed=n), decimals)
    for name in ("mic", "mic_e"):
        expected = references.REFERENCES[name](x, y, alpha=alpha, c=c)
        assert measures.resolve_measure(name)(x, y, alpha=alpha, c=c) == approx_tight(expected)


def test_mic_raises_above_memory_limit():
    with pytest.raises(InputError, match="Lower alpha"):
        measures.mic(*make_noisy_pair(20_000), alpha=1)


@pytest.fixture(scope="module")
def dcor():
    """Import dcor without compiling its fast methods, which takes about a minute."""
    # The reference is dcor's naive method, which uses only NumPy and SciPy.
    with mock.patch("numba.njit"), mock.patch("numba.guvectorize"):
        return importlib.import_module("dcor")


def test_distance_correlation_equals_dcor(dcor):
    for x, y in (
        make_noisy_pair(600),
        np.round(make_noisy_pair(600)),
        np.round(make_noisy_pair(600), 2),
    ):
        expected = dcor.distance_correlation(x, y, method="naive")
        assert measures.distance_correlation(x, y) == approx_tight(expected)


def make_labelled_points(seed, columns):
    rng = np.random.default_rng(seed)
    labels = rng.permuted(np.tile(np.arange(3, dtype=np.int8), (2, 20)), axis=1)
    return labels, rng.normal(size=(60, columns)) + rng.random(columns) * labels[0][:, None]


@given(st.integers(0, 2**32), st.integers(1, 4))
def test_vector_distance_correlation_equals_dcor(dcor, seed, columns):
    labels, points = make_labelled_points(seed, columns)
    actual = vectors.distance_correlation(labels, *vectors.get_prototypes(points, 0))
    assert actual == pytest.approx(
        [dcor.distance_correlation(np.eye(3)[x], points, method="naive") for x in labels]
    )


@given(st.integers(0, 2**32), st.integers(1, 4))
def test_canonical_correlation_equals_scikit_learn(seed, columns):
    labels, points = make_labelled_points(seed, columns)
    for x, actual in zip(labels, vectors.canonical_correlation(labels, points), strict=True):
        left, right = CCA(1, tol=1e-12, max_iter=5000).fit_transform(np.eye(3)[x, 1:], points)
        assert actual == pytest.approx(abs(np.corrcoef(left.T, right.T)[0, 1]), abs=1e-4)


@pytest.mark.parametrize("k", [1, 3, 20])
def test_knn_equals_scikit_learn_without_ties_and_reference_with_ties(k):
    x, y = make_noisy_pair(1000)
    expected = mutual_info_regression(x[:, None], y, n_neighbors=k, random_state=0)[0]
    assert measures.knn_mutual_information(x, y, k=k) == approx_tight(expected)
    for tied in ((x.round(), y), (x, y.round()), (x.round(1), y.round(1)), (x**7, y.clip(0))):
        expected = references.knn_mutual_information(*tied, k=k)
        assert measures.knn_mutual_information(*tied, k=k) == approx_tight(expected)


def test_knn_converges_to_discrete_mutual_information():
    for n in (100, 10_000, 1_000_000):
        x, y = np.round(make_noisy_pair(n)).clip(-1, 1)
        difference = measures.knn_mutual_information(x, y) - measures.mutual_information(x, y)
        assert abs(difference) < 10 / n  # ψ(m) and ln m differ by about 1/2m, in each of nine cells


@pytest.mark.parametrize("bins", [2, 5, 1000])
def test_bins_apply_to_continuous_variables_only(bins):
    x, y = make_noisy_pair(300)
    x = (3 * x).astype(int)
    expected = references.mutual_information(x, y, bins)
    assert measures.mutual_information(x.astype(str), y, bins=bins) == approx_tight(expected)


@pytest.mark.parametrize("name", ["pearson", "spearman", "kendall"])
@pytest.mark.parametrize("step", [1, 1e-15], ids=["apart", "differing in the last bits"])
def test_large_samples_equal_scipy(name, step):
    x, y = 1 + step * 100 * np.array(make_noisy_pair(70_000))
    expected = references.REFERENCES[name](x - 1, y - 1)
    assert measures.resolve_measure(name)(x, y) == approx_tight(expected)


def test_ordered_categories_support_ranks_but_not_distances():
    sizes = pd.Categorical(["low", "high", "mid"], ["low", "mid", "high"], ordered=True)
    assert measures.kendall(sizes, [1, 3, 2]) == measures.spearman(pd.Series(sizes), [1, 3, 2]) == 1
    with pytest.raises(InputError, match="distances"):
        measures.pearson(sizes, [1, 3, 2])


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("mic", "alpha", 2),
        ("mic", "alpha", np.nan),
        ("mic_e", "c", 0),
        ("knn_mutual_information", "k", 0),
        ("knn_mutual_information", "k", 2.5),
        ("mutual_information", "bins", 1),
    ],
)
def test_invalid_option_error_names_option(name, option, value):
    with pytest.raises(InputError, match=f"{option} is"):
        measures.resolve_measure(name)(*make_noisy_pair(10), **{option: value})


def test_bucketed_accepts_partials_and_custom_functions():
    x, y = make_noisy_pair(100)
    assert measures.bucketed(functools.partial(measures.mic, alpha=6), x, y) == approx_tight(
        [measures.mic(x, y, alpha=6)]
    )
    assert measures.bucketed(stats.pearsonr, -x, y, x > 0) == approx_tight(
        measures.bucketed("pearson", x, y, x > 0)
    )
    with pytest.raises(InputError, match="one number"):
        measures.bucketed(np.corrcoef, x, y)
    with pytest.raises(InputError, match="Did you mean 'kendall'"):
        measures.bucketed("kendal", x, y)


@given(st.sampled_from([1, 16, 17, 300, 70_000]), st.sampled_from([np.int32, np.float64]))
def test_sum_preceding_greater_matches_reference(level_count, dtype):
    rng = np.random.default_rng(0)
    levels = rng.integers(level_count, size=200, dtype=np.uint32)
    weights = rng.integers(9, size=200).astype(dtype)
    expected = [weights[:index][levels[:index] > level].sum() for index, level in enumerate(levels)]
    assert sum_preceding_greater(levels, weights, level_count).tolist() == expected
