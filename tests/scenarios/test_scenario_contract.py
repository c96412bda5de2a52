"""The contract of every scenario, with every kind of learner."""

import json

import mesa
import numpy as np
import pytest

import scenarios
from learners.controller.factory import LEARNERS
from tests.scenarios.states import assert_same_state

CAMERAS = {"steps": 4000, "window": 1000}
CASES = {
    "box": ("box", {"steps": 200, "learner": "dynamic", "bystanders": 1}),
    "saw": ("saw", {"steps": 300, "learner": "coordinated"}),
    "scn1": ("scn1", CAMERAS | {"goal": "coverage", "learner": "apriori"}),
    "scn2": ("scn2", CAMERAS | {"detector": "paper"}),
    "scn3": ("scn3", CAMERAS | {"learners": {"cam2": "static", "cam5": "hysteretic"}}),
    "novelty": ("scn3", {"steps": 500, "goal": "novelty", "learner": "independent"}),
    "continuous": ("scn1", {"steps": 1200, "configurations": "continuous"}),
    "bandits": ("scn1", {"steps": 400, "learner": "exp3", "learners": {"cam1": "random"}}),
    "city": ("city", {"steps": 5000, "cameras": 4, "learner": "coordinated", "change": "join"}),
    "failure": ("city", CAMERAS | {"cameras": 4, "change": "fail"}),
    "web": ("web", {"steps": 60}),
    "web-cluster": ("web-cluster", {"steps": 80}),
}


@pytest.fixture(params=CASES, scope="module")
def case(request):
    """A function that builds the case's model, and its finished run."""
    name, settings = CASES[request.param]

    def build_model(seed=1):
        return scenarios.build(name, seed=seed, **settings)

    return build_model, scenarios.run(build_model())


def test_every_scenario_has_a_case():
    assert {name for name, _ in CASES.values()} == set(scenarios.SCENARIOS)


def test_stepping_and_compiled_run_give_identical_state(case):
    build_model, run = case
    model = build_model()
    assert isinstance(model, mesa.Model)
    for _ in range(run.steps):
        model.step()
    assert_same_state(model, run.model)
    assert model.steps == run.model.steps == run.steps


def test_different_seed_gives_different_run(case):
    build_model, run = case
    other = scenarios.run(build_model(seed=2)).log.agents[0]
    assert not np.array_equal(other.reward, run.log.agents[0].reward, equal_nan=True)


@pytest.mark.parametrize("fraction", [0.5, 0.77])
def test_saved_run_resumes_to_identical_state(case, fraction, tmp_path):
    build_model, run = case
    stopped = scenarios.Run(build_model()).resume(int(fraction * run.steps))
    loaded = scenarios.load(stopped.save(tmp_path / "run", picture=False))
    assert loaded.cut_short
    assert_same_state(loaded.resume().model, run.model)
    assert loaded.summary == run.summary


def test_summary_is_json_with_names_from_log(case):
    _, run = case
    summary = json.loads(json.dumps(run.summary, allow_nan=False))
    for edge in summary["edges"] + summary["true_edges"] + summary["expansions"]:
        assert edge["source"] != edge["target"]
        assert edge["target"] in run.log.names
        assert edge["component"] in [
            component.name for component in run.log[edge["source"]].components
        ]


def test_logged_probabilities_match_choices(case):
    _, run = case
    for agent in (agent for agent in run.log.agents if agent.choices):
        present = agent.components[0].present
        level_indices = [component.values[present] for component in agent.components]
        chosen = np.ravel_multi_index(level_indices, run.model.space.shape)
        distributions = agent.choices.to_table()[present]
        probabilities = distributions[np.arange(len(distributions)), chosen]
        assert probabilities.min() > 0
        standard_error = np.sqrt(
            ((distributions**3).sum(axis=1) - (distributions**2).sum(axis=1) ** 2).sum() + 1e-9
        )
        assert abs(probabilities.sum() - (distributions**2).sum()) < 4.5 * standard_error


@pytest.mark.parametrize("learner", LEARNERS)
def test_every_learner_runs_on_robots_and_cameras(learner):
    for name in ("saw", "scn2"):
        run = scenarios.run(name, learner=learner, steps=120)
        assert run.steps == 120
        assert 0 <= run.scores["score"] <= 1 + 1e-9


@pytest.mark.parametrize("detector", ["calibrated", "twin", "paper", "monitor"])
def test_dynamic_learner_expands_with_every_detector(detector):
    run = scenarios.run("saw", learner="dynamic", detector=detector, steps=2000)
    assert [(edge["source"], edge["target"]) for edge in run.expansions] == [("robot2", "robot1")]
    assert run.scores["score"] == 1
