"""Cycles with sharp boundaries, which an even grid of phases leaves confounded."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from influence import AgentLog, Component, Log
from influence.detectors.calibrated.features.periodicity import find_periodic_context, find_segments
from tests.calibrated.logs import build_log


@given(st.integers(0, 999), st.floats(0, 8))
def test_segments_match_exhaustive_search(seed, penalty):
    phases, series = np.arange(18) % 6, np.random.default_rng(seed).normal(size=(2, 18))

    def compute_gain(segments):
        labels = segments[phases]
        explained = sum(
            np.sum(np.bincount(labels, row) ** 2 / np.bincount(labels)) for row in series
        )
        return explained - penalty * (segments[-1] + 1)

    candidates = (np.cumsum([0, *starts]) for starts in itertools.product((0, 1), repeat=5))
    actual = compute_gain(find_segments(series, phases, 6, penalty))
    assert actual == pytest.approx(max(map(compute_gain, candidates)))


def test_working_week_in_quarter_hours_is_encoded_exactly():
    rng, steps = np.random.default_rng(0), np.arange(3000)
    days, hours = np.divmod(steps / 4, 24)
    is_busy = (hours >= 8) & (hours < 18) & (days % 7 < 5)
    actions = (Component.from_values("action", rng.integers(2, size=len(steps))),)
    agents = (AgentLog(name, actions, 3 * is_busy + rng.normal(size=len(steps))) for name in "abcd")
    phases = find_periodic_context(Log(tuple(agents), steps))[0].values
    predicted = (np.bincount(phases, is_busy) / np.bincount(phases))[phases]
    assert np.mean(np.abs(predicted - is_busy)) < 0.005


def draw_persistent_log(seed, cycle_amplitude):
    """Draw choices that last about 50 steps, and rewards with a cycle of 240 steps."""
    rng, shape = np.random.default_rng(seed), (30_000, 10)
    switch_counts = (rng.random(shape) < 0.02).cumsum(axis=0)
    choices = np.take_along_axis(rng.integers(4, size=shape), switch_counts, axis=0)
    cycle = cycle_amplitude * np.sin(2 * np.pi * np.arange(shape[0]) / 240)
    is_explored = rng.random(shape) < 0.3
    choices = np.where(is_explored, rng.integers(4, size=shape), choices)
    return build_log(choices, choices + cycle[:, None] + rng.normal(size=shape))


def test_persistent_choices_have_no_cycle():
    assert not any(find_periodic_context(draw_persistent_log(seed, 0)) for seed in range(10))


def test_weak_cycle_is_found_beside_persistent_choices():
    assert len(find_periodic_context(draw_persistent_log(0, 0.3))) == 1
