"""Plots of runs. Each function draws on `ax` and returns it; see `influence.pictures.save`."""

from scenarios.pictures.curves import plot_curves
from scenarios.pictures.overview import plot_overview, plot_progress, plot_world
from scenarios.pictures.scene import plot_scene

__all__ = ["plot_curves", "plot_overview", "plot_progress", "plot_scene", "plot_world"]
