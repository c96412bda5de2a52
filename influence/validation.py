"""Checks on the values of users' options."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from influence.errors import InputError, make_unknown_error


def _format_range(low: float, high: float) -> str:
    return f"of {low:,} or more" if high == math.inf else f"from {low:,} to {high:,}"


def require_integer(name: str, value: Any, low: int, high: float = math.inf) -> int:
    """Return `value` as an int, or raise an InputError unless it is one from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} is {value!r}. Give a whole number {_format_range(low, high)}.")
    return int(value)


def require_number(name: str, value: Any, low: float, high: float = math.inf) -> float:
    """Return `value` as a float, or raise an InputError unless it lies from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        raise InputError(f"{name} is {value!r}. Give a number {_format_range(low, high)}.")
    return float(value)


def require_choice(name: str, value: str, choices: Collection[str]) -> str:
    """Return `value`, or raise an InputError unless it is one of `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise make_unknown_error(name, value, choices)
    return value
