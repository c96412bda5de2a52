"""The `read_log` flags shared by all commands that take a log."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

_SINGLE_VALUE_OPTIONS = {
    "reward": ("COL", "The reward column. In a wide table, the suffix after the agent's name."),
    "step": ("COL", "Step numbers or timestamps, or two columns like date,time."),
    "agent": ("COL", "The agent's name, in a long table."),
    "decimal": ("MARK", "The decimal mark, . or , if the numbers are ambiguous."),
    "sheet": ("NAME", "The workbook's sheet."),
    "encoding": ("NAME", "A text file's encoding, as a Python codec name. Default: detected."),
}
_COLUMN_LIST_OPTIONS = {
    "config": "The components, comma-separated. Default: all other columns that vary.",
    "state": "What agents observed before choosing. Tests condition on these columns.",
    "outcome": "State columns to use as the targets, in place of a reward.",
    "episode": "The columns that identify an episode or a run.",
    "probabilities": "Each action's probability, like 'p_*' for p_left and p_right.",
    "ignore": "Columns to ignore.",
    "ordered": "Ordered components. For text values, give the order: size=low:mid:high.",
    "nominal": "Components whose values are unordered labels.",
    "circular": "Components that wrap around, preferably with their range: pan=0:360.",
}


def _make_parameter(
    name: str, value_type: Any, help_text: str, **option_keywords: Any
) -> inspect.Parameter:
    option = typer.Option(help=help_text, rich_help_panel="Reading the log", **option_keywords)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[value_type, option]
    )


_FLAGS = [
    _make_parameter("cumulative", bool | None, "Whether the reward is a running total."),
    *(
        _make_parameter(name, str | None, text, metavar=value)
        for name, (value, text) in _SINGLE_VALUE_OPTIONS.items()
    ),
    *(
        _make_parameter(name, list[str] | None, text, metavar="COLS")
        for name, text in _COLUMN_LIST_OPTIONS.items()
    ),
]


def resolve_log_source(path: Path) -> Any:
    """Return `path`, or a saved run's Log, which has the probabilities that log.parquet lacks."""
    if not (path / "manifest.json").is_file():
        return path
    import scenarios

    return scenarios.load(path).log


def with_log_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags to `command`, and pass those that are set as its `read_options` argument."""

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        flag_values = {flag.name: arguments.pop(flag.name) for flag in _FLAGS}
        reading = {
            name: ",".join(value) if isinstance(value, list | tuple) else value
            for name, value in flag_values.items()
            if value not in (None, [], ())
        }
        command(read_options=reading, **arguments)

    command_parameters = [
        parameter
        for parameter in inspect.signature(command).parameters.values()
        if parameter.name != "read_options"
    ]
    wrapper.__signature__ = inspect.Signature(command_parameters + _FLAGS)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {
        parameter.name: parameter.annotation for parameter in command_parameters + _FLAGS
    }
    return wrapper
