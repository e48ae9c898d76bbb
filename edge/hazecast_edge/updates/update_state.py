"""The persistent update state. It is immutable: only `UpdateManager` replaces and stores it.

The encoded field names are a stored format.
"""

from collections.abc import Collection

from msgspec import Struct, field

from hazecast_edge.data.times import DAY
from hazecast_edge.updates.manifest import Manifest
from hazecast_edge.updates.status_report import Verdict


class InstalledModel(Struct, frozen=True):
    sha256: str
    sequence: int
    is_monitored: bool = field(name="watched")  # still compared daily with its predecessor
    first_origin: int | None = field(default=None, name="since")
    compared_at: int = 0
    crash_count: int = field(default=0, name="crashes")  # since an hour last closed

    def is_comparison_due(self, closed_hour: int) -> bool:
        """Return whether the daily comparison is due. The first is two days after `first_origin`."""
        return (
            self.is_monitored
            and self.first_origin is not None
            and closed_hour >= max(self.first_origin + DAY, self.compared_at) + DAY
        )


class InstalledConfig(Struct, frozen=True):
    """A remote configuration. Its text is stored separately, because it may be large."""

    sha256: str
    sequence: int
    summary: str  # of its settings, for `status`
    is_confirmed: bool = False  # whether an agent has started with it and subscribed
    start_count: int = 0  # while unconfirmed


class SequenceMark(Struct, frozen=True):
    """The highest accepted, or the highest rejected, sequence of one kind, key and audience."""

    key: str
    audience: str
    accepted: bool = field(name="taken")
    sequence: int
    kind: str = Manifest.KIND


class UpdateState(Struct, frozen=True):
    version: int = 1
    configured: str = ""  # the model that the agent was started with: its SHA-256, or "starter"
    models: tuple[InstalledModel, ...] = ()  # serving model first; the configured one is the last fallback
    key_lists: tuple[bytes, ...] = ()
    marks: tuple[SequenceMark, ...] = ()
    verdict: Verdict | None = None
    configs: tuple[InstalledConfig, ...] = ()  # the one in force, then the last good one
    config_verdict: Verdict | None = None

    def find_mark(self, manifest: Manifest) -> SequenceMark | None:
        """Return the earlier decision on `manifest` under any key, since a key rotation re-signs releases."""
        release = (manifest.KIND, manifest.audience, manifest.sequence)
        return next(
            (mark for mark in self.marks if (mark.kind, mark.audience, mark.sequence) == release), None
        )

    def get_highest_sequence(
        self,
        kind: str,
        trusted_keys: Collection[str],
        audience: str | None = None,
        accepted_only: bool = False,
    ) -> int:
        """Return the highest sequence of `kind` under `trusted_keys`, or 0. No `audience` matches all.

        Revoking a stolen key therefore also cancels any huge sequence that was signed with it.
        """
        sequences = (
            mark.sequence
            for mark in self.marks
            if mark.kind == kind
            and mark.key in trusted_keys
            and audience in (None, mark.audience)
            and (mark.accepted or not accepted_only)
        )
        return max(sequences, default=0)
