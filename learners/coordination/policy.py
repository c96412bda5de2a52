"""The joint action that maximises the sum of the models' tables."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from influence.compiled import kernel
from learners.coordination.elimination import (
    ALL_PASSES,
    Program,
    build_program,
    compute_group_gains,
    maximize_sum,
)
from learners.coordination.experience import Experience
from learners.coordination.gaussian.model import GaussianModel
from learners.coordination.sparse.model import SparseModel
from learners.coordination.variables import (
    OBSERVATION_SLOT,
    Flags,
    Floats,
    Integers,
    Layout,
    number_strata,
)

SAMPLE_PASSES = 2
EXCLUDED_FRACTION = 0.2

type Model = GaussianModel | SparseModel


@kernel(_nrt=False, vectorize=False)
def _improve_actions(
    program: Program,
    values: Any,
    actions: Integers,
    inputs: Any,
    preferred: Integers,
    passes: tuple[int, int],
    buffers: Any,
) -> None:
    """Replace `actions` by the best joint action that a search from it finds, or -1 for absence."""
    is_acting, observations, masks, width = inputs
    assignment, preferred_values, is_blocked = buffers
    for agent in range(len(actions)):
        column, acts = agent * width, is_acting[agent]
        assignment[column] = acts * (max(0, actions[agent]) + 1)
        preferred_values[column] = acts * (max(0, preferred[agent]) + 1)
        last_value = program.domains[column + OBSERVATION_SLOT, 1] - 1
        assignment[column + OBSERVATION_SLOT] = acts * min(observations[agent] + 1, last_value)
        is_blocked[column, 0] = acts
        for action in range(masks.shape[1]):
            is_blocked[column, action + 1] = not (acts and masks[agent, action])
    maximize_sum(program, values, assignment, is_blocked, preferred_values, passes[0], passes[1])
    for agent in range(len(actions)):
        actions[agent] = assignment[agent * width] - 1


@kernel
def _replace_actions(
    program: Program,
    values: Any,
    columns: Any,
    strata: Integers,
    blocked: Any,
    width: int,
    buffers: Any,
) -> None:
    """Replace each row's actions by the best ones. Row `strata[row]` has the same situation."""
    action_count = buffers[2].shape[1] - 1
    masks = np.ones((len(columns) // width, action_count), np.bool_)
    for row in range(columns.shape[1]):
        if strata[row] < row:
            for column in range(0, len(columns), width):
                columns[column, row] = columns[column, strata[row]]
            continue
        actions = columns[::width, row].astype(np.int64) - 1
        observations = columns[OBSERVATION_SLOT::width, row].astype(np.int64) - 1
        for agent in range(len(blocked)):
            for action in range(action_count):
                masks[agent, action] = not blocked[agent, action, row]
        inputs = actions >= 0, observations, masks, width
        _improve_actions(program, values, actions, inputs, actions, (row, SAMPLE_PASSES), buffers)
        for agent in range(len(actions)):
            columns[agent * width, row] = actions[agent] + 1


class JointPolicy:
    """Holds the greedy tables and the latest sample of the tables."""

    def __init__(self) -> None:
        self._key: Any = None
        self.greedy_values = self.sampled_values = np.zeros(0, np.float32)

    def set_models(
        self, layout: Layout, models: Sequence[Model], weights: Floats, is_controlled: Flags
    ) -> None:
        """Prepare the maximisation of the weighted sum of the models."""
        self.layout = layout
        scale = max([model.scale for model in models]) or 1.0  # keeps the sum within float32
        self._models = [
            (model, weight / scale)
            for model, weight in zip(models, weights.tolist(), strict=True)
            if weight
        ]
        key = (
            layout,
            is_controlled.tobytes(),
            [
                weight and model.get_structure()
                for model, weight in zip(models, (weights > 0).tolist(), strict=True)
            ],
        )
        if key == self._key:
            return
        self._key, self._bounds, factors = key, [0], []
        for model, _ in self._models:
            factors += [
                (self._bounds[-1] + start, offsets) for start, offsets in model.list_factors(layout)
            ]
            self._bounds.append(self._bounds[-1] + model.count_values())
        domains = np.ones((len(is_controlled), layout.width, 2), np.int64)
        domains[:, 0, 0] -= layout.has_absence
        domains[:, 0, 1] += layout.action_counts
        domains[:, OBSERVATION_SLOT, 1] += layout.observation_counts.clip(1)
        free_columns = (layout.width * np.flatnonzero(is_controlled)).tolist()
        is_fixed = np.zeros((len(is_controlled), layout.width), bool)
        is_fixed[:, 0], is_fixed[:, OBSERVATION_SLOT] = ~is_controlled, True
        self._fixed_columns = np.flatnonzero(is_fixed)
        self.program = build_program(factors, free_columns, domains.reshape(-1, 2))
        self.greedy_values, self.sampled_values = np.zeros((2, self._bounds[-1]), np.float32)
        self._no_observations = np.zeros(len(is_controlled), np.int64)
        self._no_masks = np.ones((len(is_controlled), layout.action_counts.max()), bool)
        is_blocked = np.ones((is_fixed.size, self._no_masks.shape[1] + 1), bool)
        self._buffers = *np.zeros((2, is_fixed.size), np.int64), is_blocked

    def write_values(
        self, frequencies: dict[int, Floats], rng: np.random.Generator | None = None
    ) -> None:
        """Write the greedy tables or, with `rng`, a new sample."""
        values = self.greedy_values if rng is None else self.sampled_values
        for (model, weight), start, stop in zip(
            self._models, self._bounds, self._bounds[1:], strict=False
        ):
            model.write_values(self.layout, values[start:stop], weight, frequencies, rng)

    def choose_actions(
        self,
        actions: Integers,
        is_acting: Flags,
        observations: Integers | None = None,
        masks: Flags | None = None,
        rng: np.random.Generator | None = None,
    ) -> Integers:
        """Improve `actions` by the greedy tables or, with `rng`, by the sample and random ties."""
        observations = self._no_observations if observations is None else observations
        inputs = (
            is_acting,
            observations,
            self._no_masks if masks is None else masks,
            self.layout.width,
        )
        values, preferred, passes = self.greedy_values, actions, ALL_PASSES
        if rng is not None:
            passes = (int(rng.random() * 2**20), SAMPLE_PASSES) if masks is None else ALL_PASSES
            values, preferred = self.sampled_values, self.draw_actions(masks, rng)
        actions = actions.copy()
        _improve_actions(self.program, values, actions, inputs, preferred, passes, self._buffers)
        return actions

    def draw_actions(self, masks: Flags | None, rng: np.random.Generator) -> Integers:
        """Return a uniformly random allowed action for each agent."""
        action_counts = self.layout.action_counts
        if masks is None:
            return (rng.random(len(action_counts)) * action_counts).astype(np.int64)
        is_allowed = masks & (np.arange(masks.shape[1]) < action_counts[:, None])
        return (rng.random(masks.shape) * is_allowed).argmax(axis=1)

    def restart_search(
        self, actions: Integers, is_acting: Flags, is_controlled: Flags, rng: np.random.Generator
    ) -> Integers:
        """Escape a local maximum: search again without some agents' actions, and keep the gains."""
        if len(self.program.passes) == 2:  # elimination is exact
            return actions
        assignment = np.zeros((len(actions), self.layout.width), np.int64)
        assignment[:, 0] = actions + 1
        is_blocked = np.zeros((*assignment.shape, self._no_masks.shape[1] + 1), bool)
        is_blocked[:, 0, 0], is_blocked[:, 0, 1:] = is_acting, ~is_acting[:, None]
        candidate = assignment.copy()
        candidate[is_controlled & (rng.random(len(actions)) < rng.uniform(0.2, 1.2)), 0] = 0
        arguments = (
            is_blocked.reshape(assignment.size, -1),
            assignment.ravel(),
            int(rng.integers(2**20)),
            ALL_PASSES[1],
        )
        maximize_sum(self.program, self.greedy_values, candidate.ravel(), *arguments)
        candidate_actions = candidate[:, 0] - 1
        gains = self._compute_gains(self.greedy_values, actions, candidate_actions)
        return np.where(gains > 0, candidate_actions, actions)

    def find_alternative(
        self, actions: Integers, is_acting: Flags, rng: np.random.Generator
    ) -> Integers:
        """Return the greedy joint action if some agents may not take their `actions`."""
        masks, sizes = self._no_masks.copy(), self.layout.action_counts
        is_excluded = (rng.random(len(actions)) < EXCLUDED_FRACTION) & is_acting & (sizes > 1)
        masks[is_excluded, actions[is_excluded]] = False
        return self.choose_actions(actions, is_acting, masks=masks)

    def _compute_gains(self, values: Any, actions: Integers, candidate: Integers) -> Floats:
        """Return, per agent, the gain in `values` of its group of changed actions."""
        columns = np.zeros((2, len(actions), self.layout.width), np.int64)
        columns[:, :, 0] = actions + 1, candidate + 1
        gains = compute_group_gains(self.program, values, *columns.reshape(2, -1))
        return gains[:: self.layout.width]

    def count_visits(self, greedy_actions: Integers, actions: Integers) -> Floats:
        """Return, per agent, about how often its group's deviation to `actions` was observed."""
        models = cast(list[tuple[GaussianModel, float]], self._models)  # none may be sparse
        counts = [term.counts for model, _ in models for term in model.terms]
        variances = 1 / (1 + np.concatenate([np.zeros(0), *counts], dtype=np.float32))
        return 1 / self._compute_gains(variances, greedy_actions, actions).clip(1e-9)

    def find_greedy_columns(self, experience: Experience) -> Any:
        """Return the experience's columns with the greedy actions in place of the recorded ones."""
        columns = experience["columns"].copy()
        blocked = experience.arrays.get("is_blocked", np.zeros((0, 0, 0), bool))
        strata = np.arange(experience.row_count)
        if not len(blocked):
            strata = number_strata(columns, 0, len(strata), self._fixed_columns)
        _replace_actions(
            self.program,
            self.greedy_values,
            columns,
            strata,
            blocked,
            experience.width,
            self._buffers,
        )
        return columns
