"""The report of a run."""

from dataclasses import replace
from typing import Any

import numpy as np

from influence.effects import attach_log
from influence.explorer.edges import EdgeView, add_edge_table, build_edge_views
from influence.explorer.graphs import add_network, add_other_pairs, format_count
from influence.explorer.page import Page
from influence.graph import Edge, InfluenceGraph
from influence.log import Log, Name
from influence.pictures.layout import separate_points
from influence_app.edge_histories import EdgeHistories, collect_pairs
from influence_app.reports.baseline import describe_benefit, uses_graph
from influence_app.reports.curves import build_reward_chart, build_traffic_charts
from influence_app.reports.replay import MAX_REPLAY_AGENTS, get_rejection_reason
from influence_app.reports.replay.player import add_replay
from influence_app.run_tables import get_metric_rows
from scenarios import CameraModel, ControllerRun, Run

# By key of `run.scores`.
METRIC_EXPLANATIONS = {
    "score": "The share of the optimum reached is for the last steps, without exploration.",
    "cleaning_share": "The cleaning share is the share of steps in which a node clears its queue "
    "and makes no choice.",
    "convergence": "Convergence is the share of choices that are optimal.",
    "inertia": "Inertia is the convergence in the first 20 choices after the first context "
    "returns, minus that in the run's first 20 choices, so a negative value is a loss.",
}


def _describe_detection(histories: EdgeHistories) -> str:
    final_pairs, true_pairs = collect_pairs(histories.final), histories.true_pairs
    used = f", and the learners use {format_count(len(histories.adoption_steps), 'edge')}"
    used *= uses_graph(histories.run)
    if histories.true_keys is None:
        return f"The final graph has {format_count(len(histories.final), 'edge')}{used}."
    counts = histories.count_true_pairs()
    sentence = (
        f"The final graph has {counts['detected']:,} of the "
        f"{format_count(len(true_pairs), 'true (source, target) pair')} and "
        f"{format_count(len(final_pairs - true_pairs), 'false pair')}"
    )
    if counts["earlier"]:
        sentence += f"; earlier rounds detected {counts['earlier']:,} more of the true ones"
    return f"{sentence}."


def _describe_setup(run: ControllerRun) -> str:
    settings, pool = run.controller.settings, run.controller.pool
    components = dict.fromkeys(name for space in pool.spaces.values() for name in space.names)
    return (
        f"{format_count(len(pool.names), 'agent')} chose {', '.join(components)} for "
        f"{run.steps:,} steps{f', cut short of {settings.steps:,}' * run.cut_short}, with the "
        f"{settings.learner} learner and seed {settings.seed}."
    )


def _build_views(histories: EdgeHistories, graph: InfluenceGraph, log: Log) -> list[EdgeView]:
    """Return a view of every edge that was detected, is in use or is true."""
    other_edges = [Edge(*key) for key in histories.list_keys() if key not in histories.final]
    missed = [edge for edge in other_edges if histories.get_status(edge.key) == "missed"]
    estimated = tuple(edge for edge in other_edges if histories.get_status(edge.key) != "missed")
    # Fitting these together with the final edges would repeat all of the stored estimates' work.
    other_graph = attach_log(InfluenceGraph(graph.agents, estimated, settings=graph.settings), log)
    views = build_edge_views(graph, graph.edges) + build_edge_views(other_graph, estimated)

    def add_history(view: EdgeView) -> EdgeView:
        key = view.edge.key
        details = {
            "true": histories.describe_truth(key),
            "first detected": histories.describe_detection(key),
            "in the final graph": histories.describe_final(key),
            "in use": histories.describe_use(key),
        }
        return replace(view, status=histories.get_status(key), details=details)

    return [*map(add_history, (*views, *map(EdgeView, missed)))]


def _get_positions(run: ControllerRun) -> dict[Name, Any] | None:
    """Return the cameras' positions, with close cameras moved apart."""
    if not isinstance(run, Run) or not isinstance(model := run.model, CameraModel):
        return None
    steps = [step for step in (0, *model.change_steps()) if step < run.steps]
    mounts = {
        mount.name: (mount.x, mount.y)
        for step in steps  # a camera that failed keeps its last position
        for mount in model.scene.get_state_at(step).cameras
    }
    if len(mounts) < len(model.named):  # the run ended before a camera joined
        return None
    points = separate_points(np.array([*mounts.values()]), 0.7 * model.scene.optics.range)
    return dict(zip(mounts, points, strict=True))


def _add_histories(page: Page, title: str, views: list[EdgeView], *labels: str) -> None:
    """Append a table of the details `labels`, or else of all details that have a value."""
    if views:
        labels = labels or tuple(label for label, text in views[0].details.items() if text)
        rows = ([*map(str, view.edge.key), *map(view.details.get, labels)] for view in views)
        header = ("source", "component", "target", *labels)
        page.add_table(title, header, rows, ("source", "target"))


def _add_edges(page: Page, histories: EdgeHistories) -> None:
    run, scheduler = histories.run, histories.scheduler
    graph, log = run.graph, scheduler.get_informative_log()
    views = _build_views(histories, graph, log)
    add_network(page, graph, views, _get_positions(run))
    page.add_heading("Edges")
    page.add_text(
        "The final graph and all effects come from a detection after the run, on the "
        f"{len(log):,} steps with the most exploration."
    )
    if scheduler.round_count:
        page.add_text(
            f"During the run, the learners acted on {format_count(scheduler.round_count, 'round')} "
            "of detection, each on its own steps. A round can detect a weak edge that the final "
            "graph lacks, and a learner keeps an adopted edge until later rounds contradict it."
        )
    if final_views := [view for view in views if view.status == "detected"]:
        add_edge_table(page, "Effects in the final graph, strongest first", final_views)
    missed = [view for view in views if view.status == "missed"]
    others = [view for view in views if view.status != "missed"]
    _add_histories(page, "When each edge was detected, and whether a learner uses it", others)
    _add_histories(page, "True edges that were missed, by component", missed, "in the final graph")
    add_other_pairs(page, graph)


def _add_records(page: Page, title: str, records: list[dict[str, Any]]) -> None:
    header = [key.replace("_", " ") for key in records[0]]
    page.add_table(title, header, ([record.get(key) for key in records[0]] for record in records))


def _add_learning(page: Page, histories: EdgeHistories, baseline: ControllerRun | None) -> None:
    run = histories.run
    chart = build_reward_chart(run, baseline)
    if not (reason := get_rejection_reason(run)):
        page.add_heading("Replay")
        add_replay(page, histories, chart)
    else:
        page.add_heading("Learning")
        page.add_charts([chart])
        page.add_text(reason * (len(run.controller.pool.names) > MAX_REPLAY_AGENTS))
    if traffic_charts := build_traffic_charts(run):
        page.add_charts(traffic_charts)


def build_run_page(run: ControllerRun, baseline: ControllerRun | None = None) -> Page:
    """Build the page of `run`. `baseline` is the same run with other learners."""
    histories, settings = EdgeHistories(run), run.controller.settings
    verdict, explanation = describe_benefit(run, baseline)
    has_pairs = len(run.controller.pool.names) > 1
    conclusion = (
        f"{_describe_detection(histories)} {verdict}" if has_pairs else _describe_single(run)
    )
    page = Page(f"Run of {run.name}", conclusion)
    page.add_text(f"{_describe_setup(run)} {explanation}")
    metrics = {
        label: f"{value:.3g}" if isinstance(value, float) else str(value)
        for label, value in get_metric_rows(run)
        if not isinstance(value, list)
    }
    page.add_definitions(metrics, "metrics")
    page.add_text(" ".join(text for key, text in METRIC_EXPLANATIONS.items() if key in run.scores))
    _add_learning(page, histories, baseline)
    if has_pairs:
        _add_edges(page, histories)
    for name, value in run.scores.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            page.add_heading(name.capitalize())
            _add_records(page, "", value)
    if run.events:
        page.add_heading("Expansions and merges")
        title = "The target adopts the source's component (expand), or removes it (merge)"
        _add_records(page, title, run.events)
    page.add_settings(
        settings.model_dump(exclude={"measure"}) | {"measure": settings.measure},
        "Settings of the run",
    )
    page.add_settings(run.graph.settings, "Settings of the final detection")
    return page


def _describe_single(run: ControllerRun) -> str:
    sentence = "This run has one agent, so there is no influence to detect."
    if (convergence := run.scores.get("convergence")) is not None:
        sentence += f" Of its choices, {convergence:.0%} were optimal."
    return sentence
