"""A pollutant's observations by hour and by local day, and the persistence and climatology baselines."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo

import numpy as np

from hazecast_edge.data.arrays import Bools, Floats, Ints, create_nan_array
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.times import HOUR

MAX_LEAD = 31 * 24
MIN_HOURS_PER_DAY = 18  # the agencies' rule: a daily mean needs 75% of its hours
SEASON_RADIUS_DAYS = 30  # climatology uses this many days on each side of a date
MIN_SEASON_HOURS = 14 * 24
_DAYS_PER_YEAR = 365.25


class Observations:
    """The pollutant `target` in µg/m³, padded with NaN so that every lead has an index.

    Attributes:
        hourly: Values, [sensor, hour].
        daily: Means of local days, [sensor, day]; NaN with under `MIN_HOURS_PER_DAY` hours.
        dates: Local dates, [day].
        day_index: The index of each hour's day, [hour].
        hour_of_day: Hours since local midnight, [hour].
    """

    def __init__(self, table: HourlyTable, zone: tzinfo, target: str = "pm25") -> None:
        self.table, self.zone, self.target = table, zone, target
        padded = table.select_quantities([target]).slice_hours(
            table.start, table.end + (MAX_LEAD + 24) * HOUR
        )
        self.hourly = np.ascontiguousarray(padded.get_column(target))

        first, last = (datetime.fromtimestamp(at, zone).date() for at in (padded.start, padded.end - HOUR))
        self.dates: list[date] = [first + timedelta(day) for day in range((last - first).days + 1)]
        midnights = np.array([datetime.combine(day, time(), zone).timestamp() for day in self.dates])
        self.day_index: Ints = np.searchsorted(midnights, padded.hours, "right") - 1
        self.hour_of_day: Floats = (padded.hours - midnights[self.day_index]) / HOUR

        day_starts = np.searchsorted(self.day_index, np.arange(len(self.dates)))
        is_valid = ~np.isnan(self.hourly)
        counts = np.add.reduceat(is_valid, day_starts, axis=1, dtype=np.int32)
        sums = np.add.reduceat(np.where(is_valid, self.hourly, 0), day_starts, axis=1, dtype=np.float64)
        self.daily: Floats = np.where(counts >= MIN_HOURS_PER_DAY, sums / counts.clip(1), np.nan)

    def compute_trailing_mean(self, sensor_index: Ints, origin_index: Ints) -> Floats:
        """Return the mean of the 24 hours up to each origin, which is persistence for a daily mean."""
        hour_index = origin_index[:, None] - np.arange(24)
        values = self.hourly[sensor_index[:, None], hour_index]
        return average_valid(np.where(hour_index >= 0, values, np.nan))


@dataclass(frozen=True)
class Climatology:
    """Arrays of shape [sensor, day of the origin]; NaN where a sensor has no earlier observation."""

    mean: Floats
    median: Floats
    chance: Floats  # the fraction of days above the threshold
    is_seasonal: Bools  # True: the same season, before the first origin. False: the preceding 30 days.


def compute_climatology(observations: Observations, origin_index: Ints, threshold: float) -> Climatology:
    """Return the climatology for the days of the hours `origin_index`, using only earlier days."""
    shape, day_index = observations.daily.shape, observations.day_index
    mean, median, chance = (create_nan_array(*shape) for _ in range(3))
    is_seasonal = np.zeros(shape, bool)
    days, origin_days = np.arange(shape[1]), np.unique(day_index[origin_index])
    exceedances = np.where(np.isnan(observations.daily), np.nan, observations.daily > threshold)
    for day in origin_days.tolist():
        calendar_distance = np.abs((day - days + _DAYS_PER_YEAR / 2) % _DAYS_PER_YEAR - _DAYS_PER_YEAR / 2)
        in_season = (days < origin_days[0]) & (calendar_distance <= SEASON_RADIUS_DAYS)
        is_recent = (days < day) & (days >= day - SEASON_RADIUS_DAYS)
        season_hour_counts = (~np.isnan(observations.hourly[:, in_season[day_index]])).sum(axis=1)
        has_season = is_seasonal[:, day] = season_hour_counts >= MIN_SEASON_HOURS
        for sensor_mask, day_mask in ((has_season, in_season), (~has_season, is_recent)):
            if sensor_mask.any() and day_mask.any():
                values = observations.hourly[:, day_mask[day_index]][sensor_mask]
                mean[sensor_mask, day] = average_valid(values)
                median[sensor_mask, day] = _compute_row_medians(values)
                chance[sensor_mask, day] = average_valid(exceedances[:, day_mask][sensor_mask])
    return Climatology(mean, median, chance, is_seasonal)


def average_valid(values: Floats) -> Floats:
    """Return the mean along the last axis, ignoring NaN. An all-NaN row gives NaN, with no warning."""
    counts = (~np.isnan(values)).sum(axis=-1)
    return np.asarray(np.where(counts > 0, np.nansum(values, axis=-1) / counts.clip(1), np.nan))


def _compute_row_medians(values: Floats) -> Floats:
    """Return `np.nanmedian(values, axis=1)`, which itself loops over long rows in Python."""
    ordered, rows = np.sort(values, axis=1), np.arange(len(values))  # NaN sorts last
    counts = (~np.isnan(ordered)).sum(axis=1)
    return np.asarray((ordered[rows, (counts - 1) // 2] + ordered[rows, counts // 2]) / 2)
