"""Web nodes that choose their number of servers (Alberts and Gerostathopoulos, 2022)."""

from typing import TYPE_CHECKING

from influence.lazy_imports import define_lazy_attributes

if TYPE_CHECKING:
    from scenarios.web.agent import WebNode
    from scenarios.web.cluster import ClusterModel
    from scenarios.web.model import WebModel
    from scenarios.web.settings import ClusterSettings, WebSettings

__all__ = ["ClusterModel", "ClusterSettings", "WebModel", "WebNode", "WebSettings"]

__getattr__, __dir__ = define_lazy_attributes(
    __name__,
    {
        "agent": ["WebNode"],
        "cluster": ["ClusterModel"],
        "model": ["WebModel"],
        "settings": ["ClusterSettings", "WebSettings"],
    },
)
