"""The evidence for an edge: its adjusted effect by level, and the notional agents' scores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from influence.detection import detect
from influence.effects import attach_log
from influence.effects.log_estimates import LogEstimates
from influence.effects.strata import split_effect
from influence.errors import InputError
from influence.estimates import EdgeEffect
from influence.graph import Edge, InfluenceGraph
from influence.log import Log
from influence.output.display import format_lag, format_level
from influence.pictures import style
from influence.pictures.notional import get_source_component, plot_notional

EVIDENCE_FIGURE_SIZE = (10.5, 4.2)
MAX_LEVELS = 24
MAX_AGENTS_FOR_FULL_DETECTION = 32


def _include_edge(log: Log, edge: Edge, graph: InfluenceGraph | None) -> InfluenceGraph:
    """Return a graph that contains `edge`, the target's other sources and a log."""
    if graph is None:
        is_small = len(log.agents) <= MAX_AGENTS_FOR_FULL_DETECTION
        graph = detect(log, pairs=None if is_small else [(name, edge.target) for name in log.names])
    if edge not in graph.edges:
        others = (other for other in graph.edges if other.key != edge.key)
        graph = InfluenceGraph(log.names, (edge, *others), interactions=graph.interactions)
    return graph if isinstance(graph.estimates, LogEstimates) else attach_log(graph, log)


def _list_lines(edge: Edge, graph: InfluenceGraph) -> tuple[str, dict[str, EdgeEffect]]:
    """Return the legend's title, and the effect in all steps and in the strata by label."""
    (effect,) = graph.get_edge_effects([edge])
    if effect is None:
        raise InputError(
            f"Too few steps have both {edge.source!r}'s {edge.component} and {edge.target!r}'s "
            "reward to estimate an effect. Record more steps."
        )
    lines, split = {"all steps": effect}, split_effect(graph, edge)
    for item in split.effects:
        label = ", ".join(
            f"{style.format_label(name, 16)} {style.format_label(format_level(level), 14)}"
            for name, level in split.list_values(item)[:3]
        )
        lines[label + ", …" * len(lines) * (len(split.columns) > 3)] = item
    subject = style.format_label(edge.moderator or "configuration")
    return f"{style.format_label(split.owner)}'s {subject}" * (len(lines) > 1), lines


def plot_response(
    log: Log, edge: Edge, ax: Axes | None = None, *, graph: InfluenceGraph | None = None
) -> Axes:
    """Plot the adjusted effect of each level of the source's component, with 95% intervals.

    The first line holds the values of `graph.get_effects()`. Further lines hold the edge's
    moderator, its partner or else the target's configuration fixed. Of more than three such strata,
    those with the largest effect are selected on one half of the steps and estimated on the other.

    Args:
        log: The log that contains the source and the target.
        edge: The edge whose source, component, target and lag are plotted.
        ax: The axes to draw on. By default, a new pyplot figure is created.
        graph: The graph that names the target's other sources. By default, it is detected in `log`.

    Returns:
        The axes.

    Raises:
        InputError: If too few steps have both the source's component and the target's reward.
    """
    component = get_source_component(log, edge)
    legend_title, lines = _list_lines(edge, _include_edge(log, edge, graph))
    levels = lines["all steps"].levels
    # Of too many levels, keep the first and those with the narrowest intervals.
    widths = np.nan_to_num([level.effect_high - level.effect_low for level in levels], nan=np.inf)
    kept = np.sort(np.argsort(widths, kind="stable")[:MAX_LEVELS])
    labels = [style.format_label(format_level(levels[index].level), 14) for index in kept]
    ax = style.ensure_axes(ax)
    for index, (label, effect) in enumerate(lines.items()):
        plot_options = (
            style.get_series_style(index - 1, markers=True)
            if index
            else {"color": style.INK, "marker": "_"}
        )
        x = np.arange(len(labels)) + 0.05 * (index - (len(lines) - 1) / 2)
        plot_options |= {"linestyle": ":" if component.kind == "nominal" else "-", "linewidth": 1.2}
        values, _, highs = np.array([effect.levels[level][1:] for level in kept]).T
        ax.errorbar(x, values, highs - values, label=label, **plot_options)
    ax.axhline(0, color=style.GREY, linewidth=0.8, zorder=1)
    rotate_ticks = sum(map(len, labels)) > 60
    ax.set_xticks(range(len(labels)), labels, rotation=60 * rotate_ticks)
    ax.set_xlim(-0.5, len(labels) - 0.5)
    source, target = style.format_label(edge.source), style.format_label(edge.target)
    last_lag = edge.lag_end or edge.lag
    xlabel = f"{source}'s {style.format_label(component.name)}"
    xlabel += (
        f" relative to {target}'s" if edge.relation else " (bin means)" * (not component.levels)
    )
    xlabel += f", {format_lag(edge)} step{'s' * (last_lag > 1)} earlier" * bool(last_lag)
    title = f"{source} → {target}" + " (spread only)" * (lines["all steps"].kind == "spread")
    ylabel = f"change in {target}'s reward\n(adjusted, 95% interval)"
    style.format_axes(ax, title, xlabel, ylabel)
    style.add_legend_below(
        ax,
        ax.get_legend_handles_labels()[0],
        offset=38 + 4.5 * max(map(len, labels)) * rotate_ticks,
        columns=1 if max(map(len, lines)) > 32 else 2,
        title=legend_title,
    )
    return ax


def plot_why(
    log: Log,
    edge: Edge,
    axes: Sequence[Axes] | None = None,
    *,
    graph: InfluenceGraph | None = None,
    **options: Any,
) -> Sequence[Axes]:
    """Draw `plot_response` and `plot_notional` side by side.

    Args:
        log: The log that contains the source and the target.
        edge: The edge to explain.
        axes: Two axes to draw on. By default, a new pyplot figure is created.
        graph: The graph, as in `plot_response`.
        **options: Keywords for `plot_notional`.

    Returns:
        The two axes.
    """
    if axes is None:
        axes = style.create_figure(EVIDENCE_FIGURE_SIZE, use_pyplot=True).subplots(
            1, 2, width_ratios=(3, 2)
        )
    plot_response(log, edge, axes[0], graph=graph)
    plot_notional(log, edge, axes[1], **options)
    return axes
