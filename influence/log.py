"""The Log: every agent's configurations and rewards, in columns with one row per step."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from influence.errors import InputError, make_unknown_error

if TYPE_CHECKING:
    import pandas as pd

Name = str | int
Kind = Literal["ordered", "nominal", "circular"]
Rows = slice | NDArray[Any]

MAX_NUMERIC_LEVELS = 16
_BIN_COUNT = 6


@dataclass(frozen=True, eq=False)
class Component:
    """The time series of one variable of a configuration or of an observed state.

    Attributes:
        name: The variable's name.
        values: Signed indices into `levels` (-1 if missing) for a discrete component, or floats
            (NaN if missing) for a continuous one.
        kind: "ordered", "nominal" or "circular".
        levels: The possible values of a discrete component; None if it is continuous.
        bounds: The minimum and maximum, if known.
    """

    name: str
    values: NDArray[Any]
    kind: Kind = "ordered"
    levels: tuple[Any, ...] | None = None
    bounds: tuple[float, float] | None = None

    @classmethod
    def from_values(cls, name: str, values: ArrayLike, kind: Kind | None = None) -> Self:
        """Build a component from raw values.

        Args:
            name: The component's name.
            values: One value per step.
            kind: By default, text and up to 16 distinct integers are nominal, and other numbers
                are ordered.

        Returns:
            A continuous component for more than 16 distinct numbers that are not declared nominal,
            and otherwise a discrete one.
        """
        import pandas as pd

        array = np.asarray(values)
        is_numeric = array.dtype.kind in "iuf"
        for sample in (array[:1000], array):  # a prefix usually suffices to exceed the limit
            codes, levels = pd.factorize(sample, sort=True)
            if is_numeric and len(levels) > MAX_NUMERIC_LEVELS and kind != "nominal":
                return cls(name, np.asarray(array, dtype=float), kind or "ordered")
        has_fractions = is_numeric and bool(np.any(levels % 1))
        if is_numeric and not has_fractions and np.all(np.abs(levels) < 2**53):
            levels = levels.astype(np.int64)
        compact_codes = codes.astype(np.min_scalar_type(-len(levels) - 1))
        kind = kind or ("ordered" if has_fractions else "nominal")
        return cls(name, compact_codes, kind, tuple(levels.tolist()))

    @property
    def present(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.values) if self.levels is None else self.values >= 0

    def to_numbers(self) -> NDArray[np.float64]:
        """Return the values as floats, NaN if missing. Non-numeric levels map to their index."""
        if self.levels is None:
            return np.asarray(self.values, dtype=float)
        is_numeric = np.asarray(self.levels).dtype.kind in "iuf"
        level_values = self.levels if is_numeric else range(len(self.levels))
        return np.array([*level_values, np.nan])[self.values]

    def to_codes(self) -> NDArray[np.int64]:
        """Return level indices, or equal-frequency bin indices if continuous; -1 if missing."""
        present = self.present
        if self.levels is not None or not present.any():
            return np.where(present, self.values, -1).astype(np.int64)
        quantiles = np.quantile(self.values[present], np.arange(1, _BIN_COUNT) / _BIN_COUNT)
        # Adding both insertion points gives a heavily tied value a bin of its own.
        right_indices = np.searchsorted(quantiles, self.values, "right")
        return np.where(present, np.searchsorted(quantiles, self.values) + right_indices, -1)

    def rows(self, rows: Rows) -> Self:
        return replace(self, values=self.values[rows])


@dataclass(frozen=True, eq=False)
class Choices:
    """The probability of each configuration at each step, before the agent chose.

    Configurations are indexed as by `np.ravel_multi_index` over the agent's discrete components.
    This representation is compact for ε-greedy learners, and fits any other policy with ε = 1.

    Attributes:
        distributions: One row per distribution and one column per configuration.
        distribution_index: For each step, the row of `distributions` that applied.
        epsilon: For each step, the probability of sampling from that distribution.
        greedy: For each step, the configuration taken with probability `1 - epsilon`.
    """

    distributions: NDArray[np.floating[Any]]
    distribution_index: NDArray[np.integer[Any]]
    epsilon: NDArray[np.floating[Any]]
    greedy: NDArray[np.integer[Any]]

    @classmethod
    def from_table(cls, probabilities: ArrayLike) -> Self:
        """Build from probabilities with one row per step and one column per configuration."""
        distributions = np.asarray(probabilities, dtype=float)
        step_count = len(distributions)
        return cls(
            distributions,
            np.arange(step_count),
            np.ones(step_count),
            np.zeros(step_count, dtype=np.int8),
        )

    def to_table(self) -> NDArray[np.float64]:
        """Return the probabilities with one row per step and one column per configuration."""
        epsilon = self.epsilon.astype(float)
        table = self.distributions[self.distribution_index] * epsilon[:, None]
        table[np.arange(len(table)), self.greedy] += 1 - epsilon
        return table

    def rows(self, rows: Rows) -> Self:
        return type(self)(
            self.distributions, self.distribution_index[rows], self.epsilon[rows], self.greedy[rows]
        )


@dataclass(frozen=True, eq=False)
class AgentLog:
    """One agent's columns. Row t holds its configuration in step t and the reward for step t.

    Attributes:
        name: The agent's name.
        components: The variables of its configuration.
        reward: NaN where the agent was absent or received no reward.
        state: The variables that it observed before choosing.
        choices: The probability of every configuration, if known.
        explored: True at the steps whose configuration was sampled at random.
        watches: The agents whose configuration of the same step it observed before choosing, at
            any time in the log.
        chosen_probability: The probability of the chosen configuration, for logs that lack the
            full distribution in `choices`.
        possible_choices: Columns that may be choices or results. They are tested as sources, but
            the agent's reward is not adjusted for them.
        results: Columns that the data show to be results of the step. They yield no edges.
        has_all_actions: Whether every action was recorded, so that a missing configuration is a
            step without a decision, and never an idle choice or a lost value.
    """

    name: Name
    components: tuple[Component, ...]
    reward: NDArray[np.floating[Any]]
    state: tuple[Component, ...] = ()
    choices: Choices | None = None
    explored: NDArray[np.bool_] | None = None
    watches: tuple[Name, ...] = ()
    chosen_probability: NDArray[np.floating[Any]] | None = None
    possible_choices: tuple[Component, ...] = ()
    results: tuple[Component, ...] = ()
    has_all_actions: bool = False

    @property
    def has_all_probabilities(self) -> bool:
        """Whether `choices` covers every component, so that no unlogged cause can confound one."""
        return self.choices is not None and all(
            component.levels is not None for component in self.components
        )

    def rows(self, rows: Rows) -> Self:
        return replace(
            self,
            components=tuple(component.rows(rows) for component in self.components),
            reward=self.reward[rows],
            state=tuple(component.rows(rows) for component in self.state),
            choices=None if self.choices is None else self.choices.rows(rows),
            explored=None if self.explored is None else self.explored[rows],
            chosen_probability=None
            if self.chosen_probability is None
            else self.chosen_probability[rows],
            possible_choices=tuple(component.rows(rows) for component in self.possible_choices),
            results=tuple(component.rows(rows) for component in self.results),
        )

    def get_probabilities(self, lag: int = 0) -> NDArray[np.float64] | None:
        """Return, per step, the logged probability of the configuration taken `lag` steps earlier.

        Args:
            lag: The number of rows to look back. The first `lag` results are meaningless.

        Returns:
            The probabilities, or None unless `choices` covers all components.
        """
        shape = [len(component.levels or ()) for component in self.components]
        choices = self.choices
        if choices is None or not shape or np.prod(shape) != choices.distributions.shape[1]:
            return None
        codes = [np.roll(component.values, lag) for component in self.components]
        index = np.ravel_multi_index(codes, shape, mode="clip")
        epsilon = choices.epsilon.astype(float)
        sampled = choices.distributions[choices.distribution_index, index]
        return epsilon * sampled + (1 - epsilon) * (choices.greedy == index)


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """The columns of all agents over shared rows, in time order.

    Attributes:
        agents: One `AgentLog` per agent. `log[name]` looks one up.
        step: Each row's integer step. A difference other than 1 is a gap.
        episode: Each row's episode number, if the log has episodes.
        state: The variables that all agents observed.
        columns: How each column of the source table was interpreted.
        context: Other shared variables, which may be causes or effects of the agents' choices.
        ambiguous_pairs: (source, target) pairs whose edge an uncertain column role could hide or
            reverse, each with the reason.

    Raises:
        InputError: If agent names are not unique, or an agent's column has the wrong length.
    """

    agents: tuple[AgentLog, ...]
    step: NDArray[np.integer[Any]]
    episode: NDArray[np.integer[Any]] | None = None
    state: tuple[Component, ...] = ()
    columns: dict[str, str] = field(default_factory=dict)
    context: tuple[Component, ...] = ()
    ambiguous_pairs: dict[tuple[Name, Name], str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(set(self.names)) < len(self.agents):
            raise InputError("Two agents in the log have the same name. Use unique names.")
        for agent in self.agents:
            columns = [
                agent.reward,
                *(component.values for component in agent.components + agent.state),
            ]
            if any(len(column) != len(self) for column in columns):
                raise InputError(
                    f"Agent {agent.name!r} has a column without {len(self)} rows. "
                    "Give one row per step, and mark absent steps as missing."
                )

    def __repr__(self) -> str:
        episodes = "" if self.episode is None else f" in {len(np.unique(self.episode))} episodes"
        lines = [f"  {column}: {role}" for column, role in list(self.columns.items())[:30]]
        return "\n".join([f"Log of {len(self.agents)} agents, {len(self)} steps{episodes}", *lines])

    def __len__(self) -> int:
        return len(self.step)

    def __getitem__(self, name: Name) -> AgentLog:
        for agent in self.agents:
            if agent.name == name:
                return agent
        raise make_unknown_error("agent", name, self.names)

    @property
    def names(self) -> tuple[Name, ...]:
        return tuple(agent.name for agent in self.agents)

    def get_segment_offsets(self) -> NDArray[np.int64]:
        """Count the rows since the last episode start or gap. Lag k needs an offset >= k."""
        is_start = np.ones(len(self), dtype=bool)
        is_start[1:] = np.diff(self.step) != 1
        if self.episode is not None:
            is_start[1:] |= np.diff(self.episode) != 0
        row_indices = np.arange(len(self))
        return row_indices - np.maximum.accumulate(np.where(is_start, row_indices, 0))

    def rows(self, rows: Rows) -> Self:
        """Select rows of the log.

        Args:
            rows: A slice, an index array or a Boolean mask.

        Returns:
            A log in which the dropped rows are gaps.
        """
        return replace(
            self,
            agents=tuple(agent.rows(rows) for agent in self.agents),
            step=self.step[rows],
            episode=None if self.episode is None else self.episode[rows],
            state=tuple(component.rows(rows) for component in self.state),
            context=tuple(component.rows(rows) for component in self.context),
        )

    def to_frame(self) -> pd.DataFrame:
        """Convert to a long table, which `read_log` reads back to the same Log.

        Kinds, levels and bounds are stored in `attrs`, which Parquet preserves and CSV drops.

        Returns:
            A DataFrame with one row per step and agent.

        Raises:
            InputError: If a component's name collides with another column's, such as `step`.
        """
        from influence.sources.assembly.writing import to_frame

        return to_frame(self)
