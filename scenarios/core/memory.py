"""Reject a run that cannot fit in memory, before it starts."""

import sys

import psutil

from influence.errors import InputError
from learners.controller.arrays import HISTORY_ENTRY
from learners.controller.factory import BANDIT_NAMES, EXPANDING_LEARNERS
from learners.controller.settings import Settings
from learners.coordination.sparse.random_steps import MAX_TABLE_CELLS
from learners.space import Space


def require_memory(byte_count: float, subject: str) -> None:
    """Raise an InputError that names `subject` unless `byte_count` bytes are available."""
    available = psutil.virtual_memory().available
    if sys.platform == "linux":
        process = psutil.Process()
        limit = process.rlimit(psutil.RLIMIT_AS)[0]
        if limit != psutil.RLIM_INFINITY:
            available = min(available, limit - process.memory_info().vms)
    if byte_count > available:
        raise InputError(
            f"{subject} would need about {byte_count / 1e9:,.1f} GB of memory, and "
            f"{available / 1e9:,.1f} GB are available. Ask for fewer steps or agents."
        )


def require_memory_for_run(settings: Settings, agent_count: int, space: Space) -> None:
    """Check for the history, its Log, and two copies of the tables at their largest."""
    bytes_per_step = 3 * HISTORY_ENTRY.itemsize + 16 * len(space.axes) * space.continuous
    if settings.learner in BANDIT_NAMES:
        bytes_per_step += 12 * space.action_count
    state_count = 1
    if settings.learner in EXPANDING_LEARNERS:
        state_count = settings.get_state_limit(agent_count * space.table_width)
    bytes_per_agent = settings.steps * bytes_per_step + 16 * state_count * space.table_width
    if settings.learner == "coordinated":
        bytes_per_agent += 128 * min(space.size**2, MAX_TABLE_CELLS)
    subject = f"A run of {agent_count:,} agents for {settings.steps:,} steps"
    require_memory(agent_count * bytes_per_agent, subject)
