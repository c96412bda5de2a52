"""`influence.detect`: read the data, select the detector and return its graph."""

import importlib
import inspect
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np

from influence.checks import detect_with_checks
from influence.detectors import DETECTORS
from influence.detectors.search import DEFAULT_MAX_DELAY, DEFAULT_MAX_LAG, Search
from influence.effects import attach_log
from influence.effects.sparse_rewards import report_sparse_rewards
from influence.errors import InputError, get_entry, make_unknown_error
from influence.graph import InfluenceGraph
from influence.log import Log, Name
from influence.progress import track_phase
from influence.sources import OPTIONS, read_log
from influence.sources.options import Columns, match_columns, resolve_columns, split_names
from influence.validation import require_integer, require_number


def detect(
    data: Any,
    *,
    detector: str | None = None,
    measure: str | Callable[..., float] | None = None,
    max_lag: int | None = None,
    alpha: float = 0.05,
    pairs: Collection[tuple[Name, Name]] | None = None,
    seed: int = 0,
    **options: Any,
) -> InfluenceGraph:
    """Detect which agent's configuration influences which agent's reward.

    Args:
        data: A Log, or any input that `read_log` accepts.
        detector: "calibrated", "twin", "paper" or "monitor". The default is "calibrated", or
            "twin" if there is a `measure` or an outcome.
        measure: The name of a dependency measure, or a function of two arrays.
        max_lag: The maximum number of steps between a configuration and its effect. By default,
            lags 0 to 2 are tested, and the calibrated detector scans for delays of up to 100 steps.
        alpha: The upper bound on the expected proportion of false edges.
        pairs: The (source, target) pairs to test. By default, all pairs are tested.
        seed: The seed of the detector and of a PettingZoo environment's run.
        **options: Options of `read_log` (`reward`, `config`, `state`, `steps`, ...) or of the
            detector. `outcome` names state columns to use as targets instead of the reward. If
            the log has no reward, all per-agent state columns are outcomes.

    Returns:
        The detected edges, and the pairs that the data cannot decide.

    Raises:
        InputError: If the data cannot be read, or an option is unknown or invalid.

    Example:
        graph = influence.detect("log.csv", reward="score", cumulative=True)
    """
    search = Search(
        DEFAULT_MAX_LAG if max_lag is None else require_integer("max_lag", max_lag, 0),
        require_number("alpha", alpha, 0, 1),
        pairs,
        seed,
        max_delay=DEFAULT_MAX_DELAY if max_lag is None else 0,
    )
    read_options = {name: options.pop(name) for name in OPTIONS if name in options}
    if measure is not None:
        options["measure"] = measure
    outcome = read_options.get("outcome")
    default_detector = "twin" if measure is not None or outcome else "calibrated"
    # Validate the options before reading, which can be slow.
    _load_detector(detector or default_detector, [*options, *["outcome"] * bool(outcome)])
    log = read_log(data, seed=seed, **read_options)
    if targets := _resolve_outcomes(log, outcome, automatic=detector in (None, "twin")):
        options["outcome"], default_detector = targets, "twin"
    run_detector = _load_detector(detector or default_detector, options)

    def run_search(checked_log: Log, checked_search: Search) -> InfluenceGraph:
        return run_detector(checked_log, checked_search, **options)

    with track_phase("Detecting"):
        if detector == "paper":  # the paper's method runs unmodified
            graph = replace(run_search(log, search), columns=log.columns)
        else:
            graph = report_sparse_rewards(detect_with_checks(log, search, run_search), log)
    return attach_log(graph, log, search.pairs)


def _resolve_outcomes(log: Log, requested: Columns, *, automatic: bool) -> tuple[str, ...]:
    state_names = list(
        dict.fromkeys(component.name for agent in log.agents for component in agent.state)
    )
    if requested:
        items = (item.removeprefix("state.") for item in split_names(requested))
        # In a wide table, `cam1.x` has become the state column `x`.
        items = (
            item if match_columns(item, state_names) else item.rpartition(".")[2] for item in items
        )
        return tuple(resolve_columns("outcome", list(items), state_names))
    lacks_rewards = (
        automatic and state_names and all(np.isnan(agent.reward).all() for agent in log.agents)
    )
    return tuple(state_names) if lacks_rewards else ()


def _load_detector(name: str, options: Collection[str]) -> Callable[..., InfluenceGraph]:
    """Return the detector's function, after checking that it accepts `options`."""
    get_entry("detector", name, DETECTORS)
    run_detector = importlib.import_module(f"influence.detectors.{name}").detect
    detector_options = list(inspect.signature(run_detector).parameters)[2:]
    for option in sorted(set(options) - set(detector_options)):
        if option in ("measure", "outcome"):
            raise InputError(f"The {name} detector takes no {option}. Use the twin detector.")
        general_options = list(inspect.signature(detect).parameters)[1:-1]
        raise make_unknown_error(
            f"option of the {name} detector",
            option,
            [*detector_options, *general_options, *OPTIONS],
        )
    return run_detector
