"""`web-cluster`: groups of web nodes, each sharing a back end whose latency grows with its load.

Every server has a separate cache, so a node that adds servers sends more queries to its back end,
which increases the service time of every request in its group. The true graph connects the nodes of
a group in both directions. All nodes have the same context shifts, so all rewards are correlated.
"""

import itertools
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from influence.graph import Edge
from scenarios.settings import read_settings
from scenarios.web import results
from scenarios.web.model import AgentClasses, NodesModel
from scenarios.web.settings import ClusterSettings
from scenarios.web.simulation.traffic import ROUND_SECONDS, WARM_UP_ROUNDS

GROUP_SIZES = (2, 3, 4)


def assign_groups(settings: ClusterSettings) -> NDArray[np.int64]:
    """Return each node's group: consecutive if `settings.groups` is set, otherwise random."""
    if settings.groups:
        return np.repeat(np.arange(len(settings.groups)), settings.groups)
    rng = np.random.default_rng([settings.seed, *b"groups"])
    sizes: list[int] = []
    while remaining := settings.nodes - sum(sizes):
        sizes.append(
            int(
                rng.choice(
                    [size for size in GROUP_SIZES if remaining == size or remaining > size + 1]
                )
            )
        )
    return rng.permutation(np.repeat(np.arange(len(sizes)), sizes))


class ClusterModel(NodesModel):
    """A Mesa model of web nodes that share back ends.

    Args:
        name: The name of the scenario.
        agents: A custom agent class for some nodes, by name.
        **settings: Fields of `ClusterSettings`.

    Raises:
        InputError: A setting or a traffic file is invalid.
    """

    settings: ClusterSettings
    # Detection needs randomised actions. Learning neighbours cause a drift, which a short memory
    # tracks, and the high threshold keeps their actions from triggering context switches.
    recall_defaults: ClassVar[dict[str, Any]] = {"epsilon": 0.2, "memory": 30, "threshold": 1e9}

    def __init__(
        self, name: str = "web-cluster", *, agents: AgentClasses = None, **settings: Any
    ) -> None:
        cluster_settings = read_settings(ClusterSettings, settings)
        super().__init__(name, cluster_settings, assign_groups(cluster_settings), agents)
        rate = self.world.rounds["requests"][WARM_UP_ROUNDS:].mean() / ROUND_SECONDS
        full_load = np.bincount(self.world.nodes["group"]) * rate * max(cluster_settings.servers)
        self.world.back_ends["latency_coefficient"] = cluster_settings.latency / full_load**2

    @property
    def groups(self) -> list[list[str]]:
        """The names of the nodes on each back end."""
        groups: list[list[str]] = [[] for _ in self.world.back_ends]
        for name, group in zip(self.named, self.world.nodes["group"], strict=True):
            groups[group].append(name)
        return groups

    def get_episode_settings(self) -> dict[str, Any]:
        return super().get_episode_settings() | {"groups": [len(group) for group in self.groups]}

    def true_edges(self) -> list[Edge]:
        has_latency = self.settings.latency > 0 and max(self.settings.dimmers) > 0
        return [
            Edge(source, axis.name, target)
            for group in self.groups
            for source, target in itertools.permutations(group, 2)
            for axis in self.space.axes
            if has_latency and len(axis.levels) > 1
        ]

    def results(self) -> dict[str, Any]:
        return results.compute_reward_metrics(self.get_record()) | {"groups": self.groups}
