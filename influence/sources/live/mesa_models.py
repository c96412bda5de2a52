"""Read a Mesa model or its DataCollector as a long table."""

import inspect
from annotationlib import Format, ForwardRef
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from functools import cache
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, Protocol, TypeIs

import numpy as np
import pandas as pd

from influence.errors import InputError, make_unknown_error
from influence.log import Log
from influence.progress import track_items
from influence.sources import limits
from influence.sources.options import ReadOptions, is_conventional_name, match_columns, split_names
from influence.sources.parsing.objects import copy_as_plain_data, count_scalars

_STEPS_REQUIRED = "Pass the number of steps to run the model: steps=1000, for example."
_CONTAINER_TYPES = list | tuple | deque | dict | set | np.ndarray | SimpleNamespace
_MAX_CONTAINER_SIZE = 16


class LogProvider(Protocol):
    """A model that records its own Log, as the built-in scenarios do."""

    def log(self) -> Log: ...


def is_log_provider(model: object) -> TypeIs[LogProvider]:
    """Return whether `model` declares `log() -> Log`, without calling `log`."""
    # `isinstance` compares only member names, so it would accept any unrelated `log`.
    method = inspect.getattr_static(model, "log", None)
    if not inspect.isfunction(method):
        return False
    signature = inspect.signature(method, annotation_format=Format.FORWARDREF)
    try:
        signature.bind(model)
    except TypeError:
        return False
    return_type = signature.return_annotation
    if isinstance(return_type, ForwardRef):  # imported only under TYPE_CHECKING
        return_type = return_type.__forward_arg__
    if return_type in ("Log", "influence.Log", "influence.log.Log"):
        return_type = inspect.unwrap(method).__globals__.get(return_type, Log)
    return return_type is Log


def is_collector(value: object) -> bool:
    return hasattr(type(value), "get_agent_vars_dataframe")


def read_collector(collector: Any) -> pd.DataFrame:
    """Return the collector's agent variables, joined with its model variables."""
    frames = [
        collector.get_agenttype_vars_dataframe(agent_type)
        for agent_type in collector.agenttype_reporters
    ]
    if collector.agent_reporters:
        frames.append(collector.get_agent_vars_dataframe())
    if not frames:
        raise InputError(
            "The DataCollector has no agent reporters. Add some, like "
            'agent_reporters={"move": "move", "reward": "payoff"}, or pass the model and steps=.'
        )
    frame = frames[0] if len(frames) == 1 else pd.concat(frames).groupby(level=[0, 1]).first()
    frame = frame.reset_index()
    # A step that is collected again overwrites its agent variables, but appends model variables.
    steps = getattr(collector, "_collection_steps", None) or sorted(set(frame.iloc[:, 0]))
    last_collections = {step: index for index, step in enumerate(steps)}
    collection_indices = frame.iloc[:, 0].map(last_collections)
    for name, values in collector.model_vars.items():
        if name not in frame and len(values) == len(steps):
            frame[name] = collection_indices.map(pd.Series(values))
    return frame


def record_model_table(model: Any, options: ReadOptions, steps: int | None) -> pd.DataFrame:
    """Run `steps` steps, and return the DataCollector's data or else the agents' attributes."""
    attributes = (getattr(model, "datacollector", None), *vars(model).values())
    collector = next(filter(is_collector, attributes), None)
    groups = (options.reward, options.config, options.state, options.outcome, options.probabilities)
    requested = [name for group in groups for name in split_names(group)]
    if not _has_reporters(collector, requested):
        if steps is None:
            raise InputError(_STEPS_REQUIRED)
        return _record_attributes(model, options, requested, steps)
    for _ in _run_steps(model, steps or 0):
        pass
    frame = read_collector(collector)
    if frame.iloc[:, 0].nunique() < 2:
        raise InputError(
            "The model's DataCollector holds fewer than two steps. Pass steps=1000, for example, "
            "and call datacollector.collect(self) in the model's step."
        )
    return frame


def _has_reporters(collector: Any, requested: list[str]) -> bool:
    if collector is None:
        return False
    reporter_names = [
        *collector.agent_reporters,
        *(name for reporters in collector.agenttype_reporters.values() for name in reporters),
    ]
    return bool(reporter_names) and all(
        match_columns(name, [*reporter_names, *collector.model_reporters]) for name in requested
    )


def _run_steps(model: Any, steps: int) -> Iterator[int]:
    for step in track_items(range(1, steps + 1), "Running the model"):
        if not model.running:
            return
        model.step()
        yield step


def _record_attributes(
    model: Any, options: ReadOptions, requested: list[str], steps: int
) -> pd.DataFrame:
    """Run `steps` steps, and record the agents' attributes after each step."""
    limits.check_agents(len(model.agents))
    limits.check_table(steps * len(model.agents), len(requested) + 2)
    state_names = split_names(options.state)
    model_attributes: dict[int, dict[str, Any]] = {}
    excluded_containers: set[str] = set()

    @cache
    def is_included_by_default(name: str) -> bool:
        return options.config is None or (
            options.reward is None and is_conventional_name("reward", name)
        )

    def collect_records(step: int) -> list[dict[str, Any]]:
        shared = _get_attributes(model, state_names)
        model_attributes[step] = _get_public_attributes(model)
        return [
            shared
            | {
                name: value
                for name, value in (
                    _get_public_attributes(agent) | _get_containers(agent, excluded_containers)
                ).items()
                if is_included_by_default(name)
            }
            | _get_attributes(agent, requested)
            | {"Step": step, "AgentID": agent.unique_id}
            for agent in model.agents
        ]

    records = collect_records(0) if options.cumulative else []
    for step in _run_steps(model, steps):
        records += collect_records(step)
    frame = pd.DataFrame(records).drop(
        columns=list(excluded_containers - {*requested}), errors="ignore"
    )
    for name in requested:
        if records and not match_columns(name, frame.columns):
            attribute_names = {
                key for agent in model.agents for key in _get_public_attributes(agent)
            }
            raise make_unknown_error("attribute of the agents", name, sorted(attribute_names))
    for name, values in pd.DataFrame.from_dict(model_attributes, orient="index").items():
        is_key = any(
            is_conventional_name(role, name) for role in ("step", "agent", "episode", "reward")
        )
        if records and name not in frame and not is_key and values.nunique() > 1:
            frame[name] = frame["Step"].map(values)
    return frame


def read_model_log(model: LogProvider, steps: int | None) -> Log:
    """Run `steps` steps, and return the Log that the model recorded."""
    for _ in _run_steps(model, steps or 0):
        pass
    if not len(log := model.log()):
        raise InputError(_STEPS_REQUIRED)
    return log


def _get_public_attributes(agent: Any) -> dict[str, Any]:
    return {
        name: value
        for name, value in (vars(agent) | _get_attributes(agent, ["reward"])).items()
        if isinstance(value, int | float | str | np.generic | Enum)
        and not name.startswith("_")
        and name not in ("unique_id", "running")
    }


def _get_containers(agent: Any, excluded: set[str]) -> dict[str, Any]:
    """Copy the small public containers. Add to `excluded` those that are histories or links."""
    containers = {}
    for name, value in vars(agent).items():
        is_container = isinstance(value, _CONTAINER_TYPES) or is_dataclass(value)
        if not is_container or name.startswith("_") or name in excluded:
            continue
        containers[name] = copy_as_plain_data(value)
        items = value if isinstance(value, list | tuple | set) else ()
        has_agents = any(hasattr(item, "unique_id") for item in items)
        if has_agents or count_scalars(containers[name]) > _MAX_CONTAINER_SIZE:
            excluded.add(name)
    return containers


def _get_attributes(owner: Any, names: list[str]) -> dict[str, Any]:
    attributes = {}
    for name in names:
        with suppress(AttributeError):  # other agent types may lack the attribute
            attributes[name] = copy_as_plain_data(attrgetter(name)(owner))
    return attributes
