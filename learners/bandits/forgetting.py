"""Bandits that discount or discard old rewards, for non-stationary problems."""

from typing import Unpack

import numpy as np

from learners.bandits.base import (
    MAX_ARMS,
    MAX_CELLS,
    BanditOptions,
    require_in_range,
    require_integer_or_bool,
)
from learners.bandits.rules.means import ARM_BLOCK_COUNT, LAST_UPDATE_OFFSET
from learners.bandits.state import (
    RULE_AUTHORS_DISCOUNTED_UCB,
    RULE_DISCOUNTED_UCB,
    RULE_GAUSSIAN_THOMPSON,
    RULE_SLIDING_WINDOW_UCB,
)
from learners.bandits.stationary import MeanBandit

PLAYS_PER_ARM = 30  # the default memory length is proportional to the arms


def _get_default_memory(arms: int) -> int:
    return PLAYS_PER_ARM * require_integer_or_bool("arms", arms, 1, MAX_ARMS)


def _get_discount(arms: int, gamma: float | None) -> float:
    if gamma is None:
        return 1 - 1 / _get_default_memory(arms)
    return require_in_range("gamma", gamma, 0, 1, exclude_low=True)


class DiscountedUCB(MeanBandit):
    """UCB on rewards that are discounted by γ at each play.

    The bonus is 2 sqrt(ξ ln t / n), with discounted t and n (Garivier and Moulines, 2011).

    Args:
        arms: The number of arms, k.
        gamma: The discount factor. The default is 1 - 1 / (30 k).
        xi: The exploration constant ξ.
        **options: See `BanditOptions`.
    """

    rule = RULE_DISCOUNTED_UCB

    def __init__(
        self,
        arms: int,
        *,
        gamma: float | None = None,
        xi: float = 0.6,
        **options: Unpack[BanditOptions],
    ) -> None:
        fields = {
            "discount": _get_discount(arms, gamma),
            "bonus_scale": 4 * require_in_range("xi", xi, 0),
        }
        self._initialize_statistics(arms, fields, options)


class AuthorsDiscountedUCB(MeanBandit):
    """Discounted UCB as the inertia paper ran it: uncapped UCB Tuned on discounted rewards.

    The newest reward already has weight γ, and the sum of squares uses the squared weights.

    Args:
        arms: The number of arms, k.
        gamma: The discount factor. The default is 1 - 1 / (30 k).
        **options: See `BanditOptions`.
    """

    rule = RULE_AUTHORS_DISCOUNTED_UCB

    def __init__(
        self, arms: int, *, gamma: float | None = None, **options: Unpack[BanditOptions]
    ) -> None:
        self._initialize_statistics(arms, {"discount": _get_discount(arms, gamma)}, options)


class SlidingWindowUCB(MeanBandit):
    """UCB on the most recent plays only.

    The bonus is sqrt(ξ ln min(t, window) / n) (Garivier and Moulines, 2011).

    Args:
        arms: The number of arms, k.
        window: The number of plays in the window. The default is 30 k.
        xi: The exploration constant ξ.
        **options: See `BanditOptions`.
    """

    rule = RULE_SLIDING_WINDOW_UCB

    def __init__(
        self,
        arms: int,
        *,
        window: int | None = None,
        xi: float = 0.6,
        **options: Unpack[BanditOptions],
    ) -> None:
        window = (
            _get_default_memory(arms)
            if window is None
            else require_integer_or_bool("window", window, 1, MAX_CELLS)
        )
        self._initialize_statistics(
            arms,
            {"window_length": window, "bonus_scale": require_in_range("xi", xi, 0)},
            options,
            window,
        )

    def merge(self, levels: int, stride: int = 1) -> None:
        """Undo an expansion. Windows cannot be averaged, so the last updated one is kept.

        Args:
            levels: The number of levels of that expansion.
            stride: The product of the levels of all later expansions.
        """
        groups = self.table.reshape(-1, levels, stride, self.table.shape[1])
        latest = groups[..., [ARM_BLOCK_COUNT * self.arms + LAST_UPDATE_OFFSET]].argmax(
            axis=1, keepdims=True
        )
        latest_rows = np.take_along_axis(groups, latest, axis=1)
        super().merge(levels, stride)
        self.table = latest_rows.reshape(self.table.shape)


class GaussianThompson(MeanBandit):
    """Thompson sampling from normal posteriors, on rewards discounted by γ at each play.

    Args:
        arms: The number of arms, k.
        noise: The standard deviation of the rewards, as a fraction of their range.
        gamma: The discount factor; 1 disables discounting. The default is 1 - 1 / (30 k).
        **options: See `BanditOptions`.
    """

    rule = RULE_GAUSSIAN_THOMPSON

    def __init__(
        self,
        arms: int,
        *,
        noise: float = 0.1,
        gamma: float | None = None,
        **options: Unpack[BanditOptions],
    ) -> None:
        fields = {
            "noise": require_in_range("noise", noise, 0),
            "discount": _get_discount(arms, gamma),
        }
        self._initialize_statistics(arms, fields, options)
