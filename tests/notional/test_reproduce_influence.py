import json
from dataclasses import replace
from itertools import product

import pandas as pd
import pytest
from joblib import parallel_config
from matplotlib.figure import Figure

from influence import measures
from influence_app.influence_paper import reproduction
from influence_app.influence_paper.claims import check_claims
from influence_app.influence_paper.design import EXPERIMENTS
from influence_app.influence_paper.experiments import Results, run_experiments

EXPERIMENTS_BY_NAME = {experiment.name: experiment for experiment in EXPERIMENTS}


@pytest.fixture(autouse=True)
def sequential_backend():
    with parallel_config("sequential"):
        yield


def make_results(detected: bool, independent_score: float) -> Results:
    """Return synthetic results in which every score comparison has the outcome `detected`."""
    detections, curves, runs = [], [], []
    for experiment in EXPERIMENTS:
        components = ["pan", "tilt", "zoom"] if "scn" in experiment.name else ["move"]
        for steps, *rest in product(
            experiment.steps, components, measures.MEASURES, experiment.baselines
        ):
            epsilon = 1.05 - steps / 300_000 if experiment.curve else 1.0
            detections.append((experiment.name, steps, epsilon, *rest, detected))
        for seed in range(2 * experiment.curve):
            score = independent_score if "independent" in experiment.name else 0.99
            runs.append((experiment.name, seed, score, 0.5, 5 * detected, 0))
            curves += [(experiment.name, seed, step, 1, score, 0.5) for step in (5000, 10_000)]
    names = (
        "experiment steps epsilon component measure rival detected",
        "experiment seed step optimum greedy collected",
        "experiment seed score regret found false",
    )
    tables = zip((detections, curves, runs), names, strict=True)
    return Results(*(pd.DataFrame(rows, columns=header.split()) for rows, header in tables))


def test_claims_follow_the_results():
    holds_if_detected, holds_if_missed = (
        {claim.claim: claim.holds for claim in check_claims(make_results(*case))}
        for case in ((True, 0.5), (False, 0.99))
    )
    for claim in ("SCN 2: 32 buckets find pan", "SCN 3: independent learners are clearly worse"):
        assert (holds_if_detected[claim], holds_if_missed[claim]) == (True, False)
    missed = "SCN 2: pan is missed without conditioning"
    assert (holds_if_detected[missed], holds_if_missed[missed]) == (False, True)


def test_the_saw_is_found_only_with_conditioning():
    saws = [
        replace(EXPERIMENTS_BY_NAME[name], steps=(40,), runs=30)
        for name in EXPERIMENTS_BY_NAME
        if "saw" in name
    ]
    rates = (
        run_experiments(saws, 0).detections.groupby(["experiment", "measure"])["detected"].mean()
    )
    assert rates["saw, plain"].max() < 0.7
    assert rates["saw, conditioned"].min() >= 0.95


def test_a_learning_run_gives_detections_a_curve_and_its_pairs():
    apriori = EXPERIMENTS_BY_NAME["scn2, apriori"]
    short_experiment = replace(
        apriori, runs=1, steps=(2000,), settings=apriori.settings | {"steps": 3000}
    )
    detections, curves, runs = run_experiments([short_experiment], 0)
    assert len(detections) == 3 * 7 * 2
    assert curves["step"].max() == 3000
    assert runs[["found", "false", "missed"]].to_numpy().tolist() == [[1, 0, 0]]


def test_every_figure_is_written_beside_the_claims(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(reproduction, "run_experiments", lambda *_: make_results(True, 0.5))
    monkeypatch.setattr(Figure, "savefig", lambda self, path, **_: path.touch())  # skips rendering
    result = reproduction.reproduce_results(tmp_path, quick=True, seed=0, progress=print)
    drawn = {int(path.stem[-2:]) for path in tmp_path.glob("figure-*.png")}
    assert drawn == set(range(4, 20)) - {14}
    assert {int(claim["figure"]) for claim in json.loads(json.dumps(result))["claims"]} <= drawn
    assert "our reconstruction" in (tmp_path / "claims.md").read_text(encoding="utf-8")
    reproduction.print_results(result)
    assert "claims hold" in capsys.readouterr().out
