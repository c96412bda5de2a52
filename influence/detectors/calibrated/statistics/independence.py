"""A test by counting, which saves a regression if no regressor predicts a source's choices."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.compiled import kernel
from influence.detectors.calibrated.features.encoding import Encoding, Levels, encode_quantiles

MIN_PRETEST_STEPS = 5000  # on fewer, a regression costs little more than the test
MAX_SCORE = 3.5  # cross-validation ignores far stronger evidence than this
DRIFT_WINDOWS = (32, 512)  # steps within which a drifting policy is about constant


def is_unpredictable(choices: Sequence[Encoding], regressors: Iterable[Encoding]) -> bool:
    """Return whether each of `choices` appears independent of each of `regressors`."""
    return all(
        compute_dependence_score(regressor, encoding) < MAX_SCORE
        for regressor in regressors
        for encoding in choices
    )


def iter_windows(step_count: int) -> Iterator[Encoding]:
    """Yield the index of each step's window, for windows of several lengths."""
    for length in DRIFT_WINDOWS:
        yield Encoding(
            None, (np.arange(step_count) // length).astype(np.int16), step_count // length + 1
        )


def iter_binned(series: NDArray[Any]) -> Iterator[Encoding]:
    """Yield each series of a dense block, with steps on its last axis, as quantile bins."""
    return map(encode_quantiles, series.reshape(-1, series.shape[-1]))


def compute_dependence_score(first: Encoding, second: Encoding) -> float:
    """Return a chi-square statistic as a z-score. A missing `first` is one more level."""
    table = np.zeros((first.size + 1, second.size + 1))
    count_pairs(first.values, second.values, table)
    table = table[:, 1:]
    rows, columns = table.sum(axis=1), table.sum(axis=0)
    dof = (np.count_nonzero(rows) - 1) * (np.count_nonzero(columns) - 1)
    if dof <= 0 or not rows.any():
        return 0.0
    row_shares, column_shares = rows / rows.sum(), columns / rows.sum()
    expected = np.outer(rows, column_shares)
    # Unlike Pearson's terms, these stay small for one coincidence of two rare levels.
    weights = 1 / (expected + 1)
    excess = float(np.vdot(weights, np.square(table - expected) - table))
    weights *= expected
    excess += float(weights.sum() - (1 - row_shares) @ weights @ (1 - column_shares))
    effective_dof = np.vdot(weights, weights) * dof / np.count_nonzero(weights)
    variance = 2 / (9 * effective_dof)  # of the cube root (Wilson and Hilferty, 1931)
    return float((np.cbrt(1 + excess / effective_dof) - 1 + variance) / np.sqrt(variance))


@kernel
def count_pairs(first: Levels, second: Levels, table: NDArray[np.float64]) -> None:
    """Count each pair of levels, with -1 at index 0. Unlike `np.bincount`, it releases the GIL."""
    for step in range(len(first)):
        table[np.uint64(first[step] + 1), np.uint64(second[step] + 1)] += 1
