"""Hourly means, raw and screened. One row holds the whole site, and is never pruned."""

import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, compress, pairwise
from typing import Literal

import numpy as np

from hazecast_edge.data.arrays import Floats, Ints, create_nan_array
from hazecast_edge.data.hourly_csv import add_raw_columns
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.quantities import QUANTITIES
from hazecast_edge.data.times import HOUR
from hazecast_edge.storage.key_value_store import KeyValueStore
from hazecast_edge.storage.sensor_table import NameTable

Stage = Literal["raw", "screened"]

_MAX_CHUNK_SENSOR_HOURS = 500_000
_MAX_CHUNK_HOURS = 2000


class HourTable:
    """The `hours` table. Except in `read_after`, a result has a row for every known sensor, in id order."""

    def __init__(self, db: sqlite3.Connection, sensors: NameTable, values: KeyValueStore) -> None:
        self._db, self._sensors, self._values = db, sensors, values

    def read_range(
        self, stage: Stage, start: int, end: int, quantities: Sequence[str] | None = None
    ) -> HourlyTable:
        """Return the hours in [`start`, `end`), with NaN where absent. `start` must be on the hour grid."""
        quantities = tuple(quantities or self.list_quantities(stage, start, end))
        sensors = tuple(self._sensors.list_names())
        # Time is the first axis, so that a complete row is copied as one contiguous block.
        values = create_nan_array((end - start) // HOUR, len(sensors), len(quantities))
        query = f"SELECT hour, sensors, {stage}_quantities, {stage} FROM hours WHERE hour >= ? AND hour < ?"
        requested_names = " ".join(quantities)
        for hour, id_blob, names, blob in self._db.execute(query, (start, end)):
            cells = values[(hour - start) // HOUR]
            if (
                names == requested_names
                and len(blob) == cells.nbytes
                and id_blob[-4:] == (len(sensors) - 1).to_bytes(4, "little")
            ):
                cells.data.cast("B")[:] = blob
            else:
                sensor_ids, row_values = np.frombuffer(id_blob, "<u4"), np.frombuffer(blob, "<f4")
                _copy_columns(cells, quantities, sensor_ids, names.split(), row_values)
        return HourlyTable(start, sensors, quantities, values.swapaxes(0, 1), self._values.utc_offset or 0)

    def iter_chunks(self, stage: Stage, start: int = 0) -> Iterator[HourlyTable]:
        """Yield all hours from `start` on, as tables of bounded size with the same quantities."""
        quantities = self.list_quantities(stage, start)
        for chunk_start, chunk_end in self.split_ranges(self.list_hours(start)):
            yield self.read_range(stage, chunk_start, chunk_end, quantities)

    def split_ranges(
        self, hours: Sequence[int], max_cells: int = _MAX_CHUNK_SENSOR_HOURS
    ) -> Iterator[tuple[int, int]]:
        """Yield (start, end) ranges that cover the ascending `hours`, each small enough to read at once."""
        sensor_count = max(len(self._sensors.list_names()), 1)
        max_seconds = min(max(max_cells // sensor_count, 1), _MAX_CHUNK_HOURS) * HOUR
        start = None
        for hour, next_hour in zip(hours, [*hours[1:], None], strict=False):
            start = hour if start is None else start
            if next_hour is None or next_hour - start >= max_seconds:
                yield start, hour + HOUR
                start = None

    def list_hours(self, start: int = 0, end: int = 2**62) -> list[int]:
        """Return the stored hours in [`start`, `end`), ascending."""
        query = "SELECT hour FROM hours WHERE hour >= ? AND hour < ? ORDER BY hour"
        return [hour for (hour,) in self._db.execute(query, (start, end))]

    def get_first_hour(self) -> int:
        """Return the oldest stored hour, or a time beyond any hour if there is none."""
        return int(self._db.execute("SELECT coalesce(min(hour), ?) FROM hours", (2**62,)).fetchone()[0])

    def list_quantities(self, stage: Stage, start: int = 0, end: int = 2**62) -> list[str]:
        """Return the quantities stored in [`start`, `end`), and always pm25, in canonical order."""
        query = f"SELECT DISTINCT {stage}_quantities FROM hours WHERE hour >= ? AND hour < ?"
        quantities = {name for (names,) in self._db.execute(query, (start, end)) for name in names.split()}
        return _sort_quantities(quantities | {"pm25"})

    def merge_raw(self, table: HourlyTable, overwrite: bool) -> list[int]:
        """Merge `table` into the raw values. Return the changed hours, which the caller must screen.

        Unless `overwrite` is set, `table` only fills gaps.
        """
        sensor_ids = [self._sensors.register_name(name) for name in table.sensors]
        changed_hours = []
        for start, end in self.split_ranges(table.hours[~np.isnan(table.values).all(axis=(0, 2))].tolist()):
            quantities = _sort_quantities({*table.quantities, *self.list_quantities("raw", start, end)})
            merged = self.read_range("raw", start, end, quantities).values
            old, new = merged[sensor_ids], table.slice_hours(start, end).select_quantities(quantities).values
            merged[sensor_ids] = (
                np.where(np.isnan(new), old, new) if overwrite else np.where(np.isnan(old), new, old)
            )
            is_changed = ((merged[sensor_ids] != old) & ~np.isnan(new)).any(axis=0).any(axis=1)
            hours = (start + HOUR * np.flatnonzero(is_changed)).tolist()
            rows = _pack_raw_hours(hours, merged.swapaxes(0, 1)[is_changed], quantities)
            self._db.executemany("REPLACE INTO hours VALUES (NULL, ?, ?, ?, ?, '', x'')", rows)
            changed_hours += hours
        return changed_hours

    def save_screened(self, table: HourlyTable) -> None:
        """Store `table` as the screened values. Only rows that change get a new id, and are resent."""
        columns = "hour, sensors, raw_quantities, raw, screened_quantities, screened"
        query = f"SELECT {columns} FROM hours WHERE hour >= ? AND hour < ? AND length(sensors)"
        if not (rows := self._db.execute(query, (table.start, table.end)).fetchall()):
            return
        hours, id_blobs, *_ = zip(*rows, strict=True)
        counts, sensor_ids = [len(blob) // 4 for blob in id_blobs], np.frombuffer(b"".join(id_blobs), "<u4")
        values = table.values[sensor_ids, np.repeat([*map(table.get_hour_index, hours)], counts)]
        screened = _pack_values(values, counts, table.quantities)
        changed = (row[:4] + new for row, new in zip(rows, screened, strict=True) if new != row[4:])
        self._db.executemany("REPLACE INTO hours VALUES (NULL, ?, ?, ?, ?, ?, ?)", changed)

    def read_after(self, cursor: int, limit: int) -> Iterator[tuple[int, HourlyTable]]:
        """Yield up to `limit` rows with ids above `cursor`, as (row id, screened table with raw columns)."""
        columns = "id, hour, sensors, screened_quantities, screened, raw_quantities, raw"
        query = f"SELECT {columns} FROM hours WHERE id > ? ORDER BY id LIMIT ?"
        rows = self._db.execute(query, (cursor, limit)).fetchall()
        names = self._sensors.list_names()
        for row_id, hour, id_blob, *stages in rows:
            sensors = tuple(names[sensor_id] for sensor_id in np.frombuffer(id_blob, "<u4").tolist())
            screened, raw = _unpack_hour(hour, sensors, *stages[:2]), _unpack_hour(hour, sensors, *stages[2:])
            yield row_id, add_raw_columns(screened, raw)


def merge_tables(table: HourlyTable, updates: Sequence[HourlyTable]) -> HourlyTable:
    """Return `table` with the non-NaN values of `updates`, whose sensors and hours lie within it."""
    quantities = _sort_quantities({name for each in (table, *updates) for name in each.quantities})
    values = table.select_quantities(quantities).values
    for update in updates:
        new = update.select_quantities(quantities).values
        hours = slice(table.get_hour_index(update.start), table.get_hour_index(update.end))
        np.copyto(values[: len(new), hours], new, where=~np.isnan(new))
    return replace(table, quantities=tuple(quantities), values=values)


def _sort_quantities(names: set[str]) -> list[str]:
    return [name for name in QUANTITIES if name in names] + sorted(names - QUANTITIES.keys())


def _pack_raw_hours(
    hours: list[int], values: Floats, quantities: Sequence[str]
) -> Iterator[tuple[int, bytes, str, bytes]]:
    """Yield a row's hour, sensor ids, quantity names and values from `values` [hour, sensor, quantity]."""
    is_present = ~np.isnan(values).all(axis=2)
    counts, sensor_ids = is_present.sum(axis=1).tolist(), np.nonzero(is_present)[1].astype("<u4")
    packed = _pack_values(values[is_present], counts, quantities)
    for hour, (start, end), raw in zip(hours, pairwise(accumulate(counts, initial=0)), packed, strict=True):
        yield hour, sensor_ids[start:end].tobytes(), *raw


def _pack_values(values: Floats, counts: list[int], quantities: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    """Serialise each run of `counts` (above 0) rows of `values` [row, quantity], without all-NaN columns."""
    values, bounds = values.astype("<f4", copy=False), [*accumulate(counts, initial=0)]
    has_value = np.logical_or.reduceat(~np.isnan(values), bounds[:-1])
    for (start, end), mask in zip(pairwise(bounds), has_value.tolist(), strict=True):
        run = values[start:end] if all(mask) else values[start:end].compress(mask, axis=1)
        yield " ".join(compress(quantities, mask)), run.tobytes()


def _unpack_hour(hour: int, sensors: tuple[str, ...], names: str, blob: bytes) -> HourlyTable:
    quantities = tuple(names.split())
    values = np.frombuffer(blob, "<f4").reshape(len(sensors), 1, len(quantities))
    return HourlyTable(hour, sensors, quantities, values)


def _copy_columns(
    cells: Floats, requested_names: Sequence[str], sensor_ids: Ints, names: list[str], values: Floats
) -> None:
    """Scatter a row's flat `values`, whose columns are `names`, into `cells` [sensor, requested name]."""
    if names == list(requested_names):
        cells[sensor_ids] = values.reshape(len(sensor_ids), len(names))
        return
    for column, name in enumerate(names):
        if name in requested_names:
            cells[sensor_ids, requested_names.index(name)] = values[column :: len(names)]
