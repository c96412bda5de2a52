"""The part of the controller that works in chunks of steps, for compiled and stepping callers."""

import copy
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, cast

from influence.errors import InputError, get_entry, make_unknown_error
from influence.graph import Edge, InfluenceGraph
from influence.log import Log, Name
from influence.validation import require_integer
from learners.base import Family, Learner, State
from learners.controller.adaptation.coordination import CoordinationStrategy
from learners.controller.adaptation.scheduler import DetectionScheduler
from learners.controller.adaptation.strategies import AprioriStrategy, DynamicStrategy, Strategy
from learners.controller.arrays import ControllerArrays, record_entries
from learners.controller.factory import SystemHooks
from learners.controller.history import ProbabilitySource
from learners.controller.pool import AgentPool
from learners.controller.settings import Settings
from learners.observations import ObservationIndex
from learners.space import Space

STRATEGIES: dict[str, type[Strategy]] = {
    "apriori": AprioriStrategy,
    "dynamic": DynamicStrategy,
    "coordinated": CoordinationStrategy,
}
# The fields of an agent's record that its space and its learner do not determine.
_VARIABLE_FIELDS = (
    *("configuration", "reward", "signal", "observation", "present", "needs_action"),
    *("has_reward", "has_signal", "has_mask", "is_forced", "is_intermittent"),
)


class ControllerRuntime:
    """Owns the agents, and runs detection and adaptation between chunks of steps."""

    def __init__(
        self,
        spaces: Mapping[Name, Space],
        settings: Settings,
        hooks: SystemHooks,
        known_edges: Iterable[Any],
        history_limit: int | None,
    ) -> None:
        for name in settings.learners.keys() - spaces.keys():
            raise make_unknown_error("agent", name, spaces)
        if history_limit is not None:
            history_limit = require_integer("history_limit", history_limit, 2)
        self.settings, self.pool = settings, AgentPool(settings, hooks, history_limit)
        self.history = self.pool.history
        self.pool.add_agents(spaces)
        self.pool.rebuild_arrays()
        self.known_edges = [triple for edge in known_edges for triple in self._parse_edge(edge)]
        if bool(self.known_edges) != (settings.learner == "apriori") and not hooks.get_known_edges:
            raise InputError(
                f"learner is {settings.learner!r}, and known_edges has {len(self.known_edges)} "
                "edges. Give known_edges together with learner='apriori', or neither."
            )
        self.scheduler = DetectionScheduler(self.pool)
        strategy_class = STRATEGIES.get(settings.learner, Strategy)
        self.strategy = strategy_class(self.pool, self.scheduler, self.known_edges)
        self._has_started, self._next_stop = False, 0
        self._graph: tuple[int, InfluenceGraph] | None = None

    def _parse_edge(self, edge: Any) -> list[tuple[Name, str, Name]]:
        match edge:
            case Edge(source, component, target) | (source, component, target):
                components = [component]
            case (source, target):
                self.pool.get_index(source)
                components = self.pool.spaces[source].names
            case _:
                raise InputError(
                    f"known_edges contains {edge!r}. Give an Edge, (source, target) or "
                    "(source, component, target)."
                )
        for component in components:
            self.pool.require_edge(source, component, target)
        return [(source, component, target) for component in components]

    @property
    def step_count(self) -> int:
        """The number of completed steps."""
        return self.history.step_count

    @property
    def log(self) -> Log:
        """The actions, rewards and action probabilities of the steps within `history_limit`."""
        return self.pool.get_log()

    @property
    def graph(self) -> InfluenceGraph:
        """The influence graph, detected in the steps that explored most."""
        if self._graph is None or self._graph[0] != self.step_count:
            graph = self.strategy.qualify_graph(self.scheduler.detect_current_graph())
            self._graph = self.step_count, graph
        return self._graph[1]

    @property
    def expansions(self) -> list[dict[str, Any]]:
        """The edges that the learners use now, each with the step at which it was adopted."""
        return self.pool.get_expansions()

    def get_learner(self, name: Name) -> Learner:
        """Look up an agent's learner.

        Args:
            name: The agent's name.

        Returns:
            Its learner.

        Raises:
            InputError: No agent of this name acts.
        """
        learners: Any = self.pool.learners
        return get_entry("acting agent", cast(str, name), learners)

    def set_learner(self, name: Name, learner: Learner) -> None:
        """Give an agent another learner, such as one of your own class.

        Args:
            name: The agent's name.
            learner: The new learner. It chooses action indices in numbered states.

        Raises:
            InputError: The agent is unknown, or the learner does not fit its space.
        """
        self.get_learner(name)
        self.pool.replace_learner(name, learner)

    def set_active(self, name: Name, active: bool) -> None:
        """Let an agent leave or join. It keeps its learner, and its observers merge it away.

        Args:
            name: The agent's name.
            active: Whether it takes part from the next step on.

        Raises:
            InputError: The agent is unknown.
        """
        index = self.pool.get_index(name)
        if bool(active) != self.pool.agent_states["present"][index]:
            self.pool.set_presence(index, bool(active))
            self.strategy.notify_change()
            self._graph = None

    def begin_chunk(self, max_steps: int) -> tuple[ControllerArrays, int]:
        """Prepare steps that a compiled loop takes through the kernels.

        Args:
            max_steps: The maximum number of steps.

        Returns:
            The arrays for the kernels, and the number of steps until the next scheduled detection
            or plan, or `max_steps` if that is smaller.

        Raises:
            InputError: `max_steps` is not a positive integer.
        """
        max_steps = require_integer("max_steps", max_steps, 1)
        self.refresh_pool()
        if not self._has_started:
            self._has_started = True
            self.strategy.start_run()
            self.refresh_pool()
        self._next_stop = self.strategy.get_next_stop()
        step_count = min(max_steps, self._next_stop - self.step_count)
        self.pool.version += 1
        self.history.reserve_steps(step_count)
        if self.pool.snapshot_agents:
            self.history.reserve_snapshots(step_count)
        return self.pool.get_arrays(), step_count

    def get_kernel_family(self) -> Family | None:
        """Return "q_learning" or "bandit" if those kernels can run all learners, else None."""
        learners = self.pool.learners.values()
        families = {learner.family for learner in learners}
        is_compilable = all(learner.is_compilable() for learner in learners)
        return families.pop() if len(families) == 1 and is_compilable else None

    def record_step(self) -> None:
        """Record the current step, for callers that do not use an `update_learners` kernel."""
        pool, history = self.pool, self.history
        row = history.step_count - history.first_step
        record_entries(history.entries, row, pool.agent_states, pool.q_states)
        if pool.has_points:
            history.record_optional("points", pool.points)

    def end_chunk(self, step_count: int) -> None:
        """Count completed steps, and run the detection, expansion or planning that is due.

        Args:
            step_count: The number of steps taken since the last call. All calls after
                `begin_chunk` together must not exceed the number that it returned.

        Raises:
            InputError: They do exceed it.
        """
        history = self.history
        stop = history.step_count + step_count
        if (
            step_count < 0
            or stop > self._next_stop
            or stop > history.first_step + len(history.entries)
        ):
            raise InputError(f"step_count is {step_count}. Give at most what begin_chunk returned.")
        history.step_count = stop
        if step_count and stop == self._next_stop:
            self.refresh_pool()
            self.strategy.adapt_learners()
            self.refresh_pool()

    def refresh_pool(self) -> None:
        """Bring the shared arrays up to date with the learners."""
        if self.pool.is_stale:
            self.pool.rebuild_arrays()

    def get_state(self) -> State:
        """Return all that `set_state` needs, as nested dicts and lists of arrays and values."""
        pool, spaces = self.pool, self.pool.state_spaces
        return {
            "names": list(pool.names),
            "learner": self.settings.learner,
            "initial_values": dict(pool.initial_values),
            "agent_states": {field: pool.agent_states[field].copy() for field in _VARIABLE_FIELDS},
            "points": pool.points.copy(),
            "observations": [list(keys) for keys in pool.observations],
            "learners": {name: learner.get_state() for name, learner in pool.learners.items()},
            "observed_components": {
                name: [*map(list, keys)] for name, keys in spaces.observed.items()
            },
            "miss_counts": [[*pair, count] for pair, count in spaces.miss_counts.items()],
            "events": copy.deepcopy(pool.events),
            "probability_sources": dict(pool.fixed_probability_sources),
            "last_change_step": pool.last_change_step,
            "history": self.history.get_state(),
            "round_count": self.scheduler.round_count,
            "detected_pairs": self.scheduler.list_detected_pairs(),
            "detection_steps": [
                [*key, step] for key, step in self.scheduler.detection_steps.items()
            ],
            "has_started": self._has_started,
            "strategy": self.strategy.get_state(),
        }

    def set_state(self, state: State) -> None:
        """Continue from a saved state, with identical results.

        Args:
            state: A result of `get_state`, from a controller with the same spaces and settings.

        Raises:
            InputError: The state belongs to other agents, spaces or learners.
        """
        pool, spaces = self.pool, self.pool.state_spaces
        for field, values in state["agent_states"].items():
            pool.agent_states[field] = values
        pool.points[:], pool.observations = (
            state["points"],
            [*map(ObservationIndex, state["observations"])],
        )
        for name, learner_state in state["learners"].items():
            for key in spaces.observed[name][::-1]:
                spaces.merge_state(*key, name)
            spaces.restore_components(name, state["observed_components"].get(name, ()))
            pool.learners[name].set_state(learner_state)
        pool.initial_values = dict(state["initial_values"])
        spaces.miss_counts = Counter(
            {(source, target): n for source, target, n in state["miss_counts"]}
        )
        pool.events, pool.last_change_step = (
            copy.deepcopy(state["events"]),
            state["last_change_step"],
        )
        sources = state["probability_sources"].items()
        pool.fixed_probability_sources = {name: ProbabilitySource(value) for name, value in sources}
        self.history.set_state(state["history"])
        self.scheduler.round_count = state["round_count"]
        self.scheduler.detected_pairs = {
            (source, target) for source, target in state["detected_pairs"]
        }
        self.scheduler.detection_steps = {
            (source, component, target): step
            for source, component, target, step in state["detection_steps"]
        }
        self._has_started, self._next_stop, self._graph = state["has_started"], 0, None
        pool.rebuild_arrays()
        self.strategy.set_state(state["strategy"])
