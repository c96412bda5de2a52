"""SCN 3: steps per second against a plain Mesa model, and the cost of the whole command."""

import time
from collections.abc import Callable

import scenarios
from benchmarks.plain_cameras import PlainCameras
from benchmarks.processes import INFLUENCE, measure_command, measure_import_seconds
from scenarios.cameras import read_scene


def make_step_loop(model, steps: int) -> Callable[[], None]:
    def run_steps() -> None:
        for _ in range(steps):
            model.step()

    return run_steps


def measure_step_microseconds(prepare: Callable[[int], Callable[[], None]], steps: int) -> float:
    """Return the time per step in the fastest of three runs, excluding model construction."""
    times = []
    for _ in range(3):
        run_steps = prepare(steps)
        start = time.perf_counter()
        run_steps()
        times.append((time.perf_counter() - start) / steps * 1e6)
    return min(times)


def build_model(steps: int, configurations: str = "grid") -> scenarios.ScenarioModel:
    return scenarios.build(
        "scn3", learner="independent", steps=steps, configurations=configurations
    )


def benchmark_steps() -> None:
    plain = measure_step_microseconds(
        lambda steps: make_step_loop(PlainCameras(read_scene("scn3")), steps), 1000
    )
    print(f"plain Mesa model: {plain:.0f} µs per step")
    paths = [
        ("model.step()", lambda steps: make_step_loop(build_model(steps), steps), 160_000, 30),
        ("model.run(), 160,000 steps", lambda steps: build_model(steps).run, 160_000, 500),
        ("model.run(), 1,600,000 steps", lambda steps: build_model(steps).run, 1_600_000, 500),
    ]
    for label, prepare, steps, target in paths:
        microseconds = measure_step_microseconds(prepare, steps)
        speedup = plain / microseconds
        print(f"{label}: {microseconds:.2f} µs per step, {speedup:.0f}x (target {target}x)")
    for label, prepare, steps in [
        (
            "model.step()",
            lambda steps: make_step_loop(build_model(steps, "continuous"), steps),
            16_000,
        ),
        ("model.run(), 160,000 steps", lambda steps: build_model(steps, "continuous").run, 160_000),
    ]:
        print(f"continuous, {label}: {measure_step_microseconds(prepare, steps):.1f} µs per step")


def benchmark_commands() -> None:
    import_time = measure_import_seconds()
    print(f"importing mesa and numba: {import_time:.2f} s")
    for arguments, target in [("run scn3 --detector paper", 5), ("run scn3", 10), ("--help", 0.5)]:
        seconds, megabytes = measure_command(INFLUENCE, *arguments.split(), repeats=2)
        ratio = f"{seconds / import_time:.2f}x the imports (target {target}x)"
        print(f"influence {arguments}: {seconds:.2f} s, {ratio}, {megabytes:.0f} MB")


if __name__ == "__main__":
    benchmark_steps()
    benchmark_commands()
