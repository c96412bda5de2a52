"""Colours and layout helpers for all plots. Matplotlib's rcParams are never modified."""

from collections.abc import Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, VERMILLION = "#0072b2", "#e69f00", "#009e73", "#d55e00"
PURPLE, SKY, YELLOW = "#cc79a7", "#56b4e9", "#f0e442"
INK, GREY, PALE = "#222222", "#767676", "#e6e6e6"
COLOURS = (BLUE, ORANGE, GREEN, VERMILLION, PURPLE, SKY, INK, GREY)
MARKERS = "os^DvPX*"
LINE_STYLES = ("-", "--", "-.", ":")

Size = tuple[float, float]


def get_series_style(index: int, *, markers: bool = False) -> dict[str, Any]:
    """Return `ax.plot` keywords for series `index`, distinguishable also in greyscale."""
    colour = COLOURS[index % len(COLOURS)]
    if not markers:
        return {
            "color": colour,
            "linestyle": LINE_STYLES[(index + index // len(COLOURS)) % len(LINE_STYLES)],
        }
    marker, line_style = (
        MARKERS[index % len(MARKERS)],
        LINE_STYLES[index // len(COLOURS) % len(LINE_STYLES)],
    )
    return {"color": colour, "linestyle": line_style, "marker": marker, "markersize": 4}


def truncate_text(text: object, max_length: int = 28) -> str:
    """Escape unprintable characters and elide the middle, since names often differ at the end."""
    printable = "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))
    return (
        printable
        if len(printable) <= max_length
        else f"{printable[: max_length // 2]}…{printable[1 - max_length // 2 :]}"
    )


def format_label(text: object, max_length: int = 28) -> str:
    """Truncate user text for a label, and escape the dollar signs that would start mathtext."""
    return truncate_text(text, max_length).replace("$", r"\$")


def create_figure(size: Size = (7, 4.2), *, use_pyplot: bool = False) -> Figure:
    """Create a figure. `use_pyplot` registers it with pyplot, for notebooks and `plt.show`."""
    if not use_pyplot:
        return Figure(figsize=size, layout="constrained")
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained")


def split_figure(figure: Figure, *widths: float) -> list[SubFigure]:
    """Split `figure` into columns with independent layouts, so that a legend affects only one."""
    grid = figure.add_gridspec(1, len(widths), width_ratios=widths)
    return [figure.add_subfigure(grid[column]) for column in range(len(widths))]


def ensure_axes(ax: Axes | None, size: Size = (7, 4.2)) -> Axes:
    """Return `ax`, or the axes of a new pyplot figure if `ax` is None."""
    return create_figure(size, use_pyplot=True).add_subplot() if ax is None else ax


def format_axes(ax: Axes, title: str = "", xlabel: str = "", ylabel: str = "") -> Axes:
    """Add a light grid, remove the top and right spines, and set the labels that are not empty."""
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color=PALE, linewidth=0.6)
    ax.set_axisbelow(True)
    ax.tick_params(labelsize=9)
    if title:
        ax.set_title(title, loc="left", fontsize=11)
    ax.set(xlabel=xlabel or ax.get_xlabel(), ylabel=ylabel or ax.get_ylabel())
    return ax


def add_legend_below(
    ax: Axes, handles: Sequence[Artist], *, offset: float = 36, columns: int = 3, title: str = ""
) -> None:
    """Add a legend `offset` points below the axes."""
    from matplotlib.transforms import ScaledTranslation

    transform = ax.transAxes + ScaledTranslation(0, -offset / 72, ax.figure.dpi_scale_trans)
    ax.legend(
        handles=handles,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=transform,
        ncols=columns,
        title=title or None,
        title_fontsize=8.5,
        fontsize=8.5,
        frameon=False,
        borderaxespad=0,
        columnspacing=1.4,
    )
