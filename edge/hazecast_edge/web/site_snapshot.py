"""A read-only view of the site for one request: the committed state, provisional forecasts and readings."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from functools import cached_property
from itertools import chain

from hazecast_edge.aqi.advice import Advice, decide_advice, is_faulty, select_fresh_levels
from hazecast_edge.aqi.monitor import ConditionsMonitor
from hazecast_edge.aqi.overall_index import SubIndicesBySensor
from hazecast_edge.aqi.standards import STANDARDS
from hazecast_edge.aqi.summary import ForecastDigest
from hazecast_edge.aqi.ventilation import read_regional_ozone
from hazecast_edge.config.site import Config
from hazecast_edge.data.drivers import DriverReport
from hazecast_edge.data.forecasts import ForecastSet
from hazecast_edge.data.times import HOUR
from hazecast_edge.quality.health import Health
from hazecast_edge.sinks.mqtt_messages import FORECAST_LIFETIME, get_expiry_time, get_lifetime_extension
from hazecast_edge.sinks.published_forecasts import ForecastPresenter
from hazecast_edge.storage.driver_cache import load_cache_entry
from hazecast_edge.storage.sensor_table import SensorRow
from hazecast_edge.storage.state import State
from hazecast_edge.storage.status import get_current_health


@dataclass
class LiveState:
    """In-memory state that the agent's thread writes and the server's threads read."""

    config: Config
    zone: tzinfo
    monitor: ConditionsMonitor
    last_tick_at: float  # monotonic
    provisional: dict[str, ForecastSet] = field(default_factory=dict)  # each sensor's newest


class SiteSnapshot:
    def __init__(self, state: State, live_state: LiveState, now: float) -> None:
        self.state, self.config, self.zone, self.now = state, live_state.config, live_state.zone, now
        self.monitor, self.closed_hour = live_state.monitor, state.values.closed_hour
        self.standard = STANDARDS[self.config.answers.standard]
        self._local_now = datetime.fromtimestamp(now, self.zone)
        self._is_disconnected = any(subject.startswith("broker ") for subject in state.values.alarms)
        provisional = live_state.provisional.copy()  # the agent's thread may modify it during the iteration
        self._provisional = {
            name: forecasts for name, forecasts in provisional.items() if forecasts.origin != self.closed_hour
        }

    @cached_property
    def sensors(self) -> dict[str, SensorRow]:
        """The sensors that have sent a pollutant, by name.

        A sensor with a fresh reading counts as reporting, even if its row is stale or uncommitted.
        """
        rows = {row.name: row for row in self.state.sensors.list_rows()}
        for name in self.monitor.list_sensors():
            row = rows.get(name) or SensorRow(name, None, Health.OK, None)
            if get_current_health(row, self.now) is Health.STALE:
                levels = select_fresh_levels(conditions := self.monitor.get_conditions(name), self.now)
                if "pm25" in levels or (levels and (row.last_seen is None or "pm25" not in conditions)):
                    health = Health.OK if row.health == Health.STALE else row.health
                    last_seen = min(max(level.time for level in levels.values()), int(self.now))
                    rows[name] = row._replace(last_seen=max(row.last_seen or 0, last_seen), health=health)
        return {name: row for name, row in rows.items() if row.last_seen is not None}

    def get_health(self, sensor: str) -> Health:
        return get_current_health(self.sensors[sensor], self.now)

    def decide_advice(self, sensor: str, forecast: ForecastDigest | None = None) -> Advice:
        conditions, health = self.monitor.get_conditions(sensor), self.get_health(sensor)
        return decide_advice(
            sensor, conditions, health, forecast, self._local_now, self.config, self._is_disconnected
        )

    def create_presenter(self, other_indices: SubIndicesBySensor) -> ForecastPresenter:
        return ForecastPresenter(
            self.config,
            self._local_now,
            self.monitor.get_conditions,
            lambda sensor: self.sensors[sensor].cadence,
            other_indices,
            load_cache_entry(self.state.values, DriverReport),
            read_regional_ozone(self.state.outlooks, int(self.now)),
        )

    def iter_newest_forecasts(self, sensors: Iterable[str]) -> Iterator[ForecastSet]:
        """Yield sets with the forecasts that `get_newest_forecast` would return for `sensors`."""
        remaining = {name for name in sensors if self._may_show_forecast(name)}
        for name in [name for name in remaining if get_lifetime_extension(self.sensors[name].cadence)]:
            remaining.remove(name)
            if newest := self.get_newest_forecast(name):
                yield newest
        provisional = {id(forecasts): forecasts for forecasts in self._provisional.values()}.values()
        origins = range(self.closed_hour, self.closed_hour - FORECAST_LIFETIME, -HOUR)
        stored = chain.from_iterable(self.state.forecasts.iter_sets(origin, origin + 1) for origin in origins)
        for forecasts in chain(provisional, stored):
            names = {
                name
                for name in remaining.intersection(forecasts.sensors)
                if self._provisional.get(name, forecasts) is forecasts
            }
            remaining -= names
            pm25_batch = forecasts.batches.get("pm25")
            lacks_pm25 = names.difference(pm25_batch.sensors if pm25_batch else ())
            yield from filter(None, map(self.get_newest_forecast, lacks_pm25))
            if names != lacks_pm25:
                yield forecasts.select_sensors(names - lacks_pm25)
            if not remaining:
                return

    def get_newest_forecast(self, sensor: str) -> ForecastSet | None:
        """Return the sensor's forecasts, unless it is faulty or they expired in closed hours.

        As on MQTT, valid forecasts with PM2.5 take precedence over newer ones without it.
        """
        if not self._may_show_forecast(sensor):
            return None
        table, provisional = self.state.forecasts, self._provisional.get(sensor)
        newest = provisional.select_sensors([sensor]) if provisional else table.get_newest_set(sensor)
        if not newest or not (provisional or self._is_valid_origin(sensor, newest.origin)):
            return None
        if "pm25" not in newest.batches:
            if is_faulty(Health(self.sensors[sensor].health)):
                return None
            if (batch := table.get_newest(sensor)) and self._is_valid_origin(sensor, batch.origin):
                return table.get_set(sensor, batch.origin)
        return newest

    def _is_valid_origin(self, sensor: str, origin: int) -> bool:
        return origin <= self.closed_hour < get_expiry_time(origin, self.sensors[sensor].cadence) - HOUR

    def _may_show_forecast(self, sensor: str) -> bool:
        """Return False for a faulty sensor, until its open hour passes screening."""
        provisional = self._provisional.get(sensor)
        has_recovered = provisional is not None and provisional.origin > self.closed_hour
        return has_recovered or not is_faulty(Health(self.sensors[sensor].health))
