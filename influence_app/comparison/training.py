"""The training data of the `learned` combination: the measures' votes on random systems.

The votes of the built-in measures are package data. After a change to a detector, regenerate them:

    python -m benchmarks.combinations --write-votes
"""

import json
from collections.abc import Callable, Collection, Iterable
from itertools import permutations
from pathlib import Path

import numpy as np

from influence import Log
from influence.parallel import thread_map
from influence_app.comparison.combinations import Pair
from influence_app.comparison.systems import sample_system

VOTES_PATH = Path(__file__).with_name("training_votes.json")
TRAINING_SEEDS = range(16)
STORED_ALPHA = 0.05


def compute_votes(
    detect_pairs: Callable[[Log, int], Collection[Pair]], seeds: Iterable[int]
) -> np.ndarray:
    """Return for each pair of each system whether `detect_pairs(log, seed)` contains it."""

    def evaluate_system(seed: int) -> list[bool]:
        log, _ = sample_system(seed)
        detected_pairs = detect_pairs(log, seed)
        return [pair in detected_pairs for pair in permutations(log.names, 2)]

    return np.concatenate(thread_map(evaluate_system, seeds))


def get_labels() -> np.ndarray:
    """Return for each pair of each training system whether it is a true pair."""
    return compute_votes(lambda _, seed: sample_system(seed)[1], TRAINING_SEEDS)


def read_votes(detector: str, measure_name: str) -> np.ndarray:
    """Return the stored votes of a built-in measure, at `STORED_ALPHA`."""
    digits = json.loads(VOTES_PATH.read_text(encoding="utf-8"))[detector][measure_name]
    return np.array(list(digits)) == "1"


def write_votes(votes: dict[str, dict[str, np.ndarray]]) -> None:
    """Store the `votes` by detector and measure, as one digit per pair."""
    text = json.dumps(votes, indent=2, default=lambda flags: "".join(map(str, flags.astype(int))))
    VOTES_PATH.write_text(text + "\n", encoding="utf-8")
