"""The release format: a signed manifest, and the chunks of its artifact. Field names are JSON keys."""

import re
from hashlib import sha256
from typing import Annotated

import msgspec
from msgspec import Meta

from hazecast_edge.updates.signatures import Hex256, Statement

MAX_MODEL_BYTES = 32 * 2**20
CHUNK_BYTES = 64 * 2**10  # half the smallest common MQTT packet limit; takes seconds on a slow link
CONFIG_FORMAT = 1  # UTF-8 TOML
MAX_CHUNKS = MAX_MODEL_BYTES // CHUNK_BYTES

_CHUNK_HEADER_PATTERN = re.compile(rb"hazecast-chunk/1 \d{1,4}/(\d{1,4})\n")


class ArtifactRef(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Identifies a model or a configuration file."""

    sha256: Hex256
    size: Annotated[int, Meta(ge=1)]
    format: int


class Manifest(Statement, frozen=True):
    """The release of a model."""

    KIND = "release"
    audience: Annotated[str, Meta(max_length=64)]  # a device name, or ALL_DEVICES
    artifact: ArtifactRef | None = msgspec.field(name="model")  # None selects each device's local one
    chunks: Annotated[tuple[Hex256, ...], Meta(max_length=MAX_CHUNKS)] = ()  # SHA-256 of each, in order
    earlier: tuple[ArtifactRef | None, ...] = ()  # rollback targets, newest first
    backtest: bool = True
    rollback: bool = False

    @property
    def is_withdrawal(self) -> bool:
        """Whether it replaces a refused release. Unlike an operator's rollback, it is backtested."""
        return self.rollback and self.backtest


class ConfigManifest(Manifest, frozen=True):
    """The release of a remote configuration. `KIND` is signed, and each kind has its own sequence."""

    KIND = "config"
    artifact: ArtifactRef | None = msgspec.field(name="config")


MANIFEST_TYPES = {"model": Manifest, "config": ConfigManifest}


def compute_sha256(data: bytes) -> str:
    return sha256(data).hexdigest()


def split_chunks(data: bytes) -> list[bytes]:
    """Return the MQTT payloads that carry `data`, each with a header line."""
    offsets = range(0, len(data), CHUNK_BYTES)
    return [
        b"hazecast-chunk/1 %d/%d\n" % (index, len(offsets)) + data[offset : offset + CHUNK_BYTES]
        for index, offset in enumerate(offsets)
    ]


def join_chunks(chunks: list[bytes]) -> bytes:
    """Return the file that `split_chunks` split into `chunks`."""
    return b"".join(chunk.partition(b"\n")[2] for chunk in chunks)


def parse_chunk_count(chunk: bytes) -> int:
    """Return the total from the unauthenticated header of `chunk`, capped at MAX_CHUNKS; 1 if it has none."""
    header = _CHUNK_HEADER_PATTERN.match(chunk)
    return min(int(header[1]), MAX_CHUNKS) if header else 1
