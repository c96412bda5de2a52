"""The model of a reward that is mostly zero, never negative, and has a large action space.

The reward is a sum of counts: one per source, whose rate is a table over both agents' actions, and
one that depends on the agent's own action alone. Each rate has a gamma prior. Its mean is the
product of a row effect, a column effect and a correction from similar cells.
"""

from collections.abc import Iterator
from functools import lru_cache, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.compiled import kernel
from learners.coordination.experience import Experience
from learners.coordination.sparse.refinement import Evaluation
from learners.coordination.variables import Components, Floats, Integers, Layout, number_strata

type Table = NDArray[np.float32]

NEIGHBOUR_SIMILARITY = 0.3
BASE_SIMILARITY = 0.005
PRIOR_COUNT = 0.15
MAX_SMOOTHING_COUNT = 2.0  # the largest weight of one cell in its neighbours' priors
MARGIN_PRIOR = 1.0  # in units of a typical positive reward
LOCAL_PRIOR = 0.1
BACKGROUND_SHARE = 0.05
MAX_REPEAT_WEIGHT = 5.0
CONFIDENCE_COUNT = 10.0
ALLOCATION_PASSES = 4
LOWER_Z_SCORE = 0.5
UPPER_Z_SCORE = 1.3
Z_SCORE_SPREAD = 0.5
KEY_FACTOR = 1_000_003  # of a polynomial hash
MIN_RELEVANT_SHARE = 0.1
PREDICTION_COUNT = 2.0  # the weight of the tables' prediction, in observed steps


@lru_cache(maxsize=64)
def make_similarity(components: Components) -> Table:
    """Return the similarity of each pair of actions."""
    factors = []
    for level_count, kind in components:
        distances = np.abs(np.subtract.outer(*[np.arange(level_count)] * 2))
        if kind == "circular":
            distances = np.minimum(distances, level_count - distances)
        near = distances == 0 if kind == "nominal" else NEIGHBOUR_SIMILARITY ** (distances**2.0)
        factors.append(BASE_SIMILARITY + (1 - BASE_SIMILARITY) * np.round(1.0 * near, 6))
    return reduce(np.kron, factors).astype(np.float32)


@kernel(vectorize=False)
def _allocate_rewards(
    data: Any, start: int, links: Any, estimate: Any, sums: Table, counts: Table
) -> None:
    """Divide each reward among its tables, as `estimate` suggests, and add it to them."""
    columns, weights, rewards, target, width = data
    sources, table_starts, is_shared = links
    old_sums, old_counts, prior_means = estimate
    cells, shares = np.zeros(len(sources) + 1, np.int64), np.zeros(len(sources) + 1)
    for row, weight in enumerate(weights, start):
        action, reward = columns[target * width, row], rewards[target, row]
        if not action or np.isnan(reward):
            continue
        for link, source in enumerate(sources):
            cells[link + 1] = table_starts[link] + columns[source * width, row]
        for link, cell in enumerate(cells):
            total = old_sums[action, cell] + PRIOR_COUNT * prior_means[action, cell]
            share = total / (old_counts[action, cell] + PRIOR_COUNT)
            # A minimum share that did not vanish would accumulate in the tables of idle sources.
            share += 0.01 * reward / (1 + old_counts[action, cell] / CONFIDENCE_COUNT)
            if not link:
                share *= BACKGROUND_SHARE
            elif cell == table_starts[link - 1]:  # the source is absent
                share = 0.0
            elif is_shared[link - 1] and reward > 0:
                # In a rarely visited cell, a source's own reward bounds its contribution.
                source_reward = rewards[sources[link - 1], row]
                ratio = (
                    min(reward, source_reward if source_reward > 0 else 0.0) / reward + 0.01
                ) ** 2
                confidence = old_counts[action, cell] / (
                    old_counts[action, cell] + CONFIDENCE_COUNT
                )
                share *= ratio + (1 - ratio) * confidence**2 * (source_reward > 0)
            shares[link] = share
        total_share = shares.sum() + 1e-300
        for link, cell in enumerate(cells):
            sums[action, cell] += weight * reward * shares[link] / total_share
            counts[action, cell] += weight


@kernel(_nrt=False, fastmath={"arcp", "afn"})
def _write_bounds(
    sums: Table, counts: Table, prior_means: Table, factor: Any, weight: Any, values: Table
) -> None:
    """Write each rate's mean plus `factor` times the root of the mean over the count."""
    prior_count, factor, weight = np.float32(PRIOR_COUNT), np.float32(factor), np.float32(weight)
    for cell in range(len(values)):
        inverse_count = np.float32(1) / (counts[cell] + prior_count)
        mean = (sums[cell] + prior_count * prior_means[cell]) * inverse_count
        values[cell] = weight * max(np.float32(0), mean + factor * np.sqrt(mean * inverse_count))


def _smooth_table(sums: Table, counts: Table, left: Table, right: Table, scale: float) -> Table:
    """Return the prior means of one source's table."""
    weights = np.minimum(counts, MAX_SMOOTHING_COUNT)
    totals = sums * (weights / np.maximum(counts, 1))
    rate = (totals.sum() + 0.1 * scale) / (weights.sum() + 1)
    prior, row_totals, column_totals = (
        MARGIN_PRIOR * scale,
        left @ totals.sum(axis=1),
        right @ totals.sum(axis=0),
    )
    rows = (row_totals + prior) / (rate * left @ weights.sum(axis=1) + prior)
    columns = (column_totals + prior) / (rate * right @ (rows @ weights) + prior)
    rows = (row_totals + prior) / (rate * left @ (weights @ columns) + prior)
    means, prior = np.outer(rate * rows, columns), LOCAL_PRIOR * scale
    means *= (left @ totals @ right + prior) / (left @ (weights * means) @ right + prior)
    return np.minimum(means, scale)


class SparseModel:
    """The tables lie side by side. Row 0 and each source's first column stand for absence."""

    def __init__(self, target: int) -> None:
        self.target, self.scale = target, 0.0
        self.sources = self.table_starts = np.zeros(0, np.int64)
        self.is_shared = np.zeros(0, bool)  # whether a source is rewarded together with the target
        self.sums = self.counts = self.prior_means = np.zeros((0, 0), np.float32)

    def add_rows(
        self,
        experience: Experience,
        start: int,
        estimate: Any = None,
        weights: Floats | None = None,
    ) -> None:
        """Add the rows from `start` on, without a new fit of the prior."""
        arrays = experience.arrays
        weights = experience["step_counts"][start:] if weights is None else weights
        data = arrays["columns"], weights, arrays["means"], self.target, experience.width
        links = self.sources, self.table_starts, self.is_shared
        estimate = estimate or (self.sums, self.counts, self.prior_means)
        _allocate_rewards(data, start, links, estimate, self.sums, self.counts)

    def fit_rows(
        self,
        layout: Layout,
        experience: Experience,
        first_row: int,
        sources: Integers,
        is_shared: Any,
    ) -> None:
        """Refit by expectation maximisation, with these sources."""
        rewards = np.nan_to_num(experience["means"][self.target, first_row:])
        self.scale = float(rewards @ rewards / rewards.sum()) if rewards.any() else self.scale
        is_new = not self.sums.size or not np.array_equal(sources, self.sources)
        bounds = np.cumsum([1, *layout.action_counts[sources] + 1])
        self.sources, self.is_shared, self.table_starts = sources, is_shared, bounds[:-1]
        shape = layout.action_counts[self.target] + 1, bounds[-1]
        if is_new:
            self.sums, self.counts, self.prior_means = np.zeros((3, *shape), np.float32)
        left = make_similarity(layout.components[self.target])
        # One joint action cannot tell its tables apart, so its repeats only slow the fit down.
        step_counts, key_columns = (
            experience["step_counts"][first_row:],
            np.append(sources, self.target) * layout.width,
        )
        strata = number_strata(
            experience.arrays["columns"], first_row, experience.row_count, key_columns
        )
        capped_counts = step_counts * np.minimum(
            1, MAX_REPEAT_WEIGHT / np.bincount(strata, step_counts)[strata]
        )
        for _ in range(1 + is_new):
            for weights in [capped_counts] * ALLOCATION_PASSES + [step_counts]:
                estimate = self.sums, self.counts, self.prior_means
                self.sums, self.counts = np.zeros((2, *shape), np.float32)
                self.add_rows(experience, first_row, estimate, weights)
            rights = [
                np.ones((1, 1), np.float32),
                *(make_similarity(layout.components[s]) for s in sources),
            ]
            for start, right in zip([-1, *self.table_starts], rights, strict=True):
                block = np.s_[1:, start + 1 : start + 1 + len(right)]
                if self.scale:
                    self.prior_means[block] = _smooth_table(
                        self.sums[block], self.counts[block], left, right, self.scale
                    )

    def evaluate_actions(
        self, layout: Layout, experience: Experience, first_row: int, joint_actions: Integers
    ) -> Evaluation:
        """Average the steps in which the same sources contributed, by the same actions."""
        agents, count = np.append(self.target, self.sources), len(joint_actions)
        queries = joint_actions[:, agents].T + 1
        columns, rewards = experience["columns"], experience["means"][self.target]
        is_queried = np.zeros(len(self.sums), bool)
        is_queried[queries[0]] = True
        is_match = is_queried[columns[self.target * layout.width]] & ~np.isnan(rewards)
        rows = first_row + np.flatnonzero(is_match[first_row:])
        values = np.hstack([queries, columns[agents * layout.width].take(rows, axis=1)])
        bounds = np.empty(self.sums.size, np.float32)
        self.write_values(layout, bounds, 1.0, {}, None)
        cells = values + np.append(0, self.table_starts)[:, None]
        cells[0] = 0
        rates = bounds[cells + values[0] * self.sums.shape[1]]
        is_relevant = rates > MIN_RELEVANT_SHARE * np.maximum(rates.sum(axis=0), self.scale / 4)
        is_relevant[0] = True
        keys = KEY_FACTOR ** np.arange(len(agents)) @ (values * is_relevant)  # wraps around
        weights = (keys[:count, None] == keys[count:]) * experience["step_counts"][rows]
        predictions = (rates * is_relevant)[:, :count].sum(axis=0)
        totals = weights @ rewards[rows] + PREDICTION_COUNT * predictions
        means = totals / (weights.sum(axis=1) + PREDICTION_COUNT)
        return Evaluation(means, agents, is_relevant[:, :count].T)

    def get_structure(self) -> Any:
        """Return a value that changes whenever `list_factors` does."""
        return self.sources.tobytes()

    def list_variables(self, layout: Layout) -> list[int]:
        """Return the variables that the reward depends on."""
        agents = sorted([self.target, *self.sources.tolist()])
        return [index for agent in agents for index in layout.current_variables[agent]]

    def count_values(self) -> int:
        """Return the size of all tables together."""
        return self.sums.size

    def list_factors(self, layout: Layout) -> Iterator[tuple[int, dict[int, Integers]]]:
        """Yield each table's start in the values, and the offsets of its columns."""
        own = {self.target * layout.width: np.arange(len(self.sums)) * self.sums.shape[1]}
        yield 0, own
        for source, start in zip(self.sources.tolist(), self.table_starts.tolist(), strict=True):
            yield start, own | {source * layout.width: np.arange(layout.action_counts[source] + 1)}

    def write_values(
        self,
        layout: Layout,
        values: Table,
        weight: float,
        frequencies: dict[int, Floats],
        rng: np.random.Generator | None,
    ) -> None:
        """Write lower bounds or, with `rng`, upper bounds at a random confidence level."""
        z_score = (
            -LOWER_Z_SCORE
            if rng is None
            else UPPER_Z_SCORE + Z_SCORE_SPREAD * rng.standard_exponential()
        )
        factor = z_score * (PRIOR_COUNT * self.scale) ** 0.5
        _write_bounds(
            self.sums.ravel(), self.counts.ravel(), self.prior_means.ravel(), factor, weight, values
        )
        if frequencies:
            table = values.reshape(self.sums.shape)
            if self.target in frequencies:
                table[1:] = frequencies[self.target] @ table
            for source, start in zip(
                self.sources.tolist(), self.table_starts.tolist(), strict=True
            ):
                if source in frequencies:
                    block = table[:, start : start + len(frequencies[source])]
                    block[:, 1:] = (block @ frequencies[source])[:, None]

    def get_state(self) -> list[Any]:
        """Return its state as a list of arrays and numbers."""
        return [
            self.scale,
            self.sources,
            self.table_starts,
            self.is_shared,
            self.sums,
            self.counts,
            self.prior_means,
        ]

    def set_state(self, state: list[Any]) -> None:
        """Restore a result of `get_state`."""
        self.scale = float(state[0])
        (
            self.sources,
            self.table_starts,
            self.is_shared,
            self.sums,
            self.counts,
            self.prior_means,
        ) = state[1:]
