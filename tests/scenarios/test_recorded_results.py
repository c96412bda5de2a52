"""Seeded runs, fresh and resumed, equal those that the first release recorded."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

import scenarios

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
RECORDED = json.loads((DATA_DIRECTORY / "recorded-results.json").read_text())


def compute_fingerprint(run):
    """Floats are summed, not hashed: their last bits depend on the processor."""
    digest, sums = hashlib.sha256(), []
    for agent in run.log.agents:
        for component in agent.components:
            if component.levels is None:
                sums.append(np.nansum(component.values))
            else:
                digest.update(component.values.astype(np.int64).tobytes())
        sums.append(np.nansum(agent.reward))
        if agent.choices is not None:
            sums.append(np.square(agent.choices.to_table()).sum())
    sums.append(run.curve.to_numpy().sum())
    return {"actions": digest.hexdigest(), "events": run.events, "sums": [*map(float, sums)]}


def assert_matches_recording(run, expected):
    assert compute_fingerprint(run) == expected | {
        "sums": pytest.approx(expected["sums"], rel=1e-7)
    }


@pytest.mark.parametrize("name", RECORDED["seeded"])
def test_seeded_run_matches_recording(name):
    case = RECORDED["seeded"][name]
    assert_matches_recording(scenarios.run(case["scenario"], **case["settings"]), case["result"])


@pytest.mark.parametrize("name", RECORDED["resumed"])
def test_resumed_format_1_run_matches_recording(name):
    run = scenarios.load(DATA_DIRECTORY / "format-1" / name).resume()
    assert_matches_recording(run, RECORDED["resumed"][name])


@pytest.mark.parametrize("name", RECORDED["read_only"])
def test_read_only_format_1_run_matches_recording(name):
    run = scenarios.load(DATA_DIRECTORY / "format-1" / name)
    assert_matches_recording(run, RECORDED["read_only"][name])
    with pytest.raises(ValueError, match="can be read, but not"):
        run.resume()
