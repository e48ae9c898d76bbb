"""Atomic file replacement: a reader sees the old file or the complete new one, never a partial write."""

import gzip
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

_GZIP_LEVEL = 4


@contextmanager
def open_atomic(path: Path, *, durable: bool = False, private: bool = False) -> Iterator[IO[bytes]]:
    """Yield a binary file that replaces `path` when the block exits without an exception.

    By default `path` is a user's output file: a `.gz` suffix enables compression, and a symbolic link or a
    device such as /dev/stdout is written directly. With `durable`, the bytes are stored unchanged, always
    replace `path`, and are synced to disk. With `private`, only the owner can read the file;
    otherwise it keeps the mode of the file that it replaces.
    """
    write_directly = not durable and (path.is_symlink() or (path.exists() and not path.is_file()))
    compress = not durable and path.suffix == ".gz"
    temporary_path = path if write_directly else path.with_name(f".{path.name}.part")
    try:
        with gzip.open(temporary_path, "wb", _GZIP_LEVEL) if compress else temporary_path.open("wb") as file:
            if private:
                temporary_path.chmod(0o600)
            elif not write_directly and path.is_file():
                shutil.copymode(path, temporary_path)
            yield file  # type: ignore[misc]
        if durable:
            sync_path(temporary_path)
        if not write_directly:
            temporary_path.replace(path)
        if durable:
            sync_path(path.parent)
    finally:
        if not write_directly:
            temporary_path.unlink(missing_ok=True)


def write_durably(path: Path, data: bytes) -> None:
    """Write `data` to `path`, creating its directory, so that a power failure leaves the old or new file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open_atomic(path, durable=True) as file:
        file.write(data)
    sync_path(path.parent.parent)  # the directory itself may be new


def sync_path(path: Path) -> None:
    """Flush a file's contents, or a directory's entries, to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
