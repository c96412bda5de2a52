"""Step a PettingZoo or multi-agent Gymnasium environment through one interface."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from influence.errors import InputError, require_extra

with require_extra("pettingzoo"):
    from gymnasium import spaces

    from influence.sources.live.masks import MASK_KEY, convert_mask


@dataclass(frozen=True)
class Transition:
    """The result of one step.

    Attributes:
        rewards: The reward by agent. It may include agents that did not act.
        observations: The observation after the step by agent, without its action mask.
        terminated: The agents that the environment reports as terminated.
        truncated: The agents that the environment reports as truncated.
        is_episode_over: Whether the next `begin_step` resets the environment.
    """

    rewards: dict[Any, float]
    observations: dict[Any, Any]
    terminated: set[Any]
    truncated: set[Any]
    is_episode_over: bool


class EnvironmentRunner:
    """Steps an environment, and resets it at construction and after each episode.

    Args:
        env: A PettingZoo parallel or AEC environment, or a Gymnasium environment with one action
            per agent. The agents of a Gymnasium `Tuple` space are named 0, 1, 2 and so on.
        seed: The seed or generator from which the seed of each reset is drawn.
        reward_weights: The weights that reduce a vector reward to a number.

    Attributes:
        possible_agents: The names of all agents.
        is_turn_based: Whether a step is the turn of a single agent.
        raw_observations: The current observations as the environment returned them.

    Raises:
        InputError: If the environment has a single agent.
    """

    def __init__(
        self,
        env: Any,
        seed: int | np.random.Generator | None,
        reward_weights: Sequence[float] | None = None,
    ) -> None:
        self._env = _adapt_environment(env)
        self._rng = np.random.default_rng(seed)
        self._reward_weights = reward_weights
        self._action_spaces: dict[Any, spaces.Space[Any]] = {}
        self._done_agents: set[Any] = set()
        self.is_turn_based = isinstance(self._env, _TurnBasedAdapter)
        self._reset_episode()
        self.possible_agents = list(getattr(self._env, "possible_agents", None) or self._env.agents)

    def get_action_space(self, name: Any) -> spaces.Space[Any]:
        """Return the action space of agent `name`. Agents may share the object."""
        if name not in self._action_spaces:
            self._action_spaces[name] = self._env.action_space(name)
        return self._action_spaces[name]

    def get_observation_space(self, name: Any) -> spaces.Space[Any]:
        """Return the observation space of agent `name`, without its action mask."""
        space = self._env.observation_space(name)
        if isinstance(space, spaces.Dict) and MASK_KEY in space.spaces:
            return spaces.Dict([item for item in space.items() if item[0] != MASK_KEY])
        return space

    def begin_step(self) -> tuple[dict[Any, Any], dict[Any, Any]]:
        """Return the observations and action masks of the agents that act now."""
        if self._is_episode_over:
            self._reset_episode()
        masks = {name: self._get_mask(name) for name in self._env.agents}
        return (
            {name: self._get_observation(name) for name in masks},
            {name: mask for name, mask in masks.items() if mask is not None},
        )

    def finish_step(self, actions: Mapping[Any, Any]) -> Transition:
        """Apply the `actions` of the agents that `begin_step` returned."""
        result = self._env.step(dict(actions))
        self.raw_observations, rewards, terminations, truncations, self._infos = result
        names = [*actions, *self._env.agents]
        terminated, truncated = _get_flagged(terminations, names), _get_flagged(truncations, names)
        # Some environments keep finished agents in `agents`, so the flags also end an episode.
        self._done_agents = (self._done_agents | terminated | truncated) & set(self._env.agents)
        self._is_episode_over = self._done_agents == set(self._env.agents)
        return Transition(
            {name: self._convert_reward(name, reward) for name, reward in rewards.items()},
            {name: self._get_observation(name) for name in self.raw_observations},
            terminated,
            truncated,
            self._is_episode_over,
        )

    def _reset_episode(self) -> None:
        self.raw_observations, self._infos = self._env.reset(seed=int(self._rng.integers(2**31)))
        self._done_agents.clear()
        self._is_episode_over = False
        if not self._env.agents:
            raise InputError("env.agents is empty after reset(). Let reset() list the agents.")

    def _get_mask(self, name: Any) -> Any:
        for container in (self.raw_observations.get(name), self._infos.get(name)):
            if isinstance(container, Mapping) and MASK_KEY in container:
                return convert_mask(self.get_action_space(name), container[MASK_KEY])
        return None

    def _get_observation(self, name: Any) -> Any:
        observation = self.raw_observations.get(name)
        if not (isinstance(observation, Mapping) and MASK_KEY in observation):
            return observation
        entries = {key: value for key, value in observation.items() if key != MASK_KEY}
        space = self._env.observation_space(name)
        if len(entries) == 1 and not (
            isinstance(space, spaces.Dict) and entries.keys() <= {*space}
        ):
            return entries.popitem()[1]  # the declared space describes this entry alone
        return entries

    def _convert_reward(self, name: Any, reward: Any) -> float:
        weights = (1.0,) if self._reward_weights is None else self._reward_weights
        try:
            return float(np.ravel(np.asarray(reward, dtype=float)) @ weights)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The reward of agent {name!r} is {reward!r}, but {len(weights)} number(s) were "
                "expected. For a vector reward, give a weight per objective: reward=[1, 0]."
            ) from error


def _get_flagged(flags: Any, names: Iterable[Any]) -> set[Any]:
    """Return the agents whose flag is set. A scalar or the key `__all__` applies to all `names`."""
    if not isinstance(flags, Mapping):
        flags = {"__all__": flags}
    if flags.get("__all__"):
        return set(names)
    return {name for name, flag in flags.items() if np.all(flag)}


def _adapt_environment(env: Any) -> Any:
    """Return `env` with the interface of a PettingZoo parallel environment."""
    if not hasattr(env, "agent_iter"):
        return env if callable(env.action_space) else _GymnasiumAdapter(env)
    if not getattr(env, "metadata", {}).get("is_parallelizable"):
        return _TurnBasedAdapter(env)
    from pettingzoo.utils.conversions import aec_to_parallel

    return aec_to_parallel(env)


class _TurnBasedAdapter:
    """Presents an AEC environment as a parallel one whose `agents` is the agent to move."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self.action_space, self.observation_space = env.action_space, env.observation_space

    def reset(self, seed: int) -> tuple[Any, ...]:
        self._env.reset(seed=seed)
        self.possible_agents = list(getattr(self._env, "possible_agents", self._env.agents))
        self.agents = [self._env.agent_selection]
        return self._observe_all(), dict(self._env.infos)

    def step(self, actions: dict[Any, Any]) -> tuple[Any, ...]:
        env = self._env
        env.step(actions[env.agent_selection])
        by_agent = (env.rewards, env.terminations, env.truncations, env.infos)
        result = (self._observe_all(), *map(dict, by_agent))
        # A finished agent takes a last turn with the action None.
        for _ in range(len(env.agents)):
            if all(map(self._is_done, env.agents)) or not self._is_done(env.agent_selection):
                break
            env.step(None)
        self.agents = [] if all(map(self._is_done, env.agents)) else [env.agent_selection]
        return result

    def _is_done(self, name: Any) -> bool:
        return bool(self._env.terminations[name] or self._env.truncations[name])

    def _observe_all(self) -> dict[Any, Any]:
        return {name: self._env.observe(name) for name in self._env.agents}


class _GymnasiumAdapter:
    """Presents a Gymnasium environment with one action per agent as a parallel environment."""

    def __init__(self, env: Any) -> None:
        self._env = env
        action_spaces = getattr(env, "action_spaces", None) or env.action_space
        self._is_keyed = isinstance(action_spaces, Mapping)
        self._is_array = isinstance(action_spaces, spaces.MultiDiscrete)
        if self._is_array:
            action_spaces = [action_spaces[index] for index in range(len(action_spaces.nvec))]
        if not isinstance(action_spaces, Mapping | Sequence):
            raise _make_single_agent_error(f"action_space is {action_spaces}")
        self.agents = list(action_spaces if self._is_keyed else range(len(action_spaces)))
        self.possible_agents = list(self.agents)
        self.action_space = action_spaces.__getitem__

    def observation_space(self, name: Any) -> spaces.Space[Any]:
        space = getattr(self._env, "observation_spaces", None) or self._env.observation_space
        return self._split_by_agent(space)[name]

    def reset(self, seed: int) -> tuple[Any, ...]:
        return self._convert_observations(*self._env.reset(seed=seed))

    def step(self, actions: dict[Any, Any]) -> tuple[Any, ...]:
        joint_action = actions if self._is_keyed else tuple(actions[name] for name in self.agents)
        result = self._env.step(np.array(joint_action) if self._is_array else joint_action)
        observations, rewards, terminated, truncated, info = result
        unwrapped = getattr(self._env, "unwrapped", self._env)
        if np.isscalar(rewards) and not hasattr(unwrapped, "n_agents"):
            raise _make_single_agent_error(f"reward is the single number {rewards!s}")
        observations, infos = self._convert_observations(observations, info)
        rewards, *flags = (
            values if isinstance(values, Mapping) else self._split_by_agent(values)
            for values in (rewards, terminated, truncated)
        )
        return observations, rewards, *flags, infos

    def _convert_observations(self, observations: Any, info: Any) -> tuple[Any, Any]:
        observations = self._split_by_agent(observations)
        self.agents = list(observations)
        if isinstance(info, Mapping) and MASK_KEY in info:
            masks = self._split_by_agent(info[MASK_KEY])
            return observations, {name: {MASK_KEY: mask} for name, mask in masks.items()}
        return observations, self._split_by_agent(info)

    def _split_by_agent(self, values: Any) -> dict[Any, Any]:
        """Return `values` by agent. A value without an entry per agent is shared by all agents."""
        names = self.possible_agents
        if isinstance(values, Mapping):
            if any(name in names for name in values):
                return {name: values[name] for name in values if name in names}
        elif np.iterable(values) and len([*values]) == len(names):
            return dict(zip(names, values, strict=True))
        return dict.fromkeys(names, values)


def _make_single_agent_error(evidence: str) -> InputError:
    return InputError(
        f"This Gymnasium environment has one agent: its {evidence}. Pass a PettingZoo "
        "environment, or one with a Tuple or Dict of action spaces and a reward per agent."
    )
