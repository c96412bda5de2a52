"""Convert arrays of shape steps x agents to a long table."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from influence.errors import InputError
from influence.sources import limits
from influence.sources.options import (
    ReadOptions,
    is_conventional_name,
    is_identifier_name,
    match_column_groups,
    match_columns,
)

_MIN_STEPS = 20


def convert_mapping(data: Mapping[Any, Any], options: ReadOptions) -> pd.DataFrame:
    """Return the table in `data`: a dict of columns, of steps x agents arrays, or of such dicts."""
    columns = _flatten_mapping(data)
    arrays = {}
    for name, values in columns.items():
        with suppress(ValueError):  # vectors of different lengths
            if np.ndim(values[:1] if isinstance(values, list) else values) > 1:
                arrays[name] = np.asarray(values)
    agent = _find_name(columns, "agent", options.agent)
    reward = _find_name(arrays, "reward", options.reward)
    named = sorted(match_column_groups((options.config, options.outcome), arrays))
    if len(arrays) == len(columns):
        named = list(arrays)
    if reference := reward or _find_name(arrays, "action", None) or next(iter(named), None):
        shape = arrays[reference].shape[:2]
        # With an agent per row, the second axis is a vector in each cell of a long table.
        identifiers = [agent] if agent else filter(is_identifier_name, columns)
        if not any(
            np.shape(columns[name]) == shape[:1] != shape[1:]
            for name in identifiers
            if not is_conventional_name("episode", name)
        ):
            _check_axes(columns, reward, shape)
            return _stack_agents(columns, agent, options, shape)
    try:
        return pd.DataFrame(columns | {name: array.tolist() for name, array in arrays.items()})
    except ValueError as error:
        raise InputError(
            f"The data is not a table: {error}. Give columns of equal length."
        ) from error


def _flatten_mapping(data: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for key, values in data.items():
        name = prefix + (".".join(map(str, key)) if isinstance(key, tuple) else str(key))
        # A dict of scalars is a column by row label, as from `DataFrame.to_dict`.
        if isinstance(values, Mapping | pd.DataFrame) and all(
            isinstance(item, list | np.ndarray | pd.Series) for _, item in values.items()
        ):
            columns |= _flatten_mapping(dict(values.items()), f"{name}.")
        else:
            columns[name] = values
    return columns


def _find_name(columns: Mapping[str, Any], role: str, requested: str | None) -> str | None:
    if requested is not None:
        return next(iter(match_columns(requested, columns)), None)
    return next((name for name in columns if is_conventional_name(role, name)), None)


def _check_axes(columns: Mapping[str, Any], reward: str | None, shape: tuple[int, ...]) -> None:
    if reward and np.prod(np.shape(columns[reward])[2:]) > 1:
        raise InputError(
            f"Array {reward!r} has shape {np.shape(columns[reward])}, not (steps, agents). "
            "Reduce a vector reward to one number. Concatenate episodes along the first axis, "
            "and number them in an array called 'episode'."
        )
    if shape[0] < _MIN_STEPS <= shape[1]:
        raise InputError(
            f"The arrays have shape {shape}: {shape[0]} steps of {shape[1]:,} agents. "
            "Transpose them if the first axis holds the agents."
        )


def _stack_agents(
    columns: Mapping[str, Any], agent: str | None, options: ReadOptions, grid_shape: tuple[int, ...]
) -> pd.DataFrame:
    step_count, agent_count = grid_shape
    limits.check_agents(agent_count)
    arrays = {name: np.asarray(values) for name, values in columns.items()}
    if agent is None:
        agent = next(
            (name for name in arrays if _is_agent_names(name, arrays[name], agent_count)), None
        )
    names = np.arange(agent_count) if agent is None else arrays.pop(agent)
    if names.shape not in (grid_shape, (agent_count,)):
        raise InputError(f"Array {agent!r} has shape {names.shape}. Give {agent_count} names.")
    grids = {options.agent or "agent": names}
    has_step = any(is_conventional_name("step", name) and arrays[name].ndim for name in arrays)
    if not has_step and options.step is None:
        grids["step"] = np.arange(step_count)[:, None]
    for name, array in arrays.items():
        if array.ndim and (array.shape[0] == step_count or array.shape != (agent_count,)):
            grids |= _split_components(name, array, grid_shape)
    limits.check_table(step_count * agent_count, len(grids))
    return pd.DataFrame(
        {name: np.broadcast_to(grid, grid_shape).ravel() for name, grid in grids.items()}
    )


def _is_agent_names(name: str, array: NDArray[Any], agent_count: int) -> bool:
    is_label = array.dtype.kind == "U" or is_identifier_name(name)
    return is_label and array.shape == (agent_count,) == np.unique(array).shape


def _split_components(
    name: str, array: NDArray[Any], grid_shape: tuple[int, ...]
) -> dict[str, NDArray[Any]]:
    """Return one steps x agents array per element. Without an agent axis, all agents share it."""
    if len(array) == grid_shape[0] + 1 and name.casefold().startswith(("obs", "state")):
        array = array[:-1]  # the observation after the last step
    if len(array) != grid_shape[0]:
        raise InputError(
            f"Array {name!r} has shape {array.shape}, but the others have {grid_shape[0]:,} steps. "
            "Give each array one row per step."
        )
    if array.ndim > 1 and array.shape[1] != grid_shape[1] and is_conventional_name("action", name):
        raise InputError(
            f"Array {name!r} has shape {array.shape}, but the others have {grid_shape[1]:,} "
            "agents. Give one column per agent."
        )
    agent_axis = grid_shape[1] if array.shape[:2] == grid_shape else 1
    elements = np.moveaxis(array.reshape(len(array), agent_axis, -1), 2, 0)
    if len(elements) == 1:
        return {name: elements[0]}
    return {f"{name}[{index}]": element for index, element in enumerate(elements)}
