"""Figure 4: cumulative convergence within each phase."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from influence.pictures import style
from influence_app.inertia.design import BEST_SERVERS, FIGURE_ROWS, SCENARIOS, SCORED_ROUNDS, Row
from influence_app.inertia.experiment import Experiment, Runs
from influence_app.inertia.tables import get_first_choices

RECALL_ROW = Row("recall")


def plot_convergence(rows: Mapping[Row, Runs], scenario: str, ax: Axes) -> None:
    """Plot each row's convergence since the phase began, with a band of two standard errors."""
    starts = np.cumsum([0, *SCORED_ROUNDS[scenario]])
    for index, (row, runs) in enumerate(rows.items()):
        line_style = style.get_series_style(index)
        for phase, round_count in enumerate(SCORED_ROUNDS[scenario]):
            servers = get_first_choices(runs, phase, round_count)
            convergence = (servers == BEST_SERVERS[phase]).cumsum(axis=1) / (servers > 0).cumsum(
                axis=1
            )
            mean = convergence.mean(axis=0)
            error = 2 * convergence.std(axis=0) / np.sqrt(len(convergence))
            rounds = starts[phase] + 1 + np.arange(len(mean))
            label = f"{row.label} (not in the paper)" if row == RECALL_ROW else row.label
            ax.plot(rounds, mean, **line_style, label=None if phase else label)
            ax.fill_between(
                rounds, mean - error, mean + error, color=line_style["color"], alpha=0.15, lw=0
            )
    for phase, context in enumerate("ABA"):
        ax.text(starts[phase : phase + 2].mean(), 1.04, context, ha="center")
    for shift in starts[1:-1]:
        ax.axvline(shift + 0.5, color=style.GREY, linestyle="--", linewidth=0.8)
    style.format_axes(ax, scenario, "round, without cleaning")
    ax.set(xlim=(0, starts[-1]), ylim=(-0.02, 1.12))


def plot_figure_4(experiment: Experiment) -> Figure:
    figure = style.create_figure((13, 4.2))
    axes = figure.subplots(1, len(SCENARIOS), sharey=True)
    for scenario, ax in zip(SCENARIOS, axes, strict=True):
        plot_convergence(
            {row: experiment[row][scenario] for row in (*FIGURE_ROWS, RECALL_ROW)}, scenario, ax
        )
    axes[0].set_ylabel("convergence since the phase began")
    figure.legend(
        *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False
    )
    return figure
