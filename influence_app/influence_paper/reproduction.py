"""`influence reproduce influence`: run the experiments, save the results, check the claims."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from influence.output.exports import format_csv
from influence_app.influence_paper.claims import check_claims
from influence_app.influence_paper.design import EXPERIMENTS
from influence_app.influence_paper.experiments import run_experiments
from influence_app.influence_paper.figures import build_figures
from influence_app.influence_paper.scenes import build_scene_figures
from influence_app.terminal import print_table

QUICK_RUN_DIVISOR = 10
HEADER = ("Figure", "Claim", "Test", "Measured", "Holds")


def reproduce_results(
    directory: Path, *, quick: bool, seed: int, progress: Callable[[int, int], None]
) -> dict[str, Any]:
    divisor = QUICK_RUN_DIVISOR if quick else 1
    experiments = [
        replace(experiment, runs=experiment.runs // divisor) for experiment in EXPERIMENTS
    ]
    results = run_experiments(experiments, seed, progress)
    for name, table in results._asdict().items():
        (directory / f"{name}.csv").write_text(format_csv(table), encoding="utf-8")
    files = []
    for number, figure in chain(build_figures(results), build_scene_figures(seed)):
        files.append(f"figure-{number:02}.png")
        figure.savefig(directory / files[-1], dpi=110, bbox_inches="tight")
    result = {
        "seed": seed,
        "quick": quick,
        "runs": {experiment.name: experiment.runs for experiment in experiments},
        "claims": [claim._asdict() for claim in check_claims(results)],
        "figures": sorted(files),
    }
    (directory / "claims.md").write_text(_format_markdown(result), encoding="utf-8")
    return result


def print_results(result: dict[str, Any]) -> None:
    print_table("The paper's claims", HEADER, _format_rows(result))
    print(*_format_notes(result), sep="\n")


def _format_rows(result: dict[str, Any]) -> list[list[str]]:
    return [
        [*(claim[key.lower()] for key in HEADER[:-1]), "yes" if claim["holds"] else "no"]
        for claim in result["claims"]
    ]


def _format_notes(result: dict[str, Any]) -> list[str]:
    holding_count, runs = sum(claim["holds"] for claim in result["claims"]), result["runs"].values()
    notes = [
        f"{holding_count} of {len(result['claims'])} claims hold,"
        f" from {min(runs)} to {max(runs)} runs each."
        " Percentages are shares of runs, by measure; brackets are 95% intervals.",
        "The geometry, the parameters and the tests are our reconstruction, not the paper's.",
    ]
    if result["quick"]:
        notes.append("These few runs give only a rough estimate. Remove --quick for all runs.")
    return notes


def _format_markdown(result: dict[str, Any]) -> str:
    lines = (HEADER, ["---"] * len(HEADER), *_format_rows(result))
    table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
    pictures = [f"![{Path(name).stem}]({name})" for name in result["figures"]]
    return "\n\n".join(["# The paper's claims", table, *_format_notes(result), *pictures]) + "\n"
