"""What every sensor reads now. Screening decides what models see; this decides what people are told."""

from collections.abc import Mapping
from functools import lru_cache
from itertools import islice
from typing import NamedTuple, Protocol

import numpy as np

from hazecast_edge.aqi.limits import PollutantLimits, get_pollutant_limits
from hazecast_edge.aqi.tracker import CONFIRMATION_READINGS, MAX_LIFETIME, LevelTracker
from hazecast_edge.config.sensors import SensorConfig
from hazecast_edge.config.site import Config
from hazecast_edge.data.clock import Clock
from hazecast_edge.data.times import HOUR, MINUTE
from hazecast_edge.quality.calibration import calibrate_pm25
from hazecast_edge.quality.sensor_checks import EXTREME_PM25, detect_saturation
from hazecast_edge.service import ServiceHost
from hazecast_edge.storage.state import State

_MAX_RESTORED_VALUES = 50_000  # bounds the startup time of a large site
_MAX_SAVED_TRACKERS = 200  # with unordered samples; bounds the size of a commit
_MAX_CLOCK_SKEW = 15 * MINUTE  # by which a tracked reading may be ahead of the wall clock
_CHANNELS = {"pm25": "a", "pm25_b": "b"}


class PollutantLevel(NamedTuple):
    """One pollutant at one sensor. Concentrations are calibrated, in µg/m³."""

    limits: PollutantLimits
    time: int  # of the newest reading
    expiry_time: int
    newest: float
    level: float | None  # confirmed by successive readings
    is_unconfirmed: bool  # a recent reading exceeds the alert limit, but `level` does not
    is_saturated: bool

    @property
    def is_high(self) -> bool:
        return self.level is not None and self.level > self.limits.alert

    @property
    def is_clean(self) -> bool:
        return self.level is not None and self.level <= self.limits.clean


Conditions = Mapping[str, PollutantLevel]  # by pollutant


class Exceedance(NamedTuple):
    """A confirmed level above the alert limit."""

    sensor: str
    pollutant: str
    level: PollutantLevel
    arrival_time: float  # by the wall clock


class ConditionsMonitor:
    """Tracks every pollutant of every sensor. Other threads may call `get_conditions`."""

    def __init__(self, config: Config, clock: Clock) -> None:
        self._config, self._clock = config, clock
        limits = get_pollutant_limits(config.answers)
        self._limits = limits | {"pm25_b": limits["pm25"]}
        self._trackers: dict[str, dict[str, LevelTracker]] = {}  # by sensor and quantity
        self._humidity: dict[str, float] = {}  # of the configured sensors, for their calibrations
        self._calibrate = lru_cache(8192)(self._calibrate_value)
        # By sensor and quantity: the tracker's newest time, and the last high samples that were not after it.
        self._unordered: dict[tuple[str, str], tuple[int, list[tuple[int, float]]]] = {}
        self.changed_sensors: dict[str, None] = {}  # an ordered set, drained by the MQTT sink
        self.exceedances: list[Exceedance] = []  # drained by the alert service

    def restore(self, state: State) -> None:
        """Rebuild the trackers from the stored readings. Only levels that are still high are reported."""
        now = int(self._clock.wall())
        for reading in state.readings.list_newest(now - MAX_LIFETIME, now + HOUR, _MAX_RESTORED_VALUES):
            self.add_reading(*reading)
        self._unordered.clear()
        for sensor, quantity, newest_time, samples in state.values.unordered_samples or ():
            if (tracker := self._trackers.get(sensor, {}).get(quantity)) and tracker.times[-1] == newest_time:
                self._unordered[sensor, quantity] = newest_time, samples
                for time, value in samples:
                    tracker.add_sample(time, value)
        self.exceedances.clear()
        for sensor in self._trackers:
            for pollutant in self.get_conditions(sensor):
                self._report_if_high(sensor, pollutant)

    def save_unordered_samples(self, state: State) -> None:
        """Store the signs of smoke at a clock that was set back, which the readings' timestamps conceal."""
        for (sensor, quantity), (newest_time, _) in list(self._unordered.items()):
            tracker = self._trackers[sensor][quantity]
            if tracker.times[-1] != newest_time or not (tracker.late_high_count or tracker.is_unconfirmed):
                del self._unordered[sensor, quantity]
        items = islice(reversed(self._unordered.items()), _MAX_SAVED_TRACKERS)
        rows = [[*key, newest_time, [*map(list, samples)]] for key, (newest_time, samples) in items]
        state.values.unordered_samples = rows or None

    def add_reading(self, sensor: str, time: int, values: Mapping[str, float]) -> None:
        """Record a stored reading, taken at the Unix `time`. This is the hot path."""
        if sensor in self._config.sensors:
            values = self._apply_settings(sensor, time, values)
        trackers = self._trackers.get(sensor) or self._trackers.setdefault(sensor, {})
        for quantity, value in values.items():
            if tracker := trackers.get(quantity):
                if time <= tracker.times[-1]:
                    if time < tracker.times[-1] and self._is_clock_set_back(tracker):
                        tracker = None  # a clock was set back, so its samples would hide every new one
                    elif value > tracker.limits.alert:
                        self._record_unordered_sample((sensor, quantity), tracker.times[-1], (time, value))
                if tracker and tracker.add_sample(time, value):
                    self._record_change(sensor, quantity)
            if not tracker and quantity in self._limits:
                tracker = LevelTracker(self._limits[quantity])
                tracker.add_sample(time, value)
                trackers[quantity] = tracker
                self._record_change(sensor, quantity)

    def list_sensors(self) -> list[str]:
        return [sensor for sensor, trackers in self._trackers.copy().items() if trackers]

    def get_conditions(self, sensor: str) -> Conditions:
        """Return the level of each pollutant that `sensor` has reported, however old."""
        trackers = self._trackers.get(sensor, {}).copy()
        levels = {quantity: _read_tracker(quantity, tracker) for quantity, tracker in trackers.items()}
        if channel_b := levels.pop("pm25_b", None):
            levels["pm25"] = _merge_channels(levels.get("pm25", channel_b), channel_b)
        return levels

    def has_warning(self, sensor: str) -> bool:
        """Return whether the last known level of any pollutant is high or unconfirmed."""
        trackers = self._trackers.get(sensor, {}).values()
        return any(tracker.is_unconfirmed or tracker.is_high for tracker in trackers)

    def has_outlier(self, sensor: str, hour: int, pollutant: str = "pm25") -> bool:
        """Return whether an isolated reading inflates the mean of `pollutant` in `hour`."""
        trackers, names = self._trackers.get(sensor, {}), _CHANNELS if pollutant == "pm25" else [pollutant]
        return any(trackers[name].has_outlier(hour, hour + HOUR) for name in names if name in trackers)

    def _is_clock_set_back(self, tracker: LevelTracker) -> bool:
        """Return whether the samples are in the future, or have expired while older high readings arrive."""
        now = self._clock.wall()
        hides_smoke = tracker.late_high_count >= CONFIRMATION_READINGS and not tracker.is_high
        return tracker.times[-1] > now + _MAX_CLOCK_SKEW or (hides_smoke and now >= tracker.get_expiry_time())

    def _record_unordered_sample(
        self, key: tuple[str, str], newest_time: int, sample: tuple[int, float]
    ) -> None:
        previous_time, samples = self._unordered.pop(key, (0, []))
        samples = [*samples, sample] if previous_time == newest_time else [sample]
        self._unordered[key] = newest_time, samples[-CONFIRMATION_READINGS:]

    def _record_change(self, sensor: str, quantity: str) -> None:
        self.changed_sensors[sensor] = None
        if self._trackers[sensor][quantity].is_high:
            self._report_if_high(sensor, "pm25" if quantity in _CHANNELS else quantity)

    def _report_if_high(self, sensor: str, pollutant: str) -> None:
        if (level := self.get_conditions(sensor)[pollutant]).is_high:
            self.exceedances.append(Exceedance(sensor, pollutant, level, self._clock.wall()))

    def _apply_settings(self, sensor: str, time: int, values: Mapping[str, float]) -> Mapping[str, float]:
        """Return `values` with the sensor's exclusions, channel selection and calibration applied."""
        location, zone = self._config.sensors[sensor], self._config.zone
        if any(start <= time < end for start, end in (item.to_interval(zone) for item in location.exclude)):
            return {}
        position, channel = None, location.channel
        for index, device in enumerate(location.installations):
            start, end = device.to_interval(zone)
            if start <= time < end:
                position, channel = index, device.channel or channel
        if "humidity" in values:
            self._humidity[sensor] = round(values["humidity"])
        humidity = self._humidity.get(sensor)
        return {
            name: self._calibrate(sensor, position, value, humidity) if name in _CHANNELS else value
            for name, value in values.items()
            if name not in _CHANNELS or channel in ("both", _CHANNELS[name])
        }

    def _calibrate_value(
        self, sensor: str, position: int | None, pm25: float, humidity: float | None
    ) -> float:
        """Calibrate `pm25` for the sensor's installation at `position`, or else for the location."""
        location: SensorConfig = self._config.sensors[sensor]
        calibration = (position is not None and location.installations[position].calibration) or None
        inputs = np.array([[pm25], [np.nan if humidity is None else humidity]])
        return round(float(calibrate_pm25(inputs[0], inputs[1], calibration or location.calibration)[0]), 1)


class MonitorHost(ServiceHost, Protocol):
    """What the agent additionally provides to the services that give advice."""

    monitor: ConditionsMonitor


def _read_tracker(quantity: str, tracker: LevelTracker) -> PollutantLevel:
    time, newest, is_saturated = tracker.times[-1], tracker.values[-1], False
    if newest >= EXTREME_PM25 and quantity in _CHANNELS and tracker.is_high:
        repeat_count = tracker.values[-CONFIRMATION_READINGS:].count(newest)
        is_saturated = bool(detect_saturation(np.array(newest), np.array(np.nan), np.array(repeat_count)))
    expiry_time = tracker.get_expiry_time()
    return PollutantLevel(
        tracker.limits, time, expiry_time, newest, tracker.level, tracker.is_unconfirmed, is_saturated
    )


def _merge_channels(first: PollutantLevel, second: PollutantLevel) -> PollutantLevel:
    """Average two channels. If only one is high, it withholds good news but raises no alert."""
    older, newer = sorted((first, second), key=lambda channel: channel.time)
    if older.expiry_time <= newer.time:
        return newer
    newest = (first.newest + second.newest) / 2
    if first.level is None or second.level is None or first.is_high != second.is_high:
        level = None if first.level is None or second.level is None else min(first.level, second.level)
        return newer._replace(newest=newest, level=level, is_unconfirmed=True, is_saturated=False)
    return newer._replace(
        newest=newest,
        level=(first.level + second.level) / 2,
        is_unconfirmed=first.is_unconfirmed or second.is_unconfirmed,
    )
