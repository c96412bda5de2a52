"""Comparison on a log without ground truth: which methods find which pairs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import influence
from influence.measures import Measure
from influence.output.display import Table, build_column_table
from influence_app.comparison import budget
from influence_app.comparison.combinations import count_shared_pairs, list_accepted_pairs
from influence_app.comparison.result import Comparison
from influence_app.comparison.suite import (
    CALIBRATED,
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

MIN_STEPS = 2000  # at this length, the budget reduces the targets instead of the steps
MAX_LISTED_PAIRS = 40


@dataclass(frozen=True)
class Agreement(Comparison):
    """The result of `compare_log`, with one row per method.

    Attributes:
        pairs: The `source`, `target` and `found_by` (method names) of each detected pair.
        columns: The role assigned to each column of the log.
    """

    pairs: list[dict[str, Any]]
    columns: dict[str, str]

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the number of pairs that each two methods share.

        Args:
            ax: The axes to draw on. By default, a new pyplot figure is created.

        Returns:
            The axes.
        """
        from influence_app.comparison.pictures import plot_agreement

        return plot_agreement(self.methods, self.pairs, ax)

    def recommend_method(self) -> str:
        """Return a few sentences on which method and which measure to use, and why."""
        rows = {row["method"]: row for row in self.rows}
        measure_rows = [rows[name] for name in self.settings["measures"]]
        if not self.pairs:
            return "No method detects any pair, so this log gives no reason to prefer one."
        if CALIBRATED not in rows:
            best = max(measure_rows, key=lambda row: row["edges"] - row["found_alone"])
            return (
                f"Use {best['method']}: other measures confirm "
                f"{best['edges'] - best['found_alone']} of its {best['edges']} pairs, the most of "
                "any measure. The true graph is unknown, so this is agreement and not accuracy."
            )

        def count_disagreements(row: dict[str, Any]) -> int:
            return row["edges"] + rows[CALIBRATED]["edges"] - 2 * row["shared_with_calibrated"]

        best = min(measure_rows, key=lambda row: (count_disagreements(row), row["seconds"]))
        return (
            "Use calibrated, the default: a log has no true graph to rank the methods by, and "
            "this test finds the most on simulated systems. If you need a single measure, "
            f"{best['method']} agrees best with it here: it finds {best['shared_with_calibrated']} "
            f"of calibrated's {rows[CALIBRATED]['edges']} pairs, and "
            f"{best['edges'] - best['shared_with_calibrated']} others."
        )

    def add_sections(self, page: Page) -> None:
        """Append the tables of the result to `page`."""
        if self.columns:
            page.add_table(*build_column_table(self.columns))
        page.add_heading("Pairs")
        page.add_text(
            "A pair is a source and a target whose reward it influences. “By it alone” counts the "
            "pairs that no other measure or test finds. CPU s is processor time in seconds."
        )
        for table in self.build_tables(max_pairs=len(self.pairs)):
            page.add_table(*table)
        page.add_heading("Agreement")
        counts = count_shared_pairs(self.methods, self.pairs).tolist()
        rows = ([method, *row] for method, row in zip(self.methods, counts, strict=True))
        page.add_table("Pairs that both methods find", ("method", *self.methods), rows)

    def build_tables(self, max_pairs: int = MAX_LISTED_PAIRS) -> list[Table]:
        """Return the table of methods, and a table of the first `max_pairs` pairs."""
        header = ("method", "pairs", "also by calibrated", "by it alone", "CPU s")
        method_table = Table("Pairs found", header, [_format_row(**row) for row in self.rows])
        base_methods = [
            method for method in self.methods if method in (CALIBRATED, *self.settings["measures"])
        ]
        pair_rows = [
            [
                str(pair["source"]),
                str(pair["target"]),
                _format_methods(pair["found_by"], base_methods),
            ]
            for pair in self.pairs[:max_pairs]
        ]
        title = "Methods that find each pair"
        if len(self.pairs) > max_pairs:
            title += f" (the first {max_pairs} of {len(self.pairs)}; --json has all)"
        return [method_table, Table(title, ("source", "target", "found by"), pair_rows)][
            : 1 + bool(pair_rows)
        ]


def _format_row(method: str, seconds: float, **counts: int | None) -> list[str]:
    cells = ("-" if count is None else str(count) for count in counts.values())
    return [method, *cells, f"{seconds:.3f}"]


def _format_methods(found_by: list[str], base_methods: list[str]) -> str:
    missing = [method for method in base_methods if method not in found_by]
    if 2 * len(missing) < len(base_methods):
        return f"all but {', '.join(missing)}" if missing else "all"
    return ", ".join(method for method in base_methods if method in found_by)


def compare_log(
    data: Any,
    *,
    measures: Iterable[str | Measure] | None = None,
    detector: str | None = None,
    max_lag: int = 2,
    alpha: float = 0.05,
    seed: int = 0,
    everything: bool = False,
    progress: Progress | None = None,
    **read_options: Any,
) -> Agreement:
    """Run every method on one log, and report which methods find which pairs.

    Args:
        data: Anything that `influence.read_log` accepts.
        measures: Names of built-in measures, or functions of two arrays. By default, all seven.
        detector: The detector that applies the measures: "twin" (the default) or "paper".
        max_lag: The maximum lag to test, in steps.
        alpha: The false discovery rate to allow.
        seed: The seed for notional agents and for the sample of targets.
        everything: Whether to use all steps and targets. By default, a log that would take more
            than about 20 s is reduced to its first steps, and then to a sample of the targets.
        progress: A callback that receives (completed, total).
        **read_options: Keywords for `influence.read_log`.

    Returns:
        The counts per method, and the methods that found each pair.

    Raises:
        InputError: If the log cannot be read or an option is invalid.
    """
    suite = MethodSuite(resolve_measures(measures), detector or "twin", max_lag, alpha)
    log, notes = (
        influence.read_log(data, seed=seed, **read_options),
        [DECISION_RULES[suite.detector]],
    )
    step_budget = float("inf") if everything else budget.compute_step_budget(suite, log)
    step_count = int(min(len(log), max(MIN_STEPS, step_budget)))
    target_fraction = (
        step_budget / (step_count + budget.OVERHEAD_STEPS) if step_count > step_budget else 1
    )
    targets = budget.sample_targets(log.names, target_fraction, seed)
    if step_count < len(log) or len(targets) < len(log.names):
        notes.append(
            f"To limit the run time, this uses the first {step_count:,} of {len(log):,} steps, and "
            f"{len(targets)} of {len(log.names)} agents as targets. --all uses everything."
        )

    suite.warm_up()
    case = Case(log.rows(slice(step_count)), budget.list_pairs(targets, log.names), seed)
    on_measure_done = make_progress_counter(progress, len(suite.measures))
    ((results, graph),) = suite.evaluate_cases(
        [case], on_measure_done, outcome=read_options.get("outcome")
    )
    if graph.undecided:
        notes.append(
            f"The graph has {len(graph.undecided)} undecided entries, so a missing pair may still "
            "be an influence. `influence detect` lists them."
        )
    base_results = {
        name: results[name] for name in (CALIBRATED, *suite.measures) if name in results
    }
    rows = []
    for method, (detected_pairs, seconds) in results.items():
        other_pairs = list_accepted_pairs(
            {name: result for name, result in base_results.items() if name != method}
        )
        shared = (
            len(detected_pairs & base_results[CALIBRATED].pairs)
            if CALIBRATED in base_results
            else None
        )
        counts = {
            "shared_with_calibrated": shared,
            "found_alone": len(detected_pairs.difference(other_pairs)),
        }
        rows.append({"method": method, "edges": len(detected_pairs), **counts, "seconds": seconds})
    pairs: list[dict[str, Any]] = [
        {
            "source": pair[0],
            "target": pair[1],
            "found_by": [method for method, result in results.items() if pair in result.pairs],
        }
        for pair in list_accepted_pairs(results)
    ]
    pairs.sort(key=lambda pair: -len(pair["found_by"]))
    settings = {
        "measures": list(suite.measures),
        "steps": step_count,
        "targets": targets,
        "seed": seed,
    }
    return Agreement(rows, settings | suite.get_settings(), notes, pairs, graph.columns)
