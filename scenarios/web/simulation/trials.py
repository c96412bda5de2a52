"""Trial rounds on separate warm, empty servers, to find the best arm and to train experts."""

import numpy as np
from numpy.typing import NDArray

from learners.bandits import train_expert
from scenarios.web.simulation.servers import Floats, create_servers, simulate_round
from scenarios.web.simulation.traffic import ROUND_SECONDS, WARM_UP_ROUNDS, write_arrival_times
from scenarios.web.simulation.world import World, compute_reward, compute_utility

TRIAL_COUNT = 20  # per arm and class of rounds
RATE_BIN_WIDTH = 0.05  # on a log scale; classifies rounds that have no context


def simulate_trial(world: World, row: int, arm: int, rng: np.random.Generator) -> float:
    """Return the reward of `arm` on the first node's traffic in `row`, without a back end."""
    parameters, (server_count, dimmer) = world.parameters[0], world.arms[arm]
    servers = create_servers(int(server_count), rng, cold=False)
    servers["dimmer"] = dimmer
    queues = np.empty((len(servers), world.queues.shape[2]))
    request_count = write_arrival_times(
        world.rounds[row, 0], world.recorded_arrivals, world.arrival_buffer
    )
    arrivals = world.arrival_buffer[:request_count]
    response_time = simulate_round(servers, queues, len(servers), 0, arrivals, 0.0, ROUND_SECONDS)
    spare_servers = parameters["max_servers"] - len(servers)
    return compute_reward(
        parameters,
        compute_utility(len(arrivals) / ROUND_SECONDS, response_time, dimmer, spare_servers),
    )


def _classify_rounds(world: World) -> NDArray[np.int64]:
    """Return each round's context or rate bin, or -1 in the warm-up and ramps."""
    rounds = world.rounds[:, 0]
    rate_bins = (np.log1p(rounds["requests"]) / RATE_BIN_WIDTH).astype(np.int64)
    classes = np.where(rounds["context"] >= 0, rounds["context"], rate_bins)
    classes[:WARM_UP_ROUNDS] = classes[rounds["ramp"] > 0] = -1
    return classes


def estimate_mean_rewards(world: World, seed: np.random.SeedSequence) -> Floats:
    """Return each arm's mean reward in each round's context; NaN in the warm-up and ramps."""
    rng, classes = np.random.default_rng(seed), _classify_rounds(world)
    means = np.full((len(classes), len(world.arms)), np.nan)
    for round_class in np.unique(classes[classes >= 0]):
        rows = np.flatnonzero(classes == round_class)
        sorted_rows = rows[np.argsort(world.rounds["requests"][rows, 0], kind="stable")]
        sampled_rows = sorted_rows[
            ((np.arange(TRIAL_COUNT) + 0.5) * len(rows) / TRIAL_COUNT).astype(int)
        ]
        for arm in range(len(world.arms)):
            means[rows, arm] = np.mean(
                [simulate_trial(world, row, arm, rng) for row in sampled_rows]
            )
    return means


def train_experts(world: World, seed: np.random.SeedSequence) -> list[Floats]:
    """Train one EXP4 expert per context, by running EXP3 in that context alone.

    Returns:
        One distribution over the arms per context. A trace without contexts is split into two at
        its median rate.
    """
    rng, rounds = np.random.default_rng(seed), world.rounds[:, 0]
    steady_rows = np.flatnonzero(_classify_rounds(world) >= 0)
    requests, contexts = rounds["requests"][steady_rows], rounds["context"][steady_rows]
    contexts = np.where(contexts >= 0, contexts, requests > np.median(requests))

    def train_on_rows(rows: NDArray[np.intp]) -> Floats:
        return train_expert(
            len(world.arms),
            lambda arm: simulate_trial(world, int(rng.choice(rows)), arm, rng),
            seed=rng,
        )

    return [train_on_rows(steady_rows[contexts == context]) for context in np.unique(contexts)]
