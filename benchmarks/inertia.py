"""The inertia paper's tables and our additional policies, compared with their targets."""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import scenarios
from benchmarks import authors_runs
from influence.intervals import mean_interval
from influence.parallel import thread_map
from influence_app.inertia.design import PAPER_ROWS, RUN_COUNT, SCENARIOS, Row
from influence_app.inertia.experiment import run_experiment
from influence_app.inertia.tables import (
    FIRST_20,
    compute_by_authors_method,
    compute_cells,
    compute_errors,
)

SEED = 1000
AVERAGES = (FIRST_20, ("inertia", "average"), ("weighted_convergence", "average"))
ADDITIONAL_POLICIES: list[tuple[str, dict[str, Any], str]] = [
    ("recall", {}, "0.85, -0.05, 0.90"),
    ("blind-recall", {}, "-, -0.15, 0.85"),
    ("recall", {"learner_options": {"bonus": 0}}, ""),
    ("recall", {"cold_reward": True}, ""),
    ("restart-ucb", {}, ""),
    ("linucb", {}, ""),
    ("gaussian-thompson", {}, ""),
]
# No default was tuned on these. Close loads are the reason that recall also tests its rewards.
OTHER_TRAFFIC: dict[str, dict[str, Any]] = {
    "many short phases": {"pattern": "Y" * 10},
    "busy first": {"loads": (80, 60), "pattern": "XYXY"},
    "three contexts": {"loads": (50, 90, 220), "pattern": "A60 B40 C60 B20 A30 C20 A20"},
    "other arms": {"loads": (35, 70), "servers": (2, 4, 6, 10), "pattern": "XXYY"},
    "close loads": {"loads": (66, 78), "pattern": "XXY"},
    "wide jitter": {"loads": (50, 90), "jitter": 0.25, "pattern": "XXY"},
}


def print_errors(
    label: str, table_errors: dict[str, dict[str, float]], targets: tuple[float, ...]
) -> None:
    for (table, error), target in zip(table_errors.items(), targets, strict=True):
        print(
            f"{label}, {table}: mean absolute error {error['mean_absolute_error']:.4f} "
            f"(target {target}), worst cell {error['worst']:.4f}"
        )


def benchmark_tables() -> None:
    """Measure the time, memory and error of the complete command."""
    with tempfile.TemporaryDirectory() as output_directory:
        command = [Path(sys.executable).with_name("influence"), "reproduce", "inertia", "--json"]
        start = time.perf_counter()
        output = subprocess.run(
            [*command, "--out", output_directory], capture_output=True, check=True
        ).stdout
        seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(f"{seconds:.1f} s (target about 30), {peak:.0f} MB (target 1,000)")
    print_errors("our traffic", json.loads(output)["errors"], (0.06, 0.015))


def check_authors_runs(path: Path) -> None:
    raw = authors_runs.read_runs(path)
    print_errors(
        "their runs",
        compute_errors(compute_cells(authors_runs.convert_to_experiment(raw))),
        (0.005, 0.005),
    )
    experiment = run_experiment(
        PAPER_ROWS, RUN_COUNT, SEED, traffic=authors_runs.extract_traces(raw)
    )
    print_errors("their traffic", compute_errors(compute_cells(experiment)), (0.04, 0.01))


def benchmark_additional_policies() -> None:
    print("first 20, inertia, weighted convergence, by the authors' method, over 100 runs")
    for policy, settings, targets in ADDITIONAL_POLICIES:
        traffic = {name: {"pattern": name, **settings} for name in SCENARIOS}
        row = Row(policy)
        cell_values = compute_by_authors_method(
            run_experiment([row], 100, SEED, traffic=traffic)[row]
        )
        formatted = "  ".join(f"{mean_interval(cell_values[key]):.3f}" for key in AVERAGES)
        print(f"{policy:18} {formatted}  {settings or ''}{targets and f'(targets {targets})'}")


def _print_scores(label: str, learner: str) -> None:
    settings = {"learner": learner, **OTHER_TRAFFIC[label]}
    runs = thread_map(
        lambda seed: scenarios.run("web", seed=seed, **settings).scores,
        range(SEED, SEED + RUN_COUNT),
    )
    keys = ("convergence_first_20", "inertia", "convergence", "regret")
    formatted = "  ".join(f"{mean_interval([run[key] for run in runs]):.2f}" for key in keys)
    print(f"{label:18} {learner:13} {formatted}")


def benchmark_other_traffic() -> None:
    print("first 20, inertia, convergence, regret, as `influence run web` reports them")
    for label in OTHER_TRAFFIC:
        for learner in ("recall", "blind-recall", "ucb-tuned"):
            _print_scores(label, learner)


if __name__ == "__main__":
    benchmarks = {
        "tables": benchmark_tables,
        "beyond": benchmark_additional_policies,
        "other-traffic": benchmark_other_traffic,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=benchmarks)
    parser.add_argument("--raw", type=Path, help="instead, check against the authors' raw runs")
    arguments = parser.parse_args()
    if arguments.raw:
        check_authors_runs(arguments.raw)
    else:
        for name in [arguments.only] if arguments.only else benchmarks:
            benchmarks[name]()
