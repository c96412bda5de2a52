"""The results of learners on any system, such as a user's own environment."""

from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from influence.graph import Edge, InfluenceGraph
from influence.log import Log
from influence.output.archives import write_manifest
from influence.output.directories import create_output_directory
from learners.adapters.mesa import MesaTrainer
from learners.adapters.pettingzoo import EnvironmentTrainer
from learners.controller.controller import DEFAULT_STEPS, FORMAT_VERSION, MultiAgentController
from scenarios.core.evaluation import CHECKPOINT_COUNT
from scenarios.core.interrupts import defer_interrupts
from scenarios.runs.log_file import write_log

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class ControllerRun:
    """The results of a controller's steps so far. Each is computed on first use.

    Args:
        controller: The controller.
        name: The name of the system that it ran on.
    """

    def __init__(self, controller: MultiAgentController, name: str) -> None:
        self.controller, self.name = controller, name

    @property
    def steps(self) -> int:
        """The number of completed steps."""
        return self.controller.step_count

    @property
    def cut_short(self) -> bool:
        """Whether the run stopped before its planned end."""
        return self.steps < self.controller.settings.steps

    @property
    def events(self) -> list[dict[str, Any]]:
        """Every expansion and merge, with its step, kind, source, component and target."""
        return self.controller.pool.events

    @property
    def expansions(self) -> list[dict[str, Any]]:
        """The edges that the learners use at the end, each with the step of its adoption."""
        return self.controller.expansions

    @cached_property
    def log(self) -> Log:
        """All steps, with the probabilities of the actions."""
        return self.controller.log

    @cached_property
    def graph(self) -> InfluenceGraph:
        """The final graph, detected in the steps since the last change that explored most."""
        return self.controller.graph

    @cached_property
    def true_edges(self) -> list[Edge] | None:
        """None, because the true influences in a user's system are unknown."""
        return None

    @property
    def curve(self) -> pd.DataFrame:
        """The total reward per step (`collected`) between checkpoints."""
        import pandas as pd

        totals, first_step = self._sum_rewards(), self.controller.history.oldest_step
        blocks = np.array_split(totals, min(CHECKPOINT_COUNT, len(totals))) if len(totals) else []
        steps = first_step + np.cumsum([len(block) for block in blocks], dtype=int)
        return pd.DataFrame({"step": steps, "collected": [block.mean() for block in blocks]})

    def _sum_rewards(self) -> Any:
        return np.nansum(self.controller.history.get_entries()["reward"], axis=1)

    @cached_property
    def scores(self) -> dict[str, Any]:
        """The mean total reward per step, in the first and in the last tenth of the run."""
        totals = self._sum_rewards()
        count = max(1, len(totals) // 10)
        periods = {"initial_reward": totals[:count], "final_reward": totals[-count:]}
        return {
            key: float(rewards.mean()) if len(rewards) else None for key, rewards in periods.items()
        }

    @cached_property
    def summary(self) -> dict[str, Any]:
        """What `influence run --json` prints."""
        return self.summarise_detection() | {"edges": self.graph.list_edge_records()}

    def summarise_detection(self) -> dict[str, Any]:
        """Return `summary` without estimating the effects of its edges."""
        settings, graph, true_edges = self.controller.settings, self.graph, self.true_edges
        return {
            "scenario": self.name,
            "learner": settings.learner,
            "seed": settings.seed,
            "steps": self.steps,
            "cut_short": self.cut_short,
            **self.scores,
            **self._count_pairs(),
            "values_sent": self.controller.scheduler.count_values_sent(),
            "edges": [*map(asdict, graph.edges)],
            "undecided": [*map(asdict, graph.undecided)],
            "true_edges": None if true_edges is None else [*map(asdict, true_edges)],
            "expansions": self.expansions,
        }

    def _count_pairs(self) -> dict[str, int]:
        return {}

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the detected network on `ax`, or in a new figure, and return the axes."""
        return self.graph.plot(ax)

    def save(self, directory: str | Path) -> Path:
        """Write the run to a new directory, completely or not at all.

        Args:
            directory: A directory that does not exist or is empty.

        Returns:
            The directory.

        Raises:
            InputError: The directory is in use or cannot be created.
        """
        with create_output_directory(Path(directory)) as temporary_directory:
            fields = self.controller.write_state(temporary_directory)
            write_log(self.controller, temporary_directory)
            self.curve.to_parquet(temporary_directory / "curve.parquet")
            results = {"summary": self.summary, "graph": self.graph.to_dict()}
            write_manifest(temporary_directory, FORMAT_VERSION, results | fields)
        return Path(directory)

    def __repr__(self) -> str:
        return f"<Run of {self.name}: {self.controller.settings.learner}, {self.steps:,} steps>"


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a run.

    Args:
        run: The steps that were completed, as a valid run.
    """

    def __init__(self, run: Any) -> None:
        self.run = run


def train_on_system(
    system: Any, name: str, progress: Callable[[int, int], None], **options: Any
) -> ControllerRun:
    """Train on a Mesa model or an environment, with the options of its adapter."""
    is_model = hasattr(system, "running") and not hasattr(system, "reset")
    trainer_class: Any = MesaTrainer if is_model else EnvironmentTrainer
    trainer = trainer_class(system, **{"steps": DEFAULT_STEPS} | options)
    run = ControllerRun(trainer.controller, name)
    try:
        with defer_interrupts() as interrupt:
            while run.cut_short and not interrupt.is_set() and trainer.run_step():
                progress(run.steps, run.controller.settings.steps)
    except KeyboardInterrupt:
        raise Interrupted(run) from None
    except Exception as error:
        if not run.steps:
            raise
        raise Interrupted(run) from error  # the caller saves the completed steps first
    return run
