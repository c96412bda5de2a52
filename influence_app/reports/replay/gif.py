"""The replay as a GIF."""

import io
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from PIL import Image

from influence.explorer.page import SIGNATURE
from influence.pictures import style
from influence.progress import track_items, track_phase
from influence_app.reports.replay import build_animation
from influence_app.reports.replay.animation import LINK_STYLES, Animation, Geometry
from influence_app.reports.replay.cameras import TARGET_STYLES, CameraAnimation
from influence_app.reports.replay.nodes import LOAD_COLOUR, NodeAnimation
from influence_app.reports.replay.timeline import compute_timeline_size, draw_timeline
from scenarios import Run
from scenarios.pictures.scene import draw_ground, draw_views

MAX_FRAMES = 80
FRAME_MILLISECONDS, LAST_FRAME_MILLISECONDS = 160, 1500
DPI = 80
PALETTE_SIZE = 48
MAX_LABELLED_AGENTS = 40


def _draw_links(
    ax: Axes, animation: Animation, frame: int, geometry: Geometry, size: float
) -> Iterator[Artist]:
    for code, link_style in enumerate(LINK_STYLES, 1):
        selected = (animation.links[frame] == code) & np.isfinite(geometry.heads).all(axis=(1, 2))
        line_options: dict[str, Any] = {
            "lw": 1.8 * size * link_style.size,
            "ls": "--" if link_style.dashed else "-",
        }
        yield ax.add_collection(
            LineCollection([*geometry.shafts[selected]], color=link_style.colour, **line_options)
        )
        yield ax.add_collection(
            PolyCollection([*geometry.heads[selected]], color=link_style.colour, lw=0)
        )


def _draw_label(
    ax: Axes, text: str, position: Any, offset: float, size: float, **font: Any
) -> Artist:
    font |= {"ha": "center", "va": "center", "fontsize": size, "textcoords": "offset points"}
    return ax.annotate(style.format_label(text), tuple(position), (0, -offset), **font)


def _draw_cameras(
    ax: Axes, animation: CameraAnimation, frame: int, scale: float
) -> Iterator[Artist]:
    geometry = animation.geometries[animation.geometry_indices[frame]]

    size, metres_per_unit = (
        float(np.clip(animation.max_range * scale / 70, 0.2, 1)),
        animation.max_range / 255,
    )
    active = np.flatnonzero(animation.footprint_indices[frame] >= 0)
    footprints = animation.footprints[animation.footprint_indices[frame, active]] * metres_per_unit
    rotations, visible_ranges = (
        animation.rotations[frame, active].tolist(),
        geometry.visible_ranges[active] * metres_per_unit,
    )
    lanes, pillars = draw_ground(ax, geometry.lanes, geometry.pillars)
    yield lanes
    yield from draw_views(
        ax, zip(geometry.mounts[active], footprints, rotations, visible_ranges, strict=True)
    )
    yield pillars
    for code, target_style in enumerate(TARGET_STYLES, 1):
        target_positions = geometry.cells[animation.targets[frame] == code]
        marker_options: dict[str, Any] = {
            "ms": np.clip(0.7 * scale, 1, 4) * target_style.size,
            "antialiased": False,
        }
        yield from ax.plot(
            *target_positions.T, "o", color=target_style.colour, mew=0, **marker_options
        )
    yield from _draw_links(ax, animation, frame, geometry, size)
    connectors = np.stack([geometry.mounts, geometry.positions], axis=1)[active]
    yield ax.add_collection(LineCollection([*connectors], color=style.INK, lw=0.6))
    yield from ax.plot(*geometry.positions[active].T, "o", color=style.INK, ms=8 * size, mew=0)
    for camera in active if len(active) <= MAX_LABELLED_AGENTS else ():
        offset = geometry.label_sides[camera] * (3 + 9 * size)
        yield _draw_label(
            ax, animation.names[camera], geometry.positions[camera], offset, 4 + 5 * size
        )


def _draw_nodes(ax: Axes, animation: NodeAnimation, frame: int, scale: float) -> Iterator[Artist]:
    geometry, radius = animation.geometries[0], animation.radius * scale
    yield from _draw_links(ax, animation, frame, geometry, min(1, radius / 18))
    angles = np.linspace(0.5 * np.pi, 2.5 * np.pi, 121)
    circle = animation.radius * np.column_stack([np.cos(angles), np.sin(angles)])
    circles, levels = (
        [*(geometry.positions[:, None] + circle)],
        animation.radius * (animation.loads[frame] / 50 - 1),
    )
    load_polygons = [
        centre + circle[circle[:, 1] <= top]
        for centre, top in zip(geometry.positions, levels, strict=True)
    ]
    yield ax.add_collection(PolyCollection(circles, color="white"))
    yield ax.add_collection(PolyCollection(load_polygons, color=LOAD_COLOUR, lw=0))
    yield ax.add_collection(LineCollection(circles, color=style.INK, lw=0.8))
    for node, position in enumerate(
        geometry.positions if len(animation.names) <= MAX_LABELLED_AGENTS else ()
    ):
        arm = animation.arms[animation.arm_indices[frame, node]]
        yield _draw_label(
            ax, arm, position, 0.1 * radius, min(0.7, 2.4 / len(arm)) * radius, weight="bold"
        )
        yield _draw_label(
            ax, animation.names[node], position, -0.5 * radius, min(11, 0.36 * radius)
        )


def _build_target_handles() -> list[Artist]:
    return [
        Line2D([], [], marker="o", ls="", ms=4, color=mark.colour, label=mark.label)
        for mark in TARGET_STYLES
    ]


def _build_load_handles() -> list[Artist]:
    return [Patch(color=LOAD_COLOUR, label="load (number: servers)")]


class _FrameRenderer(NamedTuple):
    draw_frame: Callable[[Axes, Any, int, float], Iterator[Artist]]
    build_legend_handles: Callable[[], list[Artist]]


_RENDERERS = {
    CameraAnimation.kind: _FrameRenderer(_draw_cameras, _build_target_handles),
    NodeAnimation.kind: _FrameRenderer(_draw_nodes, _build_load_handles),
}


def _add_legend(ax: Axes, animation: Animation) -> None:
    handles = _RENDERERS[animation.kind].build_legend_handles()
    for link_style in animation.list_used_styles():
        dash: Any = "--" if link_style.dashed else "-"
        handles.append(
            Line2D([], [], color=link_style.colour, linestyle=dash, label=link_style.label)
        )
    title = "A → B: A's configuration influences B's reward" * bool(animation.links.size)
    style.add_legend_below(ax, handles, offset=2, columns=2, title=title)


def _render_frames(run: Run, animation: Animation) -> Iterator[Image.Image]:
    """Draw the static background once, and each frame on a copy of it."""
    timeline_width, timeline_height = compute_timeline_size(run)
    side = 5.0 if len(animation.names) <= MAX_LABELLED_AGENTS else 8.0
    figure = style.create_figure((side + timeline_width - 0.4, max(side + 0.9, timeline_height)))
    figure.set_dpi(DPI)
    figure.set_layout_engine("constrained", w_pad=0.1, h_pad=0.06)
    left, right = style.split_figure(figure, side, timeline_width - 0.4)
    ax, timeline = left.add_subplot(), draw_timeline(run, right)
    ax.set(
        xlim=animation.corners[:, 0],
        ylim=animation.corners[:, 1],
        aspect="equal",
        xticks=[],
        yticks=[],
    )
    ax.spines[:].set_color(style.PALE)
    ax.set_title("step", loc="left", fontsize=13, alpha=0)  # reserves the caption area
    _add_legend(ax, animation)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    scale = ax.bbox.width * 72 / DPI / np.ptp(animation.corners[:, 0])
    draw_frame = _RENDERERS[animation.kind].draw_frame
    for frame, step in enumerate(track_items(animation.steps, "Drawing frames")):
        canvas.restore_region(background)
        caption = style.format_label(animation.captions[frame], 60)
        title = ax.annotate(caption, (0, 1), (0, 6), "axes fraction", "offset points", size=11)
        cursors = [timeline_ax.axvline(step, color=style.INK, lw=1.2) for timeline_ax in timeline]
        for artist in (*draw_frame(ax, animation, frame, scale), title, *cursors):
            figure.draw_artist(artist)
            artist.remove()
        yield Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def _build_palette(frames: list[Image.Image]) -> Image.Image:
    """Return one palette for all frames, so that the GIF stores only the differences."""
    samples = np.concatenate([np.asarray(frame) for frame in frames[:: 1 + len(frames) // 12]])
    return Image.fromarray(samples).quantize(PALETTE_SIZE, Image.Quantize.FASTOCTREE)


@track_phase("Drawing the GIF")
def render_gif(run: Run, max_frames: int = MAX_FRAMES) -> bytes:
    """Return the replay of `run` as the content of a GIF file."""
    images = list(_render_frames(run, build_animation(run, max_frames)))
    palette = _build_palette(images)
    first, *rest = (image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images)
    file, durations = io.BytesIO(), [FRAME_MILLISECONDS] * len(rest) + [LAST_FRAME_MILLISECONDS]
    timing = {"duration": durations, "loop": 0, "comment": SIGNATURE}
    first.save(file, "GIF", save_all=True, append_images=rest, optimize=True, **timing)
    return file.getvalue()
