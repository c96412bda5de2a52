"""The speed of the queue against Ciw, and of the bandits against MABWiser. Needs `peers`."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from mabwiser.mab import MAB, LearningPolicy

from benchmarks.ciw_peer import Case, simulate_with_ciw, simulate_with_kernels
from learners.bandits import make_bandit

CASES = {
    "8 servers, 80/s": Case(8, 80, 300),
    "3 servers, 60/s": Case(3, 60, 300),
    "3 servers, 88/s (overloaded)": Case(3, 88, 60),
}
POLICIES = {
    "random": LearningPolicy.Random(),
    "epsilon-greedy": LearningPolicy.EpsilonGreedy(0.1),
    "ucb1": LearningPolicy.UCB1(1),
    "thompson": LearningPolicy.ThompsonSampling(),
    "linucb": LearningPolicy.LinUCB(1.0),
}
MEANS = (0.7, 0.5, 0.2)


def time_calls(function: Callable[[int], Any], repeats: int) -> tuple[float, list[Any]]:
    """Return the mean seconds per call, after one warm-up call, and the results."""
    function(0)
    start = time.perf_counter()
    results = [function(1000 + repeat) for repeat in range(repeats)]
    return (time.perf_counter() - start) / repeats, results


def format_mean(means: list[float]) -> str:
    return f"{np.mean(means):.4f} ± {2 * np.std(means, ddof=1) / np.sqrt(len(means)):.4f} s"


def benchmark_queue(label: str, case: Case) -> None:
    seconds, response_times = time_calls(lambda seed: simulate_with_kernels(case, seed), 500)
    peer_seconds, peer_response_times = time_calls(lambda seed: simulate_with_ciw(case, seed), 20)
    print(
        f"{label:30} {case.requests / seconds / 1e6:5.0f} M requests/s, "
        f"Ciw {case.requests / peer_seconds:7,.0f}: {peer_seconds / seconds:5.0f}x (target 500x). "
        f"Response {format_mean(response_times)}, Ciw {format_mean(peer_response_times)}"
    )


def benchmark_decisions(name: str) -> None:
    """Time one choice plus its update. LinUCB has one feature."""
    samples = np.random.default_rng(0).random(30_000).tolist()
    bandit, peer = make_bandit(name, len(MEANS), seed=0), MAB([0, 1, 2], POLICIES[name], seed=0)
    is_contextual = name == "linucb"
    peer.fit([0, 1, 2], [1, 0, 1], [[1.0, 0.5]] * 3 if is_contextual else None)

    def run_bandit_step(step: int) -> None:
        if is_contextual:
            bandit.observe(samples[step - 1])
        bandit.update(float(samples[step] < MEANS[bandit.choose()]))

    def run_peer_step(step: int) -> None:
        context = [[1.0, samples[step - 1]]] if is_contextual else None
        arm = peer.predict(context)
        peer.partial_fit([arm], [int(samples[step] < MEANS[arm])], context)

    seconds = time_calls(run_bandit_step, 20_000)[0]
    peer_seconds = time_calls(run_peer_step, 1000)[0]
    print(
        f"{name:30} {1 / seconds:9,.0f} decisions/s, MABWiser {1 / peer_seconds:7,.0f}: "
        f"{peer_seconds / seconds:5.1f}x (target 5x)"
    )


if __name__ == "__main__":
    for label, case in CASES.items():
        benchmark_queue(label, case)
    for name in POLICIES:
        benchmark_decisions(name)
