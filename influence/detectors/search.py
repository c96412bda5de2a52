"""The search parameters that every detector takes."""

from collections.abc import Collection, Iterator, Sized
from dataclasses import dataclass

from influence.errors import InputError, make_unknown_error
from influence.log import Log, Name

DEFAULT_MAX_LAG = 2
DEFAULT_MAX_DELAY = 100


@dataclass(frozen=True)
class Search:
    """Lags 0 to `max_lag`, over all ordered pairs or the given (source, target) `pairs`.

    The calibrated detector also scans for delayed effects, up to `max_delay` if that is larger.
    """

    max_lag: int = DEFAULT_MAX_LAG
    alpha: float = 0.05
    pairs: Collection[tuple[Name, Name]] | None = None
    seed: int = 0
    max_delay: int = 0

    def __post_init__(self) -> None:
        if self.max_lag < 0:
            raise InputError(f"max_lag is {self.max_lag}. Give 0 or more.")
        if not 0 < self.alpha < 1:
            raise InputError(f"alpha is {self.alpha}. Give a value between 0 and 1.")
        if isinstance(self.pairs, Iterator):  # the validation would consume it
            object.__setattr__(self, "pairs", tuple(self.pairs))
        for pair in () if self.pairs is None else self.pairs:
            if isinstance(pair, str) or not isinstance(pair, Sized) or len(pair) != 2:
                raise InputError(f"pairs holds {pair!r}. Give a list like [(source, target), ...].")

    def get_source_indices(self, log: Log) -> list[list[int]]:
        """List, for each target, the indices in `log.agents` of the sources to test."""
        agent_indices = range(len(log.agents))
        if self.pairs is None:
            return [
                [source for source in agent_indices if source != target] for target in agent_indices
            ]
        indices = {name: index for index, name in enumerate(log.names)}
        sources: list[set[int]] = [set() for _ in agent_indices]
        for source, target in self.pairs:
            for name in (source, target):
                if name not in indices:
                    raise make_unknown_error("agent", name, indices)
            sources[indices[target]].add(indices[source])
        return [sorted(source_indices - {target}) for target, source_indices in enumerate(sources)]
