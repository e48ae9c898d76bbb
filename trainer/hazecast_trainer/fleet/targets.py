"""Resolves `--to` into sites and devices, and checks that they trust the signing key."""

import difflib
from collections.abc import Sequence
from typing import NamedTuple

from hazecast_edge.common.errors import UserError
from hazecast_edge.data.sensor_names import sanitize_text
from hazecast_trainer.fleet.publisher import ReleasePublisher


class Target(NamedTuple):
    publisher: ReleasePublisher
    devices: list[str]  # empty means the whole site


def select_targets(publishers: Sequence[ReleasePublisher], names: Sequence[str]) -> list[Target]:
    """Return the sites and devices that `names` select; without names, every site.

    A name is `DEVICE`, at each site that has one, or `PREFIX/DEVICE`, which need not have reported yet.
    """
    if not names:
        return [Target(publisher, []) for publisher in publishers]
    devices_by_publisher: dict[ReleasePublisher, list[str]] = {}
    for name in names:
        site, _, device = name.rpartition("/")
        matches = [
            publisher
            for publisher in publishers
            if site == publisher.config.prefix
            or (
                not site
                and (device in publisher.snapshot.reports or not publisher.snapshot.is_one_of_several)
            )
        ]
        if not matches:
            known = [each.snapshot.format_device(key) for each in publishers for key in each.snapshot.reports]
            hint = "".join(
                f" Did you mean {match}?" for match in difflib.get_close_matches(name, known, 1, 0.3)
            )
            raise UserError(sanitize_text(f"No site under --prefix has a device {name}.{hint}"))
        for publisher in matches:
            if device not in (devices := devices_by_publisher.setdefault(publisher, [])):
                devices.append(device)
    return [Target(*item) for item in devices_by_publisher.items()]


def check_targets_trust_key(targets: Sequence[Target]) -> None:
    """Raise `UserError` if a site distrusts the key. Sites with updates off count only if all are."""
    updating = [
        target
        for target in targets
        if any(report.keys for report in target.publisher.snapshot.reports.values())
    ]
    for publisher, devices in updating or targets:
        publisher.check_key_trusted(devices)
