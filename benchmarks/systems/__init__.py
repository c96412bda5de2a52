"""Other people's multi-agent systems, with the influences that they contain."""

from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

import numpy as np

from influence import Log
from influence.log import Name

type Pairs = set[tuple[Name, Name]]


class Recording(NamedTuple):
    """A log with its `true` pairs. The `unscored` pairs have an indirect or very rare effect."""

    log: Log
    true: Pairs
    unscored: Pairs


def list_all_pairs(log: Log) -> Pairs:
    return set(permutations(log.names, 2))


def join_recordings(first: Recording, second: Recording) -> Recording:
    """Put two independent runs side by side. An episode ends where either run's episode does."""
    step_count = min(len(first.log), len(second.log))
    starts = np.zeros(step_count, dtype=bool)
    agents, true, unscored = [], set[tuple[Name, Name]](), set[tuple[Name, Name]]()
    for prefix, recording in (("A", first), ("B", second)):
        log = recording.log.rows(slice(step_count))
        names = {name: f"{prefix}.{name}" for name in log.names}
        starts |= log.get_segment_offsets() == 0
        agents += [
            replace(
                agent, name=names[agent.name], watches=tuple(map(names.__getitem__, agent.watches))
            )
            for agent in log.agents
        ]
        true |= {(names[source], names[target]) for source, target in recording.true}
        unscored |= {(names[source], names[target]) for source, target in recording.unscored}
    episodes = np.cumsum(starts)
    steps = np.arange(step_count) - np.searchsorted(episodes, episodes)
    return Recording(Log(tuple(agents), steps, episodes), true, unscored - true)
