"""Terminal output for a run."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from influence.graph import Edge, InfluenceGraph
from influence.output import display
from influence_app.edge_histories import EdgeHistories, collect_pairs
from influence_app.terminal import print_table
from scenarios import ControllerRun, Run

MAX_ROWS = 60
METRIC_LABELS = {
    "score": "share of the optimum reached",
    "steps_to_95": "steps until 95% of it holds",
    "regret": "share of the optimum lost over the run",
    "optimum": "optimum (total reward per step)",
}
RECOVERY_LABELS = {
    "step": "change at step",
    "steps_to_95": "steps until 95% holds",
    "first_convergence": "share of steps at 95%, from the start",
    "convergence": "after the change",
    "inertia": "inertia",
}
SEPARATELY_PRINTED_KEYS = ("optimum_kind", "recoveries", "phases")


def _group_by_pair(edges: Iterable[Edge]) -> dict[Any, list[str]]:
    components = defaultdict(list)
    for edge in edges:
        notes = [f"lag {display.format_lag(edge)}"] * bool(edge.lag or edge.lag_end)
        notes += display.list_edge_notes(edge)
        components[edge.source, edge.target].append(
            edge.component + (f" ({', '.join(notes)})" if notes else "")
        )
    return components


def _print_effects(graph: InfluenceGraph) -> None:
    edges = graph.edges[:MAX_ROWS]
    rows = [
        [*edge.key, display.format_effect(effect), effect.direction]
        for edge, effect in zip(edges, graph.get_edge_effects(edges), strict=True)
        if effect
    ]
    if rows:
        title = display.EFFECT_NOTE.capitalize()
        title += f" (first {MAX_ROWS} of {len(graph.edges):,})" * (len(graph.edges) > MAX_ROWS)
        print_table(title, ["source", "component", "target", "effect", "direction"], rows)
    if graph.interactions:
        title, header, interaction_rows = display.build_interaction_table(graph)
        print_table(title, header, interaction_rows[:MAX_ROWS])
    if bounds := display.format_bounds(graph):
        print(bounds, end="\n\n")


def _print_edges(run: Run) -> None:
    true_edges, detected = _group_by_pair(run.true_edges), _group_by_pair(run.graph.edges)
    adopted = _group_by_pair(
        Edge(expansion["source"], expansion["component"], expansion["target"])
        for expansion in run.expansions
    )
    rows, analysed = [], run.model.controller.scheduler.get_next_pairs()
    earlier = collect_pairs(EdgeHistories(run).detection_steps)
    for pair in dict.fromkeys([*true_edges, *detected, *adopted]):
        status = "missed" if pair in analysed else "not analysed"
        status = "found" if pair in detected else "found earlier" if pair in earlier else status
        status = status if pair in true_edges else "FALSE" if pair in detected else ""
        component_lists = (
            ", ".join(edges.get(pair, ())) for edges in (true_edges, detected, adopted)
        )
        rows.append([*pair, *component_lists, status])
    title = "Edges: the source's configuration influences the target's reward"
    title += "; an adopted edge is one that the learners use" * bool(adopted)
    if len(rows) > MAX_ROWS:
        title += f" (first {MAX_ROWS} of {len(rows):,}; --json has all)"
    print_table(
        title, ["source", "target", "true", "detected", "adopted", "result"], rows[:MAX_ROWS]
    )
    _print_effects(run.graph)
    if undecided := run.graph.undecided[:MAX_ROWS]:
        undecided_rows = (
            [entry.source or "all", entry.target or "all", entry.kind, entry.reason]
            for entry in undecided
        )
        print_table("Undecided", ["source", "target", "kind", "reason"], undecided_rows)


def print_run(run: Run) -> None:
    """Print the edges, recoveries, phases and metrics of `run`."""
    if len(run.model.all_agents) > 1:
        _print_edges(run)
    if recoveries := run.scores.get("recoveries"):
        rows = (
            [_format_metric(run, key, record[key]) for key in RECOVERY_LABELS]
            for record in recoveries
        )
        print_table("After changes", list(RECOVERY_LABELS.values()), rows)
    if phases := run.scores.get("phases"):
        print_table("Phases", list(phases[0]), (record.values() for record in phases))
    print_table(_format_title(run), ["metric", "value"], get_metric_rows(run))


def _format_title(run: Run) -> str:
    model = run.model
    suffix = f", cut short of {model.settings.steps:,}" if run.cut_short else ""
    return f"{model.settings.learner}, seed {model.settings.seed}: {run.steps:,} steps{suffix}"


def _list_caveats(run: Run) -> list[list[str]]:
    """Return rows for the limits that applied: the detection budget and unreached changes."""
    model, rows = run.model, []
    if model.controller.scheduler.budget < (source_count := len(model.ordered_agents) - 1):
        rows.append(
            [
                "sources analysed per agent",
                f"{model.controller.scheduler.budget} of {source_count:,} (budget)",
            ]
        )
    if unreached_steps := [step for step in model.change_steps() if step >= run.steps]:
        rows.append(["changes that the run did not reach", f"from step {unreached_steps[0]:,} on"])
    return rows


def _format_metric(run: Run, key: str, value: Any) -> Any:
    if key == "optimum":
        return f"{value:,.1f} ({run.scores['optimum_kind']})"
    if value is None:
        required_steps = run.model.settings.scored_steps // 2
        return (
            f"not reached (it must hold for {required_steps:,} steps)"
            if key == "steps_to_95"
            else "undefined"
        )
    return f"{value:,}" if isinstance(value, int) else value


def _format_pair_counts(run: Run) -> str:
    counts = EdgeHistories(run).count_true_pairs()
    earlier = f"{counts['earlier']} found only in earlier rounds, " * bool(counts["earlier"])
    return (
        f"{counts['detected']} found, {earlier}{counts['missed']} missed, "
        f"{run.summary['false_pairs']} false"
    )


def get_metric_rows(run: ControllerRun) -> list[list[Any]]:
    """Return a [label, value] row for each scalar metric of `run`."""
    if not isinstance(run, Run):
        return [
            ["total reward per step, first tenth", run.scores["initial_reward"]],
            ["total reward per step, last tenth", run.scores["final_reward"]],
            ["edges that the learners use", len(run.expansions)],
        ]
    rows: list[list[Any]] = []
    if len(run.model.all_agents) > 1:
        rows.append(["directed pairs", _format_pair_counts(run)])
    rows += _list_caveats(run)
    for key, value in run.scores.items():
        if key not in SEPARATELY_PRINTED_KEYS:
            rows.append(
                [METRIC_LABELS.get(key, key.replace("_", " ")), _format_metric(run, key, value)]
            )
    return rows
