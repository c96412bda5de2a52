"""Terminal output for a graph."""

from influence.graph import InfluenceGraph
from influence.output.display import build_tables, format_bounds, format_summary
from influence_app.terminal import print_table


def print_graph(graph: InfluenceGraph) -> None:
    """Print the column roles, the edges, the undecided pairs and the bounds."""
    for table in build_tables(graph):
        print_table(*table)
    print(*filter(None, [format_summary(graph), format_bounds(graph)]), sep="\n")
