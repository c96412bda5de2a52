"""Export of a figure to PNG, SVG or PDF."""

import io
import warnings
from os import PathLike
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from influence.errors import get_entry
from influence.output.exports import check_destination, write_atomically

# Dates are omitted, so that the output is reproducible byte for byte.
_METADATA: dict[str, dict[str, None]] = {
    ".png": {"Software": None},
    ".svg": dict.fromkeys(("Creator", "Date", "Format", "Type")),
    ".pdf": {"CreationDate": None},
}
_EXPORT_RC_PARAMS: Any = {"svg.fonttype": "none", "svg.hashsalt": "influence", "pdf.fonttype": 42}


def render_figure(
    picture: Figure | Axes, suffix: str, *, dpi: float = 150, crop: bool = True
) -> bytes:
    """Return the figure in the format of `suffix`. `crop` selects a tight bounding box."""
    metadata = get_entry("file ending", suffix.lower(), _METADATA)
    figure: Any = picture.figure.figure  # the axes may belong to a subfigure
    file = io.BytesIO()
    with matplotlib.rc_context(_EXPORT_RC_PARAMS), warnings.catch_warnings():
        if suffix.lower() == ".svg":  # the SVG viewer renders text with its own fonts
            warnings.filterwarnings("ignore", "Glyph .* missing")
        margins = "tight" if crop else figure.bbox_inches
        figure.savefig(file, format=suffix[1:], dpi=dpi, metadata=metadata, bbox_inches=margins)
    return file.getvalue()


def save(picture: Figure | Axes, path: str | PathLike[str], *, dpi: float = 150) -> Path:
    """Write a figure to a file, atomically.

    Args:
        picture: A figure, or axes whose entire figure is saved.
        path: The destination, with the suffix .png, .svg or .pdf.
        dpi: The resolution of raster output, in dots per inch.

    Returns:
        The path of the file.

    Raises:
        InputError: If the suffix is unknown or the directory does not exist.
    """
    path = Path(path)
    check_destination(path)
    write_atomically(path, render_figure(picture, path.suffix, dpi=dpi))
    return path
