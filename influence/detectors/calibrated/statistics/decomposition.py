"""Decompose the rewards into shared factors, sparse effects and independent noise."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from influence.detectors.calibrated.statistics.factor_model import (
    BlockFit,
    Factors,
    Mask,
    Matrix,
    fit_block,
    fit_factors,
)
from influence.detectors.calibrated.statistics.joint_regression import JointRegression

ITERATIONS = 4
REFIT_SWEEPS = 2


class Decomposition(NamedTuple):
    """`remainders` are the rewards without their sparse effects.

    `fits` maps each source to the fit of its configuration at `lag`, the lag at which the
    configurations predict the factors best.
    """

    factors: Factors
    remainders: Matrix
    lag: int
    fits: dict[int, BlockFit]


def decompose_rewards(
    regression: JointRegression,
    rewards: Matrix,
    targets: NDArray[np.intp],
    independent: Collection[int] = (),
) -> Decomposition | None:
    """Alternate between fitting the factors and the sparse effects.

    Args:
        regression: The design.
        rewards: A standardised row per agent in `targets`, NaN if missing.
        targets: Indices into the agents of `regression`.
        independent: The agents whose coefficients are all true effects.

    Returns:
        The decomposition, or None if no factors of low rank fit the rewards.
    """
    missing, outcomes = np.isnan(rewards), np.nan_to_num(rewards)
    sample_count = regression.step_count - len(regression.design)
    # Starting from the residuals keeps a source with several targets from becoming a factor.
    effects = regression.compute_coefficients(outcomes)
    remainders = outcomes - effects.T @ regression.design
    fits: dict[int, dict[int, BlockFit]] = {0: {}}
    for _ in range(ITERATIONS * (1 + missing.any())):
        covariance = remainders @ remainders.T / sample_count + 1e-6 * np.eye(len(targets))
        if (fitted := fit_factors(covariance, sample_count)) is None:
            return None
        factors = fitted
        if missing.any():
            expected = _predict_missing(factors, remainders, missing)
            outcomes = np.where(missing, outcomes - remainders + expected, outcomes)
        effects = regression.compute_coefficients(outcomes)
        noise = np.sqrt(factors.noise_variances)
        for block in regression.blocks:
            if block.agent in independent:
                continue
            root = np.linalg.cholesky(regression.inverse_gram[block.rows, block.rows])
            scores = np.linalg.solve(root, effects[block.rows]) / noise
            fit = fit_block(scores, factors.scaled_loadings, targets != block.agent)
            fit = fit._replace(slopes=root @ fit.slopes)
            effects[block.rows] -= fit.slopes @ factors.loadings.T
            effects[block.rows, fit.controls] = 0
            if block.lag is not None:
                fits.setdefault(block.lag, {})[block.agent] = fit
        remainders = (
            outcomes - _refit_effects(regression, outcomes, effects, factors).T @ regression.design
        )
    lag = max(fits, key=lambda lag: sum(np.square(fit.slopes).sum() for fit in fits[lag].values()))
    return Decomposition(factors, remainders, lag, fits[lag])


def _refit_effects(
    regression: JointRegression, outcomes: Matrix, effects: Matrix, factors: Factors
) -> Matrix:
    """Refit the nonzero `effects` alone: in the full design, collinearity inflates their errors."""
    moments, effects = outcomes @ regression.design.T, effects.copy()
    remainder_moments = moments - effects.T @ regression.gram
    for index in filter(factors.is_measurable, [*range(len(outcomes))] * REFIT_SWEEPS):
        rows = np.flatnonzero(effects[:, index])
        shared, _ = factors.measure_values(remainder_moments[:, rows], index)
        effects[rows, index] = np.linalg.solve(
            regression.gram[np.ix_(rows, rows)],
            moments[index, rows] - factors.loadings[index] @ shared,
        )
        remainder_moments[index] = moments[index] - effects[rows, index] @ regression.gram[rows]
    return effects


def _predict_missing(factors: Factors, remainders: Matrix, missing: Mask) -> Matrix:
    """Return the expected `remainders`, given those of each step that are not `missing`."""
    weighted = factors.loadings / factors.noise_variances[:, None]
    precision = np.einsum("os,ok,ol->skl", ~missing, weighted, factors.loadings, optimize=True)
    evidence = (remainders * ~missing).T @ weighted
    values = np.linalg.solve(precision + np.eye(weighted.shape[1]), evidence[..., None])
    return factors.loadings @ values[..., 0].T
