"""Map a column of step numbers or timestamps to the Log's rows, preserving gaps."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from influence.errors import InputError
from influence.sources.options import normalize_name
from influence.sources.parsing.cells import (
    Cells,
    cast_to_floats,
    encode_texts,
    format_label,
    parse_numbers,
)

IntArray = NDArray[np.integer[Any]]

CLOCK_TIME = re.compile(r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?")
CLOCK_UNITS = {"hour": 3600, "minute": 60, "second": 1}
# A year-first timestamp with any separators or none, like 20260320_080000.
_YEAR_FIRST = (
    r"^((?:19|20)\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)(?:[:._-]?(\d\d)(?:[.,_]?(\d+))?)?"
    r"( ?(?:Z|[-+]\d\d:?\d\d))?$"
)
_APACHE_DATE = r"^(\d\d?)/([A-Za-z]{3})/(\d{4}):"
_DIGIT_FORMATS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


@dataclass(frozen=True)
class Timeline:
    """`row` maps table rows to Log rows. `step` and `episode` have one value per Log row."""

    row: IntArray
    step: IntArray
    episode: IntArray
    note: str


def read_times(cells: Cells, decimal: str | None) -> tuple[NDArray[np.float64], str]:
    """Return the times and their unit. Timestamps become seconds since the earliest one."""
    data_type = cells.values.type
    if pa.types.is_timestamp(data_type) or pa.types.is_duration(data_type):
        return _convert_to_seconds(cells.values.to_pandas()), " s"
    if (times := cast_to_floats(cells.values)) is not None:
        seconds = _parse_digit_timestamps(times)
        return (times, "") if seconds is None else (seconds, " s")
    codes, texts = encode_texts(cells)
    texts = _normalize_timestamps(texts)
    if not texts.str.contains(r"\d[-/:]\d|\d\.\d+\.\d|\d \w+ \d{4}|\d, \d{4}").any():
        return parse_numbers(cells, decimal), ""
    interpretations = [_convert_to_seconds(timestamps) for timestamps in _parse_datetimes(texts)]
    complete = [seconds for seconds in interpretations if not np.isnan(seconds).any()]
    if not complete:
        unparsed = np.isnan(min(interpretations, key=lambda seconds: np.isnan(seconds).sum()))
        cells.reject_invalid(
            unparsed[codes], "which is not a step or time. Write it like 2024-01-31 14:30:00."
        )
    cells.reject_invalid(
        (complete[0] != complete[-1])[codes],
        "where either the day or the month may come first. Write dates like 2024-01-31.",
    )
    return np.append(complete[0], np.nan)[codes], " s"


def read_date_and_time(parts: Sequence[Cells], decimal: str | None) -> NDArray[np.float64]:
    """Return the seconds for a date, day number or year, month and day, and a time of day."""
    units = [normalize_name(cells.column) for cells in parts]
    if "month" in units[:-1]:
        count = units.index("month") + 2
        numbers_by_unit = {
            unit: parse_numbers(cells, decimal)
            for unit, cells in zip(("day", "month", "year"), parts[count - 1 :: -1], strict=False)
        }
        frame = pd.DataFrame(numbers_by_unit)
        frame["year"] = frame.get("year", 2000)  # a leap year, so that every date exists
        dates = pd.to_datetime(frame, errors="coerce")
        seconds, clock = _convert_to_seconds(dates).copy(), parts[count:]
    else:
        times, unit = read_times(parts[0], decimal)
        seconds, clock = times * (1 if unit else 86_400), parts[1:]
    for cells in clock:
        factor = CLOCK_UNITS.get(normalize_name(cells.column))
        numbers = cast_to_floats(cells.values)
        seconds += (
            _read_clock_times(cells) if factor is None or numbers is None else factor * numbers
        )
    return seconds


def _read_clock_times(cells: Cells) -> NDArray[np.float64]:
    """Return the seconds since midnight of times like 8:30, 08:30:00.5, 8:30 PM or 083000."""
    codes, texts = encode_texts(cells)
    texts = "2000-01-01 " + texts.str.replace(",", ".").where(
        ~texts.str.isdigit(), texts.str.zfill(6)
    )
    times = pd.to_datetime(texts, format="mixed", errors="coerce", utc=True)
    seconds = (times - pd.Timestamp("2000-01-01", tz="UTC")).dt.total_seconds().to_numpy()
    cells.reject_invalid(
        np.append(np.isnan(seconds), True)[codes], "which is not a time. Write it like 14:30:00."
    )
    return seconds[codes]


def _parse_digit_timestamps(numbers: NDArray[np.float64]) -> NDArray[np.float64] | None:
    """Return the seconds if all `numbers` are timestamps like 20260320080000, and else None."""
    first = f"{numbers[0]:.0f}"
    if len(first) not in _DIGIT_FORMATS or not first.startswith(("19", "20")):
        return None
    codes, distinct = pd.factorize(numbers)
    texts = pd.Series([format_label(number) for number in distinct.tolist()])
    timestamps = pd.to_datetime(texts, format=_DIGIT_FORMATS[len(first)], errors="coerce")
    if timestamps.isna().any():
        return None
    return np.append(_convert_to_seconds(timestamps), np.nan)[codes]


def _normalize_timestamps(texts: pd.Series) -> pd.Series:
    """Rewrite Apache-style and year-first timestamps in forms that pandas parses."""

    def format_iso(match: re.Match[str]) -> str:
        return "{}-{}-{} {}:{}:{}.{}".format(*match.groups("00")) + (match[8] or "").strip()

    texts = texts.str.strip("[]").str.replace(_APACHE_DATE, r"\1 \2 \3 ", regex=True)
    return texts.str.replace(_YEAR_FIRST, format_iso, regex=True)


def _convert_to_seconds(timestamps: pd.Series) -> NDArray[np.float64]:
    if timestamps.isna().all():
        return np.full(len(timestamps), np.nan)
    return (timestamps - timestamps.min()).dt.total_seconds().to_numpy()


def _parse_datetimes(texts: pd.Series) -> list[pd.Series]:
    """Return each plausible interpretation of `texts` as timestamps or durations."""
    parse_datetimes = partial(pd.to_datetime, texts, utc=True, errors="coerce")
    if re.match(r"\d+ days? |\d+:\d\d:[\d.]+$", texts.iloc[0]):
        return [pd.to_timedelta(texts, errors="coerce")]
    if (iso := parse_datetimes(format="ISO8601")).notna().mean() > 0.9:
        return [iso]
    leading = texts.str.extract(r"^(\d\d?)[-/.](\d\d?)[-/.]").astype(float)
    orders = [dayfirst for dayfirst in (False, True) if not (leading[int(dayfirst)] > 12).any()]
    if leading.isna().all(axis=None):
        orders = [False]
    return [parse_datetimes(format="mixed", dayfirst=order) for order in orders] or [iso]


def build_timeline(
    column: str,
    times: NDArray[np.float64],
    unit: str,
    episodes: IntArray,
    agents: IntArray | None,
    *,
    unit_steps: bool = False,
) -> Timeline:
    """Sort rows by time. One step is the median spacing, or 1 if `unit_steps` is true."""
    time_indices, timestamps = pd.factorize(times, sort=True)
    row, keys = pd.factorize(episodes.astype(np.int64) * len(timestamps) + time_indices, sort=True)
    episode, time = keys // len(timestamps), timestamps[keys % len(timestamps)]
    is_integral = not unit and not np.any(time % 1) and np.abs(time).max() < 2**53
    reference_rows = (
        slice(None) if agents is None else np.unique(row[agents == np.bincount(agents).argmax()])
    )
    spacings, reference_spacings = (
        _compute_spacings(time, episode),
        _compute_spacings(time[reference_rows], episode[reference_rows]),
    )
    has_unit_spacing = np.sum(reference_spacings == 1) >= 0.1 * len(reference_spacings) > 0
    if is_integral and (
        unit_steps or has_unit_spacing or spacings.sum() < 1.5 * len(spacings) or not len(spacings)
    ):
        step, note = time.astype(np.int64), "step"
    else:
        if agents is not None and len(row) < len(time) * (agents.max() + 1):
            starts = _find_step_starts(
                column, row, time, episode, agents, _estimate_period(reference_spacings)
            )
            row, time, episode = (np.cumsum(starts) - 1)[row], time[starts], episode[starts]
        step, period = _compute_regular_steps(time, episode)
        note = f"step, one every {period:.6g}{unit}"
    gap_count = int(np.sum((np.diff(step) != 1) & (np.diff(episode) == 0)))
    return Timeline(row, step, episode, note + (f", gaps: {gap_count:,}" if gap_count else ""))


def _compute_spacings(time: NDArray[np.float64], episode: IntArray) -> NDArray[np.float64]:
    return np.diff(time)[np.diff(episode) == 0]


def _estimate_period(spacings: NDArray[np.float64]) -> float:
    return float(np.quantile(spacings, 0.5, method="lower")) if len(spacings) else 1.0


def _compute_regular_steps(time: NDArray[np.float64], episode: IntArray) -> tuple[IntArray, float]:
    period = _estimate_period(_compute_spacings(time, episode))
    strides = np.clip(np.floor(np.diff(time, prepend=time[0]) / period + 0.5), 1, 2**31)
    step = np.cumsum(strides.astype(np.int64))
    return step - step[np.searchsorted(episode, episode)], period


def _find_step_starts(
    column: str,
    row: IntArray,
    time: NDArray[np.float64],
    episode: IntArray,
    agents: IntArray,
    period: float,
) -> NDArray[np.bool_]:
    """Return a mask of the times that start a step, allowing for jitter between agents."""
    for fraction in (1 / 2, 1 / 4, 1 / 8, 1e-6):
        starts = np.append(True, (np.diff(time) >= fraction * period) | (np.diff(episode) != 0))
        cell_indices = np.cumsum(starts)[row] * (int(agents.max()) + 1) + agents
        if not pd.Index(cell_indices).has_duplicates:
            break
    if starts.sum() > 0.75 * len(row):
        raise InputError(
            f"Agents hardly ever share a time in column {column!r}, so their rows cannot be put "
            "side by side. Round the times to the step's length, or name another with --step."
        )
    return starts
