"""Every scenario as a PettingZoo parallel environment."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from influence.errors import InputError, require_extra
from scenarios.catalogue import build
from scenarios.core.agent import ScenarioAgent
from scenarios.space import Space

with require_extra("pettingzoo"):
    from gymnasium import spaces
    from pettingzoo import ParallelEnv

_MAX_SEED = 2**63


class ScenarioEnv(ParallelEnv):
    """A scenario as a PettingZoo parallel environment. An episode has `steps` steps.

    An action has a number per component: its level index, or 0, 1, 2 for down, stay, up if actions
    are relative, or its value if configurations are continuous. One component makes it Discrete.
    An agent observes its own configuration in the same terms. A web node also observes its last
    round's rate and response time, and whether it is about to clean a backlog, in which case its
    action is unused. An absent agent receives the reward 0, and its info has `present: False`.

    Args:
        scenario: A scenario's name or a scene file.
        **settings: Its settings. `seed` determines the graph of a generated scenario, and `reset`
            seeds everything else.

    Raises:
        InputError: A setting is invalid, or names a learner.
    """

    metadata: ClassVar[dict[str, Any]] = {"name": "mutual_influence_v0", "render_modes": []}
    render_mode = None

    def __init__(self, scenario: Any = "scn3", **settings: Any) -> None:
        for name in settings.keys() & {"learner", "learners"}:
            raise InputError(f"In an environment the caller chooses the actions. Remove {name}.")
        model = build(scenario, **settings, learner="random")
        self._scenario, self._settings = model.source(), model.get_episode_settings()
        self.model = build(self._scenario, **self._settings)
        self._rng = np.random.default_rng(model.settings.seed)
        self.possible_agents = list(model.named)
        self.agents: list[str] = []
        self.action_spaces = {name: _make_action_space(model.space) for name in model.named}
        self.observation_spaces = {
            agent.name: _make_observation_space(model.space, agent) for agent in model.all_agents
        }

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        episode_seed = int(self._rng.integers(_MAX_SEED))
        self.model = build(self._scenario, **self._settings | {"seed": episode_seed})
        self.agents = list(self.possible_agents)
        return self._get_observations(), self._get_infos()

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        if not self.agents:
            raise InputError("No episode is running. Call reset() first.")
        names, model = self.agents, self.model
        model.simulate_step({name: self._encode_action(name, actions.get(name)) for name in names})
        is_over = model.step_index >= model.settings.steps
        self.agents = [] if is_over else names
        rewards = dict(zip(names, model.seats["reward"].tolist(), strict=True))
        terminated, truncated = dict.fromkeys(names, False), dict.fromkeys(names, is_over)
        return self._get_observations(), rewards, terminated, truncated, self._get_infos()

    def _encode_action(self, name: str, action: Any) -> Any:
        """Return the action's index or, if continuous, its point clipped to the unit cube."""
        space = self.model.space
        try:
            if not space.continuous:
                counts = getattr(self.action_spaces[name], "nvec", (space.action_count,))
                return int(np.ravel_multi_index(np.ravel(action), counts))
            low, high = space.bounds
            values = np.asarray_chkfinite(action, dtype=float).reshape(low.shape)
        except TypeError, ValueError:
            raise InputError(
                f"The action of {name} is {action!r}. Give one of {self.action_spaces[name]}."
            ) from None
        return np.clip(np.nan_to_num((values - low) / (high - low)), 0, 1)

    def _get_observations(self) -> dict[str, NDArray[np.float32]]:
        model, space = self.model, self.model.space
        if space.continuous:
            configurations = space.scale_points(model.points)
        else:
            configurations = space.level_indices.T[model.seats["configuration"]]
        sensors = [[getattr(a, name) for name in a.sensor_bounds] for a in model.all_agents]
        observations = np.hstack([configurations, np.nan_to_num(sensors)]).astype(np.float32)
        return dict(zip(model.named, observations, strict=True))

    def _get_infos(self) -> dict[str, dict[str, Any]]:
        flags = self.model.seats["present"].tolist()
        return {name: {"present": flag} for name, flag in zip(self.model.named, flags, strict=True)}


def _make_action_space(space: Space) -> spaces.Space[Any]:
    if space.continuous:
        return spaces.Box(*space.bounds.astype(np.float32))
    counts = [3] * len(space.axes) if space.relative else list(space.shape)
    is_composite = sum(count > 1 for count in counts) > 1
    return spaces.MultiDiscrete(counts) if is_composite else spaces.Discrete(space.action_count)


def _make_observation_space(space: Space, agent: ScenarioAgent) -> spaces.Box:
    if space.continuous:
        return spaces.Box(*space.bounds.astype(np.float32))
    upper_bounds = [*(max(1, count - 1) for count in space.shape), *agent.sensor_bounds.values()]
    return spaces.Box(0, np.array(upper_bounds, np.float32))


parallel_env = ScenarioEnv
