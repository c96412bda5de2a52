"""The variables that a reward may depend on, and where their values are stored."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from influence.compiled import kernel
from influence.log import Kind

type Flags = NDArray[np.bool_]
type Floats = NDArray[np.float64]
type Integers = NDArray[np.int64]
type Scope = tuple[int, ...]  # sorted variable indices
type Components = Sequence[tuple[int, Kind]]  # one agent's level counts and kinds

# Each agent has these columns, followed by its actions at lags 1, 2, and so on. A column holds an
# index plus 1, or 0 while the agent is absent.
ACTION_SLOT, OBSERVATION_SLOT = 0, 1
VARIABLE_ENTRY = np.dtype([("column", "i8"), ("lookup_start", "i8"), ("size", "i8")])


class Variable(NamedTuple):
    """One component of an action, or an observation. Absence is one more level."""

    agent: int
    slot: int
    component: int
    level_count: int
    kind: Kind
    has_absence: bool


class Layout:
    """Numbers the variables. Their numbers stay the same when levels or agents are added."""

    def __init__(
        self,
        components: Sequence[Components],
        max_lag: int,
        has_absence: NDArray[np.bool_],
        observation_counts: Integers,
    ) -> None:
        self.components, self.width = [*map(tuple, components)], 2 + max_lag
        self.has_absence, self.observation_counts = has_absence, observation_counts
        self.has_observations = bool(observation_counts.max() > 1)
        self.shapes = [tuple(level_count for level_count, _ in axes) for axes in components]
        self.action_counts = np.array([math.prod(shape) if shape else 0 for shape in self.shapes])
        self.variables: list[Variable] = []
        self.lookups: list[Integers] = []  # per variable: the level of each value of its column
        for agent, axes in enumerate(components):
            for slot in range(self.width if axes else 0):
                self._add_column(agent, slot)
        self.sizes = [variable.level_count + variable.has_absence for variable in self.variables]
        self.flat_lookups = np.concatenate(self.lookups)
        self.entries = np.zeros(len(self.variables), VARIABLE_ENTRY)
        self.entries["column"] = [self.width * v.agent + v.slot for v in self.variables]
        self.entries["lookup_start"][1:] = np.cumsum([*map(len, self.lookups[:-1])])
        self.entries["size"] = self.sizes
        self.candidates = np.flatnonzero(self.entries["size"] > 1)
        self.current_variables: list[Scope] = [() for _ in components]
        for index in self.candidates.tolist():
            if self.variables[index].slot <= OBSERVATION_SLOT:
                self.current_variables[self.variables[index].agent] += (index,)

    def _add_column(self, agent: int, slot: int) -> None:
        axes: Components = self.components[agent]
        has_absence = bool(self.has_absence[agent])
        if slot == OBSERVATION_SLOT:
            axes = [(max(1, int(self.observation_counts[agent])), "nominal")]
            has_absence &= axes[0][0] > 1
        level_indices = np.indices([count for count, _ in axes]).reshape(len(axes), -1)
        for component, (level_count, kind) in enumerate(axes):
            self.variables.append(Variable(agent, slot, component, level_count, kind, has_absence))
            self.lookups.append(np.append(level_count * has_absence, level_indices[component]))

    def count_cells(self, scope: Scope) -> int:
        """Return the size of a table over `scope`."""
        return math.prod([self.sizes[index] for index in scope])

    def get_offsets(self, scope: Scope) -> dict[int, Integers]:
        """Return, per column, what each of its values adds to a cell index. Lags count as 0."""
        offsets: dict[int, Integers] = {}
        stride = 1
        for index in reversed(scope):
            variable = self.variables[index]
            column = self.width * variable.agent + (variable.slot == OBSERVATION_SLOT)
            offsets[column] = offsets.get(column, 0) + stride * self.lookups[index]
            stride *= self.sizes[index]
        return offsets


@kernel
def compute_cells(
    columns: Any, first_row: int, stop_row: int, entries: Any, lookups: Any, scope: Any
) -> Any:
    """Return each row's cell index in a table over `scope`."""
    cells = np.zeros(stop_row - first_row, np.uint32)
    for variable in scope:
        values = columns[entries[variable].column, first_row:stop_row]
        lookup, size = lookups[entries[variable].lookup_start :], entries[variable].size
        for row in range(len(cells)):
            cells[row] = cells[row] * size + lookup[values[row]]
    return cells


@kernel
def number_strata(columns: Any, first_row: int, stop_row: int, key_columns: Integers) -> Any:
    """Number the distinct combinations of values in `key_columns`."""
    keys = np.zeros(stop_row - first_row, np.uint64)
    for column in key_columns:
        for row in range(len(keys)):
            keys[row] = (keys[row] + columns[column, first_row + row] + np.uint64(1)) * np.uint64(
                0x9E3779B97F4A7C15
            )
    slots, strata = np.full(2 * len(keys), -1), np.empty(len(keys), np.int64)
    for row, key in enumerate(keys):
        slot = np.int64(key >> np.uint64(33)) % len(slots)
        while slots[slot] >= 0 and keys[slots[slot]] != key:
            slot = (slot + 1) % len(slots)
        if slots[slot] < 0:
            slots[slot] = row
        strata[row] = slots[slot]
    return strata
