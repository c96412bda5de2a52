"""Learning agents whose rewards depend on each other's levels along known links."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

from influence import AgentLog, Choices, Component, Log
from influence.compiled import kernel
from influence.log import Name

LEVELS = 4
COPY_PROBABILITY = 0.8


class World(NamedTuple):
    log: Log
    truth: set[tuple[Name, Name]]


def draw_ar1_series(
    rng: np.random.Generator, shape: tuple[int, ...], autocorrelation: float = 0.995
) -> NDArray[Any]:
    """Draw autoregressive series of standard deviation 1 along the first axis."""
    return lfilter(
        [np.sqrt(1 - autocorrelation**2)], [1, -autocorrelation], rng.normal(size=shape), axis=0
    )


class Population:
    """The parameters of a world, which each world modifies before it calls `simulate`.

    `links` has rows of (source, target, lag), and `effects` a table for each, by the target's and
    the source's level. `payoffs` and `preferences` add to an agent's reward and to its action
    values, by step, agent and level. `leaders` is the agent that each agent copies (-1: none).
    """

    def __init__(self, rng: np.random.Generator, agents: int, steps: int) -> None:
        self.rng, self.agents, self.steps = rng, agents, steps
        sources, offsets = np.divmod(rng.permutation(agents * (agents - 1))[:agents], agents - 1)
        self.links = np.stack([sources, (sources + 1 + offsets) % agents, 0 * sources], axis=1)
        effects = rng.normal(size=(agents, 1, LEVELS)) + 0.5 * rng.normal(
            size=(agents, LEVELS, LEVELS)
        )
        effects -= effects.mean(axis=2, keepdims=True)
        self.effects = 0.5 * effects / effects.std(axis=(1, 2), keepdims=True)
        self.payoffs = rng.normal(size=(steps, agents, 1)) + 0.5 * rng.normal(size=(agents, LEVELS))
        self.preferences = np.zeros((steps, agents, LEVELS))
        self.inertia = np.zeros(agents)
        self.leaders = np.full(agents, -1)

    def add_drift(self) -> None:
        context = draw_ar1_series(self.rng, (self.steps, 1, 1))
        self.payoffs += context * (1 + 0.7 * self.rng.normal(size=(self.agents, LEVELS)))

    def filter_links(self, kept: NDArray[np.bool_]) -> None:
        self.links, self.effects = self.links[kept], self.effects[kept]

    def get_true_pairs(self) -> set[tuple[Name, Name]]:
        return {(f"a{source}", f"a{target}") for source, target, _ in self.links}

    def simulate_agents(
        self,
        epsilon: float = 0.1,
        temperature: float | NDArray[np.float64] = 0.0,
        learning_rate: float = 0.1,
    ) -> World:
        """Run all steps. Agents with a temperature use softmax, the others are ε-greedy."""
        temperatures = np.zeros(self.agents) + temperature
        # The first sample decides whether to explore, the second which level to explore.
        uniform_samples = self.rng.random((self.steps, self.agents, 2))
        exploration_rates = np.where(temperatures > 0, 1.0, epsilon) * (1 - self.inertia)
        exploration_rates[self.leaders >= 0] = 1 - COPY_PROBABILITY
        levels, greedy_levels, distributions, rewards = _run_steps(
            self.links, self.effects, self.payoffs, self.preferences, self.leaders,
            self.inertia > 0, temperatures, exploration_rates, uniform_samples, learning_rate,
        )  # fmt: skip
        steps = np.arange(self.steps)
        agents = (
            AgentLog(
                f"a{agent}",
                (Component("action", levels[agent], "nominal", tuple(range(LEVELS))),),
                rewards[agent],
                choices=Choices(
                    distributions[agent],
                    steps,
                    np.full(self.steps, exploration_rates[agent]),
                    greedy_levels[agent],
                ),
                explored=uniform_samples[:, agent, 0] < exploration_rates[agent],
                watches=(f"a{leader}",) if leader >= 0 else (),
            )
            for agent, leader in enumerate(self.leaders)
        )
        return World(Log(tuple(agents), steps), self.get_true_pairs())


@kernel
def _run_steps(
    links: NDArray[np.int64],
    effects: NDArray[np.float64],
    payoffs: NDArray[np.float64],
    preferences: NDArray[np.float64],
    leaders: NDArray[np.int64],
    is_persistent: NDArray[np.bool_],
    temperatures: NDArray[np.float64],
    exploration_rates: NDArray[np.float64],
    uniform_samples: NDArray[np.float64],
    learning_rate: float,
) -> tuple[NDArray[np.int8], NDArray[np.int8], NDArray[np.float32], NDArray[np.float64]]:
    steps, agents, _ = payoffs.shape
    levels, greedy_levels = np.zeros((agents, steps), np.int8), np.zeros((agents, steps), np.int8)
    distributions, rewards = (
        np.zeros((agents, steps, LEVELS), np.float32),
        np.zeros((agents, steps)),
    )
    values = np.zeros((agents, LEVELS))
    for step in range(steps):
        for agent in range(agents):
            distribution = distributions[agent, step]
            best = _fill_distribution(
                distribution, values[agent], preferences[step, agent], temperatures[agent]
            )
            if leaders[agent] >= 0:
                best = levels[leaders[agent], step]
            elif is_persistent[agent] and step:
                best = levels[agent, step - 1]
            greedy_levels[agent, step] = best
            explores = uniform_samples[step, agent, 0] < exploration_rates[agent]
            levels[agent, step] = level = (
                _sample_level(distribution, uniform_samples[step, agent, 1]) if explores else best
            )
            rewards[agent, step] = payoffs[step, agent, level]
        for link in range(len(links)):
            source, target, lag = links[link, 0], links[link, 1], links[link, 2]
            source_level = levels[source, max(0, step - lag)]
            rewards[target, step] += effects[link, levels[target, step], source_level]
        for agent in range(agents):
            level = levels[agent, step]
            values[agent, level] += learning_rate * (rewards[agent, step] - values[agent, level])
    return levels, greedy_levels, distributions, rewards


@kernel
def _fill_distribution(
    distribution: NDArray[np.float32],
    values: NDArray[np.float64],
    preferences: NDArray[np.float64],
    temperature: float,
) -> int:
    """Write the exploration distribution (uniform at temperature 0); return the best level."""
    best, total = 0, 0.0
    for level in range(LEVELS):
        if values[level] + preferences[level] > values[best] + preferences[best]:
            best = level
    for level in range(LEVELS):
        gap = values[level] + preferences[level] - values[best] - preferences[best]
        distribution[level] = np.exp(gap / temperature) if temperature else 1.0
        total += distribution[level]
    for level in range(LEVELS):
        distribution[level] /= total
    return best


@kernel
def _sample_level(distribution: NDArray[np.float32], uniform: float) -> int:
    for level in range(LEVELS - 1):
        uniform -= distribution[level]
        if uniform < 0:
            return level
    return LEVELS - 1
