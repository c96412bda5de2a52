"""The description of a chart, which assets/charts.js draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Series:
    """The points of one legend entry. `low` and `high` are the bounds of a 95% interval."""

    label: str
    x: ArrayLike
    y: ArrayLike
    low: ArrayLike | None = None
    high: ArrayLike | None = None
    style: Literal["line", "markers", "line+markers"] = "line"
    emphasised: bool = False


@dataclass(frozen=True)
class Chart:
    """A chart. Its title and axis labels are also its text alternative, with a table of values.

    Attributes:
        x_ticks: Labels by x value, in place of the automatic ticks.
        y_includes: Values that the y-axis covers, besides the data.
        y_percent: Whether y values are fractions, shown as percentages.
        x_markers: Vertical lines, as (label, x values).
    """

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    x_scale: Literal["linear", "log"] = "linear"
    y_scale: Literal["linear", "log"] = "linear"
    x_ticks: Sequence[tuple[float, str]] = ()
    y_includes: Sequence[float] = ()
    y_percent: bool = False
    x_markers: Sequence[tuple[str, Sequence[float]]] = ()
