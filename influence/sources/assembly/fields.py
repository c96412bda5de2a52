"""Parse a table's fields into one series per agent and role."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from influence.errors import InputError
from influence.log import Component, Name
from influence.sources import limits
from influence.sources.options import ReadOptions
from influence.sources.parsing.cells import Cells, parse_cells, parse_numbers
from influence.sources.parsing.components import (
    Declaration,
    describe_component,
    finalize_component,
    is_varying,
    merge_shared_component,
    recode_levels,
)
from influence.sources.schema import roles
from influence.sources.schema.keys import read_keys
from influence.sources.schema.layout import STATE_PREFIX
from influence.sources.schema.probabilities import (
    has_probability_name,
)

UNUSED_PROBABILITY = "named like a probability, and not a component"
_MIN_EVENT_COUNT = 10


class FieldCollector:
    """Collects each agent's columns by field, and records how each column was interpreted."""

    def __init__(self, table: dict[str, pa.Array], options: ReadOptions, schema: dict[str, Any]):
        self.options, self.schema = options, schema
        self.schema_fields = roles.read_declarations(schema)
        self.schema_order = {field_key: rank for rank, field_key in enumerate(self.schema_fields)}
        self.keys = read_keys(table, options, self.schema_fields)
        self.table = self.keys.table
        self.roles = roles.assign_roles(self.table, self.keys.layout, options, self.schema_fields)
        self.step_count = len(self.keys.timeline.step)
        self.notes: dict[str, set[str]] = defaultdict(set)
        self.series_by_role: dict[tuple[str, Name], list[Component]] = defaultdict(list)
        self.shared_state: list[Component] = []
        self.context: list[Component] = []
        self.inferred_fields: set[str] = set()
        self.sparse_fields: set[str] = set()
        used_count = sum(
            not role.startswith(("ignored", roles.CONTEXT)) for role in self.roles.by_field.values()
        )
        agent_count = len(self.keys.layout.rows)
        limits.check_grid(
            agent_count,
            self.step_count,
            agent_count * self.step_count,
            -(-used_count // agent_count),
        )

    def add_field(self, field: str) -> None:
        by_role: dict[str, dict[Name, str]] = defaultdict(dict)
        for agent, column in self.keys.layout.fields[field].items():
            by_role[self.roles.by_field[field, agent]][agent] = column
        for role, agent_columns in by_role.items():
            if role.startswith("ignored") and role != roles.UNLISTED:
                self._add_note(agent_columns, role)
            elif role in (roles.CANDIDATE, roles.UNLISTED) and roles.has_result_name(field):
                try:
                    self._add_result_like_field(field, role, agent_columns)
                except InputError:
                    self._add_note(agent_columns, "ignored: unreadable, and named like a result")
            elif role in (roles.CONTEXT, roles.UNLISTED):
                note = role if role == roles.UNLISTED else "ignored: constant or unreadable"
                is_context = self._add_context(field, agent_columns)
                self._add_note(agent_columns, roles.CONTEXT if is_context else note)
            else:
                self._add_parsed_field(
                    field, role, agent_columns, self._parse_field(field, role, agent_columns)
                )

    def _parse_field(
        self, field: str, role: str, agent_columns: dict[Name, str]
    ) -> dict[Name, Component]:
        return {
            agent: component
            for agent, cells in self.keys.layout.iter_cells(agent_columns, self.table)
            if (component := self._parse_series(field, agent, role, cells)).present.any()
            or (field, agent) in self.schema_fields
        }

    def _add_result_like_field(self, field: str, role: str, agent_columns: dict[Name, str]) -> None:
        """Add a field that is never context, and may be the chosen action's probability."""
        is_probability = has_probability_name(field)
        is_read = role == roles.CANDIDATE or is_probability
        parsed = self._parse_field(field, roles.CANDIDATE, agent_columns) if is_read else {}
        reason = role if role == roles.UNLISTED else self._get_rejection_reason(field, parsed)
        if reason is None:
            self._add_parsed_field(field, role, agent_columns, parsed)
            return
        self._add_note(agent_columns, roles.SHARED_RESULT if reason == roles.CONTEXT else reason)
        for agent, column in parsed.items() if is_probability else ():
            self.series_by_role[UNUSED_PROBABILITY, agent].append(column)

    def _add_parsed_field(
        self, field: str, role: str, agent_columns: dict[Name, str], parsed: dict[Name, Component]
    ) -> None:
        if not parsed:
            self._add_note(agent_columns, "ignored: empty")
        elif role != roles.CANDIDATE:
            self._store_field(field, role, parsed)
        elif reason := self._get_rejection_reason(field, parsed):
            unusable = reason == roles.CONTEXT and not self._add_context(field, agent_columns)
            self._add_note(agent_columns, "ignored: equal for all agents" if unusable else reason)
        else:
            self._store_field(field, roles.COMPONENT, parsed)
            self.inferred_fields.add(field)

    def _add_context(self, field: str, agent_columns: dict[Name, str]) -> bool:
        """Add the field as context if all agents share it. Skip it if it cannot be parsed."""
        layout = self.keys.layout
        if len(agent_columns) < len(layout.rows):
            return False
        series = (
            self._parse_series(field, agent, roles.CANDIDATE, cells)
            for agent, cells in layout.iter_cells(agent_columns, self.table)
        )
        with suppress(InputError):
            component = (
                next(series) if field in layout.shared_columns else merge_shared_component(series)
            )
            if component and is_varying(component):
                self.context.append(
                    self._finalize_component(field, next(iter(agent_columns)), component)
                )
                return True
        return False

    def _add_note(self, agent_columns: dict[Name, str], note: str) -> None:
        for column in agent_columns.values():
            self.notes[column].add(note)

    def _parse_series(self, field: str, agent: Name, role: str, cells: Cells) -> Component:
        """Parse `cells` and align them with the Log's rows."""
        if role in (roles.COMPONENT, roles.CANDIDATE, roles.STATE, roles.OUTCOME):
            declaration = self.roles.declarations.get((field, agent), Declaration())
            literal = declaration.kind == "nominal" or declaration.levels is not None
            component = parse_cells(
                cells, self.options.decimal, text_mode="literal" if literal else "labels"
            )
        else:
            component = Component(field, parse_numbers(cells, self.options.decimal))
        cells.reject_invalid(np.isinf(component.values), "which is infinite. Correct or empty it.")
        dense = np.full(
            self.step_count, np.nan if component.levels is None else -1, component.values.dtype
        )
        row = self.keys.timeline.row
        dense[row if cells.rows is None else row[cells.rows]] = component.values
        return replace(component, name=field, values=dense)

    def _get_rejection_reason(self, field: str, parsed: dict[Name, Component]) -> str | None:
        """Return why `field` is no choice. Record it as sparse if its empty cells may be one."""
        rows = self.keys.layout.rows
        filled_counts = np.array([component.present.sum() for component in parsed.values()])
        row_counts = np.array(
            [
                self.step_count if (indices := rows[agent]) is None else len(indices)
                for agent in parsed
            ]
        )
        is_constant = not any(map(is_varying, parsed.values()))
        is_sparse = np.all(filled_counts < 0.05 * row_counts)
        if not is_constant and self._merge_if_shared(parsed):
            return roles.CONTEXT
        if not (is_constant or is_sparse):
            return None
        if np.any(np.minimum(filled_counts, row_counts - filled_counts) >= _MIN_EVENT_COUNT):
            self.sparse_fields.add(field)
            return None
        return "ignored: constant" if is_constant else "ignored: nearly empty"

    def _merge_if_shared(self, parsed: dict[Name, Component]) -> Component | None:
        if len(parsed) != len(self.keys.layout.rows):
            return None
        return merge_shared_component(parsed.values())

    def _store_field(self, field: str, role: str, parsed: dict[Name, Component]) -> None:
        agent_columns = self.keys.layout.fields[field]
        is_per_agent = any(
            field == entry[0]
            for agent_schema in self.schema.get("agents", ())
            for entry in agent_schema["parts"]
        )
        if (
            role == roles.STATE
            and not is_per_agent
            and (shared_state := self._merge_if_shared(parsed))
        ):
            self.shared_state.append(
                self._finalize_component(field, next(iter(parsed)), shared_state)
            )
            self._add_note(
                agent_columns, f"state of all agents ({describe_component(self.shared_state[-1])})"
            )
            return
        for agent, component in parsed.items():
            note = role
            if role in (roles.COMPONENT, roles.STATE, roles.OUTCOME):
                component = self._finalize_component(field, agent, component)
                note = f"{role} ({describe_component(component)})"
            elif role == roles.REWARD and self.options.cumulative:
                note = "reward, as a running total"
            self.series_by_role[role, agent].append(component)
            self.notes[agent_columns[agent]].add(note)

    def _finalize_component(self, field: str, agent: Name, raw: Component) -> Component:
        declaration = self.roles.declarations.get((field, agent), Declaration())
        if declaration is self.schema_fields.get((field, agent)) and declaration.levels is not None:
            edited = recode_levels(raw, declaration.levels, "nominal") is None
            declaration = Declaration() if edited else declaration
        raw = replace(raw, name=field.removeprefix(STATE_PREFIX))
        return finalize_component(raw, self.keys.layout.fields[field][agent], declaration)

    def format_notes(self) -> dict[str, str]:
        notes = {
            column: "; ".join(sorted(self.notes[column])) or "ignored" for column in self.table
        }
        return notes | self.keys.notes

    def replace_notes(self, field: str, agents: Iterable[Name], note: str) -> None:
        agent_columns = self.keys.layout.fields[field]
        self.notes |= {agent_columns[agent]: {note} for agent in agents if agent in agent_columns}
