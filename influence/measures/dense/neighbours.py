"""Nearest-neighbour mutual information on dense tables, where a neighbourhood is a rectangle."""

import math

import numpy as np
from numpy.typing import NDArray

from influence.compiled import kernel
from influence.measures.contingency.neighbours import TIE_RADIUS_FACTOR
from influence.measures.knn_information import DEFAULT_K, make_digamma_table


def compute_knn_information(counts: NDArray[np.int32]) -> NDArray[np.float64]:
    point_count = int(counts.sum(axis=(1, 2)).max())
    prefix_sums = np.zeros((counts.shape[1] + 1, counts.shape[2] + 1), np.int32)
    scores = np.zeros(len(counts))
    _estimate_information(counts, prefix_sums, make_digamma_table(point_count.bit_length()), scores)
    return np.maximum(scores, 0)


@kernel(_nrt=False)
def _compute_level_spacing(cumulative: NDArray[np.int32]) -> float:
    """Return the distance between adjacent levels at unit variance; infinite for a constant."""
    point_count, total, square_sum = cumulative[-1], 0.0, 0.0
    for level in range(len(cumulative) - 1):
        total += (cumulative[level + 1] - cumulative[level]) * level
    for level in range(len(cumulative) - 1):
        deviation = level - total / point_count
        square_sum += (cumulative[level + 1] - cumulative[level]) * deviation * deviation
    return math.sqrt(point_count / square_sum)


@kernel(vectorize=False, _nrt=False)
def _estimate_information(
    counts: NDArray[np.int32],
    sums: NDArray[np.int32],
    digamma: NDArray[np.float64],
    scores: NDArray[np.float64],
) -> None:
    """Write a score per table. `sums` is a zeroed buffer for one table's prefix sums."""
    _, height, width = counts.shape
    for table in range(len(counts)):
        for x in range(height):
            row_sum = 0
            for y in range(width):
                row_sum += counts[table, x, y]
                sums[x + 1, y + 1] = sums[x, y + 1] + row_sum
        point_count, total = sums[height, width], 0.0
        x_spacing = _compute_level_spacing(sums[:, width])
        y_spacing = _compute_level_spacing(sums.T[:, height])
        if point_count <= DEFAULT_K or x_spacing + y_spacing == math.inf:
            continue
        for x in range(height):
            for y in range(width):
                if counts[table, x, y] == 0:
                    continue
                # Grow the rectangle until the next one would contain the k-th neighbour.
                top, bottom, left, right = x, x + 1, y, y + 1
                inner_count, x_count, y_count, x_radius, y_radius = 0, 0, 0, 1, 1
                while True:
                    count = (
                        sums[bottom, right]
                        - sums[top, right]
                        - sums[bottom, left]
                        + sums[top, left]
                    )
                    if inner_count and count > DEFAULT_K:
                        break
                    inner_count = count
                    x_count = sums[bottom, width] - sums[top, width]
                    y_count = sums[height, right] - sums[height, left]
                    x_distance, y_distance = x_radius * x_spacing, y_radius * y_spacing
                    if x_distance * TIE_RADIUS_FACTOR <= y_distance:
                        top, bottom = top - (top > 0), bottom + (bottom < height)
                        x_radius += 1
                    if y_distance * TIE_RADIUS_FACTOR <= x_distance:
                        left, right = left - (left > 0), right + (right < width)
                        y_radius += 1
                total += counts[table, x, y] * (
                    digamma[inner_count] - digamma[x_count] - digamma[y_count]
                )
        scores[table] = digamma[point_count] + total / point_count
