"""The default limit on the work of a comparison.

The limit counts operations, not seconds, so a seed gives the same result on every machine.
"""

from collections.abc import Sequence

import numpy as np

from influence import Log
from influence.log import Name
from influence_app.comparison.combinations import Pair
from influence_app.comparison.suite import MethodSuite

WORK_BUDGET = 2_400_000  # in steps of one component tested against one reward by the paper detector
OVERHEAD_STEPS = 100  # the fixed cost of a test, in steps
TWIN_COST_FACTOR = 1.5  # multiplies the component count cubed; measured with 1 and 3 components


def compute_step_budget(suite: MethodSuite, log: Log) -> float:
    """Return the number of steps that the budget covers if all pairs in `log` are tested."""
    component_count = np.mean([len(agent.components) for agent in log.agents] or [0])
    cost_per_pair = (
        component_count if suite.detector == "paper" else TWIN_COST_FACTOR * component_count**3
    )
    pair_count = len(log.agents) * (len(log.agents) - 1)
    return float(WORK_BUDGET / max(1, pair_count * cost_per_pair * (suite.max_lag + 1)))


def sample_targets(names: Sequence[Name], fraction: float, seed: int) -> list[Name]:
    """Return a random `fraction` of `names`, and at least one name."""
    count = max(1, int(min(1, fraction) * len(names)))
    return [
        names[index]
        for index in sorted(np.random.default_rng(seed).permutation(len(names))[:count])
    ]


def list_pairs(targets: Sequence[Name], names: Sequence[Name]) -> list[Pair]:
    """Return all (source, target) pairs whose target is in `targets`."""
    return [(source, target) for target in targets for source in names if source != target]
