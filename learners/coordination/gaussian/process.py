"""One table's posterior under a Gaussian process with a product kernel.

The kernel is split into its leading eigenfunctions and a diagonal remainder, so a fit is linear in
the number of cells. It is exact for tables of up to MAX_FEATURES cells. Variances are in units of
the noise variance, and the constant has a flat prior.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from influence.compiled import kernel
from influence.log import Kind
from learners.coordination.variables import Floats

MAX_FEATURES = 36
MAX_NOMINAL_FEATURES = 12  # a variable with more labels gets group effects instead of features
# The fraction of a variable's kernel that all of its levels share.
SHARED_VARIANCE, SHARED_SMOOTH_VARIANCE = 0.05, 0.3
MIN_REMAINDER = 1e-4


class Basis(NamedTuple):
    """The kernel is features @ features.T + diag(remainders) + group_variance within a group."""

    features: Floats  # a row per cell; the last column is the constant
    remainders: Floats
    groups: NDArray[np.uint32]
    group_variance: float


@lru_cache(maxsize=256)
def _make_axis_features(level_count: int, kind: Kind, has_absence: bool) -> Floats:
    """Return one variable's eigenfunctions, scaled by their prior deviations, constant first."""
    is_smooth = kind != "nominal"
    count = min(level_count, MAX_FEATURES if is_smooth else MAX_NOMINAL_FEATURES)
    orders = np.arange(1, count if is_smooth or count == level_count else 1)
    positions = (np.arange(level_count)[:, None] + 0.5) / level_count
    frequencies = 2 * ((orders + 1) // 2) if kind == "circular" else orders
    phases = np.pi / 2 * (orders % 2) * (kind == "circular")
    functions = np.cos(np.pi * frequencies * positions - phases)
    functions /= np.sqrt((functions**2).mean(axis=0))
    spectrum = (1 + (frequencies / 3) ** 2) ** -2.5 if is_smooth else np.ones(len(orders))
    shared = SHARED_SMOOTH_VARIANCE if is_smooth else SHARED_VARIANCE
    constant = shared + (1 - shared) / (min(level_count, 4) if is_smooth else level_count)
    functions *= np.sqrt((1 - constant) * spectrum / spectrum.sum())
    if has_absence:
        functions = np.pad(functions, ((0, 1), (0, 1)))
        functions[-1, -1] = np.sqrt(1 - constant)
    return np.pad(functions, ((0, 0), (1, 0)), constant_values=np.sqrt(constant))


@lru_cache(maxsize=512)
def make_basis(axes: tuple[tuple[int, Kind, bool], ...]) -> Basis:
    """Return the basis of a table whose axes have these level counts, kinds and absence flags."""
    features, variances, constant_variances = np.ones((1, 1)), np.ones(1), []
    for axis in axes:
        axis_features = _make_axis_features(*axis)
        energies = np.outer((features**2).mean(axis=0), (axis_features**2).mean(axis=0))
        energies[0, 0] = np.inf
        kept = np.argsort(-energies.round(12), axis=None, kind="stable")[:MAX_FEATURES]
        left, right = np.divmod(kept, axis_features.shape[1])
        features = (features[:, None, left] * axis_features[None, :, right]).reshape(-1, len(kept))
        axis_variances = (axis_features**2).sum(axis=1)
        is_truncated = axis[1] == "nominal" and axis[0] > MAX_NOMINAL_FEATURES
        variances = np.outer(
            variances, np.ones(len(axis_features)) if is_truncated else axis_variances
        ).ravel()
        constant_variances.append(axis_features[0, 0] ** 2)
    shape = [level_count + has_absence for level_count, _, has_absence in axes]
    label_counts = [level_count * (kind == "nominal") for level_count, kind, _ in axes]
    groups, group_variance = np.zeros(len(features), np.uint32), 0.0
    if len(axes) > 1 and max(label_counts) > MAX_NOMINAL_FEATURES:
        grouped = int(np.argmax(label_counts))
        groups = np.indices(shape, np.uint32)[grouped].ravel()
        group_variance = np.prod(constant_variances) * (1 / constant_variances[grouped] - 1)
    remainders = np.maximum(variances - (features**2).sum(axis=1) - group_variance, MIN_REMAINDER)
    features[:, 0] = 1
    return Basis(np.ascontiguousarray(features[:, ::-1]), remainders, groups, float(group_variance))


@kernel(_nrt=False, inline="always")
def _add_outer_product(matrix: Floats, vector: Floats, weight: float, start: int) -> None:
    """Add to the upper triangle, from row `start` on."""
    for index in range(start, len(vector)):
        row, factor = matrix[index], weight * vector[index]
        for other in range(np.uint64(index), np.uint64(len(vector))):
            row[other] += factor * vector[other]


@kernel(_nrt=False)
def _factorize_matrix(matrix: Floats) -> float:
    """Replace the upper triangle by U, where U.T @ U is the matrix, except for the last row.

    Returns:
        The log-determinant of the block without the last two rows, the constant and the targets.
    """
    log_determinant = 0.0
    for pivot in range(len(matrix) - 1):
        row = matrix[pivot]
        deviation = np.sqrt(max(row[pivot], 1e-12))
        log_determinant += 2 * np.log(deviation) * (pivot < len(matrix) - 2)
        for index in range(pivot + 1, len(matrix)):
            row[index] /= deviation
        row[pivot] = deviation
        _add_outer_product(matrix, row, -1.0, pivot + 1)
    return log_determinant


@kernel(_nrt=False)
def _solve_upper(factor: Floats, vector: Floats) -> None:
    for index in range(len(vector) - 1, -1, -1):
        total = vector[index]
        for other in range(index + 1, len(vector)):
            total -= factor[index, other] * vector[other]
        vector[index] = total / factor[index, index]


@kernel(_nrt=False, fastmath={"reassoc"}, inline="always")
def _compute_dot(features: Floats, cell: int, coefficients: Floats) -> float:
    total = 0.0
    for index in range(len(coefficients)):
        total += features[cell, index] * coefficients[index]
    return total


@kernel
def fit_table(
    counts: Floats,
    sums: Floats,
    features: Floats,
    remainders: Floats,
    groups: Any,
    group_variance: float,
    snr: float,
) -> tuple[Floats, Floats, float, float]:
    """Fit a table to each cell's count and sum, at the signal-to-noise ratio `snr`.

    Returns:
        The posterior mean; the Cholesky factor of the features' posterior precision; the
        log-determinant of the data's covariance; and the mean's squared norm under the prior.
    """
    size, group_count = features.shape[1], int(groups[-1]) + 1
    gram, vector = np.zeros((size + 1, size + 1)), np.zeros(size + 1)
    group_sums, group_precisions = np.zeros((group_count, size + 1)), np.zeros(group_count)
    log_determinant = (size - 1) * np.log(snr)
    for cell in range(len(counts)):
        if counts[cell] > 0:
            inflation = 1 + counts[cell] * snr * remainders[cell]
            log_determinant += np.log(inflation)
            precision = counts[cell] / inflation
            for index in range(size):
                vector[index] = features[cell, index]
            vector[size] = sums[cell] / counts[cell]
            _add_outer_product(gram, vector, precision, 0)
            group_precisions[groups[cell]] += precision
            for index in range((size + 1) * (group_variance > 0)):
                group_sums[groups[cell], index] += precision * vector[index]
    gains = np.zeros(group_count)
    for group in range(group_count):
        if group_variance * group_precisions[group] > 0:
            inflation = 1 + snr * group_variance * group_precisions[group]
            log_determinant += np.log(inflation)
            gains[group] = snr * group_variance / inflation
            _add_outer_product(gram, group_sums[group], -gains[group], 0)
    for index in range(size - 1):
        gram[index, index] += 1 / snr
    log_determinant += _factorize_matrix(gram)
    coefficients, squared_norm = gram[:size, size].copy(), 0.0
    _solve_upper(gram, coefficients)
    for index in range(size - 1):
        squared_norm += coefficients[index] ** 2 / snr
    for group in range(group_count * (group_variance > 0)):
        gains[group] *= group_sums[group, size] - _compute_dot(group_sums, group, coefficients)
        squared_norm += gains[group] ** 2 / (snr * group_variance)
    means = np.empty(len(counts))
    for cell in range(len(counts)):
        variance = snr * remainders[cell]
        means[cell] = _compute_dot(features, cell, coefficients) + gains[groups[cell]]
        deviation = (sums[cell] - counts[cell] * means[cell]) / (counts[cell] + 1 / variance)
        means[cell] += deviation
        squared_norm += deviation**2 / variance
    return means, gram, log_determinant, squared_norm


@kernel
def fit_rows(
    cells: Any,
    weights: Floats,
    targets: Floats,
    features: Floats,
    remainders: Floats,
    groups: Any,
    group_variance: float,
    snr: float,
) -> Any:
    """Return the results of `fit_table`, the cells' counts and sums, and the rows' residuals."""
    counts, sums = np.zeros(len(features)), np.zeros(len(features))
    for row in range(len(cells)):
        counts[cells[row]] += weights[row]
        sums[cells[row]] += weights[row] * targets[row]
    fit = fit_table(counts, sums, features, remainders, groups, group_variance, snr)
    residuals, squared_error = np.empty(len(cells)), 0.0
    for row in range(len(cells)):
        residuals[row] = targets[row] - fit[0][cells[row]]
        squared_error += weights[row] * residuals[row] ** 2
    return fit, counts, sums, residuals, squared_error


@kernel
def sample_errors(
    factor: Floats,
    counts: Floats,
    features: Floats,
    remainders: Floats,
    snr: float,
    normals: Floats,
) -> Floats:
    """Return a posterior sample minus the mean. `normals` has a value per feature and cell."""
    size, errors = features.shape[1], np.empty(len(counts))
    coefficients = normals[:size].copy()
    _solve_upper(factor, coefficients)
    for cell in range(len(counts)):
        variance = snr * remainders[cell]
        prior_weight = 1 / (1 + counts[cell] * variance)
        errors[cell] = prior_weight * _compute_dot(features, cell, coefficients)
        errors[cell] += np.sqrt(prior_weight * variance) * normals[size + cell]
    return errors
