"""Measure the time and peak memory to read large logs and to reject oversized ones.

python -m benchmarks.reading [CASE ...]
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb

# Applies to rejected logs. It includes reserved but unused memory, over 1 GB with Arrow.
MEMORY_LIMIT = 3 * 2**30
_VALUES = (
    "hash(i, 1) % 12 * 30 AS pan, ['low', 'mid', 'high'][1 + (hash(i, 2) % 3)::INT] AS zoom, "
    "round(hash(i, 3) % 1000003 / 1e5, 5) AS reward"
)
_LONG = f"SELECT i // 100 AS step, 'cam' || i % 100 AS agent, {_VALUES} FROM range({{}}) t(i)"
_TIMESTAMPED = (
    "SELECT TIMESTAMP '2024-01-01' + to_seconds(i // 100) AS time, 'cam' || i % 100 AS agent, "
    f"{_VALUES} FROM range(10_000_000) t(i) ORDER BY hash(i)"
)
_SPARSE = f"SELECT i AS step, i % 9000 AS agent, {_VALUES} FROM range(1_000_000) t(i)"

# name: (file extension, SQL query for the rows, expected outcome)
CASES = {
    "csv": ("csv", _LONG.format(10_000_000), "read"),
    "csv.gz": ("csv.gz", _LONG.format(10_000_000), "read"),
    "parquet": ("parquet", _LONG.format(10_000_000), "read"),
    "jsonl": ("jsonl", _LONG.format(10_000_000), "read"),
    "shuffled-timestamps": ("csv", _TIMESTAMPED, "read"),
    "too-many-rows": ("parquet", "SELECT 0 AS step FROM range(50_000_001)", "refused"),
    "ids-as-agents": ("csv", _SPARSE.replace("i % 9000", "i"), "refused"),
    "ids-as-steps": ("csv", _SPARSE, "refused"),
}


def read_and_report(path: str, expected: str) -> None:
    """Read `path` and print the measurements as JSON. Runs in a subprocess."""
    if expected == "refused":
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT, MEMORY_LIMIT))
    import influence

    start = time.perf_counter()
    try:
        outcome, detail = "read", repr(influence.read_log(path)).splitlines()[0]
    except influence.InputError as error:
        outcome, detail = "refused", str(error)[:60]
    seconds = time.perf_counter() - start
    # Unlike ru_maxrss, VmHWM excludes the parent process's memory.
    peak_gigabytes = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1e6
    print(json.dumps([outcome, detail, seconds, peak_gigabytes]))


def main(names: list[str]) -> None:
    for name in names or CASES:
        extension, query, expected = CASES[name]
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / f"log.{extension}"
            duckdb.execute(f"SET enable_progress_bar = false; COPY ({query}) TO '{path}'")
            code = f"import benchmarks.reading as b; b.read_and_report{str(path), expected}"
            child = subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, check=True)
        outcome, detail, seconds, peak_gigabytes = json.loads(child.stdout)
        print(
            f"{name:20} {outcome} in {seconds:4.1f} s, {peak_gigabytes:.2f} GB "
            f"(target: {expected}, under 3 GB)  {detail}"
        )


if __name__ == "__main__":
    main(sys.argv[1:])
