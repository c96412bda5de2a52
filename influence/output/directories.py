"""Output directories that are created atomically and never replace existing content."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from influence.errors import InputError


def require_unused_directory(directory: Path) -> None:
    """Raise InputError unless `directory` is new or empty and can be created."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(
            f"The output directory {directory} is taken. Specify a new or empty directory."
        )
    if directory.resolve() == Path.cwd():
        raise InputError(
            f"The output directory {directory} is the working directory. Specify a subdirectory."
        )
    parent = next(ancestor for ancestor in directory.resolve().parents if ancestor.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(
            f"The output directory {directory} cannot be created in {parent}. Specify another path."
        )


@contextmanager
def create_output_directory(directory: Path) -> Iterator[Path]:
    """Yield a hidden temporary directory, and rename it to `directory` once it is synced."""
    require_unused_directory(directory)
    directory = directory.resolve()
    temporary_directory = directory.with_name(f".{directory.name}.{uuid.uuid4().hex[:8]}.partial")
    temporary_directory.mkdir(parents=True)
    try:
        yield temporary_directory
        for path in temporary_directory.rglob("*"):
            if path.is_file():
                with path.open("r+b") as file:
                    os.fsync(file.fileno())
        require_unused_directory(directory)
        if directory.exists():
            directory.rmdir()
        temporary_directory.rename(directory)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)
