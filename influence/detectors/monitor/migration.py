"""Load a Monitor that release 0.1.0 pickled, whose classes and fields had other names."""

import sys
from typing import Any

from influence.detectors.monitor import buffer
from influence.detectors.monitor.sequential_tests import SequentialTestTable

_MONITOR_ATTRIBUTES = {
    "_members": "_agents",
    "_position": "_agent_indices",
    "_ledger": "_test_table",
    "_age": "_segment_offset",
}
_TABLE_ATTRIBUTES = {"views": "stratifications", "_batches": "_batch_count"}
_BUFFER_ATTRIBUTES = {
    "history": "max_lag",
    "done": "processed_end",
    "filled": "filled_end",
    "origin": "first_step",
    "cells": "records",
    "laws": "distributions",
    "ages": "segment_offsets",
    "forecast": "reward_statistics",
    "last_seen": "last_present_steps",
}


class Ledger:
    """Receives the attributes of a pickled instance of a renamed class."""


# pickle looks the old classes up by these module and attribute names.
sys.modules["influence.detectors.monitor.ledger"] = sys.modules[__name__]
vars(buffer).update(Member=Ledger, Buffer=Ledger)


def _copy_attributes(saved: Ledger, target: Any, new_names: dict[str, str]) -> Any:
    for saved_name, value in vars(saved).items():
        name = new_names.get(saved_name, saved_name)
        dtype = getattr(getattr(target, name), "dtype", None)
        # Record fields were renamed in place, so a view converts them.
        setattr(target, name, value.view(dtype) if dtype is not None and dtype.names else value)
    return target


def _convert_agent(saved: Any) -> buffer.MonitoredAgent:
    return buffer.MonitoredAgent(saved.name, saved.components, saved.labels)


def migrate_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return a pickled Monitor's attributes in their current form."""
    if "_ledger" not in state:
        return state
    state = {_MONITOR_ATTRIBUTES.get(name, name): value for name, value in state.items()}
    return state | {
        "_declared": {name: _convert_agent(agent) for name, agent in state["_declared"].items()},
        "_agents": [*map(_convert_agent, state["_agents"])],
        "_test_table": _copy_attributes(
            state["_test_table"], SequentialTestTable(), _TABLE_ATTRIBUTES
        ),
        "_buffer": _copy_attributes(state["_buffer"], buffer.StepBuffer(0), _BUFFER_ATTRIBUTES),
    }
