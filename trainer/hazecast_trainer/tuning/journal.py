"""Records finished trials on disk, so that an interrupted search can resume."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import joblib

from hazecast_edge import __version__
from hazecast_trainer.tuning.space import Settings

_FORMAT_VERSION = 1


class Trial(NamedTuple):
    """One evaluation of the objective. The field names are the journal's JSON keys."""

    settings: Settings
    score: float
    seconds: float  # CPU time


@contextmanager
def open_journal(*key_parts: object) -> Iterator[Path | None]:
    """Yield the journal's path, and delete the file if the block succeeds.

    The file name is a hash of `key_parts`, which must cover all that defines the objective: data, method
    and seed. Yields None if the cache directory is not writable; the search then cannot resume.
    """
    directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hazecast" / "searches"
    path = directory / f"{joblib.hash((__version__, key_parts))}.v{_FORMAT_VERSION}.jsonl"
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    if not os.access(directory, os.W_OK):
        yield None
        return
    yield path
    path.unlink(missing_ok=True)


def read_trials(path: Path) -> list[Trial]:
    """Return the trials recorded at `path`, skipping lines that a crash truncated."""
    trials = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError, TypeError):
            trials.append(Trial(**json.loads(line)))
    return trials


def append_trial(path: Path, trial: Trial) -> None:
    """Append `trial` as a JSON line. The newline comes first, to terminate a truncated line."""
    with path.open("a") as file:
        file.write("\n" + json.dumps(trial._asdict()))
