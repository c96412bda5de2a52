"""A queueing case that both our simulation and the Ciw library can run.

Requests arrive evenly spaced and are assigned round-robin to servers with warm caches. Ciw's
processor-sharing node has no timeout, so waiting times must stay below our TIMEOUT.
"""

from typing import NamedTuple

import numpy as np

from scenarios.web.simulation.servers import (
    FULL_SERVICE_TIME,
    MAX_CONCURRENT_REQUESTS,
    create_queues,
    create_servers,
    simulate_round,
)


class Case(NamedTuple):
    servers: int
    rate: float
    seconds: float

    @property
    def requests(self) -> int:
        return int(self.rate * self.seconds)


def simulate_with_kernels(case: Case, seed: int) -> float:
    """Return the mean response time in our simulation."""
    arrivals = np.arange(1, case.requests + 1) / case.rate
    servers = create_servers(case.servers, seed, cold=False)
    queues = create_queues((case.servers,), 60 * case.rate)
    return simulate_round(servers, queues, case.servers, 0, arrivals, 0.0, float(case.seconds))


def simulate_with_ciw(case: Case, seed: int, service_times: list[float] | None = None) -> float:
    """Return the mean response time in Ciw, which samples `service_times` if they are None."""
    import ciw

    class _ReplayedServiceTimes(ciw.dists.Distribution):
        """Ciw copies its distributions, and the iterator in its Sequential cannot be copied."""

        def __init__(self, values: list[float]) -> None:
            self.values, self.sample_count = values, 0

        def sample(self, t: float | None = None, ind: object = None) -> float:
            self.sample_count += 1
            return self.values[(self.sample_count - 1) % len(self.values)]

    ciw.seed(seed)
    gap = case.servers / case.rate
    service = (
        _ReplayedServiceTimes(service_times)
        if service_times
        else ciw.dists.Normal(FULL_SERVICE_TIME, FULL_SERVICE_TIME)
    )
    network = ciw.create_network(
        arrival_distributions=[ciw.dists.Deterministic(gap)],
        service_distributions=[service],
        number_of_servers=[MAX_CONCURRENT_REQUESTS],
    )
    response_times = []
    # round-robin gives each server evenly spaced arrivals
    for _ in range(case.servers):
        simulation = ciw.Simulation(network, node_class=ciw.PSNode)
        simulation.simulate_until_max_time(case.seconds)
        response_times += [
            record.exit_date - record.arrival_date for record in simulation.get_all_records()
        ]
    return float(np.mean(response_times))
