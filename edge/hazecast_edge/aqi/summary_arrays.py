"""The figures that summarize a batch of PM2.5 forecasts, as arrays with a row for each sensor.

Every figure comes from one timeline per sensor: the observed hours followed by the forecast medians.
`summary` turns the arrays into structs, and the InfluxDB sink into text.
"""

from datetime import date, tzinfo
from typing import NamedTuple

import numpy as np

from hazecast_edge.aqi.index import compute_running_average, compute_running_index, compute_sub_index
from hazecast_edge.aqi.standards import STANDARDS, Period, Standard
from hazecast_edge.aqi.timeline import (
    ORIGIN_STEP,
    find_day_steps,
    get_current_step,
    list_days,
    round_to_tenths,
)
from hazecast_edge.config.services import AnswersConfig
from hazecast_edge.data.arrays import Bools, Floats, Ints
from hazecast_edge.data.forecasts import LEADS, RECENT_HOURS, ForecastBatch

CLEANEST_SEARCH_HOURS = 24


class DayArrays(NamedTuple):
    """The figures of `DaySummary`."""

    date: date
    mean: Floats
    low: Floats
    high: Floats
    chance: Floats
    daily_index: Floats
    peak: Floats
    peak_step: Ints  # in the timeline
    peak_index: Floats


class WindowArrays(NamedTuple):
    """One window for each sensor, in hours from the first one searched."""

    start: Ints
    end: Ints
    pm25: Floats
    exists: Bools


class SummaryArrays(NamedTuple):
    origin_pm25: Floats
    origin_index: Floats
    hourly_index: Floats  # [sensor, lead - 1]
    days: list[DayArrays]  # starting today
    clean_window: WindowArrays  # both windows are searched from the hour in progress
    cleanest: WindowArrays


def compute_summary_arrays(
    batch: ForecastBatch, settings: AnswersConfig, zone: tzinfo, day_count: int = 2, lead_count: int = LEADS
) -> SummaryArrays:
    """Return the figures of `batch`, with up to `day_count` days that are local to `zone`.

    `hourly_index`, which takes the longest to compute, covers the first `lead_count` leads.
    """
    standard, days = STANDARDS[settings.standard], list_days(batch, zone, day_count)
    # The index uses the medians as published, so that a subscriber can reproduce it.
    pm25 = np.concatenate([batch.recent, round_to_tenths(batch.median)], axis=1)
    index, future = np.full_like(pm25, np.nan), pm25[:, get_current_step(batch.provisional) :]
    start = min(find_day_steps(batch.origin, zone, days[0]).start, ORIGIN_STEP)
    end = max(find_day_steps(batch.origin, zone, days[-1]).stop, RECENT_HOURS + lead_count)
    index[:, start:end] = compute_running_index(standard, pm25[:, :end], last_hours=end - start)
    return SummaryArrays(
        round_to_tenths(pm25[:, ORIGIN_STEP]),
        index[:, ORIGIN_STEP],
        index[:, RECENT_HOURS : RECENT_HOURS + lead_count],
        [_compute_day(batch, standard, day, zone, pm25, index) for day in days],
        find_clean_windows(future, settings.clean or standard.clean_limit, settings.clean_hours),
        find_cleanest_windows(future, settings.clean_hours),
    )


def find_clean_windows(pm25: Floats, limit: float, min_hours: int) -> WindowArrays:
    """Return each sensor's first run of at least `min_hours` hours at or below `limit`."""
    is_clean, steps = round_to_tenths(pm25) <= limit, np.arange(pm25.shape[1])
    starts_run = is_clean[:, : len(steps) - min_hours + 1].copy()
    for offset in range(1, min_hours):
        starts_run &= is_clean[:, offset : offset + starts_run.shape[1]]
    start = starts_run.argmax(axis=1)
    has_started = steps >= start[:, None]
    in_run = has_started & np.logical_and.accumulate(is_clean | ~has_started, axis=1)
    length = in_run.sum(axis=1)
    means = round_to_tenths((pm25 * in_run).sum(axis=1) / np.maximum(length, 1))
    return WindowArrays(start, start + length, means, starts_run[np.arange(len(start)), start])


def find_cleanest_windows(pm25: Floats, hour_count: int) -> WindowArrays:
    """Return each sensor's `hour_count` hours with the lowest mean, within `CLEANEST_SEARCH_HOURS`."""
    period, pm25 = Period("", hour_count, hour_count, hour_count), pm25[:, :CLEANEST_SEARCH_HOURS]
    means = round_to_tenths(compute_running_average(period, pm25)[:, hour_count - 1 :])
    start = means.argmin(axis=1)
    return WindowArrays(start, start + hour_count, means.min(axis=1), np.ones(len(start), bool))


def _compute_day(
    batch: ForecastBatch, standard: Standard, day: date, zone: tzinfo, pm25: Floats, index: Floats
) -> DayArrays:
    hours = find_day_steps(batch.origin, zone, day)
    if day < batch.first_day:  # a provisional forecast in the day's last hour, so the whole day is observed
        low = mean = high = np.nanmean(pm25[:, hours], axis=1)
        probability = (mean > batch.threshold).astype(float)
    else:
        _, low, mean, high, probability = batch.days[:, (day - batch.first_day).days].T
    mean, hourly_pm25 = round_to_tenths(mean), np.fmax(pm25[:, hours], -1)  # NaN must not win the argmax
    peak_index = np.fmax.reduce(index[:, hours], axis=1)
    daily_index = compute_sub_index(standard, mean) if standard.rates_daily_mean else peak_index
    # Medians are not additive: the daily one can exceed every hourly one, but a peak cannot be lower.
    return DayArrays(
        day,
        mean,
        round_to_tenths(low),
        round_to_tenths(high),
        probability.astype(float).round(2),
        daily_index,
        np.maximum(round_to_tenths(hourly_pm25.max(axis=1)), mean),
        hours.start + hourly_pm25.argmax(axis=1),
        np.fmax(peak_index, daily_index),
    )
