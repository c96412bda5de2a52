"""Estimates of the drift that agents share, from the other agents' earlier rewards.

Without them, only a source's unpredicted choices could be told apart from drift, and a learner
makes few of those.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from influence.detectors.calibrated.features.encoded_agent import EncodedAgent
from influence.detectors.calibrated.features.encoding import Encoding, Levels, Series
from influence.detectors.calibrated.statistics.design import Design
from influence.effects.design import reduce_knots
from influence.effects.series import sample_windows, smooth_series

MAX_PANEL_AGENTS = 32
MAX_REGRESSORS = 200
MAX_FITTED_STEPS = 4000
FITTED_WINDOW_COUNT = 8
HIGH_PASS_RATE = 0.1
RATES = (0.3, 0.1, 0.02)
KNOTS = 7
ITERATIONS = 2
PRIOR_STEPS = 30
MIN_NOISE_VARIANCE = 0.05


def remove_configurations(agent: EncodedAgent, sources: Sequence[Encoding]) -> NDArray[np.float32]:
    """Subtract the effects of the agent's components and of `sources`, leaving drift and noise."""
    encodings, width = [], 0
    for encoding in (*agent.components, *sources):
        encoding = reduce_knots(encoding, KNOTS)
        if encoding.width > 1 and (width := width + encoding.width) <= MAX_REGRESSORS:
            encodings.append(encoding)
    is_rewarded = np.isfinite(agent.reward)
    residual = np.where(is_rewarded, agent.reward, np.float32(0))
    if encodings:
        rows = np.flatnonzero(is_rewarded)
        rows = rows[sample_windows(len(rows), MAX_FITTED_STEPS, FITTED_WINDOW_COUNT)]
        blocks = [encoding.take_rows(rows).get_regressors() for encoding in encodings]
        series = np.vstack([*blocks, residual[rows]])
        series[np.isnan(series)] = 0
        # The high-pass filter keeps the drift out of the coefficients.
        filtered = (series - smooth_series(series, HIGH_PASS_RATE)).astype(float)
        gram = filtered @ filtered.T
        coefficients = np.linalg.solve(gram[:-1, :-1] + np.eye(len(gram) - 1), gram[:-1, -1:])
        Design(encodings, is_rewarded).subtract_prediction(residual[:, None], coefficients)
    rewarded = residual[is_rewarded]
    scores = (residual - rewarded.mean()) * is_rewarded / max(float(rewarded.std()), 1e-3)
    return scores.astype(np.float32, copy=False)


class _Member(NamedTuple):
    """A reward's residual, which is `loadings[cells]` times the drift plus noise.

    `cells` are the agent's configurations, and 0 where the reward is missing.
    """

    residual: NDArray[np.float32]
    cells: Levels
    loadings: NDArray[np.float32]
    noise_variance: float = 1.0

    def compute_evidence(self) -> Series:
        """Return the score and the information of each step's drift."""
        loadings = self.loadings[self.cells]
        return np.array([self.residual, loadings]) * (loadings / np.float32(self.noise_variance))

    def fit_loadings(self, drift: NDArray[np.float32]) -> Self:
        """Regress on `drift` in each cell, with slopes that are shrunk to their common value."""
        counts = np.bincount(self.cells).clip(1)

        def centre_values(series: NDArray[np.float32]) -> NDArray[np.float64]:
            return series - (np.bincount(self.cells, series) / counts)[self.cells]

        centred = centre_values(drift) * (self.cells > 0)
        products = np.bincount(self.cells, centred * self.residual)
        squares = np.bincount(self.cells, centred**2) + 1e-9
        prior = PRIOR_STEPS * squares.sum() / counts.sum()
        loadings = (products + prior * products.sum() / squares.sum()) / (squares + prior)
        loadings[0] = 0
        fitted = loadings[self.cells] * drift
        noise = centre_values(self.residual - fitted)
        return self._replace(
            residual=(noise + fitted).astype(np.float32),
            loadings=loadings.astype(np.float32),
            noise_variance=max(float(noise.var()), MIN_NOISE_VARIANCE),
        )


class SharedDrift:
    """One factor of the `residuals`, with a loading per reward and configuration.

    Both `residuals` and `agents` are keyed by reward.
    """

    def __init__(
        self, residuals: Mapping[bytes, NDArray[np.float32]], agents: Mapping[bytes, EncodedAgent]
    ) -> None:
        self._members: dict[bytes, _Member] = {}
        self.member_count = len(residuals)
        if not residuals:
            return
        smoothed = smooth_series(np.array([*residuals.values()]), HIGH_PASS_RATE)
        loadings = np.linalg.eigh(smoothed @ smoothed.T)[1][:, -1]
        for (key, residual), loading in zip(residuals.items(), loadings, strict=True):
            configuration = agents[key].configuration
            cells = np.isfinite(agents[key].reward).astype(np.int16)
            cells *= 1 if configuration is None else configuration.values + 2
            table = np.where(np.arange(cells.max() + 1), loading, 0).astype(np.float32)
            self._members[key] = _Member(residual, cells, table)
        self._evidence = sum(member.compute_evidence() for member in self._members.values())
        for _ in range(ITERATIONS * (len(residuals) > 2)):
            self._members = {
                key: member.fit_loadings(self._estimate_drift(key, RATES[:1])[0])
                for key, member in self._members.items()
            }
            self._evidence = sum(member.compute_evidence() for member in self._members.values())

    def get_regressors(self, reward_key: bytes) -> Series | None:
        """Return a series per rate, from all rewards but that of `reward_key`, if there are any."""
        return (
            self._estimate_drift(reward_key, RATES) if self._members.keys() - {reward_key} else None
        )

    def _estimate_drift(self, excluded_key: bytes, rates: Sequence[float]) -> Series:
        evidence = np.asarray(self._evidence)
        if excluded := self._members.get(excluded_key):
            evidence = evidence - excluded.compute_evidence()
        floor = np.float32(0.1 * abs(evidence[1].mean()) + 1e-9)
        averages = (smooth_series(evidence, rate) for rate in rates)
        drift = np.array([score / (information + floor) for score, information in averages])
        return drift / drift[0].std().clip(1e-9)
