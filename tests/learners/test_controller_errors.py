"""Invalid input to the controller is named, and changes nothing."""

import copy
import re

import numpy as np
import pytest
from gymnasium import spaces

from influence import InputError
from learners import MultiAgentController
from tests.learners.controllers import (
    SPACES,
    make_controller,
    run_steps,
)
from tests.learners.states import assert_equal_values

GOOD_REWARDS = {"a": 1, "b": 0, "c": 0}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rewards": GOOD_REWARDS | {"b": float("nan")}}, "agent 'b' is nan"),
        ({"rewards": GOOD_REWARDS | {"b": "1"}}, "agent 'b' is '1'"),
        ({"rewards": GOOD_REWARDS | {"b": np.ones(2)}}, "agent 'b' is array"),
        ({"rewards": GOOD_REWARDS | {"c": 7}}, "agent 'c' is 7, but its bandit takes 0 to 1"),
        ({"rewards": GOOD_REWARDS | {"z": 3}}, "rewards['z'] is 3. Unknown agent 'z'"),
        ({"rewards": {"a": 1, "b": 0}}, "no entry for agent 'c'"),
        ({"rewards": float("inf")}, "the team is inf"),
        ({"rewards": GOOD_REWARDS, "terminated": ["z"]}, "Unknown agent 'z'"),
        ({"rewards": GOOD_REWARDS, "next_observations": {"z": 1}}, "Unknown agent 'z'"),
    ],
)
def test_invalid_update_leaves_state_unchanged(arguments, message):
    controller = run_steps(make_controller("dynamic", learners={"c": "ucb1"}), 3)
    controller.select_actions()
    before = copy.deepcopy(controller.get_state())
    with pytest.raises(InputError, match=re.escape(message)):
        controller.update(**arguments)
    assert_equal_values(controller.get_state(), before)
    controller.update(GOOD_REWARDS)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.update({"a": 2}), "update(rewards={'a': 2}) has no pending actions"),
        (lambda c: c.select_actions({"a": 5}, {"a": [0, 0]}), "agent 'a' is [0, 0], which allows"),
        (
            lambda c: c.select_actions(None, {"a": [1, 0, 1]}),
            "agent 'a' is [1, 0, 1]. Give a 0 or 1",
        ),
        (
            lambda c: c.select_actions(None, {"b": [0, 1, 2]}),
            "agent 'b' is [0, 1, 2]. Give a 0 or 1",
        ),
        (lambda c: c.select_actions({"a": 5, "z": 6}), "observations['z'] is 6. Unknown agent"),
        (lambda c: c.select_actions({"a": 5, "b": bytearray()}), "observation of agent 'b'"),
        (lambda c: c.select_actions([1, 2]), "observations is [1, 2]"),
        (lambda c: c.set_active("z", False), "Unknown agent 'z'"),
        (lambda c: c.add_agents({"a": 2}), "Agent 'a' exists"),
        (lambda c: c.end_chunk(10**6), "step_count is 1000000"),
    ],
)
def test_invalid_call_leaves_state_unchanged(call, message):
    controller = run_steps(make_controller("dynamic"), 3)
    before = copy.deepcopy(controller.get_state())
    with pytest.raises(InputError, match=re.escape(message)):
        call(controller)
    assert_equal_values(controller.get_state(), before)


def test_misspelled_agent_in_first_rewards_is_not_a_new_target():
    controller = make_controller("dynamic")
    controller.select_actions()
    with pytest.raises(InputError, match="Unknown agent 'cc'"):
        controller.update({"a": 1, "b": 1, "cc": 1})


@pytest.mark.parametrize(
    ("action_spaces", "options", "message"),
    [
        ({}, {}, "action_spaces is {}"),
        ({"a": 0}, {}, "agent 'a' is 0"),
        ({"a": [1, 1]}, {}, "repeated"),
        ({"a": "left"}, {}, "give a count"),
        ({"a": {"x": 1000, "y": 1000}}, {}, "1,000,000 joint actions"),
        ({"a": spaces.Box(0, np.inf)}, {}, "finite bounds"),
        (SPACES, {"learner": "apriori"}, "known_edges"),
        (SPACES, {"learner": "apriori", "known_edges": [("a", "z")]}, "Unknown agent 'z'"),
        (SPACES, {"history_limit": 100, "window": 80}, "twice the window"),
        (SPACES, {"lerner": "ucb1"}, "Did you mean 'learner'"),
    ],
)
def test_invalid_construction_is_rejected(action_spaces, options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        MultiAgentController(action_spaces, **options)


@pytest.mark.parametrize(("names", "reward_names"), [((0, 1), "01"), (["heater"], ["haeter"])])
def test_similar_reward_names_are_not_new_targets(names, reward_names):
    controller = MultiAgentController(dict.fromkeys(names, 2))
    controller.select_actions()
    with pytest.raises(InputError, match="Unknown agent"):
        controller.update(dict.fromkeys(reward_names, 1))


def test_set_state_adds_later_agents_and_rejects_other_spaces():
    original, restored = run_steps(make_controller("dynamic"), 5), make_controller("dynamic")
    original.add_agents({"d": 2})
    restored.set_state(original.get_state())
    assert restored.select_actions() == original.select_actions()
    other = MultiAgentController(SPACES | {"b": 4})
    before = copy.deepcopy(other.get_state())
    with pytest.raises(InputError, match="same learner and action spaces"):
        other.set_state(original.get_state())
    assert_equal_values(other.get_state(), before)
