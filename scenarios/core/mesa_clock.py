"""Keep Mesa's clock correct when steps are taken without `model.step()`.

Mesa drives `step` from an event list, and has no public way to move its clock, so all use of its
internals is here.
"""

from typing import Any

import mesa


def has_scheduled_events(model: Any) -> bool:
    """Return whether anything but the step itself is scheduled."""
    return len(model._event_list) > 1 or model._simulator is not None


def is_step_replaced(model: Any) -> bool:
    """Return whether `model.step` was assigned to. Mesa itself stores a wrapper there."""
    return getattr(model.step, "__module__", None) != mesa.Model.__module__


def advance_clock(model: Any, step_count: int) -> None:
    """Move the model's step counter, its time and its next step event."""
    model.steps += step_count
    model.time += step_count
    model._default_schedule._current_event.time += step_count
