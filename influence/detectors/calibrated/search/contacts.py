"""Contacts: a reward that is triggered when two points in a target's state coincide.

A point is two adjacent numeric columns, such as a position or an offset. It may approach 0 or
another point. The reward is computed from the state after the step, which the next row logs.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from influence.detectors.calibrated.search.contrasts import Floats, shift_series
from influence.detectors.calibrated.search.sampling import StepSample
from influence.log import Component

CONTACT_RATES = (0.003, 0.008, 0.025)  # the shares of steps in which two points count as near
TILTS = np.outer([-1, 1], np.geomspace(0.02, 4, 16)).ravel()  # over which the bound is optimised


class Contact(NamedTuple):
    """The evidence for a contact, and its covariance with the first reward series."""

    p_value: float
    covariance: float


class ContactTester:
    """Tests the onsets of contacts among `columns` against the standardised `rewards` series."""

    def __init__(
        self, columns: Sequence[Component], rewards: Sequence[Floats], sample: StepSample
    ) -> None:
        self._offsets = sample.segment_offsets
        self._rewards = shift_series(sample.select_steps(np.array(rewards)), 1, self._offsets)
        self._cumulants = compute_cumulants(self._rewards)
        numbers = {
            index: sample.select_steps(column.to_numbers()).astype(np.float32)
            for index, column in enumerate(columns)
            if column.levels is None
        }
        self._points = {
            index: numbers[index] + 1j * numbers[index + 1]
            for index in numbers
            if index + 1 in numbers
        }
        self._contacts: dict[int, list[Contact]] = {}

    def test_column(self, index: int) -> list[Contact]:
        """Test the points that contain the column `index`, against 0 and against other points."""
        starts = [start for start in (index - 1, index) if start in self._points]
        for start in starts:
            if start not in self._contacts:
                point = self._points[start]
                others = [
                    point - other for key, other in self._points.items() if abs(key - start) > 1
                ]
                self._contacts[start] = [
                    self._test_offsets(np.array(offsets))
                    for offsets in ([point], others)
                    if offsets
                ]
        return [contact for start in starts for contact in self._contacts[start]]

    def _test_offsets(self, offsets: NDArray[np.complex64]) -> Contact:
        """Return the best contact of a row of `offsets` with 0, corrected for their number."""
        distances = np.abs(offsets)
        ordered, present_counts = np.sort(distances), np.isfinite(distances).sum(axis=1)
        contacts = []
        for rate in CONTACT_RATES:
            radii = ordered[np.arange(len(ordered)), (rate * present_counts).astype(int)]
            is_near = distances < radii[:, None]
            onsets = is_near & ~np.roll(is_near, 1, axis=1) & (self._offsets > 0)
            counts, sums = onsets.sum(axis=1), onsets.astype(np.float32) @ self._rewards.T
            p_values = bound_p_values(sums, counts, self._cumulants).min(axis=1)
            best = p_values.argmin()
            covariance = abs(sums[best, 0]) / np.sqrt(max(1, counts[best]) * onsets.shape[1])
            contacts.append(Contact(float(p_values[best]), float(covariance)))
        p_value, covariance = min(contacts)
        return Contact(p_value * len(contacts) * len(offsets) * len(self._rewards), covariance)


def compute_cumulants(series: Floats) -> NDArray[np.float64]:
    """Return each row's cumulant-generating function at the `TILTS`."""
    values = series.astype(float)
    columns = []
    for tilt in TILTS:
        largest = np.max(tilt * values, axis=1, keepdims=True)
        columns.append(largest[:, 0] + np.log(np.exp(tilt * values - largest).mean(axis=1)))
    return np.column_stack(columns)


def bound_p_values(
    sums: Floats, counts: NDArray[np.intp], cumulants: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return Chernoff's two-sided bound for `sums` of `counts` draws, which may be very few."""
    exponents = counts[:, None, None] * cumulants - sums[..., None] * TILTS
    return 2 * np.exp(np.minimum(exponents.min(axis=-1), 0))
