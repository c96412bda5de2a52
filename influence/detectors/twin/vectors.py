"""Dependence between labels and a vector, for many twins at once.

The values are those of `dcor.distance_correlation` and of scikit-learn's `CCA`, with the labels as
indicator columns. Those take one sample at a time; here all twins share the work on the vector.
"""

import numpy as np
from numpy.typing import NDArray

from influence.compiled import kernel
from influence.detectors.twin.sampling import Draws

Floats = NDArray[np.float64]

PROTOTYPE_COUNT = 128
FITTED_STEPS = 5000


def get_prototypes(vectors: Floats, seed: int) -> tuple[Floats, NDArray[np.intp]]:
    """Return prototypes and each vector's nearest one, so that distances cost n, not n²."""
    sample = np.unique(vectors[:: max(1, len(vectors) // FITTED_STEPS)], axis=0)
    if len(sample) > PROTOTYPE_COUNT:
        from sklearn.cluster import kmeans_plusplus

        sample = kmeans_plusplus(sample, PROTOTYPE_COUNT, random_state=seed % 2**32)[0]
    from scipy.cluster.vq import vq

    return sample, vq(vectors, sample)[0].astype(np.intp)


@kernel
def _accumulate_weights(
    levels: Draws, columns: NDArray[np.intp], weights: Floats, tables: Floats
) -> None:
    for row in range(len(levels)):
        for step in range(len(columns)):
            for offset in range(weights.shape[1]):
                tables[row, levels[row, step], columns[step] + offset] += weights[step, offset]


def _build_tables(levels: Draws, columns: NDArray[np.intp], weights: Floats) -> Floats:
    """For each row of `levels`, sum `weights` by level, starting at each step's column."""
    tables = np.zeros((len(levels), int(levels.max()) + 1, columns.max() + weights.shape[1]))
    _accumulate_weights(
        np.ascontiguousarray(levels), columns, np.ascontiguousarray(weights), tables
    )
    return tables


def distance_correlation(levels: Draws, points: Floats, nearest: NDArray[np.intp]) -> Floats:
    """Correlate each row of `levels` with the vectors `points[nearest]`."""
    from scipy.spatial.distance import cdist

    used, nearest = np.unique(nearest, return_inverse=True)
    joint = _build_tables(levels, nearest, np.full((len(nearest), 1), 1 / len(nearest)))
    mass, level_fractions = joint[0].sum(axis=0), joint.sum(axis=2)
    distances = cdist(points[used], points[used])
    means = distances @ mass
    centred = distances - means - means[:, None] + means @ mass
    # Two labels are at distance 1 unless they are equal, and centring removes the constant.
    covariance = -np.sum(
        (joint.reshape(-1, len(used)) @ centred).reshape(joint.shape) * joint, (1, 2)
    )
    squares = np.sum(level_fractions**2, axis=1)
    variances = (squares - 2 * np.sum(level_fractions**3, axis=1) + squares**2) * (
        mass @ centred**2 @ mass
    )
    varies = variances > 1e-14 * distances.max() ** 2
    return np.sqrt(np.maximum(covariance, 0) * varies / np.sqrt(np.where(varies, variances, 1)))


def canonical_correlation(levels: Draws, vectors: Floats) -> Floats:
    """The first canonical correlation between each row of `levels` and the vectors."""
    axes, sizes, _ = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
    axes = axes[:, sizes > 1e-6 * sizes[0] + 1e-12]
    if not axes.size:
        return np.zeros(len(levels))
    weights = np.column_stack([np.ones(len(axes)), axes])
    sums = _build_tables(levels, np.zeros(len(axes), np.intp), weights)
    return np.linalg.norm(sums[..., 1:] / np.sqrt(np.maximum(sums[..., :1], 1)), 2, axis=(1, 2))
