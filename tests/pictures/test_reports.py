import json
import re

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import scenarios
from influence import InputError
from influence_app.cli import app
from influence_app.reports.replay import build_animation, cameras, player
from influence_app.reports.replay.animation import ADOPTED, DETECTED, EXPANDED, MERGED
from tests.pictures.samples import get_camera_run, get_cluster_run, make_saw_table, read_table


def invoke_command(*arguments) -> str:
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False).stdout


@pytest.fixture
def box(tmp_path):
    return scenarios.run("box").save(tmp_path / "box", picture=False)


def test_report_is_self_contained_and_replaces_only_reports(box):
    for _ in range(2):
        assert json.loads(invoke_command("report", box, "--json")) == {
            "path": str(box / "report.html")
        }
    page = (box / "report.html").read_text(encoding="utf-8")
    pairs = {(row["source"], row["target"]) for row in read_table(page, "Effects")}
    assert pairs == {("robot1", "robot2"), ("robot2", "robot1")}
    assert len(page) < 1_000_000
    assert not re.search(r"""(src|href)="(?!#|data:)|url\((?!#)""", page)
    (box / "report.html").write_text("user data")
    with pytest.raises(InputError, match="not a report"):
        invoke_command("report", box)
    assert (box / "report.html").read_text() == "user data"


@pytest.mark.parametrize(("name", "message"), [("a.gif", "neither"), ("a.png", r"ends in \.gif")])
def test_invalid_gif_request_writes_nothing(box, name, message):
    with pytest.raises(InputError, match=message):
        invoke_command("report", box, "--gif", box / name)
    assert not {name, "report.html"} & {path.name for path in box.iterdir()}


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize("get_run", [get_camera_run, get_cluster_run])
def test_gif_has_many_frames_and_is_small(tmp_path, get_run):
    directory = get_run().save(tmp_path / "run", picture=False)
    invoke_command("report", directory, "--gif", tmp_path / "a.gif")
    with Image.open(tmp_path / "a.gif") as gif:
        assert gif.n_frames > 50
    assert (tmp_path / "a.gif").stat().st_size < 1_000_000


def test_detect_report_gives_the_same_graph_and_never_overwrites_the_log(tmp_path):
    log, page = tmp_path / "log.csv", tmp_path / "a.html"
    make_saw_table().to_csv(log, index=False)
    assert invoke_command("detect", log, "--json", "--report", page) == invoke_command(
        "detect", log, "--json"
    )
    assert "a&#x27;s move changes b&#x27;s reward" in page.read_text(encoding="utf-8")
    with pytest.raises(InputError, match="not a report"):
        invoke_command("detect", log, "--report", log)


@pytest.mark.parametrize("settings", [None, {"goal": "coverage", "configurations": "continuous"}])
def test_resimulation_reproduces_the_logged_rewards(settings):
    run = (
        scenarios.run("scn2", learner="random", steps=300, **settings)
        if settings
        else get_camera_run()
    )
    resimulation, reward_sum = cameras.Resimulation(run.model), 0
    for step in range(0, run.steps, 7):
        resimulation.replay_step(step)
        logged = np.nan_to_num([agent.reward[step] for agent in run.log.agents])
        assert resimulation.world.seats["reward"].tolist() == logged.tolist()
        reward_sum += logged.sum()
    assert reward_sum > 0


def test_animation_shows_each_event_at_its_step():
    animation = build_animation(get_camera_run(), 480)
    codes = dict(zip(animation.steps.tolist(), animation.links[:, 0], strict=True))
    expected_codes = {0: 0, 100: EXPANDED, 107: ADOPTED, 300: MERGED, 307: 0, 3999: DETECTED}
    assert {step: codes[step] for step in expected_codes} == expected_codes
    changed = animation.steps[1:][np.diff(animation.geometry_indices) > 0]
    assert changed.tolist() == [1000, 1100, 1200]
    assert np.array_equal(animation.footprint_indices[:, 5] < 0, animation.steps >= 1100)
    assert animation.steps[-1] == 3999


def test_animation_drops_frames_to_meet_the_size_limit(monkeypatch):
    monkeypatch.setattr(cameras, "MAX_ANIMATION_BYTES", 80_000)
    animation = build_animation(get_camera_run(), 480)
    assert 16 < len(animation.steps) < 200
    assert len(json.dumps(player.encode_animation(animation))) < 1.5 * 80_000


def test_node_animation_matches_the_history():
    animation, history = build_animation(get_cluster_run(), 480), get_cluster_run().model.history()
    arms = ["–" if np.isnan(servers) else f"{servers:.0f}" for servers in history["servers"]]
    assert [animation.arms[arm] for arm in animation.arm_indices.ravel()] == arms
    assert animation.loads.ravel() * animation.peak / 100 == pytest.approx(history["rate"], abs=0.5)
    assert animation.captions[-1].endswith("context B")
