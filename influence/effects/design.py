"""The centred regressors of a regression, as linear maps of a design whose columns are counted."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import helmert

from influence.detectors.calibrated.features.encoding import Encoding, Levels
from influence.detectors.calibrated.statistics.design import Block, Design, Matrix

type Regressors = Block | Product


class Product(NamedTuple):
    """The products of the centred regressors of `source` and of the discrete `moderator`."""

    source: Encoding
    moderator: Encoding

    def to_encoding(self) -> Encoding:
        """Encode the source's regressors once for each level of the moderator."""
        source, moderator = self
        offsets, width = moderator.values * np.int16(source.width), source.width * moderator.size
        is_missing = (source.values < 0) | (moderator.values < 0)
        if source.position is None:
            return Encoding(None, np.where(is_missing, -1, offsets + source.values), width)
        values = -is_missing.astype(np.int16)
        return Encoding(None, values, 1, position=offsets + source.position, knots=width)


def take_rows(regressors: Any, rows: NDArray[np.intp]) -> Any:
    """Return the `Regressors` at the step indices `rows`."""
    if isinstance(regressors, Product):
        return Product(*(factor.take_rows(rows) for factor in regressors))
    return regressors.take_rows(rows) if isinstance(regressors, Encoding) else regressors[..., rows]


def reduce_knots(encoding: Encoding, knots: int) -> Encoding:
    """Limit the splines of a continuous component to `knots`."""
    if encoding.position is None or encoding.knots <= knots:
        return encoding
    position = encoding.position * np.float32((knots - 1) / (encoding.knots - 1))
    return replace(encoding, position=position, knots=knots)


def discretise_encoding(encoding: Encoding, bin_count: int) -> Encoding:
    """Split a continuous component into `bin_count` bins of about equal frequency."""
    if encoding.position is None:
        return encoding
    if encoding.size <= bin_count:
        return Encoding(encoding.component, encoding.values, encoding.size)
    is_present = encoding.values >= 0
    fractions = np.where(is_present, encoding.position, 0) / max(1, encoding.knots - 1)
    bins = np.minimum(fractions * bin_count, bin_count - 1).astype(np.int16)
    return Encoding(encoding.component, np.where(is_present, bins, -1), bin_count)


class CentredDesign:
    """The regressors of `terms`, minus their means in `cells`, times the roots of `weights`.

    `columns` holds each term's slice of the regressors, and `gram` their products. A missing level
    counts as the mean of the term, a missing number as 0. Steps whose cell is -1 are excluded.
    """

    def __init__(
        self, terms: Sequence[Regressors], cells: Levels, weights: Matrix | None = None
    ) -> None:
        self.step_count = len(cells)
        self._cell_count = size = max(2, int(cells.max(initial=0)) + 1)
        blocks = [term.to_encoding() if isinstance(term, Product) else term for term in terms]
        self._raw = Design([Encoding(None, cells, size), *blocks], cells >= 0)
        self._raw_columns = _locate_blocks(blocks)
        self._root_weights = None if weights is None else np.sqrt(weights, dtype=np.float32)
        if self._root_weights is not None:
            width = size + max((columns.stop for columns in self._raw_columns), default=0)
            weighted = self._predict_raw(np.eye(width)).T * self._root_weights
            self._raw = Design([weighted], cells >= 0)
        gram = self._raw.compute_gram()
        self.occupied_cell_count = np.count_nonzero(gram.diagonal()[:size])
        self._counts = np.maximum(gram.diagonal()[:size], 1e-9)[:, None]
        sums = gram[:size, size:]
        self._means, totals = sums / self._counts, sums.sum(axis=0)
        self._maps = [
            _build_centring_map(term, totals[columns])
            for term, columns in zip(terms, self._raw_columns, strict=True)
        ]
        widths = [
            columns.stop - columns.start if matrix is None else len(matrix)
            for matrix, columns in zip(self._maps, self._raw_columns, strict=True)
        ]
        ends = np.cumsum(widths, dtype=int)
        self.columns = [slice(end - width, end) for end, width in zip(ends, widths, strict=True)]
        self.gram = self._map_rows(self._map_rows(gram[size:, size:] - sums.T @ self._means).T)

    def compute_moments(self, series: NDArray[Any]) -> tuple[Matrix, float, Matrix]:
        """Return the centred `series`' products with regressors and itself, and its cell means."""
        table = self._to_table(series)
        products, energies = self._raw.compute_moments(table)
        sums, products = np.split(products, [self._cell_count])
        means = sums / self._counts
        energy = energies.sum() - np.vdot(sums, means)
        return self._map_rows(products - self._means.T @ sums)[:, 0], energy, means

    def compute_residuals(self, series: NDArray[Any], means: Matrix, slopes: Matrix) -> Any:
        """Subtract the cells' `means` and the regressors times `slopes` from `series`."""
        coefficients, table = self._to_raw(slopes[None]), self._to_table(series)
        coefficients[: self._cell_count] += means
        self._raw.subtract_prediction(table, coefficients)
        return table[:, 0]

    def combine_regressors(self, coefficients: Matrix) -> NDArray[np.float32]:
        """Return a series for each row of `coefficients`: the regressors' weighted sum."""
        return self._predict_raw(self._to_raw(coefficients)).T

    def _to_table(self, series: NDArray[Any]) -> NDArray[np.float32]:
        is_weighted = self._root_weights is not None
        return self._raw.to_table([series * self._root_weights if is_weighted else series])

    def _predict_raw(self, coefficients: Matrix) -> NDArray[np.float32]:
        table = np.zeros((self.step_count, coefficients.shape[1]), np.float32)
        self._raw.subtract_prediction(table, -coefficients)
        return table

    def _map_rows(self, raw: Matrix) -> Matrix:
        """Convert a matrix with a row per counted column to one with a row per regressor."""
        rows = [
            raw[columns] if matrix is None else matrix @ raw[columns]
            for matrix, columns in zip(self._maps, self._raw_columns, strict=True)
        ]
        return np.concatenate([raw[:0], *rows])

    def _to_raw(self, coefficients: Matrix) -> Matrix:
        """Return the equivalent coefficients of the cells and counted columns, transposed."""
        raw = np.zeros((self._means.shape[1], len(coefficients)))
        for matrix, raw_columns, columns in zip(
            self._maps, self._raw_columns, self.columns, strict=True
        ):
            block = coefficients[:, columns]
            raw[raw_columns] = (block if matrix is None else block @ matrix).T
        return np.vstack([-self._means @ raw, raw])


def _locate_blocks(blocks: Sequence[Block]) -> list[slice]:
    """Return each block's columns in a `Design`, which puts the encodings first."""
    slices, start = {}, 0
    for index, block in sorted(enumerate(blocks), key=lambda item: isinstance(item[1], np.ndarray)):
        width = max(2, block.width) if isinstance(block, Encoding) else np.prod(block.shape[:-1])
        slices[index], start = slice(start, start + int(width)), start + int(width)
    return [slices[index] for index in range(len(blocks))]


def _build_centring_map(term: Regressors, totals: Matrix) -> Matrix | None:
    """Return the matrix that centres the columns of `term`, whose sums are `totals`."""

    def subtract_frequencies(counts: Matrix) -> Matrix:
        return np.eye(len(counts)) - (counts / max(counts.sum(), 1e-9))[:, None]

    if isinstance(term, Encoding):
        return subtract_frequencies(totals)[: term.width]
    if not isinstance(term, Product):
        return None
    table = totals.reshape(term.moderator.size, term.source.width)
    # Centred columns sum to 0, so an orthonormal basis with one column fewer spans them.
    moderator, source = (
        _get_contrast_basis(len(counts)) @ subtract_frequencies(counts)
        for counts in (table.sum(axis=1), table.sum(axis=0))
    )
    return np.kron(moderator, source)


_get_contrast_basis = cache(helmert)
