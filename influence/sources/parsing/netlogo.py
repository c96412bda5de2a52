"""Convert the table output of NetLogo's BehaviorSpace to a wide or long table."""

import re

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from influence.errors import InputError
from influence.sources import limits
from influence.sources.options import ReadOptions, match_column_groups, normalize_name
from influence.sources.parsing.tables import convert_frame, rename_columns

_RUN, _STEP = "[run number]", "[step]"
_SINGLE_AGENT = re.compile(r"\[\s*([^\[\]]+?)\s*\] of \(?([\w-]+ \d+)\)?")
_SORTED_AGENTS = re.compile(r"\(?map .*\[\s*([^\[\]]+?)\s*\] of .*\bsort\b.*|\(?map .*\bsort\b.*")
_AGENT_RECORDS = re.compile(r"\[\s*\(?list ([^\[\]()]*\bwho\b[^\[\]()]*)\)?\s*\] of .+")
_UNSORTED_AGENTS = re.compile(r"\[\s*([^\[\]]+?)\s*\] of (.+)")
_ITEM = r'"[^"]*"|[^\s\[\]]+'


def is_behaviorspace(table: pa.Table) -> bool:
    return len(table) > 0 and str(table[0][0].as_py()).startswith("BehaviorSpace results")


def convert_behaviorspace(table: pa.Table, options: ReadOptions) -> pa.Table:
    """Return the rows below the preamble, with reporters renamed to agents and fields."""
    header = pc.index(table[0], _RUN).as_py()
    names = [column[max(header, 0)].as_py() or "" for column in table.columns]
    if _STEP not in names:
        raise InputError(
            f"This BehaviorSpace file has no {_STEP} column. Run the experiment with "
            '"Table output", and measure runs at every step.'
        )
    table = rename_columns(table.slice(header + 1), names)
    ignored = match_column_groups([options.ignore], table.column_names)
    columns = {}
    for name, cells in zip(table.column_names, table.columns, strict=True):
        if name in ignored:
            columns[name] = cells
        elif match := _AGENT_RECORDS.fullmatch(name):
            return _expand_records(table, name, match[1].split())
        elif match := _SINGLE_AGENT.fullmatch(name):
            columns[f"{match[2]}.{match[1]}"] = cells
        elif pc.all(pc.starts_with(cells, "[")).as_py():
            columns[_get_list_name(name)] = _parse_lists(cells)
        elif cells.null_count < len(cells):
            columns[name] = cells
    return pa.table(columns)


def _get_list_name(reporter: str) -> str:
    if match := _SORTED_AGENTS.fullmatch(reporter):
        return match[1] or normalize_name(reporter)
    if match := _UNSORTED_AGENTS.fullmatch(reporter):
        raise InputError(
            f"NetLogo lists the agents of {reporter!r} in a new random order at each step. Report "
            f"'map [t -> [{match[1]}] of t] sort {match[2]}', or name the column in --ignore."
        )
    return reporter


def _parse_lists(cells: pa.ChunkedArray) -> pa.Array:
    items = cells.to_pandas().fillna("").str.findall(_ITEM)
    return pa.array([[item.strip('"') for item in row] for row in items], pa.list_(pa.string()))


def _expand_records(table: pa.Table, column: str, fields: list[str]) -> pa.Table:
    """Return one row per record of a reporter like `[(list who move payoff)] of turtles`."""
    limits.check_table(pc.sum(pc.count_substring(table[column], "[")).as_py(), len(fields))
    frame = table.to_pandas()
    records = frame.pop(column).str.findall(r"\[([^\[\]]+)\]").explode().dropna()
    items = records.str.findall(_ITEM)
    if (items.map(len) != len(fields)).any():
        raise InputError(f"A record in {column!r} lacks one of {fields}. Report single values.")
    values = pd.DataFrame(items.tolist(), items.index, fields).map(lambda item: item.strip('"'))
    frame = frame.rename(columns={field: f"{field} (model)" for field in fields})
    return convert_frame(frame.join(values, how="inner").reset_index(drop=True))
