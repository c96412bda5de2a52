"""Accuracy of the measures and their combinations on worlds outside the weights' training data.

python -m benchmarks.combinations [--seeds N] [--first-seed N]
python -m benchmarks.combinations --write-votes
"""

import argparse
from collections import defaultdict

import numpy as np

from benchmarks.worlds import WORLDS, make_world
from influence.accuracy import compute_accuracy
from influence.intervals import mean_interval
from influence_app.comparison import training
from influence_app.comparison.suite import DECISION_RULES, Case, MethodSuite, resolve_measures

AGENT_COUNT, STEP_COUNT = 6, 500
EXCLUDED_WORLDS = ("delays",)  # only lag 0 is searched


def write_training_votes() -> None:
    votes = {}
    for detector in DECISION_RULES:
        suite = MethodSuite(resolve_measures(None), detector, 0, training.STORED_ALPHA)
        votes[detector] = {
            name: suite.compute_training_votes(name, training.TRAINING_SEEDS)
            for name in suite.measures
        }
    training.write_votes(votes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--write-votes", action="store_true", help="regenerate the training data")
    arguments = parser.parse_args()
    if arguments.write_votes:
        write_training_votes()
        return
    suite = MethodSuite(resolve_measures(None), "twin", max_lag=0, alpha=0.05)
    suite.warm_up()
    print("Weights:", {name: round(weight, 1) for name, weight in suite.weights.by_measure.items()})
    print("Intercept:", round(suite.weights.intercept, 1))

    by_seed = defaultdict(list)
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
        names = [name for name in WORLDS if name not in EXCLUDED_WORLDS]
        worlds = [make_world(name, seed, agents=AGENT_COUNT, steps=STEP_COUNT) for name in names]
        evaluations = suite.evaluate_cases([Case(world.log, None, seed) for world in worlds])
        by_world = defaultdict(list)
        for world, (results, _) in zip(worlds, evaluations, strict=True):
            for method, (pairs, seconds) in results.items():
                counts = compute_accuracy(pairs, world.truth)
                by_world[method].append((counts.recall, counts.false_discovery_rate, seconds))
        for method, metrics in by_world.items():
            by_seed[method].append(np.nanmean(metrics, axis=0))

    print(
        f"{len(names)} worlds of {AGENT_COUNT} agents and {STEP_COUNT} steps, "
        f"{arguments.seeds} seeds"
    )
    for method, metrics in by_seed.items():
        recall, false_rate, seconds = map(mean_interval, np.transpose(metrics))
        print(
            f"{method:24}found {recall:.2f}  false share {false_rate:.3f}  "
            f"{seconds.value:.3f} CPU s"
        )


if __name__ == "__main__":
    main()
