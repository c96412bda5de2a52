"""Train on a PettingZoo or Gymnasium environment."""

from collections.abc import Callable, Mapping
from typing import Any

from influence.log import Name
from influence.validation import require_integer
from learners.controller import MultiAgentController

type ObservationEncoder = Callable[[Any], Any]


class EnvironmentTrainer:
    """Connects a controller to an environment, whose spaces, masks and episodes it uses."""

    def __init__(
        self, env: Any, encode_observation: ObservationEncoder | None = None, **settings: Any
    ) -> None:
        from influence.sources.live.runner import EnvironmentRunner

        seed = settings.get("seed") or settings.get("rng") or 0
        self._runner = runner = EnvironmentRunner(env, require_integer("seed", seed, 0))
        self._encode_observation = encode_observation
        spaces = {name: runner.get_action_space(name) for name in runner.possible_agents}
        self.controller = MultiAgentController(spaces, **settings)

    def _encode_observations(self, observations: Mapping[Name, Any]) -> Mapping[Name, Any]:
        if self._encode_observation is None:
            return observations
        return {name: self._encode_observation(value) for name, value in observations.items()}

    def run_step(self) -> bool:
        """Take one step. Returns True, because an environment can always be reset."""
        runner, controller = self._runner, self.controller
        observations, masks = runner.begin_step()
        known_names = controller.pool.indices
        new_names = [name for name in observations if name not in known_names]
        controller.add_agents({name: runner.get_action_space(name) for name in new_names})
        actions = controller.select_actions(self._encode_observations(observations), masks)
        step = runner.finish_step(actions)
        terminated = step.terminated & known_names.keys()
        truncated = (
            known_names.keys() if step.is_episode_over else step.truncated
        ) & known_names.keys()
        final_observations = {
            n: step.observations[n] for n in truncated - terminated if n in step.observations
        }
        controller.update(
            dict.fromkeys(actions, 0.0)
            | {n: r for n, r in step.rewards.items() if n in known_names},
            next_observations=self._encode_observations(final_observations),
            terminated=terminated,
            truncated=truncated,
        )
        return True


def train_parallel_env(
    env: Any, *, steps: int, encode_observation: ObservationEncoder | None = None, **settings: Any
) -> MultiAgentController:
    """Train a learner for each agent of an environment, which is reset whenever an episode ends.

    Args:
        env: A PettingZoo environment, parallel or turn-based, or a Gymnasium environment with one
            action per agent.
        steps: The number of steps, over all episodes.
        encode_observation: Maps one agent's observation to the value that its learner sees.
            Tables need observations that recur, so round continuous ones here. Return None to
            ignore them.
        **settings: The keywords of `MultiAgentController`, such as `learner` and `seed`.

    Returns:
        The trained controller, with its `graph` and `log`.

    Raises:
        InputError: The environment, a space, a reward or a setting is not supported.
    """
    trainer = EnvironmentTrainer(
        env, encode_observation, steps=require_integer("steps", steps, 1), **settings
    )
    for _ in range(steps):
        trainer.run_step()
    return trainer.controller
