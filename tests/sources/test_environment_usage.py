"""Masks, done flags, vector rewards and turns as environments use them."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

import influence
from influence import InputError, read_log


class Game(ParallelEnv):
    """The first element of a's action affects b's reward. Finished agents stay in `agents`."""

    possible_agents = ("a", "b", "c")

    def __init__(self, space=None, draw_mask=None, objective_count=1):
        self.space, self.draw_mask = space or spaces.Discrete(3), draw_mask
        self.objective_count, self.sent_actions = objective_count, []

    def action_space(self, agent):
        return self.space

    def observation_space(self, agent):
        return spaces.Discrete(2)

    def _get_observations(self):
        self.weather = int(self.rng.integers(2))
        if self.draw_mask is None:
            return dict.fromkeys(self.agents, 0)
        observation = {"observation": self.weather, "action_mask": self.draw_mask(self.weather)}
        return dict.fromkeys(self.agents, observation)

    def reset(self, seed=None, options=None):
        self.rng, self.time, self.agents = np.random.default_rng(seed), 0, ["a", "b", "c"]
        return self._get_observations(), {}

    def step(self, actions):
        self.time += 1
        action = actions["a"]["gear"] if isinstance(self.space, spaces.Dict) else actions["a"]
        self.sent_actions.append((self.weather, np.ravel(action)[0]))
        rewards = {name: self.rng.normal(size=self.objective_count) for name in actions}
        rewards["b"][0] += 2 * np.ravel(action)[0]
        rewards["c"] += 3 * self.weather * (self.draw_mask is not None)
        truncations = dict.fromkeys(actions, self.time >= 20)
        return self._get_observations(), rewards, {}, truncations, {}


def allow_two_gears(weather):
    return np.array([weather == 0, True, weather == 1])


@pytest.mark.parametrize(
    ("space", "draw_mask"),
    [
        (spaces.Discrete(3), allow_two_gears),
        (spaces.MultiDiscrete([3, 2]), lambda weather: (allow_two_gears(weather), [1, 1])),
        (spaces.MultiDiscrete([3, 2]), lambda weather: [*allow_two_gears(weather), 1, 1]),
        (
            spaces.Dict(gear=spaces.Discrete(3), speed=spaces.Box(0, 1)),
            lambda weather: {"gear": allow_two_gears(weather)},
        ),
    ],
)
def test_masks_are_obeyed_and_do_not_confound(space, draw_mask):
    env = Game(space, draw_mask)
    assert influence.detect(env, steps=400).pairs() == {("a", "b")}
    assert set(env.sent_actions) == {(0, 0), (0, 1), (1, 1), (1, 2)}


def test_mask_of_a_very_large_space_is_recorded_as_state():
    space = spaces.MultiDiscrete([3] * 20)
    env = Game(space, lambda weather: [allow_two_gears(weather), *np.ones((19, 3))])
    agent = read_log(env, steps=30)["a"]
    assert [component.name for component in agent.state] == ["action_mask[0]", "action_mask[2]"]
    assert agent.state[1].values.tolist() == [weather for weather, _ in env.sent_actions]


def test_policy_receives_a_mask_that_the_space_does_not_declare():
    def select_action(agent, observation):
        return int(observation["action_mask"].argmax())

    agent = read_log(Game(draw_mask=allow_two_gears), steps=30, policies=select_action)["a"]
    assert agent.state[0].values.tolist() == agent.components[0].values.tolist()


def test_done_flags_end_an_episode_of_a_gymnasium_subclass():
    env = type("Hybrid", (Game, gymnasium.Env), {})()
    assert read_log(env, steps=50).step.tolist() == [*range(20), *range(20), *range(10)]


def test_vector_rewards_require_weights():
    with pytest.raises(InputError, match=r"reward of agent 'a'.*reward=\[1, 0\]"):
        read_log(Game(objective_count=2))
    graph = influence.detect(Game(objective_count=2), steps=200, reward=[1, 0])
    assert graph.pairs() == {("a", "b")}


@pytest.mark.parametrize("seed", [np.int64(3), np.random.SeedSequence(3), np.random.PCG64(3), [3]])
def test_every_numpy_seed_is_accepted(seed):
    rewards = (read_log(Game(), steps=5, seed=value)["a"].reward for value in (seed, 3))
    np.testing.assert_array_equal(*rewards)


class Turns(AECEnv):
    """a's action affects the reward that d receives three turns later."""

    possible_agents = ("a", "b", "c", "d")

    def action_space(self, agent):
        return spaces.Discrete(2)

    observation_space = action_space

    def observe(self, agent):
        return 0

    def reset(self, seed=None, options=None):
        self.rng, self.actions, self.agents = np.random.default_rng(seed), [], list("abcd")
        self.agent_selection, self.infos = "a", {}
        self.terminations = self.truncations = dict.fromkeys(self.agents, False)

    def step(self, action):
        self.actions.append(action)
        self.rewards = dict.fromkeys(self.agents, 0.0)
        effect = 2 * self.actions[-4] if self.agent_selection == "d" else 0
        self.rewards[self.agent_selection] = self.rng.normal(effect)
        self.agent_selection = self.agents[len(self.actions) % 4]
        self.truncations = dict.fromkeys(self.agents, len(self.actions) == 40)


def test_a_round_of_turns_is_one_step():
    log = read_log(Turns(), steps=200)
    assert log.step.tolist() == [*range(10)] * 20
    edges = influence.detect(log).edges
    assert [(edge.source, edge.target, edge.lag) for edge in edges] == [("a", "d", 0)]


class JointActions(gymnasium.Env):
    observation_space = spaces.Discrete(1)

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return 0, self.np_random.normal([0, 2 * action[0]]), False, False, {}


@pytest.mark.parametrize(
    "space", [spaces.Tuple([spaces.Discrete(2)] * 2), spaces.MultiDiscrete([2, 2])]
)
def test_gymnasium_environment_with_one_action_per_agent(space):
    assert influence.detect(JointActions(space), steps=200).pairs() == {(0, 1)}


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_single_agent_environment_is_rejected(name):
    with pytest.raises(InputError, match="has one agent"):
        read_log(gymnasium.make(name))
