"""Locates the gaps in a [sensor, hour] array, and interpolates linearly across them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hazecast_edge.data.arrays import Bools, Floats, Ints

MAX_GAP_HOURS = 336  # a longer gap means that the sensor was out of service, and it is not filled


@dataclass(frozen=True)
class Gaps:
    """Missing cells that lie between two readings. Every field is an index array [cell]."""

    sensor: Ints
    hour: Ints
    before: Ints  # the hour of the last reading before the gap
    after: Ints  # the hour of the first reading after it

    @classmethod
    def from_values(cls, values: Floats) -> Self:
        """Return the interior NaN cells of `values` [sensor, hour]."""
        present, hour_count = ~np.isnan(values), values.shape[1]
        hours = np.arange(hour_count, dtype=np.int32)
        before = np.maximum.accumulate(np.where(present, hours, -1), axis=1)
        after = np.minimum.accumulate(np.where(present, hours, hour_count)[:, ::-1], axis=1)[:, ::-1]
        sensor, hour = np.nonzero(~present & (before >= 0) & (after < hour_count))
        return cls(sensor, hour, before[sensor, hour], after[sensor, hour])

    def __getitem__(self, cells: Bools | Ints) -> Self:
        return type(self)(self.sensor[cells], self.hour[cells], self.before[cells], self.after[cells])

    @property
    def cells(self) -> tuple[Ints, Ints]:
        """An index into a [sensor, hour] array."""
        return self.sensor, self.hour

    @property
    def length(self) -> Ints:
        """The number of missing hours in each cell's gap."""
        return self.after - self.before - 1

    @property
    def distances(self) -> tuple[Ints, Ints]:
        """The hours from each cell to the reading before it, and to the one after."""
        return self.hour - self.before, self.after - self.hour

    @property
    def depth(self) -> Ints:
        """The hours from each cell to the nearer reading."""
        depth: Ints = np.minimum(*self.distances)
        return depth

    def move_to_depth(self, depth: int) -> tuple[Self, Self]:
        """Return the cells of the same gaps that lie `depth` hours from the start, and from the end."""
        return replace(self, hour=self.before + depth), replace(self, hour=self.after - depth)

    def get_endpoints(self, values: Floats) -> tuple[Floats, Floats]:
        """Return `values` [sensor, hour] just before and just after each cell's gap."""
        return values[self.sensor, self.before], values[self.sensor, self.after]

    def interpolate_between(self, first: Floats, last: Floats) -> Floats:
        """Return the linear interpolation [cell] between the endpoint values `first` and `last`."""
        line: Floats = first + (last - first) * ((self.hour - self.before) / (self.length + 1))
        return line

    def interpolate_values(self, values: Floats) -> Floats:
        """Return the linear interpolation [cell] of `values` [sensor, hour]."""
        return self.interpolate_between(*self.get_endpoints(values))


def interpolate_series(series: Floats) -> Floats:
    """Return `series` [hour] interpolated linearly and extended with its end values; zeros if all NaN."""
    hours = np.flatnonzero(~np.isnan(series))
    if not len(hours):
        return np.zeros_like(series)
    return np.interp(np.arange(len(series)), hours, series[hours]).astype(series.dtype)
