"""Sample which variables a reward depends on, by Metropolis steps on its terms' scopes.

Some proposals are the best of a quick screening, so the chain only approximates the posterior.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from influence.compiled import kernel
from learners.coordination.gaussian.additive_fit import AdditiveFit
from learners.coordination.gaussian.binary_search import (
    MAX_BINARY_CELLS,
    find_events,
    sample_binary_scope,
)
from learners.coordination.variables import OBSERVATION_SLOT, Floats, Integers, Scope

MAX_CELLS = 4096
MAX_FUTURE_CELLS = 128  # larger terms, fitted to their own predictions, trap the team in cycles
MAX_SCREENED_VARIABLES = 256
MIN_SNR_EXPONENT, MAX_SNR_EXPONENT = -2, 7
TERM_COST = 2.0  # in nats, for each term after the first
MAX_TEAM_MEMBERS = 3
EARLY_STEPS = 100
COST_DECAY = 0.3  # in nats, per factor e of the step count after EARLY_STEPS
ACCEPTANCE_TEMPERATURE = 0.5
MAX_KURTOSIS = 4.0
EVENT_MEMBER_COST = 2.0  # a further cost, because consecutive events are not independent
FREE_SMOOTH_LEVELS = 4
SCREENING_SNR = 0.5
RANDOM_PROPOSAL_ROWS = 400  # up to this many rows, fits are cheap enough for more random proposals


@kernel
def score_variables(
    cells: Any,
    cell_count: int,
    rows: Any,
    residuals: Floats,
    entries: Any,
    lookups: Any,
    candidates: Integers,
) -> Floats:
    """Return the log Bayes factor of splitting each cell by each candidate. The noise is 1."""
    max_size = 1
    for variable in candidates:
        max_size = max(max_size, entries[variable].size)
    scores, totals = np.empty(len(candidates)), np.zeros((min(MAX_CELLS, cell_count * max_size), 2))
    for position, variable in enumerate(candidates):
        scores[position], size = -np.inf, entries[variable].size
        if cell_count * size > MAX_CELLS:
            continue
        column, lookup = entries[variable].column, entries[variable].lookup_start
        for row in range(np.uint64(len(cells))):
            value = rows.columns[column, row + np.uint64(rows.first_row)]
            row_cell = np.uint64(cells[row] * size + lookups[np.uint64(lookup + value)])
            totals[row_cell, 0] += rows.weights[row]
            totals[row_cell, 1] += rows.weights[row] * residuals[row]
        score, determinant = 0.0, 1.0
        for cell in range(cell_count):
            total_inflation = 1.0
            for index in range(np.uint64(cell * size), np.uint64((cell + 1) * size)):
                inflation = 1 + SCREENING_SNR * totals[index, 0]
                score += SCREENING_SNR * totals[index, 1] ** 2 / inflation
                total_inflation += inflation - 1
                determinant *= inflation
                totals[index, 0] = totals[index, 1] = 0.0
                if determinant > 1e200:  # logarithms are taken only to avoid an overflow
                    score, determinant = score - np.log(determinant), 1.0
            determinant /= total_inflation
        scores[position] = (score - np.log(determinant)) / 2
    return scores


class ScopeSearch:
    """One sweep of proposals. `own_scopes` hold the variables of the agents that own the reward."""

    def __init__(
        self,
        fit: AdditiveFit,
        own_scopes: Sequence[Scope],
        fixed_scopes: Collection[Scope],
        rng: np.random.Generator,
        is_future: bool,
    ) -> None:
        self.fit, self.layout, self.rng = fit, fit.layout, rng
        self.own_scopes, self.fixed_scopes = own_scopes, fixed_scopes
        self.event_scope: set[int] = set()  # some term must contain these variables
        self.own_variables = set(own_scopes[0]) if len(own_scopes) == 1 else set()
        # Under heavy tails, a large scope would win by giving each outlier a cell of its own.
        excess = 1.0 if fit.is_binary else max(1.0, fit.compute_kurtosis() / MAX_KURTOSIS)
        self.temperature = math.sqrt(excess)
        self.is_future, self.max_cells = is_future, MAX_FUTURE_CELLS if is_future else MAX_CELLS
        self.max_free_cells = math.inf if excess < 2 else max(32, len(fit.residuals) / excess / 4)
        # One large scope would absorb a team's reward, and hide the small terms that it sums.
        self.is_team = len(own_scopes) > 2
        self.max_members = MAX_TEAM_MEMBERS + 2 * bool(fixed_scopes) if self.is_team else math.inf
        self.candidates = self.layout.candidates
        # The longer a run, the more a missed edge costs, and the less a false one does.
        discount = COST_DECAY * math.log(max(1, fit.rows.step_count / EARLY_STEPS))
        self.member_cost = math.log(max(2, len(self.candidates) / 2 / math.exp(discount)))
        if len(self.candidates) > MAX_SCREENED_VARIABLES:
            self.candidates = rng.choice(self.candidates, MAX_SCREENED_VARIABLES, replace=False)

    def _choose_item[T](self, items: Sequence[T] | Any) -> T:
        return items[int(self.rng.random() * len(items))]

    def _compute_cost(self, scopes: Sequence[Scope], term_count: int) -> float:
        member_count = sum([index not in self.own_variables for scope in scopes for index in scope])
        return self.member_cost * member_count + TERM_COST * max(0, term_count - 1)

    def _count_free_cells(self, scope: Scope) -> int:
        """Return about how many cells can vary independently, as ordered levels are smooth."""
        sizes, variables = self.layout.sizes, self.layout.variables
        return math.prod(
            [
                sizes[i] if variables[i].kind == "nominal" else min(sizes[i], FREE_SMOOTH_LEVELS)
                for i in scope
            ]
        )

    def _complete_scope(self, members: Collection[int]) -> Scope:
        """Add the observation behind each action, for which the action would else be a proxy."""
        scope, layout = tuple(sorted(members)), self.layout
        if not self.fixed_scopes:
            return scope
        agents = {layout.variables[i].agent for i in scope if not self._is_observation(i)}
        variables = [index for agent in agents for index in layout.current_variables[agent]]
        completed = tuple(sorted({*scope, *filter(self._is_observation, variables)}))
        # In an immediate reward, an interaction of actions may add its observations later.
        has_room = layout.count_cells(completed) <= self.max_cells and not self.is_future
        return scope if len(agents) > 1 and has_room else completed

    def _is_observation(self, variable: int) -> bool:
        return self.layout.variables[variable].slot == OBSERVATION_SLOT

    def _propose_change(
        self, old_scope: Scope | None, members: Collection[int], *other_scopes: Scope
    ) -> Scope | None:
        """Replace a term, and all that the new scope contains. Returns the scope that results."""
        if old_scope and len(self.fit.terms) == 1:  # a reward's only term keeps its owner
            members = {*members, *self.own_variables.intersection(old_scope)}
        terms, scope = self.fit.terms, self._complete_scope(members)
        added = [
            *dict.fromkeys(new for new in (scope, *map(self._complete_scope, other_scopes)) if new)
        ]
        if self.layout.count_cells(scope) > self.max_cells or any(new in terms for new in added):
            return old_scope
        if len(scope) > self.max_members or self._count_free_cells(scope) > self.max_free_cells:
            return old_scope
        removed = [old for old in terms if old == old_scope or set(old).issubset(scope)]
        exponent = max([terms[old].snr_exponent for old in removed], default=0)
        removed = [old for old in removed if old not in self.fixed_scopes]
        if self.event_scope:
            kept = [*added, *(old for old in terms if old not in removed)]
            if not any(map(self.event_scope.issubset, kept)):
                return old_scope
        cost = self._compute_cost(added, len(terms) + len(added) - len(removed))
        min_gain = (
            cost
            - self._compute_cost(removed, len(terms))
            - ACCEPTANCE_TEMPERATURE * self.rng.standard_exponential()
        )
        is_accepted = self.fit.replace_terms(
            removed, [(new, exponent) for new in added], min_gain, self.temperature
        )
        return scope or None if is_accepted else old_scope

    def _screen_variables(self, scope: Scope) -> tuple[float, int]:
        """Return the best score of a variable outside `scope`, and that variable."""
        fit, layout = self.fit, self.layout
        scores = score_variables(
            fit.get_cells(scope),
            layout.count_cells(scope),
            fit.rows,
            fit.residuals / math.sqrt(fit.noise_variance),
            layout.entries,
            layout.flat_lookups,
            self.candidates,
        )
        for index in scope:
            scores[self.candidates == index] = -np.inf
        best = scores.argmax()
        return scores[best], int(self.candidates[best])

    def _sample_snr(self, scope: Scope) -> None:
        direction: int = self._choose_item((-1, 1))
        is_only_term = len(self.fit.terms) == 1 and not self.is_team
        # A reward's only term must stay uncertain enough to be explored.
        min_exponent = 0 if is_only_term and not self.fixed_scopes else MIN_SNR_EXPONENT
        while True:
            exponent = self.fit.terms[scope].snr_exponent + direction
            # Each step away from a ratio of 1 costs a nat. A high ratio would deter new members.
            min_gain = (direction * exponent > 0) - self.rng.standard_exponential()
            min_gain -= direction < 0 <= exponent
            if not min_exponent <= exponent <= MAX_SNR_EXPONENT or not self.fit.replace_terms(
                [scope], [(scope, exponent)], min_gain
            ):
                return

    def _sample_members(self, scope: Scope | None, random_count: int) -> None:
        for _ in range(3):
            if scope is None:
                return
            previous, scope = (
                scope,
                self._propose_change(scope, {*scope, self._screen_variables(scope)[1]}),
            )
            if scope == previous:
                break
        for _ in range(random_count):
            for is_addition in (True, False):
                if scope is None:
                    return
                variable = int(self._choose_item(self.candidates if is_addition else scope))
                scope = self._propose_change(scope, {*scope} ^ {variable})
        if scope is not None and len(scope) > 1:
            kept = {*scope} - {self._choose_item(scope)}
            if len(scope) > 2 and len(self.fit.terms) > 1:
                self._propose_change(
                    scope, kept, tuple(sorted({*scope} - {self._choose_item(sorted(kept))}))
                )
            else:
                self._propose_change(scope, {*kept, int(self._choose_item(self.candidates))})

    def _propose_term(self) -> None:
        """Propose the best extension of a few scopes as a new term."""
        anchors: list[Scope] = [(), (int(self._choose_item(self.candidates)),)]
        if self.own_scopes:
            anchors[1] = self._choose_item([anchors[1], self._choose_item(self.own_scopes)])
        if self.fit.terms:
            scope: Scope = self._choose_item(list(self.fit.terms))
            anchors.append(tuple(index for index in scope if self.rng.random() < 0.5))
        for anchor in dict.fromkeys(anchors):
            score, variable = self._screen_variables(anchor)
            if score > 0 or not self.fit.terms:
                if self.fit.terms and not anchor:  # it may interact with an existing term
                    scope = self._choose_item(list(self.fit.terms))
                    if (
                        len(self.fit.terms) == 1
                        and self._propose_change(scope, {*scope, variable}) != scope
                    ):
                        continue
                self._propose_change(None, {*anchor, variable})

    def _keep_event_scope(self) -> None:
        """Keep a term with the variables that predict when a mostly zero reward is not zero."""
        if (rows := find_events(self.fit.rows)) is None:
            return
        actions = {index for index in self.own_variables if not self._is_observation(index)}
        arguments = actions, self.candidates, self.member_cost + EVENT_MEMBER_COST, self.rng
        event_fit = AdditiveFit(self.layout, rows, [], is_binary=True)
        members = sample_binary_scope(event_fit, (*sorted(actions),), *arguments, allows_empty=True)
        scope = self._complete_scope(members)
        is_too_large = self.layout.count_cells(scope) > min(self.max_cells, MAX_BINARY_CELLS)
        if is_too_large or self.own_variables.issuperset(scope):
            return
        terms, self.event_scope = self.fit.terms, set(scope)
        if not any(map(self.event_scope.issubset, terms)):
            subsets = [old for old in terms if old not in self.fixed_scopes and {*old} < {*scope}]
            self.fit.replace_terms(subsets, [(scope, -1 if self.fixed_scopes else 0)])

    def run_sweep(self) -> None:
        """Propose new terms, and changes to each term."""
        terms = list(self.fit.terms)
        if self.fit.is_binary and len(terms) < 2 and not (self.is_team or self.fixed_scopes):
            arguments = self.own_variables, self.candidates, self.member_cost, self.rng
            scope = sample_binary_scope(self.fit, terms[0] if terms else (), *arguments)
            self.fit.replace_terms(terms, [(scope, 0)])
            if self.fit.rows.step_count > EARLY_STEPS:
                self._propose_term()
            return
        if not self.is_team:
            self._keep_event_scope()
            terms = list(self.fit.terms)
        random_count = min(
            4, 1 + RANDOM_PROPOSAL_ROWS // (len(self.fit.residuals) * max(1, len(terms)))
        )
        for scope in terms:
            if scope in self.fit.terms:
                self._sample_snr(scope)
                if scope not in self.fixed_scopes:
                    self._sample_members(scope, random_count)
        for _ in range(1 + len(terms) // 2 + 4 * self.is_team):
            self._propose_term()
