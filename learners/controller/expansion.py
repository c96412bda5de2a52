"""Expand and merge learners' states from a detected graph (Rudolph et al., section 6.1)."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from influence.errors import InputError
from influence.graph import InfluenceGraph
from influence.log import Name
from learners.space import Space

MISSES_TO_MERGE = 2


class ObservedComponent(NamedTuple):
    """Another agent's component in a learner's state."""

    source: Name
    component: str


class StateSpaceChange(NamedTuple):
    """One expansion or merge of the target's state."""

    kind: str  # "expand" or "merge"
    source: Name
    component: str
    target: Name


class StateSpaces:
    """Which components each learner observes. It chooses after them, so this graph is acyclic.

    A state index starts with the learner's own digits, followed by one per observed component.

    Args:
        learners: Each acting agent's learner. The mapping is not copied.
        spaces: Each agent's space. The mapping is not copied.
        max_states: The maximum number of rows in a table.
    """

    def __init__(
        self, learners: Mapping[Name, Any], spaces: Mapping[Name, Space], max_states: int
    ) -> None:
        self.learners, self.spaces, self.max_states = learners, spaces, max_states
        self.observed: dict[Name, list[ObservedComponent]] = {name: [] for name in spaces}
        self.miss_counts: Counter[tuple[Name, Name]] = Counter()

    def count_levels(self, source: Name, component: str) -> int:
        """Return the factor by which this component multiplies a table."""
        space = self.spaces[source]
        return space.shape[space.names.index(component)] + space.continuous

    def get_rejection_reason(self, source: Name, component: str, target: Name) -> str | None:
        """Return why the target cannot observe this component, or None if it can."""
        if target not in self.learners or not self.learners[target].is_expandable:
            return "its learner has no table to expand"
        if (source, component) in self.observed[target]:
            return "its state already contains that component"
        if self.spaces[source].continuous != self.spaces[target].continuous:
            return "one space is continuous and the other is discrete"
        level_count = self.count_levels(source, component)
        if level_count < 2:
            return "that component never changes"
        if len(self.learners[target].table) * level_count > self.max_states:
            return f"its table would exceed max_states ({self.max_states})"
        if self._depends_on(source, target):
            return "they would wait for each other"
        return None

    def expand_state(self, source: Name, component: str, target: Name) -> StateSpaceChange:
        """Add the source's component to the target's state."""
        if reason := self.get_rejection_reason(source, component, target):
            raise InputError(f"{target} cannot observe {component} of {source}: {reason}.")
        self.learners[target].expand(self.count_levels(source, component))
        self.observed[target].append(ObservedComponent(source, component))
        return StateSpaceChange("expand", source, component, target)

    def merge_state(self, source: Name, component: str, target: Name) -> StateSpaceChange:
        """Remove the source's component from the target's state, by averaging."""
        observed = self.observed[target]
        if (source, component) not in observed:
            raise InputError(f"{target} does not observe {component} of {source}. Expand it first.")
        position = observed.index(ObservedComponent(source, component))
        stride = math.prod(self.count_levels(*later) for later in observed[position + 1 :])
        self.learners[target].merge(self.count_levels(source, component), stride)
        del observed[position]
        return StateSpaceChange("merge", source, component, target)

    def restore_components(self, target: Name, components: Iterable[Sequence[Any]]) -> None:
        """Repeat a saved state's expansions, which were validated when they were made."""
        for source, component in components:
            self.learners[target].expand(self.count_levels(source, component))
            self.observed[target].append(ObservedComponent(source, component))

    def merge_source(self, source: Name, target: Name) -> list[StateSpaceChange]:
        """Remove all of the source's components from the target's state."""
        self.miss_counts.pop((source, target), None)
        components = [component for name, component in self.observed[target] if name == source]
        return [self.merge_state(source, component, target) for component in components]

    def apply_graph(
        self, graph: InfluenceGraph, is_informative: Callable[[Name, Name], bool]
    ) -> list[StateSpaceChange]:
        """Merge the sources that lost their support, then expand each target's best candidate.

        Args:
            graph: The result of one round of detection.
            is_informative: Whether the round tested a source and a target, and both varied enough
                for an influence to show. Only then does a missing edge count against the source.

        Returns:
            The changes that were made.
        """
        changes = []
        detected_pairs = graph.pairs()
        undecided_pairs = {(record.source, record.target) for record in graph.undecided}
        for target, observed in self.observed.items():
            for source in dict.fromkeys(source for source, _ in observed):
                patterns = {(source, target), (source, None), (None, target), (None, None)}
                if (source, target) in detected_pairs:
                    self.miss_counts.pop((source, target), None)
                elif is_informative(source, target) and not patterns & undecided_pairs:
                    self.miss_counts[source, target] += 1
                if self.miss_counts[source, target] >= MISSES_TO_MERGE:
                    changes += self.merge_source(source, target)
        agent_indices = {name: index for index, name in enumerate(graph.agents)}
        expanded_targets = set()
        for edge in sorted(graph.edges, key=lambda edge: agent_indices[edge.target]):
            candidate = edge.source, edge.component, edge.target
            if edge.target not in expanded_targets and not self.get_rejection_reason(*candidate):
                expanded_targets.add(edge.target)
                changes.append(self.expand_state(*candidate))
        return changes

    def sort_agents(self, names: Sequence[Name]) -> list[Name]:
        """Return `names` in an order in which each agent follows the sources that it observes."""
        sources = {name: [source for source, _ in self.observed[name]] for name in names}
        return [name for name in TopologicalSorter(sources).static_order() if name in sources]

    def _depends_on(self, agent: Name, other: Name) -> bool:
        visited, stack = {agent}, [agent]
        while stack:
            sources = {source for source, _ in self.observed[stack.pop()]} - visited
            visited |= sources
            stack += sources
        return other in visited
