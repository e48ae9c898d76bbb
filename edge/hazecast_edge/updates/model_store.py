"""Stores received models on disk, and detects a model that crashes the agent."""

import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from hazecast_edge.common.atomic_file import write_durably
from hazecast_edge.config.site import Config
from hazecast_edge.data.arrays import Floats
from hazecast_edge.data.times import HOUR
from hazecast_edge.inference.model_file import Model
from hazecast_edge.updates.manifest import compute_sha256

_CRASH_MARKER_FILE = "model-running"
_CRASH_GUARD_DURATION = HOUR  # after loading: a crash recurs within it, and later runs cost no disk writes


@dataclass(frozen=True)
class ArtifactStore:
    """A directory of released files, each named by its SHA-256."""

    directory: Path
    suffix: str = ".onnx"

    @classmethod
    def from_config(cls, config: Config) -> Self:
        return cls(config.state / "models")

    def read_artifact(self, sha256: str) -> bytes | None:
        """Return the artifact's bytes, or None if its file is missing or corrupt."""
        try:
            data = self._get_path(sha256).read_bytes()
        except OSError:
            return None
        return data if compute_sha256(data) == sha256 else None

    def write_artifact(self, data: bytes) -> None:
        """Write `data` durably, unless an intact copy exists."""
        sha256 = compute_sha256(data)
        if self.read_artifact(sha256) is None:
            write_durably(self._get_path(sha256), data)

    def prune_models(self, keep: Collection[str]) -> None:
        """Delete partial files, and every model whose SHA-256 is not in `keep`."""
        for path in set(self.directory.glob(f"*{self.suffix}*")) - set(map(self._get_path, keep)):
            path.unlink(missing_ok=True)

    def _get_path(self, sha256: str) -> Path:
        return self.directory / f"{sha256}{self.suffix}"


class CrashGuardedModel(Model):
    """Keeps a marker file while it runs, to distinguish a crash in the model from a power cut."""

    def __init__(self, data: bytes, state_directory: Path) -> None:
        super().__init__(data)
        self._marker_path = state_directory / _CRASH_MARKER_FILE
        self._guarded_until = time.monotonic() + _CRASH_GUARD_DURATION

    def predict(self, *arguments: Any, **keywords: Any) -> Floats:
        if time.monotonic() > self._guarded_until:
            return super().predict(*arguments, **keywords)
        with suppress(OSError):  # a full disk must not count as a model failure
            self._marker_path.touch()
        try:
            return super().predict(*arguments, **keywords)
        finally:
            with suppress(OSError):
                self._marker_path.unlink()


def consume_crash_marker(state_directory: Path) -> bool:
    """Delete the marker file, and return whether it existed: the last agent died while running the model."""
    try:
        (state_directory / _CRASH_MARKER_FILE).unlink()
    except OSError:
        return False
    return True
