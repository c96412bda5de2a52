"""Complete rows that omit cells: grouped keys, and several rows for one agent and step."""

from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from influence.sources.parsing.tables import Table, is_text
from influence.sources.parsing.timeline import IntArray


class ConflictingRowsError(Exception):
    """Two rows with the same key have different values in `column`."""

    def __init__(self, first_row: int, second_row: int, column: str) -> None:
        self.first_row, self.second_row, self.column = first_row, second_row, column


def fill_grouped_key(cells: pa.Array, min_empty_fraction: float) -> pa.Array:
    """Fill down a key that is written only in the first row of each group, as in merged cells."""
    if cells.null_count < min_empty_fraction * len(cells) or not cells[0].is_valid:
        return cells
    source_rows = np.where(np.asarray(cells.is_valid()), np.arange(len(cells)), 0)
    return cells.take(np.maximum.accumulate(source_rows))


def merge_rows(table: Table, columns: Collection[str], group_indices: IntArray) -> Table:
    """Return `columns` with each empty cell filled from another row of its group.

    Args:
        table: The columns by name.
        columns: The columns in which the rows of a group must agree.
        group_indices: Each row's group, numbered from 0.

    Returns:
        The filled columns, with unchanged length and order.

    Raises:
        ConflictingRowsError: If two filled cells of a group differ.
    """
    merged = {}
    for column in columns:
        cells = table[column]
        if pa.types.is_nested(cells.type) or pa.types.is_null(cells.type):
            continue
        is_empty = pc.is_null(cells, nan_is_null=True)
        if is_text(cells):
            is_empty = pc.or_(is_empty, pc.is_in(cells, pa.array(["NA", "NaN", "nan"])))
        filled_rows = np.flatnonzero(~np.asarray(is_empty))
        first_filled = np.full(group_indices.max() + 1, -1)
        first_filled[group_indices[filled_rows][::-1]] = filled_rows[::-1]
        source_rows = first_filled[group_indices]
        codes = pd.factorize(cells.to_pandas())[0]
        conflicts = filled_rows[codes[filled_rows] != codes[source_rows[filled_rows]]]
        if len(conflicts):
            raise ConflictingRowsError(source_rows[conflicts[0]], conflicts[0], column)
        merged[column] = cells.take(np.where(source_rows < 0, np.arange(len(cells)), source_rows))
    return merged
