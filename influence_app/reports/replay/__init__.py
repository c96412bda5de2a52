"""Replays of a run, for the report's player and for GIF export."""

from collections.abc import Callable
from typing import Any

from influence.errors import InputError
from influence_app.edge_histories import EdgeHistories
from influence_app.reports.replay.animation import Animation
from influence_app.reports.replay.cameras import build_camera_animation
from influence_app.reports.replay.nodes import build_node_animation
from scenarios import ControllerRun, Run

MAX_REPLAY_AGENTS = 1000
# Functions of (model, histories, max_frames), by the model's `picture_kind`.
_BUILDERS: dict[str | None, Callable[[Any, EdgeHistories, int], Animation]] = {
    "cameras": build_camera_animation,
    "web": build_node_animation,
}


def get_rejection_reason(run: ControllerRun) -> str | None:
    """Return the reason why `run` has no replay, or None if it has one."""
    if not isinstance(run, Run) or run.model.picture_kind not in _BUILDERS:
        return f"Replays show cameras or web nodes, and {run.name} has neither."
    if len(run.model.all_agents) > MAX_REPLAY_AGENTS:
        return f"Replays show up to {MAX_REPLAY_AGENTS:,} agents, and this run has more."
    return None if run.steps else "This run has no steps to replay."


def build_animation(run: Any, max_frames: int) -> Animation:
    """Return up to `max_frames` frames of `run`; fewer if they would exceed the size limit."""
    if reason := get_rejection_reason(run):
        raise InputError(f"{reason} Remove --gif.")
    return _BUILDERS[run.model.picture_kind](run.model, EdgeHistories(run), max_frames)
