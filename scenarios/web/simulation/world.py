"""One simulated round of all web nodes: back ends, requests, utility and backlog cleaning."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from influence.compiled import kernel
from scenarios.web.simulation.servers import Floats, simulate_round
from scenarios.web.simulation.traffic import ROUND_SECONDS, get_traffic_row, write_arrival_times

Records = NDArray[np.void]

RESPONSE_TIME_LIMIT = 0.75  # seconds
MAX_PENALIZED_RESPONSE_TIME = 3.0
COLD_ROUNDS = 6  # initial rounds in which a node keeps its first arm
MIN_RATE_SAMPLE_SIZE = 300  # requests used to estimate the current rate
SIGNAL_UNIT = 0.18  # the difference in log rate that separates two contexts

PARAMETERS = np.dtype(
    [
        ("max_servers", "i8"),
        ("cleaning_servers", "i8"),  # 0 disables cleaning
        ("cold_reward", "i8"),
        ("utility_low", "f8"),  # the utilities of rewards 0 and 1
        ("utility_high", "f8"),
        ("initial_rate", "f8"),
    ]
)

NODE = np.dtype(
    [
        ("group", "i8"),
        ("needs_action", "i8"),  # whether its learner chooses in the next round
        ("has_reward", "i8"),  # whether its learner chose in the last round
        ("cleaning", "i8"),  # in the next round
        ("next_server", "i8"),
        ("servers", "i8"),
        ("dimmer", "f8"),
        ("latency", "f8"),
        ("rate", "f8"),
        ("response_time", "f8"),
        ("utility", "f8"),
        ("signal", "f8"),
    ]
)

# A back end adds `latency_coefficient` times its squared load to each request, in seconds.
BACK_END = np.dtype([("latency_coefficient", "f8"), ("load", "f8")])


class World(NamedTuple):
    parameters: Records  # one record
    nodes: Records
    back_ends: Records
    servers: Records  # a row per node
    queues: Floats
    arms: Floats  # a row per configuration: servers, dimmer
    rounds: Records
    recorded_arrivals: Floats
    arrival_buffer: Floats
    response_times: Floats  # shaped like `rounds`


@kernel(_nrt=False)
def compute_utility(rate: float, response_time: float, dimmer: float, spare_servers: int) -> float:
    """Return revenue plus server savings, scaled by the margin to RESPONSE_TIME_LIMIT."""
    margin = (
        RESPONSE_TIME_LIMIT - min(response_time, MAX_PENALIZED_RESPONSE_TIME)
    ) / RESPONSE_TIME_LIMIT
    return (3 * margin if margin >= 0 else margin) * (
        0.7 * rate * (1 + 0.5 * dimmer) + 3 * spare_servers
    )


@kernel(_nrt=False)
def compute_reward(parameters: Any, utility: float) -> float:
    low, high = parameters.utility_low, parameters.utility_high
    return min(1.0, max(0.0, (utility - low) / (high - low)))


@kernel(_nrt=False)
def _estimate_final_rate(arrivals: Floats) -> float:
    """Estimate the rate from a round's last twelfth, or at least MIN_RATE_SAMPLE_SIZE requests."""
    sample_size = max(MIN_RATE_SAMPLE_SIZE, len(arrivals) // 12)
    if sample_size >= len(arrivals):
        return len(arrivals) / ROUND_SECONDS
    return sample_size / max(ROUND_SECONDS - arrivals[len(arrivals) - sample_size - 1], 1e-3)


@kernel(_nrt=False)
def begin_round(world: World, agent_states: Records, step: int) -> None:
    """Tell the controller which nodes decide this round. The others stay on their first arm."""
    for index in range(len(agent_states)):
        agent, node = agent_states[index], world.nodes[index]
        node.has_reward = node.needs_action
        agent.needs_action = agent.has_reward = node.needs_action != 0
        agent.is_forced = step == COLD_ROUNDS - 1 and world.parameters[0].cold_reward != 0
        agent.has_signal = True
        if agent.present and not agent.needs_action:
            agent.configuration = 0


@kernel(_nrt=False)
def _apply_configurations(world: World, agent_states: Records, row: int) -> None:
    """Set each node's servers and dimmer, and sum the load on each back end.

    Every server has a separate cache, so a node's queries are proportional to its servers.
    """
    for back_end in world.back_ends:
        back_end.load = 0.0
    for index in range(len(agent_states)):
        node, arm = world.nodes[index], agent_states[index].configuration
        node.servers, node.dimmer = int(world.arms[arm, 0]), world.arms[arm, 1]
        if node.cleaning:
            node.servers, node.dimmer = world.parameters[0].cleaning_servers, 0.0
        node.rate = world.rounds[row, index].requests / ROUND_SECONDS
        if agent_states[index].present:
            world.back_ends[node.group].load += node.rate * node.dimmer * node.servers


@kernel(_nrt=False)
def advance_nodes(world: World, agent_states: Records, step: int) -> None:
    """Simulate one round, and write each node's reward to `agent_states`."""
    parameters, row = world.parameters[0], get_traffic_row(step, len(world.rounds))
    _apply_configurations(world, agent_states, row)
    for index in range(len(agent_states)):
        node, servers = world.nodes[index], world.servers[index]
        if not agent_states[index].present:
            continue
        back_end = world.back_ends[node.group]
        node.latency = back_end.latency_coefficient * back_end.load * back_end.load
        for server in servers:
            server.dimmer, server.latency = node.dimmer, node.latency
        request_count = write_arrival_times(
            world.rounds[row, index], world.recorded_arrivals, world.arrival_buffer
        )
        arrivals = world.arrival_buffer[:request_count]
        start, end = step * ROUND_SECONDS, (step + 1) * ROUND_SECONDS
        response_time = simulate_round(
            servers, world.queues[index], node.servers, node.next_server, arrivals, start, end
        )
        node.next_server = (node.next_server + len(arrivals)) % node.servers
        node.response_time = world.response_times[row, index] = response_time
        node.utility = compute_utility(
            node.rate, response_time, node.dimmer, parameters.max_servers - node.servers
        )
        node.signal = (
            math.log((1 + _estimate_final_rate(arrivals)) / (1 + parameters.initial_rate))
            / SIGNAL_UNIT
        )
        agent_states[index].reward = compute_reward(parameters, node.utility)
        agent_states[index].signal = node.signal
        if step + 1 >= COLD_ROUNDS:
            node.cleaning = response_time > RESPONSE_TIME_LIMIT and parameters.cleaning_servers > 0
            node.needs_action = not node.cleaning
