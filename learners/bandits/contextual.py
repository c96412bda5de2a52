"""Bandits that distinguish contexts, by a signal (`observe`) or by their rewards."""

from typing import Unpack

import numpy as np

from learners.bandits.base import (
    MAX_ARMS,
    Bandit,
    BanditOptions,
    allocate_zeros,
    require_in_range,
    require_integer_or_bool,
)
from learners.bandits.state import MAX_CONTEXTS, MAX_SIGNALS, RULE_LINUCB, RULE_RECALL, Floats


class LinUCB(Bandit):
    """A linear model of the signal per arm, plus α standard errors.

    This is the disjoint form of Li, Chu, Langford and Schapire (2010). The features are a constant
    1, followed by the signal last passed to `observe`.

    Args:
        arms: The number of arms.
        signals: The number of values in a signal.
        alpha: The number of standard errors that is added to each prediction.
        ridge: The regularisation strength.
        **options: See `BanditOptions`.
    """

    rule = RULE_LINUCB

    def __init__(
        self,
        arms: int,
        *,
        signals: int = 1,
        alpha: float = 1.0,
        ridge: float = 1.0,
        **options: Unpack[BanditOptions],
    ) -> None:
        arms = require_integer_or_bool("arms", arms, 1, MAX_ARMS)
        feature_count = require_integer_or_bool("signals", signals, 0, MAX_SIGNALS) + 1
        models = allocate_zeros(arms, feature_count + 1, feature_count)
        models[:, 1:] = np.eye(feature_count) / require_in_range("ridge", ridge, 1e-6)
        fields = {"signal_size": signals, "bonus_scale": require_in_range("alpha", alpha, 0)}
        self._initialize_arrays(
            arms, np.append(allocate_zeros(feature_count), models), fields, **options
        )


class Recall(Bandit):
    """UCB with statistics per context, which it reuses when a context returns.

    A signal selects the context with the nearest mean signal. Among contexts that the signal does
    not distinguish, a CUSUM test on the rewards selects one.

    Args:
        arms: The number of arms.
        contexts: The maximum number of stored contexts.
        tolerance: A signal further than this from every context's mean creates a new context.
        threshold: The log-likelihood ratio of recent rewards at which it switches context.
        noise: The prior standard deviation of the rewards, as a fraction of their range.
        bonus: The weight of the exploration term that is proportional to the range of the means.
        memory: The approximate number of recent rewards in an arm's mean.
        epsilon: The probability of choosing an arm uniformly at random.
        **options: See `BanditOptions`.
    """

    rule = RULE_RECALL

    def __init__(
        self,
        arms: int,
        *,
        contexts: int = 8,
        tolerance: float = 1.0,
        threshold: float = 4.0,
        noise: float = 0.1,
        bonus: float = 0.12,
        memory: float = 100,
        epsilon: float = 0.0,
        **options: Unpack[BanditOptions],
    ) -> None:
        arms = require_integer_or_bool("arms", arms, 1, MAX_ARMS)
        fields = {
            "context_count": require_integer_or_bool("contexts", contexts, 1, MAX_CONTEXTS),
            "signal_size": 1,
            "tolerance": require_in_range("tolerance", tolerance, 0, exclude_low=True),
            "threshold": require_in_range("threshold", threshold, 0, exclude_low=True),
            "noise": require_in_range("noise", noise, 0.01, 1),
            "reward_variances": noise**2,
            "bonus_scale": require_in_range("bonus", bonus, 0),
            "memory_length": require_in_range("memory", memory, 1),
            "epsilon": require_in_range("epsilon", epsilon, 0, 1),
        }
        self._initialize_arrays(arms, allocate_zeros(2 * arms * contexts), fields, **options)

    @property
    def context(self) -> int:
        """The index of the context that it currently estimates to be active."""
        return int(self.learner_state[0]["context"])


class BlindRecall(Recall):
    """Recall that ignores signals, and recognises a context by its rewards alone."""

    def _initialize_arrays(
        self,
        arms: int,
        initial_values: Floats,
        fields: dict[str, float],
        **options: Unpack[BanditOptions],
    ) -> None:
        super()._initialize_arrays(arms, initial_values, {**fields, "signal_size": 0}, **options)


class RestartUCB(BlindRecall):
    """UCB that resets its statistics when a CUSUM test detects a change in its rewards.

    Args:
        arms: The number of arms.
        threshold: The threshold of the test, as in `Recall`.
        noise: The prior standard deviation of the rewards, as a fraction of their range.
        **options: See `BanditOptions`.
    """

    def __init__(
        self,
        arms: int,
        *,
        threshold: float = 4.0,
        noise: float = 0.1,
        **options: Unpack[BanditOptions],
    ) -> None:
        super().__init__(arms, contexts=1, threshold=threshold, noise=noise, **options)
