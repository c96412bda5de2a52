"""Directories that hold a JSON manifest, arrays and tables, with a digest of each file."""

import hashlib
import json
import zipfile
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.errors import InputError

MANIFEST_FILE, ARRAYS_FILE = "manifest.json", "state.npz"
LIBRARIES = ("mutual-influence", "mesa", "numba", "numpy", "scipy")


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_arrays(arrays: Mapping[str, NDArray[Any]], directory: Path) -> None:
    """As `np.savez_compressed`, whose fixed compression level is slow."""
    path = directory / ARRAYS_FILE
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)


def read_arrays(directory: Path) -> dict[str, NDArray[Any]]:
    """Return what `write_arrays` wrote."""
    with np.load(directory / ARRAYS_FILE, allow_pickle=False) as file:
        return dict(file)


def write_manifest(directory: Path, format_version: int, fields: Mapping[str, Any]) -> None:
    """Write `fields`, the library versions, and the digests of the files that exist so far."""
    manifest = {
        "format": format_version,
        "libraries": {name: version(name) for name in LIBRARIES},
        **fields,
        "files": {path.name: _hash_file(path) for path in sorted(directory.iterdir())},
    }
    text = json.dumps(manifest, indent=1, default=lambda value: value.tolist())
    (directory / MANIFEST_FILE).write_text(text, encoding="utf-8")


def read_manifest(directory: Path, max_format_version: int) -> Any:
    """Return the manifest, or raise an InputError that names a missing or damaged file."""
    if not (directory / MANIFEST_FILE).is_file():
        raise InputError(
            f"{directory} has no {MANIFEST_FILE}. Give a directory that `--out` or save() created."
        )
    remedy = "Copy the directory again from its source, or repeat the run."
    try:
        manifest = json.loads((directory / MANIFEST_FILE).read_bytes())
        if manifest["format"] > max_format_version:
            raise InputError(
                f"{directory} has format {manifest['format']}, and this release reads up to "
                f"{max_format_version}. Upgrade mutual-influence."
            )
        digests = manifest["files"].items()
    except InputError:
        raise
    except ValueError, LookupError, TypeError, AttributeError:
        raise InputError(f"{directory / MANIFEST_FILE} is damaged. {remedy}") from None
    for name, digest in digests:
        path = directory / Path(name).name
        if not path.is_file() or _hash_file(path) != digest:
            raise InputError(f"{path} is missing, truncated or altered. {remedy}")
    return manifest
