import gzip
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import influence
from influence import InputError, read_log
from influence.accuracy import compute_accuracy
from influence.sources import limits
from tests.sources.samples import assert_same, long_table, make_wide_table

LOGS = Path(__file__).parents[1] / "data" / "logs"
CSV = long_table().to_csv(index=False)
LINES = CSV.splitlines()
SEMICOLONS = long_table().to_csv(index=False, sep=";", decimal=",")


def write_and_read(directory, content, name="log.csv", **options):
    path = directory / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_log(path, **options)


@pytest.mark.parametrize("table", [long_table(), make_wide_table()], ids=["long", "wide"])
@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.csv", lambda table, path: table.to_csv(path)),
        ("a.CSV.gz", lambda table, path: table.to_csv(path, index=False)),
        ("a.tsv", lambda table, path: table.to_csv(path, sep="\t", index=False)),
        ("a.parquet", lambda table, path: table.set_index("step").to_parquet(path)),
        ("a.xlsx", lambda table, path: table.to_excel(path, startrow=2, startcol=1, index=False)),
        ("a.jsonl", lambda table, path: table.to_json(path, orient="records", lines=True)),
    ],
)
def test_every_format_gives_the_same_log(tmp_path, table, name, write):
    directory = tmp_path / "seed=1 [copy]"
    directory.mkdir()
    write(table.sample(frac=1, random_state=0), directory / name)
    assert_same(read_log(directory / name), read_log(long_table()))


@pytest.mark.parametrize(
    "content",
    [
        CSV.encode("utf-8-sig"),
        "\r\n".join(LINES[:9]) + "\n" + "\n".join(LINES[9:]),
        "Cameras\n\nExported,today\n" + CSV,
        "Cameras,,,,\n,,,,\n" + CSV + ",,,,\n  \n",
        "sep=;\n" + SEMICOLONS,
        re.sub(r";1(\d{3}),", r";1.\1,", SEMICOLONS),
        re.sub(r",1(\d{3}\.\d+)", r',"1,\1"', CSV),
        CSV.replace(",", " , ").replace("\n", ",\n"),
        CSV.replace("-", "\N{MINUS SIGN}"),
        CSV.replace("step,agent", "STEP,Agent ID"),
    ],
    ids=range(10),
)
def test_csv_dialects_give_the_same_log(tmp_path, content):
    assert_same(write_and_read(tmp_path, content), read_log(long_table()))


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.jsonl"])
@pytest.mark.parametrize(
    ("encoding", "agent"),
    [("cp1252", "Hélène €"), ("cp1251", "Камера"), ("utf-16", "é"), ("utf-16-be", "é")],
)
def test_common_encodings_need_no_option(tmp_path, name, encoding, agent):
    table = long_table().replace("cam1", agent)
    text = table.to_csv() if "csv" in name else table.to_json(orient="records", force_ascii=False)
    content = gzip.compress(text.encode(encoding)) if ".gz" in name else text.encode(encoding)
    log = write_and_read(tmp_path, content, name)
    assert_same(log, read_log(table))
    assert ("(encoding)" in log.columns) == encoding.startswith("cp")


def test_encoding_option_takes_any_codec(tmp_path):
    content = CSV.replace("cam1,", "カメラ,").encode("shift_jis")
    assert "カメラ" in write_and_read(tmp_path, content, encoding="shift_jis").names
    assert len(write_and_read(tmp_path, content, encoding="latin-1")) == 40
    for encoding in ("utf-8", "utf-16", "hex", "unknown"):
        with pytest.raises(InputError, match="--encoding"):
            write_and_read(tmp_path, content, encoding=encoding)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "empty"),
        ("a.csv", LINES[0], "no rows"),
        ("a.csv", CSV + "40,cam1,0,low,1,5\n", "row 121 .* more cells"),
        ("a.csv", CSV + "40,cam1,about 45,low,1\n", "'pan' holds 'about 45' in data row 121"),
        ("a.csv", CSV + "40,cam1,0,Low,1\n", "'Low' in data row 121, and 'low'"),
        ("a.csv", CSV + "40,cam1,0,low,inf\n", "infinite"),
        ("a.csv", CSV + "Total,,,,17\n", "reads: Total, 17"),
        ("a.csv", CSV + LINES[1] + "1", "rows 1 and 121 are duplicates.*'reward'.*--episode"),
        ("a.csv", CSV.replace("mode", "pan"), "2 columns are called 'pan'"),
        ("a.csv.gz", gzip.compress(CSV.encode())[:-99], "cannot be read"),
        ("a.parquet", CSV, "as Parquet"),
        ("a.xlsx", CSV, "as a workbook"),
        ("a.jsonl", CSV, "as JSON Lines"),
        ("a.npz", CSV, "as npz"),
        ("a.txt", CSV.replace(",", " ") + "40 cam1 0\n", "Line 122 does not have one cell per"),
    ],
    ids=range(15),
)
def test_malformed_files_are_rejected(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        write_and_read(tmp_path, content, name)


def test_ambiguous_decimal_separator_requires_the_decimal_option(tmp_path):
    content = "step;a.x;b.x;a.reward;b.reward\n0;0;1;1,250;2\n1;1;1;2,500;3\n"
    with pytest.raises(InputError, match="--decimal"):
        write_and_read(tmp_path, content)
    assert write_and_read(tmp_path, content, decimal=",")["a"].reward.tolist() == [1.25, 2.5]
    assert write_and_read(tmp_path, content, decimal=".")["a"].reward.tolist() == [1250, 2500]


def test_a_workbook_with_two_tables_needs_a_sheet(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as workbook:
        pd.DataFrame({"notes": ["none"]}).to_excel(workbook, sheet_name="notes")
        long_table(20).to_excel(workbook, sheet_name="short")
        long_table().to_excel(workbook, sheet_name="full")
    with pytest.raises(InputError, match=r"'short' and sheet 'full'.*--sheet"):
        read_log(tmp_path / "a.xlsx")
    assert len(read_log(tmp_path / "a.xlsx", sheet="full")) == 40


def test_nested_json_lines(tmp_path):
    rows = [
        {
            "t": t,
            "actions": {"a": [t % 2, t % 3], "b": "xy"[t % 2]},
            "rewards": {"a": 1, "b": t % 3},
        }
        for t in range(6)
    ]
    log = write_and_read(tmp_path, "\n".join(map(json.dumps, rows)), "a.jsonl")
    assert [component.name for component in log["a"].components] == ["actions[0]", "actions[1]"]
    assert log["b"].components[0].levels == ("x", "y")
    np.testing.assert_array_equal(log["b"].reward, [0, 1, 2, 0, 1, 2])


@pytest.mark.parametrize("prefix", ["", "plan."])
def test_json_keys_may_differ_only_in_case(tmp_path, prefix):
    records = long_table().rename(columns={"pan": "v", "mode": "V"}).to_dict("records")
    if prefix:
        records = [{"plan": {"v": row.pop("v"), "V": row.pop("V")}} | row for row in records]
    expected = long_table().rename(columns={"pan": f"{prefix}v", "mode": f"{prefix}V"})
    log = write_and_read(tmp_path, "\n".join(map(json.dumps, records)), "a.jsonl")
    assert_same(log, read_log(expected))


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_row_limit_is_enforced(tmp_path, monkeypatch, name):
    getattr(long_table(), f"to_{name[2:]}")(tmp_path / name)
    monkeypatch.setattr(limits, "MAX_ROWS", 100)
    with pytest.raises(InputError, match="more than 100 rows"):
        read_log(tmp_path / name)


@pytest.mark.parametrize("name", ["mesa_pd_datacollector.csv", "mesa_pd_batch_run.csv"])
def test_mesa_logs_require_only_the_cumulative_option(name):
    with pytest.raises(InputError, match=r"'score'.*--cumulative"):
        read_log(LOGS / name)
    log = read_log(LOGS / name, cumulative=True)
    assert log.names == tuple(range(1, 26))
    assert {component.name for agent in log.agents for component in agent.components} == {"move"}
    assert np.array_equal(np.isnan(log[1].reward), log.step == 0)
    payoffs = {round(n * payoff, 1) for n in range(9) for payoff in (1, 1.6)}
    assert {value for agent in log.agents for value in agent.reward[log.step > 0]} <= payoffs


def test_the_adversary_log_needs_no_flag():
    name = "mpe_adversary_two_copies.csv"
    edges = json.loads((LOGS / "truth.json").read_text())["logs"][name]["true_edges"]
    graph = influence.detect(LOGS / name)
    accuracy = compute_accuracy(graph.pairs(), {(edge["source"], edge["target"]) for edge in edges})
    assert accuracy.found >= 7
    assert accuracy.false <= 1
    assert graph.columns["episode"] == "episode"
