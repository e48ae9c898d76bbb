"""Publishes each sensor's advice, forecast and health as retained messages, and withdraws stale ones."""

from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from hazecast_edge.aqi.advice import decide_advice, is_faulty
from hazecast_edge.aqi.monitor import MonitorHost
from hazecast_edge.aqi.overall_index import SubIndicesBySensor, read_other_sub_indices
from hazecast_edge.aqi.standards import STANDARDS
from hazecast_edge.aqi.summary import ForecastDigest
from hazecast_edge.aqi.ventilation import read_regional_ozone
from hazecast_edge.data.drivers import DriverReport
from hazecast_edge.data.forecasts import ForecastSet
from hazecast_edge.data.times import HOUR, MINUTE
from hazecast_edge.net.topics import Topics
from hazecast_edge.quality.health import Health
from hazecast_edge.service import Service
from hazecast_edge.sinks.mqtt_messages import encode_health_message, encode_json, get_expiry_time
from hazecast_edge.sinks.published_forecasts import ForecastPresenter
from hazecast_edge.storage.driver_cache import load_cache_entry
from hazecast_edge.storage.forecast_table import ForecastTable
from hazecast_edge.storage.hour_table import HourTable
from hazecast_edge.storage.key_value_store import KeyValueStore
from hazecast_edge.storage.message_tables import OutlookTable
from hazecast_edge.storage.sensor_table import DORMANCY_TIMEOUT, SensorTable
from hazecast_edge.storage.status import get_current_health

_EXPIRY_CHECK_INTERVAL = 5 * MINUTE
_MIN_RETAINED_DURATION = 10 * MINUTE  # keeps a replay's forecasts visible, although they have expired
# Per tick, so that a change at every sensor of a large site does not block ingestion.
_MAX_ADVICE_UPDATES, _MAX_FORECAST_UPDATES = 500, 50


@dataclass(slots=True)
class _RetainedForecast:
    expiry_time: int
    published_at: float  # monotonic
    digest: ForecastDigest | None = None  # None if a previous run published it
    provisional_set: ForecastSet | None = None  # which holds it, since it is not stored
    has_warning: bool = False  # when it was published
    origin: int = 0


class MqttSink(Service):
    host: MonitorHost

    def __init__(
        self,
        host: MonitorHost,
        values: KeyValueStore,
        sensors: SensorTable,
        hours: HourTable,
        forecasts: ForecastTable,
        outlooks: OutlookTable,
    ) -> None:
        super().__init__(host)
        self._sensors, self._hours, self._forecasts, self._outlooks = sensors, hours, forecasts, outlooks
        self._topics = Topics(host.config.prefix)
        self._closed_hour = values.closed_hour
        self._values, self._drivers = values, load_cache_entry(values, DriverReport)
        started_at = host.clock.monotonic()
        # Upper bounds for the origins that a previous run left on the broker.
        self._retained: dict[str, _RetainedForecast] = {}
        for row in sensors.list_rows():
            if row.last_seen is not None:
                origin = min(row.last_seen, self._closed_hour or row.last_seen)
                self._retained[row.name] = _RetainedForecast(get_expiry_time(origin, row.cadence), started_at)
        self._published_health: dict[str, Health] = {}
        self._cadences: dict[str, float | None] = {}
        self._advice_expiry_times: dict[str, int] = {}  # of the advice that rests on a fresh reading
        self._other_indices: SubIndicesBySensor | None = None  # cached for the closed hour
        self._next_expiry_check_at = started_at + _EXPIRY_CHECK_INTERVAL
        self._last_expiry_check_time = 0.0  # by the wall clock

    def on_connect(self) -> None:
        self._published_health.clear()
        self.host.monitor.changed_sensors |= dict.fromkeys(self.host.monitor.list_sensors())
        self._publish_all_health()

    def on_hour_closed(self, hour: int) -> None:
        self._drivers = load_cache_entry(self._values, DriverReport)
        self._closed_hour, self._other_indices = hour, None
        for sensor, health in self._publish_all_health().items():
            retained = self._retained.get(sensor)
            if retained and (is_faulty(health) or (health.broken and retained.expiry_time <= hour + HOUR)):
                self._withdraw_forecast(sensor)

    def on_forecasts(self, forecasts: ForecastSet) -> None:
        pm25_batch = forecasts.batches.get("pm25")
        lacks_pm25 = {*forecasts.sensors}.difference(pm25_batch.sensors if pm25_batch else ())
        if withheld := {*filter(self._needs_pm25, lacks_pm25)}:
            forecasts = forecasts.select_sensors({*forecasts.sensors} - withheld)
        if forecasts.sensors:
            self._publish_forecasts(forecasts)
        for sensor in forecasts.sensors:
            # A provisional forecast shows that a stale sensor is reporting again.
            is_stale = (
                forecasts.provisional and self._published_health.get(sensor, Health.STALE) is Health.STALE
            )
            if is_stale and not (sensor in lacks_pm25 and "pm25" in self.host.monitor.get_conditions(sensor)):
                self._publish_health(sensor, Health.OK)
            self._publish_advice(sensor)

    def on_tick(self) -> None:
        if self.host.clock.monotonic() >= self._next_expiry_check_at:
            self._next_expiry_check_at = self.host.clock.monotonic() + _EXPIRY_CHECK_INTERVAL
            self._expire_messages()
        monitor, forecast_count = self.host.monitor, 0
        for sensor in [*islice(monitor.changed_sensors, _MAX_ADVICE_UPDATES)]:
            retained = self._retained.get(sensor)
            if retained and retained.digest and (retained.has_warning or monitor.has_warning(sensor)):
                if (forecast_count := forecast_count + 1) > _MAX_FORECAST_UPDATES:
                    break
                self._republish_forecast(sensor, retained)
            self._publish_advice(sensor)

    def _expire_messages(self) -> None:
        """Expire messages by the clock, because no hour closes while all sensors are silent."""
        wall_time, now = self.host.clock.wall(), self.host.clock.monotonic()
        # The previous check has handled the sensors that were dormant by then.
        seen_since = min(self._last_expiry_check_time, wall_time) - DORMANCY_TIMEOUT
        self._last_expiry_check_time = wall_time
        for row in self._sensors.list_rows(seen_since):
            self._cadences[row.name] = row.cadence
            if get_current_health(row._replace(health=Health.OK), wall_time) is Health.STALE:
                self._publish_health(row.name, Health.STALE)
        for sensor, retained in list(self._retained.items()):
            if wall_time >= retained.expiry_time and now - retained.published_at >= _MIN_RETAINED_DURATION:
                self._withdraw_forecast(sensor)
        for sensor, expiry_time in self._advice_expiry_times.items():
            if expiry_time - wall_time < 2 * _EXPIRY_CHECK_INTERVAL:  # renew it, or else say "unknown"
                self.host.monitor.changed_sensors[sensor] = None

    def _needs_pm25(self, sensor: str) -> bool:
        """Return whether a forecast without PM2.5 would hide a fault, or replace a valid one with PM2.5."""
        retained = self._retained.get(sensor)
        if (
            retained
            and retained.digest
            and "pm25" in retained.digest.pollutants
            and self.host.clock.wall() < retained.expiry_time
        ):
            return True
        return is_faulty(self._published_health.get(sensor, Health.OK))

    def _publish_forecasts(self, forecasts: ForecastSet) -> None:
        host, config = self.host, self.host.config
        if self._other_indices is None:
            standard = STANDARDS[config.answers.standard]
            self._other_indices = read_other_sub_indices(standard, self._hours, self._closed_hour)
        other_indices = self._other_indices if forecasts.origin - self._closed_hour <= HOUR else {}
        now = datetime.fromtimestamp(host.clock.wall(), host.zone)
        presenter = ForecastPresenter(
            config,
            now,
            host.monitor.get_conditions,
            self._cadences.get,
            other_indices,
            self._drivers,
            read_regional_ozone(self._outlooks, int(now.timestamp())),
        )
        published = presenter.present_forecasts(forecasts, config.answers.leads)
        for sensor, message, digest in zip(
            forecasts.sensors, published.messages, published.digests, strict=True
        ):
            if host.publish(self._topics.format_forecasts_topic(sensor), encode_json(message), retain=True):
                self._retained[sensor] = _RetainedForecast(
                    digest.expiry_time,
                    host.clock.monotonic(),
                    digest,
                    forecasts if forecasts.provisional else None,
                    host.monitor.has_warning(sensor),
                    forecasts.origin,
                )

    def _republish_forecast(self, sensor: str, retained: _RetainedForecast) -> None:
        if self.host.clock.wall() >= retained.expiry_time:
            return
        if forecasts := retained.provisional_set or self._forecasts.get_set(sensor, retained.origin):
            self._publish_forecasts(forecasts.select_sensors([sensor]))

    def _publish_advice(self, sensor: str) -> None:
        host, retained = self.host, self._retained.get(sensor)
        conditions, now = host.monitor.get_conditions(sensor), host.clock.wall()
        health, digest = self._published_health.get(sensor, Health.OK), retained.digest if retained else None
        advice = decide_advice(
            sensor, conditions, health, digest, datetime.fromtimestamp(now, host.zone), host.config
        )
        # While disconnected this is dropped: `on_connect` publishes every sensor's advice again.
        host.publish(self._topics.format_answers_topic(sensor), encode_json(advice), retain=True)
        host.monitor.changed_sensors.pop(sensor, None)
        if advice.expires:
            expiry_times = (level.expiry_time for level in conditions.values())
            self._advice_expiry_times[sensor] = min(time for time in expiry_times if time > now)
        else:
            self._advice_expiry_times.pop(sensor, None)

    def _publish_all_health(self) -> dict[str, Health]:
        """Publish each health that has changed, and return the health of all sensors."""
        wall_time, rows = self.host.clock.wall(), self._sensors.list_rows()
        self._cadences = {row.name: row.cadence for row in rows}
        health_by_sensor = {
            row.name: get_current_health(row, wall_time) for row in rows if row.last_seen is not None
        }
        for sensor, health in health_by_sensor.items():
            self._publish_health(sensor, health)
        return health_by_sensor

    def _publish_health(self, sensor: str, health: Health) -> None:
        if self._published_health.get(sensor) is not health:
            message = encode_health_message(sensor, health, int(self.host.clock.wall()), self.host.config)
            if self.host.publish(self._topics.format_health_topic(sensor), message, retain=True):
                self._published_health[sensor] = health
                self.host.monitor.changed_sensors[sensor] = None

    def _withdraw_forecast(self, sensor: str) -> None:
        if self.host.publish(self._topics.format_forecasts_topic(sensor), b"", retain=True):
            del self._retained[sensor]
            self.host.monitor.changed_sensors[sensor] = None
