"""The data of a replay, which the HTML player and the GIF writer draw."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from influence.log import Name
from influence.pictures import style
from influence.pictures.arrows import Points
from influence_app.edge_histories import EdgeHistories, collect_pairs
from scenarios import ScenarioModel

MAX_ANIMATION_BYTES = 2_000_000  # for frames and geometries, before encoding
HIGHLIGHT_FRAMES = 6  # the duration of the highlight after an expansion or a merge

Indices = NDArray[np.int64]


class MarkStyle(NamedTuple):
    label: str
    colour: str
    size: float
    dashed: bool = False


# Indexed by a pair's code in a frame, minus 1.
LINK_STYLES = (
    MarkStyle("adopted", style.BLUE, 1.0),
    MarkStyle("just adopted", style.GREEN, 2.0),
    MarkStyle("just removed", style.VERMILLION, 1.6, dashed=True),
    MarkStyle("detected, not adopted", "#555555", 0.7, dashed=True),
    MarkStyle("detected, not in the final graph", "#b8b8b8", 0.5),
)
ADOPTED, EXPANDED, MERGED, DETECTED, UNCONFIRMED = range(1, 6)


@dataclass
class Geometry:
    """The agent positions (NaN if absent) and each pair's arrow, between two scene changes."""

    positions: Points
    shafts: Points
    heads: Points


@dataclass
class Animation[G: Geometry]:
    """The frames of a replay.

    Attributes:
        kind: The `picture_kind` of the scenario, which selects the drawing functions.
        clip_length: The number of consecutive steps in a clip.
        names: The agent names.
        corners: The lower and upper corner of the visible area.
        steps: The step of each frame.
        captions: The caption of each frame.
        geometries: One geometry per period between scene changes.
        geometry_indices: The index into `geometries` of each frame.
        links: Per frame and pair: 0, or 1 plus the index into LINK_STYLES.
    """

    kind: ClassVar[str]
    clip_length: ClassVar[int] = 1

    names: list[str]
    corners: Points
    steps: Indices
    captions: list[str]
    geometries: Sequence[G]
    geometry_indices: list[int]
    links: NDArray[np.uint8]

    def list_used_styles(self) -> list[MarkStyle]:
        """Return the LINK_STYLES that occur in some frame, for a legend."""
        return [LINK_STYLES[code - 1] for code in np.unique(self.links) if code]

    def to_player_fields(self) -> dict[str, Any]:
        """Return the fields in the layout that replay.js expects."""
        return vars(self) | {"kind": self.kind}


def select_steps(model: ScenarioModel, clip_count: int, clip_length: int) -> Indices:
    """Return the steps of clips at the start, the end, the events, and at regular intervals."""
    if model.step_index <= clip_count * clip_length:
        return np.arange(model.step_index)
    last_start = model.step_index - clip_length
    events = [*model.change_steps(), *(event["step"] for event in model.controller.pool.events)]
    events += model.controller.scheduler.detection_steps.values()
    starts = np.setdiff1d([step for step in events if step < last_start], [0])
    if len(starts) > (max_event_clips := (clip_count - 2) * 3 // 4):
        starts = starts[np.linspace(0, len(starts) - 1, max_event_clips, dtype=int)]
    regular_starts = np.linspace(0, last_start, max(2, clip_count - len(starts)), dtype=int)
    return np.unique(np.append(starts, regular_starts)[:, None] + np.arange(clip_length)).astype(
        np.int64
    )


def list_replay_pairs(histories: EdgeHistories) -> list[tuple[Name, Name]]:
    """Return the (source, target) pairs that were ever detected or adopted."""
    keys = (*histories.last_events, *histories.detection_steps, *histories.final)
    return list(dict.fromkeys((source, target) for source, _, target in keys))


def compute_link_codes(
    histories: EdgeHistories, steps: Indices
) -> tuple[Indices, NDArray[np.uint8]]:
    """Return the agent indices of `list_replay_pairs`, and each pair's code per frame."""

    def find_frame(step: int) -> int:
        return min(int(np.searchsorted(steps, step)), len(steps) - 1)

    run, pairs = histories.run, list_replay_pairs(histories)
    codes = np.zeros((len(steps), len(pairs)), np.uint8)
    columns, final_pairs = dict(zip(pairs, codes.T, strict=True)), collect_pairs(histories.final)
    detection_steps = dict.fromkeys(histories.final, run.steps) | histories.detection_steps
    for (source, _, target), step in detection_steps.items():
        code = DETECTED if (source, target) in final_pairs else UNCONFIRMED
        columns[source, target][find_frame(step) :] = code
    events = defaultdict(list)
    for event in run.events:
        events[event["source"], event["target"]].append(event)
    for pair, pair_events in events.items():
        column, detection_codes, adopted_count = columns[pair], columns[pair].copy(), 0
        for event in pair_events:
            frame, is_expansion = find_frame(event["step"]), event["kind"] == "expand"
            adopted_count += 1 if is_expansion else -1
            column[frame:] = ADOPTED if adopted_count else detection_codes[frame:]
            # The last frame has no highlight, so that it shows the same state as the tables.
            highlight_end = min(frame + HIGHLIGHT_FRAMES, len(steps) - 1)
            column[frame:highlight_end] = EXPANDED if is_expansion else MERGED
    indices = run.controller.pool.indices
    endpoints = [(indices[source], indices[target]) for source, target in pairs]
    return np.array(endpoints, np.int64).reshape(-1, 2), codes
