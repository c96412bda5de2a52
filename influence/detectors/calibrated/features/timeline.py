"""Episodes, gaps and context that all agents share, and the history of a series."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, starmap
from typing import Self

import numpy as np
from numpy.typing import NDArray

from influence.compiled import kernel
from influence.detectors.calibrated.features.encoding import (
    Encoding,
    Levels,
    Series,
    encode_components,
)
from influence.detectors.calibrated.features.periodicity import find_periodic_context
from influence.log import Log

MAX_SEGMENT_STEPS = 25_000  # steps that share one regression, which bounds its memory
RATES = (0.3, 0.1, 0.02)
EPISODE_RATE_COUNT = len(RATES)
RATES_ACROSS_EPISODES = (0.1, 0.01)  # a learner's state persists between episodes
MIN_CLOCK_EPISODES = 10
CLOCK_LEVELS = 32

type Rows = NDArray[np.uint32]


@dataclass(frozen=True, eq=False)
class Timeline:
    """The time structure of a log.

    `segment_offsets` is as in `Log.get_segment_offsets`. `phase` is 0, 1 or 2 for an episode's
    first, second and later rows. `context` holds the shared state, the step within the episode,
    and the phase of each detected cycle.
    """

    segment_offsets: NDArray[np.int64]
    phase: Levels
    context: tuple[Encoding, ...]

    @classmethod
    def from_log(cls, log: Log) -> Self:
        row = np.arange(len(log))
        starts = row == 0
        if log.episode is not None:
            starts[1:] = np.diff(log.episode) != 0
        episode_start = np.maximum.accumulate(np.where(starts, row, 0))
        phase = np.minimum(row - episode_start, 2).astype(np.int16)
        clocks = []
        if starts.sum() >= MIN_CLOCK_EPISODES:
            episode_step = log.step - log.step[episode_start]
            clock = episode_step * CLOCK_LEVELS // max(CLOCK_LEVELS, int(episode_step.max()) + 1)
            clocks = [
                Encoding(None, phase, 3),
                Encoding(None, clock.astype(np.int16), int(clock.max()) + 1),
            ]
        context = [*encode_components(log.state), *clocks, *find_periodic_context(log, clocks)]
        return cls(log.get_segment_offsets(), phase, tuple(context))

    def __len__(self) -> int:
        return len(self.segment_offsets)

    @property
    def episodic(self) -> bool:
        return bool(np.any(self.phase[1:] == 0))

    def select_rows(self, rows: slice) -> Self:
        context = tuple(encoding.select_rows(rows) for encoding in self.context)
        return type(self)(self.segment_offsets[rows], self.phase[rows], context)

    def get_segments(self) -> list[slice]:
        """Split the rows into equal slices of at most `MAX_SEGMENT_STEPS` steps."""
        count = max(1, -(-len(self) // MAX_SEGMENT_STEPS))
        return [*starmap(slice, pairwise(index * len(self) // count for index in range(count + 1)))]

    def get_last_two(self, series: Series) -> NDArray[np.float32]:
        """Return lags 2 and 1 of centred `series` as (lag, series, step), skipping gaps."""
        return self._compute_history(series, (), ())

    def get_history(self, series: Series) -> NDArray[np.float32]:
        """Return `get_last_two(series)`, followed by running averages."""
        return self._compute_history(series, RATES, RATES_ACROSS_EPISODES * self.episodic)

    def _compute_history(
        self, series: Series, rates: Sequence[float], rates_across_episodes: Sequence[float]
    ) -> NDArray[np.float32]:
        count = 2 + len(rates)
        history = np.empty((count + len(rates_across_episodes), *series.shape), dtype=np.float32)
        cells, starts = np.zeros_like(self.phase), self.phase == 0
        compute_running_averages(series, cells, starts, np.array([1.0, *rates]), history[1:count])
        if rates_across_episodes:
            compute_running_averages(
                series,
                cells,
                np.zeros_like(starts),
                np.array(rates_across_episodes),
                history[count:],
            )
        history[0, :, 1:] = history[1, :, :-1]
        early_rows = self._get_early_rows()
        history[0][:, early_rows] = history[1][:, early_rows]
        return history

    def _get_early_rows(self) -> NDArray[np.intp]:
        """Return the rows that have fewer than two earlier rows in their episode."""
        is_early = self.phase < 2
        is_early[0] = True
        return is_early.nonzero()[0]

    def get_previous_levels(self, encoding: Encoding) -> list[Encoding]:
        """Return lags 2 and 1 of `encoding`, with the rules of `get_last_two`."""
        last = np.arange(-1, len(self) - 1)
        if encoding.values.min() < 0:
            last[1:] = np.maximum.accumulate(np.where(encoding.values[:-1] >= 0, last[1:], -1))
            last[last < np.maximum.accumulate(np.arange(len(self)) * (self.phase == 0))] = -1
        last[self.phase == 0] = -1
        second_last, early_rows = np.append(-1, last[:-1]), self._get_early_rows()
        second_last[early_rows] = last[early_rows]
        return [encoding.take_rows(second_last), encoding.take_rows(last)]

    def get_level_averages(
        self, encoding: Encoding, steps: NDArray[np.intp] | None = None
    ) -> NDArray[np.float32]:
        """Return running averages of the centred indicators, as (step, rate, level).

        Args:
            encoding: The levels.
            steps: The distinct steps to return. By default, all steps.

        Returns:
            The averages of the steps before each one.
        """
        steps = np.arange(len(self)) if steps is None else steps
        rate_count = len(self._get_level_rates())
        averages = np.zeros((len(steps) + 1, rate_count, encoding.size), dtype=np.float32)
        rows = np.full(len(self), rate_count * len(steps), dtype=np.uint32)  # which is discarded
        rows[steps] = rate_count * np.arange(len(steps))
        weights = np.ones(rate_count, dtype=np.float32)
        self._add_averages(encoding, weights, rows, 1, averages.reshape(-1, encoding.size))
        return averages[:-1]

    def add_level_averages(self, encoding: Encoding, weights: Series, totals: Series) -> None:
        """Add the sum of `get_level_averages` over the rates, times `weights`, to `totals`."""
        self._add_averages(encoding, weights, np.arange(len(self), dtype=np.uint32), 0, totals)

    def _get_level_rates(self) -> Series:
        return np.array(RATES + RATES_ACROSS_EPISODES * self.episodic, dtype=np.float32)

    def _add_averages(
        self, encoding: Encoding, weights: Series, rows: Rows, stride: int, out: Series
    ) -> None:
        levels, frequencies = encoding.values, encoding.get_frequencies()
        rates, starts = self._get_level_rates(), self.phase == 0
        sum_level_averages(levels, frequencies, starts, rates, weights, rows, stride, out)


def compute_cell_averages(series: Series, cells: Levels) -> NDArray[np.float32]:
    """Return running averages of the earlier steps in each cell, as (rate, series, step)."""
    averages = np.empty((len(RATES), *series.shape), dtype=np.float32)
    starts = np.zeros(len(cells), dtype=bool)
    compute_running_averages(series, cells, starts, np.array(RATES), averages)
    return averages


@kernel(vectorize=False)
def compute_running_averages(
    series: Series,
    cells: Levels,
    starts: NDArray[np.bool_],
    rates: NDArray[np.float64],
    out: NDArray[np.float32],
) -> None:
    """Write exponential averages of each cell's earlier values to `out`; reset at `starts`."""
    size = 1
    for cell in cells:
        size = max(size, cell + 1)
    averages, counts = np.empty(size * len(rates)), np.empty(size)
    for row in range(series.shape[0]):
        for step in range(series.shape[1]):
            if step == 0 or starts[step]:
                for index in range(len(averages)):
                    averages[index] = counts[index // len(rates)] = 0.0
            cell, value = np.uint64(cells[step]), series[row, step]
            is_present = not np.isnan(value)
            counts[cell] += is_present
            first, min_rate = cell * np.uint64(len(rates)), 1 / counts[cell]
            for index in range(len(rates)):
                position = first + np.uint64(index)
                out[index, row, step] = average = averages[position]
                if is_present:
                    averages[position] = average + max(rates[index], min_rate) * (value - average)


@kernel(fastmath=True)
def sum_level_averages(
    levels: Levels,
    frequencies: Series,
    starts: NDArray[np.bool_],
    rates: Series,
    weights: Series,
    rows: Rows,
    stride: int,
    out: Series,
) -> None:
    """Average the earlier indicators of `levels` minus `frequencies`, at each of `rates`.

    The average with rate `index`, times its weight, is added to row `rows[step] + index * stride`
    of `out`. Only the averages with the `RATES` are reset at `starts`.
    """
    averages = np.zeros((len(rates), len(frequencies)), dtype=np.float32)
    episode_count = total_count = 0
    for step in range(len(levels)):
        chosen = levels[step]
        total_count += chosen >= 0
        episode_count = (0 if starts[step] else episode_count) + (chosen >= 0)
        for index in range(len(rates)):
            is_reset = index < EPISODE_RATE_COUNT
            count = np.float32(episode_count if is_reset else total_count)
            rate = max(rates[index], np.float32(1) / count) if chosen >= 0 else np.float32(0)
            factor = np.float32(not (is_reset and starts[step]))
            row, weight = np.uint64(rows[step] + index * stride), weights[index]
            for level in range(len(frequencies)):
                average = factor * averages[index, level]
                out[row, level] += weight * average
                target = np.float32(np.int32(level) == chosen) - frequencies[level]
                averages[index, level] = average + rate * (target - average)
