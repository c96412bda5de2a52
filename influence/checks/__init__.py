"""Checks that run before and after any detector, whatever the source of the log."""

from collections.abc import Callable
from dataclasses import replace

from influence.checks.context import check_context
from influence.checks.excluded import check_excluded_columns
from influence.checks.idle import encode_idle_steps, iter_untested_gaps
from influence.checks.polling import drop_polled_rows
from influence.checks.replays import drop_copied_rows, drop_replayed_rows
from influence.detectors.search import Search
from influence.graph import InfluenceGraph
from influence.log import Log

MIN_ROW_COUNT = 20  # no row check can be significant on fewer


def drop_repeated_rows(log: Log) -> Log:
    """Keep one row per fresh draw, and note each change in `columns`."""
    if len(log) < MIN_ROW_COUNT:
        return log
    return drop_copied_rows(drop_polled_rows(drop_replayed_rows(log)))


def detect_with_checks(
    log: Log, search: Search, run_detector: Callable[[Log, Search], InfluenceGraph]
) -> InfluenceGraph:
    """Run the detector on the prepared log, then check its graph against the other columns."""
    log = encode_idle_steps(drop_repeated_rows(log))
    graph = check_context(run_detector(log, search), log, search, run_detector)
    sources = set(log.names) if search.pairs is None else {source for source, _ in search.pairs}
    gaps = (entry for entry in iter_untested_gaps(log) if entry.source in sources)
    graph = replace(graph, undecided=(*graph.undecided, *gaps), columns=log.columns)
    return check_excluded_columns(graph, log, search, run_detector)
