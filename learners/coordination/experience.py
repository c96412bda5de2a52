"""The planner's data: a row per run of steps with the same joint action."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from influence.compiled import kernel
from learners.coordination.variables import OBSERVATION_SLOT, Floats, Integers

MAX_ROWS = 32_768
MAX_STEPS_PER_ROW = 50
RECENT_STEPS = 300
AGENTS_PER_DEVIATION = 8


class Steps(NamedTuple):
    """Consecutive steps, with a row per step and a column per agent.

    Attributes:
        actions: Configuration indices, or -1 for an agent that did not act.
        rewards: NaN where there is none.
        is_random: Whether the action was drawn independently of the other agents' actions.
        observations: Observation indices, or -1.
        masks: Whether each action was allowed, in a third dimension.
        continuations: 1 if the episode goes on, 0 if it terminated, and NaN if it was truncated.
    """

    actions: NDArray[np.integer[Any]]
    rewards: Floats
    is_random: NDArray[np.bool_]
    observations: NDArray[np.integer[Any]] | None = None
    masks: NDArray[np.bool_] | None = None
    continuations: Floats | None = None


@kernel(_nrt=False, vectorize=False)
def _append_rows(arrays: Any, row_count: int, steps: Any, max_steps_per_row: int) -> int:
    """Append steps, merge those that repeat the previous step, and return the new row count."""
    columns, step_counts, means, squares, random_flags = arrays
    values, rewards, is_random = steps
    for step in range(len(values)):
        row = row_count - 1
        is_repeat = step > 0 and step_counts[row] < max_steps_per_row
        for column in range(len(columns) * is_repeat):
            is_repeat &= values[step, column] == values[step - 1, column]
        for agent in range(len(means) * is_repeat):
            is_repeat &= np.isnan(rewards[step, agent]) == np.isnan(rewards[step - 1, agent])
        if is_repeat:
            step_counts[row] += 1
            for agent in range(len(means)):
                error = rewards[step, agent] - means[agent, row]
                means[agent, row] += error / step_counts[row]
                squares[agent, row] += error * (rewards[step, agent] - means[agent, row])
            continue
        row, row_count = row_count, row_count + 1
        step_counts[row] = 1
        for column in range(len(columns)):
            columns[column, row] = values[step, column]
        for agent in range(len(means)):
            means[agent, row], squares[agent, row] = rewards[step, agent], 0.0
            random_flags[agent, row] = is_random[step, agent]
    return row_count


class Experience:
    """The last axis of each array is the row. The oldest quarter is dropped past MAX_ROWS."""

    def __init__(self, agent_count: int, width: int) -> None:
        self.width, self.row_count = width, 0
        self.arrays: dict[str, NDArray[Any]] = {
            "columns": np.zeros((agent_count * width, 0), np.uint32),
            "step_counts": np.zeros(0),
            "means": np.zeros((agent_count, 0)),
            "squares": np.zeros((agent_count, 0)),  # the sum of squared deviations from the mean
            "is_random": np.zeros((agent_count, 0), bool),
        }
        self.recent_actions = np.zeros((width - 2, agent_count), np.uint32)

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.arrays[name][..., : self.row_count]

    def append_steps(self, steps: Steps, has_future: bool) -> None:
        """Store steps. With `has_future`, each keeps its own row, its masks and continuations."""
        step_count, agent_count = steps.actions.shape
        start, stop = self.row_count, self.row_count + step_count
        if stop > (capacity := len(self.arrays["step_counts"])):
            for name, array in self.arrays.items():
                self.arrays[name] = np.zeros(
                    (*array.shape[:-1], stop + capacity // 2 + 64), array.dtype
                )
                self.arrays[name][..., :capacity] = array
        values = np.zeros((step_count, agent_count, self.width), np.uint32)
        values[:, :, 0] = steps.actions + 1
        if steps.observations is not None:
            values[:, :, OBSERVATION_SLOT] = (steps.observations + 1) * (steps.actions >= 0)
        if len(self.recent_actions):
            actions = np.concatenate([self.recent_actions, values[:, :, 0]])
            for lag in range(1, self.width - 1):
                values[:, :, OBSERVATION_SLOT + lag] = actions[-step_count - lag : -lag]
            self.recent_actions = actions[step_count:]
        arrays = tuple(
            self.arrays[name]
            for name in ("columns", "step_counts", "means", "squares", "is_random")
        )
        inputs = values.reshape(step_count, -1), steps.rewards, steps.is_random
        self.row_count = _append_rows(arrays, start, inputs, 1 if has_future else MAX_STEPS_PER_ROW)
        if has_future:
            continuations = 1.0 if steps.continuations is None else steps.continuations.T
            self.require_array("continuations", (agent_count,), np.nan)[:, start:stop] = (
                continuations
            )
            self.require_array("future_values", (agent_count,), np.nan)[:, start:stop] = np.nan
            if steps.masks is not None:
                is_blocked = self.require_array("is_blocked", steps.masks.shape[1:], False)
                is_blocked[..., start:stop] = ~steps.masks.transpose(1, 2, 0)

    def require_array(self, name: str, shape: tuple[int, ...], fill_value: Any) -> NDArray[Any]:
        """Return an optional array, which is created on first use."""
        if name not in self.arrays:
            self.arrays[name] = np.full((*shape, len(self.arrays["step_counts"])), fill_value)
        return self.arrays[name]

    def count_recent_actions(self, agent: int, action_count: int) -> Floats:
        """Return the recent frequencies of the agent's absence and of each of its actions."""
        step_counts = self["step_counts"][-RECENT_STEPS:]
        weights = step_counts * np.exp((step_counts.cumsum() - step_counts.sum()) / RECENT_STEPS)
        values = self["columns"][agent * self.width, -RECENT_STEPS:]
        return np.bincount(values, weights, action_count + 1) / weights.sum()

    def find_untried_deviations(self, actions: Integers, action_counts: Integers) -> Any:
        """Flag each (agent, action) that was never taken while most others took `actions`."""
        columns = self["columns"][:: self.width]
        deviation_counts = (columns != actions[:, None] + 1).sum(axis=0)
        is_near = deviation_counts <= 1 + np.count_nonzero(action_counts) // AGENTS_PER_DEVIATION
        is_untried = (
            np.arange(columns.max(initial=action_counts.max()) + 1) <= action_counts[:, None]
        )
        is_untried[np.arange(len(actions))[:, None], columns[:, is_near]] = False
        return is_untried[:, 1:]

    def drop_old_rows(self) -> int:
        """Enforce MAX_ROWS, and return the number of rows that were dropped."""
        if self.row_count <= MAX_ROWS:
            return 0
        dropped_count = self.row_count - MAX_ROWS * 3 // 4
        self.arrays = {name: self[name][..., dropped_count:].copy() for name in self.arrays}
        self.row_count -= dropped_count
        return dropped_count

    def add_agents(self, agent_count: int, action_count: int) -> None:
        """Add agents that were absent so far. `action_count` is the largest of all agents."""
        for name in self.arrays.keys() - {"step_counts"}:
            array = self.arrays[name]
            padding = [(0, agent_count * (self.width if name == "columns" else 1)), (0, 0)]
            if name == "is_blocked":
                padding.insert(1, (0, action_count - array.shape[1]))
            fill_value = np.nan if array.dtype.kind == "f" else 0
            self.arrays[name] = np.pad(array, padding, constant_values=fill_value)
        self.recent_actions = np.pad(self.recent_actions, ((0, 0), (0, agent_count)))
