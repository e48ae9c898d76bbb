"""Replaces the database in a crash-safe way, and keeps the old one in a quarantine directory."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hazecast_edge.common.atomic_file import sync_path
from hazecast_edge.storage import database

MAX_QUARANTINED = 3  # per label, so that a failing card does not fill up with them


@contextmanager
def open_staging_directory(directory: Path) -> Iterator[Path]:
    """Create an empty directory in which to build a replacement. The caller holds `lock_directory`."""
    staging_directory = directory / "workshop"  # a fixed name, so a crashed run's files are removed too
    shutil.rmtree(staging_directory, ignore_errors=True)
    staging_directory.mkdir(mode=0o700)
    try:
        yield staging_directory
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def replace_database(directory: Path, replacement: Path, label: str) -> Path:
    """Install `replacement`, and return the quarantine directory `<label>-<n>` of the old database.

    `replacement` must be complete, closed and on the same file system.
    """
    last_sequence = max(map(_parse_sequence, list_quarantine_directories(directory, label)), default=0)
    quarantine_directory = directory / f"{label}-{last_sequence + 1}"
    replacement.chmod(0o600)
    sync_path(replacement)
    replacement.replace(quarantine_directory.with_suffix(".next"))
    finish_replacement(directory)
    for expired in list_quarantine_directories(directory, label)[:-MAX_QUARANTINED]:
        shutil.rmtree(expired)
    return quarantine_directory


def finish_replacement(directory: Path) -> None:
    """Complete a pending replacement. It takes several renames, so a power cut can interrupt it."""
    for replacement in directory.glob("*-[0-9]*.next"):
        quarantine_directory = replacement.with_suffix("")
        for name in database.ALL_FILES:
            if (directory / name).exists():
                quarantine_directory.mkdir(mode=0o700, exist_ok=True)
                (directory / name).replace(quarantine_directory / name)
        sync_path(directory)  # the old WAL must never be applied to the new file
        replacement.replace(directory / database.DATABASE_FILE)
        sync_path(directory)


def list_quarantine_directories(directory: Path, label: str) -> list[Path]:
    """Return those with `label`, oldest first. They are numbered, because the clock may be wrong."""
    return sorted(filter(_parse_sequence, directory.glob(f"{label}-*")), key=_parse_sequence)


def _parse_sequence(path: Path) -> int:
    suffix = path.name.partition("-")[2]
    return int(suffix) if suffix.isdecimal() else 0
