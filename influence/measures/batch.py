"""The steps that all measures share: input validation, column blocking and threading."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from influence.measures.contingency.counting import build_tables_by_counting, encode_discrete_target
from influence.measures.contingency.sorting import SortedTarget
from influence.measures.contingency.table import Tables
from influence.measures.inputs import (
    BucketPartition,
    MeasurementScale,
    TooFewPointsError,
    to_finite_floats,
    to_numeric_array,
    validate_shapes,
)
from influence.parallel import thread_map

Result = Any
"""A float for one pair; otherwise an array with an axis for buckets, for columns, or both."""

VALUES_PER_BLOCK = 80_000  # amortises the Python overhead and still fits in the CPU cache

# Until the process has freed a larger allocation, glibc returns every freed block to the OS, and
# the page faults cost up to twice the computation. This allocation touches no page.
np.empty(30_000_000, np.uint8)


class Batch:
    """Validated input for scoring every column of `x` against `y`, per bucket.

    Args:
        x: Values of shape (n,) or (n, columns).
        y: Values of shape (n,).
        buckets: One bucket label per point, or None.
        needs: What the measure uses of the values: "labels", "order" or "distances".
        min_points: The smallest sample for which the measure is defined.

    Raises:
        InputError: If the input is invalid, or has under `min_points` points and no `buckets`.
    """

    def __init__(
        self, x: ArrayLike, y: ArrayLike, buckets: Any, needs: MeasurementScale, min_points: int = 2
    ) -> None:
        self.x, self.y = validate_shapes(
            to_numeric_array(x, "x", needs), to_numeric_array(y, "y", needs)
        )
        self.buckets = BucketPartition.from_labels(buckets, len(self.y))
        self.required_scale = needs
        self._min_points = min_points
        self._has_buckets = buckets is not None
        if len(self.y) < min_points and not self._has_buckets:
            raise TooFewPointsError(
                f"This measure needs at least {min_points} points, but x and y have {len(self.y)}."
            )

    def score_columns(
        self, score_block: Callable[[np.ndarray], np.ndarray], expensive: bool = False
    ) -> Result:
        """Apply `score_block` to blocks of columns in parallel and concatenate the results.

        Args:
            score_block: Maps a block of shape (columns, n) to scores of shape (buckets, columns).
            expensive: Use smaller blocks, so that few columns still occupy all threads.

        Returns:
            A float for a single pair, otherwise an array with a bucket axis, a column axis or both.
        """
        columns = self.x.T if self.x.ndim == 2 else self.x[None]
        block_width = max(1, VALUES_PER_BLOCK // (8 if expensive else 1) // max(1, len(self.y)))
        if columns.size == 0:
            scores = np.full((self.buckets.count, len(columns)), np.nan)
        elif len(columns) <= block_width:
            scores = score_block(columns)
        else:
            blocks = [
                columns[start : start + block_width]
                for start in range(0, len(columns), block_width)
            ]
            scores = np.hstack(thread_map(score_block, blocks))
        if not self._has_buckets:
            return scores[0] if self.x.ndim == 2 else scores.item()
        scores[self.buckets.sizes < self._min_points] = np.nan
        return scores if self.x.ndim == 2 else scores[:, 0]

    def over_tables(
        self, score_tables: Callable[[Tables], np.ndarray], expensive: bool = False
    ) -> Result:
        """Apply `score_tables` to the contingency tables of every column and bucket.

        Tables are built by counting if the data have few levels, and by sorting otherwise.

        Args:
            score_tables: Maps `Tables` to scores of shape (buckets, columns).
            expensive: Use smaller blocks, so that few columns still occupy all threads.

        Returns:
            A float for a single pair, otherwise an array with a bucket axis, a column axis or both.
        """
        encoded_y = encode_discrete_target(self.y, self.buckets)
        sorted_y: SortedTarget | None = None

        def build_tables(block: np.ndarray) -> Tables:
            nonlocal sorted_y  # a race is harmless: all threads compute the same value
            if encoded_y and (tables := build_tables_by_counting(block, encoded_y, self.buckets)):
                return tables
            if sorted_y is None:
                sorted_y = SortedTarget(
                    to_finite_floats(self.y[None], "y", self.required_scale), self.buckets
                )
            return sorted_y.build_tables(to_finite_floats(block, "x", self.required_scale))

        has_small_tables = encoded_y is not None and self.x.itemsize == 1
        return self.score_columns(
            lambda block: score_tables(build_tables(block)), expensive and not has_small_tables
        )
