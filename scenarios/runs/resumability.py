"""Find the parts of a model that loading cannot restore, because code is not saved."""

import random
from collections.abc import Collection, Mapping
from functools import cached_property, partial
from inspect import isroutine
from typing import Any

import numpy as np

from learners.overrides import is_built_in
from scenarios import catalogue
from scenarios.core import mesa_clock
from scenarios.core.agent import ScenarioAgent
from scenarios.core.model import MODEL_COMPONENT, ScenarioModel
from scenarios.runs.snapshot import restore_snapshot, take_snapshot

_REMEDY = "return it from world_arrays() as an array of fixed shape; draw only from model.rng"
_AGENT_BASE_ATTRIBUTES = ("model", "unique_id", "pos", "_datasets", "_pool", "_needs_action")


def list_unrestorable_components(model: ScenarioModel) -> list[str]:
    """Return the names of what a loaded run would lack. If there are any, it cannot be resumed."""
    components = {*model.unrestored_components}
    if callable(model.settings.measure):
        components.add("the measure")
    source = model.source()
    is_registered = isinstance(source, str) and source in catalogue.SCENARIOS
    if is_registered and not components and not _is_built_in_scenario(source):
        # Its code is present wherever it is registered, so only undeclared state can be lost.
        return sorted(_compare_with_restored(model))
    custom = {*model.list_custom_components(), *map(str, model.controller.pool.replaced_names)}
    if not is_built_in(model, "advance_world"):
        custom.add(MODEL_COMPONENT)
    return sorted(components | custom)


def _is_built_in_scenario(name: str) -> bool:
    return getattr(catalogue.SCENARIOS[name].build, "__module__", "").startswith("scenarios.")


def _compare_with_restored(model: ScenarioModel) -> set[str]:
    """Restore the model into a new one, and name what differs."""
    inputs = {name: array.tolist() for name, array in model.inputs().items()}
    restored = catalogue.build(model.source(), **model.settings.model_dump() | inputs)
    if type(restored) is not type(model) or list(restored.named) != list(model.named):
        return {MODEL_COMPONENT}
    differences = {
        name
        for name, agent in model.named.items()
        if type(agent) is not type(restored.named[name])
        or type(agent.learner) is not type(restored.named[name].learner)
    }
    restore_snapshot(restored, take_snapshot(model, sorted(differences)))
    visited = {id(model), id(model.controller), id(model.controller.pool)}
    visited |= {id(agent) for agent in model.all_agents}
    for name in _list_differences(model, restored, model.base_attributes, visited):
        differences.add(f"the attribute {name!r} ({_REMEDY})")
    plain_agents, restored_agents = (
        [a for a in m.agents if not isinstance(a, ScenarioAgent)] for m in (model, restored)
    )
    if not _is_equal(plain_agents, restored_agents, visited) or mesa_clock.is_step_replaced(model):
        differences.add(MODEL_COMPONENT)
    for name, agent in model.named.items():
        other = restored.named[name]
        is_custom = not is_built_in(agent.learner, "choose", "update")
        if _list_differences(agent, other, _AGENT_BASE_ATTRIBUTES, visited) or (
            is_custom and not _is_equal(agent.learner, other.learner, visited)
        ):
            differences.add(name)
    return differences


def _list_differences(
    first: Any, second: Any, ignored: Collection[str], visited: set[int]
) -> list[str]:
    missing = object()
    return [
        name
        for name in sorted(vars(first).keys() | vars(second).keys())
        if name not in ignored
        and not isinstance(getattr(type(first), name, None), cached_property)
        and not _is_equal(vars(first).get(name, missing), vars(second).get(name, missing), visited)
    ]


def _list_bound_values(function: Any) -> list[Any]:
    """Return a function's name and the state that it holds, such as a random generator."""
    names = (
        "__qualname__",
        "__self__",
        "__defaults__",
        "__kwdefaults__",
        "func",
        "args",
        "keywords",
    )
    cells = getattr(function, "__closure__", None) or ()
    return [*(getattr(function, name, None) for name in names), *(c.cell_contents for c in cells)]


def _is_equal(first: Any, second: Any, visited: set[int]) -> bool:
    """Compare by value, recursively. An object that cannot be inspected counts as different."""
    if first is second or id(first) in visited:
        return True
    if type(first) is not type(second):
        return False
    match first:
        case np.ndarray() | np.generic() | float() if np.asarray(first).dtype.kind != "O":
            arrays = np.asarray(first), np.asarray(second)
            fields = arrays[0].dtype.names or [...]
            return all(arrays[0][f].tobytes() == arrays[1][f].tobytes() for f in fields)
        case np.random.Generator():
            return _is_equal(first.bit_generator.state, second.bit_generator.state, visited)
        case random.Random():
            return first.getstate() == second.getstate()
        case str() | bytes() | set() | frozenset():
            return bool(first == second)
        case Mapping():
            return _is_equal([*first.items()], [*second.items()], visited)
        case _ if isroutine(first) or isinstance(first, partial):
            visited.add(id(first))
            return _is_equal(_list_bound_values(first), _list_bound_values(second), visited)
        case _ if hasattr(first, "to_numpy"):
            return _is_equal(first.to_numpy(), second.to_numpy(), visited)
        case Collection() if not hasattr(first, "__dict__"):
            pairs = zip(first, second, strict=False)
            return len(first) == len(second) and all(_is_equal(*pair, visited) for pair in pairs)
        case _ if hasattr(first, "__dict__"):
            visited.add(id(first))
            return not _list_differences(first, second, (), visited)
    return bool(first == second)
