"""Build the action space, the traffic and the simulation arrays from the settings."""

import itertools
import math

import numpy as np
from numpy.typing import NDArray

from influence.errors import InputError
from scenarios.core.memory import require_memory
from scenarios.space import Axis, Space
from scenarios.web.settings import WebSettings
from scenarios.web.simulation import traffic as patterns
from scenarios.web.simulation.servers import SERVER, create_queues, create_servers
from scenarios.web.simulation.traffic import (
    MAX_RATE,
    MAX_ROUNDS,
    ROUND,
    ROUND_SECONDS,
    WARM_UP_ROUNDS,
    Traffic,
)
from scenarios.web.simulation.world import BACK_END, NODE, PARAMETERS, World, compute_utility
from scenarios.web.traces import Inputs

PAPER_SERVERS = 13
PAPER_UTILITIES = (140.0, 300.0)
# Requests per second that one server handles at dimmer 0, even with a cold cache.
BASIC_RESPONSE_RATE = 250


def build_space(settings: WebSettings) -> Space:
    """Build the action space. The dimmer is a component only if it has several levels."""
    axes = [Axis("servers", settings.servers), Axis("dimmer", settings.dimmers)]
    return Space(tuple(axes if len(settings.dimmers) > 1 else axes[:1]))


def build_traffic(
    settings: WebSettings, inputs: Inputs, node_count: int, seed: np.random.SeedSequence
) -> Traffic:
    """Build the traffic from `inputs`, or from the pattern, scaled to `steps` if that is set."""
    if "rates" in inputs:
        labels = inputs["contexts"].tolist() if "contexts" in inputs else None
        return patterns.build_from_rates(inputs["rates"], labels, node_count, settings.warm_up_rate)
    if "gaps" in inputs:
        return patterns.build_from_gaps(inputs["gaps"], node_count)
    phases = patterns.parse_pattern(settings.pattern, len(settings.loads))
    if "steps" in settings.model_fields_set:
        phases = patterns.scale_phases(phases, settings.steps)
    round_count = patterns.count_rounds(phases)
    if round_count > MAX_ROUNDS:
        raise InputError(f"The run has {round_count:,} rounds. Give at most {MAX_ROUNDS:,}.")
    require_memory(
        3 * round_count * node_count * ROUND.itemsize, f"Traffic for {round_count:,} rounds"
    )
    rng = np.random.default_rng(seed)
    return patterns.generate_traffic(phases, settings.loads, settings.jitter, node_count, rng)


def _get_utility_range(
    settings: WebSettings, rates: NDArray[np.float64], max_servers: int
) -> tuple[float, float]:
    """Return the paper's range for its loads and arms, or else one that covers the traffic."""
    if settings.utility_range:
        return settings.utility_range
    relevant_settings = ("loads", "jitter", "rates", "gaps", "servers", "dimmers")
    if all(
        getattr(settings, key) == WebSettings.model_fields[key].default for key in relevant_settings
    ):
        return PAPER_UTILITIES
    dimmers, servers = settings.dimmers, settings.servers
    low = 0.8 * compute_utility(rates.min(), 0.0, min(dimmers), max_servers - max(servers))
    return low, compute_utility(rates.max(), 0.0, max(dimmers), max_servers - min(servers))


def build_world(
    settings: WebSettings, traffic: Traffic, groups: NDArray[np.int64], seed: np.random.SeedSequence
) -> World:
    """Build the arrays. `groups` has each node's back end, whose latency coefficient is 0."""
    rates = traffic.rounds["requests"] / ROUND_SECONDS
    if rates.max() > MAX_RATE:
        raise InputError(f"The traffic peaks at {rates.max():,.0f}/s. The limit is {MAX_RATE:,}.")
    cleaning_servers = max(3, math.ceil(rates.max() / BASIC_RESPONSE_RATE))
    max_servers = max(PAPER_SERVERS, cleaning_servers, *settings.servers)
    parameters = np.zeros(1, PARAMETERS)
    parameters["max_servers"] = max_servers
    parameters["cleaning_servers"] = cleaning_servers * settings.cleaning
    parameters["utility_low"], parameters["utility_high"] = _get_utility_range(
        settings, rates, max_servers
    )
    parameters["cold_reward"] = settings.cold_reward
    parameters["initial_rate"] = rates[WARM_UP_ROUNDS - 1, 0]
    nodes = np.zeros(len(groups), NODE)
    nodes["group"] = groups
    max_requests = int(traffic.rounds["requests"].max())
    # Servers with higher indices receive fewer requests, but all queues share one array.
    shape = (len(nodes), max_servers)
    requests_per_server = max_requests / min(cleaning_servers, *settings.servers)
    require_memory(
        math.prod(shape) * (SERVER.itemsize + 16 * requests_per_server), "The servers' queues"
    )
    return World(
        parameters=parameters,
        nodes=nodes,
        back_ends=np.zeros(groups.max() + 1, BACK_END),
        servers=create_servers(shape, seed),
        queues=create_queues(shape, requests_per_server),
        arms=np.array(list(itertools.product(settings.servers, settings.dimmers)), dtype=float),
        rounds=traffic.rounds,
        recorded_arrivals=traffic.recorded_arrivals,
        arrival_buffer=np.zeros(max_requests),
        response_times=np.full(rates.shape, np.nan),
    )
