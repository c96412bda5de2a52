"""The settings of `web` and `web-cluster`. The defaults of `web` are the paper's."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from learners.strict_settings import Fraction, define_setting
from scenarios.settings import Settings
from scenarios.web.simulation.traffic import MAX_RATE

MAX_SERVERS = 5000
MAX_NODES = 1000
MAX_CONFIGURATIONS = 1000


def _parse_list(value: Any) -> Any:
    """Convert command-line values such as 3 and "3,8,13" to lists."""
    if isinstance(value, str):
        return value.split(",")
    return [value] if isinstance(value, int | float) else value


ListParser = BeforeValidator(_parse_list)
Rate = Annotated[float, Field(ge=0.1, le=MAX_RATE / 2)]
ServerCount = Annotated[int, Field(ge=1, le=MAX_SERVERS)]
GroupSize = Annotated[int, Field(ge=1)]


class WebSettings(Settings):
    learner: str = define_setting("recall", "a bandit by name, or how to apply `policy`")
    policy: str = define_setting("recall", "the bandit (or q-learning) of independent and dynamic")
    pattern: str = define_setting("XXY", "lengths (X: 110 rounds, Y: 20), or as in 'A110 B20 A20'")
    loads: Annotated[tuple[Rate, ...], ListParser] = define_setting(
        (60.0, 80.0), "requests per second in contexts A, B, ...", min_length=1, max_length=26
    )
    jitter: float = define_setting(
        0.1, "the maximum relative deviation of a rate from its load", ge=0, le=0.9
    )
    rates: Path | list[float] | None = define_setting(
        None, "your own traffic: a file of rates by round"
    )
    contexts: list[str] | None = define_setting(None, "the context of each of those rounds")
    warm_up_rate: Rate | None = define_setting(None, "the rate before those rounds: the first one")
    gaps: Path | list[float] | None = define_setting(None, "or a file of seconds between requests")
    servers: Annotated[tuple[ServerCount, ...], ListParser] = define_setting(
        (3, 8, 13), "the arms; a node starts on the first", min_length=1
    )
    dimmers: Annotated[tuple[Fraction, ...], ListParser] = define_setting(
        (1.0,), "fractions of responses with optional content; arms are all pairs", min_length=1
    )
    utility_range: Annotated[tuple[float, float], ListParser] | None = define_setting(
        None, "the utilities that map to rewards 0 and 1: 140 and 300, or to suit the traffic"
    )
    cleaning: bool = define_setting(True, "clear a backlog before the learner acts again")
    cold_reward: bool = define_setting(
        False, "teach bandits the cold start's reward, as the paper did"
    )

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.rates is not None and self.gaps is not None:
            raise ValueError("Both rates and gaps are given. Give one of them.")
        if (self.contexts or self.warm_up_rate) and self.rates is None:
            raise ValueError("contexts and warm_up_rate require `rates`. Set it too.")
        for name, levels in (("servers", self.servers), ("dimmers", self.dimmers)):
            if len(set(levels)) < len(levels):
                raise ValueError(f"{name} repeats a value. Give each once.")
        if len(self.servers) * len(self.dimmers) > MAX_CONFIGURATIONS:
            raise ValueError(
                f"servers and dimmers make over {MAX_CONFIGURATIONS} arms. Give fewer."
            )
        if self.utility_range and self.utility_range[0] >= self.utility_range[1]:
            raise ValueError("utility_range is empty. Give the lower utility first.")
        return self


class ClusterSettings(WebSettings):
    learner: str = define_setting("dynamic", "a bandit by name, or how to apply `policy`")
    pattern: str = define_setting(
        "XXY" * 16, "lengths (X: 110 rounds, Y: 20), or as in 'A110 B20 A20'"
    )
    nodes: int = define_setting(12, "web nodes, in random groups of 2 to 4", ge=2, le=MAX_NODES)
    groups: Annotated[tuple[GroupSize, ...], ListParser] | None = define_setting(
        None, "or the sizes of the groups, which set the number of nodes", min_length=1
    )
    latency: float = define_setting(0.03, "seconds that a fully loaded back end adds", ge=0, le=10)

    @model_validator(mode="after")
    def _validate_node_count(self) -> Self:
        if self.groups and sum(self.groups) > MAX_NODES:
            raise ValueError(f"groups has {sum(self.groups)} nodes. Give at most {MAX_NODES}.")
        return self
