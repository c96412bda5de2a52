"""The first half of a step: who acts, on which observation and under which mask."""

import inspect
import warnings
from annotationlib import Format
from collections.abc import Collection, Hashable, Mapping, Sequence
from operator import call, getitem
from typing import Any

import numpy as np

from influence.errors import InputError
from influence.log import Name
from learners.action_spaces import ActionCodec
from learners.base import Mask
from learners.controller.adaptation.strategies import Strategy
from learners.controller.pool import AgentPool
from learners.controller.stepping.inputs import require_names
from learners.observations import make_observation_key
from learners.overrides import is_built_in

_OBSERVATIONS_BEFORE_WARNING = 2000


def read_observation(name: Name, observation: Any) -> Hashable:
    """Return the observation's key, or raise an InputError."""
    try:
        return make_observation_key(observation)
    except TypeError:
        raise InputError(
            f"The observation of agent {name!r} is {observation!r:.60}. Give a hashable value, or "
            "an array, list or dict of such values."
        ) from None


def accepts_mask(learner: Any, method_name: str) -> bool:
    """Return whether the learner's method has a `mask` parameter."""
    if learner.family and is_built_in(learner, method_name):
        return True
    method = getattr(learner, method_name)
    return "mask" in inspect.signature(method, annotation_format=Format.FORWARDREF).parameters


def read_masks(
    pool: AgentPool, codecs: Sequence[ActionCodec], masks: Any, acting_names: Collection[Name]
) -> dict[int, Mask]:
    """Return the acting agents' masks by agent index, or raise an InputError."""
    encoded = {}
    for name, mask in require_names("action_masks", masks, pool.indices).items():
        if name in acting_names and mask is not None:
            encoded[pool.indices[name]] = codecs[pool.indices[name]].encode_mask(mask)
            if not accepts_mask(pool.learners[name], "choose"):
                raise InputError(
                    f"Agent {name!r} has the action mask {mask!r:.60}, but its learner cannot "
                    "apply one. Add the parameter `mask` to its choose()."
                )
    return encoded


class ActingAgents:
    """The agents that act in a step. An instance is reused while they stay the same."""

    def __init__(self, pool: AgentPool, codecs: Sequence[ActionCodec], names: list[Name]) -> None:
        self.pool, self.names, self.name_set = pool, names, set(names)
        self.indices = [pool.indices[name] for name in names]
        self._codecs = [codecs[index] for index in self.indices]
        self._selector: Any = slice(None) if names == pool.names else np.array(self.indices, int)
        self._observation_indices = [pool.observations[index] for index in self.indices]
        self._decoders = [
            codec.levels.__getitem__ if codec.levels else codec.decode_action
            for codec in self._codecs
        ]
        self._are_counts = all(codec.is_count for codec in self._codecs)
        self._configurations = pool.agent_states["configuration"]
        self._observations = pool.agent_states["observation"]

    def set_flags(self) -> None:
        """Mark these agents, and no others, as needing an action."""
        states = self.pool.agent_states
        states["needs_action"] = False
        states["needs_action"][self.indices] = True
        states["is_intermittent"] |= states["present"] & ~states["needs_action"]

    def look_up_observations(self, observations: Mapping[Name, Any]) -> list[Any]:
        """Return each agent's observation index, or a 1-tuple with the key of a new one."""
        values = map(observations.__getitem__, self.names)
        try:
            return [*map(getitem, self._observation_indices, values)]  # noqa: B912
        except KeyError, TypeError:
            pass
        results: list[Any] = []
        for name, index, known in zip(
            self.names, self.indices, self._observation_indices, strict=True
        ):
            key = read_observation(name, observations[name])
            results.append(known.get(key, (key,)))
            if key not in known and not self.pool.has_capacity_for_observation(index):
                raise InputError(
                    f"Agent {name!r} has seen {len(known):,} different observations, and "
                    f"{observations[name]!r:.60} would exceed max_states "
                    f"({self.pool.state_spaces.max_states:,}). Map them to fewer values, as with "
                    "encode_observation, or raise max_states."
                )
            if key is not None and self.pool.spaces[name].continuous:
                raise InputError(
                    f"Agent {name!r} has the observation {observations[name]!r:.60}, but its space "
                    "is continuous. Give it levels, or the observation None."
                )
        return results

    def set_observations(self, results: list[Any]) -> None:
        """Store a result of `look_up_observations`, and number the new observations."""
        if tuple in map(type, results):
            results = [
                self._add_observation(index, *result) if type(result) is tuple else result
                for index, result in zip(self.indices, results, strict=True)
            ]
        self._observations[self._selector] = results

    def _add_observation(self, index: int, key: Hashable) -> int:
        observation_index, step_count = (
            self.pool.add_observation(index, key),
            self.pool.history.step_count,
        )
        if observation_index == _OBSERVATIONS_BEFORE_WARNING > 0.9 * step_count:
            warnings.warn(
                f"Agent {self.pool.names[index]!r} has seen {observation_index:,} different "
                f"observations in {step_count:,} steps. A table learns only from those that recur: "
                "map them to fewer values, as with encode_observation.",
                stacklevel=6,
            )
        return observation_index

    def get_actions(self) -> dict[Name, Any]:
        """Return the current configurations in the form of the agents' action spaces."""
        actions = self._configurations[self._selector].tolist()
        if self._are_counts:
            return dict(zip(self.names, actions))  # noqa: B905
        if self.pool.has_points:
            actions = [
                self.pool.points[index] if codec.space.continuous else action
                for index, codec, action in zip(self.indices, self._codecs, actions, strict=True)
            ]
        return dict(zip(self.names, map(call, self._decoders, actions, strict=True), strict=True))

    def get_greedy_actions(
        self, observations: Mapping[Name, Any] | None, masks: Mapping[int, Mask], strategy: Strategy
    ) -> dict[Name, Any]:
        """Return the greedy actions, and leave the pool as it was."""
        pool = self.pool
        indices: dict[int, int | None] = {}
        for index in pool.order.tolist():
            if (name := pool.names[index]) in self.name_set:
                indices[index] = int(self._observations[index])
                if observations is not None and pool.observations[index]:
                    key = read_observation(name, observations[name])
                    indices[index] = pool.observations[index].get(key)
        joint_actions = strategy.find_greedy_actions(indices, masks)
        saved_states, saved_points = pool.agent_states.copy(), pool.points.copy()
        try:
            for index, observation_index in indices.items():
                if index in joint_actions:
                    pool.set_action(index, joint_actions[index])
                else:
                    self._set_greedy_action(index, observation_index, masks.get(index))
            return self.get_actions()
        finally:
            pool.agent_states[:], pool.points[:] = saved_states, saved_points

    def _set_greedy_action(self, index: int, observation: int | None, mask: Mask | None) -> None:
        pool, action = self.pool, None
        learner = pool.learners[pool.names[index]]
        if observation is not None:
            self._observations[index] = observation
            options = {"mask": mask} if mask is not None and accepts_mask(learner, "greedy") else {}
            action = learner.greedy(pool.get_learner_input(index), **options)
        if mask is not None and action is None and not pool.agent_states["relative"][index]:
            action = int(self._configurations[index])
        if mask is not None and (action is None or not mask[action]):
            action = int(mask.argmax())
        if action is not None:
            pool.set_action(index, action)
