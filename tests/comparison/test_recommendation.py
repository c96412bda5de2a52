"""The recommended method, and the timings and charts that support it."""

import time

import numba
import numpy as np
import pytest

from influence_app.comparison import Rates, compare_scenario
from influence_app.comparison.timing import measure_cpu_time


def make_rates(**methods) -> Rates:
    """Return a result from each method's (detection rate, false discovery rate, seconds)."""
    rows = [
        {"method": method, "detection_rate": rate, "detection_rate_low": rate - 0.05}
        | {"false_discovery_rate": false_discovery_rate, "seconds": seconds}
        for method, (rate, false_discovery_rate, seconds) in methods.items()
    ]
    return Rates(rows, {"alpha": 0.05}, [])


@pytest.mark.parametrize(
    ("methods", "expected"),
    [
        ({"calibrated": (0.5, 0, 1), "mic": (0.9, 0, 5)}, "Use mic: it finds the most"),
        ({"calibrated": (0.5, 0, 1), "mic": (0.9, 0.2, 5)}, "Use calibrated: it finds the most"),
        ({"calibrated": (0.88, 0, 9), "mic": (0.9, 0, 5)}, "Use calibrated: none"),
        ({"pearson": (0.88, 0, 1), "mic": (0.9, 0, 5)}, "Use pearson: none"),
        ({"pearson": (0.9, 0.3, 1), "mic": (0.8, 0.2, 5)}, "Use mic: all exceed 5%"),
        ({"pearson": (np.nan, 0, 1), "mic": (np.nan, 0, 5)}, "Use pearson: none"),
    ],
)
def test_recommendation_weighs_detections_errors_and_cost(methods, expected):
    assert make_rates(**methods).recommend_method().startswith(expected)


def test_a_call_that_compiles_is_timed_again():
    add_one, signature_counts = numba.njit(lambda value: value + 1), []

    def call_kernel():
        signature_counts.append(len(add_one.signatures))
        return add_one(1)

    assert measure_cpu_time(call_kernel, time.thread_time)[0] == 2
    assert signature_counts == [0, 1]


@pytest.mark.filterwarnings("error")
def test_lines_are_drawn_at_the_log_lengths_without_warnings():
    measures = ["pearson", "kendall", "mutual_information"]
    ax = compare_scenario("box", measures=measures, sizes=[20, 40], runs=2).plot()
    assert [list(line.get_xdata()) for line in ax.lines] == [[20, 40]] * 4
