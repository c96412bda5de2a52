"""Effects on a transformed reward: on its rare extremes, or on its smooth part between spikes."""

from collections.abc import Iterator

import numpy as np

from influence.detectors.calibrated.search.feature import Feature
from influence.detectors.calibrated.search.screen import TargetScreen


def screen_transforms(screen: TargetScreen) -> Iterator[Feature]:
    if outcomes := screen.outcomes[1:]:
        series = np.array([screen.sample.select_steps(outcome.series) for outcome in outcomes])
        for index, fields in screen.scan_series(series):
            yield Feature(outcome=outcomes[index], **fields)
