"""Estimates a sensor's target quantity by regression on its neighbours and its other channels."""

from collections.abc import Iterable, Iterator
from enum import IntFlag

import numpy as np

from hazecast_edge.data.arrays import Bools, Floats, Ints, create_nan_array
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.neighbours import NO_GROUP, compute_neighbour_medians
from hazecast_edge.data.quantities import QUANTITIES
from hazecast_trainer.imputation.gaps import interpolate_series
from hazecast_trainer.models.preprocessing import standardize_columns, subsample_indices

_MAX_NEIGHBOURS = 12  # the most correlated are regressors; the rest count through the median
_MIN_FIT_HOURS, _MAX_FIT_HOURS = 48, 8000


class Pattern(IntFlag):
    """The kinds of covariate that are present at an hour."""

    NEIGHBOURS = 1
    PARTICLES = 2  # the sensor's other particle sizes: informative, but they often fail together
    CHANNELS = 4  # its gases, weather and any other quantity


class Covariates:
    """A site's covariates of the first quantity in `table`. `groups` holds each sensor's neighbour group."""

    def __init__(self, table: HourlyTable, groups: Ints) -> None:
        self.values, self._groups = table.values[..., 0], groups
        self.log_offset = _compute_log_offset(self.values)
        self._logs = np.log(np.maximum(self.values, 0) + self.log_offset)
        self._median_logs = compute_neighbour_medians(self._logs, groups)
        self._channels = {
            name: _linearize_channel(table.get_column(name), name)
            for name in table.quantities[1:]
            if name != "pm25_b" and not np.isnan(table.get_column(name)).all()
        }
        self._channel_medians = {
            name: compute_neighbour_medians(values, groups)
            for name, values in self._channels.items()
            if _is_pollutant(name)
        }
        # [sensor, hour]
        self.patterns = np.where(np.isnan(self._median_logs), 0, Pattern.NEIGHBOURS).astype(np.uint8)
        for name, values in self._channels.items():
            self.patterns[~np.isnan(values)] |= np.uint8(_classify_channel(name))

    def estimate_values(self, patterns: Iterable[Pattern], is_training_hour: Bools) -> dict[Pattern, Floats]:
        """Return, for each non-empty pattern, the target [sensor, hour] regressed on its covariates.

        The estimate is NaN for a sensor that has too few training hours with the pattern.
        """
        estimates = {pattern: create_nan_array(*self.values.shape) for pattern in patterns if pattern}
        similarity = self._compute_similarity()
        for sensor, logs in enumerate(self._logs if estimates else ()):
            requirements, columns = zip(*self._iter_regressors(sensor, similarity[sensor]), strict=True)
            X = standardize_columns(np.stack(columns, axis=1))
            for pattern, estimate in estimates.items():
                rows = np.flatnonzero(is_training_hour & ~np.isnan(logs) & self.has_pattern(pattern, sensor))
                if len(rows) >= _MIN_FIT_HOURS:
                    rows = rows[subsample_indices(_MAX_FIT_HOURS, len(rows))]
                    is_available = [required in pattern for required in requirements]
                    estimate[sensor] = _predict_by_ridge(X[:, is_available], logs, rows) - self.log_offset
        return estimates

    def has_pattern(self, pattern: Pattern, sensors: int | slice = slice(None)) -> Bools:
        """Return where every covariate of `pattern` is present: [sensor, hour], or [hour] for one sensor."""
        present: Bools = self.patterns[sensors] & pattern == pattern
        return present

    def _compute_similarity(self) -> Floats:
        """Return the unnormalized correlation [sensor, sensor], with -inf outside a neighbour group."""
        scores = standardize_columns(self._logs.T[subsample_indices(_MAX_FIT_HOURS, self._logs.shape[1])])
        same_group = (self._groups[:, None] == self._groups) & (self._groups != NO_GROUP)
        return np.where(same_group & ~np.eye(len(same_group), dtype=bool), scores.T @ scores, -np.inf)

    def _iter_regressors(self, sensor: int, similarity: Floats) -> Iterator[tuple[Pattern, Floats]]:
        """Yield each regressor [hour] of `sensor`, after the pattern that it requires."""
        median = interpolate_series(self._median_logs[sensor])
        for lag in (-2, -1, 0, 1, 2):  # an air mass reaches the sensors at different times
            yield Pattern.NEIGHBOURS, median.take(np.arange(len(median)) + lag, mode="clip")
        for neighbour in np.argsort(-similarity)[:_MAX_NEIGHBOURS]:
            if np.isfinite(similarity[neighbour]):
                yield Pattern.NEIGHBOURS, self._logs[neighbour] - median
        for name, values in self._channels.items():
            series, kind = interpolate_series(values[sensor]), _classify_channel(name)
            for column in (np.sin(series), np.cos(series)) if name == "wind_direction" else (series,):
                yield kind, column
            if name in self._channel_medians:
                yield kind | Pattern.NEIGHBOURS, values[sensor] - self._channel_medians[name][sensor]


def _predict_by_ridge(X: Floats, logs: Floats, rows: Ints) -> Floats:
    """Fit `logs` on `rows`, and return the exponentiated predictions for all of `X`.

    Rows are weighted by concentration, because polluted hours have the largest errors in µg/m³.
    """
    weights = np.exp(logs[rows]) / np.exp(logs[rows]).sum()
    input_mean, target_mean = weights @ X[rows], weights @ logs[rows]
    centred = (X[rows] - input_mean).astype(np.float64)
    gram = (centred.T * weights) @ centred + np.eye(X.shape[1]) * (1e-3 + 10 / len(rows))
    slopes = np.linalg.solve(gram, (centred.T * weights) @ (logs[rows] - target_mean)).astype(np.float32)
    predicted = X @ slopes + (target_mean - input_mean @ slopes)
    return np.asarray(np.exp(np.clip(predicted, np.nanmin(logs), np.nanmax(logs) + 0.5)))


def _compute_log_offset(values: Floats) -> float:
    """Return the constant to add to concentrations, so that logarithms and ratios are stable near 0."""
    return 0.2 * max(float(np.nanmean(values)), 0) + 0.1


def _classify_channel(name: str) -> Pattern:
    return Pattern.PARTICLES if name in ("pm25", "pm10", "pm1") else Pattern.CHANNELS


def _is_pollutant(name: str) -> bool:
    return name in QUANTITIES and QUANTITIES[name].unit == QUANTITIES["pm25"].unit


def _linearize_channel(values: Floats, name: str) -> Floats:
    if _is_pollutant(name):
        values = np.maximum(values, 0)
        return np.asarray(np.log(values + _compute_log_offset(values)))
    return np.radians(values) if name == "wind_direction" else values
