"""The `sensors` table, and the mapping between names and ids that `quantities` shares with it."""

import math
import sqlite3
from array import array
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from hazecast_edge.data.arrays import Floats
from hazecast_edge.data.forecasts import TARGETS
from hazecast_edge.data.times import DAY, HOUR, MINUTE

MIN_SILENCE_TIMEOUT = 2 * HOUR
SILENCE_FACTOR = 2.5  # times the cadence, which tolerates one missed delivery
DORMANCY_TIMEOUT = 7 * DAY
ADAPTATION_COLUMNS = {target: f"learned_{target}" for target in TARGETS} | {"pm25": "learned"}

_UNKNOWN_CADENCE_TIMEOUT = 12 * HOUR
_MAX_CADENCE = DAY
_SAMPLE_INTERVAL = 10 * MINUTE  # longer than the upload of one batch
_SAMPLE_COUNT = 5


class NameTable:
    """Assigns consecutive ids, from 0, to the names in `table`."""

    def __init__(self, db: sqlite3.Connection, table: str) -> None:
        self._db, self._table = db, table
        self._names: list[str] = []
        self.ids: dict[str, int] = {}

    def list_names(self) -> list[str]:
        """Return all names in id order, after loading any that the writer has added since the last call."""
        query = f"SELECT id, name FROM {self._table} WHERE id >= ? ORDER BY id"
        for row_id, name in self._db.execute(query, (len(self._names),)):
            self._names.append(name)
            self.ids[name] = row_id
        return self._names

    def register_name(self, name: str) -> int:
        """Return the id of `name`, inserting it if it is new."""
        if name not in self.ids:
            statement = f"INSERT OR IGNORE INTO {self._table} (id, name) VALUES (?, ?)"
            self._db.execute(statement, (len(self.list_names()), name))
            self.list_names()
        return self.ids[name]


class SensorRow(NamedTuple):
    name: str
    last_seen: int | None  # when its newest pollutant reading arrived, to within a minute
    health: int  # a `quality.health.Health` value, at the newest closed hour
    adaptation_blob: bytes | None
    cadence: int | None = 0  # the usual seconds between its deliveries; None until the second one

    @property
    def adaptation_state(self) -> Floats | None:
        """Its row of the state in `inference.adaptation`, for PM2.5."""
        return None if self.adaptation_blob is None else np.frombuffer(self.adaptation_blob, "<f4")

    @property
    def silence_timeout(self) -> float:
        """The seconds without a delivery after which the sensor is overdue."""
        if self.cadence is None:
            return _UNKNOWN_CADENCE_TIMEOUT
        return max(MIN_SILENCE_TIMEOUT, SILENCE_FACTOR * self.cadence)

    def is_silent(self, now: float) -> bool:
        return self.last_seen is None or now - self.last_seen > self.silence_timeout

    def is_dormant(self, now: float) -> bool:
        """Return whether the sensor has been silent for so long that it no longer counts as installed."""
        return self.last_seen is None or now - self.last_seen > DORMANCY_TIMEOUT


class SensorTable(NameTable):
    """Each sensor's id, last arrival time, cadence, health and adaptation state."""

    def __init__(self, db: sqlite3.Connection) -> None:
        super().__init__(db, "sensors")

    def list_rows(self, seen_since: float | None = None) -> list[SensorRow]:
        """Return the row of every sensor, or of those that have reported since `seen_since`, in id order."""
        query = "SELECT name, heard, health, learned, cadence FROM sensors"
        query += " WHERE ?1 IS NULL OR heard >= ?1 ORDER BY id"
        return [*map(SensorRow._make, self._db.execute(query, (seen_since,)))]

    def list_unhealthy(self) -> list[tuple[str, int]]:
        """Return the name and health of each sensor that has reported and whose health is not 0."""
        return self._db.execute(
            "SELECT name, health FROM sensors WHERE health AND heard ORDER BY id"
        ).fetchall()

    def get_last_seen(self, name: str) -> int | None:
        (last_seen,) = self._db.execute("SELECT max(heard) FROM sensors WHERE name = ?", (name,)).fetchone()
        return None if last_seen is None else int(last_seen)

    def list_seen_since(self, time: float, limit: int = -1) -> list[str]:
        """Return up to `limit` names, in id order, of the sensors that have reported since `time`."""
        query = "SELECT name FROM sensors WHERE heard >= ? ORDER BY id LIMIT ?"
        return [name for (name,) in self._db.execute(query, (time, limit))]

    def advance_last_seen(self, times_and_ids: Iterable[tuple[int, int]]) -> None:
        """Set the arrival times that are later than the stored ones."""
        statement = "UPDATE sensors SET heard = ?1 WHERE id = ?2 AND coalesce(heard, 0) < ?1"
        self._db.executemany(statement, times_and_ids)

    def set_last_seen(self, times_and_ids: Iterable[tuple[int, int]]) -> None:
        self._db.executemany("UPDATE sensors SET heard = ? WHERE id = ?", times_and_ids)

    def record_arrivals(self, arrival_times: Mapping[int, float]) -> None:
        """Store each sensor's newest arrival time, by id, and sample the gap before it for the cadence."""
        query = "SELECT id, heard, cadence, cadence_samples FROM sensors"
        query += " WHERE id IN (SELECT value FROM json_each(?))"
        updates = []
        for sensor_id, last_seen, cadence, blob in self._db.execute(query, (str(list(arrival_times)),)):
            time, samples = int(arrival_times[sensor_id]), array("q", blob or [0])
            if abs(time - samples[0]) >= _SAMPLE_INTERVAL:
                gaps = samples[1:].tolist()
                if blob and last_seen and time >= last_seen:
                    gaps = [*gaps, min(time - last_seen, _MAX_CADENCE)][-_SAMPLE_COUNT:]
                updates.append(
                    (time, _estimate_cadence(gaps), array("q", [time, *gaps]).tobytes(), sensor_id)
                )
            elif time != last_seen:
                updates.append((time, cadence, blob, sensor_id))
        self._db.executemany(
            "UPDATE sensors SET heard = ?, cadence = ?, cadence_samples = ? WHERE id = ?", updates
        )

    def set_health(self, health_and_ids: Iterable[tuple[int, int]]) -> None:
        self._db.executemany("UPDATE sensors SET health = ?1 WHERE id = ?2 AND health != ?1", health_and_ids)

    def read_adaptation(self, target: str) -> dict[int, Floats]:
        """Return the adaptation state of `target` by sensor id, for the sensors that have one."""
        column = ADAPTATION_COLUMNS[target]
        rows = self._db.execute(f"SELECT id, {column} FROM sensors WHERE {column} IS NOT NULL")
        return {sensor_id: np.frombuffer(blob, "<f4") for sensor_id, blob in rows}

    def set_adaptation(self, target: str, sensor_ids: list[int], adaptation_state: Floats) -> None:
        """Store the `adaptation_state` [sensor, STATE_SIZE] of `target` for `sensor_ids`."""
        rows = zip(to_row_blobs(adaptation_state), sensor_ids, strict=True)
        self._db.executemany(f"UPDATE sensors SET {ADAPTATION_COLUMNS[target]} = ? WHERE id = ?", rows)

    def list_adapted_targets(self) -> list[str]:
        """Return the targets of which any sensor has an adaptation state."""
        columns = ", ".join(f"count({column})" for column in ADAPTATION_COLUMNS.values())
        counts = self._db.execute(f"SELECT {columns} FROM sensors").fetchone()
        return [target for target, count in zip(ADAPTATION_COLUMNS, counts, strict=True) if count]

    def clear_adaptation(self) -> None:
        assignments = ", ".join(f"{column} = NULL" for column in ADAPTATION_COLUMNS.values())
        self._db.execute(f"UPDATE sensors SET {assignments}")


def to_row_blobs(values: Floats) -> list[bytes]:
    """Return each row of `values` as little-endian float32."""
    rows = np.ascontiguousarray(values, "<f4").reshape(len(values), math.prod(values.shape[1:]))
    return [*rows.view(f"V{rows.shape[1] * rows.itemsize}")[:, 0].tolist()]


def _estimate_cadence(gaps: list[int]) -> int | None:
    """Return the second longest of `gaps`, since the longest may be an outage, or the longest of a few."""
    return sorted(gaps)[-2] if len(gaps) > 2 else max(gaps, default=None)
