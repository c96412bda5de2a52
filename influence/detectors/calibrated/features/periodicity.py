"""Cycles that choices or rewards follow, such as office hours, found by their spectral lines."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from influence.detectors.calibrated.features.encoding import Encoding, encode_component
from influence.log import Log

MAX_STEPS = 2**16  # steps that are searched
MAX_SEARCHED_VALUES = 2**24  # over all series
FFT_BATCH_SIZE = 8
MAX_FOLDED_SERIES = 16
MAX_CYCLES = 3
MAX_PHASES = 700  # over all cycles
MIN_REPETITIONS = 4
LEVELS_PER_COMPONENT = 4
MIN_POWER = 20.0  # of a line, relative to noise; exceeded with probability e^-20
MIN_LOCAL_POWER = 12.0  # relative to the neighbouring frequencies
NEIGHBOUR_OFFSETS = np.outer([-1, 1], np.arange(2, 13))
BAND_OFFSETS = np.outer([-1, 1], np.arange(2, 65)).ravel()
MAX_HARMONIC = 14  # the strongest line may be this multiple of the fundamental frequency
OVERSAMPLING = 64
PHASE_COUNTS = (8, 24, 72)  # for a period that is no integer, or is long
FINE_PHASE_COUNTS = (64, 256)  # which are then merged into segments
SEGMENTED_CANDIDATES = 3
PHASE_PENALTY = 2.0  # twice what a phase explains under the null hypothesis

type Series = NDArray[np.floating]


def find_periodic_context(log: Log, known: Sequence[Encoding] = ()) -> list[Encoding]:
    """Encode each step's phase in each cycle that the `known` encodings do not explain."""
    if len(log) < 2 * MIN_POWER or all(agent.has_all_probabilities for agent in log.agents):
        return []
    increments = np.maximum(np.diff(log.step, prepend=log.step[0]), 1)
    if increments.sum() > MIN_REPETITIONS * len(log):  # mostly gaps: count the rows instead
        increments = np.ones_like(increments)
    time = np.cumsum(increments) - 1
    max_steps = min(MAX_STEPS, max(4096, MAX_SEARCHED_VALUES // (5 * len(log.agents))))
    rows = slice(int(np.searchsorted(time, max_steps)))
    series = _build_series(log.rows(rows))
    # A cycle either continues across episodes or restarts with the step numbers.
    clocks = [time, log.step] if np.any(np.diff(log.step) < 1) else [time]
    cycles: list[Encoding] = []
    for encoding in known:
        series = _subtract_phase_means(series, encoding.values[rows])
    while len(cycles) < MAX_CYCLES and (line := _find_line(series, time[rows])):
        frequency, periodic_series = line
        capacity = min(
            MAX_PHASES - sum(cycle.size for cycle in cycles), len(log) // MIN_REPETITIONS
        )
        gains = {
            cycle: _compute_gain(periodic_series, cycle.values[rows], cycle.size)
            for clock in clocks
            for cycle in _iter_cycles(clock, frequency, len(time[rows]), capacity)
        }
        gains |= _segment_fine_cycles(periodic_series, clocks, frequency, rows)
        if max(gains.values(), default=0) <= 0:
            break
        cycles.append(max(gains, key=gains.__getitem__))
        series = _subtract_phase_means(series, cycles[-1].values[rows])
    return cycles


def _build_series(log: Log) -> Series:
    """Return the rewards and the unlogged choices' frequent levels, without their persistence."""
    row_limit = sum(1 + LEVELS_PER_COMPONENT * len(agent.components) for agent in log.agents)
    series, count = np.empty((row_limit, len(log)), dtype=np.float32), 0
    for values, present in _iter_raw_series(log):
        row = series[count]
        row[:] = values
        row[~present] = 0
        row -= present * (row.sum() / np.float32(max(1, int(present.sum()))))
        row[1:] -= max(row[1:] @ row[:-1], 0) / (row @ row + np.float32(1e-9)) * row[:-1]
        count += 1
    return series[:count]


def _iter_raw_series(log: Log) -> Iterator[tuple[NDArray[Any], NDArray[np.bool_]]]:
    """Yield each series with a mask of the steps that have a value."""
    for agent in log.agents:
        if (present := np.isfinite(agent.reward)).any():
            low, high = np.quantile(agent.reward[present], [0.05, 0.95])
            if low < high:
                yield (np.clip(agent.reward, low, high) - low) / (high - low), present
        for component in () if agent.has_all_probabilities else agent.components:
            encoding = encode_component(component, LEVELS_PER_COMPONENT)
            for level in encoding.get_most_frequent_levels(LEVELS_PER_COMPONENT).tolist():
                yield encoding.values == level, encoding.values >= 0


def _find_line(series: Series, time: NDArray[Any]) -> tuple[float, Series] | None:
    """Return the frequency of the strongest line, and the series in which it is strongest."""
    from scipy import fft

    size = fft.next_fast_len(int(time[-1]) + 1, real=True)
    energies = np.einsum("rs,rs->r", series, series)[:, None] + np.float32(1e-3)
    power = np.empty((len(series), size // 2 + 1), dtype=np.float32)
    grid = np.zeros((FFT_BATCH_SIZE, size), dtype=np.float32)
    columns = slice(len(time)) if time[-1] == len(time) - 1 else time
    for start in range(0, len(series), FFT_BATCH_SIZE):
        batch = slice(start, start + FFT_BATCH_SIZE)
        grid[: len(series[batch]), columns] = series[batch]
        spectrum = fft.rfft(grid[: len(series[batch])])
        power[batch] = (np.square(spectrum.real) + np.square(spectrum.imag)) / energies[batch]
    rows, bins = _find_peaks(power, size)
    if len(bins) == 0:
        return None
    peak = np.bincount(bins, power[rows, bins]).argmax()
    strongest = np.argsort(-power[:, peak])[:MAX_FOLDED_SERIES]
    strongest = strongest[power[strongest, peak] >= MIN_POWER / 2]
    selected = series[strongest] / np.sqrt(energies[strongest] / len(time))
    frequencies = (peak + np.linspace(-1, 1, 2 * OVERSAMPLING + 1)) / size
    selected = np.asfortranarray(selected, dtype=float)  # as `_sum_by_phase` reads it
    phasors = np.exp(2j * np.pi * frequencies[0] * time)
    rotations, powers = np.exp(2j * np.pi * (frequencies[1] - frequencies[0]) * time), []
    for _ in frequencies:
        powers.append(np.square(selected @ phasors.view(float).reshape(-1, 2)).sum())
        phasors *= rotations
    return frequencies[np.argmax(powers)], selected


def _find_peaks(power: Series, fft_size: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the rows and frequency bins in which `power` is too high to be noise."""
    rows, bins = np.nonzero(power >= MIN_POWER)

    def estimate_noise(neighbours: NDArray[np.intp]) -> Series:
        mirrored = np.minimum(neighbours % fft_size, -neighbours % fft_size)
        return np.median(power[rows[:, None], mirrored], axis=1) / np.log(2)

    # The higher side counts, because the spectrum of a drift rises steeply towards frequency 0.
    sides = [estimate_noise(np.maximum(bins[:, None] + side, 1)) for side in NEIGHBOUR_OFFSETS]
    is_peak = (bins >= MIN_REPETITIONS) & (power[rows, bins] >= MIN_LOCAL_POWER * np.max(sides, 0))
    rows, bins = rows[is_peak], bins[is_peak]
    # A persistent series exceeds MIN_POWER in hundreds of bins, and a few neighbours underestimate
    # the noise in some of them. A wide band gives a precise estimate.
    is_peak = power[rows, bins] >= MIN_POWER * estimate_noise(bins[:, None] + BAND_OFFSETS)
    return rows[is_peak], bins[is_peak]


def _iter_cycles(
    clock: NDArray[Any],
    frequency: float,
    step_count: int,
    max_phases: int,
    phase_counts: Sequence[int] = PHASE_COUNTS,
) -> Iterator[Encoding]:
    """Yield the phases of each period that has a line at `frequency`."""
    for harmonic in range(1, MAX_HARMONIC + 1):
        period = harmonic / frequency
        if period * MIN_REPETITIONS > step_count + period / 2:
            return
        for integer_period in range(max(2, round(period) - 1), round(period) + 2):
            if integer_period <= max_phases:
                yield Encoding(None, (clock % integer_period).astype(np.int16), integer_period)
        turns = clock / period
        turns -= np.floor(turns)
        for count in phase_counts:
            if count <= max_phases:
                yield Encoding(None, (turns * count).astype(np.int16), count)


def _segment_fine_cycles(
    series: Series, clocks: Sequence[NDArray[Any]], frequency: float, rows: slice
) -> dict[Encoding, float]:
    """Return cycles of few segments with exact boundaries, such as a working week, with gains."""
    # An even grid would need a phase per step to locate a boundary, and its errors confound.
    fine_cycles = [
        cycle
        for clock in clocks
        for cycle in _iter_cycles(clock, frequency, series.shape[1], MAX_PHASES, FINE_PHASE_COUNTS)
    ]
    fine_cycles.sort(key=lambda cycle: -_compute_gain(series, cycle.values[rows], cycle.size / 2))
    gains = {}
    for fine in fine_cycles[:SEGMENTED_CANDIDATES]:
        boundary_penalty = 2 * np.log(fine.size)
        penalty = PHASE_PENALTY * len(series) + boundary_penalty
        segments = find_segments(series, fine.values[rows], fine.size, penalty)
        cycle = Encoding(None, segments[fine.values], int(segments[-1]) + 1)
        gain = _compute_gain(series, cycle.values[rows], cycle.size)
        gains[cycle] = gain - boundary_penalty * cycle.size
    return gains


def find_segments(
    series: Series, phases: NDArray[Any], phase_count: int, penalty: float
) -> NDArray[np.int16]:
    """Return each phase's segment. They maximise the explained sum of squares less penalties."""
    counts = np.append(0, np.bincount(phases, minlength=phase_count).cumsum())
    sums = np.array(
        [np.append(0, np.bincount(phases, row, phase_count).cumsum()) for row in series]
    )
    best_gains, starts = np.zeros(phase_count + 1), np.zeros(phase_count + 1, int)
    for stop in range(1, phase_count + 1):
        explained = np.square(sums[:, stop, None] - sums[:, :stop]).sum(axis=0)
        gains = (
            best_gains[:stop] + explained / np.maximum(counts[stop] - counts[:stop], 1) - penalty
        )
        starts[stop], best_gains[stop] = gains.argmax(), gains.max()
    is_start, stop = np.zeros(phase_count, np.int16), phase_count
    while stop := starts[stop]:
        is_start[stop] = 1
    return is_start.cumsum(dtype=np.int16)


def _compute_gain(series: Series, phases: NDArray[Any], phase_count: float) -> float:
    """Return the penalised sum of squares that `phases` explain in the unit-variance `series`."""
    counts = np.maximum(np.bincount(phases), 1)
    explained = (1 / counts) @ np.square(_sum_by_phase(series, phases))
    unexplained_fractions = np.maximum(1 - explained / len(phases), 1e-3)
    gains = -len(phases) * np.log(unexplained_fractions) - PHASE_PENALTY * phase_count
    return float(gains.sum())


def _subtract_phase_means(series: Series, phases: NDArray[Any]) -> Series:
    counts = np.maximum(np.bincount(phases), 1)
    means = _sum_by_phase(series, phases).T / counts
    return series - means.astype(np.float32).take(phases, axis=1)


def _sum_by_phase(series: Series, phases: NDArray[Any]) -> NDArray[np.float64]:
    """Return the sums of each series within each phase, as (phase, series)."""
    from scipy.sparse import csc_array

    column_starts = np.arange(len(phases) + 1, dtype=np.int32)
    indicators = csc_array((np.ones(len(phases)), phases.astype(np.int32), column_starts))
    return indicators @ series.T
