"""The planner's counters, and how they divide a run into blocks of steps.

Intervals are fractions of the age: the number of steps since the last large change.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from learners.coordination.variables import Floats, Integers

SAMPLE_INTERVAL, SPARSE_SAMPLE_INTERVAL = 1 / 100, 1 / 400
SLOWDOWN_AGE, MAX_SLOWDOWN, MAX_AGE = 300, 3.0, 100_000
VISIT_FRACTION = 0.4  # a sampled deviation lasts for this fraction of its earlier visits
DURATION_BASE = 3  # durations are its powers, so that an interval has few blocks

TIMERS = np.dtype(
    [
        (name, "i8")
        for name in ("age", "next_update", "next_refit", "next_check", "greedy_steps", "is_sampled")
    ]
)
AGENT = np.dtype(
    [
        ("is_controlled", "?"),
        ("is_present", "?"),
        ("has_absence", "?"),
        ("observation_capacity", "i8"),
        ("greedy_action", "i8"),
        ("pending_random_steps", "f8"),  # the number of random steps that it still has to take
        ("sampled_action", "i8"),
        ("sampled_steps", "i8"),  # the number of steps for which it still takes that action
    ]
)


class Block(NamedTuple):
    """For `step_count` steps, agents take `actions`, or draw from their `distributions`."""

    step_count: int
    actions: Integers
    distributions: Mapping[int, Floats]


def schedule_event(
    timers: Any, interval: float, min_steps: int = 1, max_steps: float = math.inf
) -> int:
    """Return the age at which an event with this `interval` is next due."""
    age = int(timers["age"])
    return age + int(min(max_steps, max(min_steps, interval * min(age, MAX_AGE))))


def compute_slowdown(timers: Any) -> float:
    """Return the factor by which samples and updates become rarer as small tables converge."""
    return min(MAX_SLOWDOWN, max(1.0, math.sqrt(timers["age"] / SLOWDOWN_AGE)))


def count_interval_steps(timers: Any, is_sparse: bool, slowdown: float) -> int:
    """Return the number of steps until the next sample."""
    fraction = SPARSE_SAMPLE_INTERVAL if is_sparse else SAMPLE_INTERVAL * slowdown
    return 1 + int(min(int(timers["age"]), MAX_AGE) * fraction)


def count_sampled_steps(visit_counts: Floats) -> Floats:
    """Return how long to keep sampled actions. A rarely visited cell needs few more steps."""
    exponents = np.log1p(VISIT_FRACTION * visit_counts) / math.log(DURATION_BASE)
    return DURATION_BASE ** exponents.round()


def continue_interval(timers: Any, agents: Any) -> Block:
    """Return the block that lasts until the next agent returns to its greedy action."""
    is_sampled = agents["sampled_steps"] > 0
    step_count = int(agents["sampled_steps"].min(where=is_sampled, initial=timers["greedy_steps"]))
    agents["sampled_steps"] -= step_count
    timers["greedy_steps"] -= step_count
    timers["is_sampled"] = is_sampled.any()
    actions = np.where(is_sampled, agents["sampled_action"], agents["greedy_action"])
    return Block(step_count, actions, {})
