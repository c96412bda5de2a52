"""Drop episodes that share a seed, and so are not independent evidence."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from influence.log import Log
from influence.sources.options import (
    ReadOptions,
    is_conventional_name,
    match_column_groups,
    normalize_name,
)
from influence.sources.schema.keys import Keys


def drop_duplicate_episodes(log: Log, keys: Keys, options: ReadOptions) -> Log:
    """Keep one episode per seed, and note the removal in `log.columns`."""
    if log.episode is None:
        return log
    if seed_column := _find_seed_column(keys, options):
        seeds = np.full(len(log), -1)
        seeds[keys.timeline.row] = pd.factorize(keys.table[seed_column].to_pandas())[0]
        episode_keys = (None if code < 0 else code for code in seeds[_find_episode_starts(log)])
        remedy = f"If they differ all the same, give --ignore {seed_column}"
        log = _deduplicate_episodes(log, episode_keys, f"share their {seed_column}", remedy)
    return log


def _find_seed_column(keys: Keys, options: ReadOptions) -> str | None:
    """Return the seed column of a Mesa `batch_run` table. In others, a seed may span episodes."""
    if [normalize_name(column) for column, note in keys.notes.items() if note == "episode"] != [
        "runid"
    ]:
        return None
    ignored = match_column_groups([options.ignore], keys.table)
    return next(
        (
            column
            for column in keys.table
            if is_conventional_name("seed", column) and column not in ignored
        ),
        None,
    )


def _find_episode_starts(log: Log) -> NDArray[np.intp]:
    assert log.episode is not None
    return np.append(0, np.flatnonzero(np.diff(log.episode)) + 1)


def _deduplicate_episodes(
    log: Log, episode_keys: Iterable[Hashable], cause: str, remedy: str
) -> Log:
    episodes_by_key = defaultdict(list)
    for episode, key in enumerate(episode_keys):
        if key is not None:
            episodes_by_key[key].append(episode)
    starts = _find_episode_starts(log)
    keep_mask = np.ones(len(starts), dtype=bool)
    for group_index, episodes in enumerate(episodes_by_key.values()):
        keep_mask[episodes] = False
        keep_mask[episodes[group_index % len(episodes)]] = True  # rotate through a sweep's settings
    if keep_mask.all():
        return log
    note = f"{np.sum(~keep_mask):,} of {len(keep_mask):,} are left out as no new evidence. {remedy}"
    rows = np.repeat(keep_mask, np.diff(starts, append=len(log)))
    return replace(log.rows(rows), columns=log.columns | {f"(episodes that {cause})": note})
