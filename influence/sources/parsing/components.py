"""Convert parsed cells to ordered, nominal or circular components."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from influence.errors import InputError
from influence.log import Component, Kind
from influence.sources import limits
from influence.sources.parsing.cells import format_label


@dataclass(frozen=True)
class Declaration:
    """A component's metadata, from the user's options or the table's schema."""

    kind: Kind | None = None
    levels: Sequence[Any] | None = None
    bounds: tuple[float, float] | None = None
    continuous: bool = False


def get_level_key(level: Any) -> str:
    """Return a key that is equal for levels that a table conflates: 1, 1.0, True and "1"."""
    try:
        return format_label(float(level))
    except TypeError, ValueError:
        return str(level).strip()


def recode_levels(raw: Component, levels: Sequence[Any], kind: Kind) -> Component | None:
    """Recode `raw` over `levels`. Return None if it has a value that is not in `levels`."""
    codes, observed_levels = (
        pd.factorize(raw.values) if raw.levels is None else (raw.values, raw.levels)
    )
    index_by_key = {get_level_key(level): index for index, level in enumerate(levels)}
    indices = [index_by_key.get(get_level_key(level)) for level in observed_levels]
    if None in indices:
        return None
    index_map = np.array([*indices, -1], dtype=np.min_scalar_type(-len(levels) - 1))
    return Component(raw.name, index_map[codes], kind, tuple(levels))


def finalize_component(raw: Component, column: str, declaration: Declaration) -> Component:
    """Apply `declaration` to the component `raw`, which was parsed from `column`."""
    kind = declaration.kind
    if declaration.levels is not None:
        if component := recode_levels(raw, declaration.levels, kind or "nominal"):
            return replace(component, bounds=declaration.bounds)
        listing = ":".join(map(str, declaration.levels[:20]))
        raise InputError(f"Column {column!r} has values other than {listing}. List them all.")
    if raw.levels is None:
        component = (
            raw if declaration.continuous else Component.from_values(raw.name, raw.values, kind)
        )
        component = replace(component, kind=kind or component.kind, bounds=declaration.bounds)
    elif kind in (None, "nominal"):
        component = replace(raw, values=raw.values.astype(np.min_scalar_type(-len(raw.levels) - 1)))
    else:
        example = ":".join(raw.levels[:5])
        raise InputError(
            f"Column {column!r} holds text. Give their order, like --{kind} {raw.name}={example}."
        )
    if len(component.levels or ()) > limits.MAX_LEVELS:
        raise InputError(
            f"Column {column!r} has more than {limits.MAX_LEVELS:,} different labels, the limit. "
            f"If it is not part of the configuration, leave it out: --ignore {raw.name}."
        )
    return component


def is_varying(component: Component) -> bool:
    values = component.values[component.present]
    return bool(np.any(values != values[:1]))


def merge_shared_component(components: Iterable[Component]) -> Component | None:
    """Merge the agents' series, or return None unless they overlap and agree there."""
    merged, has_overlap, level_codes = None, False, dict[Any, int]()
    for component in components:
        values = component.values
        if component.levels is not None:
            indices = [
                level_codes.setdefault(level, len(level_codes)) for level in component.levels
            ]
            values = np.array([*indices, np.nan])[values]
        if merged is None:
            merged = values
            continue
        overlapping = ~np.isnan(merged) & ~np.isnan(values)
        if np.any(merged[overlapping] != values[overlapping]):
            return None
        has_overlap |= bool(overlapping.any())
        merged = np.where(np.isnan(merged), values, merged)
    if merged is None or not (has_overlap or np.isnan(merged).all()):
        return None
    if not level_codes:
        return Component(component.name, merged)
    encoded = Component(
        component.name, np.nan_to_num(merged, nan=-1).astype(int), levels=tuple(level_codes)
    )
    return recode_levels(encoded, sorted(level_codes), "nominal")


def describe_component(component: Component) -> str:
    return component.kind + (", continuous" if component.levels is None else "")
