"""Reads the pretraining corpus: `stations.csv`, a Parquet file per station, and archived forecasts."""

import csv
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from hazecast_edge.data.arrays import Floats, Ints, create_nan_array
from hazecast_edge.data.forecasts import LEADS
from hazecast_edge.data.quantities import FORECAST_POLLUTANTS
from hazecast_edge.inference.weather_features import WEATHER_QUANTITIES, convert_to_channels

TARGETS = FORECAST_POLLUTANTS  # in the order of the network's one-hot input
MAX_ISSUE_AGE_HOURS = 36

_PUBLICATION_DELAY_HOURS = 3
_STUCK_HOURS = 24
_NEIGHBOUR_RADIUS_KM, _MAX_NEIGHBOURS = 150, 4
_KM_PER_DEGREE = 111.2


@dataclass(frozen=True)
class ForecastArchive:
    issued: Ints  # [issue]: ascending hour indices
    weather: Floats  # [issue, hours since `issued`, channel]

    def get_weather(self, origins: Ints, leads: Ints) -> Floats:
        """Return [origin, lead, channel] from the newest issue at each origin; NaN where it is stale."""
        issues = np.maximum(np.searchsorted(self.issued, origins, "right") - 1, 0)
        ages = origins - self.issued[issues]
        weather = self.weather[issues[:, None], ages.clip(0, MAX_ISSUE_AGE_HOURS)[:, None] + leads]
        weather[(ages < 0) | (ages > MAX_ISSUE_AGE_HOURS)] = np.nan
        return weather


@dataclass(frozen=True)
class Station:
    name: str
    city: str
    position: tuple[float, float]  # latitude and longitude
    first_hour: int  # hours since the epoch
    pollutants: Floats  # [hour, TARGETS]
    weather: Floats  # [hour, WEATHER_CHANNELS]
    archive: ForecastArchive | None = None
    neighbours: tuple[int, ...] = ()  # indices of nearby stations with overlapping periods, nearest first
    weight: float = 1


def read_corpus(directory: Path) -> list[Station]:
    with (directory / "stations.csv").open(encoding="utf-8") as file:
        return [_read_station(directory, row) for row in csv.DictReader(file)]


def link_stations(stations: list[Station]) -> list[Station]:
    """Set each station's `neighbours`, and a `weight` that discounts crowded cities and countries."""
    city_sizes = Counter(station.city for station in stations)
    country_sizes = Counter(station.name.partition("-")[0] for station in stations)
    return [
        replace(
            station,
            neighbours=_find_neighbours(station, stations),
            weight=city_sizes[station.city] ** -0.3 * country_sizes[station.name.partition("-")[0]] ** -0.2,
        )
        for station in stations
    ]


def slice_hours(values: Floats, start: int, length: int) -> Floats:
    """Return a copy of `length` rows of `values` from `start`, with NaN for rows that it lacks."""
    result = create_nan_array(length, *values.shape[1:])
    low, high = max(start, 0), min(start + length, len(values))
    if low < high:
        result[low - start : high - start] = values[low:high]
    return result


def build_archive(issued: Ints, hours: Ints, weather: Floats) -> ForecastArchive:
    """Interpolate rows of `weather` [row, channel], sorted by `issued` and `hours`, to every hour."""
    issue_hours, starts = np.unique(issued, return_index=True)
    offsets = np.arange(MAX_ISSUE_AGE_HOURS + LEADS + 1)
    cube = create_nan_array(len(issue_hours), len(offsets), weather.shape[1])
    for index, rows in enumerate(np.split(np.arange(len(issued)), starts[1:])):
        for channel, column in enumerate(weather[rows].T):
            if (known := ~np.isnan(column)).any():
                known_offsets = hours[rows][known] - issue_hours[index]
                cube[index, :, channel] = np.interp(offsets, known_offsets, column[known], np.nan, np.nan)
    return ForecastArchive(issue_hours, cube)


def _read_station(directory: Path, row: dict[str, str]) -> Station:
    name = row["station"]
    table, archive = pl.read_parquet(directory / f"{name}.parquet"), None
    if (archive_path := directory / "forecasts" / f"{name.rpartition('-')[0]}.parquet").exists():
        issues = pl.read_parquet(archive_path).sort("issued", "time")
        issued = _read_hours(issues, "issued") + _PUBLICATION_DELAY_HOURS
        archive = build_archive(issued, _read_hours(issues, "time"), _read_weather(issues))
    return Station(
        name=name,
        city=row["city"],
        position=(float(row["latitude"]), float(row["longitude"])),
        first_hour=int(_read_hours(table, "time")[0]),
        pollutants=np.stack([_mask_stuck_runs(_read_column(table, target)) for target in TARGETS], axis=1),
        weather=_read_weather(table),
        archive=archive,
    )


def _read_hours(table: pl.DataFrame, column: str) -> Ints:
    return table[column].to_numpy().astype("datetime64[h]").astype(np.int64)


def _read_column(table: pl.DataFrame, column: str) -> Floats:
    if column not in table.columns:
        return create_nan_array(len(table))
    return table[column].to_numpy().astype(np.float32)


def _read_weather(table: pl.DataFrame) -> Floats:
    return convert_to_channels({name: _read_column(table, name) for name in WEATHER_QUANTITIES})


def _mask_stuck_runs(values: Floats) -> Floats:
    run_ids = np.cumsum(np.diff(values, prepend=np.nan) != 0)
    return np.where(np.bincount(run_ids)[run_ids] >= _STUCK_HOURS, np.float32("nan"), values)


def _find_neighbours(station: Station, stations: list[Station]) -> tuple[int, ...]:
    offsets = np.array([other.position for other in stations]) - station.position
    distances = _KM_PER_DEGREE * np.hypot(
        offsets[:, 0], offsets[:, 1] * np.cos(np.radians(station.position[0]))
    )
    return tuple(
        index
        for index in np.argsort(distances, kind="stable").tolist()
        if (other := stations[index]) is not station
        and distances[index] <= _NEIGHBOUR_RADIUS_KM
        and -len(other.weather) < other.first_hour - station.first_hour < len(station.weather)
    )[:_MAX_NEIGHBOURS]
