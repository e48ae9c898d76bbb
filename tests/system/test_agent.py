"""The agent's normal operation, with real servers."""

import json
import os
import signal
from urllib.request import urlopen

from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from hazecast_edge.config.connections import BrokerConfig
from hazecast_edge.data.sensor_names import to_topic_level
from hazecast_edge.data.times import HOUR, format_time
from hazecast_edge.net.mqtt_client import BlockingMqttClient
from tests.support.agents import AgentProcess, connect_mqtt, receive_message, send_reading
from tests.support.certificates import create_certificate, write_password_file
from tests.support.clocks import NOON
from tests.support.commands import hazecast_edge
from tests.support.servers import InfluxDB, Mosquitto


def test_a_first_reading_gets_a_provisional_forecast_that_is_not_stored(tmp_path, mosquitto):
    with AgentProcess(tmp_path, "--broker", mosquitto.url) as agent, connect_mqtt(mosquitto.url) as client:
        client.subscribe("hazecast/forecasts/+")
        send_reading(client, "garden", None, pm25=14.2)
        forecast = receive_message(client)
        agent.stop()
    assert (forecast["sensor"], forecast["provisional"], forecast["history_hours"]) == ("garden", True, 1)
    assert len(forecast["p50"]) == 96
    assert 10 < forecast["p50"][0] < 19
    status = json.loads(hazecast_edge("status", "--state", agent.state, "--json"))
    assert (status["readings_accepted"], status["forecasts_issued"], status["outbox_pending"]) == (1, 0, 0)
    assert "not running" in hazecast_edge("status", "--state", agent.state)


def test_a_new_sensor_shows_in_status_without_waiting_for_the_commit_interval(tmp_path, mosquitto):
    agent = AgentProcess(tmp_path, "--broker", mosquitto.url)
    setup_code = "import hazecast_edge.agent.loop as loop, runpy; loop.COMMIT_INTERVAL = 1000"
    agent.command[1:3] = ["-c", f"{setup_code}; runpy.run_module('hazecast_edge', run_name='__main__')"]
    with agent, connect_mqtt(mosquitto.url) as client:
        for count, sensor in enumerate(("porch", "garden"), 1):
            send_reading(client, sensor, None, pm25=14.2)
            agent.wait_for_status(readings_accepted=count)


def test_invalid_messages_are_acknowledged_and_rejected(tmp_path, mosquitto):
    invalid_payloads = [
        b"",
        b"\xff\xfe\x00",
        b'{"pm25": "high"}',
        b"[" * 50_000,
        b" " * 5_000_000,
        b'{"pm25": 1e999}',
    ]
    with AgentProcess(tmp_path, "--broker", mosquitto.url) as agent, connect_mqtt(mosquitto.url) as client:
        for hour, payload in enumerate(invalid_payloads):
            client.publish("hazecast/readings/a", payload)
            send_reading(client, "a", NOON + hour * HOUR, pm25=10 + hour)
        client.publish("hazecast/outlook", b"{}")
        agent.wait_for_status(readings_accepted=6, forecasts_issued=5)
        agent.stop()
        agent.start()
        send_reading(client, "a", NOON + 6 * HOUR, pm25=10)
        agent.wait_for_status(readings_accepted=7, readings_rejected=7, readings_duplicate=0)
    assert "not valid JSON" in hazecast_edge("status", "--state", agent.state)


def test_a_burst_is_not_dropped_under_mosquittos_default_limits(tmp_path):
    with (
        Mosquitto(tmp_path / "mosquitto", use_shipped_limits=False) as broker,
        AgentProcess(tmp_path, "--broker", broker.url) as agent,
    ):
        agent.process.send_signal(signal.SIGSTOP)
        with connect_mqtt(broker.url) as client:
            for second in range(5000):
                send_reading(client, "a", NOON + second, pm25=10)
        agent.process.send_signal(signal.SIGCONT)
        agent.wait_for_status(readings_accepted=5000, readings_duplicate=0)


def test_a_property_that_paho_cannot_parse_does_not_block_the_session(tmp_path, mosquitto):
    properties = Properties(PacketTypes.PUBLISH)
    properties.UserProperty = ("place", "\ufeffroof")
    with AgentProcess(tmp_path, "--broker", mosquitto.url) as agent, connect_mqtt(mosquitto.url) as client:
        publish = client._client.publish
        client._send_request(lambda: publish("hazecast/readings/a", '{"pm25": 1}', 1, properties=properties))
        for second in range(19):
            send_reading(client, "b", NOON + second, pm25=10)
        agent.wait_for_status(readings_accepted=20, alarms={})


def test_a_message_that_two_filters_match_counts_once(tmp_path, mosquitto):
    config = tmp_path / "site.toml"
    config.write_text(
        '[[sources]]\ntopic = "air/{device}/#"\n'
        '[[sources]]\ntopic = "air/porch/dust"\nname = "porch"\nfields.pm25 = "fine"\n'
    )
    with (
        AgentProcess(tmp_path, "--broker", mosquitto.url, "--config", config) as agent,
        connect_mqtt(mosquitto.url) as client,
    ):
        client.subscribe("hazecast/forecasts/+")
        client.publish("air/porch/dust", '{"fine": 14}')
        receive_message(client)
        agent.stop()
    assert agent.get_status()["readings_accepted"] == 1


def test_both_servers_may_be_down_at_the_start(tmp_path):
    broker, influx = Mosquitto(tmp_path / "mosquitto"), InfluxDB(tmp_path / "influxdb")
    agent = AgentProcess(
        tmp_path, "--broker", broker.url, "--influx", influx.url, "--bucket", "air", "--grace", 1
    )
    agent.start(wait=False)
    try:
        agent.wait_until(lambda: "Cannot reach the broker" in str(agent.get_status().get("alarms")))
        with broker, connect_mqtt(broker.url) as client:
            agent.wait_for_log("Listening to")
            send_reading(client, "a", NOON, pm25=20)
            agent.wait_until(lambda: "influx" in agent.get_status()["alarms"])
            agent.wait_for_status(outbox_pending=2)
            with influx:
                agent.wait_for_status(outbox_pending=0, alarms={})
                assert len(influx.query("SELECT * FROM forecast")) == 96
    finally:
        agent.kill()


def test_sensor_names_are_escaped_and_whole_numbers_are_floats(tmp_path, mosquitto, influxdb):
    """A first value of 20 must not make the field an integer, which would reject 20.1."""
    names = ["a b,c=d", 'say "hi"', "north/#1+", "Łódź", "=1+1", "back\\", "a\\b", "100%"]
    options = ["--broker", mosquitto.url, "--influx", influxdb.url, "--bucket", "air", "--grace", 1]
    with AgentProcess(tmp_path, *options) as agent, connect_mqtt(mosquitto.url) as client:
        for hour, value in enumerate((20, 20.1)):
            for name in names:
                send_reading(client, to_topic_level(name), NOON + hour * HOUR, pm25=value)
        agent.wait_for_status(forecasts_issued=16, outbox_pending=0, influx_refused=0)
    rows = influxdb.query("SELECT * FROM observation")
    expected = {(name.replace("k\\", "k%5C"), value) for name in names for value in (20, 20.1)}
    assert {(row["sensor"], row["pm25"]) for row in rows} == expected
    assert len(influxdb.query("SELECT * FROM forecast")) == 16 * 96


def test_a_point_that_influxdb_refuses_does_not_block_the_others(tmp_path, mosquitto, influxdb):
    urlopen(
        f"{influxdb.url}/write?db=air&precision=s", f"observation,sensor=x humidity=1i {NOON}".encode()
    ).close()
    options = ["--broker", mosquitto.url, "--influx", influxdb.url, "--bucket", "air", "--grace", 1]
    with AgentProcess(tmp_path, *options) as agent, connect_mqtt(mosquitto.url) as client:
        send_reading(client, "damp", NOON, pm25=5, humidity=50)
        send_reading(client, "dry", NOON, pm25=6)
        agent.wait_for_status(forecasts_issued=2, outbox_pending=1, influx_refused=0)  # the hour is kept
        agent.wait_until(lambda: "type conflict" in agent.get_status()["alarms"].get("influx", ""))
        assert len(influxdb.query("SELECT * FROM forecast")) == 2 * 96
    assert [row["pm25"] for row in influxdb.query("SELECT pm25 FROM observation")] == [6]


def test_the_agent_connects_with_tls_and_a_password(tmp_path):
    certificate, key = create_certificate(tmp_path)
    passwords = write_password_file(tmp_path / "passwords", agent="right")
    (tmp_path / "secret").write_text("right\n")
    with Mosquitto(
        tmp_path / "broker", f"certfile {certificate}\nkeyfile {key}\npassword_file {passwords}"
    ) as broker:
        url, config = broker.url.replace("mqtt:", "mqtts:"), tmp_path / "site.toml"
        config.write_text(f'[broker]\nurl = "{url}"\nusername = "agent"\nca_file = "{certificate.name}"\n')
        for options, password, expected_message in [
            (["--broker", url], "right", "Cannot trust"),
            (["--config", config], "wrong", "HAZECAST_MQTT_PASSWORD"),
        ]:
            failing_agent = AgentProcess(
                tmp_path / password, *options, environment=os.environ | {"HAZECAST_MQTT_PASSWORD": password}
            )
            try:
                failing_agent.start(wait=False)
                failing_agent.wait_for_log(expected_message)
            finally:
                failing_agent.kill()
        with (
            AgentProcess(
                tmp_path, "--config", config, environment=os.environ | {"HAZECAST_MQTT_PASSWORD": "right"}
            ) as agent,
            BlockingMqttClient(
                BrokerConfig(url, "agent", tmp_path / "secret", ca_file=certificate)
            ) as client,
        ):
            for second in range(1500):
                send_reading(client, "a", NOON + second, pm25=10)
            agent.wait_for_status(readings_accepted=1500)


def test_hours_follow_the_zone_and_the_state_refuses_another_grid(tmp_path, mosquitto):
    options = ["--broker", mosquitto.url, "--grace", 0.2]
    with (
        AgentProcess(tmp_path, *options, "--timezone", "Asia/Kolkata") as agent,
        connect_mqtt(mosquitto.url) as client,
    ):
        send_reading(client, "a", NOON, pm25=80)
        agent.wait_for_status(closed_hour=format_time(NOON - HOUR // 2))
    failing_agent = AgentProcess(tmp_path, *options, "--timezone", "Europe/Warsaw").start(wait=False)
    assert failing_agent.process.wait(60) == 1
    assert "start at :30 UTC" in failing_agent.read_log()
