"""The inputs that the families' screens share, and the selection of their best features."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.detectors.calibrated.features.encoded_agent import EncodedAgent
from influence.detectors.calibrated.features.encoding import Encoding
from influence.detectors.calibrated.pair_tester import DECISIVE_P_VALUE, Candidate, PairTester
from influence.detectors.calibrated.search.contrasts import (
    Factor,
    Floats,
    SourceMatrix,
    list_own_factors,
    shift_series,
)
from influence.detectors.calibrated.search.outcomes import Outcome
from influence.detectors.calibrated.search.sampling import StepSample
from influence.detectors.calibrated.stages.conditioning import build_conditioning_set

MAX_OWN_CONTRASTS = 4
MIN_VERIFIED_SCORE = 3.0  # a larger score may come from a coincidence of rare events


@dataclass(frozen=True, eq=False)
class SharedInputs:
    """What the screens of all targets use. They propose a feature below `max_p_value`.

    `sources` lists each target's sources to test, and `known` its edges from the pairwise test.
    """

    tester: PairTester
    sources: Sequence[Sequence[int]]
    known: Mapping[int, Sequence[Candidate]]
    matrix: SourceMatrix
    max_delay: int
    max_p_value: float
    _cache: dict[Hashable, Any] = field(default_factory=dict)
    _locks: dict[Hashable, Lock] = field(default_factory=dict)

    def get_known_effects(self, target: int) -> list[Encoding]:
        known = self.known.get(target, ())
        return build_conditioning_set(self.tester, target, known, DECISIVE_P_VALUE).main_effects

    def compute_once[T](self, function: Callable[..., T], *arguments: Hashable) -> T:
        """Return `function(self, *arguments)`, which is computed on first use."""
        with self._locks.setdefault(key := (function, arguments), Lock()):
            if key not in self._cache:
                self._cache[key] = function(self, *arguments)
            return self._cache[key]


@dataclass(frozen=True, eq=False)
class TargetScreen:
    """One target, with the `outcomes` of its reward.

    `team` lists the agents that have the same reward, starting with the lowest index.
    """

    shared: SharedInputs
    target: int
    outcomes: Sequence[Outcome]
    team: Sequence[int]

    @property
    def tester(self) -> PairTester:
        return self.shared.tester

    @property
    def sources(self) -> Sequence[int]:
        return self.shared.sources[self.target]

    @property
    def agent(self) -> EncodedAgent:
        return self.tester.agents[self.target]

    @property
    def sample(self) -> StepSample:
        return self.shared.matrix.sample

    @cached_property
    def own_factors(self) -> list[Factor]:
        """The first contrasts of the target's own components."""
        return list_own_factors(self.agent.components, MAX_OWN_CONTRASTS)

    def select_rows(self, row_sources: NDArray[np.intp]) -> slice | NDArray[np.intp]:
        """Index the rows of `sources`; with most agents, all rows, which avoids a copy."""
        if 2 * len(self.sources) >= len(self.tester.agents):
            return slice(None)
        return np.flatnonzero(np.isin(row_sources, self.sources))

    def correlate_series(
        self, series: Floats, lags: Sequence[int]
    ) -> tuple[Floats, NDArray[Any], NDArray[np.intp]]:
        """Score each contrast against each row of the sampled `series`, at each of `lags`.

        Returns:
            Absolute z-scores with a column per lag and series, and each row's contrast and source.
        """
        matrix, offsets = self.shared.matrix, self.sample.segment_offsets
        advanced = np.concatenate([shift_series(series, -lag, offsets) for lag in lags])
        rows = self.select_rows(matrix.sources)
        values, norms = matrix.values[rows], compute_norms(advanced)
        scores = np.abs(np.dot(values, advanced.T)) / norms
        is_large = (scores > MIN_VERIFIED_SCORE) & (matrix.sources[rows] != self.target)[:, None]
        for row, column in zip(*np.nonzero(is_large), strict=True):
            gains = values[row] * advanced[column]
            scores[row, column] = abs(compute_blended_score(gains, norms[column] ** 2))
        return scores, matrix.contrasts[rows], matrix.sources[rows]

    def scan_series(self, series: Floats) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield the index into `series`, and the fields, of each component's best feature."""
        lags = self.tester.lags
        for column, fields in self.select_best(*self.correlate_series(series, lags)):
            lag_index, index = divmod(column, len(series))
            yield index, fields | {"lag": lags[lag_index]}

    def select_best(
        self, scores: NDArray[Any], contrasts: NDArray[Any], row_sources: NDArray[np.intp]
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        """Find each component's best feature in `scores`, which have a row per contrast.

        Yields:
            The column and the fields of the features that pass the screen.
        """
        test_counts = np.bincount(row_sources)[row_sources] * scores.shape[1]
        best = scores.max(axis=1)
        rows = np.flatnonzero(correct_p_values(best, test_counts) <= self.shared.max_p_value)
        visited = set()
        for row in rows[np.argsort(-best[rows], kind="stable")]:
            contrast = contrasts[row]
            if (variable := (contrast.source, contrast.component)) not in visited:
                visited.add(variable)
                if contrast.source in self.sources:
                    fields = {
                        "target": self.target,
                        "contrast": contrast,
                        "score": float(best[row]),
                    }
                    yield int(scores[row].argmax()), fields | {"test_count": int(test_counts[row])}


def compute_blended_score(gains: NDArray[Any], expected_variance: Any) -> float:
    """Return the z-score of the sum of `gains`. Either variance alone fails for rare events."""
    variance = (gains @ gains + 2 * expected_variance) / 3
    return float(gains.sum() / np.sqrt(variance + 1e-30))


def compute_norms(series: Floats) -> Floats:
    """Return the Euclidean norm of each row, but not 0."""
    return np.sqrt(np.vecdot(series, series)) + np.float32(1e-6)


def correct_p_values(scores: Any, test_counts: Any) -> Any:
    """Return the two-sided p-values of z-`scores` with Bonferroni's correction."""
    from scipy.special import ndtr

    return np.minimum(2 * ndtr(-np.abs(scores, dtype=float)) * test_counts, 1)
