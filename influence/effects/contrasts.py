"""The effect of each level against the first, with its interval, pooled over a log's segments."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc, ndtr, stdtrit

from influence.detectors.calibrated.features.encoding import Encoding
from influence.detectors.calibrated.statistics.design import Design, Matrix
from influence.detectors.options import make_detector_rng
from influence.effects.dataset import Dataset
from influence.effects.levels import LabelledEncoding
from influence.effects.mediation import resolve_mediated_edge
from influence.effects.model import (
    REWARD_HISTORY_BLOCKS,
    Adjustment,
    Fit,
    fit_segments,
    group_edges,
)
from influence.effects.residuals import cache_residual
from influence.effects.series import sum_block_products
from influence.estimates import EdgeEffect, EdgeKey, EffectKind, LevelEffect
from influence.graph import Edge
from influence.log import Name

MAX_UNIT_VARIANCE = 1e3  # above this, only the flat prior determines a contrast
MIN_RESIDUAL_DOF = 2
MIN_BLOCK_COUNT = 50
MAX_BLOCK_STEPS = 32
DECISIVE_P_VALUE = 1e-3
MAGNITUDE_CLIP = 3.0
CONDITIONAL_VARIANCE_RATIO = 9.0  # of products to main effect; above it, the average says little
HIDDEN_DRIFT_SCALE = 0.1  # the root of 2 / 200, for a drift that persists for 200 steps
MAX_BIAS_VARIANCE_RATIO = 0.5  # without a limit, intervals would stop shrinking in long logs


class _Contrasts(NamedTuple):
    """The observed levels, and a row of `matrix` for each after the first."""

    levels: NDArray[np.intp]
    matrix: Matrix


class _Projection(NamedTuple):
    """The `coefficients` of the regressors that give the scores of the `contrasts`."""

    contrasts: Matrix
    information: Matrix
    coefficients: Matrix


class _Statistics(NamedTuple):
    """One segment's evidence on an edge. Segments are pooled by summing each field.

    `information` is the inverse covariance of the contrasts for noise of variance 1. The scores
    are estimates multiplied by it, and the covariances are those of the scores.
    """

    information: Matrix
    score: Matrix
    model_covariance: Matrix
    robust_covariance: Matrix
    bias_score: Matrix
    spread_score: Matrix
    spread_covariance: Matrix
    residual_dof: float
    product_statistic: float
    product_dof: float
    product_excess: float


def estimate_effects(
    dataset: Dataset, targets: Iterable[Name], by: str | None
) -> dict[EdgeKey, list[EdgeEffect]]:
    """Estimate the effects of all edges into `targets`, once per stratum of `by`."""
    results = dataset.map_parallel(
        lambda target: _estimate_target(dataset, target, by), targets, "Estimating effects"
    )
    return {
        edge.key: effects if by else [_apply_edge_fields(dataset, edge, item) for item in effects]
        for result in results
        for edge, effects in result.items()
    }


def _apply_edge_fields(dataset: Dataset, edge: Edge, effect: EdgeEffect) -> EdgeEffect:
    """Where no average effect is found, defer to the form of effect that the detector found."""
    if effect.kind not in ("spread", "unclear"):
        return effect
    if edge.moderator or (edge.source, edge.target) in dataset.partners:
        return effect._replace(kind="conditional")
    return effect


def _estimate_target(
    dataset: Dataset, target: Name, by: str | None
) -> dict[Edge, list[EdgeEffect]]:
    effects: dict[Edge, list[EdgeEffect]] = {}
    for group in group_edges(dataset, target):
        batches: dict[Hashable, list[Edge]] = defaultdict(list)
        for edge in group:
            source = edge.source if by == "partner" else None
            batches[edge if edge.via else (Adjustment.from_edge(edge), source)].append(edge)
        for edges in batches.values():
            strata = None if by is None else dataset.encode_strata(edges[0], by)
            if by is None or strata is not None:
                effects |= _estimate_batch(dataset, edges, group, strata)
    return effects


def estimate_strongest_strata(
    dataset: Dataset, edge: Edge, by: str, count: int
) -> list[EdgeEffect]:
    """Estimate `edge` in at most `count` strata. Half of the steps select them, if necessary."""
    edge = next(item for item in dataset.get_edges(edge.target) if item.key == edge.key)
    strata = dataset.encode_strata(edge, by)
    if strata is None or np.count_nonzero(strata.encoding.get_frequencies()) < 2:
        return []
    if (size := strata.encoding.size) > count:
        values, reward = strata.encoding.values, dataset.get_agent(edge.target).reward
        source = dataset.encode_source(edge).encoding
        levels = source.apply_lag(edge.lag, dataset.timeline.segment_offsets).values
        is_held_out = make_detector_rng(0).random(len(values)) < 0.5
        rows = ~is_held_out & (values >= 0) & (levels >= 0) & np.isfinite(reward)
        sums, counts = np.zeros((2, size, source.size))
        np.add.at(sums, (values[rows], levels[rows]), reward[rows])
        np.add.at(counts, (values[rows], levels[rows]), 1)
        explained = (sums**2 / counts.clip(1)).sum(axis=1)
        explained -= sums.sum(axis=1) ** 2 / counts.sum(axis=1).clip(1)
        is_selected = is_held_out & np.isin(values, np.argsort(-explained, kind="stable")[:count])
        strata = strata._replace(encoding=Encoding(None, np.where(is_selected, values, -1), size))
    group = next(group for group in group_edges(dataset, edge.target) if edge in group)
    return _estimate_batch(dataset, [edge], group, strata)[edge]


def _estimate_batch(
    dataset: Dataset, edges: Sequence[Edge], group: Sequence[Edge], strata: LabelledEncoding | None
) -> dict[Edge, list[EdgeEffect]]:
    """Estimate `edges`, which share their adjustment and strata, given all sources in `group`."""
    sources = {edge: dataset.encode_source(edge) for edge in edges}
    contrasts = {edge: _build_contrasts(source.encoding) for edge, source in sources.items()}
    segments: dict[Edge, dict[int, list[_Statistics]]] = {edge: defaultdict(list) for edge in edges}
    fitted, compute_outcome = {edge: edge for edge in group}, None
    if (first := edges[0]).via:  # such an edge is alone in its batch
        fitted[first], compute_outcome = resolve_mediated_edge(dataset, first)
    adjustment, offsets = Adjustment.from_edge(fitted[first]), dataset.timeline.segment_offsets
    encoding = strata and strata.encoding.apply_lag(adjustment.state_lag, offsets)
    fits = fit_segments(
        dataset, first.target, [*fitted.values()], adjustment, encoding, compute_outcome
    )
    is_default_fit = not (first.via or any(adjustment) or strata)
    if is_default_fit and group[0] == dataset.get_edges(first.target)[0]:
        fits = cache_residual(dataset, first.target, fits)
    for stratum, fit in fits:
        matrices = {fitted[edge]: contrasts[edge].matrix for edge in edges}
        for edge, statistics in zip(edges, _compute_statistics(fit, matrices), strict=True):
            segments[edge][stratum].append(statistics)
    return {
        edge: [
            _pool_segments(
                statistics,
                [sources[edge].labels[level] for level in contrasts[edge].levels],
                strata and strata.labels[stratum],
            )
            for stratum, statistics in sorted(segments[edge].items())
            if len(contrasts[edge].levels)
        ]
        for edge in edges
    }


def _build_contrasts(encoding: Encoding) -> _Contrasts:
    """Compare the mean regressors of each level with those of the first."""
    levels = np.flatnonzero(encoding.get_frequencies())
    means = np.eye(encoding.size)[levels]
    if encoding.position is not None:
        bins = Encoding(None, encoding.values, max(2, encoding.size))
        gram = Design([bins, encoding], encoding.values >= 0).compute_gram()
        means = gram[levels, bins.size :][:, : encoding.width] / gram[levels, levels, None]
    return _Contrasts(levels, means[1:] - means[:1])


def _compute_magnitude(fit: Fit) -> Matrix:
    """Return the size of the clipped reward's residual; an outlier would shift a level's mean."""
    magnitude = np.abs(fit.regression.compute_residuals(fit.clipped_reward))
    magnitude = np.minimum(magnitude, MAGNITUDE_CLIP * np.quantile(magnitude, 0.9))
    means = np.bincount(fit.cells, magnitude) / np.bincount(fit.cells).clip(1)
    return magnitude - means.astype(np.float32)[fit.cells]  # type: ignore[no-any-return]


def _compute_statistics(fit: Fit, contrasts: Mapping[Edge, Matrix]) -> Iterator[_Statistics]:
    """Yield the statistics of each edge in `contrasts`, from one pass over the design."""
    regression, projections = fit.regression, {}
    for edge, matrix in contrasts.items():
        columns = regression.columns[fit.main_terms[edge]]
        rows = matrix @ regression.inverse[columns]
        information = np.linalg.pinv(rows[:, columns] @ matrix.T, 1e-14, hermitian=True)
        projections[edge] = _Projection(matrix, information, information @ rows)
    weights = regression.design.combine_regressors(
        np.concatenate([projection.coefficients for projection in projections.values()])
    )
    magnitude = _compute_magnitude(fit)
    for edge, projection in projections.items():
        edge_weights, weights = np.split(weights, [len(projection.contrasts)])
        yield _compute_edge_statistics(fit, edge, projection, edge_weights, magnitude)


def _compute_edge_statistics(
    fit: Fit, edge: Edge, projection: _Projection, weights: NDArray[np.float32], magnitude: Matrix
) -> _Statistics:
    """Summarise one edge. Its scores are the products of `weights` with the outcome."""
    regression, row_count, main_term = fit.regression, len(fit.rows), fit.main_terms[edge]
    contrasts, information, coefficients = projection
    columns = regression.columns[main_term]
    prior_covariance = (coefficients * regression.penalties) @ coefficients.T

    # Sums over blocks of steps allow for noise that is heteroscedastic or autocorrelated.
    block_steps = min(max(MAX_BLOCK_STEPS, 2 * (edge.lag_end or 0)), row_count // MIN_BLOCK_COUNT)
    sums = sum_block_products(weights, regression.residuals, max(1, block_steps))
    robust_covariance = sums @ sums.T * row_count / regression.residual_dof

    statistic = dof = 0.0
    excess = -CONDITIONAL_VARIANCE_RATIO * regression.compute_contribution_energy(main_term)
    for term in fit.product_terms[edge]:
        statistic += regression.compute_wald_statistic(term)
        dof += regression.term_dofs[term]
        excess += regression.compute_contribution_energy(term)
    variance = regression.noise_variance * fit.scale**2
    errors = weights @ fit.outcome_errors.T.astype(np.float32)
    outcome_covariance = errors @ errors.T
    return _Statistics(
        information,
        information @ contrasts @ regression.coefficients[columns] * fit.scale,
        information * variance + outcome_covariance,
        robust_covariance * fit.scale**2 + prior_covariance * variance + outcome_covariance,
        information @ contrasts @ _estimate_drift_bias(fit, edge),
        weights @ magnitude * (not edge.via),  # the state carries only an effect on the mean
        information * magnitude.var(),
        regression.residual_dof,
        statistic,
        dof,
        excess,
    )


def _estimate_drift_bias(fit: Fit, edge: Edge) -> Matrix:
    """Return the bias of the coefficients if the source observes the reward's current drift.

    Earlier rewards reveal only a part of the drift. The source is assumed to follow the remainder
    as it follows that part, and the ratio of their variances is that of a Kalman filter.
    """
    regression = fit.regression
    main = regression.columns[fit.main_terms[edge]]
    relative_errors = np.zeros_like(regression.coefficients)
    if not (edge.via or edge in fit.randomised_edges):
        for term, error in (
            dict.fromkeys(range(REWARD_HISTORY_BLOCKS), 1.0) | fit.drift_terms
        ).items():
            relative_errors[regression.columns[term]] = error
    slopes = regression.coefficients * (relative_errors > 0)
    energy = max(slopes @ regression.gram @ slopes, 0)
    signal_to_noise = energy / len(fit.rows) / regression.noise_variance
    hidden_ratio = HIDDEN_DRIFT_SCALE / max(signal_to_noise**0.5, HIDDEN_DRIFT_SCALE)
    gram = regression.gram[main, main] + np.diag(regression.penalties[main])
    products = regression.gram[main] @ (slopes * relative_errors)
    return np.linalg.solve(gram, products) * (hidden_ratio * fit.scale)  # type: ignore[no-any-return]


def _pool_segments(segments: Sequence[_Statistics], labels: list[Any], stratum: Any) -> EdgeEffect:
    total = _Statistics(*map(sum, zip(*segments, strict=True)))  # type: ignore[arg-type]
    inverse = np.linalg.pinv(total.information, 1e-14, hermitian=True)

    def compute_errors(covariance: Matrix) -> Matrix:
        errors = np.sqrt(np.maximum(np.sum(inverse @ covariance * inverse, axis=1), 1e-300))
        is_known = (np.diag(inverse) < MAX_UNIT_VARIANCE) & (total.residual_dof >= MIN_RESIDUAL_DOF)
        return np.where(is_known, errors, np.nan)

    # The robust error alone is too small for a level with few steps.
    errors = np.maximum(*map(compute_errors, (total.model_covariance, total.robust_covariance)))
    bias_variances = (inverse @ total.bias_score) ** 2
    errors = np.sqrt(errors**2 + np.minimum(bias_variances, MAX_BIAS_VARIANCE_RATIO * errors**2))
    effects = np.where(np.isnan(errors), np.nan, inverse @ total.score)
    margins = stdtrit(total.residual_dof, 0.975) * errors
    kind = _classify_effect(
        total,
        _combine_z_scores(effects / errors),
        _combine_z_scores(inverse @ total.spread_score / compute_errors(total.spread_covariance)),
    )
    rows = [(0.0, 0.0, 0.0), *np.column_stack([effects, effects - margins, effects + margins])]
    return EdgeEffect(
        tuple(
            LevelEffect(label, *map(float, row)) for label, row in zip(labels, rows, strict=True)
        ),
        kind,
        stratum,
    )


def _combine_z_scores(z_scores: Matrix) -> float:
    """Return the two-sided Bonferroni p-value of the largest z-score."""
    largest = np.fmax.reduce(np.abs(z_scores), initial=0)
    return float(2 * ndtr(-largest) * max(1, len(z_scores)))


def _classify_effect(total: _Statistics, mean_p_value: float, spread_p_value: float) -> EffectKind:
    is_conditional = chdtrc(max(total.product_dof, 1), total.product_statistic) < DECISIVE_P_VALUE
    has_mean_effect = mean_p_value < DECISIVE_P_VALUE
    if is_conditional and total.product_excess > 0 and has_mean_effect:
        return "conditional"
    if has_mean_effect:
        return "mean"
    has_spread_effect = spread_p_value < DECISIVE_P_VALUE
    # Noise that depends on the source inflates the products' statistic by a bounded factor.
    if is_conditional and (
        not has_spread_effect or total.product_statistic > 5 * total.product_dof
    ):
        return "conditional"
    if has_spread_effect:
        return "spread"
    return "mean" if mean_p_value < 0.05 else "unclear"
