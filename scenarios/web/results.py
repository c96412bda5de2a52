"""The history table and the metrics of a web run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from learners.controller.arrays import ABSENT
from learners.inertia import converged_at, convergence, inertia, regret
from learners.space import Space
from scenarios.web.simulation.servers import Floats
from scenarios.web.simulation.traffic import (
    PHASE_LENGTHS,
    ROUND_SECONDS,
    WARM_UP_ROUNDS,
    get_traffic_row,
)
from scenarios.web.simulation.world import COLD_ROUNDS, World

if TYPE_CHECKING:
    import pandas as pd

WINDOW_ROUNDS = PHASE_LENGTHS["Y"]


class WebRecord(NamedTuple):
    """A web model's simulation, and the history `entries` of its steps so far."""

    world: World
    contexts: Sequence[str]
    space: Space
    names: list[str]
    entries: NDArray[np.void]

    @property
    def traffic_rows(self) -> NDArray[np.int64]:
        """The index of the traffic row for each step."""
        steps = range(len(self.entries))
        return np.array([get_traffic_row(step, len(self.world.rounds)) for step in steps], np.int64)


def build_history(record: WebRecord) -> pd.DataFrame:
    import pandas as pd

    rows, entries = record.traffic_rows, record.entries.ravel()
    rounds = record.world.rounds[rows].ravel()
    steps = np.repeat(np.arange(len(record.entries)), len(record.names))
    arms = np.pad(record.world.arms, ((0, 1), (0, 0)), constant_values=np.nan)  # for ABSENT
    # The traffic repeats after its last round, and each row stores only its latest response time.
    is_last_cycle = (steps < WARM_UP_ROUNDS) | (
        steps >= len(record.entries) - len(record.world.rounds) + WARM_UP_ROUNDS
    )
    return pd.DataFrame(
        {
            "step": steps,
            "agent": np.tile(record.names, len(record.entries)),
            "phase": rounds["phase"],
            "context": np.array([*record.contexts, None])[rounds["context"]],
            "ramp": rounds["ramp"] > 0,
            "rate": rounds["requests"] / ROUND_SECONDS,
            "servers": arms[entries["configuration"], 0],
            "dimmer": arms[entries["configuration"], 1],
            "response_time": np.where(
                is_last_cycle, record.world.response_times[rows].ravel(), np.nan
            ),
            "reward": entries["reward"],
            "cleaning": (entries["configuration"] == ABSENT) & (steps >= COLD_ROUNDS),
        }
    )


def compute_reward_metrics(record: WebRecord) -> dict[str, Any]:
    """Compute the metrics of all nodes after the warm-up. A cleaning round has reward 0."""
    rewards = record.entries["reward"][WARM_UP_ROUNDS:]
    if not len(rewards):
        return {"mean_reward": None, "cleaning_share": None}
    return {
        "mean_reward": float(np.nan_to_num(rewards).mean()),
        "cleaning_share": float(np.isnan(rewards).mean()),
    }


def compute_convergence_metrics(record: WebRecord, means: Floats) -> dict[str, Any]:
    """Compute the first node's convergence, inertia and regret.

    Args:
        record: The steps so far.
        means: Each arm's mean reward in each step; NaN in the warm-up and ramps, which are
            excluded.

    Returns:
        The metrics by name. Only regret includes cleaning rounds. Inertia compares the first 20
        choices of the run with the first 20 at the last return of the first context.
    """
    metrics: dict[str, Any] = dict.fromkeys(("convergence_first_20", "inertia", "convergence"))
    entries = record.entries[:, 0]
    is_steady = ~np.isnan(means[:, 0])
    scored_steps = np.flatnonzero(is_steady & (entries["configuration"] != ABSENT))
    if not len(scored_steps):
        return metrics
    is_best = means[scored_steps, entries["configuration"][scored_steps]] == means[
        scored_steps
    ].max(axis=1)
    rounds = record.world.rounds[record.traffic_rows[scored_steps], 0]
    starts = np.flatnonzero(np.diff(rounds["phase"], prepend=-1))
    lengths = np.diff(starts, append=len(scored_steps))
    window = min(WINDOW_ROUNDS, lengths[0])
    metrics["convergence_first_20"] = convergence(is_best, True, rounds=window).value
    metrics["convergence"] = convergence(is_best, True).value
    for phase in np.flatnonzero(rounds["context"][starts] == rounds["context"][0])[1:][-1:]:
        result = inertia(is_best, True, returns=starts[phase], rounds=min(window, lengths[phase]))
        metrics["inertia"] = result.inertia.value
    best = means[is_steady].max(axis=1)
    if best.any():
        total_regret = regret(np.nan_to_num(entries["reward"][is_steady]), best).value
        metrics["regret"] = float(total_regret / best.sum())
    metrics["phases"] = [
        _summarize_phase(record, phase_is_best, steps, means[steps[0]], rounds["context"][start])
        for start, phase_is_best, steps in zip(
            starts, np.split(is_best, starts[1:]), np.split(scored_steps, starts[1:]), strict=True
        )
    ]
    return metrics


def _summarize_phase(
    record: WebRecord,
    is_best: NDArray[np.bool_],
    steps: NDArray[np.intp],
    means: Floats,
    context: int,
) -> dict[str, Any]:
    converged_index = converged_at(
        is_best, True, arms=len(means), rounds=min(WINDOW_ROUNDS, len(is_best))
    )
    has_context, best = context >= 0, record.space.decode_configuration(means.argmax())
    return {
        "step": int(steps[0]),
        "context": record.contexts[context] if has_context else None,
        **{f"best_{name}": level if has_context else None for name, level in best.items()},
        "convergence": float(is_best.mean()),
        "converged_at": None if converged_index is None else int(steps[converged_index]),
    }
