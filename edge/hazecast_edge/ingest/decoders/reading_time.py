"""Selection of a reading's own time among the times in its record."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from hazecast_edge.config.sources import PayloadLayout, as_tuple
from hazecast_edge.data.aliases import MAX_LABEL_LENGTH
from hazecast_edge.data.times import MICROSECONDS_PER_SECOND, MIN_VALID_TIME
from hazecast_edge.ingest.decoders.path_cache import PathCache, create_path_filter
from hazecast_edge.ingest.decoders.path_roles import matches_path
from hazecast_edge.ingest.decoders.records import MAX_PATHS, Record, RelativeTime
from hazecast_edge.ingest.decoders.scalars import parse_timestamp

# In order of preference, without separators. Times of upload or collection (`received_at`) are not listed.
_TIME_KEYS = [
    re.compile(pattern)
    for pattern in (
        r"(?:measure(?:d|ment)|observ(?:ed|ation)|sampled?|recorded|reading)(?:at|time(?:stamp)?|ts)",
        r"(?:date|time|datetime|timestamp)utc|utc(?:date)?(?:time)?",
        "time",
        "timestamp(?:ms)?",
        "datetime",
        "ts",
        "epoch|unix(?:time)?",
        "date",
    )
]
_AMBIGUOUS_KEYS = ("t", "at")  # also abbreviations of temperature, so the value decides
# In a batch, any of these is nearer to the reading's time than the envelope's is.
_ELEMENT_TIME_KEY = re.compile(
    r"(?:created|logged|collected|captured|taken)(?:at|time)?|dt|times|timestamps|dates"
)
_METADATA_LEVEL = re.compile(r"(?i)(?<=\*/)(?:meta(?:data)?|header)/$")
_OFFSET = re.compile(r"[+-]\d\d:?\d\d")
_DATE = re.compile(r"\d{4}[-/]\d\d[-/]\d\d")
_ZONE_KEY = re.compile(r"(?i)(?:^|/)(?:time_?zone|tz|(?:utc|tz|time_?zone)_?offset)$")
_ZONE_PATHS = create_path_filter(_ZONE_KEY.search)
_UTC_NAME = re.compile(r"(?i)(?:etc/)?(?:utc|gmt|z|none|[+-]?[0:.]*)")


class ReadingTime(NamedTuple):
    path: str | None = None
    timestamp: int | None = None  # epoch microseconds; None means the time of arrival
    relative: RelativeTime | None = None
    local_time: str | None = None  # the preferred time, if it has no zone


_NO_TIME = ReadingTime()


class _TimePath(NamedTuple):
    scope: str  # the prefix of the values that the time applies to
    rank: tuple[int, int]
    is_ambiguous: bool = False


def is_epoch_or_date(value: object) -> bool:
    """Return whether `value` is a date or an epoch time, rather than an uptime or a measurement."""
    text = str(value)[:40]
    if _DATE.match(text):
        return True
    is_number = re.fullmatch(r"\d+(?:\.\d*)?", text, re.ASCII)
    return bool(is_number) and _is_plausible(parse_timestamp(text))


class TimeSelector:
    """Prefers the time nearest to the values, because that of an envelope is the time of upload.

    If the user set `time_from` (`is_explicit`), only the elements of a batch override it.
    """

    def __init__(self, layout: PayloadLayout, is_explicit: bool) -> None:
        self._patterns, self._is_explicit = layout.time_from, is_explicit
        self._classify = lru_cache(2 * MAX_PATHS)(self._classify_path)
        self._ranked_paths = PathCache(self._rank_paths)

    def is_time(self, path: str) -> bool:
        return len(path) <= MAX_LABEL_LENGTH and self._classify(path) is not None

    def select_time(self, record: Record, value_path: str) -> ReadingTime:
        """Return the time of the value at `value_path`. Raise BadMessageError if it is unreadable."""
        fallback = _NO_TIME
        for path, (scope, _, is_ambiguous) in self._ranked_paths[tuple(record)]:
            value = record[path]
            if (
                value is None
                or not value_path.startswith(scope)
                or (is_ambiguous and not is_epoch_or_date(value))
            ):
                continue
            if isinstance(value, RelativeTime):
                return ReadingTime(path, relative=value)
            timestamp = parse_timestamp(value)
            if timestamp is None and isinstance(value, str) and (offset := _find_offset(record, path)):
                timestamp = parse_timestamp(value + offset)
            if timestamp and _is_plausible(timestamp):
                if _is_local_epoch(record, path, timestamp):
                    return ReadingTime(path, local_time=_format_clock(timestamp))
                return ReadingTime(path, timestamp)
            if fallback.path is None:
                is_local = timestamp is None and isinstance(value, str)
                fallback = ReadingTime(path, timestamp, local_time=str(value) if is_local else None)
        return fallback

    def _rank_paths(self, paths: tuple[str, ...]) -> list[tuple[str, _TimePath]]:
        """Return those of `paths` that may hold a time, in order of preference."""
        classified = ((path, self._classify(path)) for path in paths if len(path) <= MAX_LABEL_LENGTH)
        times = [(path, time_path) for path, time_path in classified if time_path]
        return sorted(times, key=lambda item: (item[1].rank, item[0]))

    def _classify_path(self, path: str) -> _TimePath | None:
        if self._patterns == ():
            return None
        batch_depth = path.count("*/")
        for rank, pattern in enumerate(as_tuple(self._patterns or ())):
            if matches_path(pattern, path):
                return _TimePath("", (-100 * batch_depth, rank - 100))
        if self._is_explicit and not batch_depth:
            return None
        parent, separator, key = path.removesuffix("/value").rpartition("/")
        if self._patterns and not parent:
            return None
        key = re.sub(r"[_\- ]", "", key.lower())
        ranks = (rank for rank, pattern in enumerate(_TIME_KEYS) if pattern.fullmatch(key))
        is_ambiguous = key in _AMBIGUOUS_KEYS or bool(batch_depth and _ELEMENT_TIME_KEY.fullmatch(key))
        if (rank := next(ranks, len(_TIME_KEYS))) == len(_TIME_KEYS) and not is_ambiguous:
            return None
        scope = _METADATA_LEVEL.sub("", parent + separator)
        return _TimePath(scope, (-100 * batch_depth - scope.count("/"), rank), is_ambiguous)


def _find_offset(record: Record, path: str) -> str | None:
    """Return the offset of the local time at `path`, from the key's name or from an offset key."""
    if not (_DATE.match(text := str(record[path])) and ":" in text):
        return None
    if "utc" in path.lower():
        return "Z"
    zones = (record[key] for key in _ZONE_PATHS[tuple(record)])
    return next((zone for zone in zones if type(zone) is str and _OFFSET.fullmatch(zone)), None)


def _is_plausible(timestamp: int | None) -> bool:
    return MIN_VALID_TIME <= (timestamp or 0) / MICROSECONDS_PER_SECOND < 4 * MIN_VALID_TIME


def _format_clock(timestamp: int) -> str:
    return f"{datetime.fromtimestamp(timestamp // MICROSECONDS_PER_SECOND, UTC):%Y-%m-%d %H:%M:%S}"


def _is_local_epoch(record: Record, path: str, timestamp: int) -> bool:
    """Detect a local clock written as an epoch: outside UTC, it equals a wall-clock time in `record`."""
    keys = _ZONE_PATHS[tuple(record)]
    if not keys or ":" in str(record[path]) or all(_UTC_NAME.fullmatch(str(record[key])) for key in keys):
        return False
    clock = _format_clock(timestamp)[-8:]
    return any(
        isinstance(value, str) and value.endswith(clock) and "utc" not in key.lower()
        for key, value in record.items()
    )
