"""Detect the time zone that a sheet states, and convert wall-clock times to UTC."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timezone, tzinfo
from itertools import pairwise

import numpy as np

from hazecast_edge.common.errors import UserError
from hazecast_edge.data.arrays import Ints
from hazecast_edge.data.times import DAY, HOUR, create_fixed_zone, get_standard_offset, parse_zone
from hazecast_trainer.readers.header_patterns import ZONE, find_header, match_headers
from hazecast_trainer.readers.sources.sheets import Sheet
from hazecast_trainer.readers.timestamps.formats import QUARTER_HOUR
from hazecast_trainer.readers.timestamps.time_source import TimeSource, parse_utc_label


def detect_stated_zone(sheet: Sheet, source: TimeSource) -> tzinfo | None:
    """Return the zone named by the headers of `source`, a column or a title ("All data GMT"), or None."""
    for name in _iter_zone_names(sheet, source):
        if (offset := parse_utc_label(name)) is not None and abs(offset) < DAY and "/" not in name:
            return create_fixed_zone(offset)
        if re.search(r"/|^UTC$|^GMT$|^[-+]\d\d:\d\d$", name):
            with suppress(UserError):
                return parse_zone(name)
    lines = (" ".join(row) for row in sheet.titles)
    is_utc = any(
        re.search(r"\b(UTC|GMT)\b", line) and not re.search(r"\d|(?i:local)", line) for line in lines
    )
    return create_fixed_zone(0) if is_utc else None


def list_column_zones(sheet: Sheet) -> list[str]:
    """Return the distinct names such as America/Denver in the sheet's column of zones."""
    header = find_header(ZONE, sheet.headers)
    return sorted({cell for cell in sheet.get_examples(header) if "/" in cell}) if header else []


def _iter_zone_names(sheet: Sheet, source: TimeSource) -> Iterator[str]:
    yield from re.findall(r"[A-Z][a-z]+(?:/[A-Z][\w-]+)+", source.name)
    header = find_header(ZONE, sheet.headers)
    if header and len(names := set(sheet.get_examples(header))) == 1:
        yield names.pop()
    # In the titles, a key's value follows a colon, or is in the next cell or the cell below.
    pairs: list[tuple[str, str]] = []
    for row, next_row in pairwise([*sheet.titles, ()]):
        pairs += (
            *(cell.partition(":")[::2] for cell in row),
            *pairwise(row),
            *zip(row, next_row, strict=False),
        )
    for zone_key in match_headers(ZONE, (key for key, _ in pairs)):
        for value in (value.strip() for key, value in pairs if key == zone_key):
            # Open-Meteo also names a zone, but writes the whole year at its utc_offset_seconds.
            yield f"UTC{int(value) / HOUR:+.3f}" if re.fullmatch(r"-?\d{2,3}00|0", value) else value


def detect_local_offset(sheet: Sheet, sources: Sequence[TimeSource]) -> int | None:
    """Return the standard offset in seconds if the first of `sources` is UTC and another is local time."""
    for source in sources[1:]:
        if "local" in source.name.lower():
            utc, local = sources[0].parse_sample(sheet), source.parse_sample(sheet)
            is_comparable = (local.seconds >= 0) & (utc.seconds >= 0) & (utc.offsets == 0)
            offsets = ((local.seconds - utc.seconds)[is_comparable] + 11 * HOUR) % DAY - 11 * HOUR
            if len(offsets) and not (offsets % QUARTER_HOUR).any():
                return int(offsets.min())
    return None


def convert_to_utc(wall_times: Ints, zone: tzinfo, stream_ids: Ints, table_name: str) -> Ints:
    """Return `wall_times`, in seconds and in file order, as UTC. Raise `UserError` for a skipped time.

    Rows with equal `stream_ids` come from one clock, so their order disambiguates a repeated hour.
    """
    if isinstance(zone, timezone) or not len(wall_times):
        return wall_times - get_standard_offset(zone, 0)
    start = int(wall_times.min()) // DAY * DAY
    offsets_before, offsets_after = _tabulate_offsets(zone, start, int(wall_times.max()))
    steps = (wall_times - start) // QUARTER_HOUR
    utc_times = wall_times - offsets_before[steps]
    if (is_skipped := (offsets_before < offsets_after)[steps]).any():
        time = int(wall_times[is_skipped][0])
        standard_offset = datetime.now(create_fixed_zone(get_standard_offset(zone, time))).isoformat()[-6:]
        raise UserError(
            f"{table_name} has a reading at {datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M}, a time that "
            f"{zone} skipped for daylight saving. If its clock uses standard time all year, give "
            f"--timezone {standard_offset}; if it uses UTC, give --timezone UTC."
        )
    if len(ambiguous := np.flatnonzero((offsets_before > offsets_after)[steps])):
        deltas = np.diff(wall_times[max(ambiguous[0] - 1000, 0) :][:100_000])
        if (deltas < 0).sum() > (deltas > 0).sum():  # the file is sorted newest first
            ambiguous = ambiguous[::-1]
        group_keys = stream_ids[ambiguous].astype(np.int64) * 100_000 + wall_times[ambiguous] // DAY
        order = np.argsort(group_keys, kind="stable")
        for rows in np.split(ambiguous[order], np.flatnonzero(np.diff(group_keys[order])) + 1):
            repeated = rows[_find_second_occurrences(wall_times[rows])]
            utc_times[repeated] = wall_times[repeated] - offsets_after[steps[repeated]]
    return utc_times


def _find_second_occurrences(wall_times: Ints) -> Ints:
    """Return the indices after the clock steps back or, in a sorted file, of the second of each pair."""
    deltas = np.diff(wall_times)
    backward = np.flatnonzero(deltas < 0)
    return np.arange(backward[0] + 1, len(wall_times)) if len(backward) else np.flatnonzero(deltas == 0) + 1


def _tabulate_offsets(zone: tzinfo, start: int, last: int) -> tuple[Ints, Ints]:
    """Return the offsets for fold 0 and fold 1 of each wall-clock quarter hour from `start` to `last`."""

    def get_offset(wall_time: int, fold: int) -> int:
        offset = datetime.fromtimestamp(wall_time, UTC).replace(tzinfo=zone, fold=fold).utcoffset()
        return int(offset.total_seconds()) if offset else 0

    days = range(start, last + 1, DAY)
    offsets = np.empty((2, len(days), DAY // QUARTER_HOUR), np.int32)
    for index, day in enumerate(days):
        offsets[:, index] = midnight_offset = get_offset(day, 0)
        if midnight_offset != get_offset(day + DAY - 1, 1):
            times = range(day, day + DAY, QUARTER_HOUR)
            offsets[:, index] = [[get_offset(time, fold) for time in times] for fold in (0, 1)]
    return offsets[0].ravel(), offsets[1].ravel()
