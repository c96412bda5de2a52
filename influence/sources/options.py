"""The options for reading a table, and the conventional column names of each role."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from influence.errors import InputError, make_unknown_error

Columns = str | Sequence[str] | None

# Each role's conventional names, grouped in tiers of decreasing priority.
_CONVENTIONAL_NAMES = {
    "step": (
        "step",
        "steps timestep stepid stepnum stepnumber globalstep tick round roundnumber frame",
        "t",
        "time timestamp datetime date ts",
        "iteration iter period day",
        "turn epoch generation",
    ),
    "agent": ("agent agentid", "agentname agents uniqueid player playerid", "participant"),
    "episode": ("episode episodeid runid run runnumber trial",),
    "reward": ("reward", "rewards rew", "payoff utility score"),
    "action": ("action actions config configuration",),
    "termination": (
        "terminated truncated termination truncation terminations truncations done dones",
    ),
    "timestamp": ("time timestamp datetime date ts walltime elapsed elapsedtime timeelapsed",),
    "seed": ("seed rng randomseed rngseed",),
    "index": ("index level0 row rowid",),
}
_IDENTIFIER = re.compile(r"(?i:(?:.*[\W_])?(?:id|name|who))|.*[a-z](?:ID|Id|Name)")
_ELEMENT_SUFFIX = re.compile(r"\[\d+\]$")


@dataclass(frozen=True)
class ReadOptions:
    """The table options of `read_log`. The command's flags have the same names.

    Multiple columns are a list or a comma-separated string. `obs*` matches by prefix. `ordered`
    and `circular` also accept `size=low:mid:high` for levels and `pan=0:360` for bounds.
    """

    step: str | None = None
    agent: str | None = None
    episode: Columns = None
    reward: str | None = None
    config: Columns = None
    state: Columns = None
    outcome: Columns = None
    probabilities: Columns = None
    ignore: Columns = None
    cumulative: bool | None = None
    ordered: Columns = None
    nominal: Columns = None
    circular: Columns = None
    decimal: str | None = None
    sheet: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.cumulative not in (None, True, False):
            raise InputError(f"cumulative is {self.cumulative!r}. Give True or False.")
        for role in ("step", "agent", "reward"):
            if not isinstance(name := getattr(self, role), str | None):
                raise InputError(f"{role} is {name!r}. Give the name of one column.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal is {self.decimal!r}. Give '.' or ','.")


def split_names(columns: Columns) -> list[str]:
    items = [] if columns is None else columns.split(",") if isinstance(columns, str) else columns
    if not isinstance(items, Iterable) or not all(isinstance(item, str) for item in items):
        raise InputError(f"{columns!r} does not name columns. Give a name, or a list of names.")
    return [item.strip() for item in items if item.strip()]


def split_element(name: str) -> tuple[str, str]:
    """Split `pos[0]` into `pos` and `[0]`."""
    stem = _ELEMENT_SUFFIX.sub("", name)
    return stem, name[len(stem) :]


def normalize_name(name: str) -> str:
    """Return `name` in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def get_conventional_names(role: str) -> list[str]:
    return " ".join(_CONVENTIONAL_NAMES[role]).split()


def is_conventional_name(role: str, name: str) -> bool:
    return normalize_name(split_element(name)[0]) in get_conventional_names(role)


def is_identifier_name(name: str) -> bool:
    """Return whether `name` is like `id`, `name`, `who`, `camera_id` or `robotName`."""
    return bool(_IDENTIFIER.fullmatch(name))


def match_columns(pattern: str, names: Collection[str]) -> list[str]:
    """Return the `names` that match `pattern` exactly, by prefix, by case or as its elements."""
    if pattern in names:
        return [pattern]
    key = pattern.casefold()
    if key.endswith("*"):
        return [name for name in names if name.casefold().startswith(key[:-1])]
    stems = {name: (name.casefold(), split_element(name)[0].casefold()) for name in names}
    matches = [name for name in names if key in stems[name]]
    return matches or [name for name in names if stems[name][0].startswith((f"{key}.", f"{key}["))]


def match_column_groups(groups: Iterable[Columns], names: Collection[str]) -> set[str]:
    """Return the `names` that match any pattern in `groups`."""
    return {
        name
        for group in groups
        for item in split_names(group)
        for name in match_columns(item, names)
    }


def resolve_columns(role: str, columns: Columns, names: Collection[str]) -> list[str]:
    """Return the `names` that match `columns`. Every pattern must have a match."""
    resolved: list[str] = []
    for pattern in split_names(columns):
        if not (matches := match_columns(pattern, names)):
            raise make_unknown_error(f"--{role} column", pattern, names)
        resolved += matches
    return list(dict.fromkeys(resolved))


def resolve_single_column(role: str, requested: str | None, names: Collection[str]) -> str | None:
    """Return the column for `role`: the `requested` one, else one with a conventional name."""
    tiers = (
        [resolve_columns(role, [requested], names)]
        if requested is not None
        else [
            [name for name in names if normalize_name(name) in tier.split()]
            for tier in _CONVENTIONAL_NAMES[role]
        ]
    )
    candidates = next(filter(None, tiers), [])
    if len(candidates) > 1:
        raise InputError(
            f"Both {candidates[0]!r} and {candidates[1]!r} could be the {role}. "
            f"Name one with --{role}."
        )
    return candidates[0] if candidates else None


def make_missing_role_error(role: str, names: Iterable[str], other_remedy: str = "") -> InputError:
    columns = ", ".join(repr(name) for name in list(names)[:20])
    return InputError(
        f"Which column is the {role}? Name it with --{role}{other_remedy}. Columns: {columns}."
    )
