"""The animation of a camera run.

Targets are not logged. Their streams depend only on the seed, so a second model of the same scene
simulates them again while its cameras repeat the logged configurations.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.compiled import kernel
from influence.pictures import style
from influence.pictures.arrows import Points, compute_arrows, normalize_vectors
from influence.pictures.layout import separate_points
from influence_app.edge_histories import EdgeHistories
from influence_app.reports.replay.animation import (
    MAX_ANIMATION_BYTES,
    Animation,
    Geometry,
    Indices,
    MarkStyle,
    compute_link_codes,
    list_replay_pairs,
    select_steps,
)
from learners.controller.arrays import ABSENT
from scenarios import CameraModel
from scenarios.cameras.kernels import SLOT, advance_cameras
from scenarios.pictures import views
from scenarios.pictures.scene import (
    compute_ground_polygons,
    compute_scene_bounds,
    get_camera_configurations,
)

CLIP_LENGTH = 8  # consecutive steps, so that the motion of targets is visible
MAX_CELLS = 150_000
CONTINUOUS_LEVELS = 16
# Indexed by a cell's code in a frame, minus 1.
TARGET_STYLES = (
    MarkStyle("target, unseen", "#a3a3a3", 0.8),
    MarkStyle("seen by one camera", style.INK, 0.9),
    MarkStyle("seen by several", style.VERMILLION, 1.35),
)


@dataclass
class CameraGeometry(Geometry):
    """The geometry of a camera scene.

    Attributes:
        mounts: The true camera positions. In `positions`, close cameras are moved apart.
        label_sides: Per camera, 1 to draw the name below it and -1 to draw it above.
        lanes: The polygon of each lane.
        pillars: The polygon of each pillar.
        cells: The position of each cell that a target can occupy.
        visible_ranges: Per camera and ray, the unobstructed distance in 255ths of the range.
    """

    mounts: Points
    label_sides: list[int]
    lanes: list[Points]
    pillars: list[Points]
    cells: Points
    visible_ranges: NDArray[np.uint8]


@dataclass
class CameraAnimation(Animation[CameraGeometry]):
    """The frames of a camera run.

    Attributes:
        max_range: The cameras' range in metres.
        footprints: The distinct footprints, in 255ths of the range.
        rotations: Per frame and camera, the rotation from north in rays.
        footprint_indices: Per frame and camera, the index into `footprints`, or -1 if absent.
        targets: Per frame and cell, the code from `Resimulation.get_target_codes`.
    """

    kind = "cameras"
    clip_length = CLIP_LENGTH

    max_range: float
    footprints: NDArray[np.uint8]
    rotations: NDArray[np.int16]
    footprint_indices: NDArray[np.int16]
    targets: NDArray[np.uint8]

    def to_player_fields(self) -> dict[str, Any]:
        """Pack four target codes per byte, and store cells in 16,384ths of the visible area."""
        geometries = []
        for geometry in self.geometries:
            cells = (geometry.cells - self.corners[0]) / np.ptp(self.corners, axis=0)
            cells = np.rint(cells.clip(-1, 1.9) * 2**14).astype(np.int16)
            geometries.append(vars(geometry) | {"cells": cells})
        bits = np.stack([self.targets & 1, self.targets >> 1], axis=-1)
        targets = np.packbits(bits, bitorder="little")
        return super().to_player_fields() | {"targets": targets, "geometries": geometries}


@kernel
def _advance_targets(step_count: int, simulation: Any, agent_states: Any) -> None:
    for _ in range(step_count):
        advance_cameras(simulation, agent_states)


class Resimulation:
    """A second model of a run's scene, which repeats selected steps in increasing order."""

    def __init__(self, model: CameraModel) -> None:
        self.history = model.controller.history
        settings = model.settings.model_dump(include={"seed", "goal", "configurations"})
        scene = model.scene.model_copy(update={"settings": {}})
        self.world = CameraModel(scene, learner="random", steps=1, **settings)

    def replay_step(self, step: int) -> None:
        """Advance the targets to `step`, then simulate it with the logged configurations."""
        world = self.world
        simulation = 0, world.words, np.zeros(0, SLOT), world.layout.slot_bounds, world.masks
        _advance_targets(step - world.step_index, simulation, world.seats[:0])
        world.controller.history.step_count = step
        world.change_world()
        logged = self.history.get_entries()["configuration"][step]
        world.seats["present"], world.seats["configuration"] = logged != ABSENT, logged.clip(0)
        if world.space.continuous:
            world.points[:] = self.history.optional_tables["points"][step]
        world.advance_world()
        world.controller.history.step_count += 1

    def get_target_codes(self, cells: Indices) -> NDArray[np.uint8]:
        """Return per cell 0 if it is empty, else 1 + min(2, number of cameras that see it)."""
        layout = self.world.layout
        word, bit = layout.word[cells], layout.bit[cells]
        fields = (self.world.words[name][word] for name in ("targets", "seen", "seen_twice"))
        return np.sum([field >> bit & np.uint64(1) for field in fields], axis=0).astype(np.uint8)


def _quantize_lengths(lengths: Points, max_range: float) -> NDArray[np.uint8]:
    return np.rint(lengths * 255 / max_range).astype(np.uint8)


def _choose_label_sides(positions: Points, pairs: Indices) -> list[int]:
    """Return -1 (above) for the cameras whose arrows mainly extend downwards, else 1 (below)."""
    directions = normalize_vectors(positions[pairs[:, ::-1]] - positions[pairs])
    vertical = np.nan_to_num(directions[..., 1])
    vertical_sums = np.bincount(pairs.ravel(), vertical.ravel(), len(positions))
    return np.where(vertical_sums < -0.2, -1, 1).tolist()


def _build_geometry(
    world: CameraModel, step: int, cells: Indices, pairs: Indices
) -> CameraGeometry:
    scene = world.scene.get_state_at(step)
    max_range = scene.optics.range
    active = [world.named[mount.name].index for mount in scene.cameras]
    mounts = np.full((len(world.all_agents), 2), np.nan)
    mounts[active] = np.reshape([(mount.x, mount.y) for mount in scene.cameras], (-1, 2))
    visible_ranges = np.zeros((len(world.all_agents), views.RAY_COUNT))
    visible_ranges[active] = views.compute_visible_ranges(scene)
    positions = mounts.copy()
    positions[active] = separate_points(mounts[active], 0.7 * max_range)
    sources, targets = positions[pairs[:, 0]], positions[pairs[:, 1]]
    return CameraGeometry(
        positions,
        *compute_arrows(sources, targets, 0.08 * max_range, 0.14 * max_range),
        mounts,
        _choose_label_sides(positions, pairs),
        *compute_ground_polygons(scene),
        world.layout.cell_positions[cells],
        _quantize_lengths(visible_ranges, max_range),
    )


def _select_visible_cells(model: CameraModel, world: CameraModel, corners: Points) -> Indices:
    """Return the cells within `corners`, and those that a shift may move there."""
    positions = world.layout.cell_positions
    shifts = [(change.x, change.y) for change in model.scene.changes if change.kind == "shift"]
    margin = np.abs(np.array(shifts).reshape(-1, 2)).sum(axis=0)
    inside = (positions >= corners[0] - margin) & (positions <= corners[1] + margin)
    cells = np.flatnonzero(inside.all(axis=1))
    return cells[:: 1 + len(cells) // MAX_CELLS]


def _encode_views(model: CameraModel, steps: Indices) -> tuple[Any, Any, Any]:
    """Return the `footprints`, `rotations` and `footprint_indices` of a CameraAnimation."""
    optics, configurations = model.scene.optics, get_camera_configurations(model, steps)
    tilt_zoom = configurations[..., 1:].reshape(-1, 2)
    if model.space.continuous:
        resolution = np.ptp(model.space.bounds, axis=0)[1:] / CONTINUOUS_LEVELS
        tilt_zoom = np.rint(tilt_zoom / resolution) * resolution
    distinct, indices = np.unique(tilt_zoom, axis=0, return_inverse=True)
    footprints = np.array([views.compute_footprint(optics, tilt, zoom) for tilt, zoom in distinct])
    absent = model.controller.history.get_entries()["configuration"][steps] == ABSENT
    return (
        _quantize_lengths(footprints, optics.range),
        views.compute_rotation(optics, configurations[..., 0]).astype(np.int16),
        np.where(absent, -1, indices.reshape(absent.shape)).astype(np.int16),
    )


def _limit_clip_count(model: CameraModel, cell_count: int, pair_count: int, max_clips: int) -> int:
    """Return the number of clips that fit in MAX_ANIMATION_BYTES, but at least 2."""
    camera_count = len(model.all_agents)
    clip_bytes = CLIP_LENGTH * (cell_count // 4 + 4 * camera_count + pair_count)
    geometry_bytes = 4 * cell_count + (views.RAY_COUNT + 200) * camera_count + 160 * pair_count
    geometry_count = 1 + len(model.change_steps())
    sizes = (
        clip_count * clip_bytes + min(clip_count, geometry_count) * geometry_bytes
        for clip_count in range(1, max_clips + 1)
    )
    return max(2, sum(size <= MAX_ANIMATION_BYTES for size in sizes))


def build_camera_animation(
    model: CameraModel, histories: EdgeHistories, max_frames: int
) -> CameraAnimation:
    simulation, corners = Resimulation(model), compute_scene_bounds(model.scene)
    cells = _select_visible_cells(model, simulation.world, corners)
    pair_count = len(list_replay_pairs(histories))
    clip_count = _limit_clip_count(model, len(cells), pair_count, max_frames // CLIP_LENGTH)
    steps = select_steps(model, clip_count, CLIP_LENGTH)
    pairs, links = compute_link_codes(histories, steps)
    geometries: list[CameraGeometry] = []
    geometry_indices, targets, layout = [], [], None
    for step in steps.tolist():
        simulation.replay_step(step)
        if simulation.world.layout is not layout:
            layout = simulation.world.layout
            geometries.append(_build_geometry(simulation.world, step, cells, pairs))
        geometry_indices.append(len(geometries) - 1)
        targets.append(simulation.get_target_codes(cells))
    names = [style.truncate_text(name, 18) for name in model.named]
    captions = [f"step {step:,}" for step in steps]
    common_fields = names, corners, steps, captions, geometries, geometry_indices, links
    return CameraAnimation(
        *common_fields, model.scene.optics.range, *_encode_views(model, steps), np.array(targets)
    )
