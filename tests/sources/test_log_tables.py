from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import influence
from influence import InputError, read_log
from influence.sources.assembly.rewards import is_cumulative
from tests.sources.samples import AGENTS, PAIRS, assert_same, long_table, make_wide_table

make_rng = partial(np.random.default_rng, 1)


def get_component(log, name, agent="cam1"):
    return next(component for component in log[agent].components if component.name == name)


def test_long_table_values_are_preserved():
    table = long_table()
    log, rows = read_log(table), table[table.agent == "cam2"]
    assert log.names == tuple(AGENTS)
    assert log["cam2"].reward.tolist() == rows.reward.tolist()
    assert get_component(log, "pan", "cam2").to_numbers().tolist() == rows.pan.tolist()
    mode = get_component(log, "mode", "cam2")
    assert [mode.levels[code] for code in mode.values] == rows["mode"].tolist()
    assert log.columns["pan"] == "component (ordered)"


@pytest.mark.parametrize(
    "data",
    [
        make_wide_table("{agent}_{field}"),
        make_wide_table("{field}_{agent}"),
        make_wide_table("{agent}/{field}").drop(columns="step"),
        long_table().pivot(index="step", columns="agent"),
        long_table().set_index(["step", "agent"]),
        long_table().astype({"agent": "category", "step": "Int64", "pan": object}),
        long_table().assign(reward=lambda table: list(table[["reward"]].to_numpy())),
        long_table().to_dict("records"),
        pa.Table.from_pandas(long_table()),
    ],
    ids=range(9),
)
def test_table_layouts_give_the_same_log(data):
    assert_same(read_log(data), read_log(long_table()))


def test_metadata_columns_are_not_components():
    table = long_table()
    noisy = table.assign(
        id=np.arange(120) + 7,
        uuid=[f"x{row}" for row in range(120)],
        weather=np.repeat(make_rng().normal(size=40), 3),
        team=[1, 2, 2] * 40,
        total_reward=table.groupby("agent").reward.cumsum(),
        logged_at=pd.date_range("2024", periods=120, freq="s"),
        note=["look"] + [None] * 118 + ["here"],
        truncated=False,
    ).sample(frac=1, random_state=0)
    log = read_log(noisy)
    assert_same(log, read_log(table))
    assert list(log.columns)[1:] == list(noisy.columns)
    assert "equal for all agents" in log.columns["weather"]


def test_state_is_shared_if_equal_for_all_agents():
    table = long_table().assign(weather=np.repeat(make_rng().normal(size=40), 3))
    log = read_log(table, state="weather,MODE")
    assert [component.name for component in log.state] == ["weather"]
    assert [component.name for component in log["cam1"].state] == ["mode"]
    wide = make_wide_table().assign(**{"wind.speed": make_rng().normal(size=40)})
    log = read_log(wide, state=["wind.speed", "cam1.mode"])
    assert (log.names, log.state[0].name) == (tuple(AGENTS), "wind.speed")
    assert [len(agent.state) for agent in log.agents] == [1, 0, 0]


def test_missing_cells_rows_and_components():
    table = long_table().astype({"mode": object})
    table.loc[table.agent == "cam2", "pan"] = np.nan
    table.loc[table.agent == "cam10", "mode"] = make_rng().normal(size=40)
    table.loc[0, "mode"] = "NA"
    log = read_log(table.drop(index=3))
    assert [component.name for component in log["cam2"].components] == ["mode"]
    assert get_component(log, "mode", "cam10").levels is None
    assert get_component(log, "mode").present[:3].tolist() == [False, False, True]
    assert np.isnan(log["cam1"].reward[1])


def test_a_step_without_agents_is_kept_empty():
    log = read_log([*long_table().to_dict("records"), {"step": 40}])
    assert (log.names, len(log)) == (tuple(AGENTS), 41)
    with pytest.raises(InputError, match="'agent' is empty in data row 121"):
        read_log([*long_table().to_dict("records"), {"step": 40, "reward": 1}])


def test_na_is_a_label_if_declared():
    table = long_table().assign(mode=["1", "2"] * 60)
    table.loc[table.agent == "cam1", "mode"] = "NA"
    assert get_component(read_log(table, nominal="mode"), "mode").levels == ("NA",)
    assert [component.name for component in read_log(table)["cam1"].components] == ["pan"]


def test_component_kinds():
    table = long_table().assign(
        size=make_rng().choice(["s", "m", "l"], 120), code=np.arange(120) % 4
    )
    log = read_log(table, ordered="size=s:m:l,code", circular=["pan=0:360"])
    assert (get_component(log, "size").kind, get_component(log, "size").levels) == (
        "ordered",
        ("s", "m", "l"),
    )
    assert (get_component(log, "pan").kind, get_component(log, "pan").bounds) == (
        "circular",
        (0, 360),
    )
    assert (get_component(log, "code").kind, get_component(read_log(table), "code").kind) == (
        "ordered",
        "nominal",
    )
    table["size"] = pd.Categorical(table["size"], ["s", "m", "l"], ordered=True)
    assert get_component(read_log(table), "size").levels == ("s", "m", "l")


def test_vectors_expand_to_components():
    positions = [tuple(pair) for pair in make_rng().integers(3, size=(120, 2)).tolist()]
    log = read_log(long_table().assign(pos=positions), config="pos")
    assert [component.name for component in log["cam1"].components] == ["pos[0]", "pos[1]"]
    assert_same(log, read_log(long_table().assign(pos=list(map(str, positions))), config="pos"))


@pytest.mark.parametrize(
    ("transform", "options", "message"),
    [
        (lambda frame: frame.rename(columns={"reward": "gain"}), {}, "--reward.*'gain'"),
        (lambda frame: frame.rename(columns={"step": "k"}), {}, "--step.*'k'"),
        (lambda frame: frame.rename(columns={"agent": "x"}).eval("y = x"), {}, "--agent.*'x'"),
        (
            lambda frame: frame.rename(columns={"reward": "score", "pan": "payoff"}),
            {},
            "Both.*--reward",
        ),
        (lambda frame: frame.assign(reward=np.nan), {}, "empty.*--reward"),
        (lambda frame: frame.assign(pan=frame.step % 2, mode=1), {}, "--config.*equal for all"),
        (lambda frame: frame[frame.agent == "cam1"], {}, "one agent"),
        (lambda frame: frame, {"config": "tilt"}, "--config column 'tilt'"),
        (lambda frame: frame, {"ordered": "mode"}, "--ordered mode=high:low"),
        (lambda frame: frame, {"ordered": "mode=low:mid"}, "other than"),
        (lambda frame: frame, {"steps": 5}, "does not apply"),
        (lambda frame: frame, {"rewards": "pan"}, "Did you mean 'reward'"),
        (lambda frame: frame.to_numpy(), {}, "ndarray cannot be read"),
    ],
)
def test_ambiguous_roles_name_the_flag(transform, options, message):
    with pytest.raises(InputError, match=message):
        read_log(transform(long_table()), **options)


STEPS = np.repeat(np.r_[0:20, 25:45], 3)
TIMES = pd.Series(pd.Timestamp("2024-03-09 20:00") + pd.to_timedelta(STEPS * 3, "h"))


@pytest.mark.parametrize(
    "step_column",
    [
        STEPS,
        STEPS * 10,
        STEPS * 0.1,
        STEPS * 1000 + 1_700_000_000_000 + np.arange(120) % 3,
        TIMES,
        TIMES + pd.to_timedelta(make_rng().uniform(-600, 600, 120), "s"),
        TIMES.dt.tz_localize("UTC").dt.tz_convert("America/New_York").astype(str),
        TIMES.dt.strftime("%d/%m/%Y %H:%M"),
        TIMES.dt.strftime("%m/%d/%Y %I:%M:%S %p"),
        [f"12:00:{step:02}" for step in STEPS],
    ],
    ids=range(10),
)
def test_gaps_are_detected_in_every_time_format(step_column):
    log = read_log(long_table().assign(step=step_column).sample(frac=1, random_state=0))
    assert log.get_segment_offsets().tolist() == [*range(20), *range(20)]
    assert log["cam1"].reward.tolist() == long_table().reward[::3].tolist()


def test_ambiguous_times_are_rejected():
    days = pd.Timestamp("2024-01-30") + pd.to_timedelta(np.repeat([2, 3, 31], 3), "D")
    with pytest.raises(InputError, match="day or the month"):
        read_log(long_table(3).assign(step=days.strftime("%d/%m/%Y")))
    with pytest.raises(InputError, match="hardly ever share"):
        read_log(long_table().assign(step=make_rng().uniform(size=120)))


def test_episodes_by_column_or_by_flag():
    table = long_table()
    offsets = list(range(10)) * 4
    nested = table.assign(Run=table.step // 20, episode=table.step // 10 % 2, step=table.step % 10)
    assert read_log(nested).get_segment_offsets().tolist() == offsets
    flagged = table.assign(terminated=(table.step % 10 == 9) | (table.index == 4))
    assert read_log(flagged).get_segment_offsets().tolist() == offsets


def test_totals_are_differenced_within_an_episode():
    table = long_table().assign(episode=lambda frame: frame.step // 20)
    totals = table.assign(reward=table.groupby(["agent", "episode"]).reward.cumsum())
    expected = table.reward.where(table.step % 20 > 0)[::3]
    np.testing.assert_array_equal(read_log(totals, cumulative=True)["cam1"].reward, expected)


def test_cumulative_reward_classification():
    def classify_series(series, episode_length=1000):
        return is_cumulative(list(series), np.arange(1000) % episode_length > 0)

    noise, time = make_rng().normal(size=(5, 1000)), np.arange(1000)
    assert classify_series(np.cumsum(noise > 1, axis=1, dtype=float))
    assert classify_series(np.cumsum(noise + 0.5, axis=1))
    assert classify_series(np.cumsum(noise, axis=1))
    assert classify_series(-np.cumsum(noise.reshape(5, -1, 10) ** 2, axis=2).reshape(5, -1), 10)
    assert classify_series(np.cumsum(noise**2 * (time < 5), axis=1))  # rewards end early
    assert classify_series(np.cumsum(noise, axis=1) + 100)  # nonzero initial value
    assert classify_series(np.cumsum(noise, axis=1), 10)  # carried over episodes
    constant_total = [np.minimum(time, 1.0) + 3] * 5
    assert is_cumulative(constant_total, time > 0, "score")
    assert not is_cumulative(constant_total, time > 0, "reward")
    assert not is_cumulative([np.where(time % 10 == 9, 1.0, 0)], time % 10 > 0, "score")
    assert not is_cumulative(list(noise + 100), time > 0, "score")
    assert not classify_series(noise)
    assert not classify_series(noise + time / 10)  # learning
    assert not classify_series(noise + np.cumsum(noise[::-1] * 0.3, axis=1))  # drift
    assert not classify_series(np.where(time % 10 == 9, noise**2, 0), 10)  # terminal reward
    assert not classify_series(np.tile(time % 10 - 10.0, (5, 1)), 10)  # distance to a goal


def test_probability_columns_become_choices():
    low = np.round(make_rng().uniform(0.2, 0.7, 120), 3)
    table = long_table().drop(columns="pan").assign(p_low=low, p_high=0.9 - low, p_off=0.1)
    agent = read_log(table, probabilities="p_*")["cam1"]
    assert agent.components[0].levels == ("high", "low", "off")
    np.testing.assert_allclose(agent.choices.to_table()[:, 1], low[::3])
    with pytest.raises(InputError, match="add up to 1"):
        read_log(table, probabilities="p_low,p_high")
    vector_table = long_table().assign(action=np.arange(120) % 2, probs=[[p, 1 - p] for p in low])
    choices = read_log(vector_table, config="action")["cam1"].choices
    np.testing.assert_allclose(choices.to_table()[:, 0], low[::3])


def test_identifier_columns_exceed_the_size_limits():
    rows = np.arange(30_000)
    table = pd.DataFrame({"step": rows, "agent": rows, "action": rows % 2, "reward": 1.0})
    with pytest.raises(InputError, match="30,000 agents"):
        read_log(table)
    with pytest.raises(InputError, match="hardly any agents share a step"):
        read_log(table.assign(agent=rows % 5000))
    paired = table.assign(agent=rows % 2, step=(rows // 2) ** 3)
    assert len(read_log(paired)) == 15_000
    with pytest.raises(InputError, match="1,000 different labels"):
        read_log(paired.assign(tag=[f"t{row // 3}" for row in rows]))


def test_detect_takes_a_table_and_checks_its_options():
    table = long_table(200).rename(columns={"reward": "gain"})
    assert influence.detect(table, reward="gain", config="pan").pairs() == PAIRS
    with pytest.raises(InputError, match="Did you mean 'max_lag'"):
        influence.detect(table, maxlag=1)
    with pytest.raises(InputError, match="takes no measure"):
        influence.detect(table, detector="calibrated", measure="pearson")


@pytest.mark.parametrize("role", ["outcome", "state"])
def test_state_is_the_target_where_there_is_no_reward(role):
    graph = influence.detect(long_table(200).rename(columns={"reward": "x"}), **{role: "x"})
    assert graph.pairs() == PAIRS
