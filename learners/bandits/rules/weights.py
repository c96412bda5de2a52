"""EXP3 and EXP4: exponential weights on estimated losses. Their scores are probabilities.

After the scores, a row holds the number of updates, and the loss of each arm (EXP3) or expert
(EXP4). For EXP4, the experts' weights and each expert's distribution over the arms follow.
"""

import math

from influence.compiled import kernel
from learners.bandits.rules.sampling import sample_uniform
from learners.bandits.state import RULE_EXP3, BanditState, Floats

MIN_PROBABILITY = 1e-100  # keeps importance weights finite


@kernel(_nrt=False)
def _compute_softmax(bandit: BanditState, row: Floats, output_offset: int) -> None:
    """Convert the losses into weights that sum to 1, and write them at `output_offset`."""
    expert_count, losses_offset = bandit.expert_count, bandit.arm_count + 1
    eta = bandit.eta
    if eta == 0:
        eta = math.sqrt(math.log(expert_count) / (bandit.arm_count * (row[bandit.arm_count] + 1)))
    min_loss, total = math.inf, 0.0
    for expert in range(expert_count):
        min_loss = min(min_loss, row[losses_offset + expert])
    for expert in range(expert_count):
        row[output_offset + expert] = math.exp(eta * (min_loss - row[losses_offset + expert]))
        total += row[output_offset + expert]
    for expert in range(expert_count):
        row[output_offset + expert] /= total


@kernel(lazy=True, vectorize=False, _nrt=False)
def score_weights(bandit: BanditState, row: Floats) -> None:
    arm_count, expert_count = bandit.arm_count, bandit.expert_count
    weights_offset = 0 if bandit.rule == RULE_EXP3 else arm_count + 1 + expert_count
    _compute_softmax(bandit, row, weights_offset)
    if bandit.rule != RULE_EXP3:
        for arm in range(arm_count):
            row[arm] = 0.0
            for expert in range(expert_count):
                row[arm] += (
                    row[weights_offset + expert]
                    * row[weights_offset + expert_count + expert * arm_count + arm]
                )


@kernel(_nrt=False)
def _train_expert(bandit: BanditState, row: Floats, advice_offset: int, loss: float) -> None:
    """Apply one EXP3 update to the distribution at `advice_offset`."""
    probability = row[advice_offset + bandit.last_arm]
    row[advice_offset + bandit.last_arm] *= math.exp(-bandit.expert_eta * loss / probability)
    total = 0.0
    for arm in range(bandit.arm_count):
        row[advice_offset + arm] = max(row[advice_offset + arm], MIN_PROBABILITY)
        total += row[advice_offset + arm]
    for arm in range(bandit.arm_count):
        row[advice_offset + arm] /= total


@kernel(lazy=True, vectorize=False, _nrt=False)
def learn_weights(bandit: BanditState, row: Floats, reward: float) -> None:
    arm_count, arm, expert_count = bandit.arm_count, bandit.last_arm, bandit.expert_count
    losses_offset, weights_offset = arm_count + 1, arm_count + 1 + expert_count
    loss_estimate = (1 - reward) / max(row[arm], MIN_PROBABILITY)
    row[arm_count] += 1
    if bandit.rule == RULE_EXP3:
        row[losses_offset + arm] += loss_estimate
        return
    # Only the expert that sampled the arm is updated. It is drawn from its posterior given the arm.
    remaining_mass = sample_uniform(bandit) * row[arm] if bandit.expert_eta > 0 else -1.0
    for expert in range(expert_count):
        advice_offset = weights_offset + expert_count + expert * arm_count
        row[losses_offset + expert] += row[advice_offset + arm] * loss_estimate
        joint_probability = row[weights_offset + expert] * row[advice_offset + arm]
        if 0 <= remaining_mass < joint_probability:
            _train_expert(bandit, row, advice_offset, 1 - reward)
        remaining_mass -= joint_probability
