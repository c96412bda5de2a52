"""A cause that many sources follow, but that no other reward measures.

If it affects one reward, each source appears to influence that reward. The sources' apparent
effects then correlate with each other at least as much as their correlations with the reward imply.
Independent sources, and sources that determine the reward together, correlate less.
"""

from collections.abc import Collection, Sequence

import numpy as np

from influence.detectors.calibrated.pair_tester import Candidate, PairTester
from influence.detectors.calibrated.stages.best_view import find_best_view
from influence.detectors.calibrated.stages.screening import group_by_target

MIN_SOURCES = 3
MIN_Z_SCORE = 3.0


def find_jointly_confounded_pairs(
    tester: PairTester, edges: Sequence[Candidate], coupled: Collection[int]
) -> set[tuple[int, int]]:
    """Find the (source, target) pairs of `edges` that one cause per target explains as well."""
    suspects = {
        source
        for source in coupled
        if not tester.agents[source].log.has_all_probabilities
        and source not in tester.weighted_sources
    }
    groups = group_by_target(edge for edge in edges if edge.source in suspects).values()
    results = tester.map_parallel(
        lambda group: _find_correlated_edges(tester, group),
        (group for group in groups if len(group) >= MIN_SOURCES),
        "Checking for unlogged causes",
    )
    return {(edge.source, edge.target) for result in results for edge in result}


def _find_correlated_edges(tester: PairTester, edges: Sequence[Candidate]) -> list[Candidate]:
    effects = np.zeros((len(edges), len(tester.timeline)), dtype=np.float32)
    reward_correlations = np.zeros(len(edges))
    for index, edge in enumerate(edges):
        if view := find_best_view(tester, edge):
            forecast = tester.get_forecasts(edge.source)[view.encoding_index]
            _, effect = view.estimate_effects(forecast, tester.timeline)
            effects[index] = effect / (np.linalg.norm(effect) + 1e-12)
            reward_correlations[index] = effects[index] @ view.series / np.linalg.norm(view.series)
    excess = effects @ effects.T - np.outer(reward_correlations, reward_correlations)
    np.fill_diagonal(excess, 0)
    scores = excess.sum(axis=1) * np.sqrt(len(tester.timeline) / (len(edges) - 1))
    correlated = [edge for edge, score in zip(edges, scores, strict=True) if score >= MIN_Z_SCORE]
    return correlated if len(correlated) >= MIN_SOURCES else []
