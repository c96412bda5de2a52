"""The configurations that an agent can take."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.errors import InputError, make_unknown_error
from influence.log import Component, Kind
from learners.tiles import TILING_COUNT


@dataclass(frozen=True)
class Axis:
    """One component of a configuration.

    Args:
        name: The component's name.
        levels: The values that it takes. In a continuous space, only their number counts: it is
            the number of tiles.
        kind: "ordered", "nominal" or "circular".
        bounds: Its range in a continuous space.
    """

    name: str
    levels: tuple[Any, ...]
    kind: Kind = "ordered"
    bounds: tuple[float, float] = (0.0, 1.0)


@dataclass(frozen=True)
class Space:
    """The product of some axes.

    A discrete configuration is one index (`np.ravel_multi_index` of its level indices), and a
    continuous one is a point in the unit cube.

    Args:
        axes: The components. An agent without any receives rewards, but does not act.
        relative: Whether an action moves each component down, not at all or up. Otherwise the
            action is the configuration itself.
        continuous: Whether components take any value within their bounds.
    """

    axes: tuple[Axis, ...]
    relative: bool = False
    continuous: bool = False

    @cached_property
    def names(self) -> list[str]:
        return [axis.name for axis in self.axes]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.levels) for axis in self.axes)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def action_count(self) -> int:
        return 3 ** len(self.axes) if self.relative else self.size

    @property
    def table_width(self) -> int:
        """The number of values that a Q-learner stores per state."""
        tiled_width = TILING_COUNT * math.prod(level_count + 1 for level_count in self.shape)
        return tiled_width if self.continuous else self.action_count

    @cached_property
    def level_indices(self) -> NDArray[np.signedinteger[Any]]:
        """Per axis, each configuration's level index. Column -1, for an absent agent, holds -1."""
        indices = np.indices(self.shape).reshape(len(self.axes), self.size)
        dtype = np.min_scalar_type(-max(self.shape, default=0) - 1)
        return np.pad(indices, ((0, 0), (0, 1)), constant_values=-1).astype(dtype)

    @cached_property
    def transitions(self) -> NDArray[np.int64]:
        """The configuration after each action: a row per configuration if relative, else one."""
        if not self.relative:
            return np.arange(self.size)[None]
        shifts = np.array(list(itertools.product((-1, 0, 1), repeat=len(self.axes)))).T
        shifted = self.level_indices[:, :-1, None] + shifts[:, None, :]
        modes: Any = tuple("wrap" if axis.kind == "circular" else "clip" for axis in self.axes)
        return np.ravel_multi_index(tuple(shifted), self.shape, mode=modes).astype(np.int64)

    @cached_property
    def uniform_distributions(self) -> NDArray[np.float64]:
        """For each row of `transitions`, the configuration's distribution after a random action."""
        counts = [np.bincount(row, minlength=self.size) for row in self.transitions]
        return np.array(counts) / self.action_count

    @cached_property
    def bounds(self) -> NDArray[np.float64]:
        """A row of lower bounds and a row of upper bounds."""
        return np.array([axis.bounds for axis in self.axes], dtype=float).T

    def scale_points(self, points: NDArray[Any]) -> NDArray[np.float64]:
        """Convert points of the unit cube to the components' units."""
        low, high = self.bounds
        return low + points[..., : len(self.axes)] * (high - low)

    def decode_configuration(self, configuration: Any) -> dict[str, Any]:
        """Return the components of a configuration by name."""
        if self.continuous:
            return dict(zip(self.names, self.scale_points(configuration).tolist(), strict=True))
        indices = self.level_indices[:, configuration]
        return {axis.name: axis.levels[i] for axis, i in zip(self.axes, indices, strict=True)}

    def encode_configuration(self, values: Mapping[str, Any]) -> Any:
        """Return the configuration whose components have these `values`."""
        for name in values.keys() - self.names:
            raise make_unknown_error("component", name, self.names)
        coordinates = []
        for axis in self.axes:
            value, (low, high) = values[axis.name], axis.bounds
            if not self.continuous and value not in axis.levels:
                raise make_unknown_error(axis.name, value, axis.levels)
            if self.continuous and not low <= value <= high:
                raise InputError(f"{axis.name} is {value}. Give a value from {low} to {high}.")
            coordinates.append(
                (value - low) / (high - low) if self.continuous else axis.levels.index(value)
            )
        if self.continuous:
            return np.array(coordinates)
        return int(np.ravel_multi_index(coordinates, self.shape))

    def require_action(self, agent_name: object, action: Any) -> Any:
        """Return a learner's `action`, or raise an InputError if it is outside this space."""
        if not self.continuous:
            if isinstance(action, (int, np.integer)) and 0 <= action < self.action_count:
                return action
            raise InputError(
                f"{agent_name} chose action {action!r}. Give 0 to {self.action_count - 1}, "
                "as an int."
            )
        point = np.asarray(action)
        is_numeric = point.shape == (len(self.axes),) and point.dtype.kind in "fiu"
        if not is_numeric or not all(0 <= coordinate <= 1 for coordinate in point.tolist()):
            raise InputError(
                f"{agent_name} chose {action!r}. Give a number from 0 to 1 for each of "
                f"{', '.join(self.names)}."
            )
        return point

    def to_components(self, configurations: NDArray[Any]) -> tuple[Component, ...]:
        """Convert one agent's configurations over time to the columns of a Log."""
        if self.continuous:
            columns = np.ascontiguousarray(self.scale_points(configurations).T)
            return tuple(
                Component(axis.name, values, axis.kind, bounds=axis.bounds)
                for axis, values in zip(self.axes, columns, strict=True)
            )
        return tuple(
            Component(
                axis.name, indices[configurations], axis.kind, (*map(_to_label, axis.levels),)
            )
            for axis, indices in zip(self.axes, self.level_indices, strict=True)
        )


def _to_label(level: Any) -> Any:
    """Return a level that a table can store. Other objects, such as enums, become text."""
    return (
        level
        if type(level) in (str, int, float, bool) or isinstance(level, np.generic)
        else str(level)
    )
