"""The hourly table, and the averaging of readings into hours."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from hazecast_edge.data.arrays import Floats, Ints, create_nan_array
from hazecast_edge.data.times import HOUR, MINUTE


@dataclass(frozen=True)
class HourlyTable:
    """The values of a site's sensors over consecutive hours."""

    start: int  # of the first hour, in epoch seconds
    sensors: tuple[str, ...]
    quantities: tuple[str, ...]
    values: Floats  # [sensor, hour, quantity]
    utc_offset: int = 0  # of the site's standard time, in seconds east of UTC

    @property
    def length(self) -> int:
        """The number of hours."""
        return int(self.values.shape[1])

    @property
    def end(self) -> int:
        """The end of the last hour, in epoch seconds."""
        return self.start + self.length * HOUR

    @property
    def hours(self) -> Ints:
        """The start of each hour, in epoch seconds."""
        return np.arange(self.start, self.end, HOUR)

    def get_hour_index(self, time: int) -> int:
        """Return the index of the first hour that starts at or after `time`. It may be out of bounds."""
        return -((self.start - time) // HOUR)

    def get_column(self, quantity: str) -> Floats:
        """Return the values of `quantity`, shaped [sensor, hour]; all NaN if the table lacks it."""
        if quantity not in self.quantities:
            order: Literal["C", "F"] = "F" if self.values.flags.f_contiguous else "C"  # match other columns
            return np.full((len(self.sensors), self.length), np.nan, np.float32, order)
        return self.values[:, :, self.quantities.index(quantity)]

    def select_quantities(self, quantities: Sequence[str]) -> Self:
        """Return a copy with exactly `quantities`, in that order."""
        values = np.stack([self.get_column(quantity) for quantity in quantities], axis=-1)
        return replace(self, quantities=tuple(quantities), values=values)

    def slice_hours(self, start: int, end: int) -> Self:
        """Return the hours that start in [`start`, `end`): a view, or a NaN-padded copy if out of bounds."""
        start_index = self.get_hour_index(start)
        end_index = max(start_index, self.get_hour_index(end))
        if start_index >= 0 and end_index <= self.length:
            values = self.values[:, start_index:end_index]
        else:
            values = create_nan_array(len(self.sensors), end_index - start_index, len(self.quantities))
            low, high = max(start_index, 0), min(end_index, self.length)
            if low < high:
                values[:, low - start_index : high - start_index] = self.values[:, low:high]
        return replace(self, start=self.start + start_index * HOUR, values=values)

    def find_populated_rows(self) -> tuple[Ints, Ints]:
        """Return the hour indices and sensor indices of the rows that hold any value, in time order."""
        hour_indices, sensor_indices = np.nonzero(~np.isnan(self.values).all(axis=2).T)
        return hour_indices, sensor_indices


def compute_hourly_means(
    seconds: Ints, sensor_indices: Ints, values: Floats, shape: tuple[int, int], quantity: str
) -> Floats:
    """Return the hourly means of one quantity's readings, with `shape` [sensor, hour].

    `seconds` count from the start of the first hour. An hour is the mean of its minute means, so a burst or
    a redelivery affects only its own minute. Wind directions are averaged as unit vectors.
    """
    if quantity == "wind_direction":
        angles = np.radians(values)
        east, north = (
            compute_hourly_means(seconds, sensor_indices, component(angles), shape, "")
            for component in (np.sin, np.cos)
        )
        return np.asarray(np.round(np.degrees(np.arctan2(east, north)), 3) % 360)
    cell_count = shape[0] * shape[1]
    minute_indices = sensor_indices.astype(np.int64) * (shape[1] * 60) + seconds // MINUTE
    if len(values) <= cell_count and np.bincount(cells := minute_indices // 60).max(initial=0) <= 1:
        means = create_nan_array(cell_count)  # hourly readings, which need no averaging
        means[cells] = values + 0.0  # turns -0 into 0, as a sum does
        return means.reshape(shape)
    if cell_count * 60 <= 16 * len(minute_indices):  # dense readings: binning is faster than sorting
        counts = np.bincount(minute_indices, minlength=cell_count * 60).reshape(cell_count, 60)
        minute_sums = np.bincount(minute_indices, values, cell_count * 60).reshape(cell_count, 60)
        sums = (minute_sums / np.maximum(counts, 1)).sum(axis=1)
        minute_counts = np.count_nonzero(counts, axis=1)
    else:
        minutes, inverse, counts = np.unique(minute_indices, return_inverse=True, return_counts=True)
        sums = np.bincount(minutes // 60, np.bincount(inverse, values) / counts, cell_count)
        minute_counts = np.bincount(minutes // 60, minlength=cell_count)
    with np.errstate(invalid="ignore"):
        return np.asarray(sums / minute_counts, np.float32).reshape(shape)
