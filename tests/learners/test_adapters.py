"""Training on models and environments from other libraries."""

import gymnasium
import lbforaging  # noqa: F401 - registers its environments
import mesa
import numpy as np
import pytest
from mesa.examples.advanced.pd_grid.agents import PDAgent
from mesa.examples.advanced.pd_grid.model import PdGrid
from mpe2 import simple_speaker_listener_v4
from pettingzoo.classic.tictactoe import tictactoe

import learners
from influence import InputError

MOVES = {"move": ["C", "D"]}


def test_learners_replace_the_decisions_in_prisoners_dilemma():
    model = PdGrid(width=4, height=4, rng=1)
    controller = learners.train_mesa_model(model, steps=2000, config=MOVES, reward="score")
    neighbours = {
        (source.unique_id, target.unique_id)
        for target in model.agents
        for source in target.cell.neighborhood.agents
    }
    assert neighbours <= controller.graph.pairs()
    assert len(controller.graph.pairs() - neighbours) <= 0.05 * len(neighbours)
    moves = [action["move"] for action in controller.get_greedy_actions().values()]
    assert moves.count("D") >= 12  # among defectors, both moves are worth nearly the same
    for agent in model.agents:  # `score` is a running total
        assert controller.log[agent.unique_id].reward.sum() == pytest.approx(agent.score)
    assert "__setattr__" not in vars(PDAgent)


class Worker(mesa.Agent):
    effort = income = 0

    def step(self):
        self.income = self.effort + self.model.rng.normal()
        self.model.incomes.append(self.income)


class Market(mesa.Model):
    def __init__(self):
        super().__init__(rng=0)
        self.incomes = []
        self.first, _ = Worker.create_agents(self, 2)

    def step(self):
        self.agents.do("step")
        if self.steps == 20:
            self.first.remove()
            Worker(self)
        self.running = self.steps < 250


def test_mesa_agents_come_and_go_and_rewards_are_logged_exactly():
    model = Market()
    log = learners.train_mesa_model(model, steps=999, config={"effort": 3}, reward="income").log
    rewards = np.array([agent.reward for agent in log.agents]).T
    assert np.isfinite(rewards).sum(axis=0).tolist() == [20, 250, 230]
    assert rewards[np.isfinite(rewards)].tolist() == model.incomes


def test_signed_total_is_ambiguous_until_declared(monkeypatch):
    def add_income(agent):
        agent.income += agent.model.rng.normal()

    monkeypatch.setattr(Worker, "step", add_income)
    options = {"steps": 250, "config": {"effort": 3}, "reward": "income"}
    with pytest.raises(InputError, match="cumulative=True"):
        learners.train_mesa_model(Market(), **options)
    log = learners.train_mesa_model(Market(), cumulative=True, **options).log
    assert log[2].reward.std() == pytest.approx(1, abs=0.2)


def test_model_that_consumes_an_attribute_needs_hold_false(monkeypatch):
    def spend_effort(agent):
        while agent.effort:
            agent.effort -= 1

    monkeypatch.setattr(Worker, "step", spend_effort)
    options = {"steps": 30, "config": {"effort": 3}, "reward": "income"}
    with pytest.raises(InputError, match="hold=False"):
        learners.train_mesa_model(Market(), **options)
    assert learners.train_mesa_model(Market(), hold=False, **options).step_count == 30


def test_unknown_attribute_is_named():
    with pytest.raises(InputError, match="Did you mean 'score'"):
        learners.train_mesa_model(PdGrid(3, 3), steps=1, config=MOVES, reward="scor")


def test_parallel_environment_with_unequal_spaces_is_reproducible():
    def train_controller():
        env = simple_speaker_listener_v4.parallel_env(max_cycles=10)
        return learners.train_parallel_env(env, steps=60, encode_observation=np.sign, seed=3).log

    log = train_controller()
    assert [len(agent.components[0].levels) for agent in log.agents] == [3, 5]
    assert log.episode.tolist() == np.repeat(range(6), 10).tolist()
    assert log.to_frame().equals(train_controller().to_frame())


def test_turn_based_game_is_learned_under_masks():
    controller = learners.train_parallel_env(
        tictactoe.env(), steps=6000, learner="independent", learners={"player_2": "random"}
    )
    rewards = controller.log["player_1"].reward[-1500:]
    assert rewards.sum() / np.abs(rewards).sum() > 0.45  # random play gives 0.34


def test_gymnasium_environment_with_one_action_per_agent():
    env = gymnasium.make("Foraging-5x5-2p-1f-coop-v3", disable_env_checker=True)
    log = learners.train_parallel_env(env, steps=120, learner="independent").log
    assert (log.names, len(log)) == ((0, 1), 120)
    assert log[0].state


@pytest.mark.parametrize("final_noise", [0, 1])
def test_reward_that_rises_only_at_first_is_not_taken_for_a_total(final_noise, monkeypatch):
    def warm_up(agent):
        step, rng = agent.model.steps, agent.model.rng
        agent.income = min(step, 19) + final_noise * (step > 19) * rng.normal()

    monkeypatch.setattr(Worker, "step", warm_up)
    with pytest.raises(InputError, match="cumulative=False"):
        learners.train_mesa_model(Market(), steps=250, config={"effort": 3}, reward="income")


def test_reward_function_covers_agents_that_do_not_act():
    model = Market()
    mesa.Agent(model).income = 4
    mesa.Agent(model)
    options = {"config": {"effort": 3}, "reward": lambda agent: agent.income}
    assert learners.train_mesa_model(model, steps=5, **options).log.names == (1, 2, 3)
