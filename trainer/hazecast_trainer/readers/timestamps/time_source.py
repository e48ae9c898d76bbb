"""The columns that together give each row its timestamp and UTC offset."""

import re
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from hazecast_edge.data.times import HOUR, MINUTE
from hazecast_trainer.readers import header_patterns
from hazecast_trainer.readers.header_patterns import normalize_header
from hazecast_trainer.readers.sources.sheets import Sheet
from hazecast_trainer.readers.timestamps.formats import (
    NO_OFFSET,
    QUARTER_HOUR,
    WallTimes,
    parse_epoch_numbers,
    parse_timestamps,
)

_MAX_OFFSET = 14 * HOUR


@dataclass(frozen=True)
class TimeSource:
    """One or more columns, and the expression that combines them into a timestamp."""

    headers: tuple[str, ...]
    expression: pl.Expr
    is_numeric: bool = False  # Unix time or a spreadsheet's serial date
    has_time_of_day: bool = True
    offset_header: str | None = None  # a column of UTC offsets

    @property
    def name(self) -> str:
        return " + ".join(self.headers)

    @property
    def required_headers(self) -> list[str]:
        return [*self.headers, *filter(None, [self.offset_header])]

    def has_keyword(self, pattern: re.Pattern[str]) -> bool:
        """Return whether `pattern` occurs in any normalized header."""
        return any(pattern.search(normalize_header(header)) for header in self.headers)

    def parse_frame(self, frame: pl.DataFrame) -> WallTimes:
        """Return the timestamps of `frame`. A header or a column gives the offset if a cell has none."""
        cells = frame.select(self.expression).to_series()
        times = parse_epoch_numbers(cells) if self.is_numeric else parse_timestamps(cells)
        if self.has_keyword(header_patterns.UTC):
            offsets = np.array(next(filter(None, map(parse_utc_label, self.headers)), 0))
        elif header := self.offset_header:
            cells = frame[header].cast(pl.String).forward_fill().fill_null("")
            lookup = {cell: parse_offset_cell(cell, header) for cell in cells.unique()}
            offsets = cells.replace_strict(lookup, return_dtype=pl.Int32).to_numpy()
        else:
            return times
        return replace(times, offsets=np.where(times.offsets == NO_OFFSET, offsets, times.offsets))

    def parse_sample(self, sheet: Sheet) -> WallTimes:
        """Return the timestamps of about 200 rows, evenly spaced over the sample of `sheet`."""
        return self.parse_frame(sheet.sample.gather_every(len(sheet.sample) // 200 | 1))


def parse_utc_label(text: str) -> int | None:
    """Return the offset in seconds of UTC+1, GMT − 05:00, utc_plus_0530 or UTC+5.5 in `text`, or None."""
    match = re.search(
        r"(?i)(?:utc|gmt)[ _]?([-+−–]|plus|minus)[ _]?(\d\d?)(?:[:.]?(00|30|45)|(\.\d+))?", text
    )
    if not match:
        return None
    sign, hours, minutes, fraction = match.groups("")
    seconds = round(float(hours + fraction) * HOUR) + int(minutes or 0) * MINUTE
    return seconds if sign.lower() in ("+", "plus") else -seconds


def parse_offset_cell(cell: str, header: str) -> int:
    """Return the seconds in a UTC offset such as -05:00, +0530, UTC-5, 5.5 or -18000, or NO_OFFSET."""
    text = re.sub(r"(?i)^'|utc|gmt|\s", "", cell).replace("−", "-").replace(",", ".").removesuffix(".0")
    if match := re.fullmatch(r"([-+]?)(?:(\d\d?):|(?<=[-+])([01]\d))(00|30|45)(?::00)?", text):
        seconds = int(f"{match[1]}1") * (int(match[2] or match[3]) * HOUR + int(match[4]) * MINUTE)
    elif re.fullmatch(r"[-+]?\d{1,5}(\.\d\d?)?", text):
        # Minutes need the header to say so, because JavaScript's have the opposite sign.
        unit = MINUTE if "min" in header.lower() else HOUR if abs(float(text)) <= 14 else 1
        seconds = round(float(text) * unit)
    else:
        return 0 if cell.strip().upper() in ("Z", "UTC", "GMT") else NO_OFFSET
    is_valid = seconds % QUARTER_HOUR == 0 and (seconds == 0 or HOUR <= abs(seconds) <= _MAX_OFFSET)
    return seconds if is_valid else NO_OFFSET
