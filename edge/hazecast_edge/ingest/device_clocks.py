"""Compares each device's timestamps with their arrival times, to detect, report and correct wrong clocks."""

import math
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo

from hazecast_edge.common.text import format_names
from hazecast_edge.config.sensors import ARRIVAL_CLOCK
from hazecast_edge.config.site import Config
from hazecast_edge.data.clock import Clock
from hazecast_edge.data.sensor_names import get_name_error
from hazecast_edge.data.times import DAY, HOUR, MICROSECONDS_PER_SECOND, MIN_VALID_TIME, MINUTE, parse_zone
from hazecast_edge.pipeline.site_time import MAX_CLOCK_SKEW, SiteTime
from hazecast_edge.quality.locations import resolve_location
from hazecast_edge.storage.sensor_table import DORMANCY_TIMEOUT
from hazecast_edge.storage.state import State

MAX_REPORTED_DEVICES = 200

_MIN_SET_TIME = MIN_VALID_TIME + 366 * DAY  # an RTC without power restarts in 1970 or 2000
_MAX_TIME = 4 * MIN_VALID_TIME
_MAX_DELIVERY_DELAY = 30 * DAY  # a longer constant delay is certainly a wrong clock
_MIN_REPORTED_LAG, _MAX_TOLERATED_LAG = 20 * MINUTE, 150 * MINUTE
_SAMPLE_INTERVAL = 10 * MINUTE
_SAMPLE_COUNT = 3
_MAX_TRACKED_DEVICES = 50_000


@dataclass(slots=True)
class _DeviceRecord:
    """An offset is a timestamp minus the wall time of its arrival. Other times are monotonic."""

    last_seen: float
    offset: float = 0.0  # the highest before the last check
    unsampled_offset: float = -math.inf  # the highest since the last sample
    samples: list[tuple[float, float]] = field(default_factory=list)  # (time, offset)


class DeviceClocks:
    """Validates timestamps. `errors` holds the seconds by which each wrong clock leads the site's time."""

    def __init__(self, state: State, config: Config, clock: Clock, site_time: SiteTime) -> None:
        self._state, self._config, self._clock, self._site_time = state, config, clock, site_time
        self._zones = {  # by location; None ignores the timestamps
            name: None if sensor.clock == ARRIVAL_CLOCK else parse_zone(sensor.clock)
            for name, sensor in config.sensors.items()
            if sensor.clock
        }
        self.errors = {
            device: error
            for device, error in state.values.clock_errors.items()
            if resolve_location(device, int(clock.wall()), config) not in self._zones
        }
        # By device, for readings accepted before the site's time settled: the first timestamp, and the
        # newest one minus its monotonic arrival time.
        self._unverified: dict[str, tuple[float, float]] = {}
        self.reset()

    def reset(self) -> None:
        """Discard the measured offsets, after the wall clock has been stepped."""
        self._new_offsets: dict[str, float] = {}  # each device's highest since the last check
        self._records = {device: _DeviceRecord(self._clock.monotonic(), -math.inf) for device in self.errors}
        self._next_check_time = 0.0
        self._update_limits()

    def validate_timestamp(self, device: str, time_us: int, now: float) -> int | None:
        """Return the time to store for `time_us`, which arrived at the wall time `now`. None: its arrival."""
        if self._zones and (location := resolve_location(device, int(now), self._config)) in self._zones:
            if not (zone := self._zones[location]):
                return None
            time_us = _reinterpret_as_local(time_us, zone, now)
        time = time_us / MICROSECONDS_PER_SECOND
        if (offset := time - now) > self._new_offsets.get(device, -math.inf):
            self._new_offsets[device] = offset
        if (time >= self._min_time and offset <= self._max_offset) or self._is_plausible(device, time, now):
            return time_us
        self._state.counters.increment("readings_redated")
        if device not in self.errors and len(self.errors) < MAX_REPORTED_DEVICES:
            self._next_check_time = 0.0
        return None

    def check_offsets(self, last_arrival_time: float) -> bool:
        """Update `errors` and the site's time, if that is due. Return whether the site's time has jumped."""
        now, site_time, has_jumped = self._clock.monotonic(), self._site_time, False
        if now < self._next_check_time and site_time.is_settled:
            return False
        self._next_check_time = now + MINUTE
        new_offsets, self._new_offsets = self._new_offsets, {}
        for device in [name for name, row in self._records.items() if now - row.last_seen > DORMANCY_TIMEOUT]:
            del self._records[device]
            self.errors.pop(device, None)
        devices = [device for device, offset in new_offsets.items() if self._record_offset(device, offset)]
        if self._clock.unsynchronized_reason:
            has_jumped = site_time.count_votes(self._list_votes(), last_arrival_time)
        if site_time.is_settled:
            for device in list(self._records) if has_jumped else devices:
                self._update_error(device)
            self._state.values.clock_errors = self.errors
        self._update_limits()
        return has_jumped

    def pop_misdated(self) -> dict[str, tuple[float, float]]:
        """Return the first timestamp and the error of each fast clock that was accepted while unsettled."""
        if not (self._unverified and self._site_time.is_settled):
            return {}
        site_base = self._site_time.get_time() - self._clock.monotonic()
        unverified, self._unverified = self._unverified, {}
        return {
            device: (start, base - site_base)
            for device, (start, base) in unverified.items()
            if base - site_base > MAX_CLOCK_SKEW
        }

    def format_alarm(self) -> str | None:
        """Return a message that names each wrong clock and the remedy, or None."""
        if not self.errors:
            return None
        errors = sorted(self.errors.items())
        descriptions = format_names([f"{device} ({_format_error(error)})" for device, error in errors])
        device, error = errors[0]
        quarter_hours = round(error / (15 * MINUTE))
        hours, minutes = divmod(abs(quarter_hours) * 15, 60)
        value = f"{'-' if error < 0 else '+'}{hours:02}:{minutes:02}" if hours <= 14 else ARRIVAL_CLOCK
        location = resolve_location(device, int(self._site_time.get_time()), self._config)
        return (
            f"Timestamps differ from the time of arrival for {descriptions}. Set the sensor's clock, or "
            f'correct it with clock = "{value}" under [sensors."{location}"]. If every sensor is affected, '
            "check this device's clock."
        )

    def _update_limits(self) -> None:
        """Set the range of timestamps that needs no further check."""
        site_time = self._site_time
        self._min_time = max(site_time.get_time() - _MAX_DELIVERY_DELAY, _MIN_SET_TIME)
        self._max_offset = MAX_CLOCK_SKEW + (site_time.offset if site_time.is_settled else 0)

    def _is_plausible(self, device: str, time: float, now: float) -> bool:
        if not _MIN_SET_TIME <= time <= _MAX_TIME:
            return False
        error = time - now - self._site_time.offset
        if time - now <= self._max_offset:  # history, unless the clock is known to be that far behind
            return not (
                abs(error - self.errors.get(device, math.inf)) < DAY
                and time < self._state.values.closed_hour - _MAX_DELIVERY_DELAY
            )
        if self._site_time.is_settled or (self.errors.get(device, 0) > 0 and error > MAX_CLOCK_SKEW):
            return False
        if device in self._unverified or len(self._unverified) < _MAX_TRACKED_DEVICES:
            start, base = self._unverified.get(device, (time, -math.inf))
            self._unverified[device] = min(start, time), max(base, time - self._clock.monotonic())
        return True

    def _record_offset(self, device: str, offset: float) -> bool:
        """Add `offset` to the device's record. Return False if the device cannot have one."""
        now = self._clock.monotonic()
        if not (record := self._records.get(device)):
            if len(self._records) >= _MAX_TRACKED_DEVICES or get_name_error(device):
                return False
            record = self._records[device] = _DeviceRecord(now)
        record.last_seen, record.offset = now, offset
        record.unsampled_offset = max(record.unsampled_offset, offset)
        if not record.samples or now - record.samples[-1][0] >= _SAMPLE_INTERVAL:
            record.samples = [*record.samples, (now, record.unsampled_offset)][-_SAMPLE_COUNT:]
            record.unsampled_offset = -math.inf
        return True

    def _list_votes(self) -> list[float]:
        now, wall_time = self._clock.monotonic(), self._clock.wall()
        return [
            record.offset
            for device, record in self._records.items()
            if now - record.last_seen < DAY
            and _MIN_SET_TIME <= wall_time + record.offset <= _MAX_TIME
            and (self._site_time.is_settled or device not in self.errors)
        ]

    def _update_error(self, device: str) -> None:
        record, previous = self._records[device], self.errors.get(device)
        if not record.samples:
            return
        error = max(record.samples[-1][1], record.offset) - self._site_time.offset
        if error <= MAX_CLOCK_SKEW and self._clock.wall() + record.offset < _MIN_SET_TIME:
            error = record.offset - self._site_time.offset
        elif error <= MAX_CLOCK_SKEW and not (is_behind := _is_clock_behind(error, record.samples)):
            if is_behind is not None or (previous or 0) > 0:
                self.errors.pop(device, None)
            return
        has_room = previous is not None or len(self.errors) < MAX_REPORTED_DEVICES
        if has_room and (previous is None or abs(error - previous) > MAX_CLOCK_SKEW + abs(error) / 1e5):
            self.errors[device] = round(error)


def _is_clock_behind(error: float, samples: list[tuple[float, float]]) -> bool | None:
    """Return whether `error` is a constant lag, or None if unknown. The lag of a backlog or replay varies."""
    if error > -_MIN_REPORTED_LAG:
        return False
    duration, offsets = samples[-1][0] - samples[0][0], [offset for _, offset in samples]
    if len(samples) < _SAMPLE_COUNT or max(offsets) - min(offsets) > max(5 * MINUTE, duration / 8):
        return None
    # A mean is stamped with the start of its period, so a slower sensor may lag by more.
    return -error > min(_MIN_REPORTED_LAG + duration, _MAX_TOLERATED_LAG)


def _reinterpret_as_local(time_us: int, zone: tzinfo, now: float) -> int:
    """Return the true time of a clock that labels local time in `zone` as UTC."""
    if not _MIN_SET_TIME <= (time := time_us // MICROSECONDS_PER_SECOND) <= _MAX_TIME:
        return time_us
    local_time = datetime.fromtimestamp(time, UTC).replace(tzinfo=zone)
    # An hour repeats when daylight saving time ends.
    candidates = (int(local_time.replace(fold=fold).timestamp()) for fold in (0, 1))
    true_time = min(
        candidates, key=lambda candidate: (candidate > now + MAX_CLOCK_SKEW, abs(candidate - now))
    )
    return time_us + (true_time - time) * MICROSECONDS_PER_SECOND


def _format_error(error: float) -> str:
    size = abs(error)
    if size >= 2 * DAY:
        amount = f"{size / DAY:,.0f} days"
    else:
        amount = f"{round(size / HOUR, 1):g} h" if size >= 55 * MINUTE else f"{size / MINUTE:.0f} min"
    return f"{amount} {'ahead' if error > 0 else 'behind'}"
