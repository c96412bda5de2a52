"""Inverse-propensity weights, for sources that log only the probability of the chosen level.

A step's weight is its fitted probability divided by the logged one. The weighted choices follow the
fitted forecast whatever the agent observed, so that no unlogged cause can bias them. Weights cost
power, and are therefore used only for sources that show a bias without them.
"""

from collections.abc import Sequence

import numpy as np

from influence.detectors.calibrated.pair_tester import Candidate, PairTester
from influence.detectors.calibrated.stages.best_view import find_best_view
from influence.detectors.calibrated.statistics.forecast import compute_propensity_weights

MIN_BIAS_SCORE = 2.0  # the z-score of the difference between the two estimates of an effect


def has_propensity_weights(tester: PairTester, source: int) -> bool:
    agent = tester.agents[source]
    return (
        tester.supports_weights
        and agent.log.chosen_probability is not None
        and compute_propensity_weights(agent, tester.get_forecasts(source)) is not None
    )


def find_biased_sources(tester: PairTester, candidates: Sequence[Candidate]) -> set[int]:
    """Find the sources for which weighting shrinks the effect of a candidate (Hausman's test)."""
    sources = {pair.source for pair in candidates} - tester.weighted_sources
    sources = {source for source in sources if has_propensity_weights(tester, source)}
    candidates = [pair for pair in candidates if pair.source in sources]
    scores = tester.map_parallel(
        lambda pair: _compute_bias_score(tester, pair), candidates, "Checking for bias"
    )
    return {
        pair.source
        for pair, score in zip(candidates, scores, strict=True)
        if score >= MIN_BIAS_SCORE
    }


def _compute_bias_score(tester: PairTester, pair: Candidate) -> float:
    forecasts = tester.get_forecasts(pair.source)
    weights = compute_propensity_weights(tester.agents[pair.source], forecasts)
    view = find_best_view(tester, pair)
    if view is None or weights is None:
        return 0.0
    _, effects = view.estimate_effects(forecasts[view.encoding_index], tester.timeline)
    differences = effects * view.series * (1 - np.roll(weights, view.lag))
    return float(differences.sum() / np.sqrt(differences @ differences + 1e-30))
