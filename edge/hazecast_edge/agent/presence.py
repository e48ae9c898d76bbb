"""Detects another agent that shares this one's MQTT session, or that serves the same sensors."""

import secrets
from typing import Annotated

import msgspec

from hazecast_edge.common.text import format_names
from hazecast_edge.data.sensor_names import sanitize_text
from hazecast_edge.data.times import MINUTE
from hazecast_edge.net.topics import Topics
from hazecast_edge.service import MessageHandler, Service, ServiceHost
from hazecast_edge.storage.sensor_table import SensorTable

HEARTBEAT_INTERVAL = 30 * MINUTE

_SAMPLE_INTERVAL = 10  # seconds
_SAMPLE_SIZE = 5


class Heartbeat(msgspec.Struct):
    """The retained message on the presence topic, which all agents of a prefix share."""

    device: Annotated[str, msgspec.Meta(max_length=64)]
    instance: str  # random for each run
    sequence: int
    sensors: list[str]  # a sample of those that this run has heard


class PresenceService(Service):
    """Agents with one session disconnect each other, so each sees only the other's retained heartbeat."""

    def __init__(self, host: ServiceHost, sensors: SensorTable) -> None:
        super().__init__(host)
        self._sensors, self._topic = sensors, Topics(host.config.prefix).presence_topic
        self._heartbeat = Heartbeat(host.device_name, secrets.token_hex(6), 0, [])
        self._start_time = int(host.clock.wall())
        self._initial_payload: bytes | None = None  # possibly from a run that has ended
        self._next_sample_time = self._next_heartbeat_time = 0.0
        self._alarm_expiry_time: float | None = None

    def get_subscriptions(self) -> dict[str, MessageHandler]:
        return {self._topic: self._handle_heartbeat}

    def on_connect(self) -> None:
        self._publish_heartbeat()

    def on_tick(self) -> None:
        if (now := self.host.clock.monotonic()) < self._next_sample_time:
            return
        self._next_sample_time = now + _SAMPLE_INTERVAL
        sample = self._sensors.list_seen_since(self._start_time, _SAMPLE_SIZE)
        if sample != self._heartbeat.sensors or now >= self._next_heartbeat_time:
            self._heartbeat.sensors = sample
            self._publish_heartbeat()
        if self._alarm_expiry_time is not None and now >= self._alarm_expiry_time:
            self._alarm_expiry_time = None
            self.host.set_alarm("other agent", None)

    def _publish_heartbeat(self) -> None:
        self._heartbeat.sequence += 1
        self._next_heartbeat_time = self.host.clock.monotonic() + HEARTBEAT_INTERVAL
        self.host.publish(self._topic, msgspec.json.encode(self._heartbeat), retain=True)

    def _handle_heartbeat(self, _topic: str, payload: bytes) -> None:
        if not payload:  # the retained message was deleted
            return
        heartbeat = msgspec.json.decode(payload, type=Heartbeat)
        self._initial_payload = self._initial_payload or payload
        if payload == self._initial_payload or heartbeat.instance == self._heartbeat.instance:
            return
        if heartbeat.device == self.host.device_name:
            message = (
                f"Another agent is also named {heartbeat.device}. If its state is a copy of this one, as on "
                "a cloned card, they share one MQTT session and each gets only part of the readings. "
                "Give one of them an empty state directory and its own `name`."
            )
        elif shared := [name for name in heartbeat.sensors[:_SAMPLE_SIZE] if self._is_served(name)]:
            message = (
                f"Another agent, {sanitize_text(heartbeat.device)}, also serves {format_names(shared)} under "
                f"the prefix {self.host.config.prefix}, so alerts are sent twice. "
                "Stop one, or give it its own `prefix`."
            )
        else:  # the devices of a fleet share a prefix
            return
        self._alarm_expiry_time = self.host.clock.monotonic() + 1.5 * HEARTBEAT_INTERVAL
        self.host.set_alarm("other agent", message)
        self.host.request_commit()

    def _is_served(self, sensor_name: str) -> bool:
        """Return whether this run has received `sensor_name`, even if its arrival time is not saved yet."""
        if sensor_name not in self._sensors.ids:
            return False
        last_seen = self._sensors.get_last_seen(sensor_name)
        return last_seen is None or last_seen >= self._start_time - MINUTE
