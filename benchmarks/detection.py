"""The accuracy of the calibrated test, compared with the paper's rule, a regression and PCMCI+.

    python -m benchmarks.detection worlds [--method NAME ...] [--world NAME ...] [--seeds N]
    python -m benchmarks.detection limits | scenarios | logs

PCMCI+ needs the `peers` extra, and about a minute per run.
"""

import argparse
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import influence
import scenarios
from benchmarks.systems.peers import run_pcmci_plus, run_regression
from benchmarks.worlds import WORLDS, make_world
from influence.accuracy import Accuracy, compute_accuracy
from influence.intervals import mean_interval

FIRST_SEED = 1000
LOGS = Path(__file__).parents[1] / "tests" / "data" / "logs"

METHODS: dict[str, Callable[[influence.Log], set[Any]]] = {
    "calibrated": lambda log: influence.detect(log).pairs(),
    "logged": lambda log: influence.detect(log).pairs(),  # given the choices' probabilities
    "explored": lambda log: influence.detect(log).pairs(),  # given the steps that explored
    "paper": lambda log: influence.detect(log, detector="paper").pairs(),
    "regression": run_regression,
    "pcmci": run_pcmci_plus,
}

SCENARIOS: list[tuple[str, int, dict[str, Any]]] = [
    ("box", 40, {"learner": "random"}),
    ("saw", 40, {"learner": "random"}),
    ("scn1", 500, {"learner": "random"}),
    ("scn1", 500, {"learner": "random", "configurations": "continuous"}),
    ("scn2", 500, {"learner": "random"}),
    ("scn2", 500, {"learner": "random", "configurations": "continuous"}),
    ("scn2", 10_000, {"learner": "independent", "epsilon": 0.1}),
    ("scn3", 10_000, {"learner": "random"}),
    ("scn3", 10_000, {"learner": "independent", "epsilon": 0.3}),
]

# File, options, and the minimum number of true pairs to find.
RECORDED: list[tuple[str, dict[str, Any], int]] = [
    ("mesa_pd_datacollector.csv", {"cumulative": True, "max_lag": 0}, 190),
    ("mesa_pd_datacollector.csv", {"cumulative": True}, 190),
    ("mesa_pd_batch_run.csv", {"cumulative": True, "max_lag": 0}, 50),
    ("mesa_pd_batch_run.csv", {"cumulative": True}, 50),
    ("mpe_adversary_two_copies.csv", {}, 7),
]


def format_accuracy(runs: Sequence[Accuracy]) -> str:
    false_rate = mean_interval([run.false_discovery_rate for run in runs])
    recalls = [run.recall for run in runs if run.found + run.missed]
    return f"false {false_rate:.3f}" + (f"  recall {mean_interval(recalls):.3f}" if recalls else "")


def evaluate_worlds(options: argparse.Namespace) -> None:
    print("Targets of the calibrated test: false <= 0.05, no world above 0.12, recall >= 0.95")
    for method in options.method:
        by_world = []
        for name in options.world:
            worlds = (
                make_world(
                    name,
                    seed,
                    steps=options.steps,
                    logged=method == "logged" or None,
                    explored=method in ("explored", "paper"),
                )
                for seed in options.seeds
            )
            by_world.append(
                [compute_accuracy(METHODS[method](log), truth) for log, truth in worlds]
            )
            print(f"  {name:14} {format_accuracy(by_world[-1])}", flush=True)
        max_rate = max(np.mean([run.false_discovery_rate for run in runs]) for runs in by_world)
        runs = [run for runs in by_world for run in runs]
        print(
            f"{method}, {len(runs)} runs: {format_accuracy(runs)}  worst world {max_rate:.3f}",
            flush=True,
        )


def evaluate_limits(options: argparse.Namespace) -> None:
    print("An unlogged cause of choices and rewards")
    for name in ("hidden_cause", "hidden_drift"):
        for logged in (False, True):
            runs, undecided_counts = [], []
            for seed in options.seeds:
                log, truth = make_world(name, seed, logged=logged)
                graph = influence.detect(log)
                runs.append(compute_accuracy(graph.pairs(), truth))
                undecided_counts.append(len(graph.undecided))
            print(
                f"  {name}, {'with' if logged else 'without'} probabilities: "
                f"{format_accuracy(runs)}  "
                f"{np.mean(undecided_counts):.1f} undecided per run",
                flush=True,
            )


def evaluate_scenarios(options: argparse.Namespace) -> None:
    print("Targets: false <= 0.1, recall >= 0.9 (none for the learners in scn3)")
    for name, steps, settings in SCENARIOS:
        runs = []
        for seed in options.seeds:
            run = scenarios.run(name, seed=seed, steps=steps, **settings)
            truth = {(edge.source, edge.target) for edge in run.true_edges}
            runs.append(compute_accuracy(influence.detect(run.log).pairs(), truth))
        print(f"  {name}, {steps} steps, {settings}: {format_accuracy(runs)}", flush=True)


def evaluate_logs(options: argparse.Namespace) -> None:
    print("Targets: at most 5% false in Mesa's logs, and one false edge in the adversary log")
    truths = json.loads((LOGS / "truth.json").read_text())["logs"]
    for name, settings, min_found in RECORDED:
        truth = {(edge["source"], edge["target"]) for edge in truths[name]["true_edges"]}
        accuracy = compute_accuracy(influence.detect(LOGS / name, **settings).pairs(), truth)
        print(
            f"  {name}, {settings}: {accuracy.found} of {len(truth)} (target >= {min_found}), "
            f"{accuracy.false} false"
        )


def main() -> None:
    sections = {
        "worlds": evaluate_worlds,
        "limits": evaluate_limits,
        "scenarios": evaluate_scenarios,
        "logs": evaluate_logs,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("section", nargs="?", choices=sections, help="default: all")
    parser.add_argument("--method", nargs="+", choices=METHODS, default=["calibrated", "paper"])
    parser.add_argument("--world", nargs="+", choices=WORLDS, default=WORLDS)
    parser.add_argument("--steps", type=int, default=4000, help="of each world")
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    options.seeds = range(FIRST_SEED, FIRST_SEED + options.seeds)
    for name in [options.section] if options.section else sections:
        sections[name](options)


if __name__ == "__main__":
    main()
