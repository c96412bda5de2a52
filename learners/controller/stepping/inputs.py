"""Validate what a system passes to a controller in one step, before anything is changed."""

import difflib
import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from influence.errors import InputError, make_unknown_error
from influence.log import Name


def require_names(argument: str, values: Any, known_names: Collection[Name]) -> Mapping[Name, Any]:
    """Return `values`, or raise an InputError unless it is a mapping with known names as keys."""
    if not isinstance(values, Mapping):
        raise InputError(f"{argument} is {values!r:.80}. Give a dict with agent names as keys.")
    for name, value in values.items():
        if name not in known_names:
            error = make_unknown_error("agent", name, known_names)
            raise InputError(f"{argument}[{name!r}] is {value!r:.60}. {error}")
    return values


def read_flagged_names(argument: str, names: Any, known_names: Collection[Name]) -> set[Name]:
    """Return the agents that a list of names, a dict of flags or one flag for all selects."""
    if isinstance(names, bool | np.bool_):
        return set(known_names) if names else set()
    if not isinstance(names, Mapping):
        try:
            names = dict.fromkeys([names] if isinstance(names, str) else names, True)
        except TypeError:
            raise InputError(
                f"{argument} is {names!r:.80}. Give agent names, a dict of flags, or True."
            ) from None
    return {name for name, flag in require_names(argument, names, known_names).items() if flag}


def read_reward(owner: str, reward: Any) -> float:
    """Return `reward` as a float, or raise an InputError that names its `owner`."""
    value = reward.item() if isinstance(reward, np.ndarray) and reward.size == 1 else reward
    try:
        if math.isfinite(value):
            return float(value)
    except TypeError, ValueError, OverflowError:
        pass
    raise InputError(f"The reward of {owner} is {reward!r:.60}. Give one finite number.")


def find_new_targets(
    rewards: Mapping[Name, Any], known_names: Collection[Name], acting_names: Collection[Name]
) -> list[Name]:
    """Return the new names in the first step's `rewards`, unless they look like misspellings."""
    new_names = [name for name in rewards if name not in known_names]
    missing = [str(name).lower() for name in acting_names if name not in rewards]
    replaces_agents = len(new_names) <= len(missing) < len(acting_names)
    is_similar = (
        difflib.get_close_matches(str(name).lower(), missing, 1, 0.8) for name in new_names
    )
    return (
        [] if replaces_agents or (len(new_names) == len(missing) and all(is_similar)) else new_names
    )
