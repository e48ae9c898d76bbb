"""Parse date and time formats. `parser` later resolves the date order and the time zone."""

import re
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from typing import get_args

import numpy as np
import polars as pl

from hazecast_edge.data.arrays import Bools, Ints
from hazecast_edge.data.times import DAY, HOUR, MINUTE
from hazecast_trainer.readers.header_patterns import AM, MONTHS, PM
from hazecast_trainer.readers.hints import DateOrder

UNPARSED = -(2**40)  # sentinel for a time; it stays negative after a date or an offset is added
NO_OFFSET = 2**20  # sentinel for a UTC offset
QUARTER_HOUR = 900  # every offset and every transition is a multiple of this

_MONTH = rf"(?:{'|'.join(MONTHS)})\.?"
_ORDINAL = "(?:st|nd|rd|th|er)?"
_DATE = (
    rf"(?:[0-9]{{1,4}}|{_MONTH})[-/. 年년]+[0-9]{{1,2}}{_ORDINAL}[-/., 月월]+[0-9]{{1,4}}[.日일]?"
    rf"|[0-9]{{1,4}}{_ORDINAL}(?: de |[-/. ]*){_MONTH}(?: de |[-/., ]*)[0-9]{{1,4}}\.?"
    r"|(?:19|20)[0-9][0-9][01][0-9][0-3][0-9]"
)
_TIME = (
    r"(?P<hour>[0-9]{1,2})(?:[:.h时時시-]? ?(?P<minute>[0-5][0-9])"
    r"(?:[:.分-]?(?P<second>[0-6][0-9](?:[.,][0-9]+)?))?)?"
    rf"[h时時시点分秒]? ?(?:(?P<am>{AM})|(?P<pm>{PM}))?"
)
_ZONE = r"(?P<zone>(?:utc|gmt)? ?[-+][0-9]{1,2}(?::?[0-9]{2})?|[a-z]{1,5})(?: [a-z]{3,5}| ?[(\[].*[)\]])?"
_TIMESTAMP = (
    rf"^(?:[^0-9 ]+ )??(?P<date>{_DATE})"  # after an optional weekday
    rf"(?:(?:,? (?:at|um|om|à|às|alle|a las|kl\.?|-) |[t_ ,:-]*){_TIME} ?(?:{_ZONE})?)?$"
)
_TIMESTAMP_REGEX = re.compile(_TIMESTAMP)
# Formats that match `_TIMESTAMP` once their second and third groups are swapped.
_REORDERED_FORMATS = (
    # C's "Wed Mar 13 14:05:00 2024", and "14:05 13/03/2024"
    r"^(.*?) ?\b([0-9]{1,2}:[0-9:]{2,5}(?: ?[a-z]{2,4})?),? ((?:[0-9./-]+[./-])?(?:19|20)[0-9][0-9])$",
    rf"^(.*?) ({AM}|{PM}) ?([0-9]+:[0-9:]+)$",  # 2024/3/13 下午 2:05
)
TIME_OF_DAY = re.compile(
    rf"'?(?:1899-12-3[01] |1900-01-01 |(?:{AM}|{PM}) ?)?"
    r"\d{1,2}[:.h]\d\d(?:[:.]\d\d(?:\.\d+)?)?(?!\d|[./]\d).{0,12}"
)
_ISO_TIMESTAMP = re.compile(
    r"\d{4}([-/])\d\d\1\d\d([T ])\d\d:\d\d(:\d\d)?(\.\d{3}|\.\d{6}|\.\d{9})?([Zz]| UTC| ?[-+]\d\d:?\d\d)?",
    re.ASCII,
)
_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
_EPOCH_SERIAL = 25_569  # spreadsheets count days from 1899-12-30


@dataclass(frozen=True)
class WallTimes:
    """A batch of timestamps before conversion to UTC. Arrays have one element per row."""

    seconds: Ints  # since 1970, or since midnight where `dates` is not null, or UNPARSED
    offsets: Ints  # seconds from UTC, or NO_OFFSET
    dates: pl.Series | None = None  # date strings, whose field order may be ambiguous
    is_hour_24: Bools | None = None  # written as 24:00


def match_timestamp(cell: str) -> re.Match[str] | None:
    """Return the groups `date`, `hour`, `minute` and so on of one cell, as `parse_timestamps` finds them."""
    text = " ".join(cell[:80].lower().split()).strip("'")
    for pattern in _REORDERED_FORMATS:
        text = re.sub(pattern, r"\1 \3 \2", text).strip()
    return _TIMESTAMP_REGEX.match(text)


def is_timestamp(cell: str) -> bool:
    """Return whether `cell` is a valid date in any field order, with or without a time of day."""
    match = match_timestamp(cell)
    return match is not None and any(
        parse_date(match["date"], order) != UNPARSED for order in get_args(DateOrder)
    )


def is_epoch_number(cell: str) -> bool:
    """Return whether `cell` could be Unix time, in seconds to nanoseconds, or a spreadsheet's serial date."""
    match = re.fullmatch(r"(\d+)([.,]\d+)?([eE]\+?\d\d?)?", cell.strip(), re.ASCII)
    if match and match[3] and len(match[2] or "") < 7:
        return False  # rounded by a spreadsheet, as in 1.71E+12
    number = float(match[0].replace(",", ".")) if match else 0
    return 30_000 < number < 70_000 or any(9e8 < number / scale < 4e9 for scale in (1, 1e3, 1e6, 1e9))


def parse_timestamps(column: pl.Series) -> WallTimes:
    """Parse a column of strings, dates or datetimes."""
    if isinstance(column.dtype, pl.Datetime | pl.Date):
        return _convert_datetimes(column)
    column = column.cast(pl.String)
    if column.head(100).n_unique() > 30 or len(column) < 100:
        return _parse_strings(column)
    run_ids = column.rle_id()  # sensors that report together share a timestamp, so parse each run once
    runs, rows = _parse_strings(column.rle().struct.field("value")), run_ids.to_numpy()
    dates = None if runs.dates is None else runs.dates.gather(run_ids)
    is_hour_24 = None if runs.is_hour_24 is None else runs.is_hour_24[rows]
    return WallTimes(runs.seconds[rows], runs.offsets[rows], dates, is_hour_24)


def parse_epoch_numbers(column: pl.Series) -> WallTimes:
    """Parse Unix times as UTC, with the unit inferred from the magnitude, and serial dates without a zone."""
    numbers = column.cast(pl.Float64, strict=False)
    if column.dtype == pl.String and numbers.null_count() > column.null_count():
        numbers = column.str.strip_chars().str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    number = pl.first()
    is_serial = number.is_between(10_000, 100_000)
    seconds = (
        pl.when(is_serial)
        .then(((number - _EPOCH_SERIAL) * DAY / 10).round() * 10)  # five decimals are accurate to only 1 s
        .when(number < 1e11)
        .then(number)
        .otherwise(number / 1000 ** ((number.log10() - 8) // 3))
    )
    frame = numbers.to_frame().select(
        seconds=seconds.cast(pl.Int64, strict=False).fill_null(UNPARSED),
        offsets=pl.when(is_serial).then(NO_OFFSET).otherwise(0),
    )
    return WallTimes(frame["seconds"].to_numpy(), frame["offsets"].to_numpy())


def _convert_datetimes(column: pl.Series) -> WallTimes:
    offsets = np.full(len(column), NO_OFFSET, np.int32)
    if getattr(column.dtype, "time_zone", None):
        durations = column.dt.base_utc_offset() + column.dt.dst_offset()
        offsets = durations.dt.total_seconds().fill_null(0).cast(pl.Int32).to_numpy()
        column = column.dt.replace_time_zone(None)
    return WallTimes(_to_whole_seconds(column), offsets)


def _to_whole_seconds(datetimes: pl.Series) -> Ints:
    """Truncate after adding 5 ms, because spreadsheets often store 01:00 as 00:59:59.999."""
    result: Ints = datetimes.cast(pl.Datetime("ms")).to_physical().fill_null(1000 * UNPARSED).to_numpy() + 5
    result //= 1000
    return result


def _parse_strings(column: pl.Series) -> WallTimes:
    seconds, offsets = _parse_iso(column)
    if not len(rows := np.flatnonzero(seconds < 0)):
        return WallTimes(seconds, offsets)
    remaining = column.gather(rows)
    if len(rows) < len(column):  # daylight saving time adds a second offset, and thus a second format
        seconds[rows], offsets[rows] = _parse_iso(remaining)
        is_unparsed = seconds[rows] < 0
        rows, remaining = rows[is_unparsed], remaining.filter(is_unparsed)
    if len(remaining) == remaining.null_count():
        return WallTimes(seconds, offsets)
    fields = _parse_with_regex(remaining)
    seconds[rows], offsets[rows] = fields["seconds"], fields["offset"]
    dates = pl.repeat(None, len(column), dtype=pl.String, eager=True).scatter(rows, fields["date"])
    is_hour_24 = np.zeros(len(column), bool)
    is_hour_24[rows] = fields["is_hour_24"]
    return WallTimes(seconds, offsets, dates, is_hour_24)


def _parse_iso(column: pl.Series) -> tuple[Ints, Ints]:
    """Return seconds and offsets of cells in the first cell's exact format: 20 times as fast as the regex."""
    match = _ISO_TIMESTAMP.fullmatch(column.first(ignore_nulls=True) or "")  # type: ignore[arg-type]
    if not match:
        return np.full(len(column), UNPARSED), np.full(len(column), NO_OFFSET, np.int32)
    dash, separator, has_seconds, fraction, zone = match.groups("")
    time_format = "%H:%M" + (":%S" if has_seconds else "") + (f".%{len(fraction) - 1}f" if fraction else "")
    full_format = f"%Y{dash}%m{dash}%d{separator}{time_format}{zone}"
    seconds = _to_whole_seconds(
        column.str.to_datetime(full_format, time_unit="ms", strict=False, cache=False)
    )
    return seconds, np.full(len(column), _parse_offset(zone.strip().lower()), np.int32)


def _parse_with_regex(column: pl.Series) -> pl.DataFrame:
    text = column.str.to_lowercase().str.replace_all(r"[\s\x00-\x1f]{2,}|[^\S ]|[\x00-\x1f]", " ")
    text = text.str.strip_chars(" '")
    for pattern in _REORDERED_FORMATS:
        if any(re.match(pattern, cell[:80]) for cell in text.drop_nulls().head(5)):
            text = text.str.replace(pattern, "$1 $3 $2").str.strip_chars()
    fields = text.str.extract_groups(_TIMESTAMP).struct.unnest()
    hour, minute = (pl.col(name).cast(pl.Int64).fill_null(0) for name in ("hour", "minute"))
    second = (pl.col("second").str.replace(",", ".").cast(pl.Float64).fill_null(0) + 0.005).cast(pl.Int64)
    is_am, is_pm = (pl.col(name).is_not_null() for name in ("am", "pm"))
    hour = pl.when((is_am | is_pm) & (hour <= 12)).then(hour % 12 + 12 * is_pm).otherwise(hour)
    seconds = hour * HOUR + minute * MINUTE + second
    offsets = {zone: _parse_offset(zone) for zone in fields["zone"].drop_nulls().unique()}
    return fields.select(
        "date",
        seconds=pl.when(pl.col("date").is_not_null() & (seconds <= DAY)).then(seconds).otherwise(UNPARSED),
        offset=pl.col("zone").replace_strict(offsets, default=NO_OFFSET, return_dtype=pl.Int32),
        is_hour_24=(hour == 24) & (seconds == DAY),
    )


def _parse_offset(zone: str) -> int:
    """Return seconds from UTC, or NO_OFFSET. Abbreviations are ambiguous: CST and IST have three meanings."""
    if zone in ("z", "utc", "gmt"):
        return 0
    match = re.search(r"([-+])(\d\d?):?(\d\d)?$", zone)
    if not match or int(match[2]) > 14 or int(match[3] or 0) > 59:
        return NO_OFFSET
    return int(f"{match[1]}1") * (int(match[2]) * HOUR + int(match[3] or 0) * MINUTE)


@lru_cache(100_000)
def parse_date(text: str, order: DateOrder) -> int:
    """Return midnight of the date in seconds since 1970, or UNPARSED. `order` resolves ambiguity."""
    fields = re.findall(r"\d+|[^\W\d]{3,}", re.sub(r"(?<=\d)(st|nd|rd|th|er)", "", text))
    if len(fields) == 1:
        fields = [text[:4], text[4:6], text[6:]]
    try:
        if len(fields[0]) == 4 and fields[0].isdigit():
            order = "ymd"
        elif not fields[0].isdigit():
            order = "mdy"
        elif not fields[1].isdigit() and (order == "mdy" or len(fields[2]) == 4):
            order = "dmy"
        parts = dict(zip(order, fields, strict=True))
        if len(parts["y"]) not in (2, 4):
            return UNPARSED
        year = int(parts["y"]) + (2000 if len(parts["y"]) == 2 else 0)
        year -= 543 if 2540 < year < 2650 else 0  # the Thai solar calendar
        return (date(year, _parse_month(parts["m"]), int(parts["d"])).toordinal() - _EPOCH_ORDINAL) * DAY
    except ValueError, IndexError:
        return UNPARSED


def _parse_month(text: str) -> int:
    return next((month for month, pattern in enumerate(MONTHS, 1) if re.fullmatch(pattern, text)), 0) or int(
        text
    )
