"""Correlation and regression of series with missing values."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.log import Component

FloatArray = NDArray[np.floating[Any]]
Features = NDArray[np.float32]  # (feature, step), or (agent, feature, step)
PairMask = NDArray[np.bool_]  # (source, target)

ALPHA = 1e-4  # per call of `find_correlated`, over all pairs of features
MAX_INDICATORS = 7  # the six bins of a continuous column, and idle


def compute_correlation(x: FloatArray, y: FloatArray) -> float:
    """Return Pearson's r over the rows where both are finite; 0 if either is constant."""
    valid = np.isfinite(x) & np.isfinite(y)
    scaled = [series[valid] / (np.abs(series[valid]).max(initial=0) or 1) for series in (x, y)]
    if not valid.any() or not all(np.ptp(series) for series in scaled):
        return 0.0
    return float(np.corrcoef(scaled[0], scaled[1])[0, 1])


def is_affine_copy(values: FloatArray, reward: FloatArray) -> bool:
    """Return whether `values` is an affine function of `reward`."""
    return (
        np.isfinite(values + reward).sum() >= 30
        and abs(compute_correlation(values, reward)) > 0.99999
    )


def find_correlated(sources: Features, targets: Features, alpha: float = ALPHA) -> PairMask:
    """Return the pairs of agents with significantly correlated features, which must be centred."""
    from scipy.special import ndtri

    x, y = (features.reshape(-1, features.shape[2]) for features in (sources, targets))
    threshold = -ndtri(alpha / (2 * len(x) * len(y)))
    sums = np.abs(x @ y.T)
    norms = np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(y, axis=1)) / np.sqrt(x.shape[1])
    significant = sums > threshold * norms + 1e-3
    # Rare levels need the empirical variance of the products, which costs a second product.
    rows = significant.any(axis=1)
    significant[rows] &= sums[rows] > threshold * np.sqrt(x[rows] ** 2 @ (y**2).T)
    return significant.reshape(*sources.shape[:2], *targets.shape[:2]).any(axis=(1, 3))


def encode_indicators(column: Component) -> Features:
    """Return centred indicators of the most frequent codes, which are 0 where it is missing."""
    codes = column.to_codes()
    present = codes >= 0
    counts = np.bincount(codes[present], minlength=1)
    levels = np.argsort(-counts, kind="stable")[: min(MAX_INDICATORS, np.count_nonzero(counts))]
    frequencies = counts[levels, None] / max(1, int(present.sum()))
    return (((codes == levels[:, None]) - frequencies) * present).astype(np.float32)


def compute_residuals(series: Features, regressors: Features) -> Features:
    """Return the least-squares residuals of each row of `series`."""
    gram = (regressors @ regressors.T).astype(float)
    ridge = 1e-5 * np.diag(gram.diagonal() + 1e-3)
    coefficients = np.linalg.solve(gram + ridge, regressors @ series.T)
    return series - coefficients.T.astype(np.float32) @ regressors


def standardise_series(values: FloatArray) -> FloatArray:
    """Return the clipped z-scores of `values`, which are 0 where it is missing."""
    present = np.isfinite(values)
    scores = np.zeros(len(values))
    if present.any():
        clipped = np.clip(values[present], *np.quantile(values[present], [0.005, 0.995]))
        clipped = clipped / (np.abs(clipped).max() or 1)
        scores[present] = (clipped - clipped.mean()) / (clipped.std() or 1)
    return scores
