"""Arrow geometry. Arrows curve to their left, so the two directions of a pair do not overlap."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

CURVATURE = 0.13
SEGMENT_COUNT = 10

Points = NDArray[np.float64]


def normalize_vectors(vectors: Points) -> Points:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def rotate_left(vectors: Points) -> Points:
    return vectors[..., ::-1] * [-1, 1]


class Arrows(NamedTuple):
    """The points of each arrow's shaft, and the three vertices of its head."""

    shafts: Points
    heads: Points

    @property
    def midpoints(self) -> Points:
        return self.shafts[:, SEGMENT_COUNT // 2]


def compute_arrows(starts: Points, ends: Points, gap: float, head_length: ArrayLike) -> Arrows:
    """Return arrows that start and end at a distance `gap` from `starts` and `ends`."""
    spans = (ends - starts)[:, None]
    lengths = np.maximum(np.linalg.norm(spans, axis=2, keepdims=True), 1e-12)

    def interpolate_curve(fraction: Points) -> Points:
        return (
            starts[:, None]
            + fraction * spans
            + 2 * CURVATURE * fraction * (1 - fraction) * rotate_left(spans)
        )

    margin = np.minimum(gap / lengths, 0.3)
    shaft_end = 1 - margin - np.minimum(np.reshape(head_length, (-1, 1, 1)) / lengths, 0.3)
    shafts = interpolate_curve(
        margin + (shaft_end - margin) * np.linspace(0, 1, SEGMENT_COUNT + 1)[:, None]
    )
    base, tip = interpolate_curve(shaft_end), interpolate_curve(1 - margin)
    half_width = 0.42 * rotate_left(tip - base)
    return Arrows(shafts, np.concatenate([tip, base + half_width, base - half_width], axis=1))
