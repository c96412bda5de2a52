"""The time-series plots over which the GIF's cursor moves."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from influence.pictures import style
from scenarios import Run
from scenarios.pictures import plot_progress
from scenarios.pictures.curves import format_step_axis
from scenarios.pictures.renderers import get_renderer


def compute_timeline_size(run: Run) -> style.Size:
    return 5.4, 4.2 + 2.4 * len(get_renderer(run.model).timeline_plots)


def draw_timeline(run: Run, figure: Figure | SubFigure) -> list[Axes]:
    """Draw the scenario's time series above the learning curve, and return all axes."""
    plots = get_renderer(run.model).timeline_plots
    *upper_axes, progress_ax = figure.subplots(len(plots) + 1, squeeze=False)[:, 0]
    for plot, ax in zip(plots, upper_axes, strict=True):
        format_step_axis(plot(run.model, ax), run.steps)
    return [*upper_axes, plot_progress(run, progress_ax)]
