"""Sweeps: every combination of scenarios, learners, measures, parameters and seeds."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from influence.errors import InputError
from influence_app.sweeps.plan import read_plan
from influence_app.sweeps.store import ResultStore
from influence_app.sweeps.workers import run_locally, run_on_cluster

if TYPE_CHECKING:
    import pandas as pd


class Sweep(NamedTuple):
    """The result of `sweep`.

    Attributes:
        runs: One row per run.
        summary: One row per combination and metric, with the mean over the seeds.
        path: The Parquet file that contains `runs`.
        reused: The number of runs that were loaded from an earlier call.
    """

    runs: pd.DataFrame
    summary: pd.DataFrame
    path: Path
    reused: int


def sweep(
    file: str | Path,
    *,
    out: str | Path | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Sweep:
    """Execute the runs of a sweep file that the output directory does not contain yet.

    A run that fails has a message in the `error` column and does not stop the others.

    Args:
        file: The sweep's TOML file.
        out: The output directory. By default, FILE-results next to the file.
        jobs: The number of parallel runs. By default, one per core.
        scheduler: The address of a Dask scheduler whose workers execute the runs.
        progress: A callback that receives (completed, total).

    Returns:
        The table of runs and the summary table.

    Raises:
        InputError: If the file is invalid, the output directory cannot be used, the scheduler is
            unreachable, or both `jobs` and `scheduler` are set.
    """
    from influence_app.sweeps.tables import build_run_table, build_summary_table

    if jobs is not None and scheduler is not None:
        raise InputError("A cluster's workers set the number of jobs. Remove --jobs.")
    file = Path(file)
    tasks = read_plan(file)
    store = ResultStore(Path(out) if out else file.with_name(f"{file.stem}-results"))
    results = {
        task.key: stored for task in tasks if (stored := store.load_result(task.key)) is not None
    }
    pending, reused = [task for task in tasks if task.key not in results], len(results)
    progress(reused, len(tasks))
    if pending:
        store.delete_tables()
        result_stream = (
            run_on_cluster(pending, scheduler) if scheduler else run_locally(pending, jobs)
        )
        with closing(result_stream):
            for key, result in result_stream:
                if "error" not in result:  # failed runs are retried on the next call
                    store.save_result(key, result)
                results[key] = result
                progress(len(results), len(tasks))
    runs = build_run_table(tasks, results)
    summary = build_summary_table(runs, [name for name in tasks[0].axes if name != "seed"])
    return Sweep(runs, summary, store.save_tables(runs, summary), reused)
