"""Many rounds of web nodes in one compiled loop."""

from influence.compiled import kernel
from learners.controller.arrays import ControllerArrays
from learners.controller.bandit_kernels import select_actions, update_learners
from scenarios.web.simulation.world import World, advance_nodes, begin_round


@kernel(vectorize=False, _nrt=False)
def run_web_steps(world: World, arrays: ControllerArrays, start: int, stop: int) -> None:
    """Take the steps from `start` to `stop`, for bandits."""
    for step_index in range(start, stop):
        begin_round(world, arrays.agent_states, step_index)
        select_actions(arrays)
        advance_nodes(world, arrays.agent_states, step_index)
        update_learners(arrays, step_index)
