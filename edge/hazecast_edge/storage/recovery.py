"""Builds a valid database from the readable rows of a corrupt one."""

import shutil
import sqlite3
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from hazecast_edge.common.steps import run_steps
from hazecast_edge.config.site import Config
from hazecast_edge.data.times import HOUR, MICROSECONDS_PER_SECOND
from hazecast_edge.storage import database
from hazecast_edge.storage.integrity import CORRUPT_LABEL, ROW_INVARIANTS, build_invalid_rows_clause
from hazecast_edge.storage.outbox import OUTBOX_TABLES
from hazecast_edge.storage.replacement import open_staging_directory, replace_database
from hazecast_edge.storage.rescreening import rescreen_hours
from hazecast_edge.storage.state import State

Row = tuple[Any, ...]

_RECOVERED_FILE = "saved.db"
_MAX_NAME_ID = 100_000  # a higher sensor or quantity id is corrupt
_MAX_KEY = 2**62
_MAX_ROWS_PER_QUERY = 1024
_PAGE_SIZE = 4096
_PAGE_COUNT_FIELD = slice(28, 32)  # of the file header; if it is zero, SQLite uses the file's size


def salvage_database(config: Config, on_progress: Callable[[], object]) -> tuple[str, Path]:
    """Replace the corrupt database. Return a summary of the recovered rows, and the quarantine directory.

    The caller holds `lock_directory`. `on_progress` is called periodically, and must return a false value.
    """
    with open_staging_directory(config.state) as staging_directory:
        recovered_path = staging_directory / _RECOVERED_FILE
        with closing(sqlite3.connect(recovered_path)) as db:
            database.migrate_schema(db, 0)
            db.set_progress_handler(lambda: bool(on_progress()), 1_000_000)
            with _open_corrupt_database(config.state, staging_directory) as corrupt_db:
                for table in ROW_INVARIANTS:
                    _copy_table(corrupt_db, db, table)
            state = State(db, config.state)
            _clamp_outbox_cursors(state)
            _rebuild_lost_hours(state, config)
            state.commit()
            summary = ", ".join(
                f"{db.execute(f'SELECT count(*) FROM {table}').fetchone()[0]:,} rows of {table}"
                for table in ("readings", "hours", "forecasts")
            )
            if state.values.mqtt_client_id is None:
                summary += ", but not the MQTT session: what the broker held for it is lost"
        return summary, replace_database(config.state, recovered_path, CORRUPT_LABEL)


@contextmanager
def _open_corrupt_database(directory: Path, staging_directory: Path) -> Iterator[sqlite3.Connection]:
    """Open the database or, if its schema is unreadable, a copy with a new database's first page.

    That page holds only the header and the schema, whose root page numbers are the same in every database.
    """
    with closing(_connect_leniently(directory)) as db:
        if _has_readable_schema(db):
            yield db
            return
    for name in (database.DATABASE_FILE, database.WAL_FILE):
        if (directory / name).exists():
            shutil.copyfile(directory / name, staging_directory / name)
    with (
        (staging_directory / _RECOVERED_FILE).open("rb") as new_file,
        (staging_directory / database.DATABASE_FILE).open("r+b") as copied_file,
    ):
        first_page = bytearray(new_file.read(_PAGE_SIZE))
        first_page[_PAGE_COUNT_FIELD] = bytes(4)
        copied_file.write(first_page)
    with closing(_connect_leniently(staging_directory)) as db:
        yield db


def _connect_leniently(directory: Path) -> sqlite3.Connection:
    db = database.connect_read_only(directory)
    db.execute("PRAGMA writable_schema = ON")  # otherwise SQLite rejects a truncated file entirely
    return db


def _has_readable_schema(db: sqlite3.Connection) -> bool:
    try:
        db.execute("SELECT 1 FROM facts, sensors, readings, hours, forecasts WHERE 0")
    except sqlite3.DatabaseError, UnicodeError:
        return False
    return True


def _copy_table(corrupt_db: sqlite3.Connection, db: sqlite3.Connection, table: str) -> None:
    def copy_columns(columns: list[str], key_size: int) -> None:
        placeholders = ", ".join("?" * len(columns))
        statement = f"INSERT OR IGNORE INTO {table} ({', '.join(columns)}) VALUES ({placeholders})"
        for rows in CorruptTableReader(
            corrupt_db, table, columns, key_size, _list_probe_keys(db, columns[0])
        ):
            db.executemany(statement, rows)
        db.execute(f"DELETE {build_invalid_rows_clause(db, table)}")

    table_info = db.execute("SELECT name, pk FROM pragma_table_info(?)", (table,)).fetchall()
    # A database of an older version lacks some columns or tables.
    old_columns = {name for (name,) in corrupt_db.execute("SELECT name FROM pragma_table_info(?)", (table,))}
    if columns := [name for name, _ in table_info if name in old_columns]:
        copy_columns(columns, sum(bool(key_index) for _, key_index in table_info))
    if table in ("sensors", "quantities"):
        copy_columns(["name", "id"], 1)  # the unique index holds a second copy of the names
        db.execute(f"DELETE FROM {table} WHERE id NOT BETWEEN 0 AND {_MAX_NAME_ID}")
        (max_id,) = db.execute(f"SELECT coalesce(max(id), 0) FROM {table}").fetchone()
        placeholder_rows = ((row_id, f"lost_{row_id}") for row_id in range(max_id))  # ids must have no gaps
        db.executemany(f"INSERT OR IGNORE INTO {table} (id, name) VALUES (?, ?)", placeholder_rows)


def _list_probe_keys(db: sqlite3.Connection, column: str) -> list[int] | None:
    """Return likely values of the key `column`, or None if it holds text."""
    if column == "name":
        return None
    if column == "id":
        return sorted({int(1.05**power) for power in range(450)})
    scale = MICROSECONDS_PER_SECOND if column == "time" else 1
    query = "SELECT hour + 5400 FROM hours WHERE hour BETWEEN 0 AND 1e10 ORDER BY hour DESC LIMIT 500"
    return [time * scale for (time,) in db.execute(query)]


def _clamp_outbox_cursors(state: State) -> None:
    """Move each cursor back to the newest recovered row, or new rows would get ids that it has passed."""
    for table in OUTBOX_TABLES:
        query = "SELECT max(seq) FROM sqlite_sequence WHERE name = ?"
        (max_id,) = state.db.execute(query, (table,)).fetchone()
        state.outbox.set_cursor(table, min(state.outbox.get_cursor(table), max_id or 0))


def _rebuild_lost_hours(state: State, config: Config) -> None:
    """Recompute the closed hours that were lost but whose readings were recovered."""
    stored_hours = state.hours.list_hours()
    if not (closed_hour := state.values.closed_hour or max(stored_hours, default=0)):
        return
    state.values.closed_hour = closed_hour
    sensor_hours = state.readings.iter_sensor_hours(closed_hour % HOUR, closed_hour + HOUR)
    lost_hours = sorted({hour for _, hour in sensor_hours} - set(stored_hours))
    for hour in lost_hours:
        state.hours.merge_raw(run_steps(state.readings.compute_means(hour)), overwrite=False)
    rescreen_hours(state, config, lost_hours)


@dataclass(frozen=True)
class CorruptTableReader:
    """Iterates over the readable rows of a corrupt table, in batches.

    It scans a key range from both ends until it hits corruption, probes for a readable row in between,
    and repeats on the ranges on either side of that row.
    """

    db: sqlite3.Connection
    table: str
    columns: Sequence[str]
    key_size: int  # the number of leading columns that form an index
    probe_keys: Sequence[int] | None  # likely values of the first column; None if it holds text

    def __iter__(self) -> Iterator[list[Row]]:
        integer_range = (self._make_key(-_MAX_KEY), self._make_key(_MAX_KEY))
        ranges = [(("",), ("\U0010ffff",)) if self.probe_keys is None else integer_range]
        while ranges:
            low, high = ranges.pop()
            if (last_key := (yield from self._scan_range(low, high, "ASC"))) is None:
                continue
            low, high = last_key, (yield from self._scan_range(last_key, high, "DESC")) or last_key
            if row := self._probe_range(low, high):
                yield [row]
                ranges += [(low, row[: self.key_size]), (row[: self.key_size], high)]

    def _scan_range(self, low: Row, high: Row, order: str) -> Generator[list[Row], None, Row | None]:
        """Yield rows in `order`. Return the last key before any corruption, or None if there was none."""
        limit = _MAX_ROWS_PER_QUERY
        while limit:
            if (rows := self._read_rows(low, high, order, limit)) is None:
                limit //= 4
            elif not rows:
                return None
            else:
                yield rows
                last_key = rows[-1][: self.key_size]
                low, high = (last_key, high) if order == "ASC" else (low, last_key)
        return low if order == "ASC" else high

    def _probe_range(self, low: Row, high: Row) -> Row | None:
        """Return any readable row strictly between `low` and `high`, or None."""
        if self.probe_keys is None:
            return None
        first, last = int(low[0]), int(high[0])
        steps = sorted({int(2 ** (power / 4)) for power in range(4 * (last - first).bit_length())})
        for start in (*self.probe_keys, *(first + step for step in steps), *(last - step for step in steps)):
            if first < start < last and (rows := self._read_rows(self._make_key(start), high, "ASC", 1)):
                return rows[0]
        return None

    def _read_rows(self, low: Row, high: Row, order: str, limit: int) -> list[Row] | None:
        """Return None on corruption. Unordered keys count as corruption, or a scan might never end."""
        key_columns = self.columns[: self.key_size]
        key, placeholders = ", ".join(key_columns), ", ".join("?" * self.key_size)
        query = f"SELECT {', '.join(self.columns)} FROM {self.table}"
        query += f" WHERE ({key}) > ({placeholders}) AND ({key}) < ({placeholders})"
        query += f" ORDER BY {', '.join(f'{column} {order}' for column in key_columns)} LIMIT {limit}"
        try:
            rows = self.db.execute(query, (*low, *high)).fetchall()
            keys = [low, *(row[: self.key_size] for row in rows[:: 1 if order == "ASC" else -1]), high]
            return rows if not rows or all(left < right for left, right in pairwise(keys)) else None
        except sqlite3.DatabaseError, MemoryError, TypeError, UnicodeError:
            return None

    def _make_key(self, first_value: int) -> Row:
        return (first_value, *[-1] * (self.key_size - 1))
