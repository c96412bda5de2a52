"""Convert an action mask to the form that `space.sample(mask)` takes, and to probabilities."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from influence.errors import InputError

MASK_KEY = "action_mask"


def convert_mask(space: spaces.Space[Any], mask: Any) -> Any:
    """Return a copy of `mask` in Gymnasium's form, or None if `space` cannot be masked."""
    try:
        return _convert_mask(space, mask)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The {MASK_KEY} {mask!r} does not fit the action space {space}. "
            "Give it in the form that space.sample(mask) takes."
        ) from error


def _convert_mask(space: spaces.Space[Any], mask: Any) -> Any:
    if mask is None:
        return None
    if isinstance(space, spaces.Discrete):
        return (np.reshape(mask, space.n) > 0).astype(np.int8)
    if isinstance(space, spaces.MultiBinary):
        return np.reshape(mask, space.shape).astype(np.int8)
    if not (subspaces := _list_subspaces(space)):
        return None
    if isinstance(space, spaces.Dict) and isinstance(mask, Mapping):
        submasks = [mask.get(key) for key in space]
    elif all(np.isscalar(element) for element in mask):  # the subspaces' masks, concatenated
        sizes = [_count_mask_elements(subspace) for subspace in subspaces]
        submasks = np.split(np.reshape(mask, sum(sizes)), np.cumsum(sizes)[:-1])
    else:
        submasks = mask
    converted = tuple(map(_convert_mask, subspaces, submasks, strict=True))
    return dict(zip(space, converted, strict=True)) if isinstance(space, spaces.Dict) else converted


def iter_probabilities(space: spaces.Space[Any], mask: Any) -> Iterator[NDArray[np.float64]]:
    """Yield the distribution of each discrete element of `space.sample(mask)`."""
    if isinstance(space, spaces.Discrete):
        allowed = np.ones(space.n) if mask is None else mask
        yield allowed / allowed.sum() if allowed.any() else np.eye(1, space.n)[0]
    elif isinstance(space, spaces.MultiBinary):  # 0 and 1 fix an element, and 2 leaves it random
        codes = np.full(space.shape, 2) if mask is None else mask
        yield from np.array([[1, 0], [0, 1], [0.5, 0.5]])[codes.ravel()]
    else:
        submasks = list(mask.values()) if isinstance(mask, Mapping) else mask
        for index, subspace in enumerate(_list_subspaces(space)):
            yield from iter_probabilities(subspace, submasks and submasks[index])


def _list_subspaces(space: spaces.Space[Any]) -> list[spaces.Space[Any]]:
    if isinstance(space, spaces.MultiDiscrete):
        return [
            spaces.MultiDiscrete(counts) if np.ndim(counts) else spaces.Discrete(counts)
            for counts in space.nvec
        ]
    if isinstance(space, spaces.Dict):
        return list(space.values())
    return list(space) if isinstance(space, spaces.Tuple) else []


def _count_mask_elements(space: spaces.Space[Any]) -> int:
    if isinstance(space, spaces.Discrete | spaces.MultiBinary):
        return spaces.flatdim(space)
    return sum(map(_count_mask_elements, _list_subspaces(space)))
