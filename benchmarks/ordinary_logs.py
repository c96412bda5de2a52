"""False, silently missed and undecided pairs on ordinary kinds of logs, with default settings.

    python -m benchmarks.ordinary_logs [--kind NAME ...] [--seeds N] [--first-seed N]

A log that is refused as a running total is read again with `cumulative=True`, as the message says.
Any other refusal leaves all of its pairs undecided.
"""

import argparse
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import influence
from benchmarks import ordinary_kinds
from benchmarks.worlds import confounded
from influence.intervals import mean_interval

LOG_KINDS = ordinary_kinds.LOG_KINDS | confounded.LOG_KINDS
FIRST_SEED = 1000


class Outcome(NamedTuple):
    """The shares of false edges, of true pairs that are lost or undecided, and of other pairs."""

    false_edges: float
    silently_missed: float
    undecided_true: float
    undecided_other: float
    refused: bool


def evaluate_case(table: pd.DataFrame, true_pairs: set[Any], **options: Any) -> Outcome:
    try:
        graph = influence.detect(table, **options)
    except influence.InputError as error:
        if "--cumulative" in str(error) and not options:
            return evaluate_case(table, true_pairs, cumulative=True)._replace(refused=True)
        return Outcome(0, 0, 1, 1, refused=True)
    edges, all_pairs = graph.pairs(), set(permutations(graph.agents, 2))
    undecided = {
        (source, target)
        for entry in graph.undecided
        for source, target in all_pairs - edges
        if entry.source in (None, source) and entry.target in (None, target)
    }

    def compute_share(pairs: set[Any], population: set[Any]) -> float:
        return len(pairs & population) / max(1, len(population))

    return Outcome(
        compute_share(edges - true_pairs, edges),
        compute_share(true_pairs - edges - undecided, true_pairs),
        compute_share(undecided, true_pairs),
        compute_share(undecided, all_pairs - true_pairs),
        refused=False,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kind", nargs="+", choices=LOG_KINDS, default=list(LOG_KINDS))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    print(f"{'kind':28}", *(f"{name:18}" for name in Outcome._fields))
    for name in options.kind:
        outcomes = [evaluate_case(*LOG_KINDS[name](np.random.default_rng(seed))) for seed in seeds]
        *shares, refusals = zip(*outcomes, strict=True)
        intervals = (f"{mean_interval(values):.2f} " for values in shares)
        print(f"{name:28}", *intervals, f"{sum(refusals)} of {len(seeds)}", flush=True)


if __name__ == "__main__":
    main()
