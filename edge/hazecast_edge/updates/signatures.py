"""Ed25519 keys, and the single-line format of a signed statement.

    hazecast-KIND/1 PUBLIC_KEY SIGNATURE JSON

The signature also covers the header, so a statement cannot be replayed as another kind or format.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar

import msgspec

from hazecast_edge.common.errors import BadMessageError, UserError

# `cryptography` is imported lazily, which saves 7 MB on a device that trusts no key.
if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

FORMAT = 1
MAX_MESSAGE_BYTES = 64 * 1024  # for every message under `updates/` except a chunk

Hex256 = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]  # a public key or a SHA-256 digest

_HEADER_PATTERN = re.compile(rb"hazecast-([a-z]{1,16})/(\d{1,6}) ")
_SIGNATURE_PATTERN = re.compile(rb"([0-9a-f]{64}) ([0-9a-f]{128}) ")


class Statement(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The base class of signed messages. Field names are JSON keys."""

    KIND: ClassVar[str]
    site: str  # the site's topic prefix
    sequence: Annotated[int, msgspec.Meta(ge=1, le=2**53)]  # increasing; exact as a double


@dataclass(frozen=True)
class Signer:
    _private_key: Ed25519PrivateKey

    @property
    def key(self) -> str:
        """The public key in hexadecimal."""
        return self._private_key.public_key().public_bytes_raw().hex()

    def sign(self, statement: Statement) -> bytes:
        """Return `statement` as a signed line."""
        header, body = f"hazecast-{statement.KIND}/{FORMAT} ".encode(), msgspec.json.encode(statement)
        return header + f"{self.key} {self._private_key.sign(header + body).hex()} ".encode() + body


def verify_statement[S: Statement](line: bytes, statement_type: type[S], site: str) -> tuple[str, S]:
    """Return the key that signed `line`, and the statement. The caller must check that the key is trusted.

    Raises BadMessageError if `line` is not a validly signed `statement_type` for `site`.
    """
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    if len(line) > MAX_MESSAGE_BYTES:
        raise BadMessageError(f"the message is over {MAX_MESSAGE_BYTES // 1024} KiB")
    header = _HEADER_PATTERN.match(line)
    if header and int(header[2]) > FORMAT:
        raise BadMessageError(f"the message has the newer format {int(header[2])}; upgrade Hazecast here")
    signed = header and _SIGNATURE_PATTERN.match(line, header.end())
    if not header or not signed or header[1].decode() != statement_type.KIND:
        raise BadMessageError("the message carries no signature")
    key, signature, body = signed[1].decode(), bytes.fromhex(signed[2].decode()), line[signed.end() :]
    try:
        Ed25519PublicKey.from_public_bytes(bytes.fromhex(key)).verify(signature, header[0] + body)
        statement = msgspec.json.decode(body, type=statement_type)
    except InvalidSignature:
        raise BadMessageError("the signature does not match: the message was changed") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise BadMessageError(f"the message is malformed: {error}") from None
    if statement.site != site:
        raise BadMessageError(f"the message is for another site, {statement.site[:64]!r}")
    return key, statement


def abbreviate_hex(digits: str) -> str:
    """Return the prefix by which a key or a hash is displayed."""
    return digits[:12]


def read_signer(file: Path) -> Signer:
    """Return a signer for the private key in the PEM `file`. Raises UserError for any other content."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    pem = _read_pem(file)
    if b"PUBLIC KEY" in pem:
        raise UserError(
            f"{file} is a public key, which cannot sign. Give the signing.key that belongs to it."
        )
    try:
        private_key = load_pem_private_key(pem, password=None)
    except ValueError, TypeError, UnsupportedAlgorithm:
        private_key = None
    if not isinstance(private_key, Ed25519PrivateKey):
        raise UserError(f"{file} is not an unencrypted Ed25519 private key. Make one with `hazecast keygen`.")
    return Signer(private_key)


def read_public_key(file: Path) -> str:
    """Return the public key in the PEM `file` in hexadecimal. Raises UserError for any other content."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    pem = _read_pem(file)
    if b"PRIVATE KEY" in pem:
        raise UserError(f"{file} is a private key, which must stay with the operator. Give signing.pub.")
    if pem.count(b"BEGIN PUBLIC KEY") > 1:
        raise UserError(f"{file} holds several keys. Give each in a file of its own.")
    try:
        public_key = load_pem_public_key(pem)
    except ValueError, UnsupportedAlgorithm:
        public_key = None
    if not isinstance(public_key, Ed25519PublicKey):
        raise UserError(f"{file} is not an Ed25519 public key. Give the signing.pub of `hazecast keygen`.")
    return public_key.public_bytes_raw().hex()


def _read_pem(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(MAX_MESSAGE_BYTES)
    except OSError as error:
        raise UserError(f"Cannot read the key {file}: {error.strerror}.") from None
