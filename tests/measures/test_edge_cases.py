"""Edge cases that broke other libraries. A test's comment names the upstream bug report."""

import functools

import numpy as np
import pytest

from influence import InputError
from influence.measures import (
    bucketed,
    distance_correlation,
    kendall,
    knn_mutual_information,
    mic,
    mutual_information,
    pearson,
    spearman,
)
from tests.measures import references

approx_tight = functools.partial(pytest.approx, abs=1e-11, rel=0)


@pytest.mark.parametrize("dtype", ["i1", "i4", "i8", "f4"])
@pytest.mark.parametrize("repeats", [1, 100, 100_000])
def test_repeated_integers_do_not_overflow(dtype, repeats):  # dcor 59
    x, y = np.tile(np.array([[1, 2, 3], [10, 20, 5]], dtype), repeats)
    assert distance_correlation(x, y) == approx_tight(0.762199122232)


@pytest.mark.parametrize("offset", [0, 1e9, 1e12, 2**62])
def test_large_offset_keeps_precision(offset):  # dcor 64
    x = np.arange(1000)
    assert 1 - 1e-11 < distance_correlation(x + offset, 3 * x + offset) <= 1


def test_large_independent_sample_scores_near_zero():  # hyppo 353
    x, y = np.random.default_rng(0).normal(size=(2, 200_000))
    assert 0 < distance_correlation(x, y) < 4 / np.sqrt(len(x))


def test_small_sample_has_no_bias_correction():  # hyppo 384 and 115
    x, y = [1, 2, 3, 4, 5], [1, 2, 9, 4, 4]
    assert distance_correlation(x, y) == approx_tight(0.762676242417)
    assert bucketed(distance_correlation, np.c_[x, x], y)[0] == approx_tight([0.762676242417] * 2)


def test_mic_of_a_variable_with_itself_need_not_be_one():  # minepy 35
    assert mic(range(13), range(13)) == approx_tight(0.995727452085)


def test_large_sorted_input_does_not_overflow_stack():  # minepy 44
    x = np.arange(100_000)
    assert mic(x, x) == approx_tight(1)
    assert mic(x // 25_000, x // 50_000) == approx_tight(1)


def test_large_margins_do_not_overflow():  # scikit-learn 9772
    counts = [52632, 2529, 14660, 793, 3271, 204, 814, 39, 316, 20]
    x, y = np.divmod(np.repeat(np.arange(10), counts), 2)
    assert mutual_information(x, y) == approx_tight(0.000121217747)


def test_a_constant_target_has_no_information():  # scikit-learn 16355
    assert mutual_information(np.arange(1000) % 7, np.ones(1000)) == 0


def test_knn_scaling_does_not_truncate_integers():  # scikit-learn 26696
    x = np.array([*range(100), 1000])
    y = x % 50
    value = knn_mutual_information(x, y)
    assert value == approx_tight(references.knn_mutual_information(x, y))
    assert (
        value
        == knn_mutual_information(1.0 * x, 1.0 * y)
        == approx_tight(knn_mutual_information(y, x))
    )
    assert x.tolist() == [*range(100), 1000]


def test_knn_of_constant_and_rare_label_is_zero():  # scikit-learn 30772
    assert knn_mutual_information(np.ones(100_000), np.arange(100_000) < 5) == 0


def test_knn_small_sample_raises_unless_bucketed():  # scikit-learn 13711 and 25179
    with pytest.raises(InputError, match="at least 4 points"):
        knn_mutual_information([1, 2, 3], [1, 2, 3])
    x = np.arange(40)
    small, large = bucketed(knn_mutual_information, x, x, x > 2)
    assert small == 0 < large


def test_tie_terms_do_not_overflow():  # scipy 18139
    i = np.arange(200_000)
    assert kendall(i // 30_000, i // 50_000) == approx_tight(0.911610189940)


def test_all_ties_give_nan_or_zero_if_bucketed():  # scipy 456
    assert np.isnan(kendall([2, 2, 2], [2, 2, 2]))
    assert bucketed(kendall, [2, 2, 2], [2, 2, 2]).tolist() == [0]


def test_constant_columns_affect_only_themselves():  # scipy 22816
    values = spearman([[1, 5, 1], [1, 5, 2], [1, 5, 3]], [1, 2, 3])
    np.testing.assert_array_equal(values, [np.nan, np.nan, 1])


def test_spearman_rejects_nan():  # scipy 6530 and 9414
    x, y = [1, 2, 2.5, 2], [1, 3, 2.5, 4]
    assert spearman(x, y) == approx_tight(0.316227766017)
    with pytest.raises(InputError, match="missing"):
        spearman([*x, np.nan], [*y, np.nan])


@pytest.mark.parametrize("scale", [1, 1e90, 1e-200, 5e-324])
def test_extreme_scales_keep_precision(scale):  # scipy 8980 and 9353
    x, y = np.array([[0, 0, 0, 1, 1, 1, 1], range(7)]) * scale
    assert pearson(x, y) == approx_tight(0.866025403784)
    assert distance_correlation(x, y) == approx_tight(0.887370264003)


def test_a_fractional_constant_has_no_distance_correlation():
    assert distance_correlation([0.1] * 50, range(50)) == 0


def test_an_exactly_independent_design_gives_exactly_zero():
    x, y = (grid.ravel() for grid in np.meshgrid([0.1, 0.35, 0.7], [0.2, 0.3, 1.1, 1.7]))
    assert distance_correlation(x, y) == mutual_information(x, y) == kendall(x, y) == 0
