"""The coverage of effect intervals for each kind of edge, on logs with a known effect.

Usage: python -m benchmarks.edge_effects [--seeds N] [--first-seed N] [--case NAME ...]

Each log has a source, a target and a third agent. A case returns the log and the true effect of
the source's second level. Edges come from the default detector.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.signal import lfilter

import influence
from influence import AgentLog, Component, Log
from influence.intervals import mean_interval

STEPS = 4000
NAMES = ("source", "target", "other")

type Array = NDArray[Any]
type Case = tuple[Log, float]


def build_log(rng: Generator, actions: Array, signal: Array, state: Array | None = None) -> Log:
    """Give the target `signal` and `state`, and all agents standard normal noise."""
    agents = (
        AgentLog(
            name,
            (Component.from_values("action", action),),
            rng.normal(size=STEPS) + signal * (name == "target"),
            state=(Component.from_values("load", state),)
            if name == "target" and state is not None
            else (),
        )
        for name, action in zip(NAMES, actions, strict=True)
    )
    return Log(tuple(agents), np.arange(STEPS))


def draw_actions(rng: Generator, change_rate: float = 1.0) -> Array:
    """Draw binary actions, each of which is redrawn with probability `change_rate` per step."""
    draw_indices = np.cumsum(rng.random((len(NAMES), STEPS)) < change_rate, axis=1)
    return np.take_along_axis(rng.integers(2, size=(len(NAMES), STEPS + 1)), draw_indices, axis=1)


def make_mediated(rng: Generator, direct: float = 0.0, change_rate: float = 1.0) -> Case:
    """The source raises a load, which decays by 0.8 per step and lowers the reward."""
    actions = draw_actions(rng, change_rate)
    previous = np.roll(actions[0], 1)
    load = lfilter([1], [1, -0.8], 0.3 * previous + rng.normal(size=STEPS))
    return build_log(rng, actions, direct * previous - 0.2 * load, load), direct - 0.3


def make_failures(rng: Generator) -> Case:
    """The source doubles the rate at which the target fails; a repair takes five steps."""
    actions, samples, has_failed = draw_actions(rng), rng.random(STEPS), np.zeros(STEPS, int)
    for step in range(1, STEPS):
        rate = 0.8 if has_failed[step - 1] else 0.1 + 0.1 * actions[0, step - 1]
        has_failed[step] = samples[step] < rate
    working_fraction, decay = 0.2 / (0.2 + 0.15), 1 - 0.2 - 0.15
    return build_log(rng, actions, -has_failed, has_failed), -0.1 * working_fraction / (1 - decay)


def make_moderated(rng: Generator) -> Case:
    actions, load = draw_actions(rng), rng.integers(2, size=STEPS)
    effects = 0.8 * load - 0.3
    return build_log(rng, actions, effects * actions[0], load), effects.mean()


def make_interaction(rng: Generator) -> Case:
    actions = draw_actions(rng)
    return build_log(rng, actions, 0.6 * actions[0] * actions[2]), 0.6 * actions[2].mean()


def make_delayed(rng: Generator, lags: range) -> Case:
    actions = draw_actions(rng)
    effect = 0.4 * len(lags) ** 0.5
    signal = effect * np.mean([np.roll(actions[0], lag) for lag in lags], axis=0)
    return build_log(rng, actions, signal), effect


def make_equal(rng: Generator) -> Case:
    cells = rng.integers(30, size=(len(NAMES), STEPS))
    return build_log(rng, cells, -1.0 * (cells[0] == cells[1])), -1.0


def make_near(rng: Generator) -> Case:
    positions = rng.random((len(NAMES), STEPS))
    is_near = np.abs(positions[0] - positions[1]) < rng.uniform(0.01, 0.04)
    return build_log(rng, positions, -1.0 * is_near), -1.0


CASES: dict[str, Callable[[Generator], Case]] = {
    "via": make_mediated,
    "via_persistent_source": partial(make_mediated, change_rate=0.2),
    "via_and_direct": partial(make_mediated, direct=-0.3),
    "via_failures": make_failures,
    "moderator": make_moderated,
    "interaction": make_interaction,
    "delay": partial(make_delayed, lags=range(20, 21)),
    "window": partial(make_delayed, lags=range(10, 30)),
    "equal": make_equal,
    "near": make_near,
}


def measure_case(name: str, seed: int) -> dict[str, float]:
    """Return an empty dictionary if the edge is not detected."""
    log, truth = CASES[name](np.random.default_rng([seed, 17]))
    graph = influence.detect(log, pairs=[("source", "target"), ("other", "target")])
    rows = graph.get_effects().query("source == 'source'")
    if rows.empty:
        return {}
    row = rows.iloc[1]
    return {
        "coverage": float(row.effect_low <= truth <= row.effect_high),
        "excludes 0": float(row.effect_low > 0 or row.effect_high < 0),
        "estimate / truth": row.effect / truth,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--case", nargs="+", choices=CASES, default=list(CASES))
    arguments = parser.parse_args()
    print("| case | detected | coverage | excludes 0 | estimate / truth |")
    for case in arguments.case:
        seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
        runs = [run for seed in seeds if (run := measure_case(case, seed))]
        counts = [f"{sum(run[name] for run in runs):.0f}" for name in ("coverage", "excludes 0")]
        ratio = f"{mean_interval([run['estimate / truth'] for run in runs]):.2f}" if runs else ""
        print(f"| `{case}` | {len(runs)} | {' | '.join(counts)} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()
