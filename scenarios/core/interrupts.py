"""Delay Ctrl-C and termination signals until a step is complete, so that a run stays valid."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

TERMINATION_SIGNALS = [s for s in signal.Signals if s.name in ("SIGTERM", "SIGHUP")]


@contextmanager
def defer_interrupts() -> Iterator[threading.Event]:
    """Delay each signal whose handler raises KeyboardInterrupt. A second Ctrl-C is not delayed.

    Yields:
        An event that such a signal sets.

    Raises:
        KeyboardInterrupt: On exit, if the event is set.
    """
    is_requested, is_terminating = threading.Event(), False
    signals = [
        number
        for number in (signal.SIGINT, *TERMINATION_SIGNALS)
        if threading.current_thread() is threading.main_thread()
        and signal.getsignal(number) is signal.default_int_handler
    ]

    def record_signal(number: int, frame: object) -> None:
        nonlocal is_terminating
        is_requested.set()
        if number == signal.SIGINT:
            signal.signal(number, signal.default_int_handler)
        else:
            is_terminating = True

    for number in signals:
        signal.signal(number, record_signal)
    try:
        yield is_requested
    finally:
        for number in signals:
            # Shells and schedulers repeat a termination signal, which must not abort the save.
            is_ignored = is_terminating and number != signal.SIGINT
            signal.signal(number, signal.SIG_IGN if is_ignored else signal.default_int_handler)
    if is_requested.is_set():
        raise KeyboardInterrupt


@contextmanager
def interrupt_on_termination() -> Iterator[None]:
    """Let SIGTERM and SIGHUP raise KeyboardInterrupt, unless they are ignored, as under nohup."""
    signals = [
        number
        for number in TERMINATION_SIGNALS
        if threading.current_thread() is threading.main_thread()
        and signal.getsignal(number) == signal.SIG_DFL
    ]
    for number in signals:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in signals:
            signal.signal(number, signal.SIG_DFL)
