"""LinUCB: one ridge regression per arm, updated by recursive least squares.

After the scores, a row holds a scratch vector, and then each arm's coefficients and inverse design
matrix.
"""

import math

from influence.compiled import kernel
from learners.bandits.state import BanditState, Floats


@kernel(_nrt=False)
def _predict_reward(bandit: BanditState, row: Floats, arm: int) -> tuple[float, float, int]:
    """Return the prediction, x'A⁻¹x and the model's offset. Write A⁻¹x to the scratch vector."""
    feature_count = bandit.signal_size + 1
    model_offset = bandit.arm_count + feature_count + arm * feature_count * (feature_count + 1)
    prediction = leverage = 0.0
    for i in range(feature_count):
        gain = 0.0
        for j in range(feature_count):
            gain += row[model_offset + feature_count * (i + 1) + j] * bandit.features[j]
        row[bandit.arm_count + i] = gain
        leverage += gain * bandit.features[i]
        prediction += row[model_offset + i] * bandit.features[i]
    return prediction, max(leverage, 0.0), model_offset


@kernel(lazy=True, vectorize=False, _nrt=False)
def score_linear(bandit: BanditState, row: Floats, explore: bool) -> None:
    for i in range(bandit.signal_size):
        bandit.features[i + 1] = bandit.signal[i]
    for arm in range(bandit.arm_count):
        prediction, leverage, _ = _predict_reward(bandit, row, arm)
        row[arm] = prediction + bandit.bonus_scale * math.sqrt(leverage) if explore else prediction


@kernel(lazy=True, vectorize=False, _nrt=False)
def learn_linear(bandit: BanditState, row: Floats, reward: float) -> None:
    feature_count = bandit.signal_size + 1
    prediction, leverage, model_offset = _predict_reward(bandit, row, bandit.last_arm)
    for i in range(feature_count):
        gain = row[bandit.arm_count + i] / (1 + leverage)
        row[model_offset + i] += gain * (reward - prediction)
        for j in range(feature_count):
            row[model_offset + feature_count * (i + 1) + j] -= gain * row[bandit.arm_count + j]
