import numpy as np
import pytest
from gymnasium import spaces
from lbforaging.foraging import ForagingEnv
from mpe2 import simple_adversary_v3
from pettingzoo.classic import tictactoe_v3

from influence import InputError
from influence.sources.live.masks import convert_mask
from influence.sources.live.runner import EnvironmentRunner


def run_episode(runner):
    steps = []
    while not steps or not steps[-1][1].is_episode_over:
        observations, masks = runner.begin_step()
        actions = {}
        for name, observation in observations.items():
            assert runner.get_observation_space(name).contains(observation)
            actions[name] = int(np.argmax(masks[name])) if masks else 0
        steps.append((actions, runner.finish_step(actions)))
    return steps


def test_turn_based_game_rewards_the_agent_that_did_not_act():
    runner = EnvironmentRunner(tictactoe_v3.env(), 0)
    for _ in range(2):
        steps = run_episode(runner)
        assert [actions for actions, _ in steps] == [
            {f"player_{cell % 2 + 1}": cell} for cell in range(7)
        ]
        assert steps[-1][1].rewards == {"player_1": 1, "player_2": -1}
        assert steps[-1][1].terminated == {"player_1", "player_2"}


@pytest.mark.parametrize("create", [simple_adversary_v3.env, simple_adversary_v3.parallel_env])
def test_all_agents_of_a_parallelizable_environment_act_together(create):
    runner = EnvironmentRunner(create(max_cycles=3), 0)
    steps = run_episode(runner) + run_episode(runner)
    assert [list(actions) for actions, _ in steps] == [runner.possible_agents] * 6
    assert (steps[-1][1].terminated, steps[-1][1].truncated) == (set(), {*runner.possible_agents})


def test_gymnasium_agents_are_named_by_index():
    levels = {"min_player_level": 1, "max_player_level": 2, "min_food_level": 1}
    env = ForagingEnv(
        players=2,
        max_food_level=None,
        field_size=(5, 5),
        max_num_food=1,
        sight=5,
        max_episode_steps=4,
        force_coop=False,
        **levels,
    )
    steps = run_episode(EnvironmentRunner(env, 0))
    assert [transition.rewards for _, transition in steps] == [{0: 0, 1: 0}] * 4


@pytest.mark.parametrize(
    ("space", "mask", "expected"),
    [
        (spaces.Discrete(3, start=1), [False, True, False], 2),
        (spaces.MultiDiscrete([3, 2]), ([0, 0, 1], [1, 0]), [2, 0]),
        (spaces.MultiDiscrete([3, 2]), np.array([0, 0, 1.0, 1, 0]), [2, 0]),
        (spaces.MultiDiscrete([2, 2]), np.eye(2), [0, 1]),
        (spaces.MultiDiscrete([[2, 2]]), [0, 1, 1, 0], [[1, 0]]),
        (spaces.Tuple([spaces.Discrete(2)] * 2), [[0, 1], [1, 0]], (1, 0)),
        (spaces.Dict(a=spaces.Discrete(2), b=spaces.Discrete(1)), {"a": [0, 1]}, {"a": 1, "b": 0}),
    ],
)
def test_converted_mask_restricts_sampling(space, mask, expected):
    space.seed(0)
    for _ in range(10):
        np.testing.assert_equal(space.sample(convert_mask(space, mask)), expected)


def test_mask_of_the_wrong_size_is_rejected():
    with pytest.raises(InputError, match=r"action_mask \[1, 0\] does not fit"):
        convert_mask(spaces.Discrete(3), [1, 0])
