"""A sweep's results as tables."""

import json
from typing import Any

import numpy as np
import pandas as pd

from influence.intervals import Interval, mean_interval
from influence.output.display import format_interval
from influence_app.sweeps.task import Result, Task
from influence_app.terminal import print_table

_SUMMARY_COLUMNS = ["figure", "runs", "mean", "low", "high"]
_MAIN_METRICS = ("score", "mean_reward")
_NAMED_AXES = ("scenario", "learner", "detector", "measure")


def build_run_table(tasks: list[Task], results: dict[str, Result]) -> pd.DataFrame:
    """Return one row per run, in the order of `tasks` rather than of completion."""
    axes = {name: _make_homogeneous([task.axes[name] for task in tasks]) for name in tasks[0].axes}
    rows = [results[task.key] for task in tasks]
    names = dict.fromkeys(name for row in rows for name in row if name not in (*axes, "error"))
    metrics = {name: [row.get(name) for row in rows] for name in names}
    # A metric that is None in every run, such as steps_to_95, still gets a float column.
    empty_column_types = {name: float for name, values in metrics.items() if set(values) == {None}}
    errors = pd.array([row.get("error") for row in rows], dtype="string")
    return pd.DataFrame(axes | metrics | {"error": errors}).astype(empty_column_types)


def _make_homogeneous(values: list[Any]) -> list[Any]:
    """Return `values` with a single type for Parquet: lists and mixed types become strings."""
    types = set(map(type, values))
    if types in ({str}, {bool}) or (types <= {int, float} and max(map(abs, values)) < 2**63):
        return values
    return [value if isinstance(value, str) else json.dumps(value, default=str) for value in values]


def build_summary_table(runs: pd.DataFrame, axes: list[str]) -> pd.DataFrame:
    """Return each metric's mean over the seeds, its 95% interval and its number of runs."""
    metrics = runs.drop(columns=[*axes, "seed"]).select_dtypes("number").columns
    rows = [
        (*combination, metric, len(values), *mean_interval(values))
        for combination, group in runs.groupby(axes, sort=False, dropna=False)
        for metric in metrics
        if len(values := group[metric].dropna())
    ]
    return pd.DataFrame(rows, columns=[*axes, *_SUMMARY_COLUMNS])


def to_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    return table.astype(object).where(table.notna(), None).to_dict("records")


def print_sweep(runs: pd.DataFrame, summary: pd.DataFrame) -> None:
    axes = list(summary.columns[: -len(_SUMMARY_COLUMNS)])
    rows = []
    for _, group in summary.groupby(axes, sort=False, dropna=False):
        metrics = {row["figure"]: row for row in to_records(group)}
        main_metric = next((metrics[name] for name in _MAIN_METRICS if name in metrics), None)
        pairs = (metrics[name]["mean"] for name in ("found_pairs", "false_pairs"))
        rows.append(
            [
                _format_combination(group, axes),
                group["runs"].max(),
                main_metric and _format_estimate(main_metric),
                *pairs,
            ]
        )
    if rows:
        title = "Means over the seeds: the result with its 95% interval, and the detected pairs"
        print_table(title, ("combination", "runs", "result", "true", "false"), rows)
    failed = [
        (len(group), _format_combination(group, [*axes, "seed"]), error)
        for error, group in runs.groupby("error", sort=False)
    ]
    if failed:
        print_table("Failed; the same command retries them", ("runs", "first", "error"), failed)


def _format_combination(group: pd.DataFrame, axes: list[str]) -> str:
    prefixes = {name: "" if name in _NAMED_AXES else f"{name}=" for name in axes}
    return " ".join(f"{prefix}{group[name].iloc[0]}" for name, prefix in prefixes.items())


def _format_estimate(row: dict[str, Any]) -> str:
    interval = Interval(*np.array([row["mean"], row["low"], row["high"]], float))  # None is NaN
    return f"{row['figure'].removeprefix('mean_')} {format_interval(interval, 3)}"
