"""The tables that hold whole messages: weather outlooks, and samples of rejected input."""

import sqlite3
from collections.abc import Iterable, Iterator

from hazecast_edge.data.sensor_names import sanitize_text
from hazecast_edge.data.times import format_time

MAX_REJECTS = 1000

_MAX_TIME = 2**62
# `Outlook.is_forecast` in SQL. A corrupt message counts as false.
_IS_FORECAST = (
    "CASE WHEN json_valid(CAST(message AS TEXT)) THEN"
    " CAST(strftime('%s', json_extract(CAST(message AS TEXT), '$.time[#-1]')) AS INTEGER) > issued END"
)


class OutlookTable:
    """Encoded weather outlooks, keyed by issue time."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add_outlook(self, issued: int, message: bytes) -> bool:
        """Store `message`, or return False if that issue exists: a forecast may have used that one."""
        return (
            self._db.execute("INSERT OR IGNORE INTO outlooks VALUES (?, ?)", (issued, message)).rowcount > 0
        )

    def delete_outlooks(self, issue_times: Iterable[int]) -> None:
        self._db.executemany("DELETE FROM outlooks WHERE issued = ?", zip(issue_times))

    def list_issue_times(self, start: int = 0, end: int = _MAX_TIME) -> list[int]:
        """Return the issue times in [`start`, `end`), ascending."""
        query = "SELECT issued FROM outlooks WHERE issued >= ? AND issued < ? ORDER BY issued"
        return [issued for (issued,) in self._db.execute(query, (start, end))]

    def list_since(self, start: int, end: int = _MAX_TIME) -> list[bytes]:
        """Return the messages issued in [`start`, `end`), oldest first."""
        query = "SELECT message FROM outlooks WHERE issued >= ? AND issued < ? ORDER BY issued"
        return [message for (message,) in self._db.execute(query, (start, end))]

    def iter_between(self, after: int, until: int) -> Iterator[bytes]:
        """Yield the messages issued after `after` and at or before `until`, oldest first."""
        query = "SELECT message FROM outlooks WHERE issued > ? AND issued <= ? ORDER BY issued"
        return (message for (message,) in self._db.execute(query, (after, until)))

    def count_between(self, after: int, until: int) -> int:
        query = "SELECT count(*) FROM outlooks WHERE issued > ? AND issued <= ?"
        return int(self._db.execute(query, (after, until)).fetchone()[0])

    def get_last_issue_time(self) -> int | None:
        """Return the issue time of the newest forecast, skipping past weather."""
        return self._find_newest_forecast(_MAX_TIME)[0]

    def get_newest_forecast(self, origin: int) -> bytes | None:
        """Return the newest message issued at or before `origin`, skipping past weather."""
        return self._find_newest_forecast(origin)[1]

    def _find_newest_forecast(self, origin: int) -> tuple[int, bytes] | tuple[None, None]:
        query = f"SELECT * FROM outlooks WHERE issued <= ? AND {_IS_FORECAST} ORDER BY issued DESC LIMIT 1"
        return self._db.execute(query, (origin,)).fetchone() or (None, None)


class RejectTable:
    """The newest `MAX_REJECTS` rejected messages and InfluxDB lines, with their reasons."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add_reject(self, time: int, source: str, reason: str, payload: bytes) -> None:
        """Store a truncated, printable sample of `payload`, and evict the oldest row if the table is full."""
        texts = (source, reason, payload[:200].decode(errors="replace"))
        row = (time, *(sanitize_text(text[:300]) for text in texts))
        row_id = self._db.execute("INSERT INTO rejects VALUES (NULL, ?, ?, ?, ?)", row).lastrowid or 0
        self._db.execute("DELETE FROM rejects WHERE id <= ?", (row_id - MAX_REJECTS,))

    def list_newest(self, limit: int) -> list[dict[str, str]]:
        """Return up to `limit` rejects, newest first, as `status` prints them."""
        query = "SELECT time, source, reason, sample FROM rejects ORDER BY id DESC LIMIT ?"
        return [
            {"time": format_time(time), "source": source, "reason": reason, "sample": sample}
            for time, source, reason, sample in self._db.execute(query, (limit,))
        ]
