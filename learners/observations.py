"""Number an agent's observations in the order of their first occurrence."""

from collections.abc import Hashable, Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.log import Component

NO_OBSERVATION = -1
MAX_LOGGED_COLUMNS = 64
MAX_LOGGED_LABELS = 256


def make_observation_key(observation: Any) -> Hashable:
    """Return a value that is equal for equal contents. Raises TypeError if there is none."""
    if isinstance(observation, np.ndarray | np.generic):
        if observation.dtype.kind in "biu" or (
            observation.dtype.kind == "f" and not np.isnan(observation).any()
        ):
            return tuple(observation.ravel().tolist()) if observation.ndim else observation.item()
        observation = observation.tolist()
    if isinstance(observation, Mapping):
        keys = sorted(observation, key=str)
        return tuple((key, make_observation_key(observation[key])) for key in keys)
    if isinstance(observation, list | tuple):
        return tuple(map(make_observation_key, observation))
    if isinstance(observation, set):
        return frozenset(observation)
    hash(observation)
    return None if observation != observation else observation  # NaN never equals itself


class ObservationIndex(dict[Hashable, int]):
    """The index of each observation's key."""

    def __init__(self, keys: Iterable[Any] = ()) -> None:
        super().__init__((make_observation_key(key), index) for index, key in enumerate(keys))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (list(self),)

    def to_components(self, indices: NDArray[np.int32]) -> tuple[Component, ...]:
        """Return the state columns of a Log: short numeric vectors by element, else labels."""
        if len(self) < 2:
            return ()
        vectors = [key if isinstance(key, tuple) else (key,) for key in self]
        width = len(vectors[0])
        if width <= MAX_LOGGED_COLUMNS and all(
            len(vector) == width and all(isinstance(value, Real) for value in vector)
            for vector in vectors
        ):
            table = np.array([*vectors, [np.nan] * width], float)  # the last row: NO_OBSERVATION
            names = [f"observation[{i}]" for i in range(width)] if width > 1 else ["observation"]
            return tuple(map(Component.from_values, names, table[indices].T, strict=True))
        if len(self) > MAX_LOGGED_LABELS:
            return ()
        return (Component("observation", indices, "nominal", tuple(map(repr, self))),)
