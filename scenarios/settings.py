"""The settings that all scenarios share, and those of the robots."""

from learners.controller.settings import Settings
from learners.strict_settings import define_setting, read_settings

__all__ = ["RobotSettings", "Settings", "read_settings"]


class RobotSettings(Settings):
    bystanders: int = define_setting(0, "further robots without any influence", ge=0, le=1000)
