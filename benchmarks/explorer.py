"""Measure the explorer: the size and writing time of an SCN 3 report, and its response times.

Run it as `python -m benchmarks.explorer`. It needs Chromium on PATH, and exits with 1 if a target
is missed.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

import scenarios
from influence.estimates import EdgeEffect, Estimates, LevelEffect
from influence.explorer.graphs import build_graph_page
from influence.graph import Edge, InfluenceGraph
from influence_app.reports.files import write_page
from influence_app.reports.runs import build_run_page

MAX_MEGABYTES, MAX_WRITE_SECONDS, MAX_RESPONSE_MILLISECONDS = 3, 3, 100
REPEAT_COUNT = 9

# By name, JavaScript statements of `index` that act as a user would.
ACTIONS = {
    "select an agent": """search.value = `agent${97 * index}`;
        search.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter" }));""",
    "show all agents": """network.selectAgent(index); network.fitAgents([index]);
        await new Promise((resolve) => setTimeout(resolve, 500));
        start = performance.now(); network.selectAgent(null); network.fitAgents();""",
    "search": 'search.value = `agent${index}`; search.dispatchEvent(new Event("input"));',
    "filter by strength": 'strength.value = index; strength.dispatchEvent(new Event("input"));',
    "zoom": 'find(index % 2 ? "[name=zoom-out]" : "[name=zoom-in]").click();',
    "pan": """const key = index % 2 ? "ArrowLeft" : "ArrowRight";
        find(".network").dispatchEvent(new KeyboardEvent("keydown", { key }));""",
    "sort the edges": """[...document.querySelectorAll("th button")]
        .find((button) => button.textContent === "source").click();""",
}
# The time from an action until the frame that shows its result has been rendered.
TIMING_SCRIPT = """async (index) => {
  const find = (selector) => document.querySelector(selector);
  const [search, strength] = [find("[name=search]"), find("[name=strength]")];
  const { network } = find("[data-component=explorer]");
  await new Promise((resolve) => setTimeout(resolve, 300));
  let start = performance.now();
  ACTION
  await Bokeh.index.get_one(network.plot).ready;
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  return performance.now() - start;
}"""


def make_large_graph(agent_count: int, source_count: int = 3) -> InfluenceGraph:
    """Return a graph in which each agent has its nearest neighbours in a plane as sources."""
    rng, names = np.random.default_rng(0), [f"agent{index}" for index in range(agent_count)]
    points = rng.random((agent_count, 2))
    neighbours = KDTree(points).query(points, k=source_count + 11)[1][:, 1:]
    edges, effects, bounds = [], {}, {}
    for target, sources in zip(names, neighbours, strict=True):
        for source in sources[:source_count]:
            value, component = rng.normal(), str(rng.choice(["speed", "route"]))
            edge = Edge(names[source], component, target, rng.integers(3), abs(value), 1e-4)
            levels = (LevelEffect(0, 0, 0, 0), LevelEffect(1, value, value - 0.1, value + 0.1))
            edges.append(edge)
            effects[edge.key] = [EdgeEffect(levels, "mean")]
        bounds[target] = {names[source]: rng.random() / 10 for source in sources[source_count:]}
    return InfluenceGraph(tuple(names), tuple(edges), estimates=Estimates(effects, bounds))


def _measure_median_seconds(function: Callable[[], object]) -> float:
    """Return the median of 3 calls, after one that fills numba's cache."""
    return statistics.median(timeit.repeat(function, number=1, repeat=4)[1:])


def measure_report(directory: Path) -> list[tuple[str, float, float]]:
    """Time loading a run and writing its page, and the command, which adds Python's imports."""
    run_directory = scenarios.run("scn3", seed=1).save(directory / "scn3", picture=False)
    path = run_directory / "report.html"
    command = [sys.executable, "-c", "from influence_app.cli import main; main()"]
    command += ["report", str(run_directory), "--no-baseline"]
    page_seconds = _measure_median_seconds(
        lambda: write_page(path, build_run_page(scenarios.load(run_directory)))
    )
    command_seconds = _measure_median_seconds(
        lambda: subprocess.run(command, check=True, capture_output=True)
    )
    return [
        ("SCN 3 report, MB", path.stat().st_size / 1e6, MAX_MEGABYTES),
        ("SCN 3 report, load and write, s", page_seconds, MAX_WRITE_SECONDS),
        ("SCN 3 report, whole command, s", command_seconds, MAX_WRITE_SECONDS),
    ]


def measure_responses(directory: Path) -> list[tuple[str, float, float]]:
    from playwright.sync_api import sync_playwright

    path = write_page(directory / "large.html", build_graph_page(make_large_graph(1000), "Large"))
    results = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 1366, "height": 700})
        tab.goto(path.as_uri())
        tab.wait_for_selector("body[data-ready]")
        tab.locator(".network").scroll_into_view_if_needed()
        for name, action in ACTIONS.items():
            script = TIMING_SCRIPT.replace("ACTION", action)
            median = statistics.median(tab.evaluate(script, index) for index in range(REPEAT_COUNT))
            results.append((f"1,000 agents, {name}, ms", median, MAX_RESPONSE_MILLISECONDS))
    return results


def main() -> None:
    measurements = {"report": measure_report, "responses": measure_responses}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=measurements)
    with tempfile.TemporaryDirectory() as directory:
        names = parser.parse_args().names or measurements
        results = [row for name in names for row in measurements[name](Path(directory))]
    for name, value, target in results:
        print(f"{name:45} {value:7.2f}  target {target}{'  MISSED' * (value > target)}")
    sys.exit(any(value > target for _, value, target in results))


if __name__ == "__main__":
    main()
