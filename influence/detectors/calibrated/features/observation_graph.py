"""An agent that observes a source's action before choosing propagates it to its own action."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from influence.log import AgentLog, Log, Name

MAX_HOPS = 4


class ObservationGraph:
    """Which agents may have propagated which source's action, and in which steps."""

    def __init__(self, log: Log) -> None:
        self._agents: Mapping[Name, AgentLog] = {agent.name: agent for agent in log.agents}

    def get_unobserved_steps(
        self, source: Name, watchers: Iterable[Name]
    ) -> NDArray[np.bool_] | None:
        """Find the steps in which none of `watchers` acted on the action of `source`.

        A watcher that explores ignores its observation. One that does not log `explored` excludes
        no step, and is left to the regressions of the confirmation stage.

        Returns:
            A mask of the steps, or None if no step is excluded.
        """
        relay_steps = [self._get_relay_steps(source, name, MAX_HOPS) for name in watchers]
        masks = [mask for mask in relay_steps if mask is not None]
        return ~np.any(masks, axis=0) if masks else None

    def _get_relay_steps(self, source: Name, name: Name, hops: int) -> NDArray[np.bool_] | None:
        agent = self._agents.get(name)
        if agent is None or agent.explored is None or hops == 0:
            return None
        if source in agent.watches:
            return ~agent.explored
        relay_steps = [self._get_relay_steps(source, other, hops - 1) for other in agent.watches]
        masks = [mask for mask in relay_steps if mask is not None]
        return ~agent.explored & np.any(masks, axis=0) if masks else None
