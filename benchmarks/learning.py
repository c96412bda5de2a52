"""How well the camera learners do, on seeds that none was tuned on.

python -m benchmarks.learning [paper] [sooner] [layouts] [changes] [continuous] [bandits]
"""

import sys

import numpy as np
from joblib import Parallel, delayed

import scenarios
from influence.accuracy import compute_accuracy
from influence.intervals import mean_interval
from learners.controller.factory import BANDIT_NAMES

FIRST_SEED = 2000
TABULAR = ("random", "independent", "apriori", "dynamic", "hysteretic", "coordinated")


def evaluate_run(scenario: str, seed: int, detect: bool, settings: dict) -> dict:
    run = scenarios.run(scenario, seed=seed, **settings)
    metrics = dict(run.scores)
    if detect:
        true = {(edge.source, edge.target) for edge in run.true_edges}
        counts = compute_accuracy(run.graph.pairs(), true)
        metrics |= {"recall": counts.recall, "false": counts.false_discovery_rate}
    if "recoveries" in metrics:
        metrics |= {f"after_{key}": value for key, value in metrics["recoveries"][0].items()}
        if detect:
            metrics["used"] = compute_used_pair_recall(run)
    return metrics


def compute_used_pair_recall(run: scenarios.Run) -> float:
    """The share of the pairs that share targets in the optimum which have a detected edge."""
    model = run.model
    chosen = zip(model.rules.visibility, model.rules.maximum.assignment, strict=True)
    views = dict(
        zip(model.named, ({*cells[seen[at]]} for (cells, seen), at in chosen), strict=True)
    )
    used = {frozenset((a, b)) for a in views for b in views if a != b and views[a] & views[b]}
    return len(used & {*map(frozenset, run.graph.pairs())}) / len(used)


def report_runs(scenario: str, seeds: int = 20, detect: bool = False, target: str = "", **settings):
    jobs = (delayed(evaluate_run)(scenario, FIRST_SEED + n, detect, settings) for n in range(seeds))
    runs = Parallel(n_jobs=-1)(jobs)
    print(
        scenario, *(f"{key}={value}" for key, value in settings.items()), target and f"({target})"
    )
    means = ("score", "regret", "recall", "false", "used", "after_inertia")
    for key in (key for key in means if key in runs[0]):
        print(f"  {key}: {mean_interval([run[key] for run in runs]):.3f}", end="")
    for key in (key for key in ("steps_to_95", "after_steps_to_95") if key in runs[0]):
        steps = np.array([run[key] or np.inf for run in runs])
        low, median, high = np.quantile(steps, [0.25, 0.5, 0.75], method="higher")
        reached = (
            f"{np.isfinite(steps).sum()} of {seeds} reach it, {(steps <= 15e3).sum()} by 15,000"
        )
        print(
            f"\n  {key}: median {median:,.0f}, quartiles {low:,.0f}-{high:,.0f}; {reached}", end=""
        )
    print(f"\n  lowest score: {min(run['score'] for run in runs):.3f}", end="")
    print(f"\n  inexact optima: {sum(run['optimum_kind'] != 'exact' for run in runs)}", flush=True)
    return np.array([run["regret"] for run in runs])


def report_paper() -> None:
    for scenario, target in [("scn3", "0.97, 0.15 ahead"), ("scn2", "0.88, 0.25 ahead")]:
        report_runs(scenario, learner="independent")
        report_runs(scenario, learner="apriori")
        for detector in ("paper", "calibrated"):
            report_runs(scenario, detect=True, target=target, learner="dynamic", detector=detector)


def report_short_runs() -> None:
    regrets = {name: report_runs("scn3", learner=name, steps=30_000) for name in TABULAR[:-1]}
    report_runs("scn3", learner="hysteretic", steps=30_000, decay=20_000)
    target = "score 0.99 on every seed, median step 1,100"
    ours = report_runs("scn3", 50, detect=True, target=target, learner="coordinated", steps=30_000)
    ours = ours[: len(regrets["hysteretic"])]
    ratio = mean_interval(ours / regrets["hysteretic"])
    print(f"regret of coordinated over hysteretic, by seed: {ratio:.2f} (aim 0.5)")
    print(f"of the means: {ours.mean() / regrets['hysteretic'].mean():.2f}")


def report_layouts() -> None:
    for name in TABULAR[:-1]:
        report_runs("city", 40, learner=name, steps=30_000)
    target = "half the regret of hysteretic"
    report_runs("city", 40, detect=True, target=target, learner="coordinated", steps=30_000)


def report_changes() -> None:
    target = "0.95 again in 19 of 20 runs"
    report_runs("city", detect=True, target=target, learner="coordinated", change="move")
    report_runs("city", learner="coordinated", change="shift")
    for name in ("hysteretic", "dynamic"):
        report_runs("city", learner=name, change="move", steps=60_000)


def report_continuous() -> None:
    for name in ("independent", "dynamic"):
        report_runs("scn2", learner=name, configurations="continuous", steps=60_000)
        report_runs("scn3", learner=name, configurations="continuous")


def report_bandits() -> None:
    for name in sorted(BANDIT_NAMES):
        report_runs("scn3", 3, learner=name, steps=30_000)


if __name__ == "__main__":
    reports = {
        "paper": report_paper,
        "sooner": report_short_runs,
        "layouts": report_layouts,
        "changes": report_changes,
        "continuous": report_continuous,
        "bandits": report_bandits,
    }
    for name in sys.argv[1:] or reports:
        reports[name]()
