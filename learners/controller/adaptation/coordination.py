"""Run a `Planner` between chunks of steps: pass it the history, and apply its blocks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.graph import InfluenceGraph, Undecided
from learners.base import Mask, State
from learners.controller.adaptation.scheduler import DetectionScheduler
from learners.controller.adaptation.strategies import Strategy
from learners.controller.history import ProbabilitySource
from learners.controller.pool import AgentPool
from learners.coordination import Planner, Steps
from learners.coordination.grid import Grid
from learners.q_learning import GAMMA_WITH_OBSERVATIONS

# Sampled links come and go. An event marks one whose moving average crosses a threshold.
LINK_SMOOTHING, ADOPTION_THRESHOLD, REMOVAL_THRESHOLD = 0.4, 0.7, 0.25
SCENARIO_RANDOM_STEPS = 100
_PLANNER_PREFIX = "planner."
_NO_EXPLORATION = (
    "coordinated stops exploring once it knows a good joint action, so edges may be missed. "
    "Set epsilon=0.1 for a complete graph"
)


class CoordinationStrategy(Strategy):
    """The planner's agents are the pool's. It controls those whose learners follow its plan."""

    _order: Any
    _block_start: int
    _is_random_block: bool
    _episode_ends: list[tuple[int, ...]]

    def __init__(
        self, pool: AgentPool, scheduler: DetectionScheduler, known_edges: Sequence[Any]
    ) -> None:
        super().__init__(pool, scheduler, known_edges)
        self._grids: dict[int, Grid] = {}  # of the agents with a continuous space
        self.set_state({})

    def _list_components(self, start: int) -> list[Any]:
        """Return the components of the agents from `start` on, and create their grids."""
        components = []
        for index, space in list(enumerate(self.pool.spaces.values()))[start:]:
            if space.continuous:
                self._grids[index] = Grid(space)
            shape = self._grids[index].shape if space.continuous else space.shape
            components.append([(n, axis.kind) for n, axis in zip(shape, space.axes, strict=True)])
        return components

    def _pad_masks(self, masks: Mask | None) -> Mask | None:
        """Allow all grid points, for which the pool's masks may be too narrow."""
        if masks is None or not self._grids:
            return masks
        width = max(0, self.planner.layout.action_counts.max() - masks.shape[-1])
        return np.pad(masks, [*[(0, 0)] * (masks.ndim - 1), (0, width)], constant_values=True)

    def _create_planner(self, agent_count: int) -> None:
        settings = self.pool.settings
        discount = GAMMA_WITH_OBSERVATIONS if settings.gamma is None else settings.gamma
        components = self._list_components(0)[:agent_count]
        # A scenario's run always reports a graph, so its detector needs some random steps.
        random_steps = SCENARIO_RANDOM_STEPS if self.pool.hooks.settings else 0
        seed = settings.make_seed("planning")
        self.planner = Planner(
            components, seed, discount, settings.max_lag, random_steps, self.pool.observations
        )

    def _update_agents(self) -> None:
        """Tell the planner of new agents, and of who is present and follows the plan."""
        pool, planner = self.pool, self.planner
        if pool.order is self._order and len(planner.agents) == len(pool.names):
            return  # the pool was not refreshed
        if components := self._list_components(len(planner.agents)):
            planner.add_agents(components)
            self._is_random_block |= bool(pool.settings.epsilon)  # the next block sets their ε
        sources = map(pool.get_probability_source, pool.names)
        is_controlled = np.array([source == ProbabilitySource.PLANNED for source in sources])
        planner.set_roles(is_controlled, pool.agent_states["present"])
        self._order, self._members = pool.order, np.flatnonzero(is_controlled)

    def _start_planner(self) -> None:
        """Create the planner, and let it learn from any steps that were taken without it."""
        history = self.pool.history
        self._create_planner(len(self.pool.names))
        self._update_agents()
        if (start := max(self.pool.last_change_step, history.oldest_step)) < history.step_count:
            self.planner.rebuild_models(self._read_steps(start))
        adopted = self._list_adopted_links()
        self._link_averages, self._has_changed = dict.fromkeys(adopted, 1.0), False
        self._apply_next_block()

    def notify_change(self) -> None:
        # Only a scenario announces a change of the system itself.
        self._has_changed |= 0 < self.pool.last_change_step == self.pool.history.step_count

    def notify_episode_ends(self, is_terminated: Mapping[int, bool]) -> None:
        step = self.pool.history.step_count
        self._episode_ends += [(step, *item) for item in is_terminated.items()]

    def get_next_stop(self) -> int:
        if not self._block_stop:
            self._start_planner()
        return self._block_stop

    def adapt_learners(self) -> None:
        planner = self.planner
        self._update_agents()
        if planner.observe_steps(self._read_steps(self._block_start)):
            self._record_events()
        if self._has_changed:
            planner.expect_change()
        self._has_changed, self._episode_ends = False, []
        self._apply_next_block()

    def _read_steps(self, start: int) -> Steps:
        history = self.pool.history
        entries = history.get_entries(start)
        rows = slice(start - history.first_step, history.step_count - history.first_step)
        tables = {name: table[rows] for name, table in history.optional_tables.items()}
        continuations = None
        if self._episode_ends:
            continuations = np.ones(entries.shape)
            is_target = self.planner.layout.action_counts == 0  # these end with the last agent
            for step, index, is_terminated in self._episode_ends:
                row = continuations[step - start]
                row[index] = 0 if is_terminated else np.nan
                if step + 1 in history.episode_starts[-len(entries) :]:
                    row[is_target] *= row[index]
        actions = entries["configuration"].copy()
        for index, grid in self._grids.items():
            has_acted = actions[:, index] >= 0
            if has_acted.any():
                actions[has_acted, index] = grid.find_indices(tables["points"][has_acted, index])
        return Steps(
            actions,
            np.ascontiguousarray(entries["reward"]),
            np.ascontiguousarray(entries["explored"]),
            tables.get("observations"),
            self._pad_masks(tables.get("masks")),
            continuations,
        )

    def _apply_next_block(self) -> None:
        pool, members, block = self.pool, self._members, self.planner.plan_block()
        self._block_start = pool.history.step_count
        self._block_stop = self._block_start + min(
            block.step_count, pool.history.limit or block.step_count
        )
        pool.q_states["planned_action"][members] = block.actions[members].clip(0)
        pool.q_states["best_planned_action"][members] = self.planner.greedy_actions[members].clip(0)
        epsilon = pool.settings.epsilon or 0.0
        if block.distributions or self._is_random_block or (epsilon and not self._block_start):
            self._is_random_block = bool(block.distributions)
            self._set_distributions(block.distributions, epsilon)

    def _set_distributions(self, distributions: Mapping[int, NDArray[Any]], epsilon: float) -> None:
        """Set and record how each member explores: by its distribution, or ε-greedily."""
        pool = self.pool
        snapshot = pool.history.append_snapshot()
        for index in self._members.tolist():
            table = pool.learners[pool.names[index]].table
            table[:] = distributions.get(index, 1 / table.shape[1])
            if index not in self._grids:
                snapshot[index, : table.shape[1]] = table[0]
            pool.q_states["last_epsilon"][index] = 1.0 if index in distributions else epsilon

    def prepare_step(self, has_masks: bool) -> None:
        pool, states = self.pool, self.pool.agent_states
        self._update_agents()
        masks = self._pad_masks(pool.masks if has_masks else None)
        actions = self.planner.choose_actions(
            states["needs_action"].copy(), states["observation"].copy(), masks
        )
        pool.q_states["planned_action"][self._members] = np.maximum(actions[self._members], 0)

    def find_greedy_actions(
        self, observations: Mapping[int, int | None], masks: Mapping[int, Mask]
    ) -> dict[int, Any]:
        if not self._block_stop:
            return {}
        agent_count = len(self.planner.agents)
        is_acting, indices = np.zeros(agent_count, bool), np.zeros(agent_count, np.int64)
        allowed = np.ones((agent_count, self.planner.layout.action_counts.max()), bool)
        for index in observations.keys() & range(agent_count):
            is_acting[index], indices[index] = True, observations[index] or 0
            if index in masks:
                allowed[index, : len(masks[index])] = masks[index]
        actions = self.planner.find_greedy_actions(is_acting, indices, allowed)
        return {
            i: self._grids[i].get_point(actions[i]) if i in self._grids else int(actions[i])
            for i in np.flatnonzero(self.planner.agents["is_controlled"] & is_acting).tolist()
        }

    def qualify_graph(self, graph: InfluenceGraph) -> InfluenceGraph:
        if self.pool.history.snapshot_count.item() or not self._block_stop:
            return graph
        record = Undecided(None, None, "untestable", _NO_EXPLORATION)
        return replace(graph, undecided=(record, *graph.undecided))

    def _list_adopted_links(self) -> set[tuple[int, int, int]]:
        indices, spaces = self.pool.indices, self.pool.spaces
        return {
            (
                indices[edge["source"]],
                spaces[edge["source"]].names.index(edge["component"]),
                indices[edge["target"]],
            )
            for edge in self.pool.get_expansions()
        }

    def _record_events(self) -> None:
        """Record the links that the models now use as expansions, and lost ones as merges."""
        pool, used, adopted = self.pool, self.planner.list_links(), self._list_adopted_links()
        averages = {}
        for link in sorted(used | self._link_averages.keys()):
            average = self._link_averages.get(link, 0.0)
            average += LINK_SMOOTHING * ((link in used) - average)
            if average >= REMOVAL_THRESHOLD:
                averages[link] = average
            if average < REMOVAL_THRESHOLD if link in adopted else average > ADOPTION_THRESHOLD:
                source, kind = pool.names[link[0]], "merge" if link in adopted else "expand"
                edge = {
                    "source": source,
                    "component": pool.spaces[source].names[link[1]],
                    "target": pool.names[link[2]],
                }
                pool.events.append({"step": pool.history.step_count, "kind": kind} | edge)
        self._link_averages = averages

    def get_state(self) -> State:
        if not self._block_stop:
            return {}
        return {
            "block": np.array(
                [self._block_start, self._block_stop, self._has_changed, self._is_random_block]
            ),
            "episode_ends": np.array(self._episode_ends, np.int64).reshape(-1, 3),
            "sampled_links": np.array([*self._link_averages], np.int64).reshape(-1, 3),
            "link_averages": np.array([*self._link_averages.values()]),
        } | {_PLANNER_PREFIX + name: array for name, array in self.planner.get_state().items()}

    def set_state(self, state: State) -> None:
        """Without a planner in `state`, the next step builds one from the history."""
        self._order = None
        self._block_start = self._block_stop = 0
        self._has_changed, self._is_random_block = (
            False,
            self.pool.history.snapshot_count.item() > 0,
        )
        self._episode_ends = []
        if "block" not in state:
            return
        self._block_start, self._block_stop, has_changed, is_random_block = state["block"].tolist()
        self._has_changed, self._is_random_block = bool(has_changed), bool(is_random_block)
        self._episode_ends = [*map(tuple, state["episode_ends"].tolist())]
        links = map(tuple, state["sampled_links"].tolist())
        self._link_averages = dict(zip(links, state["link_averages"].tolist(), strict=True))
        self._create_planner(len(state[_PLANNER_PREFIX + "agents"]))
        self.planner.set_state(
            {name.removeprefix(_PLANNER_PREFIX): array for name, array in state.items()}
        )
