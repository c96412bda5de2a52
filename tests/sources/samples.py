"""Sample tables in which each agent's pan determines the next agent's reward."""

import numpy as np
import pandas as pd

from influence import Component, Log

AGENTS = ["cam1", "cam2", "cam10"]
PAIRS = {("cam10", "cam1"), ("cam1", "cam2"), ("cam2", "cam10")}


def long_table(steps: int = 40) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    pan = rng.integers(3, size=(steps, 3)) * 45.5
    reward = np.round(20 * np.roll(pan, 1, axis=1) - 500 + rng.normal(size=pan.shape), 2)
    return pd.DataFrame(
        {
            "step": np.repeat(np.arange(steps), 3),
            "agent": AGENTS * steps,
            "pan": pan.ravel(),
            "mode": rng.choice(["low", "high"], 3 * steps),
            "reward": reward.ravel(),
        }
    )


def make_wide_table(template: str = "{agent}.{field}") -> pd.DataFrame:
    wide = long_table().pivot(index="step", columns="agent")
    wide.columns = [template.format(agent=agent, field=field) for field, agent in wide.columns]
    return wide.reset_index()


def _assert_same_components(
    components: tuple[Component, ...], expected_components: tuple[Component, ...]
) -> None:
    def get_metadata(components):
        return {
            component.name: (component.kind, component.levels, component.bounds)
            for component in components
        }

    assert get_metadata(components) == get_metadata(expected_components)
    values = {component.name: component.values for component in expected_components}
    for component in components:
        np.testing.assert_array_equal(component.values, values[component.name])


def assert_same(log: Log, expected: Log) -> None:
    assert log.names == expected.names
    np.testing.assert_array_equal(log.get_segment_offsets(), expected.get_segment_offsets())
    _assert_same_components(log.state, expected.state)
    for agent, expected_agent in zip(log.agents, expected.agents, strict=True):
        np.testing.assert_array_equal(agent.reward, expected_agent.reward)
        _assert_same_components(agent.components, expected_agent.components)
        _assert_same_components(agent.state, expected_agent.state)
        assert (agent.choices is None) == (expected_agent.choices is None)
        if agent.choices is not None:
            np.testing.assert_allclose(
                agent.choices.to_table(), expected_agent.choices.to_table(), atol=1e-6
            )
