"""The calibrated test: whether a source's innovations predict a target's residual reward.

`features` encodes the log, `statistics` holds the regressions and scores, `pair_tester` applies
them to a pair of agents, and `detection` runs the `stages` in order. docs/detection.md describes
the method.
"""

from influence.detectors.calibrated.detection import detect

__all__ = ["detect"]
