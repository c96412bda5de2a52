"""The state of all sequential tests, in flat arrays that are resized as agents join and leave."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from influence.detectors.monitor import e_values
from influence.detectors.monitor.reward_categories import CATEGORY_COUNT
from influence.errors import InputError

MAX_STRATA = 128
MAX_STRATIFICATIONS = 12
MAX_BYTES = 3 * 2**30

Shape = tuple[int, ...]


def _list_stratifications(target_shape: Shape, source_count: int) -> list[tuple[int, int, int]]:
    """Return the stratifications as (stride, target stratum count, source stratum count)."""
    joint_count = math.prod(target_shape)
    stratifications = [
        (1, 1, 1),
        (1, joint_count, 1),
        (1, 1, source_count),
        (1, joint_count, source_count),
    ]
    stratifications += [
        (math.prod(target_shape[index + 1 :]), level_count, 1)
        for index, level_count in enumerate(target_shape)
    ]
    within_limit = [
        stratification
        for stratification in dict.fromkeys(stratifications)
        if stratification[1] * stratification[2] <= MAX_STRATA
    ]
    return within_limit[:MAX_STRATIFICATIONS]


def _make_pair_tests(
    source_shape: Shape, target_shape: Shape, max_lag: int
) -> tuple[e_values.Records, e_values.Records]:
    """Create the tests and stratifications of one pair, per source component and lag."""
    tests = np.zeros((len(source_shape), max_lag + 1), e_values.TEST_DTYPE)
    stratifications = np.zeros((*tests.shape, MAX_STRATIFICATIONS), e_values.STRATIFICATION_DTYPE)
    tests["lag"] = np.arange(max_lag + 1)
    tests["opened_window_count"] = 1
    tests["detection_exploration"] = np.inf
    stratifications["e_values"] = 1
    for index, level_count in enumerate(source_shape):
        stride, target_counts, source_counts = np.array(
            _list_stratifications(target_shape, math.prod(source_shape) // level_count)
        ).T
        sizes = (
            target_counts
            * source_counts
            * CATEGORY_COUNT
            * (e_values.HEADER_SIZE + e_values.FIELDS_PER_LEVEL * level_count)
        )
        test, stratification = tests[index], stratifications[index, :, : len(target_counts)]
        test["component"] = index
        test["level_count"] = level_count
        test["stratification_count"] = len(target_counts)
        test["stride"], test["table_size"] = math.prod(source_shape[index + 1 :]), sizes.sum()
        stratification["stride"] = stride
        stratification["target_stratum_count"] = target_counts
        stratification["source_stratum_count"] = source_counts
        stratification["table_start"] = sizes.cumsum() - sizes
    return tests.ravel(), stratifications.reshape(-1, MAX_STRATIFICATIONS)


class SequentialTestTable:
    """All tests, each with two windows, its stratifications and a slice of one shared table."""

    def __init__(self) -> None:
        self.tests = np.zeros(0, e_values.TEST_DTYPE)
        self.windows: e_values.Records = np.zeros((0, 2), e_values.WINDOW_DTYPE)
        self.stratifications: e_values.Records = np.zeros(
            (0, MAX_STRATIFICATIONS), e_values.STRATIFICATION_DTYPE
        )
        self.table: e_values.Floats = np.zeros(0)
        self._batch_count = 0

    def add_pairs(
        self, pairs: Sequence[tuple[int, int]], shapes: Sequence[Shape], max_lag: int
    ) -> None:
        """Create the tests of (source, target) `pairs`. Together they get the next share of α."""
        shape_pairs = [(shapes[source], shapes[target]) for source, target in pairs]
        templates = {
            shape_pair: _make_pair_tests(*shape_pair, max_lag) for shape_pair in set(shape_pairs)
        }
        byte_counts = {
            shape_pair: 16 * int(tests["table_size"].sum()) + tests.nbytes + stratifications.nbytes
            for shape_pair, (tests, stratifications) in templates.items()
        }
        required_bytes = self.table.nbytes + sum(
            byte_counts[shape_pair] for shape_pair in shape_pairs
        )
        if required_bytes > MAX_BYTES:
            raise InputError(
                f"Monitoring these agents takes {required_bytes / 2**30:.1f} GB, and the limit is "
                f"{MAX_BYTES // 2**30} GB. Restrict `pairs` to those that can interact, or lower "
                "max_lag."
            )
        test_counts = [len(templates[shape_pair][0]) for shape_pair in shape_pairs]
        if not sum(test_counts):
            return
        tests = np.concatenate([templates[shape_pair][0] for shape_pair in shape_pairs])
        tests["source"], tests["target"] = np.repeat(pairs, test_counts, axis=0).T
        tests["alpha_share"] = e_values.get_alpha_share(self._batch_count) / len(tests)
        windows = np.zeros((len(tests), 2), e_values.WINDOW_DTYPE)
        windows["alpha_share"][:, 0] = e_values.get_alpha_share(0)
        table = np.zeros(len(self.table) + 2 * tests["table_size"].sum())
        table[: len(self.table)] = self.table
        self._batch_count += 1
        self.tests = np.concatenate([self.tests, tests])
        self.windows = np.concatenate([self.windows, windows])
        self.stratifications = np.concatenate(
            [self.stratifications, *(templates[shape_pair][1] for shape_pair in shape_pairs)]
        )
        self._set_table(table)

    def remove_agent(self, agent_index: int) -> None:
        """Delete an agent's tests and decrement the indices of the agents after it."""
        mask = (self.tests["source"] != agent_index) & (self.tests["target"] != agent_index)
        table = self.table[np.repeat(mask, 2 * self.tests["table_size"])]
        self.tests = self.tests[mask]
        self.windows = self.windows[mask]
        self.stratifications = self.stratifications[mask]
        for role in ("source", "target"):
            self.tests[role] -= self.tests[role] > agent_index
        self._set_table(table)

    def _set_table(self, table: NDArray[np.float64]) -> None:
        self.table = table
        self.tests["table_start"] = 2 * (
            self.tests["table_size"].cumsum() - self.tests["table_size"]
        )
