"""What happens to the learners between chunks of steps: the paper's adaptation."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from influence.errors import InputError
from influence.graph import InfluenceGraph
from influence.log import AgentLog, Name
from learners.base import Mask, State
from learners.controller.adaptation.scheduler import DetectionScheduler
from learners.controller.pool import AgentPool
from learners.reward_shift import detect_reward_shift

MIN_INFORMATIVE_FRACTION = 0.5


class Strategy:
    """Leaves the learners unchanged."""

    def __init__(
        self, pool: AgentPool, scheduler: DetectionScheduler, known_edges: Sequence[Any]
    ) -> None:
        self.pool, self.scheduler, self.known_edges = pool, scheduler, known_edges

    def start_run(self) -> None:
        """Prepare the first step."""

    def notify_change(self) -> None:
        """Take note that an agent joined, left or was moved."""

    def notify_episode_ends(self, is_terminated: Mapping[int, bool]) -> None:
        """Take note of the agents, by index, whose episodes terminate or are truncated now."""

    def prepare_step(self, has_masks: bool) -> None:
        """React to a step's observations and masks, before the learners choose."""

    def find_greedy_actions(
        self, observations: Mapping[int, int | None], masks: Mapping[int, Mask]
    ) -> dict[int, Any]:
        """Return the greedy actions that it chooses in place of the learners, by agent index."""
        return {}

    def qualify_graph(self, graph: InfluenceGraph) -> InfluenceGraph:
        """Return a detected graph, with any limits that the way of exploring puts on it."""
        return graph

    def get_next_stop(self) -> int:
        """Return the step count at which `adapt_learners` is next due."""
        return sys.maxsize

    def adapt_learners(self) -> None:
        """Do the work that is due."""

    def get_state(self) -> State:
        """Return its state as arrays."""
        return {}

    def set_state(self, state: State) -> None:
        """Restore a result of `get_state`."""


class AprioriStrategy(Strategy):
    """Each agent observes its known sources, as far as `max_states` and the order allow."""

    def start_run(self) -> None:
        pool, get_known_edges = self.pool, self.pool.hooks.get_known_edges
        edges = self.known_edges
        if get_known_edges:  # as in the paper, an agent observes only agents with a higher index
            edges = [
                (edge.source, edge.component, edge.target)
                for edge in get_known_edges()
                if pool.indices[edge.source] > pool.indices[edge.target]
            ]
        spaces = pool.state_spaces
        pool.record_changes(
            spaces.expand_state(*edge) for edge in edges if not spaces.get_rejection_reason(*edge)
        )


class DynamicStrategy(Strategy):
    """Detects on each window of steps, then expands and merges.

    Rounds pause once ε is half of what it was at the start, or at the last change that occurred
    while the agents still explored. If an agent's rewards then shift, or an agent joins, it and
    its neighbours explore again.
    """

    def __init__(
        self, pool: AgentPool, scheduler: DetectionScheduler, known_edges: Sequence[Any]
    ) -> None:
        super().__init__(pool, scheduler, known_edges)
        self.window, limit = pool.settings.steps_per_round, pool.history.limit
        if limit and limit < 2 * self.window:  # a reward shift is tested between two windows
            if pool.settings.window:
                raise InputError(
                    f"history_limit is {limit}, and window is {self.window}. Give a history_limit "
                    "of at least twice the window."
                )
            self.window = limit // 2

    def get_next_stop(self) -> int:
        return (self.pool.history.step_count // self.window + 1) * self.window

    def adapt_learners(self) -> None:
        pool, history = self.pool, self.pool.history
        self._restart_exploration_after_shift()
        start = history.step_count - self.window
        initial, at_change = map(history.get_max_epsilon, (0, pool.last_change_step))
        reference = at_change if at_change >= initial / 4 else initial
        if history.get_entries(start)["epsilon"].mean(axis=0).max() < reference / 2:
            return
        log, pairs = pool.get_log(slice(start, None)), self.scheduler.get_next_pairs()
        graph = self.scheduler.run_round(log, pairs)
        exploring = {
            agent.name
            for agent in log.agents
            if agent.components and _get_random_fraction(agent) >= MIN_INFORMATIVE_FRACTION
        }

        def is_informative(source: Name, target: Name) -> bool:
            return (source, target) in pairs and {source, target} <= exploring

        pool.record_changes(pool.state_spaces.apply_graph(graph, is_informative))

    def _restart_exploration_after_shift(self) -> None:
        pool, settings, window = self.pool, self.pool.settings, self.window
        step_count = pool.history.step_count
        decays, choice_counts = pool.q_states["decay"], pool.q_states["choice_count"]
        has_settled = (decays > 0) & (choice_counts >= decays + window)
        if step_count < 2 * window or not has_settled.any():
            return
        rewards = pool.history.get_entries(step_count - 2 * window)["reward"]
        has_joined = np.isnan(rewards[0]) & ~np.isnan(rewards[-1])
        has_joined &= ~pool.agent_states["is_intermittent"]
        is_stationary = choice_counts >= 0.95 * decays + 2 * window
        has_shifted = is_stationary & detect_reward_shift(rewards[:window], rewards[window:])
        is_affected = has_joined | has_shifted
        is_affected[self.scheduler.list_sequences(self.scheduler.budget)[is_affected]] = True
        remaining_steps = settings.steps - settings.scored_steps - step_count
        for index in np.flatnonzero(is_affected & has_settled):
            decay = int(decays[index])
            decay = min(decay, remaining_steps) if remaining_steps >= window else decay
            pool.learners[pool.names[index]].restart_exploration(decay)


def _get_random_fraction(agent: AgentLog) -> float:
    """Return the fraction of steps that explored or, if that is unknown, changed a component."""
    if agent.explored is not None:
        return float(agent.explored.mean())
    has_changed = [
        np.diff(component.values, prepend=component.values[0]) != 0
        for component in agent.components
    ]
    return float(np.any(has_changed, axis=0).mean())
