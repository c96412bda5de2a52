"""Convert files, tables, Mesa models and PettingZoo environments to a Log."""

import os
from collections.abc import Mapping
from dataclasses import fields, replace
from inspect import isfunction, ismodule
from numbers import Integral
from pathlib import Path
from typing import Any

from influence.errors import InputError, make_unknown_error
from influence.log import Log
from influence.progress import track_phase
from influence.sources.options import ReadOptions, split_names

TABLE_OPTIONS = tuple(option.name for option in fields(ReadOptions))
OPTIONS = (*TABLE_OPTIONS, "steps", "policies", "explore")


@track_phase("Reading the log")
def read_log(
    data: Any,
    *,
    steps: int | None = None,
    policies: Any = None,
    explore: float = 0.0,
    seed: int = 0,
    **options: Any,
) -> Log:
    """Read a Log from a file, a table, a Mesa model or a PettingZoo environment.

    Args:
        data: A path, a DataFrame, an Arrow table, a dict of columns or of steps x agents arrays,
            a list of records, a Log, a Mesa model or DataCollector, a PettingZoo environment, or
            a Gymnasium environment with one action per agent.
        steps: The number of steps to run a model or an environment.
        policies: For an environment, a function of (agent, observation), or a dict with a function
            of the observation per agent. Agents without a policy act at random.
        explore: The probability that a random action replaces a policy's action.
        seed: The seed of an environment's resets and random actions.
        **options: `step`, `agent`, `episode`, `reward`, `config`, `state`, `outcome`,
            `probabilities` and `ignore` name columns, or attributes of Mesa agents; conventional
            names are recognised without them. `cumulative`, `ordered`, `nominal`, `circular`,
            `decimal`, `sheet` and `encoding` control parsing. For an environment,
            `state="observation"` records every agent's observations, and `reward=[1, 0]` weights
            the objectives of a vector reward.

    Returns:
        The Log. For a table, its `columns` attribute reports how each column was interpreted.

    Raises:
        InputError: If the data is malformed, ambiguous or too large, or an option is invalid.
    """
    _check_arguments(data, steps, options)
    arguments = {**options, "steps": steps, "policies": policies, "explore": explore or None}
    if isinstance(data, Log):
        _reject_inapplicable(arguments, ("outcome",), "a Log, which is already read")
        return data
    if hasattr(data, "action_space") and hasattr(data, "reset"):
        _reject_inapplicable(
            arguments,
            ("steps", "policies", "explore", "state", "outcome", "reward"),
            "an environment",
        )
        return _read_environment(data, steps, policies, explore, seed, options)
    from influence.sources.live.mesa_models import (
        is_log_provider,
        read_model_log,
        record_model_table,
    )

    is_model = hasattr(type(data), "agents") and hasattr(data, "running")
    _reject_inapplicable(
        arguments, TABLE_OPTIONS + ("steps",) * is_model, "a Mesa model" if is_model else "a table"
    )
    read_options = ReadOptions(**options)
    initial_step = getattr(data, "steps", 0) if is_model else 0
    try:
        if is_model and read_options == ReadOptions() and is_log_provider(data):
            log = read_model_log(data, steps)
        else:
            table = record_model_table(data, read_options, steps) if is_model else data
            log = _read_table(_load_table(table, read_options), read_options)
    except MemoryError as error:
        raise InputError("The log does not fit in memory. Keep fewer steps or columns.") from error
    if (
        steps
        and not data.running
        and (steps_run := getattr(data, "steps", steps) - initial_step) < steps
    ):
        stop_note = {"(steps)": f"the model stopped itself after {steps_run:,} of {steps:,}"}
        return replace(log, columns=log.columns | stop_note)
    return log


def _check_arguments(data: Any, steps: int | None, options: dict[str, Any]) -> None:
    for name in options.keys() - TABLE_OPTIONS:
        raise make_unknown_error("option", name, OPTIONS)
    if steps is not None and not (isinstance(steps, Integral) and steps >= 1):
        raise InputError(f"steps is {steps!r}. Give an integer of 1 or more.")
    if isinstance(data, type) or isfunction(data) or ismodule(data):
        raise InputError(
            f"{data.__name__} is not built yet. Pass a model or an environment itself."
        )


def _reject_inapplicable(arguments: dict[str, Any], allowed: tuple[str, ...], source: str) -> None:
    for name, value in arguments.items():
        if value is not None and name not in allowed:
            raise InputError(f"{name}= does not apply to {source}. Leave it out.")


def _read_environment(
    env: Any, steps: int | None, policies: Any, explore: float, seed: Any, options: dict[str, Any]
) -> Log:
    from influence.sources.live.environments import record_environment

    if not 0 <= explore <= 1:
        raise InputError(f"explore is {explore}. Give a probability between 0 and 1.")
    state = options.get("outcome") or options.get("state")
    for name in set(split_names(state)) - {"observation"}:
        raise make_unknown_error("state of an environment", name, ["observation"])
    observe = None if state is None else bool(split_names(state))
    return record_environment(
        env,
        steps=steps,
        policies=policies,
        explore=explore,
        observe=observe,
        seed=seed,
        reward_weights=options.get("reward"),
    )


def _read_table(table: Any, options: ReadOptions) -> Log:
    from influence.sources.assembly.builder import read_table
    from influence.sources.parsing.files import ENCODING_KEY

    log = read_table(table, options)
    if encoding := (table.schema.metadata or {}).get(ENCODING_KEY):
        note = f"read as {encoding.decode()}; give --encoding if names are garbled"
        return replace(log, columns=log.columns | {"(encoding)": note})
    return log


def _load_table(data: Any, options: ReadOptions) -> Any:
    import pandas as pd
    import pyarrow as pa

    from influence.sources.live.mesa_models import is_collector, read_collector
    from influence.sources.parsing.arrays import convert_mapping
    from influence.sources.parsing.files import read_file
    from influence.sources.parsing.tables import convert_frame

    if isinstance(data, str | os.PathLike):
        return read_file(Path(data).expanduser(), options)
    if isinstance(data, pd.DataFrame):
        return convert_frame(data)
    if is_collector(data):
        return convert_frame(read_collector(data))
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema"):
        return pa.table(data)
    if isinstance(data, Mapping):
        return convert_frame(convert_mapping(data, options))
    if isinstance(data, list) and all(isinstance(record, dict) for record in data):
        return convert_frame(pd.DataFrame(data))
    raise InputError(
        f"A {type(data).__name__} cannot be read as a log. Give a file, a DataFrame, "
        "a dict of arrays, a Mesa model or DataCollector, or a multi-agent environment."
    )
