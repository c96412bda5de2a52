"""A model's complete state, and how a newly built model takes it over."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from learners.base import State
from scenarios.core import mesa_clock
from scenarios.core.model import ScenarioModel


class Snapshot(NamedTuple):
    """All that a model needs besides its scenario and settings.

    Attributes:
        controller_state: The result of the controller's `get_state`.
        world_arrays: The simulation's mutable state.
        inputs: The settings that were read from files.
        curve: The evaluator's rows.
        rng_states: The states of Mesa's two generators, which only a user's scenario draws from.
        unrestored_components: What ran a user's code that loading cannot bring back.
        interrupted_mid_step: Whether the last step was left incomplete.
    """

    controller_state: State
    world_arrays: dict[str, NDArray[Any]]
    inputs: dict[str, NDArray[Any]]
    curve: list[Any]
    rng_states: list[Any] | None
    unrestored_components: list[str]
    interrupted_mid_step: bool


def take_snapshot(model: ScenarioModel, unrestored_components: list[str]) -> Snapshot:
    """Return the model's state, without the learners of `unrestored_components`."""
    state, pool = model.controller.get_state(), model.controller.pool
    for name in model.named.keys() & unrestored_components:
        state["probability_sources"].setdefault(name, pool.get_probability_source(name))
        del state["learners"][name]
    has_custom_code = not type(model).__module__.startswith("scenarios.")
    return Snapshot(
        state,
        model.world_arrays(),
        model.inputs(),
        model.evaluator.to_array().tolist(),
        [model.rng.bit_generator.state, model.random.getstate()] if has_custom_code else None,
        unrestored_components,
        model.interrupted_mid_step,
    )


def restore_snapshot(model: ScenarioModel, snapshot: Snapshot) -> None:
    """Bring a newly built model to the state of `snapshot`."""
    state, history = snapshot.controller_state, model.controller.history
    step_count = len(state["history"]["entries"])
    history.step_count = max(0, step_count - 1)  # a change at `step_count` is not yet applied
    model.change_world()
    for agent, present in zip(model.all_agents, state["agent_states"]["present"], strict=True):
        if present != model.seats["present"][agent.index]:
            model.set_presence(agent, bool(present))
    last_change = max((step for step in model.change_steps() if step < step_count), default=0)
    model.controller.set_state(state | {"last_change_step": last_change})
    mesa_clock.advance_clock(model, step_count)
    for name, array in model.world_arrays().items():
        saved = snapshot.world_arrays[name]
        if saved.shape != array.shape:  # `resumability` reports it, so the run is only read
            continue
        for field in saved.dtype.names or [...]:  # a field that was added later keeps its default
            array[field] = saved[field]
    if snapshot.rng_states:
        model.rng.bit_generator.state, (version, words, gaussian) = snapshot.rng_states
        model.random.setstate((version, tuple(words), gaussian))
    model.evaluator.rows = [*map(tuple, snapshot.curve)]
    model.unrestored_components = snapshot.unrestored_components
    model.interrupted_mid_step = snapshot.interrupted_mid_step
    model.refresh_agents()
