"""The Home Assistant app with a real Core, Mosquitto and Chromium, and a fake Supervisor."""

import json

import pytest
from playwright.sync_api import expect

from hazecast_edge.cli._home_assistant_app.registry import fetch_registry_entries
from hazecast_edge.config.connections import BrokerConfig
from hazecast_edge.data.times import DAY, HOUR
from hazecast_edge.net.home_assistant_api import HomeAssistantClient
from hazecast_edge.net.mqtt_client import BlockingMqttClient
from hazecast_edge.storage.state import open_reader
from tests.support.browser import launch_chromium
from tests.support.certificates import write_password_file
from tests.support.fake_core import MICROGRAMS
from tests.support.home_assistant import HomeAssistant
from tests.support.servers import Mosquitto, wait_until
from tests.support.sites import get_current_hour, simulate_series
from tests.support.supervisor import APP_TOKEN, INGRESS_PATH, AppProcess, FakeSupervisor

pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]

BROKER_PASSWORD = "br0ker-passw0rd"
PM25 = {"device_class": "pm25", "unit_of_measurement": MICROGRAMS, "state_class": "measurement"}
FAHRENHEIT = {"device_class": "temperature", "unit_of_measurement": "°F"}
HUMIDITY = {"device_class": "humidity", "unit_of_measurement": "%"}
FAN = {"platform": "fan", "command_topic": "devices/fan/set"}


def add_device(core, name, area, *entities):
    """Register a device through MQTT discovery. Each of `entities` is (options, value)."""
    components = {}
    with BlockingMqttClient(BrokerConfig(core.broker.url)) as client:
        for index, (options, value) in enumerate(entities):
            topic = f"devices/{name}/{index}"
            components[str(index)] = {
                "platform": "sensor",
                "unique_id": topic,
                "state_topic": topic,
            } | options
            client.publish(topic, str(value), retain=True)
        device = {"identifiers": [name], "name": name, "suggested_area": area, "model_id": "M-1"}
        message = {"device": device, "origin": {"name": "test"}, "components": components}
        client.publish(f"homeassistant/device/{name}/config", json.dumps(message), retain=True)


def add_template_helper(core, name, template):
    flow = core.call_api("config/config_entries/flow", {"handler": "template"})
    for step in ({"next_step_id": "sensor"}, {"name": name, "state": template} | PM25):
        flow = core.call_api(f"config/config_entries/flow/{flow['flow_id']}", step)
    assert flow["type"] == "create_entry", flow


def find_entity_ids(core, text):
    return [entity_id for entity_id in core.get_states() if text in entity_id]


def get_state(core, entity_id):
    return core.get_states().get(entity_id, {}).get("state", "unknown")


def wait_for_number(core, entity_id):
    def get_number():
        state = get_state(core, entity_id)
        return state not in ("unknown", "unavailable") and state

    return float(wait_until(get_number, entity_id))


def read_raw_hours(app, sensor, quantity, start, end):
    with open_reader(app.state) as state:
        table = state.hours.read_range("raw", start, end)
    return table.get_column(quantity)[table.sensors.index(sensor)].tolist()


def check_page(browser, supervisor, screenshot_path):
    """Assert that the page works in a frame, with every request below the ingress path."""
    page, errors = browser.new_page(viewport={"width": 1280, "height": 1500}), []
    allowed_urls = (f"{supervisor.url}/panel", supervisor.url + INGRESS_PATH)
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("request", lambda request: request.url.startswith(allowed_urls) or errors.append(request.url))
    page.goto(allowed_urls[0])
    frame = page.frame_locator("iframe")
    expect(frame.locator("#chart canvas")).to_be_visible(timeout=30_000)
    page.screenshot(path=screenshot_path)
    frame.locator("#sensors a", has_text="Vindstyrka").click()
    expect(frame.locator("#answer")).to_contain_text("This sensor is indoors", timeout=30_000)
    page.close()
    assert errors == []


def test_the_app_forecasts_with_no_options_and_survives_restarts(tmp_path):
    def get_sensor_names():
        return {item["sensor"] for item in supervisor.fetch_json("api/sensors").get("sensors", ())}

    def wait_for_placeholder(text):
        app.wait_until(lambda: text.encode() in supervisor.fetch_page(), text)

    write_password_file(tmp_path / "passwords", addons=BROKER_PASSWORD)
    broker = Mosquitto(tmp_path / "mosquitto", f"allow_anonymous true\npassword_file {tmp_path}/passwords")
    core, now = HomeAssistant(tmp_path / "core", broker), get_current_hour()
    (history,) = simulate_series(14, 1, now - 2 * HOUR).values()
    start = now - HOUR - 14 * DAY
    with broker, FakeSupervisor(core) as supervisor, AppProcess(tmp_path / "data", supervisor) as app:
        wait_for_placeholder("Waiting for Home Assistant to respond")
        with core, launch_chromium() as browser:
            wait_for_placeholder("found no PM2.5 sensor")
            add_device(core, "SDS011", "Garden", (PM25, 14.5), (FAHRENHEIT, 50), (HUMIDITY, 61))
            add_device(core, "Vindstyrka", "Kitchen", (PM25, 4))
            add_device(core, "Purifier", "Bedroom", (PM25, 1), (FAN, "ON"))
            (entity_id,) = wait_until(lambda: find_entity_ids(core, "sds011_pm2_5"))
            core.import_statistics(
                entity_id,
                MICROGRAMS,
                "concentration",
                dict(zip(range(start, now, HOUR), history, strict=False)),
            )
            entry = fetch_registry_entries(HomeAssistantClient(core.url, core.token), [entity_id])[entity_id]
            assert (entry.integration, entry.area, entry.device.model_id) == ("mqtt", "Garden", "M-1")
            assert 0 < entry.silent_seconds < HOUR
            wait_for_placeholder("belongs to an air purifier")
            wait_for_placeholder("Install and start the Mosquitto broker app")
            page = browser.new_page(viewport={"width": 900, "height": 500})
            page.goto(f"{supervisor.url}/panel")
            page.screenshot(path=tmp_path / "placeholder.png")

            supervisor.broker_login = {"username": "addons", "password": BROKER_PASSWORD}
            supervisor.broker = broker
            assert 0 < wait_for_number(core, "sensor.hazecast_sds011_pm2_5_in_24_h") < 500
            assert wait_for_number(core, "sensor.hazecast_sds011_pm2_5") == 14.5
            assert wait_for_number(core, "sensor.hazecast_vindstyrka_pm2_5") == 4
            assert read_raw_hours(app, "SDS011", "pm25", start, now - HOUR) == pytest.approx(history)
            expect(page.frame_locator("iframe").locator("#hours")).to_be_visible(timeout=30_000)
            page.close()
            check_page(browser, supervisor, tmp_path / "page.png")

            # Neither a renamed forecast entity nor a helper that copies one becomes a sensor.
            core.call_websocket(
                "config/entity_registry/update",
                entity_id="sensor.hazecast_sds011_pm2_5_in_3_h",
                new_entity_id="sensor.roof_pm2_5",
            )
            add_template_helper(core, "Outside PM2.5", "{{ states('sensor.roof_pm2_5') }}")
            wait_for_number(core, "sensor.outside_pm2_5")
            # This entity is not on MQTT, and its value never changes.
            core.call_api(
                "states/sensor.patio_pm2_5", {"state": 31, "attributes": PM25 | {"friendly_name": "Patio"}}
            )
            assert wait_for_number(core, "sensor.hazecast_patio_pm2_5") == 31
            app.wait_until(lambda: get_sensor_names() == {"SDS011", "Vindstyrka", "Patio"})
            (notification,) = core.call_websocket("persistent_notification/get")
            assert "`sensor.outside_pm2_5` is skipped: it is computed" in notification["message"]
            assert "roof" not in notification["message"]

            core.stop()
            app.wait_for_log("Cannot poll")
            assert get_sensor_names() == {"SDS011", "Vindstyrka", "Patio"}
            core.start()
            add_device(core, "SDS011", "Garden", (PM25, 150), (FAHRENHEIT, 50), (HUMIDITY, 61))
            app.wait_until(lambda: "not confirmed" in get_state(core, "sensor.hazecast_sds011_advice"))

            app.stop()
            core.import_statistics(entity_id, MICROGRAMS, "concentration", {now - HOUR: 17})
            app.start()
            assert read_raw_hours(app, "SDS011", "pm25", start, now) == pytest.approx([*history, 17])
            assert get_sensor_names() == {"SDS011", "Vindstyrka", "Patio"}
            assert app.get_status()["readings_rejected"] == 0
            app.stop()
    assert "u'addons'" in (broker.directory / "log").read_text()
    for path in (path for path in (tmp_path / "data").rglob("*") if path.is_file()):
        assert not any(secret.encode() in path.read_bytes() for secret in (APP_TOKEN, BROKER_PASSWORD)), path
