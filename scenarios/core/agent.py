"""The Mesa agent of every scenario."""

from typing import Any, ClassVar

import mesa
import numpy as np
from numpy.typing import NDArray

from learners.base import Learner


class ScenarioAgent(mesa.Agent):
    """Takes a configuration in `step`, and learns from its reward in `advance`.

    Its components can be read as attributes (`camera.pan`), so a DataCollector can name them.

    Args:
        model: Its ScenarioModel.
        index: Its index in `model.seats`.
        name: Its name in logs and graphs.

    Attributes:
        sensor_bounds: The attributes that it observes in a PettingZoo environment, with their
            upper bounds.
    """

    sensor_bounds: ClassVar[dict[str, float]] = {}

    def __init__(self, model: Any, index: int, name: str) -> None:
        super().__init__(model)
        self.index, self.name = index, name
        self._needs_action = model.seats["needs_action"]
        self._pool = model.controller.pool

    def step(self) -> None:
        """Let the learner choose a configuration."""
        if self._needs_action.item(self.index):
            self.apply_action(self._pool.learners[self.name].choose(self.get_learner_input()))

    def advance(self) -> None:
        """Pass the step's reward to the learner."""
        self._pool.update_learner(self.index)

    def get_learner_input(self) -> Any:
        """Return its state index or, if continuous, the observed components scaled to [0, 1]."""
        return self._pool.get_learner_input(self.index)

    def apply_action(self, action: Any) -> None:
        """Take an action, given as an index or, if continuous, as a point of the unit cube."""
        self._pool.set_action(self.index, action)

    def configure(self, **components: Any) -> None:
        """Set components by name, as in `configure(pan=30, tilt=70)`.

        Args:
            **components: The new values. The other components keep theirs.

        Raises:
            InputError: A component or a value does not exist.
        """
        configuration = self.model.space.encode_configuration(self.configuration | components)
        self._get_configurations()[self.index] = configuration

    def remove(self) -> None:
        """Leave the model. Agents that observed this one merge it out of their states."""
        self.model.set_presence(self, False)

    @property
    def configuration(self) -> dict[str, Any]:
        """Its components by name."""
        return self.model.space.decode_configuration(self._get_configurations()[self.index])

    @property
    def reward(self) -> float:
        """Its reward in the last step."""
        return self.model.seats["reward"].item(self.index)

    @property
    def learner(self) -> Learner:
        """Its learner, which can be replaced by assignment."""
        return self._pool.learners[self.name]

    @learner.setter
    def learner(self, learner: Learner) -> None:
        self.model.controller.set_learner(self.name, learner)
        self.model.refresh_agents()

    def _get_configurations(self) -> NDArray[np.generic]:
        model = self.model
        return model.points if model.space.continuous else model.seats["configuration"]

    def __getattr__(self, name: str) -> Any:
        if "_pool" in vars(self) and name in self.model.space.names:
            return self.configuration[name]
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
