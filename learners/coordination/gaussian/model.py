"""The default model of one reward: a sum of Gaussian-process tables over sampled scopes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from influence.compiled import kernel
from learners.coordination.gaussian.additive_fit import (
    SNR_BASE,
    AdditiveFit,
    TargetRows,
    Term,
    get_basis,
)
from learners.coordination.gaussian.process import fit_table, sample_errors
from learners.coordination.gaussian.scope_search import ScopeSearch
from learners.coordination.variables import (
    OBSERVATION_SLOT,
    Floats,
    Integers,
    Layout,
    Scope,
    compute_cells,
)

# A sample's spread, in posterior deviations, grows with the logarithm of a cell's rarity.
MIN_SPREAD, SPREAD_GROWTH, COMMON_FRACTION = 0.7, 0.1, 0.1
BERNOULLI_SPREAD = 0.75  # a further factor, as a bounded reward has no rare large means
OBSERVATION_SPREAD = 2.0  # a further factor, as each state's few visits must rank its joint actions
RATE_PRIOR = 0.375  # Anscombe's constant
GAUSSIAN, BERNOULLI, POISSON = range(3)


@kernel
def _compute_bonuses(errors: Floats, counts: Floats, deviation: float) -> Floats:
    """Scale the errors' magnitudes. Samples are rare, so those of rare cells must be wide."""
    common_count, bonuses = COMMON_FRACTION * counts.sum(), np.empty(len(errors))
    for cell in range(len(errors)):
        spread = MIN_SPREAD + SPREAD_GROWTH * np.log(max(1.0, common_count / (1 + counts[cell])))
        bonuses[cell] = deviation * spread * abs(errors[cell])
    return bonuses


class GaussianModel:
    """The reward is offset + scale * (the sum of the terms + noise)."""

    def __init__(self, is_future: bool = False) -> None:
        self.is_future = is_future
        self.terms: list[Term] = []
        self.offset = self.scale = self.noise_variance = 0.0
        self.likelihood = GAUSSIAN

    def fit_rows(
        self,
        layout: Layout,
        rows: TargetRows,
        likelihood: int,
        own_scopes: Sequence[Scope] = (),
        rng: np.random.Generator | None = None,
        priors: Mapping[Scope, Floats] | None = None,
    ) -> None:
        """Update the tables and, if `rng` is given, sample the scopes.

        `priors` are given where future rewards are learned. `own_scopes` are then always terms.
        """
        if not rows.scale:
            self.terms, self.offset, self.scale = [], rows.offset, 0.0
            return
        shift = (self.offset - rows.offset) / max(1, len(self.terms))
        terms = [
            term._replace(means=(term.means * self.scale + shift) / rows.scale)
            if len(self.terms) > 1 and len(term.means) == layout.count_cells(term.scope)
            else term._replace(means=np.zeros(layout.count_cells(term.scope)))
            for term in self.terms
        ]
        fit = AdditiveFit(layout, rows, terms, likelihood == BERNOULLI)
        if keeps_own_scopes := priors is not None:
            fit.prior_means = {s: priors[s] / rows.scale for s in own_scopes if s in priors}
        fit.refit_terms()
        if rng is not None and len(layout.candidates):
            if keeps_own_scopes or (not terms and len(own_scopes) == 1):
                for scope in own_scopes:
                    if scope not in fit.terms:
                        fit.replace_terms([], [(scope, 0)])
            ScopeSearch(
                fit, own_scopes, own_scopes if keeps_own_scopes else (), rng, self.is_future
            ).run_sweep()
        self.terms, self.offset, self.scale = list(fit.terms.values()), rows.offset, rows.scale
        self.noise_variance = fit.noise_variance
        self.likelihood = likelihood if len(self.terms) == 1 else GAUSSIAN
        if self.likelihood != GAUSSIAN:
            self.terms = [self._refit_rates(layout, self.terms[0])]

    def _refit_rates(self, layout: Layout, term: Term) -> Term:
        """Refit on the scale on which the noise variance does not depend on the rate."""
        totals = np.maximum(0, term.sums * self.scale + term.counts * self.offset)
        if self.likelihood == BERNOULLI:
            rates = (totals + RATE_PRIOR) / (term.counts + 2 * RATE_PRIOR)
            self.noise_variance = 1 / 4
        else:
            rates = (totals + RATE_PRIOR) / np.maximum(term.counts, RATE_PRIOR)
            self.noise_variance *= self.scale**2 / (4 * self.offset)
        sums, basis = term.counts * self._stabilize_rates(rates), get_basis(layout, term.scope)
        roots, factor, *_ = fit_table(term.counts, sums, *basis, SNR_BASE**term.snr_exponent)
        return term._replace(means=self._standardize_roots(roots), factor=factor)

    def _stabilize_rates(self, rates: Floats) -> Floats:
        """Apply the variance-stabilising transformation (Anscombe, 1948)."""
        roots = np.sqrt(np.maximum(rates, 0))
        return np.arcsin(np.minimum(roots, 1)) if self.likelihood == BERNOULLI else roots

    def _standardize_roots(self, roots: Floats) -> Floats:
        """Invert `_stabilize_rates`, and convert to the units of the terms."""
        roots = np.maximum(roots, 0)
        rates = (np.sin(roots) if self.likelihood == BERNOULLI else roots) ** 2
        return (rates - self.offset) / self.scale

    def predict_rows(self, layout: Layout, columns: Any) -> Floats:
        """Return the expected reward for each row of `columns`, a uint32 array."""
        row_count = columns.shape[1]
        predictions = np.full(row_count, self.offset)
        for term in self.terms:
            variables = layout.entries, layout.flat_lookups, np.array(term.scope)
            predictions += self.scale * term.means[compute_cells(columns, 0, row_count, *variables)]
        return predictions

    def get_structure(self) -> Any:
        """Return a value that changes whenever `list_factors` does."""
        return tuple(term.scope for term in self.terms)

    def list_variables(self, layout: Layout) -> list[int]:
        """Return the variables that the reward depends on."""
        return sorted({index for term in self.terms for index in term.scope})

    def count_values(self) -> int:
        """Return the size of all tables together."""
        return sum(len(term.means) for term in self.terms)

    def list_factors(self, layout: Layout) -> Iterator[tuple[int, dict[int, Integers]]]:
        """Yield each table's start in the values, and the offsets of its columns."""
        start = 0
        for term in self.terms:
            yield start, layout.get_offsets(term.scope)
            start += len(term.means)

    def write_values(
        self,
        layout: Layout,
        values: Any,
        weight: float,
        frequencies: dict[int, Floats],
        rng: np.random.Generator | None,
    ) -> None:
        """Write the tables' means or, with `rng`, a sample. `frequencies` are averaged over."""
        start = 0
        for term in self.terms:
            table = term.means if rng is None else self._sample_table(layout, term, rng)
            if frequencies:
                table = _average_over_actions(layout, term.scope, table, frequencies)
            values[start : start + len(table)] = table * (weight * self.scale)
            start += len(table)

    def _sample_table(self, layout: Layout, term: Term, rng: np.random.Generator) -> Floats:
        """Return an optimistic sample, which is never below the mean (May et al., 2012)."""
        normals = rng.standard_normal(len(term.factor) + len(term.means))
        basis, snr = get_basis(layout, term.scope), SNR_BASE**term.snr_exponent
        errors = sample_errors(term.factor, term.counts, *basis[:2], snr, normals)
        spread = BERNOULLI_SPREAD if self.likelihood == BERNOULLI else 1.0
        if layout.has_observations and not self.is_future:
            spread *= OBSERVATION_SPREAD
        bonuses = _compute_bonuses(errors, term.counts, spread * self.noise_variance**0.5)
        if self.likelihood == GAUSSIAN:
            return term.means + bonuses
        roots = self._stabilize_rates(self.offset + self.scale * term.means)
        return self._standardize_roots(roots + bonuses)

    def get_state(self) -> list[Any]:
        """Return its state as a list of arrays and numbers."""
        return [
            self.offset,
            self.scale,
            self.noise_variance,
            self.likelihood,
            *(field for term in self.terms for field in term),
        ]

    def set_state(self, state: list[Any]) -> None:
        """Restore a result of `get_state`, in which numbers may have become floats."""
        self.offset, self.scale, self.noise_variance = map(float, state[:3])
        self.likelihood, self.terms = int(state[3]), []
        for start in range(4, len(state), len(Term._fields)):
            scope, exponent, means, factor, counts, sums, log_determinant, norm = state[
                start : start + len(Term._fields)
            ]
            self.terms.append(
                Term(
                    tuple(map(int, scope)),
                    int(exponent),
                    *(means, factor, counts, sums),
                    float(log_determinant),
                    float(norm),
                )
            )


def _average_over_actions(
    layout: Layout, scope: Scope, table: Floats, frequencies: dict[int, Floats]
) -> Floats:
    table = table.reshape([layout.sizes[index] for index in scope])
    for axis, index in enumerate(scope):
        variable = layout.variables[index]
        if variable.agent in frequencies and variable.slot != OBSERVATION_SLOT:
            weights = np.bincount(
                layout.lookups[index], frequencies[variable.agent], table.shape[axis]
            )
            table = np.broadcast_to(np.average(table, axis, weights, keepdims=True), table.shape)
    return table.ravel()
