"""The scenario-specific parts of a run's plots, looked up by the model's `picture_kind`."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from influence.pictures import plot_network, style
from influence.pictures.network import compute_network_size
from scenarios.cameras import CameraModel
from scenarios.core.model import ScenarioModel
from scenarios.pictures.scene import compute_scene_size, plot_scene
from scenarios.runs.run import Run
from scenarios.web.model import NodesModel
from scenarios.web.pictures import plot_history

PROGRESS_SIZE = (5.6, 4.2)
MAX_SPANS_PER_CONTEXT = 300


class Renderer:
    """The default renderer, which draws any scenario as a network."""

    # Functions of (model, ax) whose plots a replay shows above the learning curve.
    timeline_plots: tuple[Callable[[Any, Axes], Axes], ...] = ()

    def compute_world_size(self, run: Run) -> style.Size:
        """Return the figure size in inches for `plot_world`."""
        agent_count = len(run.model.all_agents)
        return compute_network_size(agent_count) if agent_count > 2 else PROGRESS_SIZE

    def plot_world(self, run: Run, ax: Axes) -> Axes:
        """Draw the detected network against the true one."""
        return plot_network(run.graph, ax, truth=run.true_edges)

    def annotate_progress(self, run: Run, ax: Axes) -> list[Artist]:
        """Annotate the plot of the mean reward, and return the added legend handles."""
        return []


class CameraRenderer(Renderer):
    """Draws the network on the camera scene."""

    def compute_world_size(self, run: Run) -> style.Size:
        return compute_scene_size(cast(CameraModel, run.model).scene)

    def plot_world(self, run: Run, ax: Axes) -> Axes:
        return plot_scene(run, ax)


class WebRenderer(Renderer):
    """Adds the load, the chosen arms and the traffic contexts of web nodes."""

    timeline_plots = (plot_history,)

    def plot_world(self, run: Run, ax: Axes) -> Axes:
        if len(run.model.all_agents) == 1:
            return plot_history(cast(NodesModel, run.model), ax)
        return super().plot_world(run, ax)

    def annotate_progress(self, run: Run, ax: Axes) -> list[Artist]:
        """Shade the steps of every context except the first."""
        model = cast(NodesModel, run.model)
        contexts = model.world.rounds["context"][model.get_record().traffic_rows, 0]
        starts = np.flatnonzero(np.diff(contexts, prepend=-2))
        spans = np.column_stack([starts, np.diff(starts, append=len(contexts))])
        handles: list[Artist] = []
        shaded = zip(model.traffic.contexts[1:], style.COLOURS[1:], strict=False)
        for index, (name, colour) in enumerate(shaded, 1):
            plot_options: dict[str, Any] = {"color": colour, "alpha": 0.15, "lw": 0}
            context_spans = spans[contexts[starts] == index][:MAX_SPANS_PER_CONTEXT].tolist()
            transform = ax.get_xaxis_transform()
            ax.broken_barh(context_spans, (0, 1), transform=transform, **plot_options)
            handles.append(Patch(label=f"context {style.format_label(name)}", **plot_options))
        return handles


RENDERERS: dict[str | None, Renderer] = {"cameras": CameraRenderer(), "web": WebRenderer()}


def get_renderer(model: ScenarioModel) -> Renderer:
    """Return the renderer for the model's `picture_kind`, or the default renderer."""
    return RENDERERS.get(model.picture_kind, Renderer())
