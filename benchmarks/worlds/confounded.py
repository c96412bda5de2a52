"""Tables with unlogged causes, cycles, regimes and heavy tails, and their true pairs.

Each function of `LOG_KINDS` takes a generator, from which it also draws the sizes, strengths,
periods and policies. It returns a long table and the set of true (source, target) pairs.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import NDArray

from benchmarks.worlds.population import LEVELS, Population, World, draw_ar1_series

type Case = tuple[pd.DataFrame, set[tuple[Any, Any]]]


class Size(NamedTuple):
    """The inclusive range of the number of agents."""

    minimum: int
    maximum: int


FEW, SEVERAL, TWELVE, MANY = Size(2, 5), Size(6, 10), Size(12, 12), Size(16, 30)


def draw_population(rng: Generator, size: Size) -> Population:
    """Draw 2,000 to 5,000 steps, and up to one influence per agent, a fifth of them delayed."""
    agent_count = int(rng.integers(size.minimum, size.maximum + 1))
    population = Population(rng, agent_count, int(rng.integers(2000, 5001)))
    population.filter_links(
        np.arange(agent_count) < rng.integers(agent_count // 2, agent_count + 1)
    )
    link_count = len(population.links)
    population.links[:, 2] = rng.integers(1, 3, link_count) * (rng.random(link_count) < 0.2)
    population.effects *= rng.uniform(0.8, 1.4)
    return population


def add_cause(population: Population, signal: NDArray[Any], followers: slice = slice(None)) -> None:
    """Add the standardised `signal` to all rewards, and to the preferences of `followers`."""
    rng, agent_count = population.rng, population.agents
    signal = ((signal - signal.mean()) / signal.std())[:, None, None]
    preference_loadings = rng.uniform(0.6, 1.2) * rng.normal(size=(agent_count, LEVELS))
    population.preferences[:, followers] += signal * preference_loadings[followers]
    signs = rng.choice([-1, 1], (agent_count, 1)) if rng.random() < 0.5 else 1
    population.payoffs += signal * signs * rng.uniform(0.5, 1.5, (agent_count, 1))


def simulate_policy(population: Population) -> World:
    """Run softmax learners, ε-greedy learners, or fixed softmax policies."""
    match population.rng.integers(3):
        case 0:
            return population.simulate_agents(temperature=1.0)
        case 1:
            return population.simulate_agents(epsilon=0.4)
        case _:
            return population.simulate_agents(temperature=1.0, learning_rate=0.0)


def build_case(world: World, *, log_probability: bool = False) -> Case:
    tables = []
    for agent in world.log.agents:
        steps, actions = world.log.step, agent.components[0].values
        columns = {"step": steps, "agent": agent.name, "action": actions, "reward": agent.reward}
        if log_probability and agent.choices:
            columns["log_prob"] = np.log(agent.choices.to_table()[steps, actions])
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables).sort_values("step", kind="stable", ignore_index=True), world.truth


def draw_regimes(rng: Generator, step_count: int) -> NDArray[Any]:
    """Draw a binary or Gaussian signal that is constant for 4 to 10 steps on average."""
    regimes = np.cumsum(rng.random(step_count) < 1 / rng.uniform(4, 10))
    return regimes % 2.0 if rng.random() < 0.5 else rng.normal(size=step_count + 1)[regimes]


def make_common_cause(
    rng: Generator, size: Size, cause_count: int = 1, *, log_probability: bool = False
) -> Case:
    """Causes that are independent from step to step affect all choices and rewards."""
    population = draw_population(rng, size)
    for _ in range(cause_count):
        add_cause(population, rng.normal(size=population.steps))
    return build_case(simulate_policy(population), log_probability=log_probability)


def make_persistent_cause(rng: Generator) -> Case:
    """An autoregressive cause, or short regimes, to which all agents react."""
    population = draw_population(rng, TWELVE)
    series = draw_ar1_series(rng, (population.steps,), rng.uniform(0.5, 0.95))
    add_cause(population, series if rng.random() < 0.5 else draw_regimes(rng, population.steps))
    return build_case(simulate_policy(population))


def make_nonadditive_cause(rng: Generator) -> Case:
    """A cause whose effect on a reward depends on the agent's action, or scales the noise."""
    population = draw_population(rng, TWELVE)
    signal = rng.normal(size=population.steps)
    if rng.random() < 0.5:
        population.payoffs *= np.exp(0.4 * signal)[:, None, None]
    else:
        population.payoffs += 0.5 * signal[:, None, None] * rng.normal(size=(12, LEVELS))
    add_cause(population, signal)
    return build_case(simulate_policy(population))


def make_single_follower(rng: Generator, *, log_probability: bool) -> Case:
    """One agent reacts to short regimes or, with `log_probability`, to white noise."""
    population = draw_population(rng, SEVERAL)
    steps = population.steps
    signal = rng.normal(size=steps) if log_probability else draw_regimes(rng, steps)
    add_cause(population, signal, slice(1))
    return build_case(simulate_policy(population), log_probability=log_probability)


def make_office_hours(rng: Generator) -> Case:
    """Busy hours in rows of 15 to 60 minutes, on all days or on five days of seven."""
    population = draw_population(rng, Size(3, 8))
    days, hours = np.divmod(np.arange(population.steps) / rng.choice([1, 2, 4]), 24)
    is_busy = (hours >= rng.integers(7, 10)) & (hours < rng.integers(16, 19))
    add_cause(population, 1.0 * (is_busy & (days % 7 < rng.choice([5, 7]))))
    return build_case(simulate_policy(population))


def make_cycle(rng: Generator) -> Case:
    """A sine, square or sawtooth wave with a real period of 3 to 300 steps."""
    population = draw_population(rng, Size(3, 8))
    phase = (np.arange(population.steps) / np.exp(rng.uniform(np.log(3), np.log(300)))) % 1
    waves = [np.sin(2 * np.pi * phase), 1.0 * (phase < 0.4), phase]
    add_cause(population, waves[rng.integers(3)], slice(rng.choice([1, population.agents])))
    return build_case(simulate_policy(population))


def make_market(rng: Generator) -> Case:
    """Every quantity lowers one noisy price, so that each agent influences all others."""
    agent_count, step_count = int(rng.integers(4, 13)), int(rng.integers(2000, 5001))
    learning_rate, shock = rng.choice([0, 0.1]), rng.uniform(0, 2)
    values = np.zeros((agent_count, LEVELS))
    quantities = np.empty((step_count, agent_count), dtype=int)
    rewards = rng.normal(size=quantities.shape)
    agents = np.arange(agent_count)
    for step in range(step_count):
        quantities[step] = chosen = (values / 3 + rng.gumbel(size=values.shape)).argmax(axis=1)
        price = 2 + 0.5 * (1.5 * agent_count - chosen.sum()) + shock * rng.normal()
        rewards[step] += price * (1 + chosen) / 2
        values[agents, chosen] += learning_rate * (rewards[step] - values[agents, chosen])
    steps, names = np.indices(quantities.shape)
    columns = {"step": steps, "agent": names, "action": quantities, "reward": rewards}
    pairs = {(source, target) for source in range(agent_count) for target in range(agent_count)}
    return (
        pd.DataFrame({name: column.ravel() for name, column in columns.items()}),
        {(source, target) for source, target in pairs if source != target},
    )


def make_heavy_tails(rng: Generator, *, sentinel: bool) -> Case:
    """Cauchy noise, or a sentinel value in 2% to 30% of the rewards."""
    table, true_pairs = build_case(simulate_policy(draw_population(rng, SEVERAL)))
    if sentinel:
        is_sentinel = rng.random(len(table)) < rng.uniform(0.02, 0.3)
        table.loc[is_sentinel, "reward"] = rng.choice([-999, -9999, 65535, -1e30])
    else:
        table["reward"] += rng.standard_cauchy(len(table))
    return table, true_pairs


LOG_KINDS: dict[str, Callable[[Generator], Case]] = {
    "common_cause": partial(make_common_cause, size=TWELVE),
    "two_common_causes": partial(make_common_cause, size=TWELVE, cause_count=2),
    "common_cause_many_agents": partial(make_common_cause, size=MANY),
    "common_cause_several_agents": partial(make_common_cause, size=SEVERAL),
    "common_cause_few_agents": partial(make_common_cause, size=FEW),
    "persistent_cause": make_persistent_cause,
    "nonadditive_cause": make_nonadditive_cause,
    "market": make_market,
    "office_hours": make_office_hours,
    "cycle": make_cycle,
    "short_regimes": partial(make_single_follower, log_probability=False),
    "log_probability_few_agents": partial(make_common_cause, size=FEW, log_probability=True),
    "log_probability_one_follower": partial(make_single_follower, log_probability=True),
    "cauchy_noise": partial(make_heavy_tails, sentinel=False),
    "sentinel_rewards": partial(make_heavy_tails, sentinel=True),
}
