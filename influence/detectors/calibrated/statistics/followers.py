"""Tell a common cause from influences of low rank, by the correlations between the sources.

In a market all choices move one price, so that the true effects have low rank too. But there the
choices are independent given the past, whereas a cause correlates each two of its followers by at
least the product of their correlations with it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from influence.detectors.calibrated.statistics.decomposition import Decomposition
from influence.detectors.calibrated.statistics.factor_model import Mask, Matrix
from influence.detectors.calibrated.statistics.joint_regression import JointRegression

MIN_Z_SCORE = 3.0
MIN_COUPLING_RATIO = 0.5  # observed correlations, relative to those that a cause implies
MIN_PURE_COUPLING_RATIO = 0.9  # below it, part of the low-rank term may be true influence
MAX_INCONSISTENT_FRACTION = 0.4  # from it, the others cannot serve as a reference
MAX_DISCREPANCY = 0.08  # a correlation; nonlinear reactions to a cause produce less


class Followers(NamedTuple):
    """The sources that may follow the factors, and those that evidently do.

    The `inconsistent` ones correlate with the factors in a way that their coupling does not
    explain, so that they may influence the factors as well.
    """

    possible: set[int]
    evident: set[int]
    inconsistent: set[int]


def find_followers(regression: JointRegression, decomposition: Decomposition) -> Followers | None:
    """Classify the sources; return None if they are not coupled enough as a group."""
    blocks = [block for block in regression.blocks if block.lag == decomposition.lag]
    if len(blocks) < 2:
        return None
    sources = np.array([block.agent for block in blocks])
    owners = np.repeat(sources, [block.rows.stop - block.rows.start for block in blocks])
    rows = slice(blocks[0].rows.start, blocks[-1].rows.stop)
    observed, responses = _compute_correlations(regression, decomposition, rows, owners)
    is_cross_term, membership = owners[:, None] != owners, sources[:, None] == owners
    observed, implied = observed * is_cross_term, responses @ responses.T * is_cross_term
    products, squares = (
        regression.step_count * (membership @ (implied * matrix) @ membership.T)
        for matrix in (observed, implied)
    )
    # The coupling ratio of any set of pairs is `products / squares`, with variance `1 / squares`.
    margins = MIN_Z_SCORE * np.sqrt(squares.sum(axis=1))
    is_possible = (MIN_COUPLING_RATIO * squares - products).sum(axis=1) <= margins
    product, square = (
        matrix[is_possible][:, is_possible].sum() / 2 for matrix in (products, squares)
    )
    if product <= max(MIN_COUPLING_RATIO * square, MIN_Z_SCORE * np.sqrt(square)):
        return None
    is_evident = is_possible & (products.sum(axis=1) > margins)
    responses[~membership[is_possible].any(axis=0)] = 0
    discrepancies = _compute_discrepancies(observed, responses, membership, regression.step_count)
    is_inconsistent = is_evident & (discrepancies > MAX_DISCREPANCY)
    is_too_weak = product < MIN_PURE_COUPLING_RATIO * square - MIN_Z_SCORE * np.sqrt(square)
    if is_too_weak or is_inconsistent.sum() >= MAX_INCONSISTENT_FRACTION * is_evident.sum():
        is_inconsistent = is_evident
    return Followers(
        *(set(sources[mask].tolist()) for mask in (is_possible, is_evident, is_inconsistent))
    )


def _compute_correlations(
    regression: JointRegression, decomposition: Decomposition, rows: slice, owners: NDArray[np.intp]
) -> tuple[Matrix, Matrix]:
    """Correlate the regressors `rows` with each other and with the factors, given the others."""
    covariance = np.linalg.inv(regression.inverse_gram[rows, rows]) / regression.step_count
    factors, remainders = decomposition.factors, decomposition.remainders
    values, error = factors.measure_values(remainders)
    coefficients = regression.compute_coefficients(values)
    residuals, slopes = values - coefficients.T @ regression.design, coefficients[rows]
    variances, axes = np.linalg.eigh(residuals @ residuals.T / regression.step_count - error)
    factor_covariance = (axes * np.maximum(variances, 1e-3)) @ axes.T
    factor_covariance += slopes.T @ covariance @ slopes
    whitening = np.linalg.inv(np.linalg.cholesky(covariance * (owners[:, None] == owners)))
    factor_whitening = np.linalg.inv(np.linalg.cholesky(factor_covariance))
    responses = whitening @ covariance @ slopes @ factor_whitening.T
    return whitening @ covariance @ whitening.T, responses


def _compute_discrepancies(
    observed: Matrix, responses: Matrix, membership: Mask, step_count: int
) -> Matrix:
    """Per source, bound from below the part of its `responses` that its coupling cannot explain."""
    strongest = responses @ np.linalg.svd(responses, full_matrices=False).Vh[0]
    # Each source's correlation with the other sources' estimate of the strongest factor.
    others = np.maximum(strongest @ strongest - (membership @ strongest**2) @ membership, 1e-9)
    predicted = observed @ strongest / others
    scale = predicted @ strongest / (predicted @ predicted + 1e-12)
    errors = np.sqrt((1 + scale**2 * (1 + 1 / others)) / step_count)
    residuals = strongest - scale * predicted
    return np.sqrt(membership @ residuals**2) - np.sqrt(membership @ errors**2)
