"""Convert a text table whose cells are separated or aligned by spaces to CSV."""

import csv
import re
import statistics
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from influence.errors import InputError
from influence.sources import limits
from influence.sources.parsing.encoding import open_file
from influence.sources.parsing.headers import NUMBER, RULER, SEARCH_ROWS

Splitter = Callable[[str], list[str]]

_TOKEN = r'"(?:[^"]|"")*"(?!\S)|\[[^\]]*\](?!\S)|\([^)]*\)(?!\S)|[^ \t]+'
_TIMESTAMP = r"\d+[-/.]\d+[-/.]\d+ \d+:\d\S*(?: [AP]M\b)?"
_split_tokens: Splitter = re.compile(_TOKEN).findall
_split_tokens_and_timestamps: Splitter = re.compile(f"{_TIMESTAMP}|{_TOKEN}").findall


def is_space_separated(path: Path, delimiter: str) -> bool:
    """Return whether spaces separate the cells, and not the sniffed `delimiter`."""
    lines = [line for _, line in islice(_iter_lines(path), SEARCH_ROWS)]
    data_lines = lines[len(lines) // 2 :]
    delimiter_counts = [line.count(delimiter) for line in data_lines]
    if np.count_nonzero(delimiter_counts) < len(data_lines) / 2:
        return True
    if delimiter == "\t":  # a varying number of tabs may align the columns
        widths = {len(_split_tokens(line)) for line in data_lines}
        return len(widths) == 1 < len(set(delimiter_counts)) and "\t\t" in "".join(data_lines)
    # A comma may also be a decimal mark or part of a vector. Then the header has none.
    header = _find_header(lines)
    if delimiter != "," or header is None or delimiter in lines[header]:
        return False
    tokens = _split_tokens(lines[-1])
    return len(tokens) > 2 and not any(token.endswith(delimiter) for token in tokens)


def convert_to_csv(path: Path, target: Path) -> int:
    """Write `target` with the first splitter that fits every line. Return the column count."""
    sample = list(islice(_iter_lines(path), SEARCH_ROWS))
    header_index = _find_header([line for _, line in sample])
    if header_index is None or len(sample) == header_index + 1:
        raise InputError(
            "The file has no header with rows below it. Name the columns in the first line, "
            "and separate cells by commas, semicolons, tabs or spaces."
        )
    header = re.sub(r"^[#%]", " ", sample[header_index][1])  # NumPy comments its header out
    if len(index_names := sample[header_index + 1][1].rstrip()) < len(header) - len(
        header.lstrip()
    ):
        header = index_names + header[len(index_names) :]  # pandas prints them one line lower
        header_index += 1

    def iter_rows() -> Iterator[tuple[int, str]]:
        rows = islice(_iter_lines(path), header_index + 1, None)
        return (row for row in rows if not row[1].startswith("#"))

    mismatches = []
    for names, split_line in _iter_splitters(header, iter_rows):
        if (mismatch := _write_rows(target, names, split_line, iter_rows())) is None:
            return len(names)
        mismatches.append(mismatch)
    line_number, line = max(mismatches)
    raise InputError(
        f"Line {line_number} does not have one cell per column name: {line[:80]!r}. "
        "Put quotation marks around cells that hold a space, and write NA for empty cells."
    )


def _iter_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the lines with their numbers, except blank lines and rulers."""
    with open_file(path, "rt", "utf-8-sig") as file:
        for line_number, line in enumerate(file, 1):
            if not RULER.fullmatch(line):
                yield line_number, line.rstrip("\n").replace("\N{NO-BREAK SPACE}", " ")


def _find_header(lines: list[str]) -> int | None:
    """Return the index of the line without numbers that best matches the width of the table."""
    rows = [_split_tokens(line.lstrip("#%")) for line in lines]
    width = statistics.median(map(len, rows[len(rows) // 2 :])) if rows else 0
    candidates = [
        index
        for index, tokens in enumerate(rows)
        if len(tokens) > 1 and not any(NUMBER.fullmatch(token.strip('"')) for token in tokens)
    ]
    # A title can be as wide as the header, but it precedes the header.
    nearest = min(
        candidates, key=lambda index: (abs(len(rows[index]) - width) > 2, -index), default=None
    )
    if nearest is None:
        return None
    if nearest - 1 in candidates and lines[nearest - 1][: len(lines[nearest].rstrip())].isspace():
        return nearest - 1
    return lines.index(lines[nearest])


def _iter_splitters(
    header: str, iter_rows: Callable[[], Iterator[tuple[int, str]]]
) -> Iterator[tuple[list[str], Splitter]]:
    """Yield pairs of column names and a line splitter, from the strictest to the most lenient."""
    names = _split_tokens(header)
    yield names, _split_tokens_and_timestamps
    yield names, _split_tokens
    sample = [line for _, line in islice(iter_rows(), 1000)]
    if len({_split_tokens(line)[0] for line in sample}) == len(sample):  # row names, as from R
        yield ["", *names], _split_tokens_and_timestamps
    if "  " not in header.strip():  # two adjacent spaces enclose an empty cell
        yield _split_single_spaces(header), _split_single_spaces
    slices = _find_aligned_columns(header, (line for _, line in iter_rows()))
    if len(slices) > max(2, len(names) / 2):
        yield [header[span] for span in slices], lambda line: [line[span] for span in slices]


def _split_single_spaces(line: str) -> list[str]:
    return next(csv.reader([line], delimiter=" "))


def _find_aligned_columns(header: str, lines: Iterable[str]) -> list[slice]:
    """Return the character ranges of the columns, which are blank in between on every line."""
    has_data = np.zeros(len(header), dtype=bool)
    for line in lines:
        if len(line) > len(has_data):
            has_data = np.pad(has_data, (0, len(line) - len(has_data)))
        has_data[: len(line)] |= np.frombuffer(line.encode("utf-32-le"), np.uint32) != ord(" ")
    has_name = np.array([character != " " for character in header.ljust(len(has_data))])
    edges = np.flatnonzero(np.diff(has_data | has_name, prepend=False, append=False))
    starts, stops = edges[::2], edges[1::2]
    is_column = np.logical_or.reduceat([has_name, has_data], starts, axis=1).all(axis=0)
    # A single space may also separate the words of a name or a cell. Surplus words precede a
    # right-aligned column, and follow a left-aligned one.
    is_right_aligned = has_name[stops - 1].sum() > has_name[starts].sum()
    is_boundary = (starts[1:] > stops[:-1] + 1) | (
        is_column[:-1] if is_right_aligned else is_column[1:]
    )
    return list(
        map(
            slice,
            starts[np.append(True, is_boundary)],
            stops[np.append(is_boundary, True)],
            strict=True,
        )
    )


def _write_rows(
    target: Path, names: list[str], split_line: Splitter, rows: Iterable[tuple[int, str]]
) -> tuple[int, str] | None:
    """Write the CSV file. Stop at, and return, the first row whose width differs from `names`."""
    with target.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        for row_count, row in enumerate(chain([None], rows)):
            cells = names if row is None else split_line(row[1])
            if len(cells) != len(names):
                return row
            limits.check_table(row_count, len(names))
            writer.writerow([cell.strip().strip('"') for cell in cells])
    return None
