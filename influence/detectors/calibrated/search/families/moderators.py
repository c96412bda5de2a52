"""Effects whose size or sign depends on the target's state or on its previous reward."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod
from typing import Any

import numpy as np

from influence.detectors.calibrated.features.encoding import (
    Encoding,
    cross_encodings,
    get_bin_count,
)
from influence.detectors.calibrated.pair_tester import PairTester
from influence.detectors.calibrated.search.contrasts import Factor, Floats, list_factors
from influence.detectors.calibrated.search.feature import Feature
from influence.detectors.calibrated.search.screen import TargetScreen
from influence.graph import PREVIOUS_REWARD

MAX_CONTRASTS = 48  # of all moderators together
MAX_CROSSED_MODERATORS = 4  # with more, only the previous reward is crossed with the own choice
MAX_CROSSED_CONTRASTS = 2  # of the target's own choice
BINNING_SAMPLE_SIZE = 1000


@dataclass(frozen=True, eq=False, kw_only=True)
class ModeratedFeature(Feature):
    """The effect is proportional to the product of `factors`.

    The first is a contrast of the moderator. A second one is a contrast of the target's own choice.
    """

    factors: Sequence[Factor]

    @property
    def moderator(self) -> Encoding:
        return self.factors[0].encoding

    @cached_property
    def cells(self) -> Encoding:
        return cross_encodings([factor.encoding for factor in self.factors]) or self.moderator

    @property
    def annotates(self) -> bool:
        # The previous reward is a proxy for too many other moderators.
        return self.moderator.component != PREVIOUS_REWARD

    def get_edge_fields(self) -> dict[str, Any]:
        return {"moderator": self.moderator.component}

    def get_covariates(self, tester: PairTester) -> list[Encoding]:
        (encoding,) = super().get_covariates(tester)
        return [cross_encodings([encoding, self.cells]) or encoding]

    def get_controls(self, tester: PairTester) -> list[Encoding]:
        return [self.cells]

    def get_partitions(self, tester: PairTester) -> list[Encoding]:
        return [self.cells]

    def get_multipliers(self, tester: PairTester, series: Floats) -> Floats:
        return prod((factor.get_values() for factor in self.factors), start=series)


def screen_moderators(screen: TargetScreen) -> Iterator[Feature]:
    tester, outcome = screen.tester, screen.outcomes[0]
    (previous_reward,) = tester.apply_lag([_encode_reward(screen.agent.reward)], 1)
    columns = [previous_reward, *screen.agent.state, *tester.shared_state]
    limit = max(1, MAX_CONTRASTS // len(columns))
    products: list[tuple[Factor, ...]] = []
    for column in columns:
        factors = list_factors(column, limit)
        products += [(factor,) for factor in factors]
        if len(columns) <= MAX_CROSSED_MODERATORS or column is previous_reward:
            products += product(factors[:1], screen.own_factors[:MAX_CROSSED_CONTRASTS])
    if not products:
        return
    steps, residuals = screen.sample.steps, screen.sample.select_steps(outcome.series)
    series = [prod((item.get_values(steps) for item in row), start=residuals) for row in products]
    for index, fields in screen.scan_series(np.array(series)):
        yield ModeratedFeature(outcome=outcome, factors=products[index], **fields)


def _encode_reward(reward: Floats) -> Encoding:
    """Bin `reward` at the quantiles of a subset of its steps. A tied quantile gets its own bin."""
    present = np.isfinite(reward)
    values = reward[present]
    subset = np.sort(values[:: max(1, len(values) // BINNING_SAMPLE_SIZE)])
    bin_count = get_bin_count(len(values))
    quantiles = subset[np.arange(1, bin_count) * len(subset) // bin_count]
    starts, ends = (np.searchsorted(subset, quantiles, side) for side in ("left", "right"))
    cuts = {*starts.tolist(), *ends[ends - starts > 1].tolist()} - {0, len(subset)}
    bins = present.astype(np.int16) - np.int16(1)
    for cut in cuts:
        bins += reward >= subset[cut]
    size = len(cuts) + 1
    return Encoding(PREVIOUS_REWARD, bins, size, position=bins.astype(np.float32), knots=size)
