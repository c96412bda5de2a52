"""Cameras that join, fail and move at any step."""

import pytest

import scenarios
from influence import InputError
from influence_app.run_tables import get_metric_rows
from tests.scenarios.states import assert_same_state

SMALL_SHIFT = {"kind": "shift", "stream": 1, "x": 0.01, "y": 0}


def make_change(step, kind, camera="cam2", **position):
    return {"step": step, "kind": kind, "camera": camera, **position}


def get_decays(*changes):
    return (
        scenarios.build("scn1", steps=9000, changes=changes)
        .controller.pool.q_states["decay"]
        .tolist()
    )


def test_early_change_does_not_end_learning():
    run = scenarios.run("scn1", steps=16_000, changes=[SMALL_SHIFT | {"step": 50}])
    assert run.expansions
    assert run.summary["missed_pairs"] == 0


def test_exploration_schedule_fits_changes_and_arrivals():
    assert get_decays() == get_decays(SMALL_SHIFT | {"step": 50}) == [6000] * 3
    assert get_decays(SMALL_SHIFT | {"step": 7000}) == [4000] * 3
    assert get_decays(make_change(1000, "join", "new", x=2, y=2)) == [6000] * 3 + [5000]
    assert get_decays(make_change(8000, "join", "new", x=2, y=2)) == [5000] * 3 + [500]
    assert (
        get_decays(make_change(1000, "join", "new", x=2, y=2), make_change(1001, "fail"))[-1]
        == 5000
    )


def test_detection_continues_after_change_during_exploration():
    def count_rounds(*changes):
        return scenarios.run(
            "scn1", steps=1800, window=100, changes=changes
        ).model.controller.scheduler.round_count

    assert count_rounds(SMALL_SHIFT | {"step": 550}) > count_rounds()


@pytest.mark.parametrize("learner", ["dynamic", "coordinated"])
def test_failed_camera_can_rejoin(learner, tmp_path):
    changes = [make_change(300, "fail"), make_change(500, "join", x=1, y=0)]
    settings = {"learner": learner, "steps": 900, "changes": changes}
    run = scenarios.run("scn1", **settings)
    assert run.log.names == ("cam1", "cam2", "cam3")
    assert run.true_edges
    assert run.log["cam2"].reward[500:].sum() > 0
    stopped = scenarios.Run(scenarios.build("scn1", **settings)).resume(400)
    loaded = scenarios.load(stopped.save(tmp_path / "run", picture=False))
    assert_same_state(loaded.resume().model, run.model)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (make_change(5, "join", x=1, y=1), "joins while it is there"),
        (make_change(5, "move", x=9, y=9), "'cam2' stands inside"),
        (make_change(5, "join", "new", x=9, y=9), "'new' stands inside"),
    ],
)
def test_impossible_change_is_rejected(change, message):
    scene = scenarios.build("scn1").source() | {"pillars": [{"x": 9, "y": 9, "side": 2}]}
    with pytest.raises(InputError, match=message):
        scenarios.build(scene, changes=[change])


def test_metrics_report_unreached_change_and_budget():
    rows = dict(
        get_metric_rows(
            scenarios.run("scn1", steps=50, budget=1, changes=[make_change(99, "fail")])
        )
    )
    assert rows["changes that the run did not reach"] == "from step 99 on"
    assert rows["sources analysed per agent"] == "1 of 2 (budget)"


def test_removed_agent_has_no_true_edges():
    model = scenarios.build("box", steps=10)
    model.named["robot1"].remove()
    assert scenarios.run(model).true_edges == []


def test_scene_learner_keeps_scene_actions():
    scene = scenarios.build("scn1").source()
    scene["settings"] = {"learner": "hysteretic", "actions": "relative"}
    assert scenarios.build(scene).space.relative
