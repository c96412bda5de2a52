"""Logs of small systems with known influences."""

from dataclasses import replace

import numpy as np

from influence import AgentLog, Choices, Component, Log


def make_epsilon_greedy_agent(name, rng, steps, shape=(4,), epsilon=1.0, greedy=0) -> AgentLog:
    """Make an ε-greedy agent with a pure-noise reward and components named c0, c1, ..."""
    size = int(np.prod(shape))
    greedy = np.broadcast_to(greedy, steps)
    explored = rng.random(steps) < epsilon
    codes = np.where(explored, rng.integers(size, size=steps), greedy)
    components = tuple(
        Component(f"c{index}", values, levels=tuple(range(shape[index])))
        for index, values in enumerate(np.unravel_index(codes, shape))
    )
    distributions = np.full((1, size), 1 / size)
    choices = Choices(distributions, np.zeros(steps, int), np.broadcast_to(epsilon, steps), greedy)
    return AgentLog(name, components, rng.normal(size=steps), choices=choices, explored=explored)


def get_levels(agent: AgentLog, component_index: int = 0) -> np.ndarray:
    return agent.components[component_index].values


def add_reward(agent: AgentLog, extra_reward) -> AgentLog:
    return replace(agent, reward=agent.reward + extra_reward)


def make_log(*agents: AgentLog, episode=None) -> Log:
    return Log(agents, np.arange(len(agents[0].reward)), episode)


def make_three_agent_log(seed, steps=600, lag=0, shape=(4,), effect=1.0, **behaviour) -> Log:
    """Make a log in which the first component of a influences b, and c is independent."""
    rng = np.random.default_rng(seed)
    a, b, c = (make_epsilon_greedy_agent(name, rng, steps, shape, **behaviour) for name in "abc")
    return make_log(a, add_reward(b, effect * np.roll(get_levels(a), lag)), c)


def make_watcher_log(seed, steps=3000, effect=0.0, epsilon=0.3) -> Log:
    """Make a log in which b copies a unless it explores, and b's choice rewards b and c."""
    rng = np.random.default_rng(seed)
    a, c = make_epsilon_greedy_agent("a", rng, steps), make_epsilon_greedy_agent("c", rng, steps)
    b = replace(
        make_epsilon_greedy_agent("b", rng, steps, epsilon=epsilon, greedy=get_levels(a)),
        watches=("a",),
    )
    b = replace(
        b, reward=rng.exponential(size=steps) * (1 + get_levels(b)) + effect * get_levels(a)
    )
    return make_log(a, b, add_reward(c, get_levels(b)))


def mark_absent(agent: AgentLog, rows) -> AgentLog:
    components = tuple(
        replace(component, values=component.values.copy()) for component in agent.components
    )
    reward = agent.reward.copy()
    reward[rows] = np.nan
    for component in components:
        component.values[rows] = -1
    return replace(agent, components=components, reward=reward)
