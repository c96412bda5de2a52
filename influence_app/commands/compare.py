"""`influence compare`: compare the dependency measures on a scenario or a log."""

from pathlib import Path
from typing import Annotated, Any

import typer

from influence_app.log_options import resolve_log_source, with_log_options
from influence_app.terminal import JsonFlag, print_json, print_table, track_command_phase

SCENARIO_PANEL = "On a scenario"


@with_log_options
def compare_methods(
    subject: Annotated[
        str, typer.Argument(metavar="SCENARIO|LOG", help="A scenario, a .toml scene or a log file.")
    ],
    read_options: dict[str, Any],
    measure: Annotated[
        list[str] | None, typer.Option(help="The measures to compare, comma-separated.")
    ] = None,
    detector: Annotated[
        str | None, typer.Option(help="twin, or paper (the default while agents act at random).")
    ] = None,
    max_lag: Annotated[
        int | None, typer.Option(help="The maximum lag. Default: 0 in a scenario, 2 in a log.")
    ] = None,
    alpha: Annotated[float, typer.Option(help="The false discovery rate to allow.")] = 0.05,
    seed: Annotated[int, typer.Option(help="The seed for all random draws.")] = 0,
    use_all_data: Annotated[
        bool, typer.Option("--all", help="Use all steps and targets, without a work limit.")
    ] = False,
    sizes: Annotated[
        str | None,
        typer.Option("--steps", help="Log lengths: 100,1000", rich_help_panel=SCENARIO_PANEL),
    ] = None,
    runs: Annotated[
        int | None, typer.Option(help="Seeds per length.", rich_help_panel=SCENARIO_PANEL)
    ] = None,
    learner: Annotated[
        str | None, typer.Option(help="Default: random.", rich_help_panel=SCENARIO_PANEL)
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Any other setting.", rich_help_panel=SCENARIO_PANEL
        ),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write an HTML page with charts.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Compare the seven measures, their combinations and the calibrated test on the same data."""
    from influence_app.assignments import nest_settings, parse_assignments
    from influence_app.comparison import compare_log, compare_scenario
    from influence_app.comparison.result import Comparison
    from influence_app.reports.files import check_report_path

    if report:
        check_report_path(report)
    names = [name.strip() for name in ",".join(measure).split(",")] if measure else None
    options: dict[str, Any] = {"measures": names, "detector": detector, "alpha": alpha}
    options |= {"seed": seed, "everything": use_all_data}
    options |= {} if max_lag is None else {"max_lag": max_lag}
    is_log = _is_log(subject)
    scenario_flags = {"steps": sizes, "runs": runs, "learner": learner, "set": settings or None}
    _reject_flags(
        scenario_flags if is_log else read_options, subject, "log" if is_log else "scenario"
    )
    result: Comparison
    with track_command_phase("Comparing") as progress:
        if is_log:
            result = compare_log(
                resolve_log_source(Path(subject)), progress=progress, **options, **read_options
            )
        else:
            scenario_settings = nest_settings(parse_assignments(settings)) | (
                {"learner": learner} if learner else {}
            )
            options |= {"sizes": _parse_sizes(sizes), "runs": runs, "settings": scenario_settings}
            result = compare_scenario(subject, progress=progress, **options)
    if json:
        print_json(result.to_dict())
    else:
        for table in result.build_tables():
            print_table(*table)
        print(*result.notes, result.recommend_method(), sep="\n")
    if report:
        with track_command_phase("Writing the report"):
            path = result.save_report(Path(subject).name, report)
        typer.echo(f"Wrote {path}", err=True)


def _is_log(subject: str) -> bool:
    path = Path(subject)
    if path.suffix:
        return path.suffix.lower() != ".toml"
    from scenarios import SCENARIOS

    return subject not in SCENARIOS and path.exists()


def _reject_flags(flags: dict[str, Any], subject: str, kind: str) -> None:
    from influence.errors import InputError

    for flag, value in flags.items():
        if value is not None:
            raise InputError(f"{subject} is a {kind}, where --{flag} does not apply. Remove it.")


def _parse_sizes(text: str | None) -> list[int] | None:
    from influence.errors import InputError

    try:
        return None if text is None else [int(item) for item in text.split(",")]
    except ValueError:
        raise InputError(f"--steps is {text!r}. Pass integers, such as 100,1000.") from None
