"""Decide what a team does in each block of steps, from its actions and rewards alone.

- An interval starts with the joint action that is best under a sample of the models.
- Groups of agents then return to the greedy action, the sooner the rarer their deviation was.
- In a random block, agents draw their actions independently from known distributions.

No schedule depends on the length of the run.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from learners.coordination.experience import Experience, Steps
from learners.coordination.gaussian.pooling import ObservationKeys
from learners.coordination.packing import pack_arrays, unpack_arrays
from learners.coordination.policy import JointPolicy
from learners.coordination.reward_models import RewardModels, find_large_spaces
from learners.coordination.schedule import (
    AGENT,
    TIMERS,
    Block,
    compute_slowdown,
    continue_interval,
    count_interval_steps,
    count_sampled_steps,
    schedule_event,
)
from learners.coordination.sparse.random_steps import RandomSteps
from learners.coordination.variables import Components, Flags, Floats, Integers, Layout

# The intervals between events, as fractions of the age: the steps since the last large change.
UPDATE_INTERVAL, REFIT_INTERVAL, CHECK_INTERVAL = 1 / 25, 1 / 7, 1 / 5
MIN_REFIT_STEPS, MIN_CHECK_STEPS, MAX_CHECK_STEPS = 4, 20, 400

SPARSE_SAMPLE_STEPS, STATEFUL_SAMPLE_STEPS = 2, 4
VALUES_PER_STEP = 2000  # a sample of larger tables is used for longer
RANDOM_STEPS_PER_CELL, MAX_RANDOM_STEPS = 50, 400  # with observations, ε is this over the age
BACKUPS_PER_UPDATE = 2
ALTERNATIVE_COUNT = 6

PROBE_STEPS = 30  # random steps that tell whether the rewards of a large space are sparse
RANDOM_BLOCK_STEPS = 40
RANDOM_STEP_FRACTION = 0.1  # of the cells of a table over two such agents
RANDOM_STEP_GROWTH = 0.125  # per doubling of the age
REBUILD_STEPS, REBUILD_SWEEPS = 120, 4


class Planner:
    """Call `plan_block` and `observe_steps` in turn.

    Where observations or masks apply, `choose_actions` replaces the block's actions in each step.

    Args:
        components: Each agent's components. An agent without any is a target that does not act.
        seed: The seed of all random draws.
        discount: The discount factor, which applies once an observation has varied.
        max_lag: The largest number of steps by which a reward may follow its action.
        min_random_steps: If positive, agents take random blocks even if no reward is sparse.
        observations: The keys of each agent's observations, which the caller keeps up to date.
    """

    def __init__(
        self,
        components: Sequence[Components],
        seed: Any = 0,
        discount: float = 0.9,
        max_lag: int = 0,
        min_random_steps: int = 0,
        observations: ObservationKeys = (),
    ) -> None:
        self.components: list[Components] = []
        self.discount, self.max_lag, self.min_random_steps = discount, max_lag, min_random_steps
        self.rng = np.random.Generator(np.random.SFC64(seed))
        self.timers, self.agents = np.zeros((), TIMERS), np.zeros(0, AGENT)
        self.experience, self.policy = Experience(0, 2 + max_lag), JointPolicy()
        self.models = RewardModels(self.experience, observations)
        self.add_agents(components)

    @property
    def greedy_actions(self) -> Integers:
        """The best joint action without observations and masks, by the current estimates."""
        return self.agents["greedy_action"].copy()

    def add_agents(self, components: Sequence[Components]) -> None:
        """Add present, controlled agents."""
        agents = np.zeros(len(components), AGENT)
        agents["is_present"], agents["is_controlled"] = True, [*map(bool, components)]
        agents["has_absence"] = self.experience.row_count > 0
        self.components = [*self.components, *components]
        self.agents = np.concatenate([self.agents, agents])
        self._build_layout()
        self.experience.add_agents(len(agents), self.layout.action_counts.max())
        self.models.add_targets(len(agents))
        self._request_random_steps(slice(None))
        self._fit_models(samples_scopes=False)

    def set_roles(self, is_controlled: Flags, is_present: Flags) -> None:
        """Tell which agents follow the plan, and which take part at all."""
        agents = self.agents
        has_joined, has_left = is_present > agents["is_present"], is_present < agents["is_present"]
        if not (has_joined | has_left | (is_controlled != agents["is_controlled"])).any():
            return
        if (has_joined & (2 * agents["pending_random_steps"] > self._count_random_steps())).any():
            self._request_random_steps(slice(None))  # any agent may influence the new one
        agents["is_controlled"], agents["is_present"] = is_controlled, is_present
        self.timers["greedy_steps"] = 0
        self._extend_layout(~is_present)
        self._fit_models(samples_scopes=False)

    def _request_random_steps(self, agents: Any) -> None:
        """Let these agents repeat the initial number of random steps."""
        pending = self.agents["pending_random_steps"]
        pending[agents] = np.maximum(pending, self._count_random_steps())[agents]

    def _count_random_steps(self) -> Floats:
        step_counts = RANDOM_STEP_FRACTION * self.layout.action_counts**2 * self._has_large_space
        return np.maximum(step_counts, self.min_random_steps)

    def _build_layout(self) -> None:
        levels = self.agents["has_absence"].copy(), self.agents["observation_capacity"].copy()
        self.layout = Layout(self.components, self.max_lag, *levels)
        cell_count = (self.layout.observation_counts * self.layout.action_counts).max()
        self._epsilon_numerator = min(MAX_RANDOM_STEPS, RANDOM_STEPS_PER_CELL * cell_count)
        self._has_large_space = find_large_spaces(self.layout)

    def _extend_layout(self, is_absent: Flags, observation_counts: Any = 0) -> bool:
        """Add the levels that the layout lacks, and return whether there were any."""
        agents, layout = self.agents, self.layout
        is_absent = is_absent & (layout.action_counts > 0)
        is_full = observation_counts > layout.observation_counts
        if not (is_full | (is_absent > layout.has_absence)).any():
            return False
        agents["has_absence"] |= is_absent
        capacities = observation_counts + observation_counts // 16 * 2
        agents["observation_capacity"] = np.where(is_full, capacities, layout.observation_counts)
        self._build_layout()
        return True

    def plan_block(self) -> Block:
        """Return what to do in the next steps."""
        timers = self.timers
        if timers["greedy_steps"]:
            return continue_interval(timers, self.agents)
        timers["is_sampled"] = True
        self._write_values(self.rng)
        is_sparse, greedy_actions = self.models.targets["is_sparse"].any(), self.greedy_actions
        interval = count_interval_steps(timers, bool(is_sparse), self._slowdown)
        actions = self.policy.choose_actions(greedy_actions, self._is_acting, rng=self.rng)
        if (is_sparse or self.min_random_steps) and (distributions := self._plan_random_block()):
            return Block(RANDOM_BLOCK_STEPS, actions, distributions)
        if self.layout.has_observations:
            # A fixed sample can trap the team in a cycle of states, so it is renewed often.
            sampling_steps = len(self.policy.sampled_values) // VALUES_PER_STEP
            return Block(min(interval, STATEFUL_SAMPLE_STEPS + sampling_steps), actions, {})
        sampled_steps: Any = min(math.ceil(interval / 2), SPARSE_SAMPLE_STEPS)
        if not is_sparse and (actions == greedy_actions).all():
            actions, sampled_steps = self._draw_deviation(), 1
        elif not is_sparse:
            visit_counts = self.policy.count_visits(greedy_actions, actions)
            sampled_steps = np.minimum(count_sampled_steps(visit_counts), interval)
        self.agents["sampled_action"] = actions
        self.agents["sampled_steps"] = sampled_steps * (actions != greedy_actions)
        timers["greedy_steps"] = interval
        return continue_interval(timers, self.agents)

    def _draw_deviation(self) -> Integers:
        """Let one agent leave the greedy action in an untried way, which may reveal an edge."""
        actions, is_free = self.greedy_actions, self.agents["is_controlled"] & self._is_acting
        is_untried = self.experience.find_untried_deviations(
            actions, self.layout.action_counts * is_free
        )
        if len(deviations := np.argwhere(is_untried)):
            agent, actions[agent] = deviations[self.rng.integers(len(deviations))]
        return actions

    def _plan_random_block(self) -> dict[int, Floats]:
        is_due = self.agents["pending_random_steps"] >= RANDOM_BLOCK_STEPS / 2
        is_due &= self.agents["is_controlled"] & self._is_acting
        if not is_due.any() or self.layout.has_observations:
            return {}
        random_steps = RandomSteps(self.layout, self.experience)
        first_rows = self.models.targets["first_row"]
        return {
            agent: random_steps.compute_distribution(agent, first_rows[agent])
            for agent in np.flatnonzero(is_due).tolist()
        }

    def choose_actions(
        self, is_acting: Flags, observations: Integers, masks: Flags | None
    ) -> Integers:
        """Return the current block's joint action in this situation, with -1 for absent agents."""
        if is_acting.tobytes() != self._is_acting.tobytes() and self._extend_layout(~is_acting):
            self._fit_models(samples_scopes=False)
        rng = self.rng if self.timers["is_sampled"] or masks is not None else None
        actions = self.policy.choose_actions(
            self.greedy_actions, is_acting, observations, masks, rng
        )
        if self.layout.has_observations and self.discount:
            # Samples of the tables do not seek out states whose rewards were never seen.
            is_random = self.rng.random(len(actions)) * self.timers["age"] < self._epsilon_numerator
            if (is_random := is_random & is_acting).any():
                actions[is_random] = self.policy.draw_actions(masks, self.rng)[is_random]
        return actions

    def find_greedy_actions(
        self, is_acting: Flags, observations: Integers, masks: Flags | None
    ) -> Integers:
        """Return the best joint action in this situation, by the current estimates."""
        is_acting = is_acting | (self._is_acting & ~self.layout.has_absence)
        return self.policy.choose_actions(self.greedy_actions, is_acting, observations, masks)

    # Learning

    def observe_steps(self, steps: Steps) -> bool:
        """Learn from steps, and return whether the scopes were sampled anew."""
        timers, experience, step_count = self.timers, self.experience, len(steps.actions)
        observation_counts = 0 if steps.observations is None else steps.observations.max(axis=0) + 1
        is_extended = False
        if steps.observations is not None or steps.actions.min() < 0:
            is_extended = self._extend_layout((steps.actions < 0).any(axis=0), observation_counts)
        start = experience.row_count
        if is_probing := self._has_large_space.any() and experience.row_count < PROBE_STEPS:
            steps = steps._replace(is_random=steps.is_random | self.agents["is_controlled"])
        experience.append_steps(steps, self.layout.has_observations and self.discount > 0)
        self.models.add_rows(start, steps.rewards)
        if dropped_count := experience.drop_old_rows():
            first_rows = self.models.targets["first_row"]
            first_rows[:] = np.maximum(0, first_rows - dropped_count)
        timers["age"] += step_count
        if self.min_random_steps or self._has_large_space.any():
            self._update_pending_steps(steps)
        if is_probing and experience.row_count < PROBE_STEPS:
            return False  # without models, actions are uniformly random
        if timers["age"] >= timers["next_check"]:
            self._check_for_changes()
        if timers["age"] >= timers["next_refit"]:
            timers["next_refit"] = schedule_event(self.timers, REFIT_INTERVAL, MIN_REFIT_STEPS)
            self._fit_models(samples_scopes=True)
            return True
        if is_extended or timers["age"] >= timers["next_update"]:
            self._fit_models(samples_scopes=False)
        return False

    def rebuild_models(self, steps: Steps) -> None:
        """Learn from a complete history, which need not have followed a plan."""
        for start in range(0, len(steps.actions), REBUILD_STEPS):
            rows = slice(start, start + REBUILD_STEPS)
            self.observe_steps(Steps._make(x if x is None else x[rows] for x in steps))
        for _ in range(REBUILD_SWEEPS):
            self._fit_models(samples_scopes=True)

    def expect_change(self) -> None:
        """Repeat the greedy action to see which rewards changed, and then explore at random."""
        self.timers["greedy_steps"], self.agents["sampled_steps"] = 2 * MIN_CHECK_STEPS, 0
        self.timers["next_check"] = self.timers["age"] + 2 * MIN_CHECK_STEPS
        self._request_random_steps(slice(None))

    @property
    def _slowdown(self) -> float:
        is_dense = not (self.layout.has_observations or self.models.targets["is_sparse"].any())
        return compute_slowdown(self.timers) if is_dense else 1.0

    def _update_pending_steps(self, steps: Steps) -> None:
        """Add the random steps that the age requires, and subtract those taken."""
        age, full_counts = self.timers["age"], self._count_random_steps()
        previous_ages = np.maximum(age - len(steps.actions), full_counts).clip(1)
        added = (
            RANDOM_STEP_GROWTH * full_counts * np.log2(np.maximum(age, full_counts) / previous_ages)
        )
        self.agents["pending_random_steps"] += added - steps.is_random.sum(axis=0)

    def _check_for_changes(self) -> None:
        timers = self.timers
        has_changed = self.models.forget_changed_targets(self.layout, self.rng)
        if has_changed.any():
            self._request_random_steps(has_changed)
            # The age shrinks with the fraction of targets that changed.
            timers["age"] = timers["age"] * max(0, 1 - 16 * has_changed.mean())
            timers["next_refit"] = timers["greedy_steps"] = 0
        timers["next_check"] = schedule_event(
            self.timers, CHECK_INTERVAL, MIN_CHECK_STEPS, MAX_CHECK_STEPS
        )

    def _fit_models(self, samples_scopes: bool) -> None:
        layout, models, rng = self.layout, self.models, self.rng if samples_scopes else None
        self.timers["next_update"] = schedule_event(self.timers, UPDATE_INTERVAL * self._slowdown)
        if samples_scopes or (self.layout.has_observations and models.targets["is_sparse"].any()):
            models.sample_sparse_models(layout, self.rng)
            models.merge_equal_targets()
        models.fit_gaussian_models(layout, rng)
        if "continuations" in self.experience.arrays:
            models.fit_gaussian_models(layout, None, is_future=True)
            for backup in range(BACKUPS_PER_UPDATE):
                self._prepare_policy()
                self._write_values()
                models.back_up_values(
                    layout, self.policy.find_greedy_columns(self.experience), self.discount
                )
                models.fit_gaussian_models(layout, None if backup else rng, is_future=True)
        self._prepare_policy()
        self._write_values()
        actions = self.policy.choose_actions(self.greedy_actions, self._is_acting)
        is_controlled = self.agents["is_controlled"]
        actions = self.policy.restart_search(actions, self._is_acting, is_controlled, self.rng)
        if models.targets["is_sparse"].any() and (is_controlled >= self._is_acting).all():
            actions = self._refine_actions(actions, ALTERNATIVE_COUNT * samples_scopes)
        self.agents["greedy_action"] = actions
        self.policy.sampled_values[:] = self.policy.greedy_values  # until the next sample

    def _refine_actions(self, actions: Integers, alternative_count: int) -> Integers:
        """Change the greedy action where `actions` or an alternative has better rewards."""
        is_acting = self._is_acting
        previous = np.where((self.greedy_actions >= 0) & is_acting, self.greedy_actions, actions)
        alternatives = [
            self.policy.find_alternative(previous, is_acting, self.rng)
            for _ in range(alternative_count)
        ]
        joint_actions = np.array([previous, actions, *alternatives])
        if (joint_actions == previous).all():
            return previous
        return self.models.refine_actions(self.layout, joint_actions, self.agents["is_present"])

    def _prepare_policy(self) -> None:
        agents, models = self.agents, self.models
        self._is_acting = agents["is_present"] & (self.layout.action_counts > 0)
        weights = np.tile(models.get_weights(agents["is_present"]), 2)
        self.policy.set_models(
            self.layout, [*models.models, *models.future_models], weights, agents["is_controlled"]
        )

    def _write_values(self, rng: np.random.Generator | None = None) -> None:
        uncontrolled = np.flatnonzero(self._is_acting > self.agents["is_controlled"]).tolist()
        frequencies = {
            agent: self.experience.count_recent_actions(agent, self.layout.action_counts[agent])
            for agent in (uncontrolled if self.experience.row_count else ())
        }
        self.policy.write_values(frequencies, rng)

    def list_links(self) -> set[tuple[int, int, int]]:
        """Return each (source, component, target) whose action a model of another agent uses."""
        return self.models.list_links(self.layout)

    # Saving

    def get_state(self) -> dict[str, NDArray[Any]]:
        """Return a copy of its complete state."""
        experience, policy = self.experience, self.policy
        state = {f"rows.{name}": experience[name] for name in experience.arrays} | {
            "timers": self.timers,
            "agents": self.agents,
            "targets": self.models.targets,
            "recent_actions": experience.recent_actions,
            "rng": self.rng.bit_generator.state["state"]["state"],
            "rng_buffer": np.array(
                [self.rng.bit_generator.state[key] for key in ("has_uint32", "uinteger")]
            ),
            "greedy_values": policy.greedy_values,
            "sampled_values": policy.sampled_values,
        }
        packed = pack_arrays(self.models.get_state())
        return {name: array.copy() for name, array in state.items()} | {
            f"models.{name}": array for name, array in packed.items()
        }

    def set_state(self, state: Mapping[str, NDArray[Any]]) -> None:
        """Restore a result of `get_state`, from a planner with the same arguments."""

        def select_arrays(prefix: str) -> dict[str, NDArray[Any]]:
            return {
                name.removeprefix(prefix): state[name].copy()
                for name in state
                if name.startswith(prefix)
            }

        self.timers, self.agents = (
            state["timers"].astype(TIMERS),
            np.zeros(len(state["agents"]), AGENT),
        )
        for field in state["agents"].dtype.names or ():  # earlier saves have fewer fields
            self.agents[field] = state["agents"][field]
        self.experience.arrays = select_arrays("rows.")
        self.experience.row_count = len(state["rows.step_counts"])
        self.experience.recent_actions = state["recent_actions"].copy()
        self.models.set_state(state["targets"], unpack_arrays(select_arrays("models.")))
        buffer = dict(zip(("has_uint32", "uinteger"), state["rng_buffer"].tolist(), strict=True))
        self.rng.bit_generator.state = {
            "bit_generator": "SFC64",
            "state": {"state": state["rng"]},
        } | buffer
        self._build_layout()
        self._prepare_policy()
        self.policy.greedy_values[:] = state["greedy_values"]
        self.policy.sampled_values[:] = state["sampled_values"]
