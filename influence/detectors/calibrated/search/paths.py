"""Paths: the evidence that a target's state column carries a change on to its reward.

The test uses the column's innovations. Its values would also predict the reward if they were
only a proxy for the target's situation, as a relative position is for the target's own.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from influence.detectors.calibrated.features.encoding import Encoding
from influence.detectors.calibrated.search.contacts import ContactTester
from influence.detectors.calibrated.search.contrasts import (
    Contrast,
    Floats,
    shift_series,
    standardise_series,
)
from influence.detectors.calibrated.search.outcomes import (
    StateOutcome,
    drop_context,
    list_reward_outcomes,
)
from influence.detectors.calibrated.search.screen import TargetScreen, correct_p_values
from influence.detectors.calibrated.statistics.response import compute_response

WINDOWS = ((0,), (1,), (2,), range(4), range(8), range(16))  # lags from the column to the reward
MIN_MOVE_SCORE = 6.0


class Path(NamedTuple):
    """An innovation of one standard deviation changes the reward by `slope`, after `lag` steps.

    `score` is the z-score of the innovations for `multipliers`, which are None for a contact.
    """

    p_value: float
    lag: int
    slope: float
    score: float = 0.0
    multipliers: Floats | None = None


class PathTester:
    """Tests the state `outcomes` of one target against its reward."""

    def __init__(self, screen: TargetScreen, outcomes: Sequence[StateOutcome]) -> None:
        tester, agent = screen.tester, replace(screen.agent, state=(), ranks=None)
        timeline = drop_context(tester.timeline, tester.shared_state)
        response = compute_response(agent, timeline, screen.shared.get_known_effects(screen.target))
        self._outcomes, self._offsets = outcomes, timeline.segment_offsets
        self._innovations = np.array([outcome.series for outcome in outcomes])
        self._gram = (self._innovations @ self._innovations.T).astype(float)
        self._rewards = [item.series for item in list_reward_outcomes(agent, response, timeline)]
        self._scale = response.scale * float(response.residual.std())
        lags = range(screen.shared.max_delay)  # the first link takes at least one step
        self._windows = [window for window in WINDOWS if window[-1] in lags]
        self._sums = np.array(
            [
                sum(shift_series(self._rewards[0], -lag, self._offsets) for lag in window)
                for window in self._windows
            ]
        )
        self._factors = [np.ones_like(self._rewards[0])]
        self._factors += [factor.get_values() for factor in screen.own_factors]
        values = screen.sample.select_steps(np.array([outcome.values for outcome in outcomes]))
        differences = np.diff(values, prepend=values[:, :1]) * (screen.sample.segment_offsets > 0)
        self._screen, self._differences = screen, standardise_series(differences)
        self._contacts = ContactTester(screen.agent.log.state, self._rewards, screen.sample)

    def test_columns(self, affected: Collection[int], contrast: Contrast) -> dict[int, Path]:
        """Test the outcomes with the indices `affected` by `contrast`, given the other columns."""
        columns = {self._outcomes[index].state for index in affected}
        others = [index for index, item in enumerate(self._outcomes) if item.state not in columns]
        paths, moved = {}, self._find_moved_columns(contrast)
        for index in affected:
            gram = self._gram[others]
            weights = np.linalg.lstsq(gram[:, others], gram[:, index], rcond=1e-4)[0]
            remainder = (
                self._innovations[index] - weights.astype(np.float32) @ self._innovations[others]
            )
            candidates = [self._test_innovations(index, standardise_series(remainder))]
            state = self._outcomes[index].state
            # Another moved column may depend on this one, as a position does on a velocity.
            for column, encoding in enumerate(self._screen.agent.state):
                if encoding is state or (encoding in moved and encoding not in columns):
                    contacts = self._contacts.test_column(column)
                    candidates += [
                        Path(contact.p_value, -1, contact.covariance * self._scale)
                        for contact in contacts
                    ]
            path = min(candidates, key=lambda path: path.p_value)
            paths[index] = path._replace(p_value=path.p_value * len(candidates) * len(columns))
        return paths

    def _find_moved_columns(self, contrast: Contrast) -> set[Encoding]:
        """Find the columns whose later differences correlate with the innovations of `contrast`."""
        screen, matrix = self._screen, self._screen.shared.matrix
        (innovations,) = matrix.values[matrix.contrasts == contrast]
        offsets = screen.sample.segment_offsets
        lagged = np.array(
            [shift_series(innovations, lag, offsets) for lag in screen.tester.lags[1:]]
        )
        scores = np.abs(_compute_scores(lagged, self._differences)[0]).max(axis=0)
        return {outcome.state for outcome in compress(self._outcomes, scores > MIN_MOVE_SCORE)}

    def _test_innovations(self, index: int, innovations: Floats) -> Path:
        """The effect may depend on the target's choice, and on the column's previous value."""
        previous = shift_series(np.nan_to_num(self._outcomes[index].values), 1, self._offsets)
        factors = np.array([*self._factors, previous])
        scores, slopes = _compute_scores(factors * innovations, self._sums)
        factor, window = np.unravel_index(np.abs(scores).argmax(), scores.shape)
        score = float(scores[factor, window])
        return Path(
            float(correct_p_values(score, scores.size)),
            self._windows[window][0],
            abs(float(slopes[factor, window])) * self._scale,
            score,
            factors[factor] * self._sums[window],
        )


def _compute_scores(causes: Floats, effects: Floats) -> tuple[Floats, Floats]:
    """Return a z-score and a covariance for each row of `causes` and each row of `effects`."""
    sums, squares = causes @ effects.T, np.square(causes)
    observed = squares @ np.square(effects).T
    expected = np.outer(squares.mean(axis=1), np.square(effects).sum(axis=1))
    # The larger variance is safe if both series are rare or vary in size together.
    return sums / np.sqrt(np.maximum(observed, expected) + 1e-6), sums / causes.shape[1]
