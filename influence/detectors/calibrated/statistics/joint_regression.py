"""The regression of all rewards on all agents' configurations and histories at once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from influence.detectors.calibrated.features.encoded_agent import EncodedAgent
from influence.detectors.calibrated.features.timeline import Timeline
from influence.detectors.calibrated.statistics.factor_model import Matrix

KNOTS = 6
MAX_BLOCK_WIDTH = 16
MAX_WIDTH = 2000
STEPS_PER_REGRESSOR = 4
RIDGE_PENALTY = 1e-6  # per step; keeps exact copies invertible
HISTORY_PENALTY = 3e-3  # rewards without noise of their own have collinear histories


class Block(NamedTuple):
    """The rows of the design that one agent contributes. `lag` is None for its history."""

    agent: int
    lag: int | None
    rows: slice


class JointRegression:
    """A design of whitened blocks: per agent, its configuration at each lag, and its history.

    `agent` in `blocks` indexes `agents`. The shared context follows the last block. All blocks of
    one kind are omitted if they would leave too few steps per regressor.
    """

    def __init__(
        self, agents: Sequence[EncodedAgent], rewards: Matrix, timeline: Timeline, max_lag: int
    ) -> None:
        self.step_count = len(timeline)
        max_width = min(MAX_WIDTH, self.step_count // STEPS_PER_REGRESSOR)
        self.blocks: list[Block] = []
        series, width = [np.zeros((0, self.step_count), dtype=np.float32)], 0
        for lag in (0, None, *range(1, max_lag + 1)):
            group = {
                index: _whiten_series(_list_regressors(agent, rewards[index], timeline, lag))
                for index, agent in enumerate(agents)
            }
            if width + sum(map(len, group.values())) > max_width:
                continue
            for index, regressors in group.items():
                if len(regressors):
                    self.blocks.append(Block(index, lag, slice(width, width + len(regressors))))
                    series.append(regressors)
                    width += len(regressors)
        if context := [encoding.get_regressors() for encoding in timeline.context]:
            series.append(_whiten_series(context, self.step_count // STEPS_PER_REGRESSOR))
        self.design = np.concatenate(series, dtype=float)
        penalties = np.full(len(self.design), RIDGE_PENALTY)
        for block in self.blocks:
            if block.lag is None:
                penalties[block.rows] = HISTORY_PENALTY
        self.gram = self.design @ self.design.T + self.step_count * np.diag(penalties)
        self.inverse_gram = np.linalg.inv(self.gram)

    def compute_coefficients(self, outcomes: Matrix) -> Matrix:
        """Return a row per regressor and a column per row of the centred `outcomes`."""
        return self.inverse_gram @ (self.design @ outcomes.T)


def _list_regressors(
    agent: EncodedAgent, reward: Matrix, timeline: Timeline, lag: int | None
) -> list[NDArray[Any]]:
    if lag is None:
        history = timeline.get_history(reward[None].astype(np.float32))[:, 0]
        return [history, *(encoding.get_regressors(KNOTS) for encoding in agent.state)]
    return [
        component.apply_lag(lag, timeline.segment_offsets).get_regressors(KNOTS)
        for component in agent.components
    ]


def _whiten_series(series: Sequence[NDArray[Any]], max_width: int = MAX_BLOCK_WIDTH) -> Any:
    """Return up to `max_width` principal components of `series`, with variance 1."""
    if not series:
        return []
    rows = np.nan_to_num(np.concatenate(series, dtype=float))
    rows -= rows.mean(axis=1, keepdims=True)
    variances, vectors = np.linalg.eigh(rows @ rows.T / rows.shape[1])
    kept = np.flatnonzero(variances > 1e-4 * variances[-1] + 1e-12)[-max_width:]
    return ((vectors[:, kept] / np.sqrt(variances[kept])).T @ rows).astype(np.float32)
