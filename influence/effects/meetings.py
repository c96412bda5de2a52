"""Levels that say whether a source and a target meet."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri

from influence.detectors.calibrated.features.encoding import Encoding
from influence.effects.levels import LabelledEncoding
from influence.effects.series import compute_autocorrelation, lag_series
from influence.errors import InputError
from influence.graph import Edge
from influence.log import AgentLog, Component, Name

RELATION_LABELS = {"equal": ("different", "equal"), "near": ("far", "near")}
MEETING_RATES = np.geomspace(0.005, 0.32, 13)  # the candidate radii are these quantiles
LABEL_DISTANCE = 1000.0
# Agents that move in turn also meet at a previous position: the lags of source and target.
SEQUENTIAL_MEETINGS = {"source arrives": (0, 1), "target arrives": (1, 0)}
SEQUENTIAL_P_VALUE = 0.002

type Axes = Sequence[tuple[Component, Component]]  # the source's and the target's components


def _compute_changes(reward: NDArray[Any], lag: int, offsets: NDArray[np.int64]) -> NDArray[Any]:
    """Return the reward's innovation `lag` steps later, since a reward may accumulate."""
    previous = np.nan_to_num(lag_series(reward, 1, offsets))
    return np.roll(reward - compute_autocorrelation(reward[None]) * previous, -lag)


def _get_axis(edge: Edge, agents: Mapping[Name, AgentLog]) -> list[Component]:
    """Return the component of `edge` in the source, and in the target if that has it."""
    components = (*agents[edge.source].components, *agents[edge.target].components)
    return [component for component in components if component.name == edge.component]


def encode_relations(
    edges: Sequence[Edge],
    agents: Mapping[Name, AgentLog],
    reward: NDArray[Any],
    offsets: NDArray[np.int64],
) -> dict[Name, LabelledEncoding]:
    """Encode the meetings by source, for `edges` with a relation, one target and one lag."""
    axes: dict[Name, list[tuple[Component, Component]]] = defaultdict(list)
    for edge in edges:
        if len(axis := _get_axis(edge, agents)) != 2:
            raise InputError(
                f"The edge from {edge.source!r} has relation={edge.relation!r}, but it or "
                f"{edge.target!r} lacks the component {edge.component!r}. Remove the relation."
            )
        axes[edge.source].append((axis[0], axis[1]))
    relations = {edge.source: str(edge.relation) for edge in edges}
    changes = _compute_changes(reward, edges[0].lag, offsets)
    equal_axes = [axes[source] for source in axes if relations[source] == "equal"]
    labels = select_sequential_meetings(equal_axes, changes, offsets)
    return {
        source: encode_relation(
            axes[source], relation, changes, offsets, labels if relation == "equal" else ()
        )
        for source, relation in relations.items()
    }


def encode_relation(
    axes: Axes,
    relation: str,
    reward: NDArray[Any],
    offsets: NDArray[np.int64],
    sequential_labels: Sequence[str],
) -> LabelledEncoding:
    """Encode whether source and target meet on all `axes`. The radius is fitted to `reward`."""
    distances = sum(_compute_distances(*axis) ** 2 for axis in axes)
    present, limit = ~np.isnan(distances), 0.0
    if relation == "near" and (steps := present & np.isfinite(reward)).any():
        sample, outcome = np.asarray(distances)[steps], reward[steps] - reward[steps].mean()
        limit = max(
            np.quantile(sample, MEETING_RATES, method="lower"),
            key=lambda limit: outcome[(near := sample <= limit)].sum() ** 2 / (near.var() + 1e-9),
        )
    values = np.where(present, distances <= limit, -1).astype(np.int16)
    labels = [*RELATION_LABELS[relation], *sequential_labels]
    for level, label in enumerate(sequential_labels, start=2):
        values[(values == 0) & _find_meetings(axes, offsets, *SEQUENTIAL_MEETINGS[label])] = level
    return LabelledEncoding(Encoding(None, values, len(labels)), labels)


def select_sequential_meetings(
    sources: Sequence[Axes], reward: NDArray[Any], offsets: NDArray[np.int64]
) -> list[str]:
    """List the `SEQUENTIAL_MEETINGS` that change `reward`, in one test of all `sources`."""
    statistics = dict.fromkeys(SEQUENTIAL_MEETINGS, 0.0)
    for axes in sources:
        is_apart = ~_find_meetings(axes, offsets, 0, 0) & np.isfinite(reward)
        for label, lags in SEQUENTIAL_MEETINGS.items():
            meets = is_apart & _find_meetings(axes, offsets, *lags)
            statistics[label] += _compute_z_score(reward, meets, is_apart) ** 2
    limit = chdtri(len(sources), SEQUENTIAL_P_VALUE)
    return [label for label, statistic in statistics.items() if statistic > limit]


def _find_meetings(
    axes: Axes, offsets: NDArray[np.int64], source_lag: int, target_lag: int
) -> NDArray[np.bool_]:
    distances = sum(_compute_distances(*axis, source_lag, target_lag) for axis in axes)
    return (offsets >= max(source_lag, target_lag)) & (distances == 0)


def _compute_z_score(
    reward: NDArray[Any], selected: NDArray[np.bool_], reference: NDArray[np.bool_]
) -> float:
    """Compare the mean `reward` of the `selected` steps with that of the `reference` steps."""
    if not selected.any() or not reference.any():
        return 0.0
    deviations = reward - np.nanmean(reward[reference])
    energy = max(np.sum(deviations[selected] ** 2), selected.sum() * np.nanvar(reward), 1e-30)
    return float(abs(deviations[selected].sum()) / np.sqrt(energy))


def _compute_distances(
    source: Component, target: Component, source_lag: int = 0, target_lag: int = 0
) -> NDArray[np.float64]:
    """Return distances in standard deviations of the target. Different labels are far apart."""
    if source.levels and target.levels and np.asarray(target.levels).dtype.kind not in "iuf":
        indices = {level: index for index, level in enumerate(target.levels)}
        codes = np.array([indices.get(level, -1) for level in source.levels])
        first = np.where(source.present, codes[source.values], np.nan)
        second, scale = np.where(target.present, target.values, np.nan), 1 / LABEL_DISTANCE
    else:
        first, second = source.to_numbers(), target.to_numbers()
        scale = np.nanstd(second) or 1.0
    return np.abs(np.roll(first, source_lag) - np.roll(second, target_lag)) / scale
