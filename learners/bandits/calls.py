"""The kernels that `Bandit` calls from Python. They take its record as an array of length 1.

numba takes ten times as long to unbox a single record as an array that contains it.
"""

from typing import Any

from numpy.typing import NDArray

from influence.compiled import kernel
from learners.bandits.dispatch import choose_arm, learn_reward, observe_signal
from learners.bandits.state import BanditState, Floats

ROUNDING_TOLERANCE = 1e-9  # allowed excess, as a fraction of the reward range


@kernel(_nrt=False)
def is_reward_in_range(bandit: BanditState, reward: float) -> bool:
    tolerance = ROUNDING_TOLERANCE * (bandit.reward_high - bandit.reward_low)
    return bandit.reward_low - tolerance <= reward <= bandit.reward_high + tolerance


@kernel(vectorize=False, _nrt=False, nogil=False)
def call_observe(bandits: NDArray[Any], table: Floats) -> None:
    observe_signal(bandits[0], table)


@kernel(vectorize=False, _nrt=False, nogil=False)
def call_choose(bandits: NDArray[Any], table: Floats, state: int, mask: NDArray[Any]) -> int:
    return choose_arm(bandits[0], table, state, mask)


@kernel(vectorize=False, _nrt=False, nogil=False)
def call_update(bandits: NDArray[Any], table: Floats, reward: float) -> bool:
    """Return False, without updating, if `reward` is out of range or no action is pending."""
    if not (bandits[0].has_pending_action and is_reward_in_range(bandits[0], reward)):
        return False
    learn_reward(bandits[0], table, reward)
    return True
