"""`influence report`: write the HTML report of a saved run."""

from pathlib import Path
from typing import Annotated

import typer

from influence_app.terminal import JsonFlag, print_json, track_command_phase


def report_run(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A run saved with `run --out`.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The output file. Default: DIR/report.html.")
    ] = None,
    gif: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the replay as a GIF.")
    ] = None,
    baseline: Annotated[
        bool | None,
        typer.Option(
            help="Repeat the run with independent learners, to tell whether using the graph paid. "
            "Default: only up to 2 million agent steps.",
            show_default=False,
        ),
    ] = None,
    against: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A saved run to use as the baseline.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Write a saved run as one HTML file, to explore its network and replay it."""
    import scenarios
    from influence.errors import InputError
    from influence_app.reports.baseline import check_baseline, needs_default_baseline, run_baseline
    from influence_app.reports.files import check_report_path, write_page, write_report
    from influence_app.reports.runs import build_run_page

    run, path = scenarios.load(directory), out or directory / "report.html"
    output_paths = {"path": path} | ({"gif": gif} if gif else {})
    for output_path in output_paths.values():
        check_report_path(output_path)
    if gif and (gif.suffix.lower() != ".gif" or gif.resolve() == path.resolve()):
        raise InputError(f"--gif is {gif}. Specify a separate file that ends in .gif.")
    if against and baseline is not None:
        raise InputError("--against names the baseline. Remove --baseline or --no-baseline.")
    baseline_run = None
    if against:
        check_baseline(run, baseline_run := scenarios.load(against))
    elif baseline or (baseline is None and needs_default_baseline(run)):
        with track_command_phase("Baseline") as progress:
            baseline_run = run_baseline(run, progress)
    if gif:
        from influence_app.reports.replay.gif import render_gif

        write_report(gif, render_gif(run))
    with track_command_phase("Writing the report"):
        write_page(path, build_run_page(run, baseline_run))
    if json:
        print_json(output_paths)
    else:
        typer.echo("\n".join(map(str, output_paths.values())))
