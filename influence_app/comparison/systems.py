"""Small random systems with known influences: the training data for the vote weights."""

import numpy as np

from influence import AgentLog, Component, Log
from influence.log import Name

AGENT_COUNT, STEP_COUNT = 5, 200
LEVEL_COUNTS = (2, 4, 8, None)  # None is continuous

# The effect of a source's configuration on a reward. Configurations are uniform on [-1, 1].
EFFECTS = (
    lambda source, target_values, noise: 1.7 * source,
    lambda source, target_values, noise: 1.4 * np.sin(3.5 * source + 1),
    lambda source, target_values, noise: 2.0 * (np.abs(source - 0.3) < 0.5),
    lambda source, target_values, noise: 3.0 * source * target_values,
    lambda source, target_values, noise: 1.5 * (source + 1) * noise,
)


def _sample_component(rng: np.random.Generator) -> Component:
    level_count = LEVEL_COUNTS[rng.integers(len(LEVEL_COUNTS))]
    if level_count is None:
        return Component("setting", rng.uniform(-1, 1, STEP_COUNT), bounds=(-1, 1))
    values = (2 * np.arange(level_count) + 1) / level_count - 1
    return Component(
        "setting", rng.integers(level_count, size=STEP_COUNT), levels=tuple(values.tolist())
    )


def sample_system(seed: int) -> tuple[Log, set[tuple[Name, Name]]]:
    """Return a log and its true pairs. Each agent has one source with a random effect."""
    rng = np.random.default_rng(seed)
    components = [_sample_component(rng) for _ in range(AGENT_COUNT)]
    agents, true_pairs = [], set[tuple[Name, Name]]()
    for target, component in enumerate(components):
        source = int(target + rng.integers(1, AGENT_COUNT)) % AGENT_COUNT
        target_values, effect = component.to_numbers(), EFFECTS[rng.integers(len(EFFECTS))]
        influence = effect(
            components[source].to_numbers(), target_values, rng.normal(size=STEP_COUNT)
        )
        noise = rng.standard_t(rng.choice([3, 30]), STEP_COUNT)
        reward = target_values + rng.uniform(0.3, 1.2) * influence + noise
        agents.append(AgentLog(target, (component,), reward))
        true_pairs.add((source, target))
    return Log(tuple(agents), np.arange(STEP_COUNT)), true_pairs
