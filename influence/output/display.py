"""Text and HTML representations of a graph, for the REPL, notebooks and the command line."""

import math
import statistics
import textwrap
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from html import escape
from itertools import zip_longest
from typing import Any, NamedTuple

from influence.estimates import EdgeEffect
from influence.graph import Edge, InfluenceGraph, Interaction
from influence.intervals import Interval

_MAX_DISPLAYED_ROWS = 30
_LINE_WIDTH = 100
_MIN_CELL_WIDTH = 24
_ROUNDING_ERROR = 1e-6  # of an average over noise-free rewards
COUPLED_NOTE = "coupled: the source moves with another agent, which may be the real cause"
EFFECT_NOTE = "effect: the change in reward at one level against the first, with its 95% interval"
_KIND_NOTES = {
    "conditional": "conditional (its average is shown)",
    "spread": "spread only",
}


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: list[list[str]]


def format_summary(graph: InfluenceGraph) -> str:
    edges = f"{len(graph.edges)} edge{'s' * (len(graph.edges) != 1)}"
    return f"{edges} among {len(graph.agents)} agents, {len(graph.undecided)} undecided"


def _format_number(value: float | None) -> str:
    return "" if value is None else f"{value:.3g}"


def format_bounds(graph: InfluenceGraph) -> str:
    """Return a line on the pairs without an edge, or an empty string if there are none."""
    bounds, pair_count = graph.estimates.sample_bounds() if graph.estimates else ({}, 0)
    values = [bound for sources in bounds.values() for bound in sources.values()]
    finite = [bound for bound in values if math.isfinite(bound)]
    if not values:
        return ""
    line = f"{pair_count:,} pair{'s' * (pair_count > 1)} without an edge"
    line += f", in a sample of {len(values):,}" * (len(values) < pair_count)
    if not finite:
        return f"{line}: too little data to rule out an influence of any strength"
    line += (
        f": strength at most {max(finite):.2g} (95% bounds, median {statistics.median(finite):.2g})"
    )
    unbounded_count = len(values) - len(finite)
    return line + f", except {unbounded_count:,} with too little data" * bool(unbounded_count)


def format_interval(interval: Interval, decimals: int) -> str:
    """Return a mean with its interval, whose bounds get enough decimals to differ."""
    value, low, high = interval
    if math.isnan(low):
        return "-" if math.isnan(value) else f"{value:z.{decimals}f}"
    if math.isclose(low, high):
        # Equal samples give no estimate of the variance, so they support no interval.
        return f"{value:z.{decimals}f} (no variation)"
    while round(low, decimals) == round(high, decimals) or not round(high - low, decimals):
        decimals += 1
    return f"{interval:z.{decimals}f}"


def format_level(level: Any) -> str:
    return f"{level:.4g}" if isinstance(level, float) else str(level)


def format_effect(effect: EdgeEffect | None) -> str:
    """Return the signed effect of the clearest level, with its interval."""
    if effect is None or (clearest := effect.clearest_level) is None:
        return ""
    level, value, low, high = clearest
    # Two digits of the interval's width, but at most four of the effect.
    digits = max(0, 1 - math.floor(math.log10(max(high - low, abs(value) / 100, 1e-9))))
    comparison = f"{format_level(level)} vs {format_level(effect.levels[0].level)}"
    if effect.kind == "conditional" and low <= 0 <= high < _ROUNDING_ERROR:
        return f"{comparison}: 0"
    text = f"{comparison}: {value:+z.{digits}f}"
    if round(low, digits) == round(high, digits):  # the reward has no noise
        return text
    return f"{text} [{low:z.{digits}f}, {high:z.{digits}f}]"


def format_lag(edge: Edge) -> str:
    return str(edge.lag) if edge.lag_end is None else f"{edge.lag} to {edge.lag_end}"


def list_edge_notes(edge: Edge, effect: EdgeEffect | None = None) -> list[str]:
    """Return a phrase for each optional field that `edge` sets, and for an unusual effect."""
    kind = effect.kind if effect else ""
    notes = {
        "coupled": edge.coupled,
        f"via {edge.via}": edge.via,
        f"depends on {edge.moderator}": edge.moderator,
        f"when {edge.relation}": edge.relation,
        _KIND_NOTES.get(kind, ""): kind == "spread" or (kind in _KIND_NOTES and not edge.moderator),
    }
    return [note for note, value in notes.items() if value]


def _has_team_reward(graph: InfluenceGraph) -> bool:
    return graph.estimates is not None and graph.estimates.has_team_reward()


def _drop_column(table: Table, name: str) -> Table:
    index = table.header.index(name)
    header, *rows = ([*row[:index], *row[index + 1 :]] for row in (table.header, *table.rows))
    return Table(table.title, header, rows)


def build_edge_table(graph: InfluenceGraph, max_effects: int | None = None) -> Table:
    """Build a row per edge. Only the effects of the first `max_effects` are estimated."""
    effects = graph.get_edge_effects(graph.edges[:max_effects])
    rows = [
        [
            *map(str, (edge.source, edge.component, edge.target, format_lag(edge))),
            _format_number(edge.strength),
            _format_number(edge.p_value),
            ", ".join(filter(None, [format_effect(effect), *list_edge_notes(edge, effect)])),
        ]
        for edge, effect in zip_longest(graph.edges, effects)
    ]
    response_name = "outcome" if graph.settings.get("outcome") else "reward"
    subject = f"The source's component influences the target's {response_name}"
    notes = [EFFECT_NOTE] * any(effects) + [COUPLED_NOTE] * any(
        edge.coupled for edge in graph.edges
    )
    return Table(
        f"{subject}, lag steps later" + f" ({'; '.join(notes)})" * bool(notes),
        ("source", "component", "target", "lag", "strength", "p_value", "effect" * any(effects)),
        rows,
    )


def _list_best_supported[T: (Edge, Interaction)](
    records: Sequence[T], get_key: Callable[[T], Hashable]
) -> list[T]:
    """Keep the record with the smallest p-value for each key."""
    best: dict[Hashable, T] = {}
    for record in sorted(records, key=lambda record: record.p_value or 0):
        best.setdefault(get_key(record), record)
    return list(best.values())


def build_contribution_table(graph: InfluenceGraph, max_effects: int | None = None) -> Table:
    """Build a row per component, for a team reward, where every target has the same edges."""
    edges = _list_best_supported(graph.edges, lambda edge: (edge.source, edge.component))
    ranks = {name: rank for rank, name in enumerate(graph.agents)}
    edges.sort(key=lambda edge: ranks[edge.source])
    table = _drop_column(
        build_edge_table(replace(graph, edges=tuple(edges)), max_effects), "target"
    )
    return table._replace(title=table.title.replace("the target's", "the team's shared", 1))


def build_interaction_table(graph: InfluenceGraph) -> Table:
    interactions: Sequence[Interaction] = graph.interactions
    if is_team := _has_team_reward(graph):
        interactions = _list_best_supported(interactions, lambda entry: frozenset(entry.sources))
    rows = [
        [
            *map(str, (*interaction.sources, interaction.target)),
            _format_number(interaction.strength),
            _format_number(interaction.p_value),
        ]
        for interaction in interactions
    ]
    title = "Coordination graph" if is_team else "Interactions"
    table = Table(
        f"{title}: the effect of one source depends on the other's configuration",
        ("source", "with", "target", "strength", "p_value"),
        rows,
    )
    return _drop_column(table, "target") if is_team else table


def build_undecided_table(graph: InfluenceGraph) -> Table:
    rows = [
        [
            *("all" if name is None else str(name) for name in (entry.source, entry.target)),
            entry.kind,
            entry.reason,
        ]
        for entry in graph.undecided
    ]
    return Table("Undecided", ("source", "target", "kind", "reason"), rows)


def build_column_table(columns: dict[str, str]) -> Table:
    by_role = defaultdict(list)
    for column, role in columns.items():
        by_role[role].append(column)
    rows = [
        [", ".join(names[:8]) + (f" and {len(names) - 8} more" if names[8:] else ""), role]
        for role, names in by_role.items()
    ]
    return Table("How the columns were read", ("columns", "read as"), rows)


def build_tables(graph: InfluenceGraph, max_effects: int | None = None) -> list[Table]:
    """Return the column, edge, interaction and undecided tables, omitting those without rows."""
    build_edges = build_contribution_table if _has_team_reward(graph) else build_edge_table
    tables = (
        build_column_table(graph.columns),
        build_edges(graph, max_effects),
        build_interaction_table(graph),
        build_undecided_table(graph),
    )
    return [table for table in tables if table.rows]


def _format_truncation_note(table: Table) -> str:
    hidden_count = len(table.rows) - _MAX_DISPLAYED_ROWS
    return f"and {hidden_count} more: see to_frame() and to_dict()" if hidden_count > 0 else ""


def _wrap_row(cells: Sequence[str], widths: Sequence[int]) -> list[str]:
    """Align `cells`, and continue the last one on further lines if it exceeds `_LINE_WIDTH`."""
    prefix = "  " + "".join(
        f"{cell:{width}}  " for cell, width in zip(cells[:-1], widths, strict=False)
    )
    width = max(_LINE_WIDTH - len(prefix), _MIN_CELL_WIDTH)
    first, *others = textwrap.wrap(cells[-1], width, break_long_words=False) or [""]
    return [(prefix + first).rstrip(), *(" " * len(prefix) + line for line in others)]


def format_text(graph: InfluenceGraph) -> str:
    tables = build_tables(graph, _MAX_DISPLAYED_ROWS)  # first: the bounds reuse their regressions
    lines = [f"InfluenceGraph: {format_summary(graph)}"]
    lines += format_bounds(graph).replace(", except", ",\nexcept").splitlines()
    for table in tables:
        rows = [
            [cell if cell.isprintable() else repr(cell) for cell in row]
            for row in (table.header, *table.rows[:_MAX_DISPLAYED_ROWS])
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines += ["", *textwrap.wrap(table.title, _LINE_WIDTH)]
        lines += [line for row in rows for line in _wrap_row(row, widths)]
        lines += filter(None, [_format_truncation_note(table)])
    return "\n".join(lines)


def format_html(graph: InfluenceGraph) -> str:
    def format_row(tag: str, cells: Sequence[str]) -> str:
        styled = (f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in cells)
        return f"<tr>{''.join(styled)}</tr>"

    fragments = [f"<p><b>{format_summary(graph)}</b><br>{format_bounds(graph)}</p>"]
    for table in build_tables(graph, _MAX_DISPLAYED_ROWS):
        body = "".join(format_row("td", cells) for cells in table.rows[:_MAX_DISPLAYED_ROWS])
        fragments.append(
            f"<p>{escape(table.title)}</p><table><thead>{format_row('th', table.header)}</thead>"
            f"<tbody>{body}</tbody></table>{_format_truncation_note(table)}"
        )
    # These classes stop MathJax from parsing dollar signs in names.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(fragments)}</div>'
