"""Lay the learners out in the shared arrays that the kernels read."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.log import Name
from learners.bandits.state import BANDIT_STATE
from learners.controller.arrays import Records
from learners.controller.expansion import StateSpaces
from learners.q_learning import Q_STATE


def share_learner_states(learners: Mapping[int, Any], agent_count: int) -> tuple[Records, Records]:
    """Return all Q-learners' records and all bandits', of which the learners now hold views."""
    has_bandits = any(learner.family == "bandit" for learner in learners.values())
    records = {
        "q_learning": np.zeros(agent_count, Q_STATE),
        "bandit": np.zeros(agent_count * has_bandits, BANDIT_STATE),
    }
    for index, learner in learners.items():
        if learner.family:
            records[learner.family][index] = learner.learner_state[0]
            learner.learner_state = records[learner.family][index : index + 1]
    return records["q_learning"], records["bandit"]


def share_tables(learners: Mapping[int, Any], agent_states: Records) -> NDArray[np.float64]:
    """Return one buffer with the built-in learners' tables, of which they now hold views."""
    built_in = {index: learner for index, learner in learners.items() if learner.family}
    buffer, start = np.empty(sum(learner.table.size for learner in built_in.values())), 0
    for index, learner in built_in.items():
        agent, table = agent_states[index], learner.table
        agent["table_start"], agent["table_stop"] = start, start + table.size
        agent["table_width"] = table.shape[1]
        learner.table = buffer[start : start + table.size].reshape(table.shape)
        learner.table[:] = table
        start += table.size
    return buffer


def write_observed_components(
    agent_states: Records, indices: Mapping[Name, int], state_spaces: StateSpaces, name: Name
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Describe what an agent observes for `encode_state`, and return it as (sources, axes)."""
    agent, observed = agent_states[indices[name]], state_spaces.observed[name]
    agent["observed_count"] = len(observed)
    sources, axes = np.zeros((2, len(observed)), np.intp)
    for slot, (source, component) in enumerate(observed):
        space = state_spaces.spaces[source]
        sources[slot], axes[slot] = indices[source], space.names.index(component)
        agent["source_indices"][slot] = sources[slot]
        agent["source_strides"][slot] = math.prod(space.shape[axes[slot] + 1 :])
        agent["source_levels"][slot] = space.shape[axes[slot]]
    return sources, axes
