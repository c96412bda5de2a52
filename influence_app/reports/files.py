"""Checks on a report's path. A report may replace an earlier report, but no other file."""

import os
from pathlib import Path

from influence.errors import InputError
from influence.explorer.page import SIGNATURE, Page
from influence.output.exports import check_replaceable, write_atomically


def check_report_path(path: Path) -> None:
    """Raise InputError unless `path` is writable, and either new or an earlier report."""
    check_replaceable(path, f"(<!doctype html>|GIF).*{SIGNATURE}".encode(), "a report")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"{path.parent} is read-only. Specify a file in another directory.")


def write_report(path: Path, content: bytes) -> Path:
    check_report_path(path)
    write_atomically(path, content)
    return path


def write_page(path: Path, page: Page) -> Path:
    return write_report(path, page.render_html().encode(errors="backslashreplace"))
