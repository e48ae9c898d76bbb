"""The sensors that measure one target, so that a target's memory grows only with them."""

import numpy as np

from hazecast_edge.data.arrays import Floats, Ints, create_nan_array
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.inference.site_learner import get_learning_days
from hazecast_edge.storage.state import State


class TargetSensors:
    """Assigns a row to each sensor that has a screened value of `target`. Rows are only ever appended.

    PM2.5 has a row for every sensor, in id order, which saves a scan of the stored hours. Only `add_table`
    and `scan_stored_hours` add rows, so a sensor that appears during a forecast does not disturb it.
    """

    def __init__(self, state: State, target: str, origin: int) -> None:
        self._hours, self._sensors, self.target = state.hours, state.sensors, target
        self._has_all_sensors = target == "pm25"
        self.ids: Ints = np.zeros(0, int)  # of each row
        self.scan_stored_hours(get_learning_days(origin).start * DAY)

    @property
    def count(self) -> int:
        return len(self.ids)

    def list_names(self) -> list[str]:
        names = self._sensors.list_names()
        return [names[sensor_id] for sensor_id in self.ids.tolist()]

    def find_rows(self, sensor_ids: Ints) -> Ints:
        """Return the rows of those of `sensor_ids` that have one."""
        return sensor_ids if self._has_all_sensors else np.flatnonzero(np.isin(self.ids, sensor_ids))

    def select_rows(self, values: Floats) -> Floats:
        """Return `values` [sensor id, ...] as [row, ...]."""
        if (missing_count := self.ids.max(initial=-1) + 1 - len(values)) > 0:  # they are newer than `values`
            values = np.concatenate([values, create_nan_array(missing_count, *values.shape[1:])])
        return values[: self.count] if self._has_all_sensors else values[self.ids]

    def add_table(self, table: HourlyTable) -> None:
        """Append the new sensors that have a value in `table`, whose rows are in id order."""
        if self._has_all_sensors:
            self.ids = np.arange(len(self._sensors.ids))
        else:
            measuring_ids = np.flatnonzero(~np.isnan(table.get_column(self.target)).all(axis=1))
            self.ids = np.append(self.ids, measuring_ids[~np.isin(measuring_ids, self.ids)])

    def scan_stored_hours(self, start: int) -> None:
        """Append the new sensors that have a stored value from the time `start` on."""
        if not self._has_all_sensors:
            for bounds in self._hours.split_ranges(self._hours.list_hours(start)):
                self.add_table(self._hours.read_range("screened", *bounds, [self.target]))

    def read_hours(self, start: int, end: int) -> Floats:
        """Return the screened values [row, hour] in [`start`, `end`), reading a bounded number at a time."""
        chunks = [
            self.select_rows(self._hours.read_range("screened", *bounds, [self.target]).values[..., 0])
            for bounds in self._hours.split_ranges(range(start, end, HOUR))
        ]
        return chunks[0] if len(chunks) == 1 else np.concatenate(chunks, axis=1)
