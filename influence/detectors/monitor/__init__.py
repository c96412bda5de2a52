"""The anytime-valid detector: sequential tests of draws against their logged probabilities."""

from dataclasses import replace

from influence.detectors.monitor.online import DEFAULT_WINDOW, Monitor
from influence.detectors.search import Search
from influence.errors import InputError
from influence.graph import InfluenceGraph, Undecided
from influence.log import Log

__all__ = ["Monitor", "detect"]


def detect(log: Log, search: Search, *, window: int | None = DEFAULT_WINDOW) -> InfluenceGraph:
    """Run a `Monitor` over a log and return its graph after the last step.

    Args:
        log: A log with the probability of every choice.
        search: The pairs, the maximum lag and α.
        window: The minimum length in steps of a confirmation window. None keeps all edges.

    Returns:
        The graph. Continuous components and agents absent at the end are listed as undecided.

    Raises:
        InputError: If the log has no probabilities or invalid ones, or a size limit is exceeded.
    """
    if all(agent.choices is None for agent in log.agents):
        raise InputError(
            "The monitor needs the probability of each choice, and this log has none. "
            "Log them, or use the calibrated detector."
        )
    pairs = [
        (log.names[source], target)
        for target, sources in zip(log.names, search.get_source_indices(log), strict=True)
        for source in sources
    ]
    monitor = Monitor(alpha=search.alpha, max_lag=search.max_lag, window=window, pairs=pairs)
    monitor.extend(log)
    graph, requested_sources = monitor.graph(), {source for source, _ in pairs}
    untestable = [
        Undecided(agent.name, None, "untestable", f"Its {component.name} is continuous.")
        for agent in log.agents
        for component in agent.components
        if agent.name in requested_sources and component.levels is None
    ]
    untestable += [
        Undecided(name, None, "untestable", "It is absent at the end of the log.")
        for name in log.names
        if name in requested_sources and name not in graph.agents
    ]
    return replace(graph, agents=log.names, undecided=(*graph.undecided, *untestable))
