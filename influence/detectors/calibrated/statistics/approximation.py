"""Approximate prequential scores for many pairs at once, which select the views to score exactly.

The effect tables are updated once per block of steps, from sums that need one pass. The variance
ignores the covariance between levels, apart from its minimum, so that a score tends to be too high.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.compiled import kernel
from influence.detectors.calibrated.features.encoding import Levels
from influence.detectors.calibrated.statistics.design import Table
from influence.detectors.calibrated.statistics.forecast import Forecast, stack_forecasts
from influence.detectors.calibrated.statistics.scoring import StratifiedResponses

BLOCK_COUNT = 8
CHUNK_VALUES, MIN_CHUNK_STEPS = 2**18, 256  # of the innovations that are held at once
GROUP_SIZE = 4  # steps of one cell that are added together, to save accesses to its sums
COLUMN_MULTIPLE = 8  # the width of a vector register


def approximate_scores(
    targets: Sequence[StratifiedResponses],
    forecasts: Sequence[Forecast],
    lags: Sequence[int],
    segment_offsets: NDArray[np.int64],
) -> list[NDArray[np.float64]]:
    """Return the approximate z-scores of each target, as (lag, forecast, view)."""
    sizes = np.array([forecast.encoding.size for forecast in forecasts])
    starts = np.append(0, sizes.cumsum())
    width = (starts[-1] // COLUMN_MULTIPLE + 1) * COLUMN_MULTIPLE  # with a last column of ones
    level_counts = np.append(np.repeat(sizes, sizes), np.ones(width - starts[-1]))
    tables = [_BlockTables(responses, len(lags), level_counts) for responses in targets]
    ends = np.linspace(0, len(segment_offsets), BLOCK_COUNT + 1).astype(int)
    chunk_steps = max(MIN_CHUNK_STEPS, CHUNK_VALUES // (len(lags) * width))
    energies = np.zeros(width, dtype=np.float32)
    for block_start, block_stop in pairwise(ends):
        for start in range(block_start, block_stop, chunk_steps):
            stop = min(block_stop, start + chunk_steps)
            rows = slice(max(0, start - max(lags)), stop)
            innovations = stack_forecasts(forecasts, rows, width - starts[-1])
            for forecast, columns in zip(forecasts, pairwise(starts), strict=True):
                if forecast.weights is not None:
                    innovations[:, slice(*columns)] *= forecast.weights[rows, None]
            lagged = _apply_lags(innovations, lags, segment_offsets[start:stop])
            energies += np.dot(np.ones(len(innovations), dtype=np.float32), np.square(innovations))
            for table in tables:
                table.add_steps(lagged, start)
        for table in tables:
            table.finish_block(energies / energies[-1])
    inflation = sizes / np.maximum(sizes - 1, 1)  # because the levels' innovations sum to 0
    scores = []
    for table in tables:
        totals, variances = np.add.reduceat(table.get_moments(), starts, axis=-1)[..., :-1]
        scores.append((totals / np.sqrt(inflation * variances + 1e-30)).transpose(1, 2, 0))
    return scores


def _apply_lags(
    innovations: Table, lags: Sequence[int], segment_offsets: NDArray[np.int64]
) -> Table:
    """Return a row of zeros, then a row for each of the last steps with the innovations by lag."""
    step_count = len(segment_offsets)
    lagged = np.empty((step_count + 1, len(lags), innovations.shape[1]), dtype=np.float32)
    lagged[0] = 0
    for index, lag in enumerate(lags):
        delayed = innovations[: max(0, len(innovations) - lag)][-step_count:]
        lagged[len(lagged) - len(delayed) :, index] = delayed
        lagged[1:, index][segment_offsets < lag] = 0
    return lagged.reshape(len(lagged), -1)


class _BlockTables:
    """One target's sums of response times innovation, and of its square, by row, lag and level."""

    def __init__(
        self, responses: StratifiedResponses, lag_count: int, level_counts: NDArray[np.float64]
    ) -> None:
        self._responses, views = responses, responses.views
        self._counted_views, self._row_map = responses.aggregation
        self._level_fractions = (1 / level_counts).astype(np.float32)
        self._shape = (2, len(views), lag_count, len(level_counts))
        width = lag_count * len(level_counts)
        self._block = np.zeros((2, responses.row_count, width), dtype=np.float32)
        self._earlier = np.zeros_like(self._block)
        self._moments = np.zeros((2, len(views), width), dtype=np.float32)
        self._recent = np.zeros((3, width), dtype=np.float32)

    def add_steps(self, innovations: Table, start: int) -> None:
        """Add a result of `_apply_lags` for the steps from `start` to the current block."""
        series, cells = self._responses.response.series[start:], self._responses.cells[start:]
        sum_products(innovations, series, cells, self._counted_views, self._block, self._recent)

    def finish_block(self, level_variances: NDArray[np.float32]) -> None:
        """Score each step of the block against the earlier steps, in this block and before it."""
        block = self._block
        for rows, counted_rows, membership in self._row_map:
            counted = block[:, counted_rows]
            block[:, rows] = counted if membership is None else membership @ counted
        views, fractions = self._responses.views, self._level_fractions
        score_block(block, self._earlier, views, level_variances, fractions, self._moments)
        self._earlier += block
        block[:] = 0

    def get_moments(self) -> NDArray[np.float64]:
        """Return the total gain and its variance, each as (view, lag, level)."""
        self._moments[:, self._responses.views["memory"] < 1] = self._recent[1:, None]
        return self._moments.reshape(self._shape).astype(float)


@kernel(fastmath=True)
def score_block(
    block: Table,
    earlier: Table,
    views: NDArray[np.void],
    level_variances: Table,
    level_fractions: Table,
    moments: Table,
) -> None:
    """Add each view's gain in `block`, and its variance, to `moments`.

    `block` and `earlier` hold sums and sums of squares. The last level of each lag is the column of
    ones, whose squares are the response's energy.
    """
    level_count, half = np.uint64(len(level_variances)), np.float32(0.5)
    for index in range(len(views)):
        view = views[index]
        stop = views[index + 1].first_row if index + 1 < len(views) else np.uint64(block.shape[1])
        for row in range(view.first_row, stop):
            for first in range(np.uint64(0), np.uint64(block.shape[2]), level_count):
                energy, prior = earlier[1, row, first + level_count - np.uint64(1)], view.prior
                for level in range(level_count):
                    column = first + level
                    sums, squares = block[0, row, column], block[1, row, column]
                    weight = energy * level_variances[level] + prior * level_fractions[level]
                    effect, inverse = earlier[0, row, column] / weight, half / weight
                    within = (sums * sums - squares) * inverse
                    # This estimate is too large in a sparse table: it pairs a step with itself.
                    variance = (squares * inverse) * (squares * (inverse + inverse))
                    moments[0, index, column] += effect * sums + within
                    moments[1, index, column] += effect * effect * squares + min(
                        variance, within * within
                    )


@kernel(fastmath=True)
def sum_products(
    innovations: Table,
    series: Table,
    cells: Levels,
    views: NDArray[np.void],
    block: Table,
    recent: Table,
) -> None:
    """Add response times innovation, and its square, to each view's row of `block`.

    Row `step` + 1 of `innovations` belongs to `step`, and row 0 is zero. The short-memory view is
    scored instead: `recent` holds its effects, gains and squared gains.
    """
    one = np.uint64(1)
    for view in views:
        members = group_steps(cells, view.partition, len(innovations) - 1, block.shape[1])
        memory = view.memory
        for first in range(0, len(members), GROUP_SIZE):
            a, b, c, d = members[first], members[first + 1], members[first + 2], members[first + 3]
            value_a, value_b = series[a - one, view.series], series[max(a, b) - one, view.series]
            value_c = series[max(a, c) - one, view.series]
            value_d = series[max(a, d) - one, view.series]
            if memory == 1:
                row = view.first_row + np.uint64(cells[a - one, view.partition])
                for column in range(innovations.shape[1]):
                    p, q = value_a * innovations[a, column], value_b * innovations[b, column]
                    r, s = value_c * innovations[c, column], value_d * innovations[d, column]
                    block[0, row, column] += p + q + r + s
                    block[1, row, column] += p * p + q * q + r * r + s * s
                continue
            for column in range(innovations.shape[1]):
                state = recent[0, column], recent[1, column], recent[2, column]
                state = _add_recent_step(state, value_a, innovations[a, column], memory)
                state = _add_recent_step(state, value_b, innovations[b, column], memory)
                state = _add_recent_step(state, value_c, innovations[c, column], memory)
                state = _add_recent_step(state, value_d, innovations[d, column], memory)
                recent[0, column], recent[1, column], recent[2, column] = state


@kernel(fastmath=True)
def _add_recent_step(
    state: tuple[Any, Any, Any], value: Any, innovation: Any, memory: Any
) -> tuple[Any, Any, Any]:
    """Update one level's effect, total gain and total squared gain."""
    effect, gains, variances = state
    product = value * innovation
    gain, decayed = product * effect, memory * effect if innovation != 0 else effect
    return decayed + product, gains + gain, variances + gain * gain


@kernel
def group_steps(
    cells: Levels, partition: int, step_count: int, cell_count: int
) -> NDArray[np.uint64]:
    """List the steps plus 1, in groups of `GROUP_SIZE` that share a cell; 0 pads a group."""
    members = np.zeros(step_count + GROUP_SIZE * cell_count, dtype=np.uint64)
    positions, length = np.zeros(cell_count, dtype=np.uint64), np.uint64(0)
    for step in range(step_count):
        cell = np.uint64(cells[step, partition])
        position = positions[cell]
        if position % np.uint64(GROUP_SIZE) == 0:
            position, length = length, length + np.uint64(GROUP_SIZE)
        members[position], positions[cell] = step + 1, position + np.uint64(1)
    return members[:length]
