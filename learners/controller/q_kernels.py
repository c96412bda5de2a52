"""One step of all agents, where every learner is a Q-learner."""

from influence.compiled import kernel
from learners.controller.arrays import ControllerArrays, apply_action, encode_state, record_entries
from learners.q_learning import add_late_reward, choose_action, learn_reward


@kernel(_nrt=False)
def select_actions(arrays: ControllerArrays) -> None:
    """Set the configuration of each agent that needs an action."""
    agent_states = arrays.agent_states
    for index in arrays.order:
        agent = agent_states[index]
        if agent.needs_action:
            table = arrays.tables[agent.table_start : agent.table_stop]
            mask = arrays.masks[index, : agent.action_count * agent.has_mask]
            state = encode_state(agent_states, index)
            action = choose_action(arrays.q_states[index], table, agent.action_count, state, mask)
            apply_action(agent_states, index, arrays.transitions, action)


@kernel(_nrt=False)
def update_learners(arrays: ControllerArrays, step_index: int) -> None:
    """Pass each reward to its learner, and record the step."""
    for index in arrays.order:
        agent, learner = arrays.agent_states[index], arrays.q_states[index]
        table = arrays.tables[agent.table_start : agent.table_stop]
        if agent.has_reward and agent.needs_action:
            learn_reward(learner, table, agent.action_count, agent.reward)
        elif agent.has_reward:
            add_late_reward(learner, table, agent.action_count, agent.reward)
    row = step_index - arrays.first_step
    record_entries(arrays.entries, row, arrays.agent_states, arrays.q_states)
