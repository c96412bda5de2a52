"""Drop stretches that replay earlier rows: a log appended to itself, or episodes with one seed."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.checks.correlation import FloatArray, compute_correlation
from influence.log import AgentLog, Log

IndexArray = NDArray[np.intp]
Mask = NDArray[np.bool_]

MIN_REPLAYED_FRACTION = 0.01
NOISE_SAMPLE_SIZE = 100
MIN_DISTINCT_FRACTION = 0.8  # of that sample; rewards with two decimals reach it
MARGIN_BITS = 16  # a window's information beyond that of one coincidence per log
CONTINUOUS_BITS = 8.0  # a lower bound on the information in a new continuous value
MIN_RUN_LENGTH = 50  # a shorter match must cover an episode: policies also repeat trajectories
MIN_EPISODE_COVERAGE = 0.8
MIN_REWARD_CORRELATION = 0.2
_HASH_BASE = 0x9E3779B97F4A7C15  # odd, so it has an inverse modulo 2**64


def drop_replayed_rows(log: Log) -> Log:
    """Drop the rows that repeat an earlier stretch of choices."""
    return _drop_rows(log, _find_replayed_choices(log), "(replayed steps)")


def drop_copied_rows(log: Log) -> Log:
    """Drop the rows that repeat the noise in an earlier row's rewards."""
    return _drop_rows(log, _find_copied_rewards(log), "(copied steps)")


def _drop_rows(log: Log, replayed: Mask, label: str) -> Log:
    if not replayed.any():
        return log
    note = (
        f"{replayed.sum():,} of {len(log):,} steps are left out as no new evidence. "
        "Use a different seed for each run"
    )
    return replace(log.rows(~replayed), columns=log.columns | {label: note})


def _find_replayed_choices(log: Log) -> Mask:
    """Return the rows whose choices match earlier ones beyond coincidence, with similar rewards."""
    columns = (column.values for agent in log.agents for column in agent.components)
    row_hashes, no_rows = _hash_rows(columns, len(log)), np.zeros(len(log), dtype=bool)
    if _count_duplicates(row_hashes) < MIN_REPLAYED_FRACTION * len(log):
        return no_rows
    distance = _find_match_distances(row_hashes, sum(map(_compute_information, log.agents)))
    replayed = _select_long_matches(distance, log)
    rows = np.flatnonzero(replayed)
    is_fresh = not len(rows) or _are_rewards_fresh(log, rows, rows - distance[rows])
    return no_rows if is_fresh else replayed


def _find_copied_rewards(log: Log) -> Mask:
    """Return the rows whose noisy rewards and discrete choices equal an earlier row's exactly."""
    no_rows = np.zeros(len(log), dtype=bool)
    rewards = [agent.reward for agent in log.agents]
    if any(agent.choices is not None for agent in log.agents):
        return no_rows
    discrete = [
        column.values for agent in log.agents for column in agent.components if column.levels
    ]
    row_hashes = _hash_rows([*discrete, *rewards], len(log))
    # Adjacent copies are polled rows, which another check merges.
    is_run_start = np.append(True, np.diff(row_hashes) != 0)
    run_starts = np.flatnonzero(is_run_start)
    copy_count = _count_duplicates(row_hashes[run_starts])
    if copy_count < MIN_REPLAYED_FRACTION * len(run_starts):
        return no_rows
    is_copy = np.ones(len(run_starts), dtype=bool)
    _, first, counts = np.unique(row_hashes[run_starts], return_index=True, return_counts=True)
    is_copy[first] = False
    originals, copied = run_starts[first], run_starts[first[counts > 1]]
    # A row can recur while its rewards are held, if other agents' rewards come and go.
    is_copy &= np.any([np.abs(np.diff(reward, prepend=0)) > 0 for reward in rewards], 0)[run_starts]
    if _are_rewards_noisy(rewards, copied) and not _is_deterministic(discrete, originals, log):
        return is_copy[np.cumsum(is_run_start) - 1]
    return no_rows


def _are_rewards_noisy(rewards: Iterable[FloatArray], rows: IndexArray) -> bool:
    """Return whether most agents' rewards rarely repeat within a sample of `rows`."""
    samples = (reward[rows][np.isfinite(reward[rows])][:NOISE_SAMPLE_SIZE] for reward in rewards)
    fractions = [
        len(np.unique(sample)) / max(len(sample), NOISE_SAMPLE_SIZE // 2)
        for sample in samples
        if len(sample)
    ]
    return bool(np.median(fractions or 0) >= MIN_DISTINCT_FRACTION)


def _is_deterministic(choices: list[NDArray[Any]], originals: IndexArray, log: Log) -> bool:
    """Return whether the choices may determine the rewards, and recur by coincidence."""
    if _count_duplicates(_hash_rows(choices, len(log))[originals]):
        return False
    shifted = (np.roll(values, index) for index, values in enumerate(choices))
    return 3 * _count_duplicates(_hash_rows(shifted, len(log))) > len(log) - len(originals)


def _count_duplicates(hashes: NDArray[np.uint64]) -> int:
    return int(np.count_nonzero(np.diff(np.sort(hashes)) == 0))


def _hash_rows(columns: Iterable[NDArray[Any]], row_count: int) -> NDArray[np.uint64]:
    hashes = np.zeros(row_count, dtype=np.uint64)
    for values in columns:
        hashes ^= values.astype(np.float64).view(np.uint64)
        hashes ^= hashes >> np.uint64(32)
        hashes *= np.uint64(_HASH_BASE)
    return hashes ^ (hashes >> np.uint64(32))


def _compute_information(agent: AgentLog) -> NDArray[np.float64]:
    """Return each choice's information in bits, by logged probabilities or a Markov chain."""
    bits = np.zeros(len(agent.reward))
    if (probabilities := agent.get_probabilities()) is not None:
        return np.where(agent.components[0].present, -np.log2(probabilities.clip(1e-3, 1)), bits)
    for component in agent.components:
        values = component.values
        if component.levels is None:
            bits[1:] += CONTINUOUS_BITS * (np.abs(np.diff(values)) > 0)
        else:
            codes = values.astype(np.intp) + 1
            previous = codes[:-1]
            transitions = previous * (len(component.levels) + 1) + codes[1:]
            counts = np.bincount(transitions)[transitions]
            bits[1:] -= np.log2(counts / np.bincount(previous)[previous])
    return bits


def _find_match_distances(
    row_hashes: NDArray[np.uint64], bits: NDArray[np.float64] | int
) -> IndexArray:
    """Return each row's distance to the first occurrence of a window that covers it, or 0."""
    row_count = len(row_hashes)
    rows = np.arange(row_count)
    cumulative_bits = np.append(0, np.cumsum(np.broadcast_to(bits, row_count)))
    # A window's first row does not count: its information depends on the row before the window.
    required_bits = cumulative_bits[1:] + 2 * np.log2(row_count) + MARGIN_BITS
    stops = np.searchsorted(cumulative_bits, required_bits)
    starts = rows[stops <= row_count]
    powers, inverse_powers = (
        np.cumprod(np.full(row_count, pow(_HASH_BASE, exponent, 2**64), dtype=np.uint64))
        for exponent in (1, -1)
    )
    prefix_sums = np.append(np.uint64(0), np.cumsum(row_hashes * powers))
    window_hashes = (prefix_sums[stops[starts]] - prefix_sums[starts]) * inverse_powers[starts]
    _, first, inverse = np.unique(window_hashes, return_index=True, return_inverse=True)
    distance = np.zeros(row_count, dtype=np.intp)
    distance[starts] = starts - first[inverse]
    covering = np.maximum.accumulate(np.where(distance > 0, rows, 0))
    return np.where(rows < stops[covering], distance[covering], 0)


def _select_long_matches(distance: IndexArray, log: Log) -> Mask:
    """Return a mask of the runs of equal `distance` that are long or cover an episode."""
    run = np.cumsum(np.diff(distance, prepend=0) != 0)
    run_lengths = np.bincount(run)[run]
    is_long = run_lengths >= MIN_RUN_LENGTH
    if log.episode is not None:
        episode = np.cumsum(np.diff(log.episode, prepend=log.episode[0]) != 0)
        is_long |= run_lengths >= MIN_EPISODE_COVERAGE * np.bincount(episode)[episode]
    return is_long & (distance > 0)


def _are_rewards_fresh(log: Log, rows: IndexArray, originals: IndexArray) -> bool:
    """Return whether the rewards at `rows` are mostly unrelated to those at `originals`."""
    correlations = [
        compute_correlation(np.diff(agent.reward[rows]), np.diff(agent.reward[originals]))
        for agent in log.agents
    ]
    # A correlation of exactly 0 is that of a constant or missing reward.
    return bool(np.median([*filter(None, correlations)] or 1) < MIN_REWARD_CORRELATION)
