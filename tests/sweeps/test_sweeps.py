import errno
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pandas as pd
import pytest

import scenarios
from influence import InputError
from influence_app.sweeps import sweep, workers
from influence_app.sweeps.plan import read_plan
from influence_app.sweeps.task import Task
from scenarios.cameras.scene import BUILT_IN

BIN = Path(sys.executable).parent
PLAN = """
scenarios = ["box", "scene.toml"]
learners = ["independent"]
seeds = 5

[settings]
steps = 600

[parameters]
epsilon = [0.5, 1, 7]
"""


def write_plan(directory, text=PLAN):
    (directory / "scene.toml").write_text((BUILT_IN / "scn1.toml").read_text())
    (directory / "scenarios.py").write_text("raise SystemExit('a module of the user')")
    (directory / "plan.toml").write_text(text)
    return directory / "plan.toml"


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return sweep(write_plan(tmp_path_factory.mktemp("reference")), jobs=1)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def start_process(stack, directory, program, *arguments):
    """Start a process group that `stack` kills on exit, and return a function that kills it."""
    redirects = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    child = subprocess.Popen(
        [BIN / program, *arguments], cwd=directory, process_group=0, **redirects
    )

    def kill_process():
        if child.poll() is None:
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()

    stack.callback(kill_process)
    return kill_process


def test_table_has_a_row_per_run_including_failures(reference):
    runs = pd.read_parquet(reference.path)
    assert runs[["scenario", "epsilon", "seed"]].to_numpy().tolist() == [
        list(combination)
        for combination in itertools.product(["box", "scene.toml"], [0.5, 1, 7], range(5))
    ]
    assert runs["error"].notna().tolist() == (runs["epsilon"] == 7).tolist()
    assert "epsilon is 7" in runs["error"].iloc[-1]
    single_run = scenarios.run("scn1", learner="independent", steps=600, epsilon=0.5, seed=3)
    assert runs["score"][18] == single_run.scores["score"]
    scores = reference.summary.query("figure == 'score'")
    assert scores["runs"].tolist() == [5] * 4
    assert scores["mean"].iloc[0] == pytest.approx(runs["score"][:5].mean())


def test_a_killed_sweep_resumes(tmp_path, reference):
    write_plan(tmp_path)
    command = ("sweep", "plan.toml", "--jobs", "2", "--json")
    with ExitStack() as stack:
        start_process(stack, tmp_path, "influence", *command)
        wait_until(lambda: len(list(tmp_path.glob("*/finished/*.json"))) >= 3)
    corrupted, *kept = tmp_path.glob("*/finished/*.json")
    corrupted.write_text('{"score"')
    process = subprocess.run([BIN / "influence", *command], cwd=tmp_path, capture_output=True)
    printed = json.loads(process.stdout)
    assert (process.returncode, printed["failed"], printed["reused"]) == (1, 10, len(kept))
    assert len(printed["runs"]) == 30
    assert (tmp_path / printed["path"]).read_bytes() == reference.path.read_bytes()


def test_finished_runs_survive_a_full_disk(tmp_path, reference, monkeypatch):
    plan, writes = write_plan(tmp_path), itertools.count()

    def fail_after_17_writes(_):
        if next(writes) >= 17:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_after_17_writes)
        with pytest.raises(InputError, match=r"No space left.*same command"):
            sweep(plan, jobs=1)
    resumed = sweep(plan, jobs=1)
    assert resumed.reused == 17
    pd.testing.assert_frame_equal(resumed.runs, reference.runs)


def test_worker_crash_fails_only_its_own_run():
    class ExitsOnUnpickling:
        def __reduce__(self):
            return os._exit, (1,)

    settings = [{"seed": ExitsOnUnpickling() if seed == 1 else seed} for seed in range(5)]
    tasks = [Task({}, "box", task_settings, {}, "0") for task_settings in settings]
    results = list(workers.run_locally(tasks, 2))
    assert sorted(key for key, _ in results) == sorted(task.key for task in tasks)
    assert [key for key, result in results if "killed" in result["error"]] == [tasks[1].key]
    assert sum("Install 0." in result["error"] for _, result in results) == 4


def test_a_cluster_that_loses_a_worker_gives_the_same_table(tmp_path, reference):
    from distributed import Client

    plan, scheduler_file = write_plan(tmp_path), tmp_path / "scheduler.json"
    loopback_options = (
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    )
    loopback_options += ("--scheduler-file", scheduler_file)
    with ExitStack() as stack:
        start_process(stack, tmp_path, "dask", "scheduler", "--port", "0", *loopback_options)
        worker = (
            "dask",
            "worker",
            "--nthreads",
            "1",
            "--local-directory",
            "work",
            *loopback_options,
        )
        kill_worker, _ = (start_process(stack, tmp_path, *worker) for _ in range(2))
        with Client(
            scheduler_file=str(scheduler_file), timeout=120, set_as_default=False
        ) as client:
            client.wait_for_workers(2, timeout=120)
            address = client.scheduler.address
        result = sweep(
            plan, scheduler=address, progress=lambda done, _: done == 3 and kill_worker()
        )
    assert result.path.read_bytes() == reference.path.read_bytes()


def test_unreachable_scheduler_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "_CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="No Dask scheduler answers"):
            sweep(
                write_plan(tmp_path), scheduler=f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}"
            )


def test_task_keys_change_only_with_the_task(tmp_path):
    def read_keys():
        return [task.key for task in read_plan(tmp_path / "plan.toml")]

    write_plan(tmp_path)
    before = read_keys()
    write_plan(tmp_path, PLAN.replace("seeds = 5", "seeds = 6"))
    assert set(before) < set(read_keys())
    scene = tmp_path / "scene.toml"
    scene.write_text(scene.read_text().replace("cam1", "first"))
    assert set(before) & set(read_keys()) == set(before[:15])


def test_measures_and_nested_parameters(tmp_path):
    text = 'scenarios = "box"\nmeasures = ["calibrated", "mic"]\n'
    text += '[parameters]\nlearners.robot1 = "static"'
    common_settings = {"learners": {"robot1": "static"}, "seed": 0}
    assert [task.settings for task in read_plan(write_plan(tmp_path, text))] == [
        common_settings | {"detector": "calibrated"},
        common_settings | {"measure": "mic"},
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scenarios = [", "cannot be read"),
        ("seeds = 3", "no scenarios"),
        ('scenario = ["box"]', "Did you mean 'scenarios'"),
        ('scenarios = ["box"]\n[settings]\nseeds = 3', "above the first table"),
        ('scenarios = ["box"]\nseeds = [1, 1]', "twice"),
        ('scenarios = ["box"]\nseeds = 1.5', "integers"),
        ('scenarios = ["box"]\nseeds = 10_000_000_000', "the limit"),
        ('scenarios = ["absent.toml"]', "absent.toml cannot be read"),
    ],
)
def test_invalid_plans_raise(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        sweep(write_plan(tmp_path, text))


def test_unrelated_output_directory_is_rejected(tmp_path):
    with pytest.raises(InputError, match="other than a sweep"):
        sweep(write_plan(tmp_path), out=tmp_path)
