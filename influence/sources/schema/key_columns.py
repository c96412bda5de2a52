"""Find the columns that identify a row: agent, step and episode."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from influence.sources import limits
from influence.sources.options import (
    ReadOptions,
    is_conventional_name,
    is_identifier_name,
    make_missing_role_error,
    match_column_groups,
    normalize_name,
    resolve_columns,
    resolve_single_column,
    split_names,
)
from influence.sources.parsing.cells import cast_to_floats
from influence.sources.parsing.tables import UNNAMED, Table, is_text
from influence.sources.parsing.timeline import CLOCK_TIME, CLOCK_UNITS
from influence.sources.schema.layout import has_agent_rewards

_SAMPLE_ROWS = 100_000


@dataclass(frozen=True)
class KeyColumns:
    """The key columns. `step` is one column, or the parts of a date and a time of day."""

    agent: str | None
    step: list[str]
    episodes: list[str]


def find_key_columns(table: Table, options: ReadOptions, assigned: set[str]) -> KeyColumns:
    """Return the requested key columns, and infer the others among those not in `assigned`."""
    assigned = assigned | match_column_groups((options.agent, options.step, options.episode), table)
    unassigned = [column for column in table if column not in assigned]
    agent = resolve_single_column(
        "agent", options.agent, unassigned if options.agent is None else table
    )
    episodes = resolve_columns("episode", options.episode, table)
    if options.episode is None:
        episodes = [column for column in unassigned if is_conventional_name("episode", column)]
    if options.step is None:
        step = _infer_step_columns(table, unassigned)
    elif options.step not in table and len(split_names(options.step)) > 1:
        step = resolve_columns("step", options.step, table)
    else:
        step = [str(resolve_single_column("step", options.step, table))]
    if agent is None and (step or episodes) and not has_agent_rewards(table, options.reward):
        agent = _infer_agent_column(table, unassigned, [*episodes, *step])
    if options.step is None:
        # Beside a date, `hour` may also be an agent's choice. Then the date alone is a key.
        row_key = episodes if agent is None else [*episodes, agent]
        while len(step) > 1 and not is_conventional_name("step", step[-1]):
            if _compute_duplicate_fraction(table, [*row_key, *step[:-1]]):
                break
            step.pop()
    if not step and options.episode is None and len(episodes) == 1 and agent is not None:
        step, episodes = episodes, []  # a repeated one-step game: treat episodes as steps
    if not step and agent is None and not episodes and f"{UNNAMED}0" in unassigned:
        step = [f"{UNNAMED}0"]
    if not step and agent is not None:
        raise make_missing_role_error("step", table)
    return KeyColumns(agent, step, episodes)


def _infer_step_columns(table: Table, columns: list[str]) -> list[str]:
    by_name = {normalize_name(column): column for column in columns}
    date = by_name.get("date") or by_name.get("day")
    if date is None:
        return list(filter(None, [resolve_single_column("step", None, columns)]))
    clock = [column for column in columns if _holds_clock_times(column, table[column])]
    clock.sort(key=lambda column: not is_conventional_name("timestamp", column))
    clock = clock[:1] or [by_name[unit] for unit in CLOCK_UNITS if unit in by_name]
    dates = [date]
    days = cast_to_floats(table[date])
    if "month" in by_name and days is not None and days.max() <= 31:
        dates = [by_name[unit] for unit in ("year", "month") if unit in by_name] + dates
    others = [column for column in columns if column not in (*dates, *clock)]
    if (step := resolve_single_column("step", None, others)) is None:
        return [*dates, *clock]
    if is_conventional_name("timestamp", step) and cast_to_floats(table[step]) is None:
        return [step]  # a full timestamp beside its date
    return [step] if resolve_single_column("step", None, [step, date]) == step else [*dates, *clock]


def _holds_clock_times(column: str, cells: pa.Array) -> bool:
    if normalize_name(column) == "time" and (numbers := cast_to_floats(cells)) is not None:
        hours, minutes, seconds = numbers // 10_000, numbers // 100 % 100, numbers % 100
        return bool(0 < hours.max() < 24 and minutes.max() < 60 and seconds.max() < 60)
    if not is_text(cells):
        return pa.types.is_time(cells.type)
    return bool(CLOCK_TIME.fullmatch(cells[0].as_py() or ""))


def _infer_agent_column(table: Table, columns: list[str], time_columns: list[str]) -> str | None:
    """Return the column whose few values recur over the steps, and differ within each step."""
    candidates = [
        column for column in columns if column not in time_columns and _holds_names(table[column])
    ]
    named = list(filter(is_identifier_name, candidates))
    if _compute_duplicate_fraction(table, time_columns) < 0.25:
        # This is a wide table, unless the agents' timestamps differ within a step.
        return next((name for name in named if name.casefold() in ("id", "name", "who")), None)
    duplicate_fractions = {
        name: _compute_duplicate_fraction(table, [*time_columns, name]) for name in candidates
    }
    best = min(named, key=duplicate_fractions.__getitem__, default=None)
    unique = [name for name in candidates if not duplicate_fractions[name]]
    return unique[0] if len(unique) == 1 else best


def _holds_names(cells: pa.Array) -> bool:
    sample = cells[:_SAMPLE_ROWS]
    if pa.types.is_nested(sample.type) or sample.null_count > 0.99 * len(sample):
        return False
    numbers = cast_to_floats(sample)
    if numbers is not None and np.any(numbers % 1 > 0):
        return False
    return 2 <= len(pc.unique(cells).drop_null()) <= min(limits.MAX_AGENTS, len(cells) / 2)


def _compute_duplicate_fraction(table: Table, columns: Sequence[str]) -> float:
    """Return the fraction of the rows that repeat an earlier row's values in `columns`."""
    frame = pd.DataFrame({name: table[name].to_pandas() for name in columns})
    return float(frame.duplicated().mean())
