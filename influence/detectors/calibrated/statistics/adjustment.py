"""Remove from a source's innovations what other columns explain."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from influence.detectors.calibrated.features.encoded_agent import EncodedAgent
from influence.detectors.calibrated.features.encoding import Encoding
from influence.detectors.calibrated.features.timeline import Timeline
from influence.detectors.calibrated.statistics.design import Table
from influence.detectors.calibrated.statistics.forecast import Forecast, stack_forecasts
from influence.detectors.calibrated.statistics.independence import (
    MIN_PRETEST_STEPS,
    is_unpredictable,
    iter_binned,
)
from influence.detectors.calibrated.statistics.regression import Ridge, make_single_cell

QUARTILES = np.array([0.25, 0.5, 0.75])


def adjust_forecasts(
    forecasts: Sequence[Forecast],
    lag: int,
    target: EncodedAgent,
    covariates: Sequence[Encoding],
    timeline: Timeline,
) -> list[Forecast]:
    """Condition `forecasts` on the target's columns and on `covariates`.

    A target that follows the source, or a source that reacts to the target's reward, is then
    uncorrelated with the innovations.

    Returns:
        The adjusted forecasts, shifted by `lag` steps.
    """
    offsets = timeline.segment_offsets
    lagged = [
        replace(
            forecast.roll_steps(lag, forecast.encoding.apply_lag(lag, offsets)),
            logged=False,
            memoryless=(),
        )
        for forecast in forecasts
    ]
    encodings = [*covariates, *target.partitions, *target.state]
    tables: list[Table] = []  # a row per step, once a segment needs a correction
    for index, rows in enumerate(timeline.get_segments()):
        reward = target.reward[rows]
        history = timeline.select_rows(rows).get_history(reward[None])
        regressors = [encoding.select_rows(rows) for encoding in encodings]
        if len(reward) >= MIN_PRETEST_STEPS and all(
            forecast.memoryless[index : index + 1] == (True,) for forecast in forecasts
        ):
            choices = [forecast.encoding.select_rows(rows) for forecast in lagged]
            if is_unpredictable(choices, chain(regressors, iter_binned(history))):
                continue
        last_reward = history[1, 0]
        quartiles = np.sort(last_reward)[(QUARTILES * (len(reward) - 1)).astype(int)]
        blocks = [history, last_reward > quartiles[:, None]]
        present = np.isfinite(reward) & np.any(
            [forecast.encoding.values[rows] >= 0 for forecast in lagged], axis=0
        )
        ridge = Ridge([*blocks, *regressors], make_single_cell(present), single_precision=True)
        tables = tables or [forecast.get_probabilities() for forecast in lagged]
        ridge.add_predictions(stack_forecasts(lagged, rows), [table[rows] for table in tables])
    if tables:
        lagged = [
            Forecast(forecast.encoding, table, weights=forecast.weights)
            for forecast, table in zip(lagged, tables, strict=True)
        ]
    rewarded = np.isfinite(target.reward)
    return [forecast.select_steps(rewarded) for forecast in lagged]
