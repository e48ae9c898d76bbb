"""Summarizes a batch of forecasts: the hourly index, daily statistics and periods of clean air.

The field names of the structs are keys of the MQTT messages and the API.
"""

from dataclasses import dataclass
from datetime import date, datetime, tzinfo
from itertools import chain, repeat
from math import nan

import numpy as np
from msgspec import Struct

from hazecast_edge.aqi.index import categorize_indices
from hazecast_edge.aqi.overall_forecast import OverallDay, OverallForecaster
from hazecast_edge.aqi.standards import STANDARDS, Standard
from hazecast_edge.aqi.summary_arrays import DayArrays, WindowArrays, compute_summary_arrays
from hazecast_edge.aqi.timeline import build_timeline, get_current_step, list_days
from hazecast_edge.config.services import AnswersConfig
from hazecast_edge.data.arrays import Floats
from hazecast_edge.data.drivers import Driver
from hazecast_edge.data.forecasts import LEADS, ForecastBatch, ForecastSet


class CurrentConditions(Struct, gc=False):
    pm25: float
    index: int | None  # None until the standard's averaging period has enough valid hours
    category: str | None


class DaySummary(Struct, gc=False):
    """All but `overall` describes PM2.5. The defaults, which JSON gives as null, apply where it has none."""

    date: date
    mean: float = nan  # p50 of the daily mean
    low: float = nan  # p10 of the daily mean
    high: float = nan  # p90 of the daily mean
    chance: float = nan  # probability that the daily mean exceeds the threshold
    index: int | None = None
    category: str | None = None
    peak: float = nan
    peak_time: datetime | None = None
    peak_index: int | None = None  # the highest hourly index, and at least `index`
    peak_category: str | None = None
    drivers: tuple[Driver, ...] = ()  # strongest first; set by `attach_drivers`
    overall: OverallDay | None = None  # set by `summarize_forecast_set`


class TimeWindow(Struct, gc=False):
    start: datetime
    end: datetime
    pm25: float  # mean over the window


class ForecastDigest(Struct, gc=False):
    """What the advice takes from one sensor's published forecast."""

    expiry_time: int
    pollutants: tuple[str, ...]  # those that are forecast
    categories: dict[date, str | None]  # of the overall index, by local day
    clean_window: TimeWindow | None
    cleanest: TimeWindow | None
    is_anchored: bool  # its decline is then that of a fixed floor, which predicts no clean spell
    is_pm25_only: bool = True  # if False, the windows' `pm25` is the equivalent of the worst pollutant
    regional_ozone: TimeWindow | None = None  # when a regional forecast exceeds the clean limit


@dataclass(frozen=True)
class ForecastSummary:
    """The innermost lists have one item per sensor. Concentrations are in µg/m³."""

    index: Floats  # [sensor, lead - 1]
    now: list[CurrentConditions]
    days: list[list[DaySummary]]  # [day, sensor], starting today
    clean_window: list[TimeWindow | None]
    cleanest: list[TimeWindow | None]  # the lowest mean within 24 hours, even if above the clean limit


def summarize_forecasts(
    batch: ForecastBatch, settings: AnswersConfig, zone: tzinfo, day_count: int = 2
) -> ForecastSummary:
    """Return the summary of `batch`, with up to `day_count` days that are local to `zone`."""
    standard, times = STANDARDS[settings.standard], build_timeline(batch.origin, zone)
    arrays = compute_summary_arrays(batch, settings, zone, day_count)
    future_times, origin_index = times[get_current_step(batch.provisional) :], arrays.origin_index
    return ForecastSummary(
        arrays.hourly_index,
        [
            *map(
                CurrentConditions,
                arrays.origin_pm25.tolist(),
                *categorize_indices(standard, origin_index),
                strict=True,
            )
        ],
        [_create_days(day, standard, times) for day in arrays.days],
        create_windows(arrays.clean_window, future_times),
        create_windows(arrays.cleanest, future_times),
    )


def summarize_forecast_set(
    forecasts: ForecastSet, settings: AnswersConfig, zone: tzinfo, day_count: int = 2
) -> ForecastSummary:
    """Return a summary whose rows follow `forecasts.sensors`, with each day's overall index.

    A sensor without a PM2.5 forecast has NaN or None for every other figure.
    """
    dates = list_days(next(iter(forecasts.batches.values())), zone, day_count)
    if batch := forecasts.batches.get("pm25"):
        summary = summarize_forecasts(batch, settings, zone, day_count)
    else:
        summary = ForecastSummary(np.empty((0, LEADS)), [], [[] for _ in dates], [], [])
    if not batch or batch.sensors != forecasts.sensors:
        positions = {sensor: row for row, sensor in enumerate(batch.sensors if batch else ())}
        summary = _select_rows(summary, [positions.get(sensor, -1) for sensor in forecasts.sensors], dates)
    overall_days = OverallForecaster(forecasts, STANDARDS[settings.standard], zone).summarize_days(dates)
    for day, overall in zip(chain(*summary.days), chain(*overall_days), strict=True):
        day.overall = overall
    return summary


def _select_rows(summary: ForecastSummary, rows: list[int], dates: list[date]) -> ForecastSummary:
    """Return the `rows` of `summary`. A row of -1 is empty."""
    return ForecastSummary(
        np.vstack([summary.index, np.full(LEADS, nan)])[rows],
        [summary.now[row] if row >= 0 else CurrentConditions(nan, None, None) for row in rows],
        [
            [days[row] if row >= 0 else DaySummary(day) for row in rows]
            for day, days in zip(dates, summary.days, strict=True)
        ],
        [summary.clean_window[row] if row >= 0 else None for row in rows],
        [summary.cleanest[row] if row >= 0 else None for row in rows],
    )


def create_windows(windows: WindowArrays, times: list[datetime]) -> list[TimeWindow | None]:
    """Return each sensor's window, if it has one. `times` start with the first hour that was searched."""
    columns = (column.tolist() for column in windows)
    return [
        TimeWindow(times[start], times[end], pm25) if exists else None
        for start, end, pm25, exists in zip(*columns, strict=True)
    ]


def _create_days(day: DayArrays, standard: Standard, times: list[datetime]) -> list[DaySummary]:
    return [
        *map(
            DaySummary,
            repeat(day.date),
            *(column.tolist() for column in (day.mean, day.low, day.high, day.chance)),
            *categorize_indices(standard, day.daily_index),
            day.peak.tolist(),
            [times[step] for step in day.peak_step.tolist()],
            *categorize_indices(standard, day.peak_index),
        )
    ]
