"""The steps that the screens use: all of them, or evenly spaced blocks of a large log."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

WORK_BUDGET = 130_000_000  # steps times `work_per_step`
MIN_BUDGETED_STEPS = 10_000
MIN_BUDGETED_FRACTION = 0.1  # so that the screens' power still grows with the log
MAX_VALUES = 40_000_000  # of the sources' series, which bounds the memory
MIN_STEPS = 2000
BLOCK_STEPS = 2000  # a scan of 100 lags loses up to 5% of a block's products


@dataclass(frozen=True, eq=False)
class StepSample:
    """`steps` indexes the log. In `segment_offsets`, each block starts a segment."""

    steps: slice | NDArray[np.intp]
    segment_offsets: NDArray[np.int64]

    @classmethod
    def from_budget(
        cls, segment_offsets: NDArray[np.int64], work_per_step: int, values_per_step: int
    ) -> Self:
        total = len(segment_offsets)
        count = max(WORK_BUDGET / work_per_step, MIN_BUDGETED_STEPS, MIN_BUDGETED_FRACTION * total)
        count = int(min(count, max(MIN_STEPS, MAX_VALUES / values_per_step)))
        if count >= total:
            return cls(slice(None), segment_offsets)
        block_count = count // BLOCK_STEPS
        block_offsets = np.arange(count // block_count)
        starts = np.linspace(0, total - len(block_offsets), block_count).astype(np.intp)
        steps = starts[:, None] + block_offsets
        return cls(steps.ravel(), np.minimum(segment_offsets[steps], block_offsets).ravel())

    def __len__(self) -> int:
        return len(self.segment_offsets)

    def select_steps[T: np.generic](self, series: NDArray[T], axis: int = -1) -> NDArray[T]:
        return series if isinstance(self.steps, slice) else series.take(self.steps, axis)
