import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from benchmarks.ciw_peer import Case, simulate_with_ciw, simulate_with_kernels
from scenarios.web.simulation.servers import (
    MAX_CONCURRENT_REQUESTS,
    TIMEOUT,
    create_queues,
    create_servers,
    sample_service_time,
    simulate_round,
)


def simulate_reference_server(arrivals, server):
    """Return each request's (departure time, response time), tracking its remaining work."""
    time, pending, serving, waiting, departures = 0.0, list(arrivals), [], [], []
    while pending or serving:
        min_work = min((job[0] for job in serving), default=np.inf)
        step = min(min_work * max(1, len(serving)), pending[0] - time if pending else np.inf)
        for job in serving:
            job[0] -= step / len(serving)
        time += step
        departures += [
            (time, time - arrival_time) for work, arrival_time in serving if work < 1e-12
        ]
        serving = [job for job in serving if job[0] >= 1e-12]
        if pending and pending[0] <= time + 1e-12:
            waiting.append(pending.pop(0))
        while waiting and len(serving) < MAX_CONCURRENT_REQUESTS:
            arrival_time = waiting.pop(0)
            if time - arrival_time >= TIMEOUT:
                departures.append((time, time - arrival_time))
            else:
                serving.append([sample_service_time(server), arrival_time])
    return np.array(departures).reshape(-1, 2)


@settings(max_examples=12)
@given(st.integers(0, 99), st.sampled_from([5, 25, 70]), st.sampled_from([0.0, 0.5, 1.0]))
def test_server_matches_the_reference(seed, rate, dimmer):
    arrivals = np.sort(np.random.default_rng(seed).uniform(0, 20, 20 * rate))
    servers, queues = create_servers(1, seed), create_queues((1,), len(arrivals))
    servers["dimmer"] = dimmer
    departure_times, response = simulate_reference_server(arrivals, servers.copy()[0]).T
    for start in (0.0, 10.0, 20.0, 30.0):
        round_arrivals = arrivals[(start <= arrivals) & (arrivals < start + 10)] - start
        mean = simulate_round(servers, queues, 1, 0, round_arrivals, start, start + 10)
        expected = response[(start < departure_times) & (departure_times <= start + 10)]
        assert servers["departure_count"][0] == len(expected)
        assert mean * len(expected) == pytest.approx(expected.sum())


def test_overload_causes_timeouts_and_every_request_departs_once():
    servers, queues = create_servers(1, 0), create_queues((1,), 1000)
    mean = simulate_round(servers, queues, 1, 0, np.arange(3600) / 60, 0.0, 600.0)
    assert servers["departure_count"][0] == 3600
    assert TIMEOUT < mean < 2 * TIMEOUT
    assert servers["cold_cache_factor"][0] > 0.05 ** (1000 / 6750)  # fewer than 1,000 were started


def test_service_time_is_a_truncated_normal():
    server = create_servers(1, 0, cold=False)[0]
    work = [sample_service_time(server) for _ in range(50_000)]
    assert stats.kstest(work, stats.truncnorm(-1, np.inf, 0.03, 0.03).cdf).pvalue > 0.01


def test_a_cold_cache_costs_50_ms_and_a_twentieth_of_it_after_6750_requests():
    cold, warm = create_servers(1, 0)[0], create_servers(1, 0, cold=False)[0]
    extra = [sample_service_time(cold) - sample_service_time(warm) for _ in range(6751)]
    assert [extra[0], extra[-1]] == pytest.approx([0.05, 0.0025])


def test_removed_server_finishes_its_requests_and_receives_no_new_ones():
    servers, queues = create_servers(2, 0), create_queues((2,), 100)
    simulate_round(servers, queues, 2, 1, np.full(9, 0.99), 0.0, 1.0)
    assert servers["service_count"].tolist() == [4, 5]
    simulate_round(servers, queues, 1, 0, np.zeros(6), 1.0, 60.0)
    assert servers["departure_count"].tolist() == [10, 5]


@pytest.mark.parametrize("case", [Case(1, 20, 60), Case(1, 31, 25)], ids=["busy", "overloaded"])
def test_response_times_agree_with_ciw(case):
    pytest.importorskip("ciw")
    response_times = [simulate_with_kernels(case, seed) for seed in range(300)]
    ciw_response_times = [simulate_with_ciw(case, seed) for seed in range(6)]
    assert abs(np.mean(ciw_response_times) - np.mean(response_times)) < 3 * np.std(
        response_times
    ) / np.sqrt(len(ciw_response_times))


@pytest.mark.parametrize("case", [Case(1, 20, 60), Case(1, 35, 25)], ids=["busy", "queued"])
def test_ciw_gives_the_same_response_time_for_the_same_service_times(case):
    pytest.importorskip("ciw")
    server = create_servers(1, 0, cold=False)[0]
    work = [sample_service_time(server) for _ in range(case.requests)]
    assert simulate_with_kernels(case, 0) == pytest.approx(
        simulate_with_ciw(case, 0, work), rel=1e-9
    )
