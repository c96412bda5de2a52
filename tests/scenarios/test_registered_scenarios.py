"""Scenarios that a user adds to SCENARIOS can be saved and resumed."""

import numpy as np
import pytest

import scenarios
from influence import Edge, InputError
from scenarios.catalogue import Scenario
from scenarios.settings import Settings, read_settings
from scenarios.space import Axis, Space
from tests.scenarios.states import assert_same_state


class Queues(scenarios.ScenarioModel):
    agent_class = scenarios.ScenarioAgent

    def __init__(self, name="queues", **options):
        settings = read_settings(Settings, options, steps=400)
        self.backlog = np.zeros(2)
        super().__init__(
            name, settings, ["a", "b"], Space((Axis("rate", (0, 1)),)), self.agent_class
        )

    def advance_world(self):
        self.backlog = self.backlog / 2 + self.seats["configuration"][::-1] + self.rng.random(2)
        self.seats["reward"] = self.random.random() - self.backlog

    def true_edges(self):
        return [Edge("a", "rate", "b"), Edge("b", "rate", "a")]

    def world_arrays(self):
        return {"backlog": self.backlog}


class StatelessAgent(scenarios.ScenarioAgent):
    def step(self):
        super().step()


class CountingAgent(scenarios.ScenarioAgent):
    def step(self):
        self.call_count = getattr(self, "call_count", 0) + 1


class CustomAgentQueues(Queues):
    agent_class = StatelessAgent


class CountingQueues(Queues):
    agent_class = CountingAgent


class UndeclaredQueues(Queues):
    def world_arrays(self):
        return {}


class PrivateRngQueues(Queues):
    def __init__(self, name, **options):
        super().__init__(name, **options)
        self.draw_noise = np.random.default_rng(0).random

    def advance_world(self):
        self.seats["reward"] = self.draw_noise(2)


class GrowingQueues(Queues):
    def advance_world(self):
        self.backlog = np.append(self.backlog, 0)


def save_and_load(model_class, monkeypatch, directory):
    monkeypatch.setitem(scenarios.SCENARIOS, "queues", Scenario("Queues.", model_class, Settings))
    stopped = scenarios.Run(scenarios.build("queues")).resume(250)
    return scenarios.load(stopped.save(directory / "run", picture=False))


@pytest.mark.parametrize("model_class", [Queues, CustomAgentQueues])
def test_declared_state_resumes_identically(model_class, monkeypatch, tmp_path):
    resumed = save_and_load(model_class, monkeypatch, tmp_path).resume()
    assert_same_state(resumed.model, scenarios.run("queues").model)


@pytest.mark.parametrize(
    ("model_class", "message"),
    [
        (UndeclaredQueues, r"'backlog' \(return it from world_arrays"),
        (CountingQueues, "for a, b"),
        (PrivateRngQueues, "'draw_noise'"),
        (GrowingQueues, "fixed shape"),
    ],
)
def test_undeclared_state_prevents_resuming(model_class, message, monkeypatch, tmp_path):
    loaded = save_and_load(model_class, monkeypatch, tmp_path)
    assert len(loaded.log) == 250
    with pytest.raises(InputError, match=message):
        loaded.resume()
