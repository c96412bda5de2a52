"""Validate the measures' input and convert it to numeric arrays for the kernels."""

import numbers
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal

import numpy as np

from influence.errors import InputError

MeasurementScale = Literal["labels", "order", "distances"]
"""What a measure uses of the values: equality only, their order, or their differences."""

MAX_POINTS = 2**31 - 1
MAX_EXACT_INTEGER = 2**53  # float64 represents every integer up to this value exactly


class TooFewPointsError(InputError):
    """The sample is smaller than the measure's minimum."""


def _make_missing_value_error(name: str) -> InputError:
    return InputError(
        f"{name} has missing or infinite values. Drop those points from both x and y, or fill them."
    )


def validate_shapes(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `x` with shape (n,) or (n, columns) and `y` with shape (n,), or raise InputError."""
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if x.ndim not in (1, 2) or y.ndim != 1:
        raise InputError(
            f"x has shape {x.shape} and y has shape {y.shape}. "
            "Give x as (n,) or (n, columns), and y as (n,)."
        )
    if len(x) != len(y):
        raise InputError(f"x has {len(x)} points and y has {len(y)}. Give one y for each x.")
    if len(y) > MAX_POINTS:
        raise InputError(f"x and y have {len(y):,} points. Give at most {MAX_POINTS:,}.")
    return x, y


def to_numeric_array(data: Any, name: str, required_scale: MeasurementScale) -> np.ndarray:
    """Convert `data` to an array that fits int64 or float64 and preserves `required_scale`."""
    # Floats are checked for NaN later, which is cheaper once their levels are known.
    array = data if type(data) is np.ndarray else _to_array(data, name, required_scale)
    kind, item_size = array.dtype.kind, array.dtype.itemsize
    if kind in "bi" or (kind == "f" and item_size <= 8) or (kind == "u" and item_size < 8):
        return array
    if array.size == 0 or array.ndim == 0:
        return np.zeros(array.shape)
    if kind in "mM":
        if np.isnat(array).any():
            raise _make_missing_value_error(name)
        return array.astype(np.int64)
    if kind == "u" and array.max() < 2**63:
        return array.astype(np.int64)
    if kind == "f" and not np.isfinite(array).all():
        raise _make_missing_value_error(name)
    if kind in "uf":
        return np.apply_along_axis(_narrow_to_float64, 0, array, required_scale)
    if kind in "OSUT":
        columns = array.reshape(len(array), -1).T
        converted = [_convert_objects(column.tolist(), name, required_scale) for column in columns]
        return np.column_stack(converted).reshape(array.shape)
    raise InputError(f"{name} has dtype {array.dtype}. Give real numbers or text labels.")


def _to_array(data: Any, name: str, required_scale: MeasurementScale) -> np.ndarray:
    if np.ma.is_masked(data):
        raise _make_missing_value_error(name)
    if hasattr(data, "iloc") and data.ndim == 2 and data.size:  # columns may differ in dtype
        columns = [
            to_numeric_array(data.iloc[:, index], name, required_scale)
            for index in range(data.shape[1])
        ]
        return np.vstack(
            [to_finite_floats(column[None], name, required_scale) for column in columns]
        ).T
    if required_scale == "order" and getattr(getattr(data, "dtype", None), "ordered", False):
        codes = np.asarray(getattr(data, "cat", data).codes)
        if (codes < 0).any():
            raise _make_missing_value_error(name)
        return codes
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise InputError(f"{name} is not rectangular. Give rows of equal length.") from error
    # NumPy would convert a NaN among strings to the label "nan".
    return np.asarray(data, dtype=object) if array.dtype.kind in "SU" else array


def _convert_objects(values: list[Any], name: str, required_scale: MeasurementScale) -> np.ndarray:
    import pandas as pd

    try:
        codes, levels = pd.factorize(pd.Series(values, dtype=object))
    except TypeError as error:
        raise InputError(
            f"{name} contains unhashable values. Give numbers or text labels."
        ) from error
    if (codes < 0).any():
        raise _make_missing_value_error(name)
    kind = pd.api.types.infer_dtype(levels)
    if kind in ("datetime", "date"):
        return _narrow_to_float64(pd.to_datetime(levels, utc=True).asi8, required_scale)[codes]
    labels = [level for level in levels if not isinstance(level, numbers.Real | Decimal | np.bool_)]
    if labels and required_scale != "labels":
        raise InputError(
            f"{name} contains labels such as {labels[0]!r}, and this measure needs "
            f"{'an order' if required_scale == 'order' else 'an order and distances'}. "
            "Use mutual_information, or replace the labels by numbers."
        )
    if labels:
        return codes.astype(float)
    python_values = [level.item() if isinstance(level, np.generic) else level for level in levels]
    if all(isinstance(level, float) or abs(level) < MAX_EXACT_INTEGER for level in python_values):
        return np.array(python_values, float)[codes]
    try:
        return _narrow_to_float64(
            np.array([Fraction(level) for level in python_values]), required_scale
        )[codes]
    except OverflowError as error:
        raise _make_missing_value_error(name) from error


def _narrow_to_float64(column: np.ndarray, required_scale: MeasurementScale) -> np.ndarray:
    """Convert numbers of more than 53 bits to float64 while keeping close values distinct."""
    levels, codes = np.unique(column, return_inverse=True)
    if required_scale == "order" or (required_scale == "labels" and (levels % 1 == 0).all()):
        return codes.astype(float)
    if required_scale == "labels":
        return column.astype(float)
    if levels.dtype == np.int64:
        levels = levels.view(np.uint64)  # every offset from the minimum fits in uint64
    offsets = levels - levels[0]
    return (offsets / (offsets[-1] or 1)).astype(float)[codes]


def to_finite_floats(
    columns: np.ndarray, name: str, required_scale: MeasurementScale
) -> np.ndarray:
    """Return a finite, writable, contiguous float64 copy of `columns`, of shape (columns, n)."""
    floats = columns.astype(float, order="C")
    if columns.dtype.kind == "f":
        if not np.isfinite(floats).all():
            raise _make_missing_value_error(name)
    elif columns.size and max(int(columns.max()), -int(columns.min())) > MAX_EXACT_INTEGER:
        floats[:] = [
            _narrow_to_float64(column.astype(np.int64), required_scale) for column in columns
        ]
    return floats


class BucketPartition:
    """A partition of the points. `codes` holds their bucket indices, or None for one bucket."""

    def __init__(
        self, point_count: int, codes: np.ndarray | None, sizes: np.ndarray | None
    ) -> None:
        self.point_count, self.codes, self._sizes = point_count, codes, sizes
        self.count = 1 if sizes is None else len(sizes)

    @classmethod
    def make_single_bucket(cls, point_count: int) -> BucketPartition:
        return cls(point_count, None, None)

    @classmethod
    def from_labels(cls, labels: Any, point_count: int) -> BucketPartition:
        if labels is None or isinstance(labels, BucketPartition):
            return labels or cls.make_single_bucket(point_count)
        labels = np.asarray(labels)
        if labels.shape != (point_count,):
            raise InputError(
                f"buckets has shape {labels.shape}. Give one label per point: ({point_count},)."
            )
        if (
            labels.dtype.kind in "bi"
            and point_count
            and labels.min() >= 0
            and labels.max() < 4 * point_count
        ):
            sizes = np.bincount(labels)
            label_codes = np.cumsum(sizes > 0, dtype=np.uint32) - np.uint32(1)
            return cls(point_count, label_codes.take(labels), sizes[sizes > 0])
        to_finite_floats(to_numeric_array(labels, "buckets", "labels")[None], "buckets", "labels")
        try:
            _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        except TypeError as error:
            raise InputError("buckets mixes text and numbers. Give one kind of label.") from error
        return cls(point_count, codes.astype(np.uint32), sizes)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.array([self.point_count]) if self._sizes is None else self._sizes

    @cached_property
    def starts(self) -> np.ndarray:
        """The start index of every bucket in `order`, followed by `point_count`."""
        starts = np.zeros(self.count + 1, np.int64)
        self.sizes.cumsum(out=starts[1:])
        return starts

    @cached_property
    def order(self) -> np.ndarray:
        """The point indices, sorted by bucket."""
        if self.codes is None:
            return np.arange(self.point_count)
        # NumPy uses a radix sort for integers of up to 16 bits.
        compact_codes = self.codes.astype(np.min_scalar_type(self.count))
        return np.argsort(compact_codes, kind="stable")
