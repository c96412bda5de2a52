"""Read logged probabilities: a column per configuration (`prob_left`), or the chosen one's."""

import re
from collections.abc import Collection, Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.errors import InputError
from influence.log import MAX_NUMERIC_LEVELS, Choices, Component, Name
from influence.sources.parsing.components import get_level_key, recode_levels

LEVEL_SEPARATOR = "|"
CHOSEN_PROBABILITY = "chosen_probability"
_CHOSEN_NAME = re.compile(
    r"prob(s|a|ability|abilities)?(?![a-z])|log_?pi?s?(?![a-z])|propensit|likelihood", re.IGNORECASE
)
_PROBABILITY_NAME = re.compile(
    r"(?:action_)?prob(?:s|ability|abilities)?[._ \[].+", re.IGNORECASE | re.DOTALL
)
_LABEL = re.compile(r"(?:action_)?.*?[._ \[](.+?)\]?|\D*(\d+)", re.DOTALL)


def find_probability_fields(fields: Collection[str]) -> list[str]:
    matches = [field for field in fields if _PROBABILITY_NAME.fullmatch(field)]
    return matches if len(matches) > 1 else []


def has_probability_name(name: str) -> bool:
    return bool(_CHOSEN_NAME.search(name))


def read_chosen_probability(
    column: Component, components: Sequence[Component], *, is_declared: bool = False
) -> NDArray[np.float64] | None:
    """Return `column` as the chosen configuration's probability, or None if it cannot be that.

    Args:
        column: Probabilities, their logarithms, or their negative logarithms.
        components: The agent's other columns that may be choices.
        is_declared: Whether the user named the column, so that only its range is checked.

    Returns:
        One probability per step. Inverse probabilities, summed over the steps with a given action,
        average 1 per step. An undeclared column must not exceed that, and must match it closely
        unless its name suggests a probability.
    """
    discrete = [component for component in components if component.levels is not None]
    has_name = has_probability_name(column.name)
    if not (is_declared or (discrete and (has_name or column.levels is None))):
        return None
    values = column.to_numbers()
    if not (is_declared or has_name) and len(np.unique(values[:1000])) <= MAX_NUMERIC_LEVELS:
        return None
    is_logarithm = "log" in column.name.casefold()
    if not np.any(values > 1e-6) and (is_logarithm or np.any(values < 0)):
        probabilities = np.exp(np.minimum(values, 0))
    elif np.any(values < 0):
        return None
    elif is_logarithm:
        probabilities = np.exp(-values)
    elif np.any(values > 1 + 1e-6) or np.mean(values == 0) > 0.02:
        return None
    else:
        probabilities = np.where(values > 0, np.minimum(values, 1), np.nan)  # 0 was rounded
    if is_declared or (has_name and len(discrete) > 1):
        return probabilities
    is_consistent = (
        _has_unit_weights(probabilities, component, is_exact=not has_name) for component in discrete
    )
    return probabilities if any(is_consistent) else None


def _has_unit_weights(
    probabilities: NDArray[np.float64], action: Component, *, is_exact: bool
) -> bool:
    rows = action.present & (probabilities > 1e-100)
    if not rows.any():
        return False
    codes, weights, row_count = action.values[rows], 1 / probabilities[rows], rows.sum()
    means = np.bincount(codes, weights) / row_count
    errors = np.sqrt(
        np.maximum(np.bincount(codes, weights**2) / row_count - means**2, 0) / row_count
    )
    if is_exact:
        return bool(np.all(np.abs(means - 1) < np.minimum(4 * errors, 0.3)))
    return bool(np.all(means < 1.05 + 4 * errors))


def read_choices(
    agent: Name, components: Sequence[Component], columns: dict[str, NDArray[np.float64]]
) -> tuple[tuple[Component, ...], Choices]:
    """Return the components, extended by levels that were never chosen, and the probabilities."""

    def make_error(problem: str) -> InputError:
        return InputError(
            f"The probabilities of agent {agent!r} ({', '.join(list(columns)[:3])}, ...) "
            f"{problem}. Give a column per action, like prob_left, or say what these are: "
            "--ignore or --config."
        )

    matched = [_LABEL.fullmatch(name) for name in columns]
    labels = [
        (match[1] or match[2]) if match else name
        for match, name in zip(matched, columns, strict=True)
    ]
    recoded, configuration_indices = _match_configurations(components, labels)
    if not recoded:
        raise make_error("are not named after the values of its configuration")
    discrete = [component for component in recoded if component.levels is not None]
    shape = [len(component.levels or ()) for component in discrete]
    table = np.zeros((len(recoded[0].values), int(np.prod(shape))))
    table[:, configuration_indices] = np.column_stack(list(columns.values()))
    unknown = np.isnan(table[:, configuration_indices]).all(axis=1)
    table = np.nan_to_num(table)
    if np.any(table < 0) or np.any(np.abs(table.sum(axis=1) - 1)[~unknown] > 0.03):
        raise make_error("do not add up to 1 in every row")
    chosen = np.ravel_multi_index([component.values for component in discrete], shape, mode="clip")
    # Treat a row without probabilities as deterministic, so that it provides no evidence.
    table[unknown, chosen[unknown]] = 1
    acted = np.logical_and.reduce([component.present for component in discrete])
    impossible = acted & (table[np.arange(len(table)), chosen] == 0)
    if impossible.sum() > 0.02 * acted.sum():
        raise make_error("are often 0 for the action in the same row")
    table[impossible] = 0
    table[impossible, chosen[impossible]] = 1  # rounded to 0 when the log was written
    return recoded, Choices.from_table(table / table.sum(axis=1, keepdims=True))


def _match_configurations(
    components: Sequence[Component], labels: list[str]
) -> tuple[tuple[Component, ...], list[int]]:
    """Return the recoded components and each label's configuration index; empty on a mismatch."""
    level_names = [
        label.split(LEVEL_SEPARATOR) if len(components) > 1 else [label] for label in labels
    ]
    width = len(level_names[0])
    positions = [
        position
        for position, component in enumerate(components)
        if component.levels is not None or width == len(components)
    ]
    if len(positions) == width and all(len(levels) == width for levels in level_names):
        recoded = list(components)
        for position, texts in zip(positions, zip(*level_names, strict=True), strict=True):
            if (component := _extend_levels(recoded[position], texts)) is None:
                break
            recoded[position] = component
        else:
            keys = [map(get_level_key, recoded[position].levels or ()) for position in positions]
            index_by_levels = {levels: index for index, levels in enumerate(product(*keys))}
            configuration_indices = [
                index_by_levels.get(tuple(map(get_level_key, levels)), -1) for levels in level_names
            ]
            if -1 not in configuration_indices and len(set(configuration_indices)) == len(
                configuration_indices
            ):
                return tuple(recoded), configuration_indices
    return (), []


def _extend_levels(component: Component, texts: Sequence[str]) -> Component | None:
    """Recode `component` with one level per text, or return None if it has other values."""
    keys = set(map(get_level_key, texts))
    if component.levels is not None and keys == set(map(get_level_key, component.levels)):
        return component
    levels: list[Any] = sorted(keys)
    if not any(isinstance(level, str) for level in component.levels or ()):
        try:
            levels = sorted(int(key) if key.lstrip("-").isdigit() else float(key) for key in keys)
        except ValueError:
            return None
    return recode_levels(component, levels, component.kind)
