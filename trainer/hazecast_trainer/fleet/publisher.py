"""The shared context of the signing commands: the key, the broker's retained state, and local records."""

import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from hazecast_edge.common.atomic_file import write_durably
from hazecast_edge.common.errors import BadMessageError, UserError
from hazecast_edge.config.site import Config
from hazecast_edge.data.sensor_names import sanitize_text
from hazecast_edge.data.times import DAY
from hazecast_edge.net.mqtt_client import BlockingMqttClient
from hazecast_edge.net.topics import ALL_DEVICES
from hazecast_edge.updates.artifact_download import download_artifact
from hazecast_edge.updates.keyring import MAX_KEY_LISTS, KeyList, Keyring, split_key_log
from hazecast_edge.updates.manifest import Manifest
from hazecast_edge.updates.model_store import ArtifactStore
from hazecast_edge.updates.signatures import (
    MAX_MESSAGE_BYTES,
    Signer,
    Statement,
    abbreviate_hex,
    read_public_key,
    verify_statement,
)
from hazecast_trainer.fleet.snapshot import FleetSnapshot, fetch_snapshots

_MAX_SEQUENCE_SKEW = 36_500 * DAY * 1000  # a century; sequence numbers are Unix milliseconds


class Signed[S: Statement](NamedTuple):
    """A statement with a valid signature by `key`, which is not necessarily trusted."""

    key: str
    statement: S


class ReleasePublisher:
    """Signs and publishes key lists, and the manifests of one type, for one site.

    Attributes:
        artifact_store: The files that this machine has published.
        keyring: The pinned keys and the signer's, with the key log applied.
        releases: The current manifests, by audience.
        retained_releases: Every release that was current at some time since the connection opened.
    """

    def __init__(
        self,
        config: Config,
        signer: Signer,
        client: BlockingMqttClient,
        snapshot: FleetSnapshot,
        manifest_type: type[Manifest],
    ) -> None:
        self.signer, self.client, self.manifest_type = signer, client, manifest_type
        self.snapshot, self.topics = snapshot, snapshot.topics
        self.config = config = msgspec.structs.replace(config, prefix=self.topics.prefix)

        operator_directory = Config().state.with_name("hazecast-operator")
        host, port = config.broker.address
        directory_name, suffix = ("models", ".onnx") if manifest_type is Manifest else ("configs", ".toml")
        self.artifact_store = ArtifactStore(operator_directory / directory_name, suffix)
        self._record_directory = operator_directory / quote(f"{host}_{port}_{config.prefix}", safe="")
        self._local_key_lists = self._read_record("keys").splitlines()

        self._pinned_keys = {signer.key, *map(read_public_key, config.updates.trust)}
        self._key_log = self._merge_key_logs()
        self.keyring = self._build_keyring(self._key_log)
        if signer.key in self.keyring.revoked:
            raise UserError(f"The key {abbreviate_hex(signer.key)} was revoked. Sign with its replacement.")
        self.releases = self._find_current_releases()
        self.retained_releases = list(self.releases.values())

    def list_distrusting_devices(self, key: str, devices: Sequence[str] = ()) -> list[str]:
        """Return those of `devices` (default: all) that would not trust `key` after reading the key log."""
        return [
            name
            for name, report in sorted(self.snapshot.reports.items())
            if (name in devices or not devices)
            and key not in report.keys
            and key not in Keyring(self.config.prefix, report.owners, self._key_log).trusted
        ]

    def check_key_trusted(self, devices: Sequence[str] = ()) -> None:
        """Raise `UserError` if none of `devices` (default: all) trusts the signer, or one would lose out.

        A device loses out if it trusts the current release, but not its replacement. A site without any
        status passes, so that a release can precede the first device.
        """
        distrusting = self.list_distrusting_devices(self.signer.key, devices)
        if any(name not in distrusting for name in self.snapshot.reports if name in devices or not devices):
            current = self.releases.get(ALL_DEVICES)
            distrusting = [
                name for name in distrusting if current and current.key in self.snapshot.reports[name].keys
            ]
        if distrusting:
            names = sanitize_text(", ".join(map(self.snapshot.format_device, distrusting[:10])))
            raise UserError(
                f"Nothing was published, because the key {abbreviate_hex(self.signer.key)} is not trusted by "
                f"{names}. Sign with a key that `hazecast keys list` "
                "shows, authorize this one with `hazecast keys add`, or start the devices with --trust. "
                "If those devices are retired, add --force."
            )

    def compute_next_sequence(self) -> int:
        """Return the time in milliseconds, or one more than the highest known sequence if that is greater.

        Using the time means that neither a new machine nor an emptied broker restarts from 1. The known
        sequences correct a slow clock; a forged one adds at most `_MAX_SEQUENCE_SKEW`, which is harmless.
        """
        sequences = [manifest.sequence for _, manifest in self.releases.values()]
        sequences += [
            report.sequence
            for report in map(self.snapshot.get_update_report, self.snapshot.reports)
            if report
        ]
        sequences += self._key_log.values()
        return max([_get_time_ms(), *(sequence + 1 for sequence in sequences if _is_plausible(sequence))])

    def append_key_list(self, signer: Signer, key_list: KeyList) -> None:
        """Sign `key_list`, and apply it to `keyring`. `publish_key_log` sends it."""
        line = signer.sign(key_list)
        self._key_log[line] = key_list.sequence
        try:
            split_key_log(b"\n".join(self._key_log))
        except BadMessageError as error:
            raise UserError(
                f"Cannot add a key list: {error}. Start a new key log, as docs/updates.md describes."
            ) from None
        self._local_key_lists.append(line)
        self.keyring = self._build_keyring(self._key_log)

    def publish_key_log(self) -> None:
        """Publish the key log if the broker's differs, which also restores a lost or overwritten one."""
        if self._local_key_lists:
            self._write_record("keys", b"\n".join(self._local_key_lists))
        if (key_log := b"\n".join(self._key_log)) != self.snapshot.key_log:
            self.client.publish(self.topics.keys_topic, key_log, retain=True)
            self.client.flush()

    def publish_manifest(self, signer: Signer, manifest: Manifest) -> None:
        """Sign and publish `manifest`. One for all devices is also recorded, in case the broker loses it."""
        line = self.snapshot.manifests[manifest.audience] = signer.sign(manifest)
        self.client.publish(self.topics.format_manifest_topic(manifest.audience), line, retain=True)
        self.client.flush()
        if manifest.audience == ALL_DEVICES:
            self._write_record(manifest.KIND, line)
        self.retained_releases.append(Signed(signer.key, manifest))
        self.releases = self._find_current_releases()

    def fetch_artifact(self, sha256: str) -> bytes | None:
        """Return a file from the local store, or else from a trusted release on the broker, or None."""
        if data := self.artifact_store.read_artifact(sha256):
            return data
        for key, manifest in self.releases.values():
            if key in self.keyring.trusted and manifest.artifact and manifest.artifact.sha256 == sha256:
                try:
                    return download_artifact(self.config.broker, manifest, {}, threading.Event())
                except BadMessageError as error:
                    raise UserError(f"Cannot use the broker's release: {error}. Publish it again.") from None
        return None

    def verify_lines[S: Statement](
        self, lines: Iterable[bytes], statement_type: type[S]
    ) -> dict[bytes, Signed[S]]:
        """Return the `lines` that are validly signed for this site, by any key, in order of sequence."""
        verified = {}
        for line in lines:
            with suppress(BadMessageError):
                key, statement = verify_statement(line, statement_type, self.config.prefix)
                if _is_plausible(statement.sequence):
                    verified[line] = Signed(key, statement)
        return dict(sorted(verified.items(), key=lambda item: item[1].statement.sequence))

    def _build_keyring(self, key_log: Iterable[bytes]) -> Keyring:
        return Keyring(self.config.prefix, self._pinned_keys, key_log)

    def _read_record(self, name: str) -> bytes:
        path = self._record_directory / name
        return path.read_bytes() if path.exists() else b""

    def _write_record(self, name: str, data: bytes) -> None:
        write_durably(self._record_directory / name, data)

    def _merge_key_logs(self) -> dict[bytes, int]:
        """Return the lines of the local and the broker's key logs in order, each with its sequence.

        A list signed by an unknown key is kept, because it may link a device's pinned key to the signer's.
        It may also be forged, so such lists get at most half of the log's capacity.
        """
        lines = self._local_key_lists + self.snapshot.key_log[:MAX_MESSAGE_BYTES].splitlines()
        verified = self.verify_lines(set(lines), KeyList)
        known_lines = {*self._local_key_lists, *self._build_keyring(verified).applied_lists}
        remaining_bytes, key_log = MAX_MESSAGE_BYTES // 2, {}
        for line, (_, key_list) in verified.items():
            if line not in known_lines:
                remaining_bytes -= max(len(line) + 1, MAX_MESSAGE_BYTES // MAX_KEY_LISTS)
            if line in known_lines or remaining_bytes >= 0:
                key_log[line] = key_list.sequence
        return key_log

    def _find_current_releases(self) -> dict[str, Signed[Manifest]]:
        # A key that a device reports as trusted counts too: it may be another operator's.
        reported_keys = {key for report in self.snapshot.reports.values() for key in report.keys}
        accepted_keys = (self.keyring.trusted | reported_keys) - self.keyring.revoked
        lines = [self._read_record(self.manifest_type.KIND), *self.snapshot.manifests.values()]
        releases: dict[str, Signed[Manifest]] = {}
        for release in self.verify_lines(lines, self.manifest_type).values():
            if release.key in accepted_keys:
                if release.statement.audience == ALL_DEVICES:
                    releases.clear()  # it supersedes earlier staged releases
                releases[release.statement.audience] = release
        return releases


@contextmanager
def open_publishers(
    config: Config, signer: Signer, manifest_type: type[Manifest] = Manifest
) -> Iterator[list[ReleasePublisher]]:
    """Connect to the broker, and yield a publisher for each site that the prefix covers."""
    with BlockingMqttClient(config.broker) as client:
        if not (snapshots := fetch_snapshots(client, config, manifest_type.KIND)):
            raise UserError(
                f"No device has reported under {config.prefix}. Check --prefix and the access list."
            )
        yield [ReleasePublisher(config, signer, client, snapshot, manifest_type) for snapshot in snapshots]


def _get_time_ms() -> int:
    return time.time_ns() // 10**6


def _is_plausible(sequence: int) -> bool:
    return sequence < _get_time_ms() + _MAX_SEQUENCE_SKEW
