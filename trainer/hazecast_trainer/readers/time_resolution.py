"""Convert the timestamps of scans to UTC, and detect the site's time zone."""

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo

import numpy as np

from hazecast_edge.common.errors import UserError
from hazecast_edge.data.arrays import Ints
from hazecast_edge.data.times import create_fixed_zone, get_standard_offset
from hazecast_edge.ingest.backfill.delimited_text import format_input_names
from hazecast_trainer.readers import header_patterns
from hazecast_trainer.readers.hints import DateOrder, Hints
from hazecast_trainer.readers.scan import Scan
from hazecast_trainer.readers.timestamps.formats import NO_OFFSET
from hazecast_trainer.readers.timestamps.parser import DATE_ORDERS, find_proven_orders

_MAX_UNPARSED_FRACTION = 0.05  # more rows than this without a time indicate a misdetected layout
_MAX_CORRUPT_ROWS = 5
_MAX_SUMMARY_ROWS = 15  # rows with a word such as "Maximum" in the time column


@dataclass(frozen=True)
class ResolvedScan:
    """A scan with its times in UTC."""

    scan: Scan
    times: Ints  # epoch seconds per row; negative for a row without a time or without values
    description: str  # how the timestamps were interpreted


def resolve_times(scans: Sequence[Scan], zone: tzinfo | None, hints: Hints) -> list[ResolvedScan]:
    """Return each scan with its times in UTC. `zone` applies where a scan states none.

    The scans must have identical headers, so that one file's dates can disambiguate another's.
    """
    proven_orders = find_proven_orders(scan.timestamps for scan in scans)
    uses_hour_24 = any(scan.timestamps.has_hour_24 and not scan.timestamps.has_midnight for scan in scans)
    return [_resolve_scan(scan, zone, hints, proven_orders, uses_hour_24) for scan in scans]


def _resolve_scan(
    scan: Scan, zone: tzinfo | None, hints: Hints, proven_orders: Collection[DateOrder], uses_hour_24: bool
) -> ResolvedScan:
    timestamps, has_values = scan.timestamps, scan.find_rows_with_values()
    order = timestamps.choose_date_order(hints.date_order, proven_orders)
    is_period_end = hints.stamps == "end" if hints.stamps else _is_period_end(scan, uses_hour_24)
    zone = scan.stated_zone or zone
    if zone and timestamps.source.has_keyword(header_patterns.STANDARD_TIME):
        zone = create_fixed_zone(get_standard_offset(zone, int(time.time())))
    if timestamps.needs_zone and len(scan.column_zones) > 1:
        raise UserError(
            f"The rows of {scan.name} are in several time zones: {format_input_names(scan.column_zones, 4)}. "
            "Export the times with their UTC offsets, or put each zone in its own file."
        )
    times = timestamps.to_utc(zone, order, has_values, scan.stream_ids, is_period_end)
    if timestamps.is_12_hour_clock(times):
        raise UserError(
            f"The times in {scan.name}, such as {timestamps.example}, run only from 1 to 12 o'clock. "
            "Export them with AM and PM, or on a 24-hour clock."
        )
    warnings = _check_unparsed_rows(
        scan, order, int(np.count_nonzero(has_values)), int(np.count_nonzero(times >= 0))
    )
    if zone and timestamps.needs_zone:
        warnings += _iter_daylight_saving_warnings(scan, zone, times)
    if zone:
        warnings += _check_epoch_conflict(scan, zone, times)
    details = (
        f"in {zone}" if timestamps.needs_zone else "with its zone",
        order and DATE_ORDERS[order],
        "each the end of its period" if is_period_end else None,
    )
    return ResolvedScan(
        replace(scan, warnings=(*scan.warnings, *warnings)), times, ", ".join(filter(None, details))
    )


def _is_period_end(scan: Scan, uses_hour_24: bool) -> bool:
    """Return whether the header or a title says so, or the days run from 01:00 to 24:00."""
    titles = " ".join(cell for row in scan.titles for cell in row)
    return (
        scan.timestamps.source.has_keyword(header_patterns.PERIOD_END)
        or bool(header_patterns.HOUR_ENDING.search(titles))
        or (uses_hour_24 and not scan.timestamps.has_midnight)
    )


def _check_epoch_conflict(scan: Scan, zone: tzinfo, times: Ints) -> list[str]:
    """Return a warning if an epoch time is taken for a local clock, or raise `UserError` if unclear."""
    if not scan.epoch_conflict:
        return []
    sample = times[times >= 0][:: len(times) // 24 | 1].tolist()
    if not any(datetime.fromtimestamp(seconds, zone).utcoffset() for seconds in sample):
        return []
    epoch, wall_clock = scan.epoch_conflict
    evidence = f"In {scan.name}, the epoch time {epoch.name} shows the same clock as {wall_clock.name}"
    utc_remedy = f"If both are UTC, give --column 'time={epoch.name}'."
    if scan.timestamps.source is epoch:
        raise UserError(
            f"{evidence}, which has no zone. {utc_remedy} "
            f"If both are local time in {zone}, give --column 'time={wall_clock.name}'."
        )
    return [f"{evidence}, so both are read as local time in {zone}. {utc_remedy}"]


def _iter_daylight_saving_warnings(scan: Scan, zone: tzinfo, times: Ints) -> Iterator[str]:
    """Warn about a label such as PST in July, which may be literal or may mean Pacific time in general."""
    sample = times[:: len(times) // 24 | 1]
    moments = [datetime.fromtimestamp(seconds, zone) for seconds in sample[sample >= 0].tolist()]
    if not (summer := next((moment for moment in moments if moment.dst()), None)):
        return
    winter = min((summer.replace(month=month, day=1) for month in (1, 7)), key=lambda day: bool(day.dst()))
    label = f"{scan.timestamps.source.name} {scan.timestamps.example if moments[0].dst() else ''}"
    if winter.strftime("%Z").lower() in header_patterns.normalize_header(label).split():
        yield (
            f"{scan.name} states {winter:%Z}, but is read with the daylight saving time of {zone}. "
            f"If it uses standard time all year, give --timezone {winter.isoformat()[-6:]}."
        )


def _check_unparsed_rows(scan: Scan, order: DateOrder | None, row_count: int, parsed_count: int) -> list[str]:
    """Return a warning if a few rows have no time, and raise `UserError` if many have none."""
    if (unparsed_count := row_count - parsed_count) <= 0:
        return []
    example = scan.timestamps.find_unparsed_example(order)
    message = (
        f"{unparsed_count:,} of {row_count:,} rows have no readable time in {scan.timestamps.source.name}"
    )
    message += f", such as {example!r}" if example else ""
    tolerated_count = _MAX_CORRUPT_ROWS if example else _MAX_SUMMARY_ROWS
    if unparsed_count > max(_MAX_UNPARSED_FRACTION * row_count, tolerated_count if parsed_count else 0):
        raise UserError(
            f"In {scan.name}, {message}. Write times like 2026-03-14 08:00, or name another column with "
            "--column time=HEADER."
        )
    return [f"{scan.name}: {message}, and are left out."]


def detect_site_zone(scans: Sequence[Scan]) -> tzinfo:
    """Return the first stated zone, else the smallest nonzero offset (standard time), else UTC."""
    for scan in scans:
        if scan.stated_zone:
            return scan.stated_zone
    offsets = (scan.local_offset or min(scan.timestamps.offsets - {NO_OFFSET}, default=0) for scan in scans)
    return create_fixed_zone(min(filter(None, offsets), default=0))
