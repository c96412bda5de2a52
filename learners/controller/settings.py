"""The settings of the learners and of the detector."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from learners.strict_settings import Count, Fraction, StrictModel, define_setting

MAX_SCORED_STEPS = 10_000
DEFAULT_MAX_STATES = 40_000
MAX_TABLE_BYTES = 10**9


class Settings(StrictModel):
    """The settings that every controller and scenario takes. None means derived from the others."""

    seed: int = define_setting(0, "every random draw descends from it", ge=0)
    steps: Count = define_setting(1000, "length of the run; schedules scale with it")
    learner: str = define_setting("dynamic", "how agents choose")
    learners: dict[str | int, str] = define_setting(
        {}, "exceptions by agent, as in learners.cam3=static"
    )
    learner_options: dict[str, Any] = define_setting({}, "a bandit's parameters")

    alpha: Fraction | None = define_setting(
        None, "learning rate: 0.1, or 0.2 with relative actions"
    )
    alpha_down: Fraction | None = define_setting(
        None, "hysteretic: the learning rate for negative errors"
    )
    gamma: Fraction | None = define_setting(
        None, "discount: 0; 0.8 with relative actions; 0.9 with observations"
    )
    epsilon: Fraction | None = define_setting(None, "a constant ε, instead of its decay")
    last_epsilon: Fraction | None = define_setting(None, "the final ε: 0.05")
    decay: Count | None = define_setting(None, "steps over which ε decays: all but the scored ones")

    detector: str | None = define_setting(None, "calibrated, or twin if a measure is given")
    measure: str | Callable[..., float] | None = define_setting(
        None, "for the twin or paper detector"
    )
    detector_options: dict[str, Any] = define_setting({}, "as in detector_options.factor=1.5")
    max_lag: int = define_setting(0, "largest delay searched", ge=0)
    window: Count | None = define_setting(None, "steps per round of detection: 1/16 of the run")
    final_window: Count = define_setting(20_000, "maximum number of steps for the final graph")
    max_states: Count | None = define_setting(None, "largest table: 40,000 states", le=2**24)
    budget: Count | None = define_setting(
        None, "sources that an agent analyses per round: all, or 10 of over 25 in a scenario"
    )
    order: Literal["nearest", "random"] = define_setting(
        "nearest", "the order in which sources are analysed"
    )
    send: Literal["configuration", "reward"] = define_setting(
        "configuration", "what agents send for detection"
    )

    @property
    def scored_steps(self) -> int:
        """The number of final steps that the score covers."""
        return max(1, min(MAX_SCORED_STEPS, self.steps // 3))

    @property
    def steps_per_round(self) -> int:
        return self.window or max(min(2000, self.steps // 4), min(10_000, self.steps // 16), 1)

    def get_state_limit(self, total_table_width: int) -> int:
        """Return the maximum states per learner. By default, all tables together fit in 1 GB."""
        affordable_count = max(1, MAX_TABLE_BYTES // (8 * total_table_width))
        return self.max_states or min(DEFAULT_MAX_STATES, affordable_count)

    def make_seed(self, purpose: str, index: int = 0) -> np.random.SeedSequence:
        """Return an independent seed for each `purpose` and `index`, derived from `seed`."""
        return np.random.SeedSequence(self.seed, spawn_key=(*purpose.encode(), index))
