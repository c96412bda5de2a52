"""Estimates that are computed from the log on first use, so that detection pays nothing."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from influence.detectors.search import DEFAULT_MAX_LAG, Search
from influence.estimates import Bounds, EdgeEffect, EdgeKey, Estimates
from influence.graph import Edge, InfluenceGraph
from influence.log import Log, Name

if TYPE_CHECKING:
    from influence.effects.dataset import Dataset

MAX_SAMPLED_PAIRS = 1000
MAX_SAMPLED_TARGETS = 32


class LogEstimates(Estimates):
    """The estimators are imported on use, because they load numba."""

    def __init__(
        self, graph: InfluenceGraph, log: Log, pairs: Collection[tuple[Name, Name]] | None
    ) -> None:
        stored = graph.estimates if type(graph.estimates) is Estimates else Estimates()
        super().__init__(dict(stored.effects), stored.bounds)
        self._graph, self._log = replace(graph, estimates=None), log
        self._search = Search(pairs=None if pairs is None else tuple(pairs))
        self._target_bounds: dict[Name, Mapping[Name, float]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_dataset"}

    @cached_property
    def _dataset(self) -> Dataset:
        from influence.effects.dataset import Dataset

        return Dataset(self._log, self._graph)

    def has_team_reward(self) -> bool:
        rewards = [agent.reward for agent in self._log.agents if agent.components]
        return len(rewards) > 1 and all(
            np.array_equal(agent.reward, rewards[0], equal_nan=True) for agent in self._log.agents
        )

    def get_effects(
        self, keys: Collection[EdgeKey], by: str | None = None
    ) -> Mapping[EdgeKey, list[EdgeEffect]]:
        from influence.effects.contrasts import estimate_effects

        effects = self.effects if by is None else {}
        if by is not None:
            self._dataset.check_split(by)
        if targets := dict.fromkeys(key[2] for key in keys if key not in effects):
            effects |= estimate_effects(self._dataset, targets, by)
        return effects

    def map_parallel[T, R](self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Apply `function` on threads, after preparing the data that they share."""
        return self._dataset.map_parallel(function, items)

    def list_components(self, name: Name) -> list[str]:
        return [component.name for component in self._log[name].components]

    def get_strongest_strata(self, edge: Edge, by: str, count: int) -> list[EdgeEffect]:
        from influence.effects.contrasts import estimate_strongest_strata

        return estimate_strongest_strata(self._dataset, edge, by, count)

    def get_bounds(self) -> Bounds:
        if self.bounds is None:
            self.bounds = self._compute_bounds(self._list_sources())
        return self.bounds

    def sample_bounds(self) -> tuple[Bounds, int]:
        if self.bounds is not None:
            return super().sample_bounds()
        sources = self._list_sources()
        pair_count = sum(map(len, sources.values()))
        stride = max(
            1, -(-pair_count // MAX_SAMPLED_PAIRS), -(-len(sources) // MAX_SAMPLED_TARGETS)
        )
        return self._compute_bounds(dict([*sources.items()][::stride])), pair_count

    def _list_sources(self) -> dict[Name, list[Name]]:
        """List each target's tested sources that have no edge to it."""
        names, detected = self._log.names, self._graph.pairs()
        sources = {
            target: [names[index] for index in indices if (names[index], target) not in detected]
            for target, indices in zip(
                names, self._search.get_source_indices(self._log), strict=True
            )
        }
        return {target: names for target, names in sources.items() if names}

    def _compute_bounds(self, sources: Mapping[Name, list[Name]]) -> Bounds:
        from influence.effects.bounds import compute_bounds

        if missing := {name: sources[name] for name in sources if name not in self._target_bounds}:
            max_lag = self._graph.settings.get("max_lag")
            self._target_bounds |= compute_bounds(
                self._dataset, missing, DEFAULT_MAX_LAG if max_lag is None else max_lag
            )
        return {name: self._target_bounds[name] for name in sources}
