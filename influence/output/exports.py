"""Export of a graph to JSON, GraphML or CSV, and checks on output paths."""

import io
import json
import os
import re
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from influence.errors import InputError, get_entry
from influence.graph import InfluenceGraph

if TYPE_CHECKING:
    import pandas as pd

_SIGNATURE_SEARCH_BYTES = 2048
_INVALID_XML_CHARACTERS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def format_csv(frame: pd.DataFrame) -> str:
    """Return `frame` as CSV, with an apostrophe before text that a spreadsheet would evaluate."""

    def escape_formula(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and re.match(r"\s*[-+=@]|[\t\r]", cell)
        return f"'{cell}" if is_formula else cell

    cells = frame.astype(object).map(escape_formula).rename(columns=escape_formula)
    return cells.to_csv(index=False, lineterminator="\r\n")


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to a temporary file, sync it, and rename it to `path`."""
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _format_json(graph: InfluenceGraph) -> str:
    def to_builtin(value: Any) -> Any:
        return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)

    finite = json.loads(
        json.dumps(graph.to_dict(), default=to_builtin), parse_constant=lambda _: None
    )
    return json.dumps(finite, indent=2, ensure_ascii=False) + "\n"


def _format_graphml(graph: InfluenceGraph) -> str:
    import networkx as nx

    network = nx.MultiDiGraph(id="mutual-influence")
    network.add_nodes_from(graph.agents)
    for index, (source, target, data) in enumerate(graph.to_networkx().edges(data=True)):
        network.add_edge(source, target, f"e{index}", **data)  # GraphML needs unique ids
    file = io.BytesIO()
    nx.write_graphml_xml(network, file, named_key_ids=True)
    text = file.getvalue().decode()
    # NetworkX writes True and False, but XML Schema allows only lower case.
    for key in re.findall(r'<key id="(\w+)"[^>]* attr.type="boolean"', text):
        text = re.sub(rf'(?<=<data key="{key}">)\w+', lambda match: match[0].lower(), text)
    return _INVALID_XML_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)


class _Format(NamedTuple):
    """A serializer, and a regular expression that matches the start of its output."""

    serialize: Callable[[InfluenceGraph], str]
    signature: bytes


_FORMATS = {
    ".json": _Format(_format_json, rb'{\s*"kind": "mutual-influence graph"'),
    ".graphml": _Format(_format_graphml, rb"<\?xml.*mutual-influence"),
    ".csv": _Format(lambda graph: format_csv(graph.to_frame()), rb"source,component,target,lag,"),
}


def check_destination(path: Path) -> None:
    """Raise InputError if `path` is a directory or its parent directory does not exist."""
    if not path.parent.is_dir() or path.is_dir():
        raise InputError(f"{path} cannot be written. Specify a file in an existing directory.")


def check_replaceable(path: Path, signature: bytes, description: str) -> None:
    """Raise InputError if `path` exists and its content does not start with `signature`."""
    check_destination(path)
    if path.exists() and not (path.is_file() and _starts_with(path, signature)):
        raise InputError(
            f"{path} exists and is not {description}. Move it, or specify another file."
        )


def _starts_with(path: Path, signature: bytes) -> bool:
    with path.open("rb") as file:
        return bool(re.match(signature, file.read(_SIGNATURE_SEARCH_BYTES), re.DOTALL))


def check_graph_path(path: Path) -> None:
    """Raise InputError unless `path` is new, an empty file or a saved graph of its format."""
    check_replaceable(path, rb"\Z|" + _get_format(path).signature, "a saved graph")


def _get_format(path: Path) -> _Format:
    return get_entry("file ending", path.suffix.lower(), _FORMATS)


def save_graph(graph: InfluenceGraph, path: Path) -> None:
    check_graph_path(path)
    write_atomically(path, _get_format(path).serialize(graph).encode())
