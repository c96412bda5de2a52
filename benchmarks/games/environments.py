"""Public environments with states: lbforaging, and COGNAC's SysAdmin and firefighting."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from learners import MultiAgentController

EVALUATION_STEPS = 1000


class Foraging:
    """Foraging-5x5-2p-1f-coop-v3, where a player sees the food's position relative to its own."""

    def __init__(self) -> None:
        import gymnasium
        import lbforaging  # noqa: F401  # registers the environment

        self.env = gymnasium.make("Foraging-5x5-2p-1f-coop-v3", disable_env_checker=True)
        self.action_spaces = {0: 6, 1: 6}

    def _encode_observation(self, observations: Any) -> dict[int, Any]:
        return {agent: (int(o[0] - o[3]), int(o[1] - o[4])) for agent, o in enumerate(observations)}

    def reset(self, seed: int) -> dict[int, Any]:
        return self._encode_observation(self.env.reset(seed=seed)[0])

    def step(self, actions: dict[int, int]) -> tuple[Any, Any, bool, bool]:
        observations, rewards, is_over, _, _ = self.env.step(tuple(actions.values()))
        is_collected = sum(rewards) > 0
        return (
            self._encode_observation(observations),
            dict(enumerate(rewards)),
            is_collected,
            is_over and not is_collected,
        )


class Cognac:
    """A COGNAC environment. Reaching its step limit counts as truncation."""

    def __init__(self, env: Any) -> None:
        self.env, self.action_spaces = env, dict.fromkeys(env.possible_agents, 2)

    def reset(self, seed: int) -> dict[int, Any]:
        np.random.seed(seed)  # noqa: NPY002  # firefighting draws its first state from there
        return self.env.reset(seed=seed)[0]

    def step(self, actions: dict[int, int]) -> tuple[Any, Any, bool, bool]:
        observations, rewards, terminations, truncations, _ = self.env.step(actions)
        is_truncated = any(truncations.values())
        return observations, rewards, any(terminations.values()) and not is_truncated, is_truncated


def make_sysadmin() -> Cognac:
    """Six machines in a ring."""
    from cognac.env import SysAdminNetworkEnvironment

    ring = np.roll(np.eye(6), 1, axis=0)
    return Cognac(SysAdminNetworkEnvironment(0.3 * (ring + ring.T)))


def make_firefighting() -> Cognac:
    """Six firefighters between seven houses, with fire levels up to 3."""
    from cognac.env import RowFireFightingGraphEnvironment

    return Cognac(RowFireFightingGraphEnvironment(6, max_steps=50, max_fire_level=3))


class Task(NamedTuple):
    """An environment, and the number of steps that the Q-learners get."""

    make_env: Callable[[], Any]
    step_count: int


TASKS = {
    "lbforaging": Task(Foraging, 16_000),
    "sysadmin": Task(make_sysadmin, 6000),
    "firefighting": Task(make_firefighting, 6000),
}


def train_controller(env: Any, step_count: int, seed: int, **settings: Any) -> MultiAgentController:
    """Train for `step_count` steps, over as many episodes as that takes."""
    controller = MultiAgentController(env.action_spaces, steps=step_count, seed=seed, **settings)
    rng = np.random.default_rng(seed)
    observations = env.reset(int(rng.integers(2**31)))
    for _ in range(step_count):
        observations, rewards, terminated, truncated = env.step(
            controller.select_actions(observations)
        )
        if terminated or truncated:
            controller.update(
                rewards, next_observations=observations, terminated=terminated, truncated=truncated
            )
            observations = env.reset(int(rng.integers(2**31)))
        else:
            controller.update(rewards)
    return controller


def evaluate_controller(env: Any, controller: MultiAgentController, seed: int) -> float:
    """Return the greedy policy's mean return, over complete episodes that it was not trained on."""
    rng, total, episode_count, step_count = np.random.default_rng([seed, 1]), 0.0, 0, 0
    while step_count < EVALUATION_STEPS:
        observations, is_over = env.reset(int(rng.integers(2**31))), False
        while not is_over:
            observations, rewards, *ends = env.step(controller.get_greedy_actions(observations))
            total, step_count, is_over = total + sum(rewards.values()), step_count + 1, any(ends)
        episode_count += 1
    return float(total / episode_count)
