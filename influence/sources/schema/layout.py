"""Locate each agent's cells: its rows in a long table, or its columns in a wide table."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from influence.log import Name
from influence.sources import limits
from influence.sources.options import (
    Columns,
    get_conventional_names,
    match_columns,
    resolve_columns,
    split_element,
    split_names,
)
from influence.sources.parsing.cells import (
    Cells,
    cast_to_floats,
    convert_names,
    get_natural_sort_key,
)
from influence.sources.parsing.tables import Table, is_text
from influence.sources.schema.totals import AgentColumns, find_totals

STATE_PREFIX = "state."

_SUMMARY = re.compile(
    r"(?<![a-z])(total|sum|mean|avg|average|median|min|max|std|team|joint|all|global|cum|"
    r"cumulative|episode)(?![a-z\d])",
    re.IGNORECASE,
)
_QUALIFIER = re.compile(
    "last|prev|previous|next|best|optimal|greedy|random|opponent|other|n|num", re.IGNORECASE
)
_ENVIRONMENT = re.compile("env|environment|world|model|context|global|info", re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """`fields` maps a field (`pan`) to each agent's column; `rows` to its rows (None for all)."""

    rows: dict[Name, NDArray[np.integer[Any]] | None]
    fields: dict[str, dict[Name, str]]
    shared_columns: Collection[str] = ()

    def select_fields(self, role: str, requested: Columns) -> set[tuple[str, Name]]:
        """Return the (field, agent) pairs for `requested` fields (`pan`) or columns (`a.pan`)."""
        selected = set()
        for item in split_names(requested):
            valid_names = {
                *self.fields,
                *(
                    column
                    for agent_columns in self.fields.values()
                    for column in agent_columns.values()
                ),
            }
            matches = set(
                match_columns(item, self.fields)
                or resolve_columns(role, [item], sorted(valid_names))
            )
            for field, agent_columns in self.fields.items():
                selected |= {
                    (field, agent)
                    for agent, column in agent_columns.items()
                    if {field, column} & matches
                }
        return selected

    def iter_cells(
        self, agent_columns: dict[Name, str], table: dict[str, pa.Array]
    ) -> Iterator[tuple[Name, Cells]]:
        """Yield each agent's cells separately, since a column's type may differ by agent."""
        prepared: dict[str, pa.Array] = {}
        for agent, column in agent_columns.items():
            if column not in prepared:
                prepared = {column: _combine_chunks(table[column])}
            rows = self.rows[agent]
            values = prepared[column] if rows is None else prepared[column].take(rows)
            yield agent, Cells(column, values, rows)


def _combine_chunks(cells: pa.Array) -> pa.Array:
    """Return one contiguous array. Text with `NA` stays text, since `NA` may be a label."""
    numbers = cast_to_floats(cells)
    if numbers is not None and not (is_text(cells) and np.isnan(numbers).sum() > cells.null_count):
        return pa.array(numbers)
    if cells.type == pa.string():
        cells = cells.cast(pa.large_string())
    return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells


def build_long_layout(
    columns: Collection[str], agent_indices: NDArray[np.integer[Any]], agents: list[Name]
) -> Layout:
    """Group rows by `agent_indices`. The index `len(agents)` marks a row without an agent."""
    order = np.argsort(agent_indices.astype(np.int16), kind="stable").astype(np.int32)
    rows = np.split(order, np.cumsum(np.bincount(agent_indices)))[: len(agents)]
    fields = {column: dict.fromkeys(agents, column) for column in columns}
    return Layout(dict(zip(agents, rows, strict=True)), fields)


def has_agent_rewards(columns: Collection[str], reward: str | None) -> bool:
    """Return whether several agents have a reward column and none is shared, as in a wide table."""
    rewards = [reward] if reward else get_conventional_names("reward")
    parsed_names = _split_column_names(columns, _infer_name_patterns(columns, rewards))
    agents = {agent for agent, field in parsed_names.values() if match_columns(field, rewards)}
    return len(agents) > 1 and not any(match_columns(column, rewards[:1]) for column in columns)


def infer_wide_layout(
    columns: Table, reward: str | None, shared: Collection[str], *, has_step: bool
) -> Layout | None:
    """Infer agents from names like `cam1.pan` or `pan_cam1`. Return None for fewer than two."""
    # Columns that name no agent belong to all agents. So does `wind.speed`, if it is in `shared`
    # and no other column names `wind`.
    rewards = [reward] if reward else get_conventional_names("reward")
    # Without a step column, no duplicate check reveals that `action[0]` is from a long table.
    anchor_fields = [*rewards, *("action", "actions") * has_step]
    parsed_names = _split_column_names(columns, _infer_name_patterns(columns, anchor_fields))
    if non_agents := _find_non_agents(columns, parsed_names, rewards):
        agent_column_names = [
            column for column in columns if parsed_names.get(column, ("",))[0] not in non_agents
        ]
        parsed_names = _split_column_names(
            columns, _infer_name_patterns(agent_column_names, anchor_fields)
        )
        parsed_names = {
            column: parsed_name
            for column, parsed_name in parsed_names.items()
            if parsed_name[0] not in non_agents
        }
    texts = list({agent for column, (agent, _) in parsed_names.items() if column not in shared})
    if len(texts) < 2:
        return None
    names = dict(zip(texts, convert_names(texts), strict=True))
    limits.check_agents(len(names))
    agents = sorted(names.values(), key=get_natural_sort_key)
    fields: dict[str, dict[Name, str]] = {}
    shared_columns = []
    for column in columns:
        agent, field = parsed_names.get(column, ("", column))
        if agent in names:
            fields.setdefault(field, {})[names[agent]] = column
        else:
            shared_columns.append(column)
    shared_columns = [column for column in shared_columns if column not in fields]
    fields |= {column: dict.fromkeys(agents, column) for column in shared_columns}
    return Layout(dict.fromkeys(agents), fields, shared_columns)


def _find_non_agents(
    table: Table, parsed_names: dict[str, tuple[str, str]], rewards: list[str]
) -> set[str]:
    """Return the names of the environment (`env.temperature`) and of totals (`system_reward`)."""
    columns: AgentColumns = defaultdict(dict)
    reward_fields = {}
    for column, (agent, field) in parsed_names.items():
        columns[agent][field] = column
        if field.casefold() in map(str.casefold, rewards):
            reward_fields[agent] = field
    environments = set(filter(_ENVIRONMENT.fullmatch, columns.keys() - reward_fields))
    summary_names = set(filter(_SUMMARY.search, reward_fields))
    return environments | find_totals(table, columns, reward_fields, summary_names)


def _split_column_names(
    columns: Collection[str], patterns: list[re.Pattern[str]]
) -> dict[str, tuple[str, str]]:
    """Map each column that matches one of `patterns` to its (agent, field)."""
    parsed_names: dict[str, tuple[str, str]] = {}
    for column in columns:
        for stem, element in (split_element(column), (column, "")):
            match = next(filter(None, (pattern.fullmatch(stem) for pattern in patterns)), None)
            if match and not column.startswith(STATE_PREFIX):
                parsed_names.setdefault(column, (match["agent"], match["field"] + element))
    return parsed_names


def _iter_name_templates() -> Iterator[tuple[str, str]]:
    """Yield templates that join an agent {0} and a field {1}, each with an agent name pattern."""
    yield from ((r"{1} ?\({0}\)", ".+"), (r"{1}\[{0}\]", ".+"))
    for separator in map(re.escape, "._/: -"):
        yield from (("{0}" + separator + "{1}", ".+"), ("{1}" + separator + "{0}", ".+"))
    yield from (("{1}{0}", r"\d+|[A-Z]\w*"), ("{0}(?=[A-Z]){1}", ".+"))


def _infer_name_patterns(
    columns: Collection[str], anchor_fields: list[str]
) -> list[re.Pattern[str]]:
    """Infer patterns that split names into agent and field, from the first matching anchor."""

    def compile_pattern(template: str, agent: str, field: str = ".+?") -> re.Pattern[str]:
        return re.compile(template.format(f"(?P<agent>{agent})", f"(?P<field>{field})"), re.DOTALL)

    for field, (template, name) in product(anchor_fields, _iter_name_templates()):
        probe = compile_pattern(template, name, f"(?i:{re.escape(field)})")
        agents = [match["agent"] for match in map(probe.fullmatch, columns) if match]
        if len(agents) >= 2:
            action_matches = map(
                compile_pattern(template, name, "(?i:actions?)").fullmatch, columns
            )
            agent_pattern = _build_alternation(
                [
                    *agents,
                    *_filter_action_only_agents(
                        [match["agent"] for match in action_matches if match], agents
                    ),
                ]
            )
            # Only a dot reliably marks an agent that has no reward or action column.
            return [
                compile_pattern(template, agent_pattern),
                *([compile_pattern(template, ".+")] if r"\." in template else []),
            ]
    return [compile_pattern(r"{0}\.{1}", ".+")]


def _build_alternation(names: Collection[str]) -> str:
    return "|".join(map(re.escape, sorted(names, key=len, reverse=True)))


def _filter_action_only_agents(names: list[str], agents: Collection[str]) -> list[str]:
    """Keep agent names (`gov_action`), not qualifiers (`joint_action`, `cam1_last_action`)."""
    agent_pattern = re.compile(rf"(?<![^\W_])(?:{_build_alternation(agents)})(?![a-z\d])")
    return [
        name
        for name in names
        if not (agent_pattern.search(name) or _SUMMARY.search(name))
        and not any(map(_QUALIFIER.fullmatch, re.split(r"[._/: -]", name)))
    ]
