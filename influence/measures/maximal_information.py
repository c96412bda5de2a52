"""The maximal information coefficient: MIC (Reshef et al., 2011) and MIC_e (2016).

Details that the papers leave unspecified are chosen so that the values equal minepy's.
"""

import math
from functools import lru_cache
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from influence.compiled import kernel
from influence.errors import InputError
from influence.measures.batch import Batch, Result
from influence.measures.contingency.grids import compute_best_grid_score
from influence.measures.contingency.table import (
    Tables,
    allocate_scores,
    argsort_cells_by_y,
    get_table,
    is_constant,
)

DEFAULT_ALPHA = 0.6
MIN_POINTS = 4
MAX_PARTIAL_GRIDS = 2**26  # 8 bytes per grid; the defaults reach this above a million points


def mic(
    x: ArrayLike,
    y: ArrayLike,
    *,
    alpha: float = DEFAULT_ALPHA,
    c: float = 15,
    buckets: ArrayLike | None = None,
) -> Result:
    """MIC, in [0, 1]: dependence of any shape. 0 for a constant. It needs four points.

    Independent data score well above 0, by an amount that depends on n. A variable scores below 1
    against itself if its values cannot be split into bins of equal size.

    >>> round(mic(range(12), [1, 2, 9, 3, 4, 10, 11, 5, 12, 6, 7, 8]), 4)
    0.4591

    Args:
        x: Numbers of shape (n,) or (n, columns).
        y: Numbers of shape (n,).
        alpha: Limits a grid to n**alpha cells if in (0, 1], or to `alpha` cells if 4 or more.
        c: The number of candidate boundaries per grid column.
        buckets: One label per point. If set, the result has one row per distinct label.

    Returns:
        A float, or an array with one value per bucket and column.

    Raises:
        InputError: If the input is invalid or, without `buckets`, has fewer than 4 points,
            if `alpha` or `c` is out of range, or if the search needs over 512 MB.
    """
    return _compute_mic(x, y, alpha, c, buckets, equicharacteristic=False)


def mic_e(
    x: ArrayLike,
    y: ArrayLike,
    *,
    alpha: float = DEFAULT_ALPHA,
    c: float = 15,
    buckets: ArrayLike | None = None,
) -> Result:
    """MIC_e: `mic` over the grids whose equipartitioned axis has more bins. Never above MIC.

    Square grids equipartition `x`, so swapping `x` and `y` can change the value.

    Args:
        x: Numbers of shape (n,) or (n, columns).
        y: Numbers of shape (n,).
        alpha: Limits a grid to n**alpha cells if in (0, 1], or to `alpha` cells if 4 or more.
        c: The number of candidate boundaries per grid column.
        buckets: One label per point. If set, the result has one row per distinct label.

    Returns:
        A float, or an array with one value per bucket and column.

    Raises:
        InputError: In the same cases as `mic`.
    """
    return _compute_mic(x, y, alpha, c, buckets, equicharacteristic=True)


def _compute_mic(
    x: ArrayLike,
    y: ArrayLike,
    alpha: float,
    c: float,
    buckets: ArrayLike | None,
    equicharacteristic: bool,
) -> Result:
    if not (isinstance(alpha, float | Real) and (0 < alpha <= 1 or alpha >= 4)):
        raise InputError(f"alpha is {alpha!r}. Give an exponent in (0, 1], or 4 or more cells.")
    if not (isinstance(c, int | Real) and c > 0):
        raise InputError(f"c is {c!r}. Give a positive number.")
    batch = Batch(x, y, buckets, "order", min_points=MIN_POINTS)
    max_bucket_size = len(batch.y) if buckets is None else int(batch.buckets.sizes.max(initial=0))
    k_log_k, unit = make_k_log_k_table(max(max_bucket_size, 2).bit_length())

    def score_tables(tables: Tables) -> np.ndarray:
        scores, fits_in_memory = _compute_scores(
            tables, float(alpha), float(c), equicharacteristic, k_log_k, unit
        )
        if not fits_in_memory:
            raise InputError(
                f"MIC with alpha={alpha} and c={c} needs over 512 MB for "
                f"{max_bucket_size:,} points. Lower alpha or c, or take a sample."
            )
        return scores

    return batch.over_tables(score_tables, expensive=True)


@lru_cache(maxsize=8)
def make_k_log_k_table(bit_count: int) -> tuple[np.ndarray, float]:
    """Tabulate k ln k for k < 2**bit_count in fixed point, and return the table and its unit."""
    # Every entropy is a sum of these, and integer minima are vectorised while float minima are not.
    k = np.arange(2**bit_count, dtype=float)
    values = k * np.log(np.maximum(k, 1))
    unit = 2.0 ** (math.frexp(values[-1])[1] - 59)
    return np.rint(values / unit).astype(np.int64), unit


@kernel
def _compute_scores(
    tables: Tables,
    alpha: float,
    c: float,
    equicharacteristic: bool,
    k_log_k: np.ndarray,
    unit: float,
) -> tuple[np.ndarray, bool]:
    """Return the scores, and whether the search stayed within MAX_PARTIAL_GRIDS."""
    scores = allocate_scores(tables)
    for bucket in range(scores.shape[0]):
        for column in range(scores.shape[1]):
            table, scores[bucket, column] = get_table(tables, bucket, column), 0.0
            if table.point_count < MIN_POINTS or is_constant(table):
                continue
            max_cells = int(
                max(table.point_count**alpha, 4.0) if alpha <= 1 else min(alpha, table.point_count)
            )
            superclump_count = min(
                c * (max_cells // 2), max(len(table.x.sizes), len(table.y.sizes))
            )
            if superclump_count * min(superclump_count, max_cells // 2) > MAX_PARTIAL_GRIDS:
                return scores, False
            by_x = (table.cell_x, table.cell_y, table.cell_counts)
            order = argsort_cells_by_y(table)
            transposed = np.empty((3, len(table.cell_x)), np.uint32)
            for index, cell in enumerate(order):
                transposed[0, index], transposed[1, index] = table.cell_y[cell], table.cell_x[cell]
                transposed[2, index] = table.cell_counts[cell]
            by_y = (transposed[0], transposed[1], transposed[2])
            # The maximum of column count minus row count, for the two orientations.
            max_extra_columns = (-1, 0) if equicharacteristic else (max_cells, max_cells)
            x_score = compute_best_grid_score(
                by_x, table.y.sizes, table.point_count, max_cells, c, max_extra_columns[0], k_log_k
            )
            y_score = compute_best_grid_score(
                by_y, table.x.sizes, table.point_count, max_cells, c, max_extra_columns[1], k_log_k
            )
            scores[bucket, column] = min(1.0, max(x_score, y_score) * unit / table.point_count)
    return scores, True
