"""The inertia paper's raw runs, which have no licence and so are not part of the project.

They are read from a Parquet file with a row per logged round: scenario, policy, hyperparameter,
misfiled, run, round, phase (from 1), context, ramp, arm, cleaning and arrival_rate.
"""

from pathlib import Path
from typing import Any

import pandas as pd

from influence_app.inertia.design import PAPER_ROWS, SCENARIOS, Row
from influence_app.inertia.experiment import Experiment, Runs


def read_runs(path: Path) -> pd.DataFrame:
    raw = pd.read_parquet(path)
    return raw[~raw["misfiled"]]


def convert_to_experiment(raw: pd.DataFrame) -> Experiment:
    raw = raw.assign(servers=raw["arm"].where(~raw["cleaning"]))
    cells = raw.fillna({"hyperparameter": 0}).groupby(["policy", "hyperparameter", "scenario"])

    def extract_runs(row: Row, scenario: str) -> Runs:
        cell = cells.get_group((row.policy, row.hyperparameter or 0, scenario))
        servers = cell.pivot(index="run", columns="round", values="servers").to_numpy(float)
        rounds = cell.groupby("round")[["phase", "ramp"]].first()
        return Runs(servers, rounds["phase"].to_numpy() - 1, rounds["ramp"].to_numpy())

    return {
        row: {scenario: extract_runs(row, scenario) for scenario in SCENARIOS} for row in PAPER_ROWS
    }


def extract_traces(raw: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Return each scenario's traffic, as settings of `web`."""
    rounds = raw.groupby(["scenario", "round"])[["arrival_rate", "context"]].first()
    return {
        scenario: {
            "rates": rounds.loc[scenario, "arrival_rate"].tolist(),
            "contexts": rounds.loc[scenario, "context"].tolist(),
            "warm_up_rate": 60,
            "utility_range": (140, 300),
        }
        for scenario in SCENARIOS
    }
