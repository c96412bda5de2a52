"""The series of several sources in one table, which is summed against each target's residual."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from influence.compiled import kernel
from influence.detectors.calibrated.features.encoding import Encoding, Levels
from influence.detectors.calibrated.features.timeline import RATES, Timeline
from influence.detectors.calibrated.statistics.design import Matrix, Table
from influence.detectors.calibrated.statistics.forecast import Forecast
from influence.detectors.calibrated.statistics.policy import build_lookup
from influence.effects.residuals import Residual
from influence.log import Name

FILTER_RATE = 0.1
FILTER_FRACTIONS = (0.0, 0.5, 1.0)  # all sums are quadratic in the fraction, so three determine it
MIN_PREDICTABLE_FRACTION = 0.2
SINGLE_PRECISION_STEPS = 4096  # the steps that are summed before a conversion to double precision


class Sums(NamedTuple):
    """Sums over the steps for each column of a series, and for each lag.

    The first five also have an axis for the target's cells, after that of the lags. `products` are
    those with the residual, and `noise` sums their squares. The last two refer to the residual's
    `sample`, with and without a projection onto its `basis`.
    """

    products: Matrix
    noise: Matrix
    squares: Matrix
    totals: Matrix
    counts: Matrix
    projected_squares: Matrix
    sample_squares: Matrix


class SourceTable:
    """A series, with a column per level, for the innovations of each component that varies.

    `owners` names the source of each. The components at the indices `predictable` have a further
    series: their centred indicators minus a fraction of their running average. `is_continuous`
    describes those components, and `series_starts` holds the first column of all series.
    """

    def __init__(self, forecasts: Mapping[Name, Sequence[Forecast]], timeline: Timeline) -> None:
        self.owners: list[Name] = []
        self._offsets = timeline.segment_offsets
        innovations, filtered, moments, predictable = [], [], [], []
        encodings: list[Encoding] = []
        for owner, forecast in ((name, item) for name in forecasts for item in forecasts[name]):
            encoding, frequencies = forecast.encoding, forecast.encoding.get_frequencies()
            if np.count_nonzero(frequencies) < 2:
                continue
            innovations.append(forecast.get_innovations())
            energy = np.count_nonzero(encoding.values >= 0) * (1 - frequencies @ frequencies)
            if np.vdot(innovations[-1], innovations[-1]) < (1 - MIN_PREDICTABLE_FRACTION) * energy:
                tables, table_moments = _filter_indicators(encoding, timeline)
                filtered.append(tables)
                moments.append(table_moments)
                predictable.append(len(encodings))
            encodings.append(encoding)
            self.owners.append(owner)
        self.predictable = np.array(predictable, np.intp)
        self.is_continuous = np.array(
            [encodings[i].position is not None for i in predictable], bool
        )
        self._moments = np.array(moments).reshape(-1, 2, 3 + len(RATES))
        encodings += [encodings[index] for index in predictable]
        sizes = np.array([encoding.size for encoding in encodings], np.intp)
        self.series_starts, self._filtered_sizes = sizes.cumsum() - sizes, sizes[len(self.owners) :]

        # A last column for each pattern of missing steps counts the other steps.
        patterns: dict[bytes, int] = {}
        indices = [
            patterns.setdefault((encoding.values >= 0).tobytes(), len(patterns))
            for encoding in encodings
        ]
        self._count_columns = np.repeat(np.array(indices, np.intp) - len(patterns), sizes)
        masks = [np.frombuffer(pattern, bool)[:, None] for pattern in patterns]
        blocks = [*innovations, *chain(*zip(*filtered, strict=True)), *masks]
        self._innovation_width = int(sizes[: len(self.owners)].sum())
        self._values = np.concatenate(blocks or [np.zeros((1, 0))], axis=1, dtype=np.float32)

    def compute_sums(self, target: Residual, lag_count: int) -> tuple[Sums, Matrix]:
        """Return the sums, and the residual's slope on each filtered series for an effect of 1."""
        shape = (lag_count, int(target.cells.max()) + 1, 4, self._values.shape[1])
        sums = np.zeros(shape)
        for start in range(0, len(self._offsets), SINGLE_PRECISION_STEPS):
            rows, block = slice(start, start + SINGLE_PRECISION_STEPS), np.zeros(shape, np.float32)
            residual, cells = target.residual[rows], target.cells[rows]
            sum_lagged_products(self._values, start, residual, cells, self._offsets[rows], block)
            sums += block
        projected_squares, sample_squares = np.zeros((2, lag_count, shape[-1]))
        for lag in range(lag_count):
            sample = self._values.take(target.sample - lag, axis=0, mode="clip")
            projected_squares[lag] = np.square(target.basis @ sample).sum(axis=0)
            sample_squares[lag] = np.einsum("sk,sk->k", sample, sample)

        fractions, gains = self._fit_filters(target.history_weights)
        weights = np.vander(np.repeat(fractions, self._filtered_sizes), 3) @ np.linalg.inv(
            np.vander(FILTER_FRACTIONS)
        )

        def interpolate_columns(values: NDArray[Any]) -> Matrix:
            start = self._innovation_width
            nodes = values[..., start : start + weights.size]
            nodes = nodes.reshape(*values.shape[:-1], *weights.T.shape)
            return np.concatenate([values[..., :start], (nodes * weights.T).sum(axis=-2)], axis=-1)

        products, noise, squares, totals = np.moveaxis(interpolate_columns(sums), 2, 0)
        counts = sums[:, :, 3, self._count_columns]
        sample_sums = map(interpolate_columns, (projected_squares, sample_squares))
        return Sums(products, noise, squares, totals, counts, *sample_sums), gains

    def _fit_filters(self, history_weights: Matrix) -> tuple[Matrix, Matrix]:
        """Return the fraction that the reward's history removes of an effect, and the gain."""
        grams = self._moments[:, :, [0, 3 + RATES.index(FILTER_RATE)]]
        responses = self._moments @ np.append(1, -history_weights)
        first, second = np.linalg.solve(grams + 1e-6 * np.eye(2), responses[..., None])[..., 0].T
        fractions = np.clip(-second / np.maximum(first, 1e-6), 0, 1) * ~self.is_continuous
        filters = np.column_stack([np.ones_like(fractions), -fractions])
        energies = np.einsum("ci,cij,cj->c", filters, grams, filters)
        return fractions, np.vecdot(filters, responses) / energies


def _filter_indicators(encoding: Encoding, timeline: Timeline) -> tuple[list[Table], Matrix]:
    """Subtract each of the `FILTER_FRACTIONS` of the running average from the indicators.

    Returns:
        The tables, and moments with a row for the indicators and one for that average. The columns
            are their products with the indicators at lags 0, 2 and 1, and averaged at the `RATES`.
    """
    indicators = build_lookup(encoding.get_frequencies()).take(encoding.values, axis=0)
    averages = timeline.get_level_averages(encoding).swapaxes(0, 1)[: len(RATES)].copy()
    averages[:, encoding.values < 0] = 0
    pair = indicators, averages[RATES.index(FILTER_RATE)]
    moments = [
        [np.vdot(table[lag:], indicators[: len(table) - lag]) for lag in (0, 2, 1)]
        + [np.vdot(table, average) for average in averages]
        for table in pair
    ]
    tables = [indicators - np.float32(fraction) * pair[1] for fraction in FILTER_FRACTIONS]
    return tables, np.array(moments, float)


@kernel(fastmath=True)
def sum_lagged_products(
    table: Table,
    start: int,
    residual: NDArray[np.float32],
    cells: Levels,
    offsets: NDArray[np.int64],
    sums: NDArray[np.float32],
) -> None:
    """Add statistics of each step's residual and the row of `table` that is `lag` steps earlier.

    The first step is row `start`. `sums` has the axes (lag, cell, statistic, column), and the
    statistics are the product, its square, the squared value and the value.
    """
    for step in range(len(cells)):
        if cells[step] >= 0:
            factor = residual[step]
            for lag in range(min(len(sums), offsets[step] + 1)):
                row, out = table[start + step - lag], sums[lag, cells[step]]
                for column in range(len(row)):  # two loops, which the compiler can vectorise
                    out[0, column] += row[column] * factor
                    out[3, column] += row[column]
                for column in range(len(row)):
                    out[1, column] += (row[column] * factor) ** 2
                    out[2, column] += row[column] ** 2
