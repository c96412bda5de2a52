"""What the page of a run says: the history of each edge, and whether using the graph paid."""

from dataclasses import replace

import numpy as np
import pytest

import scenarios
from influence import InputError
from influence.explorer.edges import build_edge_views
from influence.graph import InfluenceGraph
from influence_app.edge_histories import EdgeHistories
from influence_app.reports.baseline import check_baseline, describe_benefit, run_baseline
from influence_app.reports.replay import build_animation
from influence_app.reports.replay.animation import ADOPTED, DETECTED, list_replay_pairs
from influence_app.reports.runs import build_run_page
from influence_app.run_tables import get_metric_rows
from learners import MultiAgentController
from tests.pictures.samples import get_camera_run, read_components, read_table

HISTORY_TITLE = "When each edge"


@pytest.fixture(scope="module")
def cluster_directory(tmp_path_factory):
    run = scenarios.run("web-cluster", groups=(2, 2), learner="dynamic")
    return run.save(tmp_path_factory.mktemp("cluster") / "run", picture=False)


@pytest.fixture
def run(cluster_directory):
    return scenarios.load(cluster_directory)


def test_a_neighbours_servers_lower_the_reward_as_in_get_effects(run):
    html = build_run_page(run).render_html()
    (explorer,) = (data for data in read_components(html) if "edges" in data)
    effects = run.graph.get_effects()
    for edge in explorer["edges"]:
        source, target = (explorer["names"][edge[end]] for end in ("source", "target"))
        expected = effects[(effects["source"] == source) & (effects["target"] == target)]["effect"]
        assert [row[1] for row in edge["curves"][0][1]] == pytest.approx([*expected], rel=1e-5)
        assert edge["direction"] == "negative"
    assert len(explorer["edges"]) == 4


def test_opposite_strata_leave_no_direction():
    graph = scenarios.run("saw", learner="random", steps=600).graph
    assert {view.direction for view in build_edge_views(graph, graph.edges)} == {"conditional"}


def test_each_edge_is_in_use_or_has_a_reason(run):
    rows = read_table(build_run_page(run).render_html(), HISTORY_TITLE)
    uses = {(row["source"], row["target"]): row["in use"] for row in rows}
    for entry in run.expansions:
        assert uses.pop((entry["source"], entry["target"])) == f"yes, since step {entry['step']:,}"
        assert "cycle" in uses.pop((entry["target"], entry["source"]))
    assert not uses


def test_an_adopted_edge_outside_the_final_graph_is_not_missed(run):
    adopted = run.expansions[0]
    pair = adopted["source"], adopted["target"]
    edges = tuple(edge for edge in run.graph.edges if (edge.source, edge.target) != pair)
    run.graph = replace(run.graph, edges=edges)
    html = build_run_page(run).render_html()
    (row,) = (
        row for row in read_table(html, HISTORY_TITLE) if (row["source"], row["target"]) == pair
    )
    assert row["first detected"] == f"at step {adopted['step']:,}"
    assert row["in the final graph"].startswith("no, ")
    assert row["in use"].startswith("yes")
    assert "were missed" not in html
    assert (
        get_metric_rows(run)[0][1] == "3 found, 1 found only in earlier rounds, 0 missed, 0 false"
    )


def test_replay_shows_each_edge_from_its_detection(run):
    histories, animation = EdgeHistories(run), build_animation(run, 480)
    columns = dict(zip(list_replay_pairs(histories), animation.links.T, strict=True))
    assert len(histories.detection_steps) == 4
    for key, step in histories.detection_steps.items():
        codes = columns[key[0], key[2]]
        assert np.array_equal(codes > 0, animation.steps >= min(step, run.steps - 1))
        assert codes[-1] == (ADOPTED if key in histories.adoption_steps else DETECTED)


def test_a_run_saved_without_detection_steps_claims_none(run):
    run.controller.scheduler.detection_steps.clear()
    rows = read_table(build_run_page(run).render_html(), HISTORY_TITLE)
    assert all(row["first detected"].startswith("by ") for row in rows)


def test_missed_components_are_listed():
    run = scenarios.Run(get_camera_run().model)
    removed, *edges = get_camera_run().graph.edges
    run.graph = InfluenceGraph(run.log.names, tuple(edges[:1]))
    rows = read_table(build_run_page(run).render_html(), "True edges that were missed")
    missed = {(row["source"], row["component"], row["target"]) for row in rows}
    assert missed == {edge.key for edge in run.true_edges} - {edges[0].key}
    assert removed.key in missed


def test_baseline_is_the_independent_run_with_the_same_seed():
    run, expected = (
        scenarios.run("saw", learner=name, seed=3) for name in ("dynamic", "independent")
    )
    baseline = run_baseline(run)
    assert baseline.curve.equals(expected.curve)
    assert "made no clear difference" in describe_benefit(run, run)[0]
    random_run = scenarios.run("saw", learner="random", seed=3)
    assert "Using the graph paid" in describe_benefit(run, random_run)[0]
    assert "did not pay" in describe_benefit(random_run, run)[0]
    with pytest.raises(InputError, match="seed 4, not 3"):
        check_baseline(run, scenarios.run("saw", seed=4))


def test_page_of_a_users_own_system(tmp_path):
    controller = MultiAgentController({0: 2, 1: 2}, steps=400, seed=0)
    for _ in range(400):
        actions = controller.select_actions()
        controller.update({0: float(actions[0]), 1: float(actions[0] == actions[1])})
    run = scenarios.load(scenarios.ControllerRun(controller, "pair").save(tmp_path / "run"))
    html = build_run_page(run).render_html()
    (row,) = read_table(html, HISTORY_TITLE)
    assert (row["source"], row["target"], row["in use"][:3]) == ("0", "1", "yes")
    assert "true" not in row
    assert "--against" in html
    with pytest.raises(InputError, match="--against"):
        run_baseline(run)
