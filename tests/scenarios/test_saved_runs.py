import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import influence
import scenarios
from influence import InputError
from scenarios.runs import format1

FORMAT_1_DIRECTORIES = sorted((Path(__file__).parents[1] / "data" / "format-1").glob("*/"))


@pytest.fixture(scope="module")
def run():
    return scenarios.run("scn1", steps=2000)


@pytest.fixture
def saved(run, tmp_path):
    return run.save(tmp_path / "run", picture=False)


@pytest.mark.parametrize("directory", FORMAT_1_DIRECTORIES, ids=lambda directory: directory.name)
def test_format_1_run_opens_completely(directory):
    """Never regenerate these directories: they represent users' data."""
    loaded, manifest = (
        scenarios.load(directory),
        json.loads((directory / "manifest.json").read_text()),
    )
    assert loaded.summary == manifest["summary"]
    assert loaded.expansions == manifest["summary"]["expansions"]
    rewards = pd.read_parquet(directory / "log.parquet").groupby("agent")["reward"].sum()
    assert {a.name: np.nansum(a.reward) for a in loaded.log.agents} == pytest.approx({**rewards})
    pd.testing.assert_frame_equal(loaded.curve, pd.read_parquet(directory / "curve.parquet"))
    with np.load(directory / "state.npz") as arrays:
        for index, agent in enumerate(loaded.model.all_agents):
            if f"table.{index}" in arrays:
                np.testing.assert_array_equal(agent.learner.table, arrays[f"table.{index}"])


def test_saved_log_can_be_analysed(saved):
    assert influence.detect(saved / "log.parquet").pairs() == {("cam1", "cam2"), ("cam2", "cam1")}


def test_existing_directory_is_not_modified(run, saved):
    before = (saved / "manifest.json").read_bytes()
    for occupied in (saved, saved / "manifest.json", saved / "manifest.json" / "below"):
        with pytest.raises(InputError, match="output directory"):
            run.save(occupied)
    assert (saved / "manifest.json").read_bytes() == before


@pytest.mark.parametrize("name", ["manifest.json", "state.npz", "log.parquet", "curve.parquet"])
def test_truncated_or_missing_file_is_named(saved, name):
    (saved / name).write_bytes((saved / name).read_bytes()[:-20])
    with pytest.raises(InputError, match=name):
        scenarios.load(saved)
    (saved / name).unlink()
    with pytest.raises(InputError, match=name):
        scenarios.load(saved)


def test_newer_format_asks_for_upgrade(saved):
    (saved / "manifest.json").write_text(json.dumps({"format": format1.VERSION + 1}))
    with pytest.raises(InputError, match="Upgrade"):
        scenarios.load(saved)


def test_full_disk_leaves_no_files_and_allows_another_save(run, tmp_path):
    resource = pytest.importorskip("resource")
    run.summary  # noqa: B018 - detect first, so that only saving meets the limit
    previous = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, previous[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            run.save(tmp_path / "run")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous)
    assert not list(tmp_path.iterdir())
    assert scenarios.load(run.save(tmp_path / "run", picture=False)).steps == 2000


def test_kill_during_save_leaves_no_run(tmp_path):
    script = (
        "import os, scenarios.runs.storage\n"
        "scenarios.runs.storage.write_manifest = lambda *arguments: os._exit(9)\n"
        "scenarios.run('box', steps=20).save('run')"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 9
    assert [path.suffix for path in tmp_path.iterdir()] == [".partial"]


def test_ctrl_c_keeps_completed_steps(run, tmp_path):
    def send_interrupt(step_count, total):
        if step_count == 700:
            signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(scenarios.Interrupted) as interrupt:
            scenarios.run("scn1", steps=2000, progress=send_interrupt)
    finally:
        signal.signal(signal.SIGINT, previous)
    loaded = scenarios.load(interrupt.value.run.save(tmp_path / "run", picture=False))
    assert (loaded.summary["steps"], loaded.summary["cut_short"]) == (700, True)
    assert loaded.resume().summary == run.summary


def test_run_interrupted_mid_step_loads_but_does_not_resume(monkeypatch, tmp_path):
    def raise_interrupt(step_count):
        raise KeyboardInterrupt

    model = scenarios.build("scn1", steps=200)
    model.run(50)
    monkeypatch.setattr(model.controller, "end_chunk", raise_interrupt)
    with pytest.raises(scenarios.Interrupted) as interrupt:
        scenarios.run(model)
    loaded = scenarios.load(interrupt.value.run.save(tmp_path / "run", picture=False))
    assert loaded.steps == 50
    for stopped_run in (loaded, interrupt.value.run):
        with pytest.raises(InputError, match="second Ctrl-C"):
            stopped_run.resume()
