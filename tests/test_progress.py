import io
import sys
import time

import pytest

from influence import progress
from influence.parallel import thread_map
from influence.progress import show_progress, track_items, track_phase


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def shorten_intervals(monkeypatch):
    monkeypatch.setattr(progress, "_REFRESH_SECONDS", 0.001)
    monkeypatch.setattr(progress, "_LINE_INTERVAL_SECONDS", 0)


def wait_until_written(stream, text, timeout=30):
    deadline = time.monotonic() + timeout
    while text not in stream.getvalue():
        assert time.monotonic() < deadline, stream.getvalue()
        time.sleep(0.001)


def test_nested_phases_are_plain_lines_in_a_file(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
    with show_progress(delay=0), track_phase("Detecting"):
        for index in track_items(range(4), "Testing"):
            wait_until_written(stream, f"Detecting > Testing {25 * index}% (")
    assert "\x1b" not in stream.getvalue()
    assert not capsys.readouterr().out


def test_a_terminal_shows_literal_text_and_is_restored_after_an_error(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", stream := Terminal())

    @track_phase("[bold]log.csv")
    def raise_when_displayed():
        wait_until_written(stream, "[bold]log.csv")
        raise KeyError

    with show_progress(delay=0):
        with pytest.raises(KeyError):
            raise_when_displayed()
        assert "\x1b[?25h" in stream.getvalue()  # the cursor is visible again
        assert sys.stderr is stream


def test_thread_map_advances_its_phase(monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())

    def negate_item(item):
        if item == 3:
            wait_until_written(stream, "Negating 75%")
        return -item

    with show_progress(delay=0):
        assert thread_map(negate_item, range(4), description="Negating") == [0, -1, -2, -3]


def test_short_phases_and_library_calls_print_nothing(capsys):
    with show_progress(delay=60), track_phase("Short"):
        time.sleep(0.02)
    with track_phase("Outside show_progress"):
        time.sleep(0.02)
    assert capsys.readouterr() == ("", "")
