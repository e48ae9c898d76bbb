"""Individual readings. They are kept for some days, to detect duplicates and to recompute late hours."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from hazecast_edge.common.steps import Steps
from hazecast_edge.data.arrays import create_nan_array
from hazecast_edge.data.hourly_table import HourlyTable, compute_hourly_means
from hazecast_edge.data.readings import Reading
from hazecast_edge.data.times import HOUR, MICROSECONDS_PER_SECOND, MINUTE
from hazecast_edge.storage.sensor_table import NameTable

_MAX_BUFFERED_READINGS = 1000
_STEP_ROWS, _STEP_SENSORS = 30_000, 2000  # that are read or deleted, and averaged, at once
_ROW_TYPE = np.dtype(
    [("second", np.int32), ("sensor", np.int32), ("quantity", np.int32), ("value", np.float64)]
)


class PendingReading(NamedTuple):
    """A reading without a timestamp that arrived while the wall clock was unreliable."""

    id: int
    boot_id: str
    monotonic_time: float
    reading: Reading  # timestamped by the unreliable clock


class ReadingTable:
    """The `readings` table, and the `held` table of pending readings.

    Readings that cannot be duplicates are buffered, and inserted together before the next query or commit.
    """

    def __init__(self, db: sqlite3.Connection, sensors: NameTable) -> None:
        self._db, self._sensors, self._quantities = db, sensors, NameTable(db, "quantities")
        self._buffers = defaultdict[tuple[str, ...], list[tuple[float, ...]]](list)  # rows, by quantities
        self.buffered_count = 0
        # No stored reading is later than its sensor's entry, or else than `_initial_newest_time`.
        self._newest_times: dict[int, int] = {}
        self._initial_newest_time: int | None = None
        # Not a bound method, whose reference cycle would keep each closed reader's sensor names in memory.
        self._get_insert_statement = cache(partial(_build_insert_statement, self._quantities))

    def add_reading(self, time_us: int, sensor_id: int, values: dict[str, float]) -> bool:
        """Store `values` at `time_us`, in microseconds. Return False if all of them were already stored."""
        row = (time_us, sensor_id, *values.values())
        if time_us <= (self._newest_times.get(sensor_id) or self._get_initial_newest_time()):
            return self._execute(self._get_insert_statement(tuple(values)), row).rowcount > 0
        self._newest_times[sensor_id] = time_us
        self._buffers[tuple(values)].append(row)
        self.buffered_count += 1
        if self.buffered_count >= _MAX_BUFFERED_READINGS:
            self.flush_readings()
        return True

    def flush_readings(self) -> None:
        """Write the buffered readings to the current transaction."""
        for quantities, rows in self._buffers.items():
            self._db.executemany(self._get_insert_statement(quantities), rows)
        self._buffers.clear()
        self.buffered_count = 0

    def compute_means(
        self,
        hour: int,
        unstored: Iterable[tuple[int, dict[str, float]]] = (),
        sensor_ids: Collection[int] | None = None,
    ) -> Steps[HourlyTable]:
        """Return the raw means for `hour` of `sensor_ids`, or of all sensors, in a table with a row for each.

        They include the `unstored` (sensor id, values) pairs.
        """
        extra_rows = [
            (0, sensor_id, self._quantities.register_name(quantity), value)
            for sensor_id, values in unstored
            for quantity, value in values.items()
        ]
        query = f"SELECT time / {MICROSECONDS_PER_SECOND} - ?1, sensor, quantity, value FROM readings"
        query += f" WHERE time >= ?2 * {MICROSECONDS_PER_SECOND} AND time < ?3 * {MICROSECONDS_PER_SECOND}"
        if sensor_ids is not None:
            query += f" AND +sensor IN (SELECT value FROM json_each('{sorted(sensor_ids)}'))"
        parts, step_seconds = [], MINUTE * max(_STEP_ROWS // (len(self._sensors.ids) + 1), 1)
        for start in range(hour, hour + HOUR, step_seconds):
            end = min(start + step_seconds, hour + HOUR)
            parts.append(np.fromiter(self._execute(query, (hour, start, end)), _ROW_TYPE))
            yield
        parts.append(np.array(extra_rows, _ROW_TYPE))
        sensors, names = tuple(self._sensors.list_names()), self._quantities.list_names()
        quantity_ids = sorted(
            {each for part in parts for each in np.flatnonzero(np.bincount(part["quantity"]))}
        )
        means = create_nan_array(len(sensors), 1, len(quantity_ids))
        for first_id in range(0, len(sensors), _STEP_SENSORS):
            rows = np.concatenate(
                [part[part["sensor"] // _STEP_SENSORS == first_id // _STEP_SENSORS] for part in parts]
            )
            block = means[first_id : first_id + _STEP_SENSORS]
            for column, quantity_id in enumerate(quantity_ids):
                subset = rows[rows["quantity"] == quantity_id]
                block[..., column] = compute_hourly_means(
                    subset["second"],
                    subset["sensor"] - first_id,
                    subset["value"],
                    (len(block), 1),
                    names[quantity_id],
                )
            yield
        return HourlyTable(hour, sensors, tuple(names[quantity_id] for quantity_id in quantity_ids), means)

    def iter_sensor_hours(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """Return each (sensor id, hour) with a reading in [`start`, `end`). `start` sets the hour grid."""
        hour = f"(time / {MICROSECONDS_PER_SECOND} - ?1) / {HOUR} * {HOUR} + ?1"
        condition = f"time >= ?1 * {MICROSECONDS_PER_SECOND} AND time < ?2 * {MICROSECONDS_PER_SECOND}"
        query = f"SELECT DISTINCT sensor, {hour} FROM readings WHERE {condition}"
        return self._execute(query, (start, end))

    def list_newest(self, start: int, end: int, max_values: int) -> list[tuple[str, int, dict[str, float]]]:
        """Return the newest readings in [`start`, `end`) as (sensor, Unix time, values), oldest first."""
        query = "SELECT * FROM readings WHERE time >= ? AND time < ? ORDER BY time DESC LIMIT ?"
        parameters = (start * MICROSECONDS_PER_SECOND, end * MICROSECONDS_PER_SECOND, max_values)
        rows = self._execute(query, parameters)  # first, because a flush may register quantities
        sensors, quantities = self._sensors.list_names(), self._quantities.list_names()
        readings: dict[tuple[int, int], dict[str, float]] = {}
        for time_us, sensor_id, quantity_id, value in rows:
            readings.setdefault((time_us, sensor_id), {})[quantities[quantity_id]] = value
        return [
            (sensors[sensor_id], time_us // MICROSECONDS_PER_SECOND, values)
            for (time_us, sensor_id), values in reversed(readings.items())
        ]

    def get_newest_time(self, end: int) -> int:
        """Return the Unix time of the newest reading up to `end`, or 0."""
        query = "SELECT coalesce(max(time), 0) FROM readings WHERE time < ?"
        (time_us,) = self._execute(query, ((end + 1) * MICROSECONDS_PER_SECOND,)).fetchone()
        return int(time_us) // MICROSECONDS_PER_SECOND

    def count_by_minute(self, start: int, end: int) -> list[tuple[int, int]]:
        """Return the (minute, reading count) pairs of the readings in (`start`, `end`], in order."""
        query = f"SELECT time / {MINUTE * MICROSECONDS_PER_SECOND} * {MINUTE}, count(*) FROM"
        query += " (SELECT DISTINCT time, sensor FROM readings WHERE time >= ? AND time < ?) GROUP BY 1"
        return self._execute(
            query, [(time + 1) * MICROSECONDS_PER_SECOND for time in (start, end)]
        ).fetchall()

    def pop_readings(self, sensor_id: int, start_us: int, end_us: int) -> dict[int, dict[str, float]]:
        """Delete one sensor's readings in [`start_us`, `end_us`), and return their values by time."""
        statement = "DELETE FROM readings WHERE time >= ? AND time < ? AND sensor = ? RETURNING *"
        rows = self._execute(statement, (start_us, end_us, sensor_id)).fetchall()
        names, readings = self._quantities.list_names(), dict[int, dict[str, float]]()
        for time_us, _, quantity_id, value in rows:
            readings.setdefault(time_us, {})[names[quantity_id]] = value
        return readings

    def has_other_value(self, time_us: int, sensor_id: int, values: dict[str, float]) -> bool:
        """Return whether the reading stored at `time_us` differs from `values` in any of their quantities."""
        query = "SELECT name, value FROM readings JOIN quantities ON id = quantity"
        rows = self._execute(f"{query} WHERE time = ? AND sensor = ?", (time_us, sensor_id))
        return any(values.get(name, value) != value for name, value in rows)

    def has_reading(self, hour: int, sensor_id: int, quantity: str) -> bool:
        query = "SELECT 1 FROM readings WHERE time >= ? AND time < ? AND sensor = ? AND quantity = ?"
        parameters = (*_to_microsecond_range(hour), sensor_id, self._quantities.register_name(quantity))
        return bool(self._execute(query, parameters).fetchone())

    def delete_oldest(self, end: int) -> bool:
        """Delete about `_STEP_ROWS` of the readings before `end`. Return whether any may remain."""
        end_us = end * MICROSECONDS_PER_SECOND
        query = "SELECT time FROM readings WHERE time < ? ORDER BY time LIMIT 1 OFFSET ?"
        last_row = self._execute(query, (end_us, _STEP_ROWS)).fetchone()
        self._execute("DELETE FROM readings WHERE time <= ?", last_row or (end_us - 1,))
        return last_row is not None

    def add_pending(self, boot_id: str, monotonic_time: float, reading: Reading) -> None:
        row = (boot_id, monotonic_time, reading.time, reading.device, json.dumps(reading.values))
        self._execute("INSERT INTO held VALUES (NULL, ?, ?, ?, ?, ?)", row)

    def iter_pending(self) -> Iterator[PendingReading]:
        """Yield the pending readings, oldest first."""
        rows = self._execute("SELECT * FROM held ORDER BY id")
        for row_id, boot_id, monotonic_time, time_us, device, values in rows:
            yield PendingReading(
                row_id, boot_id, monotonic_time, Reading(device, time_us, json.loads(values))
            )

    def count_pending(self) -> int:
        return int(self._execute("SELECT count(*) FROM held").fetchone()[0])

    def delete_pending(self, max_id: int) -> None:
        self._execute("DELETE FROM held WHERE id <= ?", (max_id,))

    def _execute(self, statement: str, parameters: Sequence[Any] = ()) -> sqlite3.Cursor:
        if self.buffered_count:
            self.flush_readings()
        return self._db.execute(statement, parameters)

    def _get_initial_newest_time(self) -> int:
        if self._initial_newest_time is None:
            self._initial_newest_time = self._execute("SELECT max(time) FROM readings").fetchone()[0] or 0
        return self._initial_newest_time


def _build_insert_statement(names: NameTable, quantities: tuple[str, ...]) -> str:
    """Build one multi-row statement for all values of a reading."""
    rows = (
        f"(?1, ?2, {names.register_name(quantity)}, ?{parameter})"
        for parameter, quantity in enumerate(quantities, 3)
    )
    return f"INSERT OR IGNORE INTO readings VALUES {', '.join(rows)}"


def _to_microsecond_range(hour: int) -> tuple[int, int]:
    return hour * MICROSECONDS_PER_SECOND, (hour + HOUR) * MICROSECONDS_PER_SECOND
