"""Prequential scores: a table estimates the effect from earlier steps and predicts the next.

Each step's gain has mean zero under the null hypothesis, so a table of any size gives one standard
normal score, without degrees of freedom.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from influence.compiled import kernel
from influence.detectors.calibrated.features.encoded_agent import EncodedAgent
from influence.detectors.calibrated.features.encoding import PREFIX_THEN_ALL, Encoding, Levels
from influence.detectors.calibrated.statistics.design import RowIndices
from influence.detectors.calibrated.statistics.forecast import Forecast
from influence.detectors.calibrated.statistics.independence import count_pairs
from influence.detectors.calibrated.statistics.response import (
    LEVEL,
    MAGNITUDE,
    RANK,
    STANDARDISED,
    Response,
)

SHRINKAGE = 0.25  # relative to the final weight of an average table entry
SHORT_MEMORY = 0.8  # decay factor per step
MIN_SUBSTITUTE_CORRELATION = 0.99  # from which the level approximates the standardised series

VIEW_DTYPE = np.dtype(
    [("series", "u8"), ("partition", "u8"), ("first_row", "u8"), ("prior", "f4"), ("memory", "f4")]
)

type RowMap = tuple[slice, slice, NDArray[np.float32] | None]  # rows = matrix @ other rows


@dataclass(frozen=True, eq=False)
class StratifiedResponses:
    """A target's response with its views. A view is one series, stratified by one partition.

    `cells` has a row per step and a column per partition. The effect tables of the `views` are
    stacked, and have `row_count` rows in total.
    """

    response: Response
    cells: Levels
    views: NDArray[np.void]
    row_count: int

    @classmethod
    def from_response(
        cls, target: EncodedAgent, response: Response, extra: Sequence[Encoding] = ()
    ) -> Self:
        """Build the default views, and a view of the level for each `extra` partition."""
        step_count = len(response.series)
        unstratified = Encoding(None, np.zeros(step_count, dtype=np.int16), 1)
        target_partitions = target.partitions
        partitions = [unstratified, *target_partitions, *extra]
        requested = [(LEVEL, encoding, 1.0) for encoding in partitions]
        requested += [(STANDARDISED, encoding, 1.0) for encoding in target_partitions]
        requested += [(MAGNITUDE, unstratified, 1.0), (LEVEL, unstratified, SHORT_MEMORY)]
        if response.ranked:
            requested += [(RANK, encoding, 1.0) for encoding in partitions]
        energy = np.einsum("sk,sk->k", response.series, response.series)
        views, row_count = [], 0
        for series, partition, memory in requested:
            if energy[series] > 0:
                prior = SHRINKAGE * energy[series] / partition.size
                views.append((series, partitions.index(partition), row_count, prior, memory))
                row_count += partition.size + 1  # row 0 is for a missing configuration
        cells = np.stack([encoding.values + np.int16(1) for encoding in partitions], axis=1)
        return cls(response, cells, np.array(views, dtype=VIEW_DTYPE), row_count)

    @cached_property
    def score_cache(self) -> WeakKeyDictionary[Forecast, dict[tuple[int, ...], NDArray[Any]]]:
        """Scores that later stages reuse. An entry lasts as long as its first forecast."""
        return WeakKeyDictionary()

    @cached_property
    def aggregation(self) -> tuple[NDArray[np.void], list[RowMap]]:
        """The views that need their own sums, and how the others' rows derive from theirs."""
        starts = self.views["first_row"].astype(int)
        rows = [slice(*ends) for ends in pairwise([*starts, self.row_count])]
        series = self.views["series"].copy()
        level, standardised = self.response.series[:, [LEVEL, STANDARDISED]].T
        norms = np.linalg.norm(level) * np.linalg.norm(standardised)
        if level @ standardised > MIN_SUBSTITUTE_CORRELATION * norms:
            series[series == STANDARDISED] = LEVEL
        keys = [*zip(series, self.views["memory"], self.views["partition"], strict=True)]
        get_membership = cache(self._get_membership)
        counted: list[int] = []
        row_maps: list[RowMap] = []
        for index in np.argsort(-np.diff(starts, append=self.row_count), kind="stable"):
            for finer in (other for other in counted if keys[other][:2] == keys[index][:2]):
                if keys[finer] == keys[index]:  # the rows are copies
                    row_maps.append((rows[index], rows[finer], None))
                    break
                shape = tuple(rows[view].stop - rows[view].start for view in (index, finer))
                membership = get_membership(keys[index][2], keys[finer][2], shape)
                if membership is not None:
                    row_maps.append((rows[index], rows[finer], membership))
                    break
            else:
                counted.append(index)
        return self.views[counted], row_maps

    def _get_membership(
        self, coarse: int, fine: int, shape: tuple[int, ...]
    ) -> NDArray[np.float32] | None:
        """Mark the `fine` cells within each `coarse` cell; None if they are not nested."""
        if coarse == 0:  # the unstratified partition has all steps in cell 1
            return np.repeat(np.array([[0], [1]], dtype=np.float32), shape[1], axis=1)
        for rows in PREFIX_THEN_ALL:
            counts = np.zeros((shape[0] + 1, shape[1] + 1))
            count_pairs(self.cells[rows, coarse].copy(), self.cells[rows, fine].copy(), counts)
            membership = counts[1:, 1:] > 0
            if membership.sum(axis=0).max() > 1:
                return None
        return membership.astype(np.float32)

    def compute_scores(
        self,
        source: Forecast,
        lag: int,
        segment_offsets: NDArray[np.int64],
        views: slice = slice(None),
    ) -> NDArray[np.float64]:
        """Return a z-score for each of `views`, for the effect of `source` after `lag` steps."""
        levels, series = source.encoding.values, self.response.series
        if source.weights is not None:
            series = series * np.roll(source.weights, lag)[:, None]
        return compute_z_scores(
            levels,
            source.table,
            source.row_indices,
            lag,
            segment_offsets,
            series,
            self.cells,
            self.views[views],
            self.row_count,
        )


@kernel(fastmath=True)
def compute_z_scores(
    levels: Levels,
    probabilities: NDArray[np.float32],
    row_indices: RowIndices,
    lag: int,
    segment_offsets: NDArray[np.int64],
    series: NDArray[np.float32],
    cells: Levels,
    views: NDArray[np.void],
    row_count: int,
) -> NDArray[np.float64]:
    step_count, level_count = len(levels), probabilities.shape[1]
    zero, one = np.float32(0), np.float32(1)
    floor, level_fraction = np.float32(1 / (step_count * level_count)), np.float32(1 / level_count)
    effects = np.zeros((row_count, level_count), dtype=np.float32)
    weights = np.zeros((row_count, level_count), dtype=np.float32)
    innovation, distribution = (
        np.zeros(level_count, dtype=np.float32),
        np.zeros(level_count, dtype=np.float32),
    )
    totals, variances = np.zeros(len(views)), np.zeros(len(views))
    for step in range(lag, step_count):
        source_step = np.uint64(step - lag)
        if segment_offsets[step] < lag or levels[source_step] < 0:
            continue
        total_probability, source_row = zero, row_indices[source_step]
        for level in range(level_count):
            probability = probabilities[source_row, level]
            innovation[level] = np.float32(np.int32(level) == levels[source_step]) - probability
            distribution[level] = max(probability, floor)
            total_probability += distribution[level]
        for index in range(len(views)):
            view = views[index]
            value = series[step, view.series]
            row = view.first_row + np.uint64(cells[step, view.partition])
            prior, memory = view.prior * level_fraction, view.memory
            weight = value * value if memory == one else zero
            gain = mean = square = zero
            for level in range(level_count):
                effect = effects[row, level] / (weights[row, level] + prior)
                gain += effect * innovation[level]
                mean += effect * distribution[level]
                square += effect * effect * distribution[level]
                effects[row, level] = memory * effects[row, level] + value * innovation[level]
                weights[row, level] += (
                    weight * distribution[level] * (total_probability - distribution[level])
                )
            expected = max(square - mean * mean / total_probability, zero) / total_probability
            totals[index] += value * gain
            # Either variance alone gives false edges when levels or rewards are rare.
            variances[index] += value * value * (gain * gain + expected + expected)
    for index in range(len(views)):
        totals[index] /= np.sqrt(variances[index] / 3 + 1e-30)
    return totals
