import mesa
import numpy as np
import pytest
from matplotlib.figure import Figure

import scenarios
from influence.accuracy import compute_accuracy
from learners.bandits import BANDITS
from learners.base import Learner
from scenarios.web import ClusterModel, WebModel, WebNode
from scenarios.web.pictures import plot_history
from scenarios.web.simulation.traffic import WARM_UP_ROUNDS
from tests.scenarios.states import assert_same_state


def run_stepwise(model):
    while model.step_index < model.settings.steps:
        model.step()
    return model


@pytest.mark.parametrize("learner", BANDITS)
def test_stepping_and_the_compiled_loop_agree(learner):
    settings = {"learner": learner, "pattern": "A9 B9 A5", "cold_reward": True, "seed": 1}
    compiled = WebModel(**settings)
    assert compiled.is_compiled()
    compiled.run()
    assert_same_state(compiled, run_stepwise(WebModel(**settings)))


def test_resumed_cluster_with_expanded_states_matches_stepping(tmp_path):
    settings = {"learner": "apriori", "groups": (2, 2), "dimmers": (1, 0.5), "pattern": "YYY"}
    settings |= {"learners": {"node4": "thompson"}}
    scenarios.Run(ClusterModel(**settings)).resume(37).save(tmp_path / "run")
    resumed = scenarios.load(tmp_path / "run").resume()
    assert len(resumed.expansions) == 4
    assert_same_state(resumed.model, run_stepwise(ClusterModel(**settings)))


def test_saved_run_resumes_after_its_trace_file_is_deleted(tmp_path):
    trace = tmp_path / "rates.csv"
    trace.write_text("rate,context\n" + "60,calm\n" * 9 + "85,busy\n" * 9)
    uninterrupted = scenarios.run("web", rates=trace)
    scenarios.Run(WebModel(rates=trace)).resume(15).save(tmp_path / "run")
    trace.unlink()
    resumed = scenarios.load(tmp_path / "run").resume()
    assert_same_state(uninterrupted.model, resumed.model)
    assert [phase["context"] for phase in resumed.scores["phases"]] == ["calm", "busy"]


class ConstantLearner(Learner):
    def __init__(self):
        self.rewards = []

    def choose(self, state=0):
        return 0

    def update(self, reward):
        self.rewards.append(reward)


@pytest.mark.parametrize("cleaning", [True, False])
def test_slow_round_triggers_cleaning_that_is_hidden_from_the_learner(cleaning):
    model = WebModel(pattern="A5 B40", cleaning=cleaning, seed=1)
    model.all_agents[0].learner = learner = ConstantLearner()
    model.run()
    history = model.history()
    slow = history["response_time"].shift() > 0.75
    assert slow[WARM_UP_ROUNDS:].sum() > 5
    assert history["cleaning"].tolist() == (slow & (history["step"] >= 6) & cleaning).tolist()
    assert learner.rewards == history["reward"].dropna().tolist()


def test_the_reward_is_the_papers_utility():
    model = WebModel(learner="random", pattern="YY", seed=1)
    model.run()
    played = model.history().dropna()
    margin = (0.75 - played["response_time"].clip(upper=3)) / 0.75
    gain = 1.05 * played["rate"] + 3 * (13 - played["servers"])
    utility = np.where(margin >= 0, 3, 1) * margin * gain
    assert played["reward"].tolist() == pytest.approx(((utility - 140) / 160).clip(0, 1).tolist())


def test_mean_rewards_are_those_in_the_authors_runs():
    model = WebModel(pattern="A400 B400", seed=1)
    model.run()
    means = model.estimate_mean_rewards()
    assert means[WARM_UP_ROUNDS] == pytest.approx([0.709, 0.496, 0.221], abs=0.02)
    assert means[-1] == pytest.approx([0.123, 0.882, 0.612], abs=0.06)


def test_utility_range_distinguishes_arms_under_other_loads():
    scores = scenarios.run("web", loads=(15, 400), servers=(1, 20, 40), pattern="YY").scores
    assert [phase["best_servers"] for phase in scores["phases"]] == [1, 20]


def test_custom_node_class_and_data_collector_are_used():
    class MaxServersNode(WebNode):
        def step(self):
            self.configure(servers=13)

        def advance(self):
            pass

    model = WebModel(agents={"node1": MaxServersNode}, pattern="A5")
    collector = mesa.DataCollector(agent_reporters={"rate": "rate", "servers": "servers"})
    model.run()
    collector.collect(model)
    last = model.history().iloc[-1]
    assert collector.get_agent_vars_dataframe().iloc[-1].tolist() == [last["rate"], 13]


def test_traffic_repeats_after_its_last_round():
    model = WebModel(rates=[50, 60, 70], steps=WARM_UP_ROUNDS + 7)
    model.run()
    assert model.history()["rate"][WARM_UP_ROUNDS:].tolist() == [50, 60, 70, 50, 60, 70, 50]


def test_exp4_gets_an_expert_for_each_context():
    table = WebModel(learner="exp4", seed=1).all_agents[0].learner.table
    assert table[0, -6:].reshape(2, 3).argmax(axis=1).tolist() == [0, 1]


def test_layouts_are_drawn_from_the_seed():
    layouts = [ClusterModel(seed=seed, steps=20).groups for seed in range(8)]
    assert len({str(layout) for layout in layouts}) == 8
    for groups in layouts:
        assert sum(map(len, groups)) == 12
        assert {len(group) for group in groups} <= {2, 3, 4}


def test_detection_finds_the_groups_despite_correlated_rewards():
    run = scenarios.run("web-cluster", groups=(2, 3), steps=2500, seed=1000)
    rewards = run.model.history().pivot(index="step", columns="agent", values="reward")
    assert rewards.corr().loc["node1", "node5"] > 0.1
    accuracy = compute_accuracy(
        run.graph.pairs(), {(edge.source, edge.target) for edge in run.true_edges}
    )
    assert accuracy.recall == 1
    assert accuracy.false <= 1
    assert run.expansions


def test_the_pictures_show_every_round():
    single, cluster = WebModel(pattern="A5 B5"), ClusterModel(nodes=4, steps=30)
    single.run()
    cluster.run()
    marker_lines = [
        line for line in plot_history(single, Figure().gca()).lines if line.get_ls() == "None"
    ]
    assert sorted(step for line in marker_lines for step in line.get_xdata()) == [*range(22)]
    assert plot_history(cluster, Figure().gca()).images[0].get_array().shape[:2] == (4, 30)


def test_policy_without_learner_selects_that_bandit():
    assert scenarios.run("web", policy="ucb1").scores == scenarios.run("web", learner="ucb1").scores
    assert scenarios.run("web", policy="ucb1").scores != scenarios.run("web").scores
