"""Convert the state of the sequential tests to edges and undecided entries."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from influence.detectors.monitor.buffer import MonitoredAgent
from influence.detectors.monitor.sequential_tests import SequentialTestTable
from influence.detectors.monitor.strength import compute_strengths
from influence.graph import Edge, Undecided

MIN_SOURCE_EXPLORATION = 3  # the sum of 1 - P(drawn level) that a test needs


def find_significant_tests(
    test_table: SequentialTestTable, present: NDArray[np.bool_]
) -> NDArray[np.intp]:
    """Return the indices of the tests that have an edge between two present agents."""
    tests = test_table.tests
    significant = np.flatnonzero(tests["detection_exploration"] < np.inf)
    source, target = tests["source"], tests["target"]
    significant = significant[present[source[significant]] & present[target[significant]]]
    if len(significant) and tests["expiry_step"].any():
        # A weak component's edge is slow to expire, so it expires with the first edge of its pair,
        # unless its e-value has peaked since.
        pair_indices = np.cumsum((source != np.roll(source, 1)) | (target != np.roll(target, 1)))
        expiry_steps = np.zeros(pair_indices[-1] + 1)
        np.maximum.at(expiry_steps, pair_indices, tests["expiry_step"])
        significant = significant[
            tests["last_peak_step"][significant] > expiry_steps[pair_indices[significant]]
        ]
    return significant


def generate_edges(
    test_table: SequentialTestTable,
    agents: Sequence[MonitoredAgent],
    test_indices: NDArray[np.intp],
) -> Iterator[Edge]:
    """Yield one edge per source, component and target, at its best lag, by descending e-value."""
    tests = test_table.tests[test_indices]
    strengths = compute_strengths(
        test_table.tests, test_table.stratifications, test_table.table, test_indices
    )
    order = np.lexsort((-strengths, -tests["max_e_value"], tests["target"]))
    rows = tests[["source", "component", "target", "lag", "max_e_value"]][order].tolist()
    listed = set()
    for (source, component, target, lag, e_value), strength in zip(
        rows, strengths[order], strict=True
    ):
        if (source, component, target) not in listed:
            listed.add((source, component, target))
            name = list(agents[source].components)[component]
            yield Edge(
                agents[source].name, name, agents[target].name, lag, float(strength), 1 / e_value
            )


def generate_undecided(
    test_table: SequentialTestTable,
    agents: Sequence[MonitoredAgent],
    test_indices: NDArray[np.intp],
) -> Iterator[Undecided]:
    """Yield the components and pairs without usable draws, and the edges that have expired."""
    tests = test_table.tests
    informative = tests[tests["source_exploration"] >= MIN_SOURCE_EXPLORATION]
    tested = set(informative[["source", "component"]].tolist())
    updated_sources = set(tests["source"][tests["update_count"] > 0].tolist())
    for source, component in sorted(set(tests[["source", "component"]].tolist()) - tested):
        name = list(agents[source].components)[component]
        if source in updated_sources:
            reason = f"Its {name} has too little random variation, given its other components."
        else:
            reason = (
                f"No draw of its {name} could be used. A draw needs its probabilities, a reward "
                "of another agent, and a step in which all watchers of the agent explored."
            )
        yield Undecided(agents[source].name, None, "untestable", reason)
    testable = set(informative["source"].tolist())
    tested_pairs = set(informative[["source", "target"]].tolist())
    for source, target in sorted(set(tests[["source", "target"]].tolist()) - tested_pairs):
        if source in testable:
            reason = "Too few steps have both a random draw of the source and the target's reward."
            yield Undecided(agents[source].name, agents[target].name, "untestable", reason)
    current_pairs = set(tests[["source", "target"]][test_indices].tolist())
    ever_significant = tests[(tests["expiry_step"] > 0) | (tests["detection_exploration"] < np.inf)]
    for source, target in sorted(
        set(ever_significant[["source", "target"]].tolist()) - current_pairs
    ):
        reason = "An influence was detected earlier, but is no longer confirmed."
        yield Undecided(agents[source].name, agents[target].name, "ambiguous", reason)
