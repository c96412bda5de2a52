"""Learners act on what is detected. benchmarks/learning.py has the figures over many seeds."""

import numpy as np
import pytest

import scenarios


def get_pairs(items):
    return {(item["source"], item["target"]) for item in items}


@pytest.mark.parametrize("detector", ["paper", "calibrated"])
def test_false_expansion_is_merged_and_true_one_is_kept(detector):
    model = scenarios.build("scn3", detector=detector, seed=5)
    model.expand_state("cam1", "pan", "cam4")
    model.expand_state("cam6", "pan", "cam5")
    run = scenarios.run(model)
    merges = [event for event in run.events if event["kind"] == "merge"]
    assert ("cam1", "cam4") in get_pairs(merges) - get_pairs(run.expansions)
    assert {"source": "cam6", "component": "pan", "target": "cam5", "step": 0} in run.expansions
    assert (
        max(event["step"] for event in merges) <= 80_000
    )  # none is caused by late, uninformative rounds
    assert run.scores["score"] > 0.93


def test_tables_stay_within_max_states():
    model = scenarios.run("scn1", steps=20_000, max_states=30).model
    assert 1 < max(len(camera.learner.table) for camera in model.all_agents) <= 30


def test_coordinated_recovers_after_camera_move():
    change = {"step": 6000, "kind": "move", "camera": "cam2", "x": 0.5, "y": 0}
    scene = scenarios.build("scn1").source()
    scene["cameras"][1]["x"], scene["cameras"][2]["x"] = 200, 12
    run = scenarios.run(scene, learner="coordinated", steps=31_000, changes=[change])
    assert ("cam2", "cam1") not in get_pairs(e for e in run.events if e["step"] <= 6000)
    assert run.scores["score"] > 0.95  # over the steps from 15,000 after the move
    assert run.scores["recoveries"][0]["steps_to_95"] <= 15_000


def test_coordinated_best_responds_to_static_agent():
    model = scenarios.build("scn2", learner="coordinated", learners={"cam2": "static"}, steps=6000)
    fixed = model.seats["configuration"][1]
    best = max(
        model.rules.compute_expected_total(model.masks, np.array([a, fixed, 0])) for a in range(72)
    )
    assert scenarios.run(model).curve["greedy"].iloc[-1] >= 0.9 * best > 0


def test_dynamic_restarts_exploration_only_after_reward_shift():
    def find_last_exploring_step(*changes):
        run = scenarios.run("scn1", steps=40_000, decay=8000, changes=changes)
        return np.flatnonzero(
            run.model.controller.history.get_entries()["epsilon"][:, 0] > 0.5
        ).max()

    assert find_last_exploring_step() < 8000
    assert (
        find_last_exploring_step({"step": 20_000, "kind": "shift", "stream": 1, "x": 9, "y": 0})
        > 20_000
    )


@pytest.mark.parametrize("order", ["nearest", "random"])
def test_budget_holds_per_round_and_covers_all_pairs(order):
    scheduler = scenarios.build(
        "city", cameras=9, budget=4, order=order, steps=1
    ).controller.scheduler
    analysed = set()
    for scheduler.round_count in range(8):
        pairs = scheduler.get_next_pairs()
        assert sorted(target for _, target in pairs) == sorted([*scheduler.pool.names] * 4)
        analysed |= pairs
    assert len(analysed) == 9 * 8


def test_nearest_sources_are_analysed_first():
    assert scenarios.build("scn3", budget=1).controller.scheduler.get_next_pairs() == {
        (f"cam{a}", f"cam{b}") for a, b in [(1, 2), (2, 1), (3, 4), (4, 3), (5, 6), (6, 5)]
    }


def test_sending_rewards_costs_less_but_cannot_condition():
    def detect_pairs(name, send):
        return scenarios.run(name, send=send, steps=400).graph.pairs()

    assert scenarios.build("scn3").controller.scheduler.count_values_sent() == {
        "configuration": 15,
        "reward": 5,
    }
    assert (
        detect_pairs("box", "reward")
        == detect_pairs("box", "configuration")
        == detect_pairs("saw", "configuration")
    )
    assert detect_pairs("box", "reward") != detect_pairs("saw", "reward") == set()


def test_steps_to_95_must_persist_and_regret_counts_every_step():
    evaluator = scenarios.build("box", steps=3000).evaluator  # 95% must persist for 500 steps
    ratios = [0.5, 0.96, 0.96, 0.9, *[0.95] * 8]
    evaluator.rows = [(250 * (n + 1), 2, 2 * ratio, 1.5) for n, ratio in enumerate(ratios)]
    assert evaluator.compute_metrics() == pytest.approx(
        {"score": 0.95, "steps_to_95": 1250, "regret": 0.25}
    )
