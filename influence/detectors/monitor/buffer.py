"""The buffer of recent steps that the sequential tests process in blocks."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.compiled import kernel
from influence.detectors.monitor.e_values import Floats, Records
from influence.detectors.monitor.reward_categories import REWARD_STATISTICS, categorise_reward
from influence.errors import InputError
from influence.log import Name

BLOCK_SIZE = 512
MAX_CONFIGURATIONS = 10_000
PROBABILITY_SUM_TOLERANCE = 1e-3

# One agent in one step.
RECORD_DTYPE = np.dtype(
    [
        ("configuration", "i8"),  # -1 if the agent is absent
        ("reward", "f8"),
        ("has_probabilities", "?"),
        ("is_usable", "?"),  # the probabilities are known and hold given all other agents' choices
        ("reward_category", "i8"),
        ("residual", "f8"),
        ("exploration", "f8"),  # 1 - P(chosen configuration)
    ],
    align=True,
)
ABSENT_RECORD = np.array((-1, np.nan, False, False, -1, 0.0, 0.0), RECORD_DTYPE)


@dataclass
class MonitoredAgent:
    """An agent's name and the level count of each of its components."""

    name: Name
    components: dict[str, int]
    labels: tuple[tuple[Any, ...] | None, ...] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        self.shape = tuple(self.components.values())
        if not all(
            isinstance(level_count, int | np.integer) and level_count > 0
            for level_count in self.shape
        ):
            raise InputError(
                f"Agent {self.name!r} has the components {self.components}. "
                "Give a positive level count per component, as in {'pan': 12, 'tilt': 3}."
            )
        self.configuration_count = math.prod(self.shape)
        if self.configuration_count > MAX_CONFIGURATIONS:
            raise InputError(
                f"Agent {self.name!r} has {self.configuration_count:,} configurations, but the "
                f"monitor's limit is {MAX_CONFIGURATIONS:,}. Merge some levels, or use the "
                "calibrated detector."
            )


@kernel
def find_invalid_distribution(
    records: Records, distributions: Floats, offsets: NDArray[np.int64], start: int, stop: int
) -> int:
    """Return the first agent whose distribution is invalid or gives its choice 0, or else -1."""
    for agent_index in range(len(records)):
        for row in range(start, stop):
            record = records[agent_index, row]
            if record.configuration < 0 or not record.has_probabilities:
                continue
            total = 0.0
            for column in range(offsets[agent_index], offsets[agent_index + 1]):
                total += distributions[row, column] if distributions[row, column] >= 0 else np.nan
            if not (
                abs(total - 1) < PROBABILITY_SUM_TOLERANCE
                and distributions[row, offsets[agent_index] + record.configuration] > 0
            ):
                return agent_index
    return -1


@kernel
def annotate_records(
    records: Records,
    distributions: Floats,
    offsets: NDArray[np.int64],
    reward_statistics: Records,
    last_present_steps: NDArray[np.int64],
    rows: tuple[int, int, int],
) -> None:
    """Fill in the reward category, residual and exploration of every record in `rows`."""
    for agent_index in range(len(records)):
        for row in range(rows[0], rows[1]):
            record = records[agent_index, row]
            if record.configuration < 0:
                continue
            last_present_steps[agent_index] = rows[2] + row
            column = offsets[agent_index] + record.configuration
            record.exploration = 1 - distributions[row, column] if record.has_probabilities else 1.0
            if np.isfinite(record.reward):
                record.reward_category, record.residual = categorise_reward(
                    reward_statistics, column, record.reward
                )


class StepBuffer:
    """Rows `processed_end` to `filled_end` are pending; the `max_lag` rows before serve lags."""

    def __init__(self, max_lag: int) -> None:
        self.max_lag = self.processed_end = self.filled_end = max_lag
        self.first_step = -max_lag  # the step index of row 0
        self.records: Records = np.full((0, max_lag + BLOCK_SIZE), ABSENT_RECORD)
        self.distributions: Floats = np.zeros((max_lag + BLOCK_SIZE, 0))
        self.segment_offsets = np.zeros(max_lag + BLOCK_SIZE, np.int64)
        self.offsets = np.zeros(1, np.int64)
        self.reward_statistics = np.zeros(0, REWARD_STATISTICS)
        self.last_present_steps = np.zeros(0, np.int64)

    @property
    def step_count(self) -> int:
        return self.first_step + self.filled_end

    @property
    def free_row_count(self) -> int:
        return len(self.segment_offsets) - self.filled_end

    def get_columns(self, agent_index: int) -> slice:
        return slice(self.offsets[agent_index], self.offsets[agent_index + 1])

    def add_agents(self, configuration_counts: list[int]) -> None:
        self.records = np.concatenate(
            [
                self.records,
                np.full((len(configuration_counts), len(self.segment_offsets)), ABSENT_RECORD),
            ]
        )
        self.distributions = np.pad(self.distributions, ((0, 0), (0, sum(configuration_counts))))
        self.offsets = np.append(self.offsets, self.offsets[-1] + np.cumsum(configuration_counts))
        self.reward_statistics = np.append(
            self.reward_statistics, np.zeros(sum(configuration_counts), REWARD_STATISTICS)
        )
        self.last_present_steps = np.append(
            self.last_present_steps, [self.step_count] * len(configuration_counts)
        )

    def remove_agent(self, agent_index: int) -> None:
        self.records = np.delete(self.records, agent_index, axis=0)
        self.distributions = np.ascontiguousarray(
            np.delete(self.distributions, self.get_columns(agent_index), axis=1)
        )
        self.reward_statistics = np.delete(self.reward_statistics, self.get_columns(agent_index))
        self.offsets = np.append(0, np.delete(np.diff(self.offsets), agent_index).cumsum())
        self.last_present_steps = np.delete(self.last_present_steps, agent_index)

    def consume_pending_rows(self) -> tuple[int, int, int]:
        """Annotate the pending rows, mark them processed, and return (start, stop, first_step)."""
        rows = (self.processed_end, self.filled_end, self.first_step)
        annotate_records(
            self.records,
            self.distributions,
            self.offsets,
            self.reward_statistics,
            self.last_present_steps,
            rows,
        )
        self.processed_end = self.filled_end
        return rows

    def recycle_block(self) -> None:
        """Free the block, keeping its last `max_lag` rows. All rows must have been processed."""
        self.records[:, : self.max_lag] = self.records[:, BLOCK_SIZE:]
        self.distributions[: self.max_lag] = self.distributions[BLOCK_SIZE:]
        self.first_step += BLOCK_SIZE
        self.processed_end = self.filled_end = self.max_lag
