"""The numerics of the feature search, against slow references."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import fft, stats

from influence.detectors.calibrated.search.contacts import bound_p_values, compute_cumulants
from influence.detectors.calibrated.search.contrasts import shift_series, standardise_series
from influence.detectors.calibrated.search.families.delays import (
    _compute_variances,
    _find_best_window,
    _transform_blocks,
)
from influence.detectors.calibrated.search.sampling import StepSample


@settings(max_examples=30, deadline=None)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=4), st.integers(-12, 12))
def test_shift_stays_within_each_segment(lengths, lag):
    offsets = np.concatenate([np.arange(length) for length in lengths])
    segments, series = np.cumsum(offsets == 0), np.arange(1.0, len(offsets) + 1)
    expected = [
        series[step - lag]
        if 0 <= step - lag < len(series) and segments[step - lag] == segment
        else 0
        for step, segment in enumerate(segments)
    ]
    np.testing.assert_array_equal(shift_series(series, lag, offsets), expected)


@settings(max_examples=20, deadline=None)
@given(st.integers(40, 700), st.integers(3, 39), st.integers(0, 1000))
def test_block_spectra_give_the_cross_correlation(step_count, max_lag, seed):
    source, target = np.random.default_rng(seed).normal(size=(2, 1, step_count)).astype(np.float32)
    positions = np.arange(step_count)
    source_spectra = _transform_blocks(source, positions, max_lag, overlap=False)
    target_spectra = _transform_blocks(target, positions, max_lag, overlap=True)
    sums = fft.irfft(np.sum(source_spectra.conj() * target_spectra, axis=(1, 2)))
    expected = [source[0, : step_count - lag] @ target[0, lag:] for lag in range(max_lag + 1)]
    np.testing.assert_allclose(sums[: max_lag + 1], expected, atol=1e-3)


@settings(max_examples=20, deadline=None)
@given(st.integers(100, 200_000), st.integers(10, 100_000), st.integers(1, 10**6))
def test_sample_keeps_lags_within_the_logs_segments(step_count, episode_length, work_per_step):
    offsets = np.arange(step_count) % episode_length
    sample = StepSample.from_budget(offsets, work_per_step, 100)
    steps = sample.select_steps(np.arange(step_count))
    assert (steps[0], steps[-1]) == (0, step_count - 1)
    assert np.all(np.diff(steps) > 0)
    assert np.all(sample.segment_offsets <= offsets[steps])
    starts = np.arange(len(sample)) - sample.segment_offsets
    np.testing.assert_array_equal(steps[starts], steps - sample.segment_offsets)


@settings(max_examples=20, deadline=None)
@given(st.lists(st.integers(1, 30), min_size=1, max_size=5), st.integers(1, 12))
def test_variance_of_a_lag_covers_the_steps_that_have_it(lengths, lag_count):
    offsets = np.concatenate([np.arange(length) for length in lengths])
    series = np.random.default_rng(0).normal(size=(2, len(offsets))).astype(np.float32)
    expected = np.square(series) @ (offsets[:, None] >= np.arange(lag_count))
    np.testing.assert_allclose(_compute_variances(series, offsets, lag_count), expected, atol=0.02)


@settings(max_examples=30, deadline=None)
@given(st.integers(2, 100), st.integers(8, 60), st.integers(0, 8))
def test_contact_bound_exceeds_the_binomial_tail(event_count, onset_count, hit_count):
    series = standardise_series(1.0 * (np.arange(1000) < event_count))[None]
    total = hit_count * series.max() + (onset_count - hit_count) * series.min()
    bound = bound_p_values(np.array([[total]]), np.array([onset_count]), compute_cumulants(series))
    tail = stats.binom.sf(hit_count - 1, onset_count, event_count / 1000)
    assert min(tail, stats.binom.cdf(hit_count, onset_count, event_count / 1000)) <= bound.item()
    assert tail > 1e-8 or bound.item() < 1e-5


def test_best_window_covers_the_lags_with_an_effect():
    sums = np.repeat([0.0, -5.0, 0.0], [7, 12, 20])
    assert _find_best_window(sums, np.full(len(sums), 100.0)) == (7, 12)
