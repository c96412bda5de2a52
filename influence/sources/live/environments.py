"""Run a multi-agent environment and record its Log."""

import copy
import math
import pickle
from annotationlib import Format
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from inspect import signature
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.errors import InputError, make_unknown_error, require_extra
from influence.log import AgentLog, Choices, Component, Log
from influence.progress import track_items
from influence.sources import limits
from influence.sources.live.runner import EnvironmentRunner
from influence.sources.parsing.components import recode_levels

with require_extra("pettingzoo"):
    from gymnasium import spaces

    from influence.sources.live.masks import iter_probabilities

Policies = Callable[[Any, Any], Any] | Mapping[Any, Callable[[Any], Any]] | None

DEFAULT_STEPS = 4000
_MAX_OBSERVATION_SIZE = 64
_MAX_DISTRIBUTION_CELLS = 10_000_000


@dataclass
class _AgentRecorder:
    """Selects one agent's actions and records its trajectory."""

    space: spaces.Space[Any]
    policy: Callable[[Any], Any] | None
    observation_space: spaces.Space[Any] | None
    rows: list[int] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    observations: list[Any] = field(default_factory=list)
    action_masks: list[Any] = field(default_factory=list)
    policy_actions: list[Any] = field(default_factory=list)
    explored: list[bool] = field(default_factory=list)

    def select_action(
        self, row: int, observation: Any, raw_observation: Any, mask: Any, should_explore: bool
    ) -> Any:
        self.action_masks.append(mask)
        if self.observation_space is not None:
            self.observations.append(copy.deepcopy(observation))
        action = None if self.policy is None else self.policy(raw_observation)
        if action is None and self.policy is not None:
            raise InputError("A policy returned None. Let it return an action in every step.")
        self.policy_actions.append(action)
        self.explored.append(should_explore or self.policy is None)
        if self.explored[-1]:
            action = self.space.sample(mask)
        self.rows.append(row)
        self.actions.append(copy.deepcopy(action))
        return action


def record_environment(
    env: Any,
    *,
    steps: int | None,
    policies: Policies,
    explore: float,
    observe: bool | None,
    seed: Any,
    reward_weights: Sequence[float] | None,
) -> Log:
    """Return a Log with one row per step, or per round of turns in a turn-based environment."""
    steps = DEFAULT_STEPS if steps is None else steps
    _check_policies(policies)
    try:
        rng = np.random.default_rng(seed)
    except (TypeError, ValueError) as error:
        raise InputError(f"seed is {seed!r}. Give an integer of 0 or more.") from error
    runner = EnvironmentRunner(env, rng, reward_weights)
    limits.check_agents(len(runner.possible_agents))
    limits.check_table(steps * len(runner.possible_agents), 1)
    for name in policies if isinstance(policies, Mapping) else ():
        if name not in runner.possible_agents:
            raise make_unknown_error("agent in policies", name, runner.possible_agents)
    recorders: dict[Any, _AgentRecorder] = {}
    rewards: dict[Any, dict[int, float]] = {}
    episodes = np.zeros(steps, dtype=np.int64)
    episode = 0
    for row in track_items(range(steps), "Running the environment"):
        episodes[row] = episode
        has_acted: set[Any] = set()
        # A round of turns ends before an agent's second turn.
        while runner.is_turn_based or not has_acted:
            observations, masks = runner.begin_step()
            if has_acted & observations.keys():
                break
            actions = {}
            for name, observation in observations.items():
                if name not in recorders:
                    recorders[name] = _create_recorder(
                        runner, name, policies, explore, observe, rng
                    )
                actions[name] = recorders[name].select_action(
                    row,
                    observation,
                    runner.raw_observations.get(name),
                    masks.get(name),
                    rng.random() < explore,
                )
            has_acted |= actions.keys()
            transition = runner.finish_step(actions)
            for name, reward in transition.rewards.items():
                if runner.is_turn_based or name in actions:
                    by_row = rewards.setdefault(name, {})
                    by_row[row] = by_row.get(row, 0) + reward
            if transition.is_episode_over:
                episode += 1
                break
    limits.check_grid(
        len(recorders), steps, sum(len(recorder.rows) for recorder in recorders.values()), 2
    )
    agents = tuple(
        _build_agent_log(name, recorders.get(name), rewards.get(name, {}), steps, explore)
        for name in recorders | rewards
    )
    if episodes[-1] + 1 == steps:  # a repeated one-step game: treat episodes as steps
        return Log(agents, np.arange(steps))
    step_indices = np.arange(steps) - np.searchsorted(episodes, episodes)
    return Log(agents, step_indices, episodes if episodes[-1] else None)


def _check_policies(policies: Any) -> None:
    if policies is None:
        return
    is_per_agent = isinstance(policies, Mapping)
    for policy in policies.values() if is_per_agent else [policies]:
        try:
            with suppress(ValueError):  # a built-in function may have no signature
                # The annotations may use names that are imported only under TYPE_CHECKING.
                policy_signature = signature(policy, annotation_format=Format.FORWARDREF)
                policy_signature.bind(*[None] * (1 if is_per_agent else 2))
        except TypeError as error:
            raise InputError(
                f"The policies cannot be called: {error}. Give one function of (agent, "
                "observation), or a dictionary with a function of the observation for each agent."
            ) from error


def _create_recorder(
    runner: EnvironmentRunner,
    name: Any,
    policies: Policies,
    explore: float,
    observe: bool | None,
    rng: np.random.Generator,
) -> _AgentRecorder:
    space = copy.deepcopy(runner.get_action_space(name))  # reset() does not seed it
    space.seed(int(rng.integers(2**31)))
    policy = partial(policies, name) if callable(policies) else (policies or {}).get(name)
    if observe is None:
        # Observations confound a policy's actions, but not random ones of known probability.
        observe = policy is not None and not (explore and isinstance(space, spaces.Discrete))
    observation_space = runner.get_observation_space(name) if observe else None
    if (
        observation_space is not None
        and (size := _count_elements(observation_space)) > _MAX_OBSERVATION_SIZE
    ):
        raise InputError(
            f"Agent {name!r} observes {size:,} numbers; the limit is {_MAX_OBSERVATION_SIZE}. "
            "Let it explore (explore=0.2, for Discrete actions), or pass state=[] to "
            "leave observations out, which may give false edges."
        )
    limits.check_components(name, _count_elements(space), 0)
    return _AgentRecorder(space, policy, observation_space)


def _get_subspaces(space: spaces.Space[Any]) -> dict[Any, spaces.Space[Any]]:
    if isinstance(space, spaces.Dict):
        return dict(space)
    return dict(enumerate(space)) if isinstance(space, spaces.Tuple) else {}


def _count_elements(space: spaces.Space[Any]) -> int:
    return sum(map(_count_elements, _get_subspaces(space).values())) or int(
        np.prod(space.shape or ())
    )


def _build_components(
    name: str, space: spaces.Space[Any], values: list[Any], rows: list[int], steps: int
) -> Iterator[Component]:
    for key, subspace in _get_subspaces(space).items():
        yield from _build_components(
            f"{name}[{key}]", subspace, [value[key] for value in values], rows, steps
        )
    if _get_subspaces(space):
        return
    if space.shape is None:
        raise InputError(
            f"{space} is not supported. Use Discrete, Box, or a Dict or Tuple of them."
        )
    table = np.full((_count_elements(space), steps), np.nan)
    table[:, rows] = np.array([np.ravel(value) for value in values], dtype=float).T
    for index, column in enumerate(table):
        element_name = f"{name}[{index}]" if len(table) > 1 else name
        if isinstance(space, spaces.Box):
            bounds = float(space.low.flat[index]), float(space.high.flat[index])
            component = Component.from_values(element_name, column, "ordered")
            yield replace(component, bounds=bounds if np.isfinite(bounds).all() else None)
        else:
            yield _build_nominal_component(element_name, column, space, index)


def _build_nominal_component(
    name: str, column: NDArray[np.float64], space: Any, index: int
) -> Component:
    if isinstance(space, spaces.MultiBinary):
        start, count = 0, 2
    else:
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        start, count = int(np.ravel(space.start)[index]), int(np.ravel(counts)[index])
    if count > limits.MAX_LEVELS:
        raise InputError(
            f"{name} has {count:,} levels; the limit is {limits.MAX_LEVELS:,}. Split it into "
            "components (MultiDiscrete), or pass state=[] if it is an observation."
        )
    component = recode_levels(Component(name, column), range(start, start + count), "nominal")
    if component is None:
        raise InputError(f"An {name} lies outside its space, {space}. Check the policies.")
    return component


def _build_choices(recorder: _AgentRecorder, steps: int, explore: float) -> Choices | None:
    """Return the probabilities of random actions, if the space is Discrete or has a mask."""
    space, policy = recorder.space, recorder.policy
    is_masked = any(mask is not None for mask in recorder.action_masks)
    if not (isinstance(space, spaces.Discrete) or is_masked) or (
        policy is not None and not explore
    ):
        return None
    distribution_index, greedy = np.zeros((2, steps), dtype=np.int64)
    indices: dict[bytes, int] = {}
    marginals: list[list[Any]] = []
    for row, mask in zip(recorder.rows, recorder.action_masks, strict=True):
        distribution_index[row] = indices.setdefault(pickle.dumps(mask), len(indices))
        if len(marginals) < len(indices):
            marginals.append(list(iter_probabilities(space, mask)))
    level_counts = [len(marginal) for marginal in marginals[0]]
    has_box = len(level_counts) < _count_elements(space)
    if has_box or math.prod(level_counts) * len(marginals) > _MAX_DISTRIBUTION_CELLS:
        return None
    if policy is not None:
        proposed = _build_components("action", space, recorder.policy_actions, recorder.rows, steps)
        codes = [np.maximum(component.values, 0) for component in proposed]
        greedy = np.ravel_multi_index(codes, level_counts)
    distributions = np.array([reduce(np.kron, marginal) for marginal in marginals])
    epsilon = np.full(steps, 1.0 if policy is None else explore)
    return Choices(distributions, distribution_index, epsilon, greedy)


def _build_mask_state(recorder: _AgentRecorder, steps: int) -> Iterator[Component]:
    """Yield the mask entries that vary, for a composite space without `Choices`."""
    allowed = np.full((0, steps), np.nan)
    for row, mask in zip(recorder.rows, recorder.action_masks, strict=True):
        if mask is not None:
            entries = np.concatenate([[], *iter_probabilities(recorder.space, mask)]) > 0
            allowed = allowed if len(allowed) else np.full((len(entries), steps), np.nan)
            allowed[:, row] = entries
    for index, values in enumerate(allowed):
        if np.nanmin(values) < np.nanmax(values):
            yield Component.from_values(f"action_mask[{index}]", values)


def _build_agent_log(
    name: Any,
    recorder: _AgentRecorder | None,
    rewards: dict[int, float],
    steps: int,
    explore: float,
) -> AgentLog:
    name = name if isinstance(name, str | int) else str(name)
    reward, explored = np.full(steps, np.nan), np.zeros(steps, dtype=bool)
    reward[list(rewards)] = list(rewards.values())
    if recorder is None:
        return AgentLog(name, (), reward)
    explored[recorder.rows] = recorder.explored
    components = tuple(
        _build_components("action", recorder.space, recorder.actions, recorder.rows, steps)
    )
    state: tuple[Component, ...] = ()
    if recorder.observation_space is not None:
        state = tuple(
            _build_components(
                "observation",
                recorder.observation_space,
                recorder.observations,
                recorder.rows,
                steps,
            )
        )
    choices = _build_choices(recorder, steps, explore)
    if choices is None and not isinstance(recorder.space, spaces.Discrete):
        state += tuple(_build_mask_state(recorder, steps))
        limits.check_components(name, len(components), len(state))
    return AgentLog(
        name,
        components,
        reward,
        state,
        choices,
        explored if explored.any() else None,
        has_all_actions=True,
    )
