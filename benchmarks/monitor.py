"""Measure the monitor's false alarms at any step, recall, change detection delay and speed.

python -m benchmarks.monitor [worlds] [watchers] [cameras] [changes] [speed] [--seeds N]
"""

import argparse
import time
from collections.abc import Callable, Set
from dataclasses import replace

import numpy as np

import influence
import scenarios
from benchmarks.worlds import WORLDS, make_world
from influence import InfluenceGraph, Log, Monitor
from influence.accuracy import compute_accuracy
from influence.intervals import mean_interval

FIRST_SEED, ALPHA = 1000, 0.05


def evaluate_graph(graph: InfluenceGraph, truth: Set) -> tuple[bool, float]:
    """Return whether a false edge was reported at any step, and the final recall."""
    # An expired edge stays listed as ambiguous, so this equals a query after every step.
    expired = {
        (entry.source, entry.target) for entry in graph.undecided if entry.kind == "ambiguous"
    }
    return bool((graph.pairs() | expired) - truth), compute_accuracy(graph.pairs(), truth).recall


def report_outcomes(label: str, outcomes: list[tuple[bool, float]]) -> None:
    alarms, recalls = np.array(outcomes).T
    recalls = recalls[~np.isnan(recalls)]
    recall = f"{mean_interval(recalls):.2f}" if len(recalls) else "-"
    alarm_summary = f"{alarms.sum():.0f} of {len(alarms)} runs (target <= {ALPHA:.0%})"
    print(f"{label:42} false alarm in {alarm_summary}, recall {recall}", flush=True)


def benchmark_worlds(seeds: range) -> None:
    all_outcomes = []
    for name in [name for name in WORLDS if name != "continuous"]:  # it has no probabilities
        samples = (make_world(name, seed, logged=True) for seed in seeds)
        outcomes = [
            evaluate_graph(influence.detect(log, detector="monitor"), truth)
            for log, truth in samples
        ]
        report_outcomes(name, outcomes)
        all_outcomes += outcomes
    report_outcomes("all worlds", all_outcomes)


def benchmark_watchers(seeds: range) -> None:
    """Three of nine agents copy another's draw, which causes false edges unless it is declared."""
    declared, undeclared = [], []
    for seed in range(seeds.start, seeds.start + 5 * len(seeds)):
        log, truth = make_world("copying", seed, logged=True)
        undeclared_log = replace(
            log, agents=tuple(replace(agent, watches=()) for agent in log.agents)
        )
        for outcomes, variant in ((declared, log), (undeclared, undeclared_log)):
            outcomes.append(
                evaluate_graph(influence.detect(variant, detector="monitor", max_lag=0), truth)
            )
    report_outcomes("watchers, declared", declared)
    report_outcomes("watchers, not declared (no target)", undeclared)


def benchmark_cameras(seeds: range) -> None:
    cases = {
        "SCN 2, random, 500 steps": ("scn2", "random", None, 500),
        "SCN 2, watching, ε = 0.3, 10,000 steps": ("scn2", "apriori", 0.3, 10_000),
        "SCN 3, random, 10,000 steps": ("scn3", "random", None, 10_000),
        "SCN 3, watching, ε = 0.5, 20,000 steps": ("scn3", "apriori", 0.5, 20_000),
    }
    for label, (scene, learner, epsilon, steps) in cases.items():
        outcomes = []
        for seed in seeds:
            run = scenarios.run(scene, learner=learner, epsilon=epsilon, steps=steps, seed=seed)
            truth = {(edge.source, edge.target) for edge in run.true_edges}
            outcomes.append(
                evaluate_graph(influence.detect(run.log, detector="monitor", max_lag=0), truth)
            )
        report_outcomes(label, outcomes)


def benchmark_changes(seeds: range, phase_length: int = 4300, chunk_size: int = 20) -> None:
    """Switch camera 1's rewards in SCN 2 from an independent run to the joint run and back."""
    delays = []
    for seed in seeds:
        joint, independent = (
            scenarios.run("scn2", learner="random", steps=3 * phase_length, seed=run_seed).log
            for run_seed in (seed, seed + 10**6)
        )
        logs, monitor = (independent, joint, independent), Monitor()
        has_edge = []
        for start in range(0, 3 * phase_length, chunk_size):
            pair = Log((logs[start // phase_length]["cam1"], joint["cam2"]), joint.step)
            monitor.extend(pair.rows(slice(start, start + chunk_size)))
            has_edge.append(("cam2", "cam1") in monitor.pairs())
        _, during, after = np.reshape(has_edge, (3, -1))
        delays.append(
            [chunk_size * (1 + np.append(flags, True).argmax()) for flags in (during, ~after)]
        )
    detection_delay, expiry_delay = map(mean_interval, np.transpose(delays))
    print(
        f"SCN 2: an edge appears after {detection_delay:.0f} steps, "
        f"and expires after {expiry_delay:.0f}"
    )


def benchmark_speed(seeds: range) -> None:
    log = scenarios.run("scn3", learner="random", steps=10_000, seed=seeds.start).log
    shape = {component.name: len(component.levels) for component in log.agents[0].components}
    uniform = dict.fromkeys(log.names, np.full(72, 1 / 72))
    steps = [
        (
            {
                agent.name: tuple(int(component.values[row]) for component in agent.components)
                for agent in log.agents
            },
            {agent.name: agent.reward[row] for agent in log.agents},
        )
        for row in range(len(log))
    ]

    def feed_steps(monitor: Monitor, read: Callable[[Monitor], object]) -> None:
        for configurations, rewards in steps:
            monitor.update(configurations, rewards, uniform)
            read(monitor)

    Monitor().extend(log.rows(slice(600)))  # loads the kernels
    for label, feed in {
        "extend": lambda monitor: monitor.extend(log),
        "update": lambda monitor: feed_steps(monitor, id),
        "update and pairs": lambda monitor: feed_steps(monitor, Monitor.pairs),
    }.items():
        monitor, start = Monitor(dict.fromkeys(log.names, shape)), time.perf_counter()
        feed(monitor)
        print(f"SCN 3, {label}: {(time.perf_counter() - start) / len(log) * 1e6:.0f} µs a step")


def main() -> None:
    sections = {
        "worlds": benchmark_worlds,
        "watchers": benchmark_watchers,
        "cameras": benchmark_cameras,
        "changes": benchmark_changes,
        "speed": benchmark_speed,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=sections, help=", ".join(sections))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    options = parser.parse_args()
    for name in options.sections:
        sections[name](range(options.first_seed, options.first_seed + options.seeds))


if __name__ == "__main__":
    main()
