"""A model of a source's policy: an autoregression of each level, then a ridge regression."""

from collections.abc import Mapping, Sequence
from itertools import chain, groupby

import numpy as np
from numpy.typing import NDArray

from influence.detectors.calibrated.features.encoded_agent import EncodedAgent
from influence.detectors.calibrated.features.encoding import Encoding
from influence.detectors.calibrated.features.timeline import Timeline
from influence.detectors.calibrated.statistics.design import (
    Block,
    Table,
    stack_innovations,
    subtract_rows,
)
from influence.detectors.calibrated.statistics.independence import (
    is_unpredictable,
    iter_binned,
    iter_windows,
)
from influence.detectors.calibrated.statistics.regression import Ridge, make_single_cell

MAX_FULL_HISTORY_LEVELS = 40  # above this, the regression uses only lag 1 and one average
MIN_AUTOREGRESSION_GAIN = 10.0  # twice what five coefficients explain under the null hypothesis
MAX_AUTOREGRESSION_VALUES = 2**16  # steps times levels, from which its coefficients are fitted


def is_memoryless(source: EncodedAgent, timeline: Timeline, choices: Sequence[Encoding]) -> bool:
    """Return whether neither the source's history nor its context predicts its `choices`."""
    regressors = chain(
        iter_windows(len(timeline)),
        (lag for encoding in source.encodings for lag in timeline.get_previous_levels(encoding)),
        timeline.context,
        source.state,
        iter_binned(timeline.get_last_two(source.reward[None])),
    )
    return is_unpredictable(choices, regressors)


def fit_probabilities(
    source: EncodedAgent, timeline: Timeline, tables: Mapping[Encoding, Table]
) -> None:
    """Write the probability of each step and level to the `tables` of some of the encodings."""
    marginals = (*source.components, *source.labels, *source.differences)
    lags = {encoding: timeline.get_previous_levels(encoding) for encoding in source.encodings}
    averages = {encoding: timeline.get_level_averages(encoding) for encoding in marginals}
    is_full = sum(encoding.size for encoding in marginals) <= MAX_FULL_HISTORY_LEVELS
    blocks: list[Block] = [timeline.get_last_two(source.reward[None])]
    for encoding in marginals:
        selected = averages[encoding][:, slice(None) if is_full else 1]
        blocks.append(selected.reshape(len(timeline), -1).T)
        blocks += [
            Encoding(None, lag.values, lag.size) for lag in lags[encoding][0 if is_full else 1 :]
        ]
        if encoding.position is not None:
            blocks += lags[encoding]
    if source.joint:
        blocks.append(lags[source.joint][1])
    blocks += [*timeline.context, *source.state]

    steps = np.arange(len(timeline), dtype=np.uint32)
    for _, members in groupby(tables, lambda encoding: (encoding.values < 0).tobytes()):
        group = list(members)
        present = group[0].values >= 0
        for encoding in group:
            _predict_from_history(
                encoding, lags[encoding], timeline, averages.get(encoding), tables[encoding]
            )
        Ridge(blocks, make_single_cell(present), single_precision=True).add_predictions(
            stack_innovations([(encoding.values, tables[encoding], steps) for encoding in group]),
            [tables[encoding] for encoding in group],
        )
        for encoding in group:
            tables[encoding][~present] = 0


def build_lookup(frequencies: NDArray[np.floating]) -> Table:
    """Return each level's indicators minus `frequencies`, and a row of zeros for level -1."""
    size = len(frequencies)
    return np.vstack([np.eye(size) - frequencies, np.zeros(size)], dtype=np.float32)


def _predict_from_history(
    encoding: Encoding, lags: list[Encoding], timeline: Timeline, averages: Table | None, out: Table
) -> None:
    """Write the fit of each level on its history, with coefficients that all levels share."""
    frequencies = encoding.get_frequencies()
    lookup = build_lookup(frequencies)
    steps = np.flatnonzero(encoding.values >= 0)
    if len(steps) * encoding.size > MAX_AUTOREGRESSION_VALUES:
        # Multiples of the golden ratio cover the steps evenly, and every phase of any cycle.
        positions = np.arange(MAX_AUTOREGRESSION_VALUES // encoding.size) * ((5**0.5 - 1) / 2)
        positions -= np.floor(positions)
        steps = steps[np.bincount((positions * len(steps)).astype(np.intp)).nonzero()]
    sample = (
        timeline.get_level_averages(encoding, steps)
        if averages is None
        else averages.take(steps, axis=0)
    )
    outcome = lookup.take(encoding.values[steps], axis=0).ravel()
    design = np.concatenate(
        [lookup.take([lag.values[steps] for lag in lags], axis=0), sample.swapaxes(0, 1)]
    ).reshape(len(lags) + sample.shape[1], -1)
    moments = np.dot(design, outcome).astype(float)
    gram = np.array([np.dot(design, row) for row in design], dtype=float)
    weights = np.linalg.lstsq(gram, moments, rcond=1e-5)[0].astype(np.float32)
    observations = len(steps) * (encoding.size - 1)
    if weights @ moments * observations <= MIN_AUTOREGRESSION_GAIN * (outcome @ outcome):
        out[:] = frequencies
        return
    out[:] = 0
    timeline.add_level_averages(encoding, weights[len(lags) :], out)
    # A missing lag selects the last row of its lookup table, which is 0.
    coefficients = np.concatenate([frequencies + weights[0] * lookup, weights[1] * lookup])
    rows = np.array([lag.values for lag in lags]).astype(np.uint16)
    np.minimum(rows, encoding.size, out=rows)
    rows[1] += len(lookup)
    subtract_rows(rows, np.full(rows.shape, -1, dtype=np.float32), coefficients, out)
