"""The online monitor, which consumes steps as they occur and can be queried after any step."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from influence.detectors.monitor import inputs, results
from influence.detectors.monitor.buffer import ABSENT_RECORD, MonitoredAgent, StepBuffer
from influence.detectors.monitor.e_values import update_e_values
from influence.detectors.monitor.migration import migrate_state
from influence.detectors.monitor.sequential_tests import SequentialTestTable
from influence.detectors.search import Search
from influence.errors import InputError, make_unknown_error
from influence.graph import InfluenceGraph
from influence.log import Log, Name
from influence.progress import track_phase
from influence.validation import require_integer

Pair = tuple[Name, Name]
DEFAULT_WINDOW = 1000
MAX_LAG = 500


class Monitor:
    """Detects influences step by step, in constant memory, from the probabilities of the choices.

    The probability that it ever reports a false edge is at most `alpha`, however often it is read.

    >>> monitor = Monitor({"left": {"pan": 12, "tilt": 3}, "right": {"pan": 12, "tilt": 3}})
    >>> uniform = np.full(36, 1 / 36)
    >>> monitor.update(
    ...     {"left": (4, 0), "right": (7, 2)},
    ...     rewards={"left": 1.0, "right": 0.0},
    ...     probabilities={"left": uniform, "right": uniform},
    ... )
    >>> monitor.pairs()
    set()

    Args:
        agents: The level count of every component, by agent. An agent with a single component
            need not be declared.
        alpha: The bound on the probability of any false edge.
        max_lag: The largest tested number of steps from a configuration to a reward.
        window: An edge expires when a new window of at least this many steps does not confirm it,
            or when one of its agents is absent for that long. With None, edges never expire.
        pairs: The (source, target) pairs to test. The default is all pairs.

    Raises:
        InputError: If an argument is invalid, or an agent has over 10,000 configurations.
    """

    def __init__(
        self,
        agents: Mapping[Name, Mapping[str, int]] | None = None,
        *,
        alpha: float = 0.05,
        max_lag: int = 0,
        window: int | None = DEFAULT_WINDOW,
        pairs: Collection[Pair] | None = None,
    ) -> None:
        requested_pairs = None if pairs is None else {(source, target) for source, target in pairs}
        self._search = Search(max_lag, alpha, requested_pairs)
        self._window = np.inf if window is None else float(require_integer("window", window, 10))
        self._declared: dict[Name, MonitoredAgent] = {}
        self._agents: list[MonitoredAgent] = []
        self._agent_indices: dict[Name, int] = {}
        self._watches: set[Pair] = set()
        self._test_table = SequentialTestTable()
        self._buffer = StepBuffer(require_integer("max_lag", max_lag, 0, MAX_LAG))
        self._segment_offset = 0
        self._last_row: tuple[int, int] | None = None
        inputs.require_agent_mapping("agents", agents or {})
        for name, components in (agents or {}).items():
            self.join(name, components)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(migrate_state(state))

    @property
    def steps(self) -> int:
        """The number of steps consumed so far."""
        return self._buffer.step_count

    def join(self, name: Name, components: Mapping[str, int]) -> None:
        """Declare an agent before its first step.

        Args:
            name: The agent's name.
            components: The level count of every component, such as `{"pan": 12}`.

        Raises:
            InputError: If the agent has already joined, or `components` is invalid.
        """
        if name in self._declared or name in self._agent_indices:
            raise InputError(f"Agent {name!r} has already joined. Call leave({name!r}) first.")
        if not isinstance(components, Mapping):
            raise InputError(
                f"components of agent {name!r} is {components!r}. "
                "Give a level count per component, as in {'pan': 12}."
            )
        self._declared[name] = MonitoredAgent(name, dict(components))

    def leave(self, name: Name) -> None:
        """Remove an agent and its edges immediately.

        Args:
            name: The agent's name.

        Raises:
            InputError: If the agent is unknown.
        """  # noqa: DOC501
        if name not in self._declared and name not in self._agent_indices:
            raise make_unknown_error("agent", name, self._declared | self._agent_indices)
        self._declared.pop(name, None)
        self._watches = {pair for pair in self._watches if name not in pair}
        if name in self._agent_indices:
            self._process_pending_steps()
            self._remove_agent(name)

    def watch(self, watcher: Name, sources: Iterable[Name]) -> None:
        """Declare that, from the next step on, an agent observes other choices before it chooses.

        Args:
            watcher: The observing agent's name.
            sources: The observed agents. They replace those of an earlier call.
        """
        if isinstance(sources, str | int):
            sources = [sources]
        self._watches = {pair for pair in self._watches if pair[0] != watcher}
        self._watches |= {(watcher, source) for source in sources}

    def new_episode(self) -> None:
        """Start a new episode at the next step, so that no lag crosses the boundary."""
        self._segment_offset = 0

    def update(
        self,
        configurations: Mapping[Name, Any],
        rewards: Mapping[Name, float],
        probabilities: Mapping[Name, ArrayLike | None],
        *,
        explored: Collection[Name] = (),
        reactions: Mapping[Pair, ArrayLike] | None = None,
    ) -> None:
        """Consume one step.

        A watched agent's draw is used only if every watcher is in `explored` or in `reactions`.

        Args:
            configurations: By agent, one level per component or the configuration's flat index.
                An omitted agent is absent in this step.
            rewards: The reward by agent.
            probabilities: By agent, the probability of every configuration, or None if unknown.
            explored: The agents that chose independently of the agents they watch.
            reactions: By (watcher, source), the probability of the watcher's actual choice under
                every configuration of the source.

        Raises:
            InputError: If an agent is unknown, a value is invalid, or the memory limit is exceeded.
        """  # noqa: DOC501
        inputs.require_agent_mapping("configurations", configurations)
        inputs.require_agent_mapping("rewards", rewards)
        inputs.require_agent_mapping("probabilities", probabilities)
        if isinstance(explored, Mapping):
            explored = [name for name, flag in explored.items() if flag]
        if unknown_names := (rewards.keys() | probabilities.keys()) - configurations.keys():
            raise make_unknown_error("agent", unknown_names.pop(), configurations)
        if new_names := [name for name in configurations if name not in self._agent_indices]:
            self._add_agents(
                [self._make_new_agent(name, probabilities.get(name)) for name in new_names]
            )
        buffer, row = self._buffer, self._buffer.filled_end
        buffer.records[:, row] = ABSENT_RECORD
        for name, configuration in configurations.items():
            index = self._agent_indices[name]
            agent, distribution = self._agents[index], probabilities.get(name)
            configuration_index = inputs.encode_configuration(agent, configuration)
            has_probabilities = distribution is not None
            reward = inputs.parse_reward(name, rewards.get(name, np.nan))
            buffer.records[index, row] = (
                configuration_index,
                reward,
                has_probabilities,
                has_probabilities,
                -1,
                0.0,
                0.0,
            )
            if distribution is not None:
                buffer.distributions[row, buffer.get_columns(index)] = inputs.parse_distribution(
                    agent, distribution
                )
        inputs.validate_distributions(buffer, self._agents, row + 1)
        for watcher, source in self._watches.union(reactions or ()):
            if watcher in configurations and source in configurations:
                index = self._agent_indices[source]
                if reactions and (watcher, source) in reactions:
                    inputs.condition_on_reaction(
                        buffer, index, self._agents[index], reactions[watcher, source]
                    )
                elif watcher not in explored:
                    buffer.records["is_usable"][index, row] = False
        buffer.segment_offsets[row] = self._segment_offset
        self._segment_offset += 1
        self._commit_rows(1)

    def extend(self, log: Log) -> None:
        """Consume the next steps from a log, including its records of exploration and watchers.

        Args:
            log: The steps that follow those already consumed.

        Raises:
            InputError: If `log` is not a Log, an agent's levels differ from earlier steps, the
                probabilities are invalid, or a size limit is exceeded.
        """
        if not isinstance(log, Log):
            raise InputError(
                f"log is a {type(log).__name__}, not a Log. Convert it with `read_log`."
            )
        agents = {
            agent_log.name: inputs.make_monitored_agent(agent_log) for agent_log in log.agents
        }
        for name, agent in agents.items():
            previous = (
                self._agents[self._agent_indices[name]] if name in self._agent_indices else agent
            )
            if previous != agent or previous.labels not in (None, agent.labels):
                raise InputError(
                    f"The components or levels of agent {name!r} differ from those of earlier "
                    "steps. Give every chunk the same levels, or call leave() first."
                )
        if not len(log):
            return
        segment_offsets = log.get_segment_offsets()
        episodes = np.zeros(1, int) if log.episode is None else log.episode
        if self._last_row == (log.step[0] - 1, episodes[0]):
            segment_offsets[segment_offsets == np.arange(len(log))] += self._segment_offset
        start = 0
        with track_phase("Monitoring steps") as phase:
            while start < len(log):
                phase.update(start, len(log))
                rows = slice(start, start + self._buffer.free_row_count)
                self._consume_block(log.rows(rows), segment_offsets[rows], agents)
                start = rows.stop
        self._segment_offset, self._last_row = segment_offsets[-1] + 1, (log.step[-1], episodes[-1])

    def pairs(self) -> set[Pair]:
        """List the pairs that currently have an edge. This is cheap enough to call at every step.

        Returns:
            The (source, target) names.
        """
        significant = self._test_table.tests[self._find_significant_tests()]
        index_pairs = zip(
            significant["source"].tolist(), significant["target"].tolist(), strict=True
        )
        return {
            (self._agents[source].name, self._agents[target].name) for source, target in index_pairs
        }

    def graph(self) -> InfluenceGraph:
        """Build the current graph.

        Returns:
            The edges and undecided entries. P-values are corrected for all tests and all reads.
        """
        significant = self._find_significant_tests()
        window = None if self._window == np.inf else int(self._window)
        settings = {"alpha": self._search.alpha, "max_lag": self._search.max_lag, "window": window}
        return InfluenceGraph(
            tuple(self._agent_indices),
            tuple(results.generate_edges(self._test_table, self._agents, significant)),
            tuple(results.generate_undecided(self._test_table, self._agents, significant)),
            {"detector": "monitor", **settings},
        )

    def _find_significant_tests(self) -> NDArray[np.intp]:
        self._process_pending_steps()
        return results.find_significant_tests(self._test_table, self._get_presence_mask())

    def _get_presence_mask(self) -> NDArray[np.bool_]:
        return self.steps - self._buffer.last_present_steps <= self._window

    def _make_new_agent(self, name: Name, probabilities: ArrayLike | None) -> MonitoredAgent:
        if name in self._declared:
            return self._declared[name]
        if probabilities is None:
            raise InputError(
                f"Agent {name!r} is new and has no probabilities. Give them, or `join` it first."
            )
        distribution = inputs.to_float_array(f"The probabilities of agent {name!r}", probabilities)
        if np.ndim(probabilities) == 0:
            raise InputError(
                f"Agent {name!r} has one probability. Give one for each action, including "
                "the actions that it did not take."
            )
        return MonitoredAgent(name, {"action": len(distribution)})

    def _add_agents(self, new_agents: list[MonitoredAgent]) -> None:
        self._process_pending_steps()
        agents, requested_pairs = self._agents + new_agents, self._search.pairs
        pairs = [
            (source, target)
            for target, target_agent in enumerate(agents)
            for source, source_agent in enumerate(agents)
            if source != target and max(source, target) >= len(self._agents)
            if requested_pairs is None or (source_agent.name, target_agent.name) in requested_pairs
        ]
        self._test_table.add_pairs(pairs, [agent.shape for agent in agents], self._search.max_lag)
        self._buffer.add_agents([agent.configuration_count for agent in new_agents])
        self._set_agents(agents)

    def _remove_agent(self, name: Name) -> None:
        self._test_table.remove_agent(self._agent_indices[name])
        self._buffer.remove_agent(self._agent_indices[name])
        self._set_agents([agent for agent in self._agents if agent.name != name])

    def _set_agents(self, agents: list[MonitoredAgent]) -> None:
        self._agents = agents
        self._agent_indices = {agent.name: index for index, agent in enumerate(agents)}

    def _consume_block(
        self, block: Log, segment_offsets: NDArray[np.int64], agents: Mapping[Name, MonitoredAgent]
    ) -> None:
        configurations = {
            agent_log.name: inputs.encode_logged_configurations(agent_log, agents[agent_log.name])
            for agent_log in block.agents
        }
        configurations = {
            name: column for name, column in configurations.items() if column.max() >= 0
        }
        if new_agents := [
            agents[name] for name in configurations if name not in self._agent_indices
        ]:
            self._add_agents(new_agents)
        rows = slice(self._buffer.filled_end, self._buffer.filled_end + len(block))
        self._buffer.records[:, rows] = ABSENT_RECORD
        self._buffer.segment_offsets[rows] = segment_offsets
        inputs.write_log(self._buffer, block, configurations, self._agents, self._agent_indices)
        self._commit_rows(len(block))

    def _commit_rows(self, row_count: int) -> None:
        self._buffer.filled_end += row_count
        if not self._buffer.free_row_count:
            self._process_pending_steps()
            self._buffer.recycle_block()
            for name, present in zip(
                list(self._agent_indices), self._get_presence_mask(), strict=True
            ):
                if not present:
                    self._remove_agent(name)

    def _process_pending_steps(self) -> None:
        """Update the sequential tests with the pending steps."""
        test_table, buffer = self._test_table, self._buffer
        if buffer.processed_end < buffer.filled_end:
            update_e_values(
                test_table.tests,
                test_table.windows,
                test_table.stratifications,
                test_table.table,
                buffer.records,
                buffer.distributions,
                buffer.offsets,
                buffer.segment_offsets,
                buffer.consume_pending_rows(),
                self._window,
                float(self._search.alpha),
            )
