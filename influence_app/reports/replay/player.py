"""The replay in a report: the animation is embedded as JSON, and assets/replay.js draws it."""

import base64
from dataclasses import is_dataclass
from importlib.resources import files
from typing import Any

import numpy as np

from influence.explorer.charts import Chart
from influence.explorer.page import Page
from influence.pictures import style
from influence_app.edge_histories import EdgeHistories, get_event_key
from influence_app.reports.replay import build_animation
from influence_app.reports.replay.animation import LINK_STYLES, Animation
from influence_app.reports.replay.cameras import TARGET_STYLES
from influence_app.reports.replay.nodes import LOAD_COLOUR
from scenarios.pictures.scene import PILLAR_COLOUR, STREAM_COLOUR, VIEW_COLOUR

MAX_FRAMES = 480
EVENT_VERBS = {"expand": "adopted", "merge": "removed"}
COLOURS = {
    "ink": style.INK,
    "stream": STREAM_COLOUR,
    "pillar": PILLAR_COLOUR,
    "view": VIEW_COLOUR,
    "load": LOAD_COLOUR,
}


def _encode_value(value: Any) -> Any:
    """Convert `value` for JSON: small integer arrays to little-endian base64, and NaN to None."""
    if is_dataclass(value):
        return _encode_value(vars(value))
    if isinstance(value, dict):
        return {key: _encode_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_encode_value(item) for item in value]
    if not isinstance(value, np.ndarray):
        return value
    if value.itemsize > 2:
        return np.ma.masked_invalid(value.round(3)).tolist()
    content = value.astype(value.dtype.newbyteorder("<")).tobytes()
    return {"type": value.dtype.name, "base64": base64.b64encode(content).decode()}


def encode_animation(animation: Animation) -> dict[str, Any]:
    """Return the JSON-compatible data that replay.js draws."""
    return _encode_value(animation.to_player_fields())


def _format_events(histories: EdgeHistories) -> list[tuple[int, str]]:
    """Return (first step shown, description) for each detection, expansion and merge."""
    run = histories.run
    detection_steps = dict.fromkeys(histories.final, run.steps) | histories.detection_steps
    events = [(step, "detected", key) for key, step in detection_steps.items()]
    events += [(e["step"], EVENT_VERBS[e["kind"]], get_event_key(e)) for e in run.events]
    return [
        (
            min(step, run.steps - 1),
            f"{step:,}: {verb} {style.truncate_text(source)}'s {component} → "
            f"{style.truncate_text(target)}",
        )
        for step, verb, (source, component, target) in sorted(events, key=lambda event: event[0])
    ]


def add_replay(page: Page, histories: EdgeHistories, chart: Chart) -> None:
    """Append the player, with `chart` as its timeline."""
    run = histories.run
    animation = build_animation(run, MAX_FRAMES)
    data = encode_animation(animation) | {
        "chart": chart,
        "events": _format_events(histories),
        "colours": COLOURS,
        "link_styles": [mark._asdict() for mark in LINK_STYLES],
        "used_link_styles": [mark._asdict() for mark in animation.list_used_styles()],
        "target_styles": [mark._asdict() for mark in TARGET_STYLES],
    }
    script, html = (
        (files("influence_app.reports") / "assets" / name).read_text(encoding="utf-8")
        for name in ("replay.js", "replay.html")
    )
    page.add_script(script)
    page.add_component("replay", data, html)
    notes = []
    if animation.links.size:
        notes.append(
            "An arrow from A to B appears when A's influence on B's reward is first detected, or "
            "in the last frame if only the final detection found it. It is adopted once B's "
            "learner takes A's configuration into account."
        )
    if len(animation.steps) < run.steps:
        clips = f", in clips of {animation.clip_length} in a row" * (animation.clip_length > 1)
        notes.append(
            f"The replay shows {len(animation.steps):,} of the {run.steps:,} steps{clips}."
        )
    page.add_text(" ".join(notes))
