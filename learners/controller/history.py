"""What a controller records: a row per step and a column per agent."""

import bisect
from collections.abc import Sequence
from enum import StrEnum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from influence.log import AgentLog, Choices, Log, Name, Rows
from learners.base import State
from learners.controller.arrays import ABSENT, HISTORY_ENTRY, append_snapshot
from learners.observations import NO_OBSERVATION, ObservationIndex
from learners.space import Space

_ABSENT_ENTRY = np.array((np.nan, 0, ABSENT, 0, False), HISTORY_ENTRY)
# What an optional table holds for the steps and agents before it was first written.
_FILL_VALUES = {"points": 0.0, "masks": True, "observations": np.int32(NO_OBSERVATION)}


class ProbabilitySource(StrEnum):
    """Where the probabilities of an agent's actions are recorded."""

    EPSILON_GREEDY = auto()  # in its entries; exploration is uniform
    PLANNED = auto()  # in its entries; exploration follows the snapshots
    SNAPSHOTS = auto()
    UNKNOWN = auto()


class AgentMetadata(NamedTuple):
    """How to convert one agent's column to an AgentLog."""

    name: Name
    space: Space
    probability_source: ProbabilitySource
    watches: tuple[Name, ...]
    observations: ObservationIndex


def _resize_array(
    array: NDArray[Any], shape: Sequence[int], fill_value: Any = None
) -> NDArray[Any]:
    resized = np.zeros(shape, array.dtype)
    if fill_value is not None:
        resized[...] = fill_value
    resized[tuple(map(slice, array.shape))] = array
    return resized


class History:
    """The steps from `first_step` to `step_count`. Recorded rows are never overwritten.

    Attributes:
        entries: HISTORY_ENTRY records.
        optional_tables: "points", "masks" and "observations", once they are used.
        snapshots: All agents' action distributions. Each applies from its step in `snapshot_steps`
            until the next. Bandits append one in every step, a planner now and then.
        initial_configurations: Each agent's configuration before `first_step`.
        episode_starts: The first step of each episode but the first.
        limit: The number of recent steps to keep, or None for all.
    """

    def __init__(self, limit: int | None) -> None:
        self.limit = limit
        self.first_step = self.step_count = 0
        self.entries = np.zeros((0, 0), HISTORY_ENTRY)
        self.optional_tables: dict[str, NDArray[Any]] = {}
        self.snapshots = np.zeros((0, 0, 0), np.float32)
        self.snapshot_steps, self.snapshot_count = np.zeros(0, np.int64), np.zeros(1, np.int64)
        self.initial_configurations = np.zeros(0, np.int64)
        self.episode_starts: list[int] = []
        self._discarded_episode_count = 0
        self._initial_epsilon = np.float32(0)

    @property
    def oldest_step(self) -> int:
        """The first step within `limit`."""
        return max(self.first_step, self.step_count - (self.limit or self.step_count))

    def add_agents(self, configurations: NDArray[np.int64], action_count: int, axes: int) -> None:
        """Add a column for each initial configuration, and widen tables to the largest space."""
        self.initial_configurations = np.append(self.initial_configurations, configurations)
        agent_count = len(self.initial_configurations)
        self.entries = _resize_array(self.entries, (len(self.entries), agent_count), _ABSENT_ENTRY)
        shape = len(self.snapshots), agent_count, action_count
        self.snapshots = _resize_array(self.snapshots, shape, np.nan)
        widths = {"points": (axes,), "masks": (action_count,), "observations": ()}
        for name, table in self.optional_tables.items():
            table_shape = *self.entries.shape, *widths[name]
            self.optional_tables[name] = _resize_array(table, table_shape, _FILL_VALUES[name])

    def reserve_steps(self, step_count: int) -> None:
        """Provide rows for `step_count` more steps."""
        if self.step_count - self.first_step + step_count <= len(self.entries):
            return
        if self.limit:
            self.set_state(self.get_state())  # discards the steps before `oldest_step`
        capacity = self.step_count - self.first_step + step_count
        capacity = max(capacity, min(2 * len(self.entries), 2 * (self.limit or capacity)))
        self.entries = _resize_array(self.entries, (capacity, self.entries.shape[1]))
        for name, table in self.optional_tables.items():
            shape = capacity, *table.shape[1:]
            self.optional_tables[name] = _resize_array(table, shape, _FILL_VALUES[name])

    def reserve_snapshots(self, snapshot_count: int) -> None:
        """Provide rows for `snapshot_count` more snapshots."""
        used_count = self.snapshot_count.item()
        if used_count + snapshot_count <= len(self.snapshots):
            return
        # With a snapshot in every step, doubling would hold up to twice as many as steps.
        is_dense = used_count == self.step_count - self.first_step > 0
        capacity = max(
            used_count + snapshot_count, len(self.entries) if is_dense else 2 * used_count
        )
        self.snapshots = _resize_array(self.snapshots, (capacity, *self.snapshots.shape[1:]))
        self.snapshot_steps = _resize_array(self.snapshot_steps, (capacity,))

    def append_snapshot(self) -> NDArray[np.float32]:
        """Return the current step's snapshot, which starts as a copy of the previous one."""
        self.reserve_snapshots(1)
        arrays = self.snapshots, self.snapshot_steps, self.snapshot_count
        return self.snapshots[append_snapshot(*arrays, self.step_count)]

    def get_optional_table(self, name: str, row_shape: tuple[int, ...]) -> NDArray[Any]:
        """Return one of the `optional_tables`, which is created on first use."""
        if name not in self.optional_tables:
            shape = len(self.entries), *row_shape
            self.optional_tables[name] = np.full(shape, _FILL_VALUES[name])
        return self.optional_tables[name]

    def record_optional(self, name: str, values: NDArray[Any]) -> None:
        """Write the current step's row of one of the `optional_tables`."""
        self.get_optional_table(name, values.shape)[self.step_count - self.first_step] = values

    def get_entries(self, start: int = 0, stop: int | None = None) -> NDArray[np.void]:
        """Return a view of the retained steps from `start` to `stop` (default: the last)."""
        stop = self.step_count if stop is None else stop
        return self.entries[max(start, self.oldest_step) - self.first_step : stop - self.first_step]

    def get_max_epsilon(self, step_index: int) -> np.float32:
        """Return the agents' largest ε in a step, or in step 0 if that step was discarded."""
        if not self.oldest_step <= step_index < self.step_count:
            step_index = 0
        if step_index < self.first_step or not self.step_count:
            return self._initial_epsilon
        return self.entries["epsilon"][step_index - self.first_step].max()

    def get_state(self) -> State:
        """Return the steps within `limit`, as views."""
        start, count = self.oldest_step, self.snapshot_count.item()
        rows = slice(start - self.first_step, self.step_count - self.first_step)
        first_snapshot = max(0, int(self.snapshot_steps[:count].searchsorted(start, "right")) - 1)
        configurations = self.initial_configurations
        if rows.start:
            indices = range(len(configurations))
            configurations = np.ravel(
                [self._get_origins(i, np.array([rows.start])) for i in indices]
            )
        discarded_count = bisect.bisect_left(self.episode_starts, start)
        return {
            "first_step": start,
            "entries": self.entries[rows],
            "optional_tables": {name: table[rows] for name, table in self.optional_tables.items()},
            "snapshots": self.snapshots[first_snapshot:count],
            "snapshot_steps": self.snapshot_steps[first_snapshot:count],
            "initial_configurations": configurations,
            "initial_epsilon": float(self.get_max_epsilon(0)),
            "episode_starts": self.episode_starts[discarded_count:],
            "discarded_episode_count": self._discarded_episode_count + discarded_count,
        }

    def set_state(self, state: State) -> None:
        """Adopt the arrays of `state`. They are full, so the next step copies them."""
        self.entries, self.optional_tables = state["entries"], dict(state["optional_tables"])
        self.first_step = state["first_step"]
        self.step_count = self.first_step + len(self.entries)
        self.snapshots, self.snapshot_steps = state["snapshots"], state["snapshot_steps"]
        self.snapshot_count = np.array([len(self.snapshots)])
        self.initial_configurations = state["initial_configurations"]
        self._initial_epsilon = np.float32(state["initial_epsilon"])
        self.episode_starts = list(state["episode_starts"])
        self._discarded_episode_count = state["discarded_episode_count"]

    def to_log(self, agents: Sequence[AgentMetadata], steps: Rows | None = None) -> Log:
        """Return the Log of `steps`, given as step indices or a slice of them (default: all)."""
        if steps is None or isinstance(steps, slice):
            start, stop, stride = (steps or slice(None)).indices(self.step_count)
            steps = np.arange(max(start, self.oldest_step), stop, stride)
        rows = steps - self.first_step
        entries = self.entries[rows]
        columns = {
            name: np.ascontiguousarray(entries[name].T) for name in HISTORY_ENTRY.names or ()
        }
        agent_logs = tuple(
            self._to_agent_log(index, agent, rows, {name: c[index] for name, c in columns.items()})
            for index, agent in enumerate(agents)
        )
        episodes = np.searchsorted(self.episode_starts, steps, "right")
        episodes += self._discarded_episode_count
        # Episodes of one step each are a repeated game, which is analysed as one sequence.
        has_episodes = len(steps) and 0 < episodes[-1] - episodes[0] < steps[-1] - steps[0]
        return Log(agent_logs, steps, episodes if has_episodes else None)

    def _to_agent_log(
        self, index: int, agent: AgentMetadata, rows: NDArray[Any], columns: dict[str, NDArray[Any]]
    ) -> AgentLog:
        configurations, tables = columns["configuration"], self.optional_tables
        if agent.space.continuous:
            points = tables["points"][rows, index] if len(rows) else np.zeros(len(agent.space.axes))
            configurations = np.where((configurations == ABSENT)[:, None], np.nan, points)
        observations = tables["observations"][rows, index] if "observations" in tables else None
        sources: tuple[ProbabilitySource, ...] = (
            ProbabilitySource.EPSILON_GREEDY,
            ProbabilitySource.PLANNED,
        )
        choices = self._to_choices(index, agent, rows, columns)
        if agent.probability_source == ProbabilitySource.PLANNED and choices is None:
            sources = ()  # a planner explores through its plan
        return AgentLog(
            agent.name,
            agent.space.to_components(configurations),
            columns["reward"],
            state=() if observations is None else agent.observations.to_components(observations),
            choices=choices,
            explored=columns["explored"] if agent.probability_source in sources else None,
            watches=agent.watches,
            has_all_actions=True,
        )

    def _to_choices(
        self, index: int, agent: AgentMetadata, rows: NDArray[Any], columns: dict[str, NDArray[Any]]
    ) -> Choices | None:
        space, source = agent.space, agent.probability_source
        if source == ProbabilitySource.UNKNOWN or space.continuous or not len(rows):
            return None
        origins = self._get_origins(index, rows) if space.relative else np.zeros(len(rows), np.int8)
        if source == ProbabilitySource.EPSILON_GREEDY:
            greedy = space.transitions[origins, columns["greedy_action"]].astype(np.int16)
            if "masks" not in self.optional_tables:
                return Choices(space.uniform_distributions, origins, columns["epsilon"], greedy)
            masks = self.optional_tables["masks"][rows, index, : space.action_count]
            table = _map_to_configurations(space, origins, masks / masks.sum(axis=1, keepdims=True))
            return Choices(table, np.arange(len(rows)), columns["epsilon"], greedy)
        snapshot_steps = self.snapshot_steps[: self.snapshot_count.item()]
        snapshot_rows = snapshot_steps.searchsorted(rows + self.first_step, "right") - 1
        if source == ProbabilitySource.PLANNED and len(snapshot_steps):
            if "masks" in self.optional_tables:
                return None
            snapshot_rows = snapshot_rows.clip(0)  # ε is 0 before the first snapshot
        if snapshot_rows.min() < 0:
            return None
        used_rows, indices = np.unique(snapshot_rows, return_inverse=True)
        distributions = self.snapshots[used_rows, index, : space.action_count].astype(float)
        if np.isnan(distributions[indices[columns["configuration"] != ABSENT]]).any():
            return None
        distributions = np.nan_to_num(distributions, nan=1.0)
        distributions /= distributions.sum(axis=1, keepdims=True)
        if source == ProbabilitySource.PLANNED:
            epsilon, greedy = columns["epsilon"], columns["greedy_action"]
            return Choices(distributions, indices.astype(np.int32), epsilon, greedy)
        return Choices.from_table(_map_to_configurations(space, origins, distributions[indices]))

    def _get_origins(self, index: int, rows: NDArray[Any]) -> NDArray[Any]:
        """Return the configuration that each relative action started from."""
        column = self.entries["configuration"][: rows.max(), index]
        column = np.append(self.initial_configurations[index], column)
        last_present_rows = np.maximum.accumulate(np.arange(len(column)) * (column != ABSENT))
        return column[last_present_rows[rows]]


def _map_to_configurations(
    space: Space, origins: NDArray[Any], distributions: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Convert distributions over actions to distributions over configurations."""
    if not space.relative:
        return distributions
    table = np.zeros((len(origins), space.size))
    np.add.at(table, (np.arange(len(origins))[:, None], space.transitions[origins]), distributions)
    return table
