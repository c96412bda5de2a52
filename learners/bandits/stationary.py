"""Bandits that assume a constant reward distribution for each arm."""

from typing import Unpack

from learners.bandits.base import (
    MAX_ARMS,
    Bandit,
    BanditOptions,
    allocate_zeros,
    require_in_range,
    require_integer_or_bool,
)
from learners.bandits.rules.means import ARM_BLOCK_COUNT, WINDOW_OFFSET
from learners.bandits.state import (
    RULE_AUTHORS_UCB_TUNED,
    RULE_EPSILON_GREEDY,
    RULE_EXPLORE_THEN_COMMIT,
    RULE_RANDOM,
    RULE_THOMPSON,
    RULE_UCB1,
    RULE_UCB_TUNED,
)


class MeanBandit(Bandit):
    """A bandit that stores a count, a sum and a sum of squares per arm.

    Args:
        arms: The number of arms.
        **options: See `BanditOptions`.
    """

    def __init__(self, arms: int, **options: Unpack[BanditOptions]) -> None:
        self._initialize_statistics(arms, {}, options)

    def _initialize_statistics(
        self, arms: int, fields: dict[str, float], options: BanditOptions, window: int = 0
    ) -> None:
        arms = require_integer_or_bool("arms", arms, 1, MAX_ARMS)
        self._initialize_arrays(
            arms,
            allocate_zeros((ARM_BLOCK_COUNT - 1) * arms + WINDOW_OFFSET + 2 * window),
            fields,
            **options,
        )


class Random(MeanBandit):
    """Every arm with equal probability."""

    rule = RULE_RANDOM

    def __init__(self, arms: int, **options: Unpack[BanditOptions]) -> None:
        self._initialize_statistics(arms, {"epsilon": 1.0}, options)

    def greedy(self, state: int = 0, mask: object = None) -> None:
        """Return None, because a uniform policy has no best arm."""
        return None


class EpsilonGreedy(MeanBandit):
    """A random arm with probability ε, otherwise the arm with the highest mean.

    An arm that has not been played has the minimum reward as its mean.

    Args:
        arms: The number of arms.
        epsilon: The probability of choosing an arm uniformly at random.
        **options: See `BanditOptions`.
    """

    rule = RULE_EPSILON_GREEDY

    def __init__(
        self, arms: int, *, epsilon: float = 0.1, **options: Unpack[BanditOptions]
    ) -> None:
        self._initialize_statistics(
            arms, {"epsilon": require_in_range("epsilon", epsilon, 0, 1)}, options
        )


class ExploreThenCommit(MeanBandit):
    """Plays each arm a fixed number of times, then always the best one.

    Args:
        arms: The number of arms.
        pulls: The number of exploratory plays of each arm.
        **options: See `BanditOptions`.
    """

    rule = RULE_EXPLORE_THEN_COMMIT

    def __init__(self, arms: int, *, pulls: int = 5, **options: Unpack[BanditOptions]) -> None:
        self._initialize_statistics(
            arms, {"pulls_per_arm": require_integer_or_bool("pulls", pulls, 1, 10**9)}, options
        )


class UCB1(MeanBandit):
    """The arm with the highest mean plus sqrt(2 ln t / n).

    See Auer, Cesa-Bianchi and Fischer (2002).

    Args:
        arms: The number of arms.
        scale: The factor by which the bonus is multiplied.
        **options: See `BanditOptions`.
    """

    rule = RULE_UCB1

    def __init__(self, arms: int, *, scale: float = 1.0, **options: Unpack[BanditOptions]) -> None:
        self._initialize_statistics(
            arms, {"bonus_scale": 2 * require_in_range("scale", scale, 0) ** 2}, options
        )


class UCBTuned(MeanBandit):
    """UCB whose bonus follows each arm's variance, capped at 1/4.

    Auer, Cesa-Bianchi and Fischer (2002).
    """

    rule = RULE_UCB_TUNED


class AuthorsUCBTuned(MeanBandit):
    """UCB Tuned as the inertia paper ran it: without the cap of 1/4.

    It first plays each arm in order, regardless of calls to `teach`, and t is the number of rewards
    minus 1.
    """

    rule = RULE_AUTHORS_UCB_TUNED


class Thompson(MeanBandit):
    """Thompson sampling from Beta posteriors.

    A reward x counts as a success with probability x (Agrawal and Goyal, 2012).
    """

    rule = RULE_THOMPSON
