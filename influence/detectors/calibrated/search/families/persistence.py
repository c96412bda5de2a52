"""Effects whose direction depends on something unlogged that changes slowly, such as a position.

Such an effect averages to 0. But if two nearby steps have similar choices, they have similar
outcomes: the inner product of a step's innovation and an earlier choice correlates with the product
of their outcomes. A reward with momentum also shows the direction in its changes since that choice.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.detectors.calibrated.features.encoding import Levels
from influence.detectors.calibrated.pair_tester import DECISIVE_P_VALUE, PairTester
from influence.detectors.calibrated.search.contrasts import Contrast, Floats, shift_series
from influence.detectors.calibrated.search.feature import Feature
from influence.detectors.calibrated.search.outcomes import bound_series, build_bounded_outcome
from influence.detectors.calibrated.search.screen import (
    MIN_VERIFIED_SCORE,
    SharedInputs,
    TargetScreen,
    compute_norms,
)
from influence.detectors.calibrated.statistics.forecast import Forecast
from influence.detectors.calibrated.statistics.response import Response

GAP_WEIGHTS = 0.85 ** np.arange(8, dtype=np.float32)  # for steps that are 1 to 8 apart
MIN_MOMENTUM = 0.2  # the autocorrelation of the reward's changes; -0.5 for independent rewards
CHANGE_WEIGHT = 0.25  # relative to an outcome
CHANGE_DECAY = 0.75  # per step, of a choice's share in the reward's change
MIN_COMPONENT_SCORE = 3.0


@dataclass(frozen=True, eq=False, kw_only=True)
class PersistentFeature(Feature):
    """The inner product runs over `contrasts`. Only `components` have a significant share.

    `changes` are those of the reward, if it has momentum.
    """

    contrasts: Sequence[Contrast]
    components: Sequence[str]
    changes: Floats | None

    @property
    def variables(self) -> list[tuple[int, str]]:
        return [(self.source, component) for component in self.components]

    def select_forecasts(self, tester: PairTester, forecasts: Sequence[Forecast]) -> list[Forecast]:
        return [forecasts[index] for index in self._list_encoding_indices()]

    def compute_score(
        self, tester: PairTester, forecasts: Sequence[Forecast], series: Floats
    ) -> float:
        offsets = tester.timeline.segment_offsets
        by_index = dict(zip(self._list_encoding_indices(), forecasts, strict=True))
        levels = [by_index[item.encoding_index].encoding.values for item in self.contrasts]
        choices = _expand_choices(self.contrasts, levels)
        similarities = _compute_products(self._compute_innovations(forecasts), choices, offsets)
        return _compute_exact_score(similarities, _weight_outcomes(series, self.changes, offsets))

    def estimate_strength(
        self, tester: PairTester, forecasts: Sequence[Forecast], response: Response
    ) -> float:
        """Regress the products of consecutive outcomes on the similarity of their choices."""
        offsets, innovations = tester.timeline.segment_offsets, self._compute_innovations(forecasts)
        similarities = _compute_products(innovations, innovations, offsets)[0]
        products = _compute_products(response.residual[None], response.residual[None], offsets)[0]
        slope = max(0.0, similarities @ products / (similarities @ similarities + 1e-30))
        variance = slope * np.square(innovations).sum() / max(1, innovations.any(axis=0).sum())
        return float(np.sqrt(2 * variance)) * response.scale

    def _list_encoding_indices(self) -> list[int]:
        return sorted({contrast.encoding_index for contrast in self.contrasts})

    def _compute_innovations(self, forecasts: Sequence[Forecast]) -> Floats:
        by_index = dict(zip(self._list_encoding_indices(), forecasts, strict=True))
        return np.array(
            [
                contrast.compute_innovations(by_index[contrast.encoding_index])
                for contrast in self.contrasts
            ]
        )


def screen_persistence(screen: TargetScreen) -> Iterator[Feature]:
    tester, matrix, sample = screen.tester, screen.shared.matrix, screen.sample
    changes = _compute_changes(screen)
    outcomes = [*screen.outcomes[1:]]
    # The pairwise test's short-memory view covers one component and a reward without momentum.
    has_vectors = any(len(tester.agents[source].components) > 1 for source in screen.sources)
    if has_vectors or changes is not None:
        response = tester.base_responses[screen.target]
        outcomes += filter(None, [build_bounded_outcome(screen.agent, response, tester.timeline)])
    if not outcomes:
        return
    first_rows, similarities = screen.shared.compute_once(_compute_similarities)
    offsets, lags = sample.segment_offsets, tester.lags
    sampled_changes = None if changes is None else sample.select_steps(changes)
    weighted = [
        _weight_outcomes(sample.select_steps(outcome.series), sampled_changes, offsets)
        for outcome in outcomes
    ]
    products = np.empty((len(weighted) * len(lags), *weighted[0].shape), dtype=np.float32)
    for shifted, (series, lag) in zip(products, product(weighted, lags), strict=True):
        shifted[:] = shift_series(series, -lag, offsets)
    flattened = products.reshape(len(products), -1)
    rows = screen.select_rows(matrix.sources[first_rows])
    similarities = similarities[rows]
    scores = np.dot(similarities, flattened.T) / compute_norms(flattened)
    for row, column in np.argwhere(scores > MIN_VERIFIED_SCORE):
        by_gap = similarities[row].reshape(len(GAP_WEIGHTS), -1)
        scores[row, column] = _compute_exact_score(by_gap, products[column])
    contrasts, sources = matrix.contrasts[first_rows][rows], matrix.sources[first_rows][rows]
    known = screen.shared.known.get(screen.target, ())
    decided = {pair.source for pair in known if pair.p_value <= DECISIVE_P_VALUE}
    for column, fields in screen.select_best(np.maximum(scores, 0), contrasts, sources):
        if fields["contrast"].source in decided:  # the feature could add nothing to that edge
            continue
        source_rows = _select_linear_rows(screen.shared, fields["contrast"].source)
        outcome_index, lag_index = divmod(column, len(lags))
        fields["test_count"] /= 2  # the test is one-sided
        yield PersistentFeature(
            outcome=outcomes[outcome_index],
            lag=lags[lag_index],
            contrasts=list(matrix.contrasts[source_rows]),
            components=_find_components(screen.shared, source_rows, products[column]),
            changes=changes,
            **fields,
        )


def _compute_changes(screen: TargetScreen) -> Floats | None:
    """Return the reward's bounded changes with a mean square of 1, or None without momentum."""
    reward, offsets = screen.agent.reward, screen.tester.timeline.segment_offsets
    changes = np.diff(reward, prepend=reward[0])
    changes[np.isnan(changes) | (offsets == 0)] = 0
    signs = np.sign(changes)
    if signs[1:] @ signs[:-1] <= MIN_MOMENTUM * (signs @ signs):
        return None
    changes = bound_series(changes)
    return changes * (np.float32(np.sqrt(len(changes))) / compute_norms(changes))


def _compute_exact_score(similarities: Floats, products: Floats) -> float:
    """Return the z-score without assuming that the gaps, or the sizes of both, are independent."""
    gains = np.einsum("gs,gs->s", similarities, products).astype(float)
    expected = np.sum((compute_norms(similarities) * compute_norms(products)) ** 2) / len(gains)
    return max(0.0, gains.sum() / np.sqrt(max(gains @ gains, expected)))


def _weight_outcomes(
    series: Floats, changes: Floats | None, segment_offsets: NDArray[np.int64]
) -> Floats:
    """Multiply each outcome by the evidence on the effect of each earlier choice; a row per gap."""
    products = _compute_products(series[None], series[None], segment_offsets) * GAP_WEIGHTS[:, None]
    if changes is not None:
        total = np.zeros_like(series)
        by_gap = _compute_products(series[None], changes[None], segment_offsets)
        for row, weight, change_products in zip(products, GAP_WEIGHTS, by_gap, strict=True):
            total = CHANGE_DECAY * total + weight * change_products
            row += CHANGE_WEIGHT * total
    return products


def _compute_products(later: Floats, earlier: Floats, segment_offsets: NDArray[np.int64]) -> Floats:
    """Return the centred inner products of columns, with a row per gap between them."""
    products = np.zeros((len(GAP_WEIGHTS), later.shape[1]), dtype=np.float32)
    for gap, row in enumerate(products, start=1):
        np.einsum("rs,rs->s", later[:, gap:], earlier[:, :-gap], out=row[gap:])
        is_valid = (segment_offsets >= gap) & (row != 0)
        row *= is_valid
        row -= row.sum() / max(1, int(np.count_nonzero(is_valid)))
        row *= is_valid
    return products


def _expand_choices(contrasts: Sequence[Contrast], levels: Sequence[Levels]) -> Floats:
    """Return each contrast's centred value at its `levels`, and 0 where those are missing."""
    rows = []
    for contrast, values in zip(contrasts, levels, strict=True):
        row, present = contrast.weights.take(values), values >= 0
        rows.append((row - float(row @ present) / max(1, int(present.sum()))) * present)
    return np.array(rows)


def _select_linear_rows(shared: SharedInputs, source: int) -> list[int]:
    rows = np.flatnonzero(shared.matrix.sources == source).tolist()
    return [row for row in rows if shared.matrix.contrasts[row].degree <= 1]


def _compute_similarity(shared: SharedInputs, rows: Sequence[int]) -> Floats:
    """Return the flattened products of the matrix `rows`, with a mean square of 1."""
    matrix, agents = shared.matrix, shared.tester.agents
    innovations, contrasts = matrix.values[rows] * matrix.scales[rows, None], matrix.contrasts[rows]
    levels = [
        matrix.sample.select_steps(agents[item.source].encodings[item.encoding_index].values)
        for item in contrasts
    ]
    choices = _expand_choices([*contrasts], levels)
    products = _compute_products(innovations, choices, matrix.sample.segment_offsets).ravel()
    return products * (np.float32(np.sqrt(len(products))) / compute_norms(products))


def _compute_similarities(shared: SharedInputs) -> tuple[NDArray[Any], Floats]:
    """Return the first matrix row of each source, and the sources' similarities."""
    sources, first_rows = np.unique(shared.matrix.sources, return_index=True)
    similarities = np.empty(
        (len(sources), len(GAP_WEIGHTS) * len(shared.matrix.sample)), np.float32
    )
    for source, row in zip(sources, similarities, strict=True):
        row[:] = _compute_similarity(shared, _select_linear_rows(shared, source))
    return first_rows, similarities


def _find_components(shared: SharedInputs, rows: Sequence[int], products: Floats) -> list[str]:
    """List the best component among the matrix `rows`, and the others that are significant."""
    groups: dict[str, list[int]] = {}
    for row in rows:
        groups.setdefault(shared.matrix.contrasts[row].component, []).append(row)
    direction = products.ravel() / np.linalg.norm(products)
    scores = {
        name: _compute_similarity(shared, group) @ direction for name, group in groups.items()
    }
    minimum = min(MIN_COMPONENT_SCORE, max(scores.values()))
    return [name for name, score in scores.items() if score >= minimum]
