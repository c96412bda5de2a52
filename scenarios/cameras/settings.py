"""The settings of the camera scenarios."""

from collections.abc import Mapping
from typing import Any, Literal

from learners.strict_settings import StrictModel, define_setting
from scenarios.cameras.scene import Change
from scenarios.settings import Settings, read_settings

Q_LEARNERS = ("independent", "apriori", "dynamic")


class CameraSettings(Settings):
    goal: Literal["reconstruction", "coverage", "novelty"] = define_setting(
        "reconstruction", "what cameras are rewarded for"
    )
    configurations: Literal["grid", "continuous"] = define_setting(
        "grid", "the values that pan, tilt and zoom can take"
    )
    actions: Literal["absolute", "relative"] = define_setting(
        "absolute", "any configuration, or a step from the last (Q-learners in scn2)"
    )
    changes: tuple[Change, ...] = define_setting(
        (), "changes of the scene, in addition to the file's"
    )


def read_camera_settings(
    scene_settings: Mapping[str, Any], options: Mapping[str, Any]
) -> CameraSettings:
    """Merge `options` over `scene_settings`. The default `steps` depends on the learner."""
    defaults = dict(scene_settings)
    settings = read_settings(CameraSettings, options, **defaults)
    relative_learners = (*Q_LEARNERS, defaults.get("learner"))
    if settings.learner not in relative_learners or settings.configurations == "continuous":
        defaults.pop("actions", None)
    relative = read_settings(CameraSettings, options, **defaults).actions == "relative"
    steps = 310_000 if relative else 160_000 if settings.learner in Q_LEARNERS else 30_000
    return read_settings(CameraSettings, options, **({"steps": steps} | defaults))


class CityParameters(StrictModel):
    cameras: int = define_setting(12, "the number of cameras", ge=2)
    layout: int | None = define_setting(
        None, "the seed of the layout; by default the run's seed", ge=0
    )
    spacing: float = define_setting(26.0, "metres between neighbouring cameras: 26", ge=20, le=1000)
    change: Literal["move", "join", "fail", "shift"] | None = define_setting(
        None, "one random change, half-way through the run"
    )


class CitySettings(CameraSettings, CityParameters):
    """All settings of the `city` scenario."""
