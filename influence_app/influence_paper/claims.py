"""The paper's claims, each with the criterion by which we test it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from influence.detectors.paper.scoring import PAPER_RANDOM_SHARE
from influence.intervals import Interval, mean_interval
from influence.output.display import format_interval
from influence_app.influence_paper.design import BYSTANDER, NETWORK_EXPERIMENT, NOTIONAL
from influence_app.influence_paper.experiments import Results

KNN, DISTANCE, MIC = "knn_mutual_information", "distance_correlation", "mic"
HIGH_THRESHOLD, LOW_THRESHOLD = 0.95, 0.9


class Claim(NamedTuple):
    figure: str
    claim: str
    test: str
    measured: str
    holds: bool


class DetectionRates:
    """Looks up detection rates by measure, against the baseline that the paper uses by default."""

    def __init__(self, detections: pd.DataFrame) -> None:
        self._tables = dict(list(detections.groupby("experiment")))

    def __call__(
        self, experiment: str, where: str = "steps > 0", **column_values: Any
    ) -> pd.Series:
        table = self._tables[experiment].query(where)
        baseline = BYSTANDER if (table["rival"] == BYSTANDER).any() else NOTIONAL
        for column, value in ({"rival": baseline} | column_values).items():
            table = table[table[column] == value]
        return table.groupby("measure")["detected"].mean()


def _format_range(rates: pd.Series) -> str:
    low, high = f"{rates.min():.0%}", f"{rates.max():.0%}"
    return low if low == high else f"{low} to {high}"


def _check_minimum_rate(
    figure: str, claim: str, condition: str, rates: pd.Series, minimum: float
) -> Claim:
    test = f"each ≥ {minimum:.0%} {condition}"
    return Claim(figure, claim, test, _format_range(rates), rates.min() >= minimum)


def _check_robot_claims(get_rates: DetectionRates) -> Iterator[Claim]:
    claim = "Box: 40 steps suffice for all measures but kNN"
    yield _check_minimum_rate(
        "4", claim, "at 40 steps", get_rates("box", steps=40).drop(KNN), HIGH_THRESHOLD
    )
    claim = "Box: most runs are right after 15 steps"
    yield _check_minimum_rate("4", claim, "but kNN", get_rates("box", steps=15).drop(KNN), 0.75)
    early = get_rates("box", "10 <= steps <= 40")
    measured = f"kNN {early[KNN]:.0%}, others {_format_range(early.drop(KNN))}"
    slower = early[KNN] <= early.drop(KNN).min() - 0.05
    yield Claim("4", "Box: kNN is slower", "5 points behind, steps 10 to 40", measured, slower)
    unconditioned = get_rates("saw, plain", "steps >= 10")
    claim = "Saw: no better than chance without conditioning"
    yield Claim(
        "5",
        claim,
        "each ≤ 55% from 10 steps on",
        _format_range(unconditioned),
        unconditioned.max() <= 0.55,
    )
    claim = "Saw: conditioning finds it within 30 steps"
    yield _check_minimum_rate(
        "5", claim, "but kNN", get_rates("saw, conditioned", steps=30).drop(KNN), HIGH_THRESHOLD
    )


def _check_random_camera_claims(get_rates: DetectionRates) -> Iterator[Claim]:
    pan, tilt = (get_rates("scn1", steps=500, component=name) for name in ("pan", "tilt"))
    reliable_counts = [int((rates >= LOW_THRESHOLD).sum()) for rates in (pan, tilt)]
    claim = "SCN 1: most measures find pan and tilt in a few hundred steps"
    measured = f"pan {reliable_counts[0]} of 7, tilt {reliable_counts[1]} of 7"
    yield Claim("8", claim, "4 of 7 ≥ 90% at 500 steps", measured, min(reliable_counts) >= 4)
    pan = get_rates("scn1", component="pan")
    measured = f"{pan[DISTANCE]:.0%}, others {_format_range(pan.drop(DISTANCE))}"
    claim = "SCN 1: distance correlation leads on pan"
    yield Claim("8", claim, "first, over all lengths", measured, pan[DISTANCE] == pan.max())
    zoom = get_rates("scn1", steps=2000, component="zoom")
    measured = f"MIC {zoom[MIC]:.0%}, others {_format_range(zoom.drop(MIC))}"
    only_mic = zoom[MIC] >= LOW_THRESHOLD > zoom.drop(MIC).max()
    yield Claim(
        "8", "SCN 1: only MIC finds zoom", "it alone ≥ 90% at 2,000 steps", measured, only_mic
    )

    pan, tilt = (get_rates("scn2, plain", steps=2000, component=name) for name in ("pan", "tilt"))
    claim = "SCN 2: pan is missed without conditioning"
    yield Claim("9", claim, "each ≤ 75% at 2,000 steps", _format_range(pan), pan.max() <= 0.75)
    claim, pearson_rate = "SCN 2: Pearson misses tilt too", tilt["pearson"]
    yield Claim("9", claim, "≤ 75% at 2,000 steps", f"{pearson_rate:.0%}", pearson_rate <= 0.75)
    for name in ("pan", "tilt", "zoom"):
        rates = get_rates("scn2, conditioned", steps=2000, component=name)
        yield _check_minimum_rate(
            "10", f"SCN 2: 32 buckets find {name}", "at 2,000 steps", rates, HIGH_THRESHOLD
        )

    for figure, name, steps in (("11", "pan", 10_000), ("11", "zoom", 10_000), ("12", "tilt", 600)):
        rates = get_rates("scn2, relative", steps=steps, component=name)
        claim = f"Random relative actions: all measures find {name}"
        yield _check_minimum_rate(figure, claim, f"at {steps:,} steps", rates, LOW_THRESHOLD)


def _check_learning_camera_claims(get_rates: DetectionRates) -> Iterator[Claim]:
    high_epsilon, low_epsilon = f"epsilon >= {PAPER_RANDOM_SHARE}", "epsilon <= 0.3"
    independent = "scn2, independent"
    pan, late = (
        get_rates(independent, condition, component="pan")
        for condition in (high_epsilon, low_epsilon)
    )
    claim = "Learners: pan is found while ε ≥ 0.66"
    yield _check_minimum_rate("13", claim, "over those stages", pan, LOW_THRESHOLD)
    measured = f"{pan.mean():.0%}, then {late.mean():.0%}"
    worse = late.mean() <= pan.mean() - 0.1
    yield Claim("13", "and less often later", "10 points less at ε ≤ 0.3", measured, worse)
    claim = "kNN still finds pan at low ε"
    yield Claim("13", claim, "≥ 95% at ε ≤ 0.3", f"{late[KNN]:.0%}", late[KNN] >= HIGH_THRESHOLD)
    mean_rates = {
        name: get_rates(independent, component=name).mean() for name in ("tilt", "pan", "zoom")
    }
    measured = ", ".join(f"{name} {value:.0%}" for name, value in mean_rates.items())
    ordered = mean_rates["tilt"] > mean_rates["pan"] > mean_rates["zoom"]
    claim = "Tilt suffers least and zoom most"
    yield Claim("13", claim, "in that order, over all stages", measured, ordered)

    before, after = get_rates(independent), get_rates("scn2, apriori")
    measured, difference = (
        f"{after.mean():.0%} and {before.mean():.0%}",
        after.mean() - before.mean(),
    )
    claim = "After expansion, detection is much as before"
    yield Claim("15", claim, "within 10 points", measured, abs(difference) <= 0.1)
    worst_measures = list(after.nsmallest(2).index)
    claim, measured = "and worst for MIC and distance correlation", " and ".join(worst_measures)
    yield Claim("15", claim, "the last two", measured, set(worst_measures) == {MIC, DISTANCE})


def _check_learning_claims(runs: pd.DataFrame) -> Iterator[Claim]:
    tables = {name: table.set_index("seed") for name, table in runs.groupby("experiment")}

    def compute_score(name: str, baseline: str | None = None) -> Interval:
        return mean_interval(tables[name]["score"] - (tables[baseline]["score"] if baseline else 0))

    def check_advantage(figure: str, scene: str, better: str) -> Claim:
        gap = compute_score(better, baseline=f"{scene}, independent")
        claim = f"SCN {scene[-1]}: independent learners are clearly worse"
        return Claim(figure, claim, "behind by ≥ 0.15", format_interval(gap, 2), gap.value >= 0.15)

    def check_optimality(figure: str, claim: str, name: str) -> Claim:
        return Claim(
            figure,
            claim,
            "score ≥ 0.95",
            format_interval(compute_score(name), 3),
            compute_score(name).value >= HIGH_THRESHOLD,
        )

    def check_similarity(figure: str, claim: str, name: str, other: str) -> Claim:
        gap = compute_score(name, baseline=other)
        return Claim(figure, claim, "within 0.05", format_interval(gap, 3), abs(gap.value) <= 0.05)

    yield check_advantage("16", "scn2", "scn2, dynamic")
    yield check_optimality("16", "SCN 2: expansion from the start is optimal", "scn2, apriori")
    yield check_similarity(
        "16", "SCN 2: dynamic expansion ends much the same", "scn2, dynamic", "scn2, apriori"
    )
    extra_regret = mean_interval(
        tables["scn2, dynamic"]["regret"] - tables["scn2, apriori"]["regret"]
    )
    yield Claim(
        "16",
        "SCN 2: dynamic expansion learns more slowly",
        "the interval of the additional regret is above 0",
        format_interval(extra_regret, 3),
        extra_regret.low > 0,
    )
    yield check_advantage("18", "scn3", NETWORK_EXPERIMENT.name)
    yield check_optimality("18", "SCN 3: dynamic expansion is optimal", NETWORK_EXPERIMENT.name)
    yield check_similarity(
        "18", "SCN 3: the window hardly matters", "scn3, window 5,000", NETWORK_EXPERIMENT.name
    )
    found, false = tables[NETWORK_EXPERIMENT.name][["found", "false"]].mean()
    claim, test = "The cooperation network reflects the influences", "≥ 4 of 5 pairs, ≤ 0.5 false"
    yield Claim(
        "19", claim, test, f"{found:.2f} pairs, {false:.2f} false", found >= 4 and false <= 0.5
    )


def check_claims(results: Results) -> list[Claim]:
    """Return every claim, with its measured value and whether it holds in `results`."""
    get_rates = DetectionRates(results.detections)
    detection_claims = [
        *_check_robot_claims(get_rates),
        *_check_random_camera_claims(get_rates),
        *_check_learning_camera_claims(get_rates),
    ]
    return [
        claim._replace(holds=bool(claim.holds))
        for claim in (*detection_claims, *_check_learning_claims(results.runs))
    ]
