"""Evaluation of all compared methods on the same logs."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

import influence
from influence import InfluenceGraph, InputError, Log
from influence.detectors.options import get_measure_name
from influence.detectors.search import Search
from influence.detectors.twin import MIN_PARALLEL_STEPS
from influence.measures import MEASURES, Measure, resolve_measure
from influence.parallel import thread_map, use_single_thread
from influence.validation import require_choice
from influence_app.comparison import training
from influence_app.comparison.combinations import (
    MethodResult,
    Pair,
    VoteWeights,
    combine_by_majority,
    combine_cheapest_first,
)
from influence_app.comparison.systems import sample_system
from influence_app.comparison.timing import Clock, measure_cpu_time

Progress = Callable[[int, int], None]

CALIBRATED = "calibrated"
COMBINATIONS = ("majority", "cheap_first", "learned")
MIN_MEASURES_TO_COMBINE = 3
PAPER_SIGNIFICANCE_LEVEL = 0.01
DECISION_RULES = {
    "paper": "A measure accepts a component that beats all of 99 uniform notional agents.",
    "twin": "A measure is compared with twins, notional agents that behave like the real one.",
}


class Case(NamedTuple):
    """A log, the pairs to test in it (None for all), and the seed of the notional agents."""

    log: Log
    pairs: Sequence[Pair] | None
    seed: int


def resolve_measures(measures: Iterable[str | Measure] | None) -> dict[str, Measure]:
    """Return the measure functions by name. None selects all built-in measures."""
    functions: dict[str, Measure] = {}
    for measure in [measures] if isinstance(measures, str) else measures or MEASURES:
        name, function = get_measure_name(measure), resolve_measure(measure)
        if (
            name in (CALIBRATED, *COMBINATIONS)
            or functions.setdefault(name, function) is not function
        ):
            raise InputError(f"Two methods are called {name!r}. Give each function a unique name.")
    return functions


@dataclass(frozen=True)
class MethodSuite:
    """The calibrated test, each measure under one `detector`, and the measures' combinations."""

    measures: dict[str, Measure]
    detector: str
    max_lag: int
    alpha: float

    def __post_init__(self) -> None:
        require_choice("detector", self.detector, DECISION_RULES)
        Search(self.max_lag, self.alpha)  # validates both values before any long computation

    @property
    def has_combinations(self) -> bool:
        return len(self.measures) >= MIN_MEASURES_TO_COMBINE

    def get_settings(self) -> dict[str, Any]:
        settings = {"detector": self.detector, "max_lag": self.max_lag, "alpha": self.alpha}
        return settings | ({"weights": self.weights._asdict()} if self.has_combinations else {})

    @cached_property
    def weights(self) -> VoteWeights:
        """The vote weights, fitted on random systems and never on the compared data."""
        votes = {name: self._get_training_votes(name) for name in self.measures}
        return VoteWeights.fit_to_votes(votes, training.get_labels())

    def _get_training_votes(self, name: str) -> np.ndarray:
        has_stored_level = self.detector == "paper" or self.alpha == training.STORED_ALPHA
        if has_stored_level and self.measures[name] is MEASURES.get(name):
            return training.read_votes(self.detector, name)
        return self.compute_training_votes(name, training.TRAINING_SEEDS)

    def compute_training_votes(self, name: str, seeds: Iterable[int]) -> np.ndarray:
        """Run the measure `name` on the training systems with these `seeds`."""
        with _limit_blas_threads():
            return training.compute_votes(
                lambda log, seed: self._run_measure(name, log, max_lag=0, seed=seed).pairs, seeds
            )

    def warm_up(self) -> None:
        """Load most code on a small log, so that few timings are repeated."""
        log, true_pairs = sample_system(0)
        pair = min(true_pairs, key=repr)
        log = replace(log, agents=tuple(log[name] for name in pair))
        options: dict[str, Any] = {"max_lag": 0, "pairs": [pair]}
        with _limit_blas_threads(), use_single_thread():
            influence.detect(log, **options)
            for name in self.measures:
                influence.detect(log, **options, **self._get_measure_options(name))

    def evaluate_cases(
        self,
        cases: Sequence[Case],
        on_measure_done: Callable[[], None] = lambda: None,
        **options: Any,
    ) -> list[tuple[dict[str, MethodResult], InfluenceGraph]]:
        """Return, for each case, the results by method and the default detector's graph."""
        # CPU time: several cases run on one thread each, while a single case uses all threads.
        clock = time.thread_time if len(cases) > 1 else time.process_time

        def evaluate_case(case: Case) -> tuple[dict[str, MethodResult], InfluenceGraph]:
            search_options = {
                "max_lag": self.max_lag,
                "pairs": case.pairs,
                "seed": case.seed,
                **options,
            }
            graph, default_result = _run_timed_detection(
                case.log, clock, alpha=self.alpha, **search_options
            )
            measure_results = {}
            for name in self.measures:
                measure_results[name] = self._run_measure(name, case.log, clock, **search_options)
                on_measure_done()
            # Without a reward, the calibrated test does not apply.
            calibrated_results = (
                {CALIBRATED: default_result} if graph.settings["detector"] == CALIBRATED else {}
            )
            return calibrated_results | measure_results | self._combine_results(
                measure_results
            ), graph

        if self.has_combinations:
            self.weights  # noqa: B018 - fitted here, because each thread would fit them again
        is_serial = max(len(case.log) for case in cases) < MIN_PARALLEL_STEPS
        with _limit_blas_threads(), use_single_thread() if is_serial else nullcontext():
            return thread_map(evaluate_case, cases)

    def _run_measure(
        self, name: str, log: Log, clock: Clock = time.process_time, **options: Any
    ) -> MethodResult:
        return _run_timed_detection(log, clock, **options | self._get_measure_options(name))[1]

    def _get_measure_options(self, name: str) -> dict[str, Any]:
        options = {"measure": self.measures[name], "detector": self.detector, "alpha": self.alpha}
        if self.detector == "paper":
            options |= {"decide": "p_value", "alpha": PAPER_SIGNIFICANCE_LEVEL}
        return options

    def _combine_results(self, measure_results: dict[str, MethodResult]) -> dict[str, MethodResult]:
        if not self.has_combinations:
            return {}
        results = (
            combine_by_majority(measure_results),
            combine_cheapest_first(measure_results),
            self.weights.combine_results(measure_results, self.alpha),
        )
        return dict(zip(COMBINATIONS, results, strict=True))


def _limit_blas_threads() -> threadpool_limits:
    """Set the global limit that each detection sets and restores, which would race in threads."""
    return threadpool_limits(1, user_api="blas")


def _run_timed_detection(
    log: Log, clock: Clock, **options: Any
) -> tuple[InfluenceGraph, MethodResult]:
    graph, seconds = measure_cpu_time(lambda: influence.detect(log, **options), clock)
    return graph, MethodResult(frozenset(graph.pairs()), seconds)


def make_progress_counter(progress: Progress | None, total: int) -> Callable[[], None]:
    """Return a callback that reports one more of `total` items as completed."""
    completed = count(1)
    return lambda: progress(next(completed), total) if progress else None
