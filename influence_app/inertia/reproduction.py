"""`influence reproduce inertia`: run the experiment, and write and print its results."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from influence.output.exports import format_csv
from influence.pictures import save
from influence_app.inertia.design import ADDITIONAL_ROWS, PAPER_ROWS, RUN_COUNT, Row
from influence_app.inertia.experiment import run_experiment
from influence_app.inertia.figure import plot_figure_4
from influence_app.inertia.tables import TABLES, Cell, compute_cells, compute_errors
from influence_app.terminal import print_table

QUICK_RUN_COUNT = 2
TITLES = {
    "table_1": "Table 1: first-20 convergence, and inertia",
    "table_2": "Table 2: convergence",
}
LEGEND = (
    "recomputed: from the authors' raw runs. * marks a printed cell that disagrees with those runs."
)


def reproduce_results(
    output_directory: Path, *, quick: bool, seed: int, progress: Callable[[int, int], None]
) -> dict[str, Any]:
    """Write the tables and the figure to `output_directory`, and return the cells."""
    run_count = QUICK_RUN_COUNT if quick else RUN_COUNT
    experiment = run_experiment((*PAPER_ROWS, *ADDITIONAL_ROWS), run_count, seed, progress)
    paper = compute_cells({row: experiment[row] for row in PAPER_ROWS})
    additional = compute_cells({row: experiment[row] for row in ADDITIONAL_ROWS})
    result = {
        "runs": run_count,
        "seed": seed,
        "errors": compute_errors(paper),
        "cells": paper,
        "beyond": additional,
    }
    (output_directory / "cells.csv").write_text(
        format_csv(pd.DataFrame(paper + additional)), encoding="utf-8"
    )
    (output_directory / "tables.md").write_text(_format_markdown(result), encoding="utf-8")
    save(plot_figure_4(experiment), output_directory / "figure-4.png")
    return result


def print_results(result: dict[str, Any]) -> None:
    """Print the tables of a result of `reproduce_results`."""
    for title, header, rows in _format_tables(result):
        print_table(title, header, rows)
    print(*_format_notes(result), sep="\n")


def _format_markdown(result: dict[str, Any]) -> str:
    sections = []
    for title, header, rows in _format_tables(result):
        lines = (header, ["---"] * len(header), *rows)
        sections += [f"## {title}", "\n".join(f"| {' | '.join(line)} |" for line in lines)]
    return "\n\n".join([*sections, *_format_notes(result), "![Figure 4](figure-4.png)\n"])


def _format_notes(result: dict[str, Any]) -> list[str]:
    first, second = (error["mean_absolute_error"] for error in result["errors"].values())
    return [
        LEGEND,
        f"Mean absolute error against the recomputed cells, from {result['runs']} runs a cell: "
        f"{first:.3f} in Table 1, {second:.3f} in Table 2.",
        "Inertia is at most 1 minus the first-20 convergence, so a bad start inflates it.",
        "recall and blind-recall are not in the paper. Neither is taught the cold start's reward, "
        "and recall sees the arrival rate.",
    ]


def _format_tables(result: dict[str, Any]) -> Iterator[tuple[str, list[str], list[list[str]]]]:
    for table, keys in TABLES.items():
        by_row: dict[Row, list[Cell]] = {}
        for cell in result["cells"] + result["beyond"]:
            if (cell["quantity"], cell["scenario"]) in keys:
                by_row.setdefault(Row(cell["policy"], cell["hyperparameter"]), []).append(cell)
        header = ["first 20" if "first" in quantity else scenario for quantity, scenario in keys]
        lines = [line for row, row_cells in by_row.items() for line in _format_row(row, row_cells)]
        yield TITLES[table], ["policy", "", *header], lines


def _format_row(row: Row, row_cells: list[Cell]) -> Iterator[list[str]]:
    policy, _, setting = row.label.partition(" ")
    yield [policy, "ours", *(f"{cell['value']: z.2f}" for cell in row_cells)]
    if row in PAPER_ROWS:
        yield [setting, "recomputed", *(f"{cell['recomputed']: z.2f}" for cell in row_cells)]
        published = (
            f"{cell['published']: z.2f}{'*' * bool(cell['published_defect'])}" for cell in row_cells
        )
        yield ["", "printed", *published]
