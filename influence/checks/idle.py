"""Encode intermittent empty cells and missing rows as one more choice: idle.

If values are merely lost at random, the extra level is a mixture of the others and has no effect.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from influence.graph import Undecided
from influence.log import AgentLog, Component, Log

Mask = NDArray[np.bool_]

IDLE_LEVEL = "(idle)"
MIN_GAP_COUNT = 5  # fewer gaps are an agent that leaves and joins, or isolated lost values
MIN_EMPTY_COUNT, MIN_EMPTY_FRACTION = 10, 0.05  # from which untested gaps are reported


def encode_idle_steps(log: Log) -> Log:
    """Return `log` with a level for the idle steps of each component that has many gaps."""
    starts = np.zeros(len(log), dtype=bool)
    if log.episode is not None:
        starts[1:] = np.diff(log.episode) != 0
    idle_masks = {
        agent: masks
        for agent in log.agents
        if not agent.has_all_actions and (masks := _find_idle_steps(agent, starts))
    }
    if not idle_masks:
        return log
    is_shared = _are_simultaneous([np.any([*masks.values()], 0) for masks in idle_masks.values()])
    agents, encoded_count = list(log.agents), 0
    for index, agent in enumerate(agents):
        # Logged probabilities list all actions, so a gap beside them is not one.
        if agent in idle_masks and (is_shared or agent.choices is not None):
            agents[index] = _add_indicators_to_results(agent, idle_masks[agent])
        elif agent in idle_masks:
            agents[index] = _encode_agent(agent, idle_masks[agent])
            encoded_count += 1
    note = "not a choice, but checked for an effect"
    if encoded_count:
        note = f"tested as one more choice, {IDLE_LEVEL}"
    if 0 < encoded_count < len(idle_masks):
        note += f", for {encoded_count:,} of the {len(idle_masks):,} agents that have them"
    columns = log.columns | {"(empty cells, missing rows)": note}
    return replace(log, agents=tuple(agents), columns=columns)


def iter_untested_gaps(log: Log) -> Iterator[Undecided]:
    """Yield the agents of an encoded `log` that are rewarded in a few long gaps of a component."""
    for agent in log.agents:
        if agent.has_all_actions or agent.choices is not None:
            continue
        rewarded, checked = np.isfinite(agent.reward), {column.name for column in agent.results}
        reward_count = np.count_nonzero(rewarded)
        for component in agent.components:
            empty_count = np.count_nonzero(rewarded & ~component.present)
            is_frequent = empty_count >= max(MIN_EMPTY_COUNT, MIN_EMPTY_FRACTION * reward_count)
            if is_frequent and f"{component.name} {IDLE_LEVEL}" not in checked:
                reason = (
                    f"its {component.name} is empty in {empty_count / reward_count:.0%} of its "
                    "steps, but in too few separate gaps to test them as a choice. If they are "
                    "one, log it as a value, such as 'nothing'"
                )
                yield Undecided(agent.name, None, "untestable", reason)
                break


def _find_idle_steps(agent: AgentLog, starts: Mask) -> dict[Component, Mask]:
    masks = {}
    for component in agent.components + agent.possible_choices:
        present = component.present
        if present.any() and not present.all():
            idle = ~present & _find_active_rows(present | np.isfinite(agent.reward), starts)
            if np.count_nonzero(idle[1:] & ~idle[:-1]) >= MIN_GAP_COUNT:
                masks[component] = idle
    return masks


def _are_simultaneous(idle_masks: list[Mask]) -> bool:
    """Return whether agents' gaps start and end together, as in an outage of the logger."""
    total, independent_variance = np.zeros(len(idle_masks[0]) - 1), 0.0
    for idle in idle_masks:
        changes = np.diff(idle.astype(float))
        total += changes
        independent_variance += int(np.count_nonzero(changes))
    return bool(total @ total > (1.2 + 6 / np.sqrt(independent_variance)) * independent_variance)


def _add_indicators_to_results(agent: AgentLog, masks: dict[Component, Mask]) -> AgentLog:
    indicators = (_build_indicator(component, idle) for component, idle in masks.items())
    return replace(agent, results=(*agent.results, *indicators))


def _build_indicator(component: Component, idle: Mask) -> Component:
    values = np.where(component.present | idle, idle, np.nan)
    return Component(f"{component.name} {IDLE_LEVEL}", values)


def _encode_agent(agent: AgentLog, masks: dict[Component, Mask]) -> AgentLog:
    def iter_encoded(components: tuple[Component, ...]) -> Iterator[Component]:
        for component in components:
            if (idle := masks.get(component)) is None:
                yield component
            elif component.levels is None:
                median = np.nanmedian(component.values)
                yield replace(component, values=np.where(idle, median, component.values))
                yield _build_indicator(component, idle)
            else:
                values = np.where(idle, len(component.levels), component.values.astype(np.int32))
                yield Component(component.name, values, "nominal", (*component.levels, IDLE_LEVEL))

    return replace(
        agent,
        components=tuple(iter_encoded(agent.components)),
        possible_choices=tuple(iter_encoded(agent.possible_choices)),
    )


def _find_active_rows(has_row: Mask, starts: Mask) -> Mask:
    """Return a mask from the agent's first to its last row in each episode."""
    episode = np.cumsum(starts)
    previous = np.maximum.accumulate(np.where(has_row, episode, -1))
    following = np.minimum.accumulate(np.where(has_row, episode, len(episode))[::-1])[::-1]
    return (previous == episode) & (following == episode)
