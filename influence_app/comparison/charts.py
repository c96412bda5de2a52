"""The charts of a comparison on a scenario, for the report and for matplotlib."""

from influence.errors import get_entry
from influence.explorer.charts import Chart, Series
from influence_app.comparison.result import Comparison
from influence_app.comparison.suite import CALIBRATED, COMBINATIONS

# By result column: the start of the chart's title, and the label of its y-axis.
QUANTITIES = {
    "detection_rate": ("True pairs found", "share of true pairs found"),
    "false_edges": ("False pairs", "false pairs per run"),
    "seconds": ("Cost", "processor seconds per log"),
}


def build_rate_chart(rates: Comparison, show: str, combined: bool) -> Chart:
    """Chart the metric `show` against the log length, with one series per method."""
    title, y_label = get_entry("quantity", show, QUANTITIES)
    methods = [name for name in rates.methods if (name in COMBINATIONS) == combined]
    frame, columns = rates.to_frame(), ["steps", show, f"{show}_low", f"{show}_high"]
    series = [
        Series(method, x, y, low, high, "line+markers", emphasised=method == CALIBRATED)
        for method in dict.fromkeys([CALIBRATED, *methods])
        for x, y, low, high in [frame.loc[frame["method"] == method, columns].to_numpy(float).T]
    ]
    return Chart(
        f"{title}: {'combinations' if combined else 'single measures'} on "
        f"{rates.settings['scenario']}",
        "steps in the log",
        y_label,
        series,
        x_scale="log",
        y_scale="log" if show == "seconds" else "linear",
        x_ticks=[(size, f"{size:,}") for size in rates.settings["sizes"]],
        y_includes=() if show == "seconds" else (0, 1),
        y_percent=show == "detection_rate",
    )
