"""Parsing of a sweep file into a list of tasks."""

import hashlib
import itertools
import json
import math
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from influence.errors import InputError, make_unknown_error
from influence_app.assignments import nest_settings
from influence_app.sweeps.task import Task, get_installed_version

MAX_RUNS = 100_000

_AXES = {
    "scenarios": "scenario",
    "learners": "learner",
    "detectors": "detector",
    "measures": "measure",
    "seeds": "seed",
}
_TABLES = ("settings", "parameters")
_FILE_SETTINGS = ("rates", "gaps")


def read_plan(file: Path) -> list[Task]:
    """Return one task per combination in the TOML file `file`."""
    try:
        plan = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{file} cannot be read as a sweep (TOML in UTF-8): {error}") from None
    for key in sorted(plan.keys() - {*_AXES, *_TABLES}):
        raise InputError(
            f"{make_unknown_error('key', key, [*_AXES, *_TABLES])} A setting goes in [settings]."
        )
    fixed, varied = (dict(_flatten_table(name, plan.get(name, {}))) for name in _TABLES)
    axes = _read_axes(plan, fixed, varied)
    scenes = {name: _resolve_scenario(name, file.parent) for name in axes["scenario"]}
    tasks, digests = [], dict[Path, str]()
    for values in itertools.product(*axes.values()):
        row = dict(zip(axes, values, strict=True))
        settings = _build_settings(fixed | {name: row[name] for name in row if name != "scenario"})
        inputs = _resolve_input_files(settings, file.parent, digests)
        tasks.append(Task(row, scenes[row["scenario"]], settings, inputs, get_installed_version()))
    tasks_by_key: dict[str, Task] = {}
    for task in tasks:
        if tasks_by_key.setdefault(task.key, task) is not task:
            raise InputError(f"{file} contains the run {json.dumps(task.axes)} twice. Keep one.")
    return tasks


def _flatten_table(name: str, table: Any) -> Iterator[tuple[str, Any]]:
    """Yield (dotted name, value) pairs, such as `detector_options.factor`."""
    if not isinstance(table, dict):
        raise InputError(f"{name} must be a table. Write [{name}], and a line for each setting.")
    for key, value in table.items():
        if isinstance(value, dict):
            yield from (
                (f"{key}.{inner_key}", inner_value) for inner_key, inner_value in value.items()
            )
        else:
            yield key, value


def _read_axes(
    plan: dict[str, Any], fixed: dict[str, Any], varied: dict[str, Any]
) -> dict[str, Any]:
    """Return the values of each column that distinguishes runs, with the seed last."""
    if "scenarios" not in plan:
        raise InputError('The sweep names no scenarios. Start it with: scenarios = ["scn1"]')
    for name in (*fixed, *varied):
        if axis := next((key for key, column in _AXES.items() if name in (key, column)), None):
            raise InputError(f"{name} is in a table. Write {axis} = [...] above the first table.")
    for name in fixed.keys() & varied.keys():
        raise InputError(f"{name} is in both [settings] and [parameters]. Keep one.")
    seeds = plan.get("seeds", 1)
    axes = {column: plan[key] for key, column in _AXES.items() if key in plan and key != "seeds"}
    axes |= varied | {"seed": range(min(seeds, MAX_RUNS + 1)) if type(seeds) is int else seeds}
    axes = {
        name: entry if isinstance(entry, list | range) else [entry] for name, entry in axes.items()
    }
    for name, values in axes.items():
        value_type = int if name == "seed" else str if name in _AXES.values() else object
        if not values or not all(isinstance(value, value_type) for value in values):
            expected = {int: "a count, or a list of integers", str: "a list of names"}
            raise InputError(
                f"The sweep's {name} is {values!r}. Give {expected.get(value_type, 'values')}."
            )
    if math.prod(map(len, axes.values())) > MAX_RUNS:
        raise InputError(f"The sweep has more than {MAX_RUNS:,} runs, the limit. Split it up.")
    return axes


def _build_settings(flat_settings: dict[str, Any]) -> dict[str, Any]:
    settings = nest_settings(flat_settings)
    if settings.get("measure") == "calibrated":  # the default test, which needs no measure
        del settings["measure"]
        settings.setdefault("detector", "calibrated")
    return settings


def _resolve_scenario(name: str, directory: Path) -> str | dict[str, Any]:
    """Return a scenario name, or a scene file's content, since workers may lack the file."""
    if not Path(name).suffix:
        return name
    from scenarios.cameras.scene import read_scene

    return read_scene(directory / name).model_dump(mode="json")


def _resolve_input_files(
    settings: dict[str, Any], directory: Path, digests: dict[Path, str]
) -> dict[str, str]:
    """Make the file paths in `settings` absolute, in place, and return the files' digests."""
    inputs = {}
    for name in _FILE_SETTINGS:
        if isinstance(settings.get(name), str):
            path = (directory / settings[name]).resolve()
            if path not in digests:
                digests[path] = hashlib.sha256(path.read_bytes()).hexdigest()
            settings[name], inputs[name] = str(path), digests[path]
    return inputs
