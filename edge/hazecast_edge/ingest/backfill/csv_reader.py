"""A streaming reader for the hourly CSV table, also after a spreadsheet has saved it."""

import math
import re
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta, tzinfo
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hazecast_edge.common.errors import UserError
from hazecast_edge.data.aliases import parse_label
from hazecast_edge.data.arrays import Floats
from hazecast_edge.data.hourly_csv import FILLED_COLUMN
from hazecast_edge.data.quantities import POLLUTANTS
from hazecast_edge.data.times import format_time
from hazecast_edge.data.units import Conversion, get_conversion
from hazecast_edge.ingest.backfill.blocks import BLOCK_ROW_COUNT, HourlyBlock, encode_categories
from hazecast_edge.ingest.backfill.cell_conversion import Converter, cache_converter, convert_regular_lines
from hazecast_edge.ingest.backfill.delimited_text import (
    HEAD_LINE_COUNT,
    AmbiguousNumberError,
    detect_decimal_marks,
    format_input_names,
    iter_lines,
    iter_rows,
    normalize_text,
    open_text,
    parse_number,
    parse_sensor_name,
    read_head,
    validate_name_encoding,
)

CONVERSION_HINT = "Convert it with `hazecast inspect FILE --out hourly.csv`, and import the result."

_KEY_COLUMNS = ("time", "sensor")
_CHUNK_LINE_COUNT = 1024  # an irregular line sends this many to the slower parser
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")


class _RowFormat(NamedTuple):
    separator: str
    width: int  # the header's cell count
    converters: dict[int, Converter]  # by cell index: the time, the sensor, then the values
    has_decimal_comma: bool


class HourlyCsvReader:
    """Iterates over the `HourlyBlock`s of a file. A time without an offset is interpreted in `zone`."""

    def __init__(self, path: Path, quantities: Collection[str], zone: tzinfo | None) -> None:
        self._path, self._quantities, self._zone = path, quantities, zone
        self._utc_offset: timedelta | None = None
        self._unknown_columns: list[str] = []
        self._untimed_row_count = 0
        self._spellings: list[str] = []  # of sensor names; a parsed row holds an index into them

    def read_utc_offset(self) -> int | None:
        """Return the UTC offset of the first row's time in seconds, or None if there are no rows."""
        next(self._iter_blocks(1), None)
        return None if self._utc_offset is None else int(self._utc_offset.total_seconds())

    def list_warnings(self) -> Iterator[str]:
        """Yield a message about the columns and the rows that the last iteration skipped."""
        if self._unknown_columns:
            names = format_input_names(self._unknown_columns)
            yield f"Left out columns of {self._path} that name no known quantity: {names}."
        if self._untimed_row_count:
            yield f"Left out {self._untimed_row_count:,} rows of {self._path} that have no time."

    def __iter__(self) -> Iterator[HourlyBlock]:
        return self._iter_blocks(BLOCK_ROW_COUNT)

    def _iter_blocks(self, line_count: int) -> Iterator[HourlyBlock]:
        """Yield the rows that have a time and a value, from about `line_count` lines at a time."""
        name, self._untimed_row_count = str(self._path), 0
        with self._path.open("rb") as file, open_text(file, name) as text:
            head, separator = read_head(text, name)
            lines = chain(head, iter_lines(text, name))
            header = self._read_header(iter_rows(lines, separator))
            columns, first_lines = self._map_columns(header), list(islice(lines, HEAD_LINE_COUNT))
            row_format = self._detect_format(
                header, [index for index, _ in columns.values()], first_lines, separator
            )
            chunk_size = min(line_count, _CHUNK_LINE_COUNT)
            chunks = self._iter_chunks(chain(first_lines, lines), row_format, chunk_size)
            while block_chunks := list(islice(chunks, line_count // chunk_size)):
                if len((block := self._build_block(np.vstack(block_chunks), columns)).hours):
                    self._reject_conflicts(block)
                    yield block

    def _detect_format(
        self, header: list[str], value_indices: list[int], lines: list[str], separator: str
    ) -> _RowFormat:
        """Return the format of the rows below `header`, with the decimal marks that `lines` use."""
        rows = iter_rows(lines, separator)
        marks = detect_decimal_marks(
            row[index] for row in rows for index in value_indices if index < len(row)
        )
        time_index, sensor_index = map([cell.lower() for cell in header].index, _KEY_COLUMNS)
        converters = {
            time_index: cache_converter(self._parse_time),
            sensor_index: cache_converter(self._register_spelling),
            **dict.fromkeys(value_indices, cache_converter(partial(self._parse_value, marks))),
        }
        return _RowFormat(separator, len(header), converters, "," in marks)

    def _iter_chunks(self, lines: Iterator[str], row_format: _RowFormat, chunk_size: int) -> Iterator[Floats]:
        """Yield the rows that have a time as [row, column], with a column for each converter."""
        separator, width, converters, has_decimal_comma = row_format
        time_index, _, *value_indices = converters
        bulk_converters = dict.fromkeys(range(width), len) | converters  # `len` accepts any unused cell
        for index in () if has_decimal_comma else value_indices:
            del bulk_converters[index]  # NumPy's own parser is faster
        while chunk_lines := list(islice(lines, chunk_size)):
            table = convert_regular_lines(chunk_lines, separator, width, bulk_converters)
            if table is not None and not np.isnan(table[:, time_index]).any():
                yield table[:, list(converters)]
            else:  # a quoted cell may continue beyond `chunk_lines`, so count rows instead of lines
                rows = islice(iter_rows(chain(chunk_lines, lines), separator), len(chunk_lines))
                yield self._convert_rows(rows, row_format)

    def _convert_rows(self, rows: Iterator[list[str]], row_format: _RowFormat) -> Floats:
        converters, width, values = [*row_format.converters.items()], row_format.width, list[float]()
        time_index, convert_time = converters[0]
        for row in rows:
            if time_index >= len(row) or math.isnan(convert_time(row[time_index])):
                self._untimed_row_count += any(map(str.strip, row))
                continue
            if len(row) > width and any(map(str.strip, row[width:])):
                raise UserError(
                    f"The row of {row[time_index]} in {self._path} has more cells than the header. "
                    f"{CONVERSION_HINT}"
                )
            values += [convert(row[index] if index < len(row) else "") for index, convert in converters]
        return np.array(values, float).reshape(-1, len(converters))

    def _build_block(self, table: Floats, columns: dict[str, tuple[int, Conversion]]) -> HourlyBlock:
        """Return the rows of `_iter_chunks` that have a value, in canonical units."""
        hours, spelling_codes, *values = table[~np.isnan(table[:, 2:]).all(axis=1)].T
        codes, code_indices = np.unique(spelling_codes.astype(np.int64), return_inverse=True)
        names, name_indices = encode_categories([self._parse_name(self._spellings[code]) for code in codes])
        converted = {
            quantity: column * scale + offset
            for (quantity, (_, (scale, offset))), column in zip(columns.items(), values, strict=True)
        }
        return HourlyBlock(hours.astype(np.int64), names, name_indices[code_indices], converted)

    def _reject_conflicts(self, block: HourlyBlock) -> None:
        """Raise UserError if `block` gives a sensor two PM2.5 values for one hour."""
        if "pm25" not in block.columns:
            return
        hours, names, name_indices, columns = block.select_rows(~np.isnan(block.columns["pm25"]))
        keys, pm25 = hours * len(names) + name_indices, columns["pm25"]
        _, first_rows, groups = np.unique(keys, return_index=True, return_inverse=True)
        first_values = pm25[first_rows[groups]]
        for row in np.flatnonzero(pm25 != first_values)[:1]:
            raise UserError(
                f"{self._path} gives {names[name_indices[row]]} both {first_values[row]:g} and {pm25[row]:g} "
                f"at {format_time(int(hours[row]))}. Do several sensors share that name? {CONVERSION_HINT}"
            )

    def _read_header(self, rows: Iterator[list[str]]) -> list[str]:
        for row in islice(rows, HEAD_LINE_COUNT):
            header = [normalize_text(cell) for cell in row]
            if set(_KEY_COLUMNS) <= {cell.lower() for cell in header}:
                return header
        raise UserError(
            f"{self._path} has no header with `time` and `sensor`, so it is not an hourly table, "
            f"or not UTF-8 text. {CONVERSION_HINT}"
        )

    def _map_columns(self, header: list[str]) -> dict[str, tuple[int, Conversion]]:
        """Return the index and unit conversion of the best-ranked column for each quantity."""
        labels = {
            index: label
            for index, cell in enumerate(header)
            # A qualified name, such as "indoor temperature", may belong to another sensor.
            if (label := parse_label(cell, self._quantities)) and not label.owner
        }
        unlabelled = (cell for index, cell in enumerate(header) if cell and index not in labels)
        known_columns = (*_KEY_COLUMNS, FILLED_COLUMN)
        self._unknown_columns = [cell for cell in unlabelled if cell.lower() not in known_columns]
        ranked = sorted(labels.items(), key=lambda pair: pair[1].rank)
        columns = {
            label.quantity: (index, get_conversion(label.quantity, label.unit))
            for index, label in reversed(ranked)
        }
        if POLLUTANTS.isdisjoint(columns):
            raise UserError(f"{self._path} has no column of a pollutant, such as pm25. {CONVERSION_HINT}")
        return columns

    def _parse_name(self, cell: str) -> str:
        validate_name_encoding([cell], str(self._path))
        return parse_sensor_name(cell)

    def _register_spelling(self, cell: str) -> int:
        self._spellings.append(cell)
        return len(self._spellings) - 1

    def _parse_value(self, marks: set[str], cell: str) -> float:
        if "," not in marks and _PLAIN_NUMBER.fullmatch(cell):  # `float` agrees with `parse_number`
            return float(cell)
        try:
            return parse_number(cell[:100], marks)
        except ValueError, AmbiguousNumberError:
            raise UserError(
                f"Cannot read {cell[:40]!r} in {self._path} as a number. {CONVERSION_HINT}"
            ) from None

    def _parse_time(self, cell: str) -> float:
        """Return epoch seconds, or NaN for a cell without digits, such as the label of a totals row."""
        if not re.search(r"\d", cell):
            return math.nan
        try:
            parsed = datetime.fromisoformat(normalize_text(cell).upper())
        except ValueError:
            raise UserError(
                f"The time {cell[:40]!r} in {self._path} is not an ISO time. {CONVERSION_HINT}"
            ) from None
        if parsed.tzinfo is None:
            parsed = self._localize_time(parsed, cell)
        self._utc_offset = parsed.utcoffset()
        return int(parsed.timestamp())

    def _localize_time(self, naive: datetime, cell: str) -> datetime:
        if self._zone is None:
            raise UserError(f"The time {cell} in {self._path} has no time zone. Give it with --timezone.")
        local = naive.replace(tzinfo=self._zone)
        if local.utcoffset() != local.replace(fold=1).utcoffset():
            raise UserError(
                f"Daylight saving time skips or repeats {cell} in {self._path}. {CONVERSION_HINT}"
            )
        return local
