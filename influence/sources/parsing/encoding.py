"""Provide a text file of any encoding as UTF-8, the only encoding that DuckDB reads in full."""

import gzip
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import chardet

from influence.errors import InputError

_SAMPLE_BYTES = 2**24
# A log has too little text to distinguish the code pages that share an alphabet.
_CANDIDATES = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1252 cp1251"


def open_file(path: Path, mode: str, encoding: str | None = None) -> IO[Any]:
    """Open `path`, and decompress it if its name ends in `.gz`."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, mode, encoding=encoding)


@contextmanager
def open_as_utf8(path: Path, encoding: str | None) -> Iterator[tuple[Path, str]]:
    """Yield the path of a UTF-8 version of `path`, and the encoding of the original."""
    try:
        if encoding is None:
            with open_file(path, "rb") as file:
                encoding = chardet.detect(
                    file.read(_SAMPLE_BYTES),
                    max_bytes=_SAMPLE_BYTES,
                    include_encodings=_CANDIDATES.split(),
                    compat_names=False,
                )["encoding"]
        if encoding is None:
            raise InputError(f"{path} cannot be read as text. Save it as CSV, or give --encoding.")
        if encoding in ("ascii", "utf-8"):
            yield path, encoding
            return
        with tempfile.TemporaryDirectory() as directory:
            copy = Path(directory, "decoded")
            with _open_text(path, encoding) as source, copy.open("w", encoding="utf-8") as target:
                shutil.copyfileobj(source, target)
            yield copy, encoding
    except UnicodeError as error:
        raise InputError(
            f"{path} cannot be read as text: {error}. Name its encoding, like --encoding cp1250."
        ) from error
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {error}. Write it again.") from error


def _open_text(path: Path, encoding: str) -> IO[str]:
    try:
        return open_file(path, "rt", encoding)
    except LookupError as error:
        raise InputError(
            f"--encoding is {encoding!r}. Give a Python codec name, like cp1252 or utf-16."
        ) from error
