"""Small logs from arrays with a row per step and a column per agent."""

from dataclasses import replace

import numpy as np

from influence import AgentLog, Choices, Component, Log


def build_log(choices, rewards, *, episode=None, step=None, state=(), kind=None):
    """Build a log of agents 0, 1, ... A third axis of `choices` holds components c0, c1, ..."""
    choices = np.atleast_3d(choices)
    agents = tuple(
        AgentLog(
            agent,
            tuple(
                Component.from_values(f"c{index}", column, kind)
                for index, column in enumerate(choices[:, agent].T)
            ),
            np.asarray(rewards[:, agent], dtype=float),
        )
        for agent in range(choices.shape[1])
    )
    step = np.arange(len(choices)) if step is None else step
    return Log(
        agents, step, episode, tuple(Component.from_values("state", column) for column in state)
    )


def draw_noise(seed, steps=1500, agents=3, levels=3):
    """Return a generator, random choices, and rewards that are independent of them."""
    rng = np.random.default_rng(seed)
    return rng, rng.integers(levels, size=(steps, agents)), rng.normal(size=(steps, agents))


def replace_agent(log, name, **fields):
    agents = tuple(
        replace(agent, **fields) if agent.name == name else agent for agent in log.agents
    )
    return replace(log, agents=agents)


def make_uniform_choices(steps, size):
    return Choices.from_table(np.full((steps, size), 1 / size))


def get_undecided(graph):
    return {(pair.source, pair.target, pair.kind) for pair in graph.undecided}
