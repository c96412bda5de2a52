import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from influence import measures
from influence.measures.dense import DENSE_MEASURES


def sample_tables(seed, shape, max_points):
    """Return tables with rare and empty levels, of which one is empty and two are constant."""
    rng = np.random.default_rng(seed)
    margins = [rng.dirichlet(np.full(size, 0.7), 10) for size in shape]
    weights = np.einsum("tx,ty->txy", *margins) * rng.exponential(size=(10, *shape))
    weights /= weights.sum(axis=(1, 2), keepdims=True)
    counts = rng.multinomial(rng.integers(max_points, size=10), weights.reshape(10, -1))
    counts = counts.reshape(weights.shape).astype(np.int32)
    counts[0] = counts[1, 1:] = counts[2, :, :-1] = 0
    return counts


def score_points(measure, table):
    x, y = np.indices(table.shape).reshape(2, -1).repeat(table.ravel(), axis=1)
    return measures.bucketed(measure, x, y).sum()


@pytest.mark.parametrize("measure", measures.MEASURES.values())
@given(
    seed=st.integers(0, 2**32),
    shape=st.tuples(st.integers(1, 9), st.integers(1, 30)),
    max_points=st.sampled_from([8, 60, 2000]),
)
def test_dense_measure_equals_the_measure_of_the_points(measure, seed, shape, max_points):
    counts = sample_tables(seed, shape, max_points)
    expected = [score_points(measure, table) for table in counts]
    assert DENSE_MEASURES[measure](counts) == pytest.approx(expected, abs=1e-7)


def test_dense_mic_is_at_least_mic_with_many_levels():
    counts = sample_tables(0, (9, 128), 300)
    expected = np.array([score_points(measures.mic, table) for table in counts])
    difference = DENSE_MEASURES[measures.mic](counts) - expected
    assert -1e-9 < difference.min() <= difference.max() < 0.05
