"""Time the measures against scipy, dcor, scikit-learn and minepy, on one thread.

    python -m benchmarks.measures MINEPY_PYTHON [--measure NAME ...] [--size N ...]
    python -m benchmarks.measures --memory

Both sides get the same arrays. A time is the minimum of several calls, including input validation.
"""

import argparse
import json
import math
import os
import resource
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

os.environ.update(NUMBA_NUM_THREADS="1", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import numpy as np

from influence import measures

SERIES_COUNT = 200  # one real series and 199 notional series
TARGET_SIZE, OTHER_SIZES_TARGET, MEMORY_TARGET_MB = 10_000, 2, 500
TARGETS = {  # continuous pair, few-level pair, with notional series
    "pearson": (2, 2, 5),
    "spearman": (2, 10, 20),
    "kendall": (4, 15, 10),
    "distance_correlation": (10, 100, 20),
    "mutual_information": (None, 15, 50),
    "knn_mutual_information": (8, 8, 10),
    "mic": (25, 300, 25),
}
TIME_BUDGET_SECONDS = 0.2  # for repeated calls, and for a peer's loop before it is extrapolated
MAX_CONTINUOUS_MINEPY_SIZE = 30_000  # time grows 40-fold per decade: over a minute at 100,000

MINEPY_SCRIPT = """
import json, sys, time, minepy, numpy as np
data, time_budget = np.load(sys.argv[1]), float(sys.argv[2])
columns, y, times = data["columns"].astype(float), data["y"].astype(float), []
while sum(times) < time_budget and (len(columns) == 1 or len(times) < len(columns)):
    x, start = columns[len(times) % len(columns)], time.perf_counter()
    estimator = minepy.MINE(alpha=0.6, c=15, est="mic_approx")
    estimator.compute_score(x, y)
    value = estimator.mic()
    times.append(time.perf_counter() - start)
    first = value if len(times) == 1 else first
print(json.dumps([times, first]))
"""

Peer = Callable[[np.ndarray, np.ndarray], float]


def get_peer_functions(measure: str) -> list[Peer]:
    """Return the peer library's implementations of `measure`. The fastest is reported."""
    if measure == "distance_correlation":
        import dcor

        return [
            lambda x, y, method=method: dcor.distance_correlation(1.0 * x, 1.0 * y, method=method)
            for method in ("avl", "mergesort")
        ]
    from scipy import stats
    from sklearn.feature_selection import mutual_info_regression
    from sklearn.metrics import mutual_info_score

    return {
        "pearson": [lambda x, y: stats.pearsonr(x, y).statistic],
        "spearman": [lambda x, y: stats.spearmanr(x, y).statistic],
        "kendall": [lambda x, y: stats.kendalltau(x, y).statistic],
        "mutual_information": [mutual_info_score],
        "knn_mutual_information": [
            lambda x, y: mutual_info_regression(x[:, None], y, random_state=0)[0]
        ],
    }[measure]


def make_sample(point_count: int, series_count: int, tied: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return independent series, one per row, and a `y` that depends on the first series."""
    rng = np.random.default_rng(1000)
    if tied:
        columns = rng.integers(12, size=(series_count, point_count))
        return columns, columns[0] // 4 + rng.integers(4, size=point_count)
    columns = rng.normal(size=(series_count, point_count))
    return columns, columns[0] + rng.normal(size=point_count)


def time_calls(call: Callable[[int], object], max_calls: float = math.inf) -> list[float]:
    times: list[float] = []
    elapsed = 0.0
    while elapsed < TIME_BUDGET_SECONDS and len(times) < max_calls:
        start = time.perf_counter()
        call(len(times))
        times.append(time.perf_counter() - start)
        elapsed += times[-1]
    return times


def time_peer(
    measure: str, columns: np.ndarray, y: np.ndarray, minepy_python: str
) -> Iterator[tuple[list[float], float]]:
    """Yield per peer implementation the call durations and the value of the first series."""
    if measure == "mic":
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "sample.npz"
            np.savez(path, columns=columns, y=y)
            command = [minepy_python, "-c", MINEPY_SCRIPT, str(path), str(TIME_BUDGET_SECONDS)]
            yield json.loads(subprocess.check_output(command))
        return
    for peer in get_peer_functions(measure):
        value = peer(columns[0], y)
        max_calls = len(columns) if len(columns) > 1 else math.inf
        yield (
            time_calls(lambda index, peer=peer: peer(columns[index % len(columns)], y), max_calls),
            value,
        )


def report_speed(
    measure: str, point_count: int, series_count: int, tied: bool, arguments: argparse.Namespace
) -> None:
    target = TARGETS[measure][2 if series_count > 1 else tied]
    case = (
        f"{measure:23}{point_count:>8,} {'few levels' if tied else 'continuous'} x{series_count:<4}"
    )
    if measure == "mutual_information" and not tied:
        return
    if measure == "mic" and not tied and point_count > MAX_CONTINUOUS_MINEPY_SIZE:
        print(f"{case} skipped: the peer would take over a minute")
        return
    columns, y = make_sample(point_count, series_count, tied)
    x = columns[0] if series_count == 1 else columns.T.copy("C" if arguments.row_major else "F")
    function = measures.MEASURES[measure]
    value = function(columns[0], y)  # also compiles
    seconds = min(time_calls(lambda _: function(x, y)))
    peer_seconds, call_count, peer_value = min(
        (
            min(times) if series_count == 1 else series_count * np.mean(times),
            len(times),
            first_value,
        )
        for times, first_value in time_peer(measure, columns, y, arguments.minepy_python)
    )
    target = target if point_count == TARGET_SIZE else OTHER_SIZES_TARGET
    status = "met" if peer_seconds / seconds >= target else "MISSED"
    note = f" (peer's loop extrapolated from {call_count})" if call_count < series_count else ""
    print(
        f"{case}{seconds * 1e3:10.3f} ms  peer {peer_seconds * 1e3:10.2f} ms "
        f"{peer_seconds / seconds:7.1f}x  "
        f"target {target:3}x {status:6} differ by {abs(value - peer_value):.0e}{note}",
        flush=True,
    )


def report_memory() -> None:
    columns, y = make_sample(1_000_000, 1, tied=False)
    measures.distance_correlation(columns[0, :1000], y[:1000])
    seconds = min(time_calls(lambda _: measures.distance_correlation(columns[0], y)))
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"distance_correlation at 1,000,000: {seconds:.2f} s, "
        f"process peak {peak_megabytes:.0f} MB, "
        f"target {MEMORY_TARGET_MB} MB {'met' if peak_megabytes < MEMORY_TARGET_MB else 'MISSED'}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("minepy_python", nargs="?", help="an interpreter that can import minepy")
    parser.add_argument("--measure", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--size", nargs="+", type=int, default=[1_000, 10_000, 100_000])
    parser.add_argument("--row-major", action="store_true", help="pass non-contiguous columns")
    parser.add_argument("--memory", action="store_true", help="measure peak memory only")
    arguments = parser.parse_args()
    if arguments.memory:
        report_memory()
        return
    for measure in arguments.measure:
        if measure == "mic" and not arguments.minepy_python:
            print("mic skipped: name an interpreter that can import minepy")
            continue
        for point_count in arguments.size:
            for series_count in (1, SERIES_COUNT):
                for tied in (False, True):
                    report_speed(measure, point_count, series_count, tied, arguments)


if __name__ == "__main__":
    main()
