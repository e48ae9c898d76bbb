"""Checks the signature and sequence of each manifest, and selects the release to try next.

Memory is bounded: at most two manifests are kept per topic, regardless of what is published.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from hazecast_edge.common.backoff import Backoff
from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.updates.keyring import Keyring
from hazecast_edge.updates.manifest import Manifest
from hazecast_edge.updates.signatures import abbreviate_hex, verify_statement
from hazecast_edge.updates.update_manager import UpdateManager

MIN_RETRY_SECONDS, MAX_RETRY_SECONDS = 30, 6 * 3600

type _Channel = tuple[str, str]  # a kind of manifest and an audience, which share one topic


@dataclass(eq=False)
class PendingRelease:
    """A validly signed release that is not yet accepted or refused."""

    key: str
    manifest: Manifest
    chunk_cache: dict[str, bytes] = field(default_factory=dict)  # kept between attempts
    due_at: float = 0  # monotonic
    backoff: Backoff = field(default_factory=lambda: Backoff(MIN_RETRY_SECONDS, MAX_RETRY_SECONDS))

    def schedule_retry(self, now: float) -> None:
        self.due_at = now + self.backoff.record_failure()


class ReleaseQueue:
    def __init__(
        self,
        site: str,
        pinned_keys: Iterable[str],
        manager: UpdateManager,
        on_reject: Callable[[str, int | None, str], None],
    ) -> None:
        """Create an empty queue. `on_reject` gets each rejection's reason, sequence (if known) and kind."""
        self.keyring = Keyring(site, pinned_keys, manager.state.key_lists)
        self._manager, self._on_reject = manager, on_reject
        self._pending: dict[_Channel, PendingRelease] = {}
        self._untrusted: dict[_Channel, PendingRelease] = {}  # a later key list may add their keys

    def receive_key_log(self, key_log: bytes) -> str | None:
        """Apply `key_log`. Return a description of the trusted keys if any list took effect, else None."""
        keyring, previous_count = self.keyring, len(self.keyring.applied_lists)
        try:
            keyring.apply_key_log(key_log)
        except BadMessageError as error:
            self._on_reject(f"key list: {error}", None, Manifest.KIND)
        if len(keyring.applied_lists) == previous_count:
            return None
        self._manager.add_key_lists(keyring.applied_lists[previous_count:])
        self._pending = {
            channel: release for channel, release in self._pending.items() if release.key in keyring.trusted
        }
        for channel in list(self._untrusted):
            with suppress(BadMessageError):
                self._enqueue_release(self._untrusted[channel])
                del self._untrusted[channel]
        return "the trusted keys are now " + ", ".join(map(abbreviate_hex, sorted(keyring.trusted)))

    def receive_manifest(
        self, audience: str, payload: bytes, manifest_type: type[Manifest] = Manifest
    ) -> None:
        """Handle a message on the topic of `audience`. An empty `payload` withdraws the pending release."""
        channel = (manifest_type.KIND, audience)
        if not payload:
            self._pending.pop(channel, None)
            self._untrusted.pop(channel, None)
            return
        sequence = None
        try:
            release = PendingRelease(*verify_statement(payload, manifest_type, self.keyring.site))
            sequence = release.manifest.sequence
            if release.manifest.audience != audience:
                raise BadMessageError(f"the release is for another audience, {release.manifest.audience!r}")
            if release.key not in self.keyring.trusted:
                self._untrusted[channel] = release
            self._enqueue_release(release)
        except BadMessageError as error:
            self._on_reject(str(error), sequence, manifest_type.KIND)

    def get_due_release(self, now: float) -> PendingRelease | None:
        """Return the newest due release. An older one is returned once that is refused or postponed."""
        due = [release for release in self._pending.values() if release.due_at <= now]
        return max(due, key=lambda release: release.manifest.sequence, default=None)

    def cancel_retry_delays(self) -> None:
        for release in self._pending.values():
            release.due_at = 0

    def resolve_release(self, release: PendingRelease, accepted: bool) -> None:
        """Record the final decision on `release` and remove it from the queue."""
        self._manager.record_sequence(release.key, release.manifest, accepted)
        del self._pending[release.manifest.KIND, release.manifest.audience]
        self._drop_superseded()

    def _enqueue_release(self, release: PendingRelease) -> None:
        self.keyring.check_trusted(release.key)
        manifest, state = release.manifest, self._manager.state
        highest = state.get_highest_sequence(manifest.KIND, self.keyring.trusted, manifest.audience)
        if pending := self._pending.get((manifest.KIND, manifest.audience)):
            highest = max(highest, pending.manifest.sequence)
        if manifest.sequence < highest:
            raise BadMessageError(f"the release is an old one: sequence {manifest.sequence} after {highest}")
        if mark := state.find_mark(manifest):  # the broker resends a retained manifest on each connection
            self._manager.record_sequence(release.key, manifest, mark.accepted)
        elif manifest.sequence > highest:
            self._pending[manifest.KIND, manifest.audience] = release
            self._drop_superseded()

    def _drop_superseded(self) -> None:
        """Drop older releases silently: the fleet's is still retained while a newer one is staged."""
        for (kind, audience), release in list(self._pending.items()):
            state = self._manager.state
            if release.manifest.sequence <= state.get_highest_sequence(
                kind, self.keyring.trusted, accepted_only=True
            ):
                self._manager.record_sequence(release.key, release.manifest, accepted=False)
                del self._pending[kind, audience]
