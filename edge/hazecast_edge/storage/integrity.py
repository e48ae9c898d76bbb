"""Detects corruption in the database, in its pages and in the content of its rows."""

import json
import sqlite3
import time
from pathlib import Path

from hazecast_edge.common.errors import UserError
from hazecast_edge.data.forecasts import DAY_OUTPUTS, LEADS, OUTPUTS, RECENT_HOURS, TARGETS
from hazecast_edge.inference.adaptation import STATE_SIZE
from hazecast_edge.storage import database
from hazecast_edge.storage.replacement import list_quarantine_directories
from hazecast_edge.storage.sensor_table import ADAPTATION_COLUMNS

CORRUPT_LABEL = "damaged"  # the prefix of a corrupt database's quarantine directory


def _require_floats(column: str, count: object) -> str:
    return f"typeof({column}) = 'blob' AND length({column}) = 4 * {count}"


def _require_stage(stage: str) -> str:
    names = f"{stage}_quantities"
    name_count = f"(length({names}) - length(replace({names}, ' ', '')) + ({names} != ''))"
    has_every_value = _require_floats(stage, f"length(sensors) / 4 * {name_count}")
    return f"{names} NOT GLOB '*[^a-z0-9_ ]*' AND {has_every_value}"


_HAS_VALID_ADAPTATION = " AND ".join(
    f"({column} IS NULL OR {_require_floats(column, STATE_SIZE)})" for column in ADAPTATION_COLUMNS.values()
)

# SQL conditions that hold for every row written, since SQLite checks only its own structures.
# A table's condition refers only to the tables above it, and recovery copies them in this order.
ROW_INVARIANTS = {
    "facts": "is_json(CAST(value AS BLOB))",
    "quantities": "name NOT GLOB '*[^a-z0-9_]*'",
    "sensors": f"typeof(name) = 'text' AND {_HAS_VALID_ADAPTATION}"
    " AND typeof(cadence) IN ('integer', 'null') AND (cadence_samples IS NULL"
    " OR (typeof(cadence_samples) = 'blob' AND length(cadence_samples) % 8 = 0))",
    "held": "is_json(CAST(reading AS BLOB)) AND device IN (SELECT name FROM sensors)",
    "hours": f"typeof(hour) = 'integer' AND {_require_stage('raw')} AND {_require_stage('screened')}"
    " AND has_known_sensors(sensors)",
    "readings": "typeof(time) = 'integer' AND typeof(value) = 'real'"
    " AND sensor BETWEEN 0 AND (SELECT coalesce(max(id), -1) FROM sensors)"
    " AND quantity BETWEEN 0 AND (SELECT coalesce(max(id), -1) FROM quantities)",
    "forecasts": f"{_require_floats('curve', LEADS * len(OUTPUTS))}"
    f" AND {_require_floats('recent', RECENT_HOURS)} AND target IN {tuple(TARGETS)}"
    f" AND typeof(days) = 'blob' AND length(days) % {4 * len(DAY_OUTPUTS)} = 0"
    f" AND (model_p50 IS NULL OR {_require_floats('model_p50', LEADS)}) AND date(first_day) = first_day"
    " AND sensor BETWEEN 0 AND (SELECT coalesce(max(id), -1) FROM sensors)",
    "outlooks": "is_json(message)",
    "rejects": "typeof(time) = 'integer'",
}


class CorruptStateError(UserError):
    """The database in `directory` is corrupt. `symptom` says how that was detected."""

    def __init__(self, directory: Path, symptom: str) -> None:
        super().__init__(
            f"The state in {directory} is damaged ({symptom}). Start the agent, which quarantines it and "
            "recovers the readable rows, or restore a backup with `hazecast-edge restore`."
        )
        self.symptom = symptom


def build_invalid_rows_clause(db: sqlite3.Connection, table: str) -> str:
    """Return a `FROM ... WHERE ...` clause for the invalid rows of `table`, and register its functions."""
    (sensor_count,) = db.execute("SELECT count(*) FROM sensors").fetchone()

    def has_known_sensors(id_blob: object) -> bool:
        return (
            isinstance(id_blob, bytes)
            and not len(id_blob) % 4
            and max(memoryview(id_blob).cast("I"), default=0) < sensor_count
        )

    db.create_function("is_json", 1, _is_json)
    db.create_function("has_known_sensors", 1, has_known_sensors)
    return f"FROM {table} WHERE ({ROW_INVARIANTS[table]}) IS NOT 1"


def find_corruption(db: sqlite3.Connection) -> str | None:
    """Return the first symptom of corruption, or None. Reads the whole file; `db` should be a snapshot."""
    try:
        if (result := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            return str(result).splitlines()[-1]
        for table in ROW_INVARIANTS:
            if db.execute(f"SELECT 1 {build_invalid_rows_clause(db, table)}").fetchone():
                return f"a row of {table} is garbled"
        for table in ("facts", "quantities", "sensors", "rejects"):
            db.execute(f"SELECT * FROM {table}").fetchall()  # raises on invalid UTF-8
    except (sqlite3.Error, UnicodeError) as error:
        if database.is_disk_error(error):
            raise
        return ascii(str(error)[:100])[1:-1]
    return None


def get_corruption_alarms(directory: Path) -> dict[str, str]:
    """Return the `database` alarm while `directory` holds a quarantined corrupt database."""
    if not (quarantined := list_quarantine_directories(directory, CORRUPT_LABEL)):
        return {}
    day = time.strftime("%F", time.gmtime(quarantined[-1].stat().st_mtime))
    return {
        "database": f"It was found damaged on {day}, and what could be read was saved. Check the card. "
        f"Delete {directory / CORRUPT_LABEL}-* to clear this."
    }


def _is_json(text: bytes) -> bool:
    try:
        json.loads(text)
    except TypeError, ValueError:
        return False
    return True
