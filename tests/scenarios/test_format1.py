"""Translation to and from the names of saved format 1."""

from pathlib import Path

import numpy as np
import pytest

import scenarios
from learners.bandits import BANDITS, make_bandit
from scenarios.runs import format1
from scenarios.runs.snapshot import take_snapshot

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "data" / "format-1"


@pytest.mark.parametrize("name", ["dynamic", "bandits", "web", "web-cluster", "web-rates"])
def test_loaded_run_is_encoded_as_it_was_saved(name):
    model = scenarios.load(FIXTURE_DIRECTORY / name).model
    actual, _ = format1.encode_snapshot(take_snapshot(model, []))
    with np.load(FIXTURE_DIRECTORY / name / "state.npz") as expected:
        assert actual.keys() == set(expected)
        for key in expected:
            assert actual[key].dtype.names == expected[key].dtype.names
            for field in expected[key].dtype.names or [...]:
                np.testing.assert_array_equal(
                    actual[key][field], expected[key][field], key, strict=True
                )


@pytest.mark.parametrize("name", BANDITS)
def test_bandit_state_round_trips(name):
    learner_state = make_bandit(name, 3, seed=1).learner_state
    saved = format1.encode_learner_state(learner_state)
    assert format1.decode_learner_state(saved, learner_state.dtype) == learner_state


def test_custom_world_arrays_keep_their_keys_and_fields():
    queues = np.ones(2, [("rng_state", "u8")])
    saved = format1.encode_world({"queues": queues})
    np.testing.assert_array_equal(saved["world.queues"], queues, strict=True)
