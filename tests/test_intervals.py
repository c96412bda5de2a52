import numpy as np
import pytest

from influence.intervals import mean_interval
from influence.output.display import format_interval


@pytest.mark.parametrize("run_count", [2, 3, 6])
def test_small_sample_interval_has_nominal_coverage(run_count):
    samples = np.random.default_rng(run_count).normal(size=(2000, run_count))
    covered = [low <= 0 <= high for _, low, high in map(mean_interval, samples)]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 3], "2.00 [-10.71, 14.71]"),
        ([0.1] * 3, "0.10 (no variation)"),
        ([1] * 20, "1.00 (no variation)"),
        ([0.5, 0.5002], "0.500 [0.499, 0.501]"),
        ([4e-7, 4.2e-7], "0.0000004 [0.0000003, 0.0000005]"),
        ([0.5], "0.50"),
        ([np.nan], "-"),
    ],
)
def test_printed_interval_never_has_zero_width(values, expected):
    assert format_interval(mean_interval(values), 2) == expected
