"""The cells of both tables, by the authors' method and by the paper's plain definition."""

import csv
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.intervals import mean_interval
from influence_app.inertia.design import BEST_SERVERS, SCENARIOS, SCORED_ROUNDS, Row
from influence_app.inertia.experiment import Experiment, Runs
from learners.inertia import convergence_by_run

Floats = NDArray[np.float64]
Key = tuple[str, str]  # quantity, scenario
Cell = dict[str, Any]

FIRST_20: Key = ("convergence_first_20", "YXY")
TABLES = {
    "table_1": [FIRST_20, *(("inertia", scenario) for scenario in (*SCENARIOS, "average"))],
    "table_2": [("weighted_convergence", scenario) for scenario in (*SCENARIOS, "average")],
}


def get_first_choices(runs: Runs, phase: int, round_count: int) -> Floats:
    """Return each run's first `round_count` choices in `phase` and its ramp, without cleaning."""
    servers = runs.servers[:, runs.phase == phase]
    order = np.argsort(np.isnan(servers), axis=1, kind="stable")
    return np.take_along_axis(servers, order, axis=1)[:, :round_count]


def _collect_cells(
    first_20: Floats, inertia: dict[str, Floats], weighted: dict[str, Floats]
) -> dict[Key, Floats]:
    cell_values = {FIRST_20: first_20}
    for quantity, values in (("inertia", inertia), ("weighted_convergence", weighted)):
        cell_values |= {(quantity, scenario): values[scenario] for scenario in SCENARIOS}
        cell_values[quantity, "average"] = np.mean(list(values.values()), axis=0)
    return cell_values


def compute_by_authors_method(scenarios: dict[str, Runs]) -> dict[Key, Floats]:
    """Return each cell's value per run. Inertia is relative to the first 20 rounds of YXY."""
    convergences = {
        name: [
            convergence_by_run(get_first_choices(runs, phase, round_count), BEST_SERVERS[phase])
            for phase, round_count in enumerate(SCORED_ROUNDS[name])
        ]
        for name, runs in scenarios.items()
    }
    first = convergences["YXY"][0]
    return _collect_cells(
        first,
        {name: by_phase[2] - first for name, by_phase in convergences.items()},
        {
            name: np.average(by_phase, axis=0, weights=SCORED_ROUNDS[name])
            for name, by_phase in convergences.items()
        },
    )


def compute_by_plain_definition(scenarios: dict[str, Runs]) -> dict[Key, Floats]:
    """Return each cell's value per run, without ramps or truncation, and inertia per scenario."""
    first, inertia, weighted = {}, {}, {}
    for name, runs in scenarios.items():
        phases = [runs.servers[:, (runs.phase == phase) & ~runs.ramp] for phase in range(3)]
        convergences = [
            convergence_by_run(*pair) for pair in zip(phases, BEST_SERVERS, strict=True)
        ]
        first[name] = convergence_by_run(phases[0], BEST_SERVERS[0], rounds=20)
        inertia[name] = convergences[2] - first[name]
        weighted[name] = np.average(
            convergences, axis=0, weights=[choices.shape[1] for choices in phases]
        )
    return _collect_cells(first["YXY"], inertia, weighted)


def read_reference() -> dict[tuple[Row, Key], dict[str, str]]:
    """Read the published and the recomputed cells from reference.csv."""
    text = files("influence_app.inertia").joinpath("reference.csv").read_text("utf-8")
    lines = {}
    for line in csv.DictReader(text.splitlines()):
        row = Row(line["policy"], float(line["hyperparameter"]) if line["hyperparameter"] else None)
        lines[row, (line["quantity"], line["scenario"])] = line
    return lines


def compute_cells(experiment: Experiment) -> list[Cell]:
    """Return every cell with its 95% interval, and the paper's values if it has that cell."""
    reference_cells, cells = read_reference(), []
    for row, scenarios in experiment.items():
        plain = compute_by_plain_definition(scenarios)
        for key, values in compute_by_authors_method(scenarios).items():
            cell = {**row._asdict(), "quantity": key[0], "scenario": key[1]}
            cell |= mean_interval(values)._asdict() | {"plain_definition": float(plain[key].mean())}
            if paper := reference_cells.get((row, key)):
                cell["published"] = float(paper["published"])
                cell["recomputed"] = float(paper["authors_method"])
                cell["published_defect"] = paper["published_defect"] or None
            cells.append(cell)
    return cells


def compute_errors(cells: list[Cell]) -> dict[str, dict[str, float]]:
    """Return each table's mean and maximum absolute error against the recomputed cells."""
    summary = {}
    for table, keys in TABLES.items():
        table_cells = [cell for cell in cells if (cell["quantity"], cell["scenario"]) in keys]
        differences = np.abs([cell["value"] - cell["recomputed"] for cell in table_cells])
        summary[table] = {
            "mean_absolute_error": float(differences.mean()),
            "worst": float(differences.max()),
        }
    return summary
