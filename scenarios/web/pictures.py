"""Plots of the arms that web nodes chose in each round."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.lines import Line2D

from influence.pictures import style
from learners.controller.arrays import ABSENT
from scenarios.web.model import NodesModel
from scenarios.web.simulation.traffic import ROUND_SECONDS

MAX_LABELS = 24  # of phases, nodes, or arms in the legend


def plot_history(model: NodesModel, ax: Axes | None = None) -> Axes:
    """Plot a single node's arms on its load curve, or a cluster's as one strip per node."""
    ax = style.ensure_axes(ax, (9, 4.2))
    rounds = model.world.rounds[model.get_record().traffic_rows, 0]
    choices = model.controller.history.get_entries()["configuration"][: model.step_index]
    marker_styles = _get_marker_styles(model)
    if len(model.all_agents) == 1:
        rates = rounds["requests"] / ROUND_SECONDS
        ax.plot(rates, color=style.PALE, linewidth=1)
        for arm, marker_style in marker_styles.items():
            steps = np.flatnonzero(choices[:, 0] == arm)
            ax.plot(steps, rates[steps], **marker_style, rasterized=len(rates) > 5000)
        style.format_axes(ax, ylabel="requests per second")
    else:
        _draw_strips(
            model, choices, [marker_style["color"] for marker_style in marker_styles.values()], ax
        )
        marker_styles = {
            arm: marker_style | {"marker": "s"} for arm, marker_style in marker_styles.items()
        }
    _draw_phase_boundaries(model, rounds, ax)
    ax.set_title(
        f"Arms chosen, {style.format_label(model.settings.learner)}", loc="left", fontsize=11
    )
    ax.set_xlabel("step (60 s)")
    legend_handles = [
        Line2D([], [], **marker_styles[arm]) for arm in np.unique(choices)[:MAX_LABELS]
    ]
    style.add_legend_below(ax, legend_handles, columns=4)
    return ax


def _get_marker_styles(model: NodesModel) -> dict[int, dict]:
    """Return the marker style of ABSENT and of each arm."""
    arm_count = model.space.size
    colours = (
        style.COLOURS if arm_count <= 6 else colormaps["viridis"](np.linspace(0, 1, arm_count))
    )
    marker_styles = {ABSENT: {"color": style.INK, "marker": "x", "label": "cold start or cleaning"}}
    for arm in range(arm_count):
        label = ", ".join(
            f"{key} {value:g}" for key, value in model.space.decode_configuration(arm).items()
        )
        marker = style.MARKERS[arm % len(style.MARKERS)]
        marker_styles[arm] = {"color": colours[arm], "marker": marker, "label": label}
    return {
        arm: marker_style | {"linestyle": "", "markersize": 4}
        for arm, marker_style in marker_styles.items()
    }


def _draw_strips(model: NodesModel, choices: np.ndarray, colours: list, ax: Axes) -> None:
    groups = model.world.nodes["group"]
    order = np.argsort(groups, kind="stable")
    limits = (-0.5, max(1, len(choices)) - 0.5, len(order) - 0.5, -0.5)
    ax.imshow(
        ListedColormap(colours)(choices[:, order].T - ABSENT),
        aspect="auto",
        interpolation="nearest",
        extent=limits,
    )
    ax.tick_params(labelsize=9)
    ax.set_ylabel("nodes, by back end")
    if len(order) <= MAX_LABELS:
        ax.set_yticks(range(len(order)), [model.all_agents[index].name for index in order])
        for border in np.flatnonzero(np.diff(groups[order])):
            ax.axhline(border + 0.5, color="white", linewidth=4)


def _draw_phase_boundaries(model: NodesModel, rounds: np.ndarray, ax: Axes) -> None:
    starts = np.flatnonzero(np.diff(rounds["phase"].clip(0), prepend=-1))
    if not model.traffic.contexts or not 0 < len(starts) <= MAX_LABELS:
        return
    for start in starts[1:]:
        ax.axvline(start - 0.5, color=style.GREY, linestyle="--", linewidth=0.8)
    names = [
        style.format_label(model.traffic.contexts[context], 12)
        for context in rounds["context"][starts]
    ]
    top_axis = ax.secondary_xaxis("top")
    top_axis.set_xticks((starts + np.append(starts[1:], len(rounds))) / 2, names, fontsize=9)
    top_axis.tick_params(length=0)
    top_axis.spines[:].set_visible(False)
