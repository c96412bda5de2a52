"""The seed and measure options that detectors share."""

from collections.abc import Callable

import numpy as np


def make_detector_rng(seed: int, *key: int) -> np.random.Generator:
    """Return a generator that differs from `default_rng(seed)`, which may have made the log."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(*b"notional", *key)))


def get_measure_name(measure: str | Callable[..., float]) -> str:
    """Return the name of `measure` for a graph's settings."""
    return measure if isinstance(measure, str) else getattr(measure, "__name__", repr(measure))
