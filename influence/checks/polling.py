"""Count each decision once in a log that was sampled more often than the agents decide.

Rows count as repeated only if two conditions hold. Changes follow a clock: they are simultaneous
across agents, or more evenly spaced than independent draws would be. And the rewards are held
between the clock's ticks, exactly or up to measurement noise.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.log import AgentLog, Log

Mask = NDArray[np.bool_]

MIN_TICK_COUNT = 10
MIN_REPEATED_FRACTION = 0.02
MIN_Z_SCORE = 4.0
WINDOW_TICKS = 50  # change rates are estimated per window, because exploration rates drift
JUMP_THRESHOLD = 10.0  # times the lower quartile of the absolute differences
MIN_JUMP_ENERGY = 0.9  # the jumps' share of the squared differences in a piecewise constant series
MAX_SHARED_VARIANCE_RATIO = 0.8  # of reward differences, between ticks and at ticks
MAX_AGENT_VARIANCE_RATIO = 0.6
MIN_PHASE_FREQUENCY = 0.9  # the share of decisions that must outlast the rewards' delay
MAX_IMPULSE_RATIO = 0.2  # of the frequency of other values, between ticks and at ticks
MAX_NOISE_FRACTION = 0.03  # of the variance of a deterministic reward, which a regression misses
MAX_DETERMINISM_ROWS = 500
MAX_REGRESSORS = 300
MAX_FITTED_ROWS = 5000


def drop_polled_rows(log: Log) -> Log:
    """Merge rows between the ticks of a shared clock, then mask each agent's repeated rewards."""
    log = _merge_shared_repeats(log)
    starts = log.get_segment_offsets() == 0
    tie_counts = sum(np.diff(agent.reward, prepend=np.nan) == 0 for agent in log.agents)
    shared_ticks = starts | (2 * tie_counts <= len(log.agents))
    agents = tuple(_mask_repeated_rewards(agent, log, starts, shared_ticks) for agent in log.agents)
    count = sum(new is not old for new, old in zip(agents, log.agents, strict=True))
    if not count:
        return log
    note = f"counted once per decision, for {count:,} of {len(agents):,} agents"
    return replace(log, agents=agents, columns=log.columns | {"(repeated rewards)": note})


def _merge_shared_repeats(log: Log) -> Log:
    starts = log.get_segment_offsets() == 0
    ticks, changes = starts.copy(), []
    for agent in log.agents:
        changes.append(_find_configuration_changes(agent) & ~_follows_gap(agent))
        ticks |= changes[-1]
        if ticks.mean() > 1 - MIN_REPEATED_FRACTION:
            return log
    verified_count = sum(
        _matches_probabilities(agent, changed, starts)
        for agent, changed in zip(log.agents, changes, strict=True)
    )
    if 2 * verified_count > sum(bool(agent.components) for agent in log.agents) or not (
        _is_evenly_spaced(ticks, starts) or _are_simultaneous(changes, ticks, starts)
    ):
        return log
    aligned = _align_rewards(log, ticks)
    if not _are_rewards_held(aligned.agents, log, ticks, starts, MAX_SHARED_VARIANCE_RATIO):
        return log
    if _complete_period(ticks) is None:
        changes = _add_reward_jumps(aligned, changes, ticks, starts)
        ticks = starts | np.any(changes, axis=0)
    if ticks.mean() > 1 - MIN_REPEATED_FRACTION:
        return log
    if (periodic_ticks := _complete_period(ticks)) is not None:
        return _merge_rows(aligned, periodic_ticks, starts, average=True)
    # Where decisions go unnoticed, a mean's variance would depend on all agents' choices.
    coincidence = _estimate_coincidence(changes, ticks, starts).mean()
    return _merge_rows(aligned, ticks, starts, average=coincidence < MIN_REPEATED_FRACTION)


def _add_reward_jumps(log: Log, changes: Sequence[Mask], ticks: Mask, starts: Mask) -> list[Mask]:
    """Add to `changes` the decisions that change only rewards."""
    jumps = np.zeros((len(changes), len(log)), dtype=bool)
    for agent, agent_jumps in zip(log.agents, jumps, strict=True):
        if (rows := _find_jumps(agent.reward)) is not None and not _is_impulse(agent.reward, ticks):
            agent_jumps[:] = rows & ~_follows_gap(agent)
    # If few decisions are unnoticed, a jump in a minority of the rewards is rather a lost value.
    if _estimate_coincidence(changes, ticks, starts).mean() < MIN_REPEATED_FRACTION:
        jumps &= ticks | (jumps.mean(axis=0) > 0.5)
    return list(jumps | changes)


def _align_rewards(log: Log, ticks: Mask) -> Log:
    """Move the rewards back to the `ticks`, if they change a fixed number of rows after them."""
    rows = np.arange(len(log))
    phases = rows - np.maximum.accumulate(np.where(ticks, rows, 0))
    counts = np.bincount(phases)
    frequent = counts >= MIN_PHASE_FREQUENCY * counts[0]
    profile = np.zeros(len(counts))
    for agent in log.agents:
        # A differenced total changes twice, but is nonzero only at the first change.
        for series in np.diff(agent.reward, prepend=np.nan), np.sign(agent.reward):
            sums = np.bincount(phases, np.nan_to_num(np.abs(series)))
            profile += sums / counts / (sums.sum() or 1)
    delay = int(np.argmax(profile[frequent] >= 0.8 * profile[frequent].max()))
    if not delay:
        return log
    is_valid = np.roll(log.get_segment_offsets() >= delay, -delay)
    agents = (
        replace(agent, reward=np.where(is_valid, np.roll(agent.reward, -delay), np.nan))
        for agent in log.agents
    )
    return replace(log, agents=tuple(agents))


def _is_impulse(reward: NDArray[Any], ticks: Mask) -> bool:
    """Return whether `reward` mostly has one value between `ticks`, like a differenced total."""
    at_ticks, between = (reward[rows & np.isfinite(reward)] for rows in (ticks, ~ticks))
    if not (len(at_ticks) and len(between)):
        return False
    baseline = np.median(between)
    return bool(np.mean(between != baseline) < MAX_IMPULSE_RATIO * np.mean(at_ticks != baseline))


def _follows_gap(agent: AgentLog) -> Mask:
    """Return the rows that are missing or follow a missing one, where a change has no known row."""
    missing = np.isnan(agent.reward)
    for component in agent.components:
        missing &= ~component.present
    return missing | np.append(False, missing[:-1])


def _has_ties(reward: NDArray[Any]) -> bool:
    """Return whether adjacent rewards are often equal, which rules out measurement noise."""
    return bool(np.mean(reward[1:] == reward[:-1]) >= MIN_REPEATED_FRACTION)


def _compute_block_means(reward: NDArray[Any], ticks: Mask) -> NDArray[np.float64]:
    rows = np.flatnonzero(ticks)
    # Averaging deviations from the first value keeps exact repeats exact.
    baseline = np.nan_to_num(reward[rows])
    deviations = reward - baseline[np.cumsum(ticks) - 1]
    counts = np.add.reduceat(np.isfinite(deviations), rows)
    sums = np.add.reduceat(np.nan_to_num(deviations), rows)
    return np.where(counts > 0, baseline + sums / np.maximum(counts, 1), np.nan)


def _merge_rows(log: Log, ticks: Mask, starts: Mask, *, average: bool) -> Log:
    """Keep the rows at `ticks`; if `average`, a noisy reward is averaged until the next tick."""
    rows = np.flatnonzero(ticks)
    agents = (
        replace(agent.rows(rows), reward=_compute_block_means(agent.reward, ticks))
        if average and not (_has_ties(agent.reward) or _is_impulse(agent.reward, ticks))
        else agent.rows(rows)
        for agent in log.agents
    )
    note = (
        f"{len(log):,} steps hold {len(rows):,} decisions. Each is counted once, "
        "and lags count decisions"
    )
    return replace(
        log.rows(rows),
        agents=tuple(agents),
        step=np.cumsum(1 + starts[rows]),
        columns=log.columns | {"(repeated rows)": note},
    )


def _mask_repeated_rewards(agent: AgentLog, log: Log, starts: Mask, shared_ticks: Mask) -> AgentLog:
    jumps = _find_jumps(agent.reward)
    changed = _find_configuration_changes(agent, skip_fresh=True)
    ticks = starts | changed if jumps is None else starts | changed | jumps
    if jumps is not None and _has_exact_repeats(agent.reward):
        ticks = starts | jumps
        mismatch_count = np.count_nonzero(ticks != shared_ticks)
        is_repeated = (
            mismatch_count < 0.1 * np.sum(~ticks) or _is_evenly_spaced(ticks, starts)
        ) and not _is_determined_by_choices(agent, log, jumps & ~starts)
    else:
        is_repeated = (
            _is_evenly_spaced(ticks, starts)
            and (jumps is None or _is_evenly_spaced(starts | jumps, starts))
            and _are_rewards_held([agent], log, ticks, starts, MAX_AGENT_VARIANCE_RATIO)
        )
    if not is_repeated or _matches_probabilities(agent, changed, starts):
        return agent
    periodic_ticks = _complete_period(ticks)
    fresh = ticks if periodic_ticks is None else periodic_ticks
    return replace(agent, reward=np.where(fresh, agent.reward, np.nan))


def _is_determined_by_choices(agent: AgentLog, log: Log, jumps: Mask) -> bool:
    """Return whether the choices explain the reward's `jumps`, so that it repeats no noise."""
    differences = np.diff(agent.reward, prepend=np.nan)
    rows = np.flatnonzero(jumps & np.isfinite(differences))[:MAX_DETERMINISM_ROWS]
    if len(rows) < MIN_TICK_COUNT:
        return False
    basis, differences = _build_choice_basis(log, [agent], rows), differences[rows]
    residuals = differences - basis @ (basis.T @ differences)
    limit = MAX_NOISE_FRACTION * (1 - basis.shape[1] / len(rows))
    return bool(residuals @ residuals < limit * (differences @ differences))


def _has_exact_repeats(reward: NDArray[Any]) -> bool:
    """Return whether many different values repeat, each far more often than by coincidence."""
    repeats = reward[1:][reward[1:] == reward[:-1]]
    if len(repeats) < MIN_REPEATED_FRACTION * len(reward):
        return False
    frequencies = np.unique_counts(repeats).counts / len(repeats)
    return bool(frequencies @ frequencies < 0.05 * len(repeats) / len(reward))


def _find_configuration_changes(agent: AgentLog, *, skip_fresh: bool = False) -> Mask:
    """Return where a component changes. `skip_fresh` leaves out those that change in every row."""
    changed = np.zeros(len(agent.reward), dtype=bool)
    for component in agent.components:
        if component.levels is not None:
            changed[1:] |= component.values[1:] != component.values[:-1]
        elif (jumps := _find_jumps(component.values)) is not None:
            changed |= jumps
        elif not skip_fresh:
            changed |= component.present
    return changed


def _find_jumps(values: NDArray[Any]) -> Mask | None:
    """Return where a piecewise constant series changes, or None for any other series."""
    differences = np.abs(np.diff(values, prepend=np.nan))
    sample = differences[np.isfinite(differences)][:MAX_FITTED_ROWS]
    threshold = 0.0
    if len(sample) and np.mean(sample == 0) < MIN_REPEATED_FRACTION:
        threshold = JUMP_THRESHOLD * np.partition(sample, len(sample) // 4)[len(sample) // 4]
        is_jump, squares = sample > threshold, (sample / sample.max()) ** 2
        if (
            is_jump.mean() < MIN_REPEATED_FRACTION
            or squares @ is_jump < MIN_JUMP_ENERGY * squares.sum()
        ):
            return None
    return (differences > threshold) | (np.isnan(differences) & np.isfinite(values))


def _matches_probabilities(agent: AgentLog, changed: Mask, starts: Mask) -> bool:
    """Return whether logged probabilities account for how often the configuration repeats."""
    if (probabilities := agent.get_probabilities(lag=1)) is None:
        return False
    rows = ~starts & agent.components[0].present
    expected = probabilities[rows].clip(0, 1)
    excess = np.count_nonzero(~changed[rows]) - expected.sum()
    return bool(excess <= MIN_Z_SCORE * np.sqrt(expected @ (1 - expected)) + 1)


def _exceeds_rate(outcomes: Mask, rates: NDArray[Any] | float, odds_ratio: float) -> bool:
    """Return whether `outcomes` are significantly more frequent than `rates`, by `odds_ratio`."""
    if len(outcomes) < MIN_TICK_COUNT:
        return False
    observed, expected = outcomes.mean(), np.mean(rates)
    standard_error = np.sqrt(expected * (1 - expected) / len(outcomes))
    return bool(
        observed - expected > max(MIN_Z_SCORE * standard_error, MIN_REPEATED_FRACTION)
        and observed * (1 - expected) > odds_ratio * expected * (1 - observed)
    )


def _get_rows_after_ticks(ticks: Mask, starts: Mask) -> NDArray[np.intp]:
    return np.flatnonzero(ticks[:-1] & ~starts[:-1] & ~starts[1:]) + 1


def _is_evenly_spaced(ticks: Mask, starts: Mask) -> bool:
    """Return whether a tick is rarer directly after another one than it is overall."""
    rows = _get_rows_after_ticks(ticks, starts)
    return bool(len(rows)) and _exceeds_rate(~ticks[rows], np.mean(~ticks[~starts]), 1.3)


def _are_simultaneous(changes: Sequence[Mask], ticks: Mask, starts: Mask) -> bool:
    """Return whether rows without any change are more frequent than independent agents explain."""
    rows = _get_rows_after_ticks(ticks, starts)
    # A segment's last change may be followed by convergence, so it is no evidence.
    next_ticks = np.append(np.flatnonzero(ticks), len(ticks))
    rows = rows[~np.append(starts, True)[next_ticks[np.searchsorted(next_ticks, rows)]]]
    if np.sum(~ticks[rows]) < 0.4 * len(rows) * np.mean(~ticks):
        return False  # bursts of changes between idle stretches, as when imitators converge
    return _exceeds_rate(~ticks[rows], _estimate_coincidence(changes, ticks, starts)[rows], 2.0)


def _estimate_coincidence(changes: Sequence[Mask], ticks: Mask, starts: Mask) -> NDArray[Any]:
    """Return, per row, the probability that a fresh draw changes nothing (capture-recapture)."""
    rows = np.flatnonzero(ticks & ~starts)
    if not len(rows):
        return np.ones(len(ticks))
    window_count = max(1, len(rows) // WINDOW_TICKS)
    edges = np.linspace(0, len(rows), window_count + 1).astype(int)
    counts = np.array([np.add.reduceat(changed[rows], edges[:-1]) for changed in changes])
    rates, probability = counts / np.diff(edges), np.zeros(window_count)
    for _ in range(100):
        probability = np.prod(1 - rates * (1 - probability), axis=0)
    return probability[np.searchsorted(rows[edges[1:-1]], np.arange(len(ticks)), "right")]


def _complete_period(ticks: Mask) -> Mask | None:
    """Add the ticks at which nothing changed, or return None if there is no fixed period."""
    rows = np.flatnonzero(ticks)
    spacings = np.diff(rows)
    period = np.bincount(spacings, minlength=1).argmax()
    if period < 2 or np.mean(spacings % period == 0) < 0.9:
        return None
    return (np.arange(len(ticks)) - rows[np.cumsum(ticks) - 1]) % period == 0


def _are_rewards_held(
    agents: Sequence[AgentLog], log: Log, ticks: Mask, starts: Mask, max_ratio: float
) -> bool:
    """Return whether most rewards vary less between ticks than, net of all choices, at ticks."""
    rows = np.flatnonzero(ticks & ~starts)[:MAX_FITTED_ROWS]
    basis = _build_choice_basis(log, agents, rows)
    votes = []
    for agent in agents:
        differences = np.diff(agent.reward, prepend=np.nan)
        between = np.abs(differences[~ticks & np.isfinite(differences)])
        valid = np.isfinite(differences[rows])
        at_ticks = np.where(valid, differences[rows], 0)
        if not (len(between) and at_ticks.any()):
            continue
        residuals = np.abs(at_ticks - basis @ (basis.T @ at_ticks))[valid]
        # Mean absolute values tolerate heavy tails.
        spread = residuals.mean() / np.sqrt(1 - basis.shape[1] / len(rows))
        margin = 1 + 2 / np.sqrt(min(len(residuals), len(between)))
        is_held = margin * between.mean() <= np.sqrt(max_ratio) * spread
        votes.append(bool(is_held) or _is_impulse(agent.reward, ticks))
    return bool(votes) and 2 * sum(votes) >= len(votes)


def _build_choice_basis(
    log: Log, agents: Sequence[AgentLog], rows: NDArray[np.intp]
) -> NDArray[np.float64]:
    """Return an orthonormal basis of the changes in all choices at `rows`, `agents` first."""
    from scipy.linalg import orth

    max_width = min(MAX_REGRESSORS, 2 * len(rows) // 3)
    regressors = [np.zeros(len(rows))]
    for agent in dict.fromkeys([*agents, *log.agents]):
        if len(regressors) > max_width:
            break
        for component in agent.components:
            codes = component.to_codes()
            regressors += [
                (codes[rows] == code) * 1.0 - (codes[rows - 1] == code)
                for code in np.unique(codes[rows])[1:]
            ]
            if component.levels is None:
                changes = np.nan_to_num(component.values[rows] - component.values[rows - 1])
                regressors.append(changes / (np.abs(changes).max(initial=0) or 1))
    return orth(np.column_stack(regressors[: max_width + 1]))
