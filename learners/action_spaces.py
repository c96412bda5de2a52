"""Convert users' action spaces to a `Space`, and indices and masks between the two forms."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from influence.errors import InputError
from influence.log import Name
from learners.base import Mask
from learners.space import Axis, Space

type ActionSpace = Any

MAX_CONFIGURATIONS = 2**15 - 1  # the history stores a configuration in 16 bits
MAX_GRID_SIZE = 256  # for a Box, unless two levels per dimension already exceed it
MAX_GRID_LEVELS = 11


class _Node(NamedTuple):
    """A subtree of an action space: a leaf with one axis, or a container of `children`."""

    axes: tuple[Axis, ...]
    children: Mapping[Any, Any] | None = None
    container: Any = None  # "dict", "tuple", or an array's (shape, dtype name)

    def build_action(self, values: Iterator[Any]) -> Any:
        if self.children is None:
            return next(values)
        items = [child.build_action(values) for child in self.children.values()]
        if self.container == "dict":
            return dict(zip(self.children, items, strict=True))
        if self.container == "tuple":
            return tuple(items)
        shape, dtype = self.container
        return np.array(items, dtype).reshape(shape)

    def to_description(self) -> dict[str, Any]:
        if self.children is None:
            return {"axis": astuple(self.axes[0])}
        children = {key: child.to_description() for key, child in self.children.items()}
        return {"children": children, "container": self.container}

    def flatten_mask(self, mask: Any) -> Mask:
        """Return a flag per joint action, from such flags or from a mask per child."""
        size = math.prod(len(axis.levels) for axis in self.axes)
        if mask is None:
            return np.ones(size, bool)
        if self.children is not None and (isinstance(mask, Mapping) or not np.isscalar(mask[0])):
            masks = dict(mask if isinstance(mask, Mapping) else enumerate(mask))
            if masks.keys() - self.children.keys():
                raise ValueError
            allowed = np.ones(1, bool)
            for key, child in self.children.items():
                allowed = np.outer(allowed, child.flatten_mask(masks.get(key))).ravel()
            return allowed
        return _read_flags(mask, size)


def _read_flags(mask: Any, size: int) -> Mask:
    flags = np.asarray(mask)
    allowed = flags.astype(bool)
    if flags.shape != (size,) or (allowed != flags).any():
        raise ValueError
    return allowed


def _make_leaf(name: str, levels: Sequence[Any]) -> _Node:
    if not 0 < len(levels) <= MAX_CONFIGURATIONS:
        raise ValueError(f"{name} has {len(levels):,} levels; give 1 to {MAX_CONFIGURATIONS:,}")
    values = tuple(level.item() if isinstance(level, np.generic) else level for level in levels)
    if len(set(values)) < len(values) or any(value != value for value in values):
        raise ValueError(f"{name} has a repeated or NaN level")
    types = {*map(type, values)}
    is_ordered = float in types and types <= {int, float}
    return _Node((Axis(name, values, "ordered" if is_ordered else "nominal"),))


def _make_container(children: Mapping[Any, _Node], container: Any) -> _Node:
    axes = tuple(axis for child in children.values() for axis in child.axes)
    return _Node(axes, children, container)


def count_grid_levels(dimension_count: int, max_levels: int) -> int:
    """Return the number of levels per dimension of a grid that replaces a continuous range."""
    return min(max_levels, max(2, int(MAX_GRID_SIZE ** (1 / dimension_count) + 1e-9)))


def _list_box_levels(space: Any) -> list[Sequence[Any]]:
    """Return an evenly spaced grid for each dimension, as tables need discrete actions."""
    if not space.is_bounded():
        raise ValueError("a Box needs finite bounds")
    level_count = count_grid_levels(space.low.size, MAX_GRID_LEVELS)
    return [
        np.unique(np.linspace(low, high, level_count).astype(space.dtype)).tolist()
        for low, high in zip(space.low.flat, space.high.flat, strict=True)
    ]


def _parse_gymnasium_space(name: str, space: Any, prefix: str) -> _Node:
    from gymnasium import spaces

    levels: list[Sequence[Any]]
    match space:
        case spaces.Discrete():
            return _make_leaf(name, range(space.start, space.start + space.n))
        case spaces.Dict():
            return _parse_space(name, dict(space.spaces), prefix)
        case spaces.Tuple():
            items = enumerate(space.spaces)
            return _make_container({i: _parse_space(f"{name}[{i}]", s) for i, s in items}, "tuple")
        case spaces.MultiDiscrete():
            ranges = zip(space.start.flat, space.nvec.flat, strict=True)
            levels = [range(start, start + count) for start, count in ranges]
        case spaces.MultiBinary():
            levels = [range(2)] * math.prod(space.shape)
        case spaces.Box():
            levels = _list_box_levels(space)
        case _:
            raise ValueError(f"{type(space).__name__} spaces are not supported")
    leaves = {index: _make_leaf(f"{name}[{index}]", values) for index, values in enumerate(levels)}
    return _make_container(leaves, (space.shape, space.dtype.name))


def _parse_space(name: str, space: ActionSpace, prefix: str | None = None) -> _Node:
    prefix = f"{name}." if prefix is None else prefix
    if hasattr(space, "sample") and hasattr(space, "contains"):
        return _parse_gymnasium_space(name, space, prefix)
    if isinstance(space, Mapping) and space:
        children = {key: _parse_space(f"{prefix}{key}", child) for key, child in space.items()}
        return _make_container(children, "dict")
    if isinstance(space, Integral) and not isinstance(space, bool):
        return _make_leaf(name, range(int(space)))
    if isinstance(space, list | tuple | range | np.ndarray):
        return _make_leaf(name, list(space))
    raise ValueError("give a count, a list of levels, a dict of those, or a Gymnasium space")


class SavedActionSpace(NamedTuple):
    """An action space as plain values, from which a codec is rebuilt without Gymnasium."""

    tree: dict[str, Any]
    relative: bool
    continuous: bool


def _parse_description(description: dict[str, Any]) -> _Node:
    if "axis" in description:
        return _Node((Axis(*description["axis"]),))
    children = {key: _parse_description(child) for key, child in description["children"].items()}
    return _make_container(children, description["container"])


class ActionCodec:
    """One agent's action space, in the user's form and as a `Space`."""

    def __init__(self, agent_name: Name, action_space: ActionSpace) -> None:
        self.agent_name = agent_name.item() if isinstance(agent_name, np.generic) else agent_name
        try:
            if action_space is None or isinstance(action_space, Space):
                self.space = action_space or Space(())
                leaves = {axis.name: _Node((axis,)) for axis in self.space.axes}
                self._root = _make_container(leaves, "dict")
            elif isinstance(action_space, SavedActionSpace):
                self._root = _parse_description(action_space.tree)
                self.space = Space(self._root.axes, action_space.relative, action_space.continuous)
            else:
                self._root = _parse_space("action", action_space, "")
                self.space = Space(self._root.axes)
            if not self.space.continuous and not 0 < self.space.size <= MAX_CONFIGURATIONS:
                raise ValueError(
                    f"it has {self.space.size:,} joint actions, and the limit is "
                    f"{MAX_CONFIGURATIONS:,}; split its components among several agents"
                )
        except (ValueError, TypeError) as error:
            raise InputError(
                f"The action space of agent {agent_name!r} is {action_space!r:.80}: {error}."
            ) from None
        self.levels = self._root.axes[0].levels if self._root.children is None else None
        self.is_count = self.levels is not None and all(
            type(level) is int and level == index for index, level in enumerate(self.levels)
        )

    def to_saved_space(self) -> SavedActionSpace:
        """Return the action space as plain values."""
        return SavedActionSpace(
            self._root.to_description(), self.space.relative, self.space.continuous
        )

    def decode_action(self, configuration: Any) -> Any:
        """Return a configuration in the form of the user's action space."""
        if self.levels is not None:
            return self.levels[configuration]
        values = self.space.decode_configuration(configuration).values()
        return self._root.build_action(iter(values))

    def encode_mask(self, mask: Any) -> Mask:
        """Return a flag per action, or raise an InputError unless `mask` allows an action."""
        subject = f"The action mask of agent {self.agent_name!r} is"
        if self.space.continuous or not self.space.axes:
            raise InputError(f"{subject} {mask!r:.80}, but it has no discrete actions. Omit it.")
        try:
            if self.space.relative:
                allowed = _read_flags(mask, self.space.action_count)
            else:
                allowed = self._root.flatten_mask(mask)
        except ValueError, TypeError, LookupError:
            raise InputError(
                f"{subject} {mask!r:.80}. Give a 0 or 1 for each of its "
                f"{self.space.action_count} actions, or a mask for each component."
            ) from None
        if not allowed.any():
            raise InputError(f"{subject} {mask!r:.80}, which allows no action. Allow at least one.")
        return allowed
