"""Execution of the experiments, with the results in three long-format tables."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import scenarios
from influence import Log, measures
from influence.accuracy import compute_accuracy
from influence.detectors.paper import Scores, scores
from influence.detectors.paper.scoring import PAPER_BUCKETS, PAPER_RANDOM_SHARE
from influence_app.influence_paper.design import (
    BYSTANDER,
    NOTIONAL_WITHOUT_GREEDY,
    WINDOW,
    Experiment,
)

Rows = list[dict[str, Any]]


class Results(NamedTuple):
    """Tables with a row per score comparison, per learning-curve point, and per learning run."""

    detections: pd.DataFrame
    curves: pd.DataFrame
    runs: pd.DataFrame


def _compare_with_baselines(
    log: Log, component: str, baselines: Sequence[str], **options: Any
) -> Iterator[bool]:
    """Yield whether the second agent outscores each baseline. As in the paper, a tie is a miss."""
    target, source = log.names[:2]
    notional_scores = scores(log, source, component, target, notional=1, random_share=0, **options)
    for baseline in baselines:
        comparison = notional_scores
        if baseline == BYSTANDER:
            bystander_scores = scores(
                log, baseline, component, target, notional=0, random_share=0, **options
            )
            comparison = Scores(notional_scores.real, np.array([bystander_scores.real]))
        elif baseline == NOTIONAL_WITHOUT_GREEDY:
            random_share = PAPER_RANDOM_SHARE
            comparison = scores(
                log, source, component, target, notional=1, random_share=random_share, **options
            )
        yield comparison.p_value < 1


def _compute_detections(experiment: Experiment, log: Log, seed: int) -> Iterator[dict[str, Any]]:
    options = {"condition": experiment.condition, "buckets": PAPER_BUCKETS, "seed": seed}
    for steps in experiment.steps:
        window_log = log.rows(slice(max(0, steps - WINDOW), steps))
        choices = window_log.agents[1].choices
        point = {"steps": steps, "epsilon": 1.0 if choices is None else float(choices.epsilon[-1])}
        for component in window_log.agents[1].components:
            for measure in measures.MEASURES:
                outcomes = _compare_with_baselines(
                    window_log, component.name, experiment.baselines, measure=measure, **options
                )
                row = point | {"component": component.name, "measure": measure}
                for baseline, detected in zip(experiment.baselines, outcomes, strict=True):
                    yield row | {"rival": baseline, "detected": detected}


def run_trial(experiment: Experiment, seed: int) -> tuple[Rows, Rows, Rows]:
    """Return one run's rows for each table of `Results`."""
    length_setting: dict[str, Any] = {} if experiment.curve else {"steps": max(experiment.steps)}
    run = scenarios.run(seed=seed, **(experiment.settings | length_setting))
    label = {"experiment": experiment.name, "seed": seed}
    detections = [label | row for row in _compute_detections(experiment, run.log, seed)]
    if not experiment.curve:
        return detections, [], []
    true_pairs = {frozenset((edge.source, edge.target)) for edge in run.true_edges}
    adopted_pairs = {
        frozenset((expansion["source"], expansion["target"])) for expansion in run.expansions
    }
    metrics = {key: run.scores[key] for key in ("score", "steps_to_95", "regret")}
    metrics |= compute_accuracy(adopted_pairs, true_pairs)._asdict()  # type: ignore[arg-type]
    return detections, [label | row for row in run.curve.to_dict("records")], [label | metrics]


def run_experiments(
    experiments: Sequence[Experiment],
    seed: int,
    progress: Callable[[int, int], None] = lambda completed, total: None,
) -> Results:
    """Run all trials. Run n always has seed `seed` + n, so learners are compared on paired runs."""
    trials = [
        (experiment, seed + run) for experiment in experiments for run in range(experiment.runs)
    ]
    trials.sort(key=lambda trial: (trial[1] - seed) / trial[0].runs)  # for an even progress bar
    core_count = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    finished = Parallel(core_count, return_as="generator")(
        delayed(run_trial)(*trial) for trial in trials
    )
    tables: tuple[Rows, Rows, Rows] = ([], [], [])
    for completed, rows in enumerate(finished, 1):
        for table, new_rows in zip(tables, rows, strict=True):
            table += new_rows
        progress(completed, len(trials))
    return Results(*map(pd.DataFrame, tables))
