"""The measures by name, and `bucketed`, through which the detectors call any measure."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from influence.errors import InputError, get_entry
from influence.measures.distance import distance_correlation
from influence.measures.information import mutual_information
from influence.measures.inputs import BucketPartition, TooFewPointsError, validate_shapes
from influence.measures.knn_information import knn_mutual_information
from influence.measures.linear_correlation import pearson
from influence.measures.maximal_information import mic, mic_e
from influence.measures.rank_correlation import kendall, spearman

Measure = Callable[..., Any]

MEASURES: dict[str, Measure] = {
    measure.__name__: measure
    for measure in (
        pearson,
        kendall,
        spearman,
        distance_correlation,
        mutual_information,
        knn_mutual_information,
        mic,
    )
}
"""The seven measures that Rudolph et al. compare."""

ACCEPT_LABELS = frozenset({mutual_information})
"""The measures whose value does not depend on the numbering of the levels."""

_BUILT_IN_MEASURES = {**MEASURES, "mic_e": mic_e}


def resolve_measure(measure: str | Measure) -> Measure:
    """Look up a measure by name, or pass a function through.

    Args:
        measure: A key of `MEASURES`, "mic_e", or a function of two arrays.

    Returns:
        The measure's function.

    Raises:
        InputError: If the name is unknown.
    """
    return measure if callable(measure) else get_entry("measure", measure, _BUILT_IN_MEASURES)


def bucketed(
    measure: str | Measure, x: ArrayLike, y: ArrayLike, buckets: ArrayLike | None = None
) -> np.ndarray:
    """Compute the strength of dependence between `y` and every column of `x`, per bucket.

    Args:
        measure: A name, a built-in measure (set options with `functools.partial`), or any function
            of two arrays, which is called once per bucket and column on the calling thread.
        x: Values of shape (n,) or (n, columns).
        y: Values of shape (n,).
        buckets: One label per point. None puts all points in one bucket.

    Returns:
        One row per bucket, in the order of `numpy.unique(buckets)`, and one column per column of
        `x`. Rows can be summed: entries are absolute values, and 0 for a bucket that has too few
        points or is constant in `x` or `y`.

    Raises:
        InputError: If the name is unknown, the input is invalid, or the function does not return
            one number.
    """
    function = resolve_measure(measure)
    unwrapped = function.func if isinstance(function, functools.partial) else function
    if unwrapped not in _BUILT_IN_MEASURES.values():
        values = _apply_custom_measure(function, x, y, buckets)
    else:
        values = function(
            x,
            y,
            buckets=BucketPartition.make_single_bucket(np.size(y)) if buckets is None else buckets,
        )
    return np.abs(values, out=np.zeros_like(values), where=~np.isnan(values))


def _apply_custom_measure(
    function: Measure, x: ArrayLike, y: ArrayLike, labels: ArrayLike | None
) -> np.ndarray:
    x, y = validate_shapes(np.asarray(x), np.asarray(y))
    buckets = BucketPartition.from_labels(labels, len(y))
    columns = x.T if x.ndim == 2 else x[None]
    values = np.zeros((buckets.count, len(columns)))
    for bucket in range(buckets.count):
        points = buckets.order[buckets.starts[bucket] : buckets.starts[bucket + 1]]
        bucket_y = y[points]
        if not _has_variation(bucket_y):
            continue
        block = columns.take(points, axis=1)
        for index in np.flatnonzero(_has_variation(block)):
            # The function may modify its arguments.
            values[bucket, index] = _call_measure(function, block[index], bucket_y.copy())
    return values if x.ndim == 2 else values[:, 0]


def _has_variation(values: np.ndarray) -> Any:
    return (values[..., 1:] != values[..., :1]).any(axis=-1)


def _call_measure(function: Measure, x: np.ndarray, y: np.ndarray) -> float:
    try:
        result = function(x, y)
    except TooFewPointsError:
        return 0.0
    value = np.asarray(getattr(result, "statistic", result))  # as scipy.stats returns it
    if value.size != 1 or value.dtype.kind not in "biuf":
        raise InputError(f"The measure returned {result!r}. It must return one number.")
    return float(value.item())
