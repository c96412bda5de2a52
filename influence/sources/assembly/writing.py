"""Convert a Log to a long table that reads back to the same Log."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from influence.errors import InputError
from influence.log import AgentLog, Component, Log
from influence.sources.parsing.cells import format_label
from influence.sources.parsing.tables import SCHEMA_KEY
from influence.sources.schema.layout import STATE_PREFIX
from influence.sources.schema.probabilities import CHOSEN_PROBABILITY, LEVEL_SEPARATOR


def to_frame(log: Log) -> pd.DataFrame:
    agents = [_build_agent_columns(agent, log) for agent in log.agents]
    keys = {"step": log.step} if log.episode is None else {"episode": log.episode, "step": log.step}
    columns: dict[str, Any] = {name: np.repeat(key, len(agents)) for name, key in keys.items()}
    names = _convert_to_scalars(log.names)
    columns["agent"] = np.tile(np.array(names, dtype=object), len(log))
    for name in dict.fromkeys(name for agent_columns in agents for name in agent_columns):
        columns[name] = _interleave_columns(
            [agent_columns.get(name) for agent_columns in agents], len(log)
        )
    for component in log.context:
        columns.setdefault(component.name, np.repeat(_decode_values(component), len(agents)))
    frame = pd.DataFrame(columns).infer_objects()
    frame.attrs[SCHEMA_KEY] = {
        "agents": [
            {
                "name": name,
                "parts": _describe_components(agent.components)
                + _describe_components(agent.state, STATE_PREFIX),
                "watches": _convert_to_scalars(agent.watches),
            }
            for name, agent in zip(names, log.agents, strict=True)
        ],
        "shared": _describe_components(log.state, STATE_PREFIX),
    }
    return frame


def _convert_to_scalars(values: tuple[Any, ...]) -> list[Any]:
    builtin_values = (value.item() if isinstance(value, np.generic) else value for value in values)
    return [
        value if isinstance(value, int | float | str) else str(value) for value in builtin_values
    ]


def _describe_components(components: tuple[Component, ...], prefix: str = "") -> list[list[Any]]:
    return [
        [
            prefix + component.name,
            component.kind,
            None if component.levels is None else _convert_to_scalars(component.levels),
            component.bounds and _convert_to_scalars(component.bounds),
        ]
        for component in components
    ]


def _decode_values(component: Component) -> NDArray[Any]:
    if component.levels is None:
        return component.to_numbers()
    levels = _convert_to_scalars(component.levels)
    has_text = any(isinstance(level, str) for level in levels)
    return np.array([*levels, np.nan], dtype=object if has_text else float)[component.values]


def _build_agent_columns(agent: AgentLog, log: Log) -> dict[str, NDArray[Any]]:
    named_columns = [(component.name, _decode_values(component)) for component in agent.components]
    named_columns.append(("reward", agent.reward))
    named_columns += [
        (STATE_PREFIX + component.name, _decode_values(component))
        for component in agent.state + log.state
    ]
    named_columns += [
        (component.name, _decode_values(component))
        for component in agent.possible_choices + agent.results
    ]
    if agent.chosen_probability is not None:
        named_columns.append((CHOSEN_PROBABILITY, agent.chosen_probability))
    if agent.explored is not None:
        named_columns.append(("explored", agent.explored))
    if agent.choices is not None:
        levels = (
            _convert_to_scalars(component.levels)
            for component in agent.components
            if component.levels is not None
        )
        labels = (
            "prob_" + LEVEL_SEPARATOR.join(map(format_label, configuration))
            for configuration in product(*levels)
        )
        named_columns += zip(labels, agent.choices.to_table().T, strict=True)
    names = pd.Index(["episode", "step", "agent", *(name for name, _ in named_columns)])
    if names.has_duplicates:
        raise InputError(
            f"A table can have only one column called {names[names.duplicated()][0]!r}. "
            f"Rename that component of agent {agent.name!r}."
        )
    return dict(named_columns)


def _interleave_columns(columns: list[NDArray[Any] | None], step_count: int) -> NDArray[Any]:
    """Interleave the agents' columns by step. If any holds text, convert numbers to text too."""
    is_object = {column.dtype == object for column in columns if column is not None}
    cells = np.full((step_count, len(columns)), np.nan, dtype=object if any(is_object) else float)
    for index, column in enumerate(columns):
        if column is not None:
            text = any(is_object) and pd.Series(column).map(format_label, na_action="ignore")
            cells[:, index] = column if text is False else text
    return cells.ravel()
