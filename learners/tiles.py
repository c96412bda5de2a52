"""A learner for continuous states and actions, by tile coding (Sutton and Barto, section 9.5.4)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from influence.compiled import kernel
from influence.errors import InputError
from learners.base import NO_MASK, Mask, State, require_finite_reward
from learners.q_learning import Floats, QLearner, choose_action
from learners.rng import draw_uniform

type Indices = NDArray[np.int64]

TILING_COUNT = 4  # `_compute_values` is unrolled for this number
CANDIDATES_PER_TILE = 2


# The action's level counts, the candidates' spacing, the candidates, and their columns by tiling.
type Lattice = tuple[Indices, Floats, Floats, NDArray[np.uint32]]


@kernel(_nrt=False)
def _find_cells(point: Floats, level_counts: Indices, block: Any, cells: Indices) -> None:
    """Write the cell that contains `point` in each tiling, numbered from `tiling * block`."""
    for tiling in range(TILING_COUNT):
        cell = 0
        for axis in range(len(level_counts)):
            offset = tiling * (2 * axis + 1) % TILING_COUNT / TILING_COUNT  # odd: no diagonal bias
            tile = int(min(max(point[axis], 0.0), 1.0) * (level_counts[axis] - 1) + offset)
            cell = cell * level_counts[axis] + tile
        cells[tiling] = cell + tiling * block


@kernel(_nrt=False)
def _compute_values(table: Floats, rows: Indices, columns: Any, values: Floats) -> None:
    """Write the value of each candidate: the mean of its weights in all tilings."""
    weights = table[rows[0]], table[rows[1]], table[rows[2]], table[rows[3]]  # by tiling
    for candidate in range(len(values)):
        total = weights[0][columns[candidate, 0]] + weights[1][columns[candidate, 1]]
        total = total + weights[2][columns[candidate, 2]] + weights[3][columns[candidate, 3]]
        values[candidate] = total / TILING_COUNT


@kernel(_nrt=False)
def choose_point(
    states: Any,
    table: Floats,
    lattice: Lattice,
    observed: Floats,
    state_levels: Indices,
    mask: Mask,
    outputs: tuple[Floats, Indices, Floats],
) -> None:
    """Choose a candidate or, when exploring, any point of its lattice cell.

    `states` holds one Q_STATE record, and `mask` is empty. `outputs` receives the candidates'
    values, the table's rows and columns that the choice activates, and the point.
    """
    action_levels, spacing, candidates, columns = lattice
    state, (values, cells, point) = states[0], outputs
    _find_cells(observed, state_levels, np.int64(0), cells[0])
    _compute_values(table, cells[0], columns, values)
    candidate = choose_action(state, values, len(values), 0, mask)
    for axis in range(len(spacing)):
        point[axis] = candidates[candidate, axis]
        if state.explored:
            state.rng_state, uniform_sample = draw_uniform(state.rng_state)
            point[axis] += (uniform_sample - 0.5) * spacing[axis]
    _find_cells(point, action_levels, table.shape[1] // TILING_COUNT, cells[1])


@kernel(_nrt=False)
def update_weights(states: Any, table: Floats, cells: Indices, reward: float) -> None:
    """Move the value of the last choice, which activated `cells`, towards `reward`."""
    error = reward
    for tiling in range(TILING_COUNT):
        error -= table[cells[0, tiling], cells[1, tiling]] / TILING_COUNT
    rate = states[0].alpha if error > 0 else states[0].alpha_down
    for tiling in range(TILING_COUNT):
        table[cells[0, tiling], cells[1, tiling]] += rate * error


class TileLearner(QLearner):
    """Chooses a point of the unit cube for its immediate reward, and explores uniformly.

    It starts without state variables. `expand(levels)` adds one in [0, 1] with `levels - 1`
    tiles. That only splits table rows, so it copies and merges values as Q-learning does.

    Args:
        tiles: The number of tiles on each axis of the action.
        **options: The keywords of `QLearner`, except `gamma`.

    Attributes:
        lattice: The candidate actions, as the kernels take them.
        state_levels: The `levels` of each state variable.

    Raises:
        InputError: `gamma` is not 0, or another option is invalid.
    """

    def __init__(self, tiles: Sequence[int], **options: Any) -> None:
        if options.get("gamma"):
            raise InputError("A continuous learner maximises its immediate reward. Set gamma to 0.")
        action_levels = np.array(tiles, np.int64) + 1
        cell_count = math.prod(action_levels.tolist())
        super().__init__(TILING_COUNT * cell_count, **options)
        lattice_shape = CANDIDATES_PER_TILE * np.array(tiles)
        spacing = 1 / lattice_shape
        candidates = (np.array(list(np.ndindex(*lattice_shape))) + 0.5) * spacing
        columns = np.empty((len(candidates), TILING_COUNT), np.int64)
        for candidate, candidate_columns in zip(candidates, columns, strict=True):
            _find_cells(candidate, action_levels, cell_count, candidate_columns)
        self.lattice: Lattice = action_levels, spacing, candidates, columns.astype(np.uint32)
        self.state_levels = np.zeros(0, np.int64)
        self._pending_cells: Indices | None = None

    def is_compilable(self) -> bool:
        return False  # the Q-learners' kernels do not apply; see `controller.tile_kernels`

    def choose(self, state: ArrayLike = ()) -> Any:  # type: ignore[override]
        observed, (_, spacing, candidates, _) = self._validate_state(state), self.lattice
        cells, point = np.empty((2, TILING_COUNT), np.int64), np.empty(len(spacing))
        outputs = np.empty(len(candidates)), cells, point
        choose_point(
            self.learner_state,
            self.table,
            self.lattice,
            observed,
            self.state_levels,
            NO_MASK,
            outputs,
        )
        self._pending_cells = cells
        return point

    def update(self, reward: float) -> None:
        if self._pending_cells is not None:
            reward = require_finite_reward(reward)
            update_weights(self.learner_state, self.table, self._pending_cells, reward)
        self._pending_cells = None

    def add_reward(self, reward: float) -> None:
        """Ignore it: this learner maximises the immediate reward."""

    def _get_best_action(self, state: ArrayLike, mask: Mask) -> Any:
        _, _, candidates, columns = self.lattice
        rows, values = np.empty(TILING_COUNT, np.int64), np.empty(len(candidates))
        _find_cells(self._validate_state(state), self.state_levels, 0, rows)
        _compute_values(self.table, rows, columns, values)
        return candidates[values.argmax()]

    def probabilities(self) -> Any:
        return None

    def expand(self, levels: int) -> None:
        super().expand(levels)
        self.state_levels, self._pending_cells = np.append(self.state_levels, levels), None

    def merge(self, levels: int, stride: int = 1) -> None:
        super().merge(levels, stride)
        strides = self.state_levels.prod() // self.state_levels.cumprod()
        self.state_levels, self._pending_cells = self.state_levels[strides != stride], None

    def get_state(self) -> State:
        return super().get_state() | {"pending_cells": self._pending_cells}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._pending_cells = state.get("pending_cells")

    def _validate_state(self, state: ArrayLike) -> Floats:
        point = np.array(state, dtype=float) if len(self.state_levels) else np.zeros(0)
        if point.shape != self.state_levels.shape or math.isnan(sum(point.tolist())):
            raise InputError(f"The state is {point}. Give {len(self.state_levels)} numbers.")
        return point
