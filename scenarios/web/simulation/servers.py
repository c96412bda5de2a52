"""A request-level simulation of servers, with processor sharing, cold caches and timeouts.

A server's virtual time is the service that each active request has received. A request finishes
when the virtual time reaches its finish tag, so only the smallest tag has to be checked.
"""

from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.compiled import kernel
from learners.rng import Seed, draw_uniform

Server = Any  # one SERVER record
Floats = NDArray[np.float64]

MAX_CONCURRENT_REQUESTS = 100  # per server; further requests are queued
RING_SIZE = 128
RING_MASK = RING_SIZE - 1
TIMEOUT = 10.0
FULL_SERVICE_TIME, FULL_COLD_PENALTY = 0.030, 0.050  # seconds, with optional content
BASIC_SERVICE_TIME, BASIC_COLD_PENALTY = 0.001, 0.0019  # seconds, without it
COLD_CACHE_DECAY = 0.05 ** (1 / 6750)  # the factor per request

SERVER = np.dtype(
    [
        ("rng_state", "u8"),
        ("dimmer", "f8"),  # the fraction of responses with optional content
        ("latency", "f8"),  # seconds that the back end adds to each such response
        ("cold_cache_factor", "f8"),
        ("time", "f8"),
        ("virtual_time", "f8"),
        # The requests in service are in the two ring buffers below, sorted by finish tag.
        ("service_head", "i8"),
        ("service_count", "i8"),
        ("queue_head", "i8"),  # the queue is a separate ring buffer
        ("queue_length", "i8"),
        ("departure_count", "i8"),  # in the current round
        ("response_time_sum", "f8"),
        ("finish_tags", "f8", (RING_SIZE,)),
        ("arrival_times", "f8", (RING_SIZE,)),
    ]
)


def _compute_service_quantiles(bin_count: int) -> Floats:
    """Return quantiles of Normal(1, 1) truncated at 0. The last preserves its bin's mean."""
    normal = NormalDist(1, 1)
    negative_mass = normal.cdf(0)
    edges = [
        normal.inv_cdf(negative_mass + (1 - negative_mass) * index / bin_count)
        for index in range(bin_count)
    ]
    tail_mean = 1 + normal.pdf(edges[-1]) / (1 - normal.cdf(edges[-1]))
    return np.array([*edges, 2 * tail_mean - edges[-1]]).clip(0)


BIN_COUNT = 2048
QUANTILES = _compute_service_quantiles(BIN_COUNT)


def create_servers(
    shape: int | tuple[int, ...], seed: Seed, *, cold: bool = True
) -> NDArray[np.void]:
    servers = np.zeros(shape, SERVER)
    servers["rng_state"] = np.random.default_rng(seed).integers(2**64, size=shape, dtype=np.uint64)
    servers["dimmer"], servers["cold_cache_factor"] = 1.0, cold
    return servers


@kernel(_nrt=False, forceinline=True)
def sample_service_time(server: Server) -> float:
    """Sample the processor time of the next request, in seconds."""
    server.rng_state, sample = draw_uniform(server.rng_state)
    index = int(sample * BIN_COUNT)
    relative_size = QUANTILES[index] + (sample * BIN_COUNT - index) * (
        QUANTILES[index + 1] - QUANTILES[index]
    )
    is_full_response = server.dimmer >= 1
    if 0 < server.dimmer < 1:
        server.rng_state, sample = draw_uniform(server.rng_state)
        is_full_response = sample < server.dimmer
    cold_cache_factor = server.cold_cache_factor
    server.cold_cache_factor = cold_cache_factor * COLD_CACHE_DECAY
    if is_full_response:
        return (
            FULL_SERVICE_TIME * relative_size
            + FULL_COLD_PENALTY * cold_cache_factor
            + server.latency
        )
    return BASIC_SERVICE_TIME * relative_size + BASIC_COLD_PENALTY * cold_cache_factor


@kernel(_nrt=False, forceinline=True)
def _start_request(server: Server, arrival_time: float) -> None:
    finish_tag = server.virtual_time + sample_service_time(server)
    index = server.service_head + server.service_count
    while index > server.service_head and server.finish_tags[(index - 1) & RING_MASK] > finish_tag:
        slot, previous_slot = index & RING_MASK, (index - 1) & RING_MASK
        server.finish_tags[slot] = server.finish_tags[previous_slot]
        server.arrival_times[slot] = server.arrival_times[previous_slot]
        index -= 1
    server.finish_tags[index & RING_MASK] = finish_tag
    server.arrival_times[index & RING_MASK] = arrival_time
    server.service_count += 1


@kernel(_nrt=False, forceinline=True)
def _record_departure(server: Server, arrival_time: float) -> None:
    server.response_time_sum += server.time - arrival_time
    server.departure_count += 1


@kernel(_nrt=False, forceinline=True)
def _dequeue_request(server: Server, queue: Floats) -> float:
    arrival_time = queue[server.queue_head]
    server.queue_head = (server.queue_head + 1) & (len(queue) - 1)
    server.queue_length -= 1
    return arrival_time


@kernel(_nrt=False, forceinline=True)
def _advance_server(server: Server, queue: Floats, time: float) -> None:
    while server.service_count > 0:
        head = server.service_head & RING_MASK
        finish_time = (
            server.time + (server.finish_tags[head] - server.virtual_time) * server.service_count
        )
        if finish_time > time:
            server.virtual_time += (time - server.time) / server.service_count
            break
        server.time, server.virtual_time = finish_time, server.finish_tags[head]
        _record_departure(server, server.arrival_times[head])
        server.service_head += 1
        server.service_count -= 1
        while server.queue_length > 0 and server.service_count < MAX_CONCURRENT_REQUESTS:
            arrival_time = _dequeue_request(server, queue)
            if finish_time - arrival_time >= TIMEOUT:
                _record_departure(server, arrival_time)
            else:
                _start_request(server, arrival_time)
    if server.service_count == 0:
        server.virtual_time = 0.0
    server.time = time


@kernel(_nrt=False)
def simulate_server(
    server: Server,
    queue: Floats,
    arrivals: Floats,
    first_request: int,
    stride: int,
    start: float,
    end: float,
) -> None:
    """Simulate one server from `start` to `end`.

    Requests arrive at `start + arrivals[first_request::stride]`. `queue` holds the arrival times of
    the waiting requests, and its length is a power of two.
    """
    server.departure_count, server.response_time_sum = 0, 0.0
    if server.cold_cache_factor < 1e-12:  # avoids subnormal numbers, which are slow
        server.cold_cache_factor = 0.0
    for request in range(first_request, len(arrivals), stride):
        time = start + arrivals[request]
        _advance_server(server, queue, time)
        if server.service_count < MAX_CONCURRENT_REQUESTS:
            _start_request(server, time)
            continue
        # The queue holds a full round of requests, so its head has timed out.
        if server.queue_length == len(queue):
            _record_departure(server, _dequeue_request(server, queue))
        queue[(server.queue_head + server.queue_length) & (len(queue) - 1)] = time
        server.queue_length += 1
    _advance_server(server, queue, end)


@kernel(lazy=True, vectorize=False, _nrt=False)
def simulate_round(
    servers: NDArray[np.void],
    queues: Floats,
    active_count: int,
    next_server: int,
    arrivals: Floats,
    start: float,
    end: float,
) -> float:
    """Simulate a node's servers from `start` to `end`.

    Requests are assigned round-robin to the first `active_count` servers, starting at
    `next_server`. The other servers finish their remaining requests.

    Returns:
        The mean response time of the requests that departed, or 0 if there were none.
    """
    departure_count, response_time_sum = 0, 0.0
    for index in range(len(servers)):
        server = servers[index]
        first_request = (
            (index - next_server) % active_count if index < active_count else len(arrivals)
        )
        simulate_server(server, queues[index], arrivals, first_request, active_count, start, end)
        departure_count += server.departure_count
        response_time_sum += server.response_time_sum
    return response_time_sum / departure_count if departure_count else 0.0


def create_queues(shape: tuple[int, ...], max_requests: float) -> Floats:
    """Allocate queues for servers that each receive up to `max_requests` in a round."""
    return np.zeros((*shape, 1 << max(1, int(max_requests)).bit_length()))
