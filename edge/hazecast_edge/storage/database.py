"""Connects to the SQLite database, migrates it, and locks its directory against a second writer."""

import fcntl
import os
import sqlite3
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hazecast_edge.common.errors import UserError
from hazecast_edge.storage.schema import APPLICATION_ID, MIGRATIONS

DATABASE_FILE = "state.db"
WAL_FILE = f"{DATABASE_FILE}-wal"
ALL_FILES = (DATABASE_FILE, WAL_FILE, f"{DATABASE_FILE}-shm")

_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_DISK_CODES = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_READONLY,
)


def is_corruption_error(error: BaseException) -> bool:
    return _get_primary_code(error) in _CORRUPTION_CODES


def is_disk_error(error: BaseException) -> bool:
    """Return whether `error` leaves the file intact, so that the same call may succeed later."""
    return _get_primary_code(error) in _DISK_CODES


def _get_primary_code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def connect_for_writing(directory: Path) -> sqlite3.Connection:
    """Return a connection after creating or migrating the database. The caller holds `lock_directory`."""
    db = sqlite3.connect(directory / DATABASE_FILE)
    try:
        version = _read_schema_version(db, directory)
        _make_private(directory)
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("PRAGMA synchronous = FULL")  # MQTT acknowledgements follow each commit
        db.execute("PRAGMA journal_size_limit = 8000000")
        migrate_schema(db, version)
    except BaseException:
        db.close()
        raise
    return db


def _make_private(directory: Path) -> None:
    """Restrict world-readable files: indoor readings reveal occupancy. A new WAL inherits the mode."""
    for name in ALL_FILES:
        with suppress(OSError):  # absent, or on a read-only disk
            if (directory / name).stat().st_mode & stat.S_IRWXO:
                (directory / name).chmod(0o600)


def migrate_schema(db: sqlite3.Connection, version: int) -> None:
    """Apply the migrations that follow `version`, each in its own transaction."""
    db.setconfig(sqlite3.SQLITE_DBCONFIG_DEFENSIVE, False)  # some builds enable it; it locks sqlite_schema
    for new_version, migration in enumerate(MIGRATIONS[version:], version + 1):
        pragmas = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {new_version}"
        db.executescript(f"BEGIN; {migration}; {pragmas}; COMMIT;")


def connect_for_reading(directory: Path) -> sqlite3.Connection:
    """Return a read-only connection. Raise UserError unless the database has the current schema."""
    if (directory / DATABASE_FILE).is_file():
        try:
            db, version = connect_with_version(directory)
        except sqlite3.Error as error:
            if not is_disk_error(error):
                raise
            # Readers share a WAL index file, which cannot be created on a full or read-only disk.
            has_wal = (directory / WAL_FILE).exists() and (directory / WAL_FILE).stat().st_size
            db, version = connect_with_version(directory, "readonly_shm=1" if has_wal else "immutable=1")
        if version == len(MIGRATIONS):
            return db
        db.close()
        if version:
            raise UserError(
                f"The state in {directory} has an older format. Run the agent once to upgrade it."
            )
    if is_locked(directory):
        raise UserError(f"The agent has not written to {directory} yet. If this persists, check its log.")
    raise UserError(f"There is no state in {directory}. Give the agent's state directory with --state.")


def connect_read_only(directory: Path, uri_parameters: str = "") -> sqlite3.Connection:
    """Return a read-only connection without checking the schema."""
    uri = (directory / DATABASE_FILE).resolve().as_uri()
    return sqlite3.connect(f"{uri}?mode=ro&{uri_parameters}", uri=True)


def connect_with_version(directory: Path, uri_parameters: str = "") -> tuple[sqlite3.Connection, int]:
    """Return a read-only connection and the schema version. Raise UserError if that is unsupported."""
    db = connect_read_only(directory, uri_parameters)
    try:
        return db, _read_schema_version(db, directory)
    except BaseException:
        db.close()
        raise


def _read_schema_version(db: sqlite3.Connection, directory: Path) -> int:
    application_id, version, table_count = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if table_count and application_id != APPLICATION_ID:
        raise UserError(
            f"{directory / DATABASE_FILE} belongs to another program. Choose another directory with --state."
        )
    if version > len(MIGRATIONS):
        raise UserError(f"The state in {directory} was written by a newer Hazecast. Upgrade this one.")
    return int(version)


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Make this process the only writer in `directory`. Locking the directory works on a full disk too."""
    directory.mkdir(parents=True, exist_ok=True, mode=0o700)
    with open_descriptor(directory) as descriptor:
        for _ in range(10):  # `is_locked` in another process holds the lock briefly
            if _try_lock(descriptor, fcntl.LOCK_EX):
                yield
                return
            time.sleep(0.05)
    raise UserError(f"An agent is already running on {directory}. Stop it first, or choose another --state.")


def is_locked(path: Path) -> bool:
    """Return whether a process holds a lock on `path`. The kernel releases it on exit, so none is stale."""
    if not path.exists():
        return False
    with open_descriptor(path) as descriptor:
        return not _try_lock(descriptor, fcntl.LOCK_SH)


def _try_lock(descriptor: int, operation: int) -> bool:
    try:
        fcntl.flock(descriptor, operation | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def open_descriptor(path: Path) -> Iterator[int]:
    """Open a read-only descriptor for a file or a directory."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
