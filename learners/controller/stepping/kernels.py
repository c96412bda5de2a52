"""Choose the functions that take one step: compiled if all learners allow it, else Python."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numba
import numpy as np

from learners.controller import bandit_kernels, q_kernels
from learners.controller.arrays import ControllerArrays
from learners.controller.runtime import ControllerRuntime

_KERNELS: dict[str, Any] = {"q_learning": q_kernels, "bandit": bandit_kernels}
_ENTRY_POINTS: dict[Any, tuple[Any, Any]] = {}


class StepFunctions(NamedTuple):
    """They are valid for one chunk. `update_learners` takes the step index."""

    select_actions: Callable[[], None]
    update_learners: Callable[[int], None]


def _select_in_python(runtime: ControllerRuntime) -> None:
    pool = runtime.pool
    for index in pool.order.tolist():
        agent, learner = pool.agent_states[index], pool.learners[pool.names[index]]
        if agent["needs_action"]:
            mask = {"mask": pool.masks[index, : agent["action_count"]]} if agent["has_mask"] else {}
            pool.set_action(index, learner.choose(pool.get_learner_input(index), **mask))


def _update_in_python(runtime: ControllerRuntime, step_index: int) -> None:
    runtime.pool.record_distributions()
    for index in runtime.pool.order.tolist():
        runtime.pool.update_learner(index)
    runtime.record_step()


def _get_entry_points(family: str, arrays: ControllerArrays) -> tuple[Any, Any]:
    """Return the compiled functions without numba's type dispatch, which costs more than a step."""
    key = family, *[(x.dtype, x.ndim, x.flags.num) for x in arrays if isinstance(x, np.ndarray)]
    if key not in _ENTRY_POINTS:
        kernels, arrays_type = _KERNELS[family], numba.typeof(arrays)
        _ENTRY_POINTS[key] = (
            kernels.select_actions.compile((arrays_type,)),
            kernels.update_learners.compile((arrays_type, numba.int64)),
        )
    return _ENTRY_POINTS[key]


def bind_step_functions(runtime: ControllerRuntime, arrays: ControllerArrays) -> StepFunctions:
    """Return the functions that act on `arrays`."""
    family = runtime.get_kernel_family()
    if family is None:
        return StepFunctions(
            partial(_select_in_python, runtime), partial(_update_in_python, runtime)
        )
    select_actions, update_learners = _get_entry_points(family, arrays)
    return StepFunctions(partial(select_actions, arrays), partial(update_learners, arrays))
