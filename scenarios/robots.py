"""Two robots that push or pull (Rudolph et al., sections 2.2.1 and 2.2.2).

The box moves if both push. The saw moves if one pushes and the other pulls, so either robot's
move says nothing about the reward until the other's is held fixed. In both, each robot
influences the other; bystanders influence nobody and receive no reward.
"""

from collections.abc import Mapping
from typing import Any

from influence.errors import get_entry
from influence.graph import Edge
from scenarios.core.agent import ScenarioAgent
from scenarios.core.model import ScenarioModel
from scenarios.core.world import Optimum
from scenarios.settings import RobotSettings, read_settings
from scenarios.space import Axis, Space

MOVES = Space((Axis("move", ("pull", "push")),))
# Each robot's reward, indexed by the first robot's move and the second robot's move.
PAYOFFS = {"box": ((0, 0), (0, 1)), "saw": ((0, 1), (1, 0))}


class Robot(ScenarioAgent):
    """Its one component, `move`, is "pull" or "push"."""


class RobotModel(ScenarioModel):
    """A Mesa model of two robots and any bystanders.

    Args:
        task: "box" or "saw".
        agents: A custom agent class for some robots, by name.
        **options: Fields of `RobotSettings`.

    Raises:
        InputError: The task or a setting is invalid.
    """

    def __init__(
        self,
        task: str = "box",
        *,
        agents: Mapping[str, type[ScenarioAgent]] | None = None,
        **options: Any,
    ) -> None:
        self.payoffs = get_entry("task", task, PAYOFFS)
        settings = read_settings(RobotSettings, options, learner="random")
        names = [f"robot{number}" for number in range(1, 3 + settings.bystanders)]
        super().__init__(task, settings, names, MOVES, Robot, agents)

    def advance_world(self) -> None:
        self.seats["reward"][:2] = self.expected_reward() / 2

    def expected_reward(self) -> float:
        moves, present = self.seats["configuration"], self.seats["present"]
        return 2.0 * self.payoffs[moves[0]][moves[1]] if present[0] and present[1] else 0.0

    def optimum(self) -> Optimum:
        return Optimum(2.0 * max(map(max, self.payoffs)))

    def true_edges(self) -> list[Edge]:
        return [Edge("robot2", "move", "robot1"), Edge("robot1", "move", "robot2")]
