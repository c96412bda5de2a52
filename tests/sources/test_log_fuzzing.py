from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from influence import AgentLog, Choices, Component, InputError, Log, read_log
from tests.sources.samples import assert_same, long_table, make_wide_table

EDGE_CASES = [
    "",
    " ",
    "NA",
    "-",
    "e5",
    "1e999",
    "1,5",
    "1.000,5",
    "(1, 2)",
    "[]",
    "true",
    "٣",
    "a|b",
    '"',
]
EDGE_CASES += [
    "2024-01-01",
    "12:30",
    "31/02/2024",
    "9" * 30,
    "-1e308",
    "0x1F",
    "None",
    "\N{BOM}",
    "step",
]
CELLS = st.sampled_from(EDGE_CASES) | st.text(max_size=4) | st.floats() | st.integers() | st.none()
LEVELS = [(0, 1), (30, 10, 20), ("b", "a", "NA"), (False, True), (0.5, 1.5), ("01", "02")]


@st.composite
def generate_logs(draw):
    steps = draw(st.integers(2, 12))
    rng = np.random.default_rng(draw(st.integers(0, 999)))

    def draw_floats():
        return np.where(rng.random(steps) < 0.2, np.nan, rng.normal(size=steps))

    def draw_component(name):
        kind = draw(st.sampled_from(["ordered", "nominal", "circular"]))
        if (levels := draw(st.sampled_from([None, *LEVELS]))) is None:
            return Component(
                name, draw_floats(), kind, bounds=draw(st.sampled_from([None, (-9, 9)]))
            )
        return Component(name, rng.integers(-1, len(levels), steps), kind, levels)

    def draw_agent(name):
        fields = st.lists(st.sampled_from(["pan", "time", "a.b"]), min_size=1, unique=True)
        components = tuple(map(draw_component, sorted(draw(fields))))
        state = tuple(map(draw_component, ["x"] * draw(st.booleans())))
        sizes = [len(variable.levels) for variable in components if variable.levels]
        agent_log = AgentLog(name, components, draw_floats(), state)
        if not sizes or draw(st.booleans()):
            return agent_log
        choices = Choices.from_table(rng.dirichlet(np.ones(np.prod(sizes)), steps))
        return replace(
            agent_log, choices=choices, explored=rng.random(steps) < 0.5, watches=names[:1]
        )

    names = draw(st.sampled_from([(3, 1, 2), ("b", "a"), ("cam", 7), ("1", "2")]))
    episode = draw(st.sampled_from([None, np.arange(steps) // 4]))
    shared = tuple(map(draw_component, ["wind"] * draw(st.booleans())))
    return Log(tuple(map(draw_agent, names)), np.cumsum(rng.integers(1, 4, steps)), episode, shared)


@settings(max_examples=30)
@given(generate_logs())
def test_log_round_trips_through_a_frame(log):
    restored = read_log(log.to_frame().sample(frac=1, random_state=0))
    assert_same(restored, log)
    np.testing.assert_array_equal(restored.step, log.step)
    np.testing.assert_array_equal(restored.episode, log.episode)
    for agent, original in zip(restored.agents, log.agents, strict=True):
        assert agent.watches == original.watches
        np.testing.assert_array_equal(agent.explored, original.explored)


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_log_round_trips_through_a_file(tmp_path, file_format):
    log = read_log(long_table().assign(wind=lambda table: table.step % 7), state="wind")
    choices = Choices.from_table(np.random.default_rng(0).dirichlet(np.ones(6), 40))
    log = replace(log, agents=tuple(replace(agent, choices=choices) for agent in log.agents))
    getattr(log.to_frame(), f"to_{file_format}")(tmp_path / f"log.{file_format}")
    assert_same(read_log(tmp_path / f"log.{file_format}"), log)


@settings(max_examples=80)
@given(st.booleans(), st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9), CELLS), max_size=4))
def test_arbitrary_cells_are_read_or_rejected(wide, edits):
    table = (make_wide_table().head(9) if wide else long_table(3)).astype(object)
    for row, column, cell in edits:
        rows = slice(None) if row == 9 else row
        table.iloc[rows, column % table.shape[1]] = cell
    with suppress(InputError):
        log = read_log(table)
        assert np.all(np.diff(log.step) > 0)
        assert not any(np.isinf(agent.reward).any() for agent in log.agents)


@settings(max_examples=30)
@given(
    st.sampled_from(["csv", "jsonl"]),
    st.lists(st.tuples(st.integers(0, 400), st.integers(0, 9), st.binary(max_size=3)), max_size=3),
)
def test_corrupted_files_are_read_or_rejected(tmp_path_factory, file_format, edits):
    table = long_table(6)
    text = table.to_csv() if file_format == "csv" else table.to_json(orient="records", lines=True)
    content = bytearray(text.encode())
    for start, length, replacement in edits:
        content[start : start + length] = replacement
    path = tmp_path_factory.getbasetemp() / f"damaged.{file_format}"
    path.write_bytes(content)
    with suppress(InputError):
        assert len(read_log(path)) <= len(table)


@given(st.lists(st.floats(-1e9, 1e9).map(lambda x: round(x, 2)), min_size=2, max_size=6), st.data())
def test_number_formats_parse_to_the_same_values(values, data):
    separators = data.draw(st.sampled_from([",.", ".,", " ,", "\N{NO-BREAK SPACE},", "'."]))
    formatted = [f"{value:,.2f}".translate(str.maketrans(",.", separators)) for value in values]
    table = pd.DataFrame({"a.action": 0, "b.action": 0, "a.reward": formatted, "b.reward": 0})
    assert read_log(table)["a"].reward.tolist() == values
