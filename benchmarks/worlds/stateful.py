"""Worlds whose influences need the feature search; `make_stateful_world` draws one of each kind.

Each has 6 to 10 agents with 2 to 4 levels and noise of standard deviation 1. Agents 0 and 1
influence agents 2 and 3, unless a kind says otherwise.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.worlds.population import World, draw_ar1_series
from influence import AgentLog, Component, Log

SOURCES, TARGETS = [0, 1], [2, 3]
MAX_DELAY = 100

type Effect = Callable[[int], Any]  # maps a step to the effects on the rewards of `targets`


class Simulation:
    """The arrays of one run, as (step, agent). A kind of world reads them to compute its effect.

    `states` are logged as state, and `positions` as further components.
    """

    def __init__(self, rng: np.random.Generator, steps: int) -> None:
        self.rng, self.levels = rng, int(rng.integers(2, 5))
        self.shape = (steps, int(rng.integers(6, 11)))
        self.actions = np.zeros(self.shape, dtype=int)
        self.rewards = rng.normal(size=self.shape)
        self.states: dict[str, NDArray[Any]] = {}
        self.positions: dict[str, NDArray[Any]] = {}
        self.targets, self.truth = TARGETS, set(zip(SOURCES, TARGETS, strict=True))

    def get_signs(self, step: Any) -> NDArray[np.int64]:
        """Return 1 for a source with an odd level, and else -1."""
        return 2 * (self.actions[step][..., SOURCES] % 2) - 1

    def run_steps(self, effect: Effect, *, learning: bool) -> World:
        """Choose uniformly, or with softmax learners whose rewards share a drift."""
        steps, agent_count = self.shape
        values, agents = np.zeros((agent_count, self.levels)), np.arange(agent_count)
        noise = self.rng.gumbel(size=(steps, *values.shape))
        drift = 0.7 * learning * draw_ar1_series(self.rng, (steps,))
        preferences = 1 + 0.5 * self.rng.normal(size=values.shape)
        for step in range(steps):
            self.actions[step] = chosen = (values + noise[step]).argmax(axis=1)
            self.rewards[step, self.targets] += effect(step)
            if learning:
                self.rewards[step] += drift[step] * preferences[agents, chosen]
                errors = np.clip(self.rewards[step] - values[agents, chosen], -3, 3)
                values[agents, chosen] += 0.05 * errors
        logs = (
            AgentLog(
                agent,
                _build_components({"action": self.actions, **self.positions}, agent),
                self.rewards[:, agent].copy(),
                _build_components(self.states, agent),
            )
            for agent in range(agent_count)
        )
        return World(Log(tuple(logs), np.arange(steps)), set(self.truth))


def _build_components(columns: dict[str, NDArray[Any]], agent: int) -> tuple[Component, ...]:
    return tuple(Component.from_values(name, values[:, agent]) for name, values in columns.items())


def make_state_moderator(run: Simulation) -> Effect:
    """The sign of the effect depends on one of two state columns."""
    run.states["mode"] = run.rng.integers(2, size=run.shape)
    run.states["load"] = draw_ar1_series(run.rng, run.shape, autocorrelation=0.8)
    factors = run.states["load"] if run.rng.random() < 0.5 else 2 * run.states["mode"] - 1
    return lambda step: 0.3 * run.get_signs(step) * factors[step, TARGETS]


def make_reward_moderator(run: Simulation) -> Effect:
    """The sign of the effect is that of the previous reward."""
    return lambda step: 0.3 * run.get_signs(step) * np.sign(run.rewards[step - 1, TARGETS])


def make_mediator(run: Simulation) -> Effect:
    """The source fills a stock that pays. Agent 4 shows in a state column of 5 that does not."""
    run.states["stock"] = stock = run.rng.normal(size=run.shape)
    run.states["sensor"] = sensor = run.rng.normal(size=run.shape)
    run.targets = list(range(run.shape[1]))

    def compute_effect(step: int) -> Any:
        if step:
            stock[step] += 0.7 * stock[step - 1]
            stock[step, TARGETS] += 0.25 * run.get_signs(step - 1)
            sensor[step, 5] += 2 * run.actions[step - 1, 4]
        return 0.3 * stock[step]

    return compute_effect


def make_meeting(run: Simulation) -> Effect:
    """Agents walk on a torus. A target gains while its source is in the same cell, or near."""
    is_discrete, size = run.rng.random() < 0.5, int(run.rng.integers(7, 11))
    moves = (
        run.rng.integers(-2, 3, (2, *run.shape))
        if is_discrete
        else run.rng.normal(0, 1.5, (2, *run.shape))
    )
    run.positions["x"], run.positions["y"] = x, y = moves.cumsum(axis=1) % size
    distances = np.hypot(x[:, SOURCES] - x[:, TARGETS], y[:, SOURCES] - y[:, TARGETS])
    return lambda step: 1.5 * (distances[step] < 0.9)


def make_spikes(run: Simulation) -> Effect:
    """The source accelerates a smooth term in a direction that drifts, under large spikes."""
    run.rewards *= 0.01
    run.rewards -= 5 * (run.rng.random(run.shape) < 0.04)
    directions = draw_ar1_series(run.rng, (run.shape[0], 2), autocorrelation=0.95)
    velocity, position = np.zeros(2), np.zeros(2)

    def compute_effect(step: int) -> Any:
        velocity[:] = 0.75 * velocity + 0.05 * directions[step] * run.get_signs(step)
        position[:] = 0.98 * position + velocity
        return position

    return compute_effect


def make_jackpot(run: Simulation) -> Effect:
    """An odd level wins 100 in 3% of the steps."""
    wins = run.rng.random((run.shape[0], 2)) < 0.03
    return lambda step: 100 * wins[step] * (run.get_signs(step) > 0)


def make_fixed_delay(run: Simulation) -> Effect:
    """The effect arrives after 3 to 100 steps."""
    lag = int(run.rng.integers(3, MAX_DELAY + 1))
    return lambda step: 0.2 * run.get_signs(step - lag) * (step >= lag)


def make_spread_delay(run: Simulation) -> Effect:
    """The effect is spread over 10 to 50 lags, the last of which is at most 100."""
    width = int(run.rng.integers(10, 51))
    lag = int(run.rng.integers(MAX_DELAY + 2 - width))

    def compute_effect(step: int) -> Any:
        window = slice(max(0, step - lag - width + 1), max(0, step - lag + 1))
        return 0.3 * run.get_signs(window).sum(axis=0) / np.sqrt(width)

    return compute_effect


def make_parity(run: Simulation) -> Effect:
    """Agents 0 and 1 influence agent 2 by the parity of their levels."""
    run.targets, run.truth = [2], {(0, 2), (1, 2)}
    return lambda step: 0.4 * run.get_signs(step).prod()


def make_team(run: Simulation) -> Effect:
    """All agents share a reward with the parities of agents 0 and 1, and of agents 2 and 3."""
    run.targets = list(range(run.shape[1]))
    run.truth = {
        (source, target) for source in range(4) for target in run.targets if source != target
    }
    run.rewards[:] = run.rewards[:, :1]
    return lambda step: 0.8 * np.sum(run.actions[step, :4].reshape(2, 2).sum(axis=1) % 2)


def make_no_edges(run: Simulation) -> Effect:
    """Positions, state columns that pay, and rare jackpots, but no influence."""
    make_meeting(run)
    run.states["stock"] = stock = draw_ar1_series(run.rng, run.shape, autocorrelation=0.95)
    run.rewards += 0.5 * stock + 100 * (run.rng.random(run.shape) < 0.01)
    run.truth = set()
    return lambda _: 0.0


STATEFUL_WORLDS: dict[str, Callable[[Simulation], Effect]] = {
    kind.__name__.removeprefix("make_"): kind
    for kind in (
        *(make_state_moderator, make_reward_moderator, make_mediator, make_meeting, make_spikes),
        *(make_jackpot, make_fixed_delay, make_spread_delay, make_parity, make_team, make_no_edges),
    )
}


def make_stateful_world(name: str, seed: int, *, learning: bool, steps: int = 4000) -> World:
    """Simulate the kind `name`, with uniform choices or with `learning` agents under drift."""
    run = Simulation(np.random.default_rng([seed, *name.encode()]), steps)
    log, truth = run.run_steps(STATEFUL_WORLDS[name](run), learning=learning)
    if name == "team":  # without the part of the drift that differs between the agents
        agents = tuple(replace(agent, reward=log.agents[0].reward) for agent in log.agents)
        log = replace(log, agents=agents)
    return World(log, truth)
