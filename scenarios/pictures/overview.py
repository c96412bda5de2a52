"""The overview of a run: its world next to its learning curve."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from influence.pictures import style
from scenarios.pictures.curves import format_step_axis, mark_events, plot_curves
from scenarios.pictures.renderers import PROGRESS_SIZE, get_renderer
from scenarios.runs.run import Run

MAX_POINTS = 300


def compute_world_size(run: Run) -> style.Size:
    """Return the figure size in inches for `plot_world`."""
    return get_renderer(run.model).compute_world_size(run)


def plot_world(run: Run, ax: Axes | None = None) -> Axes:
    """Draw the detected network against the true one.

    Cameras are drawn on their scene. A single web node shows its load and its arms instead.

    Args:
        run: The run to draw.
        ax: The axes to draw on. By default, a new pyplot figure is created.

    Returns:
        The axes.
    """
    return get_renderer(run.model).plot_world(run, style.ensure_axes(ax, compute_world_size(run)))


def plot_progress(run: Run, ax: Axes | None = None) -> Axes:
    """Plot the learning curve, or the mean reward per agent if the optimum is unknown.

    Args:
        run: The run to plot. Its expansions, merges, scene changes and contexts are marked.
        ax: The axes to draw on. By default, a new pyplot figure is created.

    Returns:
        The axes.
    """
    model, ax = run.model, style.ensure_axes(ax, PROGRESS_SIZE)
    if model.optimum():
        return plot_curves(run, ax)
    block_length = max(1, math.ceil(run.steps / MAX_POINTS))
    rewards = np.nan_to_num(model.controller.history.get_entries()["reward"][: run.steps]).mean(
        axis=1
    )
    blocks = np.arange(run.steps) // block_length
    steps, means = (
        np.bincount(blocks, y) / np.bincount(blocks) for y in (range(run.steps), rewards)
    )
    label = f"mean over {block_length:,} steps" if block_length > 1 else "each step"
    handles = [*ax.plot(steps, means, color=style.BLUE, lw=1.3, label=label), *mark_events(ax, run)]
    handles += get_renderer(model).annotate_progress(run, ax)
    format_step_axis(ax, run.steps)
    ax.margins(y=0.12)
    style.format_axes(ax, "Learning curve", ylabel="reward per agent")
    style.add_legend_below(ax, handles, columns=2)
    return ax


def plot_overview(run: Run, *, use_pyplot: bool = False) -> Figure:
    """Draw `plot_world` and `plot_progress` side by side.

    Args:
        run: The run to draw.
        use_pyplot: Whether to register the figure with pyplot, for notebooks and `plt.show`.

    Returns:
        The figure. Its first axes contain the world.
    """
    (width, height), settings = compute_world_size(run), run.model.settings
    figure = style.create_figure((width + PROGRESS_SIZE[0], height + 0.3), use_pyplot=use_pyplot)
    left, right = style.split_figure(figure, width, PROGRESS_SIZE[0])
    plot_world(run, left.add_subplot())
    progress = plot_progress(run, right.add_subplot())
    progress.set_box_aspect(0.75 if height > PROGRESS_SIZE[1] else None)
    name = style.format_label(run.model.name)
    figure.suptitle(
        f"{name}: {settings.learner} learner, seed {settings.seed}, {run.steps:,} steps"
    )
    return figure
