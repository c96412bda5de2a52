"""A feature: a hypothesis that one series of a source correlates with one outcome of a target."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from influence.detectors.calibrated.features.encoded_agent import EncodedAgent
from influence.detectors.calibrated.features.encoding import Encoding
from influence.detectors.calibrated.pair_tester import PairTester
from influence.detectors.calibrated.search.contrasts import Contrast, Floats
from influence.detectors.calibrated.search.outcomes import Outcome
from influence.detectors.calibrated.search.screen import compute_blended_score, correct_p_values
from influence.detectors.calibrated.statistics.adjustment import adjust_forecasts
from influence.detectors.calibrated.statistics.forecast import Forecast
from influence.detectors.calibrated.statistics.response import Response
from influence.detectors.calibrated.statistics.scoring import StratifiedResponses


@dataclass(frozen=True, eq=False, kw_only=True)
class Feature:
    """An effect of `contrast` on `outcome` after `lag` steps. A family overrides what differs.

    `score` is the screen's z-score, and `test_count` the number of features of the same family and
    `key`, by which a p-value is multiplied. `min_p_value` belongs to a further condition that must
    hold, and is multiplied by `condition_weight`. `width` is the number of lags that the effect
    spans. Of several features for one pair, the one with the highest `priority` is tried first.
    """

    priority: ClassVar[int] = 0
    has_placebo: ClassVar[bool] = True

    target: int
    contrast: Contrast
    outcome: Outcome
    lag: int
    score: float
    test_count: float
    min_p_value: float = 0.0
    condition_weight: float = 1.0
    width: int = 1

    @property
    def annotates(self) -> bool:
        """Whether the feature also describes a pair that the pairwise test has found."""
        return False

    @property
    def spans_steps(self) -> bool:
        """Whether the source's series depends on its choices in more than one step."""
        return self.width > 1

    @property
    def targets(self) -> Sequence[int]:
        return (self.target,)

    @property
    def source(self) -> int:
        return self.contrast.source

    @property
    def key(self) -> tuple[int, ...]:
        """The sources that the hypothesis is about."""
        return (self.source,)

    @property
    def variables(self) -> list[tuple[int, str]]:
        """The (source, component) pairs that get an edge if the feature is confirmed."""
        return [(self.source, self.contrast.component)]

    def get_edge_fields(self) -> dict[str, Any]:
        return {}

    def get_target(self, tester: PairTester) -> EncodedAgent:
        target = tester.agents[self.target]
        return target if self.outcome.conditions_on_target else target.drop_configuration()

    def select_forecasts(self, tester: PairTester, forecasts: Sequence[Forecast]) -> list[Forecast]:
        """Derive the forecasts to test from all of the source's `forecasts`."""
        return [forecasts[self.contrast.encoding_index]]

    def get_covariates(self, tester: PairTester) -> list[Encoding]:
        """Return the encodings that remove this effect from the test of another feature."""
        encoding = tester.agents[self.source].encodings[self.contrast.encoding_index]
        return tester.apply_lag([encoding], self.lag)

    def get_controls(self, tester: PairTester) -> list[Encoding]:
        """Return the encodings that this feature's own test removes from source and outcome."""
        return []

    def get_main_effects(self, tester: PairTester) -> list[Encoding]:
        """Return the encodings that this feature's own test removes from the outcome only."""
        return []

    def adjust_forecasts(
        self, tester: PairTester, forecasts: Sequence[Forecast], covariates: Sequence[Encoding]
    ) -> list[Forecast]:
        """Shift `forecasts` by `lag`, and condition them on the target and on `covariates`."""
        target = self.get_target(tester)
        return adjust_forecasts(forecasts, self.lag, target, covariates, tester.timeline)

    def compute_p_value(self, score: float) -> float:
        condition_p_value = self.condition_weight * self.min_p_value
        return max(condition_p_value, float(correct_p_values(score, self.test_count)))

    def get_partitions(self, tester: PairTester) -> list[Encoding]:
        """Return the encodings on whose levels the effect depends."""
        return []

    def get_multipliers(self, tester: PairTester, series: Floats) -> Floats:
        """Return the factor of each step's innovation in the score, given the outcome `series`."""
        return series

    def compute_score(
        self, tester: PairTester, forecasts: Sequence[Forecast], series: Floats
    ) -> float:
        """Return the z-score of the adjusted and shifted `forecasts` for the outcome `series`."""
        innovations = self.contrast.compute_innovations(forecasts[0]).astype(float)
        multipliers = self.get_multipliers(tester, series) * (forecasts[0].encoding.values >= 0)
        gains, squares = innovations * multipliers, np.square(multipliers, dtype=float)
        expected = max(
            squares @ self.contrast.compute_variances(forecasts[0]),
            squares.sum() * (innovations @ innovations) / max(1, np.count_nonzero(innovations)),
        )
        if len(self.key) > 1:  # sources that decide at the same steps have large products
            expected = max(expected, gains @ gains)
        return compute_blended_score(gains, expected)

    def estimate_strength(
        self, tester: PairTester, forecasts: Sequence[Forecast], response: Response
    ) -> float:
        responses = StratifiedResponses.from_response(
            self.get_target(tester), response, self.get_partitions(tester)
        )
        return tester.estimate_strength(responses, forecasts, 0)
