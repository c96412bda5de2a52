"""A robust autoregression, whose residual shows a smooth effect between the spikes of a reward."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

LORENTZ_WIDTH = 2.0  # times the median absolute residual
ITERATIONS = 3
BLOCK_STEPS = 50  # that share the effects of the target's own choices, which may drift
RIDGE_PENALTY = 0.02  # relative to the trace of an average block's Gram matrix


def fit_robust_autoregression(
    rewards: NDArray[Any], choices: NDArray[Any], lag_weights: NDArray[Any]
) -> NDArray[np.float64]:
    """Alternately fit the filter and the local effects of `choices`, with Lorentzian weights.

    Args:
        rewards: A row for each of the lags 0, 1 and 2, and a column per step.
        choices: The target's own contrasts as (contrast, lag, step).
        lag_weights: The initial filter, with a weight per lag and 1 for lag 0.

    Returns:
        The residual of each step.
    """
    residuals = lag_weights @ rewards
    for _ in range(ITERATIONS):
        effects = _fit_blocks(
            lag_weights @ rewards, lag_weights @ choices, _compute_weights(residuals)
        )
        adjusted = rewards - np.einsum("cs,cls->ls", effects, choices)
        residuals = lag_weights @ adjusted
        design = np.vstack([adjusted[1:], np.ones_like(residuals)])
        weighted = design * _compute_weights(residuals)
        corrections = np.linalg.lstsq(weighted @ design.T, weighted @ residuals)[0]
        residuals -= corrections @ design
        lag_weights = lag_weights - np.append(0, corrections[:-1])
    return residuals


def compute_lorentz_width(residuals: NDArray[np.float64]) -> float:
    return LORENTZ_WIDTH * float(np.median(np.abs(residuals)))


def _compute_weights(residuals: NDArray[np.float64]) -> NDArray[np.float64]:
    return 1 / (1 + (residuals / (compute_lorentz_width(residuals) + 1e-30)) ** 2)


def _fit_blocks(
    outcome: NDArray[np.float64], design: NDArray[np.float64], weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the coefficients of a weighted ridge regression per block, as (regressor, step)."""
    if len(design) == 0:
        return design
    series = np.vstack([design, outcome]) * np.sqrt(weights)
    series = np.pad(series, [(0, 0), (0, -len(outcome) % BLOCK_STEPS)])
    blocks = series.reshape(len(series), -1, BLOCK_STEPS).transpose(1, 0, 2)
    moments = blocks[:, :-1] @ blocks.transpose(0, 2, 1)
    grams = moments[..., :-1]
    penalty = (RIDGE_PENALTY * grams.mean(axis=0).trace() + 1e-12) * np.eye(len(design))
    coefficients = np.linalg.solve(grams + penalty, moments[..., -1:])[..., 0]
    return np.repeat(coefficients.T, BLOCK_STEPS, axis=1)[:, : len(outcome)]
