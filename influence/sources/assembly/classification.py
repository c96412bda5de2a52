"""Decide from the data which undeclared columns are choices, and which are results of the step.

A result that is read as a choice hides the influences that pass through it, because a reward is
adjusted for the agent's own configuration. The column's name only breaks ties.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import permutations

import numpy as np

from influence.checks import drop_repeated_rows
from influence.checks.correlation import PairMask
from influence.checks.idle import encode_idle_steps
from influence.log import AgentLog, Component, Log, Name
from influence.sources.assembly.dependence import (
    FieldFeatures,
    find_joint_dependence,
    find_lagged_dependence,
    find_same_step_dependence,
    find_weak_dependence,
)
from influence.sources.assembly.rewards import find_reward_identities
from influence.sources.parsing.components import is_varying

POSSIBLE_CHOICE = "possibly a result: tested as a source, but not held fixed for its agent"
RESULT = "ignored: a result of the step, since it depends on other agents"
BOOKKEEPING = "ignored: computed from the rewards"
SHIFTED_COPY = "ignored: another column, shifted by one step"
LAGGED_STATE = "state, logged after the step: each row's value counts for the next row"

MAX_ROWS = 10_000
MAX_SERIES = 400  # agents times fields, which bounds the quadratic cost
MIN_SAMPLED_AGENTS = 6
MIN_ROWS = 30
MIN_ASYMMETRY = 2.0  # the factor by which one of two dependent fields must be more like a result
MIN_WEAK_ASYMMETRY = 4.0


@dataclass(frozen=True)
class Hints:
    """Names of fields whose role the user did not declare."""

    components: Collection[str]  # all undeclared components
    result_like: Collection[str]  # those among them whose name suggests a result
    states: Collection[str]


def classify_columns(log: Log, hints: Hints) -> tuple[Log, dict[str, str]]:
    """Return `log` with results moved out of the configurations, and each moved field's role."""
    fields = list(dict.fromkeys(column.name for agent in log.agents for column in agent.components))
    states = list(dict.fromkeys(column.name for agent in log.agents for column in agent.state))
    if not (states or (len(fields) > 1 and hints.components)):
        return log, {}
    agent_count = max(MIN_SAMPLED_AGENTS, MAX_SERIES // (len(fields) + len(states)))
    sample = replace(log, agents=log.agents[:agent_count]).rows(slice(MAX_ROWS))
    classifier = _Classifier(sample, fields, hints)
    if len(classifier.log) >= MIN_ROWS:
        classifier.find_results()
        classifier.find_late_states(states)
    roles = classifier.assign_remaining_roles()
    has_previous = log.get_segment_offsets() > 0
    agents = tuple(_apply_roles(agent, roles, has_previous) for agent in log.agents)
    return replace(log, agents=agents, ambiguous_pairs=classifier.ambiguous_pairs), roles


class _Classifier:
    """Collects the role of each field that is not a plain component or state."""

    def __init__(self, log: Log, fields: list[str], hints: Hints) -> None:
        self.log, self.fields, self.hints = log, fields, hints
        self.roles: dict[str, str] = {}
        self.ambiguous_pairs: dict[tuple[Name, Name], str] = {}
        self.declared = [field for field in fields if field not in hints.components]
        self.derived = find_reward_identities(log, hints.components)
        self.copies = set(self._iter_shifted_copies())
        self.log = log = drop_repeated_rows(log)  # repeats would inflate the z-scores
        self.suspects = {*hints.result_like, *self.derived, *self.copies}
        self.roles |= dict.fromkeys(self.copies, SHIFTED_COPY)
        self.roles |= {field: BOOKKEEPING for field, recurs in self.derived.items() if recurs}
        self.others = ~np.eye(len(log.agents), dtype=bool)
        binned = encode_idle_steps(replace(log, agents=tuple(map(_bin_components, log.agents))))
        self.get_features = cache(
            lambda field: FieldFeatures.from_log(log, _get_columns(binned, field))
        )
        self.find_dependence = cache(
            lambda source, target: find_same_step_dependence(
                self.get_features(source), self.get_features(target)
            )
        )

    def _iter_shifted_copies(self) -> Iterator[str]:
        """Yield the undeclared fields that equal a better-established one in an adjacent row."""
        agent = self.log.agents[0]
        rows = np.flatnonzero(self.log.get_segment_offsets()[:500] > 0)
        series = {
            column.name: column.to_numbers()
            for column in agent.components + agent.state
            if len(rows) >= MIN_ROWS and np.sum(np.abs(np.diff(column.to_numbers()[rows])) > 0) > 20
        }
        for earlier, later in permutations(series, 2):
            if np.array_equal(series[earlier][rows - 1], series[later][rows], equal_nan=True):
                # Of two equally plausible fields, the one that lags is the copy.
                copy = max(later, earlier, key=self._get_name_rank)
                if copy in self.hints.components:
                    yield copy

    def _get_name_rank(self, field: str) -> int:
        return (field in self.hints.components) + (field in self.hints.result_like)

    def _get_rank(self, field: str) -> tuple[bool, bool, bool]:
        """Return a sort key that is lower for a field that is more likely a choice."""
        return field in self.hints.components, field in self.suspects, self._is_coupled(field)

    def _is_coupled(self, field: str) -> bool:
        return bool(np.any(self.find_dependence(field, field) & self.others))

    def _is_continuous(self, field: str) -> bool:
        return any(column.levels is None for column in filter(None, _get_columns(self.log, field)))

    def _get_result_score(self, field: str, agents: PairMask) -> float:
        """Return a score that grows with the number of values and the link to the own reward."""
        columns = filter(None, _get_columns(self.log, field))
        level_count = max(
            (min(len(column.levels or ()) or 20, 20) for column in columns), default=1
        )
        return float(
            level_count * (self.get_features(field).explained_variance[agents].mean() + 0.02)
        )

    def find_results(self) -> None:
        """Test each undeclared field against the fields that are more likely choices."""
        if len(self.fields) < 2 or not self.hints.components:
            return
        ordered = sorted(
            (field for field in self.fields if field not in self.roles), key=self._get_rank
        )
        for field in reversed(ordered):
            for source in ordered if field in self.hints.components else ():
                if source == field or self.roles.get(source) in (RESULT, BOOKKEEPING):
                    continue
                if self._get_rank(source) > self._get_rank(field):
                    break
                if self._is_result_of(source, field):
                    is_proven = field in self.derived and self.declared
                    self.roles[field] = BOOKKEEPING if is_proven else RESULT
                    break
                if source not in self.roles and self._is_possible_result_of(source, field):
                    self.roles[field] = POSSIBLE_CHOICE

    def _is_result_of(self, source: str, field: str) -> bool:
        is_suspect, is_declared = field in self.suspects, source in self.declared
        affects_reward = self.get_features(field).projection.any()
        if self._is_coupled(field):
            is_measurement = self._is_continuous(field) and (
                is_declared or not self._is_continuous(source)
            )
            is_effect = is_measurement or (is_declared and affects_reward)
            if is_suspect or (is_effect and not self._is_coupled(source)):
                return True
        # A common cause can link two choices. A column unrelated to the reward hides nothing.
        if not (is_suspect or (affects_reward and (is_declared or not self._is_coupled(source)))):
            return False
        pairs = self.find_dependence(source, field) & self.others
        if not pairs.any():
            features = self.get_features(source), self.get_features(field)
            return bool(np.any(find_joint_dependence(*features) & self.others))
        if self._get_rank(source) < self._get_rank(field):
            return True
        # Dependence within a step is symmetric, so the direction needs other evidence.
        ratio = self._get_result_score(field, pairs.any(axis=0)) / self._get_result_score(
            source, pairs.any(axis=1)
        )
        if 1 / MIN_ASYMMETRY < ratio < MIN_ASYMMETRY:
            self._add_ambiguous_pairs(
                pairs,
                f"its {source} goes with the target's {field}, and either may be a result of the "
                "other. Name the choices with --config",
            )
        return ratio >= MIN_ASYMMETRY

    def _is_possible_result_of(self, source: str, field: str) -> bool:
        features = self.get_features(source), self.get_features(field)
        pairs = find_lagged_dependence(*features)
        # Weak evidence suffices only if `field` is much more like a result than `source` is.
        agents = np.ones(len(self.log.agents), dtype=bool)
        field_score, source_score = (
            self._get_result_score(name, agents) for name in (field, source)
        )
        if field_score >= MIN_WEAK_ASYMMETRY * source_score and not self._is_coupled(source):
            pairs |= find_weak_dependence(*features)
        return bool(np.any(pairs & self.others))

    def find_late_states(self, states: list[str]) -> None:
        """Find state that depends on other agents' choices of the same step."""
        choices = [field for field in self.fields if field not in {*self.roles, *self.suspects}]
        for state in states:
            features = self.get_features(state)
            for source in choices if features.projection.any() else ():
                pairs = self.find_dependence(source, state) | find_joint_dependence(
                    self.get_features(source), features
                )
                pairs &= self.others
                # The source may react to its own state, which may resemble the target's.
                for observed in states if pairs.any() else ():
                    reacts = self.find_dependence(source, observed).diagonal()
                    pairs &= ~(reacts[:, None] & self.find_dependence(observed, state))
                if pairs.any() and state in self.hints.states:
                    self.roles[state] = LAGGED_STATE
                else:
                    self._add_ambiguous_pairs(
                        pairs,
                        f"its {source} goes with the target's state {state}. If that is logged "
                        "after the step, it hides this influence: name it with --ignore",
                    )

    def _add_ambiguous_pairs(self, pairs: PairMask, reason: str) -> None:
        names = self.log.names
        for source, target in np.argwhere(pairs):
            self.ambiguous_pairs[names[source], names[target]] = reason

    def assign_remaining_roles(self) -> dict[str, str]:
        """Return all roles. At least one field remains a component."""
        roles = {field: POSSIBLE_CHOICE for field in self.fields if field in self.suspects}
        roles |= self.roles
        for fallback_role in (POSSIBLE_CHOICE, BOOKKEEPING):
            if all(field in roles for field in self.fields):
                roles = {field: role for field, role in roles.items() if role != fallback_role}
        return roles


def _get_columns(log: Log, field: str) -> list[Component | None]:
    return [
        next((column for column in agent.components + agent.state if column.name == field), None)
        for agent in log.agents
    ]


def _bin_components(agent: AgentLog) -> AgentLog:
    """Make the components discrete, so that an idle step can be one more level of each."""
    binned = []
    for column in agent.components:
        codes = column.to_codes()
        binned.append(replace(column, values=codes, levels=tuple(range(codes.max() + 1))))
    return replace(agent, components=tuple(binned))


def _apply_roles(agent: AgentLog, roles: dict[str, str], has_previous: PairMask) -> AgentLog:
    def select_components(role: str | None) -> tuple[Component, ...]:
        return tuple(column for column in agent.components if roles.get(column.name) == role)

    def shift_state(column: Component) -> Component:
        missing = np.nan if column.levels is None else -1
        return replace(column, values=np.where(has_previous, np.roll(column.values, 1), missing))

    return replace(
        agent,
        components=select_components(None),
        possible_choices=select_components(POSSIBLE_CHOICE),
        results=tuple(filter(is_varying, select_components(RESULT))),
        state=tuple(
            shift_state(column) if roles.get(column.name) == LAGGED_STATE else column
            for column in agent.state
        ),
    )
