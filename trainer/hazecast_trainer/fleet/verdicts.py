"""Collects the devices' verdicts on the releases that were just published."""

import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hazecast_edge.net.topics import ALL_DEVICES
from hazecast_edge.updates.manifest import Manifest
from hazecast_trainer.fleet.publisher import ReleasePublisher
from hazecast_trainer.fleet.snapshot import FleetSnapshot

NO_VERDICT, OFFLINE = "no verdict", "offline"


class DeviceOutcome(NamedTuple):
    device: str
    outcome: str  # a verdict's, NO_VERDICT or OFFLINE
    reason: str


class _SiteRollout:
    """The devices of one site that have not decided yet."""

    def __init__(self, snapshot: FleetSnapshot, manifests: list[Manifest], is_strict: bool) -> None:
        self.snapshot, self._sequence, self._is_strict = snapshot, manifests[0].sequence, is_strict
        self._named_devices = {manifest.audience for manifest in manifests} - {ALL_DEVICES}
        self._decided: set[str] = set()

    def is_waiting(self) -> bool:
        return any(
            self._is_awaited(device)
            and (self._is_strict or not self.snapshot.get_verdict(device, self._sequence))
            for device in self._list_undecided()
        )

    def pop_decided(self) -> Iterator[DeviceOutcome]:
        for device in self._list_undecided():
            if (
                verdict := self.snapshot.get_verdict(device, self._sequence)
            ) and verdict.outcome != "waiting":
                self._decided.add(device)
                yield DeviceOutcome(self.snapshot.format_device(device), verdict.outcome, verdict.reason)

    def describe_undecided(self, timeout_seconds: float) -> Iterator[DeviceOutcome]:
        for device in self._list_undecided():
            if verdict := self.snapshot.get_verdict(device, self._sequence):
                outcome, reason = str(verdict.outcome), verdict.reason
            elif self._is_awaited(device):
                outcome, reason = NO_VERDICT, f"timed out after {timeout_seconds:g} s"
            elif device in self.snapshot.online:
                outcome, reason = NO_VERDICT, self._find_obstacle(device) or ""
            else:
                outcome, reason = OFFLINE, "it will receive the release when it reconnects"
            yield DeviceOutcome(self.snapshot.format_device(device), outcome, reason)

    def _list_undecided(self) -> list[str]:
        devices = self._named_devices or self.snapshot.reports.keys() | self.snapshot.online
        return sorted(devices - self._decided)

    def _is_awaited(self, device: str) -> bool:
        if device in self.snapshot.online:
            return not self._find_obstacle(device)
        return self._is_strict and device in self._named_devices

    def _find_obstacle(self, device: str) -> str | None:
        """Return why `device` will never give a verdict, or None."""
        if not (report := self.snapshot.reports.get(device)):
            return None
        if not report.keys:
            return "updates are off there"
        return None if self.snapshot.get_update_report(device) else "its Hazecast is too old for this release"


def wait_for_verdicts(
    releases: Mapping[ReleasePublisher, list[Manifest]], timeout_seconds: float, is_strict: bool
) -> Iterator[DeviceOutcome]:
    """Yield each device's outcome as it decides, then those of the undecided devices.

    With `is_strict`, a device is also awaited while it retries, and while it is offline if it is named.
    """
    sites = [
        _SiteRollout(publisher.snapshot, manifests, is_strict) for publisher, manifests in releases.items()
    ]
    client, deadline = next(iter(releases)).client, time.monotonic() + timeout_seconds
    while any(site.is_waiting() for site in sites) and time.monotonic() < deadline:
        for message in client.iter_messages(0.05):
            for site in sites:
                if message.topic.startswith(site.snapshot.topics.prefix):
                    site.snapshot.apply_message(message)
                    yield from site.pop_decided()
    for site in sites:
        yield from site.describe_undecided(timeout_seconds)
