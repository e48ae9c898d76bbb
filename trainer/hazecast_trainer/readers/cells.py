"""Convert columns of text cells to numbers and category codes, one batch at a time."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import DTypeLike, NDArray

from hazecast_edge.common.errors import UserError
from hazecast_edge.data.arrays import Ints
from hazecast_edge.data.units import COMPASS_DEGREES, is_unit
from hazecast_edge.ingest.backfill.delimited_text import (
    AmbiguousNumberError,
    detect_decimal_marks,
    is_missing,
    normalize_text,
    parse_number,
)
from hazecast_trainer.readers.sources.sheets import Sheet

_NUMBER_PREFIX = re.compile(r"[-+−(]?[.,]?\d[\d.,' ]*(?![\d:/-]*[:/-]\d)")  # but no date or time
_NUMBER_WITH_UNIT = re.compile(r"(.*?\d) ?([^\d\s.,].*)")
_DURATION = re.compile(
    r"(?:[tp]?\+?)(?:(\d+) ?d(?:ays?)?,? ?)?t?(?:(\d+) ?h(?:rs?|ours?)? ?)?(?:(\d+) ?m(?:in(?:ute)?s?)?)?"
    r"(?:(\d+):(\d\d)(?::00)?)?(?:0s)?"
)


@dataclass
class NumberParser:
    """Parses the numeric columns of one table, which share a decimal mark."""

    table_name: str
    headers: Sequence[str]
    duration_headers: Collection[str]
    decimal_marks: set[str]
    unsearched_sample: pl.DataFrame | None  # searched for a decimal mark only if a cell is ambiguous
    cell_units: dict[str, str] = field(default_factory=dict)  # by header: the unit after each number
    invalid_cells: dict[str, Counter[str]] = field(default_factory=dict)  # by header

    @classmethod
    def from_sheet(
        cls,
        sheet: Sheet,
        headers: Sequence[str],
        decimal_mark: str | None,
        duration_headers: Collection[str] = (),
    ) -> Self:
        """Create a parser for `headers`. Without `decimal_mark`, detect it from the sheet's examples."""
        if decimal_mark:
            return cls(sheet.name, headers, duration_headers, {decimal_mark}, None)
        text_headers = (header for header in headers if sheet.sample[header].dtype == pl.String)
        cells = (cell.partition(" ")[0] for header in text_headers for cell in sheet.get_examples(header))
        return cls(
            sheet.name, headers, duration_headers, detect_decimal_marks(cells), sheet.sample[list(headers)]
        )

    @property
    def plain_headers(self) -> Sequence[str]:
        """The columns that Polars may parse directly as floats."""
        return () if "," in self.decimal_marks else self.headers

    def parse_frame(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return `frame` as Float32 columns, with null where a cell is not a number."""
        cells = pl.all()
        if "," in self.decimal_marks:  # a point may group thousands, so send its cell to the slow path
            cells = pl.col(pl.String).str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
        numbers = frame.with_columns(cells).select(pl.all().cast(pl.Float32, strict=False))
        return pl.DataFrame([*map(self._parse_remaining_cells, frame, numbers, strict=True)])

    def _parse_remaining_cells(self, cells: pl.Series, numbers: pl.Series) -> pl.Series:
        """Parse in Python each distinct cell that Polars could not cast."""
        if numbers.null_count() == cells.null_count():
            return numbers
        rows = (numbers.is_null() & cells.is_not_null()).arg_true()
        remaining = cells.gather(rows).cast(pl.String)
        counts = remaining.alias("cell").value_counts().iter_rows()
        values = {cell: self._parse_cell(cell, cells.name, count) for cell, count in counts}
        parsed = remaining.replace_strict(values, return_dtype=pl.Float64).cast(pl.Float32).fill_nan(None)
        return numbers.scatter(rows, parsed)

    def _parse_cell(self, cell: str, header: str, count: int) -> float:
        text = normalize_text(cell[:100])
        if header in self.duration_headers and (hours := parse_duration_hours(text)) is not None:
            self.cell_units[header] = "h"
            return hours
        if (match := _NUMBER_WITH_UNIT.fullmatch(text)) and is_unit(match[2]):
            text, unit = match.groups()
            if self.cell_units.setdefault(header, unit) != unit:
                raise UserError(
                    f"{self.table_name} mixes {self.cell_units[header]} and {unit} in the column {header}. "
                    "Export it again with one unit, or without formatting."
                )
        try:
            return parse_number(text, self.decimal_marks)
        except AmbiguousNumberError:
            if not self.decimal_marks and self.unsearched_sample is not None:
                columns = (column.cast(pl.String).drop_nulls().unique() for column in self.unsearched_sample)
                self.decimal_marks = detect_decimal_marks(cell for column in columns for cell in column)
                self.unsearched_sample = None
                return self._parse_cell(cell, header, count)
            raise UserError(
                f"In {self.table_name}, column {header}, the mark in {text} may be a decimal mark or a "
                "thousands separator. Name the decimal mark with --decimal , or --decimal ."
            ) from None
        except ValueError:
            self.invalid_cells.setdefault(header, Counter())[text] += count
            return math.nan


class CategoryEncoder:
    """Assigns consecutive codes to distinct strings, consistently across batches."""

    def __init__(self) -> None:
        self._codes: dict[str, int] = {}

    @property
    def categories(self) -> list[str]:
        """The strings seen so far, indexed by their codes."""
        return list(self._codes)

    def encode(self, cells: pl.Series) -> Ints:
        """Return each cell's code, in the smallest signed integer type. Null is encoded as ""."""
        cells = cells.cast(pl.String).fill_null("")
        distinct = cells.unique().sort()
        codes = [self._codes.setdefault(text, len(self._codes)) for text in distinct]
        lookup = np.array(codes, np.min_scalar_type(-len(self._codes) - 1))
        return np.asarray(lookup.take(cells.cast(pl.Enum(distinct)).to_physical().to_numpy()))


class ArrayBuilder:
    """Appends batches to one buffer, because concatenating them at the end would double peak memory."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype, self._buffer = np.dtype(dtype), bytearray()

    def __len__(self) -> int:
        return len(self._buffer) // self._dtype.itemsize

    def append_batch(self, batch: NDArray[Any]) -> None:
        self._buffer += np.ascontiguousarray(batch, self._dtype).data

    def to_array(self) -> NDArray[Any]:
        """Return a read-only view of the buffer. Nothing can be appended while the view exists."""
        return np.frombuffer(memoryview(self._buffer).toreadonly(), self._dtype)


def parse_duration_hours(text: str) -> float | None:
    """Return the hours in a duration such as +24h, 90 min, P1DT6H or 1 days 06:00:00, or None."""
    match = _DURATION.fullmatch(text.lower())
    if not match or not any(match.groups()):
        return None
    days, hours, minutes, clock_hours, clock_minutes = map(int, match.groups("0"))
    return 24 * days + hours + clock_hours + (minutes + clock_minutes) / 60


def contains_numbers(sheet: Sheet, header: str) -> bool:
    """Return whether any example cell of the column starts with a number."""
    return any(map(_NUMBER_PREFIX.match, sheet.get_examples(header)))


def contains_only_numbers(sheet: Sheet, header: str) -> bool:
    """Return whether every example cell of the column starts with a number or is a missing value."""
    return all(_NUMBER_PREFIX.match(cell) or is_missing(cell) for cell in sheet.get_examples(header))


def convert_compass_points(cells: pl.Series) -> pl.Series:
    """Return `cells` with compass points replaced by degrees, and calm or variable wind by "nan"."""
    if cells.dtype.is_numeric():
        return cells
    # Exponent notation parses the same under either decimal mark.
    points = {point: f"{degrees * 10:.0f}e-1" for point, degrees in COMPASS_DEGREES.items()}
    points |= dict.fromkeys(("CV", "CALM", "VAR", "VRB"), "nan")
    cells = cells.cast(pl.String)
    replacements = {
        cell: points[key] for cell in cells.drop_nulls().unique() if (key := cell.strip().upper()) in points
    }
    return cells.replace(replacements) if replacements else cells
