"""Terminal output. Results go to standard output, and everything else to standard error."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import typer

JsonFlag = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]


def _to_builtin(value: Any) -> Any:
    """Convert NumPy values to built-in types, and NaN and infinity to None, for JSON."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _to_builtin(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_builtin(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(result: dict[str, Any]) -> None:
    print(json.dumps(_to_builtin(result), indent=2, default=str))


def _format_cell(value: Any) -> str:
    value = _to_builtin(value)
    text = "" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def print_table(title: str, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Print a table. Markup in cells is not interpreted, and control characters are escaped."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = [Column(_format_cell(name), overflow="fold") for name in header]
    table = Table(*columns, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(_format_cell, row))
    console = Console(markup=False, emoji=False, highlight=False)
    console.print(title, style="bold")
    console.print(table)


@contextmanager
def track_command_phase(label: str) -> Iterator[Callable[[int, int], None]]:
    """Track a phase, and yield a callback that takes (completed, total)."""
    from influence.progress import track_phase

    with track_phase(label) as phase:
        yield phase.update
