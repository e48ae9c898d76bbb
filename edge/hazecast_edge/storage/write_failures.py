"""Diagnoses why the state cannot be written, and lets `status` report it without a database write."""

import contextlib
import fcntl
import os
from pathlib import Path

from hazecast_edge.common.errors import UserError
from hazecast_edge.storage import database

_MARKER_FILE, _MARKER_BYTES = "stalled", 2048
_MIN_FREE_BYTES = 256 * 1024  # a commit cannot succeed with less


class UnwritableError(UserError):
    """A write to `directory` failed because of the disk or its permissions. It may succeed later."""

    def __init__(self, directory: Path, error: Exception) -> None:
        super().__init__(_format_write_error(directory, getattr(error, "strerror", None) or str(error)))


def find_write_blocker(directory: Path) -> str | None:
    """Return a condition that makes every write to `directory` fail, with its remedy, or None."""
    disk = os.statvfs(directory)
    if disk.f_flag & os.ST_RDONLY:
        return "the disk is read-only. Check the card, and mount it for writing"
    free_blocks = disk.f_bfree if os.geteuid() == 0 else disk.f_bavail
    is_out_of_inodes = disk.f_files and not disk.f_favail
    if (disk.f_blocks and free_blocks * disk.f_frsize < _MIN_FREE_BYTES) or is_out_of_inodes:
        return "the disk is full. Free some space, and keep [keep] max_megabytes below its size"
    paths = [directory, *(directory / name for name in database.ALL_FILES)]
    if any(not os.access(path, os.W_OK) and path.exists() for path in paths):
        return "permission is denied. Check the owner of the directory and of its files"
    return None


def _format_write_error(directory: Path, symptom: str) -> str:
    default_cause = f"{symptom}. Check the disk, its quota, and what else has the database open"
    return f"Cannot write to {directory}: {find_write_blocker(directory) or default_cause}."


class WriteFailureMarker:
    """Signals to other processes that the agent cannot write, in a way that works on a full disk.

    The signal is a file lock, which needs no write and ends with the process. The reason overwrites
    preallocated bytes in the locked file.
    """

    def __init__(self, directory: Path) -> None:
        self._path, self._lock = directory / _MARKER_FILE, contextlib.ExitStack()
        self.reason: str | None = None
        self._write_reason("")

    def set_reason(self, reason: str) -> None:
        self.clear()
        self.reason = reason
        self._write_reason(reason)
        with contextlib.suppress(OSError):
            fcntl.flock(self._lock.enter_context(database.open_descriptor(self._path)), fcntl.LOCK_EX)

    def clear(self) -> None:
        self._lock.close()
        self.reason = None
        self._write_reason("")

    def _write_reason(self, reason: str) -> None:
        with contextlib.suppress(OSError):
            self._path.touch()
            with self._path.open("r+b", buffering=0) as file:
                file.write(os.fsencode(reason)[:_MARKER_BYTES].ljust(_MARKER_BYTES))


def get_disk_alarms(directory: Path) -> dict[str, str]:
    """Return the `disk` alarm if the agent in `directory` has set its `WriteFailureMarker`."""
    path = directory / _MARKER_FILE
    if not database.is_locked(path):
        return {}
    reason = path.read_text(errors="replace").strip() or _format_write_error(directory, "writes fail")
    return {"disk": f"{reason} No reading is acknowledged meanwhile."}
