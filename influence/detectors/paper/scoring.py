"""Score a component against a reward, for the real agent and for notional agents."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from influence import measures
from influence.detectors.options import make_detector_rng
from influence.detectors.paper.buckets import Codes, assign_buckets, plan_bin_counts
from influence.log import Component, Log
from influence.validation import require_choice, require_integer, require_number

PAPER_BUCKETS = 32
PAPER_RANDOM_SHARE = 0.66
STEPS_PER_BUCKET = 10
MIN_STEPS = 4
VALUES_PER_BATCH = 2**22
STAGE_GROWTH = 6  # the ratio of the notional agents scored after and before a stage


class Scores(NamedTuple):
    """The scores of one candidate edge.

    Attributes:
        real: The real component's score.
        notional: The scores of the notional agents, computed in the same buckets.
    """

    real: float
    notional: NDArray[np.float64]

    @property
    def rank(self) -> int:
        """The rank of the real score, from 1 for the highest. Ties count against it."""
        return 1 + int(np.count_nonzero(~(self.notional < self.real - 1e-9 * abs(self.real))))

    @property
    def p_value(self) -> float:
        """The Monte Carlo p-value of the real score."""
        return self.rank / (1 + len(self.notional))


@dataclass(frozen=True)
class ScoringOptions:
    """The options that define a score. `influence.detectors.paper.detect` documents them."""

    measure: str | Callable[..., float] = "pearson"
    condition: str = "all"
    buckets: int | None = None
    parts: int = 2
    window: int | None = None
    random_share: float = PAPER_RANDOM_SHARE

    def __post_init__(self) -> None:
        measures.resolve_measure(self.measure)
        require_choice("condition", self.condition, ("all", "own", "none"))
        require_integer("parts", self.parts, 2, 1000)
        require_number("random_share", self.random_share, 0, 1)
        if self.buckets is not None:
            require_integer("buckets", self.buckets, 1, 10**6)
        if self.window is not None:
            require_integer("window", self.window, MIN_STEPS)


def subsample_greedy_steps(
    explored: NDArray[np.bool_], min_random_share: float
) -> NDArray[np.bool_]:
    """Select all random steps, and as many evenly spaced greedy ones as the share allows."""
    greedy = np.flatnonzero(~explored)
    max_greedy_count = (
        (len(explored) - len(greedy)) * (1 - min_random_share) / min_random_share
        if min_random_share
        else math.inf
    )
    if len(greedy) <= max_greedy_count:
        return np.ones(len(explored), bool)
    mask = explored.copy()
    kept_indices = np.linspace(0, len(greedy), int(max_greedy_count), endpoint=False, dtype=int)
    mask[greedy[kept_indices]] = True
    return mask


def draw_notional_series(
    component: Component, count: int, rng: np.random.Generator
) -> NDArray[Any]:
    """Draw `count` independent, uniform series from the component's configuration space."""
    shape = (count, len(component.values))
    if component.levels is not None:
        levels = Component("", np.arange(len(component.levels)), levels=component.levels)
        return levels.to_numbers()[rng.integers(len(component.levels), size=shape)]
    present_values = component.values[component.present]
    low, high = component.bounds or (present_values.min(), present_values.max())
    return rng.uniform(low, high, shape)


class Scorer:
    """Scores the components in a log's last window. Agents and components are given by index."""

    def __init__(self, log: Log, options: ScoringOptions, seed: int) -> None:
        self.log = log.rows(slice(-options.window, None)) if options.window else log
        self.options, self.seed = options, seed
        self._segment_offsets = self.log.get_segment_offsets()
        self._bucket_cache: dict[tuple[int, tuple[int, ...], tuple[int, ...]], Codes] = {}

    def get_usable_steps(self, source: int, component_index: int) -> NDArray[np.bool_]:
        """Return the mask of the steps that are used to score the component."""
        agent = self.log.agents[source]
        usable = agent.components[component_index].present
        if agent.explored is not None:
            usable[usable] = subsample_greedy_steps(
                agent.explored[usable], self.options.random_share
            )
        return usable

    def get_rejection_reason(self, source: int, component_index: int) -> str | None:
        """Return the reason why the component cannot be tested, or None."""
        component = self.log.agents[source].components[component_index]
        values = component.values[self.get_usable_steps(source, component_index)]
        if len(values) < MIN_STEPS <= component.present.sum():
            return f"Its {component.name} was drawn at random in too few steps."
        if len(values) < MIN_STEPS:
            return f"Its {component.name} is present in fewer than {MIN_STEPS} steps."
        if values.min() == values.max():
            return f"Its {component.name} does not vary."
        return None

    def compute_scores(
        self,
        source: int,
        component_index: int,
        targets: Sequence[int],
        lags: Sequence[int],
        notional_count: int,
        max_p_value: float = 1.0,
    ) -> NDArray[np.float64]:
        """Score the real component and the notional agents, per target and lag.

        Returns:
            Scores of shape (targets, lags, 1 + `notional_count`), the real one first. They are NaN
            for too few steps, and for the notional agents that remain once a target's p-value
            over all lags is certain to exceed `max_p_value`.
        """
        component = self.log.agents[source].components[component_index]
        usable = self.get_usable_steps(source, component_index)
        result = np.full((len(targets), len(lags), 1 + notional_count), np.nan)
        if not usable.any():
            return result
        rng = make_detector_rng(self.seed, source, component_index)
        batch_size = max(2, VALUES_PER_BATCH // len(usable))
        max_rank = max_p_value * (1 + notional_count) + 1e-6
        start, open_indices = 0, list(range(len(targets)))
        while open_indices and start <= notional_count:
            stage_stop = STAGE_GROWTH * max(1, int(max_rank), start)
            stop = min(stage_stop, start + batch_size, 1 + notional_count)
            columns = draw_notional_series(component, stop - start, rng)
            if start == 0:
                columns[0] = component.to_numbers()
            for index, (lag_index, lag) in product(open_indices, enumerate(lags)):
                result[index, lag_index, start:stop] = self._score_columns(
                    columns, usable, source, component_index, targets[index], lag
                )
            start = stop
            if start <= notional_count:
                best = np.fmax.reduce(result[:, :, :stop], axis=1)
                open_indices = [
                    index
                    for index in open_indices
                    if Scores(best[index, 0], best[index, 1:]).rank <= max_rank
                ]
        return result

    def _score_columns(
        self,
        columns: NDArray[np.float64],
        usable: NDArray[np.bool_],
        source: int,
        component_index: int,
        target: int,
        lag: int,
    ) -> NDArray[np.float64] | float:
        step_count = max(0, len(usable) - lag)
        reward = self.log.agents[target].reward[lag:]
        mask = usable[:step_count] & (self._segment_offsets[lag:] >= lag) & np.isfinite(reward)
        target_buckets, source_buckets, source_bucket_count = self._get_pair_buckets(
            source, component_index, target, int(mask.sum())
        )
        target_buckets, source_buckets = target_buckets[lag:], source_buckets[:step_count]
        mask &= (target_buckets >= 0) & (source_buckets >= 0)
        if mask.sum() < MIN_STEPS:
            return np.nan
        x, buckets = columns[:, :step_count], target_buckets * source_bucket_count + source_buckets
        if not mask.all():
            x, reward, buckets = x.compress(mask, axis=1), reward[mask], buckets[mask]
        return measures.bucketed(self.options.measure, x.T, reward, buckets).sum(axis=0)

    def _get_pair_buckets(
        self, source: int, component_index: int, target: int, step_count: int
    ) -> tuple[Codes, Codes, int]:
        """Return the target's buckets, those of the source's other components, and their count."""
        options = self.options
        target_components = self.log.agents[target].components
        source_components = self.log.agents[source].components
        target_indices = tuple(range(len(target_components))) if options.condition != "none" else ()
        source_indices = tuple(
            index
            for index in range(len(source_components))
            if index != component_index and options.condition == "all"
        )
        max_buckets = options.buckets or min(PAPER_BUCKETS, max(2, step_count // STEPS_PER_BUCKET))
        bin_counts = plan_bin_counts(
            [target_components[index] for index in target_indices]
            + [source_components[index] for index in source_indices],
            options.parts,
            max_buckets,
        )
        target_bins = tuple(bin_counts[: len(target_indices)])
        source_bins = tuple(bin_counts[len(target_indices) :])
        return (
            self._get_agent_buckets(target, target_indices, target_bins),
            self._get_agent_buckets(source, source_indices, source_bins),
            math.prod(source_bins),
        )

    def _get_agent_buckets(
        self, agent: int, component_indices: tuple[int, ...], bin_counts: tuple[int, ...]
    ) -> Codes:
        if (key := (agent, component_indices, bin_counts)) not in self._bucket_cache:
            components = [self.log.agents[agent].components[index] for index in component_indices]
            self._bucket_cache[key] = assign_buckets(components, bin_counts, len(self.log))
        return self._bucket_cache[key]
