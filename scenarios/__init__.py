"""Mesa models whose agents influence each other, and the driver that runs them."""

from typing import TYPE_CHECKING

from influence.lazy_imports import define_lazy_attributes

if TYPE_CHECKING:
    from scenarios.cameras import Camera, CameraModel
    from scenarios.catalogue import SCENARIOS, build
    from scenarios.core.agent import ScenarioAgent
    from scenarios.core.model import ScenarioModel
    from scenarios.core.world import Optimum
    from scenarios.robots import Robot, RobotModel
    from scenarios.runs.controller_run import ControllerRun, Interrupted
    from scenarios.runs.run import Run, load, run

__all__ = [
    "SCENARIOS",
    "Camera",
    "CameraModel",
    "ControllerRun",
    "Interrupted",
    "Optimum",
    "Robot",
    "RobotModel",
    "Run",
    "ScenarioAgent",
    "ScenarioModel",
    "build",
    "load",
    "run",
]

__getattr__, __dir__ = define_lazy_attributes(
    __name__,
    {
        "cameras": ["Camera", "CameraModel"],
        "catalogue": ["SCENARIOS", "build"],
        "core.agent": ["ScenarioAgent"],
        "core.model": ["ScenarioModel"],
        "core.world": ["Optimum"],
        "robots": ["Robot", "RobotModel"],
        "runs.controller_run": ["ControllerRun", "Interrupted"],
        "runs.run": ["Run", "load", "run"],
    },
)
