"""The compiled camera simulation and its rules, against the plain model and brute force."""

import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import scenarios
from benchmarks.plain_cameras import PlainCameras, Target, is_visible
from scenarios.cameras import read_scene, rules
from scenarios.cameras.elimination import Factor, maximise_sum

GOALS = ["reconstruction", "coverage", "novelty"]


def make_dense_scene(seed):
    """Return four adjacent cameras, with cycles, three viewers per cell and multi-word lanes."""
    rng = np.random.default_rng(seed)
    positions = rng.uniform(-12, 12, (5, 2)).tolist()
    pillar = {"x": positions[4][0], "y": positions[4][1], "side": 3}
    contains_camera = np.abs(np.subtract(positions[:4], positions[4])).max(axis=1).min() <= 1.5
    lanes = {"lanes": [-3.1, 4.2], "span": [-30, 30], "speed": 0.7}
    return {
        "grid": {"pan": [0, 120, 240], "tilt": [10, 60], "zoom": [8]},
        "cameras": [{"name": f"c{n}", "x": x, "y": y} for n, (x, y) in enumerate(positions[:4])],
        "pillars": [] if contains_camera else [pillar],
        "streams": [
            lanes | {"enters": "east", "rate": 0.5},
            lanes | {"enters": "south", "rate": 0.2},
        ],
    }


def find_visible_targets(model):
    """Return the targets that each camera sees, according to the plain model's geometry."""
    return [
        [
            n
            for n, position in enumerate(model.get_target_positions())
            if is_visible(model.scene, mount, **configuration, x=position[0], y=position[1])
        ]
        for mount, configuration in zip(
            model.scene.cameras, (camera.configuration for camera in model.all_agents), strict=True
        )
    ]


@pytest.mark.parametrize("configurations", ["grid", "continuous"])
@pytest.mark.parametrize("goal", GOALS[:2])
@pytest.mark.parametrize(
    "scene", ["scn3", make_dense_scene(0), make_dense_scene(1)], ids=["scn3", "0", "1"]
)
def test_rewards_equal_the_plain_geometry(scene, goal, configurations):
    model = scenarios.build(scene, learner="random", goal=goal, configurations=configurations)
    total_reward = 0
    for _ in range(40):
        model.step()
        seen = find_visible_targets(model)
        viewers = Counter(itertools.chain(*seen))
        reward_for = (
            (lambda count: count > 1) if goal == "reconstruction" else (lambda count: 1 / count)
        )
        expected = [
            sum(reward_for(viewers[target]) for target in camera_targets) for camera_targets in seen
        ]
        assert [camera.reward for camera in model.all_agents] == pytest.approx(expected)
        total_reward += sum(expected)
    assert total_reward > 0


def test_target_positions_match_the_plain_model():
    scene = make_dense_scene(0)
    scene["streams"] = [
        scene["streams"][0] | {"enters": side, "rate": 1}
        for side in ("north", "south", "west", "east")
    ]
    model, plain = scenarios.build(scene, learner="random"), PlainCameras(read_scene(scene))
    for _ in range(100):
        model.step(), plain.step()
    expected = sorted(
        (round(target.x, 6), round(target.y, 6)) for target in plain.agents_by_type[Target]
    )
    assert sorted(map(tuple, model.get_target_positions().round(6).tolist())) == expected


@pytest.mark.parametrize("goal", GOALS)
def test_static_cameras_receive_their_expected_reward(goal):
    model = scenarios.build(make_dense_scene(2), learner="static", goal=goal, steps=100_000)
    records = model.controller.pool.q_states
    records["planned_action"] = records["best_planned_action"] = model.rules.maximum.assignment
    scores = scenarios.run(model).scores
    assert scores["score"] == pytest.approx(1)
    assert scores["regret"] == pytest.approx(0, abs=0.01)


@settings(max_examples=15)
@example(62, "reconstruction")
@given(st.integers(0, 999), st.sampled_from(GOALS))
def test_the_optimum_is_the_best_of_all_joint_choices(seed, goal):
    model = scenarios.build(make_dense_scene(seed), goal=goal, steps=1)
    choices = np.array(list(itertools.product(range(6), repeat=4)))
    best = max(model.rules.compute_expected_total(model.masks, choice) for choice in choices)
    kind = "best fixed views" if goal == "novelty" else "exact"
    assert model.optimum() == (pytest.approx(best), kind)


def test_optimum_is_an_upper_bound_when_tables_exceed_the_limit(monkeypatch):
    exact = scenarios.build("city", steps=1).optimum()
    monkeypatch.setattr(rules, "MAX_TABLE_SIZE", 100)
    bound = scenarios.build("city", steps=1).optimum()
    assert (exact.kind, bound.kind) == ("exact", "upper bound")
    assert bound.value > exact.value


@given(st.integers(0, 999), st.sampled_from([9, 27, 1000]))
def test_elimination_brackets_the_maximum(seed, limit):
    rng = np.random.default_rng(seed)
    factors = [
        Factor(pair, rng.normal(size=(3, 3))) for pair in itertools.combinations(range(5), 2)
    ]
    best = max(
        sum(table[choice[a], choice[b]] for (a, b), table in factors)
        for choice in itertools.product(range(3), repeat=5)
    )
    bound, value, _ = maximise_sum(factors, [3] * 5, limit)
    assert value - 1e-9 <= best <= bound + 1e-9
    assert limit < 1000 or bound == pytest.approx(value)


@pytest.mark.parametrize("goal", GOALS)
def test_only_true_sources_change_a_reward(goal):
    def collect_rewards(changed):
        learners = {changed: "static"} if changed else {}
        log = scenarios.run(
            "scn3", goal=goal, learner="random", learners=learners, steps=20_000
        ).log
        return {agent.name: agent.reward for agent in log.agents}

    baseline = collect_rewards(None)
    altered = {
        (source, target)
        for source in baseline
        for target, reward in collect_rewards(source).items()
        if source != target and not np.array_equal(reward, baseline[target])
    }
    assert altered == {
        (edge.source, edge.target) for edge in scenarios.build("scn3", goal=goal).true_edges()
    }


def test_the_built_in_scenes_have_their_stated_optima_and_pairs():
    chain = {(f"cam{n}", f"cam{n + 1}") for n in range(1, 6)}
    for name, optimum, pairs in [("scn2", 14.8, {("cam1", "cam2")}), ("scn3", 102.4, chain)]:
        model = scenarios.build(name)
        assert model.optimum().value == pytest.approx(optimum)
        assert {
            (edge.source, edge.target) for edge in model.true_edges() if edge.source < edge.target
        } == pairs


def test_relative_moves_wrap_in_pan_and_clip_in_tilt_and_zoom():
    space = scenarios.build("scn2").space
    corner = space.encode_configuration({"pan": 0, "tilt": 0, "zoom": 12})
    assert space.action_count == 27
    assert space.decode_configuration(space.transitions[corner, 0]) == {
        "pan": 330,
        "tilt": 0,
        "zoom": 12,
    }
    assert space.decode_configuration(space.transitions[corner, 26]) == {
        "pan": 30,
        "tilt": 35,
        "zoom": 18,
    }
