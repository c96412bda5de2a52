"""The edges that a page shows: their descriptions, their charts and their table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from influence.effects.strata import Split, split_effects
from influence.estimates import EdgeEffect
from influence.explorer.page import Page
from influence.graph import Edge, InfluenceGraph
from influence.output import display

type EdgeStatus = Literal["detected", "earlier", "given", "missed"]

DIRECTION_LABELS = {
    "positive": "raises",
    "negative": "lowers",
    "mixed": "raises or lowers",
    "conditional": "conditional",
    "spread": "spread only",
    "unclear": "unclear",
}
MIN_P_VALUE = 1e-300  # smaller values underflow to 0
MAX_SPLIT_EDGES = 40  # each split is a further regression


@dataclass(frozen=True)
class EdgeView:
    """An edge as a page shows it.

    Attributes:
        effect: The adjusted effect over all steps, if there is an estimate.
        split: The effect in the situations where it is largest, if it depends on the situation.
        status: "detected" for an edge of the graph. A run also has edges that only an "earlier"
            round detected, edges that were "given" to a learner, and true ones that were "missed".
        details: Further lines for the edge's card, by label.
    """

    edge: Edge
    effect: EdgeEffect | None = None
    split: Split | None = None
    status: EdgeStatus = "detected"
    details: Mapping[str, Any] = field(default_factory=dict)

    @property
    def direction(self) -> str:
        """The effect's direction. A varying effect has its average's sign if no stratum opposes."""
        if self.effect is None:
            return "unclear"
        if self.effect.kind == "conditional" and self.split and self.split.effects:
            effects = (self.effect, *self.split.effects)
            levels = tuple(level for effect in effects for level in effect.levels)
            signs = {EdgeEffect(rows, "mean").direction for rows in (self.effect.levels, levels)}
            if signs in ({"positive"}, {"negative"}):
                return signs.pop()
        return self.effect.direction

    @property
    def effect_text(self) -> str:
        text = display.format_effect(self.effect)
        return text + " on average" * bool(
            text and self.effect and self.effect.kind == "conditional"
        )

    @property
    def notes(self) -> str:
        return ", ".join(display.list_edge_notes(self.edge))

    def to_record(self, agent_indices: Mapping[Any, int]) -> dict[str, Any]:
        """Return the fields that details.js and network.js read."""
        edge = self.edge
        return {
            "source": agent_indices[edge.source],
            "component": edge.component,
            "target": agent_indices[edge.target],
            "lag": display.format_lag(edge),
            "strength": edge.strength,
            "status": self.status,
            "direction": self.direction,
            "effect": self.effect_text,
            "notes": self.notes,
            "details": {key: value for key, value in self.details.items() if value != ""},
            "curves": [
                [
                    label,
                    [[display.format_level(level), *values] for level, *values in effect.levels],
                ]
                for label, effect in self._list_curves()
            ],
        }

    def _list_curves(self) -> Iterator[tuple[str, EdgeEffect]]:
        if self.effect:
            yield "all steps", self.effect
        if split := self.split:
            for effect in split.effects:
                values = split.list_values(effect)
                text = ", ".join(f"{name} {display.format_level(value)}" for name, value in values)
                yield f"{split.owner} at {text}", effect


def build_edge_views(graph: InfluenceGraph, edges: Sequence[Edge]) -> list[EdgeView]:
    """Return a view of each of `edges`, strongest first, with the estimates of `graph`."""
    edges = sorted(edges, key=lambda edge: -(edge.strength or 0))
    effects = dict(zip(edges, graph.get_edge_effects(edges), strict=True))
    conditional = [
        edge
        for edge, effect in effects.items()
        if effect and (edge.moderator or effect.kind == "conditional")
    ][:MAX_SPLIT_EDGES]
    splits = split_effects(graph, conditional)
    return [EdgeView(edge, effect, splits.get(edge)) for edge, effect in effects.items()]


def describe_effect(view: EdgeView, response: str) -> str:
    """Return a clause such as "a's valve lowers b's reward"."""
    edge, response = view.edge, f"{view.edge.target}'s {response}"
    predicate = {
        "positive": f"raises {response}",
        "negative": f"lowers {response}",
        "conditional": f"changes {response}, depending on {edge.moderator or 'the situation'}",
        "spread": f"changes the spread of {response}",
    }.get(view.direction, f"changes {response}")
    delay = f" at lag {display.format_lag(edge)}" * bool(edge.lag or edge.lag_end)
    has_mean_effect = view.direction in ("positive", "negative", "mixed")
    size = f" ({view.effect_text})" * has_mean_effect
    return f"{edge.source}'s {edge.component} {predicate}{delay}{size}"


def add_edge_table(page: Page, title: str, views: Sequence[EdgeView]) -> None:
    """Append a row per edge, without the columns that are empty in all rows."""
    records = [
        {
            "source": str(view.edge.source),
            "component": view.edge.component,
            "target": str(view.edge.target),
            "direction": DIRECTION_LABELS[view.direction] if view.effect else "",
            "effect [95% interval]": view.effect_text,
            "strength": view.edge.strength,
            "lag": display.format_lag(view.edge),
            "p-value": None if view.edge.p_value is None else max(view.edge.p_value, MIN_P_VALUE),
            "notes": view.notes,
        }
        for view in views
    ]
    header = [key for key in records[0] if any(row[key] not in (None, "") for row in records)]
    rows = ([record[key] for key in header] for record in records)
    page.add_table(title, header, rows, ("source", "target"))
