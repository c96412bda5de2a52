"""The second half of a step: which agent learns from which reward."""

import math
import warnings
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from influence.errors import InputError
from influence.log import Name
from learners.controller.pool import AgentPool
from learners.controller.stepping.inputs import read_reward


class RewardLayout:
    """The names in a step's rewards. An instance is reused while they stay the same.

    Attributes:
        shared_indices: The acting agents that have no reward, and learn from the sum of the
            rewards of the targets that do not act.
    """

    def __init__(
        self,
        pool: AgentPool,
        names: tuple[Name, ...],
        acting_names: Collection[Name],
        leaving_names: Collection[Name],
    ) -> None:
        self.pool, self.names, name_set = pool, names, set(names)
        self._target_positions = [i for i, name in enumerate(names) if name not in pool.learners]
        missing = [
            name for name in acting_names if name not in name_set and name not in leaving_names
        ]
        if missing and not self._target_positions:
            raise InputError(
                f"rewards has no entry for agent {missing[0]!r}, which acted. Give its reward, "
                "or one number for the team."
            )
        self.shared_indices = [pool.indices[name] for name in missing]
        self._receivers = [*names, *missing]
        self._ranges = {
            position: pool.learners[name].get_reward_range()
            for position, name in enumerate(self._receivers)
            if name in acting_names and pool.learners[name].get_reward_range()
        }
        self._waiting_bandits = [
            position
            for position, name in enumerate(names)
            if name in pool.learners
            and name not in acting_names
            and pool.learners[name].family == "bandit"
        ]

    def read_values(self, rewards: Mapping[Name, Any]) -> list[float]:
        """Return the reward of each receiver, or raise an InputError."""
        values = [*rewards.values()]
        try:
            is_valid = isinstance(total := sum(values), float | int) and math.isfinite(total)
        except TypeError, ValueError, OverflowError:
            is_valid = False
        if not is_valid:
            values = [read_reward(f"agent {name!r}", value) for name, value in rewards.items()]
        if self.shared_indices:
            total = sum(values[position] for position in self._target_positions)
            values += [read_reward("the team", total)] * len(self.shared_indices)
        for position, (low, high) in self._ranges.items():
            if not low <= values[position] <= high:
                raise InputError(
                    f"The reward of agent {self._receivers[position]!r} is {values[position]!r}, "
                    f"but its bandit takes {round(low, 6) + 0:g} to {high:g}. Give "
                    "learner_options={'reward_range': (low, high)} with a range that covers it."
                )
        for position in self._waiting_bandits:
            if values[position]:
                warnings.warn(
                    f"Agent {self.names[position]!r} received a reward in a step in which it did "
                    "not act. A bandit ignores such rewards; use a Q-learner, such as independent.",
                    stacklevel=4,
                )
        return values

    def set_flags(self) -> None:
        """Mark the receivers, and no other agents, as having a reward."""
        indices = [self.pool.indices[name] for name in self._receivers]
        states = self.pool.agent_states
        states["has_reward"] = False
        states["has_reward"][indices] = True
        self.selector: Any = (
            slice(None) if self._receivers == self.pool.names else np.array(indices, int)
        )
        self.column = states["reward"]
