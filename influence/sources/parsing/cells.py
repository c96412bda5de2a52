"""Parse a column's cells as numbers, in any supported format, or as labels."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from influence.errors import InputError
from influence.log import MAX_NUMERIC_LEVELS, Component
from influence.sources.parsing.tables import is_text

TextMode = Literal["numeric", "labels", "literal"]

_MISSING_LABELS = ["NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "<NA>", "#N/A"]
_MISSING_NUMBERS = [
    *_MISSING_LABELS,
    "None",
    "-",
    "?",
    "#DIV/0!",
    "#VALUE!",
    "#NUM!",
    "#REF!",
    "#NAME?",
]
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_NUMBER_PATTERNS = {
    ".": rf"[-+]?(?:[iI]nf|(?:(?:\d+|[1-9]\d{{0,2}}(?:[, ']\d{{3}})+)(?:\.\d*)?|\.\d+){_EXPONENT})",
    ",": rf"[-+]?(?:\d+|[1-9]\d{{0,2}}(?:[. ']\d{{3}})+)(?:,\d+)?{_EXPONENT}",
}
_THOUSANDS_SEPARATORS = {".": "[, ']", ",": "[. ']"}


@dataclass(frozen=True)
class Cells:
    """Cells of one column, and their `rows` in the table (None for all rows)."""

    column: str
    values: pa.Array
    rows: NDArray[np.integer[Any]] | None = None

    def reject_invalid(self, invalid: NDArray[np.bool_], problem: str) -> None:
        """Raise an InputError for the first cell where `invalid` is true, if there is one."""
        if not invalid.any():
            return
        index = int(invalid.argmax())
        row = (index if self.rows is None else self.rows[index]) + 1
        value = self.values[index].as_py()
        description = "is empty" if value is None else f"holds {str(value)[:60]!r}"
        raise InputError(f"Column {self.column!r} {description} in data row {row}, {problem}")


def format_label(value: Any) -> str:
    """Return the canonical text of `value`, whether it was read as text or as a number."""
    if isinstance(value, bool) or (isinstance(value, float) and value.is_integer()):
        return str(int(value))
    return str(value)


def cast_to_floats(values: pa.Array) -> NDArray[np.float64] | None:
    """Return `values` as floats, or None unless all are numbers in standard notation."""
    if not is_text(values):
        type_checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
        if not any(
            is_type(values.type)
            for is_type in (*type_checks, pa.types.is_boolean, pa.types.is_null)
        ):
            return None
    try:
        for sample in (values[:100], values):  # a failing cast is slow, so try a prefix first
            if (
                is_text(sample)
                and pc.any(missing := pc.is_in(sample, pa.array(_MISSING_LABELS))).as_py()
            ):
                sample = pc.if_else(missing, None, sample)
            floats = pc.cast(sample, pa.float64(), safe=False)
    except pa.ArrowInvalid:
        return None
    only_markers = floats.null_count == len(floats) > values.null_count  # `NA` may be a label
    return None if only_markers else np.asarray(floats)


def _parse_decimal_commas(values: pa.Array, decimal: str | None) -> NDArray[np.float64] | None:
    """Return `values` as floats if all unambiguously use a decimal comma (a vectorised path)."""
    if decimal == "." or not is_text(values):
        return None

    def matches_format(separator: str) -> bool:
        pattern = f"^{_NUMBER_PATTERNS[separator]}$"
        matches = (
            pc.match_substring_regex(sample, pattern)
            for sample in (present_values[:100], present_values)
        )
        return all(pc.all(match).as_py() for match in matches)

    missing = pc.is_in(values, pa.array(_MISSING_NUMBERS))
    present_values = pc.if_else(missing, None, values) if pc.any(missing).as_py() else values
    if not matches_format(",") or (decimal is None and matches_format(".")):
        return None
    ungrouped = pc.replace_substring_regex(present_values, _THOUSANDS_SEPARATORS[","], "")
    return cast_to_floats(pc.replace_substring(ungrouped, ",", "."))


def encode_texts(cells: Cells) -> tuple[NDArray[np.int32], pd.Series]:
    """Return each cell's index into the distinct texts (-1 if empty), and those texts."""
    values = cells.values
    if pa.types.is_nested(values.type) or pa.types.is_binary(values.type):
        raise InputError(
            f"Column {cells.column!r} holds {values.type}, not single values. "
            f"Leave it out: --ignore {cells.column}."
        )
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    encoded = pc.dictionary_encode(values)
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks()
    texts = [
        unicodedata.normalize("NFC", format_label(value)).strip()
        for value in encoded.dictionary.to_pylist()
    ]
    return np.asarray(encoded.indices.fill_null(-1)), pd.Series(texts, dtype=object)


def parse_cells(cells: Cells, decimal: str | None, *, text_mode: TextMode = "labels") -> Component:
    """Parse numbers as a continuous component, or text as a discrete one."""
    # "numeric" rejects text, "labels" rejects likely typos, and "literal" accepts any text.
    floats = cast_to_floats(cells.values)
    if floats is None and text_mode != "literal":
        floats = _parse_decimal_commas(cells.values, decimal)
    if floats is not None:
        return Component(cells.column, floats)
    codes, texts = encode_texts(cells)
    normalized = texts.map(_normalize_number)
    is_present = (~texts.isin(_MISSING_NUMBERS)).to_numpy()
    matches = {
        separator: is_present & normalized.str.fullmatch(pattern).to_numpy(bool)
        for separator, pattern in _NUMBER_PATTERNS.items()
        if decimal in (None, separator)
    }
    separators = [separator for separator, match in matches.items() if match[is_present].all()]
    keep_as_text = text_mode == "literal" and (
        texts.str.contains(",").any() or not is_present.all()
    )
    if separators and not keep_as_text and (is_present.any() or text_mode == "numeric"):
        interpretations = [
            _convert_to_floats(normalized.where(is_present), separator) for separator in separators
        ]
        cells.reject_invalid(
            _expand_mask(is_present & (interpretations[0] != interpretations[-1]), codes),
            "which is one number with a decimal comma and another with a decimal point. "
            "Give --decimal , or --decimal . to say which.",
        )
        return Component(cells.column, np.append(interpretations[0], np.nan)[codes])
    numeric = max(matches.values(), key=np.sum)
    non_numeric = _expand_mask(is_present & ~numeric, codes)
    if text_mode == "numeric":
        cells.reject_invalid(
            non_numeric, "which is not a number. Write it like -1234.5, or delete it."
        )
    has_few_labels = len(texts) <= MAX_NUMERIC_LEVELS and non_numeric.mean() >= 0.1
    if (
        text_mode == "labels"
        and _expand_mask(numeric, codes).sum() > non_numeric.sum()
        and not has_few_labels
    ):
        cells.reject_invalid(
            non_numeric,
            "but otherwise numbers. Correct or empty that cell, "
            f"or read the column as labels: --nominal {cells.column}.",
        )
    if text_mode == "labels":
        texts = texts.where(~texts.isin(_MISSING_LABELS))
    return _build_nominal_component(cells, codes, texts, literal=text_mode == "literal")


def _expand_mask(text_mask: NDArray[np.bool_], codes: NDArray[np.int32]) -> NDArray[np.bool_]:
    """Convert a mask over the distinct texts to a mask over the cells."""
    return np.append(text_mask, False)[codes]


def _build_nominal_component(
    cells: Cells, codes: NDArray[np.int32], texts: pd.Series, *, literal: bool
) -> Component:
    label_codes, levels = pd.factorize(texts, sort=True)
    codes = np.append(label_codes, -1).astype(np.int32)[codes]
    if not literal:
        _reject_misspellings(cells, codes, levels.tolist())
    return Component(cells.column, codes, "nominal", tuple(levels))


def _normalize_number(text: str) -> str:
    if text.isascii() and text[-1:].isdigit():
        return text
    text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    return {"true": "1", "false": "0"}.get(text.lower(), text)


def _convert_to_floats(texts: pd.Series, separator: str) -> NDArray[np.float64]:
    ungrouped = (
        texts.dropna()
        .str.replace(_THOUSANDS_SEPARATORS[separator], "", regex=True)
        .str.replace(",", ".")
    )
    return ungrouped.astype(float).reindex(texts.index).to_numpy()


def _reject_misspellings(cells: Cells, codes: NDArray[np.int32], levels: list[str]) -> None:
    """Reject a rare variant (`High`, `high.`) of a frequent label (`high`) as a typo."""
    counts = np.bincount(codes + 1, minlength=len(levels) + 1)[1:]
    most_frequent: dict[str, int] = {}
    for level in np.argsort(-counts, kind="stable"):
        key = re.sub(r"(?<=\w)\.$", "", unicodedata.normalize("NFKC", levels[level]).casefold())
        dominant_level = most_frequent.setdefault(key, level)
        if counts[level] * 10 < counts[dominant_level]:
            cells.reject_invalid(
                codes == level,
                f"and {levels[dominant_level]!r} elsewhere. Spell them alike, "
                f"or keep them apart: --nominal {cells.column}.",
            )


def parse_numbers(cells: Cells, decimal: str | None) -> NDArray[np.float64]:
    return parse_cells(cells, decimal, text_mode="numeric").values


def parse_names(
    cells: Cells, *, literal: bool = False
) -> tuple[NDArray[np.int32], list[str | int]]:
    """Return each cell's index into the names (-1 if empty), and the names in natural order."""
    codes, texts = encode_texts(cells)
    texts = texts.where(texts != "nan").str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    if texts.str.fullmatch(r"-?\d\.\d+e\+\d\d").all():  # as numpy.savetxt writes integers
        texts = texts.map(lambda text: format_label(float(text)), na_action="ignore")
    component = _build_nominal_component(cells, codes, texts, literal=literal)
    levels = convert_names(list(component.levels or ()))
    order = sorted(range(len(levels)), key=lambda index: get_natural_sort_key(levels[index]))
    ranks = np.append(np.argsort(order), -1).astype(np.int32)
    return ranks[component.values], [levels[index] for index in order]


def convert_names(texts: list[str]) -> list[str | int]:
    """Convert `texts` to integers if all are canonical integers. `007` is not one."""
    all_integers = all(re.fullmatch(r"0|-?[1-9][0-9]{0,30}", text) for text in texts)
    return [int(text) if all_integers else text for text in texts]


def get_natural_sort_key(name: str | int) -> list[Any]:
    """Return a sort key that orders cam2 before cam10."""
    if isinstance(name, int):
        return [name]
    tokens = re.split(r"([0-9]{1,30})", name)
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)]
