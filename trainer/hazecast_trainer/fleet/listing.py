"""Formats the sites' snapshots as JSON and as plain-text tables."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec

from hazecast_edge.data.sensor_names import sanitize_text
from hazecast_edge.data.times import DAY, HOUR, MINUTE, format_time
from hazecast_edge.updates.signatures import abbreviate_hex
from hazecast_edge.updates.status_report import StatusReport
from hazecast_trainer.fleet.snapshot import FleetSnapshot

_LOCAL_CONFIG = "local"


def to_json(snapshots: Sequence[FleetSnapshot]) -> list[dict[str, Any]]:
    """Return each device's status as JSON-serializable data, with times in ISO 8601."""
    devices = []
    for snapshot in snapshots:
        for name, report in sorted(snapshot.reports.items()):
            device = {"name": name, "site": snapshot.topics.prefix, "online": name in snapshot.online}
            device |= {"config": None, "has_outlook": False, **msgspec.to_builtins(report)}
            devices.append(_format_times(device, report))
    return devices


def format_device_table(snapshots: Sequence[FleetSnapshot], prefix: str, now: int) -> str:
    """Return a row per device, followed by the reasons for rejected releases and broken sensors."""
    if not any(snapshot.reports or snapshot.unreadable for snapshot in snapshots):
        return f"No device has reported under {prefix}. Check --prefix and the access list."
    rows = [
        [
            "DEVICE",
            "SOFTWARE",
            "MODEL",
            "CONFIG",
            "CONTACT",
            "BACKLOG",
            "MAE",
            "SKILL",
            "BROKEN",
            "LAST VERDICT",
        ]
    ]
    notes = []
    for snapshot in snapshots:
        for name, report in sorted(snapshot.reports.items()):
            config_hash = report.config and report.config.sha256
            rows.append(
                [
                    snapshot.format_device(name),
                    report.software,
                    abbreviate_hex(report.model_sha256),
                    abbreviate_hex(config_hash) if config_hash else _LOCAL_CONFIG,
                    "online" if name in snapshot.online else f"offline, {_format_age(now - report.time)}",
                    f"{report.backlog:,}",
                    *_format_skill(report),
                    f"{report.broken} of {report.sensors}",
                    _format_verdict(report, now),
                ]
            )
            notes += [f"{snapshot.format_device(name)}: {note}" for note in _list_notes(report)]
        notes += [
            f"{snapshot.format_device(name)}: its status is malformed, or from a newer Hazecast"
            for name in sorted(snapshot.unreadable)
        ]
    config_column = rows[0].index("CONFIG")
    if all(row[config_column] == _LOCAL_CONFIG for row in rows[1:]):
        for row in rows:
            del row[config_column]
    return "\n".join([_align_columns(rows), *([""] if notes else []), *map(sanitize_text, notes)])


def format_key_table(snapshots: Sequence[FleetSnapshot]) -> str:
    """Return a row per key and role, with the number of devices that trust it."""
    reports = [report for snapshot in snapshots for report in snapshot.reports.values()]
    device_counts = Counter(
        (key, "owner" if key in report.owners else "publisher") for report in reports for key in report.keys
    )
    rows = [
        (abbreviate_hex(key), role, f"{count} of {len(reports)} devices")
        for (key, role), count in device_counts.most_common()
    ]
    return _align_columns([("KEY", "ROLE", "TRUSTED BY"), *rows])


def _format_times(device: dict[str, Any], report: StatusReport) -> dict[str, Any]:
    device["last_contact"] = format_time(device.pop("time"))
    device["trained_until"] = report.trained_until and format_time(report.trained_until)
    for verdict in filter(None, (device["verdict"], device["config"] and device["config"]["verdict"])):
        verdict["time"] = format_time(verdict["time"])
    return device


def _list_notes(report: StatusReport) -> list[str]:
    verdicts = {"": report.verdict, "configuration ": report.config.verdict if report.config else None}
    notes = [
        f"{subject}{verdict.outcome}: {verdict.reason}"
        for subject, verdict in verdicts.items()
        if verdict and verdict.outcome != "accepted"
    ]
    return notes + [f"sensor {sensor}: {fault}" for sensor, fault in report.broken_sensors.items()]


def _format_skill(report: StatusReport) -> tuple[str, str]:
    """Return the MAE, and its relative improvement on persistence."""
    if (skill := report.skill) is None:
        return "-", "-"
    improvement = f"{1 - skill.mae / skill.persistence_mae:+z.0%}" if skill.persistence_mae else "-"
    return f"{skill.mae:.1f}", improvement


def _format_verdict(report: StatusReport, now: int) -> str:
    verdicts = filter(None, (report.verdict, report.config.verdict if report.config else None))
    if verdict := max(verdicts, key=lambda verdict: verdict.time, default=None):
        return f"{verdict.outcome} {_format_age(now - verdict.time)}"
    return "-" if report.keys else "updates are off"


def _format_age(seconds: int) -> str:
    for unit_seconds, unit in ((DAY, "days"), (HOUR, "h"), (MINUTE, "min")):
        if seconds >= 2 * unit_seconds:
            return f"{seconds // unit_seconds} {unit} ago"
    return "just now"


def _align_columns(rows: Sequence[Sequence[str]]) -> str:
    cells = [[sanitize_text(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells)
