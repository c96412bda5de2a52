"""Tabular Q-learning (Watkins and Dayan, 1992) with a decaying ε, and its special cases."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from influence.compiled import kernel
from influence.errors import InputError
from learners.base import NO_MASK, Mask, TableLearner, require_finite_reward, require_mask
from learners.overrides import is_built_in
from learners.rng import Seed, draw_uniform, make_rng_state

type Floats = NDArray[np.float64]

EPSILON_STAGE_COUNT = 20
GAMMA_WITH_OBSERVATIONS = 0.9
NO_PLAN = -1
NO_STATE = -1

Q_STATE = np.dtype(
    [
        ("rng_state", "u8"),
        ("alpha", "f8"),
        ("alpha_down", "f8"),
        ("gamma", "f8"),
        ("first_epsilon", "f8"),
        ("last_epsilon", "f8"),
        ("decay", "i8"),
        ("choice_count", "i8"),
        ("planned_action", "i8"),  # replaces the table's best action, unless it is NO_PLAN
        ("best_planned_action", "i8"),  # the planner's action when it does not explore
        # The last choice:
        ("state_index", "i8"),
        ("action", "i8"),
        ("greedy_action", "i8"),
        ("epsilon", "f8"),
        ("reward", "f8"),
        ("explored", "?"),
        ("awaits_reward", "?"),
        ("awaits_state", "?"),
    ],
    align=True,
)


@kernel(_nrt=False)
def _compute_epsilon(state: Any) -> float:
    """ε decreases in equal stages over `decay` choices, and then stays constant."""
    stage = EPSILON_STAGE_COUNT * state.choice_count // state.decay
    return max(state.last_epsilon, state.first_epsilon * (1 - stage / EPSILON_STAGE_COUNT))


@kernel(_nrt=False)
def find_best_action(values: Floats, uniform_sample: float) -> int:
    """Return the index of a maximum; `uniform_sample`, in [0, 1), breaks ties."""
    # Floats have the same order as these integers, and an integer maximum is vectorised.
    key = np.int64(-(2**63))
    for index in range(len(values)):
        bits = np.float64(values[index]).view(np.int64)
        key = max(key, bits ^ ((bits >> 63) & (2**63 - 1)))
    maximum = np.int64(key ^ ((key >> 63) & (2**63 - 1))).view(np.float64)
    tie_count = 0
    index_sum = 0
    for index in range(len(values)):
        tie_count += values[index] == maximum
        index_sum += index * (values[index] == maximum)
    if tie_count == 1:
        return index_sum
    ties_to_skip = int(uniform_sample * tie_count)
    for index in range(len(values)):
        ties_to_skip -= values[index] == maximum
        if ties_to_skip < 0:
            return index
    return 0


@kernel(_nrt=False)
def _sample_allowed_action(values: Floats, mask: Mask, minimum: float, sample: float) -> int:
    """Sample uniformly among the allowed actions whose value is at least `minimum`."""
    candidate_count = 0
    for action in range(len(values)):
        candidate_count += mask[action] and values[action] >= minimum
    candidates_to_skip = int(sample * candidate_count)
    for action in range(len(values)):
        candidates_to_skip -= mask[action] and values[action] >= minimum
        if candidates_to_skip < 0:
            return action
    return 0


@kernel(_nrt=False)
def find_best_allowed_action(values: Floats, mask: Mask, uniform_sample: float) -> int:
    """As `find_best_action`, among the actions that `mask` allows. An empty mask allows all."""
    if not len(mask):
        return find_best_action(values, uniform_sample)
    maximum = -np.inf
    for action in range(len(values)):
        if mask[action]:
            maximum = max(maximum, values[action])
    return _sample_allowed_action(values, mask, maximum, uniform_sample)


@kernel(_nrt=False)
def _sample_exploring_action(state: Any, values: Floats, mask: Mask) -> int:
    """Sample uniformly or, under a planner, from the distribution that `values` holds."""
    state.rng_state, sample = draw_uniform(state.rng_state)
    if len(mask):
        return _sample_allowed_action(values, mask, -np.inf, sample)
    if state.planned_action == NO_PLAN:
        return int(sample * len(values))
    for action in range(len(values) - 1):
        sample -= values[action]
        if sample < 0:
            return action
    return len(values) - 1


@kernel(_nrt=False)
def _update_value(state: Any, table: Floats, action_count: int, target: float) -> None:
    cell = state.state_index * action_count + state.action
    error = target - table[cell]
    table[cell] += (state.alpha if error > 0 else state.alpha_down) * error


@kernel(_nrt=False)
def choose_action(
    state: Any, table: Floats, action_count: int, state_index: int, mask: Mask
) -> int:
    """Complete a pending update, and choose ε-greedily. `table` is flattened by rows."""
    values = table[state_index * action_count : (state_index + 1) * action_count]
    if state.awaits_state:
        next_value = values[find_best_allowed_action(values, mask, 0.0)]
        _update_value(state, table, action_count, state.reward + state.gamma * next_value)
    state.epsilon = _compute_epsilon(state)
    state.rng_state, tie_sample = draw_uniform(state.rng_state)
    state.rng_state, exploration_sample = draw_uniform(state.rng_state)
    state.greedy_action = state.planned_action
    if state.planned_action == NO_PLAN or (len(mask) and not mask[state.planned_action]):
        state.greedy_action = find_best_allowed_action(values, mask, tie_sample)
    state.explored = exploration_sample < state.epsilon
    state.action = state.greedy_action
    if state.explored:
        state.action = _sample_exploring_action(state, values, mask)
    state.state_index = state_index
    state.choice_count += 1
    state.awaits_reward, state.awaits_state = True, False
    return state.action


@kernel(_nrt=False)
def learn_reward(state: Any, table: Floats, action_count: int, reward: float) -> None:
    """Credit `reward` to the last choice."""
    if state.awaits_reward and state.gamma == 0:
        _update_value(state, table, action_count, reward)
    # The next state contains other agents' next choices, so only the next choice can bootstrap.
    state.awaits_state = state.awaits_reward and state.gamma > 0
    state.awaits_reward = False
    state.reward = reward


@kernel(_nrt=False)
def add_late_reward(state: Any, table: Floats, action_count: int, reward: float) -> None:
    """Credit a reward from a later step to the last choice."""
    if state.awaits_state:
        state.reward += reward
    elif state.state_index != NO_STATE:  # the update is done, and is linear in the reward
        cell = state.state_index * action_count + state.action
        _update_value(state, table, action_count, table[cell] + reward)


# numba accepts an array of one record ten times as fast as the record itself.
@kernel(_nrt=False)
def _call_choose(states: NDArray[np.void], table: Floats, state_index: int, mask: Mask) -> int:
    return choose_action(states[0], table.reshape(-1), table.shape[1], state_index, mask)


@kernel(_nrt=False)
def _call_update(states: NDArray[np.void], table: Floats, reward: float) -> None:
    learn_reward(states[0], table.reshape(-1), table.shape[1], reward)


@kernel(_nrt=False)
def _call_add_reward(states: NDArray[np.void], table: Floats, reward: float) -> None:
    add_late_reward(states[0], table.reshape(-1), table.shape[1], reward)


@kernel(_nrt=False)
def _call_end_episode(states: NDArray[np.void], table: Floats, final_value: float) -> None:
    state = states[0]
    if state.awaits_state:
        target = state.reward + state.gamma * final_value
        _update_value(state, table.reshape(-1), table.shape[1], target)
    state.awaits_state, state.state_index = False, NO_STATE


class QLearner(TableLearner):
    """ε-greedy Q-learning: Q += α (r + γ max Q' - Q), from Q = 0, with ties broken at random.

    Args:
        actions: The number of actions.
        states: The number of states.
        alpha: The learning rate.
        alpha_down: The learning rate for negative errors; `alpha` by default. A lower one makes
            the learner hysteretic (Matignon et al., 2007).
        gamma: The discount factor.
        first_epsilon: The initial exploration rate.
        last_epsilon: The final exploration rate.
        decay: The number of choices over which ε decreases, in 20 equal stages.
        seed: The seed of its random draws.

    Raises:
        InputError: A rate is outside [0, 1], or a count is below 1.
    """

    family = "q_learning"

    def __init__(
        self,
        actions: int,
        states: int = 1,
        *,
        alpha: float = 0.1,
        alpha_down: float | None = None,
        gamma: float = 0.0,
        first_epsilon: float = 1.0,
        last_epsilon: float = 0.05,
        decay: int = 10_000,
        seed: Seed = 0,
    ) -> None:
        rates = {
            "alpha": alpha,
            "alpha_down": alpha if alpha_down is None else alpha_down,
            "gamma": gamma,
            "first_epsilon": first_epsilon,
            "last_epsilon": last_epsilon,
        }
        self.learner_state = np.zeros(1, Q_STATE)
        for name, rate in rates.items():
            if not 0 <= rate <= 1:
                raise InputError(f"{name} is {rate}. Give a value from 0 to 1.")
            self.learner_state[name] = rate
        for name, count in {"actions": actions, "states": states, "decay": decay}.items():
            if count < 1:
                raise InputError(f"{name} is {count}. Give 1 or more.")
        self.table = np.zeros((states, actions))
        self.learner_state["rng_state"] = make_rng_state(seed)
        self.learner_state["decay"] = decay
        self.learner_state["planned_action"] = NO_PLAN
        self.learner_state["state_index"] = NO_STATE
        self._mask = NO_MASK

    @property
    def is_expandable(self) -> bool:
        return not self._follows_plan

    @property
    def _follows_plan(self) -> bool:
        return self.learner_state["planned_action"].item() != NO_PLAN

    def is_compilable(self) -> bool:
        return is_built_in(self, "choose", "update", "add_reward")

    def choose(self, state: int = 0, mask: ArrayLike | None = None) -> int:
        if not 0 <= state < len(self.table):
            raise InputError(f"There is no state {state}. Give 0 to {len(self.table) - 1}.")
        self._mask = NO_MASK if mask is None else require_mask(mask, self.action_count)
        return _call_choose(self.learner_state, self.table, state, self._mask)

    def update(self, reward: float) -> None:
        _call_update(self.learner_state, self.table, require_finite_reward(reward))

    def add_reward(self, reward: float) -> None:
        _call_add_reward(self.learner_state, self.table, require_finite_reward(reward))

    def end_episode(self, final_state: int | None, untried_value: float | None = None) -> None:
        final_value = 0.0
        if final_state is not None and self.learner_state["awaits_state"].item():
            values = self.table[final_state]
            if (
                untried_value is not None
                and (is_tried := ~np.isclose(values, untried_value, 1e-12, 0)).any()
            ):
                values = values[is_tried]
            final_value = values.max()
        _call_end_episode(self.learner_state, self.table, final_value)

    def greedy(self, state: Any = 0, mask: ArrayLike | None = None) -> Any:
        allowed = NO_MASK if mask is None else require_mask(mask, self.action_count)
        if self._follows_plan:
            action = self.learner_state["best_planned_action"].item()
            return action if mask is None or allowed[action] else None
        return self._get_best_action(state, allowed) if self.learner_state["alpha"].item() else None

    def _get_best_action(self, state: Any, mask: Mask) -> Any:
        values = self.table[state]
        return int((np.where(mask, values, -np.inf) if len(mask) else values).argmax())

    def probabilities(self) -> Floats:
        """Return the last choice's distribution, conditional on its tie-break."""
        state = self.learner_state[0]
        weights = self.table[0] if self._follows_plan else np.ones(self.action_count)
        if len(self._mask):
            weights = self._mask.astype(float)
        distribution = state["epsilon"] * weights / weights.sum()
        distribution[state["greedy_action"]] += 1 - state["epsilon"]
        return distribution

    def follow_plan(self, action: int) -> None:
        """Repeat `action`, and use the table as the distribution of exploring actions."""
        self.table[:] = 1 / self.action_count
        self.learner_state["planned_action"] = self.learner_state["best_planned_action"] = action

    def enable_discounting(self) -> None:
        self.learner_state["gamma"] = GAMMA_WITH_OBSERVATIONS

    def restart_exploration(self, decay: int) -> None:
        self.learner_state["choice_count"], self.learner_state["decay"] = 0, decay

    def expand(self, levels: int) -> None:
        super().expand(levels)
        self._drop_pending_update()

    def merge(self, levels: int, stride: int = 1) -> None:
        super().merge(levels, stride)
        self._drop_pending_update()

    def _drop_pending_update(self) -> None:
        """The states were renumbered, so the last choice's state index is invalid."""
        self.learner_state["awaits_reward"] = self.learner_state["awaits_state"] = False
        self.learner_state["state_index"] = NO_STATE


def make_planned_learner(actions: int, action: int, states: int = 1, seed: Seed = 0) -> QLearner:
    """Return a learner that repeats `action`, until a planner changes its record and table."""
    learner = QLearner(actions, states, alpha=0, first_epsilon=0, last_epsilon=0, seed=seed)
    learner.follow_plan(action)
    return learner
