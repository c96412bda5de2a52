"""Figures 6, 7 and 17 (the scenes) and Figure 19 (the cooperation network of one run)."""

from collections.abc import Iterable, Iterator

from matplotlib.figure import Figure
from matplotlib.text import Text

import scenarios
from influence import Edge, InfluenceGraph
from influence.pictures import style
from influence_app.influence_paper.design import NETWORK_EXPERIMENT
from scenarios.pictures import plot_scene
from scenarios.pictures.overview import compute_world_size

SCENES = {6: "scn1", 7: "scn2", 17: "scn3"}


def _build_figure(
    run: scenarios.Run, edges: Iterable[Edge], title: str, *, has_truth: bool
) -> Figure:
    run.graph = InfluenceGraph(run.log.names, tuple(edges))
    figure = style.create_figure(compute_world_size(run))
    ax = plot_scene(run, figure.add_subplot(), truth=has_truth)
    ax.set_title(title, loc="left", fontsize=11)
    for label in ax.findobj(Text):
        label.set_text(label.get_text().replace("detected", "true").replace("found", "adopted"))
    return figure


def build_scene_figures(seed: int) -> Iterator[tuple[int, Figure]]:
    for number, scene in SCENES.items():
        run = scenarios.run(scene, learner="random", steps=1, seed=seed)
        title = f"Figure {number}. SCN {scene[-1]}, with its true influences"
        yield number, _build_figure(run, run.true_edges, title, has_truth=False)
    run = scenarios.run(seed=seed, **NETWORK_EXPERIMENT.settings)
    adopted = [
        Edge(expansion["source"], expansion["component"], expansion["target"])
        for expansion in run.expansions
    ]
    # Only one camera of a pair can condition on the other, so the reverse edge is not a miss.
    linked = {(edge.source, edge.target) for edge in adopted}
    run.true_edges = [edge for edge in run.true_edges if (edge.target, edge.source) not in linked]
    title = "Figure 19. The components that the cameras of one run added to their states"
    yield 19, _build_figure(run, adopted, title, has_truth=True)
