"""Shifts, sums and averages of series, which have their steps on the last axis."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.detectors.calibrated.features.encoding import Encoding, Series
from influence.detectors.calibrated.features.timeline import compute_running_averages

AUTOCORRELATION_STEPS = 4000


def lag_series(series: NDArray[Any], lag: int, offsets: NDArray[np.int64]) -> NDArray[Any]:
    """Shift by `lag` steps, with NaN where that crosses the start of an episode or segment."""
    if lag == 0:
        return series
    is_valid = np.minimum(offsets, np.arange(len(offsets))) >= lag
    return np.where(is_valid, np.roll(series, lag, axis=-1), np.float32(np.nan))


def lag_block(block: Any, lag: int, offsets: NDArray[np.int64]) -> Any:
    """Apply `lag_series` to an array or to an encoding."""
    if not isinstance(block, Encoding):
        return lag_series(block, lag, offsets)
    return block.apply_lag(lag, np.minimum(offsets, np.arange(len(offsets)))) if lag else block


def sum_later_steps(
    series: NDArray[Any], start: int, stop: int, offsets: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Sum the values `start` to `stop` - 1 steps later (earlier if negative), within an episode."""
    steps = np.arange(len(offsets))
    boundaries = np.append(np.flatnonzero((offsets == 0) | (steps == 0)), len(steps))
    first, end = (
        np.repeat(ends, np.diff(boundaries)) for ends in (boundaries[:-1], boundaries[1:])
    )
    totals = np.cumulative_sum(series, axis=-1, dtype=float, include_initial=True)
    upper, lower = (np.clip(steps + shift, first, end) for shift in (stop, start))
    return totals.take(upper, axis=-1) - totals.take(lower, axis=-1)


def sum_block_products(series: Series, factor: Series, block_steps: int) -> NDArray[np.float64]:
    """Sum each row of `series` times `factor` over consecutive blocks of `block_steps` steps."""
    count = len(factor) // block_steps
    end = count * block_steps
    blocks = series.T[:end].reshape(count, block_steps, len(series))
    sums = (factor[:end].reshape(count, 1, block_steps) @ blocks)[:, 0]
    return np.vstack([sums, series[:, end:] @ factor[end:]], dtype=float).T


def centre_rows(series: NDArray[Any]) -> Series:
    """Centre each row on its values that are not missing, and set the others to 0."""
    present = ~np.isnan(series)
    if present.all():
        return series - series.mean(axis=1, keepdims=True)
    filled = np.where(present, series, np.float32(0))
    means = filled.sum(axis=1, keepdims=True) / present.sum(axis=1, keepdims=True).clip(1)
    return (filled - means.astype(np.float32)) * present


def smooth_series(series: NDArray[Any], rate: float) -> Series:
    """Return exponential averages of the earlier steps."""
    series, step_count = np.ascontiguousarray(series, dtype=np.float32), series.shape[1]
    averages = np.empty_like(series)
    cells, starts = np.zeros(step_count, np.int16), np.zeros(step_count, bool)
    compute_running_averages(series, cells, starts, np.array([rate], float), averages[None])
    return averages


def sample_windows(step_count: int, sample_size: int, window_count: int) -> NDArray[np.intp]:
    """Return the indices of about `sample_size` steps, in evenly spaced windows."""
    if step_count <= sample_size:
        return np.arange(step_count)
    width = sample_size // window_count
    starts = np.linspace(0, step_count - width, window_count).astype(np.intp)
    return (starts[:, None] + np.arange(width)).ravel()


def estimate_autocorrelation(encoding: Encoding) -> float:
    """Apply `compute_autocorrelation` to the regressors in a sample of the steps."""
    rows = sample_windows(len(encoding.values), AUTOCORRELATION_STEPS, 20)
    return compute_autocorrelation(encoding.take_rows(rows).get_regressors())


def compute_autocorrelation(series: Series) -> float:
    """Return the correlation of consecutive steps, pooled over the rows."""
    centred = centre_rows(series)
    product = np.einsum("rs,rs->", centred[:, 1:], centred[:, :-1])
    return float(product / max(np.vdot(centred, centred), 1e-30))
