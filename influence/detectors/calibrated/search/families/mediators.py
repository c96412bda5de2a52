"""Effects that reach the reward through the target's later state.

Both links must be significant: the source changes a state column, and that column predicts the
reward. A column that merely shows the source to the target gives no edge.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from influence.detectors.calibrated.features.encoding import Encoding
from influence.detectors.calibrated.pair_tester import PairTester
from influence.detectors.calibrated.search.contrasts import (
    Floats,
    list_factors,
    shift_series,
    standardise_series,
)
from influence.detectors.calibrated.search.feature import Feature
from influence.detectors.calibrated.search.outcomes import StateOutcome
from influence.detectors.calibrated.search.paths import Path, PathTester
from influence.detectors.calibrated.search.screen import TargetScreen, correct_p_values
from influence.detectors.calibrated.statistics.adjustment import adjust_forecasts
from influence.detectors.calibrated.statistics.forecast import Forecast
from influence.detectors.calibrated.statistics.regression import Ridge, make_single_cell
from influence.detectors.calibrated.statistics.response import CLIP, Response
from influence.log import Component

MAX_SERIES = 48  # of all discrete columns together
NEGLIGIBLE_P_VALUE = 1e-9  # among links below it, the earliest is reported
MAX_SHORTFALL = 3.0  # of the z-score of the total effect, below what the two links imply


@dataclass(frozen=True, eq=False, kw_only=True)
class MediatedFeature(Feature):
    """`lag` leads from the source to the column, and `path` from there to the reward."""

    priority = 1  # it says more than a direct effect on the reward would

    outcome: StateOutcome
    path: Path

    @property
    def annotates(self) -> bool:
        return True

    def get_edge_fields(self) -> dict[str, Any]:
        return {"via": self.outcome.state.component, "lag": max(0, self.lag + self.path.lag)}

    def adjust_forecasts(
        self, tester: PairTester, forecasts: Sequence[Forecast], covariates: Sequence[Encoding]
    ) -> list[Forecast]:
        """Condition on what the target observed and did at the source's step, not on later ones."""
        target = tester.agents[self.target]
        earlier = tester.apply_lag([*target.state, *target.partitions], self.lag)
        stateless = replace(target.drop_configuration(), state=())
        return adjust_forecasts(
            forecasts, self.lag, stateless, [*covariates, *earlier], tester.timeline
        )

    def estimate_strength(
        self, tester: PairTester, forecasts: Sequence[Forecast], response: Response
    ) -> float:
        """Multiply the first link, in standard deviations of the innovations, by the second."""
        change = super().estimate_strength(tester, forecasts, response)
        return change / (float(response.residual.std()) * response.scale + 1e-12) * self.path.slope


def screen_mediators(screen: TargetScreen) -> Iterator[Feature]:
    lags = screen.tester.lags[1:]
    if not lags or not (outcomes := _list_state_outcomes(screen)):
        return
    scores, contrasts, sources = screen.correlate_series(
        np.array([screen.sample.select_steps(outcome.series) for outcome in outcomes]), lags
    )
    scores, path_tester = scores.reshape(len(scores), len(lags), -1), None
    for _, fields in screen.select_best(scores.reshape(len(scores), -1), contrasts, sources):
        path_tester = path_tester or PathTester(screen, outcomes)
        best, rows = fields["contrast"], np.flatnonzero(sources == fields["contrast"].source)
        rows = rows[[contrast.component == best.component for contrast in contrasts[rows]]]
        p_values = correct_p_values(scores[rows].max(axis=0), fields["test_count"])
        links = np.argwhere(p_values <= screen.shared.max_p_value).tolist()
        paths = path_tester.test_columns({index for _, index in links}, best)
        _, lag_index, _, index = min(
            (
                max(p_values[lag, index], paths[index].p_value, NEGLIGIBLE_P_VALUE),
                lag,
                paths[index].p_value,
                index,
            )
            for lag, index in links
        )
        row = rows[scores[rows, lag_index, index].argmax()]
        fields.update(contrast=contrasts[row], score=float(scores[row, lag_index, index]))
        feature = MediatedFeature(
            **fields,
            outcome=outcomes[index],
            lag=lags[lag_index],
            path=paths[index],
            min_p_value=paths[index].p_value,
        )
        if not _is_refuted(screen, feature):
            yield feature


def _is_refuted(screen: TargetScreen, feature: MediatedFeature) -> bool:
    """Test whether the reward lacks the effect that the links imply, as for a mere sensor."""
    path, matrix = feature.path, screen.shared.matrix
    if path.multipliers is None:
        return False
    (values,) = matrix.values[matrix.contrasts == feature.contrast]
    values = shift_series(values, feature.lag, screen.sample.segment_offsets)
    innovations = screen.sample.select_steps(feature.outcome.series)
    multipliers = screen.sample.select_steps(path.multipliers)
    implied = path.score * (values @ innovations) / np.sqrt(len(values) * len(path.multipliers))
    observed = values @ multipliers / (np.linalg.norm(multipliers) + 1e-6)
    shortfall = abs(implied) - np.sign(implied) * observed
    return bool(shortfall > max(MAX_SHORTFALL, abs(implied) / 2))


def _list_state_outcomes(screen: TargetScreen) -> list[StateOutcome]:
    """Return the columns' series, without what their past and the target's choices explain."""
    tester, agent, timeline = screen.tester, screen.agent, screen.tester.timeline
    columns = [
        *zip(agent.state, agent.log.state, strict=True),
        *zip(tester.shared_state, tester.log.state, strict=True),
    ]
    limit = max(1, MAX_SERIES // max(1, len(columns)))
    expanded = [
        (encoding, row)
        for encoding, column in columns
        for row in _expand_column(encoding, column, limit)
        if row.any()
    ]
    if not expanded:
        return []
    series = np.array([row for _, row in expanded])
    residuals = np.zeros_like(series)
    for rows in timeline.get_segments():
        segment = timeline.select_rows(rows)
        choices = [encoding.select_rows(rows).get_regressors() for encoding in agent.components]
        blocks = [segment.get_last_two(block) for block in (series[:, rows], *choices)]
        ridge = Ridge(blocks, make_single_cell(segment.segment_offsets > 0))
        residuals[:, rows] = ridge.compute_residuals(series[:, rows])
    residuals *= series != 0
    residuals[np.mean(residuals**2, axis=1) < 1e-8] = 0
    residuals = standardise_series(np.clip(standardise_series(residuals), -CLIP, CLIP))
    return [
        StateOutcome(residual, state=encoding, values=np.where(encoding.values >= 0, row, np.nan))
        for (encoding, row), residual in zip(expanded, residuals, strict=True)
    ]


def _expand_column(encoding: Encoding, column: Component, limit: int) -> list[Floats]:
    """Keep a number as it is, since dynamics are often linear in it; expand labels."""
    if encoding.position is None and column.kind == "nominal":
        return [factor.get_values() for factor in list_factors(encoding, limit)]
    return [standardise_series(column.to_numbers())]
