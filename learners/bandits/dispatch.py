"""The kernels of all bandits. `bandit` is a BANDIT_STATE record; `table` has a row per state.

The rules are lazy kernels, so a run compiles only those that its bandits use.
"""

import math

from influence.compiled import kernel
from learners.bandits.rules.contexts import learn_contexts, recognise_signal, score_contexts
from learners.bandits.rules.linear import learn_linear, score_linear
from learners.bandits.rules.means import learn_means, score_means
from learners.bandits.rules.sampling import sample_uniform
from learners.bandits.rules.weights import learn_weights, score_weights
from learners.bandits.state import (
    RULE_EXP3,
    RULE_EXP4,
    RULE_GAUSSIAN_THOMPSON,
    RULE_LINUCB,
    RULE_RECALL,
    RULE_THOMPSON,
    BanditState,
    Floats,
)
from learners.base import Mask


@kernel(_nrt=False)
def observe_signal(bandit: BanditState, table: Floats) -> None:
    """Process the side information in `bandit.signal`."""
    if bandit.rule == RULE_RECALL and bandit.signal_size > 0:
        recognise_signal(bandit, table)


@kernel(_nrt=False)
def score_arms(bandit: BanditState, row: Floats, explore: bool) -> None:
    """Write the score of each arm into `row[:arm_count]`."""
    if bandit.rule in (RULE_EXP3, RULE_EXP4):
        score_weights(bandit, row)
    elif bandit.rule == RULE_LINUCB:
        score_linear(bandit, row, explore)
    elif bandit.rule == RULE_RECALL:
        score_contexts(bandit, row, explore)
    else:
        score_means(bandit, row, explore)


@kernel(_nrt=False)
def _convert_scores_to_probabilities(bandit: BanditState, row: Floats, mask: Mask) -> None:
    """Replace the scores by a uniform distribution over the allowed arms with the highest score."""
    best_score, tie_count = -math.inf, 0
    for arm in range(bandit.arm_count):
        if len(mask) and not mask[arm]:
            row[arm] = math.nan  # never the best, even among scores of -inf
        elif row[arm] > best_score or not tie_count:
            best_score, tie_count = row[arm], 1
        elif row[arm] == best_score and not bandit.breaks_ties_by_index:
            tie_count += 1
    remaining_ties = tie_count
    for arm in range(bandit.arm_count):
        is_best = row[arm] == best_score and remaining_ties > 0
        row[arm] = 1 / tie_count if is_best else 0.0
        remaining_ties -= is_best


@kernel(lazy=True, vectorize=False, _nrt=False)
def _condition_on_mask(row: Floats, mask: Mask) -> int:
    """Restrict the probabilities in `row` to the allowed arms, and return their number."""
    total, allowed_count = 0.0, 0
    for arm in range(len(mask)):
        total += row[arm] * mask[arm]
        allowed_count += mask[arm]
    for arm in range(len(mask)):
        row[arm] = mask[arm] * (row[arm] / total if total > 0 else 1 / allowed_count)
    return allowed_count


@kernel(_nrt=False)
def choose_arm(bandit: BanditState, table: Floats, state: int, mask: Mask) -> int:
    """Sample an allowed arm, and leave the probabilities in `table[state, :arm_count]`."""
    row = table[state]
    score_arms(bandit, row, bandit.arm_count > 0)  # a literal True would compile a second signature
    if bandit.rule not in (RULE_EXP3, RULE_EXP4):
        _convert_scores_to_probabilities(bandit, row, mask)
    allowed_count = _condition_on_mask(row, mask) if len(mask) else bandit.arm_count
    remaining_mass = sample_uniform(bandit)
    for arm in range(bandit.arm_count):
        if not len(mask) or mask[arm]:
            row[arm] += bandit.epsilon * (1 / allowed_count - row[arm])
        if remaining_mass >= 0 and row[arm] > 0:
            bandit.last_arm = arm
            remaining_mass -= row[arm]
    bandit.last_state, bandit.has_pending_action = state, 1
    bandit.has_probabilities = bandit.rule not in (RULE_THOMPSON, RULE_GAUSSIAN_THOMPSON)
    return bandit.last_arm


@kernel(_nrt=False)
def learn_reward(bandit: BanditState, table: Floats, reward: float) -> None:
    """Update the last chosen arm with a `reward` from `reward_low` to `reward_high`."""
    reward = min(
        1.0, max(0.0, (reward - bandit.reward_low) / (bandit.reward_high - bandit.reward_low))
    )
    row = table[bandit.last_state]
    bandit.update_count += 1
    bandit.has_pending_action = 0
    if bandit.rule in (RULE_EXP3, RULE_EXP4):
        learn_weights(bandit, row, reward)
    elif bandit.rule == RULE_LINUCB:
        learn_linear(bandit, row, reward)
    elif bandit.rule == RULE_RECALL:
        learn_contexts(bandit, table, reward)
    else:
        learn_means(bandit, row, reward)


@kernel(lazy=True, vectorize=False, _nrt=False)
def teach_reward(bandit: BanditState, table: Floats, state: int, arm: int, reward: float) -> None:
    """Update `arm` in `state` with `reward`, although the bandit did not choose it."""
    # These rules' updates read values that scoring writes.
    if bandit.rule in (RULE_EXP3, RULE_EXP4, RULE_LINUCB, RULE_RECALL):
        score_arms(bandit, table[state], bandit.arm_count > 0)
    bandit.last_state, bandit.last_arm, bandit.has_probabilities = state, arm, 0
    learn_reward(bandit, table, reward)
