"""Steps in which agents act independently at random, and the sources that those steps reveal."""

import math
from typing import Any

import numpy as np

from learners.coordination.experience import Experience
from learners.coordination.sparse.model import make_similarity
from learners.coordination.variables import Flags, Floats, Integers, Layout

MAX_SOURCES = 8
MAX_CANDIDATES = 24
MAX_TABLE_CELLS = 2**17
ACTION_SHAPE = 0.5  # of the gamma prior on the factor by which a source's action changes a rate
SHARED_EVIDENCE = 2.0
UNIFORM_FRACTION = 0.8


def _score_shared_events(events: Flags, source_events: Flags, rate: float) -> Floats:
    """Return each source's evidence that the target's events coincide with its own."""
    from scipy.special import betaln

    counts, shared = source_events.sum(axis=1), source_events[:, events].sum(axis=1)
    other_counts, unshared = len(events) - counts, events.sum() - shared
    other_rates, a, b = (unshared + 0.5) / (other_counts + 1), 0.5 + rate, 1.5 - rate
    evidence = betaln(a + shared, b + counts - shared) - betaln(a, b)
    evidence += unshared * np.log(other_rates) + (other_counts - unshared) * np.log1p(-other_rates)
    evidence -= events.sum() * np.log(rate) + (~events).sum() * np.log1p(-rate)
    return np.where(shared > rate * counts, evidence, 0.0)


def _score_actions(events: Flags, actions: Any, rate: float) -> Floats:
    """Return each source's evidence that its action changes the rate of the target's events."""
    shape = len(actions), int(actions.max(initial=0)) + 1
    cells = actions + shape[1] * np.arange(shape[0])[:, None]
    observed = np.bincount(cells[:, events].ravel(), minlength=math.prod(shape))
    expected = rate * np.bincount(cells.ravel(), minlength=math.prod(shape))
    evidence = expected - (ACTION_SHAPE + observed) * np.log1p(expected / ACTION_SHAPE)
    evidence += np.append(0, np.log1p(np.arange(events.sum()) / ACTION_SHAPE).cumsum())[observed]
    return evidence.reshape(shape).sum(axis=1)


def select_sources(
    events: Flags, source_events: Flags, actions: Any, costs: Floats
) -> dict[int, bool]:
    """Add the best candidate, while its evidence exceeds its cost. The arrays have a row for each.

    Returns:
        The selected candidates, and whether each is rewarded together with the target.
    """
    selected: dict[int, bool] = {}
    while len(selected) < min(MAX_SOURCES, len(costs)):
        rate = (events.sum() + 0.5) / (len(events) + 1)
        shared = _score_shared_events(events, source_events, rate)
        by_action = _score_actions(events, actions, rate)
        gains = np.maximum(np.maximum(shared, by_action), shared + by_action) - costs
        gains[[*selected]] = 0
        if gains[best := int(gains.argmax())] <= 0:
            break
        selected[best] = bool(shared[best] > SHARED_EVIDENCE)
        if selected[best]:  # its events are explained
            rows = ~source_events[best]
            events, source_events, actions = events[rows], source_events[:, rows], actions[:, rows]
    return selected


class RandomSteps:
    """The rows in which some agent acted at random."""

    def __init__(self, layout: Layout, experience: Experience) -> None:
        self.layout = layout
        self.rows = np.flatnonzero(experience["is_random"].any(axis=0))
        self.is_random = experience["is_random"].take(self.rows, axis=1)
        self.actions = experience["columns"][:: layout.width].take(self.rows, axis=1)
        self.rewards = experience["means"].take(self.rows, axis=1)
        self.events = self.rewards > 0
        self._correlations: Any = None

    def find_rows(self, agent: int, first_row: int) -> Integers:
        """Return the positions of the agent's random steps with a reward, from `first_row` on."""
        is_usable = self.is_random[agent] & ~np.isnan(self.rewards[agent])
        return np.flatnonzero(is_usable & (self.rows >= first_row))

    def _list_candidates(self, target: int, known: Integers, rng: np.random.Generator) -> Integers:
        sizes = self.layout.action_counts
        is_candidate = (sizes > 1) & (sizes * sizes[target] <= MAX_TABLE_CELLS)
        is_candidate[target] = False
        candidates = np.flatnonzero(is_candidate)
        if len(candidates) <= MAX_CANDIDATES:
            return candidates
        if self._correlations is None:
            events = (self.events & self.is_random).astype(np.float32)
            events -= (
                self.is_random * (events.sum(axis=1) / self.is_random.sum(axis=1).clip(1))[:, None]
            )
            events /= np.linalg.norm(events, axis=1, keepdims=True) + 1e-9
            self._correlations = events @ events.T
        best = candidates[
            np.argsort(-self._correlations[target, candidates], kind="stable")[
                : MAX_CANDIDATES // 2
            ]
        ]
        return np.unique([*known, *best, *rng.choice(candidates, MAX_CANDIDATES // 2)])

    def sample_sources(
        self, target: int, first_row: int, known: Integers, rng: np.random.Generator
    ) -> dict[int, bool]:
        """Return the target's sources, and whether each is rewarded together with the target."""
        candidates = self._list_candidates(target, known, rng)
        costs = math.log(len(self.events)) + rng.logistic(0, 0.5, len(candidates))
        costs -= np.isin(candidates, known)
        rows = self.find_rows(target, first_row)
        events, actions = (x[candidates].take(rows, axis=1) for x in (self.events, self.actions))
        selected = select_sources(self.events[target, rows], events, actions, costs)
        return {int(candidates[index]): selected[index] for index in sorted(selected)}

    def compute_distribution(self, agent: int, first_row: int) -> Floats:
        """Return a distribution over its actions that favours those with high rewards."""
        rows, action_count = self.find_rows(agent, first_row), self.layout.action_counts[agent]
        peaks = np.zeros(action_count + 1)
        np.maximum.at(peaks, self.actions[agent, rows], self.rewards[agent, rows])
        if not peaks.any():
            return np.full(action_count, 1 / action_count)
        peaks, similarity = peaks[1:] / peaks.max(), make_similarity(self.layout.components[agent])
        scores = np.maximum(peaks, peaks @ similarity / similarity.sum(axis=0)) ** 2
        return UNIFORM_FRACTION / action_count + (1 - UNIFORM_FRACTION) * scores / scores.sum()
