"""Build contingency tables by counting, without sorting, for data with few levels."""

import math

import numpy as np

from influence.compiled import kernel
from influence.measures.contingency.table import Tables, allocate_tables, set_span
from influence.measures.inputs import MAX_EXACT_INTEGER, BucketPartition

MAX_LEVELS = 128
MAX_CELLS_PER_POINT = 4  # sorting is faster than scanning a table that is sparser than this
HASH_SLOT_COUNT = 1024
HASH_SHIFT = np.uint64(54)
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

EncodedValues = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The code of every point, the value of every code, and the codes in ascending order of value."""


def _view_bits(values: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return the bits of `values` as int64 or float64, and whether the values are integers."""
    is_integer = values.dtype.kind != "f"
    bits = np.ascontiguousarray(values, np.int64 if is_integer else np.float64).view(np.uint64)
    bits.setflags(write=False)  # writable and read-only input share one compiled signature
    return bits, is_integer


def encode_discrete_target(y: np.ndarray, buckets: BucketPartition) -> EncodedValues | None:
    """Encode `y` with distinct codes per bucket, or return None if it requires sorting."""
    encoded = _encode_values(*_view_bits(y), _get_max_levels(len(y), buckets.count) // 2)
    codes, values, _ = encoded
    if len(values) == 0:
        return None
    if buckets.codes is not None:
        codes += buckets.codes * np.uint32(len(values))
    return encoded


def build_tables_by_counting(
    block: np.ndarray, y: EncodedValues, buckets: BucketPartition
) -> Tables | None:
    """Build the table of every column against `y`, or return None if a column requires sorting."""
    max_levels = _get_max_levels(len(y[0]), buckets.count * len(y[1]))
    tables = _count_cells(*_view_bits(block), max_levels, y, buckets.count)
    return tables if len(tables[0]) else None


def _get_max_levels(point_count: int, row_count: int) -> int:
    """Return the maximum level count at which counting beats sorting, for `row_count` rows."""
    return min(MAX_LEVELS, min(MAX_CELLS_PER_POINT * point_count + 256, 2**31) // (row_count or 1))


@kernel
def _encode_values(bits: np.ndarray, is_integer: bool, max_levels: int) -> EncodedValues:
    """Encode by hashing. Return no values past `max_levels`, or for a value float64 cannot hold."""
    codes, values, level_count = np.empty(len(bits), np.uint32), np.empty(max_levels), 0
    keys, slot_codes = np.empty(HASH_SLOT_COUNT, np.uint64), np.empty(HASH_SLOT_COUNT, np.int16)
    for slot in range(HASH_SLOT_COUNT):
        slot_codes[slot] = -1
    for point in range(len(bits)):
        key = bits[point]
        slot = (key * HASH_MULTIPLIER) >> HASH_SHIFT
        while slot_codes[slot] >= 0 and keys[slot] != key:
            slot = (slot + np.uint64(1)) % np.uint64(HASH_SLOT_COUNT)
        if slot_codes[slot] < 0:
            value = float(np.int64(key)) if is_integer else np.uint64(key).view(np.float64)
            if level_count == max_levels or not abs(value) < (
                MAX_EXACT_INTEGER if is_integer else math.inf
            ):
                level_count = 0
                break
            values[level_count], code = value, 0
            while values[code] != value:  # -0.0 and 0.0 have two keys and one code
                code += 1
            level_count = max(level_count, code + 1)
            keys[slot], slot_codes[slot] = key, code
        codes[point] = slot_codes[slot]
    sorted_codes = np.empty(level_count, np.uint32)
    for code in range(level_count):
        rank = 0
        for other_code in range(level_count):
            rank += values[other_code] < values[code]
        sorted_codes[rank] = code
    return codes, values[:level_count], sorted_codes


@kernel
def _count_cells(
    bits: np.ndarray, is_integer: bool, max_levels: int, y: EncodedValues, bucket_count: int
) -> Tables:
    """Build all tables. The returned spans are empty if a column cannot be encoded."""
    column_count, point_count = bits.shape
    y_codes, y_values, _ = y
    row_count = bucket_count * len(y_values)
    level_capacity = row_count + min(point_count, bucket_count * max_levels)
    cell_capacity = min(point_count, row_count * max_levels)
    tables = allocate_tables(
        bucket_count, column_count, column_count * level_capacity, column_count * cell_capacity
    )
    level = cell = int(np.int64(0))  # a literal 0 would compile `_append_table` twice
    for column in range(column_count):
        x = _encode_values(bits[column], is_integer, max_levels)
        x_codes, width = x[0], np.uint64(len(x[1]))
        if width == 0:
            return tables[0][:0], tables[1], tables[2], tables[3]
        counts = np.zeros(row_count * len(x[1]), np.int32)
        for point in range(point_count):
            counts[y_codes[point] * width + x_codes[point]] += 1
        level, cell = _append_table(counts, x, y, tables, column, level, cell)
    return tables


@kernel
def _append_table(
    counts: np.ndarray,
    x: EncodedValues,
    y: EncodedValues,
    tables: Tables,
    column: int,
    level: int,
    cell: int,
) -> tuple[int, int]:
    """Append the non-empty levels and cells of `counts`, a flattened (bucket, y code, x code)."""
    spans, values, sizes, cells = tables
    (_, x_values, x_sorted_codes), (_, y_values, y_sorted_codes) = x, y
    width, row_starts = len(x_values), np.empty(len(y_values), np.int64)
    for bucket in range(len(spans)):
        point_count, y_start, cell_start = 0, level, cell
        for y_code in y_sorted_codes:
            row_start, size = (bucket * len(y_values) + y_code) * width, 0
            for x_code in range(width):
                size += counts[row_start + x_code]
            if size:
                values[level] = y_values[y_code]
                sizes[level] = size
                row_starts[level - y_start] = row_start
                level += 1
                point_count += size
        x_start = level
        for x_code in x_sorted_codes:
            size = 0
            for y_level in range(x_start - y_start):
                count = counts[row_starts[y_level] + x_code]
                if count:
                    cells[0, cell], cells[1, cell], cells[2, cell] = level - x_start, y_level, count
                    cell += 1
                    size += count
            if size:
                values[level], sizes[level] = x_values[x_code], size
                level += 1
        set_span(
            tables,
            bucket,
            column,
            (point_count, x_start, level, y_start, x_start, cell_start, cell),
        )
    return level, cell
