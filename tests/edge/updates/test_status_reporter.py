import json
import time
from types import SimpleNamespace

import pytest

from hazecast_edge.config.site import Config
from hazecast_edge.data.times import DAY
from hazecast_edge.inference.model_file import Model
from hazecast_edge.storage.state import open_writer
from hazecast_edge.updates.keyring import Keyring
from hazecast_edge.updates.status_reporter import RateLimiter, StatusReporter
from hazecast_edge.updates.update_manager import UpdateManager
from tests.support.models import build_tiny_model


@pytest.fixture
def device(tmp_path):
    """Yield a fake host that has published its first status, and records each payload."""
    with open_writer(tmp_path) as state:
        device = SimpleNamespace(config=Config(), device_name="roof", model=Model(build_tiny_model()))
        device.sensors, device.payloads, device.now = state.sensors, [], 0
        device.publish = lambda _topic, payload, **_: device.payloads.append(payload) or True
        device.reporter = StatusReporter(
            device,
            state.values,
            state.sensors,
            state.outbox,
            UpdateManager(),
            Keyring("hazecast", []),
            lambda: device.now,
        )
        device.reporter.publish_status()
        yield device


def simulate_day(device, on_minute=lambda: None):
    for device.now in range(60, DAY + 1, 60):
        on_minute()
        device.reporter.publish_if_due()


def test_an_idle_device_reports_hourly(device):
    simulate_day(device)
    assert len(device.payloads) == 25
    assert sum(map(len, device.payloads)) < 10_000


def test_constant_changes_cause_a_bounded_number_of_small_messages(device):
    sensors = device.sensors

    def change_sensor_health():
        if len(sensors.ids) < 300:
            sensors.set_last_seen([(int(time.time()) - DAY, sensors.register_name(f"sensor-{device.now}"))])
        sensors.set_last_seen([(int(time.time()) - DAY * (device.now // 60 % 7 > 2), 0)])

    simulate_day(device, change_sensor_health)
    assert 25 < len(device.payloads) <= 1 + RateLimiter.BURST + DAY // RateLimiter.INTERVAL
    report = json.loads(device.payloads[-1])
    assert (report["sensors"], len(report["broken_sensors"])) == (300, 10)
    assert report["broken"] >= 299
    assert max(map(len, device.payloads)) < 700
