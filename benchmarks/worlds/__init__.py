"""Synthetic worlds with known influence graphs; `make_world` returns a log and its true pairs.

Unless a world says otherwise, every agent is an ε-greedy learner with four levels, the noise has
standard deviation 1, and there is one influence per agent, of standard deviation 0.5.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from benchmarks.worlds.population import LEVELS, Population, World, draw_ar1_series
from influence import AgentLog, Component, Log


def make_exploring(population: Population) -> World:
    """ε = 0.3."""
    return population.simulate_agents(epsilon=0.3)


def make_greedy(population: Population) -> World:
    """ε = 0.05."""
    return population.simulate_agents(epsilon=0.05)


def make_softmax(population: Population) -> World:
    """Softmax learners at temperature 0.4."""
    return population.simulate_agents(temperature=0.4)


def make_drift(population: Population) -> World:
    """An unlogged context shifts all rewards and changes the best level."""
    population.add_drift()
    return population.simulate_agents()


def make_slow(population: Population) -> World:
    """Agents resample their configuration in one step of twenty; the context drifts."""
    population.add_drift()
    population.inertia[:] = 0.95
    return population.simulate_agents(epsilon=1.0)


def make_continuous(population: Population) -> World:
    """Autoregressive continuous configurations with non-monotonic effects."""
    rng, steps, agents = population.rng, population.steps, population.agents
    settings = draw_ar1_series(rng, (steps, agents), autocorrelation=0.9)
    rewards = (
        rng.normal(size=(steps, agents)) - 0.5 * settings**2 + draw_ar1_series(rng, (steps, 1))
    )
    for source, target, _ in population.links:
        rewards[:, target] += 0.7 * np.sin(1.5 * settings[:, source] + rng.uniform(0, 2 * np.pi))
    logs = (
        AgentLog(f"a{agent}", (Component("setting", settings[:, agent].copy()),), reward.copy())
        for agent, reward in enumerate(rewards.T)
    )
    return World(Log(tuple(logs), np.arange(steps)), population.get_true_pairs())


def make_interactions(population: Population) -> World:
    """Every effect depends on the target's own level, and averages to 0 over either side's."""
    tables = population.rng.normal(size=population.effects.shape)
    tables -= tables.mean(axis=1, keepdims=True)
    tables -= tables.mean(axis=2, keepdims=True)
    population.effects = 0.5 * tables / tables.std(axis=(1, 2), keepdims=True)
    return population.simulate_agents(epsilon=0.5)


def make_delays(population: Population) -> World:
    """Effects have a lag of 1 or 2 steps."""
    population.links[:, 2] = population.rng.integers(1, 3, len(population.links))
    return population.simulate_agents()


def make_heavy_tails(population: Population) -> World:
    """Noise of infinite variance (Student's t with two degrees of freedom)."""
    population.payoffs += population.rng.standard_t(2, (population.steps, population.agents, 1))
    return population.simulate_agents(epsilon=0.3)


def make_copying(population: Population) -> World:
    """The last third of the agents each copy another's choice of the same step, four times in 5."""
    copier_count = population.agents // 3
    population.leaders[population.agents - copier_count :] = np.arange(copier_count)
    population.filter_links(population.links[:, 0] < population.agents - copier_count)
    return population.simulate_agents(epsilon=0.3)


def make_lockstep(population: Population) -> World:
    """The pair of the paper's section 5.1 alternates synchronously, and influences no agent."""
    population.filter_links((population.links[:, :2] > 1).all(axis=1))
    population.preferences[0::2, :2, 0] = population.preferences[1::2, :2, 1] = 1e3
    population.payoffs[:, :2, 0] += 2
    return population.simulate_agents(
        temperature=np.where(np.arange(population.agents) < 2, 1.0, 0.0)
    )


def make_no_edges(population: Population) -> World:
    """Learners in a drifting context, and no influence at all."""
    population.filter_links(np.zeros(len(population.links), dtype=bool))
    return make_drift(population)


def make_hidden_cause(population: Population) -> World:
    """An unlogged white-noise signal affects choices and rewards. Probabilities are logged."""
    return _add_common_cause(population, population.rng.normal(size=(population.steps, 1, 1)))


def make_hidden_drift(population: Population) -> World:
    """As `hidden_cause`, but the signal drifts, and no probabilities are logged."""
    return _add_common_cause(
        population, draw_ar1_series(population.rng, (population.steps, 1, 1), autocorrelation=0.99)
    )


def _add_common_cause(population: Population, signal: NDArray[np.float64]) -> World:
    population.preferences += 0.5 * signal * population.rng.normal(size=(population.agents, LEVELS))
    population.payoffs += signal
    return population.simulate_agents(temperature=0.5)


def make_ragged(population: Population) -> World:
    """Episodes of 50 steps with a cycle, missing cells, late starts and inert components."""
    rng, steps = population.rng, population.steps
    episode, step = np.divmod(np.arange(steps), 50)
    cycle = np.sin(step / 5)[:, None, None]
    population.payoffs += cycle
    population.preferences += 0.5 * cycle * rng.normal(size=(population.agents, LEVELS))
    world = population.simulate_agents(temperature=0.5)
    agents = []
    for index, agent in enumerate(world.log.agents):
        is_present = np.arange(steps) >= (index % 3) * steps // 4
        (action,) = agent.components
        components = [
            replace(
                action, values=np.where(is_present & (rng.random(steps) > 0.05), action.values, -1)
            )
        ]
        if index % 2:
            components.append(Component("idle", np.where(is_present, rng.random(steps), np.nan)))
        reward = np.where(is_present & (rng.random(steps) > 0.05), agent.reward, np.nan)
        agents.append(replace(agent, components=tuple(components), reward=reward))
    return World(Log(tuple(agents), step, episode), world.truth)


WORLDS: dict[str, Callable[[Population], World]] = {
    world.__name__.removeprefix("make_"): world
    for world in (
        *(
            make_exploring,
            make_greedy,
            make_softmax,
            make_drift,
            make_slow,
            make_continuous,
            make_interactions,
            make_delays,
        ),
        *(
            make_heavy_tails,
            make_copying,
            make_lockstep,
            make_no_edges,
            make_hidden_cause,
            make_ragged,
        ),
    )
}
# An unlogged cause without logged probabilities, which is not part of the mean over `WORLDS`.
CONFOUNDED_WORLDS = {"hidden_drift": make_hidden_drift}


def make_world(
    name: str,
    seed: int,
    *,
    agents: int = 9,
    steps: int = 4000,
    logged: bool | None = None,
    explored: bool = False,
) -> World:
    """Simulate a world.

    Args:
        name: A key of `WORLDS` or `CONFOUNDED_WORLDS`.
        seed: The seed of all random draws.
        agents: The number of agents.
        steps: The number of steps.
        logged: Whether the log has the choices' probabilities. By default only `hidden_cause` has
            them. Continuous configurations never do.
        explored: Whether a log without probabilities still marks the steps that explored.

    Returns:
        The log and its true (source, target) pairs.
    """
    population = Population(np.random.default_rng([seed, *name.encode()]), agents, steps)
    world = (WORLDS | CONFOUNDED_WORLDS)[name](population)
    if logged or (logged is None and name == "hidden_cause"):
        return world
    unlogged = tuple(
        replace(agent, choices=None, watches=(), explored=agent.explored if explored else None)
        for agent in world.log.agents
    )
    return World(replace(world.log, agents=unlogged), world.truth)
