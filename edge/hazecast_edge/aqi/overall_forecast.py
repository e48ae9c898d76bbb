"""The overall index of each coming hour and day, from the forecasts of every pollutant.

The agent and `backtest` both use this module. The index is the highest sub-index of the median forecasts,
each averaged as the standard prescribes. The probability of each category comes from the quantiles.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, tzinfo
from functools import cached_property
from itertools import repeat
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from hazecast_edge.aqi.index import (
    categorize_indices,
    compute_daily_concentration,
    compute_running_average,
    compute_scale_index,
    get_daily_scales,
)
from hazecast_edge.aqi.limits import get_scale_bounds
from hazecast_edge.aqi.standards import Scale, Standard
from hazecast_edge.aqi.timeline import find_day_steps, round_to_tenths
from hazecast_edge.data.arrays import Floats, Ints
from hazecast_edge.data.forecasts import LEADS, P10, P50, P90, RECENT_HOURS, ForecastBatch, ForecastSet

_QUANTILES = slice(P10, P90 + 1)
_MIN_SPREAD = 1e-3  # in log space


class OverallDay(Struct, gc=False):
    """The field names are keys of the MQTT message and the API."""

    index: int
    category: str
    pollutant: str  # the one with the highest sub-index
    indices: dict[str, int]  # of each pollutant that the index covers
    chances: dict[str, float]  # the probability of each category, best first


class _Concentration(NamedTuple):
    """One pollutant's forecast, averaged for one `scale`."""

    pollutant: str
    scale: Scale
    quantiles: Floats  # [(p10, p50, p90), row of the pollutant's batch, period]; or only [p50, ...]


@dataclass(frozen=True)
class IndexForecast:
    """The indices of hours or of days. NaN means that a sensor has none."""

    pollutants: list[str]
    sub_indices: Floats  # [pollutant, sensor, period]

    @cached_property
    def index(self) -> Floats:
        """The highest sub-index, shaped [sensor, period]."""
        highest: Floats = np.fmax.reduce(self.sub_indices, axis=0)
        return highest

    @cached_property
    def dominant(self) -> Ints:
        """The position in `pollutants` of the first highest sub-index, or their count if there is none."""
        is_highest = self.sub_indices == self.index
        return np.where(is_highest.any(axis=0), is_highest.argmax(axis=0), len(self.pollutants))


class OverallForecaster:
    """Rates `forecasts` under `standard`, with days local to `zone`. Rows follow `forecasts.sensors`."""

    def __init__(self, forecasts: ForecastSet, standard: Standard, zone: tzinfo) -> None:
        self._origin, self._standard, self._zone = forecasts.origin, standard, zone
        self._batches = {name: batch for name, batch in forecasts.batches.items() if name in standard.scales}
        positions = {sensor: row for row, sensor in enumerate(forecasts.sensors)}
        self._sensor_count = len(positions)
        self._rows = {
            name: np.array([positions[sensor] for sensor in batch.sensors], int)
            for name, batch in self._batches.items()
        }

    def rate_origin(self) -> IndexForecast:
        """Return the index of the last observed hour, as the only period."""
        concentrations = [
            _Concentration(
                name, scale, compute_running_average(scale.period, batch.recent[None].astype(float), 1)
            )
            for name, batch in self._batches.items()
            for scale in self._standard.scales[name]
        ]
        return self._rate_medians(concentrations, 1)

    def rate_hours(self) -> IndexForecast:
        """Return the index at each lead, averaged over observed and forecast hours together."""
        return self._rate_medians([*self._average_hours(slice(P50, P50 + 1))], LEADS)

    def compute_hourly_probabilities(self) -> Floats:
        """Return the probability of each category, shaped [sensor, lead - 1, category]."""
        return self._compute_probabilities([*self._average_hours(_QUANTILES)], LEADS)

    def rate_days(self, days: list[date]) -> IndexForecast:
        """Return the index of each of `days`, which the forecasts must cover."""
        return self._rate_medians([*self._average_days(days)], len(days))

    def rate_days_with_probabilities(self, days: list[date]) -> tuple[IndexForecast, Floats]:
        """Like `rate_days`, with the probabilities [sensor, day, category] of `merge_categories`."""
        concentrations = [*self._average_days(days)]
        probabilities = self._compute_probabilities(concentrations, len(days))
        _, merged_probabilities = merge_categories(self._standard, probabilities)
        return self._rate_medians(concentrations, len(days)), merged_probabilities

    def summarize_days(self, days: list[date]) -> list[list[OverallDay | None]]:
        """Return the index and the category probabilities of each of `days`, as [day][sensor]."""
        forecast, probabilities = self.rate_days_with_probabilities(days)
        names = [*dict.fromkeys(category.name for category in self._standard.categories)]

        def summarize_day(day: int) -> list[OverallDay | None]:
            indices: list[dict[str, int]] = [{} for _ in range(self._sensor_count)]
            for pollutant, values in zip(forecast.pollutants, forecast.sub_indices[..., day], strict=True):
                for by_pollutant, value in zip(indices, values.tolist(), strict=True):
                    if value == value:
                        by_pollutant[pollutant] = int(value)
            summaries = map(
                OverallDay,
                *categorize_indices(self._standard, forecast.index[:, day]),
                np.take(forecast.pollutants, forecast.dominant[:, day], mode="clip").tolist(),
                indices,
                map(dict, map(zip, repeat(names), probabilities[:, day].tolist())),
                strict=True,
            )
            return [summary if summary.indices else None for summary in summaries]

        return [summarize_day(day) for day in range(len(days))]

    def _average_hours(self, outputs: slice) -> Iterator[_Concentration]:
        for pollutant, batch in self._batches.items():
            hours = _build_quantile_timelines(batch, outputs)
            for scale in self._standard.scales[pollutant]:
                yield _Concentration(pollutant, scale, compute_running_average(scale.period, hours, LEADS))

    def _average_days(self, days: list[date]) -> Iterator[_Concentration]:
        day_steps = [find_day_steps(self._origin, self._zone, day) for day in days]
        for pollutant, batch in self._batches.items():
            timelines = _build_quantile_timelines(batch, _QUANTILES, max(steps.stop for steps in day_steps))
            hours = [timelines[..., steps] for steps in day_steps]
            means = [_get_mean_quantiles(batch, *item) for item in zip(days, hours, strict=True)]
            for scale in get_daily_scales(self._standard, pollutant):
                by_day = [
                    compute_daily_concentration(scale.period, *item)
                    for item in zip(hours, means, strict=True)
                ]
                yield _Concentration(pollutant, scale, np.stack(by_day, axis=-1))

    def _rate_medians(self, concentrations: list[_Concentration], period_count: int) -> IndexForecast:
        pollutants = [*self._batches]
        sub_indices = np.full((max(len(pollutants), 1), self._sensor_count, period_count), np.nan)
        for pollutant, scale, quantiles in concentrations:
            cells = pollutants.index(pollutant), self._rows[pollutant]
            index = compute_scale_index(self._standard, scale, quantiles[len(quantiles) // 2])
            sub_indices[cells] = np.fmax(sub_indices[cells], index)
        return IndexForecast(pollutants or [""], sub_indices)

    def _compute_probabilities(self, concentrations: list[_Concentration], period_count: int) -> Floats:
        """Combine the pollutants' distributions into [sensor, period, category].

        The weather that traps one pollutant traps the others, so their errors are taken to move together: all
        are within a category as often as the worst is. Ozone follows sunshine, and is taken as independent.
        """
        shape = self._sensor_count, period_count, len(self._standard.categories) - 1
        ozone, others = np.full((2, *shape), np.nan)
        for pollutant, scale, quantiles in concentrations:
            rows, bounds = self._rows[pollutant], np.array(get_scale_bounds(self._standard.name, scale))
            group = ozone if pollutant == "o3" else others
            group[rows] = np.fmin(group[rows], _evaluate_cdf(quantiles, bounds))
        cumulative = np.fmin(ozone * others, np.fmin(ozone, others))  # the product, or whichever is not NaN
        # Rounding the cumulative values makes the probabilities sum to 1.
        chances: Floats = np.diff(cumulative.round(2), prepend=0, append=1)
        return chances.round(2)


def merge_categories(standard: Standard, probabilities: Floats) -> tuple[list[str], Floats]:
    """Return the distinct category names and their `probabilities`. The UK's ten bands share four names."""
    all_names = [category.name for category in standard.categories]
    names = [*dict.fromkeys(all_names)]
    return names, np.add.reduceat(probabilities, [*map(all_names.index, names)], axis=-1).round(2)


def _build_quantile_timelines(
    batch: ForecastBatch, outputs: slice, step_count: int = RECENT_HOURS + LEADS
) -> Floats:
    """Return the observed hours followed by each of `outputs` as published, shaped [output, row, step]."""
    future = round_to_tenths(batch.curve.transpose(2, 0, 1)[outputs, :, : step_count - RECENT_HOURS].copy())
    past = np.broadcast_to(batch.recent, (len(future), *batch.recent.shape))
    return np.concatenate([past, future], axis=-1)


def _get_mean_quantiles(batch: ForecastBatch, day: date, hours: Floats) -> Floats:
    """Return the quantiles [3, row] of the mean of `day`, whose `hours` are all observed if it is past."""
    offset = (day - batch.first_day).days
    return round_to_tenths(batch.days[:, offset, _QUANTILES].T if offset >= 0 else np.nanmean(hours, axis=-1))


def _evaluate_cdf(quantiles: Floats, bounds: Floats) -> Floats:
    """Return the probability [..., bound] of a value within each of `bounds`, from its p10, p50 and p90.

    The distribution is logistic in log space on each side of the median, as for a day's `chance`.
    """
    p10, p50, p90 = np.log1p(quantiles)[..., None]
    margin = np.log1p(bounds + 0.05) - p50  # a bound is inclusive, and in tenths
    spread = np.where(margin < 0, p50 - p10, p90 - p50).clip(0) + _MIN_SPREAD
    probability: Floats = 0.5 + 0.5 * np.tanh(np.log(3) * margin / spread)
    return probability
