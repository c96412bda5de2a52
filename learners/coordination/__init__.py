"""Joint action selection that samples the influence graph along with the reward tables."""

from learners.coordination.experience import Steps
from learners.coordination.planner import Planner
from learners.coordination.schedule import Block

__all__ = ["Block", "Planner", "Steps"]
