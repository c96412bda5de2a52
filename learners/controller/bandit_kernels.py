"""One step of all agents, where every learner is a bandit."""

import numpy as np

from influence.compiled import kernel
from learners.bandits.dispatch import choose_arm, learn_reward, observe_signal, teach_reward
from learners.controller.arrays import (
    ControllerArrays,
    append_snapshot,
    apply_action,
    encode_state,
    get_table,
    record_entries,
)


@kernel(_nrt=False)
def select_actions(arrays: ControllerArrays) -> None:
    """Set the configuration of each agent that needs an action."""
    agent_states = arrays.agent_states
    for index in arrays.order:
        agent = agent_states[index]
        if agent.needs_action:
            mask = arrays.masks[index, : agent.action_count * agent.has_mask]
            state = encode_state(agent_states, index)
            arm = choose_arm(arrays.bandit_states[index], get_table(arrays, index), state, mask)
            apply_action(agent_states, index, arrays.transitions, arm)


@kernel(_nrt=False)
def update_learners(arrays: ControllerArrays, step_index: int) -> None:
    """Record the action distributions, pass on each signal and reward, and record the step."""
    agent_states, snapshots = arrays.agent_states, arrays.snapshots
    row = append_snapshot(snapshots, arrays.snapshot_steps, arrays.snapshot_count, step_index)
    for index in arrays.order:
        agent, bandit = agent_states[index], arrays.bandit_states[index]
        table = get_table(arrays, index)
        for arm in range(agent.action_count):
            is_known = bandit.has_probabilities
            snapshots[row, index, arm] = table[bandit.last_state, arm] if is_known else np.nan
        if agent.has_signal and bandit.signal_size > 0:
            bandit.signal[0] = agent.signal
            observe_signal(bandit, table)
        if agent.has_reward and agent.needs_action:
            learn_reward(bandit, table, agent.reward)
        elif agent.is_forced:
            state = encode_state(agent_states, index)
            teach_reward(bandit, table, state, agent.configuration, agent.reward)
    record_entries(arrays.entries, step_index - arrays.first_step, agent_states, arrays.q_states)
