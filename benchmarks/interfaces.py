"""Time and memory of each feature and interface, at a small size and at 10x the default (Linux).

python -m benchmarks.interfaces [SECTION [FILTER ...]]

The sections are functions, steps, commands, first-runs, help, large-log and refusals. With filters,
only the rows that contain one of them are measured.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks import workloads
from benchmarks.processes import INFLUENCE, measure_command, measure_import_seconds
from benchmarks.worlds import make_world

ROOT = Path(__file__).parents[1]
MEMORY_LIMIT_GB, TIMEOUT_SECONDS = 6, 20  # the limit applies to virtual address space

# The commands of a row share a directory, so `report` finds the run saved before it.
COMMANDS = {
    "run --out, report": (
        "run scn3 --steps 16000 --out small",
        "report small",
        "run city --cameras 60 --learner coordinated --out large",
        "report large",
    ),
    "detect": ("detect 400.csv", "detect 40000.csv", "detect 40000.csv --report page.html"),
    "compare a log": ("compare 400.csv", "compare 40000.csv"),
    "compare a scenario": ("compare box", "compare city --set cameras=60"),
    "sweep": ("sweep 4.toml", "sweep 200.toml"),
    "list": ("list",),
}
FIRST_RUNS = (
    "run scn3",
    "run scn3 --learner coordinated",
    "run web",
    "detect 400.csv",
    "compare 400.csv",
    "reproduce inertia --quick",
)
REJECTED_COMMANDS = (
    "run city --cameras 9000",
    "run city --cameras 1000000 --steps 10",
    "run scn3 --steps 1000000000",
    "run box --steps 1000000000",
    "run web --steps 1000000000",
    "run web-cluster --set nodes=100000",
    "run scn3 --set max_states=1000000000",
    "compare scn3 --steps 1000000000",
    "sweep 1000000000.toml",
)


def _prepare_command(command: str) -> list[str]:
    """Create the input files and return the arguments. N.csv has N steps; N.toml has N runs."""
    arguments = command.split()
    for path in map(Path, arguments):
        if path.suffix == ".csv" and not path.exists():
            log = make_world("exploring", workloads.SEED, steps=int(path.stem)).log
            log.to_frame().to_csv(path, index=False)
        elif path.suffix == ".toml":
            path.write_text(f'scenarios = ["scn1"]\nseeds = {path.stem}\nsettings.steps = 4000')
    return [INFLUENCE, *arguments]


def _print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def measure_workload(table: dict[str, workloads.Workload], name: str) -> None:
    workload, cells = table[name], []
    report = subprocess.check_output([sys.executable, "-m", workloads.__name__, name], cwd=ROOT)
    sizes = workload.small, workload.large
    for size, (seconds, megabytes) in zip(sizes, json.loads(report), strict=True):
        duration = f"{seconds * 1e6:,.0f} µs" if workload.steps else f"{seconds:.2f} s"
        cells += [f"{size:,} {workload.unit}", duration, f"{megabytes:,.0f} MB"]
    _print_row(name, *cells)


def measure_commands(name: str) -> None:
    for command in COMMANDS[name]:
        seconds, megabytes = measure_command(*_prepare_command(command))
        _print_row(f"`{command}`", f"{seconds:.1f} s", f"{megabytes:,.0f} MB")


def measure_first_run(command: str) -> None:
    """Time `command` with an empty and a warm numba cache, and count the compiled functions."""
    arguments, cache = _prepare_command(command), Path("cache").resolve()
    environment, start = os.environ | {"NUMBA_CACHE_DIR": str(cache)}, time.perf_counter()
    process = subprocess.run(arguments, env=environment, capture_output=True, text=True, check=True)
    cold, start = time.perf_counter() - start, time.perf_counter()
    subprocess.run(arguments, env=environment, capture_output=True, check=True)
    warm = time.perf_counter() - start
    compiled = [index.parent.name.rpartition("_")[0] for index in cache.rglob("*.nbi")]
    _print_row(
        f"`{command}`",
        f"{cold:.1f} s, then {warm:.1f} s: {cold - warm:.1f} s to compile (target 30)",
        "prints a notice" if "Compiling" in process.stderr else "SILENT",
        ", ".join(f"{package} {compiled.count(package)}" for package in sorted(set(compiled))),
    )


def measure_help(command: str) -> None:
    seconds, imports = (
        measure_command(*_prepare_command(command), repeats=3).seconds,
        measure_import_seconds(),
    )
    print(f"{command}: {seconds:.2f} s, {seconds / imports:.2f} of {imports:.2f} s (target 0.5)")


def _write_ring_log(name: str, steps: int) -> None:
    """Write a log of ten agents whose reward depends on the next agent's pan, and not on zoom."""
    rng = np.random.default_rng(workloads.SEED)
    pan = rng.integers(12, size=(steps, 10))
    columns = {
        "step": np.repeat(np.arange(steps), 10),
        "agent": pa.array([f"cam{agent}" for agent in range(10)]).take(np.arange(pan.size) % 10),
        "pan": 30 * pan.ravel(),
        "zoom": pa.array(["low", "mid", "high"]).take(rng.integers(3, size=pan.size)),
        "reward": (np.roll(pan, -1, axis=1) + 10 * rng.random(pan.shape)).round(5).ravel(),
    }
    csv.write_csv(pa.table(columns), name)


def measure_large_log(name: str) -> None:
    _write_ring_log(name, 1_000_000)
    seconds, megabytes = measure_command(INFLUENCE, "detect", name, "--out", "graph.json")
    edges = json.loads(Path("graph.json").read_text())["edges"]
    pairs = {(int(edge["source"][3:]), int(edge["target"][3:])) for edge in edges}
    true_count = sum(source == (target + 1) % 10 for source, target in pairs)
    zoom_edge_count = sum(edge["component"] == "zoom" for edge in edges)
    print(
        f"10 million rows: {seconds:.1f} s, {megabytes:,.0f} MB (target 4,000), "
        f"{true_count} of 10 true pairs, {len(pairs) - true_count} false ones, "
        f"{zoom_edge_count} edges from the idle zoom"
    )


def measure_rejection(command: str) -> None:
    arguments, start = _prepare_command(command), time.perf_counter()
    limit_memory = partial(resource.setrlimit, resource.RLIMIT_AS, (MEMORY_LIMIT_GB * 10**9,) * 2)
    process = subprocess.run(
        arguments, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, preexec_fn=limit_memory
    )
    seconds = time.perf_counter() - start
    _print_row(
        f"`{command}`",
        f"{seconds:.1f} s",
        f"exit {process.returncode}",
        process.stderr.strip()[-200:],
    )


SECTIONS = {
    "functions": (
        partial(measure_workload, workloads.FUNCTION_WORKLOADS),
        workloads.FUNCTION_WORKLOADS,
    ),
    "steps": (partial(measure_workload, workloads.STEP_WORKLOADS), workloads.STEP_WORKLOADS),
    "commands": (measure_commands, COMMANDS),
    "first-runs": (measure_first_run, FIRST_RUNS),
    "help": (measure_help, ["--help"]),
    "large-log": (measure_large_log, ["large.csv"]),
    "refusals": (measure_rejection, REJECTED_COMMANDS),
}


def main(sections: Iterable[str], filters: list[str]) -> None:
    for measure, rows in map(SECTIONS.__getitem__, sections):
        for row in rows:
            if not filters or any(text in row for text in filters):
                with tempfile.TemporaryDirectory() as directory, chdir(directory):
                    measure(row)


if __name__ == "__main__":
    main(sys.argv[1:2] or SECTIONS, sys.argv[2:])
