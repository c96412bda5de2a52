"""The effects and bounds of a graph, as records that a saved graph stores."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, Literal, NamedTuple, Self

from influence.errors import InputError
from influence.log import Name

type EdgeKey = tuple[Name, str, Name]  # source, component and target
type Bounds = Mapping[Name, Mapping[Name, float]]  # by target, then by source
type EffectKind = Literal["mean", "conditional", "spread", "unclear"]

SUMMARY_COLUMNS = ("direction", "level", "baseline", "effect", "effect_low", "effect_high")


class LevelEffect(NamedTuple):
    """The effect of `level` against the first level, and its 95% interval; NaN if unknown."""

    level: Any
    effect: float
    effect_low: float
    effect_high: float

    def to_dict(self) -> dict[str, Any]:
        return {"level": self.level} | {
            name: None if math.isnan(value) else value
            for name, value in zip(self._fields[1:], self[1:], strict=True)
        }


class EdgeEffect(NamedTuple):
    """The effects of one edge's levels, in all steps or in one `stratum`."""

    levels: tuple[LevelEffect, ...]
    kind: EffectKind
    stratum: Any = None

    @property
    def clearest_level(self) -> LevelEffect | None:
        """The level whose interval lies furthest from 0."""
        known = (level for level in self.levels[1:] if not math.isnan(level.effect))
        return max(known, key=lambda level: max(level.effect_low, -level.effect_high), default=None)

    @property
    def direction(self) -> str:
        """The sign of an effect on the mean (positive, negative or mixed), or else `kind`."""
        is_positive = any(level.effect_low > 0 for level in self.levels)
        is_negative = any(level.effect_high < 0 for level in self.levels)
        if self.kind != "mean":
            return self.kind
        return "mixed" if is_positive == is_negative else "positive" if is_positive else "negative"

    def summarise_levels(self) -> dict[str, Any]:
        """Return the `SUMMARY_COLUMNS`, which describe the clearest level."""
        summary = dict.fromkeys(SUMMARY_COLUMNS) | {"direction": self.direction}
        if level := self.clearest_level:
            summary |= level.to_dict() | {"baseline": self.levels[0].level}
        return summary


class Estimates:
    """Stored estimates. `influence.effects` has a subclass that computes them from the log."""

    def __init__(
        self,
        effects: dict[EdgeKey, list[EdgeEffect]] | None = None,
        bounds: Bounds | None = None,
        *,
        team_reward: bool = False,
    ) -> None:
        self.effects, self.bounds, self._team_reward = effects or {}, bounds, team_reward

    def has_team_reward(self) -> bool:
        """Return whether all agents receive the same reward."""
        return self._team_reward

    def get_effects(
        self, keys: Collection[EdgeKey], by: str | None = None
    ) -> Mapping[EdgeKey, list[EdgeEffect]]:
        """Return an effect per stratum for the edges `keys`, and possibly for others."""
        if by is not None:
            raise InputError(
                f"by={by!r} needs the log, which a saved graph does not contain. "
                "Call influence.effects.attach_log(graph, log) and use its result."
            )
        return self.effects

    def get_bounds(self) -> Bounds:
        return self.bounds or {}

    def sample_bounds(self) -> tuple[Bounds, int]:
        """Return the bounds that are cheap to get, and the number of pairs that have a bound."""
        bounds = self.get_bounds()
        return bounds, sum(map(len, bounds.values()))

    def to_dict(self, keys: Collection[EdgeKey]) -> dict[str, Any]:
        effects = self.get_effects(keys)
        return {
            "effects": [
                dict(zip(("source", "component", "target"), key, strict=True))
                | level.to_dict()
                | {"kind": effect.kind}
                for key in keys
                for effect in effects.get(key, ())
                for level in effect.levels
            ],
            "bounds": [
                {
                    "target": target,
                    "sources": list(bounds),
                    "strength_high": [
                        None if math.isinf(high) else high for high in bounds.values()
                    ],
                }
                for target, bounds in self.get_bounds().items()
            ],
            "team_reward": self.has_team_reward(),
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        levels, kinds = defaultdict(list), {}
        for row in data["effects"]:
            key = row["source"], row["component"], row["target"]
            values = (math.nan if row[name] is None else row[name] for name in SUMMARY_COLUMNS[3:])
            levels[key].append(LevelEffect(row["level"], *values))
            kinds[key] = row["kind"]
        bounds = {
            entry["target"]: {
                source: math.inf if high is None else high
                for source, high in zip(entry["sources"], entry["strength_high"], strict=True)
            }
            for entry in data["bounds"]
        }
        effects = {key: [EdgeEffect(tuple(levels[key]), kind)] for key, kind in kinds.items()}
        return cls(effects, bounds, team_reward=data["team_reward"])
