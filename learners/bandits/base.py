"""The base class of the bandits: array allocation, input validation and calls to the kernels."""

import math
from numbers import Real
from typing import Any, ClassVar, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from influence.errors import InputError
from influence.validation import require_integer
from learners.bandits.calls import (
    ROUNDING_TOLERANCE,
    call_choose,
    call_observe,
    call_update,
    is_reward_in_range,
)
from learners.bandits.dispatch import score_arms, teach_reward
from learners.bandits.state import BANDIT_STATE, Floats
from learners.base import NO_MASK, TableLearner, require_mask
from learners.overrides import is_built_in
from learners.rng import Seed, make_rng_state

MAX_ARMS = 100_000
MAX_CELLS = 2**27  # a table of 1 GB


class BanditOptions(TypedDict, total=False):
    """The options that every bandit accepts.

    Attributes:
        states: The number of states, each with separate statistics. The default is 1.
        reward_range: The minimum and maximum reward. The default is (0, 1).
        ties: Whether a tie between scores goes to a "random" arm (the default) or the "first".
        seed: The seed of the bandit's random number generator.
    """

    states: int
    reward_range: tuple[float, float]
    ties: str
    seed: Seed


def require_in_range(
    name: str, value: Any, low: float, high: float = 1e9, *, exclude_low: bool = False
) -> float:
    """Return `value` as a float, or raise an InputError if it is outside the range."""
    if (
        not isinstance(value, Real)
        or not low <= float(value) <= high
        or (exclude_low and value == low)
    ):
        lower_bound = f"above {low:g}, up" if exclude_low else f"from {low:g}"
        raise InputError(f"{name} is {value!r}. Give a number {lower_bound} to {high:g}.")
    return float(value)


def require_integer_or_bool(name: str, value: Any, low: int, high: int) -> int:
    """Apply `require_integer`, with False and True accepted as 0 and 1."""
    return require_integer(name, int(value) if isinstance(value, bool) else value, low, high)


def allocate_zeros(*shape: int) -> Floats:
    """Return an array of zeros, or raise an InputError if it exceeds `MAX_CELLS`."""
    if math.prod(shape) > MAX_CELLS:
        raise InputError(
            f"This bandit needs {math.prod(shape):,} table entries; the limit is {MAX_CELLS:,}. "
            "Give fewer states, arms or signals, or a shorter window."
        )
    return np.zeros(shape)


class Bandit(TableLearner):
    """A learner that chooses among arms numbered from 0, with separate statistics per state.

    Rewards must lie in `reward_range`, which is scaled to [0, 1] before the update rule is applied.
    `BanditOptions` lists the options that all subclasses accept.
    """

    family = "bandit"
    rule: ClassVar[int]

    def _initialize_arrays(
        self,
        arms: int,
        initial_values: Floats,
        fields: dict[str, float],
        **options: Unpack[BanditOptions],
    ) -> None:
        """Allocate the arrays. `initial_values` follow the scores in each row of the table."""
        for name in options.keys() - BanditOptions.__annotations__.keys():
            raise InputError(f"{type(self).__name__} has no option {name!r}. Remove it.")
        states = require_integer_or_bool("states", options.get("states", 1), 1, MAX_CELLS)
        self.table = allocate_zeros(states, arms + len(initial_values))
        self.table[:, arms:] = initial_values
        low, high = _validate_reward_range(options.get("reward_range", (0.0, 1.0)))
        ties = options.get("ties", "random")
        if ties not in ("random", "first"):
            raise InputError(f"ties is {ties!r}. Give 'random' or 'first'.")
        self.learner_state = np.zeros(1, BANDIT_STATE)
        common_fields = {
            "rule": self.rule,
            "arm_count": arms,
            "reward_low": low,
            "reward_high": high,
            "breaks_ties_by_index": ties == "first",
        }
        for name, value in (common_fields | fields).items():
            self.learner_state[name] = value
        self.learner_state["features"][0, 0] = 1.0
        self.learner_state["rng_state"] = make_rng_state(options.get("seed"))

    @property
    def arms(self) -> int:
        """The number of arms."""
        return int(self.learner_state[0]["arm_count"])

    @property
    def action_count(self) -> int:
        return self.arms

    def is_compilable(self) -> bool:
        is_unchanged = is_built_in(self, "choose", "update", "observe", "teach", "probabilities")
        return is_unchanged and self.learner_state["signal_size"].item() <= 1

    def get_reward_range(self) -> tuple[float, float]:
        low, high = self.learner_state[["reward_low", "reward_high"]].item()
        tolerance = ROUNDING_TOLERANCE * (high - low)
        return low - tolerance, high + tolerance

    def receive_signal(self, signal: float) -> None:
        self.observe(signal)

    def receive_forced_action(self, action: int, reward: float, state: int) -> None:
        self.teach(action, reward, state)

    def observe(self, signal: ArrayLike) -> None:
        """Set the side information, such as the load. Only LinUCB and Recall use it.

        Args:
            signal: A number, or `signals` numbers for LinUCB.

        Raises:
            InputError: The bandit uses a signal, and `signal` has the wrong size or is not finite.
        """
        bandit = self.learner_state[0]
        size = bandit["signal_size"]
        if size == 0:
            return
        values = _validate_signal(signal, size)
        bandit["signal"][:size] = values
        call_observe(self.learner_state, self.table)

    def choose(self, state: int = 0, mask: ArrayLike | None = None) -> int:
        """Select an arm.

        Args:
            state: The index of the current state.
            mask: A flag per arm; only flagged arms are chosen. By default, all are allowed.

        Returns:
            The index of the arm.

        Raises:
            InputError: `state` is out of range, or `mask` allows no arm.
        """
        if type(state) is not int or not 0 <= state < len(self.table):
            state = self._validate_state(state)
        allowed = NO_MASK if mask is None else require_mask(mask, self.arms)
        return call_choose(self.learner_state, self.table, state, allowed)

    def update(self, reward: float) -> None:
        """Learn from the reward of the last `choose`.

        Args:
            reward: A number within `reward_range`.

        Raises:
            InputError: `reward` is invalid, or no action is pending. The bandit is unchanged.
        """
        number = reward if type(reward) is float else _convert_to_float(reward)
        if not call_update(self.learner_state, self.table, number):
            self._validate_reward(reward)
            raise InputError(f"update(reward={reward}) has no pending action. Call choose() first.")

    def teach(self, arm: int, reward: float, state: int = 0) -> None:
        """Learn from the reward of an arm that the bandit did not choose.

        Args:
            arm: The index of the arm that was played.
            reward: A number within `reward_range`.
            state: The index of the state in which it was played.

        Raises:
            InputError: `arm`, `reward` or `state` is out of range.
        """
        arm = require_integer_or_bool("arm", arm, 0, self.arms - 1)
        state = self._validate_state(state)
        teach_reward(self.learner_state[0], self.table, state, arm, self._validate_reward(reward))

    def greedy(self, state: int = 0, mask: ArrayLike | None = None) -> int | None:
        """Return the best arm without exploration. The bandit is unchanged.

        Args:
            state: The index of the state.
            mask: As in `choose`.

        Returns:
            The index of the arm, or None if the policy has no preference.

        Raises:
            InputError: `state` is out of range, or `mask` allows no arm.
        """
        row = self.table[self._validate_state(state)].copy()
        score_arms(self.learner_state.copy()[0], row, False)
        arms = (
            np.arange(self.arms) if mask is None else np.flatnonzero(require_mask(mask, self.arms))
        )
        return int(arms[row[arms].argmax()])

    def probabilities(self) -> Floats | None:
        """Return the distribution from which the last arm was sampled.

        Returns:
            One probability per arm, or None for Thompson sampling, before the first `choose` and
            after `teach`.
        """
        bandit = self.learner_state[0]
        probabilities = self.table[bandit["last_state"], : bandit["arm_count"]]
        return probabilities.copy() if bandit["has_probabilities"] else None

    def expand(self, levels: int) -> None:
        """Split each state into copies. A pending action moves to the first copy.

        Args:
            levels: The number of copies of each state.
        """
        super().expand(levels)
        self.learner_state["last_state"] *= levels

    def merge(self, levels: int, stride: int = 1) -> None:
        """Undo an expansion by averaging the states that it created.

        Args:
            levels: The number of levels of that expansion.
            stride: The product of the levels of all later expansions.
        """
        super().merge(levels, stride)
        state = self.learner_state["last_state"]
        self.learner_state["last_state"] = state // (levels * stride) * stride + state % stride

    def _validate_state(self, state: int) -> int:
        return require_integer_or_bool("state", state, 0, len(self.table) - 1)

    def _validate_reward(self, reward: Any) -> float:
        bandit = self.learner_state[0]
        if not is_reward_in_range(bandit, _convert_to_float(reward)):
            raise InputError(
                f"The reward is {reward!r}, but {type(self).__name__} takes numbers from "
                f"{bandit['reward_low']:g} to {bandit['reward_high']:g}. Give a finite reward, "
                "and a reward_range that covers it."
            )
        return float(reward)


def _convert_to_float(reward: Any) -> float:
    is_numeric = isinstance(reward, (float, int, np.floating, np.integer, np.bool_))
    return float(reward) if is_numeric else math.nan


def _validate_reward_range(reward_range: Any) -> tuple[float, float]:
    try:
        low, high = map(float, reward_range)
    except TypeError, ValueError:
        low = high = math.nan
    if not 0 < high - low < math.inf:
        raise InputError(f"reward_range is {reward_range!r}. Give finite (low, high), low < high.")
    return low, high


def _validate_signal(signal: ArrayLike, size: int) -> Floats:
    try:
        values = np.asarray(signal, dtype=float).ravel()
    except TypeError, ValueError:
        values = np.empty(0)
    if len(values) != size or not math.isfinite(values @ values):
        raise InputError(f"The signal is {signal!r}. Give {size} finite number(s).")
    return values
