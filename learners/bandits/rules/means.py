"""Rules that rank arms by their mean reward, plus a bonus or a random variate.

A row has four blocks with one entry per arm: scores, counts, reward sums and sums of squares. The
number of choices, the time of the last update, the number of window insertions and the window's
(arm, reward) pairs follow.
"""

import math

from influence.compiled import kernel
from learners.bandits.rules.sampling import sample_gamma, sample_normal, sample_uniform
from learners.bandits.state import (
    RULE_AUTHORS_DISCOUNTED_UCB,
    RULE_AUTHORS_UCB_TUNED,
    RULE_DISCOUNTED_UCB,
    RULE_EPSILON_GREEDY,
    RULE_EXPLORE_THEN_COMMIT,
    RULE_GAUSSIAN_THOMPSON,
    RULE_RANDOM,
    RULE_SLIDING_WINDOW_UCB,
    RULE_THOMPSON,
    RULE_UCB_TUNED,
    BanditState,
    Floats,
)

ARM_BLOCK_COUNT = 4
CHOICE_COUNT_OFFSET, LAST_UPDATE_OFFSET, WINDOW_COUNT_OFFSET, WINDOW_OFFSET = range(4)


@kernel(_nrt=False)
def _compute_arm_score(
    bandit: BanditState, count: float, reward_sum: float, square_sum: float, total_count: float
) -> float:
    """Return the score of one arm, after `total_count` plays of all arms."""
    if bandit.rule == RULE_THOMPSON:
        success_sample = sample_gamma(bandit, 1 + reward_sum)
        return success_sample / (success_sample + sample_gamma(bandit, 1 + count - reward_sum))
    if count == 0:
        return math.inf
    mean = reward_sum / count
    if bandit.rule == RULE_GAUSSIAN_THOMPSON:
        return mean + bandit.noise * sample_normal(bandit) / math.sqrt(count)
    width = math.log(total_count) / count if total_count > 1 else 0.0
    variance_term = bandit.bonus_scale
    if bandit.rule in (RULE_UCB_TUNED, RULE_AUTHORS_UCB_TUNED, RULE_AUTHORS_DISCOUNTED_UCB):
        variance_term = square_sum / count - mean * mean + math.sqrt(2 * width)
        if bandit.rule == RULE_UCB_TUNED and variance_term > 0.25:
            variance_term = 0.25
    return mean + math.sqrt(width * variance_term) if variance_term > 0 else mean


@kernel(lazy=True, vectorize=False, _nrt=False)
def score_means(bandit: BanditState, row: Floats, explore: bool) -> None:
    arm_count, rule = bandit.arm_count, bandit.rule
    total_count, min_count = -1.0 if rule == RULE_AUTHORS_UCB_TUNED else 0.0, math.inf
    for arm in range(arm_count):
        total_count += row[arm_count + arm]
        min_count = min(min_count, row[arm_count + arm])
    choice_count = row[ARM_BLOCK_COUNT * arm_count + CHOICE_COUNT_OFFSET]
    row[ARM_BLOCK_COUNT * arm_count + CHOICE_COUNT_OFFSET] += 1
    for arm in range(arm_count):
        count, reward_sum = row[arm_count + arm], row[2 * arm_count + arm]
        if rule == RULE_RANDOM:
            row[arm] = 0.0
        elif explore and rule == RULE_EXPLORE_THEN_COMMIT and min_count < bandit.pulls_per_arm:
            row[arm] = -count
        elif not explore or rule in (RULE_EPSILON_GREEDY, RULE_EXPLORE_THEN_COMMIT):
            row[arm] = reward_sum / count if count > 0 else 0.0
        elif (
            rule in (RULE_AUTHORS_UCB_TUNED, RULE_AUTHORS_DISCOUNTED_UCB)
            and choice_count < arm_count
        ):
            row[arm] = arm == math.floor(choice_count)
        else:
            row[arm] = _compute_arm_score(
                bandit, count, reward_sum, row[3 * arm_count + arm], total_count
            )


@kernel(_nrt=False)
def _discount_statistics(bandit: BanditState, row: Floats) -> None:
    """Discount all statistics by one play. The sum of squares uses the squared discount."""
    arm_count = bandit.arm_count
    for arm in range(arm_count):
        row[arm_count + arm] *= bandit.discount
        row[2 * arm_count + arm] *= bandit.discount
        row[3 * arm_count + arm] *= bandit.discount * bandit.discount


@kernel(_nrt=False)
def _advance_window(bandit: BanditState, row: Floats, reward: float) -> None:
    """Insert `reward` into the window, and subtract the evicted reward from the statistics."""
    arm_count = bandit.arm_count
    tail_offset = ARM_BLOCK_COUNT * arm_count
    play_count = int(row[tail_offset + WINDOW_COUNT_OFFSET])
    slot = tail_offset + WINDOW_OFFSET + 2 * (play_count % bandit.window_length)
    if play_count >= bandit.window_length:
        evicted_arm = int(row[slot])
        row[arm_count + evicted_arm] -= 1
        row[2 * arm_count + evicted_arm] -= row[slot + 1]
    row[slot], row[slot + 1] = bandit.last_arm, reward
    row[tail_offset + WINDOW_COUNT_OFFSET] += 1


@kernel(lazy=True, vectorize=False, _nrt=False)
def learn_means(bandit: BanditState, row: Floats, reward: float) -> None:
    arm_count, arm, rule = bandit.arm_count, bandit.last_arm, bandit.rule
    if rule == RULE_EXPLORE_THEN_COMMIT and row[arm_count + arm] >= bandit.pulls_per_arm:
        return
    if rule == RULE_THOMPSON:
        reward = 1.0 if sample_uniform(bandit) < reward else 0.0
    elif rule == RULE_SLIDING_WINDOW_UCB:
        _advance_window(bandit, row, reward)
    elif rule in (RULE_DISCOUNTED_UCB, RULE_GAUSSIAN_THOMPSON):
        _discount_statistics(bandit, row)
    row[arm_count + arm] += 1
    row[2 * arm_count + arm] += reward
    row[3 * arm_count + arm] += reward * reward
    row[ARM_BLOCK_COUNT * arm_count + LAST_UPDATE_OFFSET] = bandit.update_count
    if rule == RULE_AUTHORS_DISCOUNTED_UCB:
        _discount_statistics(bandit, row)
