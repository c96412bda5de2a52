"""Space-separated text, merged cells, BehaviorSpace output and arrays."""

import json

import numpy as np
import pandas as pd
import pytest

from influence import InputError, read_log
from tests.sources.samples import AGENTS, assert_same, long_table

TABLE = long_table()
GAPS = TABLE.assign(pan=TABLE.pan.where(TABLE.index % 7 > 0))
PHRASES = TABLE.replace({"low": "low power", "high": "very high power"})
TIMES = TABLE.assign(step=pd.Timestamp("2026-03-20") + pd.to_timedelta(TABLE.step, "h"))
SPACED = TABLE.to_csv(sep=" ", index=False)
PIPED = TABLE.to_csv(sep="|", index=False)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (SPACED, TABLE),
        ("# " + SPACED, TABLE),
        ("Results of my camera experiment\nRun 3, exported today\n\n" + SPACED, TABLE),
        (SPACED.replace("\n", "\n---- ---\n", 1), TABLE),
        (PIPED.replace("\n", "\n---+---+---\n", 1), TABLE),
        (TABLE.to_csv(sep=" ", index=False, decimal=","), TABLE),
        (TABLE.to_csv(sep=" ", index_label=False, quoting=2), TABLE),
        (TABLE.to_string(), TABLE),
        (TABLE.to_string().replace(" ", "\N{NO-BREAK SPACE}"), TABLE),
        (SPACED.replace(" ", "\t").replace("low", "low\t"), TABLE),
        ("# a long comment\n" * 20 + TABLE.to_csv(), TABLE),
        (TABLE.set_index("step").to_string(), TABLE),
        (TABLE.set_index(["step", "agent"]).to_string(), TABLE),
        (TIMES.to_string(), TABLE),
        (TIMES.to_string(index=False), TABLE),
        (GAPS.to_csv(sep=" ", index=False), GAPS),
        (GAPS.to_string(na_rep="", index=False), GAPS),
        (PHRASES.to_csv(sep=" ", index=False), PHRASES),
        (PHRASES.to_string(index=False), PHRASES),
        (TABLE.assign(step=TABLE.step.where(TABLE.index % 3 == 0)).to_csv(), TABLE),
        (TABLE.pivot(index="step", columns="agent").to_csv(), TABLE),
    ],
    ids=range(21),
)
def test_text_layouts_give_the_same_log(tmp_path, content, expected):
    (tmp_path / "log.txt").write_text(content)
    assert_same(read_log(tmp_path / "log.txt"), read_log(expected))


@pytest.mark.parametrize(
    "table",
    [
        TABLE.set_index(["step", "agent"]),
        TABLE.set_index(["agent", "step"]).sort_index(),
        TABLE.sort_values("mode").set_index(["mode", "agent", "step"]),
        TABLE.pivot(index="step", columns="agent"),
        TABLE.pivot(index="step", columns="agent").swaplevel(axis=1).sort_index(axis=1),
    ],
    ids=range(5),
)
def test_merged_cells_apply_to_their_whole_range(tmp_path, table):
    with pd.ExcelWriter(tmp_path / "log.xlsx") as workbook:
        table.to_excel(workbook, startrow=2, startcol=1)
        workbook.sheets["Sheet1"]["B1"] = "Cameras"
        workbook.sheets["Sheet1"].merge_cells("B1:L1")
    assert_same(read_log(tmp_path / "log.xlsx"), read_log(TABLE))


MOVES = np.random.default_rng(0).integers(3, size=(30, 3))
PAYOFFS = np.random.default_rng(1).normal(size=(30, 3)).round(3)
PREAMBLE = """"BehaviorSpace results (NetLogo 6.4.0)","Table version 2.0"
"model.nlogo"
"experiment"
"03/20/2026 08:00:00:000 +0100"
"min-pxcor","max-pxcor","min-pycor","max-pycor"
"-16","16","-16","16"
"""


def format_list(items):
    return "[" + " ".join(map(str, items)) + "]"


def read_behaviorspace(directory, reporters):
    keys = {"[run number]": np.arange(30) // 15 + 1, "[step]": np.arange(30) % 15}
    table = pd.DataFrame(keys | reporters).to_csv(index=False, quoting=1)
    (directory / "table.csv").write_text(PREAMBLE + table)
    return read_log(directory / "table.csv")


@pytest.mark.parametrize(
    "reporters",
    [
        {
            f"[{name}] of turtle {who}": values[:, who]
            for name, values in {"move": MOVES, "payoff": PAYOFFS}.items()
            for who in range(3)
        },
        {
            "map [t -> [move] of t] sort turtles": list(map(format_list, MOVES)),
            "map [ t -> [payoff] of t ] sort turtles": list(map(format_list, PAYOFFS)),
        },
        {
            "[(list who move payoff)] of turtles": [
                format_list(format_list([who, moves[who], payoffs[who]]) for who in (2, 0, 1))
                for moves, payoffs in zip(MOVES, PAYOFFS, strict=True)
            ]
        },
    ],
    ids=["columns", "sorted lists", "records"],
)
def test_behaviorspace_reporters_become_agents(tmp_path, reporters):
    log = read_behaviorspace(tmp_path, reporters)
    assert log.episode.tolist() == [1] * 15 + [2] * 15
    np.testing.assert_array_equal([agent.reward for agent in log.agents], PAYOFFS.T)
    moves = [component.values for agent in log.agents for component in agent.components]
    np.testing.assert_array_equal(moves, MOVES.T)


def test_behaviorspace_lists_in_random_order_are_rejected(tmp_path):
    with pytest.raises(InputError, match=r"random order.*sort turtles"):
        read_behaviorspace(tmp_path, {"[payoff] of turtles": list(map(format_list, PAYOFFS))})


ARRAYS = {name: np.reshape(TABLE[name].tolist(), (40, 3)) for name in ("pan", "mode", "reward")}


@pytest.mark.parametrize("name_key", ["agents", "labels"])
def test_arrays_give_the_same_log_in_every_container(tmp_path, name_key):
    arrays = ARRAYS | {name_key: np.array(AGENTS)}
    lists = {name: array.tolist() for name, array in arrays.items()}
    np.savez(tmp_path / "log.npz", **arrays, gamma=0.9)
    (tmp_path / "log.json").write_text(json.dumps(lists))
    by_agent = {
        agent: {name: array[:, index] for name, array in ARRAYS.items()}
        for index, agent in enumerate(AGENTS)
    }
    frames = {name: pd.DataFrame(array, columns=AGENTS) for name, array in ARRAYS.items()}
    for data in (arrays, lists, by_agent, frames, tmp_path / "log.npz", tmp_path / "log.json"):
        assert_same(read_log(data), read_log(TABLE))


def test_savetxt_output_keeps_integer_agent_names(tmp_path):
    table = TABLE.drop(columns="mode").assign(agent=[0, 1, 2] * 40)
    np.savetxt(tmp_path / "log.txt", table, header=" ".join(table))
    assert_same(read_log(tmp_path / "log.txt"), read_log(table))


def test_a_long_table_may_have_vector_cells():
    table = TABLE.rename(columns={"agent": "id"}).assign(action=[[0, 1], [1, 0]] * 60)
    assert_same(read_log(table.to_dict("list")), read_log(table))


def test_arrays_may_have_component_axes_and_shared_series():
    actions = np.stack([MOVES, MOVES[::-1]], axis=2)
    observations = np.random.default_rng(2).normal(size=(31, 3, 1))
    episodes = np.arange(30) // 10
    log = read_log(
        {"actions": actions, "rewards": PAYOFFS[:, 0], "obs": observations, "episode": episodes}
    )
    assert (log.names, log.episode.tolist()) == ((0, 1, 2), episodes.tolist())
    np.testing.assert_array_equal(
        [component.values for component in log[2].components], actions[:, 2].T
    )
    np.testing.assert_array_equal(log[2].state[0].values, observations[:-1, 2, 0])
    np.testing.assert_array_equal(log[2].reward, PAYOFFS[:, 0])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"action": MOVES.T, "reward": PAYOFFS.T}, "Transpose"),
        ({"action": MOVES[1:], "reward": PAYOFFS}, r"'action' has shape \(29, 3\)"),
        ({"action": MOVES[:, :2], "reward": PAYOFFS}, r"'action' has shape \(30, 2\)"),
        ({"action": MOVES, "reward": np.dstack([PAYOFFS] * 2)}, r"not \(steps, agents\)"),
    ],
)
def test_arrays_of_inconsistent_shapes_are_rejected(arrays, message):
    with pytest.raises(InputError, match=message):
        read_log(arrays)
