"""Reconciles forecasts with the newest readings, so that none that people see contradicts the advice.

A forecast rests on screened hours, and can be hours older than a confirmed rise. The stored one is unchanged.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import compress
from typing import NamedTuple

import numpy as np

from hazecast_edge.aqi.advice import rate_concentration, select_fresh_levels
from hazecast_edge.aqi.explanation import attach_drivers, find_weather_driven_rows
from hazecast_edge.aqi.index import get_category_position
from hazecast_edge.aqi.monitor import Conditions, PollutantLevel
from hazecast_edge.aqi.overall_forecast import IndexForecast, OverallForecaster
from hazecast_edge.aqi.overall_index import SubIndicesBySensor, compute_overall_indices
from hazecast_edge.aqi.standards import STANDARDS, Standard
from hazecast_edge.aqi.summary import (
    CurrentConditions,
    ForecastDigest,
    ForecastSummary,
    summarize_forecast_set,
)
from hazecast_edge.aqi.tracker import MAX_LIFETIME
from hazecast_edge.aqi.ventilation import VentilationWindows, find_ventilation_windows
from hazecast_edge.config.site import Config
from hazecast_edge.data.drivers import DriverReport
from hazecast_edge.data.forecasts import ForecastBatch, ForecastSet
from hazecast_edge.data.outlook import Outlook
from hazecast_edge.data.times import DAY, HOUR, format_time
from hazecast_edge.inference.anchoring import anchor_curve
from hazecast_edge.inference.forecaster import build_day_mask, compute_day_averages, compute_day_forecasts
from hazecast_edge.sinks.mqtt_messages import ForecastMessage, build_forecast_messages, get_expiry_time

PRESENT_PERIOD = "newest readings"  # the `index_period` of an index that is not averaged

_ANCHORED_DAY_SHAPE = (0, 0.75, 0.75)  # the model's calibrated shapes do not describe an anchored curve


class PublishedForecasts(NamedTuple):
    """The rows follow `forecasts.sensors`."""

    forecasts: ForecastSet  # anchored
    summary: ForecastSummary  # its `now` holds the official PM2.5 index
    hourly_index: IndexForecast  # overall
    messages: list[ForecastMessage]
    digests: list[ForecastDigest]


@dataclass(frozen=True)
class ForecastPresenter:
    """Builds the forecasts that MQTT and the page show at `now`, which is in the site's zone."""

    config: Config
    now: datetime
    get_conditions: Callable[[str], Conditions]
    get_cadence: Callable[[str], float | None]
    other_indices: SubIndicesBySensor
    drivers: DriverReport = field(default_factory=DriverReport)
    regional_ozone: Outlook | None = None

    def present_forecasts(
        self, stored: ForecastSet, leads: Sequence[int] = (), day_count: int = 2
    ) -> PublishedForecasts:
        """Return `stored` as published, with the given `leads`, or with all if that is empty."""
        config, zone, timestamp = self.config, self.now.tzinfo, self.now.timestamp()
        assert zone
        expiry_times = [get_expiry_time(stored.origin, self.get_cadence(name)) for name in stored.sensors]
        conditions = {
            name: select_fresh_levels(self.get_conditions(name), timestamp) if timestamp < expiry_time else {}
            for name, expiry_time in zip(stored.sensors, expiry_times, strict=True)
        }
        forecasts, anchored_sensors = self.anchor_forecasts(stored, conditions)
        summary = summarize_forecast_set(forecasts, config.answers, zone, day_count)
        if (pm25 := forecasts.batches.get("pm25")) and self.drivers.applies_to(pm25):
            rows = dict(zip(forecasts.sensors, zip(*summary.days, strict=True), strict=True))
            pm25_days = [[rows[sensor][day] for sensor in pm25.sensors] for day in range(len(summary.days))]
            is_weather_driven = find_weather_driven_rows(stored.batches["pm25"], pm25)
            attach_drivers(replace(summary, days=pm25_days), pm25, is_weather_driven, self.drivers)
        if forecasts.batches.keys() == {"pm25"}:
            hourly_index = IndexForecast(["pm25"], summary.index[None])
        else:
            hourly_index = OverallForecaster(forecasts, STANDARDS[config.answers.standard], zone).rate_hours()
        messages = build_forecast_messages(
            forecasts, summary, hourly_index, config, self.other_indices, leads
        )
        lacks_ozone = [
            self._needs_regional_ozone(message, conditions[message.sensor]) for message in messages
        ]
        windows = find_ventilation_windows(forecasts, self.regional_ozone, lacks_ozone, config, zone)
        digests, default_expiry_time = [], get_expiry_time(stored.origin)
        for row, (message, expiry_time) in enumerate(zip(messages, expiry_times, strict=True)):
            if expiry_time != default_expiry_time:
                message.expires = format_time(expiry_time)
            sensor, levels = message.sensor, conditions[message.sensor]
            digest = _create_digest(message, expiry_time, sensor in anchored_sensors, windows.get(sensor))
            if levels:
                self._apply_levels(message, levels)
                self._remove_contradicted_windows(message, digest, levels)
                if any(item.is_high and name not in message.pollutants for name, item in levels.items()):
                    # An overall index without the pollutant that is high would be false good news.
                    message.overall_hours = None
                    for days in summary.days:
                        days[row].overall = None
            digests.append(digest)
        return PublishedForecasts(forecasts, summary, hourly_index, messages, digests)

    def anchor_forecasts(
        self, stored: ForecastSet, conditions: Mapping[str, Conditions]
    ) -> tuple[ForecastSet, set[str]]:
        """Return `stored` raised to the confirmed high levels of `conditions`, and the raised sensors."""
        batches, anchored_sensors = {}, set[str]()
        for pollutant, batch in stored.batches.items():
            batches[pollutant], is_raised = self._anchor_batch(batch, conditions)
            anchored_sensors.update(compress(batch.sensors, is_raised))
        return replace(stored, batches=batches), anchored_sensors

    def _needs_regional_ozone(self, message: ForecastMessage, levels: Conditions) -> bool:
        if not self.regional_ozone or "o3" in message.pollutants or "o3" in levels:
            return False
        return not ((settings := self.config.sensors.get(message.sensor)) and settings.indoor)

    def _anchor_batch(
        self, batch: ForecastBatch, conditions: Mapping[str, Conditions]
    ) -> tuple[ForecastBatch, list[bool]]:
        """Return `batch` raised to the confirmed high levels, and whether each row was raised."""
        assert self.now.tzinfo
        present = (conditions[sensor].get(batch.target.quantity) for sensor in batch.sensors)
        levels = np.array([level.level if level and level.is_high else np.nan for level in present])
        if np.isnan(levels).all():
            return batch, [False] * len(levels)
        elapsed_hours = min(max(int(self.now.timestamp()) - batch.origin, 0), DAY) // HOUR
        curve, is_raised = anchor_curve(batch.curve, levels, elapsed_hours)
        _, day_mask = build_day_mask(batch.origin, self.now.tzinfo)
        averages = compute_day_averages(curve, batch.recent, day_mask)
        shapes = np.array([_ANCHORED_DAY_SHAPE] * len(day_mask), np.float32)
        days = np.maximum(compute_day_forecasts(averages, shapes, batch.threshold), batch.days)
        days = np.where(is_raised[:, None, None], days, batch.days)
        return replace(batch, curve=curve, days=days), is_raised.tolist()

    def _apply_levels(self, message: ForecastMessage, levels: Conditions) -> None:
        """Remove from `message` any good news that the fresh `levels` contradict."""
        standard, official = STANDARDS[self.config.answers.standard], message.now
        pm25, others = levels.get("pm25"), {name: item for name, item in levels.items() if name != "pm25"}
        if pm25 and pm25.level is not None and _should_replace_index(standard, official, pm25):
            level = round(pm25.level, 1)
            message.now = CurrentConditions(level, *rate_concentration(standard.name, "pm25", level))
            message.index_period = PRESENT_PERIOD
        if pm25 and pm25.is_unconfirmed and not official.pm25 > pm25.limits.alert:
            message.now, message.overall = CurrentConditions(official.pm25, None, None), None
        elif message.now is not official or any(item.is_high for item in others.values()):
            indices = dict(message.overall.indices) if message.overall else {}
            indices.pop("pm25", None)
            for name, item in others.items():
                if item.is_high:
                    present_index, _ = rate_concentration(standard.name, name, round(item.level or 0, 1))
                    indices[name] = max(indices.get(name, 0), present_index)
            (message.overall,) = compute_overall_indices(standard, [message.now.index], [indices])

    def _remove_contradicted_windows(
        self, message: ForecastMessage, digest: ForecastDigest, levels: Conditions
    ) -> None:
        raised = {name for name, item in levels.items() if item.is_unconfirmed or not item.is_clean} - {
            "pm25"
        }
        has_warning = any(item.is_high or item.is_unconfirmed for item in levels.values())
        # The message's window is that of PM2.5, so it says nothing about when another pollutant will fall.
        if (window := message.clean_window) and (raised or (has_warning and window.start <= self.now)):
            message.clean_window = None
        is_blocked = not raised <= message.pollutants.keys()
        if (window := digest.clean_window) and (is_blocked or (has_warning and window.start <= self.now)):
            digest.clean_window = None


def _create_digest(
    message: ForecastMessage, expiry_time: int, is_anchored: bool, windows: VentilationWindows | None
) -> ForecastDigest:
    categories = {day.date: (day.overall or day).category for day in (message.today, message.tomorrow)}
    digest = ForecastDigest(
        expiry_time, (*message.pollutants,), categories, message.clean_window, message.cleanest, is_anchored
    )
    if windows:
        digest.clean_window, digest.cleanest, digest.regional_ozone = windows
        digest.is_pm25_only = False
    return digest


def _should_replace_index(standard: Standard, official: CurrentConditions, pm25: PollutantLevel) -> bool:
    """Return whether the official index hides the present level, or cannot exist at the sensor's cadence."""
    if official.index is None:
        return pm25.is_high or pm25.expiry_time - pm25.time >= MAX_LIFETIME
    level = pm25.level or 0
    if pm25.is_high and level > 2 * official.pm25:
        return True
    limits, official_position = pm25.limits, int(get_category_position(standard, official.index))
    hides_alert = pm25.is_high and official_position <= limits.get_category_position(limits.alert)
    is_daily = standard.scales["pm25"][0].period.hours == DAY // HOUR
    return (hides_alert or is_daily) and limits.get_category_position(level) > official_position
