"""Contrasts: an encoding as a few numeric series, and those of all sources as one matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from influence.detectors.calibrated.features.encoding import Encoding
from influence.detectors.calibrated.pair_tester import PairTester
from influence.detectors.calibrated.search.sampling import StepSample
from influence.detectors.calibrated.statistics.forecast import MIN_INNOVATION_ENERGY, Forecast

MAX_SOURCE_CONTRASTS = 32
MAX_LEVELS = 16
MAX_DEGREE = 3
TARGET_WORK = 100  # the cost of a target's own series, in contrasts
MIN_VALUES_PER_SOURCE = 4  # some families store further series of each source

Floats = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Contrast:
    """A weight per level of one of a source's encodings. `degree` is 0 for a level's indicator."""

    source: int
    component: str
    encoding_index: int
    weights: Floats
    degree: int

    def compute_innovations(self, forecast: Forecast) -> Floats:
        return _compute_innovations(forecast, self.weights[None])[0]

    def compute_variances(self, forecast: Forecast) -> Floats:
        """Return the variance of each step's innovation under `forecast`."""
        distributions = forecast.get_distributions()
        variances = distributions @ self.weights**2 - (distributions @ self.weights) ** 2
        if forecast.weights is not None:
            variances *= forecast.weights**2
        return np.maximum(variances, 0) * (forecast.encoding.values >= 0)


@dataclass(frozen=True, eq=False)
class SourceMatrix:
    """The innovations of all sources, with a row per contrast and a mean square of 1 in each row.

    There is a column per step of `sample`. `sources` has the source of each row, and `scales` the
    factor by which the row was divided.
    """

    contrasts: NDArray[Any]
    sources: NDArray[np.intp]
    values: Floats
    scales: Floats
    sample: StepSample

    @classmethod
    def from_tester(cls, tester: PairTester, sources_by_target: Sequence[Sequence[int]]) -> Self:
        sources = sorted(set().union(*sources_by_target))
        contrasts = [
            contrast for source in sources for contrast in _list_source_contrasts(tester, source)
        ]
        row_sources = np.array([contrast.source for contrast in contrasts], dtype=np.intp)
        row_counts = np.bincount(row_sources, minlength=len(tester.agents))
        sample = StepSample.from_budget(
            tester.timeline.segment_offsets,
            sum(
                int(row_counts[[*group]].sum()) + TARGET_WORK
                for group in sources_by_target
                if group
            ),
            max(len(contrasts), MIN_VALUES_PER_SOURCE * len(sources)),
        )
        values = np.empty((len(contrasts), len(sample)), dtype=np.float32)

        def fill_rows(source: int) -> None:
            forecasts, rows = tester.get_forecasts(source), np.flatnonzero(row_sources == source)
            for index, group in groupby(rows, lambda row: contrasts[row].encoding_index):
                indices = list(group)
                weights = np.array([contrasts[row].weights for row in indices])
                values[indices] = _compute_innovations(forecasts[index], weights, sample.steps)

        tester.map_parallel(fill_rows, sources, "Preparing features")
        energies = np.einsum("rs,rs->r", values, values)
        scales = np.sqrt(energies / values.shape[1])
        values /= np.where(energies < MIN_INNOVATION_ENERGY, np.float32(np.inf), scales)[:, None]
        return cls(np.array(contrasts, dtype=object), row_sources, values, scales, sample)


@dataclass(frozen=True, eq=False)
class Factor:
    """A standardised contrast of a column. `table` has a value per level, then 0 for missing."""

    encoding: Encoding
    table: Floats

    def get_values(self, steps: Any = slice(None)) -> Floats:
        return self.table.take(self.encoding.values[steps])


def compute_contrast_weights(encoding: Encoding, limit: int) -> Floats:
    """Return at most `limit` rows: polynomials over bins, or else indicators of frequent levels."""
    if encoding.position is not None:
        return _compute_polynomials(encoding.size)[:limit]
    count = min(limit, MAX_LEVELS, encoding.size - (encoding.size <= 2))
    levels = encoding.get_most_frequent_levels(count)
    return np.eye(encoding.size, dtype=np.float32)[levels]


def list_factors(encoding: Encoding, limit: int) -> list[Factor]:
    """Return at most `limit` contrasts of `encoding`, with mean 0 and a mean square of 1."""
    weights = compute_contrast_weights(encoding, limit)
    counts = encoding.counts
    weights = weights - (weights @ counts / max(1, int(counts.sum())))[:, None]
    weights /= np.sqrt(weights**2 @ counts / len(encoding.values) + 1e-12)[:, None]
    table = np.column_stack([weights, np.zeros(len(weights))]).astype(np.float32)
    return [Factor(encoding, row) for row in table]


def list_own_factors(components: Sequence[Encoding], limit: int) -> list[Factor]:
    """Return at most `limit` contrasts, divided evenly among the first `components`."""
    share = max(1, limit // max(1, len(components)))
    return [factor for encoding in components[:limit] for factor in list_factors(encoding, share)]


def standardise_series(series: NDArray[Any]) -> Floats:
    """Centre the last axis and scale it to a mean square of 1; NaN becomes 0."""
    values, present = series.copy(), np.isfinite(series)
    if present.all():
        values -= values.mean(axis=-1, keepdims=True)
    else:
        values[~present] = 0
        counts = np.maximum(present.sum(axis=-1, keepdims=True), 1)
        values -= values.sum(axis=-1, keepdims=True) / counts
        values *= present
    scales = np.sqrt(np.vecdot(values, values)[..., None] / values.shape[-1])
    values /= np.where(scales > 1e-6, scales, np.inf)
    return values.astype(np.float32, copy=False)


def shift_series[T: np.number](
    series: NDArray[T], lag: int, segment_offsets: NDArray[np.int64]
) -> NDArray[T]:
    """Delay the last axis by `lag` steps, or advance it if negative; 0 across a segment start."""
    if lag == 0:
        return series
    step_count, distance = series.shape[-1], abs(lag)
    is_valid = segment_offsets[distance:step_count] >= distance
    shifted = np.zeros_like(series)
    if lag > 0:
        np.multiply(series[..., :-distance], is_valid, out=shifted[..., distance:])
    else:
        np.multiply(series[..., distance:], is_valid, out=shifted[..., :-distance])
    return shifted


def _list_source_contrasts(tester: PairTester, source: int) -> list[Contrast]:
    agent = tester.agents[source]
    encodings = [item for item in enumerate(agent.encodings) if item[1].component is not None]
    limit = max(1, MAX_SOURCE_CONTRASTS // max(1, len(encodings)))
    ordered = {item.name for item in agent.log.components if item.kind == "ordered" and item.levels}
    contrasts = []
    for index, encoding in encodings:
        # Over a few ordered levels, the polynomials span the same effects as the indicators.
        is_complete = encoding.component in ordered and encoding.size <= MAX_DEGREE + 1
        is_polynomial = is_complete or encoding.position is not None
        rows = (
            _compute_polynomials(encoding.size)[:limit]
            if is_polynomial
            else compute_contrast_weights(encoding, limit)
        )
        contrasts += [
            Contrast(source, str(encoding.component), index, weights, degree * is_polynomial)
            for degree, weights in enumerate(rows, start=1)
        ]
    return contrasts


def _compute_innovations(forecast: Forecast, weights: Floats, steps: Any = slice(None)) -> Floats:
    innovations = weights @ forecast.get_innovations(steps).T
    return innovations if forecast.weights is None else innovations * forecast.weights[steps]


@cache
def _compute_polynomials(size: int) -> Floats:
    """Return orthonormal polynomials from degree 1, with a column per bin."""
    powers = np.vander(np.linspace(-1, 1, size), min(size, MAX_DEGREE + 1), increasing=True)
    return np.linalg.qr(powers)[0].T[1:].astype(np.float32)
