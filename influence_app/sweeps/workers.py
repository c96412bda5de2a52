"""Execution of sweep tasks in local joblib processes or on a Dask cluster."""

import os
import sys
import threading
import time
import uuid
import warnings
from collections.abc import Generator
from concurrent.futures import BrokenExecutor

from influence.errors import InputError, require_extra
from influence_app.sweeps.task import Result, Task, make_error_result, run_task

Results = Generator[tuple[str, Result]]

_WORKER_CRASH_RESULT = {"error": "The run killed its worker, perhaps by running out of memory."}
_CONNECT_TIMEOUT_SECONDS = 10


def run_locally(tasks: list[Task], jobs: int | None) -> Results:
    """Yield results as they complete. After a crash, tasks run singly to identify its cause."""
    import joblib

    jobs = min(jobs or joblib.cpu_count(), max(2, len(tasks)))  # jobs=1 would run in-process
    pending = {task.key: task for task in tasks}
    isolated_count = 0
    while pending:
        batch = list(pending.values())[: 1 if isolated_count else None]
        try:
            for key, result in _run_in_processes(batch, jobs):
                del pending[key]
                yield key, result
        except BrokenExecutor:
            if not isolated_count:
                isolated_count = jobs
                continue
            yield pending.pop(batch[0].key).key, _WORKER_CRASH_RESULT
        isolated_count = max(0, isolated_count - 1)


def _run_in_processes(tasks: list[Task], jobs: int) -> Results:
    from joblib import Parallel, delayed, parallel_config

    worker_options = {"initializer": _exit_with_parent, "initargs": (os.getpid(),)}
    with parallel_config("loky", **worker_options), warnings.catch_warnings():
        # joblib warns about cancelled tasks when the sweep stops early.
        warnings.filterwarnings("ignore", category=UserWarning, module="joblib")
        parallel = Parallel(jobs, return_as="generator_unordered", batch_size=1)
        yield from parallel(map(delayed(run_task), tasks))


def _exit_with_parent(parent_pid: int) -> None:
    """Exit this worker when its parent exits. Otherwise it would idle for minutes."""

    def poll_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        os._exit(1)

    if os.getppid() == parent_pid:  # false under the launcher of a Windows virtual environment
        threading.Thread(target=poll_parent, daemon=True).start()


def run_on_cluster(tasks: list[Task], address: str) -> Results:
    """Yield results as they complete. The scheduler reassigns the tasks of a lost worker."""
    with require_extra("dask"):
        from distributed import Client, KilledWorker, as_completed
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address}: {error}. Start one with `dask scheduler`, "
            "and give its address, like tcp://HOST:8786."
        ) from error
    with client:
        if not client.nthreads():
            print(f"Waiting for workers. Start some with: dask worker {address}", file=sys.stderr)
        batch_id = uuid.uuid4().hex  # unique keys bypass results cached by the scheduler
        tasks_by_name = {f"sweep-{task.key}{batch_id}": task for task in tasks}
        futures = client.map(run_task, tasks, key=list(tasks_by_name))
        for future in as_completed(futures, loop=client.loop):
            if future.cancelled():
                raise InputError(
                    f"The scheduler at {address} was lost. Finished runs are kept: "
                    "restart it, and rerun the same command to resume."
                )
            try:
                result = future.result()[1]
            except KilledWorker:
                result = _WORKER_CRASH_RESULT
            except Exception as error:
                result = make_error_result(error)
            future.release()
            yield tasks_by_name[future.key].key, result
