"""Recognise the names in a wide table that stand for a total across agents, not for an agent."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from influence.sources.options import is_conventional_name
from influence.sources.parsing.cells import cast_to_floats
from influence.sources.parsing.tables import Table

AgentColumns = dict[str, dict[str, str]]

_SAMPLE_ROWS = 1000


def find_totals(
    table: Table, columns: AgentColumns, reward_fields: dict[str, str], summary_names: set[str]
) -> set[str]:
    """Return the names whose columns aggregate those of the agents.

    Args:
        table: The cells by column.
        columns: The column by name and field.
        reward_fields: The reward field of each name that has one.
        summary_names: The names that suggest a total. They need less evidence from the values.

    Returns:
        A subset of the keys of `reward_fields`.
    """
    totals = {name for name in summary_names if len(columns[name]) == 1}
    agents = [name for name in reward_fields if name not in summary_names]
    if len(agents) < 2:
        return totals
    common_fields = set.intersection(*(set(columns[agent]) for agent in agents))

    @cache
    def read_values(name: str, field: str) -> NDArray[np.float64]:
        column = columns[name].get(field)
        numbers = None if column is None else cast_to_floats(table[column][:_SAMPLE_ROWS])
        return np.zeros(1) if numbers is None else np.nan_to_num(numbers, posinf=0, neginf=0)

    @cache
    def compute_sum(field: str) -> NDArray[np.float64]:
        return sum((read_values(agent, field) for agent in agents), np.zeros(1))

    def is_sum_or_mean(name: str, field: str) -> bool:
        values, others = read_values(name, field), compute_sum(field)
        count = len(agents)
        if name not in summary_names:
            others, count = others - values, count - 1
        # An agent that shares the team's reward also equals the mean.
        peer = read_values(agents[name == agents[0]], field)
        matches = (np.allclose(values * factor, others, rtol=1e-3) for factor in (1, count))
        return count > 1 and any(matches) and not np.allclose(values, peer)

    def follows_sum(name: str, field: str) -> bool:
        if common_fields <= columns[name].keys():
            return False
        values, reward_sum = np.broadcast_arrays(read_values(name, field), compute_sum(field))
        has_action = any(is_conventional_name("action", field) for field in columns[name])
        varies = np.ptp(values) > 0 and np.ptp(reward_sum) > 0
        return bool(not has_action and varies and np.corrcoef(values, reward_sum)[0, 1] > 0.5)

    with np.errstate(all="ignore"):
        for name, reward in reward_fields.items():
            if name in summary_names:
                is_total = is_sum_or_mean(name, reward) or follows_sum(name, reward)
            else:
                is_total = all(is_sum_or_mean(name, field) for field in (reward, *columns[name]))
            if is_total:
                totals.add(name)
    return totals
