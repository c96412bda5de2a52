"""Take a run's steps for a command, then save and print it, even if the process is stopped."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from datetime import datetime
from pathlib import Path
from typing import cast

import typer

from influence.errors import InputError
from influence.output.directories import require_unused_directory
from influence_app.terminal import print_json, track_command_phase
from scenarios import ControllerRun, Interrupted, Run
from scenarios.core.interrupts import defer_interrupts, interrupt_on_termination
from scenarios.runs.storage import PICTURE_FILE

type Progress = Callable[[int, int], None]

INTERRUPTED_EXIT_CODE = 130


@contextmanager
def _ignore_closed_output() -> Iterator[None]:
    """After SIGHUP the terminal is gone, and every write fails, including the flush at exit."""
    try:
        yield
    except OSError, SystemExit:  # rich turns a broken pipe into SystemExit
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _print_status(message: str) -> None:
    with _ignore_closed_output():
        typer.echo(message, err=True)


def execute_run(
    take_steps: Callable[[Progress], ControllerRun], label: str, out: Path | None, json: bool
) -> None:
    """Call `take_steps`, and save its run in `out`. An interrupted run is always saved."""
    is_interrupted, error, saved_path = False, None, None
    with interrupt_on_termination():
        try:
            # A user's own code may print, and --json promises JSON alone.
            with track_command_phase(label) as progress, redirect_stdout(sys.stderr):
                run = take_steps(progress)
        except Interrupted as interrupt:
            run, is_interrupted, error = interrupt.run, True, interrupt.__cause__
            _print_status(f"Stopped after {run.steps:,} steps.")
        try:
            saved_path = _save_run(run, out) if out or (is_interrupted and not error) else None
        finally:  # print the results even if saving fails
            if not error:
                with _ignore_closed_output() if is_interrupted else nullcontext():
                    _print_results(run, saved_path, json)
    if saved_path:
        _print_status(f"Saved in {saved_path}")
        if (picture_path := saved_path / PICTURE_FILE).exists():
            _print_status(f"{picture_path} shows the network and the learning curve.")
    elif isinstance(run, Run) and not (json or error):
        _print_status(f"Pass --out DIR to save the run and its picture, {PICTURE_FILE}.")
    if error:
        raise error
    if is_interrupted:
        raise typer.Exit(INTERRUPTED_EXIT_CODE)


def _print_results(run: ControllerRun, saved_path: Path | None, json: bool) -> None:
    from influence_app.graph_tables import print_graph
    from influence_app.run_tables import get_metric_rows, print_run
    from influence_app.terminal import print_table

    with track_command_phase("Evaluating the run"):
        summary = run.summary
    if json:
        print_json(summary | ({"path": str(saved_path)} if saved_path else {}))
    elif run.true_edges is not None:
        print_run(cast(Run, run))
    else:
        print_graph(run.graph)
        settings = run.controller.settings
        title = f"{settings.learner}, seed {settings.seed}: {run.steps:,} steps"
        print_table(title, ["metric", "value"], get_metric_rows(run))


def _save_run(run: ControllerRun, out: Path | None) -> Path:
    timestamp = f"{datetime.now():%Y%m%d-%H%M%S}"
    directory = out or Path(f"cut-short-{timestamp}")
    with defer_interrupts():
        with track_command_phase("Evaluating the run"):
            run.summary  # noqa: B018 - detection is slow, so it precedes the directory check
        try:
            require_unused_directory(directory)
        except InputError:
            _print_status(f"{directory} was created by another process during the run.")
            directory = directory.with_name(f"{directory.name}-{timestamp}-{os.getpid()}")
        try:
            return run.save(directory)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise InputError(
                f"{directory} cannot be written: {cause}. Fix the cause and rerun the command, "
                "which repeats the run exactly."
            ) from error
