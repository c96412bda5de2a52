"""Assign a role to each of an agent's columns, from the user's options and the column names."""

import re
from dataclasses import dataclass
from typing import Any, get_args

import pyarrow as pa

from influence.errors import InputError
from influence.log import Kind, Name
from influence.sources.options import (
    ReadOptions,
    is_conventional_name,
    make_missing_role_error,
    match_columns,
    resolve_single_column,
    split_names,
)
from influence.sources.parsing.components import Declaration
from influence.sources.parsing.tables import UNNAMED, is_text
from influence.sources.schema.keys import Table, is_row_index
from influence.sources.schema.layout import STATE_PREFIX, Layout
from influence.sources.schema.probabilities import find_probability_fields, has_probability_name

FieldKey = tuple[str, Name]

# All roles except `ignored: reason`. A candidate becomes a component if its values qualify.
REWARD, COMPONENT, CANDIDATE = "reward", "component", "candidate"
STATE, PROBABILITY, EXPLORED, TERMINATION = "state", "probability", "explored", "end of an episode"
OUTCOME = "outcome"
CONTEXT = "context: equal for all agents in each step, so edges are checked against it"
SHARED_RESULT = "ignored: equal for all agents, and named like a result"
UNLISTED = "ignored: not in --config"
_DEFAULT_STATE = "state, unless the user lists the columns"

# A hint only: such a column is still tested as a source, unless the data show it to be a result.
_RESULT_LIKE = re.compile(
    r"reward|payoff|(?<![a-z])(return|score|wealth|profit|income|earning|revenue|fitness|regret|won"
    r"|winner|rank|result|q?value|error|loss|advantage|epsilon|next|prev|previous|last|opponent|opp"
    r"|other|partner|neighbou?r)s?(?![a-z])",
    re.IGNORECASE,
)
_OBSERVATION = re.compile(r"obs(ervations?)?([._ \[].+|\d+)?|state(_?\d+|\[\d+\])?", re.IGNORECASE)


@dataclass(frozen=True)
class Roles:
    """The role and the declared metadata of each (field, agent) pair."""

    by_field: dict[FieldKey, str]
    declarations: dict[FieldKey, Declaration]
    inferred_states: set[str]


def read_declarations(schema: dict[str, Any]) -> dict[FieldKey, Declaration]:
    """Return the component and state metadata that `Log.to_frame` stored in `schema`."""
    return {
        (column, agent["name"]): Declaration(kind, levels, bounds and tuple(bounds), levels is None)
        for agent in schema.get("agents", ())
        for column, kind, levels, bounds in (*agent["parts"], *schema["shared"])
    }


def assign_roles(
    table: Table, layout: Layout, options: ReadOptions, schema_fields: dict[FieldKey, Declaration]
) -> Roles:
    explicit_roles = {
        **dict.fromkeys(layout.select_fields("config", options.config), COMPONENT),
        **dict.fromkeys(layout.select_fields("state", options.state), STATE),
        **dict.fromkeys(layout.select_fields("outcome", options.outcome), OUTCOME),
        **dict.fromkeys(layout.select_fields("probabilities", options.probabilities), PROBABILITY),
        **dict.fromkeys(
            layout.select_fields("ignore", options.ignore), "ignored: named in --ignore"
        ),
    }
    assigned = {name for name, _ in (*explicit_roles, *schema_fields)}
    unassigned = [name for name in layout.fields if name not in assigned]
    reward = resolve_single_column(
        "reward", options.reward, unassigned if options.reward is None else layout.fields
    )
    if (
        reward is None
        and not {STATE, OUTCOME} & set(explicit_roles.values())
        and not _has_state(layout)
    ):
        raise make_missing_role_error("reward", layout.fields, ", or other targets with --outcome")
    probabilities = find_probability_fields(unassigned) if options.probabilities is None else []
    kinds = _parse_kind_options(table, layout, options)
    declarations = schema_fields | kinds
    roles, inferred_states = {}, set()
    for name, agent_columns in layout.fields.items():
        inferred_role = PROBABILITY if name in probabilities else _infer_role(name, table, layout)
        for agent in agent_columns:
            role = (
                COMPONENT
                if inferred_role != STATE and (name, agent) in declarations
                else inferred_role
            )
            if inferred_role == _DEFAULT_STATE and (name, agent) not in schema_fields:
                is_unspecified = options.config is None and options.state is None
                role = STATE if is_unspecified else "ignored: not in --state"
                inferred_states |= {name} if is_unspecified else set()
            if role in (COMPONENT, CANDIDATE) and options.config is not None:
                role = UNLISTED
            roles[name, agent] = (
                REWARD if name == reward else explicit_roles.get((name, agent), role)
            )
    return Roles(roles, _find_ordered_categoricals(table, layout) | declarations, inferred_states)


def _has_state(layout: Layout) -> bool:
    return any(name.startswith(STATE_PREFIX) for name in layout.fields)


def _has_reward_and_action(layout: Layout) -> bool:
    return all(
        any(is_conventional_name(role, name) for name in layout.fields)
        for role in ("reward", "action")
    )


def _infer_role(name: str, table: Table, layout: Layout) -> str:
    cells = table[next(iter(layout.fields[name].values()))]
    if name.startswith(STATE_PREFIX):
        return STATE
    if is_conventional_name("termination", name.removesuffix("s")):
        return TERMINATION
    if name.casefold() == EXPLORED:
        return EXPLORED
    if name.startswith(UNNAMED) or is_conventional_name("index", name):
        return "ignored: an index"
    if is_conventional_name("action", name) and name not in layout.shared_columns:
        return COMPONENT
    if (
        is_conventional_name("timestamp", name)
        or pa.types.is_temporal(cells.type)
        or _has_timestamps(cells)
    ):
        return "ignored: another timestamp"
    if is_conventional_name("agent", name):
        return "ignored: another name of the agent"
    if _OBSERVATION.fullmatch(name) and _has_reward_and_action(layout):
        return _DEFAULT_STATE
    if _has_unique_texts(cells):
        return "ignored: a different text in every row"
    if name in table and is_row_index(cells):
        return "ignored: an index"
    if name in layout.shared_columns:
        return SHARED_RESULT if has_result_name(name) else CONTEXT
    return CANDIDATE


def has_result_name(name: str) -> bool:
    """Return whether `name` suggests a result, a learner's diagnostic or a copy."""
    return bool(
        is_conventional_name("reward", name)
        or _RESULT_LIKE.search(name)
        or has_probability_name(name)
    )


def _has_timestamps(cells: pa.Array) -> bool:
    return bool(re.match(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d", str(cells[0].as_py())))


def _has_unique_texts(cells: pa.Array) -> bool:
    sample = cells[:2000].drop_null().to_pylist() if is_text(cells) else []
    distinct_texts = {text for text in sample if re.search(r"[^\W\deE]", text)}
    return len(distinct_texts) == len(sample) > 20


def _parse_kind_options(
    table: Table, layout: Layout, options: ReadOptions
) -> dict[FieldKey, Declaration]:
    kinds: dict[FieldKey, Declaration] = {}
    for kind in get_args(Kind):
        for item in split_names(getattr(options, kind)):
            name, _, order = item.partition("=")
            if match_columns(name, table) and not any(
                match_columns(name, agent_columns.values())
                for agent_columns in layout.fields.values()
            ):
                continue  # a key column, whose values are read literally
            for field_key in layout.select_fields(kind, [name]):
                if field_key in kinds:
                    raise InputError(f"{name!r} is both --{kinds[field_key].kind} and --{kind}.")
                kinds[field_key] = _parse_declaration(kind, order.split(":") if order else [])
    return kinds


def _parse_declaration(kind: Kind, order: list[str]) -> Declaration:
    try:
        low, high = map(float, order)
    except ValueError:
        return Declaration(kind, order or None)
    if not low < high:
        raise InputError(f"The range {':'.join(order)} is empty. Give the lower end first.")
    return Declaration(kind, bounds=(low, high))


def _find_ordered_categoricals(table: Table, layout: Layout) -> dict[FieldKey, Declaration]:
    """Return declarations for the ordered categorical columns of pandas and Parquet."""
    orders = {
        column: cells.combine_chunks().dictionary.to_pylist()
        for column, cells in table.items()
        if pa.types.is_dictionary(cells.type) and cells.type.ordered
    }
    return {
        (name, agent): Declaration("ordered", orders[column])
        for name, agent_columns in layout.fields.items()
        for agent, column in agent_columns.items()
        if column in orders
    }
