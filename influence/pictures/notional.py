"""A histogram of the scores of notional agents (the null distribution), with the real score."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from influence.errors import InputError, get_entry
from influence.graph import Edge
from influence.log import Component, Log
from influence.pictures import style


def get_source_component(log: Log, edge: Edge) -> Component:
    """Return the logged component from which `edge` starts."""
    if not isinstance(log, Log):
        raise InputError(f"log is a {type(log).__name__}, not a Log. Use influence.read_log.")
    components = {component.name: component for component in log[edge.source].components}
    return get_entry("component", edge.component, components)


def _compute_twin_scores(log: Log, edge: Edge, twin_count: int, seed: int) -> NDArray[np.float64]:
    """Return the calibrated test's maximum z-score for the real component, then for each twin."""
    from influence.detectors.calibrated.pair_tester import PairTester
    from influence.detectors.calibrated.statistics.forecast import Forecast
    from influence.detectors.options import make_detector_rng
    from influence.detectors.twin.sampling import compute_thresholds, sample_levels

    tester = PairTester(replace(log, agents=(log[edge.source], log[edge.target])), edge.lag)
    rng = make_detector_rng(seed)
    forecasts = [
        forecast
        for forecast in tester.get_forecasts(0)
        if forecast.encoding.component == edge.component
    ]
    scores = np.full(1 + twin_count, np.nan)
    watchers = tester.get_conditioning_agents(1, edge.lag)
    for real in tester.exclude_observed_steps(forecasts, 0, watchers):
        distribution, present = real.get_distributions(), real.encoding.values >= 0
        thresholds = compute_thresholds(distribution)
        for index in range(len(scores)):
            levels = np.where(present, sample_levels(thresholds, 1, rng)[0], np.int16(-1))
            agent = Forecast(replace(real.encoding, values=levels), distribution) if index else real
            z_scores = tester.compute_scores(tester.responses[1], [agent], edge.lag)
            scores[index] = np.fmax.reduce(z_scores, initial=scores[index])
    return scores


def plot_notional(
    log: Log,
    edge: Edge,
    ax: Axes | None = None,
    *,
    measure: str | Callable[..., float] | None = None,
    notional: int = 99,
    seed: int = 0,
) -> Axes:
    """Plot the score of the edge's source component against the scores of notional agents.

    Args:
        log: The log that contains the source and the target.
        edge: The edge to score.
        ax: The axes to draw on. By default, a new pyplot figure is created.
        measure: A dependency measure, for the paper's score against notional agents that choose
            uniformly. By default, the calibrated test's score is compared with twins, which
            follow the source's own choice probabilities.
        notional: The number of notional agents.
        seed: The seed for sampling the notional agents.

    Returns:
        The axes.

    Raises:
        InputError: If `log` lacks the edge's agents or component, or an option is invalid.
    """
    from influence.detectors.options import get_measure_name
    from influence.detectors.paper import Scores, scores
    from influence.validation import require_integer

    get_source_component(log, edge)
    notional = require_integer("notional", notional, 1, 10**6)
    if measure is None:
        values = _compute_twin_scores(log, edge, notional, seed)
        result, behaviour = Scores(float(values[0]), values[1:]), "behave like the source"
        xlabel = "the calibrated test's score (largest z)"
    else:
        edge_arguments = log, edge.source, edge.component, edge.target
        result = scores(
            *edge_arguments, lag=edge.lag, notional=notional, seed=seed, measure=measure
        )
        behaviour, name = "choose uniformly", style.format_label(get_measure_name(measure))
        xlabel = f"{name.replace('_', ' ')}, summed over buckets"
    ax = style.ensure_axes(ax)
    style.format_axes(ax, "The real score among notional ones", xlabel, "notional agents")
    if np.isnan(result.real):
        ax.text(0.5, 0.5, "too little variation for a score", ha="center", transform=ax.transAxes)
        return ax
    bins = np.histogram_bin_edges([*result.notional, result.real], 40)
    ax.hist(result.notional, bins.tolist(), color=style.GREY, label=f"{notional} that {behaviour}")
    rank = round(result.p_value * (notional + 1))
    component_label = f"{style.format_label(edge.source)}'s {style.format_label(edge.component)}"
    label = f"{component_label}: rank {rank} of {notional + 1}"
    ax.axvline(result.real, color=style.BLUE, linewidth=2.5, label=label)
    ax.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    style.add_legend_below(ax, ax.get_legend_handles_labels()[0], offset=38, columns=1)
    return ax
