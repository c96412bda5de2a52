"""One UCB per context, with the active context identified by a signal or by the rewards.

After the scores, a row holds a count per arm and a reward sum per arm for each context. The active
context is a property of the environment, so it is stored in the bandit's record and shared by all
states.

The signal selects a group of contexts, and the rewards select a context within that group. The
active member of a group stores the mean and count of its signals. Without a signal there is one
group.
"""

import math

from influence.compiled import kernel
from learners.bandits.state import BanditState, Floats

PRIOR_PLAYS = 4.0  # the weight of the prior variance, in rewards
MIN_VARIANCE = 1e-4
MAX_SQUARED_ERROR_RATIO = 9.0  # a squared error is clipped at this multiple of the variance
# After t plays, every arm has at least this factor times ln t, in case its first reward was an
# outlier.
MIN_PLAYS_FACTOR = 0.25
TRANSITION_REWARD_WEIGHT = 0.25  # for a reward during which the signal changed context
SHIFT_VARIANCE = 0.1  # of an arm's mean, when an unknown context begins
# A context change within about this many plays is attributed to noise.
SHORT_VISIT_STEPS = 5.0
NEW_CONTEXT_THRESHOLD_FACTOR = 1.5  # relative to the threshold for a known context


@kernel(_nrt=False)
def _switch_context(bandit: BanditState, context: int) -> None:
    bandit.context = context
    bandit.new_context_evidence = bandit.steps_in_context = 0.0
    for other in range(bandit.context_count):
        bandit.context_evidence[other] = 0.0


@kernel(_nrt=False)
def _create_context(bandit: BanditState, table: Floats) -> None:
    """Switch to a new context, which replaces the least used one."""
    context = 0
    for other in range(bandit.context_count):
        if (
            bandit.play_counts[other] + bandit.observation_counts[other]
            < bandit.play_counts[context] + bandit.observation_counts[context]
        ):
            context = other
    start = bandit.arm_count * (1 + 2 * context)
    for state in range(len(table)):
        for column in range(start, start + 2 * bandit.arm_count):
            table[state, column] = 0.0
    bandit.reward_variances[context] = max(
        bandit.noise * bandit.noise, bandit.reward_variances[bandit.context]
    )
    bandit.play_counts[context] = bandit.observation_counts[context] = 0.0
    bandit.signal_means[context] = 0.0
    _switch_context(bandit, context)


@kernel(lazy=True, vectorize=False, _nrt=False)
def _merge_context(bandit: BanditState, table: Floats, other: int) -> None:
    """Merge context `other` into the active context."""
    context, width = bandit.context, 2 * bandit.arm_count
    for row in table:
        for column in range(bandit.arm_count, bandit.arm_count + width):
            row[column + width * context] += row[column + width * other]
    bandit.observation_counts[context] += bandit.observation_counts[other]
    weight = bandit.observation_counts[other] / bandit.observation_counts[context]
    bandit.signal_means[context] += weight * (
        bandit.signal_means[other] - bandit.signal_means[context]
    )
    bandit.play_counts[context] += bandit.play_counts[other]
    bandit.observation_counts[other] = bandit.play_counts[other] = 0.0
    merged_group, bandit.context_groups[other] = bandit.context_groups[other], -1
    for member in range(bandit.context_count):
        if bandit.context_groups[member] == merged_group:
            bandit.context_groups[member] = bandit.context_groups[context]
    if bandit.choice_context == other:
        bandit.choice_context = context


@kernel(lazy=True, vectorize=False, _nrt=False)
def recognise_signal(bandit: BanditState, table: Floats) -> None:
    """Switch to the context with the nearest signal mean, or a new one beyond `tolerance`."""
    nearest, distance = -1, bandit.tolerance
    for context in range(bandit.context_count):
        if (
            bandit.observation_counts[context] > 0
            and abs(bandit.signal[0] - bandit.signal_means[context]) <= distance
        ):
            nearest, distance = context, abs(bandit.signal[0] - bandit.signal_means[context])
    if nearest < 0:
        _create_context(bandit, table)
        bandit.group_count += 1
        bandit.context_groups[bandit.context] = bandit.group_count
    elif nearest != bandit.context:
        _switch_context(bandit, nearest)
    context = bandit.context
    bandit.observation_counts[context] += 1
    bandit.signal_means[context] += (
        bandit.signal[0] - bandit.signal_means[context]
    ) / bandit.observation_counts[context]
    # Merge contexts whose signal means have converged.
    for other in range(bandit.context_count):
        is_close = abs(bandit.signal_means[other] - bandit.signal_means[context]) < bandit.tolerance
        if other != context and bandit.observation_counts[other] > 0 and is_close:
            _merge_context(bandit, table, other)


@kernel(lazy=True, vectorize=False, _nrt=False)
def _switch_within_group(bandit: BanditState, table: Floats, context: int) -> None:
    """Switch to `context` in the active group, or to a new member if `context` is -1."""
    previous = bandit.context
    group = bandit.context_groups[previous]
    signal_mean = bandit.signal_means[previous]
    observation_count = bandit.observation_counts[previous]
    if context < 0:
        _create_context(bandit, table)
    else:
        _switch_context(bandit, context)
    bandit.observation_counts[previous], current = 0.0, bandit.context
    bandit.context_groups[current] = group
    bandit.signal_means[current] = signal_mean
    bandit.observation_counts[current] = observation_count


@kernel(_nrt=False)
def _compute_log_loss(
    bandit: BanditState, row: Floats, context: int, reward: float, shift_variance: float
) -> float:
    """Return the negative log density of `reward` in `context`, with `shift_variance` added."""
    column = bandit.arm_count * (1 + 2 * context) + bandit.last_arm
    variance = bandit.reward_variances[context] * (1 + 1 / row[column]) + shift_variance
    error = reward - row[column + bandit.arm_count] / row[column]
    return (error * error / variance + math.log(variance)) / 2


@kernel(_nrt=False)
def _detect_context_change(bandit: BanditState, table: Floats, reward: float) -> None:
    """Run CUSUM tests of the active context against each other in its group and a new one."""
    row = table[bandit.last_state]
    column = bandit.arm_count * (1 + 2 * bandit.context) + bandit.last_arm
    if row[column] == 0:
        return
    bandit.steps_in_context += 1
    error = reward - row[column + bandit.arm_count] / row[column]
    duration = bandit.steps_in_context / SHORT_VISIT_STEPS
    noise_estimate = error * error / (1 + duration * duration * duration)  # `**` compiles slowly
    current_loss = _compute_log_loss(bandit, row, bandit.context, reward, 0.0)
    shifted_loss = _compute_log_loss(bandit, row, bandit.context, reward, SHIFT_VARIANCE)
    bandit.new_context_evidence = max(
        0.0, bandit.new_context_evidence + current_loss - shifted_loss
    )
    likeliest = bandit.context
    for context in range(bandit.context_count):
        is_same_group = bandit.context_groups[context] == bandit.context_groups[bandit.context]
        if is_same_group and row[bandit.arm_count * (1 + 2 * context) + bandit.last_arm] > 0:
            log_ratio = current_loss - _compute_log_loss(bandit, row, context, reward, 0.0)
            bandit.context_evidence[context] = max(
                0.0, bandit.context_evidence[context] + log_ratio
            )
            if bandit.context_evidence[context] > bandit.context_evidence[likeliest]:
                likeliest = context
    known_margin = bandit.context_evidence[likeliest] - bandit.threshold
    new_margin = bandit.new_context_evidence - NEW_CONTEXT_THRESHOLD_FACTOR * bandit.threshold
    if max(known_margin, new_margin) > 0:
        _switch_within_group(bandit, table, likeliest if known_margin >= new_margin else -1)
        bandit.reward_variances[bandit.context] = max(
            bandit.reward_variances[bandit.context], noise_estimate / 2
        )


@kernel(lazy=True, vectorize=False, _nrt=False)
def score_contexts(bandit: BanditState, row: Floats, explore: bool) -> None:
    counts_offset = bandit.arm_count * (1 + 2 * bandit.context)
    max_mean, min_mean = 0.0, 1.0
    for arm in range(bandit.arm_count):
        count = row[counts_offset + arm]
        row[arm] = row[counts_offset + bandit.arm_count + arm] / count if count > 0 else 0.0
        max_mean, min_mean = max(max_mean, row[arm]), min(min_mean, row[arm])
    if not explore:
        return
    bandit.choice_context = bandit.context
    log_time = math.log(bandit.play_counts[bandit.context] + 1)
    for arm in range(bandit.arm_count):
        count = row[counts_offset + arm]
        if count == 0 or count < min(MIN_PLAYS_FACTOR * log_time, bandit.memory_length):
            row[arm] = math.inf
        else:
            # The two terms of the empirical Bernstein bound, with the range of the means as the
            # reward range.
            width = log_time / count
            row[arm] += math.sqrt(2 * bandit.reward_variances[bandit.context] * width)
            row[arm] += bandit.bonus_scale * (max_mean - min_mean) * width


@kernel(lazy=True, vectorize=False, _nrt=False)
def learn_contexts(bandit: BanditState, table: Floats, reward: float) -> None:
    if bandit.choice_context == bandit.context:
        _detect_context_change(bandit, table, reward)
        bandit.choice_context = bandit.context
    row, context = table[bandit.last_state], bandit.choice_context
    weight = 1.0 if context == bandit.context else TRANSITION_REWARD_WEIGHT
    column = bandit.arm_count * (1 + 2 * context) + bandit.last_arm
    count, reward_sum = row[column], row[column + bandit.arm_count]
    bandit.play_counts[context] += 1
    if count > 0 and weight == 1:
        error, variance = reward - reward_sum / count, bandit.reward_variances[context]
        squared_error = min(error * error * count / (count + 1), MAX_SQUARED_ERROR_RATIO * variance)
        variance += (squared_error - variance) / (
            min(bandit.play_counts[context], bandit.memory_length) + PRIOR_PLAYS
        )
        bandit.reward_variances[context] = max(variance, MIN_VARIANCE)
    retention = min(1.0, (bandit.memory_length - weight) / count) if count > 0 else 1.0
    row[column] = count * retention + weight
    row[column + bandit.arm_count] = reward_sum * retention + weight * reward
