"""Faults outside the agent, which it can only detect and name."""

from types import SimpleNamespace

import msgspec
import pytest

from hazecast_edge.agent.presence import HEARTBEAT_INTERVAL, PresenceService
from hazecast_edge.config.site import Config
from hazecast_edge.data.times import HOUR, MINUTE, format_time
from hazecast_edge.ingest import ingestor
from hazecast_edge.quality.unmatched_sections import find_unmatched_sections
from hazecast_edge.storage.state import open_writer
from tests.support.clocks import NOON, FakeClock
from tests.support.simulated_site import Message, SimulatedSite, stream_readings


@pytest.mark.parametrize(("queue_length", "has_alarm"), [(100, True), (240, False), (0, False)])
def test_a_truncated_backlog_is_reported(tmp_path, queue_length, has_alarm):
    """An empty backlog is a power cut of the whole site, in which no broker dropped anything."""
    site = SimulatedSite(tmp_path)
    messages = stream_readings("roof", (0, 5), MINUTE)
    site.send(messages[: 5 + queue_length], messages[245:])
    site.run_until(5.5 / 60).wait_until(245.5 / 60)
    alarm = site.run_until(4.2).get_status()["alarms"].get("lost readings", "")
    assert bool(alarm) == has_alarm
    if has_alarm:
        assert f"from {format_time(NOON + 106 * MINUTE)} to {format_time(NOON + 246 * MINUTE)}" in alarm
        assert "max_queued_messages" in alarm
        site.queue.clear()
        assert "lost readings" in site.run_until(4.3).get_status()["alarms"]
        site.wait_until(29)
        assert "lost readings" not in site.run_until(29.1).get_status()["alarms"]


def test_dormant_names_do_not_count_towards_the_sensor_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(ingestor, "MAX_SENSORS", 3)
    site = SimulatedSite(tmp_path)
    site.send([Message(NOON + 1, f"boot-{index}", None, {"pm25": 5}) for index in range(4)])
    assert "such as boot-3" in site.run_until(0.1).get_status()["alarms"]["sensor limit"]
    site.wait_until(200)
    site.send(stream_readings("garden", (200, 202)))
    assert site.run_until(202).list_origins("garden") == [200, 201]
    assert site.read_hours("boot-0") == {0: 5}
    assert site.get_status()["alarms"] == {}


def test_a_misspelt_section_is_reported(tmp_path):
    site = SimulatedSite(tmp_path, sensors={"kitchn": {"indoor": True}, "attic": {"indoor": True}})
    site.send(stream_readings("kitchen", (0, 1)))
    assert site.run_until(0.1).get_status()["alarms"] == {
        "configuration": "[sensors.kitchn] matches no sensor that has reported, so it has no effect. "
        "Did you mean kitchen?"
    }


def test_similar_names_ignore_case_and_include_device_ids():
    sensors = {"ROOF": {}, "school": {"devices": ["purpleair-2c4"]}, "yard1": {}, "yard2": {}}
    config = msgspec.convert({"sensors": sensors}, Config)
    assert find_unmatched_sections(config, ["roof", "PurpleAir-2c3", "yard1"]) == {
        "ROOF": "roof",
        "school": "PurpleAir-2c3",
        "yard2": None,
    }


class PresenceBus:
    """Connects `PresenceService`s through one retained topic."""

    def __init__(self, state):
        self.state, self.clock, self.handlers, self.retained = state, FakeClock(), [], None

    def start_service(self, device_name):
        alarms = {}
        host = SimpleNamespace(
            config=Config(),
            device_name=device_name,
            clock=self.clock,
            publish=self.publish,
            set_alarm=alarms.__setitem__,
            request_commit=lambda: None,
        )
        self.connect(service := PresenceService(host, self.state.sensors))
        return service, alarms

    def connect(self, service):
        ((topic, handler),) = service.get_subscriptions().items()
        self.handlers.append(handler)
        if self.retained:
            handler(topic, self.retained)
        service.on_connect()

    def publish(self, topic, payload, retain):
        self.retained = payload if retain else self.retained
        for handler in self.handlers:
            handler(topic, payload)


@pytest.fixture
def bus(tmp_path):
    with open_writer(tmp_path) as state:
        yield PresenceBus(state)


def test_a_cloned_state_is_reported_by_both_agents_but_a_restart_is_not(bus):
    first, first_alarms = bus.start_service("pi")
    bus.handlers.clear()  # the broker disconnects the session's previous client
    second, second_alarms = bus.start_service("pi")
    assert second_alarms == {}
    for service in (first, second):
        bus.handlers.clear()
        bus.connect(service)
    assert "cloned card" in first_alarms["other agent"]
    assert first_alarms == second_alarms


def test_agents_with_one_prefix_are_reported_only_if_they_share_a_sensor(bus):
    (first, first_alarms), (second, _) = bus.start_service("pi"), bus.start_service("spare")
    second.on_tick()
    assert first_alarms == {}
    bus.state.sensors.set_last_seen([(NOON, bus.state.sensors.register_name("roof"))])
    bus.clock.advance(MINUTE)
    second.on_tick()
    assert "Another agent, spare, also serves roof" in first_alarms["other agent"]
    bus.clock.advance(HEARTBEAT_INTERVAL + HOUR)
    first.on_tick()
    assert first_alarms == {"other agent": None}
