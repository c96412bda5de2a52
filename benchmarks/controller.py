"""The controller's speed and memory, and its learning on lbforaging, beside plain Q-learners.

python -m benchmarks.controller [speed] [memory] [foraging]
"""

import sys
import time
import tracemalloc
from collections import defaultdict

import numpy as np

import learners
from influence.intervals import mean_interval

AGENT_COUNT, ACTION_COUNT, STATE_COUNT = 10, 5, 20
FIRST_SEED, SEED_COUNT = 5000, 20
FORAGING_STEPS, SCORED_STEPS = 16_000, 4000


class PlainQLearners:
    """The same ε-greedy Q-learners, written with NumPy and dicts, without a log."""

    def __init__(self, action_counts, steps, seed=0, alpha=0.1, gamma=0.0):
        self.tables = {
            name: defaultdict(lambda count=count: np.zeros(count))
            for name, count in action_counts.items()
        }
        self.rng, self.alpha, self.gamma = np.random.default_rng(seed), alpha, gamma
        self.decay, self.step_count, self.choices = 2 * steps // 3, 0, {}

    def select_actions(self, observations=None):
        epsilon = max(0.05, 1 - self.step_count / self.decay)
        actions = {}
        for name, table in self.tables.items():
            values = table[observations and observations[name]]
            if self.rng.random() < epsilon:
                action = int(self.rng.integers(len(values)))
            else:
                best = (values == values.max()).nonzero()[0]
                action = int(best[0] if len(best) == 1 else best[self.rng.integers(len(best))])
            self.choices[name], actions[name] = (values, action), action
        return actions

    def update(self, rewards, next_observations=None, terminated=False):
        self.step_count += 1
        for name, (values, action) in self.choices.items():
            target = rewards[name]
            if self.gamma and not terminated:
                target += self.gamma * self.tables[name][next_observations[name]].max()
            values[action] += self.alpha * (target - values[action])


def measure_step_microseconds(agents, observations, rewards) -> float:
    start = time.perf_counter()
    if observations is None:
        for step_rewards in rewards:
            agents.select_actions()
            agents.update(step_rewards)
    else:
        for step, step_rewards in enumerate(rewards):
            agents.select_actions(observations[step])
            agents.update(step_rewards, next_observations=observations[step + 1])
    return (time.perf_counter() - start) / len(rewards) * 1e6


def report_speed(steps: int = 20_000) -> None:
    rng, names = np.random.default_rng(0), [f"agent{index}" for index in range(AGENT_COUNT)]

    def to_dicts(table):
        return [dict(zip(names, row, strict=True)) for row in table.tolist()]

    spaces, rewards = dict.fromkeys(names, ACTION_COUNT), to_dicts(rng.random((steps, AGENT_COUNT)))
    states = to_dicts(rng.integers(STATE_COUNT, size=(steps + 1, AGENT_COUNT)))
    for label, observations, gamma in [("without", None, 0.0), ("with", states, 0.9)]:
        times = []
        for _ in range(5):
            controller = learners.MultiAgentController(spaces, learner="independent", steps=steps)
            plain = PlainQLearners(spaces, steps, gamma=gamma)
            times.append(
                [measure_step_microseconds(a, observations, rewards) for a in (controller, plain)]
            )
        controller_time, plain_time = np.min(times, axis=0)
        print(
            f"{AGENT_COUNT} agents {label} observations: {controller_time:.1f} µs per step, plain "
            f"{plain_time:.1f} µs, ratio {controller_time / plain_time:.2f} (target 0.5)"
        )


def report_memory() -> None:
    spaces = dict.fromkeys(range(AGENT_COUNT), ACTION_COUNT)
    controller = learners.MultiAgentController(spaces, history_limit=10_000)
    observations, rng = dict.fromkeys(spaces, 0), np.random.default_rng(0)
    for stop in (30_000, 100_000, 1_000_000):  # the first part loads the detector
        tracemalloc.reset_peak()
        while controller.step_count < stop:
            controller.select_actions(observations)
            controller.update(rng.random(), truncated=controller.step_count % 50 == 49)
        if tracemalloc.is_tracing():
            peak_megabytes = tracemalloc.get_traced_memory()[1] / 1e6
            print(f"history_limit=10,000: peak of {peak_megabytes:.1f} MB up to step {stop:,}")
        tracemalloc.start()
    tracemalloc.stop()


def encode_food_offset(observation):
    """An observation starts with the food's (y, x, level), followed by the agent's own."""
    return tuple((observation[:2] - observation[3:5]).tolist())


def make_foraging_env():
    import gymnasium
    import lbforaging  # noqa: F401 - registers its environments

    return gymnasium.make("Foraging-5x5-2p-1f-coop-v3", disable_env_checker=True)


def count_plain_items(seed: int, alpha: float) -> int:
    env = make_foraging_env()
    agents = PlainQLearners({0: 6, 1: 6}, FORAGING_STEPS, seed, alpha, gamma=0.9)
    observations, has_food = env.reset(seed=seed)[0], []
    for _ in range(FORAGING_STEPS):
        actions = agents.select_actions(dict(enumerate(map(encode_food_offset, observations))))
        observations, rewards, terminated, truncated, _ = env.step(tuple(actions.values()))
        agents.update(rewards, [*map(encode_food_offset, observations)], terminated)
        has_food.append(rewards[0] > 0)
        if terminated or truncated:
            observations = env.reset()[0]
    return sum(has_food[-SCORED_STEPS:])


def count_controller_items(seed: int, learner: str) -> int:
    controller = learners.train_parallel_env(
        make_foraging_env(),
        steps=FORAGING_STEPS,
        encode_observation=encode_food_offset,
        learner=learner,
        seed=seed,
    )
    return int((controller.log[0].reward[-SCORED_STEPS:] > 0).sum())


def report_foraging() -> None:
    seeds = range(FIRST_SEED, FIRST_SEED + SEED_COUNT)
    print(f"items in the last {SCORED_STEPS:,} of {FORAGING_STEPS:,} steps, {SEED_COUNT} seeds")
    for alpha in (0.1, 0.3):
        counts = [count_plain_items(seed, alpha) for seed in seeds]
        print(f"plain, alpha {alpha}: {mean_interval(counts):.0f}", flush=True)
    for learner in ("independent", "dynamic", "hysteretic"):
        counts = [count_controller_items(seed, learner) for seed in seeds]
        print(f"{learner}: {mean_interval(counts):.0f}", flush=True)


if __name__ == "__main__":
    reports = {"speed": report_speed, "memory": report_memory, "foraging": report_foraging}
    for name in sys.argv[1:] or reports:
        reports[name]()
