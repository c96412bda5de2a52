"""Run the `web` scenario for every row, scenario and seed."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from influence.parallel import thread_map
from influence_app.inertia.design import SCENARIOS, Row, get_row_settings
from scenarios.web import WebModel
from scenarios.web.simulation.traffic import WARM_UP_ROUNDS


class Runs(NamedTuple):
    """The logged rounds of one row in one scenario. Phases count from 0."""

    servers: NDArray[np.float64]  # a row per run; NaN while cleaning
    phase: NDArray[np.int64]
    ramp: NDArray[np.bool_]


Experiment = dict[Row, dict[str, Runs]]


def run_experiment(
    rows: Sequence[Row],
    run_count: int,
    seed: int,
    progress: Callable[[int, int], None] = lambda done, total: None,
    traffic: Mapping[str, Mapping[str, Any]] | None = None,
) -> Experiment:
    """Run every row in every scenario.

    Run n has the same traffic in all rows. Each row has a separate learner seed, so that the
    sampling errors within a column are not correlated.

    Args:
        rows: The policies.
        run_count: The number of runs per row and scenario.
        seed: The root of all seeds.
        progress: Called with the completed and the total number of runs.
        traffic: Settings that replace each scenario's pattern.

    Returns:
        The runs, by row and scenario.
    """
    seeds = np.random.SeedSequence(seed).generate_state(len(SCENARIOS) * run_count)
    scenario_seeds = dict(zip(SCENARIOS, seeds.reshape(-1, run_count).tolist(), strict=True))
    cells, completed_counter = list(itertools.product(rows, SCENARIOS)), itertools.count(1)

    def run_cell(cell: tuple[Row, str]) -> Runs:
        row, scenario = cell
        traffic_settings: Mapping[str, Any] = (
            traffic[scenario] if traffic else {"pattern": scenario}
        )
        model_settings = {**get_row_settings(row), **traffic_settings}
        options, servers = model_settings.pop("learner_options", {}), []
        for run_seed in scenario_seeds[scenario]:
            learner_seed = {"seed": np.random.SeedSequence([run_seed, *row.label.encode()])}
            model = WebModel(
                seed=run_seed, learner_options=options | learner_seed, **model_settings
            )
            model.run()
            arms = model.controller.history.get_entries(WARM_UP_ROUNDS)["configuration"][:, 0]
            servers.append(np.where(arms >= 0, model.world.arms[arms, 0], np.nan))
            progress(next(completed_counter), len(cells) * run_count)
        rounds = model.world.rounds[WARM_UP_ROUNDS:, 0]
        return Runs(np.array(servers), rounds["phase"], rounds["ramp"] > 0)

    results = dict(zip(cells, thread_map(run_cell, cells), strict=True))
    return {row: {scenario: results[row, scenario] for scenario in SCENARIOS} for row in rows}
