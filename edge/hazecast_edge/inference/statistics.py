"""Running statistics of each sensor's long history, advanced by whole UTC days."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from hazecast_edge.data.arrays import Bools, Floats

LEVEL_MEMORY_DAYS = 10
FLOOR_SHARE, FLOOR_OFFSET = 0.08, 0.7  # added before a logarithm, so that clean air's noise is not magnified
HOURS_PER_WEEK = 168
SUMMARY_SIZE = 10

_LONG_MEMORY_DAYS = (40, 200)
_PROFILE_MEMORY_DAYS = 120


class RunningSum:
    """An exponentially decaying sum over days, for each sensor. Sensors that are added start at zero."""

    def __init__(self, memory_days: float) -> None:
        self._memory_days = memory_days
        self.total: Floats = np.zeros((0, 0), np.float32)  # [sensor, feature]

    def add_days(self, daily: Floats) -> Floats:
        """Add `daily` [sensor, day, feature], and return the sum after each day, in the same shape."""
        weights = _build_decay_matrix(self._memory_days, daily.shape[1] + 1)[1:]
        sums: Floats = weights[:, 1:] @ daily
        if len(self.total):
            sums[: len(self.total)] += weights[:, :1] * self.total[:, None]
        self.total = sums[:, -1].copy()
        return sums

    def skip_days(self, day_count: int) -> None:
        """Add `day_count` days of zeros."""
        self.total = self.total * np.float32(np.exp(-day_count / self._memory_days))


class DailyStatistics(NamedTuple):
    """Each array's first axes are [sensor, day]. A day's row depends on no later day."""

    anomalies: Floats  # [..., 24]: log concentration less its running mean; 0 where missing
    observed: Bools  # [..., 24]
    summary: Floats  # [..., SUMMARY_SIZE]: long-term level, variance and day-to-day correlation
    weekly_profile: Floats  # [..., HOURS_PER_WEEK]: the mean anomaly; index 0 is the epoch's hour of the week


class HistoryStatistics:
    def __init__(self) -> None:
        self._level, self._log_level = RunningSum(LEVEL_MEMORY_DAYS), RunningSum(LEVEL_MEMORY_DAYS)
        self._previous_days = RunningSum(1)
        self._moments = [RunningSum(memory) for memory in _LONG_MEMORY_DAYS]
        self._profile = RunningSum(_PROFILE_MEMORY_DAYS)

    def add_days(self, values: Floats, first_day: int) -> DailyStatistics:
        """Add `values` [sensor, day, 24], which start `first_day` days after the epoch."""
        observed = ~np.isnan(values)
        values, counts = np.fmax(values, 0), observed.sum(axis=2, dtype=np.float32) / 24
        level = _compute_running_mean(self._level, values.mean(axis=2), counts)
        logs = np.log(values + (FLOOR_SHARE * level + FLOOR_OFFSET)[..., None]) * observed
        log_level = _compute_running_mean(self._log_level, logs.mean(axis=2), counts)
        anomalies = np.clip(logs - log_level[..., None], -4, 4) * observed
        summary = self._compute_summary(anomalies, logs.mean(axis=2), log_level, counts)
        return DailyStatistics(
            anomalies, observed, summary, self._add_profile(anomalies, observed, first_day)
        )

    def _compute_summary(
        self, anomalies: Floats, log_means: Floats, log_level: Floats, counts: Floats
    ) -> Floats:
        daily = anomalies.mean(axis=2)
        earlier = self._previous_days.add_days(daily[..., None])[..., 0] - daily
        terms = [counts, log_means, (anomalies**2).mean(axis=2), daily**2, daily * earlier]
        columns = []
        for running_sum in self._moments:
            count, logs, squares, daily_squares, products = np.moveaxis(
                running_sum.add_days(np.stack(terms, axis=-1)), -1, 0
            )
            columns += [
                np.log1p(np.minimum(count, 100)) / 3,
                2 * (logs - log_level * count) / (count + 1),
                np.log((squares + 0.25) / (count + 1) * 4 + 0.02) / 2,
                np.log((daily_squares + 0.1) / (count + 1) * 10 + 0.02) / 2,
                4 * products / (daily_squares + 0.5),
            ]
        return np.stack(columns, axis=-1)

    def _add_profile(self, anomalies: Floats, observed: Bools, first_day: int) -> Floats:
        sensor_count, day_count, _ = anomalies.shape
        days = np.arange(day_count)
        by_weekday = np.zeros((sensor_count, day_count, 7, 2, 24), np.float32)
        by_weekday[:, days, (first_day + days) % 7] = np.stack([anomalies.clip(-2, 2), observed], axis=2)
        sums = self._profile.add_days(by_weekday.reshape(sensor_count, day_count, -1)).reshape(
            by_weekday.shape
        )
        return (sums[..., 0, :] / (sums[..., 1, :] + 2)).reshape(sensor_count, day_count, HOURS_PER_WEEK)


def _compute_running_mean(running_sum: RunningSum, sums: Floats, counts: Floats) -> Floats:
    totals = running_sum.add_days(np.stack([sums, counts], axis=-1))
    return totals[..., 0] / (totals[..., 1] + 1e-20)


@lru_cache(64)
def _build_decay_matrix(memory_days: float, day_count: int) -> Floats:
    """Return the weights [day, earlier day]. Those that would be slow subnormal numbers are 0."""
    ages = np.subtract.outer(np.arange(day_count), np.arange(day_count)) / memory_days
    weights: Floats = np.exp(-abs(ages)) * ((ages >= 0) & (ages < 40))
    return weights.astype(np.float32)
