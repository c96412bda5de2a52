"""Convert nested state to JSON values and named arrays, without pickle."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Arrays = dict[str, NDArray[Any]]

_COLLECTIONS = {"tuple": tuple, "frozenset": frozenset, "bytes": bytes}


class Encoder:
    """Encodes values as JSON, in which an object tags one value with its type.

    Attributes:
        arrays: The arrays that the JSON refers to.
        substitutes: The text that stands in for each object of another type.
    """

    def __init__(self) -> None:
        self.arrays: Arrays = {}
        self.substitutes: list[str] = []

    def encode_value(self, value: Any) -> Any:
        """Return `value` as JSON."""
        match value:
            case np.generic():
                return self.encode_value(value.item())
            case None | bool() | int() | float() | str():
                return value
            case np.ndarray():
                self.arrays[key := str(len(self.arrays))] = value
                return {"array": key}
            case list():
                return [*map(self.encode_value, value)]
            case Mapping():
                return {"dict": self.encode_value([[*item] for item in value.items()])}
        for tag, collection in _COLLECTIONS.items():
            if isinstance(value, collection):
                return {tag: self.encode_value([*value])}
        self.substitutes.append(f"the object {value!r:.60}")
        return str(value)


def decode_value(value: Any, arrays: Arrays) -> Any:
    """Invert `encode_value`."""
    if isinstance(value, list):
        return [decode_value(item, arrays) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, contents),) = value.items()
    if tag == "array":
        return arrays[contents]
    return (_COLLECTIONS | {"dict": dict})[tag](decode_value(contents, arrays))
