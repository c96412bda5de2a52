"""`influence detect`: detect the influence graph in a log."""

from pathlib import Path
from typing import Annotated, Any

import typer

from influence_app.log_options import resolve_log_source, with_log_options
from influence_app.terminal import JsonFlag, print_json, track_command_phase


@with_log_options
def detect_graph(
    log: Annotated[
        Path, typer.Argument(help="A CSV, TSV, Parquet, xlsx or JSON Lines file, or a saved run.")
    ],
    read_options: dict[str, Any],
    max_lag: Annotated[
        int | None,
        typer.Option(help="The maximum lag, in steps. Default: test up to 2, and scan up to 100."),
    ] = None,
    detector: Annotated[
        str | None, typer.Option(help="calibrated (default), twin, paper or monitor.")
    ] = None,
    measure: Annotated[
        str | None, typer.Option(help="A dependency measure; the default detector is then twin.")
    ] = None,
    alpha: Annotated[float, typer.Option(help="The false discovery rate to allow.")] = 0.05,
    seed: Annotated[int, typer.Option(help="The seed for sampling notional agents.")] = 0,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="An option of the detector."),
    ] = None,
    out: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Save the graph as .json, .graphml or .csv."),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write an HTML page to explore the graph.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Find whose configuration influences whose reward in a log."""
    import influence
    from influence.output.exports import check_graph_path
    from influence_app.assignments import parse_assignments
    from influence_app.graph_tables import print_graph
    from influence_app.reports.files import check_report_path, write_page

    for path in out or ():
        check_graph_path(path)
    search_options = {"detector": detector, "measure": measure, "max_lag": max_lag, "alpha": alpha}
    options = {**search_options, "seed": seed, **read_options, **parse_assignments(settings)}
    if report:
        check_report_path(report)
    graph = influence.detect(resolve_log_source(log), **options)
    if report:
        from influence.explorer.graphs import build_graph_page

        with track_command_phase("Writing the report"):
            write_page(report, build_graph_page(graph, f"Influences in {log.name}"))
    for path in out or ():
        graph.save(path)
    if json:
        print_json(graph.to_dict())
    else:
        print_graph(graph)
