import errno
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import scenarios
from influence import detect
from influence_app.cli import main


@pytest.fixture
def influence(monkeypatch, capsys, tmp_path):
    """Run the command in an empty directory, and return (exit code, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)

    def invoke_command(command_line):
        monkeypatch.setattr(sys, "argv", ["influence", *command_line.split()])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return invoke_command


def test_run_prints_only_json_that_matches_the_saved_run(influence):
    options = "--steps 3000 --set learners.cam3=static --out a --json"
    code, output, messages = influence(f"run scn1 {options}")
    result = json.loads(output)
    assert code == 0
    assert f"{Path('a', 'run.png')} shows the network" in messages
    assert {"edges", "true_edges", "expansions", "score", "steps_to_95", "regret"} <= result.keys()
    assert result == scenarios.load("a").summary | {"path": "a"}


def test_run_shows_detected_edges_beside_true_ones(influence):
    _, output, messages = influence("run saw --steps 200")
    assert "2 found, 0 missed, 0 false" in output
    assert not re.search(r"\[([-.\d]+), \1\]", output)  # the rewards have no noise
    assert "--out DIR to save the run and its picture, run.png" in messages


def test_list_does_not_import_mesa():
    script = "from influence_app.commands.listing import list_names; list_names(); import sys\n"
    script += "assert 'mesa' not in sys.modules; import scenarios\n"
    script += "assert scenarios.robots.Robot is scenarios.Robot and 'run' in dir(scenarios)"
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)


def test_list_includes_every_category(influence):
    names = json.loads(influence("list --json")[1])
    assert {"scn3", "city", "web-cluster"} <= names["scenarios"].keys()
    assert {"dynamic", "coordinated", "ucb1"} <= names["learners"].keys()
    assert len(names["measures"]) == 7
    assert "goal" in [setting["key"] for setting in names["settings"]]


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("run scn9", "Did you mean"),
        ("run box --set stepz=3", "Did you mean 'steps'"),
        ("run box --set steps", "KEY=VALUE"),
        ("run box --cameras 3", "Remove it, or run city"),
        ("run scn1 --set camera=3", "Remove it."),
        ("run web --set name=3", "not a setting"),
        ("run scn1 --detector monitor --set configurations=continuous", "needs the probability"),
        ("run box --out ..", "is taken"),
        ("run city --cameras 5000000", "GB"),
    ],
)
def test_bad_input_exits_with_2_and_one_message(influence, command_line, message):
    code, output, messages = influence(command_line)
    lines = [line for line in messages.splitlines() if not line.startswith("Compiling.")]
    assert (code, output, len(lines)) == (2, "", 1)
    assert message in messages


def test_ctrl_c_saves_the_run_as_cut_short(influence, monkeypatch, tmp_path):
    advance = scenarios.RobotModel.advance_world

    def advance_and_interrupt(model):
        advance(model)
        if model.step_index == 49:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(scenarios.RobotModel, "advance_world", advance_and_interrupt)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        code, output, _ = influence("run box")
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert code == 130
    assert "50 steps, cut short" in output
    assert scenarios.load(*tmp_path.iterdir()).steps == 50


def test_a_full_disk_still_shows_the_results(influence, monkeypatch, tmp_path):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "library-specific message")

    monkeypatch.setattr(scenarios.runs.storage, "write_arrays", raise_disk_full)
    code, output, messages = influence("run saw --steps 200 --out a --json")
    assert (code, json.loads(output)["found_pairs"]) == (2, 2)
    assert "a cannot be written: No space left" in messages
    assert not list(tmp_path.iterdir())


def test_cli_module_imports_no_slow_library():
    script = "import sys, influence_app.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "numba", "mesa", "pandas", "matplotlib"} & set(loaded)


def test_output_directory_created_during_the_run_is_not_overwritten(
    influence, monkeypatch, tmp_path
):
    def occupy_directory(_):
        (tmp_path / "a").mkdir(exist_ok=True)
        (tmp_path / "a" / "other-file").touch()

    monkeypatch.setattr(scenarios.RobotModel, "advance_world", occupy_directory)
    code, output, _ = influence("run box --steps 5 --out a --json")
    assert (code, scenarios.load(json.loads(output)["path"]).steps) == (0, 5)
    assert [path.name for path in (tmp_path / "a").iterdir()] == ["other-file"]


def test_detect_takes_a_saved_run_with_its_probabilities(influence):
    influence("run scn1 --steps 2000 --out a")
    expected_edges = detect(scenarios.load("a").log).to_dict()["edges"]
    assert expected_edges
    assert json.loads(influence("detect a --json")[1])["edges"] == expected_edges
    assert influence("detect a --report a.html")[0] == 0
    assert influence("compare a --measure pearson")[0] == 0


@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGHUP"])
def test_termination_saves_a_run_that_the_command_resumes(influence, monkeypatch, signal_name):
    expected = json.loads(influence("run box --steps 200 --json")[1])
    advance = scenarios.RobotModel.advance_world

    def advance_and_terminate(model):
        advance(model)
        if model.step_index == 49:
            monkeypatch.setattr(scenarios.RobotModel, "advance_world", advance)
            for _ in range(2):  # schedulers repeat the signal
                signal.raise_signal(getattr(signal, signal_name))

    monkeypatch.setattr(scenarios.RobotModel, "advance_world", advance_and_terminate)
    assert influence("run box --steps 200 --out a")[0] == 130
    assert scenarios.load("a").steps == 50
    assert "influence resume a" in influence("run a")[2]
    assert json.loads(influence("resume a --out b --json")[1]) == expected | {"path": "b"}
    assert "Give --steps" in influence("resume b")[2]
    assert influence("resume b --steps 5")[0] == 0
    assert scenarios.load("b-resumed").steps == 205


FACTORIES = """
import enum
from mesa.examples.advanced.pd_grid.model import PdGrid
from scenarios.environment import parallel_env

print("imported")

def make_env():
    return parallel_env("saw", steps=1000), {"encode_observation": lambda observation: None}

def make_model():
    return PdGrid(3, 3, rng=0)

def make_failing_model():
    model, moves = PdGrid(3, 3, rng=0), list(enum.Enum("Move", "C D"))
    model.step = lambda: calls.append(1)
    calls = []
    return model, {"config": {"move": moves}, "reward": lambda agent: 1 if len(calls) < 9 else None}

def make_nothing():
    return 3

def raise_error():
    return {}["key"]
"""


def test_run_trains_on_own_environment_and_loads_without_its_code(influence, tmp_path):
    (tmp_path / "systems.py").write_text(FACTORIES)
    summary = json.loads(influence("run systems.py:make_env --steps 800 --out a --json")[1])
    (tmp_path / "systems.py").unlink()
    loaded = scenarios.load("a")
    assert summary == loaded.summary | {"path": "a"}
    assert loaded.graph.pairs() == {("robot1", "robot2"), ("robot2", "robot1")}
    assert summary["final_reward"] > 1.7 > 1.3 > summary["initial_reward"]
    assert detect("a/log.parquet").pairs() == loaded.graph.pairs()
    assert "MultiAgentController.load" in influence("resume a")[2]


def test_run_trains_on_own_mesa_model(influence, tmp_path):
    (tmp_path / "systems.py").write_text(FACTORIES)
    options = '--set config.move=["C","D"] --set reward=score --steps 300'
    code, output, _ = influence(f"run systems.py:make_model {options} --learner independent")
    assert code == 0
    assert "among 9 agents" in output


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("missing.py:make_env", "missing.py does not exist"),
        ("systems.py", "as in systems.py:make_env"),
        ("systems.py:make_emv", "Did you mean 'make_env'"),
        ("systems.py:make_nothing", "returned 3"),
        ("systems.py:raise_error", "KeyError: 'key' ("),
        ("systems.py:make_model", "--set 'config.move="),
        ("no_such_package:make_env", "No module named"),
    ],
)
def test_invalid_factory_gives_one_message(influence, tmp_path, reference, message):
    (tmp_path / "systems.py").write_text(FACTORIES)
    code, output, messages = influence(f"run {reference}")
    assert (code, output) == (2, "")
    assert message in messages.splitlines()[-1]


def test_steps_before_a_systems_error_are_saved_even_with_enum_levels(influence, tmp_path):
    (tmp_path / "systems.py").write_text(FACTORIES)
    code, _, messages = influence("run systems.py:make_failing_model --out a")
    assert (code, "is None" in messages) == (2, True)
    log = scenarios.load("a").log
    assert (len(log), log[1].components[0].levels) == (8, ("Move.C", "Move.D"))
