"""A ridge regression of each sensor's anomalies on the weather basis, at several memories."""

from typing import NamedTuple

import numpy as np

from hazecast_edge.common.steps import Steps
from hazecast_edge.data.arrays import Bools, Floats, Ints
from hazecast_edge.inference.starter_stages import REGRESSION_MEMORY_DAYS, StarterStages
from hazecast_edge.inference.statistics import LEVEL_MEMORY_DAYS, DailyStatistics, RunningSum

_MEMORY_DAYS = np.array(REGRESSION_MEMORY_DAYS, np.float32)[:, None]
_SOLVE_BATCH_SIZE = 128  # sensors
# Chosen on held-out cities: weather from another place then costs 0.9% of MAE instead of 2.3%.
_MIN_R_SQUARED, _MIN_JUDGED_DAYS = 0.15, 14


class RegressionFit(NamedTuple):
    coefficients: Floats  # [sensor, memory, basis]
    fit_quality: Floats  # [sensor, FIT_QUALITY_SIZE]
    is_useless: Bools  # [sensor]: whether the source has shown that it does not explain this sensor


class WeatherRegression:
    """Accumulates the normal equations day by day.

    Each day's Gram matrix is stored once for the site. A sensor's own is their sum, weighted by the share of
    each day that it observed, so a sensor costs a byte a day instead of a matrix for each memory.
    """

    def __init__(self, stages: StarterStages) -> None:
        self._prior_mean, self._precision = stages.prior_mean, stages.prior_precision
        size = len(self._prior_mean)
        self.centre: Floats = np.zeros(size, np.float32)  # the basis's running mean
        self.weather_days = 0
        self._basis_sum = RunningSum(LEVEL_MEMORY_DAYS)
        self._moments = [RunningSum(memory) for memory in REGRESSION_MEMORY_DAYS]
        # These have an entry for each day with both weather and readings.
        self._ages = np.zeros(0, np.float32)
        self._grams = np.zeros((0, size * size), np.float32)  # per hour with weather
        self._shared_hours = np.zeros((0, 0), np.uint8)  # [day, sensor]

    def skip_days(self, day_count: int) -> None:
        """Let `day_count` days without weather pass."""
        self._ages += day_count
        for running_sum in (self._basis_sum, *self._moments):
            running_sum.skip_days(day_count)
        if len(total := self._basis_sum.total):
            self.centre = total[0, :-1] / (total[0, -1] + 1e-3)

    def add_days(self, basis: Floats, present: Floats, statistics: DailyStatistics | None) -> None:
        """Add `basis` [day, 24, basis] where `present` [day, 24, 1] is 1. `statistics` None: no readings."""
        day_count, hour_counts = len(basis), present.sum(axis=1)
        sums = self._basis_sum.add_days(np.hstack([(basis * present).sum(axis=1), hour_counts])[None])[0]
        centres = sums[:, :-1] / (sums[:, -1:] + 1e-3)
        self.centre, self._ages = centres[-1], self._ages + day_count
        if statistics is None:
            return
        centred = (basis - centres[:, None]) * present
        anomalies = statistics.anomalies * present[..., 0]
        shared_hours = (statistics.observed * present[..., 0]).sum(axis=2)
        cross = (anomalies.swapaxes(0, 1) @ centred).swapaxes(0, 1)
        daily = np.dstack([cross, (anomalies**2).sum(axis=2), shared_hours]) / 24
        for running_sum in self._moments:
            running_sum.add_days(daily)
        days = np.flatnonzero(shared_hours.any(axis=0))
        grams = (centred[days].mT @ centred[days]).reshape(len(days), self._grams.shape[1]) / (
            24 * hour_counts[days]
        )
        self._append_days(day_count - 1 - days, grams, shared_hours[:, days].T)

    def compute_fit(self, sensor_count: int) -> Steps[RegressionFit]:
        """Return the fit for `sensor_count` sensors. One without a learned day gets the prior."""
        size = len(self._prior_mean)
        moments = np.zeros((sensor_count, len(self._moments), size + 2), np.float32)
        for index, running_sum in enumerate(self._moments):
            if len(running_sum.total):
                moments[: len(running_sum.total), index] = running_sum.total
        self._grow_storage(0, sensor_count)
        exponents = self._ages / _MEMORY_DAYS
        weights = np.where(exponents < 40, np.exp(-exponents), 0)  # no slow subnormal numbers
        fits = []
        for start in range(0, sensor_count, _SOLVE_BATCH_SIZE):
            rows = slice(start, start + _SOLVE_BATCH_SIZE)
            sensor_weights = self._shared_hours[: self.weather_days, rows].T[:, None] * weights
            grams = (
                sensor_weights.reshape(len(sensor_weights) * len(weights), -1)
                @ self._grams[: self.weather_days]
            )
            fits.append(self._solve_batch(grams.reshape(-1, len(weights), size, size), moments[rows]))
            yield
        return RegressionFit(*map(np.concatenate, zip(*fits, strict=True)))

    def _solve_batch(self, grams: Floats, moments: Floats) -> RegressionFit:
        cross, squares, day_count = moments[..., :-2], moments[..., -2] + 0.2, moments[..., -1]
        prior, precision = self._prior_mean, self._precision
        matrices = grams + precision[..., None] * np.eye(len(prior), dtype=np.float32)
        coefficients = np.linalg.solve(matrices, (cross + precision * prior)[..., None])[..., 0]
        fit_r_squared = (coefficients * cross).sum(axis=2) / squares
        prior_r_squared = (2 * cross - grams @ prior) @ prior / squares
        is_useless = (
            (fit_r_squared < _MIN_R_SQUARED) & (prior_r_squared < 0) & (day_count >= _MIN_JUDGED_DAYS)
        )
        quality = [
            2 * fit_r_squared.clip(-1, 2),
            2 * prior_r_squared.clip(-1, 1),
            np.log(4 * squares / (day_count + 0.8)) / 2,
            np.log1p(np.minimum(day_count, 100)) / 3,
        ]
        return RegressionFit(coefficients, np.dstack(quality).reshape(len(grams), -1), is_useless[:, -1])

    def _append_days(self, ages: Floats | Ints, grams: Floats, shared_hours: Floats) -> None:
        self._grow_storage(len(ages), shared_hours.shape[1])
        rows = slice(self.weather_days, self.weather_days + len(ages))
        self._grams[rows], self._shared_hours[rows] = grams, shared_hours
        self._ages = np.concatenate([self._ages, ages], dtype=np.float32)
        self.weather_days = rows.stop

    def _grow_storage(self, day_count: int, sensor_count: int) -> None:
        """Make room for `day_count` more days, with spare rows so that most days copy nothing."""
        rows = day_count + 30 if self.weather_days + day_count > len(self._grams) else 0
        if rows or sensor_count > self._shared_hours.shape[1]:
            self._grams = np.pad(self._grams, ((0, rows), (0, 0)))
            columns = sensor_count - self._shared_hours.shape[1]
            self._shared_hours = np.pad(self._shared_hours, ((0, rows), (0, columns)))
