"""The cooperation network on its scene: cameras, fields of view, pillars and streams."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from influence.errors import InputError
from influence.log import Name
from influence.pictures import style
from influence.pictures.links import add_effects, build_links
from influence.pictures.network import compute_network_size, draw_network, format_legend_title
from learners.controller.arrays import ABSENT
from scenarios.cameras import CameraModel
from scenarios.cameras.scene import Scene
from scenarios.pictures import views
from scenarios.pictures.views import Floats

if TYPE_CHECKING:
    from scenarios.runs.run import Run

STREAM_COLOUR, PILLAR_COLOUR, VIEW_COLOUR = "#e4e4e4", "#8a8a8a", style.ORANGE
RECENT_STEPS = 200
MAX_DETAILED_CAMERAS = 60
MAX_CAMERAS_WITH_VIEWS = 2000
_ENTRY_MARKERS = {"south": "^", "north": "v", "west": ">", "east": "<"}


def compute_scene_size(scene: Scene) -> style.Size:
    """Return a figure size in inches that follows the aspect ratio of `scene`."""
    side = compute_network_size(len(scene.names))[0] + 0.5
    aspect_ratio = float(np.clip(np.divide(*np.ptp(compute_scene_bounds(scene), axis=0)), 1, 2))
    return side * aspect_ratio**0.4, side * aspect_ratio**-0.6 + 0.7


def compute_scene_bounds(scene: Scene) -> Floats:
    """Return the lower and upper corner of the area within any camera's range at any step."""
    moved = [(change.x, change.y) for change in scene.changes if change.kind in ("move", "join")]
    positions = np.array([(mount.x, mount.y) for mount in scene.cameras] + moved, float)
    margin = 1.03 * scene.optics.range
    return np.array([positions.min(axis=0) - margin, positions.max(axis=0) + margin])


def _make_rectangle(left: float, bottom: float, right: float, top: float) -> Floats:
    return np.array([(left, bottom), (right, bottom), (right, top), (left, top)])


def compute_ground_polygons(scene: Scene) -> tuple[list[Floats], list[Floats]]:
    """Return the polygons of the lanes, drawn 1 m wide, and those of the pillars."""
    lanes = [
        _make_rectangle(lane - 0.51, stream.span[0], lane + 0.51, stream.span[1])[:, ::order]
        for stream in scene.streams
        for order in [1 if stream.enters in ("south", "north") else -1]
        for lane in stream.lanes
    ]
    return lanes, [
        _make_rectangle(-1, -1, 1, 1) * pillar.side / 2 + (pillar.x, pillar.y)
        for pillar in scene.pillars
    ]


def get_camera_configurations(model: CameraModel, rows: Any) -> Floats:
    """Return each camera's (pan, tilt, zoom) at the steps `rows`."""
    space, history = model.space, model.controller.history
    if space.continuous:
        return space.scale_points(history.optional_tables["points"][rows])
    level_indices = space.level_indices[:, history.get_entries()["configuration"][rows]]
    levels = (
        np.array(axis.levels, float)[indices]
        for axis, indices in zip(space.axes, level_indices, strict=True)
    )
    return np.stack(list(levels), axis=-1)


def _get_modal_configurations(model: CameraModel) -> Floats:
    """Return each camera's most frequent recent configuration; its last may be exploratory."""
    if model.space.continuous or not model.step_index:
        return np.array([list(agent.configuration.values()) for agent in model.all_agents], float)
    start = max(0, model.step_index - RECENT_STEPS)
    recent = model.controller.history.get_entries(start)["configuration"].T
    counts = (np.bincount(choices[choices != ABSENT], minlength=1) for choices in recent)
    return np.array(
        [
            list(model.space.decode_configuration(histogram.argmax()).values())
            for histogram in counts
        ],
        float,
    )


def draw_ground(ax: Axes, lanes: list[Floats], pillars: list[Floats]) -> list[Artist]:
    count = len(lanes) + len(pillars)
    plot_options: dict[str, Any] = {"lw": 0, "rasterized": count > 3000}
    layers = (
        PolyCollection(
            lanes, color=STREAM_COLOUR if count < 250 else "#f1f1f1", zorder=0, **plot_options
        ),
        PolyCollection(
            pillars, color=PILLAR_COLOUR if count < 250 else "#b4b4b4", zorder=2, **plot_options
        ),
    )
    return [ax.add_collection(layer, autolim=False) for layer in layers]


def _draw_stream_entries(ax: Axes, scene: Scene, corners: Floats) -> None:
    """Draw a triangle where each stream enters the plotted area."""
    for side, marker in _ENTRY_MARKERS.items():
        axis, ascending = int(side in ("south", "north")), side in ("south", "west")
        inset = corners[:, axis] + 0.02 * np.ptp(corners[:, axis]) * np.array([1, -1])
        entering = [stream for stream in scene.streams if stream.enters == side]
        lane_centres = [np.mean(stream.lanes) for stream in entering]
        entry = [np.clip(stream.span, *inset)[0 if ascending else 1] for stream in entering]
        size = 5 if len(scene.cameras) <= MAX_DETAILED_CAMERAS else 2.5
        ax.plot(
            *(entry, lane_centres)[:: -1 if axis else 1],
            marker,
            color=PILLAR_COLOUR,
            ms=size,
            mew=0,
        )


def draw_views(ax: Axes, cameras: Iterable[tuple[Floats, Floats, int, Floats]]) -> list[Artist]:
    """Draw a view and its beam for each (position, footprint, rotation, visible ranges)."""
    fields, beams = [], []
    for position, footprint, rotation, visible_ranges in cameras:
        fields.append(views.compute_view_polygon(footprint, rotation, visible_ranges) + position)
        beams.append(
            views.compute_view_polygon(footprint * [[0], [1]], rotation, visible_ranges) + position
        )
    plot_options: dict[str, Any] = {
        "color": VIEW_COLOUR,
        "zorder": 1,
        "rasterized": len(fields) > MAX_DETAILED_CAMERAS,
    }
    layers = (
        PolyCollection(beams, alpha=0.1, lw=0, **plot_options),
        PolyCollection(fields, alpha=0.25, lw=0.6, **plot_options),
    )
    return [ax.add_collection(layer, autolim=False) for layer in layers]


def _draw_modal_views(ax: Axes, model: CameraModel, scene: Scene) -> None:
    configurations, cameras = _get_modal_configurations(model), []
    for mount, visible_ranges in zip(
        scene.cameras, views.compute_visible_ranges(scene), strict=True
    ):
        pan, tilt, zoom = configurations[model.named[mount.name].index]
        footprint, rotation = (
            views.compute_footprint(scene.optics, tilt, zoom),
            views.compute_rotation(scene.optics, pan),
        )
        cameras.append((np.array([mount.x, mount.y]), footprint, int(rotation), visible_ranges))
    beams, fields = draw_views(ax, cameras)
    if len(cameras) > MAX_DETAILED_CAMERAS:  # keep the arrows legible
        beams.set_alpha(0.05)
        fields.set_alpha(0.14)


def plot_scene(run: Run, ax: Axes | None = None, *, truth: bool = True) -> Axes:
    """Draw the detected network on the camera scene as it is at the end of the run.

    Args:
        run: A run of a camera scenario.
        ax: The axes to draw on. By default, a new pyplot figure is created.
        truth: Whether to mark found, false and missed pairs by comparison with the true edges.

    Returns:
        The axes.

    Raises:
        InputError: If the scenario has no cameras.
    """
    model = cast(CameraModel, run.model)
    if model.picture_kind != "cameras":
        raise InputError(
            f"{model.name} has no cameras. Use run.plot(), which supports every scenario."
        )
    scene, corners = (
        model.scene.get_state_at(max(0, model.step_index - 1)),
        compute_scene_bounds(model.scene),
    )
    ax = style.ensure_axes(ax, compute_scene_size(model.scene))
    ax.set(xlim=corners[:, 0], ylim=corners[:, 1], aspect="equal")
    draw_ground(ax, *compute_ground_polygons(scene))
    _draw_stream_entries(ax, scene, corners)
    if len(scene.cameras) <= MAX_CAMERAS_WITH_VIEWS:
        _draw_modal_views(ax, model, scene)
    positions: dict[Name, Floats] = {
        mount.name: np.array([mount.x, mount.y]) for mount in scene.cameras
    }
    edges = tuple(
        edge for edge in run.graph.edges if {edge.source, edge.target} <= positions.keys()
    )
    links = build_links(replace(run.graph, edges=edges), run.true_edges if truth else None)
    handles: list[Artist] = draw_network(
        ax, add_effects(run.graph, links), positions, has_truth=truth
    )
    stream_style: dict[str, Any] = {
        "color": STREAM_COLOUR,
        "lw": 6,
        "marker": ">",
        "mfc": PILLAR_COLOUR,
        "mew": 0,
    }
    handles.append(Patch(color=VIEW_COLOUR, alpha=0.3, label="most frequent recent view"))
    handles.append(Line2D([], [], label="stream of targets", **stream_style))
    handles += [Patch(color=PILLAR_COLOUR, label="pillar")] * bool(scene.pillars)
    title = "Cooperation network"
    style.format_axes(ax, title, "east (m)", "north (m)").grid(False)
    style.add_legend_below(ax, handles, title=format_legend_title(run.graph, links))
    return ax
