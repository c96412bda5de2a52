"""MultiAgentController on systems that are written in plain Python."""

import copy
import pickle

import numpy as np
import pytest
from gymnasium import spaces

import learners
from influence import Edge, InputError
from learners import Axis, MultiAgentController, Space
from learners.controller import bandit_kernels, q_kernels
from learners.controller.factory import LEARNERS
from tests.learners.controllers import (
    SPACES,
    compute_rewards,
    make_controller,
    run_episodic_steps,
    run_steps,
)
from tests.learners.states import assert_equal_values


@pytest.mark.parametrize("learner", sorted(LEARNERS))
def test_kernels_and_python_calls_give_identical_state(learner, monkeypatch):
    compiled = run_episodic_steps(make_controller(learner), range(60))
    assert compiled.get_kernel_family()
    monkeypatch.setattr(MultiAgentController, "get_kernel_family", lambda self: None)
    stepped = run_episodic_steps(make_controller(learner), range(60))
    assert_equal_values(stepped.get_state(), compiled.get_state())
    assert compiled.log["b"].components[0].values[::2].min() >= 1


@pytest.mark.parametrize(("learner", "kernels"), [("dynamic", q_kernels), ("exp3", bandit_kernels)])
def test_chunks_and_methods_give_identical_state(learner, kernels):
    chunked = make_controller(learner, steps=800)
    while chunked.step_count < 500:
        arrays, step_count = chunked.begin_chunk(500 - chunked.step_count)
        for step_index in range(chunked.step_count, chunked.step_count + step_count):
            kernels.select_actions(arrays)
            actions = dict(zip(SPACES, arrays.agent_states["configuration"], strict=True))
            arrays.agent_states["reward"] = [*compute_rewards(actions).values()]
            kernels.update_learners(arrays, step_index)
        chunked.end_chunk(step_count)
    stepped = run_steps(make_controller(learner, steps=800), 500)
    assert_equal_values(chunked.get_state() | {"stepper": 0}, stepped.get_state() | {"stepper": 0})


def test_dynamic_detects_the_edge_and_follows_its_source():
    controller = run_steps(make_controller("dynamic", steps=2000), 2000)
    assert controller.graph.pairs() == {("b", "a")}
    assert [(edge["source"], edge["target"]) for edge in controller.expansions] == [("b", "a")]
    assert controller.log["a"].watches == ("b",)
    for action in (0, 1):
        mask = np.arange(3) == action
        assert controller.get_greedy_actions(None, {"b": mask}) == {
            "a": action,
            "b": action,
            "c": 1,
        }


@pytest.mark.parametrize("edge", [("b", "a"), ("b", "action", "a"), Edge("b", "action", "a")])
def test_apriori_observes_known_edges(edge):
    controller = run_steps(MultiAgentController(SPACES, learner="apriori", known_edges=[edge]), 1)
    assert controller.expansions == [
        {"source": "b", "component": "action", "target": "a", "step": 0}
    ]


GYMNASIUM_SPACES = [
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([[2, 3], [2, 2]]),
    spaces.MultiBinary(2),
    spaces.Box(-1, 1, (2,)),
    spaces.Box(0, 3, (1,), np.int64),
    spaces.Dict(move=spaces.Discrete(2), aim=spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1)])),
]


@pytest.mark.parametrize("space", GYMNASIUM_SPACES, ids=str)
def test_actions_belong_to_their_gymnasium_space(space, tmp_path):
    controller, actions = MultiAgentController({0: space, 1: 2}, learner="random"), []
    for _ in range(30):
        actions.append(controller.select_actions()[0])
        controller.update(0)
    loaded = MultiAgentController.load(controller.save(tmp_path / "controller"))
    assert repr(loaded.select_actions()) == repr(controller.select_actions())
    assert all(map(space.contains, actions))
    assert len({*map(str, actions)}) > 2


def test_plain_spaces_determine_actions_and_component_kinds():
    axes = (Axis("x", (1, 2, 3), bounds=(5, 6)),)
    action_spaces = {
        "levels": {"speed": [0.5, 1, 1.5], "lane": [7, 9]},
        "labels": ["C", "D"],
        "relative": Space(axes, relative=True),
        "continuous": Space(axes, continuous=True),
    }
    controller = MultiAgentController(action_spaces, learner="independent")
    actions = controller.select_actions(None, {"levels": {"speed": [0, 0, 1], "lane": [1, 0]}})
    controller.update(1.0)
    assert actions["levels"] == {"speed": 1.5, "lane": 7}
    assert actions["labels"] in "CD"
    assert actions["relative"]["x"] in (1, 2, 3)
    assert 5 <= actions["continuous"]["x"] <= 6
    assert [c.kind for c in controller.log["levels"].components] == ["ordered", "nominal"]
    assert controller.log["continuous"].components[0].values == [actions["continuous"]["x"]]


def test_logged_probabilities_respect_masks():
    controller = make_controller("random")
    for mask in (None, [0, 1, 1], None, [0, 0, 1]):
        controller.select_actions(action_masks={"b": mask})
        controller.update(0)
    expected = [[1 / 3] * 3, [0, 0.5, 0.5], [1 / 3] * 3, [0, 0, 1]]
    np.testing.assert_allclose(controller.log["b"].choices.to_table(), expected)


def test_termination_does_not_bootstrap_and_truncation_does():
    controller = MultiAgentController({"a": 1}, learner="independent", alpha=1, gamma=0.5)
    for observation, reward, end in [
        ("goal", 8, {"terminated": {"a": True}}),
        ("start", 1, {"truncated": ["a"], "next_observations": {"a": "goal"}}),
        ("other", 2, {}),
        ("start", 3, {"terminated": True, "next_observations": {"a": "goal"}}),
    ]:
        controller.select_actions({"a": observation})
        controller.update({"a": reward}, **end)
    assert controller.get_learner("a").table[:3, 0].tolist() == [8, 3, 2 + 0.5 * (1 + 0.5 * 8)]
    assert controller.log.episode.tolist() == [0, 1, 2, 2]


def test_reward_in_a_skipped_step_counts_for_the_last_action():
    controller = MultiAgentController({"a": 1, "b": 1}, learner="independent", alpha=1, gamma=0.5)
    assert controller.select_actions({"a": 0}) == {"a": 0}
    controller.update({"a": 1, "b": 0})
    assert controller.select_actions({"b": 0}) == {"b": 0}
    controller.update({"a": -4, "b": 4}, terminated=True)
    assert controller.get_learner("a").table[0, 0] == -3


def test_finished_agent_waits_for_the_next_episode():
    controller, acting = make_controller("independent"), []
    for terminated in (["a"], [], ["b", "c"], []):
        acting.append("".join(controller.select_actions()))
        controller.update(0, terminated=terminated)
    assert acting == ["abc", "bc", "bc", "abc"]


def test_equal_contents_are_one_observation():
    controller = make_controller("independent")
    for observation in (np.array([1, 2]), [1.0, 2.0], (1, 2), np.array([np.nan]), [float("nan")]):
        controller.select_actions({"a": observation})
        controller.update(0)
    assert len(controller.pool.observations[0]) == 2


def test_observations_displace_expansions_before_max_states_is_reached():
    controller = make_controller("apriori", max_states=6)
    for observation in range(6):
        controller.select_actions({"a": observation, "b": None})
        controller.update(0)
        assert bool(controller.expansions) == (observation < 2)
    with pytest.raises(InputError, match=r"'a' has seen 6 .* encode_observation"):
        controller.select_actions({"a": 6})


def test_observations_that_never_recur_give_a_warning():
    controller = make_controller("independent")
    for observation in range(2000):
        controller.select_actions({"a": observation})
        controller.update(0)
    with pytest.warns(UserWarning, match="encode_observation"):
        controller.select_actions({"a": -1})


def test_agents_leave_rejoin_and_are_added():
    controller = run_steps(make_controller("apriori"), 2)
    controller.select_actions()
    controller.set_active("b", False)  # takes effect after this step
    controller.update({"a": 1, "c": 1})
    assert controller.expansions == []
    controller.add_agents({"d": ["on", "off"]})
    assert [*controller.select_actions()] == ["a", "c", "d"]
    controller.update(1)
    controller.set_active("b", True)
    assert [*controller.select_actions()] == ["a", "b", "c", "d"]
    controller.update(1)
    assert controller.log["b"].components[0].present.tolist() == [True, True, True, False, True]
    assert np.isnan(controller.log["d"].reward).tolist() == [True] * 3 + [False] * 2


def test_agents_without_reward_learn_from_targets_that_do_not_act():
    controller = MultiAgentController({"a": 2, "b": 2}, steps=600)
    for _ in range(600):
        actions = controller.select_actions()
        controller.update({"mine": actions["a"], "farm": -actions["b"]})
    assert controller.graph.pairs() == {("a", "mine"), ("b", "farm")}
    assert controller.get_greedy_actions() == {"a": 1, "b": 0}
    assert np.isnan(controller.log["a"].reward).all()


def test_graph_of_many_agents_covers_all_pairs():
    controller = MultiAgentController(dict.fromkeys(range(40), 2), learner="random")
    assert len(controller.scheduler.get_next_pairs()) == 40 * 39


@pytest.mark.parametrize("learner", ["dynamic", "exp3"])
def test_history_limit_bounds_memory_and_keeps_recent_steps(learner):
    limited, unlimited = (
        run_episodic_steps(make_controller(learner, history_limit=limit, window=30), range(500))
        for limit in (100, None)
    )
    assert max(len(limited.history.entries), len(limited.history.snapshots)) <= 210
    recent = unlimited.log.rows(slice(-100, None))
    assert limited.log.to_frame().equals(recent.to_frame())


@pytest.mark.parametrize("learner", ["dynamic", "apriori", "thompson"])
@pytest.mark.parametrize("method", ["state", "directory", "pickle", "deepcopy"])
def test_restored_controller_continues_identically(learner, method, tmp_path):
    original = run_episodic_steps(make_controller(learner, steps=400), range(123))
    original.select_actions({"a": 9, "b": None}, {"b": [0, 1, 1]})
    if method == "state":
        restored = run_episodic_steps(make_controller(learner, steps=400), range(7))
        restored.set_state(original.get_state())
    elif method == "directory":
        restored = MultiAgentController.load(original.save(tmp_path / "controller"))
    else:
        restored = (
            copy.deepcopy(original)
            if method == "deepcopy"
            else pickle.loads(pickle.dumps(original))
        )
    for controller in (original, restored):
        controller.update({"a": 1, "b": 0})
        run_episodic_steps(controller, range(100))
    assert_equal_values(restored.get_state(), original.get_state())


def test_custom_and_mixed_learners_run_in_python():
    class Counting(learners.Learner):
        total = 0

        def choose(self, state):
            return 1

        def update(self, reward):
            self.total += reward

    controller = make_controller("independent", learners={"b": "ucb1"})
    controller.set_learner("c", custom := Counting())
    log = run_steps(controller, 20).log
    assert custom.total == 20
    assert [agent.choices is None for agent in log.agents] == [False, False, True]
    with pytest.raises(InputError, match=r"'c' has the action mask .* `mask`"):
        controller.select_actions(action_masks={"c": [1, 1]})


def test_first_mover_learns_from_a_reward_on_the_opponents_turn():
    controller = MultiAgentController({"a": 4, "b": 2}, learner="independent", steps=600)
    for _ in range(300):
        action = controller.select_actions({"a": 0})["a"]
        controller.update({"a": 0, "b": 0})
        controller.select_actions({"b": 0})
        controller.update({"a": float(action == 3), "b": 0}, terminated=True)
    assert controller.get_greedy_actions({"a": 0}) == {"a": 3}


def test_exploration_ends_for_agents_that_take_turns_or_arrive_late():
    controller = MultiAgentController(dict.fromkeys("abcd", 4), learner="independent", steps=1200)
    for step in range(1200):
        names = "abc"[step % 3] + "d" * (step >= 900)
        controller.select_actions(dict.fromkeys(names))
        controller.update(0)
    epsilon = controller.history.get_entries()["epsilon"]
    assert epsilon[900, 3] == 1
    np.testing.assert_allclose(epsilon[-1], 0.05)


def test_successors_of_short_lived_agents_finish_exploring_in_time():
    controller = MultiAgentController({0: 4}, learner="independent")
    for step in range(300):
        if step and not step % 100:
            controller.set_active(step // 100 - 1, False)
            controller.add_agents({step // 100: 4})
        controller.select_actions()
        controller.update(0)
    np.testing.assert_allclose(
        controller.history.get_entries()["epsilon"][[200, 299], 2], [1, 0.05]
    )


@pytest.mark.parametrize("offset", [-50, 0, 5])
def test_constant_reward_offset_does_not_impair_learning(offset):
    controller, rng = (
        MultiAgentController({"a": 4}, learner="independent"),
        np.random.default_rng(0),
    )
    for context in rng.integers(20, size=10_000).tolist():
        controller.update(offset + (controller.select_actions({"a": context})["a"] == context % 4))
    actions = [controller.get_greedy_actions({"a": context})["a"] for context in range(20)]
    assert np.mean(actions == np.arange(20) % 4) >= 0.95


def test_truncation_ignores_actions_that_masks_forbid():
    controller = MultiAgentController({"a": 2}, learner="independent", alpha=1, gamma=0.5)
    controller.select_actions({"a": "trap"}, {"a": [1, 0]})
    controller.update(-10, terminated=True)
    controller.select_actions({"a": "start"}, {"a": [1, 0]})
    controller.update(0, truncated=True, next_observations={"a": "trap"})
    assert controller.get_learner("a").table[1, 0] == -5


@pytest.mark.parametrize(("max_lag", "expected"), [(None, {("a", "b")}), (0, set())])
def test_graph_includes_delayed_effects_unless_lags_are_limited(max_lag, expected):
    controller, previous = (
        MultiAgentController({"a": 2, "b": 2}, learner="random", max_lag=max_lag),
        0,
    )
    for noise in np.random.default_rng(0).normal(size=(400, 2)):
        action = controller.select_actions()["a"]
        controller.update({"a": noise[0], "b": noise[1] + 2 * previous})
        previous = action
    assert controller.graph.pairs() == expected


@pytest.mark.parametrize("learner", ["dynamic", "exp3", "coordinated"])
def test_controller_of_format_1_opens_and_continues(learner, request):
    """Never regenerate these directories: they represent users' data."""
    loaded = MultiAgentController.load(
        request.config.rootpath / "tests/data/controller-format-1" / learner
    )
    assert loaded.log.episode.tolist() == np.repeat(range(12), 5).tolist()
    rewards = compute_rewards({name: loaded.log[name].components[0].values[1] for name in SPACES})
    assert {name: loaded.log[name].reward[1] for name in SPACES} == rewards
    assert run_episodic_steps(loaded, range(60, 80)).step_count == 80
