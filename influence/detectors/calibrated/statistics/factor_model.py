"""Split the coefficients of a multivariate regression into a low-rank and a sparse term.

If unlogged causes `f` add `loadings @ f` to the outcomes, the coefficients of any block of
regressors are `slopes @ loadings.T` plus its true effects, where `slopes` is the regression of `f`
on the block. The loadings follow from the outcomes' covariance, and the slopes from the outcomes
that the block does not affect.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type Matrix = NDArray[np.float64]
type Mask = NDArray[np.bool_]

MAX_RANK = 5
FACTOR_ITERATIONS = 30
MIN_NOISE_FRACTION = 1e-4  # of an outcome's variance
MIN_EIGENVALUE_EXCESS = 0.05  # above the largest eigenvalue of pure noise
MIN_LOADING_Z_SCORE = 4.0
MAX_LEVERAGE = 3.0  # above it, the measurement's noise would hide effects on the outcome
OUTLIER_P_VALUE = 1e-3
SLOPE_COST = 0.7  # relative to one sparse effect; below 1, so that a tie counts as confounded


class Factors(NamedTuple):
    """`loadings` has a row per outcome and a column per unit-variance factor."""

    loadings: Matrix
    noise_variances: Matrix

    @property
    def scaled_loadings(self) -> Matrix:
        """The loadings in units of each outcome's noise."""
        return self.loadings / np.sqrt(self.noise_variances)[:, None]

    def measure_values(self, outcomes: Matrix, excluded: int = -1) -> tuple[Matrix, Matrix]:
        """Estimate the factors without row `excluded`; also return the error covariance."""
        used = np.arange(len(self.loadings)) != excluded
        error = invert_information(self.scaled_loadings[used])
        return error @ (self.loadings.T * used / self.noise_variances) @ outcomes, error

    def is_measurable(self, index: int) -> bool:
        """Return whether the other outcomes measure the shared term of outcome `index` well."""
        others = np.arange(len(self.loadings)) != index
        return bool(compute_leverages(self.scaled_loadings, others)[index] <= MAX_LEVERAGE)


class BlockFit(NamedTuple):
    """The low-rank term of one block of regressors.

    `slopes` has a row per regressor and a column per factor. `controls` marks the outcomes that it
    explains. `is_confounded` is whether it fits at least as well as sparse effects alone; if not,
    the slopes are 0.
    """

    slopes: Matrix
    controls: Mask
    is_confounded: bool


def fit_factors(covariance: Matrix, sample_count: int) -> Factors | None:
    """Fit the fewest factors that leave the outcomes uncorrelated, by maximum likelihood.

    Returns:
        The factors, or None if there is none, or if `MAX_RANK` factors do not suffice, as for
            neighbours on a grid.
    """
    variances, size = np.diag(covariance), len(covariance)
    max_noise_eigenvalue = (1 + np.sqrt(size / sample_count)) ** 2 + MIN_EIGENVALUE_EXCESS
    for rank in range(min(MAX_RANK, size // 2) + 1):
        noise_variances = variances / 2 if rank else variances
        for _ in range(FACTOR_ITERATIONS if rank else 1):
            scales = np.sqrt(noise_variances)
            eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(scales, scales))
            norms = np.sqrt(np.maximum(eigenvalues[size - rank :] - 1, 0))
            loadings = scales[:, None] * eigenvectors[:, size - rank :] * norms
            noise_variances = np.maximum(
                variances - np.square(loadings).sum(axis=1), MIN_NOISE_FRACTION * variances
            )
        if eigenvalues[size - rank - 1] <= max_noise_eigenvalue:
            break
        if rank == MAX_RANK:
            return None
    if rank == 0:
        return None
    # A large slope would magnify the sampling error of an outcome that no factor affects.
    z_scores = loadings * np.sqrt(sample_count / noise_variances)[:, None]
    loadings[np.abs(z_scores).max(axis=1) < MIN_LOADING_Z_SCORE] = 0
    return Factors(loadings, noise_variances)


def fit_block(scores: Matrix, loadings: Matrix, eligible: Mask) -> BlockFit:
    """Fit `scores` by `slopes @ loadings.T` on the `eligible` outcomes, without the outliers.

    Args:
        scores: Coefficients with independent standard normal errors, as (regressor, outcome).
        loadings: `Factors.scaled_loadings`.
        eligible: False for the outcome that the block is known to affect.

    Returns:
        The fit with the smallest truncated sum of squares, of two starting points.
    """
    from scipy.special import chdtri

    cutoff = chdtri(len(scores), OUTLIER_P_VALUE)
    squares = np.square(scores).sum(axis=0)
    smallest = eligible & (squares <= np.quantile(squares[eligible], 0.6))
    fits = [
        _exclude_outliers(scores, loadings, eligible, start, cutoff)
        for start in (eligible, smallest)
    ]
    cost, slopes, controls = min(fits, key=lambda fit: fit[0])
    sparse_cost = np.minimum(squares, cutoff)[eligible].sum()
    if cost + SLOPE_COST * cutoff <= sparse_cost:
        return BlockFit(slopes, controls, True)
    return BlockFit(np.zeros_like(slopes), eligible & (squares <= cutoff), False)


def compute_leverages(loadings: Matrix, controls: Mask) -> Matrix:
    """Return the variance of each outcome's low-rank term, if estimated from `controls`."""
    return np.einsum("ok,kl,ol->o", loadings, invert_information(loadings[controls]), loadings)


def invert_information(loadings: Matrix) -> Matrix:
    """Return the error covariance of factors estimated from outcomes with scaled `loadings`."""
    return np.linalg.inv(loadings.T @ loadings + 1e-6 * np.eye(loadings.shape[1]))


def _exclude_outliers(
    scores: Matrix, loadings: Matrix, eligible: Mask, start: Mask, cutoff: float
) -> tuple[float, Matrix, Mask]:
    """Drop the worst control until all fit, then readmit the outcomes that fit, one by one."""
    controls, is_dropping = start.copy(), True
    while True:
        slopes = scores[:, controls] @ loadings[controls] @ invert_information(loadings[controls])
        squares = np.square(scores - slopes @ loadings.T).sum(axis=0)
        leverages = compute_leverages(loadings, controls)
        studentised = squares / np.where(controls, np.maximum(1 - leverages, 1e-3), 1 + leverages)
        is_dropping = is_dropping and studentised.max(where=controls, initial=0) > cutoff
        if is_dropping:
            controls[np.argmax(studentised * controls)] = False
            continue
        candidates = np.where(eligible & ~controls, studentised, np.inf)
        if candidates.min() > cutoff:
            return np.where(controls, squares, cutoff)[eligible].sum(), slopes, controls
        controls[np.argmin(candidates)] = True
