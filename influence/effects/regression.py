"""Bayesian linear regression with one prior variance per term, estimated from the data.

A term that the reward does not need is shrunk and costs little precision. The posterior variance
includes the uncertainty about each shrunk term, so an interval allows for the confounding that
remains possible.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_solve, cholesky
from scipy.linalg.lapack import dtrtri
from scipy.special import chdtrc

from influence.detectors.calibrated.features.encoding import Levels
from influence.detectors.calibrated.statistics.design import Matrix
from influence.effects.design import CentredDesign, Regressors

ITERATIONS = 5
FLAT_PENALTY = 1e-6
DROPPED_PENALTY = 1e12
OPTIONAL_P_VALUE = 0.01
MAX_PENALTY_FACTOR = 2.0  # times a column's sum of squares, so that no term is ruled out
PRIOR_DEGREES_OF_FREEDOM = 0.01  # keeps the penalty of a term that the data say nothing about


class Term(NamedTuple):
    """Regressors with one prior variance, or with a flat prior if they are not `penalised`.

    The `optional` terms are dropped together if none is significant.
    """

    regressors: Regressors
    penalised: bool = True
    optional: bool = False


class Regression:
    """A fit with a free mean per cell. `columns` holds each term's slice of the coefficients."""

    def __init__(
        self,
        terms: Sequence[Term],
        outcome: NDArray[Any],
        cells: Levels,
        weights: Matrix | None = None,
    ) -> None:
        self.terms = terms
        self.design = design = CentredDesign([term.regressors for term in terms], cells, weights)
        self.columns, self.gram = design.columns, design.gram
        self._moments, self._total, means = design.compute_moments(outcome)
        self._centred_dof = np.count_nonzero(cells >= 0) - design.occupied_cell_count
        widths = np.array([columns.stop - columns.start for columns in self.columns])
        self._term_indices = np.repeat(np.arange(len(terms)), widths)

        is_penalised = np.array([term.penalised for term in terms])
        max_penalties = MAX_PENALTY_FACTOR * self._sum_by_term(np.diag(self.gram)) / widths.clip(1)
        penalties = np.where(is_penalised, 1.0, FLAT_PENALTY)
        for _ in range(ITERATIONS):  # MacKay's fixed-point updates
            self._solve_penalised(penalties)
            squares = self._sum_by_term(self.coefficients**2) / self.noise_variance
            updated = (self.term_dofs + PRIOR_DEGREES_OF_FREEDOM) / (
                squares + PRIOR_DEGREES_OF_FREEDOM
            )
            updated = np.clip(updated, FLAT_PENALTY, np.maximum(max_penalties, 1))
            penalties = np.where(is_penalised, updated, FLAT_PENALTY)
        self._solve_penalised(penalties)
        optional = [index for index, term in enumerate(terms) if term.optional]
        p_values = [self.compute_p_value(index) for index in optional]
        if optional and min(p_values) * len(optional) > OPTIONAL_P_VALUE:
            penalties[optional] = DROPPED_PENALTY
            self._solve_penalised(penalties)
        # With few steps, the penalised terms must leave enough of them to estimate the noise.
        while self.term_dofs[is_penalised].sum() > self.residual_dof:
            penalties = np.where(is_penalised, np.maximum(4 * penalties, 0.1), FLAT_PENALTY)
            self._solve_penalised(penalties)
        self.inverse = self._inverse_factor @ self._inverse_factor.T
        self.residuals = design.compute_residuals(outcome, means, self.coefficients)

    def compute_residuals(self, series: NDArray[Any]) -> Any:
        """Fit `series` with the same penalties, and return its residuals."""
        moments, _, means = self.design.compute_moments(series)
        return self.design.compute_residuals(series, means, self.inverse @ moments)

    def compute_contribution_energy(self, term: int) -> float:
        """Return the sum of the squares of the fitted values that `term` contributes."""
        columns = self.columns[term]
        slopes = self.coefficients[columns]
        return float(slopes @ self.gram[columns, columns] @ slopes)

    def compute_wald_statistic(self, term: int) -> float:
        """Return a chi-squared statistic, which has `term_dofs[term]` degrees of freedom."""
        columns = self.columns[term]
        factor = self._inverse_factor[columns]
        scores = np.linalg.solve(factor @ factor.T, self.coefficients[columns])
        return float(scores @ self.coefficients[columns] / self.noise_variance)

    def compute_p_value(self, term: int) -> float:
        return float(chdtrc(max(self.term_dofs[term], 1), self.compute_wald_statistic(term)))

    def _sum_by_term(self, values: Matrix) -> Matrix:
        return np.bincount(self._term_indices, values, len(self.columns)).astype(float)

    def _solve_penalised(self, term_penalties: Matrix) -> None:
        self.penalties = penalties = term_penalties[self._term_indices]
        factor = cholesky(self.gram + np.diag(penalties), check_finite=False)
        self.coefficients = cho_solve((factor, False), self._moments, check_finite=False)
        self._inverse_factor = dtrtri(factor, overwrite_c=True)[0]
        variances = np.einsum("ij,ij->i", self._inverse_factor, self._inverse_factor)
        self.term_dofs = self._sum_by_term(1 - penalties * variances).clip(0)
        explained = self.coefficients @ (self._moments + penalties * self.coefficients)
        self.residual_dof = max(self._centred_dof - self.term_dofs.sum(), 0.1)
        self.noise_variance = max((self._total - explained) / self.residual_dof, 1e-14)
