"""Prior means that agents with equal action spaces take from each other's data.

Such agents are often copies of one machine or player. An agent's table over its own observation and
action is centred on the others' average, to the extent that this average predicts its own data.
"""

from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from learners.coordination.gaussian.model import GaussianModel
from learners.coordination.variables import OBSERVATION_SLOT, Floats, Integers, Layout, Scope

type ObservationKeys = Sequence[Collection[Hashable]]  # per agent, in the order of their indices

PRIOR_COUNT = 1.0  # shrinks the average of a cell that the others rarely visited


class CellTotals(NamedTuple):
    """One agent's table. Cells of different agents correspond if their `labels` are equal."""

    labels: Integers
    counts: Floats
    sums: Floats


def label_cells(layout: Layout, observations: ObservationKeys) -> list[Integers]:
    """Label the cells of each agent's own table by space, observation and action, or else by 0."""
    first_labels: dict[Hashable, int] = {}
    labels, stride = [], int(layout.action_counts.max())
    for agent, scope in enumerate(layout.current_variables):
        offsets, column = layout.get_offsets(scope), agent * layout.width
        labels.append(np.zeros(layout.count_cells(scope), np.int64))
        if agent < len(observations) and {column, column + OBSERVATION_SLOT} <= offsets.keys():
            rows = offsets[column + OBSERVATION_SLOT][1 : 1 + len(observations[agent])]
            space = layout.components[agent]
            firsts = [
                first_labels.setdefault((space, key), 1 + stride * len(first_labels))
                for key, _ in zip(observations[agent], rows, strict=False)
            ]
            actions = np.arange(layout.action_counts[agent])
            labels[-1][rows[:, None] + offsets[column][1:]] = np.add.outer(firsts, actions)
    return labels


def compute_prior_means(tables: Sequence[CellTotals]) -> list[Floats]:
    """Return each table's prior mean, from the other tables' centred cell means."""
    labels, counts, sums = map(np.concatenate, zip(*tables, strict=True))
    owners = np.repeat(np.arange(len(tables)), [len(table.labels) for table in tables])
    counts, sums = counts * (labels > 0), sums * (labels > 0)
    row_counts = np.maximum(np.bincount(owners, counts), 1e-9)

    def compute_means(totals: Floats) -> Floats:
        return (np.bincount(owners, totals) / row_counts)[owners]

    others = np.zeros(len(labels))
    for _ in range(2):  # an agent's level also depends on which cells it visited
        centred = sums - counts * compute_means(sums - counts * others)
        other_counts = np.bincount(labels, counts)[labels] - counts
        others = (np.bincount(labels, centred)[labels] - centred) / (other_counts + PRIOR_COUNT)
    others -= compute_means(counts * others)
    slopes = compute_means(sums * others) / (compute_means(counts * others**2) + 1e-300)
    return np.split(others * slopes.clip(0, 1), np.flatnonzero(np.diff(owners)) + 1)


class TablePool:
    """Finds prior means. `observations` may grow between calls."""

    def __init__(self, observations: ObservationKeys) -> None:
        self._observations = observations
        self._key: object = None

    def find_priors(self, layout: Layout, models: Sequence[object]) -> dict[Scope, Floats]:
        """Return the prior mean of each agent's own table in its model, in units of reward."""
        if (key := (layout, [*map(len, self._observations)])) != self._key:
            self._key, self._labels = key, label_cells(layout, self._observations)
        tables = {
            scope: CellTotals(labels, term.counts, term.sums * model.scale)
            for scope, labels, model in zip(
                layout.current_variables, self._labels, models, strict=True
            )
            if isinstance(model, GaussianModel)
            for term in model.terms
            if term.scope == scope and len(term.sums) == len(labels)
        }
        means = compute_prior_means([*tables.values()]) if tables else []
        return dict(zip(tables, means, strict=True))
