"""The grid of points that the planner chooses from in a continuous space."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from influence.errors import InputError
from learners.action_spaces import MAX_CONFIGURATIONS, count_grid_levels
from learners.coordination.variables import Floats, Integers
from learners.q_learning import QLearner
from learners.rng import Seed
from learners.space import Space

MAX_DEFAULT_LEVELS = 15  # a table over three such components stays within MAX_CELLS


class Grid:
    """Evenly spaced points of the unit cube, with at least as many levels as an axis has tiles."""

    def __init__(self, space: Space) -> None:
        level_count = count_grid_levels(len(space.axes), MAX_DEFAULT_LEVELS)
        self.shape = tuple(max(level_count, tile_count) for tile_count in space.shape)
        self.size = math.prod(self.shape)
        if self.size > MAX_CONFIGURATIONS:
            raise InputError(
                f"coordinated needs a grid of {self.size:,} points for {', '.join(space.names)}, "
                f"and the limit is {MAX_CONFIGURATIONS:,}. Give those axes fewer levels, or split "
                "them among several agents."
            )
        # The bounds of a circular axis are the same point.
        self._interval_counts = np.array(self.shape) - [a.kind != "circular" for a in space.axes]

    def get_point(self, index: int) -> Floats:
        """Return the point with this index."""
        return np.unravel_index(index, self.shape) / self._interval_counts

    def find_indices(self, points: Floats) -> Integers:
        """Return the index of the nearest grid point for each row of `points`."""
        levels = np.rint(points[:, : len(self.shape)] * self._interval_counts).astype(np.int64)
        return np.ravel_multi_index(tuple(levels.T), self.shape, mode="wrap")


class GridLearner(QLearner):
    """Takes the grid point whose index a planner writes into its record."""

    def __init__(self, space: Space, initial_point: Floats, seed: Seed) -> None:
        self.grid = Grid(space)
        super().__init__(self.grid.size, alpha=0, first_epsilon=0, last_epsilon=0, seed=seed)
        self.follow_plan(self.grid.find_indices(initial_point[None]).item())

    def is_compilable(self) -> bool:
        return False

    def choose(self, state: Any = 0, mask: ArrayLike | None = None) -> Any:
        return self.grid.get_point(super().choose())

    def greedy(self, state: Any = 0, mask: ArrayLike | None = None) -> Any:
        return self.grid.get_point(super().greedy())
