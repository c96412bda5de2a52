"""The animation of web nodes: their load, their arms and the traffic context."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from influence.pictures import style
from influence.pictures.arrows import compute_arrows
from influence.pictures.layout import compute_layout
from influence_app.edge_histories import EdgeHistories
from influence_app.reports.replay.animation import (
    MAX_ANIMATION_BYTES,
    Animation,
    Geometry,
    compute_link_codes,
    select_steps,
)
from scenarios.web.model import NodesModel
from scenarios.web.simulation.traffic import ROUND_SECONDS

RADIUS = 0.27  # linked nodes are 1 apart
LOAD_COLOUR = "#bfe1f6"


@dataclass
class NodeAnimation(Animation[Geometry]):
    """The frames of a web run.

    Attributes:
        radius: The radius of a node, in layout units.
        peak: The maximum load, in requests per second.
        arms: The label of each arm, after the label for no arm.
        loads: Per frame and node, the load as a percentage of `peak`.
        arm_indices: Per frame and node, the index into `arms`.
    """

    kind = "web"

    radius: float
    peak: float
    arms: list[str]
    loads: NDArray[np.uint8]
    arm_indices: NDArray[np.int16]


def _format_arm(configuration: dict[str, float]) -> str:
    dimmer = configuration.get("dimmer", 1)
    return f"{configuration['servers']}" + f" × {dimmer:.0%}" * (dimmer != 1)


def _format_caption(model: NodesModel, step: int, traffic_round: np.void) -> str:
    if traffic_round["phase"] < 0:
        return f"step {step:,}, warm-up"
    if traffic_round["context"] < 0:
        return f"step {step:,}"
    name = style.truncate_text(model.traffic.contexts[traffic_round["context"]], 16)
    return f"step {step:,}, {'shifting to' if traffic_round['ramp'] else 'context'} {name}"


def build_node_animation(
    model: NodesModel, histories: EdgeHistories, max_frames: int
) -> NodeAnimation:
    names = list(model.named)
    steps = select_steps(model, min(max_frames, MAX_ANIMATION_BYTES // (8 * len(names))), 1)
    pairs, links = compute_link_codes(histories, steps)
    layout = compute_layout(names, [(edge.source, edge.target) for edge in model.true_edges()])
    positions = np.array([layout[name] for name in names])
    margin = np.array([1.0, 0.5] if len(names) == 1 else [0.55, 0.55])
    corners = np.array([positions.min(axis=0) - margin, positions.max(axis=0) + margin])
    geometry = Geometry(
        positions,
        *compute_arrows(positions[pairs[:, 0]], positions[pairs[:, 1]], RADIUS + 0.02, 0.11),
    )
    rounds = model.world.rounds[model.get_record().traffic_rows[steps]]
    captions = [_format_caption(model, *frame) for frame in zip(steps, rounds[:, 0], strict=True)]
    rates = rounds["requests"] / ROUND_SECONDS
    peak = max(float(rates.max()), 1 / ROUND_SECONDS)
    arms = [
        "–",
        *(_format_arm(model.space.decode_configuration(arm)) for arm in range(model.space.size)),
    ]
    arm_indices = model.controller.history.get_entries()["configuration"][steps] + np.int16(1)
    common_fields = names, corners, steps, captions, [geometry], [0] * len(steps), links
    return NodeAnimation(
        *common_fields,
        RADIUS,
        peak,
        arms,
        np.rint(100 * rates / peak).astype(np.uint8),
        arm_indices,
    )
