import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from benchmarks import authors_runs
from influence.errors import InputError
from influence_app.cli import app
from influence_app.inertia.design import ADDITIONAL_ROWS, PAPER_ROWS, Row
from influence_app.inertia.experiment import run_experiment
from influence_app.inertia.tables import (
    FIRST_20,
    compute_by_authors_method,
    compute_cells,
    compute_errors,
    read_reference,
)


@pytest.fixture
def raw_runs(shared_data):
    return authors_runs.read_runs(shared_data / "inertia" / "swim-runs.parquet")


def test_our_metrics_give_the_recomputed_cells_from_the_authors_runs(raw_runs):
    actual = compute_cells(authors_runs.convert_to_experiment(raw_runs))
    assert len(actual) == 180
    for cell, expected in zip(actual, read_reference().values(), strict=True):
        assert cell["value"] == pytest.approx(float(expected["authors_method"]), abs=0.005)
        assert cell["plain_definition"] == pytest.approx(
            float(expected["plain_definition"]), abs=0.005
        )


def test_on_the_authors_traffic_the_deterministic_policies_match(raw_runs):
    rows = [Row("ucb-tuned"), Row("discounted-ucb", 0.97), Row("discounted-ucb", 0.995)]
    actual = compute_errors(
        compute_cells(run_experiment(rows, 5, 1000, traffic=authors_runs.extract_traces(raw_runs)))
    )
    assert actual["table_1"]["mean_absolute_error"] <= 0.04
    assert actual["table_2"]["mean_absolute_error"] <= 0.01


def test_the_printed_cells_differ_from_the_recomputed_only_where_marked():
    lines = read_reference().values()
    defects = Counter(line["published_defect"] for line in lines)
    assert defects == {"": 126, "misfiled-runs": 42, "permuted-rows": 12}
    for line in lines:
        difference = abs(float(line["published"]) - float(line["authors_method"]))
        assert line["published_defect"] or difference <= 0.011


def test_recall_exceeds_minimum_convergence_and_inertia():
    experiment = run_experiment(ADDITIONAL_ROWS, 6, 1000)
    for row, (convergence, inertia) in zip(
        ADDITIONAL_ROWS, [(0.9, -0.05), (0.85, -0.15)], strict=True
    ):
        cell_values = compute_by_authors_method(experiment[row])
        assert cell_values[FIRST_20].mean() >= 0.85
        assert cell_values["weighted_convergence", "average"].mean() >= convergence
        assert cell_values["inertia", "average"].mean() >= inertia


def test_runs_of_a_row_do_not_depend_on_other_rows():
    single, combined = run_experiment(PAPER_ROWS[1:2], 2, 0), run_experiment(PAPER_ROWS[:3], 2, 0)
    np.testing.assert_array_equal(
        single[PAPER_ROWS[1]]["XYY"].servers, combined[PAPER_ROWS[1]]["XYY"].servers
    )


def test_command_creates_the_output_directory_and_rejects_an_existing_one(tmp_path):
    command = ["reproduce", "inertia", "--quick", "--json", "--out", str(tmp_path / "out")]
    result = json.loads(CliRunner().invoke(app, command, catch_exceptions=False).stdout)
    assert len(result["cells"]) == 180
    assert [*result["cells"][0]][:5] == [
        "policy",
        "hyperparameter",
        "quantity",
        "scenario",
        "value",
    ]
    assert result["errors"]["table_2"]["mean_absolute_error"] < 0.05
    assert len(pd.read_csv(tmp_path / "out" / "cells.csv")) == 198
    assert "| ucb-tuned |" in (tmp_path / "out" / "tables.md").read_text("utf-8")
    assert (tmp_path / "out" / "figure-4.png").stat().st_size > 10_000
    with pytest.raises(InputError, match="is taken"):
        CliRunner().invoke(app, command, catch_exceptions=False)
