"""Learning curves, with rewards as fractions of the optimum."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from influence.errors import InputError, get_entry
from influence.intervals import mean_interval
from influence.pictures import style
from scenarios.runs.run import Run

if TYPE_CHECKING:
    import pandas as pd

_EVENT_MARKERS = {"expand": ("^", style.GREEN, 0.06), "merge": ("v", style.VERMILLION, 0.02)}
_COLUMN_LABELS = {"greedy": "greedy policies", "collected": "collected while exploring"}


def _normalize_by_optimum(curve: pd.DataFrame, column: str) -> pd.Series:
    by_step = curve.set_index("step")
    return by_step[column] / by_step["optimum"].where(by_step["optimum"] > 0)


def format_step_axis(ax: Axes, step_count: int) -> None:
    ax.set(xlim=(0, max(1, step_count)), xlabel="step")
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=(1, 2, 4, 5, 10)))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))


def mark_events(ax: Axes, run: Run) -> list[Artist]:
    """Mark expansions and merges along the x-axis, and scene changes as vertical lines."""
    handles: list[Artist] = []
    for kind, (marker, colour, height) in _EVENT_MARKERS.items():
        if steps := Counter(event["step"] for event in run.events if event["kind"] == kind):
            plot_options: dict[str, Any] = {"color": colour, "label": f"{kind} ({steps.total():,})"}
            plot_options |= {
                "transform": ax.get_xaxis_transform(),
                "clip_on": False,
                "markersize": 6,
            }
            handles += ax.plot([*steps], [height] * len(steps), marker, **plot_options)
    return handles + mark_changes(ax, run)


def mark_changes(ax: Axes, run: Run) -> list[Artist]:
    steps = [step for step in run.model.change_steps() if step < run.steps]
    plot_options: dict[str, Any] = {
        "colors": style.GREY,
        "linestyles": "--",
        "label": "scene change",
    }
    return (
        [ax.vlines(steps, 0, 1, transform=ax.get_xaxis_transform(), **plot_options)]
        if steps
        else []
    )


def _draw_single_run(ax: Axes, run: Run) -> list[Artist]:
    curve = run.curve
    greedy = _normalize_by_optimum(curve, "greedy")
    ax.plot(greedy, color=style.BLUE, lw=0.6, alpha=0.35)
    smooth = greedy.rolling(1 + len(greedy) // 80 * 2, center=True, min_periods=1).mean()
    lines = ax.plot(smooth, color=style.BLUE, lw=2, label=f"{_COLUMN_LABELS['greedy']} (smoothed)")
    lines += ax.plot(
        _normalize_by_optimum(curve, "collected"),
        color=style.ORANGE,
        label=_COLUMN_LABELS["collected"],
    )
    lines[0].set_zorder(3)
    return [*lines, *mark_events(ax, run)]


def _draw_group(ax: Axes, label: str, runs: Sequence[Any], column: str, index: int) -> Artist:
    import pandas as pd

    if not len(runs):
        raise InputError(f"runs[{label!r}] is empty. Pass at least one.")
    curves = [
        _normalize_by_optimum(run.curve if isinstance(run, Run) else run, column) for run in runs
    ]
    # Checkpoints depend on the run length. The line ends with the shortest run.
    fractions = pd.concat(curves, axis=1).sort_index().interpolate("index", limit_area="inside")
    fractions = fractions.dropna()
    mean, low, high = np.reshape([mean_interval(row) for row in fractions.to_numpy()], (-1, 3)).T
    plot_options = style.get_series_style(index)
    ax.fill_between(fractions.index, low, high, color=plot_options["color"], alpha=0.2, linewidth=0)
    legend_label = style.format_label(label, 40) + f" ({len(runs)} runs)" * (len(runs) > 1)
    return ax.plot(fractions.index, mean, label=legend_label, **plot_options)[0]


def plot_curves(
    runs: Run | Sequence[Any] | Mapping[str, Any], ax: Axes | None = None, *, column: str = "greedy"
) -> Axes:
    """Plot one run's learning curve with its events, or group means with 95% intervals.

    Args:
        runs: One run, a list of runs (grouped by learner), or a mapping from labels to runs.
            In a list or mapping, a run's `curve` DataFrame can replace the run.
        ax: The axes to draw on. By default, a new pyplot figure is created.
        column: "greedy" for the reward of the policies without exploration, or "collected" for
            the reward actually received.

    Returns:
        The axes.

    Raises:
        InputError: If `runs` is empty, `column` is unknown, or the scenario has no optimum.
    """
    column_label = get_entry("column", column, _COLUMN_LABELS)
    groups = _group_runs([runs] if isinstance(runs, Run) else runs)
    full_runs = [run for group in groups.values() for run in group if isinstance(run, Run)]
    if any(run.model.optimum() is None for run in full_runs):
        raise InputError("This scenario has no optimum to normalize rewards by. Use run.plot().")
    ax, legend_title = style.ensure_axes(ax), ""
    if isinstance(runs, Run):
        handles = _draw_single_run(ax, runs)
    else:
        handles = [
            _draw_group(ax, *group, column, index) for index, group in enumerate(groups.items())
        ]
        handles += mark_changes(ax, full_runs[0]) if full_runs else []
        legend_title = column_label + ": mean and 95% interval" * any(
            len(group) > 1 for group in groups.values()
        )
    format_step_axis(ax, runs.steps if isinstance(runs, Run) else int(max(1, ax.dataLim.x1)))
    # The wide interval of a few runs must not set the scale.
    max_value = np.nanmax(
        [1, *(value for line in ax.lines for value in np.ravel(line.get_ydata()))]
    )
    top = np.clip(ax.dataLim.y1, 1.04, 1.2 * max_value)
    ax.set_ylim(-0.1 if isinstance(runs, Run) and runs.events else 0, top)
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    is_upper_bound = any(run.scores["optimum_kind"] == "upper bound" for run in full_runs)
    reference = "an upper bound" if is_upper_bound else "the optimum"
    style.format_axes(ax, "Learning curve", ylabel=f"total reward, as a share of {reference}")
    style.add_legend_below(ax, handles, columns=2, title=legend_title)
    return ax


def _group_runs(runs: Sequence[Any] | Mapping[str, Any]) -> dict[str, Sequence[Any]]:
    if not len(runs):
        raise InputError("runs is empty. Pass at least one.")
    if isinstance(runs, Mapping):
        return {
            label: group if isinstance(group, Sequence) else [group]
            for label, group in runs.items()
        }
    groups: dict[str, Any] = {}
    for run in runs:
        label = run.model.settings.learner if isinstance(run, Run) else "mean"
        groups.setdefault(label, []).append(run)
    return groups
