"""The Mesa model behind every scenario: a simulation that a controller acts on."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import mesa

from influence.errors import InputError, make_unknown_error
from influence.log import Log, Rows
from influence.validation import require_integer
from learners.base import Learner
from learners.controller import MultiAgentController
from learners.controller.factory import LearnerRequest, SystemHooks, make_learner
from learners.controller.history import ProbabilitySource
from learners.controller.settings import Settings
from learners.overrides import is_built_in
from learners.space import Space
from scenarios.core import mesa_clock
from scenarios.core.agent import ScenarioAgent
from scenarios.core.evaluation import PolicyEvaluator
from scenarios.core.interrupts import defer_interrupts
from scenarios.core.memory import require_memory_for_run
from scenarios.core.world import World

type Progress = Callable[[int, int], None]

DEFAULT_BUDGET = 10
MODEL_COMPONENT = "the model"
_WORLD_STEP_METHODS = ("prepare_step", "advance_world", "record_step")


class ScenarioModel(World, mesa.Model):
    """In each step, the agents choose in dependency order, the world advances, and they learn.

    A subclass implements the methods of `World`.

    Args:
        name: The scenario's name.
        settings: Its validated settings.
        names: The agents' names.
        space: The space of every agent.
        agent_class: The class of the agents.
        agents: Another class for some agents, by name.

    Attributes:
        named: The agents by name.
        all_agents: The agents in the order of `seats`, including absent ones.
        ordered_agents: The present agents, in the order in which they choose.

    Raises:
        InputError: A name or a setting is invalid, or the run would not fit in memory.
    """

    initial_configuration: int | None = None  # None draws one for each agent

    def __init__(
        self,
        name: str,
        settings: Settings,
        names: Sequence[str],
        space: Space,
        agent_class: type[ScenarioAgent],
        agents: Mapping[str, type[ScenarioAgent]] | None = None,
    ) -> None:
        subclass_attributes = set(vars(self))
        super().__init__(rng=settings.seed)
        self.name, self.settings, self.space = name, settings, space
        agent_classes = agents or {}
        for unknown_name in agent_classes.keys() - set(names):
            raise make_unknown_error("agent", unknown_name, names)
        require_memory_for_run(settings, len(names), space)
        self.all_agents: list[ScenarioAgent] = []
        hooks = SystemHooks(
            settings=settings,
            make_learner=self.make_learner,
            get_positions=self.positions,
            get_known_edges=self.true_edges,
            is_overridden=self._is_agent_overridden,
            initial_configuration=self.initial_configuration,
            default_budget=DEFAULT_BUDGET,
        )
        self.controller = MultiAgentController(dict.fromkeys(names, space), hooks=hooks)
        self.controller.history.reserve_steps(settings.steps)
        self.seats, self.points = self.controller.pool.agent_states, self.controller.pool.points
        self.all_agents = [
            agent_classes.get(agent_name, agent_class)(self, index, agent_name)
            for index, agent_name in enumerate(names)
        ]
        self.named = {agent.name: agent for agent in self.all_agents}
        self.evaluator = PolicyEvaluator(self)
        self.unrestored_components: list[str] = []
        self.interrupted_mid_step = False
        self._next_stop = 0
        self.refresh_agents()
        self.base_attributes = {*vars(self), "base_attributes"} - subclass_attributes

    # What the controller asks of the simulation

    def make_learner(self, request: LearnerRequest) -> Learner:
        """Create an agent's learner, with a schedule that fits the scenario's changes."""
        steps, arrival = self.settings.steps, self.arrival(request.agent_index)
        horizon = steps - arrival if arrival < steps else steps
        # Learning ends before a change, unless that would leave under a third of the time.
        spans = (step - arrival for step in self.change_steps())
        horizon = min([horizon, *(span for span in spans if span > horizon // 3)])
        return make_learner(request._replace(horizon=horizon, get_reward_range=self.reward_range))

    def _is_agent_overridden(self, index: int) -> bool:
        if not self.all_agents:  # the controller is being built
            return False
        return not is_built_in(self.all_agents[index], "step", "apply_action")

    # Advancing

    def step(self) -> None:
        """Take one step through the agents."""
        pool = self.controller.pool
        if pool.history.step_count >= self._next_stop or pool.is_stale:
            self._begin_chunk()
        self.prepare_step()
        for agent in self.ordered_agents:
            agent.step()
        pool.record_distributions()
        if len(self.agents) > len(self.ordered_agents):  # a user added plain Mesa agents
            self.agents.select(lambda agent: not isinstance(agent, ScenarioAgent)).do("step")
        self.advance_world()
        for agent in self.ordered_agents:
            agent.advance()
        self.record_step()
        self._end_steps(1)

    def simulate_step(self, actions: Mapping[str, Any]) -> None:
        """Advance the simulation by one step with the given `actions`, without any learner."""
        pool = self.controller.pool
        pool.fixed_probability_sources = dict.fromkeys(self.named, ProbabilitySource.UNKNOWN)
        self._apply_due_changes()
        self.controller.begin_chunk(1)
        self.prepare_step()
        for agent in self.ordered_agents:
            if self.seats["needs_action"][agent.index]:
                agent.apply_action(actions[agent.name])
        self.advance_world()
        self.record_step()
        self.controller.end_chunk(1)
        mesa_clock.advance_clock(self, 1)

    def get_episode_settings(self) -> dict[str, Any]:
        """Return settings that give the same true graph with any seed."""
        return self.settings.model_dump(exclude_unset=True)

    def record_step(self) -> None:
        """Write the step into the controller's history."""
        self.controller.record_step()

    def run(self, steps: int | None = None, progress: Progress | None = None) -> None:
        """Take many steps, in a compiled loop unless custom code is involved.

        Args:
            steps: The number of further steps. By default, the run continues to its end.
            progress: Called now and then with the completed and the total number of steps.

        Raises:
            InputError: `steps` is negative, or this loaded run cannot be continued.
            KeyboardInterrupt: The user pressed Ctrl-C.
        """
        stop = self.settings.steps
        if steps is not None:
            stop = self.step_index + require_integer("steps", steps, 0)
        self.refresh_agents()
        is_compiled = self.is_compiled()
        with defer_interrupts() as interrupt:
            while self.step_index < stop and self.running and not interrupt.is_set():
                try:
                    if is_compiled:
                        self._run_chunk(stop)
                    else:
                        self.step()
                except KeyboardInterrupt:
                    self.interrupted_mid_step, self._next_stop = True, 0
                    raise
                if progress and self.step_index >= min(stop, self._next_stop):
                    progress(self.step_index, stop)

    def run_model(self) -> None:
        """Run to the end, under the name that Mesa uses."""
        self.run()

    def is_compiled(self) -> bool:
        """Return whether `run` would use the compiled loop."""
        return (
            self.can_compile()
            and not self.list_custom_components()
            and not mesa_clock.has_scheduled_events(self)
        )

    def list_custom_components(self) -> list[str]:
        """Return the agents, and the model, if the compiled loop would skip a user's code there."""
        components = [
            agent.name
            for agent in self.all_agents
            if not is_built_in(agent, "step", "advance", "get_learner_input", "apply_action")
            or not is_built_in(agent.learner, "choose", "update")
        ]
        has_custom_world = not all(map(self._is_covered_by_loop, _WORLD_STEP_METHODS))
        has_custom_step = mesa_clock.is_step_replaced(self) or not is_built_in(type(self), "step")
        if has_custom_step or has_custom_world or len(self.agents) > len(self.ordered_agents):
            components.append(MODEL_COMPONENT)
        return components

    def _is_covered_by_loop(self, method_name: str) -> bool:
        """A method is covered if it is built in, or comes from the class of a user's own loop."""
        if is_built_in(self, "run_compiled") or method_name in vars(self):
            return is_built_in(self, method_name)
        loop_class = next(cls for cls in type(self).__mro__ if "run_compiled" in vars(cls))
        return getattr(type(self), method_name) is getattr(loop_class, method_name)

    def _run_chunk(self, stop: int) -> None:
        if self.step_index >= self._next_stop:
            self._begin_chunk()
        start = self.step_index
        arrays, step_count = self.controller.begin_chunk(min(stop, self._next_stop) - start)
        self.run_compiled(arrays, start, start + step_count)
        mesa_clock.advance_clock(self, step_count)
        self._end_steps(step_count)

    def require_resumable(self) -> None:
        """Raise an InputError if this loaded or interrupted run cannot be continued."""
        if self.unrestored_components:
            raise InputError(
                f"This run used your own code for {', '.join(self.unrestored_components)}, which a "
                "saved run does not hold. It can be read, but not continued."
            )
        if self.interrupted_mid_step:
            raise InputError(
                "A second Ctrl-C interrupted this run within a step. It can be read, but not "
                "continued. Start it again."
            )

    def _apply_due_changes(self) -> None:
        """Apply the scenario's changes that are scheduled for the next step."""
        if self.step_index in self.change_steps():
            self.controller.pool.last_change_step = self.step_index
            self.change_world()

    def _begin_chunk(self) -> None:
        self.require_resumable()
        self._apply_due_changes()
        start = self.step_index
        stops = [step for step in (self.settings.steps, *self.change_steps()) if step > start]
        stop = min([self.evaluator.get_next_stop(), *stops])
        self._next_stop = start + self.controller.begin_chunk(stop - start)[1]
        self._update_order()

    def _end_steps(self, step_count: int) -> None:
        is_stop = self.controller.history.step_count + step_count == self._next_stop
        if is_stop:  # the policies are evaluated before the controller adapts them
            self.evaluator.record_checkpoint(self._next_stop, self.ordered_agents)
        self.controller.end_chunk(step_count)
        if is_stop:
            self._update_order()

    # Changing the agents

    def refresh_agents(self) -> None:
        """Rebuild the shared arrays and the order, after a learner or an agent was changed."""
        self.controller.pool.rebuild_arrays()
        self._update_order()

    def _update_order(self) -> None:
        self.ordered_agents = [self.all_agents[i] for i in self.controller.pool.order.tolist()]

    def expand_state(self, source: str, component: str, target: str) -> None:
        """Add the source's component to the target's state."""
        pool = self.controller.pool
        pool.require_edge(source, component, target)
        pool.record_changes([pool.state_spaces.expand_state(source, component, target)])
        self.refresh_agents()

    def merge_state(self, source: str, component: str, target: str) -> None:
        """Remove the source's component from the target's state, by averaging."""
        pool = self.controller.pool
        pool.require_edge(source, component, target)
        pool.record_changes([pool.state_spaces.merge_state(source, component, target)])
        self.refresh_agents()

    def set_presence(self, agent: ScenarioAgent, present: bool) -> None:
        """Let an agent join or leave."""
        if present != self.seats["present"][agent.index]:
            self.controller.set_active(agent.name, present)
            (self.register_agent if present else self.deregister_agent)(agent)
            self.refresh_agents()

    def log(self, rows: Rows | None = None) -> Log:
        """Return the Log of all steps so far, or of the steps in `rows`."""
        return self.controller.pool.get_log(rows)
