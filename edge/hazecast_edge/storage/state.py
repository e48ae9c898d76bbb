"""Opens the state, which bundles every table over one connection, for its one writer or for a reader."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from hazecast_edge.common.errors import UserError
from hazecast_edge.data.times import find_grid_mismatch
from hazecast_edge.storage import database
from hazecast_edge.storage.forecast_table import ForecastTable
from hazecast_edge.storage.hour_table import HourTable
from hazecast_edge.storage.integrity import CorruptStateError
from hazecast_edge.storage.key_value_store import Counters, KeyValueStore
from hazecast_edge.storage.message_tables import OutlookTable, RejectTable
from hazecast_edge.storage.outbox import Outbox
from hazecast_edge.storage.reading_table import ReadingTable
from hazecast_edge.storage.sensor_table import SensorTable
from hazecast_edge.storage.write_failures import UnwritableError


class State:
    """The tables of one connection. Only the thread that opened it may use it."""

    def __init__(self, db: sqlite3.Connection, directory: Path) -> None:
        self.db, self.directory = db, directory
        self.values = KeyValueStore(db)
        self.counters = Counters(self.values)
        self.outbox = Outbox(db, self.values)
        self.sensors = SensorTable(db)
        self.readings = ReadingTable(db, self.sensors)
        self.hours = HourTable(db, self.sensors, self.values)
        self.forecasts = ForecastTable(db, self.sensors)
        self.outlooks = OutlookTable(db)
        self.rejects = RejectTable(db)
        self.sensors.list_names()  # loads `sensors.ids`

    @property
    def has_uncommitted_changes(self) -> bool:
        return self.db.in_transaction or self.counters.has_unsaved or self.readings.buffered_count > 0

    def commit(self) -> None:
        self.readings.flush_readings()
        self.counters.flush()
        self.db.commit()

    def set_utc_offset(self, utc_offset: int, source: str) -> None:
        """Store the site's standard time. Raise UserError, naming `source`, if it changes the hour grid."""
        check_hour_grid(self.directory, self.values.utc_offset, utc_offset, source)
        self.values.utc_offset = utc_offset


def check_hour_grid(directory: Path, stored_offset: int | None, utc_offset: int, source: str) -> None:
    """Raise UserError, naming `source`, if `utc_offset` gives another hour grid than `stored_offset`."""
    if mismatch := find_grid_mismatch(stored_offset, utc_offset):
        raise UserError(
            f"The hours in {directory} start at {mismatch[0]} UTC, but those of {source} "
            f"at {mismatch[1]}. Use one for this site's zone, or a new --state."
        )


def read_offset_and_sensors(directory: Path) -> tuple[int | None, list[str]]:
    """Return the UTC offset and the sensor names of a state of any supported version, or of none.

    Raise UserError if the agent would refuse the state.
    """
    if not (directory / database.DATABASE_FILE).is_file():
        return None, []
    try:
        db, version = database.connect_with_version(directory)
        with closing(db):
            return (KeyValueStore(db).utc_offset, SensorTable(db).list_names()) if version else (None, [])
    except sqlite3.Error as error:
        if database.is_corruption_error(error):
            raise CorruptStateError(directory, str(error)) from None
        raise UserError(
            f"Cannot read the state in {directory}: {error}. Run this as the agent's user."
        ) from None


@contextmanager
def open_writer(directory: Path) -> Iterator[State]:
    """Open the state for writing. The caller holds `lock_directory`; uncommitted changes are discarded.

    SQLite errors within the block become CorruptStateError or UnwritableError where they apply.
    """
    try:
        with closing(database.connect_for_writing(directory)) as db:
            yield State(db, directory)
    except sqlite3.Error as error:
        if database.is_corruption_error(error):
            raise CorruptStateError(directory, str(error)) from None
        if database.is_disk_error(error):
            raise UnwritableError(directory, error) from None
        raise


@contextmanager
def open_reader(directory: Path, snapshot: bool = True) -> Iterator[State]:
    """Open the state read-only, whether or not the agent is running.

    A long-lived reader passes `snapshot=False`, to see new commits and let the WAL be checkpointed.
    """
    try:
        with closing(database.connect_for_reading(directory)) as db:
            if snapshot:
                db.execute("BEGIN")
            yield State(db, directory)
    except sqlite3.Error as error:
        if database.is_corruption_error(error):
            raise CorruptStateError(directory, str(error)) from None
        raise UserError(
            f"Cannot read the state in {directory}: {error}. "
            "Run this as the agent's user, and check the disk."
        ) from None
