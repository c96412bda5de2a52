"""Decide, while a model runs, whether its reward attribute is a running total."""

from collections.abc import Mapping

import numpy as np

from influence.errors import InputError
from influence.log import Name

MIN_STEPS, MAX_STEPS, MIN_MONOTONE_CHANGES = 8, 10_000, 30
AMBIGUITY_CHECK_STEP = 200
# The variance of the changes over that of the values, times the number of steps. It is about 6 for
# a random walk, and twice the number of steps for independent rewards.
MAX_RANDOM_WALK_RATIO = 30


class RewardDecoder:
    """Converts the attribute's values to each step's rewards.

    With `cumulative=None`, values count as rewards until they have moved in only one direction
    for longer than rewards would under exploration.

    Attributes:
        corrections: After the decision for a total, the rewards of the earlier steps.
    """

    def __init__(self, attribute: object, cumulative: bool | None) -> None:
        self._attribute, self._cumulative = attribute, cumulative
        self._records: list[tuple[Mapping[Name, float], Mapping[Name, float]]] = []
        self._directions: set[bool] = set()
        self._is_final = cumulative is not None
        self._step_count = self._last_change_step = self._change_count = 0
        self.corrections: list[dict[Name, float]] = []

    def decode_rewards(
        self, before: Mapping[Name, float], after: Mapping[Name, float]
    ) -> Mapping[Name, float]:
        """Return the rewards of a step, from the values `before` and `after` it."""
        if not self._is_final:
            self._update_decision(before, after)
        return _subtract_rewards(after, before) if self._cumulative else after

    def _update_decision(self, before: Mapping[Name, float], after: Mapping[Name, float]) -> None:
        changes = [change for change in _subtract_rewards(after, before).values() if change]
        if self._step_count:  # the first change only leaves the initial value
            self._directions.update(change > 0 for change in changes)
            self._change_count += len(changes)
        self._step_count += 1
        self._last_change_step = self._step_count if changes else self._last_change_step
        if self._cumulative:
            has_stalled = self._step_count > max(AMBIGUITY_CHECK_STEP, 10 * self._last_change_step)
            if len(self._directions) == 2 or has_stalled:
                raise self._make_ambiguity_error("at first moved in one direction, like a total")
        elif (
            self._step_count > MIN_STEPS
            and self._change_count >= MIN_MONOTONE_CHANGES
            and len(self._directions) == 1
        ):
            self._cumulative = True
            self.corrections = [
                _subtract_rewards(later, earlier) for earlier, later in self._records
            ]
            self._records = []
        elif self._step_count <= (
            AMBIGUITY_CHECK_STEP if len(self._directions) == 2 else MAX_STEPS
        ):
            self._records.append((before, after))
        else:
            self.require_unambiguous()
            self._is_final, self._records = True, []

    def require_unambiguous(self) -> None:
        """Raise an InputError if the values so far drift like a total of signed rewards."""
        names = self._records[-1][1] if self._records else ()
        series = ([after[name] for _, after in self._records if name in after] for name in names)
        ratios = [
            np.diff(values).var() / np.var(values) * len(values)
            for values in series
            if np.count_nonzero(np.diff(values)) >= MIN_MONOTONE_CHANGES
        ]
        if ratios and np.median(ratios) < MAX_RANDOM_WALK_RATIO:
            raise self._make_ambiguity_error("changes slowly, like a total")

    def _make_ambiguity_error(self, evidence: str) -> InputError:
        return InputError(
            f"reward={self._attribute!r} is ambiguous: it {evidence}. Give cumulative=True if it "
            "is a running total, and cumulative=False if it is each step's reward."
        )


def _subtract_rewards(
    after: Mapping[Name, float], before: Mapping[Name, float]
) -> dict[Name, float]:
    return {name: value - before.get(name, 0.0) for name, value in after.items()}
