"""The influence matrix: a row per source, a column per target."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from influence.graph import InfluenceGraph
from influence.log import Name
from influence.pictures import style
from influence.pictures.layout import sort_by_group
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
from influence.pictures.network import COUPLED_MARKER, FALSE_MARKER, MAX_VECTOR_ELEMENTS

MAX_TICKS = 50
MAX_AGENTS_WITH_CELL_LABELS = 9
MAX_AGENTS_WITH_EFFECT_LABELS = 5
COLOUR_MAP = ListedColormap(colormaps["Blues"](np.linspace(0.35, 1, 128)))
MISSED_MARKER: dict[str, Any] = {"marker": "o", "markerfacecolor": "none"}
_SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2


def compute_matrix_size(agent_count: int) -> style.Size:
    side = min(11.0, max(5.8, 4.5 + agent_count / 10))
    return side + 0.6, side


def plot_matrix(
    graph: InfluenceGraph, ax: Axes | None = None, *, truth: Truth | None = None
) -> Axes:
    """Draw a matrix with a row per source and a column per target, shaded by edge strength.

    Up to 50 agents are grouped by connected component; more keep their order in `graph`.

    Args:
        graph: The graph to draw.
        ax: The axes to draw on. By default, a new pyplot figure is created.
        truth: The true edges or (source, target) pairs. False and missed pairs are marked.

    Returns:
        The axes.

    Raises:
        InputError: If `truth` contains an invalid entry.
    """
    links, names = add_effects(graph, build_links(graph, truth)), list(graph.agents)
    if len(names) <= MAX_TICKS:
        names = sort_by_group(names, [(link.source, link.target) for link in links])
    indices = {name: index for index, name in enumerate(names)}
    ax = style.ensure_axes(ax, compute_matrix_size(len(names)))
    _label_axes(ax, names, get_response_name(graph))
    cells = np.array([(indices[link.target], indices[link.source]) for link in links]).reshape(
        -1, 2
    )
    _shade_cells(ax, links, cells)
    handles = _mark_cells(ax, links, cells, len(names), has_truth=truth is not None)
    if graph.undecided:
        _shade_undecided(ax, graph, indices)
        handles.append(Patch(color=style.PALE, label="undecided"))
    legend_title = (
        f"row → column: the row's configuration influences the column's {get_response_name(graph)}"
    )
    style.add_legend_below(ax, handles, offset=8, columns=3, title=legend_title)
    return ax


def _label_axes(ax: Axes, names: Sequence[Name], response_name: str) -> None:
    count = max(1, len(names))
    ticks = range(0, len(names), math.ceil(count / MAX_TICKS))
    labels = [style.format_label(names[index], 18) for index in ticks]
    ax.set(xlim=(-0.5, count - 0.5), ylim=(count - 0.5, -0.5), aspect="equal")
    ax.xaxis.tick_top()
    ax.xaxis.set_label_position("top")
    ax.set_xticks(ticks, labels, rotation=90 * (sum(map(len, labels)) > 36))
    ax.set_yticks(ticks, labels)
    ax.tick_params(labelsize=9 if count <= 25 else 7.5, length=2)
    ax.set(xlabel=f"target: whose {response_name}", ylabel="source: whose configuration")
    lines = np.array(ticks) - 0.5 * (count <= MAX_TICKS)
    grid_options: dict[str, Any] = {"colors": "#eeeeee", "linewidths": 0.6, "zorder": 0}
    ax.hlines(lines, -0.5, count - 0.5, **grid_options)
    ax.vlines(lines, -0.5, count - 0.5, **grid_options)
    ax.plot([-0.5, count], [-0.5, count], color=style.PALE, linewidth=0.8, zorder=0)


def _shade_cells(ax: Axes, links: Sequence[Link], cells: np.ndarray) -> None:
    detected = np.array([bool(link.edges) for link in links], bool)
    strengths = np.array([link.strength for link in links])[detected]
    max_strength = strengths.max(initial=0)
    squares = PolyCollection(
        [*(cells[detected, None] + _SQUARE)],
        array=strengths,
        cmap=COLOUR_MAP,
        norm=Normalize(0, max_strength or 1),
        edgecolors="face",
        linewidths=0.4,  # keeps cells visible that are smaller than a pixel
        rasterized=len(links) > MAX_VECTOR_ELEMENTS,
    )
    ax.add_collection(squares, autolim=False)
    if max_strength:
        colour_bar = ax.figure.colorbar(squares, cax=ax.inset_axes((1.03, 0.2, 0.03, 0.6)))
        colour_bar.set_label("strength")
    if ax.get_xlim()[1] < MAX_AGENTS_WITH_CELL_LABELS:
        for link, (x, y) in zip(links, cells, strict=True):
            colour = "white" if link.strength > 0.4 * max_strength else style.INK
            label = "\n".join(link.component_labels)
            if link.effect_label and ax.get_xlim()[1] < MAX_AGENTS_WITH_EFFECT_LABELS:
                label += "\n" + link.effect_label.replace(": ", ":\n").replace(" [", "\n[")
            ax.text(x, y, label, ha="center", va="center", fontsize=7, color=colour, clip_on=True)


def _mark_cells(
    ax: Axes, links: Sequence[Link], cells: np.ndarray, agent_count: int, *, has_truth: bool
) -> list[Artist]:
    size = float(np.clip(450 / max(1, agent_count), 2, 9))
    corner_offset = 0.33 * (agent_count <= MAX_AGENTS_WITH_CELL_LABELS)  # avoids the cell labels
    labels = format_status_labels([*links], has_truth)
    handles: list[Artist] = [Patch(color=style.BLUE, label=next(iter(labels.values())))]

    def draw_markers(
        selected: list[bool],
        label: str,
        shift: float,
        size: float,
        *,
        is_below: bool = False,
        **plot_options: Any,
    ) -> None:
        x, y = cells[np.array(selected, bool)].T
        plot_options = {"linestyle": "", "markeredgewidth": min(1.5, size / 4), **plot_options}
        ax.plot(
            x + shift,
            y + abs(shift) * (1 if is_below else -1),
            markersize=size,
            rasterized=len(x) > MAX_VECTOR_ELEMENTS,
            **plot_options,
        )
        handles.append(Line2D([], [], markersize=7, label=label, **plot_options))

    for selected, marker, label in iter_direction_markers(links):
        direction_style = DIRECTION_STYLE | {"marker": marker, "markeredgewidth": 0.6}
        draw_markers(selected, label, corner_offset, 0.8 * size, is_below=True, **direction_style)
    if has_truth:
        false, missed = (
            [link.status == status for link in links] for status in ("false", "missed")
        )
        draw_markers(
            false, labels["false"], corner_offset, size + 3, color=COLOURS["false"], **FALSE_MARKER
        )
        draw_markers(missed, labels["missed"], 0, size, color=COLOURS["missed"], **MISSED_MARKER)
    if any(coupled := [link.coupled for link in links]):
        draw_markers(
            coupled, "coupled", -corner_offset, 0.7 * size, markeredgewidth=0.6, **COUPLED_MARKER
        )
    return handles


def _shade_undecided(ax: Axes, graph: InfluenceGraph, indices: Mapping[Name, int]) -> None:
    def get_extent(name: Name | None) -> tuple[float, float]:
        return (
            (-0.5, len(indices) - 0.5)
            if name is None
            else (indices[name] - 0.5, indices[name] + 0.5)
        )

    spans = dict.fromkeys(
        (*get_extent(entry.target), *get_extent(entry.source)) for entry in graph.undecided
    )
    boxes = [[(x0, y0), (x1, y0), (x1, y1), (x0, y1)] for x0, x1, y0, y1 in spans]
    rasterized = len(boxes) > MAX_VECTOR_ELEMENTS
    collection = PolyCollection(
        boxes, color=style.PALE, linewidths=0, zorder=0.5, rasterized=rasterized
    )
    ax.add_collection(collection, autolim=False)
