"""Agent and time columns, repeated rows, totals among agents, and pandas dtypes."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from influence import InputError, read_log
from tests.sources.samples import AGENTS, assert_same, long_table, make_wide_table

TABLE = long_table()
EXPECTED = read_log(TABLE)
TIMES = pd.Timestamp("2026-03-31 20:00") + pd.to_timedelta(TABLE.step * 30, "min")


@pytest.mark.parametrize("name", ["id", "Name", "who", "camera_id", "camera"])
def test_agent_column_is_found_by_its_values(name):
    table = TABLE.rename(columns={"agent": name}).assign(team_id=[1, 1, 2] * 40)
    assert_same(read_log(table), EXPECTED)


def test_row_ids_and_run_names_are_not_agents():
    assert_same(read_log(TABLE.rename(columns={"agent": "name"}).assign(id=range(120))), EXPECTED)
    assert_same(read_log(make_wide_table().assign(name=["x", "y"] * 20)), EXPECTED)


@pytest.mark.parametrize(
    "formats",
    [
        {"time": "%Y%m%d_%H%M%S"},
        {"time": "%Y%m%d%H%M%S"},
        {"time": "%Y-%m-%d_%H-%M-%S"},
        {"time": "%Y-%m-%d %H:%M:%S,250"},
        {"time": "[%d/%b/%Y:%H:%M:%S +0100]"},
        {"time": "%a %b %d %H:%M:%S %Y"},
        {"Date": "%Y-%m-%d", "Time": "%H:%M:%S"},
        {"date": "%d.%m.%Y", "time": "%I:%M %p"},
        {"date": "%Y%m%d", "time": "%H%M%S"},
        {"year": "%Y", "month": "%m", "day": "%d", "time": "%H:%M"},
        {"date": "%Y%m%d", "time": "%-H%M%S"},
        {"day": "%j", "hour": "%H", "minute": "%M"},
        {"date": "%Y-%m-%d", "timestamp": "%Y-%m-%d %H:%M"},
    ],
    ids=str,
)
def test_time_formats_give_consecutive_steps(formats):
    times = {name: TIMES.dt.strftime(pattern) for name, pattern in formats.items()}
    table = TABLE.drop(columns="step").assign(**times).sample(frac=1, random_state=0)
    assert_same(read_log(table), EXPECTED)


def test_date_and_time_objects_are_combined():
    table = TABLE.drop(columns="step").assign(date=TIMES.dt.date, time=TIMES.dt.time)
    assert_same(read_log(table), EXPECTED)
    assert_same(read_log(table.rename(columns={"date": "d"}), step="d,time"), EXPECTED)


def test_hour_is_a_component_if_the_date_identifies_the_step():
    dates = pd.Timestamp("2026-01-01") + pd.to_timedelta(TABLE.step, "D")
    table = TABLE.drop(columns="step").assign(date=dates, pan=TABLE.pan // 45)
    assert read_log(table.rename(columns={"pan": "hour"})).columns["hour"].startswith("component")


def test_repeated_and_half_filled_rows_are_merged():
    halves = pd.concat([TABLE.drop(columns="reward"), TABLE.drop(columns=["pan", "mode"])])
    for table in (halves, pd.concat([TABLE, TABLE[-3:]]), pd.concat([make_wide_table()] * 2)):
        log = read_log(table.reset_index(drop=True).rename_axis("row"))
        assert_same(log, EXPECTED)
        assert "(repeated rows)" in log.columns
    with pytest.raises(InputError, match=r"rows 1 and 121 are duplicates.*differ in 'reward'"):
        read_log(pd.concat([TABLE, TABLE.assign(reward=0)]))


@pytest.mark.parametrize("name", ["system_total", "agents_mean", "network"])
def test_totals_in_a_wide_table_are_not_agents(name):
    table = make_wide_table("{agent}_{field}")
    totals = {f"{name}_reward": table.filter(like="reward").sum(axis=1)}
    if name != "network":
        totals = {f"{name}_reward": totals[f"{name}_reward"] + table.step, f"{name}_delay": 1}
    assert_same(read_log(table.assign(**totals)), EXPECTED)


@pytest.mark.parametrize("name", ["total", "network"])
def test_a_total_may_have_every_field(name):
    table = make_wide_table().filter(regex="pan|reward")
    sums = {f"{name}.{field}": table.filter(like=field).sum(axis=1) for field in ("pan", "reward")}
    assert_same(read_log(table.assign(**sums)), read_log(table))


def test_a_passive_agent_may_share_the_team_reward():
    table = make_wide_table()
    rewards = {f"{agent}.reward": table["cam1.reward"] for agent in [*AGENTS, "hub"]}
    assert read_log(table.assign(**rewards)).names == (*AGENTS, "hub")


def test_an_agent_may_have_the_name_of_a_total():
    table = make_wide_table("{agent}_{field}").rename(columns=lambda n: n.replace("cam10", "Max"))
    assert read_log(table).names == ("Max", *AGENTS[:2])


NUMERIC_DTYPES = [
    *("category", "Int64", "UInt8", "Float32", "float16", "longdouble", ">i4", "uint64", "object"),
    *("string", "S", "Sparse[int]", "int8[pyarrow]", pd.ArrowDtype(pa.decimal128(22, 2))),
]


@pytest.mark.parametrize("dtype", NUMERIC_DTYPES, ids=str)
def test_numeric_dtypes_give_the_same_log(dtype):
    table = TABLE.assign(agent=[1, 2, 3] * 40, pan=TABLE.pan // 45, reward=TABLE.reward.abs() % 97)
    table = table.drop(columns="mode").astype(int)
    assert_same(read_log(table.astype(dtype)), read_log(table))


CODES = (TABLE.pan // 45).astype(int)


@pytest.mark.parametrize(
    "values",
    [
        pd.cut(CODES, 3),
        pd.cut(CODES, 3).astype("interval"),
        pd.to_timedelta(CODES, "s"),
        pd.to_timedelta(CODES, "s").astype("category"),
        CODES.map(Decimal),
        CODES.astype(complex),
        CODES.map(lambda code: (code, 0)).astype("category"),
        CODES.map({0: "a", 1: "b", 2: 3}).astype("category"),
        CODES.astype(str).astype(pd.ArrowDtype(pa.string_view())),
        CODES.map(lambda code: {"xyz"[code]}),
        CODES.map(lambda code: np.array([[code]])),
    ],
    ids=range(11),
)
def test_every_dtype_can_hold_a_component(values):
    [component] = read_log(TABLE.drop(columns="mode").assign(pan=values))["cam1"].components
    assert pd.factorize(component.values)[0].tolist() == pd.factorize(CODES[::3])[0].tolist()


@pytest.mark.parametrize(
    "steps",
    [TIMES.astype("category"), TIMES.dt.to_period("min"), TIMES.astype("timestamp[s][pyarrow]")],
    ids=range(3),
)
def test_temporal_dtypes_can_hold_the_step(steps):
    assert_same(read_log(TABLE.assign(step=steps)), EXPECTED)
