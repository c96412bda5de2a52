"""The contract of all measures. A new measure needs a registry entry and a reference."""

import doctest
import functools
import importlib
from decimal import Decimal

import numba
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from influence import InputError, measures
from tests.measures.references import REFERENCES

SIGNED_MEASURES = (measures.pearson, measures.kendall, measures.spearman)
DISTRIBUTIONS = {
    "continuous": lambda rng, n: rng.normal(size=n),
    "heavy tails": lambda rng, n: rng.standard_cauchy(n),
    "binary": lambda rng, n: rng.integers(2, size=n),
    "few levels": lambda rng, n: rng.integers(-3, 4, size=n),
    "lattice": lambda rng, n: rng.integers(40, size=n) * 0.1,
    "signed zeros": lambda rng, n: np.round(rng.normal(size=n)),
    "mostly zero": lambda rng, n: rng.normal(size=n) * (rng.random(n) < 0.3),
    "shuffled": lambda rng, n: rng.permutation(n),
}


@pytest.fixture(scope="module", params=[*measures.MEASURES, "mic_e"])
def measure(request):
    return measures.resolve_measure(request.param)


@pytest.fixture(params=[5, 100], ids=["counted", "sorted"])
def pair(request):
    rng = np.random.default_rng(0)
    x = rng.integers(request.param, size=150)
    return x, x // 2 + rng.integers(request.param // 2, size=150)


@st.composite
def draw_sample(draw, columns=1):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, distributions = draw(st.integers(4, 160)), st.sampled_from(list(DISTRIBUTIONS))
    x = np.column_stack([DISTRIBUTIONS[draw(distributions)](rng, n) for _ in range(columns)])
    return x, DISTRIBUTIONS[draw(distributions)](rng, n) + draw(st.sampled_from([0, 0, 1, -3])) * x[
        :, 0
    ]


def assert_scores_close(measure, actual, expected):
    # A square root amplifies rounding errors near 0 to 1e-8.
    power = 2 if measure is measures.distance_correlation else 1
    assert_allclose(np.power(actual, power), np.power(expected, power), rtol=0, atol=1e-10)


@given(draw_sample())
def test_matches_reference(measure, sample):
    x, y = sample[0][:, 0], sample[1]
    value = measure(x, y)
    assert type(value) is float
    assert_scores_close(measure, value, REFERENCES[measure.__name__](x, y))


@given(draw_sample())
def test_invariant_to_point_and_argument_order(measure, sample):
    x, y = sample[0][:, 0], sample[1]
    assert_scores_close(measure, measure(x[::-1], y[::-1]), measure(x, y))
    if measure is not measures.mic_e:
        assert_scores_close(measure, measure(y, x), measure(x, y))


@given(draw_sample(columns=3), st.sampled_from([1, 2, 7, 60]))
def test_batch_matches_separate_calls(measure, sample, count):
    x, y = sample
    buckets = np.random.default_rng(0).integers(count, size=len(y)) * 2 - count % 2
    assert_array_equal(measure(x, y), [measure(column, y) for column in x.T])
    expected = measures.bucketed(lambda x, y: measure(x, y), x, y, buckets)
    assert_scores_close(measure, measures.bucketed(measure.__name__, x, y, buckets), expected)


def test_results_do_not_depend_on_the_number_of_threads(measure, monkeypatch):
    rng = np.random.default_rng(0)
    x, y, buckets = rng.normal(size=(3000, 40)), rng.normal(size=3000), np.arange(3000) % 100
    results = []
    for threads in (1, 3):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        results.append(measures.bucketed(measure, x, y, buckets))
    assert_array_equal(*results)
    assert_array_equal(results[0][:, -1], measures.bucketed(measure, x[:, -1], y, buckets))


def make_read_only(values):
    values = values.astype(float)
    values.setflags(write=False)
    return values


DTYPES = ["i1", "u1", "i2", "u4", "u8", ">i4", "f2", "f4", ">f8", "g", "O", "m8[s]", "M8[ns]"]
CONVERTERS = {
    **{dtype: functools.partial(np.asarray, dtype=dtype) for dtype in DTYPES},
    "list": np.ndarray.tolist,
    "decimals": lambda values: [Decimal(value) for value in values.tolist()],
    "Series": lambda values: pd.Series(values, index=-np.arange(len(values))),
    "nullable": lambda values: pd.Series(values, dtype="Int64"),
    "categorical": lambda values: pd.Series(values, dtype="category"),
    "zoned times": lambda values: pd.Series(pd.to_datetime(values, unit="s", utc=True)),
    "strided": lambda values: np.repeat(values, 3)[::3],
    "reversed": lambda values: values[::-1].astype(float)[::-1],
    "read-only": make_read_only,
    "offset": lambda values: values + 1e12,
    "offset int64": lambda values: values - 2**62,
    "offset uint64": lambda values: values.astype("u8") + np.uint64(2**63),
    "offset integers": lambda values: [value + 10**30 for value in values.tolist()],
}


def test_invariant_to_dtype_and_container(measure, pair):
    x, y = pair
    values = {name: measure(convert(x), convert(y)) for name, convert in CONVERTERS.items()}
    assert values == pytest.approx(dict.fromkeys(CONVERTERS, measure(x, y)), abs=1e-10)
    assert measure(x > 1, y) == measure(1 * (x > 1), y)


@pytest.mark.parametrize("scale", [1e90, 1e-200, 2.0**1021, 2.0**-1000])
def test_invariant_to_scale(measure, scale):
    x, y = np.random.default_rng(0).uniform(-7, 7, size=(2, 100))
    assert_scores_close(measure, measure(x * scale, (x + y) / 2 * scale), measure(x, x + y))


def test_invariant_to_memory_layout(measure, pair):
    x, y = pair
    frame = pd.DataFrame({"a": x + 2**60, "b": x * 1.0, "c": x > 1})
    table = np.column_stack([x, x, x > 1])
    for columns in (
        frame,
        np.asfortranarray(table),
        table.tolist(),
        np.repeat(table, 2, 1)[:, ::2],
    ):
        assert_scores_close(measure, measure(columns, y[:, None]), measure(table, y))
    assert measure(table[:, :0], y).shape == (0,)


def test_input_is_not_modified(measure, pair):
    x, y = (values.astype(float) for values in pair)
    measure(x, y)
    assert_array_equal((x, y), pair)
    assert x.flags.writeable


def test_constant_column_does_not_affect_other_columns(measure, pair):
    x, y = pair
    constant, expected = np.full(len(x), 0.1), np.nan if measure in SIGNED_MEASURES else 0.0
    assert_array_equal(measure(np.c_[constant, x], y), [expected, measure(x, y)])
    assert_array_equal([measure(x, constant), measure(constant, constant)], expected)
    assert_array_equal(measures.bucketed(measure, np.c_[constant, -x], y) > 0, [[False, True]])


def test_too_few_points_raise_unless_bucketed(measure, pair):
    for n in (0, 1):
        with pytest.raises(InputError, match="at least"):
            measure(np.arange(n), np.arange(n))
        assert measures.bucketed(measure, np.arange(n), np.arange(n)).tolist() == [0]
    assert measures.bucketed(measure, np.empty((0, 3)), [], []).shape == (0, 3)
    x, y = pair
    buckets = ["a singleton"] + ["rest"] * (len(x) - 1)
    assert_scores_close(measure, measure(x, y, buckets=buckets), [np.nan, measure(x[1:], y[1:])])


@pytest.mark.parametrize("missing_value", [np.nan, np.inf, -np.inf, None, pd.NA, pd.NaT])
def test_missing_values_raise(measure, pair, missing_value):
    x, y = pair
    incomplete = [*x[:-1].tolist(), missing_value]
    for arguments in ((incomplete, y), (y, incomplete), (np.c_[x, incomplete], y)):
        with pytest.raises(InputError, match="missing or infinite"):
            measure(*arguments)


@pytest.mark.parametrize(
    ("x", "y", "buckets", "message"),
    [
        (range(5), range(6), None, "5 points and y has 6"),
        (range(5), np.ones((5, 2)), None, "shape"),
        (np.ones((5, 1, 1)), range(5), None, "shape"),
        (3, 4, None, "shape"),
        ([[1], [1, 2]], range(2), None, "rectangular"),
        (np.arange(5) * 1j, range(5), None, "complex"),
        (np.ma.masked_equal(range(5), 2), range(5), None, "missing"),
        (["a", "b", np.nan, "a"], range(4), None, "missing"),
        (range(5), range(5), [0, 1], "one label per point"),
        (range(4), range(4), [0, 1, np.nan, 1], "missing"),
    ],
)
def test_invalid_input_error_names_cause(measure, x, y, buckets, message):
    with pytest.raises(InputError, match=message):
        measure(x, y, buckets=buckets)


def test_text_is_accepted_only_by_nominal_measures(measure, pair):
    x, y = pair
    text = [f"{value}" for value in x]
    for labels in (
        text,
        np.array(text),
        np.array(text, "S"),
        pd.Series(text),
        pd.Categorical(text),
    ):
        if measure in measures.ACCEPT_LABELS:
            assert_scores_close(measure, measure(labels, y), measure(x, y))
        else:
            with pytest.raises(InputError, match="needs an order"):
                measure(labels, y)


def test_doctests_pass(measure):
    assert doctest.testmod(importlib.import_module(measure.__module__)).failed == 0
