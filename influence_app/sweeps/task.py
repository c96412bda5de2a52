"""One run of a sweep, in a form that can be sent to a worker process."""

import hashlib
import json
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import metadata
from typing import Any

Result = dict[str, Any]


@cache
def get_installed_version() -> str:
    return metadata.version("mutual-influence")


@dataclass(frozen=True)
class Task:
    """The specification of one run.

    Attributes:
        axes: The values of the columns that identify the run in the result table.
        scenario: A scenario name, or the content of a scene file.
        settings: Keywords for `scenarios.run`.
        inputs: The SHA-256 digest of each input file, by setting name.
        version: The package version that the worker must have.
    """

    axes: dict[str, Any]
    scenario: str | dict[str, Any]
    settings: dict[str, Any]
    inputs: dict[str, str]
    version: str

    @cached_property
    def key(self) -> str:
        """A hash of everything that determines the result, independent of the sweep file."""
        identity = [self.scenario, self.settings | self.inputs, self.version]
        return hashlib.sha256(
            json.dumps(identity, sort_keys=True, default=str).encode()
        ).hexdigest()[:32]


def make_error_result(error: BaseException) -> Result:
    return {"error": f"{type(error).__name__}: {error}".removeprefix("InputError: ")}


def run_task(task: Task) -> tuple[str, Result]:
    """Return the task's key and its metrics or `error`. One thread is used, so a job is a core."""
    if (version := get_installed_version()) != task.version:
        return task.key, {"error": f"A worker has version {version}. Install {task.version}."}
    try:
        import scenarios
        from influence.parallel import use_single_thread

        with use_single_thread():
            summary = scenarios.run(task.scenario, **task.settings).summarise_detection()
    except Exception as error:
        return task.key, make_error_result(error)
    metrics = {name: value for name, value in summary.items() if not isinstance(value, list | dict)}
    del metrics["cut_short"], metrics["scenario"]
    metrics |= {name: len(summary[name]) for name in ("edges", "undecided", "expansions")}
    # A JSON round trip makes a new result identical to a stored one.
    return task.key, json.loads(json.dumps(metrics, default=lambda number: number.item()))
