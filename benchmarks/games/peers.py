"""Thompson sampling with independent cells. Each function returns the joint action of each step.

MATS (Verstraeten et al., 2020) and ε-MATS (Jin et al., 2024) are given the true graph. All peers
are given the likelihood and, for Gaussian rewards, the noise and the mean and spread of the cells.
"""

from typing import Any

import numpy as np

from benchmarks.games.tables import NOISES, Game, add_noise, find_cells
from influence.compiled import kernel
from learners.coordination.elimination import maximize_sum


@kernel(inline="always")
def _estimate_cell(
    count: float, total: float, noise_index: int, prior: Any, samples: bool, rng: Any
) -> float:
    """Return a posterior sample or the posterior mean. The discrete priors are Jeffreys'."""
    if noise_index == 2:
        return (
            rng.beta(total + 0.5, count - total + 0.5) if samples else (total + 0.5) / (count + 1)
        )
    if noise_index == 3:
        scale = 1 / (count + 0.5 / prior[0])
        return scale * (rng.gamma(total + 0.5) if samples else total + 0.5)
    mean, variance, noise_variance = prior[0], prior[1], prior[2]
    precision = 1 / variance + count / noise_variance
    estimate = (mean / variance + total / noise_variance) / precision
    return estimate + rng.standard_normal() / np.sqrt(precision) if samples else estimate


@kernel
def _run_mats(
    tables: Any, program: Any, noise: Any, priors: Any, epsilon: float, step_count: int, rng: Any
) -> Any:
    counts, totals = np.zeros(len(tables.values)), np.zeros(len(tables.values))
    values, actions = (
        np.zeros(len(counts), np.float32),
        np.zeros((step_count, len(program.domains)), np.int64),
    )
    is_blocked = np.zeros((actions.shape[1], program.domains.max()), np.bool_)
    for step in range(step_count):
        for table in range(len(priors)):
            samples, prior = rng.random() < epsilon, priors[table]
            for cell in range(tables.starts[table], tables.starts[table + 1]):
                values[cell] = _estimate_cell(
                    counts[cell], totals[cell], noise[0], prior, samples, rng
                )
        preferred = (rng.random(actions.shape[1]) * program.domains[:, 1]).astype(np.int64)
        maximize_sum(program, values, actions[step], is_blocked, preferred, 0, 1)
        cells = find_cells(tables, actions[step])
        for cell, reward in zip(cells, add_noise(tables.values[cells], *noise, rng)):  # noqa: B905
            counts[cell] += 1
            totals[cell] += reward
    return actions


@kernel
def _run_independent(
    tables: Any,
    sizes: Any,
    shares: Any,
    noise: Any,
    likelihood: int,
    priors: Any,
    step_count: int,
    rng: Any,
) -> Any:
    counts, totals = np.zeros((2, len(sizes), sizes.max()))
    actions = np.zeros((step_count, len(sizes)), np.int64)
    for step in range(step_count):
        for agent, size in enumerate(sizes):
            best_value = -np.inf
            for action in range(size):
                value = _estimate_cell(
                    counts[agent, action],
                    totals[agent, action],
                    likelihood,
                    priors[agent],
                    True,
                    rng,
                )
                if value > best_value:
                    actions[step, agent], best_value = action, value
        rewards = add_noise(tables.values[find_cells(tables, actions[step])], *noise, rng)
        for agent, action in enumerate(actions[step]):
            counts[agent, action] += 1
            totals[agent, action] += (shares[agent] * rewards).sum()
    return actions


def _list_priors(game: Game) -> Any:
    """Return each reward's mean, its variance over the cells, and its noise variance."""
    priors = []
    for table in game.means:
        noise_variances = {
            "gaussian": game.deviation**2,
            "relative": (game.deviation * table.mean()) ** 2,
            "bernoulli": (table * (1 - table)).mean(),
            "poisson": table.mean(),
        }
        priors.append((table.mean(), table.var(), noise_variances[game.noise]))
    return np.array(priors)


def run_mats(game: Game, step_count: int, seed: int, epsilon: float = 1.0) -> Any:
    """Run MATS or, with `epsilon` below 1, ε-MATS."""
    noise, rng = (NOISES.index(game.noise), game.deviation), np.random.default_rng(seed)
    return _run_mats(game.tables, game.program, noise, _list_priors(game), epsilon, step_count, rng)


def run_independent(game: Game, step_count: int, seed: int, uses_total: bool) -> Any:
    """Run a bandit per agent, on its own reward or on the total."""
    agent_count, noise = len(game.sizes), (NOISES.index(game.noise), game.deviation)
    shares = np.ones((agent_count, len(game.means))) if uses_total else np.eye(agent_count)
    priors = shares @ _list_priors(game)
    priors[:, 2] += priors[:, 1] / 2  # the other agents' choices are noise to it
    arguments = np.array(game.sizes), shares, noise, 0 if uses_total else noise[0], priors
    return _run_independent(game.tables, *arguments, step_count, np.random.default_rng(seed))
