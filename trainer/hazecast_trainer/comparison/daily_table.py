"""The daily table from which the index is estimated: read from files, or aggregated from hours."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC
from pathlib import Path

import numpy as np
import polars as pl

from hazecast_edge.aqi.index import compute_running_average, compute_running_index, compute_sub_index
from hazecast_edge.aqi.standards import STANDARDS
from hazecast_edge.data.aliases import parse_label
from hazecast_edge.data.arrays import Floats, Ints, create_nan_array
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.data.units import compile_word_pattern, get_conversion
from hazecast_trainer.readers import Hints, parse_numbers, read_table, read_text_frame

MAX_FORWARD_FILL_DAYS = 7
_INDIA = STANDARDS["in"]

_INDEX_HEADER = re.compile(r"(?i)(?:(?:daily|overall)[ _])?(?:n?aqi|air[ _]quality[ _]index)(?:[ _]value)?")
_DERIVED_FROM_INDEX_HEADER = compile_word_pattern("n?aqi|index|bucket|category")
_DATE_HEADERS = (
    compile_word_pattern("date|datetime|timestamp"),
    compile_word_pattern("day|time"),
)  # by priority
_LOCATION_HEADER = compile_word_pattern("city|station|site|location|sensor|place")
_AMMONIA_HEADER = compile_word_pattern("nh_?3|ammonia")


@dataclass(frozen=True)
class DailyTable:
    """One row for each day and location that has an index, in time order."""

    day: Ints  # [row]
    column_names: list[str]
    X: Floats  # [row, column]; pollutants are in µg/m³
    index: Floats  # [row]
    source_note: str  # a sentence on where the index comes from

    def compute_formula_index(self) -> Floats:
        """Return India's index [row] from the daily means: the highest sub-index."""
        columns = zip(self.column_names, self.X.T, strict=True)
        indices = [
            compute_sub_index(_INDIA, values, name) for name, values in columns if name in _INDIA.scales
        ]
        return _take_highest(indices, len(self.X))


def read_daily_table(files: Sequence[str], hints: Hints) -> DailyTable | None:
    """Return the rows of `files`, or None unless every file is a daily table with an index column."""
    frames = []
    for file in files:
        if (frame := _read_daily_frame(file, hints)) is None:
            return None
        frames.append(frame)
    note = "The index is the file's own. The formula is India's, so it suits only an Indian index."
    return _to_daily_table(pl.concat(frames, how="diagonal_relaxed").unique(maintain_order=True), note)


def aggregate_daily_table(table: HourlyTable) -> DailyTable:
    """Return the means of each local day in `table`, with India's index computed from the hours."""
    first_midnight = table.start - (table.start + table.utc_offset) % DAY
    table = table.slice_hours(first_midnight, table.end + (first_midnight - table.end) % DAY)
    day_ends, period = np.s_[:, 23::24], _INDIA.scales["pm25"][0].period
    means = {
        name: compute_running_average(period, table.get_column(name))[day_ends].ravel()
        for name in table.quantities
        if name != "wind_direction"
    }
    hourly_indices = {
        name: compute_running_index(_INDIA, table.get_column(name), name)
        for name in means
        if name in _INDIA.scales
    }
    # Ozone and carbon monoxide use the day's highest 8-hour mean.
    indices = [
        np.fmax.reduce(index.reshape(-1, 24), axis=1) if name in ("o3", "co") else index[day_ends].ravel()
        for name, index in hourly_indices.items()
    ]
    index = np.where(np.isnan(means["pm25"]), np.nan, _take_highest(indices, len(means["pm25"])))
    location, day = np.divmod(np.arange(len(index)), table.length * HOUR // DAY)
    return _to_daily_table(
        pl.DataFrame({"place": location, "day": day, "index": index, **means}, nan_to_null=True),
        "The data has no index, so India's formula made one from the hours. Models can only rediscover it, "
        "and the formula errs only where it needs a day's worst eight hours.",
    )


def _read_daily_frame(file: str, hints: Hints) -> pl.DataFrame | None:
    if not Path(file).is_file():
        return None
    cells = read_text_frame(file, hints)
    headers = cells.columns
    index = next((header for header in headers if _INDEX_HEADER.fullmatch(header.strip())), None)
    date = next((header for pattern in _DATE_HEADERS for header in headers if pattern.search(header)), None)
    if not index or not date:
        return None
    others = [
        header for header in headers if header != date and not _DERIVED_FROM_INDEX_HEADER.search(header)
    ]
    locations = [header for header in others if _LOCATION_HEADER.search(header)]
    inputs = [header for header in others if header not in locations and _is_numeric(cells[header])]
    frame = read_table(file, UTC, texts=locations, times=[date], numbers=[index, *inputs], hints=hints).frame
    columns = {
        "place": pl.concat_str(locations or [pl.lit(file)], separator="/", ignore_nulls=True),
        "day": pl.col(date) // DAY,
        "index": pl.when(pl.col(index) >= 0).then(index),
    }
    for header in inputs:
        name, scale = _identify_quantity(header, frame[header])
        is_valid = pl.col(header) >= 0 if name in _INDIA.scales else pl.lit(True)  # -999 means missing
        columns[f"{header} (2)" if name in columns else name] = pl.when(is_valid).then(pl.col(header) * scale)
    is_hourly = frame[date].n_unique() > 3 * (frame[date] // DAY).n_unique()
    return None if is_hourly else frame.select(**columns)


def _is_numeric(texts: pl.Series) -> bool:
    return 2 * parse_numbers(texts).count() > texts.count() > 0


def _identify_quantity(header: str, values: pl.Series) -> tuple[str, float]:
    """Return a pollutant's name and its factor to µg/m³, or `header` and 1 for any other column."""
    label = parse_label(header)
    if not label or label.quantity not in _INDIA.scales:
        return "nh3" if _AMMONIA_HEADER.search(header) else header, 1
    if label.quantity == "co" and not label.unit and (values < 50).sum() > values.count() / 2:
        return "co", 1000  # India publishes mg/m³, and ambient CO is never below 50 µg/m³
    return label.quantity, get_conversion(label.quantity, label.unit).scale


def _to_daily_table(frame: pl.DataFrame, source_note: str) -> DailyTable:
    inputs = pl.exclude("place", "day", "index")
    frame = (
        frame.drop_nulls("day")
        .sort("day", "place", maintain_order=True)
        .with_columns(_fill_forward(name) for name in frame.select(inputs).columns)
        .drop_nulls("index")
    )
    X = frame.select(inputs)
    return DailyTable(
        frame["day"].to_numpy(),
        X.columns,
        X.to_numpy().astype(np.float32),
        frame["index"].to_numpy(),
        source_note,
    )


def _fill_forward(column: str) -> pl.Expr:
    age_days = pl.col("day") - pl.when(pl.col(column).is_not_null()).then("day").forward_fill()
    return (
        pl.when(age_days <= MAX_FORWARD_FILL_DAYS)
        .then(pl.col(column).forward_fill())
        .over("place")
        .alias(column)
    )


def _take_highest(indices: list[Floats], row_count: int) -> Floats:
    highest: Floats = np.fmax.reduce([create_nan_array(row_count), *indices])
    return highest
