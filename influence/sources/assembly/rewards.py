"""Convert running totals to per-step rewards, and recognise totals and copies of a reward."""

import re
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from influence.checks.correlation import FloatArray
from influence.log import Log

_MAX_IDENTITY_ROWS = 2000
_MAX_IDENTITY_AGENTS = 8
_MAX_IDENTITY_ERROR = 1e-3  # of the reward's variance, which allows for rounded cells
_MIN_RESET_EVIDENCE = 4.5  # a log-likelihood ratio
_CUMULATIVE_NAME = re.compile(
    "total|cum|sum|score|points|wealth|balance|money|return", re.IGNORECASE
)


def difference_totals(totals: FloatArray, has_previous: NDArray[np.bool_]) -> FloatArray:
    """Return first differences of `totals`, or NaN where `has_previous` is false."""
    rewards = np.where(has_previous, np.diff(totals, prepend=np.nan), np.nan)
    max_magnitude = np.nanmax(np.abs(totals), initial=0)
    if not 1e-200 < max_magnitude < 1e200:
        return rewards
    # Remove the summation's rounding errors, which would make equal rewards differ.
    return np.round(rewards, 12 - int(np.log10(max_magnitude)))


def find_reward_identities(log: Log, fields: Collection[str]) -> dict[str, bool]:
    """Return the `fields` that, with adjacent rows, reproduce every sampled agent's reward.

    Totals, moving averages, discounted returns, values and advantages all satisfy such a linear
    identity, whatever their names. A field maps to True if it enters with several rows, as in a
    recurrence. With one row it may still be a choice, as effort is in `revenue - effort`.
    """
    rows = np.flatnonzero(log.get_segment_offsets()[:_MAX_IDENTITY_ROWS] >= 2) - 1
    derived = dict.fromkeys(fields, True)
    agents = [agent for agent in log.agents if np.nansum(np.abs(np.diff(agent.reward)))]
    for agent in agents[:_MAX_IDENTITY_AGENTS]:
        series: dict[str, FloatArray] = {
            column.name: column.to_numbers()[np.add.outer(rows, np.arange(-1, 2))]
            for column in agent.components
            if column.name in fields and column.present.mean() > 0.5
        }
        terms: dict[str, bool] = {}
        while new_terms := _find_identity_terms(agent.reward[rows], series):
            terms |= new_terms
            series = {name: values for name, values in series.items() if name not in terms}
        derived = {name: derived[name] and terms[name] for name in terms if name in derived}
        if not derived:
            break
    return derived if agents else {}


def _find_identity_terms(reward: FloatArray, series: dict[str, FloatArray]) -> dict[str, bool]:
    table = np.column_stack([reward, *series.values()])
    table = table[np.isfinite(table).all(axis=1)]
    if not series or len(table) < 2 * table.shape[1] + 10:
        return {}
    table = table / np.abs(table).max(axis=0).clip(1e-300)
    for _ in range(2):  # the second fit leaves out the worst rows, such as a total's resets
        table = (table - table.mean(axis=0)) / table.std(axis=0).clip(1e-12)
        weights = np.linalg.lstsq(table[:, 1:], table[:, 0], rcond=1e-6)[0]
        errors = (table[:, 0] - table[:, 1:] @ weights) ** 2
        if errors.mean() < _MAX_IDENTITY_ERROR:
            counts = np.sum(np.abs(weights).reshape(-1, 3) > 0.005, axis=1).tolist()
            return {name: count > 1 for name, count in zip(series, counts, strict=True) if count}
        table = table[errors <= np.quantile(errors, 0.85)]
    return {}


def find_resets(
    totals: Sequence[FloatArray], has_previous: NDArray[np.bool_]
) -> list[NDArray[np.bool_]]:
    """Return, per agent, the rows at which a running total restarts; none if it is no total."""
    no_resets = [np.zeros(len(has_previous), dtype=bool)] * len(totals)
    evidence, jump_count, return_count = [], 0, 0
    for total in totals:
        increment_errors, restart_errors = _standardise_totals(total, has_previous)
        evidence.append((increment_errors**2 - restart_errors**2).astype(np.float32) / 2)
        # In an otherwise monotonic total, even a small step back is a reset.
        signs = np.sign(np.nan_to_num(np.diff(total, prepend=np.nan))) * has_previous
        is_reversal = signs * signs.sum() < 0
        if 3 * is_reversal.sum() < np.abs(signs).sum() and np.all(restart_errors[is_reversal] < 4):
            evidence[-1][is_reversal] = np.inf
        is_jump = increment_errors > 4
        jump_count += int(is_jump.sum())
        return_count += int(np.sum(is_jump & (restart_errors < 3)))
    if return_count < max(3, 0.7 * jump_count):
        return no_resets
    # Agents often restart together, which reveals a reset of a total that was near its start.
    is_shared = sum(log_ratio.clip(max=2.5) for log_ratio in evidence) > _MIN_RESET_EVIDENCE
    resets = [(log_ratio > _MIN_RESET_EVIDENCE) | is_shared for log_ratio in evidence]
    votes = [
        _classify_cumulative(total, has_previous & ~reset, random_walks_only=False, min_growth=1.2)
        for total, reset in zip(totals, resets, strict=True)
    ]
    return resets if votes.count(True) > votes.count(False) else no_resets


def _standardise_totals(
    total: FloatArray, has_previous: NDArray[np.bool_]
) -> tuple[FloatArray, FloatArray]:
    """Return each row's absolute z-score as a continued total, and as a restarted one."""
    changes = np.where(has_previous, np.diff(total, prepend=np.nan), np.nan)
    sample = changes[np.isfinite(changes)][:_MAX_IDENTITY_ROWS]
    if not len(sample) or not np.ptp(sample):
        return np.zeros(len(total)), np.zeros(len(total))
    center = np.median(sample)
    deviations = np.abs(sample - center)
    # The fallback serves sparse rewards, whose median deviation is 0.
    scale = 1.48 * np.median(deviations) or 0.3 * np.quantile(deviations[deviations > 0], 0.25)
    first = total[np.isfinite(total)][0]
    start = first if abs(first - center) > 4 * scale else center
    errors = np.abs([changes - center, total - start]).clip(max=1e6 * scale) / scale
    errors[:, np.isnan(changes)] = 0
    return errors[0], errors[1]


def is_cumulative(
    rewards: Sequence[FloatArray], has_previous: NDArray[np.bool_], name: str = ""
) -> bool:
    """Return whether most agents' rewards are monotonic, or random walks from a common start."""
    has_cumulative_name = bool(_CUMULATIVE_NAME.search(name))
    if has_cumulative_name and _are_nondecreasing(rewards, has_previous):
        return True
    initial_values = [value for reward in rewards for value in reward[~np.isnan(reward)][:1]]
    centered = [reward - np.median(initial_values or 0) for reward in rewards]
    has_previous_row = np.arange(len(has_previous)) > 0  # a total may span episodes
    return (
        _is_majority_cumulative(rewards, has_previous, random_walks_only=False)
        or _is_majority_cumulative(centered, has_previous_row, random_walks_only=True)
        or any(reset.any() for reset in find_resets(rewards, has_previous))
        or (
            has_cumulative_name
            and _is_majority_cumulative(centered, has_previous, random_walks_only=False)
        )
    )


def _are_nondecreasing(rewards: Sequence[FloatArray], has_previous: NDArray[np.bool_]) -> bool:
    """Return whether no reward decreases, and some increase before an episode's last step."""
    changes = [np.diff(reward)[has_previous[1:]] for reward in rewards]
    is_nonterminal = np.append(has_previous, False)[2:][has_previous[1:]]
    return any(np.any(series[is_nonterminal] > 0) for series in changes) and not any(
        np.any(series < 0) for series in changes
    )


def _is_majority_cumulative(
    rewards: Sequence[FloatArray], has_previous: NDArray[np.bool_], random_walks_only: bool
) -> bool:
    votes = [_classify_cumulative(reward, has_previous, random_walks_only) for reward in rewards]
    if set(votes) == {None}:  # too few changes per agent, so pool the agents
        votes = [
            _classify_cumulative(
                np.concatenate(rewards), np.tile(has_previous, len(rewards)), random_walks_only
            )
        ]
    return votes.count(True) > votes.count(False)


def _classify_cumulative(
    reward: FloatArray,
    has_previous: NDArray[np.bool_],
    random_walks_only: bool,
    min_growth: float = 3,
) -> bool | None:
    """Return whether `reward` resembles a running total, or None if it changes too rarely."""
    present = ~np.isnan(reward)
    segment = np.cumsum(~has_previous)[present]
    reward = reward[present] / (np.abs(reward[present]).max(initial=0) or 1)
    starts = np.diff(segment, prepend=0) != 0
    changes = np.diff(reward)[~starts[1:]]
    change_count, segment_count = np.count_nonzero(changes), int(starts.sum())
    if change_count < 12:
        return None
    increase_count = np.count_nonzero(changes > 0)
    if min(increase_count, change_count - increase_count) <= 0.02 * change_count:
        # A single increase per episode is a terminal reward. A total starts small and grows.
        changing_segment_count = len(np.unique(segment[1:][~starts[1:]][changes != 0]))
        grows = np.abs(reward[starts]).mean() < np.abs(reward).mean()
        return bool(change_count > 1.1 * changing_segment_count and grows and not random_walks_only)
    # A random walk starts near zero, its variance grows, and its increments do not revert.
    mean_squared_change = np.mean(changes**2)
    return bool(
        np.mean(reward[starts] ** 2) < 9 * mean_squared_change
        and reward.var() > max(min_growth, 0.03 * len(reward) / segment_count) * mean_squared_change
        and np.mean(changes[1:] * changes[:-1]) > -0.15 * mean_squared_change
    )
