"""A device and its operator behind a proxy that enforces the quotas of hosted brokers."""

import pytest

from hazecast_edge.net.mqtt_client import BrokerError
from tests.support.agents import connect_mqtt
from tests.support.devices import Device
from tests.support.models import build_tiny_model
from tests.support.quota_proxy import AWS_IOT, EMQX_SERVERLESS, QuotaProxy

DEVICE_NAMES = [f"unit{index}" for index in range(60)]
SETTINGS = f'[[sources]]\npreset = "zigbee2mqtt"\ndevices = {DEVICE_NAMES}\n'


@pytest.mark.parametrize("quotas", [AWS_IOT, EMQX_SERVERLESS], ids=["AWS IoT", "EMQX Serverless"])
def test_a_large_model_and_sixty_sensors_fit_the_quotas(operator, mosquitto, tmp_path, quotas):
    model = build_tiny_model(0.1, padding=3_500_000)  # 54 chunks
    with (
        QuotaProxy(mosquitto.port, quotas) as proxy,
        Device(tmp_path / "roof", proxy.url, operator.public, settings=SETTINGS) as device,
    ):
        with connect_mqtt(mosquitto.url) as client:
            for name in ("unlisted", *DEVICE_NAMES):
                client.publish(f"zigbee2mqtt/{name}", '{"pm25": 12}')
        operator.url = proxy.url
        assert "roof: accepted" in operator.publish(model, "--wait")
        device.wait_for_status(readings_accepted=60, readings_rejected=0)
        alarms = device.get_status()["alarms"]
        assert f"broker {proxy.url}" not in alarms
        expiry_alarm = alarms.get(f"session expiry {proxy.url}", "")
        assert ("session expiry to 60 minutes" in expiry_alarm) == (quotas is AWS_IOT)


def test_an_exceeded_quota_is_named(mosquitto):
    with (
        QuotaProxy(mosquitto.port, EMQX_SERVERLESS) as proxy,
        pytest.raises(BrokerError, match="Check its quotas"),
        connect_mqtt(proxy.url) as client,
    ):
        client.subscribe(*DEVICE_NAMES)
