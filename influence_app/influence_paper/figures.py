"""The figures that summarise many runs, numbered as in the paper."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from influence import measures
from influence.detectors.paper.scoring import PAPER_RANDOM_SHARE
from influence.intervals import mean_interval
from influence.pictures import style
from influence_app.influence_paper.design import BYSTANDER, NOTIONAL, NOTIONAL_WITHOUT_GREEDY
from influence_app.influence_paper.experiments import Results

SMOOTHING_STEPS = 5000  # steps per point of a learning curve
BASELINE_LABELS = {
    BYSTANDER: "against camera 3",
    NOTIONAL: "against a notional agent",
    NOTIONAL_WITHOUT_GREEDY: "the same, greedy steps dropped",
}
CAMERA_COMPONENTS = ("pan", "tilt", "zoom")
DETECTION_FIGURES = {  # number: title, experiments, components
    4: ("Box", ["box"], ["move"]),
    5: ("Saw", ["saw, plain", "saw, conditioned"], ["move"]),
    8: ("SCN 1, random configurations", ["scn1"], CAMERA_COMPONENTS),
    9: ("SCN 2 without conditioning", ["scn2, plain"], CAMERA_COMPONENTS),
    10: ("SCN 2 in 32 buckets", ["scn2, conditioned"], CAMERA_COMPONENTS),
    11: ("SCN 2, random relative actions", ["scn2, relative"], ["pan", "zoom"]),
    12: ("SCN 2, random relative actions", ["scn2, relative"], ["tilt"]),
    13: (
        "SCN 2, independent learners, the last 10,000 steps",
        ["scn2, independent"],
        CAMERA_COMPONENTS,
    ),
    15: (
        "SCN 2, camera 1 watches camera 2, the last 10,000 steps",
        ["scn2, apriori"],
        CAMERA_COMPONENTS,
    ),
}
LEARNING_FIGURES = {
    16: ("Learning in SCN 2", ["scn2, independent", "scn2, apriori", "scn2, dynamic"]),
    18: ("Learning in SCN 3", ["scn3, independent", "scn3, window 5,000", "scn3, window 10,000"]),
}


def _compute_wilson_interval(successes: np.ndarray, runs: np.ndarray) -> np.ndarray:
    """Return the 95% Wilson interval of a proportion, which remains valid at 0 and 1."""
    z = 1.96
    centre, half_width = (
        successes + z**2 / 2,
        z * np.sqrt(successes * (runs - successes) / runs + z**2 / 4),
    )
    return np.array([centre - half_width, centre + half_width]) / (runs + z**2)


def plot_detection(rows: pd.DataFrame, ax: Axes) -> None:
    """Plot each measure's detection rate against the steps, or against a decreasing ε."""
    epsilon_varies = rows["epsilon"].nunique() > 1
    counts = rows.groupby(["measure", "steps"])["detected"].agg(["sum", "size"])
    points = rows.groupby("steps")["epsilon"].first()
    positions = np.arange(len(points))
    for index, measure in enumerate(measures.MEASURES):
        successes, runs = counts.loc[measure].to_numpy().T
        shifted = positions + 0.08 * (index - 3)  # separates equal rates
        plot_options = style.get_series_style(index, markers=True)
        ax.vlines(
            shifted,
            *(100 * _compute_wilson_interval(successes, runs)),
            color=plot_options["color"],
            alpha=0.25,
            lw=1,
        )
        ax.plot(
            shifted, 100 * successes / runs, label=measure.replace("_", " "), lw=1, **plot_options
        )
    ax.axhline(50, color="grey", linestyle=":", label="chance")
    ax.set(ylim=(-3, 103), xlabel="ε, as it falls" if epsilon_varies else "steps")
    if epsilon_varies:
        min_epsilon_position = np.interp(-PAPER_RANDOM_SHARE, -points, positions)
        ax.axvline(min_epsilon_position, color="grey", linestyle="--", label="the paper's least ε")
        ax.set_xticks(positions[::4], [f"{epsilon:.1f}" for epsilon in points.iloc[::4]])
    else:
        ax.set_xticks(positions, [f"{steps:,}" for steps in points.index])


def plot_learning(rows: pd.DataFrame, ax: Axes) -> None:
    """Plot the total reward per step, both as collected and under the greedy policies."""
    lines = {"greedy": "greedy policies", "collected": "collected, while exploring"}
    for (column, label), colour in zip(lines.items(), style.COLOURS, strict=False):
        table = rows.pivot_table(
            column, -(-rows["step"] // SMOOTHING_STEPS) * SMOOTHING_STEPS, "seed"
        )
        mean, low, high = np.array([mean_interval(rewards) for rewards in table.to_numpy()]).T
        ax.plot(table.index / 1000, mean, color=colour, label=label)
        ax.fill_between(table.index / 1000, low, high, color=colour, alpha=0.25, lw=0)
    ax.axhline(rows["optimum"].max(), color="black", linestyle="--", label="optimum")
    ax.set(xlabel="steps, in thousands", ylim=(0, 1.05 * rows["optimum"].max()))


def _create_grid(
    number: int, title: str, row_count: int, column_count: int
) -> tuple[Figure, np.ndarray]:
    figure = style.create_figure((max(7.5, 4.2 * column_count), 1.2 + 2.9 * row_count))
    figure.suptitle(f"Figure {number}. {title} (with 95% intervals)")
    return figure, figure.subplots(row_count, column_count, sharey=True, squeeze=False)


def _add_legend(figure: Figure) -> Figure:
    column_count = int(figure.get_figwidth() / 2.3)
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=column_count,
        frameon=False,
    )
    return figure


def _build_detection_figure(
    table: pd.DataFrame, number: int, title: str, names: Sequence[str], components: Sequence[str]
) -> Figure:
    table = table[table["experiment"].isin(names)]
    baselines = [baseline for baseline in BASELINE_LABELS if (table["rival"] == baseline).any()]
    panels = [(name, component) for name in names for component in components]
    figure, axes = _create_grid(number, title, len(baselines), len(panels))
    groups = table.groupby(["rival", "experiment", "component"])
    for baseline, row in zip(baselines, axes, strict=True):
        row[0].set_ylabel(f"% of runs detected\n{BASELINE_LABELS[baseline]}")
        for (name, component), ax in zip(panels, row, strict=True):
            plot_detection(groups.get_group((baseline, name, component)), ax)
            style.format_axes(ax, name if component == "move" else component)
    return _add_legend(figure)


def build_figures(results: Results) -> Iterator[tuple[int, Figure]]:
    """Yield (figure number, figure) for the detection and learning figures."""
    for number, layout in DETECTION_FIGURES.items():
        yield number, _build_detection_figure(results.detections, number, *layout)
    for number, (title, names) in LEARNING_FIGURES.items():
        figure, (axes,) = _create_grid(number, title, 1, len(names))
        axes[0].set_ylabel("total reward per step")
        for name, ax in zip(names, axes, strict=True):
            plot_learning(results.curves[results.curves["experiment"] == name], ax)
            style.format_axes(ax, name.partition(", ")[2].replace("window", "dynamic, window"))
        yield number, _add_legend(figure)
