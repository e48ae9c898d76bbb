"""The InfluxDB outbox: one cursor per table over the stored rows, so that nothing is stored twice."""

import sqlite3
from typing import Literal

from hazecast_edge.storage.key_value_store import KeyValueStore

OutboxTable = Literal["hours", "forecasts"]
OUTBOX_TABLES: tuple[OutboxTable, ...] = ("hours", "forecasts")


class Outbox:
    """Tracks which rows of `hours` and `forecasts` InfluxDB has received."""

    def __init__(self, db: sqlite3.Connection, values: KeyValueStore) -> None:
        self._db, self._values = db, values

    @property
    def enabled(self) -> bool:
        return self._values.influx_enabled

    def set_target(self, target: str | None) -> None:
        """Name the destination, or disable the outbox with None. A new destination receives every row."""
        self._values.influx_enabled = target is not None
        if target is not None and self._values.influx_target != target:
            self._values.influx_target = target
            self.set_stale_hours([])
            for table in OUTBOX_TABLES:
                self.set_cursor(table, 0)

    def get_cursor(self, table: OutboxTable) -> int:
        """Return the id up to which InfluxDB has accepted every row of `table`, or 0."""
        return int(self._values.read_json(f"sent_{table}") or 0)

    def set_cursor(self, table: OutboxTable, row_id: int) -> None:
        self._values.write_json(f"sent_{table}", row_id)

    def get_newest_id(self, table: OutboxTable, max_id: int = 2**62) -> int:
        """Return the highest row id in `table` that is at most `max_id`, or 0."""
        query = f"SELECT coalesce(max(id), 0) FROM {table} WHERE id <= ?"
        return int(self._db.execute(query, (max_id,)).fetchone()[0])

    def count_rows(self, table: OutboxTable, cursor: int, max_id: int = 2**62, limit: int = -1) -> int:
        """Return the number of rows of `table` with ids in (`cursor`, `max_id`], up to `limit`."""
        query = f"SELECT count(*) FROM (SELECT 1 FROM {table} WHERE id > ? AND id <= ? LIMIT ?)"
        return int(self._db.execute(query, (cursor, max_id, limit)).fetchone()[0])

    def get_stale_hours(self) -> list[int]:
        """Return the hours for which InfluxDB holds a withheld value that could not be deleted."""
        return list(self._values.read_json("influx_stale_hours") or ())

    def set_stale_hours(self, hours: list[int]) -> None:
        self._values.write_json("influx_stale_hours", hours or None)

    def count_pending(self) -> int:
        """Return the number of unsent rows, each a forecast or one hour of the whole site."""
        if not self.enabled:
            return 0
        return sum(self.count_rows(table, self.get_cursor(table)) for table in OUTBOX_TABLES)
