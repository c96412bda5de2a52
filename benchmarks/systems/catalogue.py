"""All systems of the benchmark by name and kind of agents, and a cache for their logs."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import joblib

from benchmarks.systems import Recording, join_recordings
from benchmarks.systems.environments import ENVIRONMENTS
from benchmarks.systems.mesa_examples import MESA_EXAMPLES
from benchmarks.worlds.stateful import STATEFUL_WORLDS, make_stateful_world
from influence import InputError

type Recorder = Callable[[int, int], Recording]  # of a seed and a number of steps


def _record_copies(record: Recorder, seed: int, steps: int) -> Recording:
    return join_recordings(record(2 * seed, steps), record(2 * seed + 1, steps))


def _record_world(name: str, agents: str, seed: int, steps: int) -> Recording:
    world = make_stateful_world(name, seed, learning=agents == "learning", steps=steps)
    return Recording(*world, set())


SYSTEMS: dict[tuple[str, str], Recorder] = {
    **{
        (name, agents): partial(_record_copies, partial(record, agents))
        for name, record in ENVIRONMENTS.items()
        for agents in ("random", "observed", "learning")
    },
    **{
        (name, agents): partial(_record_copies, partial(record, agents))
        for name, record in MESA_EXAMPLES.items()
        for agents in ("random", "learning")
    },
}
WORLDS: dict[tuple[str, str], Recorder] = {
    (name, agents): partial(_record_world, name, agents)
    for name in STATEFUL_WORLDS
    for agents in ("random", "learning")
}


def load_or_compute[T](cache: Path | None, key: str, compute: Callable[[], T]) -> T:
    """Return the value that the directory `cache` holds for `key`; compute it on first use."""
    if cache is None:
        return compute()
    if not (path := cache / f"{key}.joblib").exists():
        cache.mkdir(parents=True, exist_ok=True)
        joblib.dump(compute(), temporary_path := path.with_suffix(".tmp"))
        temporary_path.replace(path)
    return joblib.load(path)


def get_recording(name: str, agents: str, seed: int, steps: int, cache: Path | None) -> Recording:
    """Record a system or a world. A "random" log is the "observed" one without its state."""
    if agents == "random" and (name, "observed") in SYSTEMS:
        with suppress(InputError):  # the observations may exceed the limit on state columns
            recording = get_recording(name, "observed", seed, steps, cache)
            stateless = tuple(replace(agent, state=()) for agent in recording.log.agents)
            return recording._replace(log=replace(recording.log, agents=stateless))
    record = partial((SYSTEMS | WORLDS)[name, agents], seed, steps)
    return load_or_compute(cache, f"{name}-{agents}-{seed}-{steps}", record)
