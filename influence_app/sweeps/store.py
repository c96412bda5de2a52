"""The output directory of a sweep: one JSON file per finished run, and the result tables."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from influence.errors import InputError
from influence.output.exports import format_csv, write_atomically
from influence_app.sweeps.task import Result

if TYPE_CHECKING:
    import pandas as pd

RUNS_FILE, SUMMARY_FILE = "runs.parquet", "summary.csv"


class ResultStore:
    """Stores each result atomically under its task key, so none is lost or counted twice."""

    def __init__(self, directory: Path) -> None:
        self.directory, self.finished_directory = directory, directory / "finished"
        is_occupied = directory.exists() and (not directory.is_dir() or any(directory.iterdir()))
        if is_occupied and not self.finished_directory.is_dir():
            raise InputError(
                f"{directory} contains something other than a sweep. Pass another --out."
            )
        self.finished_directory.mkdir(parents=True, exist_ok=True)

    def load_result(self, key: str) -> Result | None:
        try:
            return json.loads((self.finished_directory / f"{key}.json").read_bytes())
        except FileNotFoundError, ValueError:  # a corrupt file causes a rerun
            return None

    def save_result(self, key: str, result: Result) -> None:
        self._write_file(self.finished_directory / f"{key}.json", json.dumps(result).encode())

    def save_tables(self, runs: pd.DataFrame, summary: pd.DataFrame) -> Path:
        self._write_file(self.directory / RUNS_FILE, runs.to_parquet())
        self._write_file(self.directory / SUMMARY_FILE, format_csv(summary).encode())
        return self.directory / RUNS_FILE

    def delete_tables(self) -> None:
        """Delete the tables of an earlier plan, which could be mistaken for current results."""
        for name in (RUNS_FILE, SUMMARY_FILE):
            (self.directory / name).unlink(missing_ok=True)

    def _write_file(self, path: Path, content: bytes) -> None:
        try:
            write_atomically(path, content)
        except OSError as error:
            raise InputError(
                f"{self.directory} cannot be written: {error.strerror}. Finished runs are kept: "
                "fix the cause, and rerun the same command to resume."
            ) from error
