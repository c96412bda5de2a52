"""Sample the scope of a reward that is 0 or 1, or of the event that one is not 0.

A Gaussian likelihood ignores that a cell without any failure is strong evidence for its scope,
and takes rare events for outliers. The marginal likelihood here is exact.
"""

import math
from collections.abc import Set
from typing import Any

import numpy as np

from influence.compiled import kernel
from learners.coordination.gaussian.additive_fit import AdditiveFit, TargetRows
from learners.coordination.variables import Floats, Integers, Scope

MAX_BINARY_CELLS = 256
PRIOR_COUNT = 0.3  # added to both parameters of the beta prior, which otherwise sum to 1
GIBBS_STEPS = 2
MIN_ZERO_FRACTION = 0.4
MIN_TEMPERATURE, FULL_TEMPERATURE_STEPS = 0.3, 200


@kernel
def score_binary_extensions(
    cells: Any, cell_count: int, rows: Any, variables: Any, candidates: Integers, rate: float
) -> Floats:
    """Return the log marginal likelihood with each candidate added, and last with none added."""
    entries, lookups = variables
    a, b = PRIOR_COUNT + rate, PRIOR_COUNT + 1 - rate
    log_prior = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    scores = np.zeros(len(candidates) + 1)
    for position in range(len(scores)):
        is_added = position < len(candidates)
        entry = entries[candidates[position * is_added]]
        size = entry.size if is_added else 1
        if cell_count * size > MAX_BINARY_CELLS:
            scores[position] = -np.inf
            continue
        values, lookup = rows.columns[entry.column, rows.first_row :], lookups[entry.lookup_start :]
        counts, sums = np.zeros(cell_count * size), np.zeros(cell_count * size)
        for row in range(len(cells)):
            row_cell = np.uint64(cells[row] * size + lookup[values[row]] * is_added)
            counts[row_cell] += rows.weights[row]
            sums[row_cell] += rows.weights[row] * (rows.offset + rows.scale * rows.values[row])
        for cell, count in enumerate(counts):
            if count:
                score = math.lgamma(a + sums[cell]) + math.lgamma(b + count - sums[cell])
                scores[position] += score - math.lgamma(a + b + count) - log_prior
    return scores


def find_events(rows: TargetRows) -> TargetRows | None:
    """Return each row's fraction of nonzero rewards, or None unless the reward is often zero."""
    squared_means = np.square(rows.values + rows.offset / rows.scale)
    is_nonzero = (squared_means > 1e-18) & (rows.weights > 0)
    if np.count_nonzero(is_nonzero) > (1 - MIN_ZERO_FRACTION) * np.count_nonzero(rows.weights):
        return None
    # For a row of several steps, this is exact if its nonzero rewards are equal, and else too low.
    totals = (rows.weights * squared_means)[is_nonzero]
    fractions = np.zeros(len(is_nonzero))
    fractions[is_nonzero] = totals / (totals + rows.squares[is_nonzero] / rows.scale**2)
    return rows._replace(values=fractions, offset=0.0, scale=1.0)


def sample_binary_scope(
    fit: AdditiveFit,
    scope: Scope,
    own_variables: Set[int],
    candidates: Integers,
    member_cost: float,
    rng: np.random.Generator,
    allows_empty: bool = False,
) -> Scope:
    """Take Gibbs steps from `scope`, each of which may add, remove or exchange one member."""
    layout = fit.layout
    variables = layout.entries, layout.flat_lookups
    candidate_costs = [member_cost * (index not in own_variables) for index in candidates.tolist()]
    temperature = min(1, max(MIN_TEMPERATURE, fit.rows.step_count / FULL_TEMPERATURE_STEPS))
    for _ in range(GIBBS_STEPS):
        best_score, previous = -math.inf, scope
        for removed in (None, *(index for index in previous if index not in own_variables)):
            base = tuple(index for index in previous if index != removed)
            cells, cell_count = fit.get_cells(base), layout.count_cells(base)
            scores = score_binary_extensions(
                cells, cell_count, fit.rows, variables, candidates, fit.success_rate
            )
            scores -= [*candidate_costs, 0 if base or allows_empty else math.inf]
            scores += rng.gumbel(
                -member_cost * len({*base} - own_variables), temperature, len(scores)
            )
            for index in previous:
                scores[:-1][candidates == index] = -np.inf
            if scores[best := scores.argmax()] > best_score:
                best_score = scores[best]
                scope = tuple(sorted([*base, *candidates[best : best + 1].tolist()]))
        if scope == previous:
            break
    return scope
