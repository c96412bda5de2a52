"""The Python workloads of `benchmarks.interfaces`. Each `_prepare_*` returns the callable to time.

As a script, this module times one workload at both sizes in a separate process.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import influence
import scenarios
from benchmarks.worlds import make_world
from learners import MultiAgentController

SEED = 1000
FIRST_CHECKPOINT, TIMED_STEPS = 100, 500
Work = Callable[[], Any]


class Workload(NamedTuple):
    """`prepare` takes a size in `unit`. If `steps` is not 0, the time is reported per step."""

    prepare: Callable[[int], Work]
    unit: str
    small: int
    large: int
    steps: int = 0


def _simulate_camera_log(steps: int) -> influence.Log:
    return scenarios.run("scn3", learner="random", steps=steps, seed=SEED).log


def _prepare_detection(steps: int, **options: Any) -> Work:
    return partial(influence.detect, _simulate_camera_log(steps), max_lag=0, **options)


def _prepare_graph_method(steps: int, method: str) -> Work:
    return getattr(influence.detect(_simulate_camera_log(steps), max_lag=0), method)


def _prepare_controller(agent_count: int, learner: str) -> Work:
    """Time a ring in which each agent is rewarded for matching the next one."""
    names = range(agent_count)
    controller = MultiAgentController(dict.fromkeys(names, 3), learner=learner, seed=SEED)

    def step_controller() -> None:
        actions = controller.select_actions()
        controller.update(
            {name: float(actions[name] == actions[(name + 1) % agent_count]) for name in names}
        )

    return _repeat_step(step_controller, TIMED_STEPS)


def _prepare_run(steps: int, scenario: str = "scn3", **settings: Any) -> Work:
    return lambda: scenarios.run(scenario, steps=steps, seed=SEED, **settings).summary


def _complete_run(steps: int) -> scenarios.Run:
    run = scenarios.run("scn3", learner="independent", steps=steps, seed=SEED)
    run.summary  # noqa: B018
    return run


def _prepare_save(steps: int) -> Work:
    return partial(_complete_run(steps).save, tempfile.mkdtemp())


def _prepare_load(steps: int) -> Work:
    return partial(scenarios.load, _complete_run(steps).save(tempfile.mkdtemp(), picture=False))


def _prepare_read_log(row_count: int, **csv_options: Any) -> Work:
    path = Path(tempfile.mkdtemp(), "log.csv")
    make_world("continuous", SEED, agents=10, steps=row_count // 10).log.to_frame().to_csv(
        path, index=False, **csv_options
    )
    return partial(influence.read_log, path)


def _repeat_step(step: Work, steps: int) -> Work:
    def run_steps() -> None:
        for _ in range(steps):
            step()

    return run_steps


def _prepare_mesa(agent_count: int, scenario: str, unit: str, **settings: Any) -> Work:
    """Time steps after the first checkpoint, which computes the optimum, and before detection."""
    model = scenarios.build(scenario, seed=SEED, steps=30_000, **{unit: agent_count}, **settings)
    model.run(FIRST_CHECKPOINT)
    return _repeat_step(model.step, TIMED_STEPS)


def _prepare_pettingzoo(agent_count: int, scenario: str, unit: str, **settings: Any) -> Work:
    from scenarios.environment import parallel_env

    env = parallel_env(scenario, seed=SEED, steps=30_000, **{unit: agent_count}, **settings)
    env.reset(SEED)
    for index, space in enumerate(env.action_spaces.values()):
        space.seed(index)
    actions = {name: space.sample() for name, space in env.action_spaces.items()}
    _repeat_step(partial(env.step, actions), FIRST_CHECKPOINT)()
    return _repeat_step(partial(env.step, actions), TIMED_STEPS)


def _prepare_monitor(agent_count: int) -> Work:
    rng, names = np.random.default_rng(SEED), range(agent_count)
    monitor, distributions = influence.Monitor(), dict.fromkeys(names, np.full(8, 1 / 8))
    choices = iter(
        [dict(enumerate(row)) for row in rng.integers(8, size=(TIMED_STEPS, agent_count)).tolist()]
    )
    rewards = iter(
        [dict(enumerate(row)) for row in rng.random((TIMED_STEPS, agent_count)).tolist()]
    )

    def update_monitor() -> None:
        monitor.update(next(choices), next(rewards), distributions)
        monitor.pairs()

    return _repeat_step(update_monitor, TIMED_STEPS)


def _make_run_workload(steps: int, **settings: Any) -> Workload:
    return Workload(partial(_prepare_run, **settings), "steps", steps // 10, 10 * steps)


def _make_detection_workload(**options: Any) -> Workload:
    return Workload(partial(_prepare_detection, **options), "steps", 300, 30_000)


def _make_step_workload(
    prepare: Callable[..., Work], scenario: str = "city", **settings: Any
) -> Workload:
    unit = "cameras" if scenario == "city" else "nodes"
    sizes = (6, 60) if scenario == "city" else (6, 120)
    return Workload(
        partial(prepare, scenario=scenario, unit=unit, **settings), unit, *sizes, TIMED_STEPS
    )


FUNCTION_WORKLOADS = {
    "run, dynamic": _make_run_workload(160_000),
    "run, coordinated": _make_run_workload(30_000, learner="coordinated"),
    "run, ucb1": _make_run_workload(30_000, learner="ucb1"),
    "run, continuous": Workload(
        partial(_prepare_run, configurations="continuous"), "steps", 3000, 160_000
    ),
    "Run.save": Workload(_prepare_save, "steps", 16_000, 1_600_000),
    "load": Workload(_prepare_load, "steps", 16_000, 1_600_000),
    "read_log, CSV": Workload(_prepare_read_log, "rows", 1000, 1_000_000),
    "read_log, decimal commas": Workload(
        partial(_prepare_read_log, sep=";", decimal=","), "rows", 1000, 1_000_000
    ),
    "detect, calibrated": _make_detection_workload(),
    **{
        f"graph.{method}": Workload(
            partial(_prepare_graph_method, method=method), "steps", 3000, 30_000
        )
        for method in ("get_effects", "get_bounds", "_repr_html_")
    },
    "detect, paper": _make_detection_workload(detector="paper"),
    "detect, monitor": _make_detection_workload(detector="monitor"),
    "detect, twins with mutual information": _make_detection_workload(measure="mutual_information"),
    "detect, twins with kNN": _make_detection_workload(measure="knn_mutual_information"),
    "detect, twins with MIC": _make_detection_workload(measure="mic"),
}
STEP_WORKLOADS = {
    "Mesa step, Q-learning": _make_step_workload(_prepare_mesa, learner="independent"),
    "Mesa step, ucb1": _make_step_workload(_prepare_mesa, learner="ucb1"),
    "Mesa step, continuous": _make_step_workload(
        _prepare_mesa, learner="independent", configurations="continuous"
    ),
    "Mesa step, web-cluster": _make_step_workload(_prepare_mesa, "web-cluster"),
    "PettingZoo step, cameras": _make_step_workload(_prepare_pettingzoo),
    "PettingZoo step, continuous": _make_step_workload(
        _prepare_pettingzoo, configurations="continuous"
    ),
    "PettingZoo step, web-cluster": _make_step_workload(_prepare_pettingzoo, "web-cluster"),
    **{
        f"Controller step, {learner}": Workload(
            partial(_prepare_controller, learner=learner), "agents", 6, 60, TIMED_STEPS
        )
        for learner in ("independent", "coordinated")
    },
    "Monitor.update and pairs": Workload(_prepare_monitor, "agents", 6, 60, TIMED_STEPS),
}


def _measure_workload(workload: Workload, size: int) -> tuple[float, float]:
    work = workload.prepare(size)
    start = time.perf_counter()
    work()
    seconds = time.perf_counter() - start
    # Unlike ru_maxrss, VmHWM excludes the memory of the parent process.
    peak_megabytes = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1e3
    return seconds / (workload.steps or 1), peak_megabytes


if __name__ == "__main__":
    selected = (FUNCTION_WORKLOADS | STEP_WORKLOADS)[sys.argv[1]]
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        selected.prepare(selected.small)()  # imports, and loads the compiled code
        print(
            json.dumps(
                [_measure_workload(selected, size) for size in (selected.small, selected.large)]
            )
        )
