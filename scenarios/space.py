"""The configurations of a scenario's agents."""

from learners.space import Axis, Space

__all__ = ["Axis", "Space"]
