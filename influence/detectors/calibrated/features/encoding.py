"""Encodings: a component, or a joint configuration, as a small number of levels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from influence.log import MAX_NUMERIC_LEVELS, Component

MAX_CELLS = 128
MAX_KNOTS = 19
STEPS_PER_LABEL = 10
JOINT_BINS = 3
MAX_TOTAL_KNOTS = 60
PREFIX_THEN_ALL = (slice(1024), slice(None))  # for a check that the first rows usually settle
COARSE_QUANTILES = (0.1, 0.5, 0.9)

Levels = NDArray[np.int16]
Series = NDArray[np.float32]  # a row per series and a column per step, NaN if missing


@dataclass(frozen=True, eq=False)
class Encoding:
    """A level from 0 to `size` - 1 at each step, or -1 if missing.

    `component` is None for a joint configuration. `level_map` maps the levels of a discrete
    component to those of the encoding. A binned component keeps its `position` on a quantile scale
    from 0 to `knots` - 1.
    """

    component: str | None
    values: Levels
    size: int
    level_map: Levels | None = None
    position: NDArray[np.float32] | None = None
    knots: int = 0

    @property
    def width(self) -> int:
        """The number of rows that `get_regressors` returns."""
        return self.size if self.position is None else self.knots

    @cached_property
    def counts(self) -> NDArray[np.intp]:
        """The number of steps at each level."""
        return _count_levels(self.values, self.size)

    def select_rows(self, rows: slice) -> Self:
        position = None if self.position is None else self.position[rows]
        return replace(self, values=self.values[rows], position=position)

    def select_steps(self, steps: NDArray[np.bool_]) -> Self:
        """Return a copy in which the steps outside the mask `steps` are missing."""
        return replace(self, values=(self.values + np.int16(1)) * steps - np.int16(1))

    def take_rows(self, rows: NDArray[np.intp]) -> Self:
        """Return the levels at the indices `rows`; an index of -1 gives a missing step."""
        position = None if self.position is None else self.position[rows]
        values = np.append(self.values, np.int16(-1)).take(rows)
        return replace(self, values=values, position=position)

    def apply_lag(self, lag: int, segment_offsets: NDArray[np.integer[Any]]) -> Self:
        """Shift by `lag` steps; a step is missing if the lag crosses an episode start or gap."""
        if lag == 0:
            return self
        is_valid = segment_offsets >= lag
        values = np.where(is_valid, np.roll(self.values, lag), np.int16(-1))
        position = None if self.position is None else np.roll(self.position, lag)
        return replace(self, values=values, position=position)

    def get_indicators(self) -> Series:
        """Return a centred indicator series for each level."""
        return self._centre_rows(self.values == np.arange(self.size, dtype=np.int16)[:, None])

    def get_regressors(self, knots: int = MAX_KNOTS) -> Series:
        """Return a centred basis: indicators, or at most `knots` linear B-splines."""
        if self.position is not None:
            knots = min(knots, self.knots)
            position = self.position * np.float32((knots - 1) / max(1, self.knots - 1))
            knot_values = np.arange(knots, dtype=np.float32)[:, None]
            return self._centre_rows(np.maximum(1 - np.abs(position - knot_values), 0))
        return self.get_indicators()

    def get_frequencies(self) -> NDArray[np.float32]:
        """Return each level's fraction of the steps that are not missing."""
        return (self.counts / max(1, int(self.counts.sum()))).astype(np.float32)

    def get_most_frequent_levels(self, count: int) -> NDArray[np.intp]:
        return np.argsort(-self.counts, kind="stable")[:count]

    def _centre_rows(self, series: NDArray[Any]) -> Series:
        series = series.astype(np.float32, copy=False)
        missing = np.flatnonzero(self.values < 0)
        series[:, missing] = 0
        series -= series.sum(axis=1, keepdims=True) / max(1, len(self.values) - len(missing))
        series[:, missing] = np.nan
        return series


def get_bin_count(step_count: int) -> int:
    return min(max(round(step_count ** (1 / 3) / 2), 2), 6)


def encode_components(components: Sequence[Component]) -> tuple[Encoding, ...]:
    """Encode each component. The continuous ones share `MAX_TOTAL_KNOTS` knots."""
    continuous_count = sum(component.levels is None for component in components)
    knots = max(3, MAX_TOTAL_KNOTS // max(1, continuous_count))
    return tuple(encode_component(component, knots=knots) for component in components)


def encode_component(
    component: Component, bins: int | None = None, knots: int = MAX_KNOTS
) -> Encoding:
    """Keep the levels of a discrete component; split numbers into `bins` quantile bins."""
    if component.levels is None:
        return _encode_numbers(component.name, component.to_numbers(), bins, knots)
    size = max(1, len(component.levels))
    counts = _count_levels(component.values, size)
    level_map = np.arange(size)
    if component.kind != "nominal" and size > MAX_NUMERIC_LEVELS:
        level_map = _assign_bins(counts, MAX_NUMERIC_LEVELS)
    elif size > MAX_CELLS:  # the rarest labels share the last level
        level_map = np.minimum(np.argsort(np.argsort(-counts, kind="stable")), MAX_CELLS - 1)
    table = np.append(level_map, -1).astype(np.int16)
    return Encoding(component.name, table[component.values], int(table.max()) + 1, table[:-1])


def encode_as_labels(component: Component) -> Encoding | None:
    """Encode a continuous component with few distinct values, which may be action codes."""
    if component.levels is not None:
        return None
    present = np.isfinite(component.values)
    distinct = np.unique(component.values[present])
    if not 2 < len(distinct) <= min(MAX_CELLS, present.sum() // STEPS_PER_LABEL):
        return None
    values = np.where(present, np.searchsorted(distinct, component.values), -1)
    return Encoding(component.name, values.astype(np.int16), len(distinct))


def encode_differences(component: Component) -> Encoding | None:
    """Encode the first differences of a continuous component that rarely leaves its bin."""
    if component.levels is not None:
        return None
    numbers = component.to_numbers()
    differences = np.diff(numbers, prepend=np.nan)
    if np.isfinite(differences).sum() < 2:
        return None
    if component.kind == "circular":
        low, high = component.bounds or (np.nanmin(numbers), np.nanmax(numbers))
        period = (high - low) or 1.0
        differences = (differences + period / 2) % period - period / 2
    if not np.nanvar(differences) < 0.5 * np.nanvar(numbers):
        return None
    return _encode_numbers(component.name, differences, JOINT_BINS, JOINT_BINS + 2)


def encode_quantiles(numbers: NDArray[Any]) -> Encoding:
    """Split finite `numbers` at the `COARSE_QUANTILES` of a sample of them."""
    sample = np.sort(numbers[:: max(1, len(numbers) // 1000)])
    values = np.zeros(len(numbers), dtype=np.int16)
    for quantile in COARSE_QUANTILES:
        boundary = sample[int(quantile * len(sample))]
        values += numbers > boundary if quantile >= 0.5 else numbers >= boundary
    return Encoding(None, values, len(COARSE_QUANTILES) + 1)


def encode_joint(components: Sequence[Component]) -> Encoding | None:
    """Encode the joint configuration, or return None if it exceeds `MAX_CELLS` cells."""
    return cross_encodings(
        [
            encode_component(component, min(JOINT_BINS, get_bin_count(len(component.values))))
            for component in components
        ]
    )


def cross_encodings(encodings: Sequence[Encoding], limit: int = MAX_CELLS) -> Encoding | None:
    """Encode each combination of levels, numbered as by `np.ravel_multi_index`.

    Returns:
        The product encoding. Above `limit` combinations, only the observed ones are numbered, and
            the result is None if those exceed `limit` too.
    """
    missing = np.any([encoding.values < 0 for encoding in encodings], axis=0)
    cells, size = np.zeros(len(missing), dtype=np.int64), 1
    within_limit = math.prod(encoding.size for encoding in encodings) <= limit
    for encoding in encodings:
        cells, size = (
            np.where(missing, -1, cells * encoding.size + encoding.values),
            size * encoding.size,
        )
        if not within_limit:
            is_observed = _count_levels(cells, size) > 0
            cells, size = (
                np.append(np.cumsum(is_observed) - 1, -1)[cells],
                max(1, int(is_observed.sum())),
            )
            if size > limit:
                return None
    return Encoding(None, cells.astype(np.int16), size)


def _count_levels(values: NDArray[Any], size: int) -> NDArray[np.intp]:
    return np.bincount(values + np.intp(1), minlength=size + 1)[1:]


def _assign_bins(counts: NDArray[np.intp], bins: int) -> NDArray[np.intp]:
    """Assign each sorted distinct value to a bin by its midrank, so that ties stay together."""
    midranks = (np.cumsum(counts) - counts / 2) / max(1, int(counts.sum()))
    raw = np.minimum(midranks * bins, bins - 1).astype(int)
    return np.cumsum(np.diff(raw, prepend=raw[:1]) > 0)


def _encode_numbers(
    name: str, numbers: NDArray[np.float64], bins: int | None, knots: int
) -> Encoding:
    present = np.isfinite(numbers)
    values = np.full(len(numbers), -1, dtype=np.int16)
    if not present.any():
        return Encoding(name, values, 1)
    finite = numbers[present]
    default_bins = get_bin_count(len(finite))
    distinct, counts = np.unique(finite, return_counts=True)
    bin_indices = _assign_bins(counts, bins or default_bins)
    values[present] = np.searchsorted(distinct[1:][np.diff(bin_indices) > 0], finite, side="right")
    ranks = np.linspace(1, len(finite), min(knots, 3 * default_bins + 1))
    knot_values = np.unique(distinct[np.searchsorted(np.cumsum(counts), ranks)])
    position = np.interp(numbers, knot_values, np.arange(len(knot_values))).astype(np.float32)
    return Encoding(
        name, values, int(bin_indices[-1]) + 1, position=position, knots=len(knot_values)
    )
