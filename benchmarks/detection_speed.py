"""Time and memory of the calibrated test, excluding compilation.

    python -m benchmarks.detection_speed [CASE ...]

Each case runs in a separate process, whose peak memory includes the log and Python itself.
"""

import argparse
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np

import influence
import scenarios
from benchmarks.systems.peers import run_pcmci_plus, run_regression
from benchmarks.worlds import make_world
from influence import AgentLog, Choices, Component, Log

CAMERA = {"pan": 12, "tilt": 3, "zoom": 2}


def measure_seconds(
    function: Callable[..., Any], log: Log, repeats: int = 1, **options: Any
) -> float:
    """Return the median time of a call, after a short warm-up call."""
    function(log.rows(slice(200)), **options)
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function(log, **options)
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def format_peak_memory() -> str:
    unit = 1 if sys.platform == "darwin" else 1024
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9:.2f} GB"


def make_chain_log(agents: int, steps: int, shape: dict[str, int], *, logged: bool = False) -> Log:
    """Build random agents, each rewarded for matching its predecessor's first component."""
    rng = np.random.default_rng(1000)
    size = int(np.prod(list(shape.values())))
    zeros = np.zeros(steps, dtype=np.int8)
    choices = Choices(np.full((1, size), 1 / size), zeros, np.ones(steps), zeros)
    logs, previous = [], zeros
    for agent in range(agents):
        components = tuple(
            Component(name, rng.integers(count, size=steps, dtype=np.int8), levels=(*range(count),))
            for name, count in shape.items()
        )
        reward = (components[0].values == previous) + rng.standard_normal(steps, dtype=np.float32)
        logs.append(AgentLog(agent, components, reward, choices=choices if logged else None))
        previous = components[0].values
    return Log(tuple(logs), np.arange(steps))


def compare_with_peer(peer: Callable[[Log], Any], worlds: tuple[str, ...]) -> None:
    for name in worlds:
        log = make_world(name, 1000).log
        our_seconds = measure_seconds(influence.detect, log, 5)
        peer_seconds = measure_seconds(peer, log)
        print(
            f"{name}: {our_seconds:.3f} s, {peer.__name__} {peer_seconds:.2f} s: "
            f"{peer_seconds / our_seconds:.1f}x (target >= 2x)"
        )


def time_regression() -> None:
    compare_with_peer(run_regression, ("exploring", "drift", "continuous"))


def time_pcmci() -> None:
    compare_with_peer(run_pcmci_plus, ("exploring",))


def time_steps() -> None:
    short_seconds, long_seconds = (
        measure_seconds(influence.detect, make_world("drift", 1000, steps=n).log, 3)
        for n in (10_000, 100_000)
    )
    print(
        f"9 agents: {short_seconds:.2f} s for 10,000 steps, {long_seconds:.2f} s for 100,000: "
        f"{long_seconds / short_seconds:.1f}x (target <= 12x)"
    )


def time_agents() -> None:
    elapsed = measure_seconds(
        influence.detect, make_world("drift", 1000, agents=100, steps=10_000).log
    )
    print(f"100 agents x 10,000 steps: {elapsed:.1f} s, {format_peak_memory()} (target < 1 GB)")


def time_cameras() -> None:
    log = scenarios.run("scn3", learner="independent", epsilon=0.7, steps=10_000, seed=1000).log
    elapsed = measure_seconds(influence.detect, log, 5, max_lag=0)
    print(f"scn3, 10,000 steps, lag 0: {elapsed:.2f} s (target <= 0.3 s)")


def time_city() -> None:
    for count in (100, 1000):
        pairs = [((target - k) % count, target) for target in range(count) for k in range(1, 9)]
        log = make_chain_log(count, 10_000, CAMERA, logged=True)
        elapsed = measure_seconds(influence.detect, log, max_lag=0, pairs=pairs)
        print(
            f"{count} cameras, 8 sources each, 10,000 steps, lag 0: "
            f"{elapsed:.1f} s, {format_peak_memory()}"
        )


def time_wide() -> None:
    elapsed = measure_seconds(influence.detect, make_chain_log(100, 100_000, {"action": 4}))
    print(f"100 agents x 100,000 steps: {elapsed:.0f} s, {format_peak_memory()} (target < 3 GB)")


def time_long() -> None:
    elapsed = measure_seconds(influence.detect, make_chain_log(10, 1_000_000, {"action": 4}))
    print(f"10 agents x 1,000,000 steps: {elapsed:.0f} s, {format_peak_memory()} (target < 3 GB)")


CASES = {
    case.__name__.removeprefix("time_"): case
    for case in (
        time_regression,
        time_pcmci,
        time_steps,
        time_agents,
        time_cameras,
        time_city,
        time_wide,
        time_long,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", nargs="*", help=f"default: all of {', '.join(CASES)}")
    names = parser.parse_args().case or CASES
    if unknown := set(names) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    for name in names:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            process.submit(CASES[name]).result()


if __name__ == "__main__":
    main()
