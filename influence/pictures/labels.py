"""Placement of agent and component labels with minimal overlap."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from influence.log import Name
from influence.pictures import style
from influence.pictures.arrows import Arrows, Points, normalize_vectors, rotate_left
from influence.pictures.links import COLOURS, Link

MAX_LABELS_IN_LAYOUT = 60
CHARACTER_WIDTH = 0.68  # as a fraction of the font size
_LABEL_BOX = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "boxstyle": "round,pad=0.1"}
_CANDIDATE_ANGLES = np.radians(np.arange(-90, 270, 30))  # the first candidate is below the agent
_CANDIDATE_DIRECTIONS = np.column_stack([np.cos(_CANDIDATE_ANGLES), np.sin(_CANDIDATE_ANGLES)])


def draw_agent_labels(
    ax: Axes, links: Sequence[Link], positions: Mapping[Name, Points], size: float, scale: float
) -> None:
    """Label each agent on the side with the least overlap. `scale` is in points per data unit."""
    link_directions = defaultdict(list)
    for link in links:
        direction = normalize_vectors(positions[link.target] - positions[link.source])
        link_directions[link.source].append(direction)
        link_directions[link.target].append(-direction)
    font_size, max_length = 3.5 + 6 * size, max(13, round(22 * size))
    centres = [position * scale for position in positions.values()]
    half_extents = [np.full(2, 4.0 * size)] * len(positions)
    for name, position in positions.items():
        half_extent = (
            np.array([CHARACTER_WIDTH * len(style.truncate_text(name, max_length)), 1.15])
            * font_size
            / 2
        )
        offsets = 7 * size * _CANDIDATE_DIRECTIONS + half_extent * np.clip(
            2 * _CANDIDATE_DIRECTIONS, -1, 1
        )
        distances = np.abs(position * scale + offsets[:, None] - centres)
        overlap = (
            np.maximum(half_extent + np.array(half_extents) - distances, 0).prod(axis=2).sum(axis=1)
        )
        arrow_alignment = (
            _CANDIDATE_DIRECTIONS
            @ np.transpose(link_directions[name] or [-_CANDIDATE_DIRECTIONS[0]])
        ).max(axis=1)
        offset = offsets[
            np.argmin(
                overlap / font_size + arrow_alignment + 0.3 * np.abs(_CANDIDATE_DIRECTIONS[:, 0])
            )
        ]
        centres.append(position * scale + offset)
        half_extents.append(half_extent)
        ax.annotate(
            style.format_label(name, max_length),
            tuple(position),
            tuple(offset),
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize=font_size,
            bbox=_LABEL_BOX,
            zorder=4.8,
            in_layout=len(positions) <= MAX_LABELS_IN_LAYOUT,
        )


def draw_link_labels(
    ax: Axes, links: Sequence[Link], shapes: Arrows, size: float, scale: float, *, components: bool
) -> None:
    """Label the outer side of each arrow, near its midpoint unless another label is there."""
    label_centres, font_size = [np.full(2, np.inf)], min(7.5, 3.5 + 5 * size)
    for link, shaft in zip(links, shapes.shafts, strict=True):
        length = math.dist(shaft[0], shaft[-1]) * scale
        names = link.component_labels if components else []
        text = ", ".join(names)
        lines = [text] if names and 3.2 * len(text) < length else names
        if 0 < 0.55 * font_size * len(link.effect_label) < length:
            lines = [*lines, link.effect_label]
        if not lines:
            continue
        direction = normalize_vectors(shaft[-1] - shaft[0])
        candidates = shaft[[6, 4, 8, 2]] if length > 8 * max(map(len, lines)) else shaft[[6]]
        centres = candidates * scale + 12 * rotate_left(direction)
        best_index = np.minimum(
            np.linalg.norm(centres[:, None] - label_centres, axis=2).min(axis=1), 28
        ).argmax()
        label_centres.append(centres[best_index])
        upright = direction[0] >= 0
        ax.annotate(
            "\n".join(lines),
            tuple(candidates[best_index]),
            tuple(rotate_left(direction) * (7 if link.status == "false" or link.effect else 4.5)),
            textcoords="offset points",
            rotation=math.degrees(math.atan2(direction[1], direction[0])) + 180 * (not upright),
            rotation_mode="anchor",
            ha="center",
            va="bottom" if upright else "top",
            fontsize=font_size,
            linespacing=0.95,
            color=COLOURS[link.status],
            bbox=_LABEL_BOX,
            zorder=4.2,
        )
