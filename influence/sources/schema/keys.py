"""Read the key columns that identify a row: agent, step and episode."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from influence.errors import InputError
from influence.log import Name
from influence.sources import limits
from influence.sources.options import (
    ReadOptions,
    is_conventional_name,
    make_missing_role_error,
    match_column_groups,
    match_columns,
    split_names,
)
from influence.sources.parsing.cells import Cells, cast_to_floats, parse_names
from influence.sources.parsing.tables import UNNAMED, Table
from influence.sources.parsing.timeline import (
    IntArray,
    Timeline,
    build_timeline,
    read_date_and_time,
    read_times,
)
from influence.sources.schema.key_columns import KeyColumns, find_key_columns
from influence.sources.schema.layout import Layout, build_long_layout, infer_wide_layout
from influence.sources.schema.partial_rows import ConflictingRowsError, fill_grouped_key, merge_rows


@dataclass(frozen=True)
class Keys:
    """The mapping from table cells to the Log, and how each key column was interpreted.

    `table` is the source table with the cells that grouped or repeated rows omit filled in.
    """

    table: Table
    layout: Layout
    timeline: Timeline
    episode: IntArray | None
    notes: dict[str, str]


def read_keys(
    table: Table, options: ReadOptions, schema_fields: Collection[tuple[str, Name]]
) -> Keys:
    """Read the keys. `schema_fields` are the (field, agent) pairs stored by `Log.to_frame`."""
    non_key_options = (
        options.reward,
        options.config,
        options.state,
        options.outcome,
        options.ignore,
    )
    assigned = match_column_groups(non_key_options, table)
    columns = find_key_columns(table, options, assigned | {field for field, _ in schema_fields})
    agent, step, episodes = columns.agent, columns.step, columns.episodes
    key_columns = [*step, *episodes, *([] if agent is None else [agent])]
    # A step spans two rows or more. An agent or an episode spans many.
    table = table | {
        column: fill_grouped_key(table[column], 0.4 if column in step else 0.9)
        for column in key_columns
    }
    value_columns = [column for column in table if column not in key_columns]
    agent_indices = None
    if agent is None:
        shared = match_column_groups((options.state, options.ignore), table) | {
            options.reward or ""
        }
        has_step = bool(step) and not step[0].startswith(UNNAMED)
        values = {column: table[column] for column in value_columns}
        layout = infer_wide_layout(values, options.reward, shared, has_step=has_step)
        if layout is None:
            raise make_missing_role_error(
                "agent", table, ", or name the columns like cam1.pan, cam1.reward"
            )
    else:
        agent_indices, agents = _parse_agents(table, agent, options)
        if len(agents) < 2 and not schema_fields:
            raise InputError(
                f"Column {agent!r} (--agent) names one agent. At least two are required."
            )
        schema_names = {str(name): name for _, name in schema_fields}
        layout = build_long_layout(
            value_columns, agent_indices, [schema_names.get(str(name), name) for name in agents]
        )
    episode, labels = _parse_episodes(table, episodes, options)
    times, unit = _read_step_columns(table, step, options.decimal)
    timeline = build_timeline(
        ",".join(step), times, unit, episode, agent_indices, unit_steps=bool(schema_fields)
    )
    filled_count = len(times) * (len(layout.rows) if agent is None else 1)
    limits.check_grid(len(layout.rows), len(timeline.step), filled_count, 1)
    notes = {} if agent is None else {agent: "agent"}
    notes |= dict.fromkeys(step, timeline.note) | dict.fromkeys(episodes, "episode")
    if _has_duplicates(layout, timeline):
        ignored = match_column_groups([options.ignore], table)
        compared = [name for name in value_columns if name not in ignored]
        table, is_first = _merge_duplicates(table, compared, columns, timeline, agent_indices)
        rows = {
            name: np.flatnonzero(is_first) if indices is None else indices[is_first[indices]]
            for name, indices in layout.rows.items()
        }
        layout = replace(layout, rows=dict(rows))
        notes["(repeated rows)"] = (
            f"{np.sum(~is_first):,} merged with a row of the same agent and step"
        )
    return Keys(table, layout, timeline, labels[timeline.episode] if episodes else None, notes)


def _read_step_columns(
    table: Table, columns: list[str], decimal: str | None
) -> tuple[NDArray[np.float64], str]:
    if not columns:
        return np.arange(len(next(iter(table.values()))), dtype=float), ""
    parts = [Cells(column, table[column]) for column in columns]
    if len(parts) == 1:
        times, unit = read_times(parts[0], decimal)
    else:
        times, unit = read_date_and_time(parts, decimal), " s"
    _reject_empty(table, columns[0], ~np.isfinite(times))
    return times, unit


def _reject_empty(table: Table, column: str, empty: NDArray[np.bool_]) -> None:
    if empty.any():
        row = [cells[int(empty.argmax())].as_py() for cells in table.values()]
        preview = ", ".join(str(cell)[:20] for cell in row[:8] if cell is not None)
        Cells(column, table[column]).reject_invalid(
            empty, f"which reads: {preview}. Fill it in, or delete the row if it is not a step."
        )


def _parse_key_column(
    table: Table, column: str, options: ReadOptions
) -> tuple[IntArray, list[str | int]]:
    cells = Cells(column, table[column])
    literal = any(match_columns(item, [column]) for item in split_names(options.nominal))
    return parse_names(cells, literal=literal)


def _parse_agents(table: Table, column: str, options: ReadOptions) -> tuple[IntArray, list[Name]]:
    if not pa.types.is_nested(table[column].type):
        limits.check_agents(len(table[column].unique()))
    agent_indices, agents = _parse_key_column(table, column, options)
    lacks_agent = agent_indices < 0
    # Mesa's batch_run writes a row without an agent, or a reward, for a step that has none.
    rewards = [
        name for name in table if name == options.reward or is_conventional_name("reward", name)
    ]
    if lacks_agent.any():
        lacks_reward = [np.asarray(table[name].is_null(nan_is_null=True)) for name in rewards]
        _reject_empty(table, column, lacks_agent & ~np.all(lacks_reward or False, axis=0))
    return np.where(lacks_agent, len(agents), agent_indices), agents


def _parse_episodes(
    table: Table, columns: list[str], options: ReadOptions
) -> tuple[IntArray, IntArray]:
    """Return each row's episode index, and the episode numbers (as logged, if integers)."""
    episode = np.zeros(len(next(iter(table.values()))), dtype=np.int32)
    episode_names: list[str | int] = []
    for column in columns:
        indices, episode_names = _parse_key_column(table, column, options)
        _reject_empty(table, column, indices < 0)
        episode = pd.factorize(episode * np.int64(len(episode_names)) + indices, sort=True)[0]
    has_integer_names = len(columns) == 1 and all(
        isinstance(name, int) and abs(name) < 2**62 for name in episode_names
    )
    return episode, np.array(episode_names) if has_integer_names else np.arange(episode.max() + 1)


def _has_duplicates(layout: Layout, timeline: Timeline) -> bool:
    for rows in layout.rows.values():
        if rows is None:
            return len(timeline.row) > len(timeline.step)
        if np.bincount(timeline.row[rows]).max() > 1:
            return True
    return False


def _merge_duplicates(
    table: Table,
    value_columns: list[str],
    key_columns: KeyColumns,
    timeline: Timeline,
    agent_indices: IntArray | None,
) -> tuple[Table, NDArray[np.bool_]]:
    """Return `table` with each agent's rows of a step merged, and a mask of the first rows."""
    keys = timeline.row.astype(np.int64) * (limits.MAX_AGENTS + 1)
    group_indices = pd.factorize(keys if agent_indices is None else keys + agent_indices)[0]
    compared = [
        name
        for name in value_columns
        if not (
            name.startswith(UNNAMED)
            or is_conventional_name("timestamp", name)
            or is_row_index(table[name])
        )
    ]
    try:
        merged = table | merge_rows(table, compared, group_indices)
    except ConflictingRowsError as conflict:
        key = " and ".join(
            f"{table[name][int(conflict.first_row)].as_py()} in column {name!r}"
            for name in (*key_columns.step, key_columns.agent)
            if name is not None
        )
        raise InputError(
            f"Data rows {conflict.first_row + 1} and {conflict.second_row + 1} are duplicates: "
            f"both hold {key}, but they differ in {conflict.column!r}. "
            "If the log has several runs, name the column that identifies them with --episode; "
            "if the step or the agent is another column, name it with --step or --agent; else "
            "delete one of the rows."
        ) from None
    return merged, ~pd.Index(group_indices).duplicated()


def is_row_index(cells: pa.Array) -> bool:
    """Return whether `cells` only number the table's rows, possibly shuffled."""
    sample = cast_to_floats(cells[:1000])
    if (
        sample is None
        or len(sample) < 20
        or len(np.unique(sample)) < len(sample)
        or np.any(sample % 1)
    ):
        return False
    values = cast_to_floats(cells)
    return values is not None and bool(
        np.all(np.diff(values) > 0) or np.all(np.diff(np.sort(values)) == 1)
    )
