"""EXP3 and EXP4, in the loss-based form of Lattimore and Szepesvári, "Bandit Algorithms" (2020)."""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from influence.errors import InputError
from learners.bandits.base import (
    MAX_ARMS,
    Bandit,
    BanditOptions,
    allocate_zeros,
    require_in_range,
    require_integer_or_bool,
)
from learners.bandits.state import RULE_EXP3, RULE_EXP4, Floats

MAX_EXPERTS = 1000


def _validate_eta(eta: float | None) -> float:
    return 0.0 if eta is None else require_in_range("eta", eta, 0, exclude_low=True)


class EXP3(Bandit):
    """Exponential weights on the arms, for adversarial rewards.

    Args:
        arms: The number of arms, k.
        eta: The learning rate. By default it is sqrt(ln k / (k t)) at play t.
        **options: See `BanditOptions`.
    """

    rule = RULE_EXP3

    def __init__(
        self, arms: int, *, eta: float | None = None, **options: Unpack[BanditOptions]
    ) -> None:
        arms = require_integer_or_bool("arms", arms, 1, MAX_ARMS)
        self._initialize_arrays(
            arms,
            allocate_zeros(1 + arms),
            {"expert_count": arms, "eta": _validate_eta(eta)},
            **options,
        )


class EXP4(Bandit):
    """Exponential weights on experts, each a distribution over the arms.

    Args:
        arms: The number of arms, k.
        experts: A table with one row of probabilities per fixed expert (see `train_expert`), or a
            number of untrained experts. An untrained expert is an EXP3 learner that is updated when
            it is the one that sampled the arm.
        eta: The learning rate. By default it is sqrt(ln m / (k t)) at play t, for m experts.
        expert_eta: The experts' learning rate. By default it is 0.25 / k for untrained experts, and
            0 for a table.
        **options: See `BanditOptions`.
    """

    rule = RULE_EXP4

    def __init__(
        self,
        arms: int,
        *,
        experts: int | ArrayLike = 2,
        eta: float | None = None,
        expert_eta: float | None = None,
        **options: Unpack[BanditOptions],
    ) -> None:
        arms = require_integer_or_bool("arms", arms, 1, MAX_ARMS)
        if isinstance(experts, Integral):
            advice = (
                allocate_zeros(require_integer_or_bool("experts", experts, 1, MAX_EXPERTS), arms)
                + 1 / arms
            )
            default_expert_eta = 0.25 / arms
        else:
            advice, default_expert_eta = _validate_experts(experts, arms), 0.0
        fields = {
            "expert_count": len(advice),
            "eta": _validate_eta(eta),
            "expert_eta": default_expert_eta
            if expert_eta is None
            else require_in_range("expert_eta", expert_eta, 0),
        }
        self._initialize_arrays(
            arms, np.append(allocate_zeros(1 + 2 * len(advice)), advice), fields, **options
        )


def _validate_experts(experts: ArrayLike, arms: int) -> Floats:
    try:
        advice = np.asarray(experts, dtype=float)
    except TypeError, ValueError:
        advice = np.empty(0)
    has_valid_shape = (
        advice.ndim == 2 and advice.shape[1] == arms and 0 < len(advice) <= MAX_EXPERTS
    )
    if not (
        has_valid_shape and (advice >= 0).all() and np.allclose(advice.sum(axis=1), 1, atol=0.01)
    ):
        raise InputError(
            f"experts is {experts!r}. Give a number of untrained experts, or for each of up to "
            f"{MAX_EXPERTS} experts a row of {arms} probabilities that sum to 1."
        )
    return advice / advice.sum(axis=1, keepdims=True)


def train_expert(
    arms: int, play: Callable[[int], float], rounds: int = 110, **options: Unpack[BanditOptions]
) -> Floats:
    """Train an expert for EXP4 by running EXP3.

    Args:
        arms: The number of arms.
        play: A function that takes an arm and returns a reward.
        rounds: The number of training rounds.
        **options: See `BanditOptions`.

    Returns:
        The probability that EXP3 gives to each arm after training.

    Raises:
        InputError: An argument is invalid, or `play` returns a reward outside `reward_range`.
    """
    arms = require_integer_or_bool("arms", arms, 1, MAX_ARMS)
    rounds = require_integer_or_bool("rounds", rounds, 1, 10**9)
    bandit = EXP3(arms, eta=math.sqrt(2 * math.log(arms) / (arms * rounds)) or None, **options)
    for _ in range(rounds):
        bandit.update(play(bandit.choose()))
    bandit.choose()
    return np.asarray(bandit.probabilities())
