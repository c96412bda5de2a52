"""Write and read saved runs. docs/runs.md describes the directory."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from influence.errors import InputError
from influence.graph import InfluenceGraph
from influence.output.archives import read_arrays, write_arrays, write_manifest
from influence.output.directories import create_output_directory
from influence.parallel import thread_map
from influence.progress import track_phase
from scenarios import catalogue
from scenarios.core.model import ScenarioModel
from scenarios.runs import format1
from scenarios.runs.log_file import write_log
from scenarios.runs.resumability import list_unrestorable_components
from scenarios.runs.snapshot import restore_snapshot, take_snapshot

PICTURE_FILE = "run.png"


class SavedRun(NamedTuple):
    """A model and the results that are stored with it."""

    model: ScenarioModel
    summary: dict[str, Any]
    graph: InfluenceGraph


@track_phase("Saving the run")
def save_run(
    run: SavedRun, curve: Any, directory: Path, write_picture: Callable[[Path], None] | None
) -> None:
    """Create `directory` with all of the run's files, or not at all."""
    model = run.model
    with create_output_directory(directory) as temporary_directory:
        snapshot = take_snapshot(model, list_unrestorable_components(model))
        arrays, values = format1.encode_snapshot(snapshot)
        writers: list[Callable[[], None]] = [
            lambda: write_arrays(arrays, temporary_directory),
            lambda: write_log(model.controller, temporary_directory),
        ]
        thread_map(lambda write: write(), writers)
        curve.to_parquet(temporary_directory / "curve.parquet")
        settings = model.settings
        if callable(settings.measure):
            settings = settings.model_copy(update={"measure": None})
        manifest = format1.Manifest(
            scenario=model.source(),
            settings=settings.model_dump(mode="json"),
            summary=run.summary,
            graph=run.graph.to_dict(),
            state=values,
        )
        write_manifest(temporary_directory, format1.VERSION, manifest)
        if write_picture:  # not in the manifest, so that a run loads without it
            write_picture(temporary_directory / PICTURE_FILE)


def load_model(directory: Path, manifest: format1.Manifest) -> ScenarioModel:
    """Rebuild the model of a saved run, in the state in which it was saved."""
    if isinstance(name := manifest["scenario"], str) and name not in catalogue.SCENARIOS:
        raise InputError(
            f"{directory} is a run of the scenario {name!r}. Add that to scenarios.SCENARIOS "
            "before loading, or read log.parquet in the directory."
        )
    arrays = read_arrays(directory)
    inputs = {name: array.tolist() for name, array in format1.decode_inputs(arrays).items()}
    model = catalogue.build(manifest["scenario"], **manifest["settings"] | inputs)
    restore_snapshot(model, format1.decode_snapshot(arrays, manifest["state"], model))
    return model
