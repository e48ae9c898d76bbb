"""Caches the screened hours that a model reads, so that closing an hour need not reload weeks of them."""

from typing import NamedTuple

import numpy as np

from hazecast_edge.common.steps import Steps
from hazecast_edge.config.site import Config
from hazecast_edge.data.arrays import Floats, Ints, create_nan_array
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.neighbours import compute_neighbour_medians
from hazecast_edge.data.times import HOUR
from hazecast_edge.inference.inputs import SensorWindows
from hazecast_edge.inference.metadata import ModelMetadata
from hazecast_edge.pipeline.target_sensors import TargetSensors
from hazecast_edge.quality.locations import assign_groups
from hazecast_edge.storage.hour_table import HourTable

_SPARE_HOURS_BEFORE, _SPARE_HOURS_AFTER = 6, 12  # for late origins; and so that few hours shift the cache
_SHIFT_ROWS, _STEP_SENSOR_HOURS = 256, 100_000


class Overlay(NamedTuple):
    """Unstored hours that end with an origin. They replace the cached hours in one read's result."""

    history: Floats  # [sensor, hour, channel]
    neighbour_median: Floats  # [sensor, hour, channel]


class HistoryCache:
    """Holds one target for the model's whole window, and its other inputs for the recent hours.

    Its rows are those of `sensors`. It is also the target's `HourSource`, for the older hours.
    """

    def __init__(
        self, hours: HourTable, sensors: TargetSensors, config: Config, metadata: ModelMetadata
    ) -> None:
        self._hours, self._sensors, self._config = hours, sensors, config
        self._channels, self._quantity = metadata.list_channels(sensors.target), sensors.target
        self._window, self._short_window = metadata.window, metadata.recent_hours
        spare_hours = _SPARE_HOURS_BEFORE + _SPARE_HOURS_AFTER
        short_length = self._short_window and self._short_window + spare_hours
        self._start = self._valid_until = 0  # the stored hours between these times are cached
        self._groups: Ints = np.zeros(0, int)  # by sensor id
        self._target = create_nan_array(0, self._window + spare_hours)  # [sensor, hour]
        # [sensor, hour, channel]; shorter than `_target`, and ending at the same hour
        self._history = self._neighbour_median = create_nan_array(0, short_length, len(self._channels))

    @property
    def sensor_count(self) -> int:
        return self._sensors.count

    def get_first_hour(self) -> int:
        return self._hours.get_first_hour()

    def read_hours(self, start: int, end: int) -> Floats:
        return self._sensors.read_hours(start, end)

    def invalidate_from(self, hour: int) -> None:
        """Make the next load read the stored `hour` and later ones again."""
        self._valid_until = min(self._valid_until, hour)

    def load_hours(self, origin: int) -> Steps[None]:
        """Cover every sensor's window that ends with `origin`, reading only the hours that are not valid."""
        if not self._window <= (origin - self._start) // HOUR + 1 <= self._target.shape[1]:
            self._shift_hours(origin - (self._window + _SPARE_HOURS_BEFORE - 1) * HOUR)
        cache_end = self._start + self._target.shape[1] * HOUR
        if new_count := self.sensor_count - len(self._target):
            self._target = _append_rows(self._target, new_count)
            self._history = _append_rows(self._history, new_count)
            self._neighbour_median = _append_rows(self._neighbour_median, new_count)
            self.invalidate_from(cache_end - self._history.shape[1] * HOUR)  # for their neighbours' medians
            yield
        stored_hours = self._hours.list_hours(max(self._valid_until, self._start), cache_end)
        for start, end in self._hours.split_ranges(stored_hours, _STEP_SENSOR_HOURS):
            channels = self._channels if self._slice_hours(self._history, end, 1).size else [self._quantity]
            self._write_table(self._hours.read_range("screened", start, end, channels))
            self._valid_until = end
            yield

    def add_hours(self, table: HourlyTable) -> None:
        """Cache the newly screened hours in `table`, until a load finds them stored."""
        self._write_table(table)
        self.invalidate_from(table.start)

    def build_overlay(self, table: HourlyTable) -> Overlay:
        """Return the hours of `table` as an overlay for reads at its last hour."""
        return self._select_inputs(table, table.length)

    def get_observed(
        self, hour: int, rows: slice | Ints, hour_count: int, overlay: Overlay | None = None
    ) -> Floats:
        """Return the target's values [row, hour_count], ending with `hour`."""
        if (start := hour - (hour_count - 1) * HOUR) < self._start:  # scoring after a long outage
            return self.read_hours(start, hour + HOUR)[rows]
        observed = self._slice_hours(self._target, hour + HOUR, hour_count)[rows]
        return observed if overlay is None else _replace_last_hours(observed, overlay.history[rows, :, 0])

    def get_windows(self, origin: int, rows: Ints, overlay: Overlay | None = None) -> SensorWindows:
        """Return the model's windows that end with `origin`, for the sensors `rows`."""
        observed = self.get_observed(origin, rows, self._window, overlay)
        recent = create_nan_array(2, len(rows), self._short_window, len(self._channels))
        for index, cached in enumerate((self._history, self._neighbour_median)):
            hours = self._slice_hours(cached, origin + HOUR, self._short_window)[rows]
            recent[index] = hours if overlay is None else _replace_last_hours(hours, overlay[index][rows])
        return SensorWindows(np.full(len(rows), origin), rows, observed, recent[0], recent[1])

    def _slice_hours(self, cached: Floats, end: int, hour_count: int) -> Floats:
        """Return a view of the `hour_count` hours before `end`, or of as many as `cached` holds."""
        stop = (end - self._start) // HOUR - self._target.shape[1] + cached.shape[1]
        return cached[:, max(stop - hour_count, 0) : max(stop, 0)]

    def _shift_hours(self, start: int) -> None:
        """Make `start` the first hour, and keep the cached hours if it is later than the present one."""
        offset = (start - self._start) // HOUR
        for cached in (self._target, self._history, self._neighbour_median):
            kept_count = max(cached.shape[1] - offset, 0) if offset > 0 else 0
            for row in range(0, len(cached), _SHIFT_ROWS):  # NumPy copies the overlapping source first
                rows = cached[row : row + _SHIFT_ROWS]
                rows[:, :kept_count], rows[:, kept_count:] = rows[:, cached.shape[1] - kept_count :], np.nan
        self._start, self._valid_until = start, self._valid_until if offset > 0 else start

    def _write_table(self, table: HourlyTable) -> None:
        observed = self._sensors.select_rows(table.get_column(self._quantity))
        self._slice_hours(self._target, table.end, table.length)[:] = observed
        if (history := self._slice_hours(self._history, table.end, table.length)).size:
            medians = self._slice_hours(self._neighbour_median, table.end, table.length)
            history[:], medians[:] = self._select_inputs(table, history.shape[1])

    def _select_inputs(self, table: HourlyTable, hour_count: int) -> Overlay:
        """Return the last `hour_count` hours of `table`. Sensors without the target are neighbours too."""
        if len(self._groups) != len(table.sensors):
            self._groups = assign_groups(table.sensors, self._config)
        history = table.select_quantities(self._channels).values[:, -hour_count:]
        medians = compute_neighbour_medians(history, self._groups)
        return Overlay(self._sensors.select_rows(history), self._sensors.select_rows(medians))


def _append_rows(cached: Floats, count: int) -> Floats:
    """Return `cached` with `count` more rows of NaN. Its base has spare rows, so it is seldom copied."""
    row_count, buffer = len(cached) + count, cached.base
    if buffer is None or len(buffer) < row_count:
        buffer = np.empty((row_count + row_count // 4, *cached.shape[1:]), np.float32)
        buffer[: len(cached)] = cached
    buffer[len(cached) : row_count] = np.nan
    return buffer[:row_count]


def _replace_last_hours(values: Floats, replacement: Floats) -> Floats:
    """Return a copy of `values` [row, hour, ...] whose last hours are the last hours of `replacement`."""
    result = values.copy()
    if hour_count := min(values.shape[1], replacement.shape[1]):
        result[:, -hour_count:] = replacement[:, -hour_count:]
    return result
