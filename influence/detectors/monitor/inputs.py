"""Validate one step or a block of a Log, and write it into the step buffer."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from influence.detectors.monitor.buffer import MonitoredAgent, StepBuffer, find_invalid_distribution
from influence.errors import InputError
from influence.log import AgentLog, Component, Log, Name


def get_discrete_components(agent_log: AgentLog) -> list[Component]:
    return [component for component in agent_log.components if component.levels is not None]


def make_monitored_agent(agent_log: AgentLog) -> MonitoredAgent:
    components = get_discrete_components(agent_log)
    level_counts = {component.name: len(component.levels or ()) or 1 for component in components}
    return MonitoredAgent(
        agent_log.name, level_counts, tuple(component.levels for component in components)
    )


def encode_configuration(agent: MonitoredAgent, configuration: Any) -> int:
    """Return the index of a configuration, given as that index or as one level per component."""
    if isinstance(configuration, int | np.integer):
        if 0 <= configuration < agent.configuration_count:
            return int(configuration)
    elif (scalar := np.asarray(configuration)).shape == () and scalar.dtype.kind in "biuf":
        if scalar.item() in range(agent.configuration_count):
            return int(scalar)
    elif np.shape(configuration) == (len(agent.shape),):
        configuration_index = 0
        for level, level_count in zip(configuration, agent.shape, strict=True):
            if level not in range(level_count):
                break
            configuration_index = configuration_index * level_count + int(level)
        else:
            return configuration_index
    raise InputError(
        f"Agent {agent.name!r} cannot have the configuration {configuration!r}. Give an integer "
        f"below {agent.configuration_count}, or a zero-based level for each of {agent.components}."
    )


def to_float_array(description: str, values: Any) -> NDArray[np.float64]:
    try:
        return np.asarray(values, dtype=float).ravel()
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{description}: {values!r} is neither a number nor a list of them."
        ) from error


def parse_reward(name: Name, reward: Any) -> float:
    if isinstance(reward, float | int):
        return reward
    if len(values := to_float_array(f"The reward of agent {name!r}", reward)) != 1:
        raise InputError(f"Agent {name!r} has {len(values)} rewards in one step. Give one.")
    return float(values[0])


def require_agent_mapping(description: str, values: Any) -> None:
    if not isinstance(values, dict | Mapping):
        raise InputError(f"{description} is a {type(values).__name__}. Give a dictionary by agent.")


def parse_distribution(agent: MonitoredAgent, probabilities: ArrayLike) -> NDArray[np.float64]:
    distribution = to_float_array(f"The probabilities of agent {agent.name!r}", probabilities)
    if len(distribution) != agent.configuration_count:
        raise InputError(
            f"Agent {agent.name!r} has {agent.configuration_count} configurations, but "
            f"{len(distribution)} probabilities were given. Give one per configuration."
        )
    return distribution


def validate_distributions(buffer: StepBuffer, agents: Sequence[MonitoredAgent], stop: int) -> None:
    agent_index = find_invalid_distribution(
        buffer.records, buffer.distributions, buffer.offsets, buffer.filled_end, stop
    )
    if agent_index >= 0:
        raise InputError(
            f"The probabilities of agent {agents[agent_index].name!r} are invalid. They must "
            "sum to 1, be non-negative, and be positive for the chosen configuration."
        )


def encode_logged_configurations(agent_log: AgentLog, agent: MonitoredAgent) -> NDArray[np.int64]:
    """Return the configuration index in every row, or -1 where a component is missing."""
    components = get_discrete_components(agent_log)
    if not components:
        return np.where(np.isnan(agent_log.reward), -1, 0)
    configurations = np.ravel_multi_index(
        [component.values for component in components], agent.shape, mode="clip"
    )
    return np.where(
        np.all([component.present for component in components], axis=0), configurations, -1
    )


def write_log(
    buffer: StepBuffer,
    log: Log,
    configurations: Mapping[Name, NDArray[np.int64]],
    agents: Sequence[MonitoredAgent],
    agent_indices: Mapping[Name, int],
) -> None:
    """Write the agents that are keys of `configurations` into the buffer's next rows."""
    rows = slice(buffer.filled_end, buffer.filled_end + len(log))
    agent_logs = [agent_log for agent_log in log.agents if agent_log.name in configurations]
    for agent_log in agent_logs:
        index = agent_indices[agent_log.name]
        records = buffer.records[index, rows]
        records["configuration"] = configurations[agent_log.name]
        records["reward"] = agent_log.reward
        if agent_log.choices is not None and get_discrete_components(agent_log):
            parse_distribution(agents[index], agent_log.choices.distributions[0])
            buffer.distributions[rows, buffer.get_columns(index)] = table = (
                agent_log.choices.to_table()
            )
            records["has_probabilities"] = records["is_usable"] = ~np.isnan(table[:, 0])
    validate_distributions(buffer, agents, rows.stop)
    for agent_log in log.agents:
        ignores_sources = (configurations.get(agent_log.name, -1) < 0) & np.isnan(agent_log.reward)
        if agent_log.explored is not None:
            ignores_sources |= agent_log.explored
        for source in set(agent_log.watches) & set(agent_indices):
            buffer.records["is_usable"][agent_indices[source], rows] &= ignores_sources


def condition_on_reaction(
    buffer: StepBuffer, agent_index: int, agent: MonitoredAgent, reaction: ArrayLike
) -> None:
    """Condition the next row's distribution on a watcher's choice, by Bayes' rule."""
    record = buffer.records[agent_index, buffer.filled_end]
    likelihood = parse_distribution(agent, reaction)
    if not (
        np.isfinite(likelihood).all()
        and likelihood.min() >= 0 < likelihood[record["configuration"]]
    ):
        raise InputError(
            f"An entry of reactions for source {agent.name!r} is negative, not finite, or 0 for "
            "the chosen configuration. Give the probability of the watcher's choice for each "
            "configuration of the source."
        )
    distribution = buffer.distributions[buffer.filled_end, buffer.get_columns(agent_index)]
    if record["has_probabilities"]:
        distribution *= likelihood / (distribution @ likelihood)
