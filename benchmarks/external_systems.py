"""The default detector on other people's systems, beside a regression and PCMCI+.

    python -m benchmarks.external_systems [--system NAME ...] [--agents KIND ...] [--method NAME]
    python -m benchmarks.external_systems --synthetic [--system NAME ...]

Two independent copies of a system run side by side, so that all pairs across them are false. The
systems and PCMCI+ need the `peers` extra. PCMCI+ takes minutes on the larger systems. `--cache`
keeps the logs and the peers' results; the default detector always runs again.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import influence
from benchmarks.systems import Pairs
from benchmarks.systems.catalogue import SYSTEMS, WORLDS, get_recording, load_or_compute
from benchmarks.systems.peers import run_pcmci_plus, run_regression
from influence.accuracy import Accuracy, compute_accuracy
from influence.intervals import mean_interval

AGENT_KINDS = ("random", "observed", "learning")
METHODS: dict[str, Callable[[influence.Log], Pairs]] = {
    "calibrated": lambda log: influence.detect(log).pairs(),
    "regression": run_regression,
    "pcmci": run_pcmci_plus,
}


def evaluate_run(method: str, case: tuple[str, str, int, int], cache: Path | None) -> Accuracy:
    """Score `method` on the `case` of a system, a kind of agents, a seed and a number of steps."""
    log, true, unscored = get_recording(*case, cache)
    key = "-".join(map(str, (*case, method)))
    result_cache = None if method == "calibrated" else cache
    pairs = load_or_compute(result_cache, key, partial(METHODS[method], log))
    return compute_accuracy(pairs - (unscored - true), true)


def format_counts(runs: list[Accuracy]) -> str:
    found, false, missed = np.sum(runs, axis=0)
    return f"{found}/{found + missed} found, {false} false"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--synthetic", action="store_true", help="run the synthetic worlds")
    parser.add_argument("--system", nargs="+", help="default: all")
    parser.add_argument("--agents", nargs="+", choices=AGENT_KINDS, default=AGENT_KINDS)
    parser.add_argument(
        "--method", nargs="+", choices=METHODS, default=["calibrated", "regression"]
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=2000)
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--cache", type=Path, metavar="DIRECTORY")
    options = parser.parse_args()
    totals: dict[str, list[Accuracy]] = {method: [] for method in options.method}
    for name, agents in WORLDS if options.synthetic else SYSTEMS:
        if agents not in options.agents or name not in (options.system or [name]):
            continue
        seeds = range(options.first_seed, options.first_seed + options.seeds)
        cases = [(name, agents, seed, options.steps) for seed in seeds]
        try:
            for method, runs in totals.items():
                runs.extend(evaluate_run(method, case, options.cache) for case in cases)
        except (
            influence.InputError,
            AssertionError,
        ) as error:  # our limits, or the system's checks
            print(f"{name:36} {agents:9} not run: {error}", flush=True)
            continue
        results = (
            f"{method} {format_counts(runs[-options.seeds :])}" for method, runs in totals.items()
        )
        print(f"{name:36} {agents:9}", "; ".join(results), flush=True)
    for method, runs in totals.items():
        recall = mean_interval([run.recall for run in runs if run.found + run.missed] or [0])
        false = mean_interval([run.false_discovery_rate for run in runs])
        print(f"{method}, {len(runs)} runs: recall {recall:.3f}, false {false:.3f}")


if __name__ == "__main__":
    main()
