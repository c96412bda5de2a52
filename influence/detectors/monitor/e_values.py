"""Sequential tests that predict a source's draw from the target's configuration and reward.

A *test* checks whether one component of a source influences one target at one lag. It has several
*stratifications*, which partition the steps by the target's configuration and by the source's other
components. A *context* is a stratum together with a reward category. The test's e-value is a
likelihood ratio: the level's frequency in its context against its logged probability. Without
influence it is a nonnegative supermartingale, so the probability that it ever reaches 1/α is at
most α (Ville's inequality).
"""

import numpy as np
from numpy.typing import NDArray

from influence.compiled import kernel
from influence.detectors.monitor.reward_categories import CATEGORY_COUNT

WEAK_PRIOR_COUNT, STRONG_PRIOR_COUNT = 0.5, 25.0  # for large and for small effects
MAX_E_VALUE = 1e150
CONFIRMATION_FACTOR = 4.0
BASELINE_EXPLORATION = 0.02  # exploration credited per step even if the target is greedy

# A context's row: two e-value terms, the squared residual sum, then three fields per level.
HEADER_SIZE, SQUARED_RESIDUAL_SUM = 3, 2
FIELDS_PER_LEVEL, OBSERVED_COUNT, EXPECTED_COUNT, RESIDUAL_SUM = 3, 0, 1, 2

TEST_DTYPE = np.dtype(
    [
        ("source", "i8"),
        ("component", "i8"),
        ("target", "i8"),
        ("lag", "i8"),
        ("stride", "i8"),  # of the component in the source's configuration index
        ("level_count", "i8"),
        ("stratification_count", "i8"),
        ("table_start", "i8"),
        ("table_size", "i8"),  # per window
        ("opened_window_count", "i8"),
        ("newer_slot", "i8"),
        ("update_count", "i8"),
        ("alpha_share", "f8"),
        ("max_e_value", "f8"),  # 1 / p
        ("detection_exploration", "f8"),  # exploration until the edge was found; inf if no edge
        ("source_exploration", "f8"),  # sum of 1 - P(drawn level)
        ("last_peak_step", "f8"),  # the last step with a new significant maximum
        ("expiry_step", "f8"),  # the estimated step at which the influence ended
    ]
)
WINDOW_DTYPE = np.dtype(
    [("alpha_share", "f8"), ("step_count", "f8"), ("exploration", "f8"), ("max_e_value", "f8")]
)
STRATIFICATION_DTYPE = np.dtype(
    [
        ("stride", "i8"),  # of the stratifying component in the target's configuration index
        ("target_stratum_count", "i8"),
        ("source_stratum_count", "i8"),
        ("table_start", "i8"),  # relative to the window's start
        ("e_values", "f8", (2,)),  # per window slot
    ]
)
Records = NDArray[np.void]
Floats = NDArray[np.float64]


@kernel
def get_alpha_share(index: int) -> float:
    """Return term `index` of the series 1/2, 1/6, 1/12, ..., which sums to 1."""
    return 1 / ((index + 1) * (index + 2))


@kernel(inline="always")
def _update_context_e_value(
    table: Floats, row: int, distribution: Floats, level_count: int, level: int, effect_prior: float
) -> float:
    """Update a context's e-value and return its growth factor, of mean 1 under `distribution`."""
    # The e-value mixes the constant 1 with two likelihood ratios of total weight `effect_prior`,
    # so that the many uninformative contexts reduce the product only slightly.
    weak_normaliser = strong_normaliser = 0.0
    for other_level in range(level_count):
        index = row + HEADER_SIZE + FIELDS_PER_LEVEL * other_level
        observed, expected = table[index + OBSERVED_COUNT], table[index + EXPECTED_COUNT]
        probability = distribution[other_level]
        weak_normaliser += (
            probability * (observed + WEAK_PRIOR_COUNT) / (expected + WEAK_PRIOR_COUNT)
        )
        strong_normaliser += (
            probability * (observed + STRONG_PRIOR_COUNT) / (expected + STRONG_PRIOR_COUNT)
        )
    index = row + HEADER_SIZE + FIELDS_PER_LEVEL * level
    observed, expected = table[index + OBSERVED_COUNT], table[index + EXPECTED_COUNT]
    if table[row] == 0:
        table[row] = table[row + 1] = effect_prior / 2
    previous_e_value = 1 - effect_prior + table[row] + table[row + 1]
    weak_term = (
        table[row]
        * (observed + WEAK_PRIOR_COUNT)
        / ((expected + WEAK_PRIOR_COUNT) * weak_normaliser)
    )
    strong_term = (
        table[row + 1]
        * (observed + STRONG_PRIOR_COUNT)
        / ((expected + STRONG_PRIOR_COUNT) * strong_normaliser)
    )
    table[row], table[row + 1] = min(weak_term, MAX_E_VALUE), min(strong_term, MAX_E_VALUE)
    return (1 - effect_prior + table[row] + table[row + 1]) / previous_e_value


@kernel(inline="always")
def _update_context_counts(
    table: Floats, row: int, distribution: Floats, level_count: int, level: int, residual: float
) -> None:
    first_field = row + HEADER_SIZE
    for other_level in range(level_count):
        index = first_field + FIELDS_PER_LEVEL * other_level
        table[index + EXPECTED_COUNT] += distribution[other_level]
    index = first_field + FIELDS_PER_LEVEL * level
    table[index + OBSERVED_COUNT] += 1
    table[index + RESIDUAL_SUM] += residual
    table[row + SQUARED_RESIDUAL_SUM] += residual * residual


@kernel
def _rotate_windows(
    test: np.void,
    windows: Records,
    stratifications: Records,
    table: Floats,
    alpha: float,
    step: int,
) -> None:
    """Replace one of the two windows once the newer one is complete.

    Without an edge, the older window continues, to detect small effects, and the newer one
    restarts, to detect new effects. An edge is kept while every newer window confirms it within
    CONFIRMATION_FACTOR times the exploration that its detection took.
    """
    newer_window = windows[test["newer_slot"]]
    has_edge = test["detection_exploration"] < np.inf
    if has_edge and newer_window.exploration < CONFIRMATION_FACTOR * test["detection_exploration"]:
        return
    if has_edge and newer_window.max_e_value < 1 / alpha:
        test["max_e_value"] = 0.0
        test["detection_exploration"] = np.inf
        test["expiry_step"] = step - newer_window.step_count / 2
    if has_edge or test["opened_window_count"] == 1:
        test["newer_slot"] = 1 - test["newer_slot"]
    slot = test["newer_slot"]
    new_window = windows[slot]
    new_window.alpha_share = get_alpha_share(test["opened_window_count"])
    new_window.step_count = 0.0
    new_window.exploration = 0.0
    new_window.max_e_value = 0.0
    test["opened_window_count"] += 1
    for stratification_index in range(test["stratification_count"]):
        stratifications[stratification_index].e_values[slot] = 1.0
    for index in range(test["table_size"]):
        table[test["table_start"] + slot * test["table_size"] + index] = 0.0


@kernel
def update_e_values(
    tests: Records,
    windows: Records,
    stratifications: Records,
    table: Floats,
    records: Records,
    distributions: Floats,
    offsets: NDArray[np.int64],
    segment_offsets: NDArray[np.int64],
    rows: tuple[int, int, int],
    window_length: float,
    alpha: float,
) -> None:
    """Update all tests with the buffered `rows`, given as (start, stop, step index of row 0)."""
    distribution = np.empty(distributions.shape[1])
    for test_index in range(len(tests)):
        test = tests[test_index]
        stride, level_count = test.stride, test.level_count
        for step_row in range(rows[0], rows[1]):
            if segment_offsets[step_row] < test.lag:
                continue
            source_row = step_row - test.lag
            source, target = records[test.source, source_row], records[test.target, step_row]
            if source.configuration < 0 or not source.is_usable or target.reward_category < 0:
                continue
            # Condition on the source's other components, to exclude their effects.
            drawn = source.configuration
            level = drawn // stride % level_count
            other_components = drawn // (stride * level_count) * stride + drawn % stride
            first_column = offsets[test.source] + drawn - level * stride
            total = 0.0
            for other_level in range(level_count):
                column = first_column + other_level * stride
                distribution[other_level] = distributions[source_row, column]
                total += distribution[other_level]
            for other_level in range(level_count):
                distribution[other_level] /= total
            test.update_count += 1
            test.source_exploration += 1 - distribution[level]
            for slot in range(min(test.opened_window_count, 2)):
                e_value = 0.0
                for stratification_index in range(test.stratification_count):
                    strata = stratifications[test_index, stratification_index]
                    target_count = strata.target_stratum_count
                    source_count = strata.source_stratum_count
                    target_stratum = target.configuration // strata.stride % target_count
                    stratum = target_stratum * source_count + other_components % source_count
                    context = stratum * CATEGORY_COUNT + target.reward_category
                    row = test.table_start + slot * test.table_size + strata.table_start
                    row += context * (HEADER_SIZE + FIELDS_PER_LEVEL * level_count)
                    effect_prior = 0.5 / (target_count * source_count)
                    growth_factor = _update_context_e_value(
                        table, row, distribution, level_count, level, effect_prior
                    )
                    _update_context_counts(
                        table, row, distribution, level_count, level, target.residual
                    )
                    strata.e_values[slot] = min(strata.e_values[slot] * growth_factor, MAX_E_VALUE)
                    e_value += strata.e_values[slot] / test.stratification_count
                window = windows[test_index, slot]
                window.step_count += 1
                target_exploration = target.exploration + BASELINE_EXPLORATION
                window.exploration += (1 - distribution[level]) * target_exploration
                if e_value >= max(window.max_e_value, 1 / alpha):
                    test.last_peak_step = rows[2] + step_row
                window.max_e_value = max(window.max_e_value, e_value)
                weighted_e_value = e_value * window.alpha_share * test.alpha_share
                test.max_e_value = max(test.max_e_value, weighted_e_value)
                if weighted_e_value >= 1 / alpha:
                    test.detection_exploration = min(test.detection_exploration, window.exploration)
            if windows[test_index, test.newer_slot].step_count >= window_length:
                step = rows[2] + step_row
                _rotate_windows(
                    test, windows[test_index], stratifications[test_index], table, alpha, step
                )
