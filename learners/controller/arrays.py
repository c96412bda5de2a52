"""The arrays that a controller shares with compiled loops, and the kernels that all loops use."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from influence.compiled import kernel
from influence.linking import view_as_matrix

type Records = NDArray[np.void]

MAX_OBSERVED_COMPONENTS = 24  # each at least doubles a table, and `max_states` is at most 2**24
ABSENT = -1

AGENT_STATE = np.dtype(
    [
        ("configuration", "i8"),
        ("reward", "f8"),
        ("signal", "f8"),  # side information for bandits
        ("observation", "i8"),  # the index of its current observation
        ("present", "?"),
        # The system sets these flags for each step:
        ("needs_action", "?"),
        ("has_reward", "?"),
        ("has_signal", "?"),
        ("has_mask", "?"),
        ("is_forced", "?"),  # `reward` belongs to a configuration that its learner did not choose
        ("is_intermittent", "?"),  # it skips steps, so a gap in its rewards is no departure
        # The layout of its space and table:
        ("relative", "?"),
        ("action_count", "i8"),
        ("configuration_count", "i8"),
        ("transition_offset", "i8"),
        ("table_start", "i8"),
        ("table_stop", "i8"),
        ("table_width", "i8"),
        # Other agents' components in its state:
        ("observed_count", "i8"),
        ("source_indices", "u4", (MAX_OBSERVED_COMPONENTS,)),
        ("source_strides", "u4", (MAX_OBSERVED_COMPONENTS,)),
        ("source_levels", "u4", (MAX_OBSERVED_COMPONENTS,)),
    ],
    align=True,
)

HISTORY_ENTRY = np.dtype(
    [
        ("reward", "f8"),
        ("epsilon", "f4"),
        ("configuration", "i2"),
        ("greedy_action", "i2"),
        ("explored", "?"),
    ]
)


class ControllerArrays(NamedTuple):
    """All that the `select_actions` and `update_learners` kernels read and write.

    A simulation reads `agent_states["configuration"]` and writes `agent_states["reward"]`.
    The arrays are valid until the chunk ends.
    """

    agent_states: Records
    order: NDArray[np.int64]  # the present agents with learners; sources precede their observers
    q_states: Records
    bandit_states: Records
    tables: NDArray[np.float64]  # all learners' tables, flattened and concatenated
    transitions: NDArray[np.int64]  # the relative spaces' transitions, likewise
    masks: NDArray[np.bool_]
    entries: Records  # the history, with a row per step from `first_step`
    first_step: int
    snapshots: NDArray[np.float32]
    snapshot_steps: NDArray[np.int64]
    snapshot_count: NDArray[np.int64]  # one element


@kernel(inline="always")  # without reference counting, no call can return an array
def get_table(arrays: ControllerArrays, index: int) -> NDArray[np.float64]:
    """Return a view of an agent's table, with a row per state."""
    agent = arrays.agent_states[index]
    return view_as_matrix(arrays.tables[agent.table_start : agent.table_stop], agent.table_width)


@kernel(_nrt=False)
def encode_state(agent_states: Records, index: int) -> int:
    """Return an agent's state index: its observation, its configuration if relative, sources."""
    agent = agent_states[index]
    state = agent.observation
    if agent.relative:
        state = state * agent.configuration_count + agent.configuration
    for slot in range(agent.observed_count):
        configuration = np.uint32(agent_states[agent.source_indices[slot]].configuration)
        level = np.uint32(configuration // agent.source_strides[slot]) % agent.source_levels[slot]
        state = state * np.int64(agent.source_levels[slot]) + np.int64(level)
    return state


@kernel(_nrt=False)
def apply_action(agent_states: Records, index: int, transitions: Any, action: int) -> None:
    """Set the configuration that results from `action`."""
    agent = agent_states[index]
    if agent.relative:
        row_start = agent.transition_offset + agent.configuration * agent.action_count
        agent.configuration = transitions[row_start + action]
    else:
        agent.configuration = action


@kernel(_nrt=False)
def record_entries(entries: Records, row: int, agent_states: Records, q_states: Records) -> None:
    """Write the step that just ended into the history."""
    for index in range(len(agent_states)):
        entry, agent, learner = entries[row, index], agent_states[index], q_states[index]
        entry.reward = agent.reward if agent.present and agent.has_reward else np.nan
        has_acted = agent.present and agent.needs_action
        entry.configuration = agent.configuration if has_acted else ABSENT
        entry.epsilon = learner.epsilon if agent.present else 0.0
        entry.greedy_action = learner.greedy_action
        entry.explored = learner.explored and agent.present


@kernel(_nrt=False)
def append_snapshot(snapshots: Any, steps: Any, count: Any, step_index: int) -> int:
    """Append a copy of the last snapshot of action distributions, and return its row."""
    row = count[0]
    for index in range(snapshots.shape[1]):
        for action in range(snapshots.shape[2]):
            snapshots[row, index, action] = snapshots[row - 1, index, action] if row else np.nan
    steps[row] = step_index
    count[0] += 1
    return row
