"""Keeps the stored screened hours consistent with the raw hours and the sensor settings."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from hazecast_edge.config.sensors import SensorConfig
from hazecast_edge.config.site import Config
from hazecast_edge.data.quantities import POLLUTANTS
from hazecast_edge.data.times import HOUR
from hazecast_edge.quality.screening import LOOKBACK_HOURS, screen_hours
from hazecast_edge.storage.state import State

_SCREENING_FIELDS = (
    "group",
    "indoor",
    "reference",
    "calibration",
    "channel",
    "skip_checks",
    "devices",
    "exclude",
)


def list_dependent_hours(state: State, changed_hours: Sequence[int]) -> list[int]:
    """Return `changed_hours` and every stored hour whose checks look back at one of them, ascending."""
    if not changed_hours:
        return []
    changes, lookback = np.sort(changed_hours), LOOKBACK_HOURS * HOUR
    hours = np.array(state.hours.list_hours(int(changes[0]), int(changes[-1]) + lookback + HOUR), int)
    seconds_since_change = hours - changes[np.searchsorted(changes, hours, "right") - 1]
    return sorted({*changed_hours, *hours[seconds_since_change <= lookback].tolist()})


def rescreen_hours(state: State, config: Config, changed_hours: Sequence[int]) -> None:
    """Screen `changed_hours` and their dependents again."""
    for start, end in state.hours.split_ranges(list_dependent_hours(state, changed_hours)):
        raw = state.hours.read_range("raw", start - LOOKBACK_HOURS * HOUR, end)
        state.hours.save_screened(screen_hours(raw, config, last_hours=(end - start) // HOUR).table)


def rescreen_if_reconfigured(state: State, config: Config) -> None:
    """Screen all hours again if the sensor settings changed. They apply to the past, as in the trainer."""
    if (previous_settings := state.values.screening_settings) != (settings := _extract_settings(config)):
        rescreen_hours(state, config, state.hours.list_hours())
        state.values.screening_settings = settings
    if previous_settings is None:  # version 1 gave imported sensors no arrival time
        record_imported_sensors(state)


def apply_stored_settings(state: State, config: Config) -> Config:
    """Return `config` with the `[sensors.NAME]` settings with which the stored hours were screened."""
    settings = state.values.screening_settings or {"sensors": {}}
    sensors = msgspec.convert(settings["sensors"], dict[str, SensorConfig])
    return msgspec.structs.replace(
        config, sensors=sensors, timezone=settings.get("timezone", config.timezone)
    )


def record_imported_sensors(state: State, start: int = 0) -> None:
    """Mark each sensor as seen at its last hour of a pollutant from `start` on, to report its silence."""
    is_seen = np.zeros(len(state.sensors.list_names()), bool)
    for chunk_start, chunk_end in reversed([*state.hours.split_ranges(state.hours.list_hours(start))]):
        pollutants = POLLUTANTS.intersection(state.hours.list_quantities("raw", chunk_start, chunk_end))
        table = state.hours.read_range("raw", chunk_start, chunk_end, sorted(pollutants))
        last_hours = (~np.isnan(table.values).all(axis=2) * table.hours).max(axis=1).tolist()
        state.sensors.advance_last_seen((hour, index) for index, hour in enumerate(last_hours) if hour)
        is_seen |= np.array(last_hours, bool)
        if is_seen.all():
            break


def _extract_settings(config: Config) -> dict[str, Any]:
    """Return the settings that affect screening and differ from their defaults, as JSON values."""
    defaults = SensorConfig()
    sensors = {
        name: {
            field: getattr(sensor, field)
            for field in _SCREENING_FIELDS
            if getattr(sensor, field) != getattr(defaults, field)
        }
        for name, sensor in config.sensors.items()
    }
    settings: dict[str, Any] = {"sensors": {name: fields for name, fields in sensors.items() if fields}}
    if any(sensor.devices or sensor.exclude for sensor in config.sensors.values()):
        settings["timezone"] = config.timezone  # of their dates
    return dict(msgspec.json.decode(msgspec.json.encode(settings)))
