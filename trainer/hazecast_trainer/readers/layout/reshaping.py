"""Split tables that stand side by side, and unpivot those with a column per hour or per station."""

import re
from collections.abc import Iterator
from itertools import pairwise

import polars as pl

from hazecast_edge.data.aliases import parse_label
from hazecast_trainer.readers import header_patterns
from hazecast_trainer.readers.cells import contains_numbers
from hazecast_trainer.readers.sources.sheets import Sheet
from hazecast_trainer.readers.timestamps.time_columns import find_time_sources

_HOUR_HEADER = re.compile(
    r"(?i)(?:h|hr|hour|1899-12-3\d)?[ _]?(\d\d?)(?::00(?::00)?|h|时|時)?(?://.*| ?- ?\d\d?(?::\d\d)?)?"
)


def reshape_sheet(sheet: Sheet) -> Iterator[Sheet]:
    """Yield the tables in `sheet`, each in a wide or long layout. An ordinary sheet is yielded as it is."""
    for table in _split_adjacent_tables(sheet):
        yield _unpivot_hours(table) or _unpivot_stations(table) or table


def _split_adjacent_tables(sheet: Sheet) -> Iterator[Sheet]:
    """Start a new table wherever the first header repeats above different times."""
    first = next((header for header in sheet.headers if sheet.get_examples(header)), "")
    duplicate = re.compile(rf"{re.escape(first)}( \(\d+\)|\.\d+)")
    starts = [
        index
        for index, header in enumerate(sheet.headers)
        if duplicate.fullmatch(header) and sheet.get_examples(header) not in ([], sheet.get_examples(first))
    ]
    if (
        not starts
        or not find_time_sources(sheet, [first])
        or not any(map(parse_label, sheet.headers[: starts[0]]))
    ):
        yield sheet
        return
    rows = sheet.read_all_rows()
    for number, (start, end) in enumerate(pairwise([0, *starts, len(sheet.headers)]), 1):
        owners = (label.owner for label in map(parse_label, sheet.headers[start:end]) if label)
        suffix = next(filter(None, owners), number)  # formatted like a worksheet's name
        name = f"{sheet.name[:-1]} {suffix}]" if sheet.name.endswith("]") else f"{sheet.name} [{suffix}]"
        yield Sheet(sheet.name if suffix == 1 else name, rows[:, start:end], sheet.titles)


def _unpivot_hours(sheet: Sheet) -> Sheet | None:
    """Unpivot a row per day and a column per hour, with optional validity columns V01 to V24."""
    hours = {header: int(match[1]) for header in sheet.headers if (match := _HOUR_HEADER.fullmatch(header))}
    if sorted(hours.values()) not in ([*range(24)], [*range(1, 25)]):
        return None
    if any(source.has_time_of_day and not source.is_numeric for source in find_time_sources(sheet)):
        return None  # the numbered columns are sensors
    flags = {header: f"V{hour:02}" for header, hour in hours.items() if f"V{hour:02}" in sheet.headers}
    rows = sheet.read_all_rows()
    keys = rows[[header for header in sheet.headers if header not in (*hours, *flags.values())]]
    frames = (
        keys.with_columns(
            hour=pl.lit(str(hour)),
            value=rows[header].cast(pl.String),
            **({"valid": rows[flags[header]]} if len(flags) == len(hours) else {}),
        )
        for header, hour in hours.items()
    )
    return Sheet(sheet.name, pl.concat(frames), sheet.titles)


def _unpivot_stations(sheet: Sheet) -> Sheet | None:
    """Unpivot a row per time and parameter and a column per station."""
    parameter_header = header_patterns.find_header([*header_patterns.PARAMETER, "type"], sheet.headers)
    if not parameter_header or header_patterns.match_headers(
        [*header_patterns.VALUE, *header_patterns.SENSOR], sheet.headers
    ):
        return None
    parameters = sheet.sample[parameter_header].drop_nulls().unique().head(200).cast(pl.String)
    if any(map(parse_label, sheet.headers)) or not any(map(parse_label, parameters)):
        return None
    time_headers = {header for source in find_time_sources(sheet) for header in source.headers}
    stations = [
        header for header in sheet.headers if header not in time_headers and contains_numbers(sheet, header)
    ]
    if len(stations) < 2 or parameter_header in stations:
        return None
    rows = sheet.read_all_rows()
    keys = rows[[header for header in sheet.headers if header not in stations]]
    frames = (keys.with_columns(station=pl.lit(name), value=rows[name].cast(pl.String)) for name in stations)
    return Sheet(sheet.name, pl.concat(frames), sheet.titles)
