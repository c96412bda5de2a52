"""A random generator whose state is one integer, so that it fits in a record (SplitMix64)."""

import numpy as np

from influence.compiled import kernel

Seed = int | np.random.SeedSequence | np.random.Generator | None


def make_rng_state(seed: Seed) -> np.uint64:
    """Return the generator's initial state for `seed`."""
    return np.random.default_rng(seed).integers(2**64, dtype=np.uint64)


@kernel
def draw_uniform(rng_state: np.uint64) -> tuple[np.uint64, float]:
    """Return the next state, and a sample that is uniform on [0, 1)."""
    rng_state += np.uint64(0x9E3779B97F4A7C15)
    bits = (rng_state ^ (rng_state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return rng_state, float(np.int64(bits >> np.uint64(11))) * 2.0**-53
