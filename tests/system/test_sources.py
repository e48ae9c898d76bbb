"""Real firmware payloads, through `discover` and `check` to the agent's state."""

import json
import os
import tomllib
from datetime import UTC, datetime
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from paho.mqtt import publish

from hazecast_edge.data.times import HOUR
from tests.support.agents import AgentProcess, connect_mqtt, receive_message, send_reading
from tests.support.commands import hazecast_edge
from tests.support.home_assistant import home_assistant  # noqa: F401
from tests.support.payloads import load_payload_cases
from tests.support.servers import Mosquitto, find_free_port

CASES = load_payload_cases()
START = int(datetime(2026, 2, 1, tzinfo=UTC).timestamp())
SPECIAL_NAME = 'a "b" \\ [c] = ü'


def get_sample_messages():
    """Return {topic: payload} of each firmware's first case, and of some that match no preset."""
    first_cases = {name.partition("/")[0]: case for name, case in reversed(CASES.items())}
    for name in ("home-assistant", "batches", "consistency"):  # polled, or on the topic of own-mappings
        del first_cases[name]
    return {case["topic"]: case["payload"] for case in first_cases.values()} | {
        "garden/pm25": "3",
        "garden/humidity": "81",
        f"zigbee2mqtt/{SPECIAL_NAME}": '{"pm25": 1}',
        "zigbee2mqtt/lamp": '{"state": "ON"}',
        "two/sensors": '{"in": {"pm25": 1}, "out": {"pm25": 2}}',
    }


def publish_retained(url, messages):
    with connect_mqtt(url) as client:
        for topic, payload in messages.items():
            client.publish(topic, payload, retain=True)


def get_sensors(agent):
    return agent.get_status().get("sensors", {})


def write_config(tmp_path, text):
    (config_path := tmp_path / "site.toml").write_text(text)
    return config_path


def test_the_discovered_config_passes_check_and_runs(mosquitto, tmp_path):
    config_path, messages = tmp_path / "site.toml", get_sample_messages()
    publish_retained(mosquitto.url, messages)
    uplink_topic = next(topic for topic in messages if topic.startswith("v3/"))
    publish.single(uplink_topic, messages[uplink_topic], 0, True, "127.0.0.1", mosquitto.port)  # at QoS 0
    output = hazecast_edge("discover", "--broker", mosquitto.url, "--seconds", 2, "--out", config_path)
    assert "from SDS0X1/PM2.5" in output
    assert "Not understood: two/sensors" in output
    config = tomllib.loads(config_path.read_text())
    assert {source.get("preset") for source in config["sources"]} == {
        *("tasmota", "esphome", "zigbee2mqtt", "airgradient", "purpleair", "airrohr", "enviro"),
        *("things-stack", "chirpstack", "senml", "telegraf", None),
        *("ecowitt", "weewx", "rtl_433", "meshtastic", "qingping", "airlink", "airvisual"),
    }
    assert {"garage", "garden", "air-lane", SPECIAL_NAME} <= config["sensors"].keys()
    assert [name for name, location in config["sensors"].items() if location["indoor"]] == ["Spare room"]

    check_output = hazecast_edge("check", "--config", config_path, "--state", tmp_path, "--seconds", 2)
    assert "No reading yet" not in check_output
    assert "QoS 0" in output
    assert "QoS 0" in check_output
    with AgentProcess(tmp_path, "--config", config_path) as agent, connect_mqtt(mosquitto.url) as client:
        client.publish("tele/kitchen/SENSOR", '{"VINDRIKTNING": {"PM2.5": 240}}')
        for topic, payload in messages.items():
            client.publish(topic, payload)
        agent.wait_until(lambda: get_sensors(agent).keys() >= config["sensors"].keys())
        agent.stop()
    assert agent.read_log().count("QoS 0") == 1
    assert get_sensors(agent).keys() == config["sensors"].keys()
    assert agent.get_status()["readings_rejected"] == 0


def test_discover_keeps_the_login_but_never_its_password(mosquitto, tmp_path, monkeypatch):
    monkeypatch.setenv("HAZECAST_MQTT_USERNAME", "home")
    monkeypatch.setenv("HAZECAST_MQTT_PASSWORD", "swordfish")
    publish_retained(mosquitto.url, {"tele/yard/SENSOR": '{"SDS0X1": {"PM2.5": 4}}'})
    hazecast_edge(
        "discover", "--broker", mosquitto.url, "--seconds", 1, "--out", config_path := tmp_path / "site.toml"
    )
    assert tomllib.loads(config_path.read_text())["broker"]["username"] == "home"
    assert "export HAZECAST_MQTT_PASSWORD" in config_path.read_text()
    assert "swordfish" not in config_path.read_text()


def test_discover_never_overwrites(mosquitto, tmp_path):
    publish_retained(mosquitto.url, {"tele/yard/SENSOR": '{"SDS0X1": {"PM2.5": 4}}'})
    config_path = write_config(tmp_path, "# mine")
    assert "[[sources]]" in hazecast_edge(
        "discover", "--broker", mosquitto.url, "--seconds", 1, "--out", config_path
    )
    assert config_path.read_text() == "# mine"


def test_check_names_every_failure(mosquitto, tmp_path):
    publish_retained(
        mosquitto.url,
        {"enviroplus": '{"serial": "e1", "pm25": 4}', "air/x": '{"pm25": 1, "pressure": 99000}'},
    )
    with Mosquitto(tmp_path / "locked", "allow_anonymous false") as locked:
        text = f"""
            broker.url = "{mosquitto.url}"
            influx = {{ url = "http://127.0.0.1:{mosquitto.port}", bucket = "air" }}
            sensors.e1.calibration = "epa"
            answers.alerts.webhook_file = "no-webhook"
            sources = [
                {{ preset = "enviro", devices = ["e1", "e2"] }},
                {{ topic = "air/{{device}}" }},
                {{ preset = "chirpstack", devices = "*", broker.url = "{locked.url}" }},
                {{ preset = "airrohr", listen = "127.0.0.1:{find_free_port()}" }},
            ]"""
        options = "--config", write_config(tmp_path, text), "--state", tmp_path, "--seconds", 1
        output = hazecast_edge("check", *options, status=1)
    for expected_message in (
        'needs calibration = "epa-cf1"',
        "set units.pressure",
        "refused us",
        "needs a token",
        "no-webhook",
        "InfluxDB",
    ):
        assert any(line.startswith("FAIL") and expected_message in line for line in output.splitlines()), (
            expected_message
        )
    assert "No reading yet from e2" in output


def test_check_accepts_influxdb(mosquitto, influxdb, tmp_path):
    options = "--broker", mosquitto.url, "--influx", influxdb.url, "--bucket", "air", "--state", tmp_path
    assert "lets us write to air" in hazecast_edge("check", *options, "--seconds", 0)


def test_two_brokers_and_a_receiver_feed_one_site(mosquitto, tmp_path):
    port, uplink = find_free_port(), CASES["things-stack/the_servers_time_not_the_gateways_counter"]
    (tmp_path / "token").write_text("k3v9x2m7q1\n")

    def post_reading(device):
        body = CASES["airrohr/plantower_with_a_dht22"]["payload"].replace("1029384", device).encode()
        with urlopen(Request(f"http://127.0.0.1:{port}/k3v9x2m7q1/airrohr", body), timeout=60) as response:
            return response.status == 200

    with Mosquitto(tmp_path / "lorawan") as lorawan:
        text = f"""
            broker.url = "{mosquitto.url}"
            sensors.school.devices = ["1029384"]
            sources = [
                {{ preset = "things-stack", devices = ["mill-bridge"], broker.url = "{lorawan.url}" }},
                {{ preset = "airrohr", listen = "127.0.0.1:{port}", token_file = "token" }},
            ]"""
        with AgentProcess(tmp_path, "--config", write_config(tmp_path, text)) as agent:
            agent.wait_until(lambda: agent.read_log().count("Listening to") == 2)
            with connect_mqtt(mosquitto.url) as local, connect_mqtt(lorawan.url) as remote:
                send_reading(local, "porch", None, pm25=3)
                remote.publish(uplink["topic"], uplink["payload"])
            agent.wait_until(
                lambda: post_reading("555") and len(get_sensors(agent)) == 3
            )  # a POST forces a commit
            with pytest.raises(HTTPError, match="422") as rejection:
                post_reading("n" * 129)
            rejection.value.close()
            post_reading("1029384")
    assert get_sensors(agent).keys() == {
        "porch",
        "mill-bridge",
        "555",
        "school",
    }  # despite the immediate kill


def test_broken_sensors_report_a_reason_and_get_no_forecast(mosquitto, tmp_path):
    expected = {"clean": "ok", "glitchy": "ok", "foggy": "fog"}
    broken = {"dirty": "saturated", "cached": "stuck", "one-eyed": "channels_disagree", "silent": "stale"}
    config_path = write_config(
        tmp_path, "[sensors]\n" + "".join(f'{name}.group = "{name}"\n' for name in expected | broken)
    )
    with AgentProcess(tmp_path, "--config", config_path, "--broker", mosquitto.url, "--grace", 2) as agent:
        with connect_mqtt(mosquitto.url) as client:
            for hour in range(14):
                time, is_last_hour = START + hour * HOUR, hour == 13
                send_reading(client, "clean", time, pm25=0)
                send_reading(client, "dirty", time, pm25=999.9, pm10=1999.9)
                send_reading(client, "cached", time, pm25=6, humidity=40 + hour)
                send_reading(client, "one-eyed", time, pm25=60 + hour, pm25_b=0)
                send_reading(
                    client,
                    "foggy",
                    time,
                    pm25=60 if is_last_hour else 5 + hour % 3,
                    humidity=97 if is_last_hour else 60,
                )
                send_reading(client, "silent", time, temperature=5, **({"pm25": 6} if hour == 0 else {}))
                for second, value in enumerate((hour, 43_521, hour)):
                    send_reading(client, "glitchy", time + second, pm25=value)
        agent.wait_until(
            lambda: (
                {name: sensor["health"] for name, sensor in get_sensors(agent).items()} == expected | broken
            )
        )
        with connect_mqtt(mosquitto.url) as client:
            client.subscribe("hazecast/health/dirty")
            assert "Clean its inlet" in json.dumps(receive_message(client))
    hazecast_edge("export", "forecasts", "--state", agent.state, "--out", tmp_path / "forecasts.csv")
    rows = [line.split(",") for line in (tmp_path / "forecasts.csv").read_text().splitlines()[1:]]
    assert {row[0] for row in rows if row[1] == rows[-1][1]} == expected.keys()
    hazecast_edge("export", "hours", "--state", agent.state, "--out", tmp_path / "hours.csv")
    assert ",glitchy,13," in (tmp_path / "hours.csv").read_text()


@pytest.mark.long
def test_home_assistants_entities_are_polled(home_assistant, tmp_path):  # noqa: F811
    for entity, state, unit in (
        ("dust", "12.5", "μg/m³"),
        ("warmth", "68", "°F"),
        ("damp", "unavailable", "%"),
    ):
        home_assistant.call_api(
            f"states/sensor.{entity}", {"state": state, "attributes": {"unit_of_measurement": unit}}
        )
    text = f"""
        broker.url = "{home_assistant.broker.url}"
        [[sources]]
        preset = "home-assistant"
        url = "{home_assistant.url}"
        name = "patio"
        fields = {{ pm25 = "sensor.dust", temperature = "sensor.warmth", humidity = "sensor.damp" }}"""
    config_path = write_config(tmp_path, text)
    environment = os.environ | {"HAZECAST_HOME_ASSISTANT_TOKEN": home_assistant.user_token}
    with AgentProcess(tmp_path, "--config", config_path, environment=environment) as agent:
        agent.wait_for_status(readings_accepted=2, readings_rejected=0)
        agent.stop()
    assert get_sensors(agent).keys() == {"patio"}

    config_path.write_text(text + '\ntoken_file = "token"')
    check = "check", "--config", config_path, "--state", tmp_path, "--seconds", 0
    (tmp_path / "token").write_text(home_assistant.user_token)
    assert "temperature 20 °C" in " ".join(hazecast_edge(*check).split())
    (tmp_path / "token").write_text("expired")
    assert "Check the token" in hazecast_edge(*check, status=1)
