"""`web`: one node learns how many servers to run, while its load shifts between contexts.

With the paper's loads, 3 servers are best in context A. In B they are overloaded, and 8 are best. A
single node has no true edges. The difficulty is to converge again when A returns.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from influence.graph import Edge
from learners.bandits import BANDITS, get_hyperparameters, make_bandit
from learners.base import Learner
from learners.controller.arrays import ControllerArrays
from learners.controller.factory import LearnerRequest
from scenarios.core.agent import ScenarioAgent
from scenarios.core.model import ScenarioModel
from scenarios.settings import read_settings
from scenarios.web import results
from scenarios.web.agent import WebNode
from scenarios.web.building import build_space, build_traffic, build_world
from scenarios.web.loop import run_web_steps
from scenarios.web.settings import WebSettings
from scenarios.web.simulation.trials import estimate_mean_rewards, train_experts
from scenarios.web.simulation.world import advance_nodes, begin_round
from scenarios.web.traces import read_inputs

if TYPE_CHECKING:
    import pandas as pd

POLICY_LEARNERS = ("independent", "apriori", "dynamic")
# Takes a fraction of a second, so that progress is reported and Ctrl-C is handled promptly.
REQUESTS_PER_CHUNK = 20_000_000

AgentClasses = Mapping[str, type[ScenarioAgent]] | None


class NodesModel(ScenarioModel):
    """Web nodes with shared context shifts. `groups` has the back end of each node."""

    picture_kind = "web"
    initial_configuration = 0
    settings: WebSettings
    recall_defaults: ClassVar[dict[str, Any]] = {}

    def __init__(
        self, name: str, settings: WebSettings, groups: NDArray[np.int64], agents: AgentClasses
    ) -> None:
        self._inputs = read_inputs(settings)
        self.traffic = build_traffic(
            settings, self._inputs, len(groups), settings.make_seed("traffic")
        )
        self.world = build_world(settings, self.traffic, groups, settings.make_seed("servers"))
        if "steps" not in settings.model_fields_set:
            settings = settings.model_copy(update={"steps": len(self.traffic.rounds)})
        names = [f"node{number}" for number in range(1, len(groups) + 1)]
        super().__init__(name, settings, names, build_space(settings), WebNode, agents)
        self.evaluator.interval = 1 + REQUESTS_PER_CHUNK // (
            len(names) * (len(self.world.arrival_buffer) + 1000)
        )

    def make_learner(self, request: LearnerRequest) -> Learner:
        """Create a bandit, unless another learner or the policy "q-learning" is requested."""
        settings, kind, index = self.settings, request.kind, request.agent_index
        policy = settings.policy if kind in POLICY_LEARNERS else kind
        if kind not in (*POLICY_LEARNERS, *BANDITS) or policy == "q-learning":
            return super().make_learner(request)
        policy_options = get_hyperparameters(policy)
        options = dict(self.recall_defaults) if policy == "recall" else {}
        if "epsilon" in policy_options and settings.epsilon is not None:
            options["epsilon"] = settings.epsilon
        if kind == settings.learner or settings.learner not in (*POLICY_LEARNERS, *BANDITS):
            options |= settings.learner_options
        if "experts" in policy_options and str(options.get("experts", "trained")) == "trained":
            options["experts"] = train_experts(
                self.world, self.settings.make_seed("experts", index)
            )
        options.setdefault("seed", request.seed)
        return make_bandit(policy, self.space.action_count, **options)

    def prepare_step(self) -> None:
        begin_round(self.world, self.seats, self.step_index)

    def advance_world(self) -> None:
        advance_nodes(self.world, self.seats, self.step_index)

    def true_edges(self) -> list[Edge]:
        return []

    def world_arrays(self) -> dict[str, NDArray[Any]]:
        mutable_fields = ("nodes", "back_ends", "servers", "queues", "response_times")
        return {name: getattr(self.world, name) for name in mutable_fields}

    def inputs(self) -> dict[str, NDArray[Any]]:
        return self._inputs

    def can_compile(self) -> bool:
        # The loop does not validate rewards, which lie in [0, 1].
        ranges = (agent.learner.get_reward_range() or (0, 1) for agent in self.all_agents)
        accepts_rewards = all(low <= 0 and high >= 1 for low, high in ranges)
        return accepts_rewards and self.controller.get_kernel_family() == "bandit"

    def run_compiled(self, arrays: ControllerArrays, start: int, stop: int) -> None:
        run_web_steps(self.world, arrays, start, stop)

    def get_record(self) -> results.WebRecord:
        """Return the data from which metrics and tables are computed."""
        entries = self.controller.history.get_entries()
        return results.WebRecord(
            self.world, self.traffic.contexts, self.space, [*self.named], entries
        )

    def history(self) -> pd.DataFrame:
        """Tabulate the rounds so far.

        Returns:
            One row per round and node, with the columns step, agent, phase, context, ramp, rate,
            servers, dimmer, response_time, reward and cleaning.
        """
        return results.build_history(self.get_record())


class WebModel(NodesModel):
    """A Mesa model of one web node.

    Args:
        name: The name of the scenario.
        agents: A custom agent class for "node1".
        **settings: Fields of `WebSettings`.

    Raises:
        InputError: A setting or a traffic file is invalid.
    """

    def __init__(self, name: str = "web", *, agents: AgentClasses = None, **settings: Any) -> None:
        implied = {"learner": "independent"} if settings.get("policy") else {}
        web_settings = read_settings(WebSettings, settings, **implied)
        super().__init__(name, web_settings, np.zeros(1, np.int64), agents)

    def estimate_mean_rewards(self) -> NDArray[np.float64]:
        """Return each arm's mean reward in each step's context; NaN in the warm-up and ramps."""
        return estimate_mean_rewards(self.world, self.settings.make_seed("trials"))[
            self.get_record().traffic_rows
        ]

    def results(self) -> dict[str, Any]:
        return results.compute_reward_metrics(
            self.get_record()
        ) | results.compute_convergence_metrics(self.get_record(), self.estimate_mean_rewards())
