"""The agent of the web scenarios."""

import math
from typing import ClassVar

from scenarios.core.agent import ScenarioAgent


class WebNode(ScenarioAgent):
    """Chooses its number of servers for each round of 60 s, and receives that round's utility.

    Its learner is not called during the cold start, or in rounds that clean a backlog.
    """

    sensor_bounds: ClassVar = {"rate": math.inf, "response_time": math.inf, "cleaning": 1}

    @property
    def rate(self) -> float:
        """Requests per second in the last round."""
        return self._get_field("rate")

    @property
    def response_time(self) -> float:
        """The mean response time of the requests that departed in the last round, in seconds."""
        return self._get_field("response_time")

    @property
    def utility(self) -> float:
        """The utility of the last round, before it is scaled to a reward."""
        return self._get_field("utility")

    @property
    def signal(self) -> float:
        """The log of the rate at the end of the last round: 0 initially, and 1 at 20% more."""
        return self._get_field("signal")

    @property
    def cleaning(self) -> bool:
        """Whether the next round is used to clean a backlog."""
        return bool(self._get_field("cleaning"))

    def _get_field(self, field: str) -> float:
        return self.model.world.nodes[field].item(self.index)
