"""`influence sweep`: run all combinations in a sweep file and tabulate the results."""

from pathlib import Path
from typing import Annotated

import typer

from influence_app.terminal import JsonFlag, print_json, track_command_phase


def run_sweep(
    file: Annotated[Path, typer.Argument(help="A TOML file: scenarios, learners, seeds, ...")],
    jobs: Annotated[
        int | None, typer.Option(min=1, help="The number of parallel runs. Default: one per core.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: FILE-results, beside the file.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Run all combinations in a file, or resume an earlier sweep. Exits with 1 if a run failed."""
    from influence_app import sweeps
    from influence_app.sweeps.tables import print_sweep, to_records

    with track_command_phase(file.name) as progress:
        result = sweeps.sweep(file, out=out, jobs=jobs, scheduler=scheduler, progress=progress)
    failed_count = int(result.runs["error"].notna().sum())
    if json:
        tables = {"runs": to_records(result.runs), "summary": to_records(result.summary)}
        print_json(
            tables | {"failed": failed_count, "reused": result.reused, "path": str(result.path)}
        )
    else:
        print_sweep(result.runs, result.summary)
    counts = f"{len(result.runs)} runs ({result.reused} reused, {failed_count} failed)"
    typer.echo(f"{counts} in {result.path}", err=True)
    if failed_count:
        raise typer.Exit(1)
