"""Randomly generated scenes of any size.

Cameras are positioned near the points of a square grid. Their ranges overlap with those of the four
nearest cameras and sometimes with the diagonal ones, so the overlap graph has cycles. Streams and
pillars are distributed at a constant density.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from influence.errors import InputError
from learners.strict_settings import validate_model
from scenarios.cameras.model import (
    CameraModel,
    build_camera_space,
)
from scenarios.cameras.scene import MAX_CAMERAS, Grid, Ranges, Scene, read_scene
from scenarios.cameras.settings import CityParameters, read_camera_settings
from scenarios.core.agent import ScenarioAgent
from scenarios.core.memory import require_memory_for_run

JITTER = 5.0
STREAMS_PER_CAMERA = 1.25
PILLARS_PER_CAMERA = 0.5
CLEARANCE = 4.0


def generate_city(parameters: CityParameters, seed: int, step: int) -> Scene:
    """Generate a scene whose change, if it has one, is applied before `step`."""
    camera_count, spacing, change = parameters.cameras, parameters.spacing, parameters.change
    rng = np.random.default_rng([seed, camera_count])
    column_count = math.ceil(math.sqrt(camera_count))
    grid_points = np.column_stack(np.divmod(np.arange(camera_count), column_count)[::-1]) * spacing
    mount_positions = grid_points + rng.uniform(-JITTER, JITTER, (camera_count, 2))

    def sample_position() -> list[float]:
        return (
            grid_points[rng.integers(camera_count)] + rng.uniform(-0.5, 0.5, 2) * spacing
        ).tolist()

    streams = []
    for _ in range(math.ceil(STREAMS_PER_CAMERA * camera_count)):
        enters = str(rng.choice(["south", "north", "west", "east"]))
        across, along = sample_position()[:: 1 if enters in ("south", "north") else -1]
        lanes = [across + lane for lane in range(rng.integers(2, 5))]
        rate, span = float(rng.choice([0.2, 0.4, 0.6])), (along - 45, along + 45)
        streams.append({"enters": enters, "lanes": lanes, "rate": rate, "span": span, "speed": 1.5})
    occupied = mount_positions.tolist()

    def sample_free_position() -> dict[str, float]:
        while (
            np.abs(np.array(occupied) - (position := sample_position())).max(axis=1).min()
            < CLEARANCE
        ):
            pass
        occupied.append(position)
        return {"x": position[0], "y": position[1]}

    pillars = [
        sample_free_position() | {"side": 4} for _ in range(int(PILLARS_PER_CAMERA * camera_count))
    ]
    changes: list[dict[str, Any]] = [{"step": step, "kind": change}] if change else []
    if change == "shift":
        x, y = rng.uniform(-spacing / 2, spacing / 2, 2).tolist()
        changes[0] |= {"stream": int(rng.integers(len(streams))) + 1, "x": x, "y": y}
    elif change:
        camera_index = camera_count if change == "join" else rng.integers(camera_count)
        changes[0] |= {"camera": f"cam{camera_index + 1}"} | (
            {} if change == "fail" else sample_free_position()
        )
    cameras = [
        {"name": f"cam{number}", "x": x, "y": y}
        for number, (x, y) in enumerate(mount_positions.tolist(), 1)
    ]
    contents = {"cameras": cameras, "pillars": pillars, "streams": streams, "changes": changes}
    return read_scene({"name": "city"} | contents)


def build_city(
    _name: str = "city", *, agents: Mapping[str, type[ScenarioAgent]] | None = None, **options: Any
) -> CameraModel:
    """Build the model of a generated city. `options` are fields of `CitySettings`."""
    requested = {key: options.pop(key, None) for key in CityParameters.model_fields}
    parameters = validate_model(
        CityParameters,
        {key: value for key, value in requested.items() if value is not None},
        "Settings",
    )
    settings = read_camera_settings({}, options)
    if parameters.change and options.get("steps") is None:
        settings = read_camera_settings({}, options := options | {"steps": 2 * settings.steps})
    require_memory_for_run(
        settings, parameters.cameras, build_camera_space(Grid(), Ranges(), settings)
    )
    if parameters.cameras > MAX_CAMERAS:
        raise InputError(f"cameras is {parameters.cameras:,}. Give at most {MAX_CAMERAS:,}.")
    layout_seed = settings.seed if parameters.layout is None else parameters.layout
    scene = generate_city(parameters, layout_seed, max(1, settings.steps // 2))
    return CameraModel(scene, agents=agents, **options)
