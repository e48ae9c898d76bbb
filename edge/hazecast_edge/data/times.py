"""Times and time zones. A time is an integer in epoch seconds, and an hour is identified by its start."""

import os
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from hazecast_edge.common.errors import UserError

MINUTE = 60
HOUR = 3600
DAY = 24 * HOUR
MICROSECONDS_PER_SECOND = 1_000_000  # only readings have sub-second times
MIN_VALID_TIME = 946_684_800  # 2000-01-01; an earlier time comes from a clock that was never set


def round_down_to_hour(time: int, grid_offset: int) -> int:
    """Return the start of the hour that contains `time`, for hours `grid_offset` seconds after UTC's."""
    return time - (time - grid_offset) % HOUR


def get_grid_offset(utc_offset: int) -> int:
    """Return the seconds after the UTC hour at which local hours start: 1800 in India, 900 in Nepal."""
    return -utc_offset % HOUR


def find_grid_mismatch(utc_offset: int | None, other_utc_offset: int | None) -> tuple[str, str] | None:
    """Return the UTC minutes at which each offset's hours start, such as (":30", ":00"), if they differ.

    None is compatible with every hour grid.
    """
    if utc_offset is None or other_utc_offset is None:
        return None
    grid, other_grid = get_grid_offset(utc_offset), get_grid_offset(other_utc_offset)
    return None if grid == other_grid else (f":{grid // MINUTE:02}", f":{other_grid // MINUTE:02}")


def get_standard_offset(zone: tzinfo, time: int) -> int:
    """Return the UTC offset of `zone` at `time` in seconds, excluding daylight saving time."""
    local_time = datetime.fromtimestamp(time, zone)
    return int(((local_time.utcoffset() or timedelta()) - (local_time.dst() or timedelta())).total_seconds())


def create_fixed_zone(utc_offset: int) -> tzinfo:
    return timezone(timedelta(seconds=utc_offset))


def parse_zone(name: str) -> tzinfo:
    """Return the zone for an IANA name (Asia/Kolkata) or a fixed offset (+05:30). Raise UserError."""
    try:
        if name.startswith(("+", "-")):
            return datetime.strptime(name, "%z").tzinfo or UTC
        return UTC if name.upper() in ("UTC", "Z") else ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise UserError(
            f"Unknown time zone {name!r}. Give a name such as Europe/Warsaw, or an offset such as +05:30."
        ) from None


def get_system_zone() -> tzinfo:
    """Return the system's named time zone, or its current UTC offset if the zone has no name."""
    name = os.environ.get("TZ") or str(Path("/etc/localtime").resolve()).partition("zoneinfo/")[2]
    try:
        return ZoneInfo(name.lstrip(":"))
    except ZoneInfoNotFoundError, ValueError, OSError:
        return datetime.now().astimezone().tzinfo or UTC


def parse_time(text: str, zone: tzinfo) -> int:
    """Return ISO 8601 `text` in epoch seconds, assuming `zone` if it has no offset. Raise UserError."""
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise UserError(f"Cannot read the time {text!r}. Write it like 2026-03-14T08:00+01:00.") from None
    return int((parsed if parsed.tzinfo else parsed.replace(tzinfo=zone)).timestamp())


@lru_cache(1024)  # the messages of one hour share few times
def format_time(time: int, zone: tzinfo = UTC) -> str:
    """Return `time` as ISO 8601 text with the offset of `zone`."""
    return datetime.fromtimestamp(time, zone).isoformat()
