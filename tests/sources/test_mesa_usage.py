"""Collections, mutable attributes and seeds as Mesa models use them."""

from collections import deque
from dataclasses import dataclass
from types import SimpleNamespace

import mesa
import numpy as np
import pandas as pd
import pytest

from influence import read_log
from tests.sources.samples import assert_same


class Farm(mesa.Model):
    def __init__(self, rng=0, collection_count=1):
        super().__init__(rng=rng)
        self.weather, self.collection_count = 0, collection_count
        mesa.Agent.create_agents(self, 3)
        self.datacollector = mesa.DataCollector(
            {"weather": "weather"}, {"payoff": "payoff"}, {mesa.Agent: {"move": "move"}}
        )

    def step(self):
        self.weather = self.rng.normal()
        for agent in self.agents:
            agent.move, agent.payoff = int(self.rng.integers(3)), self.rng.normal()
        for _ in range(self.collection_count):
            self.datacollector.collect(self)


def run_batch(seeds, **parameters):
    options = {"max_steps": 10, "data_collection_period": 1, "display_progress": False}
    return mesa.batch_run(Farm, parameters, rng=seeds, **options)


@pytest.mark.parametrize("collection_count", [1, 2])
def test_extra_collections_and_both_reporter_kinds_give_the_same_log(collection_count):
    expected = read_log(Farm(), steps=10, state="weather")
    model = Farm(collection_count=collection_count)
    model.run_for(10)
    model.datacollector.collect(model)
    assert_same(read_log(model.datacollector, state="weather"), expected)
    rows = run_batch([0], collection_count=collection_count)
    assert_same(read_log(rows, state="weather"), expected)


@pytest.mark.parametrize(
    ("create_seed", "expected_count"),
    [
        (int, 2),
        (lambda seed: 2**100 + seed, 2),
        (lambda seed: [7, seed], 2),
        (lambda seed: np.array([7, seed]), 2),
        (lambda seed: np.random.SeedSequence(7, spawn_key=[seed]), 2),
        (lambda seed: np.random.default_rng(seed).spawn(1)[0], 3),
        (lambda seed: np.random.PCG64(seed), 3),
        (lambda seed: None, 3),
    ],
)
def test_only_runs_with_provably_equal_seeds_are_dropped(tmp_path, create_seed, expected_count):
    rows = run_batch([0, 1, 2])
    seeds = [create_seed(seed) for seed in (0, 1, 1)]
    rows = [row | {"rng": seeds[row["RunId"]]} for row in rows]
    pd.DataFrame(rows).to_csv(tmp_path / "runs.csv")
    for data in (rows, tmp_path / "runs.csv"):
        assert len(np.unique(read_log(data).episode)) == expected_count


@dataclass(slots=True)
class Plan:
    lane: int = 0


def replace_member(members, lane):
    members.clear()
    members.add("xyz"[lane])


class Road(mesa.Model):
    def __init__(self, create_plan, update_plan):
        super().__init__(rng=0)
        self.update_plan = update_plan
        for agent in mesa.Agent.create_agents(self, 2):
            agent.plan, agent.history, agent.neighbors = create_plan(), [], list(self.agents)

    def step(self):
        for agent in self.agents:
            agent.history.append(int(self.rng.integers(3)))
            self.update_plan(agent.plan, agent.history[-1])
            agent.reward = self.rng.normal()


@pytest.mark.parametrize("config", ["plan", None])
@pytest.mark.parametrize(
    ("create_plan", "update_plan"),
    [
        (lambda: [0], lambda plan, lane: plan.__setitem__(0, lane)),
        (lambda: [[0]], lambda plan, lane: plan[0].__setitem__(0, lane)),
        (lambda: np.zeros((2, 2)), lambda plan, lane: plan.put(3, lane)),
        (lambda: deque(maxlen=1), deque.append),
        (dict, lambda plan, lane: plan.update({0: lane})),
        (set, replace_member),
        (Plan, lambda plan, lane: setattr(plan, "lane", lane)),
        (SimpleNamespace, lambda plan, lane: setattr(plan, "lane", lane)),
    ],
)
def test_attributes_changed_in_place_are_copied(create_plan, update_plan, config):
    model = Road(create_plan, update_plan)
    log = read_log(model, steps=30, config=config)
    for agent in model.agents:
        [component] = (
            component for component in log[agent.unique_id].components if np.ptp(component.values)
        )
        assert component.values.tolist() == agent.history
