"""Coupling: agents with correlated innovations copy each other or share an unlogged cause."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from influence.detectors.calibrated.features.encoded_agent import EncodedAgent
from influence.detectors.calibrated.pair_tester import Candidate
from influence.detectors.calibrated.statistics.forecast import Forecast
from influence.detectors.calibrated.statistics.multiple_testing import (
    combine_p_values,
    compute_p_values,
)
from influence.parallel import thread_map

ALPHA = 0.01
JOINT_ALPHA = 0.1  # over all sources; among a hundred, one is usually coupled by chance
MIN_SQUARED_SCORE = 6.6  # below it, no correlation is significant at ALPHA
MAX_STEPS = 25_000
MAX_LEVELS = 16  # per component
KNOTS = 7

Signature = NDArray[np.int8]


class Coupling(NamedTuple):
    """The coupled `sources`, and whether their evidence holds over all tested sources together."""

    sources: set[int]
    is_significant: bool


def compute_signature(forecasts: Sequence[Forecast], step_count: int) -> Signature:
    """Return an agent's innovations, subsampled and quantised, with a row per level."""
    rows = _get_sample_rows(step_count)
    levels = [np.zeros((0, len(range(step_count)[rows])), dtype=np.float32)]
    for forecast in forecasts:
        if forecast.encoding.component is not None:
            levels.append(
                forecast.get_innovations(rows).T[
                    forecast.encoding.get_most_frequent_levels(MAX_LEVELS)
                ]
            )
    return np.rint(127 * np.clip(np.vstack(levels), -1, 1)).astype(np.int8)


def is_followed(forecasts: Sequence[Forecast], agents: Iterable[EncodedAgent]) -> bool:
    """Test whether a source's innovations predict the configurations of `agents`.

    A follower's logged probabilities already depend on its observation, so its innovations would
    not show the dependence.

    Returns:
        Whether the correlation within a step is significant at `ALPHA`.
    """
    step_count = forecasts[0].step_count
    encodings = (
        encoding.select_rows(_get_sample_rows(step_count))
        for agent in agents
        for encoding in agent.components
    )
    configurations = (
        np.nan_to_num(encoding.get_regressors(KNOTS), copy=False) for encoding in encodings
    )
    return _test_correlation(compute_signature(forecasts, step_count), configurations) <= ALPHA


def find_coupled_sources(
    candidates: Iterable[Candidate],
    sources: Sequence[Sequence[int]],
    signatures: Sequence[Signature],
) -> Coupling:
    """Find the sources that correlate with one of their targets, or with its tested sources."""
    neighbours: dict[int, set[int]] = defaultdict(set)
    for candidate in candidates:
        neighbours[candidate.source].update([candidate.target], sources[candidate.target])

    def test_source(source: int) -> float:
        others = sorted(neighbours[source] - {source})
        return _test_correlation(signatures[source], (signatures[other] for other in others))

    p_values = np.array(thread_map(test_source, neighbours))
    return Coupling(
        set(compress(neighbours, p_values <= ALPHA)), combine_p_values(p_values) <= JOINT_ALPHA
    )


def _get_sample_rows(step_count: int) -> slice:
    return slice(None, None, max(1, -(-step_count // MAX_STEPS)))


def _test_correlation(source: Signature, others: Iterable[NDArray[Any]]) -> float:
    source_series = source.astype(np.float32)
    source_squares = source_series * source_series
    source_variances = source_squares.mean(axis=1)
    scores = [np.zeros(0)]
    for other in others:
        other_series = other.astype(np.float32)
        products = np.dot(source_series, other_series.T)
        energies = np.vecdot(other_series, other_series)
        variance = np.outer(source_variances, energies)
        # The larger of the observed and the expected variance is safe for rare levels too.
        if (rows := (products * products > MIN_SQUARED_SCORE * variance).any(axis=1)).any():
            observed = np.dot(source_squares[rows], np.square(other_series).T)
            variance[rows] = np.maximum(variance[rows], observed)
        scores.append((np.abs(products) / np.sqrt(variance + 1)).ravel())
    return float(combine_p_values(2 * compute_p_values(np.concatenate(scores))))
