"""A target's residual, for its bounds. The regression for its effects is reused if possible."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from influence.detectors.calibrated.features.encoding import Levels
from influence.detectors.calibrated.stages.undecided import MIN_INFORMATIVE_STEPS
from influence.detectors.calibrated.statistics.design import Matrix
from influence.detectors.options import make_detector_rng
from influence.effects.dataset import Dataset
from influence.effects.design import CentredDesign, take_rows
from influence.effects.model import (
    REWARD_HISTORY_BLOCKS,
    Adjustment,
    Fit,
    fit_segments,
    group_edges,
)
from influence.effects.sparse_rewards import count_rare_events
from influence.log import Name

STEPS_PER_CELL = 40
PROJECTION_STEPS = 2000
CACHE_BYTES = 300_000_000


class Residual(NamedTuple):
    """A target's residual, with cell -1 where it is missing.

    `basis` is orthonormal on the rows `sample`, and spans the sources and the drift that were
    removed. `history_weights` are the coefficients of the reward's `Timeline.get_history`.
    """

    residual: NDArray[np.float32]
    cells: Levels
    scale: float
    variance: float
    dof_factor: float
    sample: NDArray[np.intp]
    basis: NDArray[np.float32]
    history_weights: Matrix


def get_residual(dataset: Dataset, name: Name) -> Residual | None:
    """Return None if the reward is too sparse for a bound."""
    reward = dataset.agent_logs[name].reward
    if np.isfinite(reward).sum() < MIN_INFORMATIVE_STEPS or count_rare_events(reward) is not None:
        return None
    if residual := dataset.residuals.pop(name, None):
        return residual  # type: ignore[no-any-return]
    builder = _ResidualBuilder(dataset, name)
    for _, fit in fit_segments(dataset, name, next(group_edges(dataset, name)), Adjustment()):
        builder.add_fit(fit)
    return builder.build_residual()


def cache_residual(
    dataset: Dataset, name: Name, fits: Iterable[tuple[int, Fit]]
) -> Iterator[tuple[int, Fit]]:
    """Yield `fits`, which must equal those of `get_residual`, and store their residual."""
    builder = _ResidualBuilder(dataset, name)
    for stratum, fit in fits:
        builder.add_fit(fit)
        yield stratum, fit
    if residual := builder.build_residual():
        size = residual.residual.nbytes + residual.cells.nbytes + residual.basis.nbytes
        if size * len(dataset.residuals) < CACHE_BYTES:
            dataset.residuals[name] = residual


class _ResidualBuilder:
    def __init__(self, dataset: Dataset, name: Name) -> None:
        self._values = np.zeros(len(dataset.log), np.float32)
        self._cells = np.full(len(dataset.log), -1, np.int16)
        self._agent, self._dof = dataset.get_agent(name), 0.0
        self._largest: Fit | None = None

    def add_fit(self, fit: Fit) -> None:
        self._values[fit.rows], self._cells[fit.rows] = fit.regression.residuals, fit.cells
        self._dof += fit.regression.residual_dof
        if self._largest is None or len(fit.rows) > len(self._largest.rows):
            self._largest = fit

    def build_residual(self) -> Residual | None:
        if (fit := self._largest) is None or not self._agent.scale:
            return None
        cells, step_count = self._cells, np.isfinite(self._agent.reward).sum()
        if np.count_nonzero(np.bincount(cells + 1)[1:]) * STEPS_PER_CELL > step_count:
            cells = np.minimum(cells, 0)
        return Residual(
            self._values,
            cells,
            fit.scale,
            float(np.square(self._values).sum() / step_count),
            float(step_count / self._dof),
            *_sample_basis(fit),
            _sum_history_coefficients(fit) * fit.scale / self._agent.scale,
        )


def _sample_basis(fit: Fit) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    sample = _sample_steps(len(fit.rows))
    terms = dict.fromkeys([*fit.main_terms.values(), *fit.drift_terms])
    blocks = [take_rows(fit.regression.terms[term].regressors, sample) for term in terms]
    design, width = CentredDesign(blocks, fit.cells[sample]), len(sample) // 4
    variances, vectors = np.linalg.eigh(design.gram[:width, :width])
    kept = variances > 1e-4
    coefficients = np.zeros((np.count_nonzero(kept), len(design.gram)))
    coefficients[:, :width] = (vectors[:, kept] / np.sqrt(variances[kept])).T
    return fit.rows[sample], design.combine_regressors(coefficients)


@lru_cache(1)
def _sample_steps(step_count: int) -> NDArray[np.intp]:
    return np.sort(make_detector_rng(0).permutation(step_count)[:PROJECTION_STEPS])


def _sum_history_coefficients(fit: Fit) -> Matrix:
    """Add the coefficients of the lagged rewards and of the cells' averages to the history's."""
    lags, history, averages = (
        fit.regression.coefficients[columns]
        for columns in fit.regression.columns[:REWARD_HISTORY_BLOCKS]
    )
    combined = np.concatenate([lags, averages])
    combined = history[: len(combined)] + combined
    # Averages across episodes are counted with the slowest average.
    combined[-1] += history[len(combined) :].sum()
    return combined
