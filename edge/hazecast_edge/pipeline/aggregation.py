"""Aggregates readings into hourly means, and decides when each hour closes."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from hazecast_edge.common.steps import Steps, run_steps
from hazecast_edge.config.site import Config
from hazecast_edge.data.clock import Clock
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.times import (
    DAY,
    HOUR,
    MICROSECONDS_PER_SECOND,
    MIN_VALID_TIME,
    get_grid_offset,
    round_down_to_hour,
)
from hazecast_edge.pipeline.late_readings import LateReadings
from hazecast_edge.pipeline.site_time import MAX_CLOCK_SKEW, SiteTime
from hazecast_edge.pipeline.slow_sensors import keep_health_until_overdue
from hazecast_edge.quality.screening import LOOKBACK_HOURS, ScreenedHours, screen_in_steps
from hazecast_edge.storage.hour_table import merge_tables
from hazecast_edge.storage.retention import delete_readings
from hazecast_edge.storage.state import State

_FAR_FUTURE = 5 * MIN_VALID_TIME  # later than any accepted reading


class ClosingHour(NamedTuple):
    means: HourlyTable  # raw
    screened: ScreenedHours


class HourlyAggregator:
    """Stores readings, and turns them into the site's raw and screened hours."""

    def __init__(self, state: State, config: Config, clock: Clock) -> None:
        self._state, self._config, self._clock = state, config, clock
        self.grid_offset = get_grid_offset(state.values.utc_offset or 0)
        self.late_readings = LateReadings(state, config)
        self.closing_hour: int | None = None  # closed in the watermark, but not stored yet
        self._late_sensor_ids: set[int] = set()  # whose newest reading was late, since the last close
        self._newest_late_hours: dict[int, int] = {}  # by sensor id
        self.pending_late_hours: dict[int, int] = {}  # by sensor id: its newest hour, which arrived late
        self.site_time = SiteTime(clock)
        self._read_pruned_hour = lru_cache(4)(lambda hour: state.hours.read_range("raw", hour, hour + HOUR))
        self.rebuild_watermark()

    def rebuild_watermark(self) -> None:
        """Rebuild the watermark from the database, at startup and whenever the site's time jumps."""
        values, readings = self._state.values, self._state.readings
        initial_hour = round_down_to_hour(MIN_VALID_TIME, self.grid_offset) - HOUR
        current_hour = round_down_to_hour(int(self.site_time.get_time()), self.grid_offset)
        if not self.site_time.is_settled:
            current_hour = _FAR_FUTURE
        closed_hour = values.closed_hour or initial_hour
        if closed_hour > current_hour:  # it was closed while the clock was ahead
            closed_hour = current_hour - HOUR
            values.readings_start = min(values.readings_start, closed_hour - DAY)
        if imported_hours := self._state.hours.list_hours(closed_hour + HOUR, current_hour):
            for sensor_id, hour in readings.iter_sensor_hours(closed_hour + HOUR, imported_hours[-1] + HOUR):
                self.late_readings.pending_ids[hour].add(sensor_id)
            closed_hour = imported_hours[-1]
        if closed_hour > initial_hour:
            values.closed_hour = closed_hour
        self._readings_start = values.readings_start
        self._newest_late_hours.clear()
        self._last_recorded_hours: dict[int, int] = {}  # by sensor id
        self.watermark = HourWatermark(closed_hour, self._config.grace, self._clock.monotonic)
        for sensor_id, hour in readings.iter_sensor_hours(closed_hour, current_hour + 2 * HOUR):
            self.watermark.record_reading(sensor_id, hour)

    def add_reading(self, time_us: int, sensor_id: int, values: dict[str, float]) -> bool:
        """Store a reading taken at `time_us`, in microseconds. Return False if it is a duplicate."""
        hour = round_down_to_hour(time_us // MICROSECONDS_PER_SECOND, self.grid_offset)
        if hour < self._readings_start and not (values := self._drop_final_values(hour, sensor_id, values)):
            return False
        if not self._state.readings.add_reading(time_us, sensor_id, values):
            return False
        if hour <= self.watermark.closed_hour:
            self.late_readings.pending_ids[hour].add(sensor_id)
            self._state.counters.increment("readings_late")
            if hour > self._newest_late_hours.get(sensor_id, 0):
                self._record_late_hour(sensor_id, hour)
        elif self._last_recorded_hours.get(sensor_id) != hour:
            self._last_recorded_hours[sensor_id] = hour
            self.watermark.record_reading(sensor_id, hour)
        return True

    def shift_readings(self, sensor_id: int, start: float, error: float) -> None:
        """Correct the readings from `start` on, which were dated by a clock `error` seconds ahead."""
        end = self.site_time.get_time() + error + MAX_CLOCK_SKEW
        start = max(start, self.watermark.closed_hour + HOUR)
        start_us, end_us, error_us = (int(time * MICROSECONDS_PER_SECOND) for time in (start, end, error))
        for time_us, values in self._state.readings.pop_readings(sensor_id, start_us - 1, end_us).items():
            self.add_reading(time_us - error_us, sensor_id, values)

    def get_due_hour(self, connected_at: float | None, last_arrival: float) -> int | None:
        """Return the oldest open hour if it is complete, or else None. The arguments are monotonic times."""
        now = self.site_time.get_time()
        if not self._clock.unsynchronized_reason:
            return self.watermark.get_due_hour(now, connected_at, last_arrival)
        # The wall clock may be ahead, so silence alone ends no hour.
        hour = self.watermark.get_due_hour(now, connected_at, math.inf)
        return hour if hour is not None and hour + HOUR <= now + MAX_CLOCK_SKEW else None

    def begin_close(self, hour: int) -> None:
        """Advance the watermark to the due `hour`. In the state, it is open until `store_hour`."""
        self.watermark.close_hour(hour)
        self.closing_hour = hour

    def screen_closing_hour(self, hour: int) -> Steps[ClosingHour]:
        late_ids, self._late_sensor_ids = self._late_sensor_ids, set()
        means = yield from self._state.readings.compute_means(hour)
        raw = self._read_lookback(hour, [means])
        yield
        screened = yield from screen_in_steps(raw, self._config, last_hours=1)
        keep_health_until_overdue(self._state, raw, screened, self._clock.wall(), late_ids)
        return ClosingHour(means, screened)

    def store_hour(self, closing: ClosingHour) -> None:
        state, (table, health) = self._state, closing.screened
        state.hours.merge_raw(closing.means, overwrite=True)
        state.hours.save_screened(table)
        state.sensors.set_health((value, sensor_id) for sensor_id, value in enumerate(health[:, -1].tolist()))
        state.values.closed_hour, self.closing_hour = table.start, None

    def on_pruned(self) -> None:
        """Reload the retention boundary after old readings have been deleted."""
        self._readings_start = self._state.values.readings_start
        self._read_pruned_hour.cache_clear()

    def screen_open_hours(self, hour: int, undated: list[tuple[int, dict[str, float]]]) -> Steps[HourlyTable]:
        """Return the open `hour` and the one before it, screened as they stand, without storing them.

        `undated` holds further (sensor id, values) pairs to include in `hour`.
        """
        means = []
        if hour - HOUR > self.watermark.closed_hour:
            means.append((yield from self._state.readings.compute_means(hour - HOUR)))
        means.append((yield from self._state.readings.compute_means(hour, undated)))
        raw = self._read_lookback(hour - HOUR, means)
        yield
        return (yield from screen_in_steps(raw, self._config, last_hours=2)).table

    def _read_lookback(self, first_hour: int, means: list[HourlyTable]) -> HourlyTable:
        """Return the raw hours that screening needs for those from `first_hour` on, ending with `means`."""
        start = first_hour - LOOKBACK_HOURS * HOUR
        return merge_tables(self._state.hours.read_range("raw", start, means[-1].end), means)

    def _record_late_hour(self, sensor_id: int, hour: int) -> None:
        self._newest_late_hours[sensor_id] = hour
        if hour >= min(self.watermark.latest_hours.get(sensor_id, 0), self.watermark.closed_hour):
            self.pending_late_hours[sensor_id] = hour
            self._late_sensor_ids.add(sensor_id)

    def _drop_final_values(self, hour: int, sensor_id: int, values: dict[str, float]) -> dict[str, float]:
        """Keep only the `values` that fill a gap: a mean whose readings were pruned cannot be recomputed."""
        if self._state.values.is_deleting_readings:  # the rest of a partly deleted hour gives a wrong mean
            run_steps(delete_readings(self._state, self._readings_start))
        table, readings = self._read_pruned_hour(hour), self._state.readings
        return {
            quantity: value
            for quantity, value in values.items()
            if sensor_id >= len(table.sensors)
            or math.isnan(table.get_column(quantity)[sensor_id, 0])
            or readings.has_reading(hour, sensor_id, quantity)
        }


class HourWatermark:
    """Decides when an hour is complete. Hours close in order, for the whole site at once.

    Only an hour that holds a reading is open. It closes when every sensor that reported in it or in the hour
    before has reported a later one, or after `grace_seconds` of monotonic time connected to the broker.
    """

    def __init__(self, closed_hour: int, grace_seconds: float, monotonic: Callable[[], float]) -> None:
        self.closed_hour = closed_hour  # the newest one
        self.latest_hours: dict[int, int] = {}  # each sensor's newest hour, by id
        self._grace_seconds, self._monotonic = grace_seconds, monotonic
        self._sensor_ids_by_hour: dict[int, set[int]] = {}  # for the open hours and `closed_hour`
        self._open_times: dict[int, float] = {}  # when each open hour's first reading arrived
        self._oldest_open_hour: int | None = None
        self._awaited_ids: set[int] = set()  # the sensors that keep the oldest open hour open
        self._superseded_time = math.inf  # when the first reading of any later hour arrived

    def record_reading(self, sensor_id: int, hour: int) -> None:
        """Record a reading in `hour`, which must not precede `closed_hour`."""
        self._sensor_ids_by_hour.setdefault(hour, set()).add(sensor_id)
        self.latest_hours[sensor_id] = latest_hour = max(hour, self.latest_hours.get(sensor_id, hour))
        if hour > self.closed_hour and hour not in self._open_times:
            self._open_times[hour] = self._monotonic()
            if self._oldest_open_hour is None or hour < self._oldest_open_hour:
                self._select_oldest_hour()
            else:
                self._superseded_time = min(self._superseded_time, self._open_times[hour])
        if self._oldest_open_hour is not None:
            if latest_hour > self._oldest_open_hour:
                self._awaited_ids.discard(sensor_id)
            elif hour >= self._oldest_open_hour - HOUR:
                self._awaited_ids.add(sensor_id)

    def get_due_hour(self, now: float, connected_at: float | None, last_arrival: float) -> int | None:
        """Return the oldest open hour if it is complete, or else None.

        `now` is the site's time. `connected_at` (None while disconnected) and `last_arrival` are monotonic.
        """
        hour = self._oldest_open_hour
        if hour is None or not self._awaited_ids:
            return hour
        # One sensor with a fast clock must not close the hour early for the others.
        if connected_at is None or now < hour + HOUR:
            return None
        grace_start = min(self._superseded_time, last_arrival)
        return hour if self._monotonic() - max(grace_start, connected_at) >= self._grace_seconds else None

    def is_ahead_of(self, now: float) -> bool:
        """Return whether an hour is far after `now`, as after a clock step that was reverted during a job."""
        return max(self._open_times, default=self.closed_hour) > now + 2 * HOUR

    def close_hour(self, hour: int) -> None:
        """Advance the watermark to the open `hour`."""
        self._sensor_ids_by_hour.pop(self.closed_hour, None)
        del self._open_times[hour]
        self.closed_hour = hour
        self._select_oldest_hour()

    def _select_oldest_hour(self) -> None:
        self._oldest_open_hour = oldest = min(self._open_times, default=None)
        if oldest is not None:
            active_ids = self._sensor_ids_by_hour[oldest] | self._sensor_ids_by_hour.get(oldest - HOUR, set())
            self._awaited_ids = {
                sensor_id for sensor_id in active_ids if self.latest_hours[sensor_id] <= oldest
            }
            self._superseded_time = min(
                (open_time for hour, open_time in self._open_times.items() if hour > oldest), default=math.inf
            )
