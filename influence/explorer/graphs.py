"""The page of a graph, and the sections that a run's page shares with it."""

from collections.abc import Mapping, Sequence
from html import escape

from numpy.typing import ArrayLike

from influence.explorer.edges import EdgeView, add_edge_table, build_edge_views, describe_effect
from influence.explorer.network import build_network_data, find_groups
from influence.explorer.page import Page
from influence.graph import InfluenceGraph
from influence.log import Name
from influence.output import display
from influence.pictures.links import get_response_name

FRAME_HEIGHT = 760  # pixels


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _define_terms(graph: InfluenceGraph) -> dict[str, str]:
    response = get_response_name(graph)
    strength = f"The typical change in {response} between two levels, in units of the {response}."
    if graph.settings.get("detector") == "paper" or graph.settings.get("outcome"):
        strength = "The detector's measure of dependence. It is not in units of a reward."
    terms = {
        "Edge": "A component, which is one setting of the source's configuration, influences the "
        f"target's {response}.",
        "Effect": f"The change in {response} at one level of the component against its first "
        "level, adjusted for the other causes in the log. Brackets hold the 95% interval.",
        "Direction": "The sign of the effects against the first level. It is “conditional” if no "
        "sign is established across situations, such as the target's own configurations.",
        "Strength": strength,
        "Lag": f"The number of steps from the configuration to the {response}.",
        "p-value": "The probability of evidence this strong if there were no influence.",
    }
    if any(edge.coupled for edge in graph.edges):
        terms["Coupled"] = "The source moves with another agent, which may be the real cause."
    return terms


def add_network(
    page: Page,
    graph: InfluenceGraph,
    views: Sequence[EdgeView],
    positions: Mapping[Name, ArrayLike] | None = None,
) -> None:
    """Append the explorer, the definitions of its terms, and the table of groups."""
    groups, response = find_groups(graph), get_response_name(graph)
    page.add_heading("Network")
    page.add_text(
        f"An arrow from A to B means that A's configuration influences B's {response}. "
        "Click an agent or search for it to see its edges."
    )
    page.add_explorer(build_network_data(graph, views, groups, positions) | {"response": response})
    page.add_definitions(_define_terms(graph))
    if len(groups) > 1:
        page.add_html("<details><summary>Members of the groups</summary>")
        rows = (
            [number, len(members), ", ".join(str(graph.agents[index]) for index in members)]
            for number, members in enumerate(groups, 1)
        )
        page.add_table("", ("group", "size", "agents"), rows)
        page.add_html("</details>")


def add_other_pairs(page: Page, graph: InfluenceGraph) -> None:
    """Append the interactions, the undecided pairs and the summary of the bounds."""
    if graph.interactions:
        page.add_heading("Interactions")
        page.add_table(*display.build_interaction_table(graph), ("source", "with", "target"))
    if (bounds := display.format_bounds(graph)) or graph.undecided:
        page.add_heading("Pairs without an edge")
    if bounds:
        page.add_text(
            f"{bounds}. A bound is the largest strength that the data allow. "
            "Select an agent in the network to see the bound of each of its pairs."
        )
    if graph.undecided:
        _, header, rows = display.build_undecided_table(graph)
        page.add_table("Undecided: the data can neither show nor rule out an edge", header, rows)


def _write_conclusion(graph: InfluenceGraph, views: Sequence[EdgeView]) -> str:
    agents = format_count(len(graph.agents), "agent")
    undecided = f", and {format_count(len(graph.undecided), 'case')} could not be decided"
    undecided *= bool(graph.undecided)
    if not views:
        bounds = display.format_bounds(graph)
        return f"No influence was detected among {agents}{undecided}." + f" {bounds}." * bool(
            bounds
        )
    is_team = graph.estimates and graph.estimates.has_team_reward()
    return (
        f"{format_count(len(views), 'influence')} {'was' if len(views) == 1 else 'were'} detected "
        f"among {agents}{' that share one reward' if is_team else ''}{undecided}. "
        f"{'The strongest' if len(views) > 1 else 'The edge'}: "
        f"{describe_effect(views[0], get_response_name(graph))}."
    )


def build_graph_page(graph: InfluenceGraph, title: str) -> Page:
    views = build_edge_views(graph, graph.edges)
    page = Page(title, _write_conclusion(graph, views))
    if graph.columns:
        page.add_table(*display.build_column_table(graph.columns))
    add_network(page, graph, views)
    if views:
        page.add_heading("Edges")
        add_edge_table(page, "Detected edges, strongest first", views)
    add_other_pairs(page, graph)
    page.add_settings(graph.settings, "Settings of the detection")
    return page


def format_notebook_html(graph: InfluenceGraph) -> str:
    """Return the explorer in an isolated frame, and tables for viewers that remove frames."""
    document = build_graph_page(graph, "Influence graph").render_html()
    return (
        f'<iframe title="Influence graph" sandbox="allow-scripts" srcdoc="{escape(document)}" '
        f'style="width:100%;height:{FRAME_HEIGHT}px;border:1px solid #ddd"></iframe>'
        "<details><summary>The graph as plain tables</summary>"
        f"{display.format_html(graph)}</details>"
    )
