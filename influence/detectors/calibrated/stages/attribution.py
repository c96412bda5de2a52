"""Attribution: which components of a source's configuration have an effect, and its size."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from influence.detectors.calibrated.features.encoded_agent import EncodedAgent
from influence.detectors.calibrated.features.encoding import Encoding, cross_encodings
from influence.detectors.calibrated.pair_tester import DECISIVE_P_VALUE, Candidate, PairTester
from influence.detectors.calibrated.stages.conditioning import build_conditioning_set
from influence.detectors.calibrated.statistics.adjustment import adjust_forecasts
from influence.detectors.calibrated.statistics.design import iter_chunks
from influence.detectors.calibrated.statistics.forecast import Forecast
from influence.detectors.calibrated.statistics.independence import is_unpredictable
from influence.detectors.calibrated.statistics.multiple_testing import (
    combine_p_values,
    compute_p_values,
)
from influence.detectors.calibrated.statistics.refinement import CONCLUSIVE_SCORE
from influence.detectors.calibrated.statistics.scoring import StratifiedResponses

MAX_CROSSED = 1024
MIN_LAG_SCORE = 2.0
MIN_REMOVED_FRACTION = 0.1  # of the reward's variance, estimated as z² per step


class ComponentResult(NamedTuple):
    """The evidence for one component. Results sort with the best-supported first."""

    p_value: float
    negative_score: float
    component: str
    lag: int
    strength: float


def attribute_components(
    tester: PairTester, edge: Candidate, alpha: float
) -> list[ComponentResult]:
    """Find the components that matter given the source's others; at least the best one."""
    source = tester.agents[edge.source]
    forecasts = tester.get_forecasts(edge.source)
    main_effects, interactions = build_conditioning_set(
        tester, edge.target, edge.dominant_sources, DECISIVE_P_VALUE
    )
    dominant = main_effects + interactions
    lags, indices = edge.get_significant_lags(alpha / 10), range(len(source.components))
    results = sorted(
        min(
            _test_conditionally(tester, edge, forecasts, dominant, index, lag, alpha)
            for lag in _select_lags(source, edge, index, lags)
        )
        for index in indices
        if len(indices) > 1
    )
    results = [result for result in results if result.p_value <= alpha]
    significant = [
        result for result in results if result.p_value <= alpha / (len(indices) * len(lags))
    ]
    # Collinear components are each insignificant given the others.
    best, *others = significant or [
        min(results + _test_marginally(tester, edge, forecasts, dominant))
    ]
    # The pair's p-value is the evidence that its best component matters.
    return [best._replace(p_value=edge.p_value)] + [
        result._replace(p_value=max(edge.p_value, result.p_value)) for result in others
    ]


def _select_lags(source: EncodedAgent, edge: Candidate, index: int, lags: list[int]) -> list[int]:
    """Return the first of `lags`, and any other at which screening points to the component."""
    if edge.encoding_scores is None or source.joint is None:
        return lags
    name = source.components[index].component
    is_own = np.array([encoding.component == name for encoding in source.encodings])
    own_scores = edge.encoding_scores[:, is_own].max(axis=1)
    marginal_scores, joint_scores = (
        edge.encoding_scores[:, :-1].max(axis=1),
        edge.encoding_scores[:, -1],
    )
    is_indicated = (own_scores >= MIN_LAG_SCORE) | (joint_scores > marginal_scores)
    if own_scores[lags[0]] >= max(CONCLUSIVE_SCORE, marginal_scores.max()):
        return lags[:1]
    return [lags[0], *(lag for lag in lags[1:] if is_indicated[lag])]


def _test_marginally(
    tester: PairTester, edge: Candidate, forecasts: Sequence[Forecast], dominant: list[Encoding]
) -> list[ComponentResult]:
    """Test each component without conditioning on the source's other components."""
    lag, responses = edge.lags[0], tester.build_responses(edge.target, dominant)
    unobserved = tester.exclude_observed_steps(
        forecasts, edge.source, tester.get_conditioning_agents(edge.target, lag)
    )
    results = []
    for component in tester.agents[edge.source].log.components:
        component_forecasts = [
            forecast for forecast in unobserved if forecast.encoding.component == component.name
        ]
        if len(component_forecasts) == len(unobserved):  # the pair's test was this one
            return [
                ComponentResult(
                    edge.p_value,
                    -edge.score,
                    component.name,
                    lag,
                    tester.estimate_strength(responses, component_forecasts, lag),
                )
            ]
        results.append(_test_component(tester, responses, component_forecasts, lag, lag))
    return results


def _test_component(
    tester: PairTester,
    responses: StratifiedResponses,
    component_forecasts: Sequence[Forecast],
    shift: int,
    lag: int,
    alpha: float = 1.0,
) -> ComponentResult:
    """Score one component; `shift` is the part of `lag` not yet applied to its forecasts."""
    scores = tester.compute_scores(responses, component_forecasts, shift)
    name = str(component_forecasts[0].encoding.component)
    p_value, strength = float(combine_p_values(compute_p_values(scores))), math.nan
    if p_value <= alpha:  # any other result is discarded
        strength = tester.estimate_strength(responses, component_forecasts, shift)
    return ComponentResult(p_value, -scores.max(initial=0), name, lag, strength)


def _test_conditionally(
    tester: PairTester,
    edge: Candidate,
    forecasts: Sequence[Forecast],
    dominant: list[Encoding],
    index: int,
    lag: int,
    alpha: float,
) -> ComponentResult:
    """Test one component with the source's other components held fixed."""
    source, target = tester.agents[edge.source], tester.agents[edge.target]
    name = source.log.components[index].name
    component_forecasts = [
        forecast for forecast in forecasts if forecast.encoding.component == name
    ]
    sizes = [component.size for component in source.components]
    discrete = all(component.position is None for component in source.components)
    has_full_joint = source.joint is not None and source.joint.size == math.prod(sizes) and discrete
    if has_full_joint:
        component_forecasts = [
            _condition_forecast(forecasts[-1], component_forecasts[0].encoding, sizes, index)
        ]
    component_forecasts = list(
        tester.exclude_observed_steps(
            component_forecasts, edge.source, tester.get_conditioning_agents(edge.target, lag)
        )
    )

    others = tester.apply_lag(
        [component for component in source.components if component.component != name], lag
    )
    joint_others = cross_encodings(others)
    with_target = (
        joint_others
        and target.configuration
        and cross_encodings([joint_others, target.configuration], MAX_CROSSED)
    )
    fixed, shift = [], lag
    if not (has_full_joint and component_forecasts[0].logged):
        fixed = others + ([joint_others] if joint_others and len(others) > 1 else [])
        choices = tester.apply_lag([forecast.encoding for forecast in component_forecasts], lag)
        is_random = component_forecasts[0].logged or component_forecasts[0].is_memoryless
        if not (is_random and is_unpredictable(choices, fixed)):
            component_forecasts = adjust_forecasts(
                component_forecasts, lag, target, fixed, tester.timeline
            )
            shift = 0
        elif _get_other_score(source, edge, name, lag) ** 2 < MIN_REMOVED_FRACTION * len(
            tester.timeline
        ):
            fixed = []  # the draws are independent, and the other components add little noise
    responses = tester.build_responses(
        edge.target, fixed + dominant, [*filter(None, (joint_others, with_target))]
    )
    return _test_component(tester, responses, component_forecasts, shift, lag, alpha)


def _get_other_score(source: EncodedAgent, edge: Candidate, name: str, lag: int) -> float:
    """Bound the z-score at `lag` of the source's components other than `name`."""
    if edge.encoding_scores is None or len(source.components) > 2:
        return edge.score
    is_other = [encoding.component not in (name, None) for encoding in source.encodings]
    score = float(edge.encoding_scores[lag, is_other].max(initial=0))
    return score if score < CONCLUSIVE_SCORE else edge.score  # refinement may have capped it


def _condition_forecast(
    joint: Forecast, component: Encoding, sizes: Sequence[int], index: int
) -> Forecast:
    """Return the forecast of one component, given the other components at each step."""
    stride = math.prod(sizes[index + 1 :])
    present = joint.encoding.values >= 0
    first_cell = np.where(present, joint.encoding.values - component.values * stride, 0)
    offsets = joint.row_indices * np.intp(joint.encoding.size) + first_cell
    level_offsets = stride * np.arange(component.size)[:, None]
    table = np.empty((len(offsets), component.size), dtype=np.float32)
    for steps in iter_chunks(len(offsets), joint.encoding.size):
        probabilities = joint.table.take(level_offsets + offsets[steps])  # as (level, step)
        np.maximum(probabilities, joint.min_probability, out=probabilities)
        probabilities /= probabilities.sum(axis=0)
        table[steps] = probabilities.T
    row_indices = np.arange(len(table), dtype=np.uint32)
    return replace(
        joint, encoding=component.select_steps(present), table=table, row_indices=row_indices
    )
