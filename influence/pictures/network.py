"""The cooperation network: agents, and an arrow for each influence."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from influence.errors import InputError
from influence.graph import InfluenceGraph
from influence.log import Name
from influence.pictures import style
from influence.pictures.arrows import SEGMENT_COUNT, Arrows, Points, compute_arrows
from influence.pictures.labels import draw_agent_labels, draw_link_labels
from influence.pictures.layout import compute_layout, separate_points
from influence.pictures.links import (
    COLOURS,
    DIRECTION_STYLE,
    Link,
    Truth,
    add_effects,
    build_links,
    format_status_labels,
    get_response_name,
    iter_direction_markers,
)

MAX_LABELLED_AGENTS = 300
MAX_LABELLED_LINKS = 30
MAX_SEPARATED_AGENTS = 15
MAX_VECTOR_ELEMENTS = 3000
FULL_SIZE_SPACING = 70  # neighbour distance in points from which elements are drawn at full size
MIN_LINE_WIDTH, MAX_LINE_WIDTH = 0.7, 3.2
MISSED_DASH = (0, (2.5, 1.8))
FALSE_MARKER: dict[str, Any] = {"marker": "X", "markeredgecolor": "white", "markeredgewidth": 0.5}
COUPLED_MARKER: dict[str, Any] = {
    "marker": "D",
    "markerfacecolor": style.YELLOW,
    "color": style.INK,
}


def compute_network_size(agent_count: int) -> style.Size:
    """Return a figure size in inches at which `agent_count` agents are legible."""
    side = min(13.0, max(6.0, 3.6 + 0.75 * math.sqrt(agent_count)))
    return side + 0.5, side


def plot_network(
    graph: InfluenceGraph,
    ax: Axes | None = None,
    *,
    truth: Truth | None = None,
    positions: Mapping[Name, ArrayLike] | None = None,
) -> Axes:
    """Draw the agents, with an arrow from each source to the target whose reward it influences.

    Args:
        graph: The graph to draw.
        ax: The axes to draw on. By default, a new pyplot figure is created.
        truth: The true edges or (source, target) pairs. False and missed pairs are highlighted.
        positions: The (x, y) position of each agent. By default, linked agents are placed close
            together.

    Returns:
        The axes.

    Raises:
        InputError: If `positions` omits an agent, or `truth` contains an invalid entry.
    """
    links = add_effects(graph, build_links(graph, truth))
    if positions is None:
        positions = compute_layout(graph.agents, [(link.source, link.target) for link in links])
    for name in graph.agents:
        if name not in positions:
            raise InputError(f"positions has no entry for {name!r}. Pass (x, y) for every agent.")
    coordinates = {name: np.asarray(positions[name], float) for name in graph.agents}
    ax = style.ensure_axes(ax, compute_network_size(len(coordinates)))
    points = np.array([*coordinates.values()] or [np.zeros(2)])
    margin = 0.35 * _compute_spacing(points) + 0.03 * np.ptp(points, axis=0).max()
    low, high = points.min(axis=0) - margin, points.max(axis=0) + margin
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    ax.set_axis_off()
    handles = draw_network(ax, links, coordinates, has_truth=truth is not None)
    title = f"Cooperation network: {len(coordinates):,} agents"
    title += f", {len(graph.undecided):,} undecided" * bool(graph.undecided)
    ax.set_title(title, fontsize=11)
    style.add_legend_below(ax, handles, offset=4, title=format_legend_title(graph, links))
    return ax


def format_legend_title(graph: InfluenceGraph, links: Sequence[Link]) -> str:
    component = _get_common_label(links)
    title = f"A → B: A's {component or 'configuration'} influences B's {get_response_name(graph)}"
    shows_lags = (component or len(links) <= MAX_LABELLED_LINKS) and any(
        edge.lag for edge in graph.edges
    )
    return title + " (+k: k steps later)" * bool(shows_lags)


def _get_common_label(links: Sequence[Link]) -> str:
    """Return the component label that all of 5 or more links share, or an empty string."""
    labels = {label for link in links for label in link.component_labels}
    return f"“{labels.pop()}”" if len(labels) == 1 and len(links) > 4 else ""


def _compute_spacing(points: Points) -> float:
    """Return the median distance to the nearest neighbour."""
    distinct = np.unique(points, axis=0)
    if len(distinct) < 2:
        return 1.0
    return float(np.median(KDTree(distinct).query(distinct, 2)[0][:, 1]))


def _compute_points_per_unit(ax: Axes) -> float:
    box = ax.get_position(original=True).transformed(ax.figure.transSubfigure)
    return float((box.size / np.abs(ax.viewLim.size)).min() * 72 / ax.figure.dpi)


def draw_network(
    ax: Axes, links: Sequence[Link], positions: Mapping[Name, Points], *, has_truth: bool
) -> list[Artist]:
    """Draw on `ax`, whose limits must be set, and return the legend handles."""
    points = np.array([*positions.values()]).reshape(-1, 2)
    scale = _compute_points_per_unit(ax)
    extra_handles: list[Artist] = []
    if 1 < len(points) <= MAX_SEPARATED_AGENTS:
        points, extra_handles = _separate_close_agents(ax, points, 0.9 * FULL_SIZE_SPACING / scale)
        positions = dict(zip(positions, points, strict=True))
    size = float(np.clip(_compute_spacing(points) * scale / FULL_SIZE_SPACING, 0.15, 1) ** 0.7)
    line_scale = size * min(1, (3 * len(positions) / max(1, len(links))) ** 0.6)
    max_strength = max((link.strength for link in links), default=0)

    def compute_width(strength: float) -> float:
        return line_scale * (
            MIN_LINE_WIDTH
            + (MAX_LINE_WIDTH - MIN_LINE_WIDTH) * (strength / max_strength if max_strength else 0.4)
        )

    widths = np.array(
        [compute_width(link.strength) if link.edges else 1.3 * line_scale for link in links]
    )
    ends = np.array([(positions[link.source], positions[link.target]) for link in links]).reshape(
        -1, 2, 2
    )
    arrows = compute_arrows(
        ends[:, 0], ends[:, 1], 8 * size / scale, (5.5 * line_scale + 2 * widths) / scale
    )
    _draw_arrows(ax, links, arrows, widths, size)
    ax.plot(*points.T, "o", color=style.INK, markersize=9 * size, markeredgewidth=0, zorder=5)
    if len(positions) <= MAX_LABELLED_AGENTS:
        draw_agent_labels(ax, links, positions, size, scale)
    if len(links) <= MAX_LABELLED_LINKS:
        draw_link_labels(ax, links, arrows, size, scale, components=not _get_common_label(links))
    handles = _build_status_handles(links, has_truth)
    for selected, marker, label in iter_direction_markers(links):
        marker_options: dict[str, Any] = DIRECTION_STYLE | {
            "marker": marker,
            "markeredgewidth": 0.8 * size,
        }
        centres = arrows.shafts[selected, 3 * SEGMENT_COUNT // 4]
        ax.plot(*centres.T, markersize=3 + 5 * line_scale, zorder=4.5, **marker_options)
        handles.append(Line2D([], [], label=label, **marker_options))
    strengths = [link.strength for link in links if link.strength]
    for label, strength in {
        f"{s:.2g}": s for s in (min(strengths, default=0), max_strength)
    }.items():
        if strength:
            line_options = {"color": style.BLUE, "linewidth": compute_width(strength)}
            handles.append(Line2D([], [], label=f"strength {label}", **line_options))  # type: ignore[arg-type]
    return handles + extra_handles


def _separate_close_agents(
    ax: Axes, points: Points, min_distance: float
) -> tuple[Points, list[Artist]]:
    """Separate agents too close for an arrow, and connect each to its true position."""
    separated = separate_points(points, min_distance)
    moved = (separated != points).any(axis=1)
    plot_options: dict[str, Any] = {
        "color": style.INK,
        "lw": 0.6,
        "ms": 3,
        "markevery": [0],
        "zorder": 2,
    }
    connectors = [
        ax.plot(
            *np.transpose(endpoints),
            "o:",
            label="true position of a displaced agent",
            **plot_options,
        )[0]
        for endpoints in zip(points[moved], separated[moved], strict=True)
    ]
    return separated, [*connectors[:1]]


def _draw_arrows(
    ax: Axes, links: Sequence[Link], arrows: Arrows, widths: Points, size: float
) -> None:
    statuses = np.array([link.status for link in links], str)
    widths = np.where(statuses == "false", np.maximum(widths, 1.0), widths)
    for status, colour in COLOURS.items():
        if not (selected := statuses == status).any():
            continue
        common_options: dict[str, Any] = {"zorder": 4 if status == "false" else 3, "color": colour}
        common_options["rasterized"] = len(links) > MAX_VECTOR_ELEMENTS
        dash: Any = [MISSED_DASH] if status == "missed" else "solid"
        shafts = LineCollection(
            [*arrows.shafts[selected]], lw=widths[selected], linestyles=dash, **common_options
        )
        ax.add_collection(shafts, autolim=False)
        common_options["zorder"] = 4.3  # above the labels, whose background would hide a head
        ax.add_collection(
            PolyCollection([*arrows.heads[selected]], lw=0.3, **common_options), autolim=False
        )
    is_false, is_coupled = statuses == "false", np.array([link.coupled for link in links], bool)
    marker_options: dict[str, Any] = {"linestyle": "", "zorder": 4.5, "markersize": 4 + 5 * size}
    ax.plot(*arrows.midpoints[is_false].T, color=COLOURS["false"], **FALSE_MARKER, **marker_options)
    marker_options |= {"markersize": 2 + 4 * size, "markeredgewidth": 0.7}
    ax.plot(*arrows.shafts[is_coupled, SEGMENT_COUNT // 4].T, **COUPLED_MARKER, **marker_options)


def _build_status_handles(links: Sequence[Link], has_truth: bool) -> list[Artist]:
    status_styles: dict[str, dict[str, Any]] = {
        "false": FALSE_MARKER | {"markersize": 8},
        "missed": {"linestyle": MISSED_DASH},
    }
    handles: list[Artist] = [
        Line2D([], [], color=COLOURS[status], label=label, **status_styles.get(status, {}))
        for status, label in format_status_labels([*links], has_truth).items()
    ]
    if any(link.coupled for link in links):
        label = "coupled: the cause\nmay be another agent"
        handles.append(Line2D([], [], linestyle="", markersize=5, label=label, **COUPLED_MARKER))
    return handles
