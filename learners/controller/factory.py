"""Create learners by name."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from influence.errors import InputError, get_entry
from learners.bandits import BANDITS, DESCRIPTIONS, make_bandit
from learners.base import Learner
from learners.controller.settings import Settings
from learners.coordination.grid import GridLearner
from learners.q_learning import QLearner, make_planned_learner
from learners.space import Space
from learners.tiles import TileLearner

LEARNERS = DESCRIPTIONS | {
    "random": "Uniformly random actions.",
    "static": "Never changes its configuration.",
    "independent": "Q-learning that ignores the other agents.",
    "apriori": "Q-learning that is given the true graph, and observes its sources from the start.",
    "dynamic": "The paper's: Q-learning that expands and merges its state as influences are found.",
    "hysteretic": "Independent Q-learning with a low rate for negative errors. No messages.",
    "coordinated": "Chooses the joint action, and samples the graph along with the rewards.",
}
BANDIT_NAMES = BANDITS.keys() - {"random"}
EXPANDING_LEARNERS = ("apriori", "dynamic")
TEAM_LEARNERS = (*EXPANDING_LEARNERS, "coordinated")
# The lowest regret in a grid search; see docs/learning.md.
HYSTERETIC_OPTIONS = {"alpha": 1.0, "alpha_down": 0.03, "last_epsilon": 0.005}


class LearnerRequest(NamedTuple):
    """All that is needed to create one agent's learner."""

    kind: str
    agent_index: int
    space: Space
    settings: Settings
    initial_configuration: Any
    horizon: int  # the number of steps that the agent has for learning
    get_reward_range: Callable[[], tuple[float, float]] | None = None

    @property
    def seed(self) -> np.random.SeedSequence:
        return self.settings.make_seed("learner", self.agent_index)


class _ConstantLearner(Learner):
    def __init__(self, action: Any) -> None:
        self.action = action

    def choose(self, state: Any = 0) -> Any:
        return self.action

    def update(self, reward: float) -> None:
        pass


def _get_q_options(request: LearnerRequest) -> dict[str, Any]:
    settings, relative, horizon = request.settings, request.space.relative, request.horizon
    decay = max(horizon - settings.scored_steps, horizon // 2, 1)
    options = {"alpha": 0.2 if relative else 0.1, "gamma": 0.8 * relative, "decay": decay}
    if request.kind == "hysteretic":
        options |= HYSTERETIC_OPTIONS | {"decay": max(1, horizon // 10)}
    for name in ("alpha", "alpha_down", "gamma", "decay", "last_epsilon"):
        if getattr(settings, name) is not None:
            options[name] = getattr(settings, name)
    if settings.epsilon is not None:
        options |= {"first_epsilon": settings.epsilon, "last_epsilon": settings.epsilon}
    if request.kind == "random":
        options |= {"alpha": 0, "alpha_down": 0, "first_epsilon": 1, "last_epsilon": 1}
    return options | {"seed": request.seed}


def _validate_request(request: LearnerRequest) -> None:
    kind, space, settings = request.kind, request.space, request.settings
    get_entry("learner", kind, LEARNERS)
    if kind in TEAM_LEARNERS and kind != settings.learner:
        raise InputError(f"{kind} is a learner for the whole team. Give it as `learner`.")
    has_bandits = BANDIT_NAMES & {settings.learner, *settings.learners.values()}
    if settings.learner_options and not has_bandits:
        raise InputError("learner_options is for bandits. Set alpha, gamma or epsilon directly.")
    if space.continuous and kind in BANDIT_NAMES:
        raise InputError(f"{kind} needs discrete choices. Set configurations=grid.")
    if space.relative and kind == "coordinated":
        raise InputError("coordinated plans whole configurations. Set actions=absolute.")


def make_learner(request: LearnerRequest) -> Learner:
    """Return the learner that `request.kind` names."""
    _validate_request(request)
    kind, space = request.kind, request.space
    if space.continuous and kind == "static":
        return _ConstantLearner(request.initial_configuration)
    if space.continuous and kind == "coordinated":
        return GridLearner(space, request.initial_configuration, request.seed)
    if space.continuous:
        return TileLearner(space.shape, **_get_q_options(request))
    state_count = space.size if space.relative else 1
    if kind in BANDIT_NAMES:
        options: dict[str, Any] = {"seed": request.seed, "states": state_count}
        if request.get_reward_range:
            options["reward_range"] = request.get_reward_range()
        return make_bandit(kind, space.action_count, **options | request.settings.learner_options)
    if kind in ("static", "coordinated"):
        action = space.action_count // 2 if space.relative else request.initial_configuration
        return make_planned_learner(space.action_count, action, state_count, request.seed)
    return QLearner(space.action_count, state_count, **_get_q_options(request))


@dataclass(frozen=True)
class SystemHooks:
    """What a simulation can tell its controller. An external system needs none of it.

    Attributes:
        settings: Validated settings, which replace the controller's keywords.
        make_learner: Creates each agent's learner.
        get_positions: Returns the agents' positions, so that the nearest are analysed first.
        get_known_edges: Returns the edges for `apriori`, when the first step begins.
        is_overridden: Tells, by agent index, whether the system alters the learner's actions.
        initial_configuration: The configuration that all agents start in, if it is not random.
        default_budget: The number of sources that each of more than 25 agents analyses per round.
    """

    settings: Settings | None = None
    make_learner: Callable[[LearnerRequest], Learner] = make_learner
    get_positions: Callable[[], NDArray[np.float64] | None] | None = None
    get_known_edges: Callable[[], Iterable[Any]] | None = None
    is_overridden: Callable[[int], bool] | None = None
    initial_configuration: int | None = None
    default_budget: int | None = None
