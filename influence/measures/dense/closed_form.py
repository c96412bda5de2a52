"""The measures that are sums over the cells of a dense table."""

from functools import cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from influence.measures.maximal_information import make_k_log_k_table

type Counts = NDArray[np.int32]
type Floats = NDArray[np.float64]


class _Tables(NamedTuple):
    """Cell counts, both margins and the point count. The last axis indexes the tables."""

    cells: Floats
    x: Floats
    y: Floats
    point_count: Floats

    @classmethod
    def from_counts(cls, counts: Counts) -> Self:
        # NumPy is fastest along the last axis, and there are more tables than levels.
        cells = counts.transpose(1, 2, 0).astype(float, order="C")
        x = cells.sum(axis=1)
        return cls(cells, x, cells.sum(axis=0), x.sum(axis=0))

    def transform_cells(self, x_matrix: Floats, y_matrix: Floats) -> Floats:
        """Return `x_matrix @ table @ y_matrix.T` for every table."""
        rows = x_matrix @ self.cells.reshape(len(self.x), -1)
        return y_matrix @ rows.reshape(len(x_matrix), len(self.y), -1)


@cache
def _make_sign_matrix(size: int) -> Floats:
    """Return sign(i - j). Its product with a margin is twice each level's centred mean rank."""
    return np.sign(np.subtract.outer(np.arange(size), np.arange(size)), dtype=float)


@cache
def _make_prefix_sum_matrix(size: int) -> Floats:
    return np.tri(size)


def _normalise_covariance(covariance: Floats, x_variance: Floats, y_variance: Floats) -> Floats:
    """Return the absolute correlation, or 0 if a variance is 0. Others are at least 1."""
    return np.abs(covariance) / np.sqrt(np.maximum(x_variance * y_variance, 1))


def _correlate_scores(tables: _Tables, x: Floats, y: Floats) -> Floats:
    """Correlate the centred, integer-valued scores `x` and `y` of the levels."""
    return _normalise_covariance(
        np.einsum("yt,yt->t", np.einsum("xyt,xt->yt", tables.cells, x), y),
        np.einsum("xt,xt,xt->t", tables.x, x, x),
        np.einsum("yt,yt,yt->t", tables.y, y, y),
    )


def compute_pearson(counts: Counts) -> Floats:
    tables = _Tables.from_counts(counts)

    def centre_levels(margin: Floats) -> Floats:
        levels = np.arange(len(margin), dtype=float)
        return levels[:, None] * tables.point_count - levels @ margin

    return _correlate_scores(tables, centre_levels(tables.x), centre_levels(tables.y))


def compute_spearman(counts: Counts) -> Floats:
    tables = _Tables.from_counts(counts)
    x, y = (_make_sign_matrix(len(margin)) @ margin for margin in (tables.x, tables.y))
    return _correlate_scores(tables, x, y)


def compute_kendall(counts: Counts) -> Floats:
    tables = _Tables.from_counts(counts)
    concordances = tables.transform_cells(*map(_make_sign_matrix, counts.shape[1:]))
    x_untied, y_untied = (
        np.einsum("lt,lt->t", margin, tables.point_count - margin)
        for margin in (tables.x, tables.y)
    )
    covariance = np.einsum("xyt,xyt->t", tables.cells, concordances)
    return _normalise_covariance(covariance, x_untied, y_untied)


def compute_distance_correlation(counts: Counts) -> Floats:
    """Use dCov² ∝ Σ (F_xy - F_x F_y)², where F are the cumulative distributions."""
    tables = _Tables.from_counts(counts)
    excess = tables.transform_cells(*map(_make_prefix_sum_matrix, counts.shape[1:]))
    x, y = excess[:, -1].copy(), excess[-1].copy()
    excess *= tables.point_count
    excess -= x[:, None] * y

    def compute_variance(cumulative: Floats) -> Floats:
        squares = np.square(cumulative)
        below = 2 * _make_prefix_sum_matrix(len(squares)) @ squares - squares
        return np.einsum("lt,lt->t", np.square(tables.point_count - cumulative), below)

    covariance = np.einsum("xyt,xyt->t", excess, excess)
    return np.sqrt(_normalise_covariance(covariance, compute_variance(x), compute_variance(y)))


def compute_mutual_information(counts: Counts) -> Floats:
    """Sum k ln k over the cells and margins in fixed point, where a constant gives exactly 0."""
    x, y = np.einsum("txy->tx", counts), np.einsum("txy->ty", counts)
    point_counts = np.einsum("tx->t", x)
    k_log_k, unit = make_k_log_k_table(max(2, int(point_counts.max())).bit_length())
    joint_sum, x_sum, y_sum = (
        np.einsum("tk->t", k_log_k.take(sizes.reshape(len(counts), -1))) for sizes in (counts, x, y)
    )
    information = joint_sum - x_sum - y_sum + k_log_k.take(point_counts)
    return np.maximum(information, 0) * unit / np.maximum(point_counts, 1)
