"""The two strongest peers: a regression with robust errors, and PCMCI+."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter
from scipy.stats import chi2

from benchmarks.systems import Pairs
from influence import Component, Log
from influence.detectors.calibrated.statistics.multiple_testing import compute_fdr_threshold

ALPHA = 0.05
MAX_LAG = 2
HAC_LAGS = 8
SELF_LAGS = 10
MAX_INTERACTIONS = 40
MISSING = 999_999.0


def run_regression(log: Log) -> Pairs:
    """Test each pair by least squares, with Newey and West's errors and Benjamini-Hochberg.

    The source enters at lags 0 to 2, and multiplied by the target's configuration. The controls
    are the target's configuration and state, and lags and running means of its reward,
    the means also multiplied by its configuration.

    Returns:
        The significant (source, target) pairs.
    """
    offsets = log.get_segment_offsets()
    choices = {agent.name: _expand_columns(agent.components, len(log)) for agent in log.agents}

    def stack_lags(columns: NDArray[Any], lags: range) -> NDArray[Any]:
        return np.hstack([np.roll(columns, lag, 0) * (offsets >= lag)[:, None] for lag in lags])

    p_values = {}
    for target in log.agents:
        reward, own = np.nan_to_num(target.reward)[:, None], choices[target.name]
        means = [lfilter([rate], [1, rate - 1], reward, axis=0) for rate in (0.3, 0.1, 0.02)]
        controls = [
            np.eye(4)[np.minimum(offsets, 3)],
            stack_lags(own, range(MAX_LAG + 1)),
            stack_lags(reward, range(1, 4)),
            stack_lags(np.hstack(means), range(1, 2)),
            _expand_columns(target.state, len(log)),
            *(own * mean for mean in stack_lags(np.hstack(means), range(1, 2)).T[:, :, None]),
        ]
        basis, singular_values, _ = np.linalg.svd(np.hstack(controls), full_matrices=False)
        basis = basis[:, singular_values > 1e-8 * singular_values[0]]
        outcome = reward[:, 0] - basis @ (basis.T @ reward[:, 0])
        for name, columns in choices.items():
            if name != target.name and columns.size and outcome.std() > 1e-9:
                products = (columns[:, :, None] * own[:, None]).reshape(len(log), -1)
                design = stack_lags(columns, range(MAX_LAG + 1))
                if products.shape[1] <= MAX_INTERACTIONS:
                    design = np.hstack([design, products])
                p_values[name, target.name] = _test_columns(
                    design - basis @ (basis.T @ design), outcome
                )
    threshold = compute_fdr_threshold(list(p_values.values()), ALPHA)
    return {pair for pair, p_value in p_values.items() if p_value <= threshold}


def _expand_columns(components: tuple[Component, ...], step_count: int) -> NDArray[Any]:
    blocks = [
        np.nan_to_num(component.values)[:, None]
        if component.levels is None
        else component.values[:, None] == np.arange(1, len(component.levels))
        for component in components
    ]
    columns = np.hstack([np.empty((step_count, 0)), *blocks])
    return columns - columns.mean(axis=0)


def _test_columns(design: NDArray[Any], outcome: NDArray[Any]) -> float:
    """Return the p-value of the score test, which keeps its level better than Wald's."""
    scores = design * outcome[:, None]
    covariance = scores.T @ scores
    for lag in range(1, HAC_LAGS + 1):
        products = scores[lag:].T @ scores[:-lag]
        covariance += (1 - lag / (HAC_LAGS + 1)) * (products + products.T)
    total = scores.sum(axis=0)
    solution, _, rank, _ = np.linalg.lstsq(covariance, total, rcond=1e-10)
    return float(chi2.sf(total @ solution, max(1, rank)))


def run_pcmci_plus(log: Log) -> Pairs:
    """Run PCMCI+ with RegressionCI, 10 lags of each reward, and only links into rewards."""
    from tigramite.data_processing import DataFrame
    from tigramite.independence_tests.regressionCI import RegressionCI
    from tigramite.pcmci import PCMCI

    components = [(agent.name, component) for agent in log.agents for component in agent.components]
    rewards = {
        len(components) + index: agent
        for index, agent in enumerate(log.agents)
        if np.nanstd(agent.reward) > 0
    }
    columns = [component.to_numbers() for _, component in components]
    data = np.nan_to_num(
        np.column_stack([*columns, *(agent.reward for agent in log.agents)]), nan=MISSING
    )
    is_discrete = [item.levels is not None for _, item in components] + [False] * len(log.agents)
    frame = DataFrame(
        data,
        data_type=np.tile(np.array(is_discrete, dtype=int), (len(log), 1)),
        missing_flag=MISSING if (data == MISSING).any() else None,
    )
    links: dict[int, dict[tuple[int, int], str]] = {index: {} for index in range(data.shape[1])}
    for index in rewards:
        links[index] = {(index, -lag): "-?>" for lag in range(1, SELF_LAGS + 1)}
        for source in range(len(components)):
            links[index] |= {(source, -lag): "-?>" for lag in range(MAX_LAG + 1)}
            links[source][index, 0] = "<?-"
    result = PCMCI(frame, RegressionCI()).run_pcmciplus(
        tau_max=SELF_LAGS, pc_alpha=0.01, link_assumptions=links
    )
    tests = [
        ((name, target.name), result["p_matrix"][source, index, lag])
        for source, (name, _) in enumerate(components)
        for index, target in rewards.items()
        for lag in range(MAX_LAG + 1)
        if name != target.name
    ]
    threshold = compute_fdr_threshold([p_value for _, p_value in tests], ALPHA)
    return {pair for pair, p_value in tests if p_value <= threshold}
