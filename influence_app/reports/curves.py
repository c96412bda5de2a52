"""The charts of a run over its steps."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from influence.explorer.charts import Chart, Series
from influence_app.reports.baseline import sum_rewards
from scenarios import ControllerRun, Run
from scenarios.web.model import NodesModel

MAX_POINTS = 150
MAX_UNAVERAGED_POINTS = 400
MAX_MARKERS = 40


def _average_blocks(label: str, steps: ArrayLike, values: ArrayLike, **options: Any) -> Series:
    """Return the values or, if there are many, the means of MAX_POINTS consecutive blocks."""
    points = np.column_stack([steps, values]).astype(float)
    points = points[np.isfinite(points[:, 1])]
    if len(points) > MAX_UNAVERAGED_POINTS:
        points = np.array([block.mean(axis=0) for block in np.array_split(points, MAX_POINTS)])
    x, y = points.T
    return Series(label, x.round(), y, **options)


def _format_step_label(run: ControllerRun, label: str) -> str:
    return label + ", averaged in blocks" * (run.steps > MAX_UNAVERAGED_POINTS)


def _list_changes(run: ControllerRun) -> list[tuple[str, list[float]]]:
    """Return the markers of the system's changes, unless they would fill the chart."""
    if not isinstance(run, Run):
        return []
    markers: dict[str, Any] = {"scene change": run.model.change_steps()}
    if isinstance(model := run.model, NodesModel):
        phases = model.world.rounds["phase"][model.get_record().traffic_rows, 0].clip(0)
        markers = {"new phase of traffic": np.flatnonzero(np.diff(phases)) + 1}
    return [
        (label, [step for step in steps if step < run.steps])
        for label, steps in markers.items()
        if len(steps) <= MAX_MARKERS
    ]


def build_reward_chart(run: ControllerRun, baseline: ControllerRun | None) -> Chart:
    """Chart the collected total reward, and that of the greedy policies where it is known."""
    series, curve = [], run.curve
    for entry in filter(None, (run, baseline)):
        totals, label = sum_rewards(entry), entry.controller.settings.learner
        steps = entry.controller.history.oldest_step + np.arange(len(totals))
        series.append(_average_blocks(label, steps, totals, emphasised=entry is run))
    if has_optimum := "optimum" in curve and len(curve) > 0:
        label = f"{run.controller.settings.learner}, without exploration"
        series.append(_average_blocks(label, curve["step"], curve["greedy"]))
        label = "upper bound" if run.scores["optimum_kind"] == "upper bound" else "optimum"
        series.append(_average_blocks(label, curve["step"], curve["optimum"]))
    event_steps = sorted({event["step"] for event in run.events})
    markers = [("learners adopt or remove edges", event_steps)] * (len(event_steps) <= MAX_MARKERS)
    return Chart(
        "Learning curve",
        _format_step_label(run, "step"),
        "total reward of all agents per step",
        series,
        y_includes=[0] * has_optimum,
        x_markers=[*markers, *_list_changes(run)],
    )


def build_traffic_charts(run: ControllerRun) -> list[Chart]:
    """Chart the load and the chosen servers of web nodes. Other runs have no such charts."""
    if not isinstance(run, Run) or not isinstance(run.model, NodesModel):
        return []
    means = run.model.history().groupby("step")[["rate", "servers"]].mean()
    labels = {"rate": ("Load", "requests per second"), "servers": ("Servers chosen", "servers")}
    return [
        Chart(
            title,
            _format_step_label(run, "step (60 s)"),
            unit + ", mean over nodes" * (len(run.model.all_agents) > 1),
            [_average_blocks(unit, means.index, means[column])],
            y_includes=[0],
            x_markers=_list_changes(run),
        )
        for column, (title, unit) in labels.items()
    ]
