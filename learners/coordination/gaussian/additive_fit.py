"""A sum of Gaussian-process tables that is fitted to one reward, and changes to its scopes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from influence.compiled import kernel
from learners.coordination.gaussian.process import Basis, fit_rows, make_basis
from learners.coordination.variables import Floats, Layout, Scope, compute_cells

SNR_BASE = 4.0
EARLY_ROWS = 30
BERNOULLI_NOISE = 0.7
NOISE_PRIOR = 0.05  # added to the squared error, as a fraction of the reward's variance


class Term(NamedTuple):
    """One table's posterior. Its signal-to-noise ratio is SNR_BASE ** snr_exponent."""

    scope: Scope
    snr_exponent: int
    means: Floats
    factor: Floats
    counts: Floats
    sums: Floats
    log_determinant: float
    squared_norm: float


class TargetRows(NamedTuple):
    """One reward's data, from `first_row` on. `values` are standardised."""

    columns: Any
    first_row: int
    weights: Floats
    values: Floats
    squares: Floats  # each row's sum of squared deviations, in units of reward
    step_count: float
    within_squares: float
    offset: float
    scale: float


@kernel(vectorize=False)
def standardize_rows(step_counts: Floats, means: Floats, squares: Floats) -> Any:
    """Return the fields of TargetRows from `weights` on. Missing rewards have weight 0."""
    weights, values = np.zeros(len(means)), np.zeros(len(means))
    step_count = offset = within_squares = between_squares = 0.0
    for row in range(len(means)):
        if not np.isnan(means[row]):
            weights[row], error = step_counts[row], means[row] - offset
            step_count += weights[row]
            offset += error * (weights[row] / step_count)
            between_squares += weights[row] * error * (means[row] - offset)
            within_squares += squares[row]
    scale = np.sqrt(max(0.0, within_squares + between_squares) / max(step_count, 1.0))
    if scale <= 1e-12 * abs(offset):
        return weights, values, squares, step_count, 0.0, offset, 0.0
    for row in range(len(means)):
        values[row] = (means[row] - offset) / scale if weights[row] else 0.0
    return weights, values, squares, step_count, within_squares / scale**2, offset, scale


@kernel
def _add_table(values: Floats, table: Floats, cells: Any, factor: float) -> Floats:
    result = np.empty(len(values))
    for row in range(len(values)):
        result[row] = values[row] + factor * table[cells[row]]
    return result


def get_basis(layout: Layout, scope: Scope) -> Basis:
    """Return the basis of a table over `scope`."""
    return make_basis(tuple([layout.variables[index][3:] for index in scope]))


class AdditiveFit:
    """Each term is fitted to what the others leave (backfitting)."""

    def __init__(
        self,
        layout: Layout,
        rows: TargetRows,
        terms: Sequence[Term],
        is_binary: bool = False,
    ) -> None:
        self.layout, self.rows, self.is_binary = layout, rows, is_binary
        self.success_rate = self.min_noise_variance = 0.0
        if is_binary:
            # Once a team always succeeds, its few early failures must not look like outliers.
            weights, values = rows.weights[:EARLY_ROWS], rows.values[:EARLY_ROWS]
            rate = float(weights @ (rows.offset + rows.scale * values) + 1) / (weights.sum() + 2)
            self.success_rate = rate
            self.min_noise_variance = BERNOULLI_NOISE * rate * (1 - rate) / rows.scale**2
        self.terms = {term.scope: term for term in terms}
        self.prior_means: dict[Scope, Floats] = {}
        self._cells: dict[Scope, Any] = {}
        self.residuals, self.squared_error = rows.values, rows.step_count - rows.within_squares
        for term in terms:
            self.residuals = _add_table(
                self.residuals, term.means, self.get_cells(term.scope), -1.0
            )

    def get_cells(self, scope: Scope) -> Any:
        """Return each row's cell in a table over `scope`."""
        if scope not in self._cells:
            rows, layout = self.rows, self.layout
            self._cells[scope] = compute_cells(
                rows.columns,
                rows.first_row,
                rows.first_row + len(rows.values),
                layout.entries,
                layout.flat_lookups,
                np.array(scope, np.int64),
            )
        return self._cells[scope]

    @property
    def noise_variance(self) -> float:
        squares = self._sum_squares(self.terms, self.squared_error)
        return max(self.min_noise_variance, squares / max(1, self.rows.step_count - 1))

    def compute_kurtosis(self) -> float:
        """Return the kurtosis of the rows' residuals, which is 3 for Gaussian noise."""
        squares = self.rows.weights * self.residuals**2
        return float(
            np.count_nonzero(self.rows.weights)
            * (squares @ squares)
            / (squares.sum() ** 2 + 1e-300)
        )

    def _sum_squares(self, terms: dict[Scope, Term], squared_error: float) -> float:
        squared_norm = sum([term.squared_norm for term in terms.values()])
        return max(0.0, squared_error) + squared_norm + self.rows.within_squares + NOISE_PRIOR

    def _compute_evidence(
        self, terms: dict[Scope, Term], squared_error: float, temperature: float
    ) -> float:
        """Return the log marginal likelihood with the noise integrated out; exact for one term."""
        log_determinant = sum([term.log_determinant for term in terms.values()])
        squares, count = self._sum_squares(terms, squared_error), max(1, self.rows.step_count - 1)
        variance = max(self.min_noise_variance, squares / count)
        return -0.5 * (
            log_determinant + (count * math.log(variance) + squares / variance) / temperature
        )

    def replace_terms(
        self,
        removed: Sequence[Scope],
        added: Sequence[tuple[Scope, int]],
        min_gain: float = -math.inf,
        temperature: float = 1.0,
    ) -> bool:
        """Replace terms by (scope, snr_exponent) pairs, if the evidence gains `min_gain`."""
        terms, residuals = dict(self.terms), self.residuals
        for scope in removed:
            residuals = _add_table(residuals, terms.pop(scope).means, self.get_cells(scope), 1.0)
        for scope, snr_exponent in added or [((), 0)]:  # the empty scope refits the constant
            basis, snr = get_basis(self.layout, scope), SNR_BASE**snr_exponent
            if (prior := self.prior_means.get(scope)) is not None:
                residuals = _add_table(residuals, prior, self.get_cells(scope), -1.0)
            (means, factor, *costs), counts, sums, new_residuals, squared_error = fit_rows(
                self.get_cells(scope), self.rows.weights, residuals, *basis, snr
            )
            if prior is not None:
                means, sums = means + prior, sums + counts * prior
            if scope:
                terms[scope] = Term(scope, snr_exponent, means, factor, counts, sums, *costs)
                residuals = new_residuals
        if min_gain > -math.inf:
            evidence = self._compute_evidence(self.terms, self.squared_error, temperature)
            if not self._compute_evidence(terms, squared_error, temperature) - evidence > min_gain:
                return False
        self.terms, self.residuals, self.squared_error = terms, residuals, squared_error
        return True

    def refit_terms(self) -> None:
        """Refit each term once."""
        for scope, term in list(self.terms.items()):
            self.replace_terms([scope], [(scope, term.snr_exponent)])
