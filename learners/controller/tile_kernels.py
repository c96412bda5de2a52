"""One step of all agents, where every learner is a `TileLearner` with the same tiles."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from influence.compiled import kernel
from learners.controller.arrays import (
    MAX_OBSERVED_COMPONENTS,
    ControllerArrays,
    get_table,
    record_entries,
)
from learners.controller.pool import AgentPool
from learners.overrides import is_built_in
from learners.q_learning import Floats
from learners.tiles import TILING_COUNT, Indices, Lattice, TileLearner, choose_point, update_weights


class TileArrays(NamedTuple):
    """What these kernels need in addition to the `ControllerArrays` of the same chunk."""

    points: Floats
    point_history: NDArray[np.float64]  # shaped like `entries`, with a point per entry
    lattice: Lattice
    source_axes: Indices  # by agent and observed component, like `state_levels`
    state_levels: Indices
    # Scratch space:
    observed: Floats
    values: Floats
    cells: Indices  # the rows and columns of each agent's last choice


def can_use_tile_kernels(pool: AgentPool) -> bool:
    """Return whether these kernels do the same as the methods of all learners."""
    return len(set(pool.spaces.values())) == 1 and all(
        isinstance(learner, TileLearner)
        and is_built_in(learner, "choose", "update")
        and pool.spaces[name].continuous
        and np.array_equal(learner.lattice[0] - 1, pool.spaces[name].shape)
        and len(learner.state_levels) == len(pool.state_spaces.observed[name])
        for name, learner in pool.learners.items()
    )


def build_tile_arrays(pool: AgentPool) -> TileArrays:
    """Return the arrays for the chunk that has just begun."""
    shape = len(pool.names), MAX_OBSERVED_COMPONENTS
    source_axes, state_levels = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
    for name, learner in pool.learners.items():
        index, count = pool.indices[name], len(learner.state_levels)
        source_axes[index, :count] = pool.observed_axes[name][1]
        state_levels[index, :count] = learner.state_levels
    return TileArrays(
        pool.points,
        pool.history.get_optional_table("points", pool.points.shape),
        learner.lattice,
        source_axes,
        state_levels,
        observed=np.zeros(MAX_OBSERVED_COMPONENTS),
        values=np.zeros(len(learner.lattice[2])),
        cells=np.zeros((len(pool.names), 2, TILING_COUNT), np.int64),
    )


@kernel(_nrt=False)
def select_points(arrays: ControllerArrays, tiles: TileArrays) -> None:
    """Set the point of each agent that needs an action."""
    for index in arrays.order:
        agent = arrays.agent_states[index]
        if agent.needs_action:
            for slot in range(agent.observed_count):
                source = agent.source_indices[slot]
                tiles.observed[slot] = tiles.points[source, tiles.source_axes[index, slot]]
            choose_point(
                arrays.q_states[index : index + 1],
                get_table(arrays, index),
                tiles.lattice,
                tiles.observed,
                tiles.state_levels[index, : agent.observed_count],
                arrays.masks[index, :0],
                (tiles.values, tiles.cells[index], tiles.points[index]),
            )


@kernel(_nrt=False)
def update_tile_learners(arrays: ControllerArrays, tiles: TileArrays, step_index: int) -> None:
    """Pass each reward to its learner, and record the step."""
    for index in arrays.order:
        agent, states = arrays.agent_states[index], arrays.q_states[index : index + 1]
        if agent.has_reward and agent.needs_action:
            update_weights(states, get_table(arrays, index), tiles.cells[index], agent.reward)
    row = step_index - arrays.first_step
    record_entries(arrays.entries, row, arrays.agent_states, arrays.q_states)
    for index in range(len(tiles.points)):
        for axis in range(tiles.points.shape[1]):
            tiles.point_history[row, index, axis] = tiles.points[index, axis]
