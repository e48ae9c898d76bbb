"""Writes and restores backups: a ZIP file with a database snapshot and the models received as updates."""

import shutil
import sqlite3
import tempfile
import zipfile
import zlib
from contextlib import closing, suppress
from pathlib import Path

from hazecast_edge.common.atomic_file import open_atomic, sync_path
from hazecast_edge.common.errors import UserError
from hazecast_edge.storage.database import DATABASE_FILE, connect_for_writing, lock_directory
from hazecast_edge.storage.integrity import CorruptStateError, find_corruption
from hazecast_edge.storage.replacement import finish_replacement, open_staging_directory, replace_database
from hazecast_edge.storage.state import open_reader
from hazecast_edge.storage.write_failures import UnwritableError

_MODEL_PATTERN = "models/*.onnx"


def write_backup(directory: Path, output_path: Path) -> None:
    """Back up the state in `directory`, which is safe while the agent runs.

    An existing `output_path` is replaced only once the new backup is complete and verified.
    """
    if output_path.resolve().is_relative_to(directory.resolve()):
        raise UserError(
            f"{output_path} is inside the state. Write the backup somewhere else, ideally on another disk."
        )
    with tempfile.TemporaryDirectory(prefix=f".{output_path.name}.", dir=output_path.parent) as temporary:
        snapshot_path = Path(temporary, DATABASE_FILE)
        with open_reader(directory) as state, closing(sqlite3.connect(snapshot_path)) as snapshot:
            try:
                state.db.backup(snapshot)
            except sqlite3.OperationalError as error:
                raise UnwritableError(output_path.parent, error) from None
            if symptom := find_corruption(snapshot):
                raise CorruptStateError(directory, symptom)
        with (
            open_atomic(output_path, durable=True, private=True) as file,  # indoor readings reveal occupancy
            zipfile.ZipFile(
                file, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
            ) as archive,
        ):
            archive.write(snapshot_path, DATABASE_FILE)
            for model_path in directory.glob(_MODEL_PATTERN):
                with suppress(FileNotFoundError):  # an update has just deleted it
                    archive.write(model_path, model_path.relative_to(directory))


def restore_backup(backup_path: Path, directory: Path) -> Path | None:
    """Restore a backup into `directory`. Return the replaced database's quarantine directory, if any."""
    with lock_directory(directory), open_staging_directory(directory) as staging_directory:
        finish_replacement(directory)
        _extract_backup(backup_path, staging_directory)
        for model_path in staging_directory.glob(_MODEL_PATTERN):
            (directory / model_path.parent.name).mkdir(exist_ok=True)
            sync_path(model_path)
            model_path.replace(directory / model_path.relative_to(staging_directory))
        quarantine_directory = replace_database(directory, staging_directory / DATABASE_FILE, "replaced")
    return quarantine_directory if quarantine_directory.exists() else None


def _extract_backup(backup_path: Path, staging_directory: Path) -> None:
    try:
        with zipfile.ZipFile(backup_path) as archive:
            members = [archive.getinfo(DATABASE_FILE)]
            members += [
                member for member in archive.infolist() if Path(member.filename).match(_MODEL_PATTERN)
            ]
            if not members[0].file_size:
                raise EOFError("its database is empty")
            total_bytes = sum(member.file_size for member in members)
            if total_bytes > shutil.disk_usage(staging_directory).free:
                raise UserError(
                    f"{backup_path} unpacks to {total_bytes / 1e6:,.0f} MB, more than the disk has free."
                )
            archive.extractall(staging_directory, members)
        with closing(connect_for_writing(staging_directory)) as db:  # migrates, or rejects a newer schema
            symptom = find_corruption(db)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, sqlite3.Error) as error:
        symptom = str(error)
    if symptom:
        raise UserError(
            f"{backup_path} is damaged, or not made by `hazecast-edge backup` ({symptom}). "
            "Nothing was changed."
        )
