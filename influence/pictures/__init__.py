"""Plots of graphs. Each function draws on `ax` and returns it; `save` writes PNG, SVG or PDF."""

from typing import TYPE_CHECKING

from influence.lazy_imports import define_lazy_attributes

if TYPE_CHECKING:
    from influence.pictures.evidence import plot_response, plot_why
    from influence.pictures.matrix import plot_matrix
    from influence.pictures.network import plot_network
    from influence.pictures.notional import plot_notional
    from influence.pictures.saving import save

__all__ = ["plot_matrix", "plot_network", "plot_notional", "plot_response", "plot_why", "save"]

# The explorer uses this package's layout, and needs neither matplotlib nor the detectors.
__getattr__, __dir__ = define_lazy_attributes(
    __name__,
    {
        "evidence": ["plot_response", "plot_why"],
        "matrix": ["plot_matrix"],
        "network": ["plot_network"],
        "notional": ["plot_notional"],
        "saving": ["save"],
    },
)
