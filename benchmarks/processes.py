"""Wall time and peak memory of subprocesses (Linux)."""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

INFLUENCE = str(Path(sys.executable).with_name("influence"))


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def measure_command(*command: str, repeats: int = 1, **environment: str) -> Cost:
    """Return the wall time and peak memory of the fastest of `repeats` runs."""
    # A child inherits its parent's peak memory, so a small launcher process starts the command.
    launcher = [sys.executable, __file__, *command]
    reports = (
        subprocess.check_output(launcher, env=os.environ | environment) for _ in range(repeats)
    )
    return min(Cost(*map(float, report.split())) for report in reports)


def measure_import_seconds() -> float:
    """Return the baseline for command timings: starting Python and importing mesa and numba."""
    return measure_command(sys.executable, "-c", "import mesa, numba", repeats=3).seconds


if __name__ == "__main__":
    start = time.perf_counter()
    process = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    seconds = time.perf_counter() - start
    if process.returncode:
        sys.exit(process.stderr.decode())
    print(seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6)
