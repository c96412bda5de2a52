import csv
import io
import json
import sys

import networkx as nx
import numpy as np
import pytest

import influence
from influence import Edge, InfluenceGraph, InputError, Interaction, Undecided
from influence_app.cli import main
from tests.sources.samples import PAIRS, long_table

NAMES = ("=1+1", "<b>x</b>", "\x1b[31m", -4)
GRAPH = InfluenceGraph(
    NAMES,
    (
        Edge(NAMES[0], "@pan", NAMES[1], np.int64(1), np.float64(-0.5), 0.01, np.True_),
        Edge(NAMES[0], "zoom", NAMES[1], 0, 2.0, via="stock", lag_end=np.int64(7)),
        Edge(-4, "zoom", NAMES[2], 0, 2.0, moderator="load", relation="near"),
    ),
    (Undecided(NAMES[1], None, "untestable", "It never changes."),),
    interactions=(Interaction((NAMES[0], -4), NAMES[2], np.float32(0.5), 0.001),),
)


def test_networkx_has_every_agent_and_edge():
    network = GRAPH.to_networkx()
    assert (tuple(network), network.number_of_edges()) == (NAMES, 3)
    assert network[NAMES[0]][NAMES[1]]["@pan"]["strength"] == -0.5


def test_saved_graphs_read_back(tmp_path):
    for suffix in ("json", "graphml", "csv"):
        GRAPH.save(tmp_path / f"g.{suffix}")
    assert InfluenceGraph.from_dict(json.loads((tmp_path / "g.json").read_text())) == GRAPH
    network = nx.read_graphml(tmp_path / "g.graphml")
    assert [coupled for *_, coupled in network.edges(data="coupled")] == [True, False, False]
    assert '<data key="coupled">true<' in (tmp_path / "g.graphml").read_text()
    rows = list(csv.reader((tmp_path / "g.csv").read_text().splitlines()))
    assert rows[1][:7] == ["'=1+1", "'@pan", "<b>x</b>", "1", "-0.5", "0.01", "True"]
    assert len(list(tmp_path.iterdir())) == 3


def test_optional_fields_and_interactions_are_exported_and_printed():
    frame = GRAPH.to_frame()
    assert list(frame.loc[1, ["via", "lag_end"]]) == ["stock", 7]
    assert list(frame.loc[2, ["moderator", "relation", "interacts_with"]]) == [
        "load",
        "near",
        NAMES[0],
    ]
    assert GRAPH.to_networkx()[-4][NAMES[2]]["zoom"]["interacts_with"] == NAMES[0]
    for text in ("0 to 7", "via stock", "depends on load, when near", "Interactions"):
        assert text in repr(GRAPH)


def test_displays_escape_names_and_mark_coupled_edges():
    assert "\x1b" not in repr(GRAPH)
    assert "<b>x" not in GRAPH._repr_html_()
    assert "coupled</td>" in GRAPH._repr_html_()
    assert "0.01     coupled" in repr(GRAPH)
    assert repr(InfluenceGraph(NAMES)) == "InfluenceGraph: 0 edges among 4 agents, 0 undecided"


@pytest.fixture
def log(tmp_path):
    long_table(200).rename(columns={"reward": "gain"}).to_csv(tmp_path / "log.csv", index=False)
    return tmp_path / "log.csv"


@pytest.fixture
def command(monkeypatch, capsys):
    def invoke_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["influence", "detect", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return invoke_command


def test_the_command_prints_json_or_tables(command, log):
    flags = ("--reward", "gain", "--config", "pan", "--config", "mode", "--no-cumulative")
    code, out, _ = command(log, *flags, "--json", "--out", log.with_suffix(".json"))
    result = json.loads(out)
    assert (code, result["undecided"], result["columns"]["gain"]) == (0, [], "reward")
    assert {(edge["source"], edge["target"]) for edge in result["edges"]} == PAIRS
    assert json.loads(log.with_suffix(".json").read_text()) == result
    assert "component (nominal)" in command(log, *flags)[1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ((), "--reward"),
        (("--set", "factor=2"), "option of the calibrated detector 'factor'"),
        (("--out", "graph.xyz"), ".graphml"),
    ],
)
def test_invalid_input_exits_with_code_2(command, log, flags, message):
    code, out, error = command(log, *flags)
    assert (code, out) == (2, "")
    assert message in error


def test_names_print_on_an_ascii_terminal(command, log, monkeypatch):
    log.write_text(log.read_text().replace("cam2", "café"), encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert command(log, "--reward", "gain")[0] == 0
    terminal.flush()
    assert rb"caf\xe9" in terminal.buffer.getvalue()


def test_the_log_is_never_overwritten(command, log):
    before = log.read_bytes()
    assert command(log, "--reward", "gain", "--out", log)[0] == 2
    with pytest.raises(InputError, match="not a saved graph"):
        influence.detect(influence.read_log(log, reward="gain")).save(log)
    assert log.read_bytes() == before


@pytest.mark.parametrize("suffix", ["json", "graphml", "csv"])
@pytest.mark.parametrize("agents", [(), (1, 2), ("a", "b")])
def test_saving_replaces_a_saved_graph_and_nothing_else(tmp_path, suffix, agents):
    path, graph = tmp_path / f"graph.{suffix}", influence.InfluenceGraph(agents)
    graph.save(path)
    graph.save(path)
    path.write_text(user_content := json.dumps({"agents": agents, "steps": 5}, indent=2))
    with pytest.raises(InputError, match="not a saved graph"):
        graph.save(path)
    assert path.read_text() == user_content
