"""Effects after a long delay, which is fixed or spread over a window of lags."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from influence.detectors.calibrated.features.encoding import (
    Encoding,
    cross_encodings,
    encode_component,
)
from influence.detectors.calibrated.pair_tester import PairTester
from influence.detectors.calibrated.search.contrasts import Factor, Floats
from influence.detectors.calibrated.search.feature import Feature
from influence.detectors.calibrated.search.screen import SharedInputs, TargetScreen, compute_norms
from influence.detectors.calibrated.statistics.forecast import Forecast
from influence.detectors.calibrated.statistics.response import Response
from influence.log import Component

WINDOW_WIDTHS = (4, 8, 16, 32, 48, 64)
MIN_PRODUCTS = 100  # of a source's and a target's step, for a lag to be scanned
BLOCK_FACTOR = 4  # the minimum size of an FFT block, relative to the largest lag
FFT_BATCH_VALUES = 100_000  # so that the spectra are transposed within the cache


@dataclass(frozen=True, eq=False, kw_only=True)
class DelayedFeature(Feature):
    """The effect is spread evenly over `width` lags, from `lag`."""

    def get_edge_fields(self) -> dict[str, Any]:
        return {"lag_end": self.lag + self.width - 1} if self.width > 1 else {}

    def get_covariates(self, tester: PairTester) -> list[Encoding]:
        (encoding,) = super().get_covariates(tester)
        if self.width == 1:
            return [encoding]
        values = np.append(self.contrast.weights, 0)[encoding.values]
        totals, steps = np.append(0, np.cumsum(values, dtype=float)), np.arange(len(values))
        starts = steps - np.minimum(tester.timeline.segment_offsets, self.width - 1)
        return [encode_component(Component("window", totals[steps + 1] - totals[starts]))]

    def get_multipliers(self, tester: PairTester, series: Floats) -> Floats:
        """Sum `series` over the next `width` steps of the segment."""
        steps, offsets = np.arange(len(series)), tester.timeline.segment_offsets
        starts = np.flatnonzero(offsets == 0)
        segment_ends = np.append(starts[1:], len(series))[np.cumsum(offsets == 0) - 1]
        totals = np.append(0, np.cumsum(series, dtype=float))
        return (totals[np.minimum(steps + self.width, segment_ends)] - totals[steps]).astype(
            np.float32
        )

    def estimate_strength(
        self, tester: PairTester, forecasts: Sequence[Forecast], response: Response
    ) -> float:
        """Sum the reward over the window, since its running averages absorb part of the effect."""
        if self.width > 1:
            reward = np.nan_to_num(tester.agents[self.target].reward)
            series = np.zeros_like(response.series)
            series[:, 0] = self.get_multipliers(tester, response.level)
            response = Response(
                series, self.get_multipliers(tester, reward), tester.agents[self.target].scale
            )
        return super().estimate_strength(tester, forecasts, response)


@dataclass(frozen=True, eq=False, kw_only=True)
class DelayedMatchFeature(DelayedFeature):
    """The effect is proportional to `factor`, a contrast of the target's own later choice."""

    factor: Factor

    def get_covariates(self, tester: PairTester) -> list[Encoding]:
        (encoding,) = super().get_covariates(tester)
        own = tester.agents[self.target].configuration
        return [(own and cross_encodings([encoding, own])) or encoding]

    def get_multipliers(self, tester: PairTester, series: Floats) -> Floats:
        return super().get_multipliers(tester, series * self.factor.get_values())


class _Scan(NamedTuple):
    """The sources' spectra as (frequency, contrast, block), and the windows to score.

    `positions` maps each step to a timeline with zeros between segments. `windows` has a row per
    lag and a column per window, with 1 for the window's lags.
    """

    spectra: NDArray[np.complex64]
    positions: NDArray[np.intp]
    windows: Floats


def screen_delays(screen: TargetScreen) -> Iterator[Feature]:
    series = np.array([screen.sample.select_steps(outcome.series) for outcome in screen.outcomes])
    for index, fields in _scan_lags(screen, series):
        yield DelayedFeature(outcome=screen.outcomes[index], **fields)


def screen_delayed_matches(screen: TargetScreen) -> Iterator[Feature]:
    if screen.shared.compute_once(_prepare_scan) is None or not screen.own_factors:
        return
    outcome = screen.outcomes[0]
    series = np.array([factor.get_values(screen.sample.steps) for factor in screen.own_factors])
    series *= screen.sample.select_steps(outcome.series)
    for index, fields in _scan_lags(screen, series):
        yield DelayedMatchFeature(outcome=outcome, factor=screen.own_factors[index], **fields)


def _scan_lags(screen: TargetScreen, series: Floats) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the index into the sampled `series` and the fields of each component's best windows."""
    from scipy import fft

    matrix = screen.shared.matrix
    if (scan := screen.shared.compute_once(_prepare_scan)) is None:
        return
    lag_count, window_count = scan.windows.shape
    variances = _compute_variances(series, screen.sample.segment_offsets, lag_count)
    spectra = _transform_blocks(series, scan.positions, lag_count - 1, overlap=True)
    rows = screen.select_rows(matrix.sources)
    cross_spectra = scan.spectra[:, rows] @ spectra.transpose(0, 2, 1)
    sums = fft.irfft(cross_spectra.transpose(1, 2, 0))[..., :lag_count]
    scores = (sums.reshape(-1, lag_count) @ scan.windows).reshape(len(sums), -1)
    np.abs(scores, out=scores)
    scores *= ((variances @ scan.windows).ravel() ** -0.5).astype(np.float32)
    contrasts = matrix.contrasts[rows]
    for column, fields in screen.select_best(scores, contrasts, matrix.sources[rows]):
        index, window = divmod(column, window_count)
        lags = np.flatnonzero(scan.windows[:, window])
        windows = {(int(lags[0]), len(lags)): fields["test_count"]}
        if len(lags) > 1:
            # The best of all windows is tried first, and pays for all that could have been best.
            (lag_sums,) = sums[contrasts == fields["contrast"], index]
            test_count = fields["test_count"] * max(1, lag_count**2 / 2 / window_count)
            windows = {_find_best_window(lag_sums, variances[index]): test_count} | windows
        for (lag, width), test_count in windows.items():
            if lag + width > len(screen.tester.lags):
                yield index, fields | {"lag": lag, "width": width, "test_count": test_count}


def _prepare_scan(shared: SharedInputs) -> _Scan | None:
    matrix, tested_count = shared.matrix, len(shared.tester.lags)
    offsets = matrix.sample.segment_offsets
    counts = np.cumsum(np.bincount(offsets)[::-1])[::-1][: shared.max_delay + 1]
    lags = np.flatnonzero(counts >= MIN_PRODUCTS)
    bounds = [(lag, lag + 1) for lag in range(tested_count, len(lags))] + [
        (start, start + width)
        for width in WINDOW_WIDTHS
        if width <= len(lags)
        for start in range(0, len(lags) - width // 2, max(2, width // 4))
    ]
    if not bounds:
        return None
    starts, ends = np.array([*bounds, (0, len(lags))]).T  # in short episodes, the remaining return
    windows = (lags[:, None] >= starts) & (lags[:, None] < ends)
    # Many short segments get fewer zeros; a product across segments only adds noise to the screen.
    padding = min(len(lags) - 1, len(offsets) // np.count_nonzero(offsets == 0))
    positions = np.arange(len(offsets)) + padding * (np.cumsum(offsets == 0) - 1)
    spectra = _transform_blocks(matrix.values, positions, len(lags) - 1, overlap=False)
    return _Scan(np.conjugate(spectra, out=spectra), positions, windows.astype(np.float32))


def _compute_variances(
    series: Floats, segment_offsets: NDArray[np.int64], lag_count: int
) -> NDArray[np.float64]:
    """Return, per row of `series` and lag, the energy of the steps that have a step at that lag."""
    early_steps = np.flatnonzero(segment_offsets < lag_count - 1)
    first_missing_lags = segment_offsets[early_steps] + 1
    missing = [np.bincount(first_missing_lags, row[early_steps] ** 2, lag_count) for row in series]
    energies = compute_norms(series).astype(float)[:, None] ** 2
    return np.maximum(energies - np.cumsum(missing, axis=1), 1e-4 * energies)


def _transform_blocks(
    series: Floats, positions: NDArray[np.intp], max_lag: int, *, overlap: bool
) -> NDArray[np.complex64]:
    """Return spectra as (frequency, series, block), for correlation by overlap-save.

    A block ends in `max_lag` values that are the next block's if `overlap` is set, and else 0.
    """
    from scipy import fft

    size = 1 << (BLOCK_FACTOR * max_lag).bit_length()
    hop = size - max_lag
    block_count = positions[-1] // hop + 1
    columns = positions if positions[-1] >= len(positions) else slice(len(positions))
    spectra = np.empty((size // 2 + 1, len(series), block_count), dtype=np.complex64)
    batch_size = max(1, FFT_BATCH_VALUES // (size * block_count))
    for start in range(0, len(series), batch_size):
        rows = slice(start, start + batch_size)
        padded = np.zeros((len(series[rows]), block_count * hop + max_lag), dtype=np.float32)
        padded[:, columns] = series[rows]
        blocks = np.lib.stride_tricks.sliding_window_view(padded, size, axis=1)[:, ::hop]
        spectra[:, rows] = fft.rfft(blocks if overlap else blocks[..., :hop], size).transpose(
            2, 0, 1
        )
    return spectra


def _find_best_window(sums: Floats, lag_variances: NDArray[np.float64]) -> tuple[int, int]:
    """Return the first lag and the width of the window with the largest z-score."""
    totals, variances = np.append(0, np.cumsum(sums)), np.append(0, np.cumsum(lag_variances))
    differences = variances - variances[:, None]
    scores = (totals - totals[:, None]) ** 2 / np.where(differences > 0, differences, np.inf)
    start, end = np.unravel_index(scores.argmax(), scores.shape)
    return int(start), int(end - start)
