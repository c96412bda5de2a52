"""Fit the Q-learners' defaults to how an external system turns out to use each agent."""

import copy
import statistics
from collections.abc import Collection

import numpy as np

from influence.log import Name
from learners.base import State
from learners.controller.pool import AgentPool

INITIALIZATION_STEPS = 100


class LearnerSchedules:
    """Times each agent's exploration, and sets the initial values of learners that discount.

    Attributes:
        next_initialization: The step count at which `initialize_values` is next due.
    """

    def __init__(self, pool: AgentPool, state: State) -> None:
        state = copy.deepcopy(state)
        self.pool = pool
        self._first_steps: dict[Name, int] = state.get("first_steps", {})
        self._lifetimes: dict[Name, int] = state.get("lifetimes", {})
        self._termination_counts: dict[Name, int] = state.get("termination_counts", {})
        self.waiting_indices: list[int] = []
        self._schedule_initialization()

    def get_state(self) -> State:
        """Return the argument from which the constructor continues."""
        return {
            "first_steps": dict(self._first_steps),
            "lifetimes": dict(self._lifetimes),
            "termination_counts": dict(self._termination_counts),
        }

    def _has_default_q_learner(self, name: Name) -> bool:
        is_q_learner = self.pool.learners[name].family == "q_learning"
        return is_q_learner and name not in self.pool.replaced_names

    def set_acting_agents(self, names: Collection[Name]) -> None:
        """Start the schedules of agents that act for the first time, and note who waits."""
        pool, step = self.pool, self.pool.history.step_count
        if newcomers := [
            name for name in pool.learners if name in names and name not in self._first_steps
        ]:
            self._first_steps |= dict.fromkeys(newcomers, step)
            self._schedule_initialization()
        for name in newcomers if step and pool.settings.decay is None else ():
            if self._has_default_q_learner(name):
                learner = pool.learners[name]
                decay = learner.learner_state["decay"].item()
                learner.restart_exploration(
                    max(1, decay * self._get_horizon() // pool.settings.steps)
                )
        indices = (pool.indices[name] for name in self._first_steps if name not in names)
        self.waiting_indices = [index for index in indices if pool.agent_states["present"][index]]

    def _get_horizon(self) -> int:
        """Return the rest of the run, or the typical lifetime of the agents that have left."""
        steps, step = self.pool.settings.steps, self.pool.history.step_count
        horizon = steps - step if step < steps else steps
        if 2 * len(self._lifetimes) < len(self.pool.order):  # departures are the exception
            return horizon
        return min(horizon, statistics.median_high(self._lifetimes.values() or [horizon]))

    def count_waiting_step(self) -> None:
        """Advance ε for agents that skip this step, so that it decays with the run."""
        self.pool.q_states["choice_count"][self.waiting_indices] += 1

    def record_presence(self, name: Name, present: bool) -> None:
        """Note how long an agent took part."""
        if present or name not in self._first_steps:
            self._lifetimes.pop(name, None)
        else:
            self._lifetimes.setdefault(name, self.pool.history.step_count - self._first_steps[name])

    def record_termination(self, name: Name) -> None:
        """Count an episode that ended without a future value."""
        self._termination_counts[name] = self._termination_counts.get(name, 0) + 1

    def _schedule_initialization(self) -> None:
        stops = (step + INITIALIZATION_STEPS for step in self._first_steps.values())
        self.next_initialization = min(
            (s for s in stops if s > self.pool.history.step_count), default=-1
        )

    def initialize_values(self) -> None:
        """Raise each discounting table to the value of random play, estimated from its start."""
        # From Q = 0, a constant offset in the rewards would favour the actions that are tried most.
        pool, start = self.pool, self.pool.history.step_count - INITIALIZATION_STEPS
        entries = pool.history.get_entries(start)
        for name, first_step in self._first_steps.items() if pool.settings.gamma is None else ():
            index = pool.indices[name]
            if first_step == start and self._has_default_q_learner(name):
                rewards, gamma = entries["reward"][:, index], pool.q_states["gamma"][index]
                if np.isnan(rewards).all():  # it learns from the targets that do not act
                    rewards = entries["reward"][:, [n not in pool.learners for n in pool.names]]
                choice_count = np.count_nonzero(entries["configuration"][:, index] >= 0)
                if len(pool.observations[index]) > 1 and choice_count:
                    survival = max(0, 1 - self._termination_counts.get(name, 0) / choice_count)
                    pool.add_initial_value(
                        name, np.nansum(rewards) / choice_count / (1 - gamma * survival)
                    )
        self._schedule_initialization()
