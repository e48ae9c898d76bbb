"""Locate a table's header row among titles, comments, group names and units."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from hazecast_edge.data.aliases import parse_label
from hazecast_edge.data.quantities import POLLUTANTS
from hazecast_edge.data.units import is_unit
from hazecast_edge.ingest.backfill.delimited_text import normalize_text
from hazecast_trainer.readers import header_patterns
from hazecast_trainer.readers.timestamps.formats import TIME_OF_DAY, is_epoch_number, is_timestamp

type Row = Sequence[str]

_NUMBER = re.compile(r"[-+−(]?[\d.,' ]*\d([eE][-+]?\d+)?[-)]?( ?[^\d\s:/.,-]\S{0,7})?")
_YEAR = re.compile(r"(19|20)\d\d(\.0)?")
_MAX_HEADER_DISTANCE = 8  # non-empty rows above the data
_MAX_TIME_ROW_INDEX = 12
_MIN_TRANSPOSED_TIMES = 6  # an ordinary row may have a few
_ROLE_PATTERNS = [*header_patterns.SENSOR, *header_patterns.PARAMETER, *header_patterns.VALUE]


class HeaderBlock(NamedTuple):
    """Everything above a table's first data row."""

    names: list[str]  # unique and non-empty, with units and group names merged in
    titles: Sequence[Row]  # the rows above the header row
    original_row: Row
    data_start: int  # the index of the first data row


def locate_header(rows: Sequence[Row]) -> HeaderBlock | None:
    """Return the header block of `rows`, or None if no row holds data."""
    rows = [[normalize_text(cell) for cell in row] for row in rows]
    if (data_start := _find_data_start(rows)) is None:
        return None
    width = Counter(len(row) for row in rows[data_start:] if any(row)).most_common(1)[0][0]
    preamble = [row for row in rows[:data_start] if any(row)]
    candidates = [
        index
        for index in range(len(preamble))[-_MAX_HEADER_DISTANCE:]
        if sum(map(bool, preamble[index])) > 1 or _score_row(preamble[index])[0]
    ]
    if not candidates:
        return HeaderBlock(deduplicate_headers([""] * width), preamble, [], data_start)
    best = max(reversed(candidates), key=lambda index: _score_row(preamble[index]))
    header_row = preamble[best]
    if len(header_row) == width - 1 and _is_first_name_missing(header_row, rows[data_start]):
        header_row = ["", *header_row]
    names = list(header_row)
    for row in preamble[best + 1 :]:
        names = _merge_row_below(names, _pad_row(row, len(names)))
    if best:
        names = _merge_group_names(names, _pad_row(preamble[best - 1], len(names)))
    return HeaderBlock(deduplicate_headers(names), preamble[:best], header_row, data_start)


def find_time_row(rows: Sequence[Row]) -> int | None:
    """Return the index of the row of timestamps if the table is transposed, with one column per time."""
    for index, row in enumerate(rows[:_MAX_TIME_ROW_INDEX]):
        cells = [text for cell in row[:30] if (text := normalize_text(cell))]
        if len(cells) < _MIN_TRANSPOSED_TIMES:
            continue
        can_be_numeric = _is_time_header(cells[0])
        times = {cell for cell in cells if is_timestamp(cell) or (can_be_numeric and is_epoch_number(cell))}
        if row[0].strip() in times:  # a data row of an ordinary table
            break
        if sum(cell in times for cell in cells) > max(len(cells) / 2, _MIN_TRANSPOSED_TIMES - 1):
            return index
    return None


def deduplicate_headers(names: Sequence[str]) -> list[str]:
    """Return unique `names`: an empty one becomes "column 3", and a repeated one "name (2)"."""
    unique: dict[str, None] = {}
    repeat_counts: Counter[str] = Counter()
    for number, name in enumerate(names, 1):
        name = candidate = name.lstrip("^*") or f"column {number}"  # Polars treats ^ and * as selectors
        while candidate in unique:
            repeat_counts[name] += 1
            candidate = f"{name} ({repeat_counts[name] + 1})"
        unique[candidate] = None
    return list(unique)


def _find_data_start(rows: Sequence[Row]) -> int | None:
    """Return the index at which the time column starts. A date in a title has no number next to it."""
    non_empty = [row for row in rows if any(row)]
    sample = (
        non_empty[-12:] if len(non_empty) < 100 else non_empty[len(non_empty) // 2 :: len(non_empty) // 24]
    )
    for is_time in (is_timestamp, is_epoch_number, _YEAR.fullmatch, _NUMBER.fullmatch):
        counts = Counter(index for row in sample for index, cell in enumerate(row[:200]) if is_time(cell))
        if counts and max(counts.values()) * 4 >= len(sample):
            break
    else:
        return None
    time_index = counts.most_common(1)[0][0]

    def has_time(row: Row) -> bool:
        return time_index < len(row) and bool(is_time(row[time_index]))

    def has_number(row: Row) -> bool:
        return any(_NUMBER.fullmatch(cell[:40]) for index, cell in enumerate(row) if index != time_index)

    start = next((index for index, row in enumerate(rows) if has_time(row) and has_number(row)), None)
    if start is None:  # every value in `rows` is missing
        start = max(index for index, row in enumerate(rows) if has_time(row))
    while start and (has_time(rows[start - 1]) or not any(rows[start - 1])):
        start -= 1
    return next(index for index in range(start, len(rows)) if any(rows[index]))


def _is_time_header(cell: str) -> bool:
    return bool(header_patterns.TIME.search(header_patterns.normalize_header(cell)))


def _score_row(row: Row) -> tuple[int, int, int]:
    """Rank `row` as a header: by more recognized names, then fewer units, then more distinct cells."""
    cells = [cell for cell in row[:500] if cell]
    quantity_count = sum(bool(parse_label(cell)) for cell in cells)
    if len(cells) == 1:  # a title, unless it heads the values next to an unnamed index
        return int(bool(quantity_count and not row[0])), 0, 0
    zone_count = len(
        header_patterns.match_headers(header_patterns.ZONE, cells)
    )  # metadata, not a time column
    time_count = sum(map(_is_time_header, cells)) - zone_count
    role_count = len(header_patterns.match_headers(_ROLE_PATTERNS, cells))
    return quantity_count + min(time_count, 2) + role_count, -sum(map(is_unit, cells)), len(set(cells))


def _pad_row(row: Row, width: int) -> list[str]:
    return [*row, *[""] * width][:width]


def _is_first_name_missing(names: Row, data_row: Row) -> bool:
    """Detect R's unnamed column of row numbers, or a timestamp that a space separator has split in two."""
    if len(data_row) < 2 or not data_row[-1]:
        return False
    has_time = is_timestamp(data_row[1]) or (":" in data_row[1] and bool(TIME_OF_DAY.fullmatch(data_row[1])))
    return has_time and [*map(_is_time_header, names[:2])] == [True, False]


def _find_repeated_quantities(names: Row) -> set[str]:
    return {name for name, count in Counter(names).items() if count > 1 and parse_label(name)}


def _merge_row_below(names: Row, row: Row) -> list[str]:
    """Append the cells of `row` that are units, name a weather quantity or distinguish repeated names."""
    pairs = list(zip(names, row, strict=True))
    repeated = _find_repeated_quantities(names) if len(set(pairs)) > len(set(names)) else set()
    merged = []
    for name, cell in pairs:
        if name and (is_unit(cell) or cell in ("UTC", "GMT", "AQI")):
            name = f"{name} ({cell.strip('()[]')})"
        label = None if parse_label(name) or _is_time_header(name) else parse_label(cell)
        is_qualifier = name in repeated or (label and label.quantity not in POLLUTANTS)
        merged.append(f"{name} {cell}".strip() if is_qualifier else name or cell)
    return merged


def _merge_group_names(names: Row, group_row: Row) -> list[str]:
    """Prefix repeated names with the nearest cell of `group_row` at or to the left of their column."""
    repeated, group, merged = _find_repeated_quantities(names), "", []
    for name, cell in zip(names, group_row, strict=True):
        group = cell or group
        merged.append(f"{group} {name}".strip() if name in repeated else name)
    return merged
