"""Conditioning: partition the steps into buckets by the values of the other components."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from influence.log import Component

Codes = NDArray[np.int32]


def plan_bin_counts(
    components: Sequence[Component], continuous_bin_count: int, max_buckets: int
) -> list[int]:
    """Return the bin count of every component, for a total of at most `max_buckets` buckets."""
    # Start with one bin per level, then halve the largest count (the last one, among equals).
    bin_counts = [
        continuous_bin_count if component.levels is None else max(1, len(component.levels))
        for component in components
    ]
    while math.prod(bin_counts) > max_buckets:
        largest_index = max(reversed(range(len(bin_counts))), key=bin_counts.__getitem__)
        bin_counts[largest_index] = (bin_counts[largest_index] + 1) // 2
    return bin_counts


def assign_bins(component: Component, bin_count: int) -> Codes:
    """Return every step's bin: of equal width if bounds are known, else of equal frequency."""
    # Missing values get an arbitrary bin; `assign_buckets` masks them.
    if component.levels is not None:
        return component.values.astype(np.int32) * bin_count // max(1, len(component.levels))
    quantiles = np.arange(1, bin_count) / bin_count
    if component.bounds is not None:
        edges = np.interp(quantiles, (0, 1), component.bounds)
    else:
        present_values = component.values[component.present]
        edges = np.quantile(present_values, quantiles) if len(present_values) else quantiles
    return np.searchsorted(edges, component.values, side="right").astype(np.int32)


def assign_buckets(
    components: Sequence[Component], bin_counts: Sequence[int], step_count: int
) -> Codes:
    """Return every step's bucket, or -1 where a component with several bins is missing."""
    buckets, missing = np.zeros(step_count, np.int32), np.zeros(step_count, bool)
    for component, bin_count in zip(components, bin_counts, strict=True):
        if bin_count > 1:
            buckets = buckets * bin_count + assign_bins(component, bin_count)
            missing |= ~component.present
    buckets[missing] = -1
    return buckets
