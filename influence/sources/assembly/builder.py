"""Build a Log from a long or wide table."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa

from influence.checks.correlation import FloatArray
from influence.errors import InputError
from influence.log import AgentLog, Log, Name
from influence.sources import limits
from influence.sources.assembly.classification import Hints, classify_columns
from influence.sources.assembly.duplicates import drop_duplicate_episodes
from influence.sources.assembly.fields import UNUSED_PROBABILITY, FieldCollector
from influence.sources.assembly.rewards import (
    difference_totals,
    find_resets,
    is_cumulative,
)
from influence.sources.options import ReadOptions
from influence.sources.parsing.tables import SCHEMA_KEY, flatten_columns
from influence.sources.parsing.timeline import IntArray
from influence.sources.schema import roles
from influence.sources.schema.probabilities import (
    CHOSEN_PROBABILITY,
    LEVEL_SEPARATOR,
    read_choices,
    read_chosen_probability,
)


def read_table(table: pa.Table, options: ReadOptions) -> Log:
    schema = json.loads((table.schema.metadata or {}).get(SCHEMA_KEY.encode(), "{}"))
    builder = _LogBuilder(flatten_columns(table), options, schema)
    for field in builder.keys.layout.fields:
        builder.add_field(field)
    return builder.build_log()


class _LogBuilder(FieldCollector):
    """Assembles the collected series into a Log."""

    def build_log(self) -> Log:
        watches = {
            agent_schema["name"]: agent_schema["watches"]
            for agent_schema in self.schema.get("agents", ())
        }
        names = list(self.keys.layout.rows)
        if set(watches) == set(names):
            names = list(watches)
        episode = (
            self._infer_episodes_from_flags() if self.keys.episode is None else self.keys.episode
        )
        agents = tuple(
            self._build_agent_log(
                name, [source for source in watches.get(name, ()) if source in names]
            )
            for name in names
        )
        step, state, context = (
            self.keys.timeline.step,
            tuple(self.shared_state),
            tuple(self.context),
        )
        log = Log(agents, step, episode, state, self.format_notes(), context)
        if not any(agent.components for agent in agents):
            summary = "; ".join(
                f"{column!r} is {note}" for column, note in list(log.columns.items())[:20]
            )
            raise InputError(
                f"No column is a configuration. Name some with --config. Here {summary}."
            )
        log = self._classify_columns(self._convert_cumulative_rewards(log))
        log = replace(log, agents=tuple(map(self._add_choices, log.agents)))
        if self.schema:
            return log
        return drop_duplicate_episodes(log, self.keys, self.options)

    def _classify_columns(self, log: Log) -> Log:
        result_like = set(filter(roles.has_result_name, self.inferred_fields)) | self.sparse_fields
        undeclared = self.inferred_fields - self._get_fields_with_probabilities(log)
        hints = Hints(undeclared, result_like & undeclared, self.roles.inferred_states)
        log, field_roles = classify_columns(log, hints)
        for field, role in field_roles.items():
            self.replace_notes(field, log.names, role)
        for agent in log.agents:
            limits.check_components(agent.name, len(agent.components), len(agent.state + log.state))
        return replace(log, columns=self.format_notes())

    def _get_fields_with_probabilities(self, log: Log) -> set[str]:
        """Return the fields whose joint values label the probability columns: they are choices."""
        fields = set()
        for agent in log.agents:
            columns = self.series_by_role[roles.PROBABILITY, agent.name]
            discrete = [column.name for column in agent.components if column.levels is not None]
            if len(columns) > 1 and columns[0].name.count(LEVEL_SEPARATOR) + 1 == len(discrete):
                fields.update(discrete)
        return fields

    def _build_agent_log(self, name: Name, watches: list[Name]) -> AgentLog:
        order = self.schema_order
        chosen_probability = self._extract_chosen_probability(name)
        components = sorted(
            self.series_by_role[roles.COMPONENT, name],
            key=lambda component: order.get((component.name, name), len(order)),
        )
        rewards = self.series_by_role[roles.REWARD, name]
        explored = self.series_by_role[roles.EXPLORED, name]
        return AgentLog(
            name,
            tuple(components),
            rewards[0].values if rewards else np.full(self.step_count, np.nan),
            (*self.series_by_role[roles.STATE, name], *self.series_by_role[roles.OUTCOME, name]),
            explored=explored[0].values > 0 if explored else None,
            watches=tuple(watches),
            chosen_probability=chosen_probability,
        )

    def _extract_chosen_probability(self, name: Name) -> FloatArray | None:
        """Remove the chosen action's probability from the agent's series, and return it."""
        components = self.series_by_role[roles.COMPONENT, name]
        declared = self.series_by_role[roles.PROBABILITY, name]
        is_declared = len(declared) == 1
        inferred = [column for column in components if column.name in self.inferred_fields]
        for column in (
            declared if is_declared else self.series_by_role[UNUSED_PROBABILITY, name] + inferred
        ):
            others = [component for component in components if component is not column]
            probabilities = read_chosen_probability(
                column, others, is_declared=is_declared or column.name == CHOSEN_PROBABILITY
            )
            if probabilities is not None:
                components[:] = others
                self.replace_notes(column.name, [name], "probability of the chosen action")
                return probabilities
        if is_declared:
            raise InputError(
                f"Column {declared[0].name!r} (--probabilities) of agent {name!r} holds neither "
                "probabilities nor their logarithms. Name another column."
            )
        return None

    def _add_choices(self, agent: AgentLog) -> AgentLog:
        columns = self.series_by_role[roles.PROBABILITY, agent.name]
        if not agent.components or len(columns) < 2:
            return agent
        probabilities = {column.name: column.values for column in columns}
        components, choices = read_choices(agent.name, agent.components, probabilities)
        return replace(agent, components=components, choices=choices)

    def _infer_episodes_from_flags(self) -> IntArray | None:
        """Return episode indices, ending an episode where all present agents are done."""
        done, active = np.zeros((2, self.step_count), dtype=bool)
        for agent in self.keys.layout.rows:
            if flags := self.series_by_role[roles.TERMINATION, agent]:
                flag = np.fmax.reduce([component.values for component in flags])
                done, active = done | (flag > 0), active | (flag == 0)
        ends = (done & ~active)[:-1]
        return np.append(0, np.cumsum(ends)) if ends.any() and not ends.all() else None

    def _convert_cumulative_rewards(self, log: Log) -> Log:
        has_previous = log.get_segment_offsets() > 0
        column = next(
            (name for name, note in log.columns.items() if note.startswith(roles.REWARD)), None
        )
        if column is None and roles.REWARD in self.roles.by_field.values() and not self.schema:
            raise InputError("The reward column is empty. Name another with --reward.")
        if self.options.cumulative:
            resets = find_resets([agent.reward for agent in log.agents], has_previous)
            agents = (
                replace(agent, reward=difference_totals(agent.reward, has_previous & ~reset))
                for agent, reset in zip(log.agents, resets, strict=True)
            )
            return replace(log, agents=tuple(agents))
        is_unspecified = self.options.cumulative is None and not self.schema
        if is_unspecified and is_cumulative(
            [agent.reward for agent in log.agents], has_previous, column or ""
        ):
            raise InputError(
                f"The reward column {column!r} (--reward) looks like a running total. Give "
                "--cumulative to take its change in each step, or --no-cumulative if each value "
                "is one step's reward (in Python: cumulative=True or False)."
            )
        return log
