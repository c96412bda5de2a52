"""The experiments. The designs are the paper's; lengths, rates and the ε schedule are ours."""

from dataclasses import dataclass
from typing import Any

NOTIONAL, BYSTANDER, NOTIONAL_WITHOUT_GREEDY = "notional", "cam3", "notional, greedy steps dropped"
WINDOW = 10_000
STAGE_STEPS = 15_000  # steps between two decrements of ε
STAGE_ENDS = tuple(range(STAGE_STEPS, 20 * STAGE_STEPS + 1, STAGE_STEPS))


@dataclass(frozen=True)
class Experiment:
    """Repeated runs of a scenario, which test the second agent's influence on the first.

    Attributes:
        name: The value of the `experiment` column in the result tables.
        settings: Keywords for `scenarios.run`.
        runs: The number of seeds.
        steps: The log lengths at which the influence is scored.
        condition: The `condition` option of the paper's detector.
        baselines: The baselines whose scores the second agent must exceed.
        curve: Whether to keep the learning curve.
    """

    name: str
    settings: dict[str, Any]
    runs: int
    steps: tuple[int, ...] = ()
    condition: str = "all"
    baselines: tuple[str, ...] = (BYSTANDER, NOTIONAL)
    curve: bool = False


def _make_robot_experiment(name: str, scenario: str, condition: str) -> Experiment:
    steps = (4, 7, 10, 15, 20, 30, 40, 60, 90)
    return Experiment(name, {"scenario": scenario}, 100, steps, condition, (NOTIONAL,))


def _make_continuous_experiment(name: str, scenario: str, condition: str) -> Experiment:
    settings = {"scenario": scenario, "learner": "random", "configurations": "continuous"}
    rivals = (BYSTANDER,) if condition == "none" else (BYSTANDER, NOTIONAL)
    return Experiment(name, settings, 100, (100, 200, 300, 500, 1000, 2000), condition, rivals)


def _make_learning_settings(scenario: str, learner: str, **settings: Any) -> dict[str, Any]:
    return {"scenario": scenario, "learner": learner, "detector": "paper", **settings}


EXPERIMENTS = (
    _make_robot_experiment("box", "box", "none"),
    _make_robot_experiment("saw, plain", "saw", "none"),
    _make_robot_experiment("saw, conditioned", "saw", "own"),
    _make_continuous_experiment("scn1", "scn1", "none"),
    _make_continuous_experiment("scn2, plain", "scn2", "none"),
    _make_continuous_experiment("scn2, conditioned", "scn2", "all"),
    Experiment(
        "scn2, relative",
        {"scenario": "scn2", "learner": "random", "actions": "relative"},
        runs=50,
        steps=(300, 600, 1000, 2000, 5000, 10_000),
    ),
    Experiment(
        "scn2, independent",
        _make_learning_settings("scn2", "independent"),
        runs=20,
        steps=STAGE_ENDS,
        baselines=(BYSTANDER, NOTIONAL, NOTIONAL_WITHOUT_GREEDY),
        curve=True,
    ),
    Experiment(
        "scn2, apriori", _make_learning_settings("scn2", "apriori"), 20, STAGE_ENDS, curve=True
    ),
    Experiment("scn2, dynamic", _make_learning_settings("scn2", "dynamic"), 20, curve=True),
    Experiment("scn3, independent", _make_learning_settings("scn3", "independent"), 20, curve=True),
    Experiment(
        "scn3, window 5,000",
        _make_learning_settings("scn3", "dynamic", window=5000),
        20,
        curve=True,
    ),
    Experiment(
        "scn3, window 10,000",
        _make_learning_settings("scn3", "dynamic", window=WINDOW),
        20,
        curve=True,
    ),
)
NETWORK_EXPERIMENT = EXPERIMENTS[-1]
