"""Measure the paper's detector: its rankings on box, saw, SCN 1 and SCN 2, and its run time.

python -m benchmarks.notional [--runs N]
python -m benchmarks.notional --time
"""

import argparse
import timeit
from dataclasses import replace

import influence
import scenarios
from influence.intervals import mean_interval
from influence_app.influence_paper.design import EXPERIMENTS
from influence_app.influence_paper.experiments import run_experiments

FIRST_SEED = 1000
RANKINGS = {  # experiment: steps, components, target
    "box": (40, ["move"], ">= 0.95 for all but kNN"),
    "saw, plain": (40, ["move"], "no better than 0.5"),
    "saw, conditioned": (40, ["move"], ">= 0.95"),
    "scn1": (1000, ["pan", "tilt"], ">= 0.95 for distance correlation"),
    "scn2, plain": (2000, ["pan"], "missed: about 0.5"),
    "scn2, conditioned": (2000, ["pan"], "found"),
}


def report_rankings(runs: int) -> None:
    for experiment in EXPERIMENTS:
        if experiment.name not in RANKINGS:
            continue
        steps, components, target = RANKINGS[experiment.name]
        reduced = replace(experiment, steps=(steps,), runs=runs, baselines=experiment.baselines[:1])
        table = run_experiments([reduced], FIRST_SEED).detections
        print(
            f"{experiment.name}, {steps:,} steps, against {reduced.baselines[0]} (target: {target})"
        )
        for component in components:
            rows = table[table["component"] == component]
            for measure, detections in rows.groupby("measure", sort=False)["detected"]:
                print(f"  {component:5} {measure:23} {mean_interval(detections):.3f}", flush=True)


def report_detection_time() -> None:
    log = scenarios.run("scn3", learner="independent", epsilon=0.8, steps=10_000).log
    times = timeit.repeat(lambda: influence.detect(log, detector="paper", max_lag=0), number=1)
    print(f"SCN 3, 10,000 steps: {1000 * min(times):.0f} ms a round (target: about 20)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--time", action="store_true")
    options = parser.parse_args()
    if options.time:
        report_detection_time()
    else:
        report_rankings(options.runs)


if __name__ == "__main__":
    main()
