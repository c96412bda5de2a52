"""Ridge regression with a free mean per cell and a penalty from cross-validation."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise, starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.detectors.calibrated.features.encoding import Encoding, Levels
from influence.detectors.calibrated.statistics.design import Block, Design, Matrix, Table

PENALTIES = 10.0 ** np.arange(-9, 4.1, 0.5)  # per step
SINGLE_PRECISION_PENALTIES = PENALTIES[PENALTIES > 1e-7]  # which exceed the rounding errors
DEGREES_OF_FREEDOM_COST = 1.4  # plain generalised cross-validation (1) overfits now and then
STEPS_PER_DEGREE_OF_FREEDOM = 5
MIN_VARIANCE = 1e-12  # within the cells; a regressor with less is constant


class Ridge:
    """A design matrix, factorised once for many outcomes.

    `blocks` hold the regressors, as for `Design`. Steps whose cell is -1 are excluded.
    `single_precision` is faster, and suffices for probabilities but not for a noise-free reward.
    """

    def __init__(
        self, blocks: Sequence[Block], cells: Levels, *, single_precision: bool = False
    ) -> None:
        dtype = np.float32 if single_precision else np.float64
        self._penalties = SINGLE_PRECISION_PENALTIES if single_precision else PENALTIES
        self._cell_count = size = max(2, int(cells.max(initial=0)) + 1)
        self._design = Design([Encoding(None, cells, size), *blocks], cells >= 0, dtype)
        gram = self._design.compute_gram()
        counts = gram.diagonal()[:size]
        self._step_count, self._occupied_count = counts.sum(), np.count_nonzero(counts)
        self._counts = np.maximum(counts, 1)[:, None]
        self._means = gram[:size, size:] / self._counts
        centred = gram[size:, size:] - gram[size:, :size] @ self._means
        varying = np.flatnonzero(centred.diagonal() > MIN_VARIANCE * self._step_count)
        variances, eigenvectors = np.linalg.eigh(centred[varying][:, varying])
        self._variances = np.maximum(variances, 0)
        self._eigenvectors = np.zeros((len(centred), len(varying)))
        self._eigenvectors[varying] = eigenvectors

    def compute_residuals(self, *outcomes: NDArray[Any]) -> NDArray[np.float32]:
        """Return the residuals of the rows of all `outcomes`. Each array has its own penalty."""
        table = self._design.to_table(outcomes)
        coefficients = self._fit_coefficients(table, map(len, outcomes))
        self._design.subtract_prediction(table, np.hstack(coefficients))
        return table.T

    def add_predictions(self, outcomes: Table, totals: Sequence[Table]) -> None:
        """Add the fitted values of `outcomes` to `totals`, whose columns it has side by side."""
        self._design.clear_excluded_steps(outcomes)
        coefficients = self._fit_coefficients(outcomes, (total.shape[1] for total in totals))
        for total, group in zip(totals, coefficients, strict=True):
            self._design.subtract_prediction(total, -group)

    def _fit_coefficients(self, table: Table, group_sizes: Iterable[int]) -> list[Matrix]:
        """Return the coefficients of each group of the columns of `table`."""
        products, energies = self._design.compute_moments(table)
        sums, products = products[: self._cell_count], products[self._cell_count :]
        means = sums / self._counts
        projections = self._eigenvectors.T @ (products - self._means.T @ sums)
        energies -= (sums * means).sum(axis=0)
        groups = [*starmap(slice, pairwise(accumulate(group_sizes, initial=0)))]
        for columns in groups:
            group = projections[:, columns]
            group *= self._select_inverse(group, energies[columns].sum())[:, None]
        slopes = self._eigenvectors @ projections
        coefficients = np.concatenate([means - self._means @ slopes, slopes])
        return [coefficients[:, columns] for columns in groups]

    def _select_inverse(self, projections: Matrix, energy: float) -> Matrix:
        """Return the inverse of the variances plus the penalty that cross-validation prefers."""
        step_count = max(1, self._step_count)
        inverse = 1 / (self._variances + step_count * self._penalties[:, None])
        shrinkage = self._variances * inverse
        model_dof = shrinkage.sum(axis=1)
        error = energy - ((2 - shrinkage) * inverse) @ np.square(projections).sum(axis=1)
        residual_dof = self._step_count - self._occupied_count - DEGREES_OF_FREEDOM_COST * model_dof
        allowed = np.flatnonzero(
            (residual_dof > 0) & (model_dof <= step_count / STEPS_PER_DEGREE_OF_FREEDOM)
        )
        if len(allowed) == 0:
            return np.zeros_like(self._variances)
        return inverse[allowed[np.argmin(error[allowed] / residual_dof[allowed] ** 2)]]


def make_single_cell(present: NDArray[np.bool_]) -> Levels:
    """Return the cells of a regression with one mean over the `present` steps."""
    return present.astype(np.int16) - np.int16(1)
