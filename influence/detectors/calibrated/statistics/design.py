"""A design matrix whose indicator and spline columns are counted instead of multiplied."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from influence.compiled import kernel
from influence.detectors.calibrated.features.encoding import Encoding, Levels

CHUNK_VALUES = 2**17  # of a table, that are processed at once to stay in the cache
MIN_CHUNK_ROWS = 512

type Block = NDArray[Any] | Encoding
type Table = NDArray[np.float32]  # a row per step
type Matrix = NDArray[np.float64]
type Columns = NDArray[np.uint16]
type RowIndices = NDArray[np.uint32]


class Design:
    """The regressors of all `blocks`: the encodings' in their order, and then the dense ones.

    A dense block has steps on its last axis. An encoding stands for its indicators or its linear
    B-splines, of which at most two are not zero at a step. A missing value counts as 0, and so
    does each regressor at a step that is not `included`. Dense products are computed in
    `dtype` within a chunk of steps, and the chunks are summed in double precision.
    """

    def __init__(
        self, blocks: Sequence[Block], included: NDArray[np.bool_], dtype: DTypeLike = np.float64
    ) -> None:
        self._dtype = dtype
        self._step_count, self._excluded_steps = len(included), np.flatnonzero(~included)
        encodings = [block for block in blocks if isinstance(block, Encoding)]
        term_count = sum(1 + (encoding.position is not None) for encoding in encodings)
        self._columns = np.empty((term_count, len(included)), dtype=np.uint16)
        self._weights = np.empty((term_count, len(included)), dtype=np.float32)
        term = self._sparse_width = 0
        for encoding in encodings:
            for columns, weights in _iter_terms(encoding, included):
                self._columns[term], self._weights[term] = columns + self._sparse_width, weights
                term += 1
            self._sparse_width += max(2, encoding.width)
        self._dense = self.to_table([block for block in blocks if not isinstance(block, Encoding)])

    def to_table(self, blocks: Sequence[NDArray[Any]]) -> Table:
        """Copy `blocks` into one table with a row per step, with 0 for each unusable value."""
        step_count = self._step_count
        columns = [block.reshape(-1, step_count).T for block in blocks]
        table = np.empty((step_count, sum(block.shape[1] for block in columns)), dtype=np.float32)
        if columns:
            np.concatenate(columns, axis=1, out=table, casting="same_kind")
        np.copyto(table, 0, where=np.isnan(table))
        self.clear_excluded_steps(table)
        return table

    def clear_excluded_steps(self, table: Table) -> None:
        table[self._excluded_steps] = 0

    def compute_gram(self) -> Matrix:
        """Return the products of the regressors with each other."""
        width = self._sparse_width
        dense_products = self.compute_moments(self._dense)[0]
        gram = np.zeros((len(dense_products), len(dense_products)))
        count_products(self._columns, self._weights, gram)
        gram += gram.T.copy()
        gram[:, width:], gram[width:] = dense_products, dense_products.T
        return gram

    def compute_moments(self, table: Table) -> tuple[Matrix, Matrix]:
        """Return the products of the regressors with `table`, and its columns' sums of squares."""
        products = np.zeros((self._sparse_width + self._dense.shape[1], table.shape[1]))
        energies = np.zeros(table.shape[1])
        sum_by_column(self._columns, self._weights, table, products)
        for rows in iter_chunks(len(table), self._dense.shape[1] + table.shape[1]):
            left = self._dense[rows].astype(self._dtype, copy=False)
            right = left if table is self._dense else table[rows].astype(self._dtype, copy=False)
            products[self._sparse_width :] += np.dot(left.T, right)
            if table is not self._dense:
                energies += np.dot(np.ones(len(right), self._dtype), np.square(right))
        return products, energies

    def subtract_prediction(self, table: Table, coefficients: Matrix) -> None:
        """Subtract the regressors times `coefficients` from `table`, in place."""
        single = np.ascontiguousarray(coefficients, dtype=np.float32)
        subtract_rows(self._columns, self._weights, single, table)
        if self._dense.size:
            for rows in iter_chunks(len(table), self._dense.shape[1] + table.shape[1]):
                table[rows] -= np.dot(self._dense[rows], single[self._sparse_width :])


def iter_chunks(row_count: int, width: int) -> Iterator[slice]:
    """Yield slices of the rows of a table, each with about `CHUNK_VALUES` values."""
    length = max(MIN_CHUNK_ROWS, CHUNK_VALUES // max(1, width))
    return (slice(start, start + length) for start in range(0, row_count, length))


def sum_by_cell(cells: Levels, weights: NDArray[np.float32], table: Table) -> Matrix:
    """Sum the rows of `table`, times their `weights`, within each of the non-negative `cells`."""
    sums = np.zeros((cells.max() + 1, table.shape[1]))
    sum_by_column(cells.astype(np.uint16)[None], np.ascontiguousarray(weights)[None], table, sums)
    return sums


def stack_innovations(
    columns: Sequence[tuple[Levels, Table, RowIndices]], padding: int = 0
) -> Table:
    """Return each step's indicators minus its probabilities, which is 0 for a missing step.

    Args:
        columns: For each encoding, its levels, a table of probabilities and each step's row in it.
        padding: The number of further columns, which hold ones.

    Returns:
        A row per step, with the encodings side by side.
    """
    width, first = sum(table.shape[1] for _, table, _ in columns), 0
    innovations = np.empty((len(columns[0][0]), width + padding), dtype=np.float32)
    for levels, table, row_indices in columns:
        contiguous = np.ascontiguousarray(levels), table, np.ascontiguousarray(row_indices)
        write_innovations(*contiguous, innovations, first)
        first += table.shape[1]
    innovations[:, width:] = 1
    return innovations


def _iter_terms(
    encoding: Encoding, included: NDArray[np.bool_]
) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """Yield the column and the value of each regressor that is not zero at a step."""
    is_usable = included & (encoding.values >= 0)
    if encoding.position is None:
        yield np.maximum(encoding.values, 0), is_usable
        return
    position = np.where(is_usable, encoding.position, np.float32(0))
    knot = np.minimum(position.astype(np.int16), max(0, encoding.knots - 2))
    fraction = position - knot
    yield knot, is_usable - fraction
    yield knot + 1, fraction


@kernel(fastmath=True)
def write_innovations(
    levels: Levels, probabilities: Table, row_indices: RowIndices, out: Table, first_column: int
) -> None:
    """Write one encoding's innovations to `out`, from `first_column` on."""
    offset = np.uint64(first_column)
    for step in range(len(levels)):
        row, chosen = row_indices[step], levels[step]
        factor = np.float32(chosen >= 0)
        for level in range(probabilities.shape[1]):
            innovation = np.float32(np.int32(level) == chosen) - probabilities[row, level]
            out[step, offset + np.uint64(level)] = factor * innovation


@kernel(fastmath=True, vectorize=False)
def count_products(columns: Columns, weights: Table, gram: Matrix) -> None:
    """Add half of the sparse regressors' products to `gram`; its transpose is the other half."""
    # Steps are the outer loop: a held level would make each addition wait for the previous one.
    for step in range(columns.shape[1]):
        for first in range(len(columns)):
            row, weight = columns[first, step], np.float64(weights[first, step])
            if weight:
                gram[row, row] += 0.5 * weight * weight
                for second in range(first):
                    gram[row, columns[second, step]] += weight * weights[second, step]


@kernel(fastmath=True)
def sum_by_column(columns: Columns, weights: Table, table: Table, sums: Matrix) -> None:
    """Add each row of `table`, times each term's weight, to the term's row of `sums`."""
    for step in range(len(table)):
        for term in range(len(columns)):
            column, weight = columns[term, step], np.float64(weights[term, step])
            for index in range(table.shape[1]):
                sums[column, index] += weight * table[step, index]


@kernel(fastmath=True)
def subtract_rows(columns: Columns, weights: Table, coefficients: Table, table: Table) -> None:
    """Subtract each term's row of `coefficients`, times its weight, from each row of `table`."""
    for step in range(len(table)):
        for term in range(len(columns)):
            column, weight = columns[term, step], weights[term, step]
            for index in range(table.shape[1]):
                table[step, index] -= weight * coefficients[column, index]
