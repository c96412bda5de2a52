"""Find the column names among the first rows of a table of text cells."""

import re

import pandas as pd
import pyarrow as pa

from influence.errors import InputError
from influence.sources.parsing.tables import rename_columns

SEARCH_ROWS = 50
NUMBER = re.compile(r"[-+]?[\d.,]*\d\.?(?:[eE][-+]?\d+)?")
RULER = re.compile(r"[-=+|:\s]*")


def apply_header(table: pa.Table) -> pa.Table:
    """Use the first full-width row as the header, skipping shorter title rows above it."""
    rows = pd.DataFrame([column[:SEARCH_ROWS].to_pylist() for column in table.columns]).T
    rows = rows.fillna("").map(str.strip)
    header = _find_header_row(rows)
    names, start = rows.iloc[header].tolist(), header + 1
    if start < len(rows) and _is_group_row(names, rows.iloc[start].tolist()):
        names, start = _join_header_rows(rows, header)
    elif header and _is_group_row(rows.iloc[header - 1].tolist(), names):
        names, start = _join_header_rows(rows, header - 1)
    if start < len(rows) and RULER.fullmatch("".join(rows.iloc[start])):
        start += 1
    return rename_columns(table.slice(start), names)


def _find_header_row(rows: pd.DataFrame) -> int:
    widths = (rows != "").sum(axis=1)
    if not widths.any():
        raise InputError("The file holds no table. Write the log again.")
    median_width = widths[widths > 0].iloc[len(widths[widths > 0]) // 2 :].median()
    # An index has no name, so the header may be one cell short, but only on the left.
    min_width = median_width - (rows.iloc[:, 0] == "")
    header = int((widths >= min_width.clip(lower=min(2, median_width))).argmax())
    # Skip full-width comments. NumPy's header also starts with "#", but numbers follow it.
    while header + 1 < len(rows) and rows.iloc[header, 0].startswith("#"):
        if any(map(NUMBER.fullmatch, rows.iloc[header + 1])):
            break
        header += 1
    return header


def _is_group_row(upper: list[str], lower: list[str]) -> bool:
    """Return whether `upper` names groups of columns, and `lower` the columns of each group."""
    groups: dict[str, list[str]] = {}
    for group, name in zip(upper, lower, strict=True):
        groups.setdefault(group, []).append(name)
    members = [names for group, names in groups.items() if group and len(names) > 1]
    if len(members) < 2 or not all(len({*names} - {""}) == len(names) for names in members):
        return False
    return all(names == members[0] for names in members) or not any(map(NUMBER.fullmatch, lower))


def _join_header_rows(rows: pd.DataFrame, header: int) -> tuple[list[str], int]:
    """Return the names of a two-row header as `group.name`, and the index of the first data row."""
    pairs = zip(rows.iloc[header], rows.iloc[header + 1], strict=True)
    names = [".".join(dict.fromkeys(filter(None, pair))) for pair in pairs]
    # pandas writes the index names in a third row.
    third_row = rows.iloc[header + 2].tolist() if header + 2 < len(rows) else []
    index_names = [cell for cell in third_row if cell]
    if 0 < len(index_names) < len(names) / 2 and not any(cell[0].isdigit() for cell in index_names):
        return [cell or name for cell, name in zip(third_row, names, strict=True)], header + 3
    return names, header + 2
