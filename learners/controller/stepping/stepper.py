"""Take one step at a time. Each half validates all of its input before it changes anything."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from influence.errors import InputError
from influence.log import Name
from learners.action_spaces import ActionCodec
from learners.base import Mask, State
from learners.controller.runtime import ControllerRuntime
from learners.controller.stepping.inputs import (
    find_new_targets,
    read_flagged_names,
    read_reward,
    require_names,
)
from learners.controller.stepping.kernels import bind_step_functions
from learners.controller.stepping.rewards import RewardLayout
from learners.controller.stepping.schedules import LearnerSchedules
from learners.controller.stepping.selection import ActingAgents, read_masks, read_observation

MAX_CHUNK_STEPS = 1024
NO_AGENTS = ()  # the default of `terminated` and `truncated`, which skips their validation


class Stepper:
    """Implements `select_actions` and `update`.

    Attributes:
        awaits_update: Whether actions were selected whose rewards have not arrived.
        deferred_presence: Agents that join or leave once that step is complete.
    """

    def __init__(self, runtime: ControllerRuntime, codecs: list[ActionCodec]) -> None:
        self.runtime, self.pool, self.history = runtime, runtime.pool, runtime.history
        self.codecs = codecs
        self.set_state({})

    def get_state(self) -> State:
        """Return the progress of the current step and episode."""
        return {
            "awaits_update": self.awaits_update,
            "deferred_presence": [*map(list, self.deferred_presence.items())],
            "participants": [name for name in self.pool.names if name in self._participants],
            "finished": [name for name in self.pool.names if name in self._finished],
            "masks": self.pool.masks.copy(),
            "schedules": self.schedules.get_state(),
        }

    def set_state(self, state: State) -> None:
        """Restore a result of `get_state`. An empty one is the start of an episode."""
        self.awaits_update: bool = state.get("awaits_update", False)
        self.deferred_presence: dict[Name, bool] = dict(state.get("deferred_presence", ()))
        self._participants: set[Name] = set(state.get("participants", ()))
        self._finished: set[Name] = set(state.get("finished", ()))
        self.pool.masks[:] = state.get("masks", True)
        self.schedules = LearnerSchedules(self.pool, state.get("schedules", {}))
        self._has_masks = bool(self.pool.agent_states["has_mask"].any())
        self._has_observations = any(self.pool.observations)
        self._clear_caches()

    def __getstate__(self) -> dict[str, Any]:
        """Omit the caches: they hold views and compiled functions, which a copy would detach."""
        caches = "_acting", "_reward_layout", "_functions"
        return vars(self) | dict.fromkeys(caches) | {"_pool_version": -1}

    def _clear_caches(self) -> None:
        self._acting: Any = None
        self._reward_layout: Any = None
        self._functions: Any = None
        self._observed_names: tuple[Name, ...] | None = None
        self._pool_version, self._chunk_stop = -1, 0

    def _begin_chunk(self) -> None:
        arrays, step_count = self.runtime.begin_chunk(
            min(MAX_CHUNK_STEPS, self.history.limit or MAX_CHUNK_STEPS)
        )
        self._functions = bind_step_functions(self.runtime, arrays)
        self._pool_version, self._chunk_stop = (
            self.pool.version,
            self.history.step_count + step_count,
        )

    def add_agents(self, codecs: list[ActionCodec]) -> None:
        """Add agents that do not act in a step that is under way."""
        self.pool.add_agents({codec.agent_name: codec.space for codec in codecs})
        self.pool.agent_states["needs_action"][len(self.codecs) :] = False
        self.codecs += codecs
        self.runtime.strategy.notify_change()
        self._clear_caches()

    def _find_acting_agents(self, observations: Any) -> ActingAgents:
        pool, present = self.pool, self.pool.agent_states["present"].tolist()
        names = [name for name in pool.learners if present[pool.indices[name]]]
        if observations is None:
            names = [name for name in names if name not in self._finished] or names
        else:
            require_names("observations", observations, pool.indices)
            names = [name for name in names if name in observations]
        return ActingAgents(pool, self.codecs, names)

    def select_actions(self, observations: Any, action_masks: Any) -> dict[Name, Any]:
        """See `MultiAgentController.select_actions`."""
        pool, acting = self.pool, self._acting
        if self.awaits_update:
            raise InputError(
                f"select_actions() was called twice in step {self.history.step_count}. "
                "Call update() with that step's rewards first."
            )
        is_outdated = pool.is_stale or pool.version != self._pool_version
        if observations is not None and type(observations) is not dict:
            require_names("observations", observations, pool.indices)
        names = None if observations is None else tuple(observations)
        if is_outdated or acting is None or names != self._observed_names:
            acting = self._find_acting_agents(observations)
        if observations is not None:
            observation_indices = acting.look_up_observations(observations)
        masks = None
        if action_masks is not None:
            masks = read_masks(pool, self.codecs, action_masks, acting.name_set)

        if acting is not self._acting:
            self._acting, self._observed_names, self._reward_layout = acting, names, None
            self._participants |= acting.name_set
            self._finished -= acting.name_set
            acting.set_flags()
            self.schedules.set_acting_agents(acting.name_set)
        if self.schedules.waiting_indices:
            self.schedules.count_waiting_step()
        if observations is not None:
            acting.set_observations(observation_indices)
            self._has_observations = True
        if masks or self._has_masks:
            self._set_masks(masks or {})
        if is_outdated or pool.is_stale or self.history.step_count >= self._chunk_stop:
            self._begin_chunk()
        if self._has_observations or self._has_masks:
            self.runtime.strategy.prepare_step(self._has_masks)
        self._functions.select_actions()
        self.awaits_update = True
        return acting.get_actions()

    def _set_masks(self, masks: Mapping[int, Mask]) -> None:
        has_mask = self.pool.agent_states["has_mask"]
        self.pool.masks[:], has_mask[:], self._has_masks = True, False, bool(masks)
        for index, mask in masks.items():
            self.pool.masks[index, : len(mask)], has_mask[index] = mask, True

    def get_greedy_actions(self, observations: Any, action_masks: Any) -> dict[Name, Any]:
        """See `MultiAgentController.get_greedy_actions`."""
        self.runtime.refresh_pool()
        acting = self._find_acting_agents(observations)
        masks = read_masks(self.pool, self.codecs, action_masks or {}, acting.name_set)
        return acting.get_greedy_actions(observations, masks, self.runtime.strategy)

    def update_learners(
        self, rewards: Any, next_observations: Any, terminated: Any, truncated: Any
    ) -> None:
        """See `MultiAgentController.update`."""
        pool, history, layout = self.pool, self.history, self._reward_layout
        if not self.awaits_update:
            raise InputError(
                f"update(rewards={rewards!r:.80}) has no pending actions. "
                "Call select_actions() first."
            )
        if type(rewards) is not dict and not isinstance(rewards, Mapping):
            rewards = dict.fromkeys(self._list_acting_names(), read_reward("the team", rewards))
        is_outdated = pool.is_stale or pool.version != self._pool_version
        if is_outdated or layout is None or tuple(rewards) != layout.names:
            layout = self._make_reward_layout(rewards)
        values = layout.read_values(rewards)
        final_keys = None
        if (
            terminated is not NO_AGENTS
            or truncated is not NO_AGENTS
            or next_observations is not None
        ):
            final_keys = self._read_episode_ends(next_observations, terminated, truncated)

        if layout is not self._reward_layout:
            if new_names := [name for name in layout.names if name not in pool.indices]:
                self.add_agents([ActionCodec(name, None) for name in new_names])
            layout.set_flags()
            self._reward_layout = layout
            if is_outdated or pool.is_stale:
                self._acting = None
                self._begin_chunk()
        layout.column[layout.selector] = values
        self._functions.update_learners(history.step_count)
        if layout.shared_indices:  # the log holds only the rewards that the system reported
            history.entries["reward"][
                history.step_count - history.first_step, layout.shared_indices
            ] = np.nan
        if self._has_observations:
            history.record_optional("observations", pool.agent_states["observation"])
        if self._has_masks:
            history.record_optional("masks", pool.masks)
        self.awaits_update = False
        if final_keys or self.deferred_presence:
            self._end_episodes(final_keys or {})
        self.runtime.end_chunk(1)
        if history.step_count == self.schedules.next_initialization:
            self.schedules.initialize_values()

    def _list_acting_names(self) -> list[Name]:
        if self._acting:
            return self._acting.names
        return [self.pool.names[i] for i in np.flatnonzero(self.pool.agent_states["needs_action"])]

    def _make_reward_layout(self, rewards: Mapping[Name, Any]) -> RewardLayout:
        acting_names, known_names = dict.fromkeys(self._list_acting_names()), self.pool.indices
        if not self.history.step_count:
            new_names = find_new_targets(rewards, known_names, acting_names)
            known_names = known_names | dict.fromkeys(new_names, -1)
        require_names("rewards", rewards, known_names)
        leaving_names = {name for name, active in self.deferred_presence.items() if not active}
        return RewardLayout(self.pool, tuple(rewards), acting_names, leaving_names)

    def _read_episode_ends(
        self, next_observations: Any, terminated: Any, truncated: Any
    ) -> dict[Name, tuple[Any, ...] | None]:
        """Per agent whose episode ends: None if it terminated, else its new key, if it has one."""
        names = self.pool.indices
        observations = {} if next_observations is None else next_observations
        require_names("next_observations", observations, names)
        terminated_names = read_flagged_names("terminated", terminated, names)
        ends: dict[Name, tuple[Any, ...] | None] = dict.fromkeys(terminated_names)
        for name in read_flagged_names("truncated", truncated, names) - terminated_names:
            has_key = name in observations and self.pool.observations[names[name]]
            ends[name] = (read_observation(name, observations[name]),) if has_key else ()
        return ends

    def _end_episodes(self, final_keys: Mapping[Name, tuple[Any, ...] | None]) -> None:
        pool = self.pool
        is_terminated = {pool.indices[name]: key is None for name, key in final_keys.items()}
        self.runtime.strategy.notify_episode_ends(is_terminated)
        for name in sorted(final_keys.keys() & self._participants, key=pool.indices.__getitem__):
            final_key = final_keys[name]
            final_state = None if final_key is None else self._find_final_state(name, *final_key)
            has_masks = "masks" in self.history.optional_tables
            untried_value = pool.initial_values.get(name, 0.0) if has_masks else None
            pool.learners[name].end_episode(final_state, untried_value)
            if final_key is None:
                self.schedules.record_termination(name)
            self._finished.add(name)
        while self.deferred_presence:
            name = next(iter(self.deferred_presence))
            self.runtime.set_active(name, self.deferred_presence.pop(name))
        present = pool.agent_states["present"]
        unfinished = (
            name for name in self._participants - self._finished if present[pool.indices[name]]
        )
        if self._finished and next(unfinished, None) is None:
            self.history.episode_starts.append(self.history.step_count + 1)
            self._participants, self._finished = set(), set()
        self._acting = None

    def _find_final_state(self, name: Name, *keys: Any) -> Any:
        """Return the state after truncation. The sources keep their last actions."""
        pool, index = self.pool, self.pool.indices[name]
        for key in keys:
            if key not in pool.observations[index]:
                if not pool.has_capacity_for_observation(index):
                    return None  # an unseen state has no future value
                pool.add_observation(index, key)
            pool.agent_states["observation"][index] = pool.observations[index][key]
        self.runtime.refresh_pool()
        return pool.get_learner_input(index)
