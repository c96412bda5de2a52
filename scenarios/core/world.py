"""The methods that a scenario supplies to the driver."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from influence.graph import Edge
from learners.controller import MultiAgentController
from learners.controller.arrays import ControllerArrays
from learners.space import Space


class Optimum(NamedTuple):
    """The highest expected total reward per step.

    Attributes:
        value: That reward.
        kind: "exact", "upper bound", "best on a lattice" or "best fixed views".
    """

    value: float
    kind: str = "exact"


class World:
    """A scenario must implement `advance_world` and `true_edges`. The other methods are optional.

    Attributes:
        picture_kind: The key under which plots and replays look up their drawing code.
        name: The scenario's name.
        space: The space of every agent.
        controller: Runs the learners, the history and the detection.
        seats: The controller's record per agent. A scenario reads "configuration" and "present",
            and writes "reward".
        points: The configurations, if the space is continuous.
    """

    picture_kind: ClassVar[str | None] = None
    name: str
    space: Space
    controller: MultiAgentController
    seats: NDArray[np.void]
    points: NDArray[np.float64]

    @property
    def step_index(self) -> int:
        """The number of completed steps, which is the index of the next one."""
        return self.controller.history.step_count

    def advance_world(self) -> None:
        """Advance the simulation by one step, and write each agent's reward to `seats`."""
        raise NotImplementedError

    def true_edges(self) -> list[Edge]:
        """Return the influences that follow from the rules. No detector sees them."""
        raise NotImplementedError

    def prepare_step(self) -> None:
        """Set "needs_action" and "has_reward" in `seats`, if agents can skip a decision."""

    def optimum(self) -> Optimum | None:
        """Return the optimum. Together with `expected_reward`, it gives a run its score."""
        return None

    def expected_reward(self) -> float:
        """Return the expected total reward per step of the current configurations."""
        raise NotImplementedError

    def reward_range(self) -> tuple[float, float]:
        """Return bounds on one agent's reward, which bandits need."""
        return 0.0, 1.0

    def positions(self) -> NDArray[np.float64] | None:
        """Return the agents' positions, so that the nearest are analysed first."""
        return None

    def change_steps(self) -> Sequence[int]:
        """Return the steps before which the driver calls `change_world`."""
        return ()

    def arrival(self, index: int) -> int:
        """Return the first step in which the agent at `index` takes part."""
        return 0

    def change_world(self) -> None:
        """Apply all changes that are scheduled up to `step_index`."""

    def world_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the simulation's mutable state. Loading a run writes into these arrays."""
        return {}

    def inputs(self) -> dict[str, NDArray[Any]]:
        """Return the settings that were read from files, which a saved run embeds."""
        return {}

    def source(self) -> Any:
        """Return the JSON value from which `scenarios.build` creates this scenario again."""
        return self.name

    def results(self) -> dict[str, Any]:
        """Return the scenario's own metrics for a run's summary."""
        return {}

    def can_compile(self) -> bool:
        """Return whether `run_compiled` supports the learners and the settings."""
        return False

    def run_compiled(self, arrays: ControllerArrays, start: int, stop: int) -> None:
        """Take the steps from `start` to `stop`, with the same results as `step`."""
        raise NotImplementedError
