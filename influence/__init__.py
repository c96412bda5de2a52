"""Detect which agent's configuration influences which agent's reward."""

from typing import TYPE_CHECKING

from influence.detection import detect
from influence.errors import InputError
from influence.graph import Edge, InfluenceGraph, Interaction, Undecided
from influence.lazy_imports import define_lazy_attributes
from influence.log import AgentLog, Choices, Component, Log
from influence.sources import read_log

if TYPE_CHECKING:
    from influence.detectors.monitor import Monitor

__all__ = [
    "AgentLog",
    "Choices",
    "Component",
    "Edge",
    "InfluenceGraph",
    "InputError",
    "Interaction",
    "Log",
    "Monitor",
    "Undecided",
    "detect",
    "read_log",
]

# The monitor imports numba, which is slow to load.
__getattr__, __dir__ = define_lazy_attributes(__name__, {"detectors.monitor": ["Monitor"]})
