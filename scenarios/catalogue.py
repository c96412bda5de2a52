"""Scenarios by name."""

from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from influence.errors import InputError, make_unknown_error
from influence.progress import track_phase
from scenarios.cameras.settings import CameraSettings, CitySettings
from scenarios.settings import RobotSettings, Settings
from scenarios.web.settings import ClusterSettings, WebSettings

if TYPE_CHECKING:
    from scenarios.core.model import ScenarioModel


class Scenario(NamedTuple):
    """An entry of `SCENARIOS`.

    Args:
        description: One line for `influence list`.
        build: Creates the model from the scenario's name, and its settings as keywords.
        settings: Its settings class.
    """

    description: str
    build: Callable[..., ScenarioModel]
    settings: type[Settings]


def _import_on_call(path: str) -> Callable[..., ScenarioModel]:
    """Defer the import of a model, so that listing the scenarios does not load Mesa."""
    return lambda scenario, **settings: resolve_name(path)(scenario, **settings)


_build_robots = _import_on_call("scenarios.robots:RobotModel")
_build_scene = _import_on_call("scenarios.cameras.model:CameraModel")
_build_city = _import_on_call("scenarios.cameras.city:build_city")
_build_web = _import_on_call("scenarios.web.model:WebModel")
_build_cluster = _import_on_call("scenarios.web.cluster:ClusterModel")

SCENARIOS = {
    "box": Scenario("Two robots must both push.", _build_robots, RobotSettings),
    "saw": Scenario("One robot must push and the other pull.", _build_robots, RobotSettings),
    "scn1": Scenario("Two close cameras, a remote one, one stream.", _build_scene, CameraSettings),
    "scn2": Scenario("The same cameras with targets all around.", _build_scene, CameraSettings),
    "scn3": Scenario("Six cameras, pillars, five influencing pairs.", _build_scene, CameraSettings),
    "city": Scenario("A generated scene with any number of cameras.", _build_city, CitySettings),
    "web": Scenario("A web node picks its servers as its load shifts.", _build_web, WebSettings),
    "web-cluster": Scenario("Web nodes that share back ends.", _build_cluster, ClusterSettings),
}


def _reject_foreign_settings(scenario: str, settings: dict[str, Any]) -> None:
    for key, value in settings.items():
        owners = [name for name, entry in SCENARIOS.items() if key in entry.settings.model_fields]
        if value is not None and owners and scenario not in owners:
            raise InputError(
                f"{key} is not a known key of {scenario}. Remove it, or run {' or '.join(owners)}."
            )


@track_phase("Building the scenario")
def build(scenario: Any, **settings: Any) -> ScenarioModel:
    """Create a scenario's Mesa model, before its first step.

    Args:
        scenario: A scenario's name, a scene file or a `Scene`.
        **settings: The settings that `influence list` shows. `agents` gives some agents a class
            of your own, by name.

    Returns:
        The model.

    Raises:
        InputError: The scenario or a setting is invalid.
    """
    if isinstance(scenario, str) and scenario in SCENARIOS:
        _reject_foreign_settings(scenario, settings)
        return SCENARIOS[scenario].build(scenario, **settings)
    if isinstance(scenario, str) and not Path(scenario).suffix and not Path(scenario).is_file():
        raise InputError(
            f"{make_unknown_error('scenario', scenario, SCENARIOS)} Or give a scene file."
        )
    return _build_scene(scenario, **settings)
