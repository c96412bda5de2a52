"""Find which agents' columns depend on which other agents' columns, beyond their own history."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from influence.checks.correlation import (
    Features,
    PairMask,
    compute_residuals,
    encode_indicators,
    find_correlated,
    standardise_series,
)
from influence.log import AgentLog, Component, Log

AVERAGE_WINDOW = 30
LAGS = (1, 2)
WEAK_ALPHA = 0.05  # must admit every dependence that the detector would report


@dataclass(frozen=True, eq=False)
class FieldFeatures:
    """The innovations of one field, for all agents.

    Attributes:
        indicators: One series per frequent level or bin.
        projection: The part of the agent's reward that the field explains; 0 if insignificant.
        explained_variance: That part's share of the reward's variance, per agent.
    """

    indicators: Features
    projection: Features
    explained_variance: NDArray[np.float64]

    @classmethod
    def from_log(cls, log: Log, columns: Sequence[Component | None]) -> Self:
        """Build the features of `columns`, which has one entry per agent of `log`."""
        offsets = log.get_segment_offsets()
        shared = [offsets == np.arange(2)[:, None], *map(encode_indicators, log.state)]
        encoded = {
            index: encode_indicators(column) for index, column in enumerate(columns) if column
        }
        width = max(map(len, encoded.values()), default=1)
        indicators = np.zeros((len(columns), width, len(log)), dtype=np.float32)
        projection, explained_variance = indicators[:, :1].copy(), np.zeros(len(columns))
        for index, series in encoded.items():
            innovations = _compute_innovations(series, log.agents[index], shared)
            indicators[index, : len(series)] = innovations[:-1]
            reward = innovations[-1:]
            fitted = reward - compute_residuals(reward, innovations[:-1])
            fraction = np.sum(fitted**2) / (np.sum(reward**2) or 1)
            if fraction * len(log) > 25:  # a chi-squared value that is rare with 5 degrees
                projection[index], explained_variance[index] = fitted, fraction
        return cls(indicators, projection, explained_variance)


def find_same_step_dependence(source: FieldFeatures, target: FieldFeatures) -> PairMask:
    """Return the pairs whose fields are dependent within a step. The diagonal is included."""
    return find_correlated(
        source.indicators, np.concatenate([target.indicators, target.projection], axis=1)
    )


def find_weak_dependence(source: FieldFeatures, target: FieldFeatures) -> PairMask:
    """Return the pairs where `source` probably predicts the effect of `target` on the reward."""
    later = [np.roll(target.projection, -lag, axis=2) for lag in (0, *LAGS)]
    return find_correlated(source.indicators, np.concatenate(later, axis=1), WEAK_ALPHA)


def find_joint_dependence(source: FieldFeatures, target: FieldFeatures) -> PairMask:
    """Return the pairs where `target` depends on both agents' `source` jointly, as a collision."""
    adjusted = np.array(
        list(map(compute_residuals, target.projection, source.indicators, strict=True))
    )
    return find_correlated(source.indicators, adjusted * source.indicators)


def find_lagged_dependence(source: FieldFeatures, target: FieldFeatures) -> PairMask:
    """Return the pairs where `source` predicts the later effect of `target` on the reward."""
    later = [np.roll(target.projection, -lag, axis=2) for lag in LAGS]
    return find_correlated(source.indicators, np.concatenate(later, axis=1))


def _compute_innovations(
    indicators: Features, agent: AgentLog, shared: list[NDArray[Any]]
) -> Features:
    """Return `indicators` and, last, the standardised reward, net of their history and `shared`."""
    reward = standardise_series(agent.reward)
    series = np.vstack([indicators, reward], dtype=np.float32)
    sums = np.cumsum(np.pad(series, ((0, 0), (AVERAGE_WINDOW + 1, 0))), axis=1)
    averages = (sums[:, AVERAGE_WINDOW:-1] - sums[:, : -AVERAGE_WINDOW - 1]) / AVERAGE_WINDOW
    regressors: list[NDArray[Any]] = [
        np.ones(len(reward)),
        np.roll(series, 1, axis=1),
        averages,
        *shared,
    ]
    return compute_residuals(series, np.vstack(regressors, dtype=np.float32))
