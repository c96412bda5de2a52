import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

import influence
import scenarios
from influence import InputError
from scenarios.environment import parallel_env
from tests.sources.samples import assert_same

SMALL_SETTINGS = {"city": {"cameras": 5}, "web-cluster": {"nodes": 5}}
CASES = [
    *((name, SMALL_SETTINGS.get(name, {})) for name in scenarios.SCENARIOS),
    ("scn1", {"configurations": "continuous"}),
    ("scn1", {"actions": "relative"}),
    ("web", {"dimmers": (0.5, 1.0)}),
    ("city", {"cameras": 4, "change": "join"}),
    ("city", {"cameras": 4, "change": "fail"}),
]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(("name", "settings"), CASES)
def test_pettingzoo_api_and_seed_checks_pass(name, settings):
    env = parallel_env(name, steps=30, **settings)
    parallel_api_test(env, num_cycles=40)
    parallel_seed_test(lambda: parallel_env(name, steps=30, **settings), num_cycles=40)
    observations, _ = env.reset(seed=1)
    for step in range(30):
        assert all(
            env.observation_space(a).contains(observation)
            for a, observation in observations.items()
        )
        actions = {agent: env.action_space(agent).sample() for agent in env.agents}
        observations, rewards, _, truncated, _ = env.step(actions)
        assert np.isfinite(list(rewards.values())).all()
        assert all(truncated.values()) == (step == 29)


def test_action_sets_components():
    env = parallel_env("scn1")
    env.reset()
    observations, *_ = env.step(dict.fromkeys(env.agents, (2, 1, 0)))
    axes = env.model.space.axes
    assert env.model.all_agents[0].configuration == {
        axis.name: axis.levels[level] for axis, level in zip(axes, (2, 1, 0), strict=True)
    }
    assert observations["cam1"].tolist() == [2, 1, 0]
    with pytest.raises(InputError, match=r"action of cam1 is \(99"):
        env.step(dict.fromkeys(env.agents, (99, 0, 0)))


@pytest.mark.parametrize("name", ["city", "web-cluster"])
def test_generated_scenario_keeps_graph_across_episodes(name):
    env = parallel_env(name, steps=30, **SMALL_SETTINGS[name])
    edges = env.model.true_edges()
    for seed in range(3):
        env.reset(seed=seed)
        assert env.model.true_edges() == edges


def test_detection_through_environment():
    env = parallel_env("scn2", steps=500)
    graph = influence.detect(env, steps=1500, max_lag=0)
    assert graph.pairs() == {(edge.source, edge.target) for edge in env.model.true_edges()}


@pytest.mark.parametrize("name", ["scn1", "web"])
def test_built_in_model_supplies_its_log(name):
    log = influence.read_log(scenarios.build(name, learner="random"), steps=40)
    assert_same(log, scenarios.run(name, learner="random").log.rows(slice(40)))
    assert_same(influence.read_log(log.to_frame()), log)
