"""A scene as arrays: the cells that targets pass through, and which cells each camera sees.

A lane is one or more 64-bit words with one bit per cell. A camera has a slot for each word within
its range, and a view is one bit mask per slot, so targets are counted by counting bits.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.compiled import kernel
from scenarios.cameras.scene import Scene
from scenarios.core.memory import require_memory

WORD_BITS = 64
SIGHT_LINE = np.dtype([("dx", "f8"), ("dy", "f8"), ("slot", "i8"), ("bit", "u8")])


@kernel(lazy=True, _nrt=False)
def compute_view_masks(
    sight_lines: Any, bounds: Any, optics: Any, configurations: Any, masks: NDArray[np.uint64]
) -> None:
    """Write each camera's view to `masks`. `configurations` has a (pan, tilt, zoom) per camera."""
    height = optics[0]
    half_width = optics[1]
    half_height = optics[2]
    north = optics[3]
    for slot in range(len(masks)):
        masks[slot] = 0
    for camera in range(len(bounds) - 1):
        heading = math.radians(configurations[camera, 0] - north)
        tilt = math.radians(configurations[camera, 1])
        zoom = configurations[camera, 2]
        sin_heading, cos_heading = math.sin(heading), math.cos(heading)
        sin_tilt, cos_tilt = math.sin(tilt), math.cos(tilt)
        for index in range(bounds[camera], bounds[camera + 1]):
            sight_line = sight_lines[np.uint64(index)]  # unsigned: no test for a negative index
            forward = sight_line.dx * sin_heading + sight_line.dy * cos_heading
            sideways = sight_line.dx * cos_heading - sight_line.dy * sin_heading
            depth = forward * sin_tilt + height * cos_tilt
            vertical = forward * cos_tilt - height * sin_tilt
            is_visible = abs(sideways) <= half_width * depth / zoom
            is_visible &= abs(vertical) <= half_height * depth / zoom
            masks[np.uint64(sight_line.slot)] |= np.uint64(is_visible) << sight_line.bit


def is_occluded(offsets: NDArray[np.float64], pillars: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Return whether the segment from the origin to each offset meets a pillar (x, y, side)."""
    half = pillars[:, 2:] / 2
    with np.errstate(divide="ignore", invalid="ignore"):
        near = (pillars[:, :2] - half) / offsets[:, None]
        far = (pillars[:, :2] + half) / offsets[:, None]
    entry, departure = np.minimum(near, far).max(axis=2), np.maximum(near, far).min(axis=2)
    return (np.maximum(entry, 0) <= np.minimum(departure, 1)).any(axis=1)


class Layout:
    """The cells of a scene, and the sight lines from cameras to unoccluded cells in range.

    `cell_positions`, `lane`, `word`, `bit` and `rate` have one entry per cell, lane by lane
    in the direction of travel. `sight_lines`, `sight_line_cell` and `sight_line_camera` have one
    entry per sight line. A camera that is in `names` but not in `scene` has no sight lines.
    """

    def __init__(self, scene: Scene, names: Sequence[str]) -> None:
        optics = scene.optics
        self.optics = np.array([optics.height, *np.divide(optics.sensor, 2), optics.north], float)
        self._build_lanes(scene)
        self._build_sight_lines(scene, names)

    def _build_lanes(self, scene: Scene) -> None:
        lane_positions, rates = [], []
        for stream in scene.streams:
            travelled = stream.speed * (np.arange(stream.cell_count) + 0.5)
            is_ascending = stream.enters in ("south", "west")
            along = stream.span[0] + travelled if is_ascending else stream.span[1] - travelled
            for lane in stream.lanes:
                positions = np.column_stack([np.full(stream.cell_count, lane), along])
                lane_positions.append(
                    positions if stream.enters in ("south", "north") else positions[:, ::-1]
                )
                rates.append(stream.rate)
        self.cell_positions = np.concatenate(lane_positions)
        self.lane = np.repeat(np.arange(len(lane_positions)), [*map(len, lane_positions)])
        self.rate = np.array(rates, float)[self.lane]
        self.index_in_lane = np.concatenate(
            [np.arange(len(positions)) for positions in lane_positions]
        )
        self.bit = (self.index_in_lane % WORD_BITS).astype(np.uint64)
        self.word = np.cumsum(self.bit == 0) - 1

    def _build_sight_lines(self, scene: Scene, names: Sequence[str]) -> None:
        from scipy.spatial import KDTree

        mounts = {mount.name: np.array([mount.x, mount.y], float) for mount in scene.cameras}
        pillars = np.reshape(
            [(pillar.x, pillar.y, pillar.side) for pillar in scene.pillars], (-1, 3)
        )
        tree, max_distance = KDTree(self.cell_positions), scene.optics.range
        if mounts:
            in_range_count = tree.query_ball_point(
                [*mounts.values()], max_distance, return_length=True
            ).sum()
            require_memory(1000 * in_range_count, "The cells within the cameras' range")
        cells, offsets = [], []
        for name in names:
            mount = mounts.get(name, np.zeros(2))
            nearby_cells = np.array(
                tree.query_ball_point(mount, max_distance, return_sorted=True), np.int64
            )
            nearby_pillars = pillars - [*mount, 0]
            nearby_pillars = nearby_pillars[
                np.abs(nearby_pillars[:, :2]).max(axis=1) <= max_distance + nearby_pillars[:, 2]
            ]
            nearby_cells = nearby_cells[
                ~is_occluded(self.cell_positions[nearby_cells] - mount, nearby_pillars)
                & (name in mounts)
            ]
            cells.append(nearby_cells)
            offsets.append(self.cell_positions[nearby_cells] - mount)
        self.sight_line_cell = np.concatenate(cells)
        self.sight_line_camera = np.repeat(np.arange(len(names)), [*map(len, cells)])
        self.sight_line_bounds = np.searchsorted(self.sight_line_camera, np.arange(len(names) + 1))
        word_count = self.word[-1] + 1
        slots, slot_indices = np.unique(
            self.sight_line_camera * word_count + self.word[self.sight_line_cell],
            return_inverse=True,
        )
        self.slot_word = slots % word_count
        self.slot_bounds = np.searchsorted(slots // word_count, np.arange(len(names) + 1))
        self.sight_lines = np.zeros(len(slot_indices), SIGHT_LINE)
        self.sight_lines["dx"], self.sight_lines["dy"] = np.concatenate(offsets).T
        self.sight_lines["slot"] = slot_indices
        self.sight_lines["bit"] = self.bit[self.sight_line_cell]

    def compute_masks(self, candidates: NDArray[np.float64]) -> NDArray[np.uint64]:
        """Return one row of masks for each (pan, tilt, zoom), applied to all cameras."""
        masks = np.zeros((len(candidates), len(self.slot_word)), np.uint64)
        for row, candidate in zip(masks, candidates, strict=True):
            configurations = np.tile(candidate, (len(self.sight_line_bounds) - 1, 1))
            compute_view_masks(
                self.sight_lines, self.sight_line_bounds, self.optics, configurations, row
            )
        return masks

    def get_visibility(
        self, masks: NDArray[np.uint64], camera: int
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the cells that `camera` sees in any row of `masks`, and which rows see each."""
        camera_slice = slice(*self.sight_line_bounds[camera : camera + 2])
        sight_lines = self.sight_lines[camera_slice]
        seen = (masks[:, sight_lines["slot"]] >> sight_lines["bit"] & np.uint64(1)).astype(bool)
        is_relevant = seen.any(axis=0) & (self.rate[self.sight_line_cell[camera_slice]] > 0)
        return self.sight_line_cell[camera_slice][is_relevant], seen[:, is_relevant]

    def pack_flags(self, flags: NDArray[np.bool_]) -> NDArray[np.uint64]:
        """Pack one flag per cell into words."""
        words = np.zeros(self.word[-1] + 1, np.uint64)
        np.bitwise_or.at(words, self.word[flags], np.uint64(1) << self.bit[flags])
        return words
