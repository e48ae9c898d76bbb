"""A co-location study: fits every sensor of a history to the reference, and builds the configuration."""

import difflib
from dataclasses import dataclass
from datetime import tzinfo
from typing import Any

import msgspec
import numpy as np
import tomli_w
from msgspec.structs import replace

from hazecast_edge.common.errors import UserError
from hazecast_edge.common.text import format_names
from hazecast_edge.config.sensors import Calibration, Installation, Interval, LinearCalibration, SensorConfig
from hazecast_edge.config.site import Config
from hazecast_edge.data.arrays import Floats, create_nan_array
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.times import HOUR
from hazecast_edge.quality.calibration import calibrate_pm25
from hazecast_edge.quality.reference_checks import are_colocated
from hazecast_edge.quality.screening import screen_hours
from hazecast_edge.quality.sensor_checks import mask_stuck_humidity
from hazecast_trainer.colocation import regression
from hazecast_trainer.readers import History

MIN_PAIRED_HOURS = 48
_MIN_CORRELATION = 0.5  # below it, a fit mostly returns the reference's mean


class _NotFittedError(Exception):
    """The message says why one sensor cannot be calibrated."""


@dataclass(frozen=True)
class SensorFit:
    """One sensor's result. Arrays are [hour] in µg/m³ on the reference's clock, NaN unless held out."""

    name: str
    calibration: LinearCalibration
    fitted_reference: Floats  # the reference's values in the fitted hours only
    clock_offset_hours: int
    raw: Floats
    calibrated: Floats


@dataclass(frozen=True)
class ColocationStudy:
    reference_name: str
    reference: HourlyTable  # one sensor, screened
    zone: tzinfo
    until: int | None  # the later hours are held out; None means cross-validation
    fits: list[SensorFit]
    skip_reasons: dict[str, str]  # by sensor


def run_study(history: History, config: Config, reference_name: str, until: int | None) -> ColocationStudy:
    """Fit each sensor to `reference_name` on the hours that end by `until`. Raise UserError if none fits."""
    names = history.raw.sensors
    if reference_name not in names:
        matches = difflib.get_close_matches(reference_name, names, 1)
        hint = f"Did you mean {matches[0]}?" if matches else f"The sensors are {format_names(names)}."
        raise UserError(f"There is no sensor {reference_name!r} to use as --reference. {hint}")
    table = screen_hours(history.raw, _remove_calibrations(config, names, reference_name)).table
    row = names.index(reference_name)
    reference = HourlyTable(table.start, (reference_name,), ("pm25",), table.values[row : row + 1, :, :1])
    fits, skip_reasons = [], {}
    for name in (name for name in names if name != reference_name):
        try:
            fits.append(_fit_sensor(name, table, reference, config, until))
        except _NotFittedError as error:
            skip_reasons[name] = str(error)
    if not fits:
        reasons = " ".join(f"{name}: {reason}" for name, reason in list(skip_reasons.items())[:5])
        raise UserError(f"No sensor can be calibrated. {reasons or 'Add the files of the other sensors.'}")
    return ColocationStudy(reference_name, reference, history.zone, until, fits, skip_reasons)


def format_config(study: ColocationStudy, config: Config) -> str:
    """Return TOML with the `[sensors.NAME]` tables of `config`, the fits, and the reference marked."""
    sensors = dict(config.sensors)
    sensors[study.reference_name] = replace(sensors.get(study.reference_name, SensorConfig()), reference=True)
    for fit in study.fits:
        sensor = sensors.get(fit.name, SensorConfig())
        if device := _find_fitted_device(sensor, study.reference, config):
            devices = (
                replace(other, calibration=fit.calibration) if other == device else other
                for other in sensor.installations
            )
            sensors[fit.name] = replace(sensor, devices=tuple(devices))
        else:
            sensors[fit.name] = replace(sensor, calibration=fit.calibration)
    zone_setting = {"timezone": config.timezone} if config.timezone else {}
    return tomli_w.dumps(zone_setting | {"sensors": {name: _to_table(sensors[name]) for name in sensors}})


def _fit_sensor(
    name: str, table: HourlyTable, reference_table: HourlyTable, config: Config, until: int | None
) -> SensorFit:
    sensor, row = config.sensors.get(name, SensorConfig()), table.sensors.index(name)
    reference_sensor = config.sensors.get(reference_table.sensors[0], SensorConfig())
    if sensor.reference or not are_colocated(sensor, reference_sensor):
        raise _NotFittedError("The configuration makes it a reference, or puts it at another location.")
    device = _find_fitted_device(sensor, table, config)
    start, end = device.to_interval(config.zone) if device else Interval()
    pm25 = np.where((table.hours >= start) & (table.hours < end), table.get_column("pm25")[row], np.nan)
    humidity = mask_stuck_humidity(table.get_column("humidity"))[row]
    reference = reference_table.get_column("pm25")[0]
    is_early = table.hours + HOUR <= (table.end if until is None else until)

    clock_offset = regression.find_clock_offset(pm25[is_early], reference[is_early])
    pm25, humidity = (regression.shift_hours(values, -clock_offset) for values in (pm25, humidity))
    is_paired = ~np.isnan(pm25 + reference)
    rows = is_paired & is_early
    if rows.sum() < MIN_PAIRED_HOURS:
        period = "" if until is None else " before --until"
        raise _NotFittedError(
            f"It shares {rows.sum()} valid hours with the reference{period}, and a fit needs "
            f"{MIN_PAIRED_HOURS}. Run them side by side for longer."
        )
    calibration = regression.fit_calibration(pm25[rows], humidity[rows], reference[rows])
    correlation = regression.compute_rank_correlation(pm25[rows], reference[rows])
    if correlation < _MIN_CORRELATION or not _is_within_limits(calibration):
        raise _NotFittedError(
            f"It does not follow the reference (rank correlation {correlation:.2f}, slope "
            f"{calibration.slope:g}). Check its units, and that it works and stands beside the reference."
        )
    calibrated = create_nan_array(table.length)
    if (is_held_out := is_paired & ~is_early).any():
        calibrated[is_held_out] = calibrate_pm25(pm25[is_held_out], humidity[is_held_out], calibration)
    else:
        calibrated[rows] = regression.predict_held_out(pm25[rows], humidity[rows], reference[rows])
    raw = np.where(np.isnan(calibrated), np.nan, pm25)
    return SensorFit(name, calibration, reference[rows], clock_offset, raw, calibrated)


def _remove_calibrations(config: Config, names: tuple[str, ...], reference_name: str) -> Config:
    """Return `config` for screening raw values. Uncalibrated sensors must not outvote each other."""
    sensors = {name: config.sensors.get(name, SensorConfig()) for name in names}
    for name, sensor in sensors.items():
        if name != reference_name:
            devices = tuple(replace(device, calibration=None) for device in sensor.installations)
            sensor = replace(sensor, calibration="none", devices=devices)
        sensors[name] = replace(sensor, skip_checks=(*sensor.skip_checks, "neighbours"))
    return replace(config, sensors=sensors)


def _find_fitted_device(sensor: SensorConfig, table: HourlyTable, config: Config) -> Installation | None:
    """Return the newest device in the period of `table`, if the location's devices need separate fits."""
    devices = [
        device for device in sensor.installations if device.start or device.until or device.calibration
    ]
    period = Interval(table.start, table.end)
    present = [device for device in devices if device.to_interval(config.zone).has_overlap(period)]
    return max(present, key=lambda device: device.to_interval(config.zone), default=None)


def _is_within_limits(calibration: Calibration) -> bool:
    try:
        msgspec.convert(msgspec.to_builtins(calibration), LinearCalibration)
    except msgspec.ValidationError:
        return False
    return True


def _to_table(value: Any) -> Any:
    """Return a configuration value as TOML types, without the keys that have their default."""
    if isinstance(value, msgspec.Struct):
        fields = ((field, getattr(value, field.name)) for field in msgspec.structs.fields(value))
        return {field.encode_name: _to_table(item) for field, item in fields if item != field.default}
    return [_to_table(item) for item in value] if isinstance(value, tuple) else value
