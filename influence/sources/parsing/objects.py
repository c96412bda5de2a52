"""Convert arbitrary Python values to plain data that shares no memory with the original."""

from collections import deque
from collections.abc import Mapping, Set
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

import numpy as np

_MAX_DEPTH = 4


def copy_as_plain_data(value: Any, depth: int = 0) -> Any:
    """Return `value` as a scalar, a frozenset, or nested lists and dicts with string keys."""
    if isinstance(value, Enum):
        return value if isinstance(value, int | str) else str(value)
    if value is None or isinstance(value, int | float | str | np.generic):
        return value
    if hasattr(value, "unique_id"):  # a Mesa agent
        return value.unique_id
    if hasattr(value, "coordinate"):  # a Mesa cell
        value = value.coordinate
    if hasattr(value, "tolist"):  # an array or a tensor
        value = value.tolist()
    if isinstance(value, Set):
        return frozenset(str(copy_as_plain_data(item, depth + 1)) for item in value)
    if depth >= _MAX_DEPTH:
        return value if isinstance(value, int | float) else None
    if isinstance(value, list | tuple | deque):
        return [copy_as_plain_data(item, depth + 1) for item in value]
    if entries := value if isinstance(value, Mapping) else _get_public_fields(value):
        return {
            str(getattr(key, "unique_id", key)): copy_as_plain_data(item, depth + 1)
            for key, item in entries.items()
        }
    return None if isinstance(value, Mapping) else getattr(value, "__qualname__", value)


def count_scalars(value: Any) -> int:
    """Return the number of scalars in the plain data `value`."""
    if isinstance(value, list | dict | frozenset):
        return sum(map(count_scalars, value.values() if isinstance(value, dict) else value))
    return 1


def _get_public_fields(value: Any) -> dict[str, Any]:
    if hasattr(value, "__qualname__"):  # a function or a class
        return {}
    if is_dataclass(value):
        names = [field.name for field in fields(value)]
    else:
        names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
    return {
        name: getattr(value, name, None)
        for name in names
        if not name.startswith("_") and name != "model"
    }
