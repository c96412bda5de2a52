"""Comparison on a scenario with ground truth: detection rate, false edges and CPU time."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from influence import InputError, Log
from influence.accuracy import Accuracy, compute_accuracy
from influence.intervals import Interval, mean_interval
from influence.measures import Measure
from influence.output.display import Table, format_interval
from influence.validation import require_integer
from influence_app.comparison import budget
from influence_app.comparison.charts import QUANTITIES, build_rate_chart
from influence_app.comparison.combinations import Pair
from influence_app.comparison.recommendation import write_recommendation
from influence_app.comparison.result import Comparison
from influence_app.comparison.suite import (
    COMBINATIONS,
    DECISION_RULES,
    Case,
    MethodSuite,
    Progress,
    make_progress_counter,
    resolve_measures,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from influence.explorer.page import Page
    from scenarios import ScenarioModel

DEFAULT_SIZES = (10, 20, 50, 100, 200, 500, 1000, 2000)
MIN_LARGEST_SIZE = 500
MIN_RUNS, MAX_RUNS = 6, 20
LOGS_PER_BATCH = 20


class Rates(Comparison):
    """One row per method and log length. `_low` and `_high` columns are 95% intervals over runs."""

    def plot(
        self, ax: Axes | None = None, *, show: str = "detection_rate", combined: bool = False
    ) -> Axes:
        """Plot one metric against the log length.

        Args:
            ax: The axes to draw on. By default, a new pyplot figure is created.
            show: "detection_rate", "false_edges" or "seconds".
            combined: Whether to plot the combinations instead of the single measures. The
                calibrated test is always included.

        Returns:
            The axes.

        Raises:
            InputError: If `show` is unknown.
        """
        from influence_app.comparison.pictures import plot_rate_chart

        return plot_rate_chart(build_rate_chart(self, show, combined), ax)

    def recommend_method(self) -> str:
        """Return a few sentences on which method and which measure to use, and why."""
        return write_recommendation(self)

    def add_sections(self, page: Page) -> None:
        """Append the charts and tables of the result to `page`."""
        page.add_text(
            f"Every method analyses the same {self.settings['runs']} simulated logs of each "
            "length. A pair is a source and a target whose reward it influences. The false "
            "discovery rate is the share of detected pairs that are not true. Lines are means "
            "over the logs, and bands are 95% intervals. Lines that coincide hide each other; the "
            "checkboxes hide a line. Cost excludes compilation."
        )
        for combined, heading in ((False, "Single measures"), (True, "Combinations")):
            if not combined or COMBINATIONS[0] in self.methods:
                page.add_heading(heading)
                page.add_charts(build_rate_chart(self, show, combined) for show in QUANTITIES)
        page.add_heading("Tables")
        for table in self.build_tables():
            page.add_table(*table)

    def build_tables(self) -> list[Table]:
        """Return the detection rates by log length, and all metrics at the largest length."""
        sizes = self.settings["sizes"]
        rates = defaultdict(list)
        for row in self.rows:
            rates[row["method"]].append(_format_percentage(row["detection_rate"]))
        largest_size_rows = [
            [
                row["method"],
                _format_interval(row, "detection_rate"),
                _format_interval(row, "false_edges"),
                f"{row['seconds']:.3f}",
            ]
            for row in self.rows
            if row["steps"] == sizes[-1]
        ]
        return [
            Table(
                "Per cent of the true pairs found, by steps",
                ("method", *map(str, sizes)),
                [[method, *cells] for method, cells in rates.items()],
            ),
            Table(
                f"At {sizes[-1]:,} steps: mean of {self.settings['runs']} runs [95% interval]",
                ("method", "found", "false pairs per run", "CPU s"),
                largest_size_rows,
            ),
        ]


def _format_percentage(fraction: float) -> str:
    return "-" if np.isnan(fraction) else f"{100 * fraction:.0f}"


def _format_interval(row: dict[str, Any], key: str) -> str:
    return format_interval(Interval(row[key], row[f"{key}_low"], row[f"{key}_high"]), 2)


def compare_scenario(
    scenario: Any,
    *,
    measures: Iterable[str | Measure] | None = None,
    detector: str | None = None,
    sizes: Sequence[int] | None = None,
    runs: int | None = None,
    max_lag: int = 0,
    alpha: float = 0.05,
    seed: int = 0,
    everything: bool = False,
    settings: dict[str, Any] | None = None,
    progress: Progress | None = None,
) -> Rates:
    """Run every method on the same simulated logs, and score it against the true pairs.

    By default, `sizes`, `runs` and the number of targets are chosen to take about 20 s.

    Args:
        scenario: A scenario name or a scene file, as in `scenarios.run`.
        measures: Names of built-in measures, or functions of two arrays. By default, all seven.
        detector: The detector that applies the measures. The default is "paper" if the agents
            choose uniformly, which that detector assumes, and "twin" otherwise.
        sizes: The log lengths, in steps.
        runs: The number of logs per length.
        max_lag: The maximum lag to test, in steps.
        alpha: The false discovery rate to allow.
        seed: The seed of the first run. Further runs use consecutive seeds.
        everything: Whether to test all targets. Passing `sizes` or `runs` implies this.
        settings: Keywords for `scenarios.run`. The default learner is "random".
        progress: A callback that receives (completed, total).

    Returns:
        The metrics per method and log length.

    Raises:
        InputError: If the scenario has only one agent, `settings` contains `steps` or `seed`, or
            an option is invalid.
    """
    import scenarios  # slow to import, and not needed to compare on a log

    settings = {"learner": "random", **(settings or {})}
    for key in sorted({"steps", "seed"} & set(settings)):
        raise InputError(f"{key} differs from run to run. Use --steps (sizes) and --seed.")
    model = _build_without_evaluation(scenario, steps=DEFAULT_SIZES[0], seed=seed, **settings)
    if len(model.all_agents) < 2:
        raise InputError(f"{model.name} has one agent, so no pairs. Compare a larger system.")
    probe = scenarios.run(model)
    learners = {model.settings.learner, *model.settings.learners.values()}
    uniform = learners == {"random"} and not model.space.relative
    suite = MethodSuite(
        resolve_measures(measures), detector or ("paper" if uniform else "twin"), max_lag, alpha
    )
    everything = everything or bool(sizes) or runs is not None
    sizes, runs, target_fraction = _plan_runs(
        budget.compute_step_budget(suite, probe.log), sizes, runs
    )
    names = probe.log.names
    scenarios.build(scenario, steps=sizes[-1], seed=seed, **settings)  # checks the memory limit

    suite.warm_up()
    on_measure_done = make_progress_counter(progress, runs * len(sizes) * len(suite.measures))
    run_metrics, seeds = defaultdict(list), range(seed, seed + runs)
    for steps, batch_start in product(sizes, range(0, runs, LOGS_PER_BATCH)):
        cases, truths = [], []
        for run_seed in seeds[batch_start : batch_start + LOGS_PER_BATCH]:
            targets = budget.sample_targets(names, 1 if everything else target_fraction, run_seed)
            log, true_pairs = _simulate_log(scenario, steps=steps, seed=run_seed, **settings)
            cases.append(Case(log, budget.list_pairs(targets, names), run_seed))
            truths.append({pair for pair in true_pairs if pair[1] in targets})
        for (results, _), true_pairs in zip(
            suite.evaluate_cases(cases, on_measure_done), truths, strict=True
        ):
            for method, (pairs, seconds) in results.items():
                run_metrics[method, steps].append((compute_accuracy(pairs, true_pairs), seconds))

    notes = [DECISION_RULES[suite.detector]]
    if len(targets) < len(names):
        notes.append(f"Each run tests {len(targets)} of {len(names)} targets; --all tests all.")
    used_settings = {"scenario": model.name, **settings, "sizes": sizes, "runs": runs, "seed": seed}
    used_settings |= {"targets": len(targets), **suite.get_settings()}
    return Rates(
        [_summarize_runs(*key, values) for key, values in run_metrics.items()], used_settings, notes
    )


def _plan_runs(
    step_budget: float, sizes: Sequence[int] | None, runs: int | None
) -> tuple[list[int], int, float]:
    """Return the sizes, the run count, and the fraction of targets that the budget covers."""

    def count_steps(sizes: Sequence[int]) -> int:
        return sum(sizes) + budget.OVERHEAD_STEPS * len(sizes)

    selected_sizes = sorted({require_integer("a size", size, 4) for size in sizes or DEFAULT_SIZES})
    if runs is None:
        runs = int(np.clip(step_budget // count_steps(selected_sizes), MIN_RUNS, MAX_RUNS))
    runs = require_integer("runs", runs, 1, 100_000)
    while (
        not sizes and runs * count_steps(selected_sizes) > step_budget and len(selected_sizes) > 3
    ):
        selected_sizes.pop(
            0 if selected_sizes[0] < 50 or selected_sizes[-1] <= MIN_LARGEST_SIZE else -1
        )
    return selected_sizes, runs, step_budget / (runs * count_steps(selected_sizes))


def _build_without_evaluation(scenario: Any, **settings: Any) -> ScenarioModel:
    import scenarios

    model = scenarios.build(scenario, **settings)
    model.evaluator.is_enabled = False
    return model


def _simulate_log(scenario: Any, **settings: Any) -> tuple[Log, set[Pair]]:
    """Return the log since the last scene change, and the true pairs for that period."""
    import scenarios

    run = scenarios.run(_build_without_evaluation(scenario, **settings))
    log = run.log.rows(slice(run.model.controller.pool.last_change_step, None))
    return log, {(edge.source, edge.target) for edge in run.true_edges}


def _summarize_runs(
    method: str, steps: int, runs: Sequence[tuple[Accuracy, float]]
) -> dict[str, Any]:
    row: dict[str, Any] = {"method": method, "steps": steps}
    metrics: dict[str, list[float]] = {
        "detection_rate": [counts.recall for counts, _ in runs if counts.found + counts.missed],
        "false_edges": [counts.false for counts, _ in runs],
        "false_discovery_rate": [counts.false_discovery_rate for counts, _ in runs],
        "seconds": [seconds for _, seconds in runs],
    }
    for name, values in metrics.items():
        interval = mean_interval(values or [np.nan])
        row |= zip((name, f"{name}_low", f"{name}_high"), interval, strict=True)
    return row
