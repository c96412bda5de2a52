"""The coverage and width of effect intervals and bounds, beside a regression told the true model.

Usage: python -m benchmarks.effects [--seeds N] [--first-seed N] [--world NAME ...]

The reference is least squares on the true sources at their true lags, the true products of levels
and the true drift, which no log contains. Each world has 9 learning agents and 4,000 steps, 9
effects of standard deviation 0.5, and 9 weak ones that test the bounds.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri, chndtrinc

import influence
from benchmarks.worlds.confounded import add_cause
from benchmarks.worlds.population import LEVELS, Population, draw_ar1_series
from influence.intervals import mean_interval

AGENTS, STEPS = 9, 4000
WEAK_EFFECT_SCALES = (0.03, 0.2)  # relative to the other effects

type Array = NDArray[Any]


class Settings(NamedTuple):
    epsilon: float = 0.1
    temperature: float = 0.0
    inertia: float = 0.0
    drift: str = "shared"
    additive: bool = True
    logged: bool = False
    lag: int = 0
    observed_drift: float = 0.0  # the standard deviation of a drift that sources observe
    cause_count: int = 0
    agent_count: int = AGENTS


WORLDS = {
    "random": Settings(epsilon=1.0),
    "exploring": Settings(epsilon=0.3),
    "learning": Settings(),
    "logged": Settings(logged=True),
    "softmax": Settings(temperature=0.4),
    "products": Settings(epsilon=0.3, additive=False),
    "delayed": Settings(lag=2),
    "sticky": Settings(epsilon=1.0, inertia=0.95),
    "no_drift": Settings(drift="none"),
    "private_drift": Settings(drift="private"),
    "observed_private_drift": Settings(drift="private", observed_drift=0.2),
    "sticky_observed_drift": Settings(inertia=0.95, temperature=1.0, observed_drift=1),
    "observed_drift": Settings(observed_drift=1),
    "common_cause": Settings(temperature=1.0, drift="none", cause_count=1),
    "two_causes": Settings(temperature=1.0, drift="none", cause_count=2, agent_count=12),
}


class System(NamedTuple):
    """`levels` and `drift` have a row per agent, and `causes` a row per unlogged cause."""

    population: Population
    log: influence.Log
    levels: Array
    drift: Array
    causes: Array


def simulate_system(settings: Settings, seed: int) -> System:
    rng, agent_count = np.random.default_rng([seed, 13]), settings.agent_count
    population = Population(rng, 2 * agent_count, STEPS)  # for its tables of effects
    tables, population = population.effects, Population(rng, agent_count, STEPS)
    if settings.additive:
        tables = np.repeat(tables.mean(axis=1, keepdims=True), LEVELS, axis=1)
        tables *= 0.5 / tables.std(axis=(1, 2), keepdims=True)
    tables[agent_count:] *= rng.uniform(*WEAK_EFFECT_SCALES, (agent_count, 1, 1))
    pair_indices = rng.permutation(agent_count * (agent_count - 1))[: len(tables)]
    sources, offsets = np.divmod(pair_indices, agent_count - 1)
    targets, lags = (sources + 1 + offsets) % agent_count, np.full(len(tables), settings.lag)
    population.links, population.effects = np.column_stack([sources, targets, lags]), tables
    drift = draw_ar1_series(rng, (STEPS, agent_count if settings.drift == "private" else 1, 1))
    drift = np.broadcast_to(drift * (settings.drift != "none"), (STEPS, agent_count, 1))
    drift = drift * (settings.observed_drift or 1)
    population.payoffs += drift * (1 + 0.7 * rng.normal(size=(agent_count, LEVELS)))
    causes = rng.normal(size=(settings.cause_count, STEPS))
    for cause in causes:
        add_cause(population, cause)
    if settings.observed_drift:  # each source reacts to the drift of one of its targets
        observed = np.zeros((STEPS, agent_count, 1))
        observed[:, sources[::-1]] = drift[:, targets[::-1]]
        population.preferences += (
            observed / settings.observed_drift * rng.normal(size=(agent_count, LEVELS))
        )
    population.inertia[:] = settings.inertia
    log = population.simulate_agents(settings.epsilon, settings.temperature).log
    if not settings.logged:
        log = replace(log, agents=tuple(replace(agent, choices=None) for agent in log.agents))
    levels = np.array([agent.components[0].values for agent in log.agents])
    return System(population, log, levels, drift[:, :, 0].T, causes)


def fit_reference(
    system: System, settings: Settings, source: int, target: int
) -> tuple[Array, ...]:
    """Return the source's columns, their coefficients and their covariance.

    The first three coefficients are the average effects of levels 1 to 3.
    """
    own = np.eye(LEVELS)[system.levels[target]]

    def build_columns(agent: int) -> Array:
        columns = np.eye(LEVELS)[np.roll(system.levels[agent], settings.lag)][:, 1:]
        products = (own - own.mean(axis=0))[:, 1:, None] * columns[:, None]
        return columns if settings.additive else np.hstack([columns, products.reshape(STEPS, -1)])

    links = system.population.links
    others = [agent for agent in links[links[:, 1] == target, 0] if agent != source]
    columns = build_columns(source)
    unlogged = own * system.drift[target, :, None], system.causes.T
    design = np.hstack([columns, own, *unlogged, *map(build_columns, others)])
    inverse = np.linalg.pinv(design.T @ design, hermitian=True)
    reward = system.log.agents[target].reward
    coefficients = inverse @ design.T @ reward
    variance = np.sum((reward - design @ coefficients) ** 2) / (STEPS - len(coefficients))
    width = columns.shape[1]
    return columns, coefficients[:width], variance * inverse[:width, :width]


def compute_strength(table: Array, own_levels: Array, source_levels: Array) -> float:
    """Return the root-mean-square change between two different levels, weighted by frequency."""
    counts = np.zeros((LEVELS, LEVELS))
    np.add.at(counts, (own_levels, source_levels), 1)
    weights = counts[:, :, None] * counts[:, None] / counts.sum(axis=1).clip(1)[:, None, None]
    weights *= 1 - np.eye(LEVELS)
    return float(np.sqrt(np.average((table[:, :, None] - table[:, None]) ** 2, weights=weights)))


def compute_reference_bound(columns: Array, coefficients: Array, covariance: Array) -> float:
    """Invert the noncentral chi-squared distribution of the reference's Wald statistic."""
    precision, dof = np.linalg.pinv(covariance, hermitian=True), len(coefficients)
    statistic = max(coefficients @ precision @ coefficients, chdtri(dof, 0.75))
    frequencies = np.append(columns[:, :3].mean(axis=0), 1 - columns[:, :3].mean(axis=0).sum())
    # The squared strength per unit of noncentrality, averaged over the directions of the effect.
    unit = 2 * np.trace(np.cov(columns.T) @ covariance) / dof / (1 - frequencies @ frequencies)
    return float(np.sqrt(chndtrinc(statistic, dof, 0.05) * unit))


def measure_run(settings: Settings, seed: int) -> dict[str, float]:
    system = simulate_system(settings, seed)
    return measure_graph(influence.detect(system.log, max_lag=2), system, settings)


def measure_graph(
    graph: influence.InfluenceGraph, system: System, settings: Settings
) -> dict[str, float]:
    links = system.population.links
    tables = dict(zip(map(tuple, links[:, :2].tolist()), system.population.effects, strict=True))
    values: dict[str, list[float]] = defaultdict(list)
    for (source, target, lag), rows in graph.get_effects().groupby(["source", "target", "lag"]):
        pair = int(source[1:]), int(target[1:])
        if pair in tables and lag == settings.lag and len(rows) == LEVELS:
            means = tables[pair][system.levels[pair[1]]].mean(axis=0)
            truth, rows = means[1:] - means[0], rows[1:]
            errors = np.sqrt(np.diag(fit_reference(system, settings, *pair)[2])[:3])
            values["interval coverage"] += [
                *(rows.effect_low <= truth) & (truth <= rows.effect_high)
            ]
            values["interval width"] += [
                *(rows.effect_high - rows.effect_low) / (2 * 1.96 * errors)
            ]
    for source, target, bound in graph.get_bounds().itertuples(index=False):
        pair = int(source[1:]), int(target[1:])
        if pair in tables:
            source_levels = np.roll(system.levels[pair[0]], settings.lag)
            strength = compute_strength(tables[pair], system.levels[pair[1]], source_levels)
            values["bound coverage"].append(strength <= bound)
            reference = compute_reference_bound(*fit_reference(system, settings, *pair))
            values["bound width"].append(bound / reference)
    return {
        name: float((np.median if "width" in name else np.mean)(sample))
        for name, sample in values.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--world", nargs="+", choices=WORLDS, default=list(WORLDS))
    arguments = parser.parse_args()
    names = [
        f"{kind} {figure}" for kind in ("interval", "bound") for figure in ("coverage", "width")
    ]
    print("| world | " + " | ".join(names) + " |")
    for world in arguments.world:
        seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
        runs = [measure_run(WORLDS[world], seed) for seed in seeds]
        cells = (mean_interval([run[name] for run in runs if name in run]) for name in names)
        print(f"| `{world}` | " + " | ".join(f"{cell:.2f}" for cell in cells) + " |", flush=True)


if __name__ == "__main__":
    main()
