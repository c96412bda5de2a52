import numpy as np
import pytest
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_hex
from scipy.spatial.distance import pdist

import influence
from influence import Edge, InfluenceGraph, InputError, Undecided, pictures
from influence.pictures import style
from influence.pictures.layout import compute_layout
from tests.pictures.samples import SPECIAL_NAMES, extract_texts, make_saw_table

GRAPH = InfluenceGraph(
    ("a", "b", "c"),
    (Edge("a", "pan", "b", 2, 1.0), Edge("c", "tilt", "b", 0, 0.25, coupled=True)),
    (Undecided("b", None, "untestable", "It never moves."),),
)
TRUTH = [("a", "b"), Edge("b", "pan", "c")]
PLOTS = (pictures.plot_network, pictures.plot_matrix)


def test_arrows_point_at_the_target_and_are_coloured_by_status():
    positions = {"a": (0, 0), "b": (10, 0), "c": (10, 10)}
    ax = GRAPH.plot(truth=TRUTH, positions=positions)
    heads = (collection for collection in ax.collections if isinstance(collection, PolyCollection))
    tips = {
        to_hex(collection.get_facecolor()[0]): collection.get_paths()[0].vertices[0]
        for collection in heads
    }
    for colour, target in {style.BLUE: "b", style.VERMILLION: "b", style.PURPLE: "c"}.items():
        assert np.linalg.norm(tips[colour] - positions[target]) < 1


@pytest.mark.parametrize("gap", [0, 0.5])
def test_close_agents_are_separated(gap):
    ax = GRAPH.plot(positions={"a": (0, 0), "b": (gap, 0), "c": (70, 0)})
    a, b, c = ax.lines[-1].get_xydata()
    assert np.linalg.norm(a - b) > 10
    assert c.tolist() == [70, 0]
    assert "true position of a displaced agent" in extract_texts(ax)


def test_matrix_has_sources_in_rows():
    ax = pictures.plot_matrix(GRAPH)
    (cells,) = (collection for collection in ax.collections if collection.get_array() is not None)
    centres = [path.vertices[:4].mean(axis=0).tolist() for path in cells.get_paths()]
    assert centres == [[1, 0], [1, 2]]
    assert cells.get_array().tolist() == [1.0, 0.25]


@pytest.mark.parametrize("plot", PLOTS)
def test_plot_draws_labels_and_legend_on_the_given_axes(plot):
    ax = style.create_figure((7, 7)).add_subplot()
    assert plot(GRAPH, ax, truth=TRUTH) is ax
    text = " ".join(extract_texts(ax))
    for expected in ("found (1)", "false (1)", "missed (1)", "pan +2", "coupled", "undecided", "→"):
        assert expected in text


@pytest.mark.parametrize("plot", PLOTS)
def test_names_are_drawn_literally(plot):
    names = SPECIAL_NAMES[1:]
    graph = InfluenceGraph((*names, "a\x00b", 7), (Edge(names[1], "$c$", names[3]),))
    assert {*names, r"a\x00b", "7", "$c$"} <= set(extract_texts(plot(graph)))


@pytest.mark.parametrize("plot", PLOTS)
@pytest.mark.parametrize("agents", [(), ("a",), ("a", "b")])
def test_graph_without_edges(plot, agents):
    assert "detected (0)" in extract_texts(plot(InfluenceGraph(agents)))


def test_large_layout_keeps_agents_apart_and_neighbours_close():
    grid = [(index, index + 1) for index in range(200) if (index + 1) % 20]
    grid += [(index, index + 20) for index in range(180)]
    positions = compute_layout(range(230), [*grid, (200, 201), (201, 202)])
    assert pdist([*positions.values()]).min() > 0.5
    assert max(np.linalg.norm(positions[a] - positions[b]) for a, b in grid) < 1.5


@pytest.mark.parametrize("options", [{"truth": [("a", "z")]}, {"truth": ["ab"]}, {"positions": {}}])
def test_invalid_options_raise(options):
    with pytest.raises(InputError):
        GRAPH.plot(**options)


@pytest.mark.parametrize(
    ("suffix", "signature"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("PDF", b"%PDF")]
)
def test_save_writes_the_format_of_the_suffix(tmp_path, suffix, signature):
    assert pictures.save(GRAPH.plot(), tmp_path / f"a.{suffix}").read_bytes().startswith(signature)


@pytest.mark.parametrize("name", ["a.doc", "absent/a.png"])
def test_save_rejects_invalid_paths(tmp_path, name):
    with pytest.raises(InputError):
        pictures.save(GRAPH.plot(), tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_plot_why_shows_a_lagged_effect_that_is_absent_from_the_marginal_mean():
    log = influence.read_log(make_saw_table(lag=1))
    response, notional = pictures.plot_why(log, Edge("a", "move", "b", lag=1))
    lines = {
        container.get_label(): container[0].get_ydata().astype(float)
        for container in response.containers
    }
    assert lines["all steps"] == pytest.approx([0, 0], abs=0.1)
    assert lines["move 0"] == pytest.approx([0, 1], abs=0.05)
    assert lines["move 1"] == pytest.approx([0, -1], abs=0.05)
    assert "a's move: rank 1 of 100" in extract_texts(notional)
    by_measure = pictures.plot_notional(log, Edge("a", "move", "b", lag=1), measure="pearson")
    assert "a's move: rank 1 of 100" in extract_texts(by_measure)


def test_source_without_influence_has_an_average_rank():
    log, ranks = influence.read_log(make_saw_table(names=range(22), steps=300)), []
    ax = style.create_figure().add_subplot()
    for source in range(2, 22):
        pictures.plot_notional(log, Edge(source, "move", 1), ax, notional=19)
        ranks.append(int(ax.lines[-1].get_label().split()[-3]))
    assert 6 < np.mean(ranks) < 15  # 10.5, with a standard error of 1.3


def test_pictures_show_the_adjusted_effect_where_raw_means_have_the_opposite_sign():
    rng, table = np.random.default_rng(1), make_saw_table(steps=2000)
    load = 3 * np.sin(table["step"] / 100)
    table["move"] = (load + 2 * rng.normal(size=len(table)) > 0).astype(int)
    table["reward"] = load + 0.5 * rng.normal(size=len(table))
    table.loc[table["agent"] == "b", "reward"] -= table["move"][table["agent"] == "a"].to_numpy()
    log = influence.read_log(table)
    graph = influence.detect(log)
    (edge,) = (edge for edge in graph.edges if edge.source == "a")
    plotted = pictures.plot_response(log, edge).containers[0][0].get_ydata().astype(float)
    assert plotted == pytest.approx(list(graph.get_effects().query("source == 'a'").effect))
    assert plotted[1] == pytest.approx(-1, abs=0.15)
    for plot in (pictures.plot_network, pictures.plot_matrix):
        assert "lowers the reward" in extract_texts(plot(graph))


def test_selecting_configurations_adds_no_bias():
    rng, table = np.random.default_rng(1), make_saw_table(steps=6000)
    scores = []
    for _ in range(15):
        table["pan"], table["reward"] = rng.integers(16, size=12000), rng.normal(size=12000)
        table["zoom"] = rng.random(12000)
        log, edge = influence.read_log(table), Edge("a", "move", "b")
        ax = pictures.plot_response(log, edge, graph=InfluenceGraph(log.names))
        for line, _, (bars,) in ax.containers[1:]:
            errors = [np.ptp(bar[:, 1]) / (2 * 1.96) for bar in bars.get_segments()]
            scores.append(np.diff(line.get_ydata())[0] / np.hypot(*errors))
    assert len(scores) == 45
    assert np.mean(np.square(scores)) < 2  # 1 if unbiased; the top 3 of 96 would give about 6
