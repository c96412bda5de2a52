"""Slow, straightforward reference implementations that share no code with the package."""

import math
import warnings
from itertools import groupby

import numpy as np
from scipy import special, stats
from sklearn.metrics import mutual_info_score


def _wrap_scipy(function):
    def compute_statistic(x, y):
        with warnings.catch_warnings(action="ignore"):
            return function(x, y).statistic

    return compute_statistic


def _compute_distances(values):
    return np.abs(np.subtract.outer(values, values))


def distance_correlation(x, y):
    a, b = (d - d.mean(0) - d.mean(1)[:, None] + d.mean() for d in map(_compute_distances, (x, y)))
    normaliser = math.sqrt((a * a).mean() * (b * b).mean())
    return math.sqrt(max(0, (a * b).mean()) / normaliser) if normaliser else 0.0


def assign_labels(values, bins=None):
    n = len(values)
    levels, codes = np.unique(values, return_inverse=True)
    bins = bins or max(2, round(n ** (1 / 3)))
    if len(levels) <= max(bins, 2 * math.sqrt(n)) or not (levels % 1).any():
        return codes
    return (2 * stats.rankdata(values) - 1).astype(int) * bins // (2 * n)


def mutual_information(x, y, bins=None):
    return mutual_info_score(assign_labels(x, bins), assign_labels(y, bins))


def knn_mutual_information(x, y, k=3):
    if np.ptp(x) == 0 or np.ptp(y) == 0:
        return 0.0
    dx, dy = _compute_distances(x) / np.std(x), _compute_distances(y) / np.std(y)
    joint = np.maximum(dx, dy)
    radius = np.sort(joint)[:, [k]] * (1 - 1e-12)
    m, mx, my = ((d <= radius).sum(1) for d in (joint, dx, dy))
    if len(set(x)) == len(set(y)) == len(x):
        m = k
    psi = special.digamma
    return max(0.0, psi(len(x)) + np.mean(psi(m) - psi(mx) - psi(my)))


def _compute_equipartition(sizes, max_bins):
    bin_indices, bin_index, bin_size, remaining = [], 0, 0, sum(sizes)
    for size in sizes:
        ideal_size = remaining / (max_bins - bin_index)
        if bin_size and abs(bin_size + size - ideal_size) >= abs(bin_size - ideal_size):
            bin_index, remaining, bin_size = bin_index + 1, remaining - bin_size, 0
        bin_indices.append(bin_index)
        bin_size += size
    return np.array(bin_indices)


def _count_superclumps(u, row, max_superclumps):
    """Return the point count per row for every clump or superclump."""
    groups = [np.bincount(row[u == value], minlength=row.max() + 1) for value in np.unique(u)]
    kinds = [g.argmax() if np.count_nonzero(g) == 1 else -1 - i for i, g in enumerate(groups)]
    runs = groupby(range(len(groups)), kinds.__getitem__)
    clumps = np.array([sum(groups[i] for i in run) for _, run in runs])
    if len(clumps) <= max_superclumps:
        return clumps
    bin_indices = _compute_equipartition(clumps.sum(1), max_superclumps)
    return np.array(
        [clumps[bin_indices == bin_index].sum(0) for bin_index in np.unique(bin_indices)]
    )


def _generate_grid_scores(u, v, max_cells, c):
    _, codes, sizes = np.unique(v, return_inverse=True, return_counts=True)
    for rows in range(2, max_cells // 2 + 1):
        row = _compute_equipartition(sizes, rows)[codes]
        if row.max() == 0:
            continue
        superclumps = _count_superclumps(u, row, max(int(c * (max_cells // rows)), 1))
        cumulative_counts = np.vstack([0 * superclumps[0], superclumps.cumsum(0)])
        column_counts = np.abs(cumulative_counts[None] - cumulative_counts[:, None])
        cost = special.entr(column_counts).sum(2) - special.entr(column_counts.sum(2))
        cost[np.tril_indices(len(cost), -1)] = np.inf
        min_costs = cost[0]
        for columns in range(2, max_cells // rows + 1):
            min_costs = (min_costs[:, None] + cost).min(0)
            information = (cost[0, -1] - min_costs[-1]) / len(u)
            yield rows, columns, information / math.log(min(columns, row.max() + 1))


def mic(x, y, alpha=0.6, c=15, equicharacteristic=False):
    max_cells = int(max(len(x) ** alpha, 4) if alpha <= 1 else min(alpha, len(x)))
    use_all_grids = not equicharacteristic
    x_scores = [
        s
        for rows, cols, s in _generate_grid_scores(x, y, max_cells, c)
        if use_all_grids or cols < rows
    ]
    y_scores = [
        s
        for rows, cols, s in _generate_grid_scores(y, x, max_cells, c)
        if use_all_grids or cols <= rows
    ]
    return max([0.0, *x_scores, *y_scores])


REFERENCES = {
    "pearson": _wrap_scipy(stats.pearsonr),
    "kendall": _wrap_scipy(stats.kendalltau),
    "spearman": _wrap_scipy(stats.spearmanr),
    "distance_correlation": distance_correlation,
    "mutual_information": mutual_information,
    "knn_mutual_information": knn_mutual_information,
    "mic": mic,
    "mic_e": lambda x, y, **options: mic(x, y, equicharacteristic=True, **options),
}
