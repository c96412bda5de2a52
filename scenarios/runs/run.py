"""A run: a model that has taken steps, and its results."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from influence.accuracy import compute_accuracy
from influence.effects import attach_log
from influence.errors import InputError
from influence.graph import Edge, InfluenceGraph
from influence.output.archives import read_manifest
from influence.output.directories import require_unused_directory
from influence.progress import track_phase
from learners import MultiAgentController
from scenarios import catalogue
from scenarios.core.evaluation import CURVE_COLUMNS
from scenarios.core.model import Progress, ScenarioModel
from scenarios.runs import format1, storage
from scenarios.runs.controller_run import ControllerRun, Interrupted

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class Run(ControllerRun):
    """The results of a scenario's steps so far, beside its true graph and its optimum.

    Args:
        model: A model from `scenarios.build`.
    """

    def __init__(self, model: ScenarioModel) -> None:
        super().__init__(model.controller, model.name)
        self.model = model

    @cached_property
    def true_edges(self) -> list[Edge]:
        """The true influences among the agents that are present at the end."""
        present = {agent.name for agent in self.model.ordered_agents}
        return [edge for edge in self.model.true_edges() if {edge.source, edge.target} <= present]

    @property
    def curve(self) -> pd.DataFrame:
        """The total reward per step at each checkpoint: optimal, greedy and collected."""
        import pandas as pd

        return pd.DataFrame(self.model.evaluator.to_array(), columns=CURVE_COLUMNS).astype(
            {"step": int}
        )

    @cached_property
    def scores(self) -> dict[str, Any]:
        """The learners' performance, which needs no detection."""
        model, optimum = self.model, self.model.optimum()
        if optimum is None:
            return model.results()
        reference = {"optimum": optimum.value, "optimum_kind": optimum.kind}
        return model.evaluator.compute_metrics() | reference | model.results()

    def _count_pairs(self) -> dict[str, int]:
        true_pairs = {(edge.source, edge.target) for edge in self.true_edges}
        counts = compute_accuracy(self.graph.pairs(), true_pairs)
        return {f"{name}_pairs": count for name, count in counts._asdict().items()}

    def resume(self, steps: int | None = None, progress: Progress | None = None) -> Self:
        """Continue the run in place.

        Args:
            steps: The number of further steps. By default, it continues to its planned end.
            progress: Called now and then with the completed and the total number of steps.

        Returns:
            This run.

        Raises:
            InputError: The run used code that was not saved, or was interrupted within a step.
            Interrupted: The user pressed Ctrl-C.
        """
        for name in ("log", "graph", "true_edges", "scores", "summary"):
            vars(self).pop(name, None)
        try:
            self.model.run(steps, progress)
        except KeyboardInterrupt:
            raise Interrupted(self) from None
        return self

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the network, on the scene if there is one.

        Args:
            ax: The axes for the network. Without them, a new figure adds the learning curve.

        Returns:
            The axes of the network.
        """
        from scenarios.pictures import plot_overview, plot_world

        return plot_overview(self, use_pyplot=True).axes[0] if ax is None else plot_world(self, ax)

    def save(self, directory: str | Path, *, picture: bool = True) -> Path:
        """Write the run to a new directory, completely or not at all.

        Args:
            directory: A directory that does not exist or is empty.
            picture: Whether to add run.png.

        Returns:
            The directory.

        Raises:
            InputError: The directory is in use or cannot be created.
        """
        require_unused_directory(Path(directory))  # before the detection, which is slow
        results = storage.SavedRun(self.model, self.summary, self.graph)
        storage.save_run(
            results, self.curve, Path(directory), self._write_picture if picture else None
        )
        return Path(directory)

    def _write_picture(self, path: Path) -> None:
        from influence import pictures
        from scenarios.pictures import plot_overview

        pictures.save(plot_overview(self), path, dpi=120)


def run(scenario: Any, *, progress: Progress | None = None, **settings: Any) -> Run:
    """Run a scenario to its end.

    Args:
        scenario: A scenario's name, a scene file, or a model from `build`.
        progress: Called now and then with the completed and the total number of steps.
        **settings: The settings that `influence list` shows.

    Returns:
        The run.

    Raises:
        InputError: The scenario or a setting is invalid.
        Interrupted: The user pressed Ctrl-C.
    """
    if not isinstance(scenario, ScenarioModel):
        scenario = catalogue.build(scenario, **settings)
    elif settings:
        raise InputError(f"A built model has its settings. Give {', '.join(settings)} to build().")
    return Run(scenario).resume(progress=progress)


@track_phase("Loading the run")
def load(directory: str | Path) -> Any:
    """Open a saved run, which can then be read or resumed.

    Args:
        directory: A directory that `Run.save` or `influence run --out` created.

    Returns:
        A `Run` with its learners, or a `ControllerRun` if it ran on a user's own system.

    Raises:
        InputError: A file is missing or damaged, or has a newer format.
    """
    directory = Path(directory)
    manifest = read_manifest(directory, format1.VERSION)
    if "controller" in manifest:
        name = manifest.get("summary", {}).get("scenario", directory.name)
        loaded = ControllerRun(MultiAgentController.read_state(directory, manifest), name)
    else:
        loaded = Run(storage.load_model(directory, manifest))
    if "graph" in manifest:
        scheduler = loaded.controller.scheduler
        log, pairs = scheduler.get_informative_log(), scheduler.get_next_pairs()
        loaded.graph = attach_log(InfluenceGraph.from_dict(manifest["graph"]), log, pairs)
        loaded.summary = manifest["summary"]
    return loaded
