"""Generates signing keys, and changes which keys the devices trust."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from hazecast_edge.common.errors import UserError
from hazecast_edge.updates.keyring import KeyList
from hazecast_edge.updates.manifest import Manifest
from hazecast_edge.updates.signatures import Signer, abbreviate_hex, read_public_key
from hazecast_trainer.fleet.publisher import ReleasePublisher


def generate_key_pair(directory: Path) -> tuple[Path, Path]:
    """Write a new Ed25519 key pair to `directory`, and return the private and the public key's paths."""
    private_path, public_path = directory / "signing.key", directory / "signing.pub"
    if private_path.exists() or public_path.exists():
        raise UserError(
            f"{directory} already holds a key, which devices may trust. Choose another directory."
        )
    key = Ed25519PrivateKey.generate()
    directory.mkdir(parents=True, exist_ok=True)
    with os.fdopen(os.open(private_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    public_path.write_bytes(key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))
    return private_path, public_path


def add_key(publisher: ReleasePublisher, key: str) -> None:
    """Authorize the public `key` to sign releases, but not key lists."""
    _append_key_change(publisher, publisher.signer, publishers=[key])
    publisher.publish_key_log()


def revoke_key(publisher: ReleasePublisher, key: str) -> None:
    """Revoke the public `key` permanently."""
    if key == publisher.signer.key:
        raise UserError("Revoking the signing key locks you out. Replace it with `hazecast keys rotate`.")
    _append_key_change(publisher, publisher.signer, revoked=[key])
    publisher.publish_key_log()


def rotate_key(
    publisher: ReleasePublisher, config_publisher: ReleasePublisher, successor: Signer
) -> list[Manifest]:
    """Replace a site's key by `successor`, and return the manifests that were signed again.

    Without a new signature, a freshly installed device would reject the current releases.
    """
    old_key = publisher.signer.key
    _append_key_change(publisher, publisher.signer, owners=[successor.key], revoked=[old_key])
    _append_key_change(publisher, successor)  # for devices that pin only the new key
    publisher.publish_key_log()
    manifests = []
    for each in (publisher, config_publisher):
        for key, manifest in list(each.releases.values()):
            if key == old_key:
                each.publish_manifest(successor, manifest)
                manifests.append(manifest)
    return manifests


def resolve_key(publishers: Sequence[ReleasePublisher], path_or_prefix: str) -> str:
    """Return a public key as hex, from its file or from the hex prefix that `keys list` shows."""
    if Path(path_or_prefix).exists() or not re.fullmatch("[0-9a-f]{8,64}", path_or_prefix):
        return read_public_key(Path(path_or_prefix))
    known_keys = {key for publisher in publishers for key in publisher.keyring.trusted}
    known_keys.update(*(report.keys for each in publishers for report in each.snapshot.reports.values()))
    matches = [key for key in known_keys if key.startswith(path_or_prefix)]
    if len(matches) != 1:
        raise UserError(
            f"{len(matches)} known keys start with {path_or_prefix}. Give the key's signing.pub instead."
        )
    return matches[0]


def check_key_change(publisher: ReleasePublisher, new_key: str | None = None) -> None:
    """Raise `UserError` if the signer cannot change keys, or `new_key` cannot be added."""
    signing_key, reports = publisher.signer.key, publisher.snapshot.reports.values()
    if new_key in publisher.keyring.revoked or new_key == signing_key:
        raise UserError(
            f"The key {abbreviate_hex(new_key)} is revoked, or is the same as --key. "
            "Generate a new one with `hazecast keygen`."
        )
    if any(report.keys for report in reports) and len(publisher.list_distrusting_devices(signing_key)) == len(
        reports
    ):
        raise UserError(
            f"No device trusts this key under {publisher.config.prefix}. "
            "Sign with an owner that `hazecast keys list` shows."
        )
    is_trusted = any(signing_key in report.keys for report in reports)
    if is_trusted and not any(signing_key in report.owners for report in reports):
        raise UserError(
            "This key may publish releases, but not change keys. Sign with the key that added it."
        )


def _append_key_change(
    publisher: ReleasePublisher,
    signer: Signer,
    owners: Iterable[str] = (),
    publishers: Iterable[str] = (),
    revoked: Iterable[str] = (),
) -> None:
    """Append a list that repeats all publishers and revocations, so that an earlier list may be lost."""
    all_revoked = publisher.keyring.revoked.union(revoked)
    all_publishers = publisher.keyring.publishers.union(publishers) - all_revoked
    key_groups = (tuple(sorted(keys)) for keys in (set(owners), all_publishers, all_revoked))
    publisher.append_key_list(
        signer, KeyList(publisher.config.prefix, publisher.compute_next_sequence(), *key_groups)
    )
