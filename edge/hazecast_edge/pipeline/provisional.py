"""Schedules forecasts from the open hour: at a sensor's first reading, then at most every five minutes."""

import math

import numpy as np

from hazecast_edge.common.steps import Steps
from hazecast_edge.data.arrays import Ints
from hazecast_edge.data.clock import Clock
from hazecast_edge.data.forecasts import TARGETS
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.data.times import HOUR, MINUTE, round_down_to_hour
from hazecast_edge.pipeline.aggregation import HourlyAggregator
from hazecast_edge.pipeline.forecast_engine import ForecastEngine, ForecastHandler
from hazecast_edge.storage.state import State

MIN_INTERVAL = 5 * MINUTE  # between one sensor's provisional forecasts
MAX_DUTY_CYCLE = 0.03  # each round reads the whole site's hour, however few sensors are due


class ProvisionalScheduler:
    """Tracks which sensors need a provisional forecast, and limits how often they get one."""

    def __init__(self, state: State, clock: Clock, aggregator: HourlyAggregator) -> None:
        self._state, self._clock, self._aggregator = state, clock, aggregator
        self._requested_ids: set[int] = set()
        self._deferred_ids: set[int] = set()  # requested again within MIN_INTERVAL
        self._last_forecast_times: dict[int, float] = {}  # monotonic, by sensor id
        self._next_retry_time = self._next_round_time = 0.0
        self.request_open_hours()

    def request_forecast(self, sensor_id: int) -> None:
        """Note that a sensor has a pollutant reading newer than its provisional forecast."""
        self._requested_ids.add(sensor_id)

    def request_open_hours(self) -> None:
        """Request a forecast for each sensor with a reading in an open hour, since a close replaces it."""
        watermark = self._aggregator.watermark
        self._requested_ids.update(
            sensor_id for sensor_id, hour in watermark.latest_hours.items() if hour > watermark.closed_hour
        )

    def request_again(self) -> None:
        """Request the open hours' forecasts without the usual delay, since the last were never published."""
        self._last_forecast_times.clear()
        self._next_round_time = 0.0
        self.request_open_hours()

    def forecast_due_sensors(self, engine: ForecastEngine, on_forecasts: ForecastHandler) -> Steps[None]:
        """Pass the provisional forecasts that are due now to `on_forecasts`."""
        now = self._clock.monotonic()
        if now >= self._next_retry_time:
            self._requested_ids |= self._deferred_ids
            self._deferred_ids, self._next_retry_time = set(), now + MINUTE
        if now < self._next_round_time:
            return
        due_ids = {
            sensor_id
            for sensor_id in self._requested_ids
            if now - self._last_forecast_times.get(sensor_id, -math.inf) >= MIN_INTERVAL
        }
        self._deferred_ids |= self._requested_ids
        self._deferred_ids -= due_ids
        self._requested_ids.clear()
        if due_ids:
            self._last_forecast_times |= dict.fromkeys(due_ids, now)
            yield from self._forecast_sensors(engine, due_ids, on_forecasts)
            self._next_round_time = now + (self._clock.monotonic() - now) / MAX_DUTY_CYCLE

    def _forecast_sensors(
        self, engine: ForecastEngine, sensor_ids: set[int], on_forecasts: ForecastHandler
    ) -> Steps[None]:
        watermark, ids = self._aggregator.watermark, self._state.sensors.ids
        closed_hour = watermark.closed_hour
        # Readings that await a reliable clock count as part of the current hour.
        undated = [
            (ids[row.reading.device], row.reading.values) for row in self._state.readings.iter_pending()
        ]
        site_time = self._aggregator.site_time.get_time()
        clock_hour = round_down_to_hour(int(site_time), self._aggregator.grid_offset)
        current_hour = max(clock_hour, closed_hour + HOUR)
        latest_hours = watermark.latest_hours | {sensor_id: current_hour for sensor_id, _ in undated}
        origins = {latest_hours.get(sensor_id, closed_hour) for sensor_id in sensor_ids}
        open_origins = sorted(origin for origin in origins if closed_hour < origin <= current_hour + HOUR)
        for origin in open_origins[-3:]:
            extra_readings = undated if origin == current_hour else []
            open_hours = yield from self._aggregator.screen_open_hours(origin, extra_readings)
            rows = sorted(sensor_id for sensor_id in sensor_ids if latest_hours.get(sensor_id) == origin)
            ready_ids = self._drop_sensors_awaiting_pm25(open_hours, np.array(rows))
            _fill_open_hour(open_hours)
            yield from engine.forecast_open_hour(open_hours, ready_ids, on_forecasts)

    def _drop_sensors_awaiting_pm25(self, open_hours: HourlyTable, sensor_ids: Ints) -> Ints:
        """Return `sensor_ids` without those whose PM2.5 has yet to follow another pollutant into the hour.

        A forecast without PM2.5 would replace one that has it. Their next reading is served without delay.
        """
        previous, current = np.isnan(open_hours.get_column("pm25")[sensor_ids]).T
        is_awaiting = current & ~previous
        targets = [name for name in open_hours.quantities if name in TARGETS]
        has_target = ~np.isnan(open_hours.select_quantities(targets).values[sensor_ids, -1]).all(axis=1)
        for sensor_id in sensor_ids[is_awaiting & has_target].tolist():
            self._last_forecast_times.pop(sensor_id, None)
        return sensor_ids.compress(~is_awaiting)


def _fill_open_hour(open_hours: HourlyTable) -> None:
    """Repeat, in place, the previous hour's value of each pollutant but PM2.5 that the open hour lacks.

    Pollutants can arrive in separate messages, and none may drop out of the forecast meanwhile.
    """
    for column, quantity in enumerate(open_hours.quantities):
        if quantity in TARGETS and quantity != "pm25":
            previous, current = open_hours.values[:, :, column].T
            np.copyto(current, previous, where=np.isnan(current))
