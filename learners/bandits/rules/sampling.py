"""Random variates from a bandit's `rng_state`."""

import math

from influence.compiled import kernel
from learners.bandits.state import BanditState
from learners.rng import draw_uniform


@kernel(_nrt=False)
def sample_uniform(bandit: BanditState) -> float:
    bandit.rng_state, sample = draw_uniform(bandit.rng_state)
    return sample


@kernel(_nrt=False)
def sample_normal(bandit: BanditState) -> float:
    radius = math.sqrt(-2 * math.log(1 - sample_uniform(bandit)))
    return radius * math.cos(2 * math.pi * sample_uniform(bandit))


@kernel(lazy=True, vectorize=False, _nrt=False)
def sample_gamma(bandit: BanditState, shape: float) -> float:
    """Sample a gamma variate with `shape` >= 1, by Marsaglia and Tsang's method."""
    mode = shape - 1 / 3
    while True:
        z = sample_normal(bandit)
        root = 1 + z / math.sqrt(9 * mode)
        if root > 0:
            cube = root * root * root
            if math.log(1 - sample_uniform(bandit)) < z * z / 2 + mode * (
                1 - cube + math.log(cube)
            ):
                return mode * cube
