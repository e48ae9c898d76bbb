"""Read tables whose columns are known in advance, such as forecasts, with the history reader's parsers."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import NamedTuple

import numpy as np
import polars as pl

from hazecast_edge.common.errors import UserError
from hazecast_edge.config.site import Config
from hazecast_edge.data.arrays import Ints
from hazecast_edge.data.units import normalize_symbols
from hazecast_edge.ingest.backfill.delimited_text import (
    format_input_names,
    parse_sensor_name,
    validate_name_encoding,
)
from hazecast_trainer.readers.cells import ArrayBuilder, CategoryEncoder, NumberParser, parse_duration_hours
from hazecast_trainer.readers.header_patterns import TIME, normalize_header
from hazecast_trainer.readers.hints import NO_HINTS, DateOrder, Hints
from hazecast_trainer.readers.sources.dispatch import Source, get_source_name, iter_sheets
from hazecast_trainer.readers.sources.sheets import OVERFLOW_COLUMN, Sheet, create_no_table_error
from hazecast_trainer.readers.timestamps.parser import TimestampParser, find_proven_orders
from hazecast_trainer.readers.timestamps.time_columns import find_time_sources
from hazecast_trainer.readers.timestamps.time_source import TimeSource

type Aliases = Mapping[str, Sequence[str]]

# Text that may follow a column's name: a comment in brackets, a time zone or a unit.
_HEADER_SUFFIX = re.compile(
    r"(?i) ?[(\[].*|[ _](utc|gmt|local|[uμm]g[ _/]?m\^?3|%|h|hours?|min(utes)?|days)$"
)


class TypedTable(NamedTuple):
    """The result of `read_table`."""

    frame: pl.DataFrame
    unused_headers: tuple[str, ...]  # except those that look like times


@dataclass(frozen=True)
class ColumnSchema:
    """For each column type, a mapping from the output column's name to the sheet's header."""

    texts: Mapping[str, str] = field(default_factory=dict)
    times: Mapping[str, str] = field(default_factory=dict)
    numbers: Mapping[str, str] = field(default_factory=dict)
    durations: Mapping[str, str] = field(default_factory=dict)


def read_text_frame(source: Source, hints: Hints = NO_HINTS) -> pl.DataFrame:
    """Return the largest table in `source` as string columns, without empty rows."""
    sheets = iter_sheets(source, Config(), hints.encoding)
    frame = max((sheet.read_all_rows() for sheet in sheets), key=len, default=None)
    if frame is None:
        raise create_no_table_error(get_source_name(source))
    return frame.cast(pl.String).filter(pl.any_horizontal(pl.all().is_not_null()))


def read_table(
    source: Source,
    zone: tzinfo | None = None,
    *,
    texts: Sequence[str] = (),
    times: Sequence[str] = (),
    numbers: Sequence[str] = (),
    durations: Sequence[str] = (),
    aliases: Aliases | None = None,
    optional: Collection[str] = (),
    scales: Mapping[str, float] | None = None,
    hints: Hints = NO_HINTS,
) -> TypedTable:
    """Return the named columns of `source`, matched by any spelling of their names or `aliases`.

    `times` become epoch seconds, interpreted in `zone` if they have no offset, and `durations` become hours.
    `scales` maps a regular expression for a unit to a factor for `numbers` in that unit. An empty cell is
    null, and a row with no time at all, such as a total, is dropped.

    Raise `UserError` for a cell that cannot be parsed, or a missing column that is not `optional`.
    """
    names_by_type = texts, times, numbers, durations
    requested = [name for names in names_by_type for name in names]
    frames, unused_headers, error = [], list[str](), create_no_table_error(get_source_name(source))
    for sheet in iter_sheets(source, Config(), hints.encoding):
        headers = find_columns(sheet, requested, aliases or {})
        if missing := [name for name in requested if name not in (*headers, *optional)]:
            error = UserError(
                f"{sheet.name} has no column {missing[0]!r}. "
                f"Its columns are: {format_input_names(sheet.headers, 40)}."
            )
            continue
        schema = ColumnSchema(
            *({name: headers[name] for name in names if name in headers} for names in names_by_type)
        )
        frames.append(read_columns(sheet, schema, zone, hints, scales))
        unmatched = (header for header in sheet.headers if header not in headers.values())
        unused_headers += (header for header in unmatched if not TIME.search(normalize_header(header)))
    if not frames:
        raise error
    return TypedTable(pl.concat(frames, how="diagonal_relaxed"), tuple(unused_headers))


def parse_numbers(cells: pl.Series) -> pl.Series:
    """Return `cells` as Float32, with null where a cell is not a number."""
    sheet = Sheet("the table", cells.to_frame())
    return NumberParser.from_sheet(sheet, [cells.name], None).parse_frame(sheet.sample).to_series()


def find_columns(sheet: Sheet, names: Sequence[str], aliases: Aliases) -> dict[str, str]:
    """Return the header that matches each of `names`, if any. No header is used twice."""
    available = {
        header: {_to_key(header), _to_key(_HEADER_SUFFIX.sub("", normalize_symbols(header)))}
        for header in sorted(sheet.headers, key=lambda header: bool(_HEADER_SUFFIX.search(header)))
    }
    headers = {}
    for name in names:
        keys = map(_to_key, (name, *aliases.get(name, ())))
        if header := next((header for key in keys for header in available if key in available[header]), None):
            headers[name] = header
            del available[header]
    return headers


def _to_key(header: str) -> str:
    return normalize_header(header).replace(" ", "")


def read_columns(
    sheet: Sheet,
    schema: ColumnSchema,
    zone: tzinfo | None,
    hints: Hints,
    scales: Mapping[str, float] | None = None,
) -> pl.DataFrame:
    """Consume `sheet` and return the columns of `schema`, typed as `read_table` describes."""
    numeric = {**schema.numbers, **schema.durations}
    key_headers = [*schema.texts.values(), *schema.times.values(), *schema.durations.values()]
    headers = {*key_headers, *numeric.values()}
    time_parsers = {
        name: TimestampParser(sheet.name, find_time_source(sheet, header, headers))
        for name, header in schema.times.items()
    }
    headers.update(header for parser in time_parsers.values() for header in parser.source.required_headers)
    stream_ids = {name: ArrayBuilder(np.int32) for name in time_parsers}
    number_parser = NumberParser.from_sheet(
        sheet, list(numeric.values()), hints.decimal, schema.durations.values()
    )
    encoders = {name: CategoryEncoder() for name in schema.texts}
    frames = []
    for batch in _iter_regular_batches(sheet, headers, number_parser.plain_headers):
        for name, parser in time_parsers.items():
            parser.add_batch(batch)
            if parser.needs_zone:
                stream_ids[name].append_batch(_hash_other_keys(batch, key_headers, schema.times[name]))
        values = number_parser.parse_frame(batch[list(numeric.values())])
        values = values.select(pl.when(pl.all().is_finite()).then(pl.all()))
        codes = (
            pl.Series(name, encoders[name].encode(batch[header]), pl.Int32)
            for name, header in schema.texts.items()
        )
        frames.append(
            pl.DataFrame([*codes, *(values[header].alias(name) for name, header in numeric.items())])
        )
    for header, invalid_cells in number_parser.invalid_cells.items():
        raise UserError(
            f"In {sheet.name}, column {header}, {next(iter(invalid_cells))!r} is not a number. "
            "Correct it, or empty the cell."
        )
    frame = pl.concat(frames)
    columns = [_decode_names(encoder, frame[name], sheet.name) for name, encoder in encoders.items()]
    columns += _resolve_time_columns(time_parsers, stream_ids, zone, hints.date_order)
    columns = [*map(_fill_merged_cells, columns)]
    for name, header in numeric.items():
        scale = _get_scale(
            header, number_parser.cell_units.get(header), name in schema.durations, scales or {}
        )
        columns.append(frame[name] if scale == 1 else (frame[name].cast(pl.Float64) * scale).cast(pl.Float32))
    frame = pl.DataFrame(columns)
    if time_parsers and all(frame[name].has_nulls() for name in time_parsers):
        return frame.filter(pl.any_horizontal(pl.col(list(time_parsers)).is_not_null()))
    return frame


def _iter_regular_batches(
    sheet: Sheet, headers: Collection[str], numeric_headers: Sequence[str]
) -> Iterator[pl.DataFrame]:
    for batch in sheet.iter_batches([*headers, OVERFLOW_COLUMN], numeric_headers):
        if OVERFLOW_COLUMN in batch.columns and batch[OVERFLOW_COLUMN].str.contains(r"\S").any():
            raise UserError(
                f"{sheet.name} has a row with more cells than its header. "
                "Put quotes around cells that contain the separator."
            )
        yield batch


def _get_scale(header: str, cell_unit: str | None, is_duration: bool, scales: Mapping[str, float]) -> float:
    unit = normalize_symbols(cell_unit or "".join(match[0] for match in _HEADER_SUFFIX.finditer(header)))
    if is_duration:
        return parse_duration_hours("1" + unit.strip(" _()[]")) or 1
    return next((scale for pattern, scale in scales.items() if re.search(pattern, unit)), 1)


def _decode_names(encoder: CategoryEncoder, codes: pl.Series, table_name: str) -> pl.Series:
    validate_name_encoding(encoder.categories, table_name)
    names = [parse_sensor_name(text) or None for text in encoder.categories]
    return pl.Series(codes.name, names, pl.Categorical).gather(codes)


def _fill_merged_cells(column: pl.Series) -> pl.Series:
    """Forward-fill a column that is at least half empty, as merged cells are exported."""
    return column.forward_fill() if 2 * column.null_count() >= len(column) else column


def find_time_source(sheet: Sheet, header: str, reserved_headers: Collection[str]) -> TimeSource:
    """Combine `header` with an adjacent column that holds its date or time of day, if there is one."""
    index = sheet.headers.index(header)
    adjacent = sheet.headers[max(index - 1, 0) : index + 2]
    candidates = [name for name in adjacent if name == header or name not in reserved_headers]
    sources = (source for source in find_time_sources(sheet, candidates) if header in source.headers)
    return next(sources, TimeSource((header,), pl.col(header)))


def _hash_other_keys(batch: pl.DataFrame, key_headers: Sequence[str], time_header: str) -> Ints:
    """Return stream ids, so that a repeated hour is the second one where the other keys repeat too."""
    others = [header for header in key_headers if header != time_header]
    return batch[others].hash_rows().to_numpy() >> 33 if others else np.zeros(len(batch), int)


def _resolve_time_columns(
    parsers: Mapping[str, TimestampParser],
    stream_ids: Mapping[str, ArrayBuilder],
    zone: tzinfo | None,
    date_order: DateOrder | None,
) -> Iterator[pl.Series]:
    columns = {name: parser.build_timestamps() for name, parser in parsers.items()}
    proven_orders = find_proven_orders(columns.values())
    for name, timestamps in columns.items():
        row_count = len(timestamps.seconds)
        # Batches before the first timestamp without an offset were not hashed.
        padding = row_count - len(stream_ids[name]) if timestamps.needs_zone else 0
        order = timestamps.choose_date_order(date_order, proven_orders)
        seconds = timestamps.to_utc(
            zone, order, np.ones(row_count, bool), np.pad(stream_ids[name].to_array(), (padding, 0))
        )
        if example := timestamps.find_unparsed_example(order):
            raise UserError(
                f"In {timestamps.table_name}, column {timestamps.source.name}, cannot read the time "
                f"{example!r}. Write it like 2026-03-14T08:00+01:00."
            )
        column, empty_rows = pl.Series(name, seconds), np.flatnonzero(seconds < 0)
        yield column.scatter(empty_rows, None) if len(empty_rows) else column
