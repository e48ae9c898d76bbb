"""Parsers for the numbers and timestamps in sensor payloads."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from hazecast_edge.common.errors import BadMessageError
from hazecast_edge.data.times import MICROSECONDS_PER_SECOND

_MISSING_TOKENS = {"", "-", "--", "none", "null", "nan", "-nan", "n/a", "na", "unknown", "unavailable"}
_NUMBER_WITH_UNIT = re.compile(r"([+-]?(?:\d+(?:[.,]\d*)?|\.\d+)(?:[eE][+-]?\d+)?) ?([^\d.,].*)?", re.ASCII)
_AMBIGUOUS_COMMA = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_ZONE_SUFFIX = re.compile(r":\d\d(?:[.,]\d+)? ?(?:Z|[+-]\d\d:?(?:\d\d)?)$")
# JavaScript and Go append the zone's name to the offset, and Python scripts often append a Z.
_OFFSET_WITH_SUFFIX = re.compile(r"(?:GMT)?([+-]\d{4}(?= [(A-Z])|\+00:00(?=Z$)).*")
_MONTH_NAME_FORMAT = re.compile(  # as written by HTTP, email, JavaScript and `date`
    r"[A-Z]{3}(?: \d\d?)? \d{4} \d\d?:\d\d(?::\d\d)? ?(?:Z|[+-]\d{4})$|:\d\d (?:UTC|GMT) \d{4}$"
)
_PLAIN_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-]\d\d:\d\d)?")
_MAX_TEXT_LENGTH = 64
MAX_MAGNITUDE = 1e100
_MAX_EPOCH_SECONDS = 1e11  # the year 5138; as milliseconds, 1973


def format_value(value: object) -> str:
    """Return a truncated `repr` of an untrusted `value`, safe for a log or a terminal."""
    text = repr(value)
    return text if len(text) <= _MAX_TEXT_LENGTH else text[:_MAX_TEXT_LENGTH] + "…"


def parse_measurement(value: object) -> tuple[float, str | None] | None:
    """Return a number and the unit written after it, or None for a missing value. Raise ValueError."""
    unit = None
    if isinstance(value, str):
        text = value.strip().replace("−", "-")
        if text.lower() in _MISSING_TOKENS:
            return None
        if len(text) > _MAX_TEXT_LENGTH or not (match := _NUMBER_WITH_UNIT.fullmatch(text)):
            raise ValueError(f"{format_value(value)} is not a number")
        if _AMBIGUOUS_COMMA.fullmatch(match[1]):
            raise ValueError(
                f"the comma in {format_value(value)} may mark thousands or decimals; use a decimal point"
            )
        value, unit = float(match[1].replace(",", ".")), match[2]
    elif value is None:
        return None
    elif isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"{format_value(value)} is not a number")
    if MAX_MAGNITUDE < abs(value) < math.inf:
        raise ValueError(f"{format_value(value)} is too large")
    return (float(value), unit) if math.isfinite(value) else None


def parse_timestamp(value: object) -> int | None:
    """Return `value` in epoch microseconds, or None if it has no zone, which is never guessed."""
    if isinstance(value, str):
        try:
            if _PLAIN_ISO_TIME.fullmatch(value):  # the usual case, which needs no normalisation
                return to_microseconds(datetime.fromisoformat(value))
            return _parse_epoch(float(value))
        except ValueError:
            text = value.partition("[")[0]  # Java appends [zone]
        return _parse_date_text(text.strip()[:_MAX_TEXT_LENGTH])
    return _parse_epoch(value) if isinstance(value, int | float) and not isinstance(value, bool) else None


def to_microseconds(timestamp: datetime) -> int | None:
    """Return `timestamp` in epoch microseconds, or None if it is naive."""
    return round(timestamp.timestamp() * MICROSECONDS_PER_SECOND) if timestamp.tzinfo else None


def _parse_epoch(number: float) -> int | None:
    """Accept seconds, milliseconds, microseconds or nanoseconds, whose ranges are disjoint after 1973."""
    for ticks_per_second in (1, 10**3, 10**6, 10**9):
        if 0 <= number < _MAX_EPOCH_SECONDS * ticks_per_second:
            return round(number * (MICROSECONDS_PER_SECOND / ticks_per_second))
    return None


def _parse_date_text(text: str) -> int | None:
    text = _OFFSET_WITH_SUFFIX.sub(r"\1", text)
    iso = re.sub(r" ?(?:UTC|GMT|Z)$", "Z", text.upper().replace("/", "-"))  # PurpleAir: 2026/03/14T08:05:00z
    with suppress(ValueError):
        return to_microseconds(datetime.fromisoformat(iso))
    if _MONTH_NAME_FORMAT.search(iso):
        with suppress(ValueError, OverflowError):
            parsed = parsedate_to_datetime(text)
            return to_microseconds(parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC))
    if not _ZONE_SUFFIX.search(iso):
        return None
    # A zone shows that the sender intends this time to be used, so the arrival time would be silently wrong.
    raise BadMessageError(f"cannot read the time {format_value(text)}; write it like 2026-03-14T08:05:00Z")
