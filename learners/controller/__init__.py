"""Run learners on any system: selection, updates, the history, detection and adaptation."""

from learners.controller.controller import MultiAgentController

__all__ = ["MultiAgentController"]
