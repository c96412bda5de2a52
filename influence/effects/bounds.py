"""Upper bounds on the strength of the pairs that have no edge.

The target's residual is summed by its configuration and the source's level. The sums give a
noncentral chi-squared statistic, whose noncentrality is proportional to the squared strength.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc, chdtri, chndtrinc

from influence.detectors.calibrated.stages.undecided import MIN_INFORMATIVE_STEPS
from influence.detectors.calibrated.statistics.design import Matrix
from influence.detectors.calibrated.statistics.forecast import MIN_INNOVATION_ENERGY
from influence.effects.dataset import Dataset
from influence.effects.residuals import Residual, get_residual
from influence.effects.source_table import SourceTable, Sums
from influence.log import Name

MAX_BATCH_TARGETS = 128  # residuals in memory at once; each batch prepares its sources again
MAX_BATCH_STEPS = 40_000_000
MAX_TABLE_LEVELS = 128
MAX_TABLE_VALUES = 13_000_000
MIN_RETAINED_FRACTION = 0.02
CONFOUNDING_P_VALUE = 0.001
STATISTIC_FLOOR_QUANTILE = 0.25  # a statistic that is small by chance must not give a bound of 0


class _Evidence(NamedTuple):
    """Per lag and series: a chi-squared statistic, and the squared strength per noncentrality."""

    statistic: Matrix
    dof: Matrix
    unit: Matrix


def compute_bounds(
    dataset: Dataset, sources: Mapping[Name, Sequence[Name]], max_lag: int
) -> dict[Name, dict[Name, float]]:
    """Return the bound of each of a target's `sources`; infinite if the data give none."""
    bounds = {target: dict.fromkeys(names, math.inf) for target, names in sources.items()}
    lag_count = min(max_lag, int(dataset.timeline.segment_offsets.max(initial=0))) + 1
    batch_size = min(MAX_BATCH_TARGETS, MAX_BATCH_STEPS // max(1, len(dataset.log)) + 1)
    for batch in batched(sources, batch_size, strict=False):
        fitted = dataset.map_parallel(
            lambda name: get_residual(dataset, name), batch, "Fitting rewards for the bounds"
        )
        targets: dict[Name, dict[Name, Residual]] = defaultdict(dict)
        for name, target in zip(batch, fitted, strict=True):
            for source in sources[name] if target else ():
                targets[source][name] = target  # type: ignore[assignment]
        results = dataset.map_parallel(
            lambda group: _bound_sources(dataset, group, lag_count),
            _group_sources(dataset, targets),
            "Estimating bounds",
        )
        for result in results:
            for (source, name), bound in result.items():
                bounds[name][source] = bound
    return bounds


def _group_sources[T](dataset: Dataset, targets: Mapping[Name, T]) -> Iterator[dict[Name, T]]:
    """Split the sources, which are the keys of `targets`, into groups that share a table."""
    limit = min(MAX_TABLE_LEVELS, MAX_TABLE_VALUES // max(1, len(dataset.log)))
    group: dict[Name, T] = {}
    total_width = 0
    for source in targets:
        agent = dataset.get_agent(source)
        width = sum(encoding.size for encoding in (*agent.components, *agent.labels))
        # Unlogged choices may need further columns, and logged ones usually do.
        width *= 1 if agent.log.choices is None else 4
        if group and total_width + width > limit:
            yield group
            group, total_width = {}, 0
        group[source], total_width = targets[source], total_width + width
    if group:
        yield group


def _bound_sources(
    dataset: Dataset, targets: Mapping[Name, Mapping[Name, Residual]], lag_count: int
) -> dict[tuple[Name, Name], float]:
    """Bound the strongest component of each source in `targets`, by (source, target)."""
    table = SourceTable({name: dataset.get_forecasts(name) for name in targets}, dataset.timeline)
    residuals = {name: item for items in targets.values() for name, item in items.items()}
    bounds: dict[tuple[Name, Name], float] = {}
    for name, target in residuals.items() if table.owners else ():
        indices = np.flatnonzero([name in targets[owner] for owner in table.owners])
        evidence = _select_evidence(table, target, lag_count)
        statistic, dof, unit = (values[:, indices] for values in evidence)
        statistic = np.maximum(statistic, chdtri(dof, 1 - STATISTIC_FLOOR_QUANTILE))
        strengths = np.sqrt(np.max(chndtrinc(statistic, dof, 0.05) * unit, axis=0)) * target.scale
        for index, strength in zip(indices, strengths.tolist(), strict=True):
            pair = table.owners[index], name
            bounds[pair] = max(strength, bounds.get(pair, 0))
    return bounds


def _select_evidence(table: SourceTable, target: Residual, lag_count: int) -> _Evidence:
    """Use all variation of a component if that is more precise, and else only its innovations."""
    sums, gains = table.compute_sums(target, lag_count)
    statistic, dof, unit = _compute_evidence(sums, table.series_starts, target)
    selected, filtered = np.arange(len(table.owners)), np.arange(len(table.owners), unit.shape[1])
    unit[:, filtered] /= np.clip(gains, MIN_RETAINED_FRACTION, 1) ** 2
    innovation_unit = unit[0, table.predictable]
    p_values = chdtrc(dof[:, filtered], statistic[:, filtered]).min(axis=0)
    is_better = (unit[0, filtered] < innovation_unit) & (p_values >= CONFOUNDING_P_VALUE)
    # A slow number changes bins by small moves, whose effect understates that of a bin.
    is_used = np.isfinite(innovation_unit) & (table.is_continuous | is_better)
    selected[table.predictable[is_used]] = filtered[is_used]
    return _Evidence(statistic[:, selected], dof[:, selected], unit[:, selected])


def _compute_evidence(sums: Sums, starts: NDArray[np.intp], target: Residual) -> _Evidence:
    """Combine the columns of `sums` into series, which begin at the indices `starts`."""
    information = sums.squares - sums.totals**2 / np.maximum(sums.counts, 1)
    is_informative = information > 0.1
    information *= is_informative
    inverse = is_informative / np.maximum(information, 0.1)
    variances = sums.noise / np.maximum(sums.squares, 1e-9) * target.dof_factor * is_informative

    def sum_levels(values: NDArray[Any]) -> Matrix:
        return np.add.reduceat(values, starts, axis=-1, dtype=float)

    def sum_cells(values: NDArray[Any]) -> Matrix:
        return sum_levels(values.sum(axis=1))

    # The sums of a cell's levels are linearly dependent: one of them adds no degree of freedom.
    level_counts = sum_levels(is_informative)
    cell_dofs = np.maximum(level_counts - 1, 0)
    weights, dof = cell_dofs / np.maximum(level_counts, 1), np.maximum(cell_dofs.sum(axis=1), 1)
    weighted = information * variances
    variance = sum_cells(weighted * variances) / np.maximum(sum_cells(weighted), 1e-30)
    variance = np.maximum(variance, max(target.variance, 1e-14))
    energy = sum_cells(information)

    # The fraction of a series that the target's regression has removed, corrected for chance.
    rank, sample_size = target.basis.shape
    fraction = sum_levels(sums.projected_squares) / np.maximum(
        sum_levels(sums.sample_squares), 1e-9
    )
    fraction = 1 - (1 - fraction) * sample_size / (sample_size - rank)
    retained = 1 - fraction * sum_cells(sums.squares) / np.maximum(energy, 1e-9)
    is_usable = (
        (retained > MIN_RETAINED_FRACTION)
        & (energy >= MIN_INNOVATION_ENERGY)
        & (sums.counts.sum(axis=1)[:, starts] >= MIN_INFORMATIVE_STEPS / 2)
    )
    retained = retained.clip(MIN_RETAINED_FRACTION, 1)
    explained = sum_levels(sums.products**2 * inverse) / retained[:, None]
    excess = np.sum(weights * (explained - sum_levels(variances)), axis=1)
    unit = np.where(is_usable, 2 * variance / np.maximum(energy * retained, 1e-9), np.inf)
    return _Evidence(np.maximum(dof + excess / variance, 0), dof, unit)
