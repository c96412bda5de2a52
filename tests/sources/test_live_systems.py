from typing import TYPE_CHECKING

import mesa
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv

import influence
from influence import InputError, read_log
from tests.sources.samples import assert_same

if TYPE_CHECKING:
    from collections.abc import Hashable

    from influence import Log

REPORTERS = {"move": "move", "reward": "payoff"}


class Player(mesa.Agent):
    def __init__(self, model):
        super().__init__(model)
        self.move, self.payoff, self.wealth = "C", 0.0, 0.0


class Chain(mesa.Model):
    """Each player's move determines the next player's payoff."""

    def __init__(self, rng=0, **reporters):
        super().__init__(rng=int(rng))
        self.players, self.weather = [Player(self) for _ in range(3)], 0.0
        self.datacollector = mesa.DataCollector(**reporters)

    def step(self):
        self.weather, previous_move = self.rng.normal(), "C"
        for player in self.players:
            player.move = "CD"[self.rng.integers(2)]
            player.payoff = 3 * (previous_move == "C") + self.rng.random()
            player.wealth += player.payoff
            previous_move = player.move
        self.datacollector.collect(self)


class ReportingChain(Chain):
    def __init__(self, start=0, rng=None):  # batch_run passes `rng`
        super().__init__(start, agent_reporters=REPORTERS, model_reporters={"weather": "weather"})
        self.datacollector.collect(self)


def test_detect_runs_a_mesa_model():
    graph = influence.detect(Chain(), steps=200, reward="payoff", config="move")
    assert graph.pairs() == {(1, 2), (2, 3)}


def test_model_attributes_are_inferred_and_include_context():
    log = read_log(Chain(), steps=30, config="move")
    assert log.columns["payoff"] == "reward"
    assert [component.name for component in log.context] == ["weather"]
    assert_same(read_log(Chain(), steps=30), log)
    with pytest.raises(InputError, match="Chain is not built"):
        read_log(Chain, steps=30)


def test_attributes_collectors_and_totals_agree():
    log = read_log(Chain(), steps=30, ignore="wealth")
    collecting_model = Chain(agent_reporters=REPORTERS)
    assert_same(read_log(collecting_model, steps=30), log)
    assert_same(read_log(collecting_model), log)
    assert_same(read_log(collecting_model.datacollector), log)
    assert_same(read_log(Chain(agenttype_reporters={Player: REPORTERS}), steps=30), log)
    totals = read_log(Chain(), steps=30, reward="wealth", cumulative=True)
    np.testing.assert_allclose(totals[2].reward[1:], log[2].reward)


def test_model_attributes_can_be_state():
    collected = read_log(ReportingChain(), steps=30, state="weather")
    observed = read_log(Chain(), steps=30, reward="payoff", config="move", state="weather")
    np.testing.assert_array_equal(collected.state[0].values[1:], observed.state[0].values)


def test_detect_reads_batch_run_results():
    rows = mesa.batch_run(
        ReportingChain,
        {"start": range(4)},
        max_steps=50,
        data_collection_period=1,
        display_progress=False,
    )
    graph = influence.detect(rows)
    assert (graph.pairs(), graph.columns["RunId"]) == ({(1, 2), (2, 3)}, "episode")


def test_errors_name_the_missing_model_input():
    with pytest.raises(InputError, match="steps="):
        read_log(ReportingChain())
    with pytest.raises(InputError, match="Did you mean 'payoff'"):
        read_log(Chain(), steps=5, reward="payof")
    with pytest.raises(InputError, match="no agent reporters"):
        read_log(Chain().datacollector)


def get_log(self, rows: Hashable = None) -> influence.Log:
    return read_log(Chain(), steps=self.steps + 1)


def get_log_with_deferred_type(self) -> Log:
    return get_log(self)


@pytest.mark.parametrize("method", [get_log, get_log_with_deferred_type])
def test_log_provider_is_stepped_and_returns_its_log(method):
    model = type("Provider", (Chain,), {"log": method})()
    assert_same(read_log(model, steps=30), read_log(Chain(), steps=31))


def log_topic(self, topic: Hashable = None) -> None:
    pytest.fail("An unrelated log method was called.")


def log_without_annotations(self):
    pytest.fail("An unrelated log method was called.")


def log_with_required_argument(self, name) -> Log:
    pytest.fail("A log method with a required argument was called.")


@pytest.mark.parametrize(
    "attribute",
    [[], log_topic, log_without_annotations, log_with_required_argument, property(log_topic)],
)
def test_unrelated_log_attribute_is_ignored(attribute):
    model = type("Unrelated", (Chain,), {"log": attribute})()
    assert_same(read_log(model, steps=30), read_log(Chain(), steps=30))


class Relay(ParallelEnv):
    """The action of a affects b's reward one step later. c leaves halfway through each episode."""

    possible_agents = ("a", "b", "c")

    def __init__(self, space, mask=None):
        self.space, self.info = space, {} if mask is None else {"action_mask": np.int8(mask)}

    def action_space(self, agent):
        return self.space

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (2,))

    def _get_observations(self):
        observation = self.rng.uniform(-1, 1, 2)
        return dict.fromkeys(self.agents, observation), dict.fromkeys(self.agents, self.info)

    def reset(self, seed=None, options=None):
        self.rng, self.time, self.previous_action = np.random.default_rng(seed), 0, 0.0
        self.agents = list(self.possible_agents)
        return self._get_observations()

    def step(self, actions):
        rewards = {
            name: self.rng.normal(self.previous_action * (name == "b"), 0.2) for name in actions
        }
        self.previous_action, self.time = spaces.flatten(self.space, actions["a"])[0], self.time + 1
        done = {name: self.time >= (10 if name == "c" else 20) for name in actions}
        observations, infos = self._get_observations()
        self.agents = [name for name in actions if not done[name]]
        return observations, rewards, done, dict.fromkeys(actions, False), infos


@pytest.mark.parametrize(
    ("space", "component"),
    [
        (spaces.Discrete(3, start=-1), "action"),
        (spaces.Box(-1, 1, (2,)), "action[0]"),
        (spaces.MultiDiscrete([2, 3]), "action[0]"),
        (spaces.Dict(go=spaces.MultiBinary(1), turn=spaces.Box(0, 1)), "action[go]"),
    ],
)
def test_random_actions_reveal_the_edge_in_each_action_space(space, component):
    graph = influence.detect(Relay(space), steps=400)
    edges = [(edge.source, edge.component, edge.target, edge.lag) for edge in graph.edges]
    assert edges == [("a", component, "b", 1)]


def test_recording_is_seeded_and_preserves_episodes_and_masks():
    log, same_seed, other_seed = (
        read_log(Relay(spaces.Discrete(3), [1, 0, 1]), steps=60, seed=seed) for seed in (1, 1, 2)
    )
    assert_same(log, same_seed)
    assert log["a"].reward[0] != other_seed["a"].reward[0]
    assert log.get_segment_offsets().tolist() == list(range(20)) * 3
    assert np.isnan(log["c"].reward).tolist() == ([False] * 10 + [True] * 10) * 3
    assert set(log["a"].components[0].values) == {0, 2}
    assert log["a"].choices.to_table()[0].tolist() == [0.5, 0, 0.5]
    assert not np.array_equal(log["a"].components[0].values, log["b"].components[0].values)


def test_policies_record_observations_or_exploration_probabilities():
    env, policies = Relay(spaces.Discrete(2)), {"a": lambda observation: int(observation[0] > 0)}
    log = read_log(env, steps=60, policies=policies)
    np.testing.assert_array_equal(log["a"].components[0].values, log["a"].state[0].values > 0)
    assert (log["a"].choices, log["b"].state) == (None, ())
    log = read_log(env, steps=400, policies=lambda agent, observation: 0, explore=0.3)
    np.testing.assert_allclose(log["a"].choices.to_table()[0], [0.85, 0.15])
    assert influence.detect(log).pairs() == {("a", "b")}
    with pytest.raises(InputError, match="agent in policies 'd'"):
        read_log(env, policies={"d": min})


@pytest.mark.parametrize(
    "policies", [lambda observation: 0, [int], {"a": 1}, lambda agent, observation: None]
)
def test_invalid_policies_are_rejected(policies):
    with pytest.raises(InputError, match="polic"):
        read_log(Relay(spaces.Discrete(2)), steps=5, policies=policies)


def test_policy_annotations_are_not_evaluated():
    def select_action(agent: Hashable, observation) -> int:
        return 1

    log = read_log(Relay(spaces.Discrete(2)), steps=5, policies=select_action)
    assert log["a"].components[0].values.tolist() == [1] * 5


class Market(mesa.Model):
    """A model without influence. The tax shifts the probability of each move."""

    def __init__(self, tax, seed, max_steps=1000):
        super().__init__(rng=seed)
        self.tax, self.max_steps = tax, max_steps
        self.datacollector = mesa.DataCollector(agent_reporters=REPORTERS)
        Player.create_agents(self, 4)

    def step(self):
        for player in self.agents:
            player.move = "CD"[self.random.random() < 0.5 + self.tax]
            player.payoff = self.random.gauss(0, 1) - self.tax * (player.move == "D")
        self.datacollector.collect(self)
        self.running = self.steps < self.max_steps


def test_batch_runs_with_the_same_seed_are_deduplicated():
    parameters = {"tax": [0, 0.02, 0.04, 0.06, 0.08]}
    options = {"max_steps": 100, "data_collection_period": 1, "display_progress": False}
    runs = mesa.batch_run(Market, parameters, rng=range(5), **options)
    log = read_log(runs)
    assert np.unique(log.episode).tolist() == [0, 6, 12, 18, 24]  # each tax and seed once
    assert not influence.detect(log).edges
    assert len(read_log(runs, ignore="seed")) > 4 * len(log)


def test_early_model_termination_is_reported():
    assert "after 40 of 500" in repr(influence.detect(Market(0, 0, max_steps=40), steps=500))
