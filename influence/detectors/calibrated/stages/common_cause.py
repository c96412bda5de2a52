"""Remove unlogged common causes of choices and rewards from the rewards.

The other agents' rewards, without the effects on them, measure a cause with independent noise.
Subtracting that measurement leaves a reward that is independent of the cause. Conditioning on it
would only reduce the dependence. Effects that are not additive, such as one on the variance, are
handled by conditioning on the cause as the choices predict it: given that prediction, a single
choice carries almost no further information about the cause.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from influence.detectors.calibrated.features.encoded_agent import EncodedAgent
from influence.detectors.calibrated.features.timeline import Timeline
from influence.detectors.calibrated.pair_tester import Candidate, PairTester
from influence.detectors.calibrated.statistics.decomposition import Decomposition, decompose_rewards
from influence.detectors.calibrated.statistics.factor_model import MAX_LEVERAGE, Mask, Matrix
from influence.detectors.calibrated.statistics.followers import find_followers
from influence.detectors.calibrated.statistics.joint_regression import JointRegression
from influence.detectors.calibrated.statistics.response import MAGNITUDE

MAX_AGENTS = 300
MIN_FOLLOWERS = 3
MIN_REWARDS = 30
MIN_CELL_STEPS = 200  # for a configuration to get loadings of its own
MIN_LOADING = 0.1  # in units of the reward's noise
MAX_SHARE = 0.4  # of one source in the prediction of a cause


class CommonCauses(NamedTuple):
    """The result of the stage. Agents are indices into the log's agents.

    `shared_terms` maps a target to the part of its reward that the causes explain.
    `predictions` has a row per cause, predicted from the choices of the `followers`, which react to
    them. In the (source, target) pairs of `inseparable`, too few other rewards measure the causes.
    """

    shared_terms: dict[int, Matrix]
    predictions: list[Matrix]
    followers: set[int]
    inseparable: set[tuple[int, int]]


def find_common_causes(
    tester: PairTester, candidates: Sequence[Candidate], coupled: Collection[int]
) -> CommonCauses:
    """Estimate the causes in each segment, if `coupled` sources lack logged probabilities."""
    causes = CommonCauses({}, [], set(), set())
    suspects = {source for source in coupled if not tester.agents[source].log.has_all_probabilities}
    if not suspects:
        return causes
    members = list(range(len(tester.agents)))
    if len(members) > MAX_AGENTS:
        targets = {pair.target for pair in candidates if pair.source in suspects}
        members = sorted(suspects | targets)[:MAX_AGENTS]
    for rows in tester.timeline.get_segments():
        agents = [tester.agents[member].select_rows(rows) for member in members]
        timeline, max_lag = tester.timeline.select_rows(rows), tester.lags[-1]
        rewards = np.array([agent.get_inlier_reward() for agent in agents])
        segment = _fit_segment(agents, rewards, timeline, max_lag)
        if segment is None:  # a cause may affect the variances alone
            magnitudes = [
                tester.base_responses[member].series[rows, MAGNITUDE] for member in members
            ]
            segment = _fit_segment(agents, np.array(magnitudes, dtype=float), timeline, 0)
            if segment is None or segment.inseparable:
                continue
            segment.shared_terms.clear()
        for index, prediction in enumerate(segment.predictions):
            if index == len(causes.predictions):
                causes.predictions.append(np.zeros(len(tester.timeline)))
            causes.predictions[index][rows] = prediction
        for index, term in segment.shared_terms.items():
            causes.shared_terms.setdefault(members[index], np.zeros(len(tester.timeline)))
            causes.shared_terms[members[index]][rows] = term
        causes.followers.update(members[index] for index in segment.followers)
        causes.inseparable.update(
            (members[source], members[target]) for source, target in segment.inseparable
        )
    return causes


def find_pairs_of_unresolved_targets(
    edges: Sequence[Candidate], inseparable: Collection[tuple[int, int]], coupled: Collection[int]
) -> set[tuple[int, int]]:
    """Find coupled sources' edges to targets for which most such sources are inseparable."""
    # The cause is then not removed from that reward, so the remaining sources only look separate.
    counts = Counter(target for source, target in inseparable if source in coupled)
    return {
        (edge.source, edge.target)
        for edge in edges
        if edge.source in coupled and 2 * counts[edge.target] > len(coupled)
    }


def _fit_segment(
    agents: Sequence[EncodedAgent], rewards: Matrix, timeline: Timeline, max_lag: int
) -> CommonCauses | None:
    targets = np.flatnonzero(
        [np.isfinite(row).sum() >= MIN_REWARDS and np.nanstd(row) > 0 for row in rewards]
    )
    if len(targets) < 2:
        return None
    scales = np.nanstd(rewards[targets], axis=1, keepdims=True)
    rewards[targets] = (rewards[targets] - np.nanmean(rewards[targets], 1, keepdims=True)) / scales
    regression = JointRegression(agents, rewards, timeline, max_lag)
    rewards = rewards[targets]

    decomposition = decompose_rewards(regression, rewards, targets)
    if decomposition is None:
        return None
    followers = find_followers(regression, decomposition)
    if followers is None:
        return None
    dense_sources = {source for source, fit in decomposition.fits.items() if fit.is_confounded}
    if independent := decomposition.fits.keys() - followers.possible:
        decomposition = decompose_rewards(regression, rewards, targets, independent)
    if decomposition is None:
        return None
    # Agents that copy their neighbours are coupled too, but sparse effects explain their rewards.
    confounded = {source for source, fit in decomposition.fits.items() if fit.is_confounded}
    if not confounded or len(confounded) < len(followers.evident) / 3:
        return None

    reacting = confounded | followers.evident
    # A few coupled sources may copy each other and influence the factor, as independent ones do.
    is_established = len(confounded & followers.evident) >= max(
        MIN_FOLLOWERS, 2 * len(dense_sources & independent)
    )
    inconsistent = followers.inconsistent if is_established else confounded
    inseparable = _find_inseparable_pairs(decomposition, reacting, inconsistent, targets)
    terms = {
        target: scales[index]
        * _estimate_shared_term(decomposition, index, agents[target], np.isfinite(rewards[index]))
        for index, target in enumerate(targets.tolist())
        if decomposition.factors.is_measurable(index)
    }
    unlogged = {
        source for source in decomposition.fits if not agents[source].log.has_all_probabilities
    }
    predictions = _predict_causes(regression, decomposition, unlogged)
    return CommonCauses(terms, predictions, reacting, inseparable)


def _predict_causes(
    regression: JointRegression, decomposition: Decomposition, sources: Collection[int]
) -> list[Matrix]:
    """Predict the causes from the choices of `sources`, except where a single source dominates."""
    rank = decomposition.factors.loadings.shape[1]
    slopes = np.zeros((len(regression.design), rank))
    blocks = [
        block
        for block in regression.blocks
        if block.lag == decomposition.lag and block.agent in sources
    ]
    for block in blocks:
        slopes[block.rows] = decomposition.fits[block.agent].slopes
    axes, norms, _ = np.linalg.svd(slopes, full_matrices=False)
    # Conditioning on a prediction from one source would remove that source's true effects.
    return [
        axis @ regression.design
        for axis, norm in zip(axes.T, norms, strict=True)
        if norm > 1e-6 and all(np.square(axis[block.rows]).sum() <= MAX_SHARE for block in blocks)
    ]


def _find_inseparable_pairs(
    decomposition: Decomposition,
    followers: Collection[int],
    inconsistent: Collection[int],
    targets: NDArray[np.intp],
) -> set[tuple[int, int]]:
    """Find the pairs for which another split into causes and influences fits about as well."""
    loadings = decomposition.factors.scaled_loadings
    is_loaded = np.linalg.norm(loadings, axis=1) >= MIN_LOADING
    is_unmeasurable = [
        not decomposition.factors.is_measurable(index) for index in range(len(targets))
    ]
    pairs: set[tuple[int, int]] = set()
    for source in decomposition.fits.keys() & followers:
        fit, eligible = decomposition.fits[source], is_loaded & (targets != source)
        spare_controls = np.sum(eligible & fit.controls) - loadings.shape[1]
        is_unique = spare_controls > max(1, np.sum(eligible & ~fit.controls))
        if source in inconsistent or not is_unique:
            pairs.update((source, int(target)) for target in targets[eligible])
        pairs.update((source, int(target)) for target in targets[eligible & is_unmeasurable])
    return pairs


def _estimate_shared_term(
    decomposition: Decomposition, index: int, target: EncodedAgent, present: Mask
) -> Matrix:
    """Measure the causes without reward `index`, and multiply by its loadings."""
    factors, remainders = decomposition.factors, decomposition.remainders
    values, error = factors.measure_values(remainders, index)
    term = factors.loadings[index] @ values
    if target.configuration is None:
        return term
    # A cause may affect the reward differently in each of the target's configurations.
    for cell in range(target.configuration.size):
        steps = np.flatnonzero(present & (target.configuration.values == cell))
        if len(steps) >= MIN_CELL_STEPS:
            covariance = np.cov(values[:, steps], remainders[index, steps])
            signal = covariance[:-1, :-1] - error
            if np.linalg.eigvalsh(signal - error / MAX_LEVERAGE)[0] > 0:
                term[steps] = np.linalg.solve(signal, covariance[-1, :-1]) @ values[:, steps]
    return term
