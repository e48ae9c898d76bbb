"""The whole system under deploy/mosquitto/secure.conf and its access list."""

import json
import time

import pytest

from hazecast_edge.config.connections import BrokerConfig
from hazecast_edge.data.times import HOUR
from hazecast_edge.net.mqtt_client import BlockingMqttClient, BrokerError
from tests.support.agents import send_reading
from tests.support.certificates import create_certificate, write_password_file
from tests.support.commands import hazecast
from tests.support.devices import Device
from tests.support.models import build_tiny_model
from tests.support.releases import Operator
from tests.support.servers import ROOT, Mosquitto

USERS = ("operator", "roof", "garden", "homeassistant")
PASSWORD = "only for this test"


class SecureBroker(Mosquitto):
    def __init__(self, directory):
        self.ca_file, _ = create_certificate(directory)
        write_password_file(directory / "passwords", **dict.fromkeys(USERS, PASSWORD))
        (directory / "secure.acl").write_text((ROOT / "deploy/mosquitto/secure.acl").read_text())
        shipped_config = (ROOT / "deploy/mosquitto/secure.conf").read_text()
        super().__init__(
            directory,
            shipped_config.replace("listener 8883", "log_type all").replace(
                "/etc/mosquitto/hazecast", str(directory)
            ),
        )
        self.url = f"mqtts://127.0.0.1:{self.port}"

    def connect_as(self, user):
        return BlockingMqttClient(BrokerConfig(self.url, user, ca_file=self.ca_file))

    def format_config(self, user):
        return f'[broker]\nurl = "{self.url}"\nusername = "{user}"\nca_file = "{self.ca_file}"\n'


@pytest.fixture
def broker(tmp_path, monkeypatch):
    monkeypatch.setenv("HAZECAST_MQTT_PASSWORD", PASSWORD)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with SecureBroker(tmp_path) as server:
        yield server


def test_sensors_a_device_the_operator_and_home_assistant_all_work(broker, tmp_path):
    operator, update = Operator(tmp_path / "keys", broker.url), build_tiny_model(0.1, padding=150_000)
    (config := tmp_path / "operator.toml").write_text(broker.format_config("operator"))
    with (
        broker.connect_as("homeassistant") as viewer,
        Device(
            tmp_path / "roof", broker.url, operator.public, settings=broker.format_config("roof")
        ) as device,
    ):
        viewer.subscribe("hazecast/#", "homeassistant/#")
        assert "roof: accepted" in operator.publish(update, "--config", config, "--to", "roof", "--wait")
        operator.run("keys", "add", Operator(tmp_path / "daily", "").public, "--config", config)
        with broker.connect_as("garden") as sensor:
            for hour in range(int(time.time()) - 3 * HOUR, int(time.time()), HOUR):
                send_reading(sensor, "garden", hour, pm25=150 + hour % 7)

        expected = {"forecasts", "answers", "health", "alerts", "devices", "device"}
        seen = set()
        for message in viewer.iter_messages(30):
            seen.add(message.topic.split("/")[1])
            if seen >= expected:
                break
        assert seen == expected
        device.wait_for_log("trusted keys")
        assert "roof: accepted" in operator.run("rollback", "--config", config, "--wait")
        (remote := tmp_path / "remote.toml").write_text("threshold = 20")
        assert "roof: accepted" in operator.run("publish-config", remote, "--config", config, "--to", "roof")
        assert "roof: accepted" in operator.run("rollback", "--config", config, "--wait")
        assert json.loads(hazecast("fleet", "--config", config, "--json"))[0]["online"]
    assert "Denied PUBLISH" not in (tmp_path / "log").read_text()


def test_each_user_is_restricted_to_its_own_topics(broker):
    for user, topic in [
        ("garden", "readings/shed"),
        ("garden", "updates/release"),
        ("garden", "devices/garden/status"),
        ("roof", "updates/release"),
        ("roof", "updates/staged/roof"),
        ("roof", "updates/config"),
        ("roof", "updates/staged-config/roof"),
        ("roof", "devices/shed/status"),
        ("homeassistant", "forecasts/garden"),
        ("operator", "devices/roof/status"),
    ]:
        with pytest.raises(BrokerError, match="Not authorized"), broker.connect_as(user) as client:
            client.publish(f"hazecast/{topic}", b"x", retain=True)

    with broker.connect_as("garden") as sensor, broker.connect_as("operator") as operator:
        operator.publish("hazecast/updates/release", b"x", retain=True)
        operator.flush()
        sensor.subscribe("#")
        assert list(sensor.iter_messages(0.3)) == []


def test_unknown_users_and_unencrypted_connections_are_refused(broker):
    for endpoint, expected_message in [
        (BrokerConfig(broker.url, password_env="UNSET", ca_file=broker.ca_file), "Not authorized"),
        (BrokerConfig(broker.url, "nobody", ca_file=broker.ca_file), "refused us"),
        (BrokerConfig(broker.url, "roof"), "Cannot trust"),
        (BrokerConfig(broker.url.replace("mqtts", "mqtt"), "roof"), "needs mqtts"),
    ]:
        with pytest.raises(BrokerError, match=expected_message), BlockingMqttClient(endpoint):
            pass
