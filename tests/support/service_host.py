"""A fake `ServiceHost` that runs the publishing services on a real state database, with a fake clock."""

import json
import queue
from datetime import UTC
from types import SimpleNamespace

import msgspec

from hazecast_edge.alerts.alert_service import AlertService
from hazecast_edge.aqi.monitor import ConditionsMonitor
from hazecast_edge.config.site import Config
from hazecast_edge.data.forecasts import ForecastSet
from hazecast_edge.data.times import HOUR, MINUTE
from hazecast_edge.quality.health import Health
from hazecast_edge.sinks.home_assistant import HomeAssistantSink
from hazecast_edge.sinks.mqtt_sink import MqttSink
from tests.support.clocks import FakeClock
from tests.support.forecasts import ORIGIN, make_forecast_batch


class FakeServiceHost:
    zone, device_name = UTC, "pi"

    def __init__(self, state):
        self.state, self.clock, self.closed_hour = state, FakeClock(ORIGIN), ORIGIN - HOUR
        self.is_connected = True
        self.is_acknowledging = True  # whether the broker acknowledges what is published
        self.published, self.alarms, self.callbacks = [], {}, queue.Queue()
        self.call_soon, self.set_alarm = self.callbacks.put, self.alarms.__setitem__

    def start_services(self, **settings):
        """Start the services as after a crash, which discards everything uncommitted."""
        state = self.state
        state.db.rollback()
        self.config = msgspec.convert(settings, Config)
        self.monitor = ConditionsMonitor(self.config, self.clock)
        self.monitor.restore(state)
        self.services = [
            MqttSink(self, state.values, state.sensors, state.hours, state.forecasts, state.outlooks),
            HomeAssistantSink(self, state.values),
            AlertService(self, state.values, state.counters, state.sensors, state.hours),
        ]
        self.notify_services("on_connect")
        return self

    def request_commit(self, callback=None):
        self.state.commit()
        if callback:
            callback()

    def get_closing_hour(self):
        return None

    def publish(self, topic, payload, retain=False, qos=0):
        if not self.is_connected:
            return None
        self.published.append((topic, payload and json.loads(payload), retain))
        return SimpleNamespace(rc=0, is_published=lambda acknowledged=self.is_acknowledging: acknowledged)

    def notify_services(self, hook, *arguments):
        for service in self.services:
            getattr(service, hook)(*arguments)

    def notify_forecast(self, batch):
        self.notify_services("on_forecasts", ForecastSet.from_batches([batch]))

    def close_hour(self, **medians):
        """Close an hour in which the sensors of `medians` report and all others are silent."""
        self.closed_hour += HOUR
        self.clock.advance(HOUR)
        sensors, batch = self.state.sensors, make_forecast_batch(medians, origin=self.closed_hour)
        sensors.set_last_seen([(int(self.clock.now), sensors.register_name(name)) for name in medians])
        health = [Health.OK if name in medians else Health.STALE for name in sensors.list_names()]
        sensors.set_health((value, sensor_id) for sensor_id, value in enumerate(health))
        self.state.forecasts.add_batch(batch, "")
        self.notify_services("on_forecasts_stored", ForecastSet.from_batches([batch]))
        self.state.values.closed_hour = self.closed_hour
        self.notify_services("on_hour_stored", self.closed_hour)
        self.state.commit()
        self.notify_services("on_hour_closed", self.closed_hour)
        self.notify_forecast(batch)

    def send_readings(self, values, sensor="roof", interval_minutes=5, quantity="pm25"):
        """Store each of `values` as a reading, and then wait for `interval_minutes`."""
        for value in values:
            time, reading = int(self.clock.now), value if isinstance(value, dict) else {quantity: value}
            sensor_id = self.state.sensors.register_name(sensor)
            self.state.readings.add_reading(time * 1_000_000, sensor_id, reading)
            self.state.sensors.set_last_seen([(time, sensor_id)])
            self.state.commit()
            self.monitor.add_reading(sensor, time, reading)
            self.advance_minutes(interval_minutes)

    def advance_minutes(self, minutes):
        for _ in range(minutes):
            self.clock.advance(MINUTE)
            self.notify_services("on_tick")

    def run_webhook_attempt(self):
        self.advance_minutes(1)
        self.callbacks.get(timeout=30)()

    def list_payloads(self, topic_prefix):
        return [payload for topic, payload, _ in self.published if topic.startswith(topic_prefix)]
