"""The `coordinated` learner through the controller. test_coordination_kernels.py has its parts."""

import pickle

import numpy as np
import pytest
from gymnasium import spaces

from benchmarks.coordination import get_greedy_actions, make_controller, play_game
from benchmarks.games.tables import GAMES, make_negative, make_wind_farm
from influence.errors import InputError
from learners import MultiAgentController
from learners.space import Axis, Space
from tests.learners.states import assert_equal_values


def make_team(action_spaces, **settings):
    return MultiAgentController(action_spaces, learner="coordinated", **settings)


def run_steps(controller, compute_rewards, step_count):
    for _ in range(step_count):
        controller.update(compute_rewards(controller.select_actions()))
    return controller


def get_used_pairs(controller):
    return {(edge["source"], edge["target"]) for edge in controller.expansions}


def make_climbing_rewards(scale=1.0, offset=0.0, best=0):
    """Return the climbing game, whose best cell has the worst neighbours. Agent c is separate."""
    table, rng = (
        np.roll([[11, -30, 0], [-30, 7, 6], [0, 0, 5]], best, (0, 1)),
        np.random.default_rng(0),
    )

    def compute_rewards(actions):
        value = table[actions["a"], actions["b"]]
        means = {"a": value, "b": value, "c": 3 * actions["c"]}
        return {name: offset + scale * (mean + rng.normal()) for name, mean in means.items()}

    return compute_rewards


CLIMBING_SPACES = {"a": 3, "b": 3, "c": 2}


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-60, 0), (1e60, 0), (1, -1e9)])
def test_finds_optimum_and_pairs_at_any_reward_scale(scale, offset):
    controller = run_steps(make_team(CLIMBING_SPACES), make_climbing_rewards(scale, offset), 150)
    assert controller.get_greedy_actions() == {"a": 0, "b": 0, "c": 1}
    assert get_used_pairs(controller) >= {("a", "b"), ("b", "a")}


@pytest.mark.parametrize("name", ["chain", "three-way", "smooth", "counts"])
def test_approaches_optimum_of_generated_game(name):
    game = GAMES[name](rng := np.random.default_rng(0), 6)
    actions = play_game(game, make_controller(game, 0), 600, rng)
    assert game.compute_regrets(actions[-200:]).mean() < 0.1


def test_targets_that_do_not_act_do_not_delay_exploration():
    game = GAMES["chain"](rng := np.random.default_rng(0))
    assert len(np.unique(play_game(game, make_controller(game, 0), 20, rng), axis=0)) > 5


def compute_median_regret(game, step_count, is_team=False):
    """Return the greedy action's regret in the median of five runs, as single runs can stall."""
    regrets = []
    for seed in range(5):
        controller = make_controller(game, seed)
        play_game(game, controller, step_count, np.random.default_rng(seed), is_team)
        regrets.append(game.compute_regrets(get_greedy_actions(controller)))
    return np.median(regrets)


def test_steers_wind_farm_within_100_steps():
    assert compute_median_regret(make_wind_farm(), 100) < 0.01


def test_learns_from_team_reward_alone():
    game = make_negative(np.random.default_rng(0), 5)
    assert compute_median_regret(game, 1500, is_team=True) < 0.1


def test_optimises_continuous_range():
    def compute_rewards(actions):
        first, second = actions["a"].item(), actions["b"].item()
        return {"a": -((first - second) ** 2), "b": -((second - 0.6) ** 2)}

    controller = run_steps(make_team(dict.fromkeys("ab", spaces.Box(-1, 1))), compute_rewards, 100)
    assert np.ravel([*controller.get_greedy_actions().values()]) == pytest.approx(0.6)


def make_continuous_space(kind="ordered"):
    return Space((Axis("x", (0, 1), kind, (-2.0, 2.0)),), continuous=True)


@pytest.mark.parametrize("epsilon", [None, 0.1])
def test_optimises_continuous_spaces_beside_masked_agent(epsilon, tmp_path):
    action_spaces = {"a": make_continuous_space(), "b": make_continuous_space("circular"), "c": 3}
    controller, masks = make_team(action_spaces, epsilon=epsilon), {"c": [1, 1, 0]}

    def run_part(team, step_count):
        for _ in range(step_count):
            actions = team.select_actions(action_masks=masks)
            first, second = actions["a"]["x"], actions["b"]["x"]
            team.update({"a": -((first - second) ** 2), "b": -abs(second - 0.7), "c": actions["c"]})
        return team.get_greedy_actions(action_masks=masks)

    actions = run_part(controller, 200)
    assert [actions["a"]["x"], actions["b"]["x"]] == pytest.approx([0.7, 0.7], abs=0.15)
    assert actions["c"] == 1
    controller.save(tmp_path / "team")
    loaded = MultiAgentController.load(tmp_path / "team")
    assert run_part(loaded, 20) == run_part(controller, 20)
    assert_equal_values(loaded.get_state(), controller.get_state())


def test_refuses_grid_with_too_many_points():
    axes = tuple(Axis(name, tuple(range(40))) for name in "xyz")
    with pytest.raises(InputError, match="64,000 points for x, y, z"):
        make_team({"a": Space(axes, continuous=True)})


def test_reacts_to_another_agents_observation_and_obeys_masks():
    controller, rng = make_team({"a": 3, "b": 3}), np.random.default_rng(0)
    for signal, blocked in rng.integers(3, size=(400, 2)).tolist():
        actions = controller.select_actions({"a": signal, "b": 0}, {"b": np.arange(3) != blocked})
        assert actions["b"] != blocked
        controller.update(float(actions["a"] == actions["b"]) + (actions["b"] == signal))
    for signal in range(3):
        assert controller.get_greedy_actions({"a": signal, "b": 0}) == {"a": signal, "b": signal}
    actions = controller.get_greedy_actions({"a": 0, "b": 0}, {"b": [0, 1, 0]})
    assert actions == {"a": 1, "b": 1}
    assert controller.log["b"].choices is None


def test_takes_best_action_for_rare_observation_from_similar_agents():
    controller, rng = make_team(dict.fromkeys("abc", 5)), np.random.default_rng(0)
    for step in range(300):
        observations = dict(zip("abc", rng.integers(5, size=3).tolist(), strict=True))
        observations["a"] = 4 if step == 1 else observations["a"] % 4
        actions = controller.select_actions(observations, {"a": np.arange(5) < 4 + (step != 1)})
        controller.update({name: -abs(actions[name] - observations[name]) for name in actions})
    assert controller.get_greedy_actions(dict.fromkeys("abc", 4)) == dict.fromkeys("abc", 4)


@pytest.mark.parametrize("has_observations", [False, True])
def test_finds_source_of_rare_costs_with_heavy_tails(has_observations):
    controller, rng = make_team(dict.fromkeys("abcd", 2)), np.random.default_rng(0)
    for _ in range(400):
        observations = dict(zip("abcd", rng.integers(2, size=4), strict=True))
        actions = controller.select_actions(observations if has_observations else None)
        is_unsafe = (actions["a"], actions["b"]) != (1, 0)
        cost = is_unsafe * (rng.random() < 0.25) * rng.lognormal(0, 1.5)
        controller.update({"a": -cost, "b": 0.0, "c": 0.0, "d": 0.0})
    assert ("b", "a") in get_used_pairs(controller)


def test_rare_costs_of_target_without_sources_give_no_edges():
    for seed in range(4):
        controller, rng = make_team(dict.fromkeys("abc", 3), seed=seed), np.random.default_rng(seed)
        for cost in (rng.random(300) < 0.2) * rng.lognormal(size=300):
            controller.update(controller.select_actions() | {"plant": -cost})
        assert all(target != "plant" for _, target in get_used_pairs(controller))


def test_accepts_costs_for_reward_at_end_of_episode():
    controller, position = make_team({"a": 2, "b": 2}), 0
    for _ in range(600):
        actions = controller.select_actions({"a": position, "b": position})
        advances = actions == {"a": 1, "b": 1}
        is_over = not advances or position == 2
        reward = 5.0 * (advances and is_over) - 0.2 * sum(actions.values())
        controller.update(reward, terminated=is_over)
        position = 0 if is_over else position + 1
    assert controller.get_greedy_actions({"a": 0, "b": 0}) == {"a": 1, "b": 1}


def test_credits_reward_to_earlier_action_within_max_lag():
    history = [{"a": 0, "b": 0}] * 2

    def compute_rewards(actions):
        history.append(actions)
        return {"a": float(history[-3]["b"] == 2), "b": -0.1 * actions["b"]}

    controller = run_steps(make_team({"a": 2, "b": 4}, max_lag=2), compute_rewards, 200)
    assert controller.get_greedy_actions()["b"] == 2


def test_responds_to_distribution_of_uncontrolled_agent():
    controller = make_team({"a": 2, "b": 3}, learners={"b": "random"})
    table = [[3, 0, 0], [1.5, 1.5, 1.5]]  # 0 would be best if b cooperated
    run_steps(controller, lambda actions: {"a": table[actions["a"]][actions["b"]], "b": 0}, 300)
    assert controller.get_greedy_actions()["a"] == 1


def test_adapts_when_agents_leave_and_join():
    def compute_rewards(actions):
        best = actions.get("b", actions.get("c", 2))
        return {
            name: float(action == (best if name == "a" else "abc".index(name) - 1))
            for name, action in actions.items()
        }

    controller = run_steps(make_team({"a": 3, "b": 3}), compute_rewards, 100)
    assert controller.get_greedy_actions() == {"a": 0, "b": 0}
    controller.set_active("b", False)
    assert run_steps(controller, compute_rewards, 150).get_greedy_actions() == {"a": 2}
    controller.add_agents({"c": 4})
    assert run_steps(controller, compute_rewards, 400).get_greedy_actions() == {"a": 1, "c": 1}


def test_relearns_only_rewards_that_changed():
    controller = run_steps(make_team(CLIMBING_SPACES), make_climbing_rewards(), 600)
    assert not controller.strategy.planner.models.targets["first_row"].any()
    run_steps(controller, make_climbing_rewards(best=1), 400)
    assert controller.get_greedy_actions() == {"a": 1, "b": 1, "c": 1}
    first_rows = controller.strategy.planner.models.targets["first_row"]
    assert (first_rows > 0).tolist() == [True, True, False]


def compute_sparse_rewards(actions):
    reward = float(actions["a"] == actions["b"]) * (1 + 4 * (actions["a"] == 7))
    return {"a": reward, "b": reward, "c": 0.0}


def test_random_blocks_log_their_probabilities_for_detector():
    controller = run_steps(make_team(dict.fromkeys("abc", 20)), compute_sparse_rewards, 800)
    agent = controller.log["a"]
    probabilities = agent.choices.to_table()[np.arange(800), agent.components[0].values]
    assert (probabilities[~agent.explored] == 1).all()
    assert np.mean(1 / probabilities[agent.explored]) == pytest.approx(20, rel=0.15)
    assert get_used_pairs(controller) == {("a", "b"), ("b", "a")}


def test_constant_epsilon_gives_detector_known_probabilities():
    controller = run_steps(make_team(CLIMBING_SPACES), make_climbing_rewards(), 100)
    assert "epsilon=0.1" in controller.graph.undecided[0].reason
    controller = run_steps(make_team(CLIMBING_SPACES, epsilon=0.3), make_climbing_rewards(), 400)
    assert controller.log["a"].choices.to_table().min() == pytest.approx(0.1)
    assert controller.graph.pairs() >= {("a", "b"), ("b", "a")}


@pytest.mark.parametrize("case", ["plain", "sparse", "observations"])
def test_restored_state_continues_identically(case):
    def run_part(controller, steps):
        for step in steps:
            observations = (
                {"a": step % 3, "b": step // 50, "c": 0} if case == "observations" else None
            )
            rewards = compute_sparse_rewards(controller.select_actions(observations))
            controller.update(
                {name: reward * (1 + step % 7) for name, reward in rewards.items()},
                terminated=step % 9 == 8,
            )
        return controller

    action_spaces = dict.fromkeys("abc", 20 if case == "sparse" else 3)
    original, restored = (make_team(action_spaces, history_limit=64) for _ in range(2))
    restored.set_state(run_part(original, range(233)).get_state())
    assert_equal_values(
        *(run_part(team, range(233, 330)).get_state() for team in (original, restored))
    )


def test_copied_controller_continues_identically():
    original = run_steps(make_team(CLIMBING_SPACES), make_climbing_rewards(), 150)
    teams = original, pickle.loads(pickle.dumps(original))
    assert_equal_values(*(run_steps(t, make_climbing_rewards(), 60).get_state() for t in teams))


@pytest.mark.parametrize("action_count", [1, 5000])
def test_accepts_smallest_and_large_space(action_count):
    rng, controller = np.random.default_rng(0), make_team({"a": [*map(float, range(action_count))]})
    run_steps(controller, lambda actions: actions["a"] + rng.normal(), 60)
    assert controller.get_greedy_actions()["a"] >= 0.9 * (action_count - 1)


def test_rebuilds_models_from_history():
    state = run_steps(make_team(CLIMBING_SPACES), make_climbing_rewards(), 200).get_state()
    controller = make_team(CLIMBING_SPACES)
    controller.set_state(state | {"strategy": {}})
    run_steps(controller, make_climbing_rewards(), 1)
    assert controller.get_greedy_actions() == {"a": 0, "b": 0, "c": 1}
