"""Parse a whole time column, then resolve its date order, time zone and period convention."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import tzinfo

import numpy as np
import polars as pl

from hazecast_edge.common.errors import UserError
from hazecast_edge.data.arrays import Bools, Ints
from hazecast_edge.data.times import DAY, HOUR
from hazecast_trainer.readers.cells import ArrayBuilder, CategoryEncoder
from hazecast_trainer.readers.hints import DateOrder
from hazecast_trainer.readers.timestamps.formats import NO_OFFSET, UNPARSED, parse_date
from hazecast_trainer.readers.timestamps.time_source import TimeSource
from hazecast_trainer.readers.timestamps.zones import convert_to_utc

DATE_ORDERS: dict[DateOrder, str] = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}

_DATE_FORMAT_IN_HEADER = re.compile(r"dd\Wmm\Wyy|mm\Wdd\Wyy")
_MAX_TIME = 2**32  # the year 2106


@dataclass(frozen=True)
class Timestamps:
    """A whole time column. Dates stay strings, because any row may be the one that shows their order."""

    table_name: str
    source: TimeSource
    seconds: Ints  # per row, like `WallTimes.seconds` but with any offset subtracted
    is_naive: Bools  # per row: the timestamp has no offset
    dates: tuple[str, ...]  # the distinct date strings; "" stands for rows that need none
    date_codes: tuple[tuple[int, Ints], ...]  # per batch: its first row, and indices into `dates`
    offsets: frozenset[int]  # the minimum and maximum of each batch
    times_of_day: frozenset[int]  # likewise, in seconds
    has_hour_24: bool
    has_midnight: bool  # written as 00:00
    example: str
    iso_example: str
    unparsed_example: str

    @property
    def needs_zone(self) -> bool:
        return NO_OFFSET in self.offsets

    def is_daily(self) -> bool:
        """Return whether all rows have the same time of day, over three days or more."""
        return len(self.times_of_day) == 1 and self._count_days(self.seconds) > 2

    def is_12_hour_clock(self, utc_times: Ints) -> bool:
        """Return whether hours run only from 1 to 12 for three days or more, as if AM and PM were lost."""
        hours = [seconds // HOUR for seconds in self.times_of_day] or [0]
        return (min(hours), max(hours)) == (1, 12) and self._count_days(utc_times) > 2

    def _count_days(self, seconds: Ints) -> int:
        return max(int(np.count_nonzero(np.unique(seconds // DAY) >= 0)), len(self.dates))

    def _parse_dates(self, order: DateOrder) -> Ints:
        return np.array([parse_date(text, order) if text else 0 for text in self.dates], np.int64)

    def list_date_orders(self) -> list[DateOrder]:
        """Return the distinct field orders that fit the dates best, or [] if the order does not matter."""
        days = {order: self._parse_dates(order) for order in DATE_ORDERS}
        if all((days["dmy"] == other).all() for other in days.values()):
            return []
        valid_days = {order: parsed[parsed > 0] for order, parsed in days.items()}
        spans = {order: int(np.ptp(valid)) for order, valid in valid_days.items() if len(valid)}
        # A corrupt date fails in every order, so only the relative counts matter.
        max_count = max(map(len, valid_days.values()))
        orders = [order for order in spans if len(valid_days[order]) == max_count]
        # 25/03/24 could be in 2025, but then consecutive days would be a year apart.
        if "ymd" in orders and any(spans[order] <= spans["ymd"] for order in orders[:-1]):
            orders.remove("ymd")
        is_dotted = all(text.count(".") >= 2 for text in self.dates if text)  # never month first
        if orders[:2] == ["dmy", "mdy"] and (is_dotted or (days["dmy"] == days["mdy"]).all()):
            orders.remove("mdy")
        return orders

    def choose_date_order(
        self, requested: DateOrder | None, proven_orders: Collection[DateOrder]
    ) -> DateOrder | None:
        """Return the field order, or None if it does not matter. Raise `UserError` instead of guessing.

        `requested` is the user's choice, and `proven_orders` is the result of `find_proven_orders`.
        """
        if not (orders := self.list_date_orders()):
            return None
        if requested:
            if (self._parse_dates(requested) > 0).sum() < (self._parse_dates(orders[0]) > 0).sum():
                date = next(text for text in self.dates if text and parse_date(text, requested) == UNPARSED)
                raise UserError(
                    f"{self.table_name} has the date {date}, which is not {DATE_ORDERS[requested]}. "
                    "Check --date-order."
                )
            return requested
        self._reject_mixed_orders(orders)
        header_order = re.sub(
            r"(.)\1|\W", r"\1", "".join(_DATE_FORMAT_IN_HEADER.findall(self.source.name.lower()))
        )
        evidence: Collection[str] = proven_orders or {header_order}
        confirmed = [order for order in orders if order in evidence]
        if len(orders) > 1 and len(confirmed) != 1:
            options = " or ".join(f"--date-order {order} ({DATE_ORDERS[order]})" for order in orders)
            raise UserError(
                f"The dates in {self.table_name} are ambiguous: nothing shows which is the day and which "
                f"the month in {self.example}. Give {options}."
            )
        return (confirmed or orders)[0]

    def _reject_mixed_orders(self, orders: list[DateOrder]) -> None:
        is_dmy, is_mdy = self._parse_dates("dmy") > 0, self._parse_dates("mdy") > 0
        only_dmy, only_mdy = is_dmy & ~is_mdy, is_mdy & ~is_dmy
        if only_dmy.any() and only_mdy.any() and orders != ["ymd"]:
            raise UserError(
                f"{self.table_name} has dates with the day first ({self.dates[only_dmy.argmax()]}) and with "
                f"the month first ({self.dates[only_mdy.argmax()]}). "
                "Write them all in one order, or give --date-order to leave out those that do not fit it."
            )
        if self.iso_example and self.iso_example[8:10] <= "12":
            raise UserError(
                f"{self.table_name} mixes dates like {self.iso_example} and {self.dates[-1]}. "
                "A spreadsheet may have swapped day and month in those that it converted. "
                "Check them, then give --date-order."
            )

    def find_unparsed_example(self, order: DateOrder | None) -> str:
        """Return a cell with digits that is not a valid time under `order`, or ""."""
        days = self._parse_dates(order or "dmy")
        return self.unparsed_example or (self.dates[days.argmin()] if (days < 0).any() else "")

    def to_utc(
        self,
        zone: tzinfo | None,
        order: DateOrder | None,
        row_mask: Bools,
        stream_ids: Ints,
        is_period_end: bool = False,
    ) -> Ints:
        """Return epoch seconds per row, negative where parsing failed or `row_mask` is false.

        `zone` applies to timestamps without an offset; see `convert_to_utc` for `stream_ids`. With
        `is_period_end`, each time becomes the last second of its period.
        """
        is_final = not (self.date_codes or is_period_end or self.needs_zone) and row_mask.all()
        if is_final and self.seconds.max(initial=0) < _MAX_TIME:
            return self.seconds  # saves a copy of the reader's largest array
        times, days = self.seconds - is_period_end, self._parse_dates(order or "dmy")
        for first_row, codes in self.date_codes:
            times[first_row : first_row + len(codes)] += days[codes]
        times[(times >= _MAX_TIME) | ~row_mask] = UNPARSED
        if self.needs_zone and (is_naive := self.is_naive & (times >= 0)).any():
            if zone is None:
                raise UserError(
                    f"The times in {self.table_name}, such as {self.example}, carry no time zone. "
                    "Say which they are in with --timezone: a name such as Europe/Warsaw, UTC, or a fixed "
                    "offset such as +01:00."
                )
            rows = slice(None) if is_naive.all() else is_naive
            times[rows] = convert_to_utc(times[rows], zone, stream_ids[rows], self.table_name)
        return times


def find_proven_orders(columns: Iterable[Timestamps]) -> set[DateOrder]:
    """Return the date order of each of `columns` that only one order fits."""
    return {orders[0] for column in columns if len(orders := column.list_date_orders()) == 1}


class TimestampParser:
    """Accumulates the batches of a time column into `Timestamps`."""

    def __init__(self, table_name: str, source: TimeSource) -> None:
        self.source, self._table_name = source, table_name
        self._seconds, self._is_naive = ArrayBuilder(np.int64), ArrayBuilder(bool)
        self._date_encoder = CategoryEncoder()
        self._date_codes: list[tuple[int, Ints]] = []
        self._offsets: set[int] = set()
        self._times_of_day: set[int] = set()
        self._has_hour_24 = self._has_midnight = False
        self._example = self._iso_example = self._unparsed_example = ""

    @property
    def needs_zone(self) -> bool:
        """Whether a timestamp without an offset has been added."""
        return NO_OFFSET in self._offsets

    def add_batch(self, frame: pl.DataFrame) -> None:
        """Parse and append the rows of `frame`, which must have the columns of `source`."""
        wall_times = self.source.parse_frame(frame)
        seconds, offsets, dates = wall_times.seconds, wall_times.offsets, wall_times.dates
        is_parsed = seconds >= 0
        self._record_examples(frame, is_parsed, dates)
        if is_parsed.any():
            rows = slice(None) if is_parsed.all() else is_parsed
            self._record_ranges(seconds[rows], offsets[rows], wall_times.is_hour_24)
        is_naive = offsets == NO_OFFSET
        if self._offsets - {0, NO_OFFSET}:
            seconds = seconds - np.where(is_naive, 0, offsets)
        if dates is not None:
            self._date_codes.append((len(self._seconds), self._date_encoder.encode(dates)))
        self._seconds.append_batch(seconds)
        self._is_naive.append_batch(is_naive)

    def _record_examples(self, frame: pl.DataFrame, is_parsed: Bools, dates: pl.Series | None) -> None:
        def format_row(row: np.intp) -> str:
            return " ".join(str(frame[name][int(row)] or "") for name in self.source.headers).strip()[:60]

        if not self._example and is_parsed.any():
            self._example = format_row(is_parsed.argmax())
        if not self._unparsed_example and not is_parsed.all():
            texts = map(format_row, np.flatnonzero(~is_parsed)[:20])
            self._unparsed_example = next((text for text in texts if any(map(str.isdigit, text))), "")
        is_iso = is_parsed if dates is None else is_parsed & dates.is_null().to_numpy()
        if not self._iso_example and is_iso.any():
            self._iso_example = format_row(is_iso.argmax())

    def _record_ranges(self, seconds: Ints, offsets: Ints, is_hour_24: Bools | None) -> None:
        self._offsets |= {int(offsets.min()), int(offsets.max())}
        times_of_day = seconds - seconds // DAY * DAY  # NumPy vectorizes division by a scalar, but not %
        self._times_of_day |= {int(times_of_day.min()), int(times_of_day.max())}
        hour_24_count = 0 if is_hour_24 is None else int(is_hour_24.sum())
        self._has_hour_24 |= hour_24_count > 0
        self._has_midnight |= int(np.count_nonzero(times_of_day == 0)) > hour_24_count

    def build_timestamps(self) -> Timestamps:
        """Return all rows added so far. No batch can be added afterwards."""
        return Timestamps(
            table_name=self._table_name,
            source=self.source,
            seconds=self._seconds.to_array(),
            is_naive=self._is_naive.to_array(),
            dates=tuple(self._date_encoder.categories),
            date_codes=tuple(self._date_codes),
            offsets=frozenset(self._offsets),
            times_of_day=frozenset(self._times_of_day),
            has_hour_24=self._has_hour_24,
            has_midnight=self._has_midnight,
            example=self._example,
            iso_example=self._iso_example,
            unparsed_example=self._unparsed_example,
        )
