"""An agent's columns, encoded for the test."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from influence.detectors.calibrated.features.encoding import (
    Encoding,
    encode_as_labels,
    encode_components,
    encode_differences,
    encode_joint,
)
from influence.detectors.calibrated.features.ranks import RankedReward, rank_reward
from influence.log import AgentLog

CLIP_FACTOR = 5.0  # times the 90% quantile of the reward's absolute deviations
CORRECTION_RESOLUTION = 0.02  # relative to the spread of a term that was estimated


@dataclass(frozen=True, eq=False)
class EncodedAgent:
    """The encodings and the standardised reward of one agent.

    `components` has an encoding per component. A continuous component is also in `labels` if it has
    few distinct values, and in `differences` if it changes slowly. `joint` covers several
    components, if they have few cells. `reward` is centred, clipped and in units of `scale`, which
    is 0 if the reward is constant. `ranks` is set if the reward has heavy tails or sentinel values.
    Residuals below `resolution`, in the original units, are the error of `subtract_term`.
    """

    log: AgentLog
    components: tuple[Encoding, ...]
    labels: tuple[Encoding, ...]
    differences: tuple[Encoding, ...]
    joint: Encoding | None
    state: tuple[Encoding, ...]
    reward: NDArray[np.float32]
    scale: float
    ranks: RankedReward | None = None
    resolution: float = 0.0

    @classmethod
    def from_log(cls, agent: AgentLog) -> Self:
        components, reward = agent.components, np.asarray(agent.reward, dtype=float)
        standardised, scale = _standardise_reward(reward)
        return cls(
            agent,
            encode_components(components),
            tuple(filter(None, map(encode_as_labels, components))),
            tuple(filter(None, map(encode_differences, components))),
            encode_joint(components) if len(components) > 1 else None,
            encode_components(agent.state),
            standardised,
            scale,
            rank_reward(reward, scale),
        )

    @property
    def encodings(self) -> tuple[Encoding, ...]:
        return (*self.components, *self.labels, *self.differences, *filter(None, [self.joint]))

    @property
    def partitions(self) -> tuple[Encoding, ...]:
        """The encodings of the current configuration, without `differences`."""
        return (*self.components, *self.labels, *filter(None, [self.joint]))

    @property
    def configuration(self) -> Encoding | None:
        """The single encoding that covers all components, if there is one."""
        return self.components[0] if len(self.components) == 1 else self.joint

    def get_inlier_reward(self) -> NDArray[np.float64]:
        """Return the reward in its original units, with NaN for its outliers."""
        reward = np.asarray(self.log.reward, dtype=float)
        is_inlier = np.isfinite(reward) & (self.ranks is None or ~self.ranks.is_outlier)
        return np.where(is_inlier, reward, np.nan)

    def subtract_term(self, term: NDArray[np.float64]) -> Self:
        """Return a copy whose reward lacks the estimated `term`, given in the original units."""
        reward = self.log.reward - term
        standardised, scale = _standardise_reward(reward)
        return replace(
            self,
            log=replace(self.log, reward=reward),
            reward=standardised,
            scale=scale,
            ranks=rank_reward(reward, scale),
            resolution=CORRECTION_RESOLUTION * float(term.std()),
        )

    def drop_configuration(self) -> Self:
        """Return a copy without components, so that a regression does not condition on them."""
        return replace(self, components=(), labels=(), differences=(), joint=None)

    def select_rows(self, rows: slice) -> Self:
        return replace(
            self,
            log=self.log.rows(rows),
            components=tuple(encoding.select_rows(rows) for encoding in self.components),
            labels=tuple(encoding.select_rows(rows) for encoding in self.labels),
            differences=tuple(encoding.select_rows(rows) for encoding in self.differences),
            joint=self.joint and self.joint.select_rows(rows),
            state=tuple(encoding.select_rows(rows) for encoding in self.state),
            reward=self.reward[rows],
            ranks=self.ranks and self.ranks.select_rows(rows),
        )


def _standardise_reward(reward: NDArray[np.float64]) -> tuple[NDArray[np.float32], float]:
    present = np.isfinite(reward)
    standardised = np.where(present, 0, np.nan).astype(np.float32)
    values = reward[present]
    if not present.any() or values.min() == values.max():
        return standardised, 0.0
    deviations = values - np.median(values)
    typical_deviation = np.quantile(np.abs(deviations[deviations != 0]), 0.9)
    clipped = np.clip(deviations / typical_deviation, -CLIP_FACTOR, CLIP_FACTOR)
    standardised[present] = (clipped - clipped.mean()) / clipped.std()
    return standardised, float(clipped.std() * typical_deviation)
