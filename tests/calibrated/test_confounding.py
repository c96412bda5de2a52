"""Unlogged causes, cycles, regimes, chosen probabilities and heavy tails."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from influence import detect
from influence.detectors.calibrated.features.periodicity import find_periodic_context
from influence.detectors.calibrated.features.ranks import rank_reward
from influence.detectors.calibrated.statistics.factor_model import fit_block, fit_factors
from tests.calibrated.logs import build_log, draw_noise, get_undecided

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

STEPS = 2000
STRICT_ALPHA = 0.001  # at this level a false edge in a small test indicates a bug
TRUE_PAIRS = {(0, 1), (2, 0)}


def draw_choices(rng, causes, agent_count, follower_count=None):
    """Draw softmax choices that depend on the columns of `causes`, and their probabilities."""
    slopes = rng.normal(size=(causes.shape[1], agent_count, 3))
    slopes[:, follower_count or agent_count :] = 0
    weights = np.exp(np.tensordot(causes, slopes, 1))
    probabilities = weights / weights.sum(axis=2, keepdims=True)
    choices = (np.log(probabilities) + rng.gumbel(size=weights.shape)).argmax(axis=2)
    return choices, np.take_along_axis(probabilities, choices[..., None], 2)[..., 0]


def add_effects(choices, rewards):
    for source, target in TRUE_PAIRS:
        rewards[:, target] += choices[:, source] == 1
    return rewards


def detect_strictly(choices, rewards):
    return detect(build_log(choices, add_effects(choices, rewards)), alpha=STRICT_ALPHA)


@pytest.mark.parametrize(
    "variant", ["one", "two", "no_noise", "delayed", "variance", "missing", "sentinel"]
)
def test_common_cause_is_separated_from_influences(variant):
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(STEPS, 2 if variant == "two" else 1))
    choices, _ = draw_choices(rng, causes, 12)
    shared, noise = causes @ rng.normal(1, 0.7, (causes.shape[1], 12)), rng.normal(size=(STEPS, 12))
    is_rare = rng.random(noise.shape) < 0.1
    rewards = {
        "no_noise": shared,
        "delayed": np.roll(shared, 1, axis=0) + noise,
        "variance": np.exp(causes[:, :1] / 2) * noise,
        "missing": np.where(is_rare, np.nan, shared + noise),
        "sentinel": np.where(is_rare, -9999, shared + noise),
    }.get(variant, shared + noise)
    graph = detect_strictly(choices, rewards)
    assert graph.pairs() == TRUE_PAIRS
    if variant == "one":
        assert not graph.undecided
        assert [edge.strength for edge in graph.edges] == pytest.approx([0.8, 0.8], abs=0.25)


@pytest.mark.parametrize(("agent_count", "affected_count"), [(3, 3), (8, 1), (8, 2)])
def test_cause_of_too_few_rewards_gives_ambiguous_pairs(agent_count, affected_count):
    rng = np.random.default_rng(0)
    causes = rng.normal(size=(STEPS, 1))
    choices, _ = draw_choices(rng, causes, agent_count)
    rewards = rng.normal(size=choices.shape) + causes * (np.arange(agent_count) < affected_count)
    graph = detect_strictly(choices, rewards)
    assert graph.pairs() <= TRUE_PAIRS
    assert {(*pair, "ambiguous") for pair in TRUE_PAIRS - graph.pairs()} <= get_undecided(graph)


@pytest.mark.parametrize("copy_probability", [0, 0.2])
def test_market_is_not_mistaken_for_a_cause(copy_probability):
    rng, choices, rewards = draw_noise(0, STEPS, agents=6)
    choices[:, 1] = np.where(rng.random(STEPS) < copy_probability, choices[:, 0], choices[:, 1])
    rewards += rng.normal(size=(STEPS, 1)) - 0.6 * choices.sum(axis=1, keepdims=True)
    graph = detect(build_log(choices, rewards))
    assert len(graph.pairs()) + len(graph.undecided) == 30
    assert {pair.source for pair in graph.undecided} <= ({0, 1} if copy_probability else set())


@pytest.mark.parametrize("period", [2, 7, 24, 37.3, 168])
def test_unlogged_cycle_creates_no_edges(period):
    rng = np.random.default_rng(0)
    causes = 3.0 * (np.arange(STEPS) % period < 0.3 * period)[:, None]
    choices, _ = draw_choices(rng, causes, 3)
    assert detect_strictly(choices, causes + rng.normal(size=choices.shape)).pairs() == TRUE_PAIRS


def test_random_walks_have_no_cycle():
    _, choices, rewards = draw_noise(0, agents=20)
    assert not find_periodic_context(build_log(choices, rewards.cumsum(axis=0)))


def test_short_regimes_with_one_follower_create_no_edges():
    rng = np.random.default_rng(0)
    causes = 3.0 * (np.cumsum(rng.random(STEPS) < 0.2) % 2 - 0.5)[:, None]
    choices, _ = draw_choices(rng, causes, 5, follower_count=1)
    graph = detect_strictly(choices, causes + rng.normal(size=choices.shape))
    assert {(2, 0)} <= graph.pairs() <= TRUE_PAIRS
    assert (0, 1) in graph.pairs() or (0, 1, "ambiguous") in get_undecided(graph)


@pytest.mark.parametrize("follower_count", [1, 3])
def test_chosen_probability_removes_a_common_cause(follower_count):
    rng = np.random.default_rng(0)
    causes = rng.uniform(-1.5, 1.5, (2 * STEPS, 1))
    choices, probabilities = draw_choices(rng, causes, 3, follower_count)
    log = build_log(choices, add_effects(choices, 2 * causes + rng.normal(size=choices.shape)))
    agents = tuple(
        replace(agent, chosen_probability=probabilities[:, agent.name]) for agent in log.agents
    )
    assert detect(log, alpha=STRICT_ALPHA).pairs() != TRUE_PAIRS
    assert detect(replace(log, agents=agents), alpha=STRICT_ALPHA).pairs() == TRUE_PAIRS


@pytest.mark.parametrize("sentinel", [None, -9999, 1e30])
def test_outliers_hide_neither_an_edge_nor_its_strength(sentinel):
    rng, choices, rewards = draw_noise(0, STEPS)
    if sentinel is None:
        rewards = rng.standard_cauchy(rewards.shape)
    else:
        rewards[rng.random(rewards.shape) < 0.15] = sentinel
    graph = detect_strictly(choices, rewards)
    assert graph.pairs() == TRUE_PAIRS
    assert [edge.strength for edge in graph.edges] == pytest.approx([0.8, 0.8], abs=0.3)


def test_bounded_rewards_are_not_ranked():
    rng = np.random.default_rng(0)
    for reward in (rng.normal(size=STEPS), rng.random(STEPS), rng.binomial(8, 0.03, STEPS) * 1.6):
        assert rank_reward(reward, reward.std()) is None


@given(st.integers(0, 2**32 - 1), st.integers(1, 2))
def test_factor_model_recovers_an_exact_covariance(seed, rank):
    rng = np.random.default_rng(seed)
    loadings = np.linalg.qr(rng.choice([-1, 1], (12, rank)) + rng.normal(0, 0.1, (12, rank))).Q * 3
    noise_variances = rng.uniform(0.5, 1, 12)
    factors = fit_factors(loadings @ loadings.T + np.diag(noise_variances), 10**8)
    assert factors.noise_variances == pytest.approx(noise_variances, abs=0.02)
    assert factors.loadings @ factors.loadings.T == pytest.approx(loadings @ loadings.T, abs=0.02)


@given(st.integers(0, 2**32 - 1))
def test_block_fit_excludes_exactly_the_sparse_effects(seed):
    rng = np.random.default_rng(seed)
    loadings, slopes = rng.uniform(0.7, 1.3, (11, 1)), rng.uniform(3, 6, (2, 1))
    scores, has_effect = slopes @ loadings.T, rng.permutation(11) < 2
    scores[:, has_effect] += rng.uniform(8, 20, (2, 2))
    fit = fit_block(scores, loadings, np.ones(11, dtype=bool))
    assert fit.is_confounded
    assert np.array_equal(fit.controls, ~has_effect)
    assert fit.slopes == pytest.approx(slopes, rel=1e-4)
