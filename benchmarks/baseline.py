"""This checkout's speed beside that of another checkout, on one thread and on two (Linux).

    git worktree add ../baseline 71335fa
    python -m benchmarks.baseline ../baseline [FILTER ...] [--threads 1 2]

Each measurement is a new process that runs this file with one checkout on its path, so the
workloads use only names that both versions document.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

SEED = 4000
WARM_UP_STEPS = 6000
CLI = "from influence_app.cli import main; main()"


def build_ring_frame(steps: int, agents: int, shape: tuple[int, ...], epsilon: float) -> Any:
    """Reward agents for the next one's first component. Greedy choices last about 200 steps."""
    import pandas as pd

    rng, size = np.random.default_rng(SEED), np.prod(shape)
    switch_counts = (rng.random((steps, agents)) < 1 / 200).cumsum(axis=0)
    greedy = np.take_along_axis(rng.integers(size, size=(steps + 1, agents)), switch_counts, 0)
    explored = rng.random(greedy.shape) < epsilon
    actions = np.where(explored, rng.integers(size, size=greedy.shape), greedy)
    components = np.unravel_index(actions, shape)
    reward = np.roll(components[0], -1, axis=1) / shape[0] + rng.random(actions.shape)
    step, agent = np.indices(actions.shape, dtype=np.int32)
    columns = {"step": step, "agent": agent, "reward": reward}
    columns |= {f"c{axis}": values.astype(np.int8) for axis, values in enumerate(components)}
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()})


def prepare_ring(steps: int, agents: int, shape: tuple[int, ...], epsilon: float = 1.0) -> Any:
    import influence

    influence.detect(build_ring_frame(WARM_UP_STEPS, 8, shape, epsilon))
    log = influence.read_log(build_ring_frame(steps, agents, shape, epsilon))
    return partial(influence.detect, log)


def prepare_twins(measure: str) -> Any:
    import influence
    import scenarios

    log = scenarios.run("scn3", learner="random", steps=30_000, seed=SEED).log
    influence.detect(log.rows(slice(300)), max_lag=0, measure=measure)
    return partial(influence.detect, log, max_lag=0, measure=measure)


def prepare_continuous_run() -> Any:
    import scenarios

    def run_cameras(**settings: Any) -> Any:
        return scenarios.run("scn3", configurations="continuous", seed=SEED, **settings).graph

    run_cameras(steps=WARM_UP_STEPS, window=WARM_UP_STEPS)
    return run_cameras


WORKLOADS: dict[str, Callable[[], Any]] = {
    "detect, 9 agents x 4,000 steps": partial(prepare_ring, 4000, 9, (4,), 0.3),
    "detect, 36 configurations, random": partial(prepare_ring, 100_000, 10, (12, 3)),
    "detect, 36 configurations, epsilon 0.3": partial(prepare_ring, 100_000, 10, (12, 3), 0.3),
    "detect, 10 million rows": partial(prepare_ring, 1_000_000, 10, (12, 3)),
    "detect, 100 agents": partial(prepare_ring, 100_000, 100, (4,)),
    "twins, mutual information": partial(prepare_twins, "mutual_information"),
    "twins, kNN": partial(prepare_twins, "knn_mutual_information"),
    "twins, MIC": partial(prepare_twins, "mic"),
    "run scn3, continuous": prepare_continuous_run,
}
COMMANDS = ("compare small.csv", "run web", "run scn3 --learner coordinated")


def measure_workload(name: str) -> None:
    work = WORKLOADS[name]()
    start = time.perf_counter()
    graph = work()
    seconds = time.perf_counter() - start
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(json.dumps([seconds, f"{megabytes:,.0f} MB, {len(graph.pairs())} pairs"]))


def run_python(checkout: Path, threads: int, *arguments: str, **variables: str) -> str:
    limits = dict.fromkeys(["NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(threads))
    environment = os.environ | limits | variables | {"PYTHONPATH": str(checkout)}
    return subprocess.run(
        [sys.executable, "-P", *arguments],
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    ).stdout


def time_command(checkout: Path, threads: int, command: str) -> list[tuple[float, str]]:
    """Time `command` with an empty numba cache, and then again."""
    results = []
    with tempfile.TemporaryDirectory() as cache:
        for label in ("first", "second"):
            start = time.perf_counter()
            run_python(checkout, threads, "-c", CLI, *command.split(), NUMBA_CACHE_DIR=cache)
            results.append((time.perf_counter() - start, label))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", type=Path)
    parser.add_argument("filter", nargs="*", default=[""], help="parts of the rows' names")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    options = parser.parse_args()
    script = Path(__file__).resolve()
    checkouts = options.baseline.resolve(), script.parents[1]
    names = [name for name in (*WORKLOADS, *COMMANDS) if any(map(name.count, options.filter))]
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        build_ring_frame(400, 9, (4,), 0.3).to_csv("small.csv", index=False)
        for name, threads in product(names, options.threads):
            results = [
                time_command(checkout, threads, name)
                if name in COMMANDS
                else [json.loads(run_python(checkout, threads, str(script), "--measure", name))]
                for checkout in checkouts
            ]
            for (before, old_note), (after, new_note) in zip(*results, strict=True):
                print(
                    f"{name}, {threads} threads: {before:.2f} s ({old_note}), now {after:.2f} s "
                    f"({new_note}): {before / after:.1f}x",
                    flush=True,
                )


if __name__ == "__main__":
    measure_workload(sys.argv[2]) if sys.argv[1:2] == ["--measure"] else main()
