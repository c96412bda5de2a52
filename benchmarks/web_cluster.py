"""`web-cluster` on random layouts: the accuracy of detection, and its effect on the reward."""

import argparse
from functools import partial
from typing import Any

import numpy as np

import scenarios
from influence.accuracy import Accuracy
from influence.intervals import mean_interval
from influence.parallel import thread_map

VARIANTS: dict[str, dict[str, Any]] = {
    "dynamic": {"learner": "dynamic"},
    "independent": {"learner": "independent"},
    "independent, ε = 0": {"learner": "independent", "epsilon": 0},
}


def compute_metrics(variant: str, seed: int) -> dict[str, float]:
    run = scenarios.run("web-cluster", seed=seed, **VARIANTS[variant])
    accuracy = Accuracy(*(run.summary[f"{name}_pairs"] for name in Accuracy._fields))
    correlations = run.model.history().pivot(index="step", columns="agent", values="reward").corr()
    true_pairs = {(edge.source, edge.target) for edge in run.true_edges}
    unrelated_correlations = [
        correlation
        for pair, correlation in correlations.stack().items()
        if pair not in true_pairs and len({*pair}) > 1
    ]
    return {
        "recall (target 0.9)": accuracy.recall,
        "false-discovery rate (target 0.1)": accuracy.false_discovery_rate,
        "correlation of unrelated nodes' rewards": float(np.mean(unrelated_correlations)),
        "expansions": len(run.expansions),
        "cleaning_share": run.scores["cleaning_share"],
        "mean_reward": run.scores["mean_reward"],
    }


def main(layout_count: int) -> None:
    seeds, rewards = range(1000, 1000 + layout_count), {}
    for variant in VARIANTS:
        runs = thread_map(partial(compute_metrics, variant), seeds)
        rewards[variant] = np.array([run["mean_reward"] for run in runs])
        for name in runs[0]:
            values = [run[name] for run in runs]
            span = f"from {min(values):.3f} to {max(values):.3f}"
            print(f"{variant:19} {name:40} {mean_interval(values):.4f}, {span}", flush=True)
    for variant in list(VARIANTS)[1:]:
        gain = rewards["dynamic"] - rewards[variant]
        print(f"dynamic minus {variant}: {mean_interval(gain):+.4f}, ahead on {sum(gain > 0)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layouts", type=int, default=20)
    main(parser.parse_args().layouts)
