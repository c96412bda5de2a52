"""Progress of long computations: library code tracks phases, and `show_progress` displays them."""

import sys
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

_REFRESH_SECONDS = 0.2
_LINE_INTERVAL_SECONDS = 5.0
# After SIGHUP every write fails, and rich turns a broken pipe into SystemExit.
_CLOSED_STREAM_ERRORS = (OSError, SystemExit)

_lock = threading.RLock()
_active_phases: list[Phase] = []
_displays: list[_Display] = []


@dataclass(eq=False)
class Phase:
    """A running computation that has completed `completed` of `total` units, if that is known."""

    description: str
    total: float | None = None
    completed: float = 0
    start_time: float = field(default_factory=time.monotonic)

    def advance(self, count: float = 1) -> None:
        """Add `count` to the completed units. Any thread may call this."""
        with _lock:
            self.completed += count

    def update(self, completed: float, total: float) -> None:
        """Set the completed and the total number of units."""
        self.completed, self.total = completed, total

    def __str__(self) -> str:
        percentage = f" {self.completed / self.total:.0%}" if self.total else ""
        return f"{self.description}{percentage}"


@contextmanager
def track_phase(description: str, total: float | None = None) -> Iterator[Phase]:
    """Announce a phase for the duration of a `with` block or of a decorated function.

    Phases can be nested. Nothing is printed outside `show_progress`.

    Args:
        description: The text to display, such as "Reading the log".
        total: The number of units of work. Without it, only the elapsed time is displayed.

    Yields:
        The phase, whose `advance` and `update` methods record the completed units.
    """
    phase = Phase(description, total)
    with _lock:
        _active_phases.append(phase)
    try:
        yield phase
    finally:
        with _lock:
            _active_phases.remove(phase)
            if not _active_phases:  # the caller may print its results next
                for display in _displays:
                    display.erase_bars()


def track_items[T](items: Collection[T], description: str) -> Iterator[T]:
    """Iterate over `items` in a phase that advances after each item.

    Args:
        items: The items of a `for` loop.
        description: The text to display.

    Yields:
        Each item, in order.
    """
    with track_phase(description, len(items)) as phase:
        for item in items:
            yield item
            phase.advance()


class _Display:
    """Draws the active phases on standard error: as bars on a terminal, and otherwise as lines."""

    def __init__(self, delay: float) -> None:
        self._delay = delay
        self._stream = sys.stderr
        self._bars: Any = None
        self._next_line_time = 0.0

    def draw_phases(self) -> None:
        now = time.monotonic()
        with _lock, suppress(*_CLOSED_STREAM_ERRORS):
            phases = [phase for phase in _active_phases if now - phase.start_time >= self._delay]
            if not phases:
                self.erase_bars()
            elif self._stream.isatty():
                self._draw_bars(phases, now)
            elif now >= self._next_line_time:
                self._next_line_time = now + _LINE_INTERVAL_SECONDS
                text = " > ".join(map(str, phases))
                print(f"{text} ({now - phases[0].start_time:.0f} s)", file=self._stream, flush=True)

    def erase_bars(self) -> None:
        with _lock, suppress(*_CLOSED_STREAM_ERRORS):
            bars, self._bars = self._bars, None
            if bars:
                bars.stop()

    def _draw_bars(self, phases: list[Phase], now: float) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        table = Table.grid(padding=(0, 1))
        for phase in phases:
            bar = ProgressBar(phase.total or None, phase.completed, width=30)
            table.add_row(bar, f"{now - phase.start_time:3.0f} s", Text(str(phase)))
        if not self._bars:
            console = Console(file=self._stream)
            self._bars = Live(
                console=console, auto_refresh=False, transient=True, redirect_stdout=False
            )
            self._bars.start()
        self._bars.update(table, refresh=True)


@contextmanager
def show_progress(delay: float = 1.5) -> Iterator[None]:
    """Display the phases of all threads on standard error for the duration of a `with` block.

    A terminal shows bars that disappear at the end. Any other stream receives a line of text at
    most every 5 seconds.

    Args:
        delay: The number of seconds that a phase runs before it is displayed.

    Yields:
        None.
    """
    if _displays:  # an enclosing block already displays the phases
        yield
        return
    display, stopped = _Display(delay), threading.Event()

    def refresh_until_stopped() -> None:
        while not stopped.wait(_REFRESH_SECONDS):
            display.draw_phases()

    thread = threading.Thread(target=refresh_until_stopped, name="progress", daemon=True)
    _displays.append(display)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()
        _displays.remove(display)
        display.erase_bars()
