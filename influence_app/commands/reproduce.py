"""`influence reproduce`: reproduce the tables and figures of a paper."""

from pathlib import Path
from typing import Annotated

import typer

from influence_app.terminal import JsonFlag, print_json, track_command_phase

# Each module defines reproduce_results(directory, *, quick, seed, progress), which writes files and
# returns JSON-compatible values, and print_results(result), which prints those values.
PAPERS = {
    "influence": "influence_app.influence_paper.reproduction",
    "inertia": "influence_app.inertia.reproduction",
}


def reproduce_paper(
    paper: Annotated[
        str,
        typer.Argument(
            help="influence (Rudolph et al.) or inertia (Alberts and Gerostathopoulos).",
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="A new directory for the tables and figures. Default: runs/PAPER-DATE-TIME.",
        ),
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Use fewer runs, for a rough estimate.")
    ] = False,
    seed: Annotated[int, typer.Option(min=0, help="The seed for all random draws.")] = 1000,
    json: JsonFlag = False,
) -> None:
    """Reproduce a paper's tables and figures, and compare them with its published results."""
    import importlib
    import sys
    import time

    from influence.errors import get_entry
    from influence.output.directories import create_output_directory

    module = importlib.import_module(get_entry("paper", paper, PAPERS))
    out = out or Path("runs", f"{paper}-{time.strftime('%Y%m%d-%H%M%S')}")
    with (
        create_output_directory(out) as temporary_directory,
        track_command_phase(f"Reproducing {paper}") as progress,
    ):
        result = module.reproduce_results(
            temporary_directory, quick=quick, seed=seed, progress=progress
        )
    if json:
        print_json({**result, "path": str(out)})
    else:
        module.print_results(result)
    print(f"The tables and figures are in {out}", file=sys.stderr)
