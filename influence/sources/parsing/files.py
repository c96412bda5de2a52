"""Read a file as an Arrow table. CSV cells stay text until the `cells` module parses them."""

import glob
import json
import re
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from influence.errors import InputError, get_entry
from influence.sources import limits
from influence.sources.options import ReadOptions
from influence.sources.parsing.arrays import convert_mapping
from influence.sources.parsing.cells import format_label
from influence.sources.parsing.encoding import open_as_utf8
from influence.sources.parsing.headers import apply_header
from influence.sources.parsing.netlogo import convert_behaviorspace, is_behaviorspace
from influence.sources.parsing.tables import UNNAMED, convert_frame, rename_columns
from influence.sources.parsing.whitespace import convert_to_csv, is_space_separated

ENCODING_KEY = b"encoding"
_LENIENT_CSV = {"header": False, "null_padding": True, "strict_mode": False, "parallel": False}
_CSV_OPTIONS = {"quote": '"', "escape": '"', "comment": "", **_LENIENT_CSV}


def read_file(path: Path, options: ReadOptions) -> pa.Table:
    if not path.is_file():
        problem = "is a directory" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {problem}. Give a CSV, TSV, Parquet, xlsx, npz or JSON file.")
    if not path.stat().st_size:
        raise InputError(f"{path} is empty. Write the log again.")
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".zip", ".bz2", ".xz", ".zst", ".7z", ".tar"):
        raise InputError(f"{path} is an archive. Unpack it; only .gz compression is supported.")
    if suffix in (".parquet", ".pq"):
        return _read_parquet(path)
    if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
        return apply_header(_read_sheet(path, options.sheet))
    if suffix == ".npz":
        return convert_frame(convert_mapping(_read_arrays(path), options))
    is_json = suffix in (".jsonl", ".ndjson", ".json")
    with open_as_utf8(path, options.encoding) as (utf8_path, encoding):
        table = (_read_json if is_json else _read_csv)(utf8_path, str(path), options)
    if options.encoding is None and not encoding.startswith(("ascii", "utf")):
        return table.replace_schema_metadata({ENCODING_KEY: encoding})
    return table


@contextmanager
def _open_database(file_name: str, format_name: str) -> Iterator[Any]:
    import duckdb

    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            database.execute("SET enable_progress_bar = false")
            yield database
    except duckdb.OutOfMemoryException as error:
        raise MemoryError from error
    except (duckdb.Error, UnicodeDecodeError) as error:
        cause = " ".join(re.split("Possible|LINE 1", str(error))[0].split())[:300]
        raise InputError(
            f"{file_name} cannot be read as {format_name}: {cause} "
            "Correct it, or name its encoding with --encoding."
        ) from error


def _build_reader_call(function: str, path: Path, **options: Any) -> tuple[str, dict[str, Any]]:
    """Return the SQL and the parameters of a DuckDB reader for `path`, with globbing escaped."""
    compression = "gzip" if path.suffix.lower() == ".gz" else "uncompressed"
    options |= {"compression": compression, "hive_partitioning": False}
    arguments = ", ".join(f"{name}=${name}" for name in options)
    return f"{function}($path, {arguments})", {"path": glob.escape(str(path.resolve())), **options}


def _fetch_table(
    database: Any, expressions: list[str], source: str, parameters: dict[str, Any]
) -> pa.Table:
    """Check the row count, which needs no memory, and then load the table."""
    limited_query = f"FROM {source} LIMIT {limits.get_max_rows(len(expressions)) + 1}"
    [(row_count,)] = database.execute(
        f"SELECT count(*) FROM ({limited_query})", parameters
    ).fetchall()
    limits.check_table(row_count, len(expressions))
    return pa.table(
        database.sql(f"SELECT {', '.join(expressions)} FROM {source}", params=parameters)
    )


def _read_json(path: Path, file_name: str, options: ReadOptions) -> pa.Table:
    with _open_database(file_name, "JSON Lines") as database:
        table = _read_json_columns(database, path)
        if table is not None and len(table) != 1:
            return table
        source, parameters = _build_reader_call("read_json_objects", path, format="auto")
        texts = _fetch_table(database, ["json"], source, parameters)[0].to_pylist()
    records = [json.loads(text, strict=False) for text in texts]
    if not all(isinstance(record, dict) for record in records):
        raise InputError(f"{file_name} holds a value that is not a JSON object. Remove it.")
    if len(records) > 1:
        return convert_frame(pd.DataFrame(records))
    if not records or not all(isinstance(values, list) for values in records[0].values()):
        raise InputError(
            f"{file_name} holds a single record. Write one per row: in pandas, "
            "to_json(orient='records', lines=True)."
        )
    return convert_frame(convert_mapping(records[0], options))


def _read_json_columns(database: Any, path: Path) -> pa.Table | None:
    """Return the table, or None if keys differ only in letter case, which DuckDB ignores."""
    import duckdb

    full_scan = {"sample_size": -1, "map_inference_threshold": -1, "field_appearance_threshold": 0}
    source, parameters = _build_reader_call("read_json", path, **full_scan)
    try:
        columns = database.execute(f"DESCRIBE FROM {source}", parameters).fetchall()
    except duckdb.NotImplementedException:  # such keys in a nested object
        return None
    inferred_types = ("DATE", "TIME", "UUID")  # read as text, to be parsed as in other formats
    types = {
        name: "VARCHAR" if sql_type.startswith(inferred_types) else sql_type
        for name, sql_type, *_ in columns
    }
    # At the top level, DuckDB renames the second key from `V` to `V_1`.
    stems = {match[1] for name in types if (match := re.fullmatch(r"(.*)_\d+", name))}
    if {stem.lower() for stem in stems - types.keys()} & {name.lower() for name in types}:
        return None
    source, parameters = _build_reader_call("read_json", path, columns=types)
    # A key with values of several types would keep the quotes around its texts.
    expressions = [
        f"#{position}" + " ->> '$'" * (sql_type == "JSON")
        for position, sql_type in enumerate(types.values(), 1)
    ]
    return rename_columns(_fetch_table(database, expressions, source, parameters), list(types))


def _read_csv(path: Path, file_name: str, options: ReadOptions) -> pa.Table:
    with _open_database(file_name, "CSV") as database:
        delimiter, width = _sniff_csv(database, path)
        if is_space_separated(path, delimiter):
            with tempfile.TemporaryDirectory() as directory:
                converted = Path(directory, "converted")
                width = convert_to_csv(path, converted)
                table = _read_cells(database, converted, ",", width)
            return rename_columns(table[1:], [cells[0].as_py() or "" for cells in table.columns])
        table = _read_cells(database, path, delimiter, width)
    if is_behaviorspace(table):
        return convert_behaviorspace(table, options)
    table = apply_header(table)
    for name in takewhile(lambda name: name.startswith(UNNAMED), reversed(table.column_names)):
        filled = pc.not_equal(pc.utf8_trim_whitespace(table[name]), "")
        if (row := pc.index(filled, True).as_py()) >= 0:
            raise InputError(
                f"Data row {row + 1} of {file_name} has more cells than the header has names. "
                f"Put quotation marks around cells that hold a {delimiter!r}, or name the column."
            )
    return table


def _sniff_csv(database: Any, path: Path) -> tuple[str, int]:
    """Return the delimiter and the number of columns."""
    source, parameters = _build_reader_call("sniff_csv", path, all_varchar=True, **_CSV_OPTIONS)
    return database.execute(f"SELECT Delimiter, len(Columns) FROM {source}", parameters).fetchone()


def _read_cells(database: Any, path: Path, delimiter: str, width: int) -> pa.Table:
    # An extra column detects rows with too many cells.
    types = {f"c{index}": "VARCHAR" for index in range(width + 1)}
    options = {**_CSV_OPTIONS, "auto_detect": False, "delim": delimiter, "columns": types}
    return _fetch_table(database, list(types), *_build_reader_call("read_csv", path, **options))


def _read_arrays(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            byte_count = sum(member.file_size for member in archive.infolist())
        limits.check_bytes(byte_count)
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except InputError:
        raise
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} cannot be read as npz: {error}. Save arrays of numbers or strings with "
            "numpy.savez."
        ) from error


def _read_parquet(path: Path) -> pa.Table:
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            limits.check_table(file.metadata.num_rows, file.metadata.num_columns)
            table = file.read()
    except (pa.ArrowInvalid, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error} Write it again.") from error
    # pandas restores the index and the attributes that it wrote.
    return convert_frame(table.to_pandas()) if table.schema.pandas_metadata else table


def _read_sheet(path: Path, requested_sheet: str | None) -> pa.Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as workbook:
            has_merges = path.suffix.lower() != ".ods"
            sheets = {
                name: workbook.get_sheet_by_name(name, load_merged_cells=has_merges)
                for name in workbook.sheet_names
            }
    except CalamineError as error:
        raise InputError(f"{path} cannot be read as a workbook: {error}. Save it again.") from error
    if requested_sheet is None:
        sizes = {name: sheet.height * sheet.width for name, sheet in sheets.items()}
        requested_sheet, *others = (
            name for name in sizes if sizes[name] >= max(sizes.values()) / 10
        )
        if others:
            raise InputError(
                f"Both sheet {requested_sheet!r} and sheet {others[0]!r} hold a table. "
                "Name one with --sheet."
            )
    sheet = get_entry("--sheet", requested_sheet, sheets)
    rows = [list(map(format_label, row)) for row in sheet.to_python(skip_empty_area=False)]
    cells = _fill_merged_cells(
        np.array(rows, dtype=object, ndmin=2), sheet.merged_cell_ranges or []
    )
    return pa.table(
        {str(index): pa.array(column, pa.string()) for index, column in enumerate(cells.T)}
    )


def _fill_merged_cells(cells: NDArray[Any], merged_ranges: list[Any]) -> NDArray[Any]:
    """Copy the value of each merged range to all its cells, unless it is a title."""
    is_title_row = (cells != "").sum(axis=1) == 1
    for (top, left), (bottom, right) in merged_ranges:
        if top < len(cells) and left < cells.shape[1] and not is_title_row[top]:
            cells[top : bottom + 1, left : right + 1] = cells[top, left]
    return cells
