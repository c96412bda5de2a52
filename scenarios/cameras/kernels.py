"""The kernels that advance the camera simulation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.compiled import kernel
from learners.controller.arrays import ControllerArrays
from learners.controller.q_kernels import select_actions, update_learners
from learners.controller.tile_kernels import TileArrays, select_points, update_tile_learners
from learners.rng import draw_uniform
from scenarios.cameras.layout import compute_view_masks

GOALS = ("reconstruction", "coverage", "novelty")
RECONSTRUCTION, COVERAGE, NOVELTY = range(3)

LANE_WORD = np.dtype(
    [
        ("targets", "u8"),
        ("seen_earlier", "u8"),  # targets that a camera saw in an earlier step
        ("seen", "u8"),
        ("seen_twice", "u8"),
        ("rng_state", "u8"),
        ("rate", "f8"),
        ("is_entry", "?"),
    ],
    align=True,
)
# One camera's view of one word. The slots of a word form a circular list through `next_on_word`.
SLOT = np.dtype([("word", "u8"), ("in_view", "u8"), ("next_on_word", "i8")])


@kernel(_nrt=False)
def _count_bits(bits: np.uint64) -> int:
    """Return the number of set bits. LLVM compiles this loop to one instruction."""
    count = 0
    while bits:
        bits &= bits - np.uint64(1)
        count += 1
    return count


@kernel(_nrt=False)
def _move_targets(words: NDArray[np.void]) -> None:
    """Shift every target forward by one cell, and sample a new target at each lane's entry."""
    low_bit, top_shift = np.uint64(1), np.uint64(63)
    carried_target = carried_seen_earlier = np.uint64(0)
    for index in range(len(words)):
        word = words[index]
        if word.is_entry:
            word.rng_state, sample = draw_uniform(word.rng_state)
            carried_target, carried_seen_earlier = np.uint64(sample < word.rate), np.uint64(0)
        targets, seen_earlier = word.targets, word.seen_earlier | word.seen
        word.targets = targets << low_bit | carried_target
        word.seen_earlier = seen_earlier << low_bit | carried_seen_earlier
        carried_target, carried_seen_earlier = targets >> top_shift, seen_earlier >> top_shift
        word.seen = word.seen_twice = 0


@kernel(lazy=True, _nrt=False)
def _split_rewards(goal: int, words: Any, slots: Any, slot_bounds: Any, agent_states: Any) -> None:
    """Divide a reward of 1 per target among its viewers. For novelty, only new targets count."""
    for camera in range(len(agent_states)):
        agent_states[camera].reward = 0.0
        for index in range(slot_bounds[camera], slot_bounds[camera + 1]):
            slot = slots[index]
            word = words[slot.word]
            rewarded = slot.in_view & ~word.seen_earlier if goal == NOVELTY else slot.in_view
            agent_states[camera].reward += _count_bits(rewarded & ~word.seen_twice)
            shared_targets = rewarded & word.seen_twice
            while shared_targets:
                target = shared_targets & (~shared_targets + np.uint64(1))
                shared_targets ^= target
                viewer_count, other_slot = 1, slot.next_on_word
                while other_slot != index:
                    viewer_count += slots[other_slot].in_view & target != 0
                    other_slot = slots[other_slot].next_on_word
                agent_states[camera].reward += 1 / viewer_count


@kernel(_nrt=False)
def advance_cameras(simulation: Any, agent_states: Any) -> None:
    """Move the targets, compute each camera's view, and write the rewards to `agent_states`."""
    goal, words, slots, slot_bounds, masks = simulation
    _move_targets(words)
    for camera in range(len(agent_states)):
        view = masks[agent_states[camera].configuration]
        for index in range(slot_bounds[camera], slot_bounds[camera + 1]):
            slot = slots[index]
            word = words[slot.word]
            slot.in_view = (
                view[index] & word.targets if agent_states[camera].present else np.uint64(0)
            )
            word.seen_twice |= word.seen & slot.in_view
            word.seen |= slot.in_view
    if goal != RECONSTRUCTION:
        _split_rewards(goal, words, slots, slot_bounds, agent_states)
        return
    for camera in range(len(agent_states)):
        shared_count = 0
        for index in range(slot_bounds[camera], slot_bounds[camera + 1]):
            shared_count += _count_bits(slots[index].in_view & words[slots[index].word].seen_twice)
        agent_states[camera].reward = shared_count


@kernel(_nrt=False)
def run_camera_steps(simulation: Any, arrays: ControllerArrays, start: int, stop: int) -> None:
    """Take the steps from `start` to `stop`, for Q-learners."""
    for step_index in range(start, stop):
        select_actions(arrays)
        advance_cameras(simulation, arrays.agent_states)
        update_learners(arrays, step_index)


@kernel(_nrt=False)
def update_continuous_masks(geometry: Any, points: Any, masks: Any) -> None:
    """Compute the views of `points` in the unit cube. Unlike a grid's, they are not tabulated."""
    sight_lines, sight_line_bounds, optics, ranges, configurations = geometry
    for camera in range(len(points)):
        for axis in range(ranges.shape[1]):
            low, high = ranges[0, axis], ranges[1, axis]
            configurations[camera, axis] = low + points[camera, axis] * (high - low)
    compute_view_masks(sight_lines, sight_line_bounds, optics, configurations, masks[0])


@kernel(_nrt=False)
def run_continuous_steps(
    simulation: Any,
    geometry: Any,
    arrays: ControllerArrays,
    tiles: TileArrays,
    start: int,
    stop: int,
) -> None:
    """Take the steps from `start` to `stop`, for tile-coding learners."""
    for step_index in range(start, stop):
        select_points(arrays, tiles)
        update_continuous_masks(geometry, tiles.points, simulation[-1])
        advance_cameras(simulation, arrays.agent_states)
        update_tile_learners(arrays, tiles, step_index)
