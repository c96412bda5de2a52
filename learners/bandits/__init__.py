"""Multi-armed bandits: `choose()` an arm, then `update(reward)`.

>>> bandit = make_bandit("ucb1", 3, seed=1)
>>> bandit.update([0.2, 0.9, 0.5][bandit.choose()])
"""

import inspect
from typing import Any

from influence.errors import get_entry, make_unknown_error
from learners.bandits.adversarial import EXP3, EXP4, train_expert
from learners.bandits.base import Bandit, BanditOptions
from learners.bandits.contextual import BlindRecall, LinUCB, Recall, RestartUCB
from learners.bandits.forgetting import (
    AuthorsDiscountedUCB,
    DiscountedUCB,
    GaussianThompson,
    SlidingWindowUCB,
)
from learners.bandits.stationary import (
    UCB1,
    AuthorsUCBTuned,
    EpsilonGreedy,
    ExploreThenCommit,
    Random,
    Thompson,
    UCBTuned,
)

__all__ = [
    "BANDITS",
    "DESCRIPTIONS",
    "EXP3",
    "EXP4",
    "UCB1",
    "AuthorsDiscountedUCB",
    "AuthorsUCBTuned",
    "Bandit",
    "BlindRecall",
    "DiscountedUCB",
    "EpsilonGreedy",
    "ExploreThenCommit",
    "GaussianThompson",
    "LinUCB",
    "Random",
    "Recall",
    "RestartUCB",
    "SlidingWindowUCB",
    "Thompson",
    "UCBTuned",
    "get_hyperparameters",
    "make_bandit",
    "train_expert",
]

BANDITS: dict[str, type[Bandit]] = {
    "random": Random,
    "epsilon-greedy": EpsilonGreedy,
    "explore-then-commit": ExploreThenCommit,
    "ucb1": UCB1,
    "ucb-tuned": UCBTuned,
    "discounted-ucb": DiscountedUCB,
    "sliding-window-ucb": SlidingWindowUCB,
    "exp3": EXP3,
    "exp4": EXP4,
    "linucb": LinUCB,
    "thompson": Thompson,
    "gaussian-thompson": GaussianThompson,
    "restart-ucb": RestartUCB,
    "recall": Recall,
    "blind-recall": BlindRecall,
    "authors-ucb-tuned": AuthorsUCBTuned,
    "authors-discounted-ucb": AuthorsDiscountedUCB,
}

DESCRIPTIONS = {
    name: (bandit_class.__doc__ or "").partition("\n")[0] for name, bandit_class in BANDITS.items()
}


def get_hyperparameters(name: str) -> dict[str, Any]:
    """Return the options that are specific to one bandit.

    Args:
        name: A key of `BANDITS`.

    Returns:
        The default value of each option, by option name.

    Raises:
        InputError: `name` is unknown.
    """
    parameters = inspect.signature(get_entry("bandit", name, BANDITS)).parameters.values()
    return {
        parameter.name: parameter.default
        for parameter in parameters
        if parameter.kind is parameter.KEYWORD_ONLY
    }


def make_bandit(name: str, arms: int, **options: Any) -> Bandit:
    """Create a bandit by name.

    Args:
        name: A key of `BANDITS`, such as "ucb1".
        arms: The number of arms.
        **options: The options of that bandit's class, and those that every bandit accepts:
            `states`, `reward_range`, `ties` and `seed`.

    Returns:
        A bandit that has not received any reward.

    Raises:
        InputError: `name` or an option is unknown, or a value is invalid.
    """  # noqa: DOC501 (make_unknown_error returns an InputError)
    known_options = [*get_hyperparameters(name), *BanditOptions.__annotations__]
    for option in options:
        if option not in known_options:
            raise make_unknown_error(f"option of {name}", option, known_options)
    bandit_class: Any = BANDITS[name]
    return bandit_class(arms, **options)
