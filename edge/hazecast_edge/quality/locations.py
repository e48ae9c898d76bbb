"""Application of `[sensors.NAME]`: each device's location, and each location's group and calibration."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hazecast_edge.config.sensors import Calibration, CheckName, LinearCalibration, SensorConfig
from hazecast_edge.config.site import Config
from hazecast_edge.data.arrays import Bools, Floats, Ints
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.neighbours import NO_GROUP
from hazecast_edge.data.times import HOUR
from hazecast_edge.quality.calibration import calibrate_pm25

_DEFAULT_SENSOR = SensorConfig()


def resolve_location(device: str, time: int, config: Config) -> str:
    """Return the location of `device` at `time`, which defaults to the device's own name."""
    for interval, location in config.placements.get(device, ()):
        if interval.start <= time < interval.end:
            return location
    return device


def list_location_changes(device: str, config: Config) -> list[int]:
    """Return the sorted times at which the location of `device` may change."""
    placements = config.placements.get(device, ())
    return sorted({math.ceil(time) for interval, _ in placements for time in interval if math.isfinite(time)})


def assign_groups(sensors: Sequence[str], config: Config) -> Ints:
    """Return the neighbour group id of each of `sensors`, with `NO_GROUP` for an indoor one."""
    group_ids = {"": 0}
    locations = (config.sensors.get(sensor, _DEFAULT_SENSOR) for sensor in sensors)
    groups = [
        NO_GROUP if location.indoor else group_ids.setdefault(location.group, len(group_ids))
        for location in locations
    ]
    return np.array(groups, int)


def get_calibration_name(sensor: str, config: Config) -> str:
    """Return the calibration of the newest device at `sensor`: "raw", "linear", "epa" or "epa-cf1"."""
    if not (location := config.sensors.get(sensor)):
        return "raw"
    newest = max(location.installations, key=lambda device: device.to_interval(config.zone), default=None)
    calibration = (newest and newest.calibration) or location.calibration
    if isinstance(calibration, LinearCalibration):
        return "linear"
    return "raw" if calibration == "none" else calibration


class _Segment(NamedTuple):
    """Consecutive hours of one sensor that share their settings."""

    row: int
    hours: slice
    calibration: Calibration
    channel: str


class LocationSettings:
    """The configured channels, calibrations and exclusions for one table. Arrays are [sensor, hour]."""

    def __init__(self, table: HourlyTable, config: Config) -> None:
        self._table, self._zone = table, config.zone
        rows = enumerate(table.sensors) if config.sensors else ()
        self._locations = {row: config.sensors[name] for row, name in rows if name in config.sensors}
        self._segments = [
            segment for row, location in self._locations.items() for segment in self._split_row(row, location)
        ]

    def select_channels(self) -> tuple[Floats, Floats]:
        """Return copies of PM2.5 channels A and B, with NaN where the configuration disables one."""
        channel_a, channel_b = (np.copy(self._table.get_column(name)) for name in ("pm25", "pm25_b"))
        for row, hours, _, channel in self._segments:
            if channel != "both":
                (channel_b if channel == "a" else channel_a)[row, hours] = np.nan
        return channel_a, channel_b

    def apply_calibrations(self, pm25: Floats, humidity: Floats) -> Floats:
        """Return `pm25` with each segment's calibration applied."""
        calibrated = np.copy(pm25) if self._segments else pm25
        masks: dict[str, Bools] = {}  # a named calibration is applied to all its sensors in one call
        for row, hours, calibration, _ in self._segments:
            if not isinstance(calibration, str):
                calibrated[row, hours] = calibrate_pm25(pm25[row, hours], humidity[row, hours], calibration)
            elif calibration != "none":
                if calibration not in masks:
                    masks[calibration] = np.zeros(pm25.shape, bool)
                masks[calibration][row, hours] = True
        for calibration, mask in masks.items():
            calibrated[mask] = calibrate_pm25(pm25[mask], humidity[mask], calibration)
        return calibrated

    def is_excluded(self) -> Bools:
        """Return the hours that overlap an exclusion."""
        mask = np.zeros_like(self._table.get_column("pm25"), bool)
        for row, location in self._locations.items():
            for exclusion in location.exclude:
                start, end = exclusion.to_interval(self._zone)
                mask[row, self._get_hour_slice(start - HOUR + 1, end)] = True
        return mask

    def is_indoor(self) -> Bools:
        """Return the mask of indoor sensors, shaped [sensor, 1]."""
        return self._create_row_mask([row for row, location in self._locations.items() if location.indoor])

    def is_reference(self) -> Bools:
        """Return the mask of reference monitors, shaped [sensor, 1]."""
        return self._create_row_mask([row for row, location in self._locations.items() if location.reference])

    def is_enabled(self, check: CheckName) -> Bools:
        """Return the mask of the sensors that do not skip `check`, shaped [sensor, 1]."""
        skipping_rows = [row for row, location in self._locations.items() if check in location.skip_checks]
        return ~self._create_row_mask(skipping_rows)

    def _create_row_mask(self, rows: list[int]) -> Bools:
        mask = np.zeros((len(self._table.sensors), 1), bool)
        mask[rows] = True
        return mask

    def _split_row(self, row: int, location: SensorConfig) -> Iterator[_Segment]:
        """Give each hour the settings of the device installed at its midpoint, or else the location's."""
        next_index = 0
        for device in sorted(location.installations, key=lambda device: device.to_interval(self._zone)):
            start, end = device.to_interval(self._zone)
            hours = self._get_hour_slice(start - HOUR / 2, end - HOUR / 2)
            if next_index < hours.start:
                yield _Segment(row, slice(next_index, hours.start), location.calibration, location.channel)
            yield _Segment(
                row, hours, device.calibration or location.calibration, device.channel or location.channel
            )
            next_index = max(next_index, hours.stop)
        yield _Segment(row, slice(next_index, None), location.calibration, location.channel)

    def _get_hour_slice(self, start: float, end: float) -> slice:
        """Return the table's hours that start in [`start`, `end`)."""
        table = self._table
        clamped_times = (int(min(max(time, table.start), table.end)) for time in (start, end))
        return slice(*map(table.get_hour_index, clamped_times))
