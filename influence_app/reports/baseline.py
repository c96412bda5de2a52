"""Whether using the graph paid: a run against `independent` learners with the same seed."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import scenarios
from influence.errors import InputError
from influence.intervals import mean_interval
from learners.controller.runtime import STRATEGIES
from scenarios import ControllerRun, Run
from scenarios.core.model import Progress

BASELINE_LEARNER = "independent"
MAX_DEFAULT_AGENT_STEPS = 2_000_000
BLOCK_COUNT = 8  # long blocks are nearly independent, although the steps are not


def uses_graph(run: ControllerRun) -> bool:
    return run.controller.settings.learner in STRATEGIES or bool(run.events)


def is_repeatable(run: ControllerRun) -> bool:
    """Return whether the saved settings suffice to simulate the run's system again."""
    return isinstance(run, Run) and set(run.model.unrestored_components) <= {"the measure"}


def needs_default_baseline(run: ControllerRun) -> bool:
    agent_steps = run.steps * len(run.controller.pool.names)
    return uses_graph(run) and is_repeatable(run) and 0 < agent_steps <= MAX_DEFAULT_AGENT_STEPS


def run_baseline(run: Any, progress: Progress | None = None) -> Run:
    """Repeat `run` with independent learners."""
    if not is_repeatable(run):
        raise InputError(
            f"--baseline cannot repeat {run.name}, which ran code that is not saved. Run it again "
            f"with --learner {BASELINE_LEARNER} and the same seed, and pass that with --against."
        )
    model = run.model
    settings = model.settings.model_dump() | {"learner": BASELINE_LEARNER, "measure": None}
    settings |= {name: array.tolist() for name, array in model.inputs().items()}
    settings |= {"detector": None, "detector_options": {}}
    if not model.settings.learners:  # exceptions by agent may be bandits, which take the options
        settings["learner_options"] = {}
    return Run(scenarios.build(model.source(), **settings)).resume(run.steps, progress)


def check_baseline(run: ControllerRun, baseline: ControllerRun) -> None:
    """Raise InputError unless the two runs can be compared step by step."""
    actual, expected = (
        {
            "system": entry.name,
            "agent names": entry.controller.pool.names,
            "seed": entry.controller.settings.seed,
            "step count": entry.steps,
            "first stored step": entry.controller.history.oldest_step,
        }
        for entry in (baseline, run)
    )
    for key, value in expected.items():
        if actual[key] != value:
            raise InputError(
                f"The run in --against has the {key} {actual[key]!r:.100}, not {value!r:.100}. "
                "Pass a run that differs only in its learner."
            )


def sum_rewards(run: ControllerRun) -> NDArray[np.float64]:
    """Return the total reward of each stored step."""
    return np.nansum(run.controller.history.get_entries()["reward"], axis=1, dtype=float)


def _format_totals(totals: NDArray[Any], baseline_totals: NDArray[Any]) -> str:
    values = (float(f"{rewards.mean():.4g}") for rewards in (totals, baseline_totals))
    return " against ".join(f"{value:,.10g}" for value in values)


def describe_benefit(run: ControllerRun, baseline: ControllerRun | None) -> tuple[str, str]:
    """Return a sentence on whether using the graph paid, and a paragraph on how that is known."""
    settings = run.controller.settings
    if baseline is None or not run.steps:
        if not uses_graph(run):
            return f"The {settings.learner} learner does not use the graph.", ""
        remedy = "The option --baseline of the report command runs it."
        if not is_repeatable(run):
            remedy = "Save such a run, and pass it to the report command with --against."
        return "Whether using the graph paid was not measured.", (
            f"To tell whether using the graph paid takes a run of {BASELINE_LEARNER} learners "
            f"with the same seed. {remedy}"
        )
    totals, baseline_totals = sum_rewards(run), sum_rewards(baseline)
    count = max(1, min(settings.scored_steps, len(totals) // 3))
    blocks = np.array_split((totals - baseline_totals)[-count:], min(BLOCK_COUNT, count))
    gain = mean_interval([block.mean() for block in blocks])
    verdict = (
        "paid" if gain.low > 0 else "did not pay" if gain.high < 0 else "made no clear difference"
    )
    subject = "Using the graph" if uses_graph(run) else f"The {settings.learner} learner"
    other = baseline.controller.settings.learner
    if (reference := baseline_totals[-count:].mean()) > 0:
        verdict += f" ({gain.value / reference:+.1%})"
    uncertainty = f"{gain.value:+.3g} in total reward per step, in each of"
    if gain.low != gain.high:
        uncertainty = f"{gain:+.3g} in total reward per step. The 95% interval is over"
    return (
        f"{subject} {verdict}: in the last {count:,} steps, the total reward per step "
        f"was {_format_totals(totals[-count:], baseline_totals[-count:])} for {other} learners "
        f"on the same seed (over the whole run, {_format_totals(totals, baseline_totals)})."
    ), (
        f"The final difference to {other} is {uncertainty} {len(blocks)} blocks of steps of this "
        "one seed. Other seeds can differ by more."
    )
