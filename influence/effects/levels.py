"""Levels with labels: what an effect compares, and the strata that split it."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from influence.detectors.calibrated.features.encoding import (
    Encoding,
    encode_as_labels,
    encode_component,
)
from influence.log import Component, Log

KNOTS = 13
STRATUM_BINS = 3
PERIOD_COUNT = 4
OTHER_LEVELS = "(other)"


class LabelledEncoding(NamedTuple):
    encoding: Encoding
    labels: list[Any]


def encode_levels(component: Component, bins: int | None = None) -> LabelledEncoding:
    """Encode `component`. A bin of several numbers is labelled by its mean."""
    encoding = encode_as_labels(component) if bins is None else None
    encoding = encoding or encode_component(component, bins, KNOTS)
    if component.levels is not None and encoding.size == len(component.levels):
        members = np.argsort(np.asarray(encoding.level_map))
        return LabelledEncoding(encoding, [component.levels[index] for index in members])
    if component.levels is not None and component.kind == "nominal":
        labels = dict(zip(np.asarray(encoding.level_map), component.levels, strict=False))
        return LabelledEncoding(
            encoding, [*map(labels.get, range(encoding.size - 1)), OTHER_LEVELS]
        )
    present = encoding.values >= 0
    values, numbers = encoding.values[present], component.to_numbers()[present]
    means = np.bincount(values, numbers, encoding.size) / np.maximum(
        np.bincount(values, minlength=encoding.size), 1
    )
    return LabelledEncoding(encoding, [float(f"{mean:.10g}") for mean in means])


def encode_configuration(components: tuple[Component, ...]) -> LabelledEncoding:
    """Encode the combinations of `components` that occur. Several give tuples as labels."""
    encoded = [encode_levels(component, STRATUM_BINS) for component in components]
    if len(encoded) == 1:
        return encoded[0]
    table = np.column_stack([encoding.values for encoding, _ in encoded])
    present = (table >= 0).all(axis=1)
    rows = table[present]
    inverse = np.zeros(len(rows), np.intp)
    for column, (encoding, _) in zip(rows.T, encoded, strict=True):  # faster than unique(axis=0)
        keys = inverse * encoding.size + column
        _, first_rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
    combinations = rows[first_rows]
    values = np.full(len(table), -1)
    values[present] = inverse
    labels = [
        tuple(item.labels[level] for item, level in zip(encoded, combination, strict=True))
        for combination in combinations
    ]
    return LabelledEncoding(Encoding(None, values, len(labels)), labels)


def encode_periods(log: Log) -> LabelledEncoding:
    """Split the rows into equal periods, numbered from 1."""
    values = (np.arange(len(log)) * PERIOD_COUNT // len(log)).astype(np.int16)
    return LabelledEncoding(Encoding(None, values, PERIOD_COUNT), [*range(1, PERIOD_COUNT + 1)])


def encode_previous_reward(reward: NDArray[Any], segment_offsets: NDArray[Any]) -> LabelledEncoding:
    encoding, labels = encode_levels(Component.from_values("reward", reward), STRATUM_BINS)
    return LabelledEncoding(encoding.apply_lag(1, segment_offsets), labels)
