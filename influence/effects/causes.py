"""Regressors that carry the error of the detector's correction for unlogged common causes.

The correction subtracts estimated loadings times a measurement of the causes. An error in the
loadings leaves a multiple of the causes in the reward, which biases the effect of every source that
reacts to them. The other agents' choices are instruments for that multiple, as in two-stage least
squares, and this module is the first stage.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from influence.detectors.calibrated.features.encoded_agent import EncodedAgent
from influence.detectors.calibrated.features.encoding import Encoding, Series
from influence.detectors.calibrated.features.timeline import Timeline
from influence.detectors.calibrated.statistics.regression import Ridge

MAX_TERMS = 32
MIN_VARIANCE_RATIO = 0.05  # of a cause to the strongest cause; below it lies measurement noise
LAGS = range(3)
KNOTS = 6
MAX_INSTRUMENTS = 300
MIN_F_STATISTIC = 5.0


def predict_causes(
    terms: Sequence[NDArray[np.float64]], agents: Sequence[EncodedAgent], timeline: Timeline
) -> Series:
    """Predict the principal components of the subtracted `terms` from the choices of `agents`."""
    panel = np.array(terms[:: -(-len(terms) // MAX_TERMS)], dtype=np.float32)
    panel /= panel.std(axis=1, keepdims=True).clip(1e-30)
    variances, axes = np.linalg.eigh(panel @ panel.T)
    causes = axes[:, variances >= MIN_VARIANCE_RATIO * variances[-1]].T @ panel
    causes /= causes.std(axis=1, keepdims=True).clip(1e-30)
    candidates = [
        component.apply_lag(lag, timeline.segment_offsets)
        for agent in agents
        for component in agent.components
        for lag in LAGS
    ]
    predictions = np.zeros_like(causes)
    for rows in timeline.get_segments():
        segment = [encoding.select_rows(rows) for encoding in candidates]
        if blocks := _select_instruments(segment, causes[:, rows]):
            ridge = Ridge(blocks, np.zeros(rows.stop - rows.start, np.int16))
            predictions[:, rows] = causes[:, rows] - ridge.compute_residuals(causes[:, rows])
    return predictions


def _select_instruments(candidates: Sequence[Encoding], causes: Series) -> list[Series]:
    """Return the regressors of the `candidates` that predict one of the `causes` best."""

    def compute_f_statistic(encoding: Encoding) -> float:
        bins = encoding.values + 1
        counts = np.bincount(bins).clip(1)
        explained = (np.bincount(bins, cause - cause.mean()) ** 2 / counts for cause in causes)
        return float(max(map(np.sum, explained))) / max(1, encoding.size - 1)

    statistics = np.array([*map(compute_f_statistic, candidates)])
    ranked = [candidates[index] for index in np.argsort(-statistics, kind="stable")]
    blocks, width = [], 0
    for encoding in ranked[: np.count_nonzero(statistics >= MIN_F_STATISTIC)]:
        if (width := width + encoding.width) <= MAX_INSTRUMENTS:
            blocks.append(encoding.get_regressors(KNOTS))
    return blocks
