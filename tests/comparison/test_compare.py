import json
import sys

import numba
import numpy as np
import pandas as pd
import pytest

from influence import InputError, measures
from influence_app import cli
from influence_app.comparison import budget, compare_log, compare_scenario, suite
from influence_app.comparison.suite import COMBINATIONS
from tests.pictures.samples import read_components, read_table

THREE_MEASURES = ["pearson", "spearman", "mutual_information"]


@pytest.fixture
def table():
    """A log in which `line` affects `<b>peak` linearly, and that affects `$rest$` without trend."""
    rng = np.random.default_rng(0)
    settings = rng.integers(3, size=(3, 400))
    rewards = rng.normal(size=(3, 400))
    rewards[1:] += settings[0], 3 * (settings[1] == 1)
    names = ["line", "<b>peak", "$rest$"]
    return pd.concat(
        pd.DataFrame({"step": range(400), "agent": name, "setting": setting, "gain": reward})
        for name, setting, reward in zip(names, settings, rewards, strict=True)
    )


@pytest.fixture
def command(monkeypatch, capsys):
    def invoke_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["influence", "compare", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        return exit_info.value.code, *capsys.readouterr()

    return invoke_command


def test_every_method_finds_the_box_given_enough_steps():
    rates = compare_scenario("box", sizes=[100, 6], runs=4, settings={"bystanders": 1})
    frame = rates.to_frame().set_index(["steps", "method"])
    assert rates.methods == ["calibrated", *measures.MEASURES, *COMBINATIONS]
    assert (frame.loc[100, "detection_rate"] == 1).all()
    assert (frame.loc[6, "detection_rate"] < 0.5).all()
    assert (frame["false_edges"] <= 1).all()
    assert (frame["seconds"] > 0).all()
    assert len(rates.plot(show="false_edges").lines) == 8
    assert len(rates.plot(combined=True).lines) == 4


def test_the_result_does_not_depend_on_the_number_of_threads(monkeypatch):
    frames = []
    for threads in (1, 3):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", threads)
        frame = compare_scenario("saw", measures=THREE_MEASURES, sizes=[12], runs=6).to_frame()
        frames.append(frame[["method", "detection_rate", "false_edges"]])
    pd.testing.assert_frame_equal(*frames)


def test_default_detector_is_twin_for_learning_agents():
    options = {"measures": "pearson", "sizes": [50], "runs": 1}
    assert compare_scenario("box", **options).settings["detector"] == "paper"
    learning = compare_scenario("box", settings={"learner": "independent"}, **options)
    assert learning.settings["detector"] == "twin"


def test_compare_log_shows_pairs_that_correlations_miss(table):
    def variance_of_means(x, y):
        return np.var([y[x == level].mean() for level in np.unique(x)])

    selected_measures = ["pearson", variance_of_means]
    result = compare_log(table, measures=selected_measures, reward="gain", max_lag=0)
    assert {(pair["source"], pair["target"]): pair["found_by"] for pair in result.pairs} == {
        ("line", "<b>peak"): ["calibrated", "pearson", "variance_of_means"],
        ("<b>peak", "$rest$"): ["calibrated", "variance_of_means"],
    }
    assert result.to_frame()["shared_with_calibrated"].tolist() == [2, 1, 2]


def test_large_system_is_sampled_with_a_note(table, monkeypatch):
    monkeypatch.setattr(budget, "WORK_BUDGET", 100)
    options = {"measures": "pearson", "reward": "gain"}
    for result in (compare_log(table, **options), compare_scenario("box", measures="pearson")):
        assert "--all" in result.notes[1]
    assert len(compare_log(table, everything=True, **options).settings["targets"]) == 3


def test_duplicate_measure_names_raise(table):
    with pytest.raises(InputError, match="unique name"):
        compare_log(table, measures=[lambda x, y: 0, lambda x, y: 1])


def test_the_command_prints_rows_and_writes_a_page(command, tmp_path):
    page = tmp_path / "page.html"
    flags = [
        "--measure",
        ",".join(THREE_MEASURES),
        "--steps",
        "20,40",
        "--runs",
        2,
        "--report",
        page,
    ]
    code, out, _ = command("box", *flags, "--set", "bystanders=1", "--json")
    assert code == 0
    assert len(json.loads(out)["rows"]) == 2 * 7
    html = page.read_text(encoding="utf-8")
    charts = [chart for data in read_components(html) if isinstance(data, list) for chart in data]
    assert len({chart["title"] for chart in charts}) == 6
    assert all(series["x"] == [20, 40] for chart in charts for series in chart["series"])
    assert 'class="conclusion">Use ' in html


def test_the_command_reads_a_log_and_escapes_names(command, table, tmp_path):
    log, page = tmp_path / "log.csv", tmp_path / "page.html"
    table.to_csv(log, index=False)
    code, out, _ = command(log, "--reward", "gain", "--measure", "mic", "--report", page)
    assert code == 0
    assert "<b>peak" in out
    html = page.read_text(encoding="utf-8")
    assert "<b>peak" not in html
    assert any("<b>peak" in row.values() for row in read_table(html, "Methods that find"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["bx"], "Did you mean 'box'"),
        (["absent.csv"], "absent.csv"),
        (["box", "--measure", "persons"], "Did you mean 'pearson'"),
        (["box", "--reward", "gain"], "--reward does not apply"),
        (["log.csv", "--runs", 3], "--runs does not apply"),
        (["box", "--steps", "ten"], "integers"),
        (["box", "--runs", 0], "runs is 0"),
        (["box", "--set", "steps=5"], "--steps"),
        (["box", "--detector", "monitor"], "paper, twin"),
        (["web"], "one agent"),
    ],
)
def test_bad_input_exits_with_its_cause(command, arguments, cause):
    code, _, err = command(*arguments)
    assert code == 2
    assert cause in err


def test_comparison_skips_scoring_and_checks_memory_first(monkeypatch):
    monkeypatch.delattr("scenarios.cameras.rules.Rules.maximum")
    assert compare_scenario("scn1", measures=["pearson"], sizes=[20], runs=1).rows
    monkeypatch.delattr(suite.MethodSuite, "warm_up")
    with pytest.raises(InputError, match="GB of memory"):
        compare_scenario("scn1", sizes=[10**12])
