"""Request arrivals, from a pattern of contexts or from a user's rates or gaps."""

import itertools
import re
import string
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from influence.compiled import kernel
from influence.errors import InputError
from scenarios.web.simulation.servers import Floats

ROUND_SECONDS = 60.0
WARM_UP_ROUNDS = 10  # initial rounds, which no metric includes
RAMP_ROUNDS = 2  # rounds between two contexts
PHASE_LENGTHS = {"X": 110, "Y": 20}
MAX_RATE = 100_000
MAX_ROUNDS = 10_000_000

ROUND = np.dtype(
    [
        ("requests", "i8"),
        ("gap_slope", "f8"),  # (last gap - first gap) / (last gap + first gap)
        ("recorded_offset", "i8"),  # the index of its first recorded arrival
        ("phase", "i8"),  # from 0; the warm-up is -1, and a ramp belongs to the phase after it
        ("context", "i8"),  # -1 if a trace has no contexts
        ("ramp", "i8"),
    ]
)


class Phase(NamedTuple):
    context: int
    rounds: int


class Traffic(NamedTuple):
    """`rounds` has a row per round and a column per node, and begins with the warm-up.

    Arrivals are evenly spaced, unless `recorded_arrivals` holds their times, in seconds from the
    start of their round.
    """

    rounds: NDArray[np.void]
    recorded_arrivals: Floats
    contexts: tuple[str, ...]


def parse_pattern(pattern: str, context_count: int) -> list[Phase]:
    """Parse "XXY" (phase lengths, cycling through the contexts) or "A110 B20 A20"."""
    normalized = re.sub(r"[\s,]", "", pattern.upper())
    if re.fullmatch("[XY]+", normalized):
        return [
            Phase(index % context_count, PHASE_LENGTHS[letter])
            for index, letter in enumerate(normalized)
        ]
    if not re.fullmatch(r"([A-Z]0*[1-9]\d{0,6})+", normalized):
        raise InputError(
            f"The pattern is {pattern!r}. Give the phases' lengths, as in XXY (X is 110 rounds, "
            "Y is 20), or contexts with their rounds, as in 'A110 B20 A20'."
        )
    matches = re.findall(r"([A-Z])(\d+)", normalized)
    for letter, _ in matches:
        if ord(letter) - ord("A") >= context_count:
            raise InputError(f"Context {letter} of the pattern has no load. Add one to `loads`.")
    return [Phase(ord(letter) - ord("A"), int(rounds)) for letter, rounds in matches]


def count_rounds(phases: Sequence[Phase]) -> int:
    return WARM_UP_ROUNDS + sum(phase.rounds for phase in phases) + RAMP_ROUNDS * (len(phases) - 1)


def scale_phases(phases: Sequence[Phase], round_count: int) -> list[Phase]:
    """Scale `phases` to a total of `round_count` rounds. Each keeps at least one round."""
    ends = np.cumsum([0, *(phase.rounds for phase in phases)])
    available_rounds = ends[-1] + round_count - count_rounds(phases)
    rounds = np.diff(np.rint(ends * available_rounds / ends[-1])).clip(1).astype(int).tolist()
    return [Phase(phase.context, count) for phase, count in zip(phases, rounds, strict=True)]


def _build_steady_rounds(rates: Floats, phase: int, context: int) -> NDArray[np.void]:
    rounds = np.zeros(rates.shape, ROUND)
    rounds["requests"] = np.rint(rates * ROUND_SECONDS)
    rounds["phase"], rounds["context"] = phase, context
    return rounds


def _build_ramp_rounds(
    loads: tuple[float, float], node_count: int, phase: int, context: int
) -> NDArray[np.void]:
    """Build a ramp. The gap is linear in the request index, so its square is linear in time."""
    gaps = np.sqrt(np.linspace(loads[0] ** -2, loads[1] ** -2, RAMP_ROUNDS + 1))[:, None]
    rounds = _build_steady_rounds(
        np.repeat(2 / (gaps[1:] + gaps[:-1]), node_count, axis=1), phase, context
    )
    rounds["gap_slope"], rounds["ramp"] = (gaps[1:] - gaps[:-1]) / (gaps[1:] + gaps[:-1]), 1
    return rounds


def generate_traffic(
    phases: Sequence[Phase],
    loads: Sequence[float],
    jitter: float,
    node_count: int,
    rng: np.random.Generator,
) -> Traffic:
    """Sample a uniform gap per round and node, for a rate within `jitter` of the load."""
    previous_load = loads[phases[0].context]
    segments = [
        _build_steady_rounds(
            np.full((WARM_UP_ROUNDS, node_count), previous_load), -1, phases[0].context
        )
    ]
    for phase, (context, rounds) in enumerate(phases):
        load = loads[context]
        if phase:
            segments.append(_build_ramp_rounds((previous_load, load), node_count, phase, context))
        gaps = rng.uniform(1 / (1 + jitter), 1 / (1 - jitter), (rounds, node_count)) / load
        segments.append(_build_steady_rounds(1 / gaps, phase, context))
        previous_load = load
    return Traffic(
        np.concatenate(segments), np.zeros(0), tuple(string.ascii_uppercase[: len(loads)])
    )


def build_from_rates(
    rates: Floats, labels: Sequence[str] | None, node_count: int, warm_up_rate: float | None = None
) -> Traffic:
    """Build traffic from a rate and an optional context label per round."""
    rounds = _build_steady_rounds(
        np.pad(rates, (WARM_UP_ROUNDS, 0), constant_values=warm_up_rate or rates[0]), 0, -1
    )
    contexts = tuple(dict.fromkeys(labels or ()))
    if labels:
        context_indices = {name: index for index, name in enumerate(contexts)}
        rounds["context"] = np.pad(
            [context_indices[name] for name in labels], (WARM_UP_ROUNDS, 0), mode="edge"
        )
        rounds["phase"][1:] = np.cumsum(
            [previous != current for previous, current in itertools.pairwise(rounds["context"])]
        )
    rounds["phase"][:WARM_UP_ROUNDS] = -1
    return Traffic(np.repeat(rounds[:, None], node_count, axis=1), np.zeros(0), contexts)


def build_from_gaps(gaps: Floats, node_count: int) -> Traffic:
    """Build traffic from inter-arrival times in seconds, without an incomplete last round."""
    times = np.cumsum(gaps)
    round_count = (times[-1] + np.median(gaps)) // ROUND_SECONDS
    if not 1 <= round_count <= MAX_ROUNDS:
        raise InputError(
            f"The gaps add up to {times[-1]:g} s. Give gaps in seconds, which cover 1 to "
            f"{MAX_ROUNDS:,} rounds of {ROUND_SECONDS:g} s."
        )
    starts = np.searchsorted(times, np.arange(round_count + 1) * ROUND_SECONDS)
    traffic = build_from_rates(np.diff(starts) / ROUND_SECONDS, None, node_count)
    traffic.rounds["recorded_offset"][WARM_UP_ROUNDS:] = starts[:-1, None]
    return traffic._replace(recorded_arrivals=times % ROUND_SECONDS)


@kernel(_nrt=False)
def get_traffic_row(step: int, round_count: int) -> int:
    """Return the traffic row of `step`. After the last row it repeats, without the warm-up."""
    return (
        step
        if step < round_count
        else WARM_UP_ROUNDS + (step - WARM_UP_ROUNDS) % (round_count - WARM_UP_ROUNDS)
    )


@kernel(lazy=True, _nrt=False)
def write_arrival_times(traffic_round: np.void, recorded_arrivals: Floats, buffer: Floats) -> int:
    """Write a round's arrival times, in seconds from its start, and return their number."""
    requests, gap_slope = traffic_round["requests"], traffic_round["gap_slope"]
    if len(recorded_arrivals):
        for request in range(requests):
            buffer[request] = recorded_arrivals[traffic_round["recorded_offset"] + request]
        return requests
    fraction_per_request = 1 / max(1, requests)
    for request in range(requests):
        fraction = (request + 0.5) * fraction_per_request
        buffer[request] = ROUND_SECONDS * fraction * (1 + gap_slope * (fraction - 1))
    return requests
