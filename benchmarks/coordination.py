"""`coordinated` beside its peers, on seeds that it was not tuned on.

python -m benchmarks.coordination [games] [wind] [team] [observations] [changes] [graphs]
    [environments] [speed] [scaling] [--seeds N] [--first-seed N]

`environments` needs lbforaging and cognac.
"""

import argparse
import itertools
import time
import tracemalloc
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.games.environments import TASKS, evaluate_controller, train_controller
from benchmarks.games.peers import run_independent, run_mats
from benchmarks.games.tables import GAMES, Game, make_contextual, make_negative, make_wind_farm
from influence.accuracy import compute_accuracy
from influence.intervals import mean_interval
from learners import MultiAgentController

STEP_COUNT = 5000
EPSILONS = (0.1, 0.3)
# The best of two or three settings each, on other seeds.
Q_SETTINGS: dict[str, dict[str, Any]] = {
    "lbforaging": {"alpha": 0.3, "decay": 8000},
    "sysadmin": {"alpha": 0.1, "gamma": 0.97},
    "firefighting": {"alpha": 0.02, "decay": 2000},
}


def make_controller(game: Game, seed: int, **settings: Any) -> MultiAgentController:
    """Return a controller whose agents are named by their indices."""
    spaces = {
        agent: [*map(float, range(size))] if game.is_ordered else size
        for agent, size in enumerate(game.sizes)
    }
    return MultiAgentController(spaces, seed=seed, **{"learner": "coordinated"} | settings)


def play_game(
    game: Game,
    controller: MultiAgentController,
    step_count: int,
    rng: np.random.Generator,
    is_team: bool = False,
) -> Any:
    """Return the joint action of each step."""
    names = [index if game.is_owned else f"target{index}" for index in range(len(game.means))]
    actions = np.zeros((step_count, len(game.sizes)), np.int64)
    for row in actions:
        row[:] = [*controller.select_actions().values()]
        rewards = game.sample_rewards(row, rng).tolist()
        controller.update(sum(rewards) if is_team else dict(zip(names, rewards, strict=True)))
    return actions


def get_greedy_actions(controller: MultiAgentController, observations: Any = None) -> Any:
    """Return the greedy joint action as indices."""
    return np.array([*controller.get_greedy_actions(observations).values()], np.int64)


def _measure_regrets(game: Game, seed: int) -> dict[str, float]:
    runs = {"MATS": run_mats(game, STEP_COUNT, seed)}
    runs |= {f"ε-MATS {epsilon}": run_mats(game, STEP_COUNT, seed, epsilon) for epsilon in EPSILONS}
    for uses_total in (True, False) if game.is_owned else (True,):
        name = f"independent {'total' if uses_total else 'own'}"
        runs[name] = run_independent(game, STEP_COUNT, seed, uses_total)
    for learner in ("hysteretic", "coordinated"):
        controller = make_controller(game, seed, learner=learner, steps=STEP_COUNT)
        runs[learner] = play_game(game, controller, STEP_COUNT, np.random.default_rng([seed, 1]))
    return {name: game.compute_regrets(actions).sum() for name, actions in runs.items()}


def compare_games(seeds: range) -> None:
    """Cumulative regret, where a random step costs 1. A peer gets its best variant on each game."""
    regrets = []
    for name, make_game in GAMES.items():
        runs = [_measure_regrets(make_game(np.random.default_rng(seed)), seed) for seed in seeds]
        columns = {key: np.array([run[key] for run in runs]) for key in runs[0]}
        best = {
            peer: min(
                (values for key, values in columns.items() if key.startswith(peer)), key=np.mean
            )
            for peer in ("coordinated", "MATS", "ε-MATS", "independent", "hysteretic")
        }
        print(
            name,
            *(f"{peer} {mean_interval(values):.0f}" for peer, values in best.items()),
            sep="; ",
            flush=True,
        )
        regrets.append([*best.values()])
    table, samples = (
        np.array(regrets),
        np.random.default_rng(0).integers(len(seeds), size=(2000, len(seeds))),
    )
    for column, peer in enumerate([*best][1:], 1):
        means = table[..., np.vstack([np.arange(len(seeds)), samples])].mean(axis=-1)
        ratios = np.exp(np.log(means[:, 0] / means[:, column]).mean(axis=0))
        low, high = np.quantile(ratios[1:], [0.025, 0.975])
        print(f"over {peer}, geometric mean: {ratios[0]:.2f} [{low:.2f}, {high:.2f}]")


def steer_wind_farm(seeds: range) -> None:
    """The fraction of the gain over zero yaw that the greedy action has after 100 steps."""
    game, fractions = make_wind_farm(), []
    baseline = game.get_means(np.ones(7, np.int64)).sum()
    for seed in seeds:
        play_game(
            game, controller := make_controller(game, seed), 100, np.random.default_rng([seed, 1])
        )
        fractions.append(
            (game.get_means(get_greedy_actions(controller)).sum() - baseline)
            / (game.best_total - baseline)
        )
    print(
        f"wind farm: {mean_interval(fractions):.3f}; "
        f"{np.sum(np.array(fractions) >= 0.99)} of {len(seeds)} reach 0.99"
    )


def learn_team_reward(seeds: range) -> None:
    """The regret per step in steps 9,000 to 10,000, from the total reward of 12 agents alone."""
    regrets = []
    for seed in seeds:
        game = make_negative(rng := np.random.default_rng(seed))
        actions = play_game(game, make_controller(game, seed), 10_000, rng, is_team=True)
        regrets.append(game.compute_regrets(actions[-1000:]).mean())
    print(f"team reward: {mean_interval(regrets):.3f}; worst {max(regrets):.3f}")


def _compute_state_regrets(game: Game, controller: MultiAgentController) -> list[float]:
    regrets, all_actions = [], np.indices([3] * 6).reshape(6, -1).T
    for state in itertools.product(range(2), repeat=6):
        totals = game.get_means(np.hstack([all_actions, np.tile(state, (3**6, 1))])).sum(axis=1)
        actions = get_greedy_actions(controller, dict(enumerate(state)))
        chosen = totals[np.ravel_multi_index(actions, [3] * 6)]
        regrets.append((totals.max() - chosen) / (totals.max() - totals.mean()))
    return regrets


def learn_observations(seeds: range) -> None:
    """The greedy action's regret in each of 64 joint states, after 5,000 and 10,000 steps."""
    regrets: dict[int, list[Any]] = {STEP_COUNT: [], 2 * STEP_COUNT: []}
    for seed in seeds:
        game = make_contextual(rng := np.random.default_rng(seed))
        spaces = dict.fromkeys(range(6), 3)
        controller = MultiAgentController(spaces, learner="coordinated", seed=seed)
        for runs in regrets.values():
            for state in rng.integers(2, size=(STEP_COUNT, 6)).tolist():
                actions = [*controller.select_actions(dict(enumerate(state))).values()]
                rewards = game.sample_rewards(np.array(actions + state), rng)
                controller.update(dict(enumerate(rewards.tolist())))
            runs.append(_compute_state_regrets(game, controller))
    for step_count, runs in regrets.items():
        print(
            f"observations, {step_count} steps: mean state {mean_interval(np.mean(runs, 1)):.3f}; "
            f"worst state {mean_interval(np.max(runs, 1)):.3f}"
        )


def relearn_changes(seeds: range) -> None:
    """Two of 12 tables are drawn anew after 2,000 steps, unannounced."""
    regrets, restarted_counts = [], []
    for seed in seeds:
        game = make_negative(rng := np.random.default_rng(seed))
        play_game(game, controller := make_controller(game, seed), 2000, rng)
        game = replace(
            game, means=[*(rng.normal(-500, 100, m.shape) for m in game.means[:2]), *game.means[2:]]
        )
        regrets.append(game.compute_regrets(play_game(game, controller, 2000, rng)[-500:]).mean())
        restarted_counts.append(
            np.count_nonzero(controller.strategy.planner.models.targets["first_row"][2:])
        )
    print(
        f"changes: regret per step {mean_interval(regrets):.3f}; "
        f"unchanged rewards relearned {sum(restarted_counts)}"
    )


def detect_graphs(seeds: range) -> None:
    """The detector's pairs in the log of 1,000 steps, without and with a constant ε."""
    for epsilon in (None, 0.1):
        recalls, false_rates = [], []
        for seed in seeds:
            game = make_negative(rng := np.random.default_rng(seed))
            play_game(game, controller := make_controller(game, seed, epsilon=epsilon), 1000, rng)
            accuracy = compute_accuracy(
                controller.graph.pairs(), {scope[::-1] for scope in game.scopes}
            )
            recalls.append(accuracy.recall)
            false_rates.append(accuracy.false_discovery_rate)
        print(
            f"epsilon={epsilon}: recall {mean_interval(recalls):.2f}; "
            f"false discoveries {mean_interval(false_rates):.3f}"
        )


def compare_environments(seeds: range) -> None:
    """The greedy return of `coordinated` after half of the tuned Q-learners' steps."""
    for name, (make_env, step_count) in TASKS.items():
        env, returns = make_env(), []
        for seed in seeds:
            ours = train_controller(env, step_count // 2, seed, learner="coordinated")
            theirs = train_controller(
                env, step_count, seed, learner="independent", **Q_SETTINGS[name]
            )
            returns.append(
                [evaluate_controller(env, controller, seed) for controller in (ours, theirs)]
            )
        ours, theirs = np.transpose(returns)
        print(
            f"{name}: coordinated {mean_interval(ours):.2f}; "
            f"independent {mean_interval(theirs):.2f}; "
            f"difference {mean_interval(ours - theirs):.2f}",
            flush=True,
        )


def _time_steps(game: Game, step_count: int) -> float:
    """Return the seconds that the controller takes per step."""
    controller, rng, seconds = make_controller(game, 0), np.random.default_rng(0), 0.0
    values, starts, strides = game.tables
    agents, weights = np.array(game.scopes), np.take_along_axis(strides, np.array(game.scopes), 1)
    for _ in range(step_count):
        start = time.perf_counter()
        actions = controller.select_actions()
        seconds += time.perf_counter() - start
        means = values[
            starts[:-1] + (np.array([*actions.values()], int)[agents] * weights).sum(axis=1)
        ]
        rewards = dict(enumerate(rng.normal(means, game.deviation).tolist()))
        start = time.perf_counter()
        controller.update(rewards)
        seconds += time.perf_counter() - start
    return seconds / step_count


def measure_speed(seeds: range) -> None:
    """The controller's time per step with 12 agents, refits included."""
    for name in ("negative", "three-way"):
        game = GAMES[name](np.random.default_rng(seeds[0]))
        _time_steps(game, 100)  # loads the kernels
        print(f"{name}, 10,000 steps: {_time_steps(game, 10_000) * 1e6:.0f} µs per step")


def measure_scaling(seeds: range) -> None:
    """Time and peak memory of 1,000 steps, by the number of agents."""
    _time_steps(make_negative(np.random.default_rng(0)), 100)
    for agent_count in (100, 300, 1000):
        game = make_negative(np.random.default_rng(seeds[0]), agent_count)
        seconds = _time_steps(game, 1000)
        tracemalloc.start()
        _time_steps(game, 100)
        megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(
            f"{agent_count} agents: {seconds * 1e3:.1f} ms per step; "
            f"{megabytes:.1f} MB in 100 steps",
            flush=True,
        )


SECTIONS = {
    "games": compare_games,
    "wind": steer_wind_farm,
    "team": learn_team_reward,
    "observations": learn_observations,
    "changes": relearn_changes,
    "graphs": detect_graphs,
    "environments": compare_environments,
    "speed": measure_speed,
    "scaling": measure_scaling,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=SECTIONS)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=3000)
    arguments = parser.parse_args()
    for section in arguments.sections or SECTIONS:
        SECTIONS[section](range(arguments.first_seed, arguments.first_seed + arguments.seeds))
