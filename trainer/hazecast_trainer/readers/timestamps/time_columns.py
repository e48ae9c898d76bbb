"""Find the columns of a sheet that hold its timestamps, alone or in combination."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import polars as pl

from hazecast_edge.data.times import DAY
from hazecast_trainer.readers import header_patterns
from hazecast_trainer.readers.header_patterns import DATE_PARTS, find_header, match_headers, normalize_header
from hazecast_trainer.readers.sources.sheets import Sheet
from hazecast_trainer.readers.timestamps.formats import (
    NO_OFFSET,
    TIME_OF_DAY,
    is_epoch_number,
    is_timestamp,
    match_timestamp,
)
from hazecast_trainer.readers.timestamps.ranking import rank_time_sources
from hazecast_trainer.readers.timestamps.time_source import TimeSource, parse_offset_cell

_MIDNIGHT_SUFFIX = r"(?i)[ T]00:00(:00(\.0+)?)?$"
_PERIOD = re.compile(r"^([^:]+ \d\d?:\d\d) ?(?:[-–]|to) ?((?:[\d./-]+ )?\d\d?:\d\d)$")
_AM_PM = re.compile(f"(?i){header_patterns.AM}|{header_patterns.PM}")
_DAY_FRACTION = re.compile(r"0[.,]\d{3,}|0[.,](25|5|75)")  # an unformatted spreadsheet time
_COMPACT_DATE = re.compile(r"20\d\d(0[1-9]|1[0-2])[0-3]\d([0-2]\d([0-5]\d){0,2})?")  # such as 2024031208


def find_time_sources(sheet: Sheet, selected_headers: Sequence[str] = ()) -> list[TimeSource]:
    """Return every time source among `selected_headers`, or among all headers, best first."""
    headers = selected_headers or sheet.headers
    sources = [*_iter_date_part_sources(sheet, headers)]
    for header in headers:
        can_be_numeric = selected_headers or header_patterns.TIME.search(normalize_header(header))
        if _contains_periods(sheet, header):
            sources.append(TimeSource((header,), _select_text(header).str.replace(_PERIOD.pattern, "${1}")))
        elif _matches_most_cells(sheet, header, _is_formatted_date):
            sources.append(_build_text_source(sheet, header, headers))
        elif "yymmdd" in header.lower() and _matches_most_cells(
            sheet, header, re.compile(r"\d{6}").fullmatch
        ):
            sources.append(_build_date_source(sheet, (header,), "20" + _select_text(header), headers))
        elif can_be_numeric and _matches_most_cells(sheet, header, is_epoch_number):
            sources.append(_build_numeric_source(sheet, header, headers))
    if not sources and _matches_most_cells(sheet, headers[0], is_epoch_number):
        sources.append(_build_numeric_source(sheet, headers[0], headers))
    offset_header = _find_offset_header(sheet) if sources else None
    return rank_time_sources(sheet, [replace(source, offset_header=offset_header) for source in sources])


def _find_offset_header(sheet: Sheet) -> str | None:
    for header in match_headers(header_patterns.UTC_OFFSET, sheet.headers):
        # Under the bare header "offset", a plain number is more likely a calibration.
        cells = [
            cell for cell in sheet.get_examples(header) if ":" in cell or normalize_header(header) != "offset"
        ]
        if cells and all(parse_offset_cell(cell, header) != NO_OFFSET for cell in cells):
            return header
    return None


def _contains_periods(sheet: Sheet, header: str) -> bool:
    """Detect ranges such as 2024-03-13 08:00-09:00, where only the variation shows -09:00 is no offset."""
    periods = [match for cell in sheet.get_examples(header) if (match := _PERIOD.fullmatch(cell[:80]))]
    starts, ends = ({match[group][-5:] for match in periods} for group in (1, 2))
    return len(ends) > max(2, len(starts) / 2) and is_timestamp(periods[0][1])


def _is_formatted_date(cell: str) -> bool:
    return bool(_COMPACT_DATE.fullmatch(cell)) if cell.isdigit() else is_timestamp(cell)


def _matches_most_cells(sheet: Sheet, header: str, predicate: Callable[[str], object]) -> bool:
    cells = sheet.get_examples(header)[:15]
    return 2 * sum(bool(predicate(cell)) for cell in cells) >= len(cells) > 0


def _select_text(header: str) -> pl.Expr:
    return pl.col(header).cast(pl.String).str.strip_chars(" '\t\xa0")


def _select_integer_text(header: str) -> pl.Expr:
    return _select_text(header).str.replace(r"[.,]0+$", "")


def _build_text_source(sheet: Sheet, header: str, headers: Sequence[str]) -> TimeSource:
    matches = (match_timestamp(re.sub(_MIDNIGHT_SUFFIX, "", cell)) for cell in sheet.get_examples(header))
    if any(match and match["hour"] for match in matches):
        return _add_am_pm_column(sheet, TimeSource((header,), pl.col(header)))
    if time_of_day := _find_time_of_day(sheet, header, headers):
        return _combine_date_and_time(
            (header,), _select_text(header).str.replace(_MIDNIGHT_SUFFIX, ""), time_of_day
        )
    return TimeSource((header,), pl.col(header), has_time_of_day=False)


def _add_am_pm_column(sheet: Sheet, source: TimeSource) -> TimeSource:
    for header in sheet.headers[sheet.headers.index(source.headers[-1]) + 1 :][:1]:
        if _matches_most_cells(sheet, header, _AM_PM.fullmatch):
            return TimeSource(
                (*source.headers, header), source.expression.cast(pl.String) + " " + _select_text(header)
            )
    return source


def _build_numeric_source(sheet: Sheet, header: str, headers: Sequence[str]) -> TimeSource:
    is_serial_date = _matches_most_cells(sheet, header, re.compile(r"\d{5}(\.0)?").fullmatch)
    if is_serial_date and (time_of_day := _find_time_of_day(sheet, header, headers)):
        days = _select_integer_text(header).cast(pl.Int32, strict=False).clip(0, 99_999)
        date = (pl.date(1899, 12, 30) + pl.duration(days=days)).cast(pl.String)
        return _combine_date_and_time((header,), date, time_of_day)
    return TimeSource((header,), pl.col(header), is_numeric=True)


def _iter_date_part_sources(sheet: Sheet, headers: Sequence[str]) -> Iterator[TimeSource]:
    """Yield the source made of year, month and day columns, or of year and day of year, if there is one."""
    year, month, day, day_of_year = (
        find_header(DATE_PARTS[part], headers) for part in ("year", "month", "day", "day of year")
    )
    if not year:
        return
    full_year = _select_integer_text(year).str.replace(r"^(\d\d)$", "20${1}")
    if month and day and _matches_most_cells(sheet, day, re.compile(r"\d\d?([.,]0)?").fullmatch):
        parts = (_select_integer_text(part).str.zfill(2) for part in (month, day))
        yield _build_date_source(
            sheet, (year, month, day), pl.concat_str(full_year, *parts, separator="-"), headers
        )
    elif day_of_year:
        date = (full_year + "-" + _select_integer_text(day_of_year)).str.to_date("%Y-%j", strict=False)
        yield _build_date_source(sheet, (year, day_of_year), date.cast(pl.String), headers)


def _build_date_source(
    sheet: Sheet, date_headers: tuple[str, ...], date: pl.Expr, headers: Sequence[str]
) -> TimeSource:
    if time_of_day := _find_time_of_day(sheet, date_headers[-1], headers):
        return _combine_date_and_time(date_headers, date, time_of_day)
    return TimeSource(date_headers, date, has_time_of_day=False)


def _combine_date_and_time(
    date_headers: tuple[str, ...], date: pl.Expr, time_of_day: TimeSource
) -> TimeSource:
    # Forward-fill, because some sheets give each date only in its first row.
    expression = pl.concat_str(date.forward_fill(), time_of_day.expression, separator=" ")
    return TimeSource((*date_headers, *time_of_day.headers), expression)


def _find_time_of_day(sheet: Sheet, date_header: str, headers: Sequence[str]) -> TimeSource | None:
    """Return the time of day that belongs to `date_header`, such as `Time GMT` for `Date GMT`."""
    date_index, date_words = headers.index(date_header), normalize_header(date_header)

    def compute_distance(header: str) -> tuple[bool, int, int]:
        words, qualifiers = normalize_header(header), (header_patterns.UTC, header_patterns.PERIOD_END)
        mismatch_count = sum(
            bool(pattern.search(words)) != bool(pattern.search(date_words)) for pattern in qualifiers
        )
        return not header_patterns.TIME.search(words), mismatch_count, abs(headers.index(header) - date_index)

    excluded = date_header, _find_offset_header(sheet)
    hour_headers = match_headers(DATE_PARTS["hour"], headers)
    hour_headers += (header for header in headers[date_index + 1 :][:1] if _is_hour_sequence(sheet, header))
    for header in sorted((header for header in headers if header not in excluded), key=compute_distance):
        is_hour, text = header in hour_headers, _select_text(header)
        if is_hour and _matches_most_cells(sheet, header, _DAY_FRACTION.fullmatch):
            seconds = text.str.replace(",", ".").cast(pl.Float64, strict=False) * DAY
            return TimeSource((header,), pl.from_epoch(seconds.round() % DAY).dt.to_string("%T"))
        if _matches_most_cells(sheet, header, TIME_OF_DAY.fullmatch) and (
            is_hour or ":" in sheet.get_examples(header)[0]
        ):
            # Spreadsheets prefix a bare time with a dummy date, and agencies append the end of the period.
            text = text.str.replace(r"^1900-01-01 00:00:00$", "24:00").str.replace(r"^1899-12-3\d ", "")
            text = text.str.replace(r"^(\d+:\d\d) ?[-–] ?\d+:\d\d$", "${1}")
            return _add_am_pm_column(sheet, TimeSource((header,), text))
        if is_hour and _matches_most_cells(sheet, header, re.compile(r"\d{1,4}([.,]0)?").fullmatch):
            return _add_am_pm_column(sheet, _build_hour_source(sheet, header, headers))
    return None


def _is_hour_sequence(sheet: Sheet, header: str) -> bool:
    """Recognize an hour column under a header in any language, by its 24 consecutive values."""
    if match_headers(header_patterns.SENSOR, [header]) or header_patterns.IDENTIFIER.search(
        normalize_header(header)
    ):
        return False
    hours = sheet.sample[header].cast(pl.Int32, strict=False).drop_nulls().unique(maintain_order=True)
    return len(hours) == 24 and hours.is_between(0, 24).all() and (hours.diff().abs() == 1).sum() >= 22


def _build_hour_source(sheet: Sheet, hour_header: str, headers: Sequence[str]) -> TimeSource:
    if any(re.match(r"\d{3}", cell) for cell in sheet.get_examples(hour_header)):  # 930 is 09:30
        return TimeSource((hour_header,), _select_integer_text(hour_header).str.zfill(4))
    hours = _select_integer_text(hour_header).str.zfill(2)
    if minute_header := find_header(DATE_PARTS["minute"], headers[headers.index(hour_header) :][:2]):
        minutes = _select_integer_text(minute_header).str.zfill(2)
        return TimeSource((hour_header, minute_header), hours + ":" + minutes)
    return TimeSource((hour_header,), hours + ":00")
