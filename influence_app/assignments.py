"""Parsing of `--set KEY=VALUE` options into keyword arguments."""

import tomllib
from collections.abc import Iterable
from typing import Any

from influence.errors import InputError


def parse_assignments(items: Iterable[str] | None) -> dict[str, Any]:
    """Parse each value as TOML (`3`, `0.5`, `true`, `[1, 2]`), or else keep it as a string."""
    values = {}
    for item in items or ():
        key, separator, text = item.partition("=")
        if not separator or not key.strip():
            raise InputError(f"--set {item} has no value. Write it as KEY=VALUE.")
        try:
            values[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            values[key.strip()] = text
    return values


def nest_settings(flat_settings: dict[str, Any]) -> dict[str, Any]:
    """Convert dotted keys, such as `learners.cam3`, into nested dictionaries."""
    settings: dict[str, Any] = {}
    for key, value in flat_settings.items():
        name, dot, entry = key.partition(".")
        name = name.replace("-", "_")
        if name in ("agents", "name", "scenario", "scene", "self", "task"):
            raise InputError(f"{name} is not a setting. See `influence list`.")
        table = settings.get(name)
        settings[name] = (
            (table if isinstance(table, dict) else {}) | {entry: value} if dot else value
        )
    return settings
