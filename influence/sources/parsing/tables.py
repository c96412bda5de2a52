"""Convert a table to flat Arrow columns with one scalar per cell."""

import json
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from influence.errors import InputError
from influence.sources import limits
from influence.sources.options import is_conventional_name
from influence.sources.parsing.objects import copy_as_plain_data

Table = dict[str, pa.Array]

SCHEMA_KEY = "influence"
UNNAMED = "Unnamed: "
_WRAPPED_NUMBER = r"\b(?:np\.[a-z]+\d+|tensor|array)\(([^()=]*?)(?:, \w+=[^()]*)?\)"
_GENERATOR = r"^(?:Generator\(|RandomState\(|<.* object at |None$)"
_VECTOR = r"^[\[(]\s*[-+.\d][-+.\deE,\s]*[\])]$"


def convert_frame(frame: pd.DataFrame) -> pa.Table:
    limits.check_table(*frame.shape)
    names = [
        ".".join(str(part) for part in name if part != "") if isinstance(name, tuple) else str(name)
        for name in frame.columns
    ]
    columns = [column for _, column in frame.items()]
    for level, name in reversed(list(enumerate(frame.index.names))):
        is_default_index = name is None and frame.index.equals(pd.RangeIndex(len(frame)))
        if name not in names and not is_default_index:
            names.insert(0, "" if name is None else str(name))
            columns.insert(0, frame.index.get_level_values(level).to_series())
    arrays = [
        _convert_column(column.map(_format_seed) if _holds_seed_objects(name, column) else column)
        for name, column in zip(names, columns, strict=True)
    ]
    table = rename_columns(pa.table(arrays, names), names)
    schema = frame.attrs.get(SCHEMA_KEY)
    return table.replace_schema_metadata({SCHEMA_KEY: json.dumps(schema)} if schema else None)


def _holds_seed_objects(name: str, column: pd.Series) -> bool:
    return column.dtype == object and is_conventional_name("seed", name)


def _format_seed(seed: object) -> str | None:
    """Return a text that is equal only for seeds that produce the same random draws."""
    if isinstance(seed, np.random.SeedSequence):
        seed = [*np.ravel(seed.entropy or 0), *seed.spawn_key]
    if isinstance(seed, np.ndarray | list | tuple):
        return str(np.ravel(seed).tolist())
    return None if seed is None or seed != seed else str(seed)


def _convert_column(column: pd.Series) -> pa.Array:
    column = _convert_extension_dtype(column)
    is_object = column.dtype == object
    has_sets = is_object and any(isinstance(value, Set) for value in column.dropna().iloc[:100])
    if not has_sets and (cells := _convert_to_arrow(column)) is not None:
        return cells
    if is_object:
        column = pd.Series(_expand_sets(list(map(copy_as_plain_data, column))), dtype=object)
        if (cells := _convert_to_arrow(column)) is not None:
            return cells
    # The values have mixed or unknown types, so their texts become labels.
    return pa.array(column.astype(object).map(str, na_action="ignore"), from_pandas=True)


def _convert_to_arrow(column: pd.Series) -> pa.Array | None:
    try:
        cells = pa.array(column, from_pandas=True)
    except pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError:
        return None
    return None if isinstance(cells.type, pa.BaseExtensionType) else cells


def _convert_extension_dtype(column: pd.Series) -> pd.Series:
    """Convert the dtypes that have no plain Arrow equivalent."""
    dtype = column.dtype
    if isinstance(dtype, pd.SparseDtype):
        return column.sparse.to_dense()
    if isinstance(dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if isinstance(dtype, pd.IntervalDtype):
        return _convert_extension_dtype(column.astype("category").cat.as_ordered())
    if isinstance(dtype, pd.CategoricalDtype):
        if isinstance(dtype.categories, pd.IntervalIndex):
            return column.cat.rename_categories(
                [f"{i.left} to {i.right}" for i in dtype.categories]
            )
        if dtype.categories.dtype.kind not in "iufb" and dtype.categories.inferred_type != "string":
            return _convert_extension_dtype(pd.Series(column.tolist()))
    elif dtype.kind == "c":
        return pd.Series([[value.real, value.imag] for value in column])
    elif isinstance(dtype, np.dtype) and dtype.kind == "f":
        return column if dtype.itemsize == 4 else column.astype(float)
    elif not getattr(dtype, "isnative", True):
        return column.astype(dtype.newbyteorder("="))
    return column


def _expand_sets(values: list[Any]) -> list[Any]:
    """Convert a column of sets to one membership flag per member, or else to labels."""
    sets = {value for value in values if isinstance(value, frozenset)}
    if not sets:
        return values
    members = sorted(frozenset().union(*sets))
    if len(members) <= limits.MAX_COMPONENTS and max(map(len, sets)) > 1:
        converted: dict[Any, Any] = {
            items: {member: member in items for member in members} for items in sets
        }
    else:
        converted = {items: "{" + ", ".join(sorted(items)) + "}" for items in sets}
    return [converted[value] if isinstance(value, frozenset) else value for value in values]


def rename_columns(table: pa.Table, names: Sequence[str]) -> pa.Table:
    """Rename the columns to the normalised `names`. Empty names become `Unnamed: N`."""
    names = [
        unicodedata.normalize("NFC", name).strip() or f"{UNNAMED}{index}"
        for index, name in enumerate(names)
    ]
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{count} columns are called {name!r}. Use unique column names.")
    return table.rename_columns(names)


def is_text(cells: pa.Array) -> bool:
    return cells.type in (pa.string(), pa.large_string())


def flatten_columns(table: pa.Table) -> dict[str, pa.Array]:
    """Return the columns with structs and lists expanded, blanks null, and empty rows dropped."""
    columns = {
        name: cells
        for pair in zip(table.column_names, table.columns, strict=True)
        for name, cells in _flatten_column(*pair)
    }
    if columns and all(cells.null_count for cells in columns.values()):
        filled = reduce(pc.or_, (cells.is_valid() for cells in columns.values()))
        columns = {name: cells.filter(filled) for name, cells in columns.items()}
    if not any(map(len, columns.values())):
        raise InputError("The log has no rows. Give one row per step, or per agent and step.")
    return {
        name: cells
        for name, cells in columns.items()
        if cells.null_count < len(cells) or not name.startswith(UNNAMED)
    }


def _flatten_column(name: str, cells: pa.ChunkedArray) -> Iterator[tuple[str, pa.ChunkedArray]]:
    cells = _convert_arrow_type(name, cells)
    if is_conventional_name("seed", name) and (is_text(cells) or _get_max_list_length(cells)):
        yield name, _convert_seeds(cells)
        return
    if is_text(cells):
        cells = _parse_vectors(_unwrap_numbers(_trim_whitespace(cells)))
    if pa.types.is_struct(cells.type):
        for field, child in zip(cells.type, cells.flatten(), strict=True):
            yield from _flatten_column(f"{name}.{field.name}", child)
    elif 0 < (width := _get_max_list_length(cells)) <= limits.MAX_LEVELS:
        limits.check_table(len(cells), width)
        padded = pc.list_slice(cells, 0, width, return_fixed_size_list=True)
        for index in range(width):
            yield from _flatten_column(
                name + f"[{index}]" * (width > 1), pc.list_element(padded, index)
            )
    else:
        yield name, cells


def _convert_arrow_type(name: str, cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Decode non-text categories and byte strings. Convert decimals and durations to floats."""
    data_type = cells.type
    if pa.types.is_dictionary(data_type) and not data_type.ordered:
        is_label = data_type.value_type in (pa.string(), pa.large_string())
        return cells if is_label else _convert_arrow_type(name, cells.cast(data_type.value_type))
    if data_type == pa.list_(pa.null()):  # every list is empty
        return pa.chunked_array([pa.nulls(len(cells))])
    if pa.types.is_decimal(data_type) and data_type.scale:
        return cells.cast(pa.float64())
    if pa.types.is_duration(data_type) and not is_conventional_name("step", name):
        return pa.chunked_array([pa.array(cells.to_pandas().dt.total_seconds())])
    if data_type in (pa.string_view(), pa.binary(), pa.large_binary()):
        with suppress(pa.ArrowInvalid):  # not UTF-8
            return cells.cast(pa.large_string())
    return cells


def _convert_seeds(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return one label per seed. A generator's text does not identify its draws, so it is null."""
    if not is_text(cells):
        cells = pc.binary_join(cells.cast(pa.list_(pa.string())), "|")
    cells = _trim_whitespace(cells)
    return pc.if_else(pc.match_substring_regex(cells, _GENERATOR), None, cells)


def _trim_whitespace(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Strip whitespace from the cells, without copying unchanged chunks."""
    chunks = []
    for chunk in text.chunks:
        trimmed = pc.utf8_trim(chunk, " \t\r\n\0\N{NO-BREAK SPACE}")
        if pc.any(blank := pc.equal(trimmed, "")).as_py():
            trimmed = pc.if_else(blank, None, trimmed)
        chunks.append(chunk if trimmed.equals(chunk) else trimmed)
    return pa.chunked_array(chunks, text.type)


def _unwrap_numbers(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Extract the numbers from NumPy and PyTorch reprs, such as `np.float64(0.5)`."""
    if not pc.any(pc.match_substring_regex(text[:1000], _WRAPPED_NUMBER)).as_py():
        return text
    return pc.replace_substring_regex(text, _WRAPPED_NUMBER, r"\1")


def _parse_vectors(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert `text` to lists if all cells are printed vectors, such as `(1, 2)` or `[0.1 0.2]`."""
    for sample in (text[:100], text):
        if not pc.all(pc.match_substring_regex(sample, _VECTOR), min_count=0).as_py():
            return text
    if text.null_count == len(text):
        return text
    return pc.split_pattern_regex(pc.utf8_trim(text, "[](), "), r"[,\s]+")


def _get_max_list_length(cells: pa.ChunkedArray) -> int:
    list_types = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
    return isinstance(cells.type, list_types) and (pc.max(pc.list_value_length(cells)).as_py() or 0)
