"""`influence run`: simulate a scenario."""

import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from influence_app.terminal import JsonFlag, track_command_phase


def run_scenario(
    scenario: Annotated[
        str,
        typer.Argument(
            help="A name from `influence list`, a scene file, or FILE.py:FUNCTION for your system."
        ),
    ],
    learner: Annotated[str | None, typer.Option(help="The agents' learning algorithm.")] = None,
    detector: Annotated[str | None, typer.Option(help="The influence detector.")] = None,
    measure: Annotated[
        str | None, typer.Option(help="A dependency measure; the default detector is then twin.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="The seed for all random draws.")] = None,
    steps: Annotated[
        int | None, typer.Option(help="The number of steps. Schedules scale with it.")
    ] = None,
    cameras: Annotated[int | None, typer.Option(help="The number of cameras in a city.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any other setting.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="A new directory for the run and its picture, run.png.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Simulate a scenario or train on your own system, and show the detected edges."""
    import scenarios
    from influence.errors import InputError
    from influence.output.archives import MANIFEST_FILE
    from influence.output.directories import require_unused_directory
    from influence_app.assignments import nest_settings, parse_assignments
    from influence_app.factories import create_system, is_factory_reference
    from influence_app.run_session import execute_run
    from scenarios.runs.controller_run import train_on_system

    flags = {"learner": learner, "detector": detector, "measure": measure, "seed": seed}
    flags |= {"steps": steps, "cameras": cameras}
    options = nest_settings(parse_assignments(settings))
    options |= {key: value for key, value in flags.items() if value is not None}
    if out:
        require_unused_directory(out)
    if is_factory_reference(scenario):
        with track_command_phase("Building the system"), redirect_stdout(sys.stderr):
            system, defaults = create_system(scenario)
        name = Path(scenario).name
        execute_run(partial(train_on_system, system, name, **defaults | options), name, out, json)
        return
    if scenario not in scenarios.SCENARIOS and Path(scenario, MANIFEST_FILE).is_file():
        raise InputError(
            f"{scenario} is a saved run. Continue it with `influence resume {scenario}`."
        )
    model = scenarios.build(scenario, **options)
    label = f"{model.name}, {model.settings.learner}"
    execute_run(lambda progress: scenarios.run(model, progress=progress), label, out, json)
