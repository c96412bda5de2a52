"""Plots of the rows and pairs of a comparison."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from influence.explorer.charts import Chart
from influence.pictures import style
from influence_app.comparison.combinations import count_shared_pairs

AGREEMENT_SIZE = (7, 6)


def plot_rate_chart(chart: Chart, ax: Axes | None) -> Axes:
    """Plot a chart from `build_rate_chart`, with each interval as a band."""
    ax, lines = style.ensure_axes(ax), []
    for index, series in enumerate(chart.series):
        plot_options = style.get_series_style(index - 1 if index < 7 else index, markers=True)
        if series.emphasised:  # the index above skips its black
            plot_options = {"color": style.INK, "linewidth": 2.4, "marker": "o", "zorder": 3}
        lines += ax.plot(series.x, series.y, label=style.format_label(series.label), **plot_options)
        bounds: Any = series.low, series.high
        ax.fill_between(series.x, *bounds, color=plot_options["color"], linewidth=0, alpha=0.1)
    ax.set(xscale=chart.x_scale, yscale=chart.y_scale)
    ax.set_xticks([x for x, _ in chart.x_ticks], [label for _, label in chart.x_ticks])
    ax.set_xticks([], minor=True)
    if chart.y_includes:
        top = np.nanmax(np.hstack([chart.y_includes, *(series.y for series in chart.series)]))
        ax.set_ylim(-0.03 * top, 1.03 * top)
    style.add_legend_below(ax, lines, columns=4, title="Means and 95% intervals over runs")
    return style.format_axes(ax, style.format_label(chart.title, 80), chart.x_label, chart.y_label)


def plot_agreement(methods: list[str], pairs: list[dict[str, Any]], ax: Axes | None) -> Axes:
    """Plot the number of pairs that each two methods share, shaded by Jaccard index."""
    ax = style.ensure_axes(ax, AGREEMENT_SIZE)
    intersections = count_shared_pairs(methods, pairs)
    unions = np.add.outer(intersections.diagonal(), intersections.diagonal()) - intersections
    overlap = intersections / np.maximum(unions, 1)
    image = ax.imshow(overlap, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(intersections):
        text_colour = "white" if overlap[row, column] > 0.6 else style.INK
        ax.text(column, row, str(count), ha="center", va="center", color=text_colour, fontsize=8)
    names = [style.format_label(method) for method in methods]
    ax.set_xticks(range(len(names)), names, rotation=40, ha="right", rotation_mode="anchor")
    ax.set_yticks(range(len(names)), names)
    ax.figure.colorbar(image, ax=ax, shrink=0.8, label="found by both, of those found by either")
    style.format_axes(ax, "Pairs that both methods find", "method", "method").grid(False)
    return ax
