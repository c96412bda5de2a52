"""Store many small arrays in a few large ones."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

DTYPES = ("float64", "float32", "int64", "bool")


def pack_arrays(groups: Sequence[Sequence[Any]]) -> dict[str, NDArray[Any]]:
    """Concatenate arrays of up to two dimensions by dtype, and index them."""
    parts: dict[str, list[Any]] = {dtype: [np.zeros(0, dtype)] for dtype in DTYPES}
    index = []
    for group, values in enumerate(groups):
        for array in map(np.asarray, values):
            parts[array.dtype.name].append(array.ravel())
            index.append(
                (group, DTYPES.index(array.dtype.name), array.ndim, *(*array.shape, 0, 0)[:2])
            )
    return {dtype: np.concatenate(arrays) for dtype, arrays in parts.items()} | {
        "index": np.array(index)
    }


def unpack_arrays(packed: Mapping[str, NDArray[Any]]) -> list[list[Any]]:
    """Return copies of the arrays that `pack_arrays` was given. No group may be empty."""
    groups: dict[int, list[Any]] = {}
    starts = [0] * len(DTYPES)
    for group, dtype, dimension_count, *shape in packed["index"].tolist():
        start, shape = starts[dtype], shape[:dimension_count]
        starts[dtype] += math.prod(shape)
        groups.setdefault(group, []).append(
            packed[DTYPES[dtype]][start : starts[dtype]].reshape(shape).copy()
        )
    return list(groups.values())
