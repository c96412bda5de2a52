"""The other sources of a target, as encodings that a regression can remove from its reward."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from influence.detectors.calibrated.features.encoded_agent import EncodedAgent
from influence.detectors.calibrated.features.encoding import Encoding, cross_encodings
from influence.detectors.calibrated.pair_tester import Candidate, PairTester

MAX_CONDITIONING_SOURCES = 16
MAX_WIDTH = 600  # regressors for the main effects
MAX_INTERACTION_CELLS = 150  # cells in one interaction of target and source
MAX_TOTAL_CELLS = 400  # cells in all interactions
STEPS_PER_CELL = 10


class ConditioningSet(NamedTuple):
    """The sources' encodings, and their products with the target's configuration."""

    main_effects: list[Encoding]
    interactions: list[Encoding]


def build_conditioning_set(
    tester: PairTester, target: int, others: Sequence[Candidate], threshold: float
) -> ConditioningSet:
    """Encode as many of `others` as fit, each at its lags that are significant at `threshold`."""
    limit = min(MAX_INTERACTION_CELLS, len(tester.timeline) // STEPS_PER_CELL)
    main_effects: list[Encoding] = []
    interactions: list[Encoding] = []
    for other in others[:MAX_CONDITIONING_SOURCES]:
        if sum(encoding.width for encoding in main_effects) > MAX_WIDTH:
            break
        source = tester.agents[other.source]
        best_lag, *other_lags = other.get_significant_lags(threshold)
        main_effects += tester.apply_lag(source.encodings, best_lag)
        for lag in other_lags:
            main_effects += tester.apply_lag(source.components, lag)
        for target_encoding, source_encoding in _list_interaction_terms(
            tester.agents[target], source, limit
        ):
            capacity = min(limit, MAX_TOTAL_CELLS - sum(table.size for table in interactions))
            if target_encoding.size * source_encoding.size <= capacity:
                interactions += filter(
                    None,
                    [
                        cross_encodings(
                            [target_encoding, *tester.apply_lag([source_encoding], best_lag)],
                            capacity,
                        )
                    ],
                )
    return ConditioningSet(main_effects, interactions)


def _list_interaction_terms(
    target: EncodedAgent, source: EncodedAgent, limit: int
) -> list[tuple[Encoding, Encoding]]:
    """Pair the joint configurations if they fit in `limit` cells, else each two components."""
    target_encoding, source_encoding = target.configuration, source.configuration
    if target_encoding and source_encoding and target_encoding.size * source_encoding.size <= limit:
        return [(target_encoding, source_encoding)]
    return list(product(target.components, source.components))
