"""Evaluate the agents' policies against the optimum. Learners never see the results."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from learners.inertia import inertia
from scenarios.core.agent import ScenarioAgent
from scenarios.core.world import World

CHECKPOINT_COUNT = 300
MAX_CHECKPOINT_INTERVAL = 50_000
MAX_ROLLOUT_STEPS = 100
CONVERGENCE_THRESHOLD = 0.95
CURVE_COLUMNS = ("step", "optimum", "greedy", "collected")


def _round_interval(interval: float) -> int:
    """Return the first of 1, 2, 5, 10, 20, ... that is at least 0.8 times `interval`."""
    power = 10 ** int(math.log10(max(interval, 1)))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= 0.8 * interval)


class PolicyEvaluator:
    """Records a row per checkpoint: the optimum, and the greedy and the collected total reward.

    Attributes:
        is_enabled: Whether it records anything. The optimum can cost more than a short run.
    """

    def __init__(self, world: World) -> None:
        self.world, self.settings = world, world.controller.settings
        interval = _round_interval(self.settings.steps / CHECKPOINT_COUNT)
        self.interval = min(MAX_CHECKPOINT_INTERVAL, interval)
        self.rows: list[tuple[float, float, float, float]] = []
        self.is_enabled = True

    def get_next_stop(self) -> int:
        """Return the step count of the next regular checkpoint."""
        return (self.world.step_index // self.interval + 1) * self.interval

    def record_checkpoint(self, step_count: int, agents: Sequence[ScenarioAgent]) -> None:
        """Append a row if one is due after `step_count` steps. `agents` are in choosing order."""
        extra_checkpoints = (self.settings.steps, *self.world.change_steps())
        is_due = not step_count % self.interval or step_count in extra_checkpoints
        if self.is_enabled and is_due and (optimum := self.world.optimum()):
            start = int(self.rows[-1][0]) if self.rows else 0
            rewards = self.world.controller.history.get_entries(start, step_count)["reward"]
            collected = np.nansum(rewards) / (step_count - start)
            self.rows.append((step_count, optimum.value, self._evaluate_greedy(agents), collected))

    def _evaluate_greedy(self, agents: Sequence[ScenarioAgent]) -> float:
        """Return the expected total reward once the greedy policies have converged or cycle."""
        world = self.world
        configurations = world.points if world.space.continuous else world.seats["configuration"]
        saved_configurations = configurations.copy()
        agents = [agent for agent in agents if world.controller.pool.follows_learner(agent.name)]
        first_visits: dict[bytes, int] = {}
        trajectory: list[NDArray[Any]] = []
        for _ in range(MAX_ROLLOUT_STEPS if world.space.relative else 1):
            for agent in agents:
                if (action := agent.learner.greedy(agent.get_learner_input())) is not None:
                    agent.apply_action(action)
            if configurations.tobytes() in first_visits:
                break
            first_visits[configurations.tobytes()] = len(trajectory)
            trajectory.append(configurations.copy())
        else:
            first_visits[configurations.tobytes()] = len(trajectory) // 2
        rewards = []
        for joint_configuration in trajectory[first_visits[configurations.tobytes()] :]:
            configurations[:] = joint_configuration
            rewards.append(world.expected_reward())
        configurations[:] = saved_configurations
        return sum(rewards) / len(rewards)

    def to_array(self) -> NDArray[np.float64]:
        """Return the rows, with the columns CURVE_COLUMNS."""
        return np.array(self.rows, dtype=float).reshape(-1, len(CURVE_COLUMNS))

    def compute_metrics(self) -> dict[str, Any]:
        """Return the metrics of a run's summary, which are None if the optimum is 0."""
        steps, optimum, greedy, collected = self.to_array().T
        metrics: dict[str, Any] = dict.fromkeys(("score", "steps_to_95", "regret"))
        if not len(steps) or not optimum.all():
            return metrics
        lengths, ratios, last_step = np.diff(steps, prepend=0), greedy / optimum, int(steps[-1])
        is_scored = steps > last_step - self.settings.scored_steps
        metrics["score"] = float(np.average(ratios[is_scored], weights=lengths[is_scored]))
        metrics["steps_to_95"] = self._count_steps_to_95(0, last_step)
        metrics["regret"] = float(1 - collected @ lengths / (optimum @ lengths))
        if changes := [step for step in self.world.change_steps() if step < last_step]:
            metrics["recoveries"] = [
                self._measure_recovery(start, stop, changes[0])
                for start, stop in zip(changes, [*changes[1:], last_step], strict=True)
            ]
        return metrics

    def _count_steps_to_95(self, start: int, stop: int) -> int | None:
        """Count the steps until 95% of the optimum holds for half of the scored steps."""
        converged_step = None
        for step, optimum, greedy, _ in self.rows:
            if start < step <= stop:
                has_converged = greedy >= CONVERGENCE_THRESHOLD * optimum
                converged_step = (converged_step or step) if has_converged else None
                if converged_step and step - converged_step >= self.settings.scored_steps // 2:
                    return int(converged_step - start)
        return None

    def _measure_recovery(self, start: int, stop: int, first_change: int) -> dict[str, Any]:
        """Apply Alberts and Gerostathopoulos's inertia, with 95% of the optimum as the best arm."""
        steps, optimum, greedy, _ = self.to_array().T
        lengths = np.diff(steps, prepend=0).astype(int)
        has_converged = np.repeat(greedy >= CONVERGENCE_THRESHOLD * optimum, lengths)
        result = inertia(has_converged, True, returns=start, rounds=min(first_change, stop - start))
        return {
            "step": start,
            "steps_to_95": self._count_steps_to_95(start, stop),
            "first_convergence": result.first.value,
            "convergence": result.again.value,
            "inertia": result.inertia.value,
        }
