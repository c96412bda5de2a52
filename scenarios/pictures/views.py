"""The ground area that a camera sees, as distances along rays from its position.

There is one ray per degree, clockwise from north, so a pan is a cyclic shift of the arrays.
"""

import numpy as np
from numpy.typing import NDArray

from scenarios.cameras.scene import Optics, Scene

RAY_COUNT = 360
_BEARINGS = np.radians(np.arange(RAY_COUNT) * 360 / RAY_COUNT)
DIRECTIONS = np.column_stack([np.sin(_BEARINGS), np.cos(_BEARINGS)])

Floats = NDArray[np.float64]


def compute_footprint(optics: Optics, tilt: float, zoom: float) -> Floats:
    """Return the near and far distance per ray for a camera facing north; 0 outside the view."""
    sideways, forward = DIRECTIONS.T
    sin, cos = np.sin(np.radians(tilt)), np.cos(np.radians(tilt))
    half_width, half_height = np.divide(optics.sensor, 2 * zoom)
    near, far = np.zeros(RAY_COUNT), np.full(RAY_COUNT, float(optics.range))
    for side in (-1, 1):  # each border of the image: slope * distance <= height * limit
        borders = (
            (side * sideways - half_width * forward * sin, half_width * cos),
            ((side * cos - half_height * sin) * forward, half_height * cos + side * sin),
        )
        for slope, limit in borders:
            crossing = optics.height * limit / np.where(slope == 0, 1e-12, slope)
            near = np.where(slope < 0, np.maximum(near, crossing), near)
            far = np.where(slope >= 0, np.minimum(far, crossing), far)
    return np.where(near < far, [near, far], 0)


def compute_visible_ranges(scene: Scene) -> Floats:
    """Return, per camera and ray, the distance to the first pillar, capped at the range."""
    pillars = np.array([(pillar.x, pillar.y, pillar.side / 2) for pillar in scene.pillars]).reshape(
        -1, 3
    )
    max_range, rays = scene.optics.range, DIRECTIONS[:, None] + 1e-12
    sight = np.empty((len(scene.cameras), RAY_COUNT))
    for row, mount in zip(sight, scene.cameras, strict=True):
        nearby = pillars - [mount.x, mount.y, 0]
        nearby = nearby[np.abs(nearby[:, :2]).max(axis=1) <= max_range + nearby[:, 2]]
        walls = np.sort([(nearby[:, :2] + sign * nearby[:, 2:]) / rays for sign in (-1, 1)], axis=0)
        entry_distance, exit_distance = np.maximum(walls[0].max(axis=2), 0), walls[1].min(axis=2)
        row[:] = np.where(entry_distance <= exit_distance, entry_distance, max_range).min(
            axis=1, initial=max_range
        )
    return sight


def compute_rotation(optics: Optics, pan: Floats) -> NDArray[np.int64]:
    """Return the rotation from north for `pan`, as a number of rays."""
    return np.rint((pan - optics.north) * RAY_COUNT / 360).astype(np.int64) % RAY_COUNT


def compute_view_polygon(footprint: Floats, rotation: int, sight: Floats) -> Floats:
    """Return the rotated footprint, clipped by pillars, as a polygon relative to the camera."""
    local_rays = (
        np.arange(RAY_COUNT + 1) + RAY_COUNT // 2
    ) % RAY_COUNT  # a full circle, starting at the back
    local_rays = local_rays[footprint[1, local_rays] > 0]
    rays = (local_rays + rotation) % RAY_COUNT
    near, far = np.minimum(footprint[:, local_rays], sight[rays])[..., None] * DIRECTIONS[rays]
    return np.concatenate([far, near[::-1]]) if near.any() else np.concatenate([far, near[:1]])
