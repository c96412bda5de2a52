"""Each measure against twins, on the benchmark's worlds: 9 agents, 4,000 steps, lags 0 to 2.

python -m benchmarks.twins [--measure NAME ...] [--world NAME ...] [--seeds N] [--outcome]
"""

import argparse
from dataclasses import replace

import numpy as np
from scipy.signal import lfilter

import influence
from benchmarks.worlds import WORLDS, make_world
from influence import Component, Log, measures
from influence.accuracy import Accuracy, compute_accuracy
from influence.intervals import mean_interval

FIRST_SEED = 1000
MAX_FALSE_RATE, MIN_RECALL = 0.10, {"mutual_information": 0.9}
DEFAULT_WORLDS = (
    *("greedy", "softmax", "drift", "slow", "continuous", "interactions", "delays"),
    *("heavy_tails", "copying", "lockstep", "no_edges"),
)


def replace_rewards_by_positions(log: Log, seed: int) -> Log:
    """Turn each reward into a displacement in the plane, in a direction that is not logged."""
    rng, agents = np.random.default_rng(seed), []
    for agent in log.agents:
        displacements = (agent.reward + 1j * rng.normal(size=len(log))) * np.exp(
            2j * np.pi * rng.random()
        )
        position = lfilter([1], [1, -0.9], displacements)
        state = (Component("x", position.real), Component("y", position.imag))
        agents.append(replace(agent, state=state, reward=np.full(len(log), np.nan)))
    return replace(log, agents=tuple(agents))


def run_trial(measure: str, world: str, seed: int, *, outcome: bool) -> Accuracy:
    log, truth = make_world(world, seed)
    log = replace_rewards_by_positions(log, seed) if outcome else log
    return compute_accuracy(influence.detect(log, measure=measure, seed=seed).pairs(), truth)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measure", nargs="+", default=measures.MEASURES)
    parser.add_argument("--world", nargs="+", choices=WORLDS, default=DEFAULT_WORLDS)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--outcome", action="store_true", help="use positions instead of rewards")
    options = parser.parse_args()
    seeds = range(FIRST_SEED, FIRST_SEED + options.seeds)
    for measure in options.measure:
        false_rates, recalls = [], []
        for world in options.world:
            runs = [run_trial(measure, world, seed, outcome=options.outcome) for seed in seeds]
            false_rates.append([run.false_discovery_rate for run in runs])
            recall = [run.recall for run in runs if run.found + run.missed]
            recalls += recall
            recall_text = f"{np.mean(recall):.3f}" if recall else "-"
            false_rate = np.mean(false_rates[-1])
            print(f"  {world:14} false {false_rate:.3f}  recall {recall_text}", flush=True)
        min_recall = MIN_RECALL.get(measure)
        max_rate = np.mean(false_rates, axis=1).max()
        print(
            f"{measure}: false discoveries {mean_interval(np.ravel(false_rates)):.3f} (target <= "
            f"{MAX_FALSE_RATE}), worst world {max_rate:.3f}, recall "
            f"{mean_interval(recalls):.3f}" + (f" (target >= {min_recall})" if min_recall else ""),
            flush=True,
        )


if __name__ == "__main__":
    main()
