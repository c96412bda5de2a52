"""How much a second core speeds up `influence sweep`, start-up included.

python -m benchmarks.sweeps
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

PLAN = 'scenarios = ["scn1", "scn3"]\nlearners = ["independent", "dynamic"]\nseeds = {}\n'
DEFAULT_SEED_COUNT = 10


def time_sweep(directory: Path, seed_count: int, jobs: int) -> tuple[float, bytes]:
    """Return the wall time of a sweep, and the content of its runs.parquet."""
    plan = directory / f"{seed_count}-{jobs}.toml"
    plan.write_text(PLAN.format(list(range(1000, 1000 + seed_count))))
    command = [Path(sys.executable).with_name("influence"), "sweep", plan, "--jobs", str(jobs)]
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    seconds = time.perf_counter() - start
    return seconds, (directory / f"{plan.stem}-results" / "runs.parquet").read_bytes()


def main(seed_count: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        time_sweep(Path(directory), 1, 1)  # compiles
        (serial_seconds, serial_table), (parallel_seconds, parallel_table) = (
            time_sweep(Path(directory), seed_count, jobs) for jobs in (1, 2)
        )
    print(
        f"{4 * seed_count} runs: {serial_seconds:.1f} s with one job, "
        f"{parallel_seconds:.1f} s with two"
    )
    print(
        f"speed-up {serial_seconds / parallel_seconds:.2f} (target: 1.7 or more); "
        f"identical tables: {serial_table == parallel_table}"
    )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else DEFAULT_SEED_COUNT)
