"""Pan-tilt-zoom cameras that observe streams of moving targets."""

from typing import TYPE_CHECKING

from influence.lazy_imports import define_lazy_attributes

if TYPE_CHECKING:
    from scenarios.cameras.model import Camera, CameraModel
    from scenarios.cameras.scene import Scene, read_scene
    from scenarios.cameras.settings import CameraSettings

__all__ = ["Camera", "CameraModel", "CameraSettings", "Scene", "read_scene"]

__getattr__, __dir__ = define_lazy_attributes(
    __name__,
    {
        "model": ["Camera", "CameraModel"],
        "settings": ["CameraSettings"],
        "scene": ["Scene", "read_scene"],
    },
)
