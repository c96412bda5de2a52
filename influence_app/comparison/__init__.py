"""Comparison of the dependency measures, their combinations and the calibrated test."""

from influence_app.comparison.agreement import Agreement, compare_log
from influence_app.comparison.rates import Rates, compare_scenario

__all__ = ["Agreement", "Rates", "compare_log", "compare_scenario"]
