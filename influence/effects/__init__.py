"""The size and direction of each edge's effect, and bounds for the pairs without an edge."""

from collections.abc import Collection
from dataclasses import replace

from influence.effects.log_estimates import LogEstimates
from influence.errors import InputError
from influence.graph import InfluenceGraph
from influence.log import Log, Name

__all__ = ["attach_log"]


def attach_log(
    graph: InfluenceGraph, log: Log, pairs: Collection[tuple[Name, Name]] | None = None
) -> InfluenceGraph:
    """Let a graph estimate its effects and bounds from a log, when they are first requested.

    Args:
        graph: A graph from any source. The estimates that a saved graph stores are kept.
        log: The log in which the graph was detected. The result refers to it without a copy.
        pairs: The (source, target) pairs that were tested. By default, all pairs were.

    Returns:
        A copy of `graph`. A graph of outcomes other than the reward is returned as it is.

    Raises:
        InputError: If `log` is not a Log, or lacks an agent of an edge.
    """
    if not isinstance(log, Log):
        raise InputError(f"log is a {type(log).__name__}, not a Log. Use influence.read_log.")
    if missing := {name for pair in graph.pairs() for name in pair}.difference(log.names):
        raise InputError(
            f"The log lacks the graph's agent {missing.pop()!r}. Pass the log of its detection."
        )
    if graph.settings.get("outcome"):
        return graph
    return replace(graph, estimates=LogEstimates(graph, log, pairs))
