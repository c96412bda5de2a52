"""Games in which each reward's mean is a table over a few agents' actions.

The 0101 chain and Gem Mining follow Bargiacchi et al. (2018). scenarios/data/README.md gives the
wind farm's source. The other games are ours.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from typing import Any, Literal, NamedTuple

import numpy as np

from influence.compiled import kernel
from learners.coordination.elimination import build_program, maximize_sum

WIND_FARM_PATH = files("scenarios") / "data" / "wind-farm.npz"
NOISES = ("gaussian", "relative", "bernoulli", "poisson")


class Tables(NamedTuple):
    """The cell of table t is starts[t] + strides[t] @ actions."""

    values: Any
    starts: Any
    strides: Any


@kernel
def find_cells(tables: Tables, actions: Any) -> Any:
    """Return each table's cell under a joint action."""
    cells = tables.starts[:-1].copy()
    for table in range(len(cells)):
        for agent in range(len(actions)):
            cells[table] += tables.strides[table, agent] * actions[agent]
    return cells


@kernel
def add_noise(means: Any, noise_index: int, deviation: float, rng: np.random.Generator) -> Any:
    """Return rewards with these means."""
    rewards = means.copy()
    for index, mean in enumerate(means):
        if noise_index < 2:
            rewards[index] += deviation * rng.standard_normal() * (mean if noise_index else 1.0)
        else:
            rewards[index] = rng.random() < mean if noise_index == 2 else rng.poisson(mean)
    return rewards


@dataclass
class Game:
    """If `is_owned`, reward i is agent i's. Otherwise the rewards are targets that do not act."""

    sizes: list[int]
    scopes: list[tuple[int, ...]]
    means: list[Any]
    noise: Literal["gaussian", "relative", "bernoulli", "poisson"]
    deviation: float = 0.0
    is_owned: bool = True
    is_ordered: bool = False

    @cached_property
    def tables(self) -> Tables:
        strides = np.zeros((len(self.scopes), len(self.sizes)), np.int64)
        for row, scope, table in zip(strides, self.scopes, self.means, strict=True):
            row[list(scope)] = table.size // np.cumprod(table.shape)
        starts = np.cumsum([0, *(table.size for table in self.means)])
        return Tables(np.concatenate([table.ravel() for table in self.means]), starts, strides)

    @cached_property
    def program(self) -> Any:
        """The exact elimination over the true graph. Its values are action indices."""
        factors = [
            (start, {agent: np.arange(self.sizes[agent]) * strides[agent] for agent in scope})
            for scope, start, strides in zip(self.scopes, *self.tables[1:], strict=False)
        ]
        domains = np.array([(0, size) for size in self.sizes])
        program = build_program(factors, range(len(self.sizes)), domains, max_cells=2**20)
        assert len(program.passes) == 2
        return program

    @cached_property
    def best_total(self) -> float:
        actions, is_blocked = (
            np.zeros(len(self.sizes), np.int64),
            np.zeros((len(self.sizes), max(self.sizes)), bool),
        )
        maximize_sum(
            self.program,
            self.tables.values.astype(np.float32),
            actions,
            is_blocked,
            actions.copy(),
            0,
            1,
        )
        return self.get_means(actions).sum()

    def get_means(self, actions: Any) -> Any:
        """Return the expected rewards of a joint action, or of one per row."""
        values, starts, strides = self.tables
        return values[starts[:-1] + actions @ strides.T]

    def compute_regrets(self, actions: Any) -> Any:
        """Return each row's regret, where random play has 1 on average and the optimum 0."""
        random_total = sum(table.mean() for table in self.means)
        return (self.best_total - self.get_means(actions).sum(axis=-1)) / (
            self.best_total - random_total
        )

    def sample_rewards(self, actions: Any, rng: np.random.Generator) -> Any:
        """Return noisy rewards of a joint action."""
        means = self.get_means(actions)
        if self.noise == "bernoulli":
            return (rng.random(len(means)) < means).astype(float)
        if self.noise == "poisson":
            return rng.poisson(means).astype(float)
        return means + self.deviation * rng.standard_normal(len(means)) * (
            means if self.noise == "relative" else 1
        )


def make_chain(rng: np.random.Generator, agent_count: int = 10) -> Game:
    """The 0101 chain."""
    table = np.array([[0.75, 1], [0.25, 0.9]])
    scopes = [(agent, agent + 1) for agent in range(agent_count - 1)]
    means = [table.T if agent % 2 else table for agent, _ in scopes]
    return Game([2] * agent_count, scopes, means, "bernoulli", is_owned=False)


def make_gem_mining(rng: np.random.Generator) -> Game:
    """Gem Mining. Yields are not divided by the best total."""
    village_count = int(rng.integers(5, 16))
    sizes = [*rng.integers(2, 5, village_count - 1).tolist(), 4]
    workers, scopes, means = rng.integers(1, 6, village_count), [], []
    for mine, rate in enumerate(rng.uniform(0, 0.5, village_count + 3)):
        scope = tuple(v for v in range(village_count) if v <= mine < v + sizes[v])
        choices = np.indices([sizes[village] for village in scope])
        present = sum(
            workers[v] * (choice == mine - v) for v, choice in zip(scope, choices, strict=True)
        )
        scopes.append(scope)
        means.append(rate * 1.03**present * (present > 0))
    return Game(sizes, scopes, means, "bernoulli", is_owned=False)


def _sample_scopes(
    rng: np.random.Generator, agent_count: int, source_count: int
) -> list[tuple[int, ...]]:
    """Give each agent sources within two positions on a shuffled ring, to bound the treewidth."""
    ring = rng.permutation(agent_count)
    offsets = [rng.choice([-2, -1, 1, 2], source_count, replace=False) for _ in ring]
    positions = np.argsort(ring)
    return [
        (agent, *ring[(positions[agent] + offsets[agent]) % agent_count].tolist())
        for agent in range(agent_count)
    ]


def make_negative(rng: np.random.Generator, agent_count: int = 12) -> Game:
    """Large negative rewards, unequal action counts, and one source per agent."""
    sizes, scopes = rng.integers(2, 7, agent_count).tolist(), _sample_scopes(rng, agent_count, 1)
    means = [rng.normal(-500, 100, [sizes[agent] for agent in scope]) for scope in scopes]
    return Game(sizes, scopes, means, "gaussian", 100.0)


def make_three_way(rng: np.random.Generator, agent_count: int = 12) -> Game:
    """Independent cells over three agents."""
    scopes = _sample_scopes(rng, agent_count, 2)
    return Game(
        [3] * agent_count, scopes, [rng.normal(size=(3, 3, 3)) for _ in scopes], "gaussian", 1.0
    )


def make_collisions(rng: np.random.Generator, agent_count: int = 12) -> Game:
    """A channel succeeds at its own rate, and at a fifth of it if a source uses the same one."""
    scopes, (own, first, second) = _sample_scopes(rng, agent_count, 2), np.indices((3, 3, 3))
    factors = np.where((own == first) | (own == second), 0.2, 1)
    return Game(
        [3] * agent_count,
        scopes,
        [rng.uniform(0.4, 0.9, 3)[own] * factors for _ in scopes],
        "bernoulli",
    )


def make_smooth(rng: np.random.Generator, agent_count: int = 8) -> Game:
    """Eleven ordered levels. An agent's best level moves with its source's."""
    scopes, (own, source) = _sample_scopes(rng, agent_count, 1), np.indices((11, 11)) / 10
    means = []
    for best, slope, preferred in rng.uniform((0.2, -1, 0), (0.8, 1, 1), (agent_count, 3)):
        distances = own - best - slope * (source - 0.5)
        means.append(np.exp(-((distances / 0.3) ** 2)) - (source - preferred) ** 2)
    return Game([11] * agent_count, scopes, means, "gaussian", 0.3, is_ordered=True)


def make_counts(rng: np.random.Generator, agent_count: int = 12) -> Game:
    """Poisson rewards with log-normal rates, and one source per agent."""
    scopes = _sample_scopes(rng, agent_count, 1)
    return Game(
        [4] * agent_count, scopes, [rng.lognormal(0, 0.8, (4, 4)) for _ in scopes], "poisson"
    )


def make_contextual(rng: np.random.Generator, agent_count: int = 6) -> Game:
    """A reward depends on two agents' actions and observations, which are the later "agents"."""
    scopes = [
        (*pair, *(agent_count + agent for agent in pair))
        for pair in _sample_scopes(rng, agent_count, 1)
    ]
    means = [rng.normal(size=(3, 3, 2, 2)) for _ in scopes]
    return Game([3] * agent_count + [2] * agent_count, scopes, means, "gaussian", 1.0)


def make_wind_farm() -> Game:
    """Seven turbines with three yaw angles."""
    means = list(np.moveaxis(np.load(WIND_FARM_PATH)["power"].astype(float), -1, 0))
    return Game([3] * 7, [tuple(range(7))] * 7, means, "relative", 0.02, is_ordered=True)


GAMES: dict[str, Callable[[np.random.Generator], Game]] = {
    "chain": make_chain,
    "gem-mining": make_gem_mining,
    "negative": make_negative,
    "three-way": make_three_way,
    "collisions": make_collisions,
    "smooth": make_smooth,
    "counts": make_counts,
}
