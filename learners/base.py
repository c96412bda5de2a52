"""The interface of every learner."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from influence.errors import InputError

type Family = Literal["q_learning", "bandit"]
type Mask = NDArray[np.bool_]  # a flag per action; a kernel takes an empty one as all true
type State = dict[str, Any]

NO_MASK = np.zeros(0, bool)


class Learner(ABC):
    """Chooses an action in a numbered state, and is then updated with that step's reward.

    A subclass needs only `choose` and `update`.

    Attributes:
        family: The compiled kernels that implement this learner, or None if there are none.
    """

    family: ClassVar[Family | None] = None

    @abstractmethod
    def choose(self, state: Any = 0) -> Any:
        """Choose an action. To support action masks, also accept the keyword `mask`.

        Args:
            state: The index of the state.

        Returns:
            The index of the action.
        """

    @abstractmethod
    def update(self, reward: float) -> None:
        """Learn from the last choice.

        Args:
            reward: The reward of that choice.
        """

    def greedy(self, state: Any = 0) -> Any:
        """Look up the choice without exploration. This does not change the learner.

        Args:
            state: The index of the state.

        Returns:
            The action, or None if the learner has no greedy policy.
        """
        return None

    def probabilities(self) -> NDArray[np.float64] | None:
        """Return the probability that each action had in the last choice, or None if unknown."""
        return None

    @property
    def is_expandable(self) -> bool:
        """Whether other agents' components can be added to its state."""
        return False

    def is_compilable(self) -> bool:
        """Return whether the kernels of its `family` do the same as its methods."""
        return False

    def get_reward_range(self) -> tuple[float, float] | None:
        """Return the smallest and largest reward that `update` accepts, or None for any."""
        return None

    def add_reward(self, reward: float) -> None:  # noqa: B027
        """Receive a reward in a step in which the learner made no choice."""

    def receive_signal(self, signal: float) -> None:  # noqa: B027
        """Receive a scenario's side information, such as the load."""

    def receive_forced_action(self, action: int, reward: float, state: int) -> None:  # noqa: B027
        """Receive the reward of an action that the learner did not choose."""

    def end_episode(  # noqa: B027
        self, final_state: int | None, untried_value: float | None = None
    ) -> None:
        """End an episode.

        Args:
            final_state: The state in which it was truncated, or None if it terminated.
            untried_value: If actions are masked, the value that an action has until it is tried.
                Such an action may be forbidden in `final_state`, whose mask is unknown.
        """

    def enable_discounting(self) -> None:  # noqa: B027
        """Take future rewards into account, because the agent's observation has changed."""

    def restart_exploration(self, decay: int) -> None:  # noqa: B027
        """Restart the exploration schedule over `decay` choices, and keep what was learned."""

    def get_state(self) -> State:
        """Return a copy of everything that `set_state` needs to continue identically."""
        return {}

    def set_state(self, state: State) -> None:  # noqa: B027
        """Restore a result of `get_state`."""


class TableLearner(Learner):
    """A learner that consists of two arrays, so that it can be expanded, merged and saved.

    A controller may replace both arrays by views of its shared buffers.

    Attributes:
        table: A row per state.
        learner_state: One record with the parameters, the random state and the last choice.
    """

    table: NDArray[np.float64]
    learner_state: NDArray[np.void] = np.zeros(0, [])

    @property
    def is_expandable(self) -> bool:
        return True

    @property
    def action_count(self) -> int:
        """The number of actions."""
        return self.table.shape[1]

    def expand(self, levels: int) -> None:
        """Split each state s into the states s * levels + (0 .. levels - 1), as copies of s.

        Args:
            levels: The number of levels of the new state variable.
        """
        self.table = np.repeat(self.table, levels, axis=0)

    def merge(self, levels: int, stride: int = 1) -> None:
        """Undo an expansion by averaging.

        Args:
            levels: The number of levels of the state variable to remove.
            stride: The product of the levels of the variables that were added after it.
        """
        width = self.table.shape[1]
        self.table = self.table.reshape(-1, levels, stride, width).mean(axis=1).reshape(-1, width)

    def get_state(self) -> State:
        return {"table": self.table.copy(), "learner_state": self.learner_state.copy()}

    def set_state(self, state: State) -> None:
        self.table, self.learner_state = state["table"].copy(), state["learner_state"].copy()


def require_finite_reward(reward: float) -> float:
    """Return `reward` as a float, or raise an InputError if it is NaN or infinite."""
    if not math.isfinite(reward):
        raise InputError(f"The reward is {reward}. Give a finite number.")
    return float(reward)


def require_mask(mask: ArrayLike, action_count: int) -> Mask:
    """Return `mask` as booleans, or raise an InputError unless it allows one of the actions."""
    allowed = np.array(mask, dtype=bool)
    if allowed.shape != (action_count,) or not allowed.any():
        raise InputError(f"mask is {mask!r}. Give {action_count} flags, at least one of them true.")
    return allowed
