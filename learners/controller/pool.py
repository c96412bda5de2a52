"""A controller's agents: their spaces, learners and history, laid out in shared arrays."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.errors import InputError, get_entry, make_unknown_error
from influence.log import Log, Name, Rows
from learners.base import Learner
from learners.controller.arrays import AGENT_STATE, ControllerArrays, apply_action, encode_state
from learners.controller.expansion import StateSpaceChange, StateSpaces
from learners.controller.factory import LearnerRequest, SystemHooks
from learners.controller.history import AgentMetadata, History, ProbabilitySource
from learners.controller.layout import share_learner_states, share_tables, write_observed_components
from learners.controller.settings import Settings
from learners.observations import ObservationIndex
from learners.overrides import is_built_in
from learners.space import Space

_FEEDBACK_FIELDS = ["reward", "has_reward", "needs_action", "is_forced", "signal", "has_signal"]


class AgentPool:
    """After a method sets `is_stale`, the arrays are valid again once `rebuild_arrays` has run.

    Attributes:
        spaces: Every agent's space, in the order of the arrays. One without axes does not act.
        learners: The learner of every agent that acts.
        points: The configurations of agents with a continuous space.
        events: Each expansion and merge, with its step.
        version: Increases whenever the arrays may have been replaced.
        last_change_step: The step at which the system last announced a change.
    """

    def __init__(self, settings: Settings, hooks: SystemHooks, history_limit: int | None) -> None:
        self.settings, self.hooks, self.history = settings, hooks, History(history_limit)
        self.names: list[Name] = []
        self.indices: dict[Name, int] = {}
        self.spaces: dict[Name, Space] = {}
        self.learners: dict[Name, Any] = {}
        self.observations: list[ObservationIndex] = []
        self.state_spaces = StateSpaces(self.learners, self.spaces, 1)
        self.agent_states, self.points = np.zeros(0, AGENT_STATE), np.zeros((0, 0))
        self.masks, self.transitions = np.zeros((0, 0), bool), np.zeros(0, np.int64)
        self.events: list[dict[str, Any]] = []
        self.replaced_names: set[Name] = set()
        self.fixed_probability_sources: dict[Name, ProbabilitySource] = {}
        self.last_change_step = 0
        self.initial_values: dict[Name, float] = {}
        self._initial_rows: dict[Name, NDArray[np.float64]] = {}
        self._transition_offsets: dict[Space, int] = {}
        self.is_stale, self.version = True, 0

    def __getstate__(self) -> dict[str, Any]:
        """A copy detaches the learners' views from the shared arrays, so it must be refreshed."""
        return vars(self) | {"is_stale": True}

    def get_index(self, name: Name) -> int:
        """Return the agent's index, or raise an InputError."""
        if name not in self.indices:
            raise make_unknown_error("agent", name, self.names)
        return self.indices[name]

    def get_learner_kind(self, name: Name) -> str:
        """Return the name of the learner that the settings give this agent."""
        return self.settings.learners.get(name, self.settings.learner)

    # Changing the agents

    def add_agents(self, spaces: Mapping[Name, Space]) -> None:
        """Add agents with random initial configurations and new learners."""
        first_index, all_spaces = len(self.names), [*self.spaces.values(), *spaces.values()]
        axis_count = max(len(space.axes) for space in all_spaces)
        rng = np.random.default_rng(self.settings.make_seed("start", first_index))
        points, states = rng.random((len(spaces), axis_count)), np.zeros(len(spaces), AGENT_STATE)
        sizes = [1 if space.continuous else space.size for space in spaces.values()]
        states["configuration"], states["configuration_count"] = rng.integers(sizes), sizes
        if self.hooks.initial_configuration is not None:
            states["configuration"] = self.hooks.initial_configuration
        learners = {}
        for offset, (name, space) in enumerate(spaces.items()):
            if space.axes:
                configuration = int(states["configuration"][offset])
                start = (
                    points[offset, : len(space.axes)].copy() if space.continuous else configuration
                )
                kind, index = self.get_learner_kind(name), first_index + offset
                request = LearnerRequest(
                    kind, index, space, self.settings, start, self.settings.steps
                )
                learners[name] = self.hooks.make_learner(request)
        states["present"] = states["has_reward"] = True
        for state, (name, space) in zip(states, spaces.items(), strict=True):
            state["needs_action"], state["relative"] = name in learners, space.relative
            state["action_count"] = space.action_count
            state["transition_offset"] = self._register_transitions(space)
            self.indices[name], self.spaces[name] = len(self.names), space
            self.state_spaces.observed[name] = []
            self.names.append(name)
            self.observations.append(ObservationIndex())
        for name, learner in learners.items():
            self._set_learner(name, learner)
        self.agent_states = np.concatenate([self.agent_states, states], dtype=AGENT_STATE)
        padding = (0, 0), (0, axis_count - self.points.shape[1])
        self.points = np.concatenate([np.pad(self.points, padding), points])
        action_count = max(1 if space.continuous else space.action_count for space in all_spaces)
        self.masks = np.ones((len(self.names), action_count), bool)
        self.history.add_agents(states["configuration"], action_count, axis_count)
        total_width = sum(space.table_width for space in all_spaces)
        self.state_spaces.max_states = self.settings.get_state_limit(total_width)
        self.is_stale = True

    def _register_transitions(self, space: Space) -> int:
        if space.relative and space not in self._transition_offsets:
            self._transition_offsets[space] = len(self.transitions)
            self.transitions = np.append(self.transitions, space.transitions)
        return self._transition_offsets[space] if space.relative else 0

    def _set_learner(self, name: Name, learner: Any) -> None:
        self.learners[name] = learner
        if learner.family:
            self._initial_rows[name] = learner.table[:1].copy()

    def replace_learner(self, name: Name, learner: Any) -> None:
        """Give an agent another learner, which observes no other agent at first."""
        if not isinstance(learner, Learner):
            raise InputError(
                f"{name} cannot learn with {learner!r:.60}. Give an instance of a subclass of "
                "learners.Learner."
            )
        self._require_table_shape(name, learner, self._count_own_states(name))
        for source, _ in list(self.state_spaces.observed[name]):
            self.record_changes(self.state_spaces.merge_source(source, name))
        self._set_learner(name, learner)
        self.replaced_names.add(name)
        self.initial_values.pop(name, None)
        if self.history.step_count:
            self.fixed_probability_sources[name] = ProbabilitySource.UNKNOWN
        self.is_stale = True

    def set_presence(self, index: int, present: bool) -> None:
        """Let an agent join or leave. The agents that observed it merge it out of their states."""
        self.agent_states["present"][index], self.agent_states["reward"][index] = present, 0
        for target in () if present else self.learners:
            self.record_changes(self.state_spaces.merge_source(self.names[index], target))
        self.is_stale = True

    def require_edge(self, source: Name, component: str, target: Name) -> None:
        """Raise an InputError unless both agents and the source's component exist."""
        self.get_index(source), self.get_index(target)
        get_entry("component", component, dict.fromkeys(self.spaces[source].names))

    def record_changes(self, changes: Iterable[StateSpaceChange]) -> None:
        """Append changes of the learners' states to `events`."""
        for change in changes:
            self.events.append({"step": self.history.step_count, **change._asdict()})
            self.is_stale = True

    def add_observation(self, index: int, key: Any) -> int:
        """Number a new observation, provide its table rows, and return its index."""
        name, known = self.names[index], self.observations[index]
        observation_index = known[key] = len(known)
        learner, spaces = self.learners[name], self.state_spaces
        if not learner.family or not observation_index:
            return observation_index
        is_default = self.settings.gamma is None and name not in self.replaced_names
        if observation_index == 1 and is_default:
            learner.enable_discounting()
        # Observations take precedence over expansions, of which the latest is undone first.
        while len(known) * self._count_states_per_observation(name) > spaces.max_states:
            self.record_changes([spaces.merge_state(*spaces.observed[name][-1], name)])
        row_count = self._count_states_per_observation(name)
        capacity = len(learner.table) // row_count
        if len(known) > capacity:
            added_count = (min(2 * capacity, spaces.max_states // row_count) - capacity) * row_count
            new_rows = np.repeat(self._initial_rows[name], added_count, axis=0)
            new_rows += self.initial_values.get(name, 0.0)
            learner.table, self.is_stale = np.concatenate([learner.table, new_rows]), True
        return observation_index

    def add_initial_value(self, name: Name, value: float) -> None:
        """Add `value` to a Q-learner's table, including the rows of later observations."""
        self.initial_values[name] = float(value)
        self.learners[name].table += value

    def has_capacity_for_observation(self, index: int) -> bool:
        """Return whether one more observation stays within `max_states`."""
        space = self.spaces[self.names[index]]
        state_count = (len(self.observations[index]) + 1) * (space.size if space.relative else 1)
        return state_count <= self.state_spaces.max_states

    def _count_own_states(self, name: Name) -> int:
        space, observation_count = self.spaces[name], len(self.observations[self.indices[name]])
        return max(1, observation_count) * (space.size if space.relative else 1)

    def _count_states_per_observation(self, name: Name) -> int:
        space, spaces = self.spaces[name], self.state_spaces
        observed_count = math.prod(spaces.count_levels(*key) for key in spaces.observed[name])
        return observed_count * (space.size if space.relative else 1)

    def _require_table_shape(self, name: Name, learner: Any, state_count: int) -> None:
        space = self.spaces[name]
        if not learner.family or space.continuous:
            return
        if len(learner.table) < state_count or learner.action_count != space.action_count:
            raise InputError(
                f"{name} needs a learner with {state_count} states and {space.action_count} "
                f"actions, and this one has {len(learner.table)} and {learner.action_count}."
            )

    # The shared arrays

    def rebuild_arrays(self) -> None:
        """Rebuild the shared arrays, and make each built-in learner's two arrays views of them."""
        for name, learner in self.learners.items():
            observation_count = max(1, len(self.observations[self.indices[name]]))
            state_count = observation_count * self._count_states_per_observation(name)
            self._require_table_shape(name, learner, state_count)
        learners = {self.indices[name]: learner for name, learner in self.learners.items()}
        self.q_states, self.bandit_states = share_learner_states(learners, len(self.names))
        self.tables = share_tables(learners, self.agent_states)
        self.observed_axes = {
            name: write_observed_components(
                self.agent_states, self.indices, self.state_spaces, name
            )
            for name in self.learners
        }
        present = self.agent_states["present"].tolist()
        names = [name for name in self.learners if present[self.indices[name]]]
        order = [self.indices[name] for name in self.state_spaces.sort_agents(names)]
        self.order = np.array(order, np.int64)
        self.snapshot_agents = [
            (self.indices[name], self.learners[name])
            for name in names
            if self.get_probability_source(name) == ProbabilitySource.SNAPSHOTS
            and not self.spaces[name].continuous
        ]
        self.has_points = any(space.continuous for space in self.spaces.values())
        self._configurations = self.agent_states["configuration"]
        self._feedback = self.agent_states[_FEEDBACK_FIELDS]
        self.is_stale, self.version = False, self.version + 1

    def get_arrays(self) -> ControllerArrays:
        """Return the arrays as they are now."""
        history = self.history
        return ControllerArrays(
            self.agent_states,
            self.order,
            self.q_states,
            self.bandit_states,
            self.tables,
            self.transitions,
            self.masks,
            history.entries,
            history.first_step,
            history.snapshots,
            history.snapshot_steps,
            history.snapshot_count,
        )

    # One agent's step, for learners and agents that the kernels cannot run

    def get_learner_input(self, index: int) -> Any:
        """Return the state index or, in a continuous space, the observed coordinates."""
        if self.has_points and self.spaces[name := self.names[index]].continuous:
            return self.points[self.observed_axes[name]]
        return encode_state(self.agent_states, index)

    def set_action(self, index: int, action: Any) -> None:
        """Validate a learner's action, and set the configuration that results from it."""
        name = self.names[index]
        space = self.spaces[name]
        action = space.require_action(name, action)
        if space.continuous:
            self.points[index, : len(action)] = action
        elif not space.relative:  # a kernel call would cost several times as much
            self._configurations[index] = action
        else:
            apply_action(self.agent_states, index, self.transitions, action)

    def update_learner(self, index: int) -> None:
        """Pass on the signal and the reward, as the `update_learners` kernels do."""
        learner = self.learners[self.names[index]]
        reward, has_reward, has_acted, is_forced, signal, has_signal = self._feedback.item(index)
        if has_signal:
            learner.receive_signal(signal)
        if has_reward:
            (learner.update if has_acted else learner.add_reward)(reward)
        elif is_forced:
            action = self._configurations.item(index)
            learner.receive_forced_action(action, reward, self.get_learner_input(index))

    def record_distributions(self) -> None:
        """Record the action distributions of learners that are not ε-greedy."""
        if self.snapshot_agents:
            snapshot = self.history.append_snapshot()
            for index, learner in self.snapshot_agents:
                distribution = learner.probabilities()
                if distribution is None:
                    snapshot[index] = np.nan
                else:
                    snapshot[index, : len(distribution)] = distribution

    # Reading

    def follows_learner(self, name: Name) -> bool:
        """Return whether the learner's `greedy` and `probabilities` describe its actions."""
        learner, is_overridden = self.learners[name], self.hooks.is_overridden
        if not is_built_in(learner, "choose") and is_built_in(learner, "probabilities", "greedy"):
            return False
        return not (is_overridden and is_overridden(self.indices[name]))

    def get_probability_source(self, name: Name) -> ProbabilitySource:
        """Return where the history records the agent's current probabilities."""
        learner = self.learners.get(name)
        if learner is None or not self.follows_learner(name):
            return ProbabilitySource.UNKNOWN
        if getattr(learner.probabilities, "__func__", None) is Learner.probabilities:
            return ProbabilitySource.UNKNOWN
        if learner.family != "q_learning" or not is_built_in(learner, "choose"):
            return ProbabilitySource.SNAPSHOTS
        if self.get_learner_kind(name) == "coordinated" and name not in self.replaced_names:
            return ProbabilitySource.PLANNED
        return ProbabilitySource.EPSILON_GREEDY

    def get_expansions(self) -> list[dict[str, Any]]:
        """Return the edges that the learners use now, each with the step of its adoption."""
        adopted: dict[tuple[Any, ...], dict[str, Any]] = {}
        for event in self.events:
            edge = {key: event[key] for key in ("source", "component", "target")}
            if event["kind"] == "merge":
                del adopted[*edge.values()]
            else:
                adopted[*edge.values()] = edge | {"step": event["step"]}
        return list(adopted.values())

    def list_metadata(self) -> Sequence[AgentMetadata]:
        """Return what the history needs to know about each agent to build a Log."""
        watches: dict[Name, dict[Name, None]] = {name: {} for name in self.names}
        for event in self.events:  # a planner's events are links, which no learner observes
            if (
                event["kind"] == "expand"
                and self.get_learner_kind(event["target"]) != "coordinated"
            ):
                watches[event["target"]][event["source"]] = None
        return [
            AgentMetadata(
                name,
                self.spaces[name],
                self.fixed_probability_sources.get(name) or self.get_probability_source(name),
                tuple(watches[name]),
                self.observations[index],
            )
            for index, name in enumerate(self.names)
        ]

    def get_log(self, steps: Rows | None = None) -> Log:
        """Return the Log of `steps` (default: all that are retained)."""
        return self.history.to_log(self.list_metadata(), steps)
