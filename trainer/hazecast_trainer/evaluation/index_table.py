"""The table of each forecast's overall index by day, which `verify` scores."""

from collections.abc import Iterable, Iterator
from datetime import date, timedelta, tzinfo
from pathlib import Path
from typing import NamedTuple

from hazecast_edge.aqi.index import categorize_indices
from hazecast_edge.aqi.overall_forecast import OverallForecaster
from hazecast_edge.aqi.standards import Standard
from hazecast_edge.common.atomic_file import open_atomic
from hazecast_edge.data.forecasts import ForecastSet
from hazecast_edge.data.hourly_csv import format_csv_cell
from hazecast_edge.data.times import format_time


class IndexRow(NamedTuple):
    sensor: str
    origin: int
    day: date
    overall_index: int
    category: str
    pollutant: str


INDEX_COLUMNS = ("sensor", "origin", "day", "index", "category", "pollutant")


def iter_index_rows(forecasts: ForecastSet, standard: Standard, zone: tzinfo) -> Iterator[IndexRow]:
    """Yield a row for each sensor and whole local day that has an index under `standard`."""
    batch = next(iter(forecasts.batches.values()))
    days = [batch.first_day + timedelta(offset) for offset in range(batch.days.shape[1])]
    rated = OverallForecaster(forecasts, standard, zone).rate_days(days)
    for sensor, indices, dominant in zip(
        forecasts.sensors, rated.index, rated.dominant.tolist(), strict=True
    ):
        for day, index, category, position in zip(
            days, *categorize_indices(standard, indices), dominant, strict=True
        ):
            if index is not None:
                yield IndexRow(sensor, forecasts.origin, day, index, category, rated.pollutants[position])


def write_index_table(path: Path, rows: Iterable[IndexRow]) -> None:
    with open_atomic(path) as file:
        file.write(",".join(INDEX_COLUMNS).encode() + b"\n")
        for sensor, origin, *cells in rows:
            file.write(
                ",".join([format_csv_cell(sensor), format_time(origin), *map(str, cells)]).encode() + b"\n"
            )
