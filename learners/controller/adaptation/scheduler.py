"""Detection during a run: which pairs each round analyses, and what is sent for it."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

import influence
from influence.effects import attach_log
from influence.errors import InputError
from influence.graph import InfluenceGraph
from influence.log import AgentLog, Choices, Component, Log, Name
from learners.controller.pool import AgentPool

type Pairs = set[tuple[Name, Name]]

MAX_AGENTS_WITHOUT_BUDGET = 25
_REWARD_SUFFIX = "\0reward"


class DetectionScheduler:
    """Under a budget, an agent analyses the others in sequence (Rudolph et al., section 7.1).

    A quarter of the budget advances through the sequence in each round. The rest stays with the
    detected sources and, in nearest-first order, with the nearest agents.
    """

    def __init__(self, pool: AgentPool) -> None:
        self.pool, settings = pool, pool.settings
        self.round_count = 0
        self.detected_pairs: Pairs = set()
        # By (source, component, target): the step count at the first round that detected it.
        self.detection_steps: dict[tuple[Name, str, Name], int] = {}
        self.options: dict[str, Any] = {
            "detector": settings.detector,
            "measure": settings.measure,
            "max_lag": settings.max_lag,
        } | settings.detector_options
        if settings.detector or settings.measure or settings.detector_options:
            self._validate_options()

    def _validate_options(self) -> None:
        """Run the detector on a tiny log, so that an invalid option fails before the first step."""
        for key in self.options.keys() & {"pairs", "seed"}:
            raise InputError(f"The run sets the detector's {key}. Remove that option.")
        components = (Component("x", np.arange(2), levels=(0, 1)),)
        is_continuous = any(space.continuous for space in self.pool.spaces.values())
        choices = None if is_continuous else Choices.from_table(np.full((2, 2), 0.5))
        agents = tuple(AgentLog(name, components, np.zeros(2), choices=choices) for name in "ab")
        influence.detect(Log(agents, np.arange(2)), **self.options)

    @property
    def budget(self) -> int:
        """The number of sources that a target analyses per round."""
        agent_count = len(self.pool.names)
        default = (
            self.pool.hooks.default_budget if agent_count > MAX_AGENTS_WITHOUT_BUDGET else None
        )
        return min(agent_count - 1, self.pool.settings.budget or default or agent_count)

    def list_sequences(self, length: int) -> NDArray[np.intp]:
        """Return, for each agent, the first `length` others in the order of analysis."""
        settings, get_positions = self.pool.settings, self.pool.hooks.get_positions
        count, positions = len(self.pool.names), get_positions() if get_positions else None
        length = min(length, count - 1)
        if settings.order == "random" or positions is None:
            rng = np.random.default_rng(settings.make_seed("order"))
            return (np.arange(count)[:, None] + 1 + rng.permutation(count - 1)[:length]) % count
        from scipy.spatial import KDTree

        nearest = KDTree(positions).query(positions, k=[*range(1, length + 2)])[1]
        is_self = nearest == np.arange(count)[:, None]
        return np.take_along_axis(nearest, is_self.argsort(kind="stable"), axis=1)[:, :length]

    def get_next_pairs(self) -> Pairs:
        """Return the (source, target) pairs of the next round."""
        names, present, budget = self.pool.names, self.pool.agent_states["present"], self.budget
        is_source = present & [name in self.pool.learners for name in names]
        rotating_count = max(1, budget // 4)
        fixed_count = budget - rotating_count if self.pool.settings.order == "nearest" else 0
        offset = self.round_count * (budget - fixed_count)
        detected: dict[Name, list[Name]] = {name: [] for name in names}
        for source, target in self.list_detected_pairs():
            detected[target].append(source)
        pairs: Pairs = set()
        for index, sequence in enumerate(self.list_sequences(offset + 2 * budget)):
            others = [names[other] for other in sequence[is_source[sequence]]]
            rotating, target = others[fixed_count:], names[index]
            start = offset % max(1, len(rotating))
            fixed = [*dict.fromkeys(detected[target] + others[:fixed_count])]
            candidates = fixed[: budget - rotating_count] + rotating[start:] + rotating[:start]
            sources = [*dict.fromkeys(candidates + others)][:budget]
            pairs.update((source, target) for source in sources if present[index])
        return pairs

    def list_detected_pairs(self) -> list[tuple[Name, Name]]:
        """Return `detected_pairs` in a reproducible order."""
        return sorted(self.detected_pairs, key=lambda pair: (str(pair[0]), str(pair[1])))

    def run_round(self, log: Log, pairs: Pairs) -> InfluenceGraph:
        """Detect among `pairs`, store the result, and advance in the sequence."""
        graph = self._detect_graph(log, pairs)
        self.detected_pairs = (self.detected_pairs - pairs) | graph.pairs()
        for edge in graph.edges:
            key = edge.source, edge.component, edge.target
            self.detection_steps.setdefault(key, self.pool.history.step_count)
        self.round_count += 1
        return graph

    def detect_current_graph(self) -> InfluenceGraph:
        """Detect among the next round's pairs, without advancing in the sequence."""
        settings = self.pool.settings
        options: dict[str, Any] = {}
        is_lag_given = "max_lag" in {*settings.model_fields_set, *settings.detector_options}
        if self.pool.hooks.settings is None and not is_lag_given:
            options["max_lag"] = None  # the delays of an external system are unknown
        return self._detect_graph(self.get_informative_log(), self.get_next_pairs(), **options)

    def get_informative_log(self) -> Log:
        """Return the most exploratory steps since the last change; others repeat one action."""
        history = self.pool.history
        start = max(self.pool.last_change_step, history.oldest_step)
        epsilon = history.get_entries(start)["epsilon"].mean(axis=1)
        rows = np.argsort(-epsilon, kind="stable")[: self.pool.settings.final_window]
        rows = np.sort(rows[epsilon[rows] >= epsilon.max(initial=0) / 4])
        return self.pool.get_log(start + rows)

    def _detect_graph(self, log: Log, pairs: Pairs, **overrides: Any) -> InfluenceGraph:
        settings = self.pool.settings
        seed = int(settings.make_seed("detection", self.round_count).generate_state(1)[0])
        options: dict[str, Any] = self.options | overrides | {"seed": seed}
        if settings.send == "configuration":
            return influence.detect(log, pairs=pairs, **options)
        if (options["detector"] or options["measure"] or "calibrated") == "calibrated":
            options["interactions"] = False  # no source knows another's configuration
        sent_pairs = {(source, f"{target}{_REWARD_SUFFIX}") for source, target in pairs}
        graph = influence.detect(_separate_rewards(log), pairs=sent_pairs, **options)
        return attach_log(_restore_names(graph, log), log, pairs)

    def count_values_sent(self) -> dict[str, int]:
        """Return the values that detection costs per agent and step, for each value of `send`."""
        axis_count = max(len(space.axes) for space in self.pool.spaces.values())
        return {"configuration": self.budget * axis_count, "reward": self.budget}


def _separate_rewards(log: Log) -> Log:
    """Return the log as a source sees it if it receives rewards but no configurations."""
    rewards = (AgentLog(f"{agent.name}{_REWARD_SUFFIX}", (), agent.reward) for agent in log.agents)
    return replace(log, agents=(*log.agents, *rewards))


def _restore_names(graph: InfluenceGraph, log: Log) -> InfluenceGraph:
    names: dict[Any, Name] = {f"{name}{_REWARD_SUFFIX}": name for name in log.names}

    def rename_record(record: Any) -> Any:
        source, target = (names.get(name, name) for name in (record.source, record.target))
        return replace(record, source=source, target=target)

    return replace(
        graph,
        agents=log.names,
        edges=tuple(map(rename_record, graph.edges)),
        undecided=tuple(map(rename_record, graph.undecided)),
        interactions=tuple(
            replace(entry, target=names.get(entry.target, entry.target))
            for entry in graph.interactions
        ),
    )
