"""`influence resume`: continue a saved run."""

import itertools
from pathlib import Path
from typing import Annotated

import typer

from influence_app.terminal import JsonFlag


def resume_run(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A run saved with `run --out`.")],
    steps: Annotated[
        int | None, typer.Option(help="The number of further steps. Default: to the planned end.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="A new directory to save in. Default: DIR-resumed.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Continue a saved run, with the same results as if it had never stopped."""
    import scenarios
    from influence.errors import InputError
    from influence.output.directories import require_unused_directory
    from influence_app.run_session import execute_run

    run = scenarios.load(directory)
    if not isinstance(run, scenarios.Run):
        raise InputError(
            f"{directory} ran your own system, whose state is not saved. Continue in Python with "
            "learners.MultiAgentController.load()."
        )
    if steps is None and not run.cut_short:
        raise InputError(
            f"{directory} has all of its {run.steps:,} steps. Give --steps to add more."
        )
    suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    candidates = (Path(f"{directory.resolve()}-resumed{suffix}") for suffix in suffixes)
    out = out or next(path for path in candidates if not path.exists())
    require_unused_directory(out)
    label = f"{run.name}, {run.model.settings.learner}"
    execute_run(lambda progress: run.resume(steps, progress), label, out, json)
