"""Custom agents, learners and standard Mesa features in the built-in scenarios."""

import gc
import weakref

import mesa
import numpy as np
import pytest

import learners
import scenarios
from influence import InputError


class Mirror(scenarios.Camera):
    def step(self):
        self.configure(**self.model.named["cam1"].configuration)


class Alternating(learners.Learner):
    def __init__(self):
        self.rewards = []

    def choose(self, state):
        return len(self.rewards) % 2

    def update(self, reward):
        self.rewards.append(reward)


def test_custom_agent_acts_without_logged_probabilities(tmp_path):
    run = scenarios.run("scn1", agents={"cam2": Mirror}, learner="independent", steps=300)
    for original, mirrored in zip(
        run.log["cam1"].components, run.log["cam2"].components, strict=True
    ):
        np.testing.assert_array_equal(original.values, mirrored.values)
    loaded = scenarios.load(run.save(tmp_path / "run", picture=False))
    for log in (run.log, loaded.log):
        assert log["cam1"].choices is not None
        assert log["cam2"].choices is None
    with pytest.raises(InputError, match="your own code for cam2"):
        loaded.resume(1)


@pytest.mark.parametrize("team_learner", ["dynamic", "coordinated"])
def test_custom_learner_chooses_and_receives_rewards(team_learner):
    model = scenarios.build("scn1", learner=team_learner, steps=1500)
    model.named["cam1"].learner = learner = Alternating()
    log = scenarios.run(model).log["cam1"]
    assert log.components[2].values.tolist() == [0, 1] * 750
    assert learner.rewards == log.reward.tolist()


@pytest.mark.parametrize(
    ("get_owner", "method"),
    [
        (lambda model: model, "step"),
        (lambda model: model, "advance_world"),
        (lambda model: model.all_agents[0], "advance"),
        (lambda model: model.all_agents[0], "get_learner_input"),
        (lambda model: model.all_agents[0].learner, "choose"),
        (lambda model: learners.QLearner, "update"),
        (lambda model: mesa.Agent(model), "step"),
    ],
)
def test_overridden_method_is_called(get_owner, method, monkeypatch):
    model, calls = scenarios.build("scn1", learner="independent", steps=20), []
    assert model.is_compiled()
    patched = get_owner(model)
    original = getattr(patched, method)
    monkeypatch.setattr(patched, method, lambda *arguments: calls.append(1) or original(*arguments))
    model.run()
    assert len(calls) >= 20


def test_subclass_works_with_data_collector():
    class Collecting(scenarios.CameraModel):
        def step(self):
            super().step()
            collector.collect(self)

    collector = mesa.DataCollector(agent_reporters={"pan": "pan", "reward": "reward"})
    model = Collecting("scn1", rng=3, learner="random", steps=50)
    log = scenarios.run(model).log["cam2"]
    collected = collector.get_agent_vars_dataframe().xs(2, level="AgentID")
    assert collected["pan"].tolist() == log.components[0].to_numbers().tolist()
    assert collected["reward"].tolist() == log.reward.tolist()
    assert model.agents.get("name") == ["cam1", "cam2", "cam3"]


def test_mesa_clock_advances_with_compiled_steps():
    model = scenarios.build("scn1", learner="random", steps=100)
    model.run(30)
    model.step()
    model.run(200)
    assert model.steps == model.time == model.step_index == len(model.log()) == 231


def test_scheduled_events_fire():
    model, times = scenarios.build("scn1", learner="random", steps=50), []

    def record_time():
        times.append(model.step_index)

    model.schedule_event(record_time, at=20.5)
    model.run()
    assert times == [20]


def test_removed_agent_is_merged_and_logged_as_missing():
    model = scenarios.build("scn1", learner="apriori", steps=40)
    model.run(20)
    model.named["cam2"].remove()
    run = scenarios.run(model)
    assert run.expansions == run.true_edges == []
    assert np.isnan(run.log["cam2"].reward).tolist() == [False] * 20 + [True] * 20
    assert not run.log["cam1"].reward[20:].any()


def test_mismatched_table_or_action_is_rejected():
    model = scenarios.build("scn1", steps=10)
    with pytest.raises(InputError, match="Give 0 to 71"):
        model.all_agents[0].apply_action(72)
    with pytest.raises(InputError, match="1 states and 72 actions"):
        model.all_agents[0].learner = learners.QLearner(5)


def test_finished_run_is_garbage_collected():
    model = weakref.ref(scenarios.run("box", steps=10).model)
    gc.collect()
    assert model() is None


@pytest.mark.parametrize(
    ("configurations", "action"),
    [("grid", action) for action in (2.0, None, "3", np.array([3]))]
    + [("continuous", action) for action in (0.5, [0.5, 0.5], [30, 35, 12], [np.nan] * 3, None)],
)
def test_action_of_wrong_type_is_rejected(configurations, action):
    with pytest.raises(InputError, match="cam1 chose"):
        scenarios.build("scn1", configurations=configurations, steps=1).all_agents[0].apply_action(
            action
        )


def test_non_learner_is_rejected():
    with pytest.raises(InputError, match=r"subclass of learners\.Learner"):
        scenarios.build("box").all_agents[0].learner = Alternating


def test_overridden_record_step_is_called_in_every_step():
    step_indices = []

    class Recording(scenarios.CameraModel):
        def record_step(self):
            step_indices.append(self.step_index)
            super().record_step()

    Recording("scn1", steps=5).run()
    assert step_indices == [0, 1, 2, 3, 4]
