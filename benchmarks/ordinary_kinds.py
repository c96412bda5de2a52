"""Tables with repeated rows and with extra columns, and their true pairs.

Each function of `LOG_KINDS` takes a generator, from which it also draws the sizes, names, strengths
and policies. It returns a table and the set of true (source, target) pairs.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.signal import lfilter

type Case = tuple[pd.DataFrame, set[tuple[Any, Any]]]
type Array = NDArray[Any]

ACTION_NAMES = ("action", "move", "route", "setting")
RESULT_NAMES = ("latency", "queue_length", "delay", "load", "x7")


class System:
    """A random sparse graph over 4 to 9 agents, with their actions and reward noise."""

    def __init__(self, rng: Generator, step_count: int | None = None) -> None:
        self.rng = rng
        self.agent_count, self.level_count = int(rng.integers(4, 10)), int(rng.integers(2, 5))
        self.shape = step_count or int(rng.integers(1500, 4001)), self.agent_count
        targets = rng.permutation(self.agent_count)[: rng.integers(2, self.agent_count)]
        sources = (targets + rng.integers(1, self.agent_count, len(targets))) % self.agent_count
        self.pairs = set(zip(sources.tolist(), targets.tolist(), strict=True))
        self.strength = rng.uniform(0.7, 1.5)
        self.action_name = str(rng.choice(ACTION_NAMES))
        self.payoffs = rng.choice([0, 0.5]) * rng.normal(size=(self.agent_count, self.level_count))
        self.actions = self.draw_actions()

    def draw_actions(self) -> Array:
        """Draw from a uniform, an ε-greedy or a persistent policy."""
        actions = self.rng.integers(self.level_count, size=self.shape)
        explores = self.rng.random(self.shape) < self.rng.uniform(0.3, 0.6)
        match self.rng.integers(3):
            case 0:
                return np.where(explores, actions, actions[0])
            case 1:
                return hold_values(actions, explores)
        return actions

    def draw_noise(self) -> Array:
        return self.rng.normal(size=self.shape)

    def compute_effects(self, causes: Array | None = None) -> Array:
        """Return the effect on each target of its source's `causes`; by default, of action 1."""
        causes = self.actions == 1 if causes is None else causes
        effects = np.zeros(self.shape)
        for source, target in self.pairs:
            effects[:, target] += self.strength * causes[:, source]
        return effects

    def draw_rewards(self, effects: Array | None = None) -> Array:
        effects = self.compute_effects() if effects is None else effects
        return effects + self.payoffs[np.arange(self.agent_count), self.actions] + self.draw_noise()

    def build_case(self, rewards: Array, rows: Any = slice(None), **columns: Array) -> Case:
        """Return the long table of the given `rows`, with its steps renumbered."""
        columns = {self.action_name: self.actions, "reward": rewards, **columns}
        columns = {
            name: np.broadcast_to(values, self.shape)[rows] for name, values in columns.items()
        }
        step, agent = np.indices(columns["reward"].shape)
        columns = {"step": step, "agent": agent, **columns}
        return pd.DataFrame({name: values.ravel() for name, values in columns.items()}), self.pairs


def hold_values(values: Array, updates: Array) -> Array:
    """Return, per cell, the value at the column's latest row in the mask `updates`."""
    rows = np.maximum.accumulate(np.where(updates, np.arange(len(values))[:, None], 0))
    return np.take_along_axis(values, np.broadcast_to(rows, values.shape), axis=0)


def draw_durations(rng: Generator, count: int) -> Array:
    """Draw fixed, fractional, uniform or geometric numbers of rows per decision."""
    mean = int(rng.integers(2, 7))
    options = [
        np.full(count, mean),
        np.diff((np.arange(count + 1) * rng.uniform(1.3, 6)).astype(int)),
        rng.integers(1, 2 * mean, count),
        rng.geometric(1 / mean, count),
    ]
    return options[rng.integers(len(options))]


def make_clean(rng: Generator) -> Case:
    system = System(rng)
    return system.build_case(system.draw_rewards(), lane=system.draw_actions())


def make_polled(rng: Generator, *, noisy: bool = False, binary: bool = False) -> Case:
    system = System(rng, int(rng.integers(800, 1500)))
    rows = np.repeat(np.arange(system.shape[0]), draw_durations(rng, system.shape[0]))
    rewards = system.draw_rewards()
    table, pairs = system.build_case(1.0 * (rewards > 0.5) if binary else rewards, rows)
    table["reward"] += noisy * rng.choice([0.02, 0.2, 0.6]) * rng.normal(size=len(table))
    return table, pairs


def make_different_rates(rng: Generator, *, noisy: bool = False) -> Case:
    system = System(rng, int(rng.integers(4000, 6000)))
    updates = np.zeros(system.shape, dtype=bool)
    for column in updates.T:
        rows = np.cumsum(draw_durations(rng, len(column)))
        column[rows[rows < len(column)]] = True
    system.actions = hold_values(system.actions, updates)
    rewards = hold_values(system.draw_rewards(), updates)
    return system.build_case(rewards + noisy * rng.choice([0.02, 0.2]) * system.draw_noise())


def make_held_choices(rng: Generator) -> Case:
    """Agents keep their choices for many steps, and each step has a fresh reward."""
    system = System(rng, 4000)
    phases = rng.integers(2) * rng.integers(20, size=system.agent_count)
    updates = (np.arange(4000)[:, None] + phases) % rng.integers(4, 13) == 0
    system.actions = hold_values(system.actions, updates)
    return system.build_case(system.draw_rewards())


def make_appended(rng: Generator) -> Case:
    system = System(rng, int(rng.integers(800, 1500)))
    rows = np.arange(int(system.shape[0] * rng.uniform(1.5, 4))) % system.shape[0]
    table, pairs = system.build_case(system.draw_rewards(), rows)
    table["reward"] += rng.choice([0, 0.1]) * rng.normal(size=len(table))
    return table, pairs


def make_replayed_episodes(rng: Generator) -> Case:
    length = int(rng.choice([15, 25, 100]))
    system = System(rng, 1500)
    episodes = rng.integers(1500 // length, size=4500 // length)
    rows = (length * episodes[:, None] + np.arange(length)).ravel()
    table, pairs = system.build_case(system.draw_rewards(), rows)
    return table.assign(episode=table.step // length, step=table.step % length), pairs


def make_mediator(rng: Generator, *, lag: int = 0, name: str | None = None) -> Case:
    system = System(rng)
    effects = np.roll(system.compute_effects(), lag, axis=0)
    result = (
        rng.poisson(2 + 3 * effects) if rng.random() < 0.5 else 2 * effects + system.draw_noise()
    )
    rewards = rng.uniform(0.2, 1) * system.draw_rewards(0 * effects) - result
    system.action_name = "action" if name else system.action_name
    return system.build_case(rewards, **{name or str(rng.choice(RESULT_NAMES)): result})


def make_collision(rng: Generator) -> Case:
    system = System(rng)
    collided = np.zeros(system.shape, dtype=bool)
    for source, target in system.pairs:
        collided[:, target] = system.actions[:, source] == system.actions[:, target]
    return system.build_case(system.draw_rewards(-system.strength * collided), collided=collided)


def make_noisy_result(rng: Generator) -> Case:
    """A column measures the reward, and all rewards share a noise term."""
    system = System(rng)
    rewards = system.draw_rewards() + rng.uniform(0.3, 1) * system.draw_noise()[:, :1]
    result = rewards + rng.uniform(0.1, 1) * system.draw_noise()
    return system.build_case(rewards, **{str(rng.choice(RESULT_NAMES)): result})


def make_bookkeeping(rng: Generator) -> Case:
    """A policy-gradient learner's columns, under conventional or opaque names."""
    system = System(rng, 3000)
    rewards = system.draw_rewards() + rng.uniform(0, 1) * system.draw_noise()[:, :1]
    episodes = rewards.reshape(-1, 50, system.agent_count)
    returns = lfilter([1], [1, -0.95], episodes[:, ::-1], axis=1)[:, ::-1].reshape(system.shape)
    values = np.roll(lfilter([0.05], [1, -0.95], returns, axis=0), 1, axis=0)
    names = ("values", "advantages", "returns", "prev_action") if rng.random() < 0.5 else "uvwz"
    columns = values, returns - values, returns, np.roll(system.actions, 1, axis=0)
    named = {name: column.round(3) for name, column in zip(names, columns, strict=True)}
    return system.build_case(rewards, episode=np.arange(3000)[:, None] // 50, **named)


def make_unlucky_name(rng: Generator) -> Case:
    system = System(rng)
    other = {system.action_name: system.draw_actions()}
    system.action_name = str(rng.choice(["rank", "loss", "score", "next_hop", "reward_share"]))
    return system.build_case(system.draw_rewards(), **other)


def make_idle(rng: Generator, *, drop_rows: bool = False) -> Case:
    system = System(rng)
    idle = rng.random(system.shape) < rng.uniform(0.03, 0.3)
    rewards = system.draw_rewards(2 * system.compute_effects(idle))
    offsets = rng.integers(2) * rng.random(system.shape)
    system.actions = np.where(idle, np.nan, system.actions + offsets)
    table, pairs = system.build_case(rewards)
    return table[~idle.ravel()] if drop_rows else table, pairs


def make_resetting_total(rng: Generator) -> Case:
    system = System(rng)
    totals = np.cumsum(system.draw_rewards() + rng.choice([0, 1, 5]), axis=0)
    period = rng.integers(8, 60)
    resets = [
        np.arange(system.shape[0])[:, None] % period == 0,
        rng.random((system.shape[0], 1)) < 1 / period,
        rng.random(system.shape) < 1 / period,
    ][rng.integers(3)]
    previous = np.vstack([np.zeros(system.agent_count), totals[:-1]])
    return system.build_case(totals - hold_values(previous, resets))


def make_wide_totals(rng: Generator) -> Case:
    system = System(rng)
    rewards, total_name = system.draw_rewards(), rng.choice(["system_total", "mean", "all_agents"])
    columns = {"step": np.arange(len(rewards))}
    for agent in range(system.agent_count):
        columns[f"J{agent}_{system.action_name}"] = system.actions[:, agent]
        columns[f"J{agent}_reward"] = rewards[:, agent]
    columns[f"{total_name}_reward"] = rewards.sum(axis=1) + 0.3 * system.draw_noise()[:, 0]
    columns[f"{total_name}_reward_squared"] = np.sum(rewards**2, axis=1)
    return pd.DataFrame(columns), {(f"J{source}", f"J{target}") for source, target in system.pairs}


LOG_KINDS: dict[str, Callable[[Generator], Case]] = {
    "clean": make_clean,
    "held_choices": make_held_choices,
    "polled": make_polled,
    "polled_noisy": partial(make_polled, noisy=True),
    "polled_binary": partial(make_polled, binary=True),
    "different_rates": make_different_rates,
    "different_rates_noisy": partial(make_different_rates, noisy=True),
    "appended": make_appended,
    "replayed_episodes": make_replayed_episodes,
    "mediator": make_mediator,
    "delayed_mediator": partial(make_mediator, lag=1),
    "late_state": partial(make_mediator, name="state"),
    "collision": make_collision,
    "noisy_result": make_noisy_result,
    "bookkeeping": make_bookkeeping,
    "unlucky_name": make_unlucky_name,
    "idle_cells": make_idle,
    "idle_rows": partial(make_idle, drop_rows=True),
    "resetting_total": make_resetting_total,
    "wide_totals": make_wide_totals,
}
