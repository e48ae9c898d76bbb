"""Issued forecasts: one immutable row per origin, sensor and target."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from hazecast_edge.data.arrays import Floats, Ints, create_nan_array
from hazecast_edge.data.forecasts import (
    DAY_OUTPUTS,
    LEADS,
    OUTPUTS,
    P50,
    RECENT_HOURS,
    TARGETS,
    ForecastBatch,
    ForecastSet,
)
from hazecast_edge.storage.sensor_table import NameTable, to_row_blobs

FORECAST_BATCH_SIZE = 256  # in sensors; bounds memory use, however many there are

type _Row = tuple[Any, ...]

_SELECT = (
    "SELECT origin, sensor, target, first_day, threshold, outlook_issued, length(days),"
    " history_hours, curve, recent, days, model_p50 FROM forecasts"
)
_TARGET, _BATCH_KEY = 2, slice(3, 7)  # columns of `_SELECT`; the key is equal within a batch
_MODEL_ID_LENGTH = 12  # hex digits of the SHA-256
_IS_LISTED_SENSOR = "sensor IN (SELECT value FROM json_each(?))"
_RECENT_ORIGINS = "SELECT hour FROM hours ORDER BY hour DESC LIMIT 168"


class ForecastTable:
    """The `forecasts` table, read and written in batches."""

    def __init__(self, db: sqlite3.Connection, sensors: NameTable) -> None:
        self._db, self._sensors = db, sensors

    def add_set(self, forecasts: ForecastSet, model_sha256: str) -> int:
        """Store the `forecasts` that do not exist yet, and return the number of sensors that had none."""
        query = "SELECT count(DISTINCT sensor) FROM forecasts WHERE origin = ? AND " + _IS_LISTED_SENSOR
        sensor_ids = [self._sensors.ids[name] for name in forecasts.sensors]
        (stored_count,) = self._db.execute(query, (forecasts.origin, str(sensor_ids))).fetchone()
        rows = [row for batch in forecasts.batches.values() for row in self._encode_rows(batch, model_sha256)]
        self._db.executemany(
            "INSERT OR IGNORE INTO forecasts (sensor, history_hours, curve, recent, days, model_p50, origin,"
            f" target, model, first_day, threshold, outlook_issued) VALUES ({', '.join('?' * 12)})",
            sorted(rows, key=itemgetter(0)),  # a sensor's targets get consecutive ids
        )
        return len(sensor_ids) - int(stored_count)

    def add_batch(self, batch: ForecastBatch, model_sha256: str) -> int:
        return self.add_set(ForecastSet.from_batches([batch]), model_sha256)

    def iter_sets(self, start: int = 0, end: int = 2**62) -> Iterator[ForecastSet]:
        """Return the forecasts with origins in [`start`, `end`), ordered by origin and sensor id."""
        return self._query_sets("origin >= ? AND origin < ?", start, end)

    def iter_batches(self, start: int = 0, end: int = 2**62, target: str = "pm25") -> Iterator[ForecastBatch]:
        """Like `iter_sets`, for one `target`."""
        sets = self._query_sets("origin >= ? AND origin < ? AND target = ?", start, end, target)
        return (forecasts.batches[target] for forecasts in sets)

    def get_set(self, sensor: str, origin: int) -> ForecastSet | None:
        return next(
            self._query_sets("origin = ? AND sensor = ?", origin, self._sensors.ids.get(sensor)), None
        )

    def get_newest_set(self, sensor: str) -> ForecastSet | None:
        """Return the forecasts from the newest origin of `sensor` in the last 168 stored hours, or None."""
        return self._query_newest(sensor, tuple(TARGETS))

    def get_newest(self, sensor: str, target: str = "pm25") -> ForecastBatch | None:
        """Like `get_newest_set`, for one `target`."""
        forecasts = self._query_newest(sensor, (target,))
        return forecasts.batches[target] if forecasts else None

    def read_after(self, cursor: int, limit: int, max_id: int = 2**62) -> tuple[int, list[ForecastSet]]:
        """Return the last id and the sets of the next `limit` rows with ids in (`cursor`, `max_id`].

        The last sensor's rows are completed beyond `limit`. A sensor whose other targets were stored earlier,
        before a late reading, has those too. The last id is `cursor` if there is no row.
        """
        query = "SELECT origin, sensor, id FROM forecasts WHERE id > ? AND id <= ? ORDER BY id LIMIT ?"
        keys = self._db.execute(query, (cursor, max_id, limit + len(TARGETS))).fetchall()
        keys = [key for index, key in enumerate(keys) if index < limit or key[:2] == keys[limit - 1][:2]]
        last_id, sets = keys[-1][2] if keys else cursor, list[ForecastSet]()
        condition = f"origin = ? AND {_IS_LISTED_SENSOR} AND +id <= ?"
        for origin, group in groupby(keys, itemgetter(0)):
            sets += self._query_sets(condition, origin, str([key[1] for key in group]), last_id)
        return last_id, sets

    def get_last_id(self, before_origin: int = 2**62) -> int:
        """Return the id that precedes every forecast from `before_origin` on; by default, the highest id."""
        query = "SELECT min(+id) - 1 FROM forecasts WHERE origin >= ?"  # the + selects the index on origin
        (row_id,) = self._db.execute(query, (before_origin,)).fetchone()
        if row_id is None:
            (row_id,) = self._db.execute("SELECT coalesce(max(id), 0) FROM forecasts").fetchone()
        return int(row_id)

    def read_curves(
        self, origin: int, target: str, sensor_ids: Ints, model_sha256: str
    ) -> tuple[Floats, Floats]:
        """Return `curve` and `model_median` for `sensor_ids`, NaN where `model_sha256` issued no forecast."""
        curve = create_nan_array(len(sensor_ids), LEADS, len(OUTPUTS))
        query = "SELECT requested.key, curve, model_p50 FROM json_each(?) AS requested"
        query += " CROSS JOIN forecasts ON origin = ? AND sensor = requested.value AND target = ?"
        parameters = str(sensor_ids.tolist()), origin, target, model_sha256[:_MODEL_ID_LENGTH]
        if not (rows := self._db.execute(f"{query} AND model = ?", parameters).fetchall()):
            return curve, create_nan_array(len(sensor_ids), LEADS)
        indices, curves, medians = zip(*rows, strict=True)
        curve[list(indices)] = _from_blobs(curves, LEADS, len(OUTPUTS))
        return curve, _decode_model_median(curve, indices, medians)

    def _encode_rows(self, batch: ForecastBatch, model_sha256: str) -> Iterator[_Row]:
        shared = (
            batch.origin,
            batch.target.quantity,
            model_sha256[:_MODEL_ID_LENGTH],
            str(batch.first_day),
            batch.threshold,
            batch.outlook_issued,
        )
        medians = zip(to_row_blobs(batch.model_median), batch.fallback.tolist(), strict=True)
        rows = zip(
            [self._sensors.ids[name] for name in batch.sensors],
            batch.history_hours.tolist(),
            *map(to_row_blobs, (batch.curve, batch.recent, batch.days)),
            [median if is_fallback else None for median, is_fallback in medians],
            strict=True,
        )
        return (row + shared for row in rows)

    def _query_newest(self, sensor: str, targets: Sequence[str]) -> ForecastSet | None:
        self._sensors.list_names()  # refreshes `ids` in a reader
        matches = f"sensor = ?1 AND target IN ({', '.join(f'?{index + 2}' for index in range(len(targets)))})"
        origins = f"SELECT origin FROM forecasts WHERE origin IN ({_RECENT_ORIGINS}) AND {matches}"
        condition = f"origin = ({origins} ORDER BY origin DESC LIMIT 1) AND {matches}"
        return next(self._query_sets(condition, self._sensors.ids.get(sensor), *targets), None)

    def _query_sets(self, condition: str, *parameters: object) -> Iterator[ForecastSet]:
        rows = self._db.execute(f"{_SELECT} WHERE {condition} ORDER BY origin, sensor", parameters)
        for rows_by_target in _split_into_sets(rows):
            yield ForecastSet.from_batches(map(self._decode_batch, rows_by_target.values()))

    def _decode_batch(self, rows: list[_Row]) -> ForecastBatch:
        origin, _, target, first_day, threshold, outlook_issued = rows[0][:6]
        _, sensor_ids, *_, history_hours, curves, recent, days, medians = zip(*rows, strict=True)
        names, curve = self._sensors.list_names(), _from_blobs(curves, LEADS, len(OUTPUTS))
        return ForecastBatch(
            origin=origin,
            sensors=[names[sensor_id] for sensor_id in sensor_ids],
            curve=curve,
            model_median=_decode_model_median(curve, range(len(rows)), medians),
            fallback=np.array([median is not None for median in medians]),
            recent=_from_blobs(recent, RECENT_HOURS),
            history_hours=np.array(history_hours),
            first_day=date.fromisoformat(first_day),
            days=_from_blobs(days, -1, len(DAY_OUTPUTS)),
            threshold=threshold,
            outlook_issued=outlook_issued,
            target=TARGETS[target],
        )


def _split_into_sets(rows: Iterable[_Row]) -> Iterator[dict[str, list[_Row]]]:
    """Yield each set's rows by target, given `rows` in the order of origin and sensor."""
    for _, origin_rows in groupby(rows, itemgetter(0)):
        rows_by_target: dict[str, list[_Row]] = {}
        sensor_count = 0
        for _, group in groupby(origin_rows, itemgetter(1)):
            sensor_rows, starts_set = [*group], sensor_count == FORECAST_BATCH_SIZE
            for row in sensor_rows:
                if batch_rows := rows_by_target.get(row[_TARGET]):
                    starts_set |= row[_BATCH_KEY] != batch_rows[0][_BATCH_KEY]
            if starts_set:
                yield rows_by_target
                rows_by_target, sensor_count = {}, 0
            for row in sensor_rows:
                rows_by_target.setdefault(row[_TARGET], []).append(row)
            sensor_count += 1
        yield rows_by_target


def _from_blobs(blobs: Sequence[bytes], *row_shape: int) -> Floats:
    return np.frombuffer(b"".join(blobs), "<f4").reshape(len(blobs), *row_shape)


def _decode_model_median(curve: Floats, indices: Sequence[int], blobs: Sequence[bytes | None]) -> Floats:
    """Return the model's median, which has its own blob only where a fallback replaced it in `curve`."""
    model_median = curve[..., P50].copy()
    for index, blob in zip(indices, blobs, strict=True):
        if blob is not None:
            model_median[index] = np.frombuffer(blob, "<f4")
    return model_median
