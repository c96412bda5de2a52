"""Convergence, inertia and regret of any learner's choices (Alberts and Gerostathopoulos, 2022).

`choices` is one run's sequence of arms or actions (numbers or labels), or a table with a row per
run. `best` is the best choice: one for all rounds, or one per round. None and NaN mark rounds
without a choice, which do not count. Results are means over the runs with a 95% interval, which is
NaN for a single run.

>>> result = inertia([1, 0, 0, 0, 1, 1, 1, 1, 0, 0], best=0, returns=6, rounds=4)
>>> result.first.value, result.inertia.value
(0.75, -0.25)
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from influence.errors import InputError
from influence.intervals import Interval, mean_interval


class Inertia(NamedTuple):
    """The result of `inertia`.

    Attributes:
        first: The convergence when the context first occurs.
        again: The convergence when the context returns.
        inertia: `again` minus `first`. It is at most 1 - `first`, so a low `first` inflates it.
    """

    first: Interval
    again: Interval
    inertia: Interval

    def __format__(self, spec: str) -> str:
        return f"inertia {self.inertia:{spec}}, from a first convergence of {self.first:{spec}}"


def _convert_to_table(name: str, values: ArrayLike, dtype: type) -> NDArray[Any]:
    try:
        np.shape(values)  # raises ValueError for rows of different lengths
        table: NDArray[Any] = np.atleast_2d(np.asarray(values, dtype=dtype))
    except TypeError, ValueError:
        table = np.empty(0)
    if table.ndim != 2 or not table.size:
        raise InputError(f"Give {name} as one value per round, or as equally long rows of runs.")
    return table


def _broadcast_to_table(name: str, values: ArrayLike, table: NDArray[Any]) -> NDArray[Any]:
    try:
        return np.broadcast_to(values, table.shape)
    except ValueError:
        raise InputError(
            f"{name} has shape {np.shape(values)}. Give one value, or one for each of the "
            f"{table.shape[1]} rounds."
        ) from None


def _mark_best_choices(choices: ArrayLike, best: ArrayLike) -> NDArray[np.float64]:
    """Return 1 where the choice is `best`, 0 where it is not, and NaN where it is missing."""
    import pandas as pd

    table = _convert_to_table("the choices", choices, object)
    has_choice = pd.notna(table)
    matches = np.where(has_choice, table, np.nan) == _broadcast_to_table(
        "best", np.asarray(best, dtype=object), table
    )
    return np.where(has_choice, matches, np.nan)


def _compute_convergence(
    is_best: NDArray[np.float64], start: int, rounds: int | None
) -> NDArray[np.float64]:
    """Return each run's convergence in `rounds` rounds from `start`."""
    stop = is_best.shape[1] if rounds is None else start + rounds
    if not 0 <= start < stop <= is_best.shape[1]:
        raise InputError(
            f"Rounds {start} to {stop - 1} are out of range. Give a range within the "
            f"{is_best.shape[1]} rounds of the choices, which count from 0."
        )
    if np.isnan(is_best[:, start:stop]).all(axis=1).any():
        raise InputError(f"A run has no choice in rounds {start} to {stop - 1}. Widen the range.")
    return np.nanmean(is_best[:, start:stop], axis=1)


def convergence(
    choices: ArrayLike, best: ArrayLike, *, start: int = 0, rounds: int | None = None
) -> Interval:
    """Compute the fraction of choices that are the best choice.

    Args:
        choices: The choices of one run, or a table with one row per run.
        best: The best choice, for all rounds or per round.
        start: The index of the first round to include.
        rounds: The number of rounds to include. The default is all remaining rounds.

    Returns:
        The mean over the runs, with a 95% interval.

    Raises:
        InputError: The shapes do not match, or the range is out of bounds or has no choice.
    """
    return mean_interval(convergence_by_run(choices, best, start=start, rounds=rounds))


def convergence_by_run(
    choices: ArrayLike, best: ArrayLike, *, start: int = 0, rounds: int | None = None
) -> NDArray[np.float64]:
    """Compute `convergence` separately for each run.

    Args:
        choices: The choices of one run, or a table with one row per run.
        best: The best choice, for all rounds or per round.
        start: The index of the first round to include.
        rounds: The number of rounds to include. The default is all remaining rounds.

    Returns:
        One fraction per run.

    Raises:
        InputError: The shapes do not match, or the range is out of bounds or has no choice.
    """
    return _compute_convergence(_mark_best_choices(choices, best), start, rounds)


def inertia(
    choices: ArrayLike, best: ArrayLike, *, returns: int, rounds: int = 20, start: int = 0
) -> Inertia:
    """Compute the convergence after a context returns, minus that at its first occurrence.

    Args:
        choices: The choices of one run, or a table with one row per run.
        best: The best choice, for all rounds or per round.
        returns: The index of the round in which the context returns.
        rounds: The number of rounds in each of the two ranges.
        start: The index of the round in which the context first occurs.

    Returns:
        Both convergences and their difference, each with a 95% interval over the runs.

    Raises:
        InputError: The shapes do not match, or a range is out of bounds or has no choice.
    """
    is_best = _mark_best_choices(choices, best)
    first = _compute_convergence(is_best, start, rounds)
    again = _compute_convergence(is_best, returns, rounds)
    return Inertia(mean_interval(first), mean_interval(again), mean_interval(again - first))


def weighted_convergence(
    choices: ArrayLike, best: ArrayLike, phases: Sequence[tuple[int, int]]
) -> Interval:
    """Compute the mean convergence of several phases, weighted by their lengths.

    Args:
        choices: The choices of one run, or a table with one row per run.
        best: The best choice, for all rounds or per round.
        phases: The (start, rounds) of each phase.

    Returns:
        The mean over the runs, with a 95% interval.

    Raises:
        InputError: `phases` is empty, the shapes do not match, or a phase is out of bounds or has
            no choice.
    """
    if not len(phases):
        raise InputError("There are no phases. Give each as (start, rounds).")
    is_best = _mark_best_choices(choices, best)
    phase_values = [_compute_convergence(is_best, start, rounds) for start, rounds in phases]
    return mean_interval(np.average(phase_values, axis=0, weights=[rounds for _, rounds in phases]))


def converged_at(choices: ArrayLike, best: ArrayLike, *, arms: int, rounds: int = 20) -> int | None:
    """Find the round from which every window passes the paper's convergence test.

    A window passes if its convergence is at least ceil(arms / 2) / arms, which is the paper's 2/3
    for three arms. The choices of several runs are pooled.

    Args:
        choices: The choices of one run, or a table with one row per run.
        best: The best choice, for all rounds or per round.
        arms: The number of arms.
        rounds: The length of a window.

    Returns:
        The index of that round, or None if the last window fails.

    Raises:
        InputError: `arms` is below 1, the shapes do not match, or the first window is out of bounds
            or has no choice.
    """
    if arms < 1:
        raise InputError(f"arms is {arms}. Give the number of arms.")
    is_best = _mark_best_choices(choices, best)
    _compute_convergence(is_best, 0, rounds)
    window = np.ones(rounds, dtype=int)
    best_counts = np.convolve((is_best == 1).sum(axis=0), window, "valid")
    choice_counts = np.convolve((is_best >= 0).sum(axis=0), window, "valid")
    failed = np.flatnonzero(best_counts * arms < choice_counts * ((arms + 1) // 2))
    first_round = int(failed[-1]) + 1 if len(failed) else 0
    return first_round if first_round < len(choice_counts) else None


def regret(rewards: ArrayLike, best_rewards: ArrayLike) -> Interval:
    """Compute the sum of `best_rewards` minus `rewards`, skipping rounds with a NaN reward.

    Args:
        rewards: The rewards of one run, or a table with one row per run.
        best_rewards: The reference reward, for all rounds or per round. For the paper's regret,
            pass the rewards of the best single arm.

    Returns:
        The mean over the runs, with a 95% interval.

    Raises:
        InputError: The shapes do not match, a reward is infinite, or a best reward is missing.
    """
    reward_table = _convert_to_table("the rewards", rewards, float)
    best = _broadcast_to_table("best_rewards", np.asarray(best_rewards, dtype=float), reward_table)
    losses = np.where(np.isnan(reward_table), 0.0, best - reward_table)
    if not np.isfinite(losses).all():
        raise InputError("A reward is infinite, or a best reward is missing. Give finite numbers.")
    return mean_interval(losses.sum(axis=1))
