"""Compare joint actions by the rewards that were observed, where a sum over pairs is wrong.

If three agents are rewarded for the same event, each pair's table holds a part of the reward, and
predicts a loss if the third agent leaves. Steps in which it did leave show that there is none.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from learners.coordination.variables import Floats, Integers


class Evaluation(NamedTuple):
    """One reward under several joint actions, with a row per joint action."""

    values: Floats
    agents: Integers  # the agents in its scopes
    is_relevant: NDArray[np.bool_]  # whether each of those agents affects the value


def _list_groups(
    is_changed: NDArray[np.bool_], row: int, evaluations: Sequence[Evaluation]
) -> list[tuple[float, set[int], set[int]]]:
    """Split a change of actions into (gain, agents, rewards), of which no two share a reward."""
    groups: dict[int, tuple[float, set[int], set[int]]] = {}
    changed_agents = set(np.flatnonzero(is_changed).tolist())
    for reward, (values, agents, is_relevant) in enumerate(evaluations):
        members = changed_agents.intersection(agents[is_relevant[0] | is_relevant[row]].tolist())
        gain, rewards = values[row] - values[0], {reward}
        for group in {id(groups[a]): groups[a] for a in members if a in groups}.values():
            gain, members, rewards = gain + group[0], members | group[1], rewards | group[2]
        groups |= dict.fromkeys(members, (gain, members, rewards))
    return [group for agent, group in groups.items() if agent == min(group[1])]


def combine_improvements(joint_actions: Integers, evaluations: Sequence[Evaluation]) -> Integers:
    """Return the first joint action, with the best changes from the others that do not overlap."""
    groups = [
        (*group, row)
        for row, is_changed in enumerate(joint_actions != joint_actions[0])
        if is_changed.any()
        for group in _list_groups(is_changed, row, evaluations)
    ]
    actions, changed_rewards = joint_actions[0].copy(), set[int]()
    for gain, agents, rewards, row in sorted(groups, key=lambda group: -group[0]):
        if gain > 0 and changed_rewards.isdisjoint(rewards):
            actions[list(agents)] = joint_actions[row, list(agents)]
            changed_rewards |= rewards
    return actions
