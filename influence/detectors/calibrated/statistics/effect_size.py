"""Effect size: the change in the reward when a component takes one level instead of another."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from influence.compiled import kernel
from influence.detectors.calibrated.features.encoding import Levels
from influence.detectors.calibrated.statistics.design import Matrix, RowIndices, Table, iter_chunks
from influence.detectors.calibrated.statistics.forecast import Forecast
from influence.detectors.calibrated.statistics.refinement import score_views
from influence.detectors.calibrated.statistics.response import MAGNITUDE, RANK
from influence.detectors.calibrated.statistics.scoring import StratifiedResponses

MIN_Z_SCORE = 3.0  # for a view to count as more than noise
WINDOW_STEPS = 4  # steps over which an effect of changing sign is assumed constant
STATISTIC_COUNT = 6  # per level, in `sum_cell_statistics`


class _Steps(NamedTuple):
    """The source's level, its row of probabilities and the outcome, at each usable step."""

    levels: Levels
    row_indices: RowIndices
    outcome: NDArray[np.float32]


def estimate_strength(
    responses: StratifiedResponses, source: Forecast, lag: int, segment_offsets: NDArray[np.int64]
) -> float:
    """Estimate the effect of `source` after `lag` steps, in the reward's units.

    A view that averages out part of the effect underestimates it, so the largest estimate among the
    significant views is used.

    Returns:
        The root-mean-square change in the expected reward between two different levels. For an
            effect on the spread alone, the change in the mean absolute deviation.
    """
    if len(responses.views) == 0:
        return 0.0
    scores = score_views(responses, [source], lag, segment_offsets)[0]
    is_significant = scores >= min(MIN_Z_SCORE, scores.max())
    response, is_rank = responses.response, responses.views["series"] == RANK
    if response.ranked and is_rank[scores.argmax()] and not is_significant[~is_rank].any():
        response = response.ranked  # outliers would dominate an estimate from the mean
    residual = response.residual
    levels = source.encoding.apply_lag(lag, segment_offsets).values
    steps = np.flatnonzero((levels >= 0) & (residual != 0))
    if len(steps) < 2:
        return 0.0
    levels, row_indices, level = levels[steps], source.row_indices[steps - lag], residual[steps]
    magnitude = np.abs(level)
    magnitude -= np.float32(magnitude.mean())
    significant = responses.views[is_significant]
    is_magnitude, is_short = significant["series"] == MAGNITUDE, significant["memory"] < 1
    moments: list[Matrix] = []
    for outcome, selected in ((level, ~is_magnitude), (magnitude, is_magnitude)):
        partitions = [
            responses.cells[:, partition].take(steps)
            for partition in set(significant["partition"][selected & ~is_short].tolist())
        ]
        if source.weights is not None:
            outcome *= source.weights[steps - lag]
        inputs = _Steps(levels, row_indices, outcome)
        if partitions:
            moments.extend(_sum_moments(source, inputs, partitions))
        if np.any(selected & is_short):
            moments.append(_sum_window_moments(source, inputs))
    strength = float(np.sqrt(max([0.0, *map(_compute_mean_square_change, moments)])))
    if strength and _may_be_miscalibrated(source):
        # The effect scales with the covariance of indicators and innovations. The energy exceeds
        # it if the probabilities are overconfident, as after conditioning on another component.
        covariance = np.sum(1 - source.table[row_indices, levels].clip(0, 1), dtype=float)
        total_energy = moments[0][-1]
        strength *= float(total_energy / covariance) if covariance else 1.0
    return strength * response.scale


def _may_be_miscalibrated(source: Forecast) -> bool:
    """Return whether the squared innovations can differ from the variance that `source` implies."""
    return not source.logged and source.weights is None


def _sum_window_moments(source: Forecast, steps: _Steps) -> Matrix:
    """Do as `_sum_moments` for windows of steps, a chunk of them at a time."""
    moments, width = np.zeros(5), STATISTIC_COUNT * source.encoding.size
    for windows in iter_chunks(-(-len(steps.levels) // WINDOW_STEPS), width):
        rows = slice(WINDOW_STEPS * windows.start, WINDOW_STEPS * windows.stop)
        chunk = _Steps(steps.levels[rows], steps.row_indices[rows], steps.outcome[rows])
        moments += _sum_moments(source, chunk, [np.arange(len(chunk.levels)) // WINDOW_STEPS])[0]
    return moments


def _sum_moments(
    source: Forecast, steps: _Steps, partitions: Sequence[NDArray[np.integer]]
) -> Matrix:
    """Return a row of five moments for each partition, summed over its cells and the levels."""
    starts = [*accumulate((int(cells.max()) + 1 for cells in partitions), initial=0)]
    rows = np.array(partitions, dtype=np.uint32)
    rows += np.array(starts[:-1], dtype=np.uint32)[:, None]
    sums = np.zeros((starts[-1], STATISTIC_COUNT * source.encoding.size + 1))
    use_squares = _may_be_miscalibrated(source)
    sum_cell_statistics(
        steps.levels, source.table, steps.row_indices, steps.outcome, rows, use_squares, sums
    )
    columns = np.ascontiguousarray(sums.T)
    statistics = columns[:-1].reshape(STATISTIC_COUNT, -1, len(sums))
    product, product_squares, energy, energy_squares, variance, probability = statistics
    # Each contrast of one level with the rest counts with weight 1 - probability.
    complement = 1 - probability / np.maximum(columns[-1], 1)
    weight = complement / (variance + 1)
    by_cell = [
        (weight * (energy**2 - energy_squares)).sum(axis=0),
        (weight * (product**2 - product_squares)).sum(axis=0),
        (complement * variance).sum(axis=0),
        variance.sum(axis=0),
        energy.sum(axis=0),
    ]
    return np.add.reduceat(by_cell, starts[:-1], axis=1).T


def _compute_mean_square_change(moments: Matrix) -> float:
    """Use only products of two different steps, so that noise adds no bias."""
    information, square_products, contrast_variance, total_variance, _ = moments
    if information <= 1e-6:
        return 0.0
    return float(2 * square_products / information * contrast_variance / total_variance)


@kernel(fastmath=True)
def sum_cell_statistics(
    levels: Levels,
    probabilities: Table,
    row_indices: RowIndices,
    outcome: NDArray[np.float32],
    rows: RowIndices,
    use_squares: bool,
    sums: Matrix,
) -> None:
    """Add six statistics by level, and a count, to each step's row of `sums` in each partition.

    The statistics are outcome times innovation, its square, the energy, its square, the
    innovation's variance, and the probability. The energy is the squared innovation if
    `use_squares` is set, and else the variance. `rows` has a row per partition and a column per
    step.
    """
    zero, one, size = np.float32(0), np.float32(1), np.uint64(probabilities.shape[1])
    statistics = np.zeros(sums.shape[1])
    statistics[-1] = 1
    for step in range(len(levels)):
        source_row, value, chosen = row_indices[step], outcome[step], levels[step]
        for level in range(size):
            probability = probabilities[source_row, level]
            innovation = np.float32(np.int32(level) == chosen) - probability
            product = value * innovation
            probability = min(max(probability, zero), one)
            variance = probability * (one - probability)
            energy = innovation * innovation if use_squares else variance
            statistics[level], statistics[level + size] = product, product * product
            statistics[level + size + size] = energy
            statistics[level + np.uint64(3) * size] = energy * energy
            statistics[level + np.uint64(4) * size] = variance
            statistics[level + np.uint64(5) * size] = probability
        for partition in range(len(rows)):
            row = rows[partition, step]
            for index in range(len(statistics)):
                sums[row, index] += statistics[index]
